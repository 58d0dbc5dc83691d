"""Whether the mean bends: Ramsey's RESET, and a form of it that changing variance cannot fool."""

from dataclasses import dataclass

import numpy as np

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.diagnostics.auxiliary import (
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
    numeric = [s for s in candidates if s.moments and s.name in estimate.recipe.design.uses][
        :MOST_SQUARES
    ]

    def bends(residuals: Residuals) -> Array:
        columns = np.empty((2 + len(numeric), residuals.batch.size))
        columns[:2] = standard_fitted(residuals)
        for column, candidate in zip(columns[2:], numeric, strict=True):
            candidate.standardised(residuals, out=column)
        columns[1] *= columns[0] * columns[0]
        np.square(columns[0], out=columns[0])
        np.square(columns[2:], out=columns[2:])
        return weighted(columns, residuals.root_precision)

    def first(batch: Batch) -> Array:
        residuals = estimate.residuals(batch)
        return gram_beside(
            residuals.q, np.vstack([bends(residuals), residuals.e]), residuals.counts
        )

    gram = whitened_beside(whitener, rows.total(first, width=2 * len(numeric)))
    along = gram[:rank, rank:]
    auxiliary = Auxiliary(
        gram[rank:, rank:] - along.T @ along,
        gram.diagonal()[rank:] + 1e-6 * estimate.coordinates.weight,
    )
    every = np.arange(2 + len(numeric))
    along = whitener.lift(along[:, :-1])
    part, df = auxiliary.explained([0, 1])
    total, width = auxiliary.explained(every)
    if not df or width >= estimate.df_resid:
        reason = "there are too few rows" if df else "the model already holds these curves"
        return Curvature.untested(reason)
    statistic = (
        part / df / max(estimate.ssr - part, 1e-16 * estimate.ssr) * (estimate.df_resid - df)
    )
    reset = Test(
        RESET,
        statistic,
        df,
        f_p_value(statistic, df, estimate.df_resid - df),
        estimate.df_resid - df,
    )

    def second(batch: Batch) -> Array:  # Wooldridge's (1991) robust score test
        residuals = estimate.residuals(batch)
        scores = (bends(residuals) - residuals.q.times(along)) * residuals.e
        return weighted(scores, residuals.counts) @ scores.T

    meat = rows.total(second, width=2 * len(numeric)) * (n / estimate.df_resid) / estimate.variance
    cross = auxiliary.gram[:, -1] / np.sqrt(estimate.variance)
    robust = Auxiliary(np.block([[meat, cross[:-1, None]], [cross]]), auxiliary.scale)
    statistic, width = robust.explained(every)
    alone = [robust.explained([bend])[0] for bend in every.tolist()]
    where = (
        numeric[int(np.argmax(alone[2:]))].name
        if numeric and max(alone[2:]) > 0.5 * alone[0]
        else FITTED
    )
    slopes = auxiliary.slopes(every)[:, -1]

    def straightened(residuals: Residuals) -> Array:
        return residuals.e - slopes @ bends(residuals) + residuals.q.times(along @ slopes)

    test = chi2_test(ROBUST, statistic, width)
    return Curvature(reset, test, where, total / estimate.ssr, straightened)
