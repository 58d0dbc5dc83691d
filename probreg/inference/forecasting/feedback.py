"""How the error of one forecast passes to those whose lags read it.

Errors are on the response's own scale, so `log(y) ~ log(lag(y))` is as linear as `y ~ lag(y)`.
Any other form is taken as linear about the forecasts.
"""

from dataclasses import dataclass, replace

import numpy as np

from probreg.data.calendar import read_from
from probreg.design.coding.factors import Factor
from probreg.design.forecasting.future import NOWHERE
from probreg.design.recipe import Recipe
from probreg.estimators.estimate import Estimate
from probreg.formula.functions import numbers
from probreg.inference.forecasting.paths import Path, batch_at, by_step, outcome_for
from probreg.numerics.arrays import Array, column_squares

NUDGE = 1e-4  # of the errors' sd, for central differences
NO_VARIANCE = 1e-12  # of a sum of slopes; less is rounding error, as under diff(y) ~ lag(diff(y))
BySteps = dict[int, Array]  # for each row, a figure for the outcome so many steps back


@dataclass(frozen=True, eq=False)
class Feedback:
    """The slopes of a path's rows in the earlier outcomes."""

    path: Path
    slopes: BySteps  # of the mean
    differences: BySteps  # of the response itself, as of diff(y)
    errors: BySteps  # what one standard error of the slopes' sum does to each

    @classmethod
    def of(cls, estimate: Estimate, path: Path) -> "Feedback":
        future, rows, outcomes = path.future, path.rows, path.outcomes
        if not future.feedback:
            return cls(path, {}, {}, {})
        response = estimate.recipe.responses[0].root
        present = outcome_for(future, rows, outcomes, path.means)
        nudge = NUDGE * (estimate.sigma or 1.0) * np.sqrt(path.row_variance.variance)

        def at(back: int, shift: Array) -> Array:
            """Give the mean, the response and the whitened row, with an earlier error shifted."""
            then = numbers(future.value(response, rows, {**outcomes, 0: outcomes[back]}))
            moved = {**outcomes, back: outcome_for(future, rows, outcomes, then + shift)}
            batch = batch_at(future, rows, moved)
            return np.vstack(
                [
                    estimate.means(batch.x, members=batch.members),
                    numbers(future.value(response, rows, {**moved, 0: present})),
                    estimate.within(batch.x, batch.members).times(estimate.coordinates.basis),
                ]
            )

        changes = {back: (at(back, nudge) - at(back, -nudge)) / (2 * nudge) for back in outcomes}
        slopes = {back: change[0] for back, change in changes.items()}
        differences = {back: change[1] for back, change in changes.items()}
        of_sum = np.sum([change[2:] for change in changes.values()], axis=0)
        variance = estimate.scale * column_squares(of_sum) + NO_VARIANCE
        errors = {
            back: estimate.scale * (change[2:] * of_sum).sum(axis=0) / np.sqrt(variance)
            for back, change in changes.items()
        }
        # Least squares finds too little persistence a, by about (m + 1)·var(a)/(1 - a) beside m
        # constants and trends. That is Kendall's (1 + 3a)/T for one, and Nickell's for a panel.
        # Errors pile up by the true a, so restore it, but never past a random walk.
        gap = np.maximum(1 - sum(slopes.values()) + sum(differences.values()), 0)
        bias = np.minimum((_trends(estimate.recipe) + 1) * variance / gap, gap)
        return cls(path, slopes, differences, errors)._moved(bias / np.sqrt(variance))

    def weaker(self) -> "Feedback":
        """Give the slopes of a model that persists less, by one standard error."""
        return self._moved(-1.0)

    def _moved(self, by: Array | float) -> "Feedback":
        slopes = {back: slope + by * self.errors[back] for back, slope in self.slopes.items()}
        return replace(self, slopes=slopes)

    def accumulated(self, loadings: Array) -> Array:
        """Add to each row's loadings on some errors those that reach it through its lags."""
        if not self.slopes:
            return loadings
        future, rows = self.path.future, self.path.rows
        place = np.full(future.rows.size, NOWHERE)  # which a fitted row has, as it has no error
        place[rows] = np.arange(len(rows))
        of_responses = loadings.T.copy()
        of_outcomes = np.zeros((len(rows) + 1, len(loadings)))
        for step in by_step(future, rows):
            for back, slopes in self.slopes.items():
                earlier = of_outcomes[place[future.earlier(back)[rows[step]]]]
                of_responses[step] += slopes[step, None] * earlier
                of_outcomes[step] -= self.differences[back][step, None] * earlier
            of_outcomes[step] += of_responses[step]
        return of_responses.T

    def noise(self) -> Array:
        """Give the variance, over σ², that the errors of the rows to come add."""
        path = self.path
        carry, variances = path.carry, path.row_variance.variance
        if not self.slopes:
            return variances * (carry.variance + carry.excess)
        steps = path.future.steps[path.rows]
        since = steps - np.arange(1, steps.max() + 1)[:, None]  # each step's innovation
        loadings = np.where(since >= 0, carry.rho ** since.clip(0), 0)
        loadings *= np.sqrt((1 - carry.rho**2) * variances)
        return column_squares(self.accumulated(loadings)) + variances * carry.excess


def _trends(recipe: Recipe) -> int:
    """Count the constants and the trends: parameters that follow from the unit or the time."""
    assert recipe.timing is not None
    units = set(recipe.timing.panel.columns if recipe.timing.panel else ())
    times = {name for name, kind in recipe.kinds.items() if kind == "date"}
    times.update(recipe.timing.time.columns)

    def is_steady(factor: Factor) -> bool:
        columns = {read_from(name, recipe.kinds) for name in factor.expression.columns}
        is_season = len(factor.levels or ()) > 2
        return columns <= units or (columns <= times and not is_season)

    design = recipe.design
    widths = [
        len(columns)
        for term, columns in design.term_columns.items()
        if term and all(is_steady(design.factors[name]) for name in term)
    ]
    absorbed = (grouping.levels for grouping in recipe.absorbed)
    widths += [len(levels) - 1 for levels in absorbed if units.issuperset(levels.columns)]
    return 1 + sum(widths)
