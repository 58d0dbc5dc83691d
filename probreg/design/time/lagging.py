"""The columns of `lag` and `diff`, on any source and in any order of the rows.

One pass gathers every row's unit, time and inputs, and the lags are taken among those. From then
on a chunk looks its rows up by unit and time, which is row-wise.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.data.columns import Column, keys_of, stacked
from probreg.data.derived import derive
from probreg.data.source import Chunk, Source
from probreg.design.mask import Mask, shown_name
from probreg.design.masked import CHUNK_ROWS, MaskedSource
from probreg.design.time.date_codes import date_code
from probreg.design.time.steps import NeighbourPairs, Spacing, Step, learn_step
from probreg.design.time.timing import Lagging, Timing
from probreg.errors import ProbregError, listing, warn
from probreg.formula.expressions import (
    Expression,
    Name,
    Scope,
    Undefined,
    blamed,
    columns_in,
    evaluate,
)
from probreg.formula.functions import numbers
from probreg.formula.lags import Lag, inputs_of
from probreg.formula.words import quoted
from probreg.numerics.arrays import Array
from probreg.spelling import option

MOST_LAGGED_CELLS = 50_000_000  # held in memory, for a source that is not
FEWEST_IN_STEP = 0.5  # the share of neighbouring rows that must be one step apart
MOST_OUT_OF_STEP = 0.2  # the share that may be a fraction of steps apart
FEW_LAGGED = 0.2  # a share of the rows
NOWHERE = -1  # the position of a row that does not exist


class Lagged(NamedTuple):
    """A source with the columns of some lags, and how they were taken."""

    source: Source
    lagging: Lagging


def learn_lags(source: Source, lags: tuple[Lag, ...], timing: Timing, scope: Scope) -> Lagged:
    """Find the step of the rows to be fitted, and add their lags."""
    placer = _Placer(timing, scope, source.in_memory)
    history = _history(source, placer, lags)
    if history is None:
        raise ProbregError("No row has a time and a unit to take lags by. Check the data.")
    step = _step(history, timing)
    lagging = Lagging(timing, step, lags)
    lookup = _Lookup(placer, history, _lag_columns(history, lagging, scope))
    for lag in lags:
        has_value = ~lookup.columns[lag.name].missing()
        if not has_value.any():
            raise lag.span.error(
                f"This is missing in every row, as the time steps by {step.name}. If that step is "
                f"wrong, number the periods and pass that as {option('time')}."
            )
        if has_value.mean() < FEW_LAGGED:
            warn(
                f"{lag.name} has a value in only {has_value.sum():,} of {len(has_value):,} rows, "
                f"in steps of {step.name}. Check {option('time')} and {option('panel')}."
            )
    return Lagged(derive(source, list(lookup.columns), lookup), lagging)


def _step(history: "_History", timing: Timing) -> Step:
    """Find the step, and refuse times under which lags would lose rows that they should not."""
    name = shown_name(timing.time.name)
    renumber = f"number the periods and pass that as {option('time')}"
    neighbours = history.neighbours
    spacing = learn_step(history.times, history.are_dates, neighbours)
    if spacing is None:
        raise ProbregError(
            f"The values of {name!r} are not multiples of one step, so lags have no meaning. "
            f"Round them, or {renumber}."
        )
    if not history.are_dates:
        check_not_codes(timing, history.times, neighbours, spacing)
    step, pairs, in_step, out_of_step = spacing
    if in_step < FEWEST_IN_STEP * pairs or out_of_step > MOST_OUT_OF_STEP * pairs:
        raise ProbregError(
            f"{name!r} has no one step to take lags by. The middle gap is {step.name}, but of "
            f"{pairs:,} pairs of neighbouring rows only {in_step:,} are that far apart, and "
            f"{out_of_step:,} by no multiple of it. Keep rows of one spacing; or, to lag by the "
            f"previous row whatever the gap, {renumber}."
        )
    return step


def check_not_codes(timing: Timing, times: Array, pairs: NeighbourPairs, spacing: Spacing) -> None:
    name = shown_name(timing.time.name)
    written = quoted(name) if timing.time.bare else f"({name})"
    if code := date_code(written, times, pairs, spacing):
        raise ProbregError(
            f"{name!r} holds {code.name} typed as numbers, such as {times[-1]:.14g}. Their leaps "
            f"would be taken for gaps in time. {code.advice}"
        )


def with_lags(source: Source, lagging: Lagging, scope: Scope) -> Source:
    """Add lags to new rows, from among themselves and under the fitted step."""
    names = [lag.name for lag in lagging.lags]
    placer = _Placer(lagging.timing, scope, source.in_memory)
    if (history := _history(source, placer, lagging.lags)) is None:
        return derive(source, names, lambda chunk: dict.fromkeys(names, _all_missing(chunk.size)))
    return derive(source, names, _Lookup(placer, history, _lag_columns(history, lagging, scope)))


class _Placed(NamedTuple):
    """The rows of a chunk that have a unit and a time."""

    positions: Array
    chunk: Chunk
    units: Array
    times: Array


@dataclass(frozen=True)
class _Placer:
    """Finds each row's unit and time."""

    timing: Timing
    scope: Scope
    shared_codes: bool

    def place(self, chunk: Chunk) -> _Placed | None:
        positions = chunk.complete_rows(self.timing.columns)
        if not len(positions):
            return None
        if len(positions) < chunk.size:
            chunk = chunk.take(positions)
        units = np.zeros(chunk.size, np.uint64)
        if self.timing.panel:
            units = keys_of(self.timing.panel.evaluate(chunk, self.scope), self.shared_codes)
        times = self.timing.times(chunk, self.scope)
        if np.isinf(times).any():
            raise ProbregError(
                f"The time {shown_name(self.timing.time.name)!r} is infinite in some rows. Correct "
                "those values, or set them to NaN to drop the rows."
            )
        return _Placed(positions, chunk, units, times)


