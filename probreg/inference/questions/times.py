"""Which variables tell the time, and where their levels stand along it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.data.calendar import CALENDAR, DatePart
from probreg.design.recipe import Recipe
from probreg.design.variables import Variable
from probreg.errors import is_number
from probreg.numerics.arrays import Array

MOST_TIMES = 100  # levels that are told one by one
FAR = 10  # median gaps; beside a level as far from the next, all are drawn evenly spaced
_PERIOD = re.compile(r"(?i)(.*[_ .])?(year|yr|quarter|month|week|period|wave)([_ .]?\d+)?")
_ELAPSED = re.compile(r"(?i)(.*[_ .])?(time|timepoint|a?visitn?|days?|weeks|months|session)")
_YEAR_DUMMY = re.compile(r"(?i)(y|d|fy)_?\d\d|\D*(19|20)\d\d")
_NUMBERED = re.compile(r"(\D*?)((?<!\w)-\d+|\d+)(\D*)")
_CYCLES = {"quarter": 4, "qtr": 4, "season": 4, "month": 12, "weekday": 7, "dow": 7, "hour": 24}


class Timeline(NamedTuple):
    """Levels in the order of time, and the place of each on an axis."""

    levels: list[object]
    places: Array


def is_calendar(recipe: Recipe, variable: Variable) -> bool:
    """Tell whether a variable is the time, a date, a year, or a dummy for one year."""
    name = variable.name
    if recipe.kinds[name] == "date" or (recipe.timing and name in recipe.timing.time.columns):
        return True
    if _PERIOD.fullmatch(name) or DatePart.named(name):
        return True
    if variable.is_binary:
        return bool(_YEAR_DUMMY.fullmatch(name))
    return has_years(variable)


def has_years(variable: Variable) -> bool:
    return bool(variable.levels) and all(map(_is_year, variable.levels))


def _is_year(level: object) -> bool:
    is_text_or_number = isinstance(level, str) or is_number(level)
    return is_text_or_number and bool(re.fullmatch(r"(19|20)\d\d(\.0)?", str(level)))


def is_time(recipe: Recipe, variable: Variable) -> bool:
    """Tell whether a variable belongs on a time axis: the calendar, or time since a start."""
    if variable.is_binary:
        return False
    is_elapsed = _ELAPSED.fullmatch(variable.name) or is_event_time(recipe, variable)
    return bool(is_elapsed or is_calendar(recipe, variable) or is_season(variable))


def is_event_time(recipe: Recipe, variable: Variable) -> bool:
    """Tell whether a factor counts periods through zero, with a reference among the early ones."""
    levels = variable.levels
    if len(levels) < 4 or not all(map(is_number, levels)):
        return False
    periods = np.sort(np.array(levels, float))
    reference = np.array(baseline_of(recipe, variable), float)
    is_early = max(periods[0], -len(periods)) < reference <= 0 < periods[-1]
    return bool(is_early and np.median(np.diff(periods)) == 1)


def is_season(variable: Variable) -> bool:
    """Tell whether a factor is a part of a date, or is named for a cycle and has its length."""
    if not variable.factor:
        return False
    if part := DatePart.named(variable.name):
        return part.field != "year"
    last_word = re.split(r"[_ .]", variable.name.lower())[-1]
    return _CYCLES.get(last_word) == len(variable.levels)


def baseline_of(recipe: Recipe, variable: Variable) -> object:
    """Give the level that the formula compares the others with."""
    design = recipe.design
    for factor in design.uses.get(variable.name, ()):
        if factor.expression.bare and factor.levels:
            named = factor.named_baseline
            level = (
                design.baseline(factor.expression.name) if named is None else factor.levels[named]
            )
            if level in variable.levels:
                return level
    return variable.levels[0]


def timeline_of(recipe: Recipe, variable: Variable) -> Timeline | None:
    """Put a factor's levels in order, if it is a time and their order can be known."""
    levels = variable.levels
    if not (2 <= len(levels) <= MOST_TIMES and is_time(recipe, variable)):
        return None
    times = _times(levels)
    if times is None and recipe.kinds[variable.name] == "category":  # whose order the user gave
        times = np.arange(len(levels))
    if times is None:
        return None
    order = np.argsort(times)
    gaps = np.diff(times[order])
    is_to_scale = gaps.min() > 0 and gaps.max() < FAR * np.median(gaps)
    places = times[order] if is_to_scale else np.arange(len(levels))
    return Timeline([levels[code] for code in order], places.astype(float))


def _times(levels: Sequence[object]) -> Array | None:
    """Read numbers, dates, labels such as "week 4", or the names of months or days."""
    if all(map(is_number, levels)):
        return np.array(levels, float)
    texts = list(map(str, levels))
    numbered = [match for text in texts if (match := _NUMBERED.fullmatch(text))]
    if len(numbered) == len(texts) and len({(match[1], match[3]) for match in numbered}) == 1:
        return np.array([match[2] for match in numbered], float)
    stems = [text[:3].title() for text in texts]
    for codebook in filter(None, CALENDAR.values()):
        if set(stems) <= set(codebook.labels):
            return np.array(list(map(codebook.labels.index, stems)), float)
    dates = pd.to_datetime(pd.Series(texts), format="ISO8601", errors="coerce", utc=True)
    return (dates - dates.min()).dt.total_seconds().to_numpy() if dates.notna().all() else None
