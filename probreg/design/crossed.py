"""Groups of rows that several columns make together, as `cluster="state:year"` asks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from probreg.data.columns import Column, keys_of
from probreg.data.labels import level_text
from probreg.data.source import Chunk
from probreg.design.mask import shown_name
from probreg.formula.expressions import Call, Expression, Scope
from probreg.formula.words import Span
from probreg.numerics.arrays import Array


@dataclass(frozen=True)
class Crossed(Expression):
    """Its value is a key for each combination of its parts, which is the same in every chunk."""

    parts: tuple[Expression, ...] = ()

    def evaluate(self, chunk: Chunk, scope: Scope) -> Column:
        keys = np.zeros(chunk.size, np.uint64)
        for part in self.parts:
            of_part = keys_of(part.evaluate(chunk, scope), shared_codes=False)
            keys = pd.util.hash_array(keys + of_part)
        return Column("int", keys.view(np.int64))


def crossed(expressions: Sequence[Expression]) -> Expression:
    distinct = {part.name: part for expression in expressions for part in parts_of(expression)}
    parts = tuple(distinct.values())
    if len(parts) == 1:
        return parts[0]
    span = Span.whole(":".join(map(shown_name, distinct)))
    root = Call(":", tuple(part.root for part in parts), {}, span)
    columns = dict.fromkeys(column for part in parts for column in part.columns)
    return Crossed(span.text, span, root, tuple(columns), parts=parts)


def labels_of(groups: Expression, chunk: Chunk, scope: Scope) -> Array:
    """Name each row's group as its user would."""
    if not isinstance(groups, Crossed):
        return groups.evaluate(chunk, scope).labelled().to_pandas().to_numpy(object)
    parts = (part.evaluate(chunk, scope).labelled().to_pandas() for part in groups.parts)
    return np.array([":".join(map(level_text, row)) for row in zip(*parts, strict=True)], object)


def parts_of(expression: Expression) -> tuple[Expression, ...]:
    return expression.parts if isinstance(expression, Crossed) else (expression,)
