"""Averages of predictions in the response's own units, from a model of its log or root.

They are not linear in the coefficients, so each is summed with its gradient, for the delta method.
The smearing factor is taken as known.
"""

from dataclasses import dataclass, replace

import numpy as np

from probreg.design.coding.design import Values
from probreg.design.new_rows import RowVariance
from probreg.design.recipe import Batch
from probreg.estimators.estimate import Estimate
from probreg.estimators.group_effects import known
from probreg.inference.contrasts import Contrasts
from probreg.inference.prediction.original import Original
from probreg.inference.questions.question import Question
from probreg.numerics.arrays import Array
from probreg.numerics.block import Block

STEP = 1e-5  # of a central difference, in sds; its error is about the square of this


@dataclass(frozen=True, eq=False)
class OwnScale:
    """Its sums have an entry for each column of the design, the gradient, and last the value."""

    estimate: Estimate
    original: Original
    is_on_grid: bool = False  # whether the rows are made up, and so have no groups and no weights

    def sums(self, batch: Batch, values: Values, weights: Array) -> Array:
        """Sum the predictions of a batch whose factors have these values."""
        estimate = self.estimate
        recipe = batch.recipe
        in_every_row = {
            name: np.broadcast_to(value, (*value.shape[:-1], batch.size))
            for name, value in values.items()
        }
        x = recipe.design.fill(in_every_row, batch.size, recipe.shift, batch.sparse)
        fitted = x.times(estimate.coef) + estimate.response_shift
        if estimate.groups and not self.is_on_grid:
            fitted += estimate.groups.of_rows(known(batch.members))
            x = estimate.within(x, batch.members)
        precision = None if self.is_on_grid else batch.precision
        variance = np.ones(batch.size) if precision is None else 1 / precision
        correction = self.original.smearing.corrections(RowVariance(variance, np.empty(0)))
        step = STEP * estimate.sd_response
        below, mean, above = (self.original.mean(fitted + h, correction) for h in (-step, 0, step))
        slopes = (above - below) / (2 * step)
        return np.append(x.against(weights * slopes), weights @ mean)

    def slope_sums(self, batch: Batch, moves: Values, sd: float, weights: Array) -> Array:
        """Sum the slopes in a variable of this sd, for each unit of which some factors move."""
        step = STEP * sd

        def at(h: float) -> Array:
            moved = {name: batch.values[name] + h * move for name, move in moves.items()}
            return self.sums(batch, batch.values | moved, weights)

        return (at(step) - at(-step)) / (2 * step)

    def question(self, sums: Array, modelled: Question) -> Question:
        """Take the same question on the model's own scale, which knows what is estimable."""
        gradients, values = sums[:, :-1], sums[:, -1]
        like = modelled.contrasts
        contrasts = Contrasts(
            np.where(np.isnan(like.estimates), np.nan, values),
            Block(self.estimate.coordinates.basis.T @ gradients.T),
            like.matrix,
            labels=like.labels,
            reasons=like.reasons,
            unidentified=like.unidentified,
        )
        return replace(modelled, contrasts=contrasts, levels=None)
