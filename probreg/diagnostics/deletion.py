"""The row or cluster that moves an answer most, and a condition that leaves it out."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.data.columns import LABELLED, Column, keys_of
from probreg.data.source import Chunk
from probreg.design.crossed import crossed
from probreg.design.recipe import Batch, Recipe
from probreg.design.rows import Rows
from probreg.estimators.estimate import SATURATED, Estimate
from probreg.formula.expressions import Expression
from probreg.formula.words import quoted
from probreg.numerics.arrays import Array, weighted
from probreg.numerics.sums import GroupSums


class Omission(NamedTuple):
    """A row by its label, or a cluster by its column and its value there."""

    label: object
    column: str | None
    condition: str | None  # which the other rows meet; None if none can be written


def most_influential(estimate: Estimate, rows: Rows, directions: Array) -> list[Omission]:
    """Give one for each whitened direction: a cluster if the fit has any, and else a row."""
    along = estimate.whitener.for_rows(directions / np.linalg.norm(directions, axis=0))
    if columns := _unit_columns(rows.recipe):
        return _clusters(estimate, rows, along, columns)

    def summarise(batch: Batch) -> list[list[tuple[float, Chunk]]]:
        residuals = estimate.residuals(batch)
        one_minus_h = np.maximum(1 - residuals.leverage(), 1 - SATURATED)
        moves = np.abs(residuals.scores().times(along)) / one_minus_h  # DFBETA
        return [[(move.max(), batch.chunk.take(np.array([move.argmax()]))) for move in moves]]

    by_batch = rows.total(summarise, width=along.shape[1])
    worst = [max(found, key=lambda pair: pair[0])[1] for found in zip(*by_batch, strict=True)]
    distinct = {row.index[0]: row for row in worst}
    omissions = {label: row_omission(rows, row) for label, row in distinct.items()}
    return [omissions[row.index[0]] for row in worst]


def _unit_columns(recipe: Recipe) -> tuple[str, ...]:
    """Name the columns of the units that the errors take to be independent, if not rows."""
    panel = recipe.correlation.timing.panel if recipe.correlation else None
    declared = [unit.columns for unit in (*recipe.clusters, panel) if unit]
    widest_first = sorted(recipe.random, key=lambda grouping: len(grouping.levels))
    candidates = declared + [grouping.levels.columns for grouping in widest_first]
    return next(iter(candidates), ())


def _clusters(
    estimate: Estimate, rows: Rows, along: Array, names: tuple[str, ...]
) -> list[Omission]:
    """Divide each cluster's score by what the others hold of the information in that direction."""
    count = along.shape[1]
    scope = rows.recipe.scope
    unit = crossed(list(map(Expression.of_column, names)))

    def keys(chunk: Chunk) -> Array:
        return keys_of(unit.evaluate(chunk, scope), shared_codes=False)

    def summarise(batch: Batch) -> GroupSums:
        residuals = estimate.residuals(batch)
        shares = weighted(residuals.q.times(along) ** 2, batch.counts)
        return GroupSums.of(
            keys(batch.chunk), np.vstack([residuals.scores().times(along), shares]).T
        )

    total = rows.total(summarise, width=2 * count)
    scores, shares = total.sums[:, :count], total.sums[:, count:]
    moves = np.abs(scores) / np.maximum(1 - shares, 1 - SATURATED)
    worst = total.keys[moves.argmax(axis=0)]

    def values(chunk: Chunk) -> list[dict[int, list[object]]]:
        found, first = np.unique(keys(chunk), return_index=True)
        wanted = np.isin(found, worst)
        return [
            {
                key: [_value(chunk.columns[name], row) for name in names]
                for key, row in zip(found[wanted], first[wanted], strict=True)
            }
        ]

    labels = {key: label for part in rows.masked.total(values) for key, label in part.items()}
    return [_cluster_omission(unit, labels[key]) for key in worst]


def _cluster_omission(unit: Expression, values: list[object]) -> Omission:
    label = ":".join(map(str, values)) if values[1:] else values[0]
    if any(name.startswith("(") for name in unit.columns):  # values passed in place of a column
        return Omission(label, unit.name, None)
    return Omission(label, unit.name, " or ".join(map(_differs, unit.columns, values)))


def row_omission(rows: Rows, row: Chunk) -> Omission:
    """Single a row out by as few of its values as that takes, the response's first."""
    recipe = rows.recipe
    lags = {lag.name for lag in recipe.lags}
    columns = dict.fromkeys([*recipe.responses[0].columns, *recipe.kinds])
    names = [name for name in columns if name in row.columns and name not in lags]
    names = [name for name in names if not name.startswith("(")]
    keys = {name: keys_of(row.columns[name], shared_codes=False) for name in names}

    def count_alike(chunk: Chunk) -> Array:
        same = [keys_of(chunk.columns[name], shared_codes=False) == keys[name] for name in names]
        return np.cumprod(same, axis=0).sum(axis=1)

    alike = rows.masked.total(count_alike)
    needed = names[: 1 + int(np.argmax(alike == 1))]
    condition = " or ".join(_differs(name, _value(row.columns[name], 0)) for name in needed)
    return Omission(row.index[0], None, condition if alike[-1] == 1 else None)


def _value(column: Column, row: int) -> object:
    value = column.values[row]
    if column.kind in LABELLED:
        value = column.levels[value]
    elif column.kind == "date":
        return pd.to_datetime(value, unit="D").round("ms").isoformat().removesuffix("T00:00:00")
    return value.item() if isinstance(value, np.generic) else value


def _differs(name: str, value: object) -> str:
    return f"{quoted(name)} != {value!r}"
