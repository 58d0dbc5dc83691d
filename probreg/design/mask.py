"""Which rows are in use, and the count of those that are not."""

from dataclasses import dataclass
from math import isfinite
from typing import NamedTuple

import numpy as np

from probreg.data.columns import LABELLED, Column
from probreg.data.source import Chunk
from probreg.design.coding.grouping import Levels
from probreg.errors import ProbregError, counted
from probreg.formula.expressions import Expression, Scope, evaluate
from probreg.formula.functions import numbers
from probreg.formula.subsets import rows_meeting
from probreg.numerics.arrays import Array, inner
from probreg.spelling import as_given, option

WEIGHT = "(weight)"  # the name of the column of evaluated weights, which each chunk gets
WEIGHT_SUMS = 1e-60, 1e60  # within which sums of squares stay in float64's range


class MissingValues(ProbregError):
    """Values are missing, and the user asked for that to be an error."""


class EmptySubset(ProbregError):
    """No row meets the subset's condition."""


@dataclass(frozen=True)
class RowCounts:
    """How many rows there were, and why some are not in use."""

    given: int
    used: int
    excluded: int  # by the subset
    missing: dict[str, int]
    weightless: int  # with a weight of zero
    weight: float  # the sum of the weights
    log_weight: float  # and of their logarithms
    alone: int = 0  # in a level of an absorbed grouping


class WeightTally(NamedTuple):
    """What a chunk's weights are like."""

    zero: int
    unusable: int
    fractional: int = 0
    total: float = 0.0
    log_total: float = 0.0


class Tally(NamedTuple):
    """What a mask did to some rows."""

    given: int
    used: int
    excluded: int = 0
    missing: dict[str, int] | None = None  # for each column that may have gaps
    infinite: dict[str, int] | None = None
    weights: WeightTally | None = None
    alone: int = 0


