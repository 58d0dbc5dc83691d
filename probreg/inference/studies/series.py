"""One series against time, and the season in its model."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.data.calendar import DatePart
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.design.setting import choices_of
from probreg.design.variables import Variable, grouped
from probreg.estimators.estimate import Estimate
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.questions.averaging import Averaging
from probreg.inference.questions.courses import Course
from probreg.inference.questions.curves import drawn_rows
from probreg.inference.questions.effects import why_inestimable
from probreg.inference.questions.means import Means
from probreg.inference.questions.question import answer
from probreg.inference.questions.times import is_season, is_time, timeline_of
from probreg.numerics.arrays import Array

LONGEST_CYCLE = 24
TRENDS = ("t", "trend")  # the usual names of a count of the periods


class Series(NamedTuple):
    """The drawn rows, in the order of time."""

    time: str
    times: Array
    are_dates: bool
    observed: Array
    fitted: Array
    rows: int  # from which they were drawn


class Season(NamedTuple):
    """Each season's difference from the mean of them all."""

    course: Course
    table: pd.DataFrame


def series_of(estimate: Estimate, rows: Rows, variables: dict[str, Variable]) -> Series | None:
    """Give the rows of a model with a time or a season, if no two of them share a time."""
    recipe = estimate.recipe
    few = (group.levels for group in recipe.absorbed if len(group.levels) <= LONGEST_CYCLE)
    absorbed = grouped(rows, [name for levels in few for name in levels.columns])
    seasons = list(filter(is_season, (variables | absorbed).values()))
    if not (seasons or recipe.timing):
        return None
    batch = Batch(recipe, drawn_rows(rows))
    for name, times in _clocks(batch, variables, seasons):
        if len(np.unique(times)) == batch.size:
            order = np.argsort(times)
            residuals = estimate.residuals(batch)
            fitted, raw = residuals.fitted[order], residuals.raw[order]
            are_dates = name in batch.chunk.columns and batch.chunk.columns[name].kind == "date"
            return Series(name, times[order], are_dates, fitted + raw, fitted, rows.row_counts.used)
    return None


def _clocks(
    batch: Batch, variables: dict[str, Variable], seasons: list[Variable]
) -> Iterator[tuple[str, Array]]:
    """Yield what may tell the rows' times, the surest first."""
    recipe, chunk = batch.recipe, batch.chunk
    if timing := recipe.timing:
        if not (timing.panel or timing.visits):
            yield timing.time.name, batch.times()
        return
    for season in seasons:
        if (part := DatePart.named(season.name)) and part.dates in chunk.columns:
            yield part.dates, chunk.columns[part.dates].numbers()
    for variable in (variables[name] for name in recipe.design.uses):
        if variable.moments and (variable.name in TRENDS or is_time(recipe, variable)):
            times = variable.values(chunk)
            yield variable.name, times
            if timeline := timeline_of(recipe, seasons[0]):  # as a year does, with its months
                steps = np.array(list(map(timeline.levels.index, seasons[0].levels)))
                yield variable.name, times + steps[seasons[0].values(chunk)] / len(steps)


def seasons_of(
    covariance: Covariance, rows: Rows, variables: dict[str, Variable]
) -> Iterator[Season]:
    estimate = covariance.estimate
    recipe = estimate.recipe
    for name in recipe.design.uses:
        season = variables[name]
        if not (is_season(season) and (timeline := timeline_of(recipe, season))):
            continue
        choices = choices_of(recipe, season, timeline.levels)
        forms = Means.at(estimate, rows, variables, choices, Averaging()).averages.forms[:, 0]
        gaps = forms - forms[0]  # so that the other columns cancel exactly
        gaps -= gaps.mean(axis=0)
        if not why_inestimable(estimate, rows, variables, name, gaps):
            course = Course(estimate, season, timeline, gaps[None], np.ones((1, len(gaps)), bool))
            yield Season(course, answer(course.question(), covariance, 0.05))
