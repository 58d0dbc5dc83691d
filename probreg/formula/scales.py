"""The transform that a response is written in, if it is one that can be undone."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from probreg.errors import is_number
from probreg.formula.expressions import Call, Constant, Expression, Node, columns_in
from probreg.numerics.arrays import Array

_RATES = {"log": 1.0, "log1p": 1.0, "log2": float(np.log(2)), "log10": float(np.log(10))}


@dataclass(frozen=True)
class Scale:
    """A response that is log(u) / rate or sqrt(u), with u = (y + offset) / unit."""

    kind: Literal["log", "sqrt"]
    name: str  # of y: a column, or an expression such as "price / area"
    rate: float = 1.0  # the natural log of a logarithm's base
    offset: float = 0.0
    unit: float = 1.0

    def inverse(self, values: Array) -> Array:
        """Give y. A negative value of a square root is taken for zero."""
        if self.kind == "sqrt":
            return self.unit * np.square(np.maximum(values, 0)) - self.offset
        with np.errstate(over="ignore"):
            if self.offset == self.unit:
                return self.unit * np.expm1(self.rate * values)
            return self.unit * np.exp(self.rate * values) - self.offset

    def log_jacobian(self, values: Array) -> Array:
        """Give the log of the transform's slope in y, where the transform has these values."""
        if self.kind == "sqrt":
            return -np.log(2 * self.unit * values)
        return -np.log(self.rate * self.unit) - self.rate * values


def scale_of(response: Expression) -> Scale | None:
    """Recognise a response whose outermost call is a logarithm or a square root."""
    root = response.root
    if not isinstance(root, Call) or root.is_from_context or root.function not in (*_RATES, "sqrt"):
        return None
    inner, offset, unit = _shifted_and_scaled(root.args[0])
    name = inner.span.text if isinstance(inner, Call) else columns_in(inner)[0]
    if root.function == "sqrt":
        return Scale("sqrt", name, offset=offset, unit=unit)
    if root.function == "log1p":
        offset += unit
    return Scale("log", name, _RATES[root.function], offset, unit)


class _Linear(NamedTuple):
    """(y + offset) / unit, with a positive unit."""

    y: Node
    offset: float = 0.0
    unit: float = 1.0


def _shifted_and_scaled(node: Node) -> _Linear:
    if not isinstance(node, Call) or node.is_from_context:
        return _Linear(node)
    match node.function, node.args:
        case "add", (y, Constant(c)) | (Constant(c), y) if is_number(c):
            return _plus(y, c)
        case "subtract", (y, Constant(c)) if is_number(c):
            return _plus(y, -c)
        case "multiply", (y, Constant(c)) | (Constant(c), y) if _is_positive(c):
            return _over(y, 1 / c)
        case "divide", (y, Constant(c)) if _is_positive(c):
            return _over(y, c)
    return _Linear(node)


def _plus(node: Node, constant: float) -> _Linear:
    inner = _shifted_and_scaled(node)
    return inner._replace(offset=inner.offset + constant * inner.unit)


def _over(node: Node, constant: float) -> _Linear:
    inner = _shifted_and_scaled(node)
    return inner._replace(unit=inner.unit * constant)


def _is_positive(value: Any) -> bool:
    return is_number(value) and value > 0
