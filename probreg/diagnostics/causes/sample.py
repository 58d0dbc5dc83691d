"""The rows on which causes are sought: all of them, or whole units and stretches of large data."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from probreg.data.columns import Column, keys_of
from probreg.data.source import Chunk
from probreg.design.masked import joined, thinned
from probreg.design.recipe import Batch, Recipe
from probreg.design.rows import Rows
from probreg.errors import ProbregError, quietly
from probreg.estimators.estimate import Estimate
from probreg.formula.expressions import Expression
from probreg.formula.functions import numbers
from probreg.numerics.arrays import Array, weighted

ROWS = 4_000, 10_000  # of a sample, as the design is wide or narrow
MOST_CELLS = 600_000  # of the design
FEWEST_UNITS = 60  # that a sample keeps; it then thins their rows
RUN = 100  # consecutive rows
STRETCHES = 20  # of time
MANY_LEVELS = 50  # from here a factor is taken out as absorbed groups are
MOST_OUTSIDE = 40  # columns; a fifth as many where the rows are sampled
MOST_EXTREMES = 10  # rows that a sample is made to hold, as they stand far out
COPIES = "(copies)"  # how many of a row's observations are in the sample


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows in memory, in the order of any time, with some columns that the model does not use."""

    estimate: Estimate
    recipe: Recipe  # with the clusters and time of the covariance, which the estimate may lack
    chunk: Chunk
    outside: tuple[str, ...]
    rate: float = 1.0  # the share of the observations that are here
    thinning: float = 1.0  # the share of a unit's rows that are
    least_response: float = np.inf  # over all the rows, if these are not all

    @property
    def size(self) -> int:
        return self.chunk.size

    @cached_property
    def batch(self) -> Batch:
        return Batch(self.recipe, self.chunk)

    @property
    def lag_names(self) -> set[str]:
        """The columns that were made by lagging others."""
        lagging = self.recipe.lagging
        return {lag.name for lag in lagging.lags} if lagging else set()

    def take(self, rows: Array) -> Self:
        return replace(self, chunk=self.chunk.take(rows))

    def evaluate(self, expression: Expression) -> Column:
        return expression.evaluate(self.chunk, self.recipe.scope)

    def codes(self, expression: Expression) -> Array:
        return codes_of(self.evaluate(expression).identities())


def codes_of(values: Array) -> Array:
    return pd.factorize(values)[0]


def wide_factors(recipe: Recipe) -> list[str]:
    """Name the factors whose dummies are too many to write out."""
    design = recipe.design
    if recipe.random or recipe.correlation:
        return []
    return [
        name
        for name, factor in design.factors.items()
        if (name,) in design.terms and len(factor.levels or ()) > MANY_LEVELS
    ]