@dataclass(frozen=True)
class Mask:
    """Drops rows that are outside the subset, lack a value in some column, or weigh nothing."""

    columns: tuple[str, ...]
    scope: Scope
    weights: Expression | None = None
    frequency: bool = False
    subset: Expression | None = None
    levels: tuple[Levels, ...] = ()  # if lone rows were dropped, the absorbed levels that remain

    def apply(self, chunk: Chunk, counting: bool = False) -> tuple[Chunk, Tally]:
        """Give the rows in use. Only when `counting` are their weights summed."""
        given = chunk.size
        if self.subset is not None:
            chunk = chunk.take(rows_meeting(self.subset, chunk, self.scope))
        excluded = given - chunk.size
        columns = self.columns if chunk.size else ()
        doubtful = [name for name in columns if _may_be_missing(chunk.columns[name])]
        gaps = {name: chunk.columns[name].missing() for name in doubtful}
        if gaps:
            chunk = chunk.take(np.flatnonzero(~np.logical_or.reduce(list(gaps.values()))))
        weights = None
        if self.weights is not None and chunk.size:
            chunk, weights = self._weigh(self.weights, chunk)
        before = chunk.size
        if self.levels and chunk.size:
            chunk = self._without_lone_rows(chunk)
        alone = before - chunk.size
        if weights and counting:
            weights = self._summed(weights, chunk.columns[WEIGHT].values)
        infinite = {}
        for name in doubtful:
            if (is_infinite := np.isinf(chunk.columns[name].values)).any():
                infinite[name] = int(is_infinite.sum())
                chunk = chunk.take(np.flatnonzero(~is_infinite))
        missing = {name: int(gap.sum()) for name, gap in gaps.items()}
        return chunk, Tally(given, chunk.size, excluded, missing, infinite, weights, alone)

    def usable(self, chunk: Chunk) -> tuple[Chunk, slice | Array]:
        """Give the new rows that have every value, and their positions."""
        kept, tally = self.apply(chunk)
        for name in tally.infinite or ():
            raise ProbregError(f"{shown_name(name)!r} is infinite in some new rows. Correct them.")
        return kept, slice(None) if kept is chunk else kept.selections[-1]

    def counts(self, chunk: Chunk) -> Array | None:
        """Give how often each row occurs."""
        return chunk.columns[WEIGHT].values if self.frequency else None

    def row_counts(self, tally: Tally, strict: bool) -> RowCounts:
        """Check the tally of all the rows. If `strict`, none may be missing."""
        for name, count in self._by_column(tally.infinite).items():
            raise ProbregError(
                f"{name!r} is infinite in {counted(count, 'row')}. Correct those values, or set "
                "them to NaN to drop the rows."
            )
        weights = tally.weights or WeightTally(0, 0, total=tally.used)
        if self.weights and tally.weights:
            _check_weights(self.weights, weights, tally.used)
        missing = self._by_column(tally.missing)
        gaps = ", ".join(
            f"{name!r} in {counted(count, 'row')}" for name, count in list(missing.items())[:8]
        )
        if missing and strict:
            raise MissingValues(
                f"Values are missing: {gaps}. Fill them, or use {option('missing', 'drop')}."
            )
        if not tally.used:
            cause = f"values are missing: {gaps}" if missing else "every weight is zero"
            refusal = ProbregError
            if not tally.given:
                cause = "the data is empty"
            elif self.subset and tally.excluded == tally.given:
                cause = f"none meets {as_given('subset', self.subset.name)}"
                refusal = EmptySubset
            raise refusal(f"No rows are left to fit: {cause}. Check the data.")
        return RowCounts(
            given=tally.given,
            used=tally.used,
            excluded=tally.excluded,
            missing=missing,
            weightless=weights.zero,
            weight=float(weights.total),
            log_weight=float(weights.log_total),
            alone=tally.alone,
        )

    def _by_column(self, counts: dict[str, int] | None) -> dict[str, int]:
        counts = counts or {}
        return {shown_name(name): counts[name] for name in self.columns if counts.get(name)}

    def _without_lone_rows(self, chunk: Chunk) -> Chunk:
        codes = {levels.key: Column("int", levels.codes(chunk)) for levels in self.levels}
        chunk = chunk.with_columns(codes)
        is_kept = np.logical_and.reduce([column.values >= 0 for column in codes.values()])
        return chunk if is_kept.all() else chunk.take(np.flatnonzero(is_kept))

    def _weigh(self, expression: Expression, chunk: Chunk) -> tuple[Chunk, WeightTally]:
        weights = weights_of(expression, chunk, self.scope)
        chunk = chunk.with_columns({WEIGHT: Column("float", weights)})
        zero = unusable = 0
        if not 0 < weights.min() <= weights.max() < np.inf:
            usable = (weights > 0) & (weights < np.inf)
            zero = int((weights == 0).sum())
            unusable = int((~usable).sum()) - zero
            chunk = chunk.take(np.flatnonzero(usable))
        return chunk, WeightTally(zero, unusable)

    def _summed(self, tally: WeightTally, weights: Array) -> WeightTally:
        fractional = int(np.count_nonzero(weights % 1)) if self.frequency else 0
        return tally._replace(
            fractional=fractional, total=weights.sum(), log_total=np.log(weights).sum()
        )


def weights_of(expression: Expression, chunk: Chunk, scope: Scope) -> Array:
    column = evaluate(expression.root, chunk, scope)
    if column.kind in LABELLED or column.values.ndim > 1:
        raise ProbregError(f"The weights {expression.name!r} must be one number for each row.")
    return numbers(column)


def shown_name(column: str) -> str:
    """Name a column for the user. Values passed as an argument are named after it."""
    return _ARGUMENTS.get(column, column)


_ARGUMENTS = {
    f"({name})": name for name in ("weights", "cluster", "cluster 2", "strata", "time", "panel")
}


def _may_be_missing(column: Column) -> bool:
    """Tell, at little cost, whether any value may be missing or infinite."""
    values = column.values
    if column.kind in LABELLED:
        return values.min() < 0
    if values.dtype.kind == "f":
        return not isfinite(inner(values, values))
    return column.absent is not None


def _check_weights(expression: Expression, tally: WeightTally, used: int) -> None:
    if tally.unusable:
        raise ProbregError(
            f"The weights {shown_name(expression.name)!r} are negative, infinite or undefined in "
            f"{counted(tally.unusable, 'row')}. A weight is 1/variance or a count; 0 leaves a row "
            "out."
        )
    if tally.fractional:
        raise ProbregError(
            "Frequency weights must be whole numbers, and are not in "
            f"{counted(tally.fractional, 'row')}. For precision weights, use "
            f"{option('weight_type', 'relative')}."
        )
    if used and not WEIGHT_SUMS[0] < tally.total < WEIGHT_SUMS[1]:
        raise ProbregError("The weights sum to over 1e60 or under 1e-60. Put them in other units.")
