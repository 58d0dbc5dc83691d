"""The derivative of an expression with respect to one column, in each row, by the chain rule.

Listed functions have exact rules, since no one step size suits `log1p(x)` at both 0 and 10⁶.
Splines and the user's functions are differenced in their own arguments.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np

from probreg.data.columns import Column
from probreg.data.source import Chunk
from probreg.formula.expressions import Call, Constant, Name, Node, Scope, evaluate
from probreg.formula.functions import numbers
from probreg.formula.transforms import TRANSFORMS
from probreg.numerics.arrays import Array

_ARGUMENT = "(argument)"
RELATIVE_STEP = 1e-5  # about the cube root of float64's precision, as second-order differences need
# For each function, from its arguments to its partial derivatives. Most others are flat steps.
_RULES: dict[str, Callable[..., tuple[Array | float, ...]]] = {
    **dict.fromkeys(("abs", "absolute", "fabs"), lambda x: (np.sign(x),)),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: (np.pi / 180,)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: (180 / np.pi,)),
    "positive": lambda x: (1,),
    "negative": lambda x: (-1,),
    "add": lambda *terms: (1,) * len(terms),
    "subtract": lambda a, b: (1, -1),
    "multiply": lambda *f: tuple(
        reduce(np.multiply, f[:position] + f[position + 1 :], 1) for position in range(len(f))
    ),
    "divide": lambda a, b: (1 / b, -a / b / b),
    "mod": lambda a, b: (1, -(a // b)),
    "power": lambda a, b: (np.where(b == 0, 0, b * a ** (b - 1)), a**b * np.log(a)),
    "square": lambda x: (2 * x,),
    "sqrt": lambda x: (0.5 / np.sqrt(x),),
    "cbrt": lambda x: (np.cbrt(x) ** -2 / 3,),
    "reciprocal": lambda x: (-1 / x / x,),
    "exp": lambda x: (np.exp(x),),
    "expm1": lambda x: (np.exp(x),),
    "exp2": lambda x: (np.exp2(x) * np.log(2),),
    "log": lambda x: (1 / x,),
    "log1p": lambda x: (1 / (1 + x),),
    "log2": lambda x: (1 / (x * np.log(2)),),
    "log10": lambda x: (1 / (x * np.log(10)),),
    "logaddexp": lambda a, b: (1 / (1 + np.exp(b - a)), 1 / (1 + np.exp(a - b))),
    "sin": lambda x: (np.cos(x),),
    "cos": lambda x: (-np.sin(x),),
    "tan": lambda x: (np.cos(x) ** -2,),
    "arcsin": lambda x: ((1 - x * x) ** -0.5,),
    "arccos": lambda x: (-((1 - x * x) ** -0.5),),
    "arctan": lambda x: (1 / (1 + x * x),),
    "arctan2": lambda a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    "sinh": lambda x: (np.cosh(x),),
    "cosh": lambda x: (np.sinh(x),),
    "tanh": lambda x: (np.cosh(x) ** -2,),
    "arcsinh": lambda x: (1 / np.hypot(1, x),),
    "arccosh": lambda x: ((x * x - 1) ** -0.5,),
    "arctanh": lambda x: (1 / (1 - x * x),),
    "hypot": lambda a, b: (a / np.hypot(a, b), b / np.hypot(a, b)),
    # At a kink, the mean of the two sides.
    "maximum": lambda a, b: (np.heaviside(a - b, 0.5), np.heaviside(b - a, 0.5)),
    "minimum": lambda a, b: (np.heaviside(b - a, 0.5), np.heaviside(a - b, 0.5)),
    "where": lambda condition, x, y: (0, condition != 0, condition == 0),
}


def is_smooth(call: Call) -> bool:
    """Tell whether a call has an exact rule."""
    return call.function in _RULES and not (call.is_from_context or call.options)


def derivative(node: Node, column: str, chunk: Chunk, scope: Scope) -> Array | None:
    """Give the derivative in each row, or None if the column has no smooth part in the node."""
    if isinstance(node, Constant):
        return None
    if isinstance(node, Name):
        return np.ones(1) if node.column == column else None
    if not (node.is_from_context or node.function in (*_RULES, *TRANSFORMS, "clip")):
        return None
    total = None
    for position, child in enumerate(node.children):
        if (inner := derivative(child, column, chunk, scope)) is None:
            continue
        if is_smooth(node):
            arguments = [numbers(evaluate(argument, chunk, scope)) for argument in node.children]
            outer = _RULES[node.function](*arguments)[position]
            # A branch that is not taken may be undefined, and must still count as zero.
            term = np.where((outer == 0) | (inner == 0), 0, outer * inner)
        else:
            term = _differenced(node, position, inner, chunk, scope)
        total = term if total is None else total + term
    return total


def _differenced(call: Call, position: int, inner: Array, chunk: Chunk, scope: Scope) -> Array:
    """Move one argument along its own slope, and take second-order differences on both sides."""
    children = list(call.children)
    x = numbers(evaluate(children[position], chunk, scope))
    children[position] = Name(_ARGUMENT)
    options = dict(zip(call.options, children[len(call.args) :], strict=True))
    moved = call._replace(args=tuple(children[: len(call.args)]), options=options)
    scale = np.median(np.abs(x - np.median(x))) or np.ptp(x) or np.abs(x).max() or 1.0
    least_step = max(RELATIVE_STEP * scale, 4 * np.spacing(np.abs(x).max()))
    step = np.ldexp(1.0, np.frexp(least_step)[1])  # a power of two, so that x + step is exact
    speed = np.abs(np.atleast_2d(inner)).max(axis=0)
    direction = np.nan_to_num(inner / speed)

    def value(steps: int) -> Array:
        argument = Column("float", x + steps * step * direction)
        return numbers(evaluate(moved, chunk.with_columns({_ARGUMENT: argument}), scope))

    def one_sided(side: int) -> Array:
        """Give (4 f(x + h) - f(x + 2h) - 3 f(x)) / 2h, with h on one side."""
        return (4 * (value(side) - here) - (value(2 * side) - here)) / (2 * side * step)

    here = value(0)
    right, left = one_sided(1), one_sided(-1)
    # Where the sides disagree, one has met a jump, a kink or the end of the domain.
    gentler = np.where(np.isnan(left) | (np.abs(right) < np.abs(left)), right, left)
    smooth = np.abs(right - left) <= 1e-3 * np.abs(right + left)
    return speed * np.where(smooth, (right + left) / 2, gentler)