def sample_of(estimate: Estimate, rows: Rows, width: int) -> Sample:
    """Take a design's `width` without the wide factors."""
    most = int(np.clip(MOST_CELLS // max(width, 1), *ROWS))
    observations = rows.recipe.observations(rows.row_counts)
    rate = min(most / observations, 1)
    if rate == 1:
        chunk, outside = _gathered(rows, None, MOST_OUTSIDE)
        sample = Sample(estimate, rows.recipe, _written_out(chunk), outside)
    else:
        picker, least_response = _Picker.of(estimate, rows, rate)
        chunk, outside = _gathered(rows, picker, MOST_OUTSIDE // 5)
        if not most / 4 < chunk.columns[COPIES].values.sum() < 4 * most:  # uneven units or times
            picker = replace(picker, unit=None, unit_rate=1.0, times=None, row_rate=rate)
            chunk, outside = _gathered(rows, picker, MOST_OUTSIDE // 5)
        chunk = _written_out(chunk)
        rate = chunk.size / observations
        sample = Sample(
            estimate, rows.recipe, chunk, outside, rate, picker.row_rate, least_response
        )
    if timing := rows.recipe.timing:
        keys = [sample.batch.times(), *([sample.codes(timing.panel)] if timing.panel else [])]
        return sample.take(np.lexsort(keys))
    return sample


def _counts(batch: Batch) -> Array:
    """Give the number of observations that each row stands for."""
    return weighted(np.ones(batch.size), batch.counts).astype(np.int64)


def _written_out(chunk: Chunk) -> Chunk:
    """Give each observation a row, so that no later step needs to know of frequencies."""
    return chunk.take(np.repeat(np.arange(chunk.size), chunk.columns[COPIES].values))


def _gathered(rows: Rows, picker: "_Picker | None", most: int) -> tuple[Chunk, tuple[str, ...]]:
    """Bring the rows into memory, with their copies, and the other columns if those can be read."""
    recipe = rows.recipe

    def pick(chunk: Chunk) -> list[Chunk]:
        copies = picker(chunk) if picker else _counts(Batch(recipe, chunk))
        chunk = replace(chunk, columns=chunk.columns | {COPIES: Column("int", copies)})
        return [chunk.take(np.flatnonzero(copies))]

    source = rows.source
    used = set(map(source.find, rows.recipe.kinds))
    names = tuple(name for name in source.likely_labels() if name not in used)[:most]
    with quietly():  # about columns that the user did not ask for
        if source.in_memory and not source.paths and picker is None:  # so trying each is cheap
            names = tuple(name for name in names if _can_read(rows, name))
        try:
            chunks = rows.masked.with_source(source.select(names)).total(pick)
        except (ProbregError, OSError):
            names = ()
            chunks = rows.masked.total(pick)
    return (joined(chunks) if len(chunks) > 1 else chunks[0]), names


def _can_read(rows: Rows, name: str) -> bool:
    try:
        return bool(rows.source.select([name]))
    except ProbregError:
        return False


class _Extremes(NamedTuple):
    """Some rows with large residuals."""

    sizes: Array  # of the residuals
    responses: Array
    unit_hashes: Array


class _Survey(NamedTuple):
    """What a chunk tells of how to sample."""

    least_hashes: Array  # of its units
    extremes: _Extremes
    least_response: float
    first_time: float
    last_time: float


@dataclass(frozen=True, eq=False)
class _Picker:
    """Keeps the units whose hash is under a rate, and stretches of their rows."""

    recipe: Recipe
    unit: Expression | None
    unit_rate: float = 1.0
    row_rate: float = 1.0
    times: tuple[float, float] | None = None  # the first and the last
    extremes: _Extremes | None = None  # which must be kept

    @classmethod
    def of(cls, estimate: Estimate, rows: Rows, rate: float) -> tuple["_Picker", float]:
        """Take a pass, which also gives the least response."""
        recipe = rows.recipe
        picker = cls(recipe, _unit(recipe))

        def survey_batch(batch: Batch) -> list[_Survey]:
            sizes = np.abs(estimate.residuals(batch).e)
            most = MOST_EXTREMES + 1
            top = np.argpartition(-sizes, min(most, batch.size) - 1)[:most]
            top = np.repeat(top, np.minimum(_counts(batch)[top], most))
            y = picker._responses(batch.chunk)
            hashes = picker._unit_hashes(batch.chunk)
            times = batch.times() if recipe.timing else np.zeros(1)
            least_hashes = np.sort(pd.unique(hashes))[:FEWEST_UNITS].copy()
            extremes = _Extremes(sizes[top], y[top], hashes[top])
            first, last = float(times.min()), float(times.max())
            return [_Survey(least_hashes, extremes, float(y.min()), first, last)]

        surveys = rows.total(survey_batch)
        hashes = np.unique(np.concatenate([survey.least_hashes for survey in surveys]))
        unit_rate = max(rate, hashes[FEWEST_UNITS - 1]) if len(hashes) >= FEWEST_UNITS else 1.0
        first = min(survey.first_time for survey in surveys)
        last = max(survey.last_time for survey in surveys)
        times = (first, last) if last > first else None
        extremes = _standing_apart([survey.extremes for survey in surveys])
        least_response = min(survey.least_response for survey in surveys)
        picker = cls(recipe, picker.unit, unit_rate, rate / unit_rate, times, extremes)
        return picker, least_response

    def __call__(self, chunk: Chunk) -> Array:
        """Give the number of each row's observations that are kept."""
        assert self.extremes is not None
        counts = _counts(Batch(self.recipe, chunk))
        hashes = self._unit_hashes(chunk)
        copies = self._in_stretches(chunk, counts) if self.row_rate < 1 else counts
        is_unit_kept = (hashes <= self.unit_rate) | np.isin(hashes, self.extremes.unit_hashes)
        is_extreme = np.isin(self._responses(chunk), self.extremes.responses)
        return np.maximum(copies * is_unit_kept, is_extreme * np.minimum(counts, MOST_EXTREMES))

    def _in_stretches(self, chunk: Chunk, counts: Array) -> Array:
        if self.times:
            first, last = self.times
            places = (Batch(self.recipe, chunk).times() - first) / (last - first)
            return counts * (places * STRETCHES % 1 < self.row_rate)
        # Runs of rows stay together, for the order that the rows came in. Further copies have none.
        run = max(min(RUN, int(self.row_rate * self.period)), 1)
        starts = chunk.take(slice(None, None, run))
        # The model's own columns seed the choice, so that no other column changes it.
        names = (*self.recipe.responses[0].columns, *self.recipe.predictors)
        starts = replace(starts, columns={name: starts.columns[name] for name in names})
        is_kept = np.zeros(starts.size, bool)
        is_kept[thinned(starts, self.row_rate)] = True
        further = np.random.default_rng(0).binomial(counts - 1, self.row_rate)
        return np.repeat(is_kept, run)[: chunk.size] + further

    @property
    def period(self) -> int:
        """Rows among which a run should fall. Units that come one after another all need one."""
        return 10 * RUN if self.unit and self.unit_rate > self.row_rate else 1000 * RUN

    def _responses(self, chunk: Chunk) -> Array:
        return numbers(self.recipe.responses[0].evaluate(chunk, self.recipe.scope))

    def _unit_hashes(self, chunk: Chunk) -> Array:
        """Give each row's unit a number from 0 to 1, the same in every chunk."""
        if self.unit is None:
            return np.zeros(chunk.size)
        keys = keys_of(self.unit.evaluate(chunk, self.recipe.scope), shared_codes=False)
        return pd.util.hash_array(keys) / 2.0**64


def _unit(recipe: Recipe) -> Expression | None:
    """Choose what to keep whole. Levels with an effect of their own need their rows most."""
    if recipe.groupings:
        levels = max((grouping.levels for grouping in recipe.groupings), key=len)
        return Expression.of_column(levels.columns[0])
    if wide := [recipe.design.factors[name] for name in wide_factors(recipe)]:
        return max(wide, key=lambda factor: len(factor.levels or ())).expression
    if recipe.clusters:
        return recipe.clusters[0]
    return recipe.timing.panel if recipe.timing else None


def _standing_apart(parts: list[_Extremes]) -> _Extremes:
    """Keep those of the largest residuals that are twice the size of all the others."""
    sizes, responses, unit_hashes = map(np.concatenate, zip(*parts, strict=True))
    kept = sizes > 2 * np.sort(sizes)[-MOST_EXTREMES - 1]
    return _Extremes(sizes[kept], responses[kept], unit_hashes[kept])
