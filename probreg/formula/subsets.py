"""Which rows meet a condition, when some of the values that it asks about are missing.

The logic is Kleene's, as in R and SQL. With false as 0, true as 1 and unknown as ½, "and" is the
minimum and "or" the maximum. A row is kept only if the condition is true.
"""

import numpy as np

from probreg.data.columns import LABELLED
from probreg.data.source import Chunk
from probreg.formula.expressions import (
    Call,
    Expression,
    Node,
    Scope,
    as_numbers,
    columns_in,
    evaluate,
)
from probreg.numerics.arrays import Array
from probreg.spelling import option

UNKNOWN = 0.5


def rows_meeting(condition: Expression, chunk: Chunk, scope: Scope) -> Array:
    """Give the positions of the rows for which a condition is true."""

    def truth(node: Node) -> Array:
        if isinstance(node, Call) and not node.is_from_context:
            match node.function:
                case "logical_and":
                    return np.minimum(*map(truth, node.args))
                case "logical_or":
                    return np.maximum(*map(truth, node.args))
                case "logical_not":
                    return 1 - truth(node.args[0])
        return _simple_truth(condition, node, chunk, scope)

    return np.flatnonzero(truth(condition.root) == 1)


def _simple_truth(condition: Expression, node: Node, chunk: Chunk, scope: Scope) -> Array:
    columns = {name: chunk.columns[name] for name in columns_in(node)}
    if not columns:
        return np.full(chunk.size, float(bool(evaluate(node, chunk, scope))))
    known = chunk.complete_rows(columns)
    truth = np.full(chunk.size, UNKNOWN)
    if len(known):
        result = evaluate(node, Chunk(columns, chunk.size, chunk.labels).take(known), scope)
        result = as_numbers(node, result)
        values = result.values
        is_one_number = result.kind not in LABELLED and values.ndim <= 1
        if not is_one_number or (np.abs(values * (1.0 - values)) > 0).any():  # not 0, 1 or NaN
            raise condition.span.error(
                f"{option('subset')} needs a condition that is true or false, as in age >= 18."
            )
        truth[known] = np.nan_to_num(result.numbers(), nan=UNKNOWN)
    return truth
