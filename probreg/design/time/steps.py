"""The step of a time column: what `lag(x)` goes back by.

A step turns times into ticks, which are whole numbers, and spans some number of those. It is found
from the gaps within units, so each unit may have its own year end. `Step.between` counts the steps
between two rows, and a lag is the row that is so many steps back. So a gap finds no row.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from probreg.errors import counted
from probreg.numerics.arrays import EPSILON, Array

Unit = Literal[
    "whole",
    "fraction",
    "month",
    "fiscal month",
    "week",
    "numbered week",
    "trading day",
    "day",
    "millisecond",
]

HOUR = 3_600_000  # milliseconds
DAY = 24 * HOUR
CLOCK_CHANGE = 2 * HOUR  # the most by which summer time moves a time of day, in UTC
MONTH = 365.25 / 12  # days
FISCAL_SHIFT = 28  # days by which a fiscal period may be off: a quarter may have 17 weeks
MONTHLY_SHIFT = 4  # days by which a weekend and holidays move a monthly date
USUAL_WEEKDAY = 0.75  # the least share of weekly dates that no holiday has moved
LONGEST_HOLIDAY = 4  # weekdays
NEARLY_WHOLE = 0.02  # of a tick; enough for months written as years to three decimals
ROUNDING = 16 * EPSILON  # relative; fractions this close are one time, as 0.1 + 0.2 and 0.3 are
_LONGER_UNITS = {
    "month": {"year": 12, "quarter": 3},
    "millisecond": {"hour": HOUR, "minute": 60_000, "second": 1_000},
}


class NeighbourPairs(NamedTuple):
    """Pairs of rows that follow each other in a unit, as positions among the distinct times."""

    earlier: Array
    later: Array

    def gaps(self, ticks: Array) -> Array:
        return ticks[self.later] - ticks[self.earlier]


@dataclass(frozen=True)
class Step:
    """A calendar, or a grid of numbers."""

    unit: Unit
    stride: int = 1
    length: float = 1.0  # of a tick, for fractions
    offset: int = 0  # milliseconds from midnight in UTC, or for weeks from Thursday's
    known: Sequence[int] = ()  # the first and last weekday between which the holidays are known
    holidays: Sequence[int] = ()  # weekdays are counted from 1970

    @property
    def name(self) -> str:
        if self.unit == "whole":
            return f"{self.stride:,}"
        if self.unit == "fraction":
            return f"{self.stride * self.length:.4g}"
        base = self.unit.removeprefix("fiscal ").removeprefix("numbered ")
        for unit, ticks in _LONGER_UNITS.get(base, {}).items():
            if self.stride % ticks == 0:
                return counted(self.stride // ticks, unit)
        return counted(self.stride, base)

    @property
    def slack(self) -> int:
        """The ticks by which two rows may miss a whole number of steps."""
        is_fiscal = self.unit == "fiscal month"
        return min(self.span(1) // 3, FISCAL_SHIFT) if is_fiscal else 0

    def span(self, steps: int) -> int:
        """Give the ticks in some steps. Those of fiscal months are days."""
        ticks = steps * self.stride
        return round(ticks * MONTH) if self.unit == "fiscal month" else ticks

    def between(self, earlier: Array, later: Array) -> Array:
        """Count the steps between ticks. That is a fraction if one is out of step."""
        gaps = later - earlier
        length = self.stride * (MONTH if self.unit == "fiscal month" else 1)
        whole = np.rint(gaps / length)
        is_in_step = (whole != 0) & (np.abs(gaps - np.rint(whole * length)) <= self.slack)
        return np.where(is_in_step, whole, gaps / length)

    def ticks(self, times: Array) -> Array | None:
        """Turn sorted, distinct times into ticks; or give None if they do not fit this step."""
        match self.unit:
            case "whole":
                return times.astype(np.int64) if _are_whole(times) else None
            case "fraction":
                differences = _nearly_whole(np.diff(times, prepend=times[:1]) / self.length)
                return None if differences is None else np.cumsum(differences)
            case "month":
                return self.dates(times).astype("M8[M]").astype(np.int64)
            case "week":
                return np.rint((times * DAY - self.offset) / (7 * DAY)).astype(np.int64)
            case "numbered week":
                return _numbered_weeks(self.dates(times))
            case "trading day":
                return self._trading_days(self.dates(times))
            case "day" | "fiscal month":
                return self.dates(times).astype(np.int64)
            case "millisecond":
                return _nearly_whole(times * DAY)

    def dates(self, times: Array) -> Array:
        """Give the local dates."""
        return np.rint(times - self.offset / DAY).astype(np.int64).astype("M8[D]")

    def _trading_days(self, dates: Array) -> Array | None:
        if not np.is_busday(dates).all():
            return None
        weekdays = _weekdays(dates)
        first, last = self.known
        absent = _holidays(weekdays)
        holidays = np.union1d(self.holidays, absent[(absent < first) | (absent > last)])
        return weekdays - np.searchsorted(np.setdiff1d(holidays, weekdays), weekdays)


class Spacing(NamedTuple):
    """A step, and how many pairs of neighbours keep to it."""

    step: Step
    pairs: int
    in_step: int  # that are one step apart
    out_of_step: int  # that are no whole number of steps apart


def learn_step(times: Array, are_dates: bool, neighbours: NeighbourPairs) -> Spacing | None:
    """Give the step that joins most neighbours, for sorted, distinct times. Ties go to the first.

    In each calendar or grid that keeps a unit's rows apart, the step is their median gap.
    """
    best = None
    for step in _date_steps(times) if are_dates else _number_steps(times):
        ticks = step.ticks(times)
        if ticks is None or not (gaps := neighbours.gaps(ticks)).all():
            continue
        codes, gaps = pd.factorize(gaps, sort=True)
        counts = np.bincount(codes)
        median = np.searchsorted(2 * counts.cumsum(), len(codes))
        stride = int(gaps[median]) if len(gaps) else 1
        if step.unit == "fiscal month":
            stride = max(round(stride / MONTH), 1)
        step = replace(step, stride=stride)
        steps = step.between(np.zeros_like(gaps), gaps)
        in_step = int(counts[steps == 1].sum())
        out_of_step = int(counts[steps != np.rint(steps)].sum())
        spacing = Spacing(step, len(codes), in_step, out_of_step)
        if best is None or spacing.in_step > best.in_step:
            best = spacing
        if best.in_step == best.pairs or not are_dates:
            break
    return best


def _number_steps(times: Array) -> Iterator[Step]:
    yield Step("whole")
    differences = np.diff(times)
    differences = differences[differences > ROUNDING * np.abs(times).max()]
    if len(differences):
        # The smallest difference carries the rounding of two times. A mean of many does not.
        single = differences[np.rint(differences / differences.min()) == 1]
        yield Step("fraction", length=float(single.mean()))


def _date_steps(times: Array) -> Iterator[Step]:
    days = [Step("day", offset=offset) for offset in _offsets(times)]
    for day in days:
        if _are_monthly(day.dates(times)):
            yield replace(day, unit="month")
    for day in days[:1]:
        if np.ptp(day.dates(times).astype("M8[Y]")):  # within one year they are plain weeks
            yield replace(day, unit="numbered week")
        counts = np.bincount(day.dates(times).astype(np.int64) % 7)
        if counts.max() >= USUAL_WEEKDAY * len(times):
            yield Step("week", offset=day.offset + int(counts.argmax()) * DAY)
    for day in days:
        dates = day.dates(times)
        weekdays = _weekdays(dates)
        spans_a_weekend = np.ptp(weekdays) < np.ptp(dates.astype(np.int64))
        if spans_a_weekend:
            known = weekdays[[0, -1]].tolist()
            holidays = _holidays(weekdays).tolist()
            yield replace(day, unit="trading day", known=known, holidays=holidays)
    yield from days[:1]
    yield Step("millisecond")
    yield Step("fiscal month")


def _offsets(times: Array) -> list[int]:
    """Give the offsets from UTC under which the times are whole days, if they share a time of day.

    Their zone is not known, so the local date may be UTC's, the next or the one before.
    """
    clock = round(times[0] * DAY) % DAY
    days = times - clock / DAY
    drift = np.rint((days - np.rint(days)) * DAY)
    if np.ptp(drift) > CLOCK_CHANGE or (drift % (HOUR // 2)).any():
        return []
    return [clock, clock - DAY, clock + DAY] if clock or drift.any() else [0]


def _are_monthly(dates: Array) -> bool:
    """Tell whether all lie about as far from their month's start, or from its end."""
    months = dates.astype("M8[M]")
    distances = (dates - months, months + np.timedelta64(1, "M") - dates)
    return any(np.ptp(days.astype(np.int64)) <= MONTHLY_SHIFT for days in distances)


def _numbered_weeks(dates: Array) -> Array | None:
    """Count weeks as Stata does, 52 from each 1 January, if every date starts one."""
    years = dates.astype("M8[Y]")
    weeks, days = np.divmod((dates - years).astype(np.int64), 7)
    return None if days.any() or weeks.max() > 51 else 52 * years.astype(np.int64) + weeks


def _weekdays(dates: Array) -> Array:
    return np.busday_count(np.datetime64(0, "D"), dates)


def _holidays(weekdays: Array) -> Array:
    """Give the weekdays in the short runs that sorted ones skip."""
    skipped = np.diff(weekdays) - 1
    runs = [
        weekdays[:-1][(skipped >= day) & (skipped <= LONGEST_HOLIDAY)] + day
        for day in range(1, LONGEST_HOLIDAY + 1)
    ]
    return np.sort(np.concatenate(runs))


def _are_whole(times: Array) -> bool:
    return not (times % 1).any() and bool((np.abs(times) < 2**62).all())


def _nearly_whole(values: Array) -> Array | None:
    whole = np.rint(values)
    fits = (np.abs(values - whole) <= NEARLY_WHOLE) & (np.abs(whole) < 1 / EPSILON)
    return whole.astype(np.int64) if fits.all() else None
