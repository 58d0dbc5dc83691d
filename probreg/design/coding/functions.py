"""Functions of the coefficients, such as "-age / (2 * I(age**2))", as checked expressions."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise

import numpy as np
import pandas as pd

from probreg.data.columns import Column
from probreg.data.source import Chunk
from probreg.design.coding.hypotheses import Held, Token, means_among, tokens
from probreg.errors import ProbregError, check_choice
from probreg.formula.compiler import Compiler
from probreg.formula.derivatives import derivative, is_smooth
from probreg.formula.expressions import Expression, Scope, calls, evaluate
from probreg.formula.functions import numbers
from probreg.formula.words import Span, quoted
from probreg.numerics.arrays import Array
from probreg.spelling import option

_CALL = r"(?:np\.)?[a-z]\w*\s*(?=\()"
_SYNTAX = re.compile(_CALL + r"|\s+|\d*\.?\d+(?:[eE][-+]?\d+)?\.?|[-+*/(),^]|[=<>]=?")


@dataclass(frozen=True)
class Function:
    """A smooth function of some named values, of which some may be adjusted means."""

    expression: Expression
    means: Mapping[str, Held] = field(default_factory=dict)
    is_balanced: bool = False  # of those

    @classmethod
    def of(cls, text: str, names: Sequence[str], is_balanced: bool = False) -> "Function":
        """Read coefficients' names as a hypothesis does, and the rest as a formula's arithmetic."""
        read = list(tokens(text, names, _SYNTAX))
        words = _words(read)
        if any(word[0] in "=<>" for word in words):
            raise Span.whole(text).error(
                "A quantity has no equation or inequality. Write a - b, or use test() or a "
                "posterior's prob()."
            )
        function = cls.compiled("".join(words), names, means_among(read, names))
        return replace(function, is_balanced=is_balanced)

    @classmethod
    def compiled(
        cls, text: str, names: Sequence[str], means: Mapping[str, Held] | None = None
    ) -> "Function":
        """Take arithmetic in which each name is quoted."""
        means = means or {}
        names = [*names, *means]
        compiler = Compiler(lambda name: name if name in names else None, names, {})
        expression = compiler.compile(Span.whole(text.strip()), is_term=False)
        for call in calls(expression.root):
            if not is_smooth(call):
                raise call.span.error("This is not a coefficient, nor a smooth function of them.")
        return cls(expression, {name: means[name] for name in expression.columns if name in means})

    @property
    def names(self) -> tuple[str, ...]:
        return self.expression.columns

    def values(self, given: Mapping[str, Array]) -> Array:
        """Evaluate, with NaN or infinity where it is undefined."""
        return numbers(evaluate(self.expression.root, self._chunk(given), Scope()))

    def gradient(self, given: Mapping[str, Array]) -> Array:
        """Give the derivative in each of `names`, at one point."""
        chunk = self._chunk(given)
        with np.errstate(all="ignore"):
            slopes = [derivative(self.expression.root, name, chunk, Scope()) for name in self.names]
        return np.array([0.0 if slope is None else np.ravel(slope)[0] for slope in slopes])

    def _chunk(self, given: Mapping[str, Array]) -> Chunk:
        size = len(given[self.names[0]])
        columns = {name: Column("float", given[name]) for name in self.names}
        return Chunk(columns, size, pd.RangeIndex(size))


def _words(read: Sequence[Token]) -> list[str]:
    """Give quoted names, calls, numbers and signs."""
    return [quoted(word) if is_name else word for word, is_name in read]


def margins_of(text: str, names: Sequence[str]) -> list[Function]:
    """Give functions that are all positive where "0 < a < 1, b / a > 2" holds."""
    margins = []
    read = list(tokens(text, names, _SYNTAX))
    means = means_among(read, names)
    for clause in _clauses(_words(read)):
        signs = [word[0] for word in clause if word[0] in "=<>"]
        runs = groupby(clause, lambda word: word[0] in "=<>")
        sides = ["".join(run).strip() for is_sign, run in runs if not is_sign]
        if not signs or "=" in signs or len(sides) != len(signs) + 1 or not all(sides):
            raise ProbregError(f"{text!r} is not an inequality. Write it as 'x1 > 0'.")
        for sign, pair in zip(signs, pairwise(sides), strict=True):
            greater, less = pair if sign == ">" else pair[::-1]
            margins.append(Function.compiled(f"({greater}) - ({less})", names, means))
    return margins


def _clauses(words: list[str]) -> Iterator[list[str]]:
    """Split at the commas that stand outside brackets."""
    depth = 0
    start = 0
    for position, word in enumerate(words):
        depth += (word == "(") - (word == ")")
        if word == "," and not depth:
            yield words[start:position]
            start = position + 1
    yield words[start:]


def functions_of(
    asked: object, names: Sequence[str], balanced: bool = False
) -> dict[str, Function]:
    """Take one expression, a list of them, or a dict of them by name."""
    if isinstance(asked, str):
        asked = [asked]
    if isinstance(asked, list | tuple) and all(isinstance(text, str) for text in asked):
        asked = {text: text for text in asked}
    named = asked if isinstance(asked, Mapping) else {}
    if not named or not all(isinstance(text, str) for text in named.values()):
        raise ProbregError(
            "estimate takes an expression in the coefficients, such as 'a - b', or a dict of "
            "them by name."
        )
    check_choice("balanced", balanced, (True, False))
    functions = {label: Function.of(text, names, balanced) for label, text in named.items()}
    if balanced and not means_in(functions.values()):
        raise ProbregError(
            f"{option('balanced', True)} belongs to means, such as mean(arm='b'), and this "
            "expression has none. Drop it."
        )
    return functions


def means_in(functions: Iterable[Function]) -> dict[str, Held]:
    return {name: held for function in functions for name, held in function.means.items()}