@dataclass(frozen=True)
class _HistoryParts:
    """The rows so far, as one array or column for each chunk."""

    units: list[Array]
    times: list[Array]
    inputs: list[dict[str, Column]]
    are_dates: bool
    cells: int  # that count against the limit

    def __add__(self, other: "_HistoryParts") -> "_HistoryParts":
        if self.cells + other.cells > MOST_LAGGED_CELLS:
            raise ProbregError(
                "lag() and diff() hold every row's unit, time and values in memory, and these come "
                f"to over {MOST_LAGGED_CELLS:,} cells. Compute the lags as columns of the data."
            )
        return _HistoryParts(
            self.units + other.units,
            self.times + other.times,
            self.inputs + other.inputs,
            self.are_dates,
            self.cells + other.cells,
        )


@dataclass(frozen=True, eq=False)
class _History:
    """Every row's place, sorted by unit and then time."""

    units: Array  # distinct and sorted, as the times are
    times: Array
    are_dates: bool
    slots: Array  # for each row: its unit's position × the number of times + its time's position
    inputs: dict[str, Column]

    def find(self, units: Array, times: Array) -> Array:
        """Give the positions of the rows with these units and times."""
        unit = _positions(self.units, units)
        time = _positions(self.times, times)
        return _positions(self.slots, _slots(unit, time, len(self.times)))

    @cached_property
    def neighbours(self) -> NeighbourPairs:
        unit, time = np.divmod(self.slots, len(self.times))
        pairs = np.flatnonzero(unit[1:] == unit[:-1])
        return NeighbourPairs(time[pairs], time[pairs + 1])


@dataclass(frozen=True, eq=False)
class _Lookup:
    """Looks a chunk's rows up in columns that have a value for each row of a history."""

    placer: _Placer
    history: _History
    columns: dict[str, Column]

    def __call__(self, chunk: Chunk) -> dict[str, Column]:
        rows = np.full(chunk.size, NOWHERE)
        if placed := self.placer.place(chunk):
            rows[placed.positions] = self.history.find(placed.units, placed.times)
        return {name: column.take_or_missing(rows) for name, column in self.columns.items()}


def _history(source: Source, placer: _Placer, lags: tuple[Lag, ...]) -> _History | None:
    names = inputs_of(lags)
    width = 0 if source.in_memory else len(names) + len(lags) + 2

    def gather(chunk: Chunk) -> _HistoryParts | None:
        if (placed := placer.place(chunk)) is None:
            return None
        inputs = {name: placed.chunk.columns[name] for name in names}
        are_dates = placer.timing.time.evaluate(placed.chunk, placer.scope).kind == "date"
        cells = placed.chunk.size * width
        return _HistoryParts([placed.units], [placed.times], [inputs], are_dates, cells)

    try:
        gathered = source.total(gather, CHUNK_ROWS)
    except Undefined as undefined:
        mask = Mask(placer.timing.columns, placer.scope)
        raise MaskedSource(source, mask).explain(undefined) from None
    if gathered is None:
        return None
    unit, units = pd.factorize(np.concatenate(gathered.units), sort=True)
    time, times = pd.factorize(np.concatenate(gathered.times), sort=True)
    slots = _slots(unit, time, len(times))
    order = np.argsort(slots)
    if len(repeats := order[1:][np.diff(slots[order]) == 0]):
        row = repeats[0]
        raise _repeated(source, placer, units[unit[row]], times[time[row]])
    inputs = {name: stacked([part[name] for part in gathered.inputs]).take(order) for name in names}
    return _History(units, times, gathered.are_dates, slots[order], inputs)


def _repeated(source: Source, placer: _Placer, unit: int, time: float) -> ProbregError:
    """Name a repeated time and its unit. That takes a pass, as only their keys were kept."""

    def find(chunk: Chunk) -> list[Chunk]:
        if (placed := placer.place(chunk)) is None:
            return []
        rows = np.flatnonzero((placed.units == unit) & (placed.times == time))
        return [placed.chunk.take(rows[:1])] if len(rows) else []

    row = source.total(find, CHUNK_ROWS)[0]
    return repeated_time(placer.timing, row, placer.scope, "lags are ambiguous")


