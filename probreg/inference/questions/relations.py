"""How the response goes with one variable, as a few comparisons that fit its shape.

Each comparison is a difference of adjusted means, so it has an exact interval under any covariance.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from probreg.data.columns import Column
from probreg.design.recipe import Recipe
from probreg.design.rows import Rows
from probreg.design.setting import Choices, choices_of
from probreg.design.variables import Variable
from probreg.inference.contrasts import Contrasts
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.prediction.empirical import Limits
from probreg.inference.questions.averaging import Averaging
from probreg.inference.questions.courses import Course, crossed_course, event_course
from probreg.inference.questions.curves import MOST_CURVES, Axis, Curves, curves_of, drawn_rows
from probreg.inference.questions.effects import why_inestimable
from probreg.inference.questions.means import Means
from probreg.inference.questions.overlap import Reach, short_reaches
from probreg.inference.questions.question import Question, answer
from probreg.inference.questions.structure import (
    MOST_TREATMENTS,
    has_levels,
    partners_of,
    time_crossed_with,
)
from probreg.inference.questions.times import baseline_of, timeline_of
from probreg.inference.testing import wald
from probreg.numerics.arrays import Array
from probreg.numerics.significance import Significance

MOST_LEVELS = 5  # that are compared with the baseline, of a factor that has many
NORMAL_DF = 20_000  # from here an interval is within 0.01% of the normal one
PROBES = 17  # quantiles at which a shape is judged
STRAIGHT = 1e-8  # of a column's range; a smaller departure from a line is rounding error
RATIO = 1.1  # the step of a variable that enters by its log
LANDMARKS = (0.1, 0.5, 0.9)  # the quantiles between which a curve is described
DATE_STEPS = {"a year": 365.25, "30 days": 30.0, "a day": 1.0, "an hour": 1 / 24}

Shape = Literal["levels", "straight", "log", "curved"]


class ValuePair(NamedTuple):
    """Two values of a variable. For a slope, `end` lies one step from `start`."""

    start: object
    end: object


class OverTime(NamedTuple):
    """A course, with its answers."""

    course: Course
    table: pd.DataFrame  # that answers its question
    test: Significance | None  # that it is level: before any reference period, or else throughout


@dataclass(frozen=True, eq=False)
class Relation:
    """`table` has a row for each comparison, and then one for each value in `cells`.

    In an event study a comparison's row is its mean over the periods after the reference, and
    the only cell is that period.
    """

    variable: Variable
    shape: Shape
    comparisons: list[ValuePair]
    partners: list[str]  # the variables that it interacts with
    by: Variable | None  # the one of those that the plot shows too
    cells: list[object]  # values of `by`, at which a lone comparison is made again
    curves: Curves
    question: Question
    table: pd.DataFrame
    joint_test: Significance | None  # that the levels of a factor, compared as here, are alike
    over_time: OverTime | None
    short_reaches: list[Reach]  # of the levels whose figures are extrapolated

    @property
    def event_study(self) -> Course | None:
        course = self.over_time.course if self.over_time else None
        return course if course and course.reference is not None else None


@dataclass(frozen=True, eq=False)
class RelationInputs:
    """What all the relations of one fit are found from."""

    covariance: Covariance
    rows: Rows
    variables: dict[str, Variable]
    gamma_error_root: Array | None  # of its variance model
    limits: Limits | None  # of the band for new rows, if it is empirical

    @cached_property
    def for_bands(self) -> Covariance:
        """The covariance with the df of predictions, which take one pass for all the curves."""
        return self.covariance.for_new_rows()

    def answered(self, question: Question) -> pd.DataFrame:
        """Answer with 95% intervals, but with none that the clusters cannot give."""
        covariance = self.covariance
        table = answer(question, self.for_bands, 0.05)
        if not (table["df"] >= NORMAL_DF).all():  # so their bound would show in the intervals
            table = answer(question, covariance, 0.05)
        is_blind = covariance.is_blind_to(question.contrasts)
        table.loc[is_blind, table.columns.drop("estimate")] = np.nan  # under "cluster" too
        for row in table.index[is_blind]:
            table.attrs["reasons"].setdefault(row, covariance.blind_reason)
        return table


def relation_of(basis: RelationInputs, name: str) -> Relation:
    covariance, rows, variables = basis.covariance, basis.rows, basis.variables
    estimate = covariance.estimate
    recipe = estimate.recipe
    variable = variables[name]
    partners = partners_of(recipe, name)
    chunk = drawn_rows(rows)
    sample = variable.values(chunk)
    choices = _probes(recipe, variable, sample)

    def forms(averaging: Averaging) -> Array:
        return Means.at(estimate, rows, variables, choices, averaging).averages.forms

    averaged = forms(Averaging())[:, 0]
    shape, comparisons, weights = _comparisons_for(recipe, variable, choices, averaged, sample)
    if course := event_course(estimate, rows, variables, name):
        comparisons = [ValuePair(choices.labels[0], course.timeline.levels[-1])]
    elif shape != "curved":
        course = crossed_course(estimate, rows, variables, choices, weights)
    by, curves = _drawn(basis, name, partners)
    cells: list[object] = []
    if course and course.reference is not None:
        gaps, reasons = course.average_after()
        if by is course.time and len(comparisons) == 1:
            assert course.origin is not None
            if not why_inestimable(estimate, rows, variables, name, course.origin):
                cells = [course.timeline.levels[course.reference]]
                gaps = np.vstack([gaps, course.origin])
    else:
        gaps = weights @ (averaged - averaged[0])
        if by and len(comparisons) == 1 and not course:
            cells = list(Axis.across(estimate, by, by.values(chunk)).choices.labels)
            by_cell = forms(Averaging(at={by.name: cells}))
            gaps = np.vstack([gaps, np.tensordot(weights[0], by_cell - by_cell[0], 1)])
        reasons = why_inestimable(estimate, rows, variables, name, gaps)

    contrasts = Contrasts.of_differences(estimate, gaps, (), reasons)
    question = Question(contrasts, pd.RangeIndex(len(gaps)))
    relation = Relation(
        variable=variable,
        shape=shape,
        comparisons=comparisons,
        partners=partners,
        by=by,
        cells=cells,
        curves=curves,
        question=question,
        table=basis.answered(question),
        joint_test=None,
        over_time=_over_time(basis, course) if course else None,
        short_reaches=[],
    )
    return replace(
        relation,
        joint_test=_joint_test(relation, gaps, covariance),
        short_reaches=_short_reaches(relation, basis),
    )


def _drawn(basis: RelationInputs, name: str, partners: list[str]) -> tuple[Variable | None, Curves]:
    """Choose a second variable for the plot. A time goes along x, with a line for each level."""
    estimate, variables = basis.covariance.estimate, basis.variables
    recipe = estimate.recipe
    groups = {column for grouping in recipe.groupings for column in grouping.levels.columns}
    time = time_crossed_with(recipe, variables, name)
    others = (variables[partner] for partner in partners if partner not in groups)
    by = next((other for other in others if len(other.levels) <= MOST_CURVES), None)
    along, across = name, by.name if by else None
    is_followed = time and time.name not in groups and has_levels(variables[name])
    if time and is_followed and (time.moments or timeline_of(recipe, time)):
        by, along, across = time, time.name, name
    bands = partial(answer, covariance=basis.for_bands, alpha=0.05)
    return by, curves_of(
        estimate, basis.rows, variables, along, across, bands, basis.gamma_error_root, basis.limits
    )


def _over_time(basis: RelationInputs, course: Course) -> OverTime | None:
    question = course.question()
    if not len(question.index):
        return None
    if course.reference is None:
        known = (
            gaps[is_known] for gaps, is_known in zip(course.gaps, course.is_known, strict=True)
        )
        departures = np.vstack([np.diff(gaps, axis=0) for gaps in known])
    else:
        departures = course.gaps[course.before]
    return OverTime(course, basis.answered(question), _all_zero(departures, basis.covariance))


def _joint_test(relation: Relation, gaps: Array, covariance: Covariance) -> Significance | None:
    variable = relation.variable
    if not variable.factor or len(relation.comparisons) < 2:
        return None
    if not relation.partners:
        estimate = covariance.estimate
        columns = estimate.recipe.design.variable_columns[variable.name]
        return wald.f_test(variable.name, wald.of_columns(estimate, columns), covariance)
    # Its columns hold its interactions too, which the averages do not show.
    are_all_told = len(gaps) == len(variable.levels) - 1 and not relation.question.contrasts.reasons
    return _all_zero(gaps, covariance) if are_all_told else None


def _all_zero(gaps: Array, covariance: Covariance) -> Significance | None:
    """Test some estimable differences together."""
    if not gaps.any():
        return None
    estimate = covariance.estimate
    span = linalg.orth(estimate.coordinates.basis.T @ gaps.T)
    contrasts = Contrasts.of_differences(estimate, gaps, (), {})
    in_span = linalg.lstsq(contrasts.dense().T @ span, contrasts.estimates)[0]
    hypothesis = Contrasts.of_subspace(span, in_span, gaps.any(axis=0), estimate.coordinates.width)
    test = wald.f_test("all differences = 0", hypothesis, covariance)
    return None if test.reason else test


def _short_reaches(relation: Relation, basis: RelationInputs) -> list[Reach]:
    """Find where a factor and a number interact, and are compared beyond a level's rows."""
    variable, rows = relation.variable, basis.rows
    reaches = []
    for partner in (basis.variables[name] for name in relation.partners):
        if relation.shape == "levels" and not has_levels(partner):
            # An average over the rows is mostly made at the middle half of their values.
            values = np.quantile(partner.values(drawn_rows(rows)), (0.25, 0.75)).tolist()
            if partner is relation.by:
                values += [cell for cell in relation.cells if isinstance(cell, float)]
            told = {level for pair in relation.comparisons for level in pair}
            found = short_reaches(rows, variable, partner, values)
            reaches += [reach for reach in found if reach.level in told]
        elif relation.shape == "curved" and has_levels(partner):
            values = np.ravel(np.array(relation.comparisons, float)).tolist()
            reaches += short_reaches(rows, partner, variable, values)
    return reaches


