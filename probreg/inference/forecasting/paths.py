"""The means of forecasts, step by step: each is the outcome that the next row's lags read."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from probreg.design.forecasting.future import NOWHERE, Future, Outcomes
from probreg.design.forecasting.past import columns_read
from probreg.design.new_rows import NewBatch, RowVariance, new_batch
from probreg.errors import listing
from probreg.estimators.estimate import Estimate
from probreg.formula.expressions import Undefined
from probreg.formula.functions import numbers
from probreg.formula.inverses import solve
from probreg.inference.forecasting.carrying import Carry, carry_of
from probreg.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Path:
    """The rows that have a forecast, in order of their steps if those rest on each other."""

    future: Future
    rows: Array
    means: Array
    outcomes: Outcomes
    carry: Carry
    lacking: dict[str, Array]  # by column or lag, the rows that have no value

    @cached_property
    def batch(self) -> NewBatch:
        return batch_at(self.future, self.rows, self.outcomes)

    @property
    def row_variance(self) -> RowVariance:
        assert self.batch.row_variance is not None
        return self.batch.row_variance

    def uncarried(self, columns: Callable[[NewBatch], Array]) -> Array:
        """Give some columns, less those of the fitted rows whose residuals are carried."""
        return columns(self.batch) - self.carry.of(columns) * np.sqrt(self.row_variance.variance)

    def why_missing(self, row: int) -> str:
        future = self.future
        if row == NOWHERE:
            return "it lacks its " + " or its ".join(map(repr, future.timing.columns))
        if not (names := [name for name, lacks in self.lacking.items() if lacks[row]]):
            return "the fit cannot estimate its mean, or that of a step that it rests on"
        if future.is_ahead[future.origin[row]] and names[0] in future.lags:
            return f"its unit is new, so has no {names[0]!r}"
        return f"it has no {listing(names)}"


def path_of(estimate: Estimate, future: Future) -> Path:
    recipe = estimate.recipe
    names = columns_read(recipe) + (recipe.responses[0].columns if future.feedback else ())
    lacking = future.lacking(names)
    ahead = np.flatnonzero(~np.logical_or.reduce([*lacking.values(), ~future.is_ahead]))
    carry = carry_of(estimate, future)
    means = np.full(future.rows.size, np.nan)
    outcome = future.rows.columns[future.outcome].numbers().copy() if future.feedback else means

    def outcomes_at(rows: Array) -> Outcomes:
        return {back: outcome[future.earlier(back)[rows]] for back in future.feedback}

    if future.feedback:
        ahead = ahead[np.argsort(future.steps[ahead], kind="stable")]
    for step in by_step(future, ahead):
        rows = ahead[step]
        for back in future.feedback:
            rows = rows[np.isfinite(outcome[future.earlier(back)[rows]])]
        if not len(rows):
            continue
        batch = batch_at(future, rows, outcomes_at(rows))
        assert batch.row_variance is not None
        means[rows] = estimate.means(batch.x, members=batch.members)
        means[rows] += carry.mean[rows] * np.sqrt(batch.row_variance.variance)
        if future.feedback:
            outcome[rows] = outcome_for(future, rows, outcomes_at(rows), means[rows])
    rows = ahead[np.isfinite(means[ahead])]
    return Path(future, rows, means[rows], outcomes_at(rows), carry.at(rows), lacking)


def by_step(future: Future, rows: Array) -> list[Array]:
    """Cut rows that are in order of their steps into those that can be forecast together."""
    if not future.feedback:
        return [np.arange(len(rows))]
    runs = (future.steps[rows] - 1) // min(future.feedback)
    return np.split(np.arange(len(rows)), np.flatnonzero(np.diff(runs)) + 1)


def batch_at(future: Future, rows: Array, outcomes: Outcomes) -> NewBatch:
    try:
        return new_batch(future.recipe, future.chunk(rows, columns_read(future.recipe), outcomes))
    except Undefined as undefined:
        span = undefined.node.span
        raise span.error(
            f"{span.text} is undefined in some new rows, or at the forecasts that their lags read. "
            "Correct those rows, or forecast fewer steps."
        ) from None


def outcome_for(future: Future, rows: Array, outcomes: Outcomes, responses: Array) -> Array:
    """Give the outcome at which some rows would have these responses."""
    return solve(
        future.recipe.responses[0].root,
        responses,
        future.lags,
        lambda node, back: numbers(future.value(node, rows, outcomes, back)),
    )
