"""Whether the mean bends: Ramsey's RESET, and a form of it that changing variance cannot fool."""

from dataclasses import dataclass

import numpy as np

from probreg.core.arrays import Array, weighted
from probreg.core.distributions import chi2_p_value, f_p_value
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.diagnostics.auxiliary import (
    Auxiliary,
    gram_beside,
    has_slopes,
    standard_fitted,
    whitened_beside,
)
from probreg.diagnostics.spread import Adjustment
from probreg.diagnostics.suspects import FITTED, Suspect
from probreg.inference.estimate import Estimate, Residuals
from probreg.inference.records import Test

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


def curvature(estimate: Estimate, rows: Rows, suspects: list[Suspect]) -> Curvature:
    """Try the square and cube of the fitted values, and the square of each numeric variable."""
    if not has_slopes(estimate):
        return Curvature.untested("the fitted values do not vary")
    whitener, rank, n = estimate.whitener, estimate.solution.rank, estimate.nobs
    numeric = [s for s in suspects if s.moments and s.name in estimate.recipe.design.uses][
        :MOST_SQUARES
    ]

    def bends(at: Residuals) -> Array:
        columns = np.empty((2 + len(numeric), at.batch.size))
        columns[:2] = standard_fitted(at)
        for column, suspect in zip(columns[2:], numeric, strict=True):
            suspect.standardised(at, out=column)
        columns[1] *= columns[0] * columns[0]
        np.square(columns[0], out=columns[0])
        np.square(columns[2:], out=columns[2:])
        return weighted(columns, at.root)

    def first(batch: Batch) -> Array:
        at = Residuals(estimate, batch)
        return gram_beside(at.q, np.vstack([bends(at), at.e]), at.counts)

    gram = whitened_beside(whitener, rows.total(first, width=2 * len(numeric)))
    along = gram[:rank, rank:]
    auxiliary = Auxiliary(
        gram[rank:, rank:] - along.T @ along,
        gram.diagonal()[rank:] + 1e-6 * estimate.solution.weight,
    )
    every, along = np.arange(2 + len(numeric)), whitener.lift(along[:, :-1])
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
        at = Residuals(estimate, batch)
        scores = (bends(at) - at.q.times(along)) * at.e
        return weighted(scores, at.counts) @ scores.T

    meat = rows.total(second, width=2 * len(numeric)) * (n / estimate.df_resid) / estimate.variance
    cross = auxiliary.gram[:, -1] / np.sqrt(estimate.variance)
    robust = Auxiliary(np.block([[meat, cross[:-1, None]], [cross]]), auxiliary.scale)
    statistic, width = robust.explained(every)
    alone = [robust.explained([at])[0] for at in every]
    where = (
        numeric[int(np.argmax(alone[2:]))].name
        if numeric and max(alone[2:]) > 0.5 * alone[0]
        else FITTED
    )
    slopes = auxiliary.slopes(every)[:, -1]

    def straightened(at: Residuals) -> Array:
        return at.e - slopes @ bends(at) + at.q.times(along @ slopes)

    test = Test(ROBUST, statistic, width, chi2_p_value(statistic, width))
    return Curvature(reset, test, where, total / estimate.ssr, straightened)
