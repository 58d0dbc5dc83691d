"""Columns added to a fit, with its design and groups partialled out (Frisch-Waugh-Lovell).

Weights and the covariances of random effects stay as they were fitted, so what the columns explain
is the score test of adding them. A random effect's prior acts as further rows of least squares.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.diagnostics.auxiliary import (
    LEAST_SCALE,
    Auxiliary,
    gram_beside,
    whitened_beside,
    without_groups_share,
)
from probreg.estimators.estimate import Estimate, Residuals
from probreg.estimators.group_effects import left_by
from probreg.estimators.groups.summing import sum_columns
from probreg.numerics.arrays import Array, inner, weighted, weighted_sum

Columns = Callable[[Residuals], Array]  # standardised and unweighted, as columns × rows


@dataclass(frozen=True, eq=False)
class Added:
    """Some columns as a fit would see them. It holds no rows."""

    estimate: Estimate
    within: Columns  # weighted, and less the groups' fit to them
    on_design: Array  # their slopes on the whitener's rows
    auxiliary: Auxiliary  # of what is left of them, with the residuals as the target
    from_priors: Array  # the part of their own products that the priors' rows make

    @classmethod
    def to(cls, estimate: Estimate, rows: Rows, columns: Columns, width: int) -> "Added":
        """Take a pass, and one more if there are groups."""
        rank = estimate.rank
        fits: list[Array] = []
        if estimate.groups:
            sums = sum_columns(rows, lambda batch: columns(estimate.residuals(batch)), width)
            fits = estimate.groups.system.solve(sums)

        def within(residuals: Residuals) -> Array:
            values = columns(residuals)
            if fits:
                values = left_by(residuals.batch.members, fits, values)
            return weighted(values, residuals.root_precision)

        def products(batch: Batch) -> Array:
            residuals = estimate.residuals(batch)
            extra = np.vstack([within(residuals), residuals.e])
            return gram_beside(residuals.q, extra, residuals.counts)

        priors = _prior_rows(estimate, fits, width)
        gram = whitened_beside(estimate.whitener, rows.total(products, width=2 * width))
        gram += priors @ priors.T
        along = gram[:rank, rank:]
        left = priors[rank:-1] - along[:, :-1].T @ priors[:rank]
        auxiliary = Auxiliary(
            gram[rank:, rank:] - along.T @ along,
            gram.diagonal()[rank:] + LEAST_SCALE * estimate.coordinates.weight,
        )
        return cls(
            estimate, within, estimate.whitener.lift(along[:, :-1]), auxiliary, left @ left.T
        )

    def left(self, residuals: Residuals) -> Array:
        """Give what the design and the groups leave of the columns."""
        return self.within(residuals) - residuals.q.times(self.on_design)

    def robust(self, rows: Rows) -> Auxiliary:
        """Give sums in which what is explained is Wooldridge's (1991) robust score statistic."""
        estimate = self.estimate

        def products(batch: Batch) -> tuple[Array, Array]:
            residuals = estimate.residuals(batch)
            e, _ = without_groups_share(residuals)
            scores = self.left(residuals) * e
            room = np.ones(batch.size) - residuals.group_leverage()
            counts = residuals.counts
            return inner(weighted(scores, counts), scores), weighted_sum(room, counts)

        meat, room = rows.total(products, width=2 * len(self.from_priors))
        meat = meat * room / max(room - estimate.rank, 1) / estimate.variance + self.from_priors
        cross = self.auxiliary.gram[:, -1] / np.sqrt(estimate.variance)
        return Auxiliary(np.block([[meat, cross[:-1, None]], [cross]]), self.auxiliary.scale)


def _prior_rows(estimate: Estimate, fits: list[Array], width: int) -> Array:
    """Give those of the whitened design, the added columns and the residuals, as columns × rows."""
    parts = [np.empty((estimate.rank + width + 1, 0))]
    if (groups := estimate.groups) and groups.roots:
        basis = estimate.coordinates.basis
        effects = [
            np.concatenate([np.tensordot(basis.T, design, 1), added, own[None]])
            for design, added, own in zip(groups.of_columns, fits, groups.effects, strict=True)
        ]
        parts += [own.reshape(len(own), -1) for own in groups.prior_rows(effects)]
    return np.hstack(parts)