def level_choices(recipe: Recipe, variable: Variable) -> Choices:
    """Give a factor's baseline, and then its other levels: the commonest, if they are many."""
    if variable.counts is None:
        return choices_of(recipe, variable, (0, 1))
    baseline = baseline_of(recipe, variable)
    timeline = timeline_of(recipe, variable)
    counts = dict(zip(variable.levels, variable.counts, strict=True))
    others = [level for level in (timeline.levels if timeline else counts) if level != baseline]
    if len(others) >= MOST_TREATMENTS and timeline:
        spread = np.linspace(0, len(others) - 1, MOST_LEVELS + 1)[1:].round().astype(int)
        others = [others[place] for place in spread]
    elif len(others) >= MOST_TREATMENTS:
        kept = sorted(others, key=lambda level: -counts[level])[:MOST_LEVELS]
        others = [level for level in others if level in kept]
    return choices_of(recipe, variable, [baseline, *others])


def _probes(recipe: Recipe, variable: Variable, sample: Array) -> Choices:
    """Give the levels of a factor that are told, or a number's values in rising order."""
    if variable.moments is None:
        return level_choices(recipe, variable)
    seen = np.quantile(sample, np.linspace(0, 1, PROBES), method="nearest")
    ends = [variable.moments.low, variable.moments.high]
    distinct = np.unique(sample)
    spread = distinct[np.linspace(0, len(distinct) - 1, PROBES).astype(int)]
    values = np.unique([*seen, *spread, *ends, *_landmarks(recipe, variable, sample)])
    return Choices(variable.name, values.tolist(), Column("float", values))


