"""Rows to be forecast, set after their units' past, so that lags reach from one to the other."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from probreg.data.calendar import DatePart, WithCalendar, local_times
from probreg.data.columns import LABELLED, Column, stacked, to_column
from probreg.data.frames import Frame
from probreg.data.labels import zone_of
from probreg.data.source import Chunk
from probreg.design.coding.matching import Spellings
from probreg.design.forecasting.past import IS_FITTED, columns_read
from probreg.design.mask import shown_name
from probreg.design.new_rows import read_new
from probreg.design.recipe import Recipe
from probreg.design.time.steps import DAY, Step
from probreg.design.time.timing import Timing
from probreg.errors import ProbregError, listing
from probreg.formula.expressions import Node, columns_in, evaluate
from probreg.formula.functions import numbers
from probreg.formula.inverses import outcome_of
from probreg.formula.lags import Lag, reach_of
from probreg.numerics.arrays import Array
from probreg.spec import Data
from probreg.spelling import in_python, option

NOWHERE = -1
MOST_CELLS = 50_000_000  # rows × steps ahead, where each forecast rests on those before it
Outcomes = Mapping[int, Array]  # for some rows, the outcome so many steps back


@dataclass(frozen=True, eq=False)
class Future:
    """The past, then the new rows that have a unit and a time, then any steps that those skip."""

    recipe: Recipe
    rows: Chunk
    asked: Array  # for each new row, its position here or NOWHERE
    index: pd.Index  # of the new rows

    @classmethod
    def of(cls, recipe: Recipe, past: Chunk, data: Data) -> "Future":
        timing = recipe.timing
        assert timing is not None
        reach = reach_of(recipe.lags, _needed(recipe))
        if _is_fed_back(recipe):
            reach = {(name, back) for name, back in reach if name != _outcome(recipe)}
        # A column that is only lagged is not needed until its lags pass the fitted rows.
        present = sorted(name for name, back in reach if back <= 0)
        new = read_new(recipe, data, _askable([*timing.columns, *present]), sorted(dict(reach)))
        placed = new.complete_rows(timing.columns)
        asked = np.full(new.size, NOWHERE)
        asked[placed] = past.size + np.arange(len(placed))
        units = timing.panel.columns if timing.panel else ()
        spelt = {name: _spelt_as(past.columns[name], new.columns[name], name) for name in units}
        new = new.with_columns(spelt)
        future = cls(recipe, _followed(past, new.take(placed)), asked, new.index)
        future._check_times()
        if future.feedback and (skipped := future._skipped(set(dict(reach)))):
            future = cls(recipe, _followed(future.rows, skipped), asked, new.index)
        future._check_steps(reach)
        return future

    @property
    def timing(self) -> Timing:
        assert self.recipe.timing is not None
        return self.recipe.timing

    @cached_property
    def lags(self) -> dict[str, Lag]:
        return {lag.name: lag for lag in self.recipe.lags}

    @cached_property
    def outcome(self) -> str:
        return _outcome(self.recipe)

    @cached_property
    def feedback(self) -> list[int]:
        """How many steps back a row reads the outcome, if its mean or its variance does so."""
        reach = reach_of(self.recipe.lags, _needed(self.recipe))
        backs = sorted(back for name, back in reach if name == self.outcome and back)
        return backs if _is_fed_back(self.recipe) else []

    @cached_property
    def is_ahead(self) -> Array:
        return self.rows.columns[IS_FITTED].missing()

    @cached_property
    def times(self) -> Array:
        return self.timing.times(self.rows, self.recipe.scope)

    @cached_property
    def unit(self) -> Array:
        if not self.timing.panel:
            return np.zeros(self.rows.size, int)
        units = self.timing.panel.evaluate(self.rows, self.recipe.scope)
        return pd.factorize(units.identities())[0]

    @cached_property
    def origin(self) -> Array:
        """For each row, its unit's last fitted one or, in a unit that is new, its first."""
        order = np.argsort(self.times, kind="stable")
        origins = np.empty(self.unit.max() + 1, int)
        for rows in (order[::-1], order[~self.is_ahead[order]]):
            origins[self.unit[rows]] = rows
        return origins[self.unit]

    def steps_by(self, step: Step) -> Array:
        """Count each row's steps from its origin."""
        times, place = np.unique(self.times, return_inverse=True)
        if (ticks := step.ticks(times)) is None:
            raise self._out_of_step(step)
        steps = step.between(ticks[place[self.origin]], ticks[place])
        is_after = self.is_ahead & (self.times > self.times[self.origin])
        if ((steps < 1) | (steps % 1 != 0))[is_after].any():
            raise self._out_of_step(step)
        return steps

    @cached_property
    def steps(self) -> Array:
        """Those that lags go by."""
        assert self.recipe.lagging is not None
        return self.steps_by(self.recipe.lagging.step)

    def earlier(self, back: int) -> Array:
        """Find for each row that of its unit which is so many steps back."""
        if back not in self._earlier:
            wanted = pd.MultiIndex.from_arrays([self.unit, self.steps - back])
            self._earlier[back] = self._places.get_indexer(wanted)
        return self._earlier[back]

    def lacking(self, names: Iterable[str]) -> dict[str, Array]:
        """Tell which rows lack a value that each of some columns, or lags, is made from."""
        lacking = {}
        for name in names:
            lacking[name] = np.zeros(self.rows.size, bool)
            for column, back in reach_of(self.recipe.lags, [name]):
                is_missing = self.rows.columns[column].missing()
                if self.feedback and column == self.outcome:  # which is about to be forecast
                    is_missing = is_missing & ~self.is_ahead
                lacking[name] |= np.append(is_missing, True)[self.earlier(back)]
        return lacking

    def chunk(self, at: Array, names: Iterable[str], outcomes: Outcomes, back: int = 0) -> Chunk:
        """Give columns and lags of some rows that lack nothing."""
        columns = {}
        for name in names:
            if lag := self.lags.get(name):
                column = self.value(lag.operand, at, outcomes, back + lag.steps)
                if lag.is_difference:
                    now = self.value(lag.operand, at, outcomes, back)
                    column = Column("float", numbers(now) - numbers(column))
            elif name == self.outcome and back in outcomes:
                column = Column("float", outcomes[back])
            else:
                column = self.rows.columns[name].take(self.earlier(back)[at])
            columns[name] = column
        return Chunk(columns, len(at), pd.RangeIndex(len(at)))

    def value(self, node: Node, at: Array, outcomes: Outcomes, back: int = 0) -> Column:
        return evaluate(node, self.chunk(at, columns_in(node), outcomes, back), self.recipe.scope)

    def shown(self, row: int | np.integer) -> str:
        """Say which row this is, as "year = 1955, firm = 'IBM'"."""
        chunk = self.rows.take(np.array([row]))
        return ", ".join(
            f"{shown_name(expression.name)} = "
            + listing(_on_the_wall(expression.evaluate(chunk, self.recipe.scope)).to_pandas())
            for expression in self.timing.expressions
        )

    @cached_property
    def _earlier(self) -> dict[int, Array]:
        return {0: np.arange(self.rows.size)}

    @cached_property
    def _places(self) -> pd.MultiIndex:
        places = pd.MultiIndex.from_arrays([self.unit, self.steps])
        for row in np.flatnonzero(places.duplicated()):
            several = "" if self.timing.panel else f", or fit with {option('panel')}"
            raise ProbregError(
                f"The new rows repeat the step of {self.shown(row)}, so lags are ambiguous. Keep "
                f"one row for each unit and time{several}."
            )
        return places

    def _check_times(self) -> None:
        if np.isinf(self.times).any():
            raise ProbregError("The time is infinite in some new rows. Correct them.")
        is_known = ~self.is_ahead[self.origin]
        for row in np.flatnonzero(
            self.is_ahead & is_known & (self.times <= self.times[self.origin])
        ):
            raise ProbregError(
                f"Forecasts are for times after the last row fitted, which has "
                f"{self.shown(self.origin[row])}, and a new row has {self.shown(row)}. Remove such "
                f"rows, or use predict{in_python()} for them."
            )

    def _check_steps(self, reach: set[tuple[str, int]]) -> None:
        """Refuse a lag of a step that lies between the fitted rows and the new, and has no row."""
        names = sorted({name for name, _ in reach} - set(self.timing.columns))
        for back in {back for _, back in reach if back > 0}.union(self.feedback):
            is_skipped = (self.earlier(back) == NOWHERE) & (self.steps > back)
            for row in np.flatnonzero(is_skipped & ~self.is_ahead[self.origin]):
                raise ProbregError(
                    f"The forecast for {self.shown(row)} needs an earlier step that the new rows "
                    f"skip. Give a row for every step up to it"
                    + (f", with its {listing(names)}." if names else ".")
                )

    def _skipped(self, names: set[str]) -> Chunk | None:
        """Make rows for the steps that are skipped, if the unit and the time are all they need."""
        assert self.recipe.lagging is not None
        furthest = np.zeros(self.rows.size, np.int64)  # by origin
        np.maximum.at(furthest, self.origin, self.steps.astype(np.int64))
        if furthest.sum(dtype=float) * furthest.max() > MOST_CELLS:
            raise ProbregError(
                f"Each forecast rests on those before it, so rows × steps ahead are limited to "
                f"{MOST_CELLS:,}, and these reach {furthest.max():,} steps. Forecast fewer steps, "
                "or fewer units at a time."
            )
        time = self.timing.time.bare
        parts = [name for name in names if (part := DatePart.named(name)) and part.dates == time]
        if not time or not names <= {*self.timing.columns, *parts}:
            return None
        origins = np.repeat(np.arange(self.rows.size), furthest)
        steps = np.arange(1, len(origins) + 1) - np.searchsorted(origins, origins)
        wanted = pd.MultiIndex.from_arrays([self.unit[origins], steps.astype(float)])
        is_skipped = self._places.get_indexer(wanted) == NOWHERE
        if not is_skipped.any():
            return None
        origins, steps = origins[is_skipped], steps[is_skipped]
        columns = {name: self.rows.columns[name].take(origins) for name in self.timing.columns}
        if (later := _later(columns[time], self.recipe.lagging.step, steps)) is None:
            return None
        rows = Chunk(columns | {time: later}, len(steps), pd.RangeIndex(len(steps)))
        return WithCalendar(Frame.holding(rows)).select(parts).rows

    def _out_of_step(self, step: Step) -> ProbregError:
        return ProbregError(
            f"The new rows' {shown_name(self.timing.time.name)!r} does not keep to the fitted step "
            f"of {step.name}. Give times that are whole steps after the last row fitted."
        )