def repeated_time(timing: Timing, row: Chunk, scope: Scope, consequence: str) -> ProbregError:
    def shown(expression: Expression) -> str:
        value = expression.evaluate(row, scope).labelled().to_pandas()
        return f"{shown_name(expression.name)} = {listing(value)}"

    when = shown(timing.time)
    if panel := timing.panel:
        return ProbregError(
            f"{when} is repeated where {shown(panel)}, so {consequence}. Keep one row for "
            "each unit and time."
        )
    return ProbregError(
        f"{when} is repeated, so {consequence}. If the rows are of several units, name their "
        f"column in {option('panel')}."
    )


def _lag_columns(history: _History, lagging: Lagging, scope: Scope) -> dict[str, Column]:
    unit, time = np.divmod(history.slots, len(history.times))
    periods, period_of_time = np.unique(_ticks(history, lagging), return_inverse=True)
    period = period_of_time[time]
    rows = Chunk(dict(history.inputs), len(unit), pd.RangeIndex(len(unit)))
    for lag in lagging.lags:
        values = _operand(lag, rows, scope)
        earlier = _earlier_rows(unit, period, periods, lagging.step, lag.steps)
        column = values.take_or_missing(earlier)
        rows.columns[lag.name] = _difference(lag, values, column) if lag.is_difference else column
    return {lag.name: rows.columns[lag.name] for lag in lagging.lags}


def _ticks(history: _History, lagging: Lagging) -> Array:
    ticks = lagging.step.ticks(history.times)
    if ticks is None or not history.neighbours.gaps(ticks).all():
        raise ProbregError(
            f"The new rows' {shown_name(lagging.timing.time.name)!r} does not keep to the fitted "
            f"step of {lagging.step.name}. Give times as in the fit, or a column named "
            f"{lagging.lags[-1].name!r}."
        )
    return ticks


def _earlier_rows(unit: Array, period: Array, periods: Array, step: Step, steps: int) -> Array:
    """Find the row of the same unit that is some steps back. `periods` are the distinct ticks."""
    distance = step.span(steps)
    if abs(distance) > int(periods[-1]) - int(periods[0]) + step.slack:  # and might overflow
        return np.full(len(unit), NOWHERE)
    slots = unit * len(periods) + period
    wanted = periods - distance
    wanted_period = np.searchsorted(periods, wanted)[period]
    after = np.searchsorted(slots, unit * len(periods) + wanted_period)
    nearest = np.full(len(unit), NOWHERE)
    least_miss = np.full(len(unit), step.slack + 1)
    for side in (after, after - 1) if step.slack else (after,):
        rows = side.clip(0, len(unit) - 1)
        miss = np.abs(periods[period[rows]] - wanted[period])
        is_nearest = (unit[rows] == unit) & (miss < least_miss)
        nearest = np.where(is_nearest, rows, nearest)
        least_miss = np.where(is_nearest, miss, least_miss)
    return nearest


def _operand(lag: Lag, rows: Chunk, scope: Scope) -> Column:
    """Evaluate the operand where its columns have values."""
    if isinstance(lag.operand, Name):
        return rows.columns[lag.operand.column]
    known = rows.complete_rows(columns_in(lag.operand))
    if not len(known):
        return _all_missing(rows.size)
    column = evaluate(lag.operand, rows.take(known), scope)
    if column.values.ndim > 1:
        raise lag.span.error("This takes one column, not a basis of several. Lag each by itself.")
    if column.kind == "float":
        column = _undefined_as_infinite(column.values, np.isnan(column.values))
    return column.take_or_missing(_positions(known, np.arange(rows.size)))


def _difference(lag: Lag, now: Column, before: Column) -> Column:
    with blamed(lag.span):
        change = numbers(now) - numbers(before)
    is_missing = now.missing() | before.missing()
    change[is_missing] = np.nan
    return _undefined_as_infinite(change, np.isnan(change) & ~is_missing)


def _undefined_as_infinite(values: Array, is_undefined: Array) -> Column:
    """Have the mask refuse log(-1) in a row in use, as it does log(0), and not drop the row."""
    return Column("float", np.where(is_undefined, -np.inf, values))


def _all_missing(size: int) -> Column:
    return Column("float", np.full(size, np.nan))


def _slots(unit: Array, time: Array, times: int) -> Array:
    return np.where((unit == NOWHERE) | (time == NOWHERE), NOWHERE, unit * times + time)


def _positions(ordered: Array, wanted: Array) -> Array:
    order = np.argsort(wanted)  # a search in order stays in cache, and is several times as fast
    positions = np.empty(len(wanted), np.int64)
    positions[order] = np.minimum(np.searchsorted(ordered, wanted[order]), len(ordered) - 1)
    return np.where(ordered[positions] == wanted, positions, NOWHERE)
