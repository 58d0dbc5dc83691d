"""The words of a formula, and errors that point at them.

Column names may hold dots, backticks and any script, which neither patsy nor Python can read.
Both are therefore shown a *mask* of the text: as long as it, with each word turned to x's.
Positions in the mask are positions in the text, so the words are put back by position.
"""

import ast
import re
import unicodedata
from typing import NamedTuple

from probreg.errors import ProbregError
from probreg.formula.limits import MOST_CHARACTERS, MOST_NESTING

KEYWORDS = frozenset({"and", "or", "not", "in", "if", "else", "True", "False", "None"})
_LETTER = r"(?:[A-Za-z_]|(?![‘’“”−–—×])[^\x00-\x7f\s])"
_NAME = rf"{_LETTER}(?:{_LETTER}|[0-9.])*"
_TOKEN = re.compile(
    rf"""(?P<word>{_NAME}|`[^`]+`|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    |(?P<number>\.?[0-9](?:[eE][-+][0-9]|[0-9.]|{_LETTER})*)
    |(?P<open>[(\[])|(?P<close>[)\]])|(?P<space>\s+)|(?P<dot>\.(?:{_NAME})?)
    |(?P<operator>[-+*/:~,=<>!&|%])|(?P<other>.)""",
    re.VERBOSE | re.DOTALL,
)


class Span(NamedTuple):
    """A stretch of a formula."""

    formula: str
    start: int
    stop: int

    @classmethod
    def whole(cls, formula: str) -> "Span":
        return cls(formula, 0, len(formula))

    @property
    def text(self) -> str:
        return self.formula[self.start : self.stop]

    def __repr__(self) -> str:
        return f"Span({self.start}, {self.stop})"

    def within(self, start: int, stop: int) -> "Span":
        return Span(self.formula, self.start + start, self.start + stop)

    def error(self, message: str) -> ProbregError:
        """Make an error that shows the formula with carets under this stretch."""
        before = self.formula[: self.start]
        after = self.formula[self.stop :]
        before = "..." + before[-40:] if len(before) > 43 else before
        after = after[:30] + "..." if len(after) > 33 else after
        marked = self.text[:60] + "..." if len(self.text) > 63 else self.text
        line = "".join(c if c.isprintable() else " " for c in before + marked + after)
        carets = " " * _display_width(before) + "^" * max(_display_width(marked), 1)
        return ProbregError(f"{message}\n    {line}\n    {carets}")


def _display_width(text: str) -> int:
    widths = (unicodedata.east_asian_width(c) for c in text if not unicodedata.combining(c))
    return sum(2 if width in "WF" else 1 for width in widths)


def quoted(name: str) -> str:
    """Write a column's name so that a formula can hold it."""
    if re.fullmatch(_NAME, name) and name not in KEYWORDS:
        return name
    return f"`{name}`" if name and "`" not in name else f"Q({name!r})"


def mask(span: Span) -> str:
    """Give the text with its words turned to x's, after checking its characters and brackets."""
    if len(span.text) > MOST_CHARACTERS:
        raise ProbregError(
            f"The formula has {len(span.text):,} characters; the limit is {MOST_CHARACTERS:,}. "
            "Write `y ~ .` to take every column."
        )
    parts = []
    opened = []
    for token in _TOKEN.finditer(span.text):
        text = token[0]
        kind = token.lastgroup
        here = span.within(*token.span())
        if kind == "word":
            text = text if text in KEYWORDS else "x" * len(text)
        elif kind == "space":
            text = " " * len(text)
        elif kind == "dot":
            text = "x" if text == "." else "." + "x" * (len(text) - 1)
        elif kind == "number":
            _check_number(here)
        elif kind == "open":
            opened.append(here)
            if len(opened) > MOST_NESTING:
                raise here.error(f"Brackets nest more than {MOST_NESTING} deep. Simplify them.")
        elif kind == "close":
            if not opened or opened.pop().text + text not in ("()", "[]"):
                raise here.error("This bracket closes nothing. Remove it, or add its partner.")
        elif kind == "other":
            raise here.error(_misplaced(here))
        parts.append(text)
    if opened:
        raise opened[-1].error("This bracket is never closed. Add its partner.")
    return "".join(parts)


def unmask(respaced: str, span: Span) -> str:
    """Put the words of a span back into a copy of its mask that differs in spacing alone."""
    words = (t[0] for t in _TOKEN.finditer(span.text) if t.lastgroup in ("word", "dot"))
    masked = (word.removeprefix(".") or "." for word in words if word not in KEYWORDS)
    return re.sub("x+", lambda _: next(masked, ""), respaced)


def _check_number(span: Span) -> None:
    if re.fullmatch(r"[0-9._]+([eE][-+]?[0-9]+)?", span.text) and len(span.text) < 100:
        try:
            ast.literal_eval(span.text)
            return
        except SyntaxError:
            pass
    raise span.error(f"This is not a number. If it is a column, write `{span.text}` in backticks.")


def _misplaced(span: Span) -> str:
    if span.text == "^" and re.search(r"\|[^()]*$", span.formula[: span.start]):
        return "Groups are crossed with a colon, as in firm:year."
    if span.text == "^":
        base = re.search(rf"({_NAME}|`[^`]+`)\s*$", span.formula[: span.start][-200:])
        power = re.match(r"\s*([0-9.]+)", span.formula[span.stop :])
        example = f"I({base[1] if base else 'x'}**{power[1] if power else 2})"
        return f"^ is not a power here. Write {example}, or (a + b)**2 for all interactions."
    if span.text in "`'\"":
        return "This quote is never closed, or holds nothing. Add its partner."
    return f"{span.text!r} has no meaning here. If it is part of a name, put that in backticks."
