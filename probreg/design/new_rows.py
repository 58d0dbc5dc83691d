"""New rows under a fitted recipe: matched by name and value, with gaps left as gaps."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.data.calendar import WithCalendar, read_from
from probreg.data.codebook import Codebook
from probreg.data.columns import LABELLED, Column, to_column
from probreg.data.derived import derive
from probreg.data.opening import open_source
from probreg.data.source import Chunk, Source
from probreg.design.coding.factors import Factor
from probreg.design.mask import WEIGHT, Mask, shown_name, weights_of
from probreg.design.masked import CHUNK_ROWS, MaskedSource, joined
from probreg.design.preparing.binding import Binder, recoded
from probreg.design.recipe import Batch, Recipe
from probreg.design.rows import BLOCK_CELLS
from probreg.design.time.correlation import Unstructured
from probreg.design.time.lagging import with_lags
from probreg.design.variables import Ranges
from probreg.errors import ProbregError, is_number, listing, nearest
from probreg.formula.expressions import Expression, Undefined
from probreg.formula.lags import inputs_of, with_originals
from probreg.numerics.arrays import Array
from probreg.numerics.block import Block
from probreg.numerics.groups.sums import Members
from probreg.spec import Data, RowValues
from probreg.spelling import option


class RowVariance(NamedTuple):
    """For new rows: each one's variance over σ², and the variance model's shifted columns."""

    variance: Array
    z: Array  # columns × rows
    visits: Array | None = None  # of each row, if those have their own variances


class Outcomes(NamedTuple):
    """For new rows that are to be scored: the response, and how often each occurs."""

    response: Array
    counts: Array


class NewBatch(NamedTuple):
    """New rows that have every value."""

    x: Block  # shifted
    row_variance: RowVariance | None  # only for observations and the original scale
    members: list[Members]  # of each grouping, with the code -1 for a new level
    chunk: Chunk | None = None  # the rows themselves, unless they are averages
    outcomes: Outcomes | None = None


class Mapped(NamedTuple):
    """Values for every new row, which are NaN where it lacks something."""

    values: Array  # outputs × rows
    extrapolated: Array
    index: pd.Index
    new_levels: Counter[str]  # how many rows have one, by random grouping


@dataclass(frozen=True)
class NewRows:
    """Data to predict. Observations and the original scale need each row's variance too."""

    data: Data
    observed: bool = False
    weights: RowValues = None
    is_on_original_scale: bool = False
    most_together: int | None = None  # if given, up to so many rows make one batch, with any times
    is_scored: bool = False  # if so they have the response, and any frequencies count

    def map(
        self,
        recipe: Recipe,
        function: Callable[[NewBatch], Array],
        outputs: int,
        ranges: Ranges,
        width: int = 0,
    ) -> Mapped:
        """Apply a function in one pass. `width` is that of the widest array that it makes."""
        fitted = recipe
        recipe = recipe.without_response()
        needs_variance = self.observed or self.is_on_original_scale
        source = open_source(self.data, _text_columns(recipe))
        ungiven = _ungiven_groups(recipe, WithCalendar(source))
        predictors = tuple(name for name in recipe.predictors if name not in ungiven)
        of_variance = recipe.variance_columns if needs_variance else ()
        responses = fitted.responses[0].columns if self.is_scored else ()
        needed = tuple(dict.fromkeys(predictors + of_variance + responses))
        binder = _binder_for(recipe, source, needed)
        dated = needed
        is_counted = self.is_scored and recipe.weight_type in ("frequency", "sampling")
        counts = _new_counts(recipe, binder, self.weights) if is_counted else 1.0
        given = None if is_counted else self.weights
        if given is not None and recipe.has_sampling_weights:
            raise ProbregError(
                "A sampling weight says how many a row stands for, and nothing of its variance. "
                f"Drop {option('weights')}."
            )
        weights = _new_weights(recipe, binder, given) if needs_variance else None
        recipe = replace(recipe, weights=Expression.of_column(WEIGHT), weight_type="relative")
        if self.most_together and self.observed:
            dated += _bind_timing(recipe, binder)
        limits = {name: ends for name, ends in ranges.items() if name in needed}
        of_counts = counts.columns if isinstance(counts, Expression) else ()
        mask = Mask(predictors + responses + of_counts, recipe.scope)
        source = _with_lags(recipe, binder)

        def summarise(chunk: Chunk) -> list[Mapped]:
            values = np.full((outputs, chunk.size), np.nan)
            extrapolated = np.zeros(chunk.size, bool)
            new_levels: Counter[str] = Counter()
            with np.errstate(all="ignore"):
                usable, rows = mask.usable(chunk)
                if usable.size:
                    usable = _with_dates(recipe, usable, dated)
                    row_variance = (
                        None if weights is None else _row_variance(recipe, usable, needed, weights)
                    )
                    batch = Batch(recipe, _with_codes(recipe, usable))
                    outcomes = _outcomes(fitted, usable, counts) if self.is_scored else None
                    new = NewBatch(batch.x, row_variance, batch.members, usable, outcomes)
                    values[:, rows] = function(new)
                    for grouping, members in zip(recipe.groupings, batch.members, strict=True):
                        new_levels[grouping.name] = int((members.codes < 0).sum())
                    extrapolated[rows] = _outside(usable, limits)
            return [Mapped(values, extrapolated, chunk.index, new_levels)]

        stored = len(recipe.design.dense_columns) if recipe.sparse else recipe.design.width
        size = min(CHUNK_ROWS, BLOCK_CELLS // max(stored, width, 1))
        try:
            if self.most_together:
                parts = _together(source, summarise, self.most_together)
            else:
                parts = source.total(summarise, size)
        except Undefined as undefined:
            raise MaskedSource(source, mask).explain(undefined) from None
        if not parts:
            parts = [Mapped(np.empty((outputs, 0)), np.empty(0, bool), pd.RangeIndex(0), Counter())]
        first, *others = (part.index for part in parts)
        return Mapped(
            np.concatenate([part.values for part in parts], axis=1),
            np.concatenate([part.extrapolated for part in parts]),
            source.rows.labels if source.rows else first.append(others),
            sum((part.new_levels for part in parts), Counter()),
        )


def read_new(recipe: Recipe, data: Data, names: list[str], optional: list[str]) -> Chunk:
    """Read some of the data's own columns into memory, as the fit read them."""
    panel = recipe.timing.panel.columns if recipe.timing and recipe.timing.panel else ()
    labels = [name for name in (*panel, *inputs_of(recipe.lags)) if name in recipe.labels]
    source = open_source(data, (*_text_columns(recipe), *labels))
    names = [*names, *filter(WithCalendar(source).find, optional)]
    binder = _binder_for(recipe, source, tuple(names))
    binder.labels.update(panel)
    fitted = tuple(name for name in names if name in recipe.kinds)
    chunks = [
        _with_dates(recipe, rows, fitted) for rows in _selected(recipe, binder).chunks(CHUNK_ROWS)
    ]
    if not chunks:
        return Chunk(dict.fromkeys(names, Column("float", np.empty(0))), 0, pd.RangeIndex(0))
    return joined(chunks)


def new_batch(recipe: Recipe, chunk: Chunk, with_variance: bool = True) -> NewBatch:
    """Give the dense arrays of new rows that lack nothing, under the fit's own weights."""
    weights = recipe.weights if recipe.weights and recipe.has_given_precisions else 1.0
    recipe = replace(
        recipe.without_response(), weights=Expression.of_column(WEIGHT), weight_type="relative"
    )
    needed = tuple(chunk.columns)
    row_variance = _row_variance(recipe, chunk, needed, weights) if with_variance else None
    batch = Batch(recipe, _with_codes(recipe, chunk), sparse=False)
    return NewBatch(batch.x, row_variance, batch.members)


def _together(
    source: Source, summarise: Callable[[Chunk], list[Mapped]], most: int
) -> list[Mapped]:
    """Summarise all the rows at once. Too many are refused before the rest are read."""
    chunks: list[Chunk] = []
    for chunk in source.chunks(CHUNK_ROWS):
        chunks.append(chunk)
        if sum(read.size for read in chunks) > most:
            raise ProbregError(
                f"With this many draws, joint draws are limited to {most:,} new rows. Give fewer "
                "rows, take fewer draws in bayes(), or use predict(), which has no limit."
            )
    return summarise(joined(chunks)) if chunks else []


def _bind_timing(recipe: Recipe, binder: Binder) -> tuple[str, ...]:
    """Read the unit and time of correlated errors, if the new rows have them."""
    timing = recipe.correlation.timing if recipe.correlation else None
    if not timing or not all(map(binder.source.find, timing.columns)):
        return ()
    binder.columns.update(dict.fromkeys(timing.columns))
    binder.labels.update(timing.panel.columns if timing.panel else ())
    return tuple(name for name in timing.time.columns if name in recipe.kinds)


def _ungiven_groups(recipe: Recipe, source: Source) -> set[str]:
    """Name the absent columns that only label random effects. Their levels then count as new."""
    random = recipe.random
    labels = {name for grouping in random for name in grouping.levels.columns}
    designs = [recipe.design, *(design for grouping in random for design in grouping.designs)]
    terms = {name for design in designs for name in design.uses}
    given = {name.strip().casefold() for name in source.names}  # `ID` is a slip for `id`
    return {
        name for name in labels - terms if name.casefold() not in given and not source.find(name)
    }


def _with_codes(recipe: Recipe, chunk: Chunk) -> Chunk:
    """Find the rows' levels, and refuse a new one of an absorbed grouping."""
    columns = {}
    for grouping in recipe.groupings:
        levels = grouping.levels
        is_given = chunk.columns.keys() >= set(levels.columns)
        codes = levels.matched(chunk, recipe.dtypes) if is_given else np.full(chunk.size, -1)
        if not grouping.is_random and len(new := np.flatnonzero(codes < 0)):
            labels = dict.fromkeys(levels.labels_of(chunk.take(new)))
            raise ProbregError(
                f"The absorbed {grouping.name!r} has no effect for {listing(labels)}, "
                "which the fit has not seen, or dropped for having one row. Remove those rows, "
                f"or fit a random effect, (1 | {grouping.name}), which can predict new levels."
            )
        columns[levels.key] = Column("int", codes)
    return chunk.with_columns(columns)


def _binder_for(recipe: Recipe, source: Source, needed: tuple[str, ...]) -> Binder:
    binder = Binder(source, recipe.scope.context, fitted_dtypes=recipe.dtypes)
    find = binder.source.find
    binder.compiler.lags = {lag.name: lag for lag in recipe.lags if not find(lag.name)}
    if absent := [name for name in needed if not find(name) and name not in binder.compiler.lags]:
        absent = list(dict.fromkeys(read_from(name, recipe.kinds) for name in absent))
        raise ProbregError(
            f"The new rows have no column {listing(absent, 20)}. "
            f"{nearest(absent[0], binder.source.names)}"
        )
    binder.columns.update(dict.fromkeys(needed))
    binder.labels.update(recipe.labels)
    return binder


def _selected(recipe: Recipe, binder: Binder) -> Source:
    """Select the columns. Where there are value labels, take labels or codes as the fit did."""
    labels = {name for name, kind in recipe.kinds.items() if kind in LABELLED}
    codebooks = {name: book for name, book in binder.codebooks.items() if name not in labels}
    for name in recipe.codebooks.keys() & binder.columns.keys():
        both = [recipe.codebooks[name], codebooks.get(name)]
        codebooks[name] = Codebook.shared(both) or recipe.codebooks[name]
    return recoded(binder.selected(), codebooks, labels)


def _with_lags(recipe: Recipe, binder: Binder) -> Source:
    """Select the columns, and derive the lags that the new rows do not give by name."""
    if not recipe.lagging or not binder.lags:
        return _selected(recipe, binder)
    lagging = replace(recipe.lagging, lags=binder.lags)
    inputs = (*lagging.timing.columns, *inputs_of(lagging.lags))
    if absent := [shown_name(name) for name in inputs if not binder.source.find(name)]:
        names = [lag.name for lag in lagging.lags if lag.name in binder.columns]
        raise ProbregError(
            f"The new rows have no column {listing(absent, 20)}, which their lags need. Add "
            f"that, or give the lags as columns named {listing(names)}."
        )
    binder.columns.update(dict.fromkeys(inputs))
    if lagging.timing.panel:
        binder.labels.update(lagging.timing.panel.columns)
    fitted = tuple(name for name in inputs if name in recipe.kinds)

    def read_dates(chunk: Chunk) -> dict[str, Column]:
        columns = _with_dates(recipe, chunk, fitted).columns
        return {name: columns[name] for name in fitted}

    return with_lags(derive(_selected(recipe, binder), fitted, read_dates), lagging, recipe.scope)


def _text_columns(recipe: Recipe) -> tuple[str, ...]:
    """Name the columns whose levels are text, which a file must not turn into numbers."""

    def has_text_levels(factor: Factor) -> bool:
        return all(isinstance(level, str) for level in factor.levels or ())

    names = [
        name
        for name, factors in recipe.design.uses.items()
        if all(has_text_levels(factor) for factor in factors if factor.expression.bare)
    ]
    names += [name for grouping in recipe.groupings for name in grouping.levels.text_columns]
    labelled = [name for name in names if recipe.kinds[name] in LABELLED]
    return tuple(with_originals(recipe.lags, labelled))


def _new_weights(recipe: Recipe, binder: Binder, weights: RowValues) -> Expression | float:
    if is_number(weights):
        return float(weights)
    if weights is not None:
        return binder.argument("weights", weights)
    if not (recipe.weights and recipe.has_given_precisions):
        return 1.0
    columns = recipe.weights.columns
    if absent := [shown_name(column) for column in columns if not binder.source.find(column)]:
        raise ProbregError(
            "An observation's interval, and a mean on the original scale, depend on the row's "
            f"weight, and the new rows do not have {listing(absent)}. Pass {option('weights')}, or "
            f"predict with {option('interval', 'mean')} on the scale of the model."
        )
    for column in columns:
        binder.argument("column", column)
    return recipe.weights


def _new_counts(recipe: Recipe, binder: Binder, weights: RowValues) -> Expression | float:
    """Take the frequencies that are given, or else the fit's, if the new rows have them."""
    if weights is None and recipe.weights and all(map(binder.source.find, recipe.weights.columns)):
        recipe = replace(recipe, weight_type="relative")
    return _new_weights(recipe, binder, weights)


def _outcomes(recipe: Recipe, chunk: Chunk, counts: Expression | float) -> Outcomes:
    values = _weight_values(recipe, chunk, counts)
    if (values % 1).any() and not recipe.has_sampling_weights:
        raise ProbregError("The new rows' frequencies must be whole numbers. Correct them.")
    return Outcomes(recipe.response_of(chunk), values)


def _weight_values(recipe: Recipe, chunk: Chunk, weights: Expression | float) -> Array:
    if isinstance(weights, Expression):
        values = weights_of(weights, chunk, recipe.scope)
    else:
        values = np.full(chunk.size, weights)
    if not (np.isfinite(values) & (values >= 0)).all():
        raise ProbregError("The new rows' weights must be finite, and not negative. Correct them.")
    return values


def _row_variance(
    recipe: Recipe, chunk: Chunk, needed: tuple[str, ...], weights: Expression | float
) -> RowVariance:
    """Describe each row's error, with NaN where a value that it depends on is missing."""
    log_variance = recipe.log_variance
    precision = np.full(chunk.size, np.nan)
    z = np.full((len(log_variance.gamma) if log_variance else 0, chunk.size), np.nan)
    visits = np.zeros(chunk.size, int)
    if isinstance(weights, Expression):
        needed += weights.columns
    chunk, rows = Mask(needed, recipe.scope).usable(chunk)
    if chunk.size:
        values = _weight_values(recipe, chunk, weights)
        batch = Batch(recipe, chunk.with_columns({WEIGHT: Column("float", values)}))
        precision[rows] = batch.precision
        if log_variance:
            z[:, rows] = log_variance.columns(batch)
        if isinstance(recipe.correlation, Unstructured):
            visits[rows] = recipe.correlation.visit(chunk, recipe.scope)
    return RowVariance(1 / precision, z, visits)


def _outside(chunk: Chunk, limits: Ranges) -> Array:
    outside = np.zeros(chunk.size, bool)
    for name, (low, high) in limits.items():
        values = chunk.columns[name].values
        if not low <= values.min() <= values.max() <= high:
            outside |= (values < low) | (values > high)
    return outside


def _with_dates(recipe: Recipe, chunk: Chunk, names: tuple[str, ...]) -> Chunk:
    """Require dates where the fit had them, and nowhere else. ISO text is read as dates."""
    for name in names:
        column = chunk.columns[name]
        was_date = recipe.kinds[name] == "date"
        if was_date and column.kind in LABELLED:
            with suppress(TypeError, ValueError):
                dates = pd.to_datetime(column.to_pandas(), format="ISO8601", utc=True)
                column = to_column(dates, name)
                chunk = chunk.with_columns({name: column})
        if was_date != (column.kind == "date") and not column.missing().all():
            advice = "Convert it with pd.to_datetime" if was_date else "Give it as it was"
            raise ProbregError(
                f"{name!r} held {'dates' if was_date else 'no dates'} in the fit, unlike in the "
                f"new rows. {advice}."
            )
        if recipe.rounds_dates:
            chunk = chunk.with_columns({name: column._replace(nanoseconds=None)})
    return chunk
