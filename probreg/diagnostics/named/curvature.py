"""Whether the mean bends: Ramsey's RESET, and a form of it that changing variance cannot fool."""

from dataclasses import dataclass

import numpy as np

from probreg.design.rows import Rows
from probreg.diagnostics.added import Added
from probreg.diagnostics.auxiliary import has_slopes, standard_fitted
from probreg.diagnostics.variance.candidates import Candidate
from probreg.estimators.estimate import Estimate, Residuals
from probreg.numerics.arrays import Array
from probreg.numerics.distributions import f_p_value
from probreg.numerics.significance import Significance, chi2_test

MOST_SQUARES = 30
RESET = "the square and cube of the fitted values"
ROBUST = "a straight mean, robust to changing variance"


@dataclass(frozen=True)
class Curvature:
    """The two tests."""

    reset: Significance
    robust: Significance

    @classmethod
    def untested(cls, reason: str) -> "Curvature":
        return cls(Significance(RESET, reason=reason), Significance(ROBUST, reason=reason))


def curvature(estimate: Estimate, rows: Rows, candidates: list[Candidate]) -> Curvature:
    """Try the square and cube of the fitted values, and the square of each numeric variable."""
    if not has_slopes(estimate):
        return Curvature.untested("the fitted values do not vary")
    uses = estimate.recipe.design.uses
    in_model = (candidate for candidate in candidates if candidate.name in uses)
    numeric = [candidate for candidate in in_model if candidate.moments][:MOST_SQUARES]

    def powers(residuals: Residuals) -> Array:
        """Give the fitted values' square and cube, and then each variable's square."""
        columns = np.empty((2 + len(numeric), residuals.batch.size))
        columns[:2] = standard_fitted(residuals)
        for column, candidate in zip(columns[2:], numeric, strict=True):
            candidate.standardised(residuals, out=column)
        columns[1] *= columns[0] * columns[0]
        np.square(columns[0], out=columns[0])
        np.square(columns[2:], out=columns[2:])
        return columns

    all_columns = np.arange(2 + len(numeric))
    added = Added.to(estimate, rows, powers, len(all_columns))
    by_powers, df = added.auxiliary.explained([0, 1])
    _, df_all = added.auxiliary.explained(all_columns)
    if not df or df_all >= estimate.df_resid:
        reason = "there are too few rows" if df else "the model already holds these curves"
        return Curvature.untested(reason)

    robust = chi2_test(ROBUST, *added.robust(rows).explained(all_columns))
    return Curvature(_reset(estimate, by_powers, df), robust)


def _reset(estimate: Estimate, explained: float, df: int) -> Significance:
    df_denom = estimate.df_resid - df
    unexplained = max(estimate.ssr - explained, 1e-16 * estimate.ssr)  # rounding may leave none
    statistic = explained / df / unexplained * df_denom
    return Significance(RESET, statistic, df, f_p_value(statistic, df, df_denom), df_denom)
