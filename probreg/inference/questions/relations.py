"""How the response goes with one variable, as a few comparisons that fit its shape.

Each comparison is a difference of adjusted means, so it has an exact interval under any covariance.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from probreg.data.columns import Column
from probreg.design.recipe import Recipe
from probreg.design.rows import Rows
from probreg.design.setting import Choices, choices_of
from probreg.design.variables import Variable
from probreg.formula.expressions import Expression, calls
from probreg.inference.contrasts import Contrasts
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.prediction.empirical import Limits
from probreg.inference.questions.averaging import Averaging
from probreg.inference.questions.curves import MOST_CURVES, Curves, curves_of
from probreg.inference.questions.effects import why_inestimable
from probreg.inference.questions.means import Means
from probreg.inference.questions.question import Question, answer
from probreg.inference.testing import wald
from probreg.numerics.arrays import Array, commonest
from probreg.numerics.significance import Significance

MOST_LEVELS = 5  # that are compared with the baseline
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


@dataclass(frozen=True, eq=False)
class Relation:
    """`table` has a row for each comparison, and then one for each value in `cells`."""

    variable: Variable
    shape: Shape
    comparisons: list[ValuePair]
    partners: list[str]  # the variables that it interacts with
    cells: list[object]  # values of `curves.by`, at which a lone comparison is made again
    curves: Curves
    question: Question
    table: pd.DataFrame
    joint_test: Significance | None  # of a factor with more than two levels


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


def relation_of(basis: RelationInputs, name: str) -> Relation:
    covariance, rows, variables = basis.covariance, basis.rows, basis.variables
    estimate = covariance.estimate
    recipe = estimate.recipe
    variable = variables[name]
    partners = _partners(recipe, name)
    groups = {column for grouping in recipe.groupings for column in grouping.levels.columns}
    drawable = (p for p in partners if p not in groups and len(variables[p].levels) <= MOST_CURVES)
    by = next(drawable, None)
    bands = partial(answer, covariance=basis.for_bands, alpha=0.05)
    curves = curves_of(
        estimate, rows, variables, name, by, bands, basis.gamma_error_root, basis.limits
    )
    sample = np.concatenate([curve.x for curve in curves.curves])
    choices = _probes(recipe, variable, sample)

    def forms(averaging: Averaging) -> Array:
        return Means.at(estimate, rows, variables, choices, averaging).averages.forms

    averaged = forms(Averaging())[:, 0]
    shape, comparisons, weights = _comparisons_for(recipe, variable, choices, averaged, sample)
    gaps = weights @ (averaged - averaged[0])
    cells = [curve.label for curve in curves.curves] if by and len(comparisons) == 1 else []
    if by and cells:
        by_cell = forms(Averaging(at={by: cells}))
        gaps = np.vstack([gaps, np.tensordot(weights[0], by_cell - by_cell[0], 1)])

    reasons = why_inestimable(estimate, rows, variables, name, gaps)
    contrasts = Contrasts.of_differences(estimate, gaps, (), reasons)
    question = Question(contrasts, pd.RangeIndex(len(gaps)))
    table = answer(question, basis.for_bands, 0.05)
    if not (table["df"] >= NORMAL_DF).all():  # so their bound would show in the intervals
        table = answer(question, covariance, 0.05)
    for row in np.flatnonzero(covariance.is_blind_to(contrasts)).tolist():
        table.loc[row, table.columns.drop("estimate")] = np.nan  # under "cluster" too
        table.attrs["reasons"].setdefault(row, covariance.blind_reason)
    test = None
    if len(variable.levels) > 2:
        columns = recipe.design.variable_columns[name]
        [test] = wald.f_tests({name: wald.of_columns(estimate, columns)}, covariance)
    return Relation(variable, shape, comparisons, partners, cells, curves, question, table, test)


def _partners(recipe: Recipe, name: str) -> list[str]:
    design = recipe.design
    terms = (
        [column for factor in term for column in design.factors[factor].expression.columns]
        for term in design.terms
        if len(term) > 1
        or not all(_is_separable(design.factors[factor].expression) for factor in term)
    )
    shared = (column for columns in terms if name in columns for column in columns)
    return [column for column in dict.fromkeys(shared) if column != name]


def _is_separable(expression: Expression) -> bool:
    """Tell x + z and log(x / z), in which each column counts by itself, from x * z."""
    functions = [call.function for call in calls(expression.root)]
    is_logged = functions[-1:] in (["log"], ["log2"], ["log10"])
    allowed = {"multiply", "divide"} if is_logged else {"add", "subtract"}
    return allowed.issuperset(functions[:-1] if is_logged else functions)


def _probes(recipe: Recipe, variable: Variable, sample: Array) -> Choices:
    """Give a factor's baseline and commonest levels, or a number's values in rising order."""
    if variable.moments is None:
        assert variable.counts is not None
        design = recipe.design
        expressions = (factor.expression for factor in design.uses[variable.name])
        baselines = (design.baseline(factor.name) for factor in expressions if factor.bare)
        baseline = next(baselines, None)
        first = variable.levels.index(baseline) if baseline in variable.levels else 0
        most = commonest(variable.counts, MOST_LEVELS + 1).tolist()
        others = sorted(most, key=lambda code: -variable.counts[code])  # type: ignore[index]
        codes = [first, *sorted([code for code in others if code != first][:MOST_LEVELS])]
        return choices_of(recipe, variable, [variable.levels[code] for code in codes])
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