def _landmarks(recipe: Recipe, variable: Variable, sample: Array) -> Array:
    """Give a low, a middling and a high value, as round as leaves them near the quantiles."""
    low, high = sample.min(), sample.max()
    marks = np.unique(np.quantile(sample, LANDMARKS, method="nearest"))
    if len(marks) < 2:
        return np.unique([low, high])
    if recipe.kinds[variable.name] == "date" or len(np.unique(sample)) <= PROBES:
        return marks
    rounded = marks.round(1 - int(np.floor(np.log10(np.diff(marks).min()))))
    return np.where((low <= rounded) & (rounded <= high), rounded, marks)


class _Comparisons(NamedTuple):
    shape: Shape
    comparisons: list[ValuePair]
    weights: Array  # comparisons × probes


def _comparisons_for(
    recipe: Recipe, variable: Variable, choices: Choices, forms: Array, sample: Array
) -> _Comparisons:
    labels = list(choices.labels)
    unit = np.eye(len(labels))

    def between(shape: Shape, pairs: list[tuple[int, int]]) -> _Comparisons:
        comparisons = [ValuePair(labels[i], labels[j]) for i, j in pairs]
        return _Comparisons(shape, comparisons, np.array([unit[j] - unit[i] for i, j in pairs]))

    if variable.factor or len(labels) <= 2:
        return between("levels", [(0, other) for other in range(1, len(labels))])
    values = choices.column.values
    across = (unit[-1] - unit[0])[None]
    if _is_straight(values, forms):
        step = step_of(recipe, variable)
        return _Comparisons("straight", [ValuePair(0.0, step)], across * step / np.ptp(values))
    if values[0] > 0 and _is_straight(logs := np.log(values), forms):
        return _Comparisons("log", [ValuePair(1.0, RATIO)], across * np.log(RATIO) / np.ptp(logs))
    places = np.searchsorted(values, _landmarks(recipe, variable, sample)).tolist()
    # A step, such as I(x > 5), is level between some of them.
    moving = [(i, j) for i, j in pairwise(places) if (forms[i] != forms[j]).any()]
    return between("curved", moving or [(0, len(labels) - 1)])


def _is_straight(x: Array, forms: Array) -> bool:
    rises = forms - forms[0]
    line = np.outer((x - x[0]) / (x[-1] - x[0]), rises[-1])
    rounding = STRAIGHT * np.ptp(forms, axis=0) + 1e-13 * np.abs(forms).max(axis=0)
    return bool((np.abs(rises - line) <= rounding).all())


def step_of(recipe: Recipe, variable: Variable) -> float:
    """Give one unit, unless that is far from the differences that the data has."""
    assert variable.moments is not None
    sd = float(variable.moments.sd)
    if recipe.kinds[variable.name] == "date":
        return next(
            (days for days in DATE_STEPS.values() if days <= 2 * sd), min(DATE_STEPS.values())
        )
    return 1.0 if 0.5 <= sd < 50 else 10.0 ** np.floor(np.log10(sd))
