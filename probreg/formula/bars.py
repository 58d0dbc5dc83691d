"""Where a formula's bars stand: `| firm` at its end, and `(1 + x | school)` among its terms.

This works on a formula's mask, in which no name or text can hold a bar or a bracket.
"""

import re
from typing import NamedTuple

from probreg.formula.words import Span


class Bar(NamedTuple):
    """What stands left and right of one bar."""

    terms: Span | None  # those of a random effect; an absorbed one has none
    by: Span
    is_double: bool = False  # lme4's ||, for terms that are not correlated


class Split(NamedTuple):
    """A mask with its groups blanked out, and those groups."""

    fixed: str
    bars: list[Bar]
    end: int  # of the terms, before any absorbed groups


def split(text: str, masked: str) -> Split:
    bars = []
    opened: list[int] = []
    open_bar: re.Match[str] | None = None
    fixed = masked
    start = masked.index("~")
    for sign in re.compile(r"[()\[\]]|\|+").finditer(masked, start):
        if sign[0] in "([":
            opened.append(sign.start())
        elif sign[0] in ")]":
            opening = opened.pop() if opened else start
            if open_bar and not opened:
                terms = Span(text, opening + 1, open_bar.start())
                by = Span(text, open_bar.end(), sign.start())
                bars.append(Bar(terms, by, is_double=len(open_bar[0]) > 1))
                fixed = _without(fixed, Span(text, opening, sign.end()))
                open_bar = None
        elif not opened:
            bars.append(_absorbed(text, masked, sign))
            return Split(fixed[: sign.start()], bars, len(text[: sign.start()].rstrip()))
        elif len(opened) == 1 and not masked[: opened[0]].rstrip().endswith(("x", ")", "]")):
            if open_bar:
                raise Span(text, *sign.span()).error("A random effect has one |, as in (1 | g).")
            open_bar = sign
    return Split(fixed, bars, len(text.rstrip()))


def _absorbed(text: str, masked: str, bar: re.Match[str]) -> Bar:
    if second := re.compile(r"\|").search(masked, bar.start() + 1):
        raise Span(text, *second.span()).error(
            "Absorbed groups follow one |, as in 'y ~ x | firm + year', with no random effect or "
            "instrument after them. Remove this."
        )
    return Bar(None, Span(text, bar.end(), len(text)))


def _without(masked: str, term: Span) -> str:
    """Blank out a random effect, with the + that joins it."""
    before = masked[: term.start].rstrip()
    after = masked[term.stop :]
    if not before.endswith(("+", "~")) or after.lstrip()[:1] not in ("", "+", "-", "|"):
        raise term.error("A random effect is added with +, as in 'y ~ x + (1 | g)'.")
    kept = before[:-1] if before.endswith("+") else before + "1"
    return kept.ljust(term.stop) + after
