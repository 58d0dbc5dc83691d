"""Whether the mean bends: Ramsey's RESET, and a form of it that changing variance cannot fool."""

from dataclasses import dataclass

import numpy as np

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.diagnostics.auxiliary import (
    LEAST_SCALE,
    Auxiliary,
    gram_beside,
    has_slopes,
    standard_fitted,
    whitened_beside,
)
from probreg.diagnostics.candidates import FITTED, Candidate
from probreg.diagnostics.variance_scores import Adjustment
from probreg.estimators.estimate import Estimate, Residuals
from probreg.numerics.arrays import Array, weighted
from probreg.numerics.distributions import f_p_value
from probreg.numerics.significance import Test, chi2_test

MOST_SQUARES = 30
NAMED_SHARE = 0.5  # of the statistic of the fitted values' square, past which a variable is named
RESET = "the square and cube of the fitted values"
ROBUST = "a straight mean, robust to changing variance"


@dataclass(frozen=True)
class Curvature:
    """The tests, where the mean bends most, and the residuals with the bends taken out."""

    reset: Test
    robust: Test
    where: str = FITTED
    share: float = 0.0  # of the residual sum of squares that the bends explain
    straightened: Adjustment | None = None

    @classmethod
    def untested(cls, reason: str) -> "Curvature":
        return cls(Test(RESET, reason=reason), Test(ROBUST, reason=reason))


def curvature(estimate: Estimate, rows: Rows, candidates: list[Candidate]) -> Curvature:
    """Try the square and cube of the fitted values, and the square of each numeric variable."""
    if not has_slopes(estimate):
        return Curvature.untested("the fitted values do not vary")
    whitener = estimate.whitener
    rank = estimate.rank
    n = estimate.nobs
    uses = estimate.recipe.design.uses
    numeric = [c for c in candidates if c.moments and c.name in uses][:MOST_SQUARES]

    def bends(residuals: Residuals) -> Array:
        """Give the fitted values' square and cube, and then each variable's square."""
        columns = np.empty((2 + len(numeric), residuals.batch.size))
        columns[:2] = standard_fitted(residuals)
        for column, candidate in zip(columns[2:], numeric, strict=True):
            candidate.standardised(residuals, out=column)
        columns[1] *= columns[0] * columns[0]
        np.square(columns[0], out=columns[0])
        np.square(columns[2:], out=columns[2:])
        return weighted(columns, residuals.root_precision)

    def products(batch: Batch) -> Array:
        residuals = estimate.residuals(batch)
        return gram_beside(
            residuals.q, np.vstack([bends(residuals), residuals.e]), residuals.counts
        )

    gram = whitened_beside(whitener, rows.total(products, width=2 * len(numeric)))
    along = gram[:rank, rank:]
    auxiliary = Auxiliary(
        gram[rank:, rank:] - along.T @ along,
        gram.diagonal()[rank:] + LEAST_SCALE * estimate.coordinates.weight,
    )
    every = np.arange(2 + len(numeric))
    on_design = whitener.lift(along[:, :-1])  # the slopes of each bend on the design
    by_powers, df = auxiliary.explained([0, 1])
    by_all, df_all = auxiliary.explained(every)
    if not df or df_all >= estimate.df_resid:
        reason = "there are too few rows" if df else "the model already holds these curves"
        return Curvature.untested(reason)

    def score_products(batch: Batch) -> Array:  # Wooldridge's (1991) robust score test
        residuals = estimate.residuals(batch)
        scores = (bends(residuals) - residuals.q.times(on_design)) * residuals.e
        return weighted(scores, residuals.counts) @ scores.T

    meat = rows.total(score_products, width=2 * len(numeric))
    meat = meat * (n / estimate.df_resid) / estimate.variance
    cross = auxiliary.gram[:, -1] / np.sqrt(estimate.variance)
    robust = Auxiliary(np.block([[meat, cross[:-1, None]], [cross]]), auxiliary.scale)
    slopes = auxiliary.slopes(every)[:, -1]

    def straightened(residuals: Residuals) -> Array:
        return residuals.e - slopes @ bends(residuals) + residuals.q.times(on_design @ slopes)

    return Curvature(
        reset=_reset(estimate, by_powers, df),
        robust=chi2_test(ROBUST, *robust.explained(every)),
        where=_most_bent(robust, numeric),
        share=by_all / estimate.ssr,
        straightened=straightened,
    )


def _reset(estimate: Estimate, explained: float, df: int) -> Test:
    df_denom = estimate.df_resid - df
    unexplained = max(estimate.ssr - explained, 1e-16 * estimate.ssr)  # rounding may leave none
    statistic = explained / df / unexplained * df_denom
    return Test(RESET, statistic, df, f_p_value(statistic, df, df_denom), df_denom)


def _most_bent(robust: Auxiliary, numeric: list[Candidate]) -> str:
    """Name the variable whose square explains most, unless the fitted values do far better."""
    of_fitted, _ = robust.explained([0])
    of_variables = [robust.explained([2 + position])[0] for position in range(len(numeric))]
    if numeric and max(of_variables) > NAMED_SHARE * of_fitted:
        return numeric[int(np.argmax(of_variables))].name
    return FITTED
