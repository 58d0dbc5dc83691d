"""From a value of the response back to the column that it is made from."""

from collections.abc import Callable, Mapping

import numpy as np

from probreg.errors import ProbregError
from probreg.formula.expressions import Call, Name, Node, columns_in
from probreg.formula.lags import Lag, with_inputs
from probreg.numerics.arrays import Array

# For each function, its first argument given its value and any other argument.
_INVERSES: dict[str, Callable[..., Array]] = {
    "log": np.exp,
    "log2": np.exp2,
    "log10": lambda value: 10**value,
    "log1p": np.expm1,
    "exp": np.log,
    "sqrt": lambda value: np.square(np.maximum(value, 0)),
    "cbrt": lambda value: value**3,
    "arcsinh": np.sinh,
    "reciprocal": np.reciprocal,
    "negative": np.negative,
    "positive": np.positive,
    "power": lambda value, exponent: value ** (1 / exponent),
    "add": lambda value, *others: value - sum(others),
    "subtract": np.add,
    "multiply": lambda value, *others: value / np.prod(np.broadcast_arrays(*others), axis=0),
    "divide": np.multiply,
}
# The same for a later argument.
_LATER_INVERSES: dict[str, Callable[..., Array]] = {
    "add": _INVERSES["add"],
    "multiply": _INVERSES["multiply"],
    "subtract": lambda value, first: first - value,
    "divide": lambda value, first: first / value,
}


def outcome_of(node: Node, lags: Mapping[str, Lag]) -> str:
    """Name the first of the data's columns in a response: y, in diff(log(y / people))."""
    name = columns_in(node)[0]
    return outcome_of(lags[name].operand, lags) if name in lags else name


def solve(
    node: Node, value: Array, lags: Mapping[str, Lag], numbers: Callable[[Node, int], Array]
) -> Array:
    """Find the outcome at which a response has a value. `numbers` evaluates some steps back."""
    outcome = outcome_of(node, lags)

    def is_now(part: Node) -> bool:
        present = [
            name for name in columns_in(part) if name not in lags or lags[name].is_difference
        ]
        return outcome in with_inputs(list(lags.values()), present)

    while not (isinstance(node, Name) and node.column == outcome):
        if isinstance(node, Name) and (lag := lags[node.column]).is_difference:
            node, value = lag.operand, value + numbers(lag.operand, lag.steps)
            continue
        if not isinstance(node, Call) or node.is_from_context:
            raise _no_inverse(outcome)
        at, *again = (place for place, argument in enumerate(node.args) if is_now(argument))
        inverse = (_LATER_INVERSES if at else _INVERSES).get(node.function)
        if again or inverse is None:
            raise _no_inverse(outcome)
        others = (numbers(other, 0) for other in node.args[:at] + node.args[at + 1 :])
        node, value = node.args[at], inverse(value, *others)
    return value


def _no_inverse(outcome: str) -> ProbregError:
    return ProbregError(
        f"The lags need {outcome!r} itself, and this response cannot be undone to give it. "
        "Compute the response as a column, and use that column's lags."
    )
