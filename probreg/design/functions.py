"""Functions of the coefficients, such as "-age / (2 * I(age**2))", as checked expressions."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from probreg.data.columns import Column
from probreg.data.source import Chunk
from probreg.design.hypotheses import Names
from probreg.errors import ProbregError
from probreg.formula.compiler import Compiler
from probreg.formula.derivatives import derivative, is_smooth
from probreg.formula.expressions import Expression, Scope, calls, evaluate
from probreg.formula.functions import numbers
from probreg.formula.words import Span, quoted
from probreg.numerics.arrays import Array

_CALL = re.compile(r"(?:np\.)?[a-z]\w*\s*(?=\()")
_SYNTAX = re.compile(r"\s+|\d*\.?\d+(?:[eE][-+]?\d+)?\.?|[-+*/(),^]")


@dataclass(frozen=True)
class Function:
    """A smooth function of some named values."""

    expression: Expression

    @classmethod
    def of(cls, text: str, names: Sequence[str]) -> "Function":
        """Read coefficients' names as a hypothesis does, and the rest as a formula's arithmetic."""
        known = Names(text, names)
        words = []
        position = 0
        while position < len(text):
            name = known.at(position)
            sign = _CALL.match(text, position) or _SYNTAX.match(text, position)
            if name and not (sign and sign.end() >= name.stop):
                words.append(quoted(name.name))
                position = name.stop
            elif sign:
                words.append(sign[0])
                position = sign.end()
            elif text[position] in "=<>":
                raise Span(text, position, position + 1).error(
                    "A quantity has no equation or inequality. Write a - b, or use test()."
                )
            else:
                raise known.unknown(position)
        compiler = Compiler(lambda name: name if name in names else None, names, {})
        expression = compiler.compile(Span.whole("".join(words).strip()), is_term=False)
        for call in calls(expression.root):
            if not is_smooth(call):
                raise call.span.error("This is not a coefficient, nor a smooth function of them.")
        return cls(expression)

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


def functions_of(asked: object, names: Sequence[str]) -> dict[str, Function]:
    """Take one expression, a list of them, or a dict of them by name."""
    if isinstance(asked, str):
        asked = [asked]
    if isinstance(asked, list | tuple) and all(isinstance(text, str) for text in asked):
        asked = {text: text for text in asked}
    if not (
        isinstance(asked, Mapping) and asked and all(isinstance(t, str) for t in asked.values())
    ):
        raise ProbregError(
            "estimate takes an expression in the coefficients, such as 'a - b', or a dict of "
            "them by name."
        )
    return {label: Function.of(text, names) for label, text in asked.items()}
