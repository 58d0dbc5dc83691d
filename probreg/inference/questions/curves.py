"""The fitted curve along one variable, with its bands and the data about it.

The curve is the adjusted mean at each value. A point is its row's residual added to the curve, so
with more variables, or groups, the data is adjusted for those.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.polynomial import Polynomial

from probreg.data.columns import Column
from probreg.data.source import Chunk
from probreg.design.mask import WEIGHT, weights_of
from probreg.design.new_rows import RowVariance
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.design.setting import Choices, choices_of, find_variable, set_to
from probreg.design.variables import Variable
from probreg.errors import ProbregError
from probreg.estimators.estimate import Estimate
from probreg.estimators.group_effects import Variance
from probreg.inference.covariances.degrees import df_of_row_variance
from probreg.inference.prediction.empirical import Limits
from probreg.inference.questions.averaging import Averaging
from probreg.inference.questions.means import Means
from probreg.inference.questions.question import Question
from probreg.inference.questions.structure import has_levels
from probreg.inference.questions.times import Timeline, timeline_of
from probreg.numerics.arrays import Array, commonest, weighted

DRAWN_ROWS = 3_000
SPREAD_ROWS = 300  # over which a new row's variance is averaged
GRID = 41  # values, evenly spaced; as many again stand at the data's quantiles
MOST_LEVELS = 20
MOST_CURVES = 6
CURVE_QUANTILES = (0.1, 0.5, 0.9)  # of a number that has a curve for each


class Curve(NamedTuple):
    """For one value of the second variable. Each table has estimate, lower and upper."""

    label: object
    grid: Array  # a factor's levels stand at 0, 1, 2 and so on, or on its timeline
    mean: pd.DataFrame
    new_row: pd.DataFrame
    x: Array
    y: Array


@dataclass(frozen=True)
class Curves:
    """All that the plot of a fit shows."""

    estimate: Estimate
    variable: Variable
    levels: Sequence[object]  # that are drawn, if the variable is a factor or has two values
    by: Variable | None
    curves: list[Curve]
    adjusted_for: list[str]
    drawn_rows: int
    rows: int  # from which those were drawn
    averaged_groups: Sequence[str] = ()  # absorbed ones, which leave a level's curve no bands

    @property
    def timeline(self) -> Timeline | None:
        return timeline_of(self.estimate.recipe, self.variable)


def drawn_rows(rows: Rows) -> Chunk:
    drawn = rows.masked.remembered(
        ("drawn rows", *rows.recipe.kinds), lambda: rows.masked.sample(DRAWN_ROWS)
    )
    [chunk] = drawn.chunks(rows.row_counts.given)
    return chunk


def curves_of(
    estimate: Estimate,
    rows: Rows,
    variables: dict[str, Variable],
    of: str | None,
    by: str | None,
    answer: Callable[[Question], pd.DataFrame],
    gamma_error_root: Array | None,
    limits: Limits | None,
) -> Curves:
    recipe = estimate.recipe
    variable = drawn_along(estimate, variables, of, by)
    second = None if by is None else find_variable(recipe, variables, by)
    chunk = drawn_rows(rows)
    batch = Batch(recipe, chunk)
    residuals = estimate.residuals(batch)
    axis = Axis.along(estimate, variable, variable.values(chunk))
    split = Axis.across(estimate, second, second.values(chunk)) if second else None
    scatter = residuals.raw
    predictors = recipe.predictors
    between_studies = None
    if estimate.groups and recipe.is_meta_regression:
        # In a meta-analysis each row is a study, so its own effect is part of its scatter.
        scatter = scatter + estimate.groups.of_rows(batch.members)
        predictors = tuple(recipe.design.uses)
        new = [members._replace(codes=np.full(batch.size, -1)) for members in batch.members]
        variance = estimate.groups.cautious_variance(new).mean(keepdims=True)
        between_studies = Variance(variance, min(members.levels for members in new) - 1)
    others = [name for name in predictors if name not in (variable.name, by)]
    is_raw = not (others or (split and split.is_rounded))

    curves = []
    for place in range(len(split.choices.labels) if split else 1):
        label = split.choices.labels[place] if split else None
        at = {split.choices.name: label} if split else {}
        question = Means.at(estimate, rows, variables, axis.choices, Averaging(at=at)).question()
        # The points have lost the absorbed groups' spread, so the band does not span that either.
        mean = answer(question.as_modelled())
        few = Batch(recipe, chunk.take(slice(None, None, chunk.size // SPREAD_ROWS + 1)))
        if split:
            few = set_to(few, split.choices.pick(place))
        noise = variance_along(few, axis.choices)
        spread = Variance(noise.variance, df_of_row_variance(estimate, noise.z, gamma_error_root))
        if between_studies:
            spread = spread.with_independent(between_studies)
        new_row = answer(replace(question, unshared=spread))
        if limits:
            new_row = limits.band(new_row, mean)
        is_on_curve = ~np.isnan(axis.places) & (split.places == place if split else True)
        x = axis.places[is_on_curve]
        if len(x):
            shown = axis.covering(x) if split else slice(None)
            y = np.interp(x, axis.grid, mean["estimate"]) + scatter[is_on_curve]
            if is_raw:
                y = (residuals.fitted + residuals.raw)[is_on_curve]
            curves.append(
                Curve(label, axis.grid[shown], mean.iloc[shown], new_row.iloc[shown], x, y)
            )
    return Curves(
        estimate, variable, axis.levels, second, curves, others, chunk.size, rows.row_counts.used
    )


def drawn_along(
    estimate: Estimate, variables: dict[str, Variable], of: str | None, by: str | None
) -> Variable:
    name = _first(estimate, variables, by) if of is None else of
    if name == by:
        raise ProbregError(f"by= names a second variable, and not {by!r} again. Drop it.")
    return find_variable(estimate.recipe, variables, name)


def _first(estimate: Estimate, variables: dict[str, Variable], by: str | None) -> str:
    names = [name for name in estimate.recipe.design.uses if name != by]
    if not names:
        raise ProbregError('This model has no variable to draw the fit along. Use kind="qq".')
    return next((name for name in names if variables[name].moments), names[0])


@dataclass(frozen=True)
class Axis:
    """The values that a variable is set to, and where each drawn row stands among them."""

    choices: Choices
    grid: Array
    places: Array  # NaN for a row that is not drawn
    is_rounded: bool = False
    levels: Sequence[object] = ()  # that name the places, unless the axis is one of numbers

    @classmethod
    def along(cls, estimate: Estimate, variable: Variable, values: Array) -> "Axis":
        if timeline := timeline_of(estimate.recipe, variable):
            places = timeline.places[list(map(timeline.levels.index, variable.levels))]
            choices = choices_of(estimate.recipe, variable, timeline.levels)
            return cls(choices, timeline.places, places[values], levels=timeline.levels)
        if variable.moments is None:
            return cls._of_levels(estimate, variable, values, MOST_LEVELS)
        low, high = variable.moments.low, variable.moments.high
        if has_levels(variable) and estimate.recipe.kinds[variable.name] != "date":
            ends = np.unique([low, high])  # between a dummy's two values there is nothing
            choices = Choices(variable.name, ends.tolist(), Column("float", ends))
            places = np.searchsorted(ends, values)
            return cls(choices, np.arange(len(ends)), places, levels=[f"{end:g}" for end in ends])
        grid = np.union1d(
            np.linspace(low, high, GRID), np.quantile(values, np.linspace(0, 1, GRID))
        )
        return cls(Choices(variable.name, grid.tolist(), Column("float", grid)), grid, values)

    @classmethod
    def across(cls, estimate: Estimate, variable: Variable, values: Array) -> "Axis":
        if variable.moments is None:
            return cls._of_levels(estimate, variable, values, MOST_CURVES)
        grid = np.unique(values)
        if is_rounded := len(grid) > MOST_CURVES:
            grid = np.unique(np.quantile(values, CURVE_QUANTILES, method="nearest"))
        labels = grid.tolist()
        if estimate.recipe.kinds[variable.name] == "date":
            labels = pd.to_datetime(grid, unit="D").round("ms").tolist()
        nearest = np.abs(values[:, None] - grid).argmin(axis=1)
        return cls(choices_of(estimate.recipe, variable, labels), grid, nearest, is_rounded)

    @classmethod
    def _of_levels(cls, estimate: Estimate, variable: Variable, codes: Array, most: int) -> "Axis":
        assert variable.counts is not None
        kept = np.sort(commonest(variable.counts, most))
        places = np.full(len(variable.counts), np.nan)
        places[kept] = grid = np.arange(len(kept))
        labels = [variable.levels[code] for code in kept]
        return cls(
            choices_of(estimate.recipe, variable, labels), grid, places[codes], levels=labels
        )

    def covering(self, x: Array) -> slice:
        """Give the part of the grid that spans some places, so that a curve does not stray."""
        first = np.searchsorted(self.grid, x.min(), side="right") - 1
        return slice(max(first, 0), np.searchsorted(self.grid, x.max()) + 1)


def peak(x: Array, y: Array) -> float | None:
    """Find where a curve is highest, unless that is at an end or along a plateau."""
    is_apart = np.diff(x, prepend=-np.inf) > 1e-6 * np.ptp(x)
    x, y = x[is_apart], y[is_apart]
    if not np.isfinite(y).all():
        return None
    tops = np.flatnonzero(y >= y.max() - 1e-12 * np.ptp(y))
    if len(tops) > 2 or tops[0] == 0 or tops[-1] == len(y) - 1:
        return None
    near = slice(tops[0] - 1, tops[0] + 2)
    [vertex] = Polynomial.fit(x[near], y[near], 2).deriv().roots()
    # It is known no better than the grid is spaced there.
    return round(float(vertex), -int(np.floor(np.log10(np.ptp(x[near]) / 2))))


def variance_along(batch: Batch, choices: Choices) -> RowVariance:
    """Give a new row's variance over σ² at each value, averaged over the other variables."""
    recipe = batch.recipe
    if not recipe.has_unequal_variances:
        return RowVariance(np.ones(len(choices.labels)), np.empty((0, len(choices.labels))))
    spread = []
    z = []
    for place in range(len(choices.labels)):
        at_value = set_to(batch, choices.pick(place))
        with np.errstate(all="ignore"):
            if recipe.weights and recipe.has_given_precisions:
                weights = weights_of(recipe.weights, at_value.chunk, recipe.scope)
                columns = at_value.chunk.columns | {WEIGHT: Column("float", weights)}
                at_value = Batch(recipe, replace(at_value.chunk, columns=columns))
            variances = 1 / weighted(np.ones(at_value.size), at_value.precision)
        spread.append(np.average(variances, weights=at_value.counts))
        if recipe.log_variance:
            z.append(recipe.log_variance.columns(at_value).mean(axis=1))
    return RowVariance(np.array(spread), np.reshape(z, (len(spread), -1)).T)
