"""Each unit's last few rows, which are all that a forecast needs of the data."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from probreg.data.columns import Column, keys_of
from probreg.data.source import Chunk
from probreg.design.masked import CHUNK_ROWS, joined
from probreg.design.recipe import Recipe
from probreg.design.rows import Rows
from probreg.design.time.correlation import Unstructured
from probreg.formula.lags import reach_of
from probreg.numerics.arrays import Array

IS_FITTED = "(fitted)"


def columns_read(recipe: Recipe) -> tuple[str, ...]:
    """Name the columns, and lags, that give a row's mean and variance."""
    weights = recipe.weights.columns if recipe.weights and recipe.has_given_precisions else ()
    return tuple(dict.fromkeys([*recipe.predictors, *recipe.variance_columns, *weights]))


def _rows_carried(recipe: Recipe) -> int:
    """Count the rows of a unit whose residuals may tell of its later errors."""
    correlation = recipe.correlation
    return len(correlation.covariance) if isinstance(correlation, Unstructured) else 1


def past_of(rows: Rows, recipe: Recipe) -> Chunk:
    """Gather the rows that lags reach, in use or not, up to each unit's last row in use."""
    timing, scope, mask = recipe.timing, recipe.scope, rows.masked.mask
    assert timing is not None
    of_residuals = [*columns_read(recipe), *recipe.responses[0].columns]
    reach = sorted(reach_of(recipe.lags, of_residuals))
    depth = max(back for _, back in reach)
    names = [*timing.columns, *(name for name, back in reach if back > 0)]
    names += of_residuals if recipe.correlation else []
    carried = _rows_carried(recipe)
    in_memory = rows.source.in_memory

    def places(chunk: Chunk) -> tuple[Array, Array]:
        units = np.zeros(chunk.size, np.uint64)
        if timing.panel:
            units = keys_of(timing.panel.evaluate(chunk, scope), in_memory)
        return units, timing.times(chunk, scope)

    def latest(chunk: Chunk, is_fitted: Array, most: int) -> _Latest:
        columns = {name: chunk.columns[name] for name in names}
        kept = Chunk(columns | {IS_FITTED: Column("bool", is_fitted)}, chunk.size, chunk.index)
        return _Latest(kept, *places(chunk), most).cut()

    last = rows.masked.total(lambda chunk: latest(chunk, np.ones(chunk.size, bool), carried))
    if depth <= 0:
        return last.rows
    last = replace(last, most=1).cut()
    units, ends = pd.Index(last.units), last.times

    def until_last(chunk: Chunk) -> _Latest | None:
        chunk = chunk.take(chunk.complete_rows(timing.columns))
        if not chunk.size:
            return None
        keys, times = places(chunk)
        unit = units.get_indexer(keys)
        chunk = chunk.take(np.flatnonzero((unit >= 0) & (times <= ends[unit])))
        if not chunk.size:
            return None
        positions = pd.RangeIndex(chunk.size)
        used = mask.apply(Chunk(chunk.columns, chunk.size, positions))[0].index
        return latest(chunk, positions.isin(used), max(depth, carried))

    with np.errstate(all="ignore"):
        return (rows.source.total(until_last, CHUNK_ROWS) or last).rows


@dataclass(frozen=True)
class _Latest:
    """Rows with their units and times, of which each unit keeps the `most` that are latest."""

    rows: Chunk
    units: Array
    times: Array
    most: int

    def __add__(self, other: "_Latest") -> "_Latest":
        units, times = np.r_[self.units, other.units], np.r_[self.times, other.times]
        return _Latest(joined([self.rows, other.rows]), units, times, self.most).cut()

    def cut(self) -> "_Latest":
        order = np.lexsort((self.times, self.units))
        units = self.units[order]
        kept = order[np.searchsorted(units, units, "right") - np.arange(len(units)) <= self.most]
        columns = {name: column.take(kept) for name, column in self.rows.columns.items()}
        rows = Chunk(columns, len(kept), pd.RangeIndex(len(kept)))
        return _Latest(rows, self.units[kept], self.times[kept], self.most)
