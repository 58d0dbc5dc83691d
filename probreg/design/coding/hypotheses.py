"""From hypotheses in words, such as "x1 = x2, g", to linear forms in the coefficients."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from patsy import DesignInfo, PatsyError

from probreg.design.coding.design import Design, term_name
from probreg.errors import ProbregError, nearest
from probreg.formula.words import Span
from probreg.numerics.arrays import Array

_SYNTAX = re.compile(r"\s+|\d*\.?\d+(?:[eE][-+]?\d+)?\.?|[=<>]=?|[-+*/=(),]")


class Constraints(NamedTuple):
    """L and c of the hypothesis L·β = c."""

    forms: Array
    values: Array
    implied: Array  # for each row, whether a bare name stood for it


def constraints(text: str, design: Design) -> Constraints:
    groups = {term_name(term): own for term, own in design.term_columns.items()}
    groups |= design.variable_columns
    forms = []
    values = []
    implied = []
    for clause in _clauses(text, [*design.names, *groups]):
        if any(map(_is_order, clause)):
            raise ProbregError(
                f"{text!r} holds an inequality, and tests are of equations. Use =, or a "
                "posterior's prob()."
            )
        is_bare_name = len(clause) == 1 and clause[0] in groups
        if is_bare_name:
            form = np.equal.outer(groups[clause[0]], np.arange(design.width)) * 1.0
            value = np.zeros(len(form))
        else:
            form, value = _solved(clause, design.names, text)
        forms.append(form)
        values.append(value)
        implied += [is_bare_name] * len(form)
    return Constraints(np.vstack(forms), np.concatenate(values), np.array(implied))


def _is_order(word: str) -> bool:
    return isinstance(word, _Sign) and word[0] in "<>"


class _Sign(str):
    """A number or an operator, as opposed to a name that may look like one."""

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return self is other


class _Found(NamedTuple):
    name: str
    stop: int


class Names:
    """Finds the names of coefficients in a text, the longest first."""

    def __init__(self, text: str, names: Sequence[str]) -> None:
        if not isinstance(text, str) or len(text) > 100_000:
            raise ProbregError("A hypothesis is a short text, such as 'x1 = x2, x3 = 0'.")
        self.text = text
        self.names = names
        squeezed = "".join(text.split())
        self._spellings = [
            (_spelling(name), name)
            for name in sorted(set(names), key=len, reverse=True)
            if "".join(name.split()) in squeezed and name.strip()
        ]

    def at(self, position: int) -> _Found | None:
        for pattern, name in self._spellings:
            if found := pattern.match(self.text, position):
                return _Found(name, found.end())
        return None

    def unknown(self, position: int) -> ProbregError:
        word = re.split(r"[\s=<>,+*/-]", self.text[position:])[0]
        return Span(self.text, position, position + len(word)).error(
            f"This is not a coefficient. {nearest(word, self.names)}"
        )


def _clauses(text: str, names: list[str]) -> Iterator[list[str]]:
    """Split into names and signs, and those at commas. Spaces in a name need not match."""
    known = Names(text, names)
    position = 0
    clause = list[str]()
    while position < len(text):
        found = known.at(position)
        sign = _SYNTAX.match(text, position)
        if found and not (sign and sign.end() >= found.stop):
            clause.append(found.name)
            position = found.stop
        elif sign:
            if sign[0] == ",":
                yield clause
                clause = []
            elif sign[0].strip():
                clause.append(_Sign(sign[0].replace("==", "=")))
            position = sign.end()
        else:
            raise known.unknown(position)
    yield clause


def _spelling(name: str) -> re.Pattern[str]:
    """Match a whole name, however it is spaced, and in backticks or not."""
    letters = r"\s*".join(map(re.escape, "".join(name.split())))
    return re.compile(rf"`?{letters}`?(?![\w.\[])")


def _solved(clause: list[str], names: list[str], text: str) -> tuple[Array, Array]:
    used = [word for word in dict.fromkeys(clause) if not isinstance(word, _Sign)]
    for word in used:
        if word not in names:
            raise ProbregError(
                f"{word!r} is not one coefficient, so it can only be tested alone. "
                f"{nearest(word, names)}"
            )
    stand_ins = [f"b{position}_" for position in range(len(used))]
    line = " ".join(
        word if isinstance(word, _Sign) else stand_ins[used.index(word)] for word in clause
    )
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