def _outcome(recipe: Recipe) -> str:
    return outcome_of(recipe.responses[0].root, {lag.name: lag for lag in recipe.lags})


def _is_fed_back(recipe: Recipe) -> bool:
    return _outcome(recipe) in dict(reach_of(recipe.lags, columns_read(recipe)))


def _needed(recipe: Recipe) -> tuple[str, ...]:
    """Name what a row needs. To be fed back, its response must be undone too."""
    columns = columns_read(recipe)
    if not _is_fed_back(recipe):
        return columns
    outcome = _outcome(recipe)
    of_response = recipe.responses[0].columns
    nearest = [
        min(back for name, back in reach_of(recipe.lags, names) if name == outcome)
        for names in (of_response, columns)
    ]
    if nearest[0] != 0 or nearest[1] <= 0 or recipe.kinds[outcome] in (*LABELLED, "bool"):
        raise ProbregError(
            f"To feed its forecasts back, the response must be a number made from the present "
            f"{outcome!r}, and the terms from earlier ones, as in 'y ~ lag(y)'. Write it so, or "
            f"use predict{in_python()}."
        )
    return (*columns, *of_response)


def _askable(names: list[str]) -> list[str]:
    for name in names:
        if shown_name(name) != name:
            raise ProbregError(
                f"{option(shown_name(name))} was given as values, so new rows cannot have it. Put "
                "it in the data, and fit with the column's name."
            )
    return names


