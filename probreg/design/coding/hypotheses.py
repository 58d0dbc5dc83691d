"""From hypotheses in words, such as "x1 = x2, g", to linear forms in the coefficients."""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from patsy import DesignInfo, PatsyError

from probreg.design.coding.design import Design, term_name
from probreg.errors import ProbregError, nearest
from probreg.formula.words import Span
from probreg.numerics.arrays import Array

_SYNTAX = re.compile(r"\s+|\d*\.?\d+(?:[eE][-+]?\d+)?\.?|[=<>]=?|[-+*/=(),]")
_QUOTED = r"""'[^']*'|"[^"]*"|`[^`]*`"""
_MEAN = re.compile(rf"""mean\s*\(((?:{_QUOTED}|[^()'"`])*)\)""")
_HELD = re.compile(rf"""\s*(`[^`]+`|[\w.]+)\s*=\s*({_QUOTED}|[^,'"]+)\s*(?:,|$)""")
Held = Mapping[str, object]  # the value to which a mean sets each of some variables


class Constraints(NamedTuple):
    """L and c of the hypothesis L·(β, means) = c."""

    forms: Array
    values: Array
    implied: Array  # for each row, whether a bare name stood for it
    means: dict[str, Held]


def constraints(text: str, design: Design) -> Constraints:
    groups = {term_name(term): columns for term, columns in design.term_columns.items()}
    groups |= design.variable_columns
    forms = []
    values = []
    implied = []
    clauses = list(_clauses(text, [*design.names, *groups]))
    means = means_among((token for clause in clauses for token in clause), [*design.names, *groups])
    names = [*design.names, *means]
    for clause in clauses:
        if any(not token.is_name and token.text[0] in "<>" for token in clause):
            raise ProbregError(
                f"{text!r} holds an inequality, and tests are of equations. Use =, or a "
                "posterior's prob()."
            )
        is_bare_name = len(clause) == 1 and clause[0].is_name and clause[0].text in groups
        if is_bare_name:
            form = np.equal.outer(groups[clause[0].text], np.arange(len(names))) * 1.0
            value = np.zeros(len(form))
        else:
            form, value = _solved(clause, names, text)
        forms.append(form)
        values.append(value)
        implied += [is_bare_name] * len(form)
    return Constraints(np.vstack(forms), np.concatenate(values), np.array(implied), means)


class Token(NamedTuple):
    """A name, or else a number, a sign or a space. A name may look like any of those."""

    text: str
    is_name: bool


def tokens(text: str, names: Sequence[str], syntax: re.Pattern[str]) -> Iterator[Token]:
    """Split a text into names and matches of `syntax`. The longest wins, and a name loses ties.

    A call of `mean` counts as a name.
    """
    if not isinstance(text, str) or len(text) > 100_000:
        raise ProbregError("A hypothesis is a short text, such as 'x1 = x2, x3 = 0'.")
    squeezed = "".join(text.split())
    patterns = {
        name: _spelling(name)
        for name in sorted(set(names), key=len, reverse=True)
        if "".join(name.split()) in squeezed and name.strip()
    }
    position = 0
    while position < len(text):
        name, name_end = _name_at(text, position, patterns)
        if (mean := _MEAN.match(text, position)) and mean.end() > name_end:
            name, name_end = mean[0], mean.end()
        sign = syntax.match(text, position)
        if sign and sign.end() >= name_end:
            yield Token(sign[0], is_name=False)
            position = sign.end()
        elif name:
            yield Token(name, is_name=True)
            position = name_end
        else:
            word = re.split(r"[\s=<>,+*/-]", text[position:])[0]
            raise Span(text, position, position + len(word)).error(
                f"This is not a coefficient. {nearest(word, names)}"
            )


def means_among(read: Iterable[Token], names: Sequence[str]) -> dict[str, Held]:
    """Give what each call of `mean` holds, by its text."""
    return {text: _held(text) for text, is_name in read if is_name and text not in names}


def _held(call: str) -> Held:
    inside = call[call.index("(") + 1 : -1].strip()
    pairs = _HELD.findall(inside)
    with suppress(SyntaxError, ValueError):
        held = {name.strip("`"): ast.literal_eval(value) for name, value in pairs}
        are_single = all(isinstance(value, str | int | float) for value in held.values())
        if pairs and len(held) == len(pairs) and are_single and not _HELD.sub("", inside):
            return held
    raise ProbregError(
        f"{call} must set each of some variables to one value, with text in quotes, as in "
        "mean(arm='b', visit=3)."
    )


def _name_at(text: str, position: int, patterns: dict[str, re.Pattern[str]]) -> tuple[str, int]:
    """Give the first name that stands at a position, or an empty one, and where it ends."""
    for name, pattern in patterns.items():
        if match := pattern.match(text, position):
            return name, match.end()
    return "", position


def _clauses(text: str, names: list[str]) -> Iterator[list[Token]]:
    """Split at commas, and leave out spaces."""
    clause: list[Token] = []
    for token in tokens(text, names, _SYNTAX):
        if token.is_name:
            clause.append(token)
        elif token.text == ",":
            yield clause
            clause = []
        elif token.text.strip():
            clause.append(Token(token.text.replace("==", "="), is_name=False))
    yield clause


def _spelling(name: str) -> re.Pattern[str]:
    """Match a whole name, however it is spaced, and in backticks or not."""
    letters = r"\s*".join(map(re.escape, "".join(name.split())))
    return re.compile(rf"`?{letters}`?(?![\w.\[])")


def _solved(clause: list[Token], names: list[str], text: str) -> tuple[Array, Array]:
    """Give L and c of one clause. patsy solves it, with plain stand-ins for the names."""
    used = [token.text for token in dict.fromkeys(clause) if token.is_name]
    for word in used:
        if word not in names:
            raise ProbregError(
                f"{word!r} is not one coefficient, so it can only be tested alone. "
                f"{nearest(word, names)}"
            )
    stand_ins = [f"b{position}_" for position in range(len(used))]
    line = " ".join(stand_ins[used.index(word)] if is_name else word for word, is_name in clause)
    try:
        with np.errstate(all="ignore"):
            solved = DesignInfo(stand_ins or ["none"]).linear_constraint(line)
    except (PatsyError, IndexError, RecursionError, ValueError):
        solved = None
    if solved is None or not np.isfinite(np.c_[solved.coefs, solved.constants]).all():
        raise ProbregError(
            f"{text!r} is not linear in the coefficients. Write it as 'x1 = 2*x2, x3 = 0'."
        )
    form = np.zeros((len(solved.coefs), len(names)))
    form[:, [names.index(word) for word in used]] = solved.coefs
    return form, solved.constants[:, 0]
