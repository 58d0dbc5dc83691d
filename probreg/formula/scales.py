"""The transform that a response is written in, if it is one that can be undone."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from probreg.errors import is_number
from probreg.formula.expressions import Call, Constant, Expression, Node, columns_in
from probreg.numerics.arrays import Array

_RATES = {"log": 1.0, "log1p": 1.0, "log2": float(np.log(2)), "log10": float(np.log(10))}


@dataclass(frozen=True)
class Scale:
    """A response that is log(y + offset) / rate, or sqrt(y + offset)."""

    kind: Literal["log", "sqrt"]
    name: str  # of y: a column, or an expression such as "price / area"
    rate: float = 1.0  # the natural log of a logarithm's base
    offset: float = 0.0

    def inverse(self, values: Array) -> Array:
        """Give y. No y has a negative root, so that gives the least y."""
        if self.kind == "sqrt":
            return np.square(np.maximum(values, 0)) - self.offset
        with np.errstate(over="ignore"):
            if self.offset == 1:
                return np.expm1(self.rate * values)
            return np.exp(self.rate * values) - self.offset


def scale_of(response: Expression) -> Scale | None:
    """Recognise a response whose outermost call is a logarithm or a square root."""
    root = response.root
    if not isinstance(root, Call) or root.own or root.function not in (*_RATES, "sqrt"):
        return None
    inner, offset = _less_constant(root.args[0])
    name = inner.span.text if isinstance(inner, Call) else columns_in(inner)[0]
    if root.function == "sqrt":
        return Scale("sqrt", name, offset=offset)
    return Scale("log", name, _RATES[root.function], offset + (root.function == "log1p"))


def _less_constant(node: Node) -> tuple[Node, float]:
    """Split y + c, c + y or y - c."""
    match node:
        case Call("add", (y, Constant(c)) | (Constant(c), y), own=False) if is_number(c):
            return y, float(c)
        case Call("subtract", (y, Constant(c)), own=False) if is_number(c):
            return y, -float(c)
    return node, 0.0