def _spelt_as(fitted: Column, new: Column, name: str) -> Column:
    """Give labels as the fit had them, so that the text "007" is not a unit apart from 7."""
    if fitted.kind not in LABELLED and new.kind not in LABELLED:
        return new
    spellings = Spellings(name, fitted.labelled().compacted().levels)
    new = new.labelled().compacted()
    return new._replace(levels=np.array(list(map(spellings.level_of, new.levels)), object))


def _followed(first: Chunk, second: Chunk) -> Chunk:
    """Join rows, with missing values for the columns that either lacks."""
    columns = {}
    for name, column in (first.columns | second.columns).items():
        parts = [
            rows.columns.get(name, Column("float", np.full(rows.size, np.nan)))
            for rows in (first, second)
        ]
        columns[name] = stacked([part for part in parts if len(part.values)] or [column])
    size = first.size + second.size
    return Chunk(columns, size, pd.RangeIndex(size))


def _on_the_wall(column: Column) -> Column:
    if column.kind == "date":
        column = to_column(pd.Series(local_times(column)), "")
    return column.labelled()


def _later(times: Column, step: Step, steps: Array) -> Column | None:
    """Give the times so many steps on, unless holidays or a fiscal calendar would decide them."""
    ticks = steps * step.stride
    if step.unit in ("whole", "fraction", "millisecond"):
        length = 1 / DAY if step.unit == "millisecond" else step.length
        values = times.values + (ticks if step.unit == "whole" else ticks * length)
        return times._replace(values=values, absent=None)
    local = local_times(times)
    if step.unit in ("day", "week"):
        later = local + pd.to_timedelta(ticks * (7 if step.unit == "week" else 1), unit="D")
    elif step.unit == "month":
        months = (local.to_period("M") + ticks).to_timestamp()
        day = np.minimum(np.where(local.is_month_end, 31, local.day), months.days_in_month)
        later = months + pd.to_timedelta(day - 1, unit="D") + (local - local.normalize())
    else:
        return None
    is_summer = np.ones(len(steps), bool)  # for an hour that the clocks repeat
    zoned = later.tz_localize(zone_of(times.dtype), is_summer, "shift_forward")
    return to_column(pd.Series(zoned), "")._replace(dtype=times.dtype)
