"""The score test of adding columns to a fit: what they explain, once the fit is partialled out."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.diagnostics.auxiliary import LEAST_SCALE, Auxiliary, without_groups_share
from probreg.estimators.estimate import Estimate, Residuals
from probreg.inference.partialling import column_products, group_fits, residual_fits, within_groups
from probreg.numerics.arrays import Array, inner, weighted, weighted_sum

Columns = Callable[[Residuals], Array]  # standardised and unweighted, as columns × rows


@dataclass(frozen=True, eq=False)
class Added:
    """Some columns as a fit would see them. It holds no rows."""

    estimate: Estimate
    within: Columns  # weighted, and less the groups' fit to them
    on_design: Array  # their slopes on the whitener's rows
    auxiliary: Auxiliary  # of what is left of them, with the residuals as the target
    from_priors: Array  # the part of their Gram matrix that the priors' rows make

    @classmethod
    def to(cls, estimate: Estimate, rows: Rows, columns: Columns, width: int) -> "Added":
        """Take a pass, and one more if there are groups."""
        fits = group_fits(estimate, rows, lambda batch: columns(estimate.residuals(batch)), width)

        def within(residuals: Residuals) -> Array:
            return within_groups(residuals, fits, columns(residuals))

        def with_residuals(residuals: Residuals) -> Array:
            return np.vstack([within(residuals), residuals.e])

        products = column_products(
            estimate, rows, with_residuals, width + 1, fits, residual_fits(estimate)
        )
        scale = products.gram.diagonal() + LEAST_SCALE * estimate.coordinates.weight
        priors = products.prior_rows[:-1]
        return cls(
            estimate,
            within,
            on_design=estimate.whitener.for_rows(products.with_design[:, :-1]),
            auxiliary=Auxiliary(products.partial_gram, scale),
            from_priors=priors @ priors.T,
        )

    def partialled(self, residuals: Residuals) -> Array:
        """Give what the design and the groups leave of the columns."""
        return self.within(residuals) - residuals.q.times(self.on_design)

    def robust(self, rows: Rows) -> Auxiliary:
        """Give sums in which what is explained is Wooldridge's (1991) robust score statistic."""
        estimate = self.estimate

        def summarise(batch: Batch) -> tuple[Array, Array]:
            residuals = estimate.residuals(batch)
            e, _ = without_groups_share(residuals)
            scores = self.partialled(residuals) * e
            one_minus_h = np.ones(batch.size) - residuals.group_leverage()
            counts = residuals.counts
            return inner(weighted(scores, counts), scores), weighted_sum(one_minus_h, counts)

        meat, df_within = rows.total(summarise, width=2 * len(self.from_priors))
        df_resid = max(df_within - estimate.rank, 1)
        meat = meat * df_within / df_resid / estimate.variance + self.from_priors
        cross = self.auxiliary.gram[:, -1] / np.sqrt(estimate.variance)
        return Auxiliary(np.block([[meat, cross[:-1, None]], [cross]]), self.auxiliary.scale)
