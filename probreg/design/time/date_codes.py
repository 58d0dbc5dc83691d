"""Dates that are typed as numbers, such as 202412 and 911202. They leap where a year ends.

Any count may look like one. It is taken for a date only if more rows then follow each other.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.design.time.steps import NeighbourPairs, Spacing, learn_step
from probreg.numerics.arrays import Array
from probreg.spelling import option

YEARS = 1500, 2200
SHORT_YEARS = 1, 99  # as in 9112
SHORTEST_MONTH = 28  # days
LONGEST_STEP = 3_660  # days
TRIAL_TIMES = 16  # on which a format is tried before it is tried on all
FORMATS = (
    *("%Y%m%d", "%y%m%d", "%m%d%Y", "%d%m%Y", "%m%d%y", "%d%m%y", "%Y%j"),
    *("%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"),
)


class _Periods(NamedTuple):
    """A year, followed by the number of a period in it."""

    name: str
    per_year: int
    digits: int


PERIODS = (
    _Periods("half-years", 2, 1),
    _Periods("quarters", 4, 1),
    _Periods("quarters", 4, 2),
    _Periods("months", 12, 2),
    _Periods("weeks", 52, 2),
    _Periods("weeks", 53, 2),
)


class Reading(NamedTuple):
    """What some numbers may stand for."""

    name: str
    times: Array
    are_dates: bool
    advice: str


def date_code(
    name: str, times: Array, neighbours: NeighbourPairs, plain: Spacing
) -> Reading | None:
    """Give the reading of sorted, distinct numbers that puts most rows in step, if it adds any."""
    if plain.in_step == plain.pairs:
        return None
    best = None
    most = plain.in_step
    for reading in (*_as_periods(name, times), *_as_dates(times), *_as_elapsed(times, plain)):
        distinct, places = np.unique(reading.times, return_inverse=True)
        ends = np.sort([places[neighbours.earlier], places[neighbours.later]], axis=0)
        pairs = NeighbourPairs(ends[0], ends[1])
        spacing = learn_step(distinct, reading.are_dates, pairs)
        if spacing and spacing.in_step > most:
            best, most = reading, spacing.in_step
    return best


def _as_periods(name: str, times: Array) -> Iterator[Reading]:
    for periods in PERIODS:
        base = 10**periods.digits
        is_decimal = bool((times % 1).any())  # as in 2024.12
        codes = np.round(times * float(base), 3) if is_decimal else times
        year, period = np.divmod(codes, base)
        are_years = any(low <= year[0] and year[-1] <= high for low, high in (YEARS, SHORT_YEARS))
        if not (are_years and np.isin(period, 1 + np.arange(periods.per_year)).all()):
            continue
        number = f"{name} // {base} * {periods.per_year} + {name} % {base}"
        if is_decimal:
            number = f"floor({name}) * {periods.per_year} + round({name} % 1 * {base})"
        advice = f"Convert them to dates, or number the periods with {option('time', number)}."
        if periods.name == "weeks":  # of which years have different numbers
            advice = "Convert them to dates, such as each week's Monday."
        yield Reading(f"years and {periods.name}", year * periods.per_year + period, False, advice)


def _as_dates(times: Array) -> Iterator[Reading]:
    if times[0] < 0 or (times % 1).any():
        return
    longest = len(str(int(times[-1])))
    for form in FORMATS:
        width = len(pd.Timestamp(0).strftime(form))
        if longest not in (width - 1, width):  # a number has no leading zero
            continue
        if _read(times[:TRIAL_TIMES], form, width).hasnans:
            continue
        if not (dates := _read(times, form, width)).hasnans:
            days = ((dates - pd.Timestamp(0)) / pd.Timedelta(1, "D")).to_numpy()
            advice = f"Convert them to dates, as with pd.to_datetime and the format {form!r}."
            yield Reading("dates", days, True, advice)


def _as_elapsed(times: Array, plain: Spacing) -> Iterator[Reading]:
    """Take long steps for days or seconds since some origin. Years differ in their number."""
    for unit, per_day in (("D", 1), ("s", 86_400)):
        days = plain.step.stride / per_day
        if plain.step.unit == "whole" and SHORTEST_MONTH <= days <= LONGEST_STEP:
            advice = (
                f"Convert them to dates, as with pd.to_datetime, unit={unit!r} and their origin."
            )
            yield Reading("dates", times / per_day, True, advice)


def _read(times: Array, form: str, width: int) -> pd.DatetimeIndex:
    text = [f"{int(time):0{width}}" for time in times]
    dates = pd.to_datetime(text, format=form, errors="coerce")
    return dates.where((dates.year >= YEARS[0]) & (dates.year <= YEARS[1]))
