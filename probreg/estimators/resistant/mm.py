"""The MM estimate, seen as least squares under the weights that it gives the rows."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from probreg.design.recipe import Batch
from probreg.estimators.description import Description, Feature, Kind, Resistance
from probreg.estimators.estimate import Estimate, GetRows, Interval, OwnErrors, Residuals
from probreg.estimators.resistant import bisquare
from probreg.fields import Saved
from probreg.numerics.arrays import Array
from probreg.numerics.block import Block
from probreg.spelling import option

# E[w]/E[w·z²] for a standard normal z, so that R² is least squares' under normal errors (Renaud
# and Victoria-Feser 2010).
RSQUARED_CORRECTION = 1.207617
SCALE_EFFICIENCY = 0.539  # of the bisquare's M scale at 50% breakdown, under normal errors
BIAS = 0.6  # in 1/df for each unit of leverage; theory gives 0.4 for least squares


def _refusals() -> dict[Feature, str]:
    resistant = option("resistant", True)
    no_variance = (
        f"{option('variance')} is fitted by likelihood, which wild rows would decide, so it cannot "
        f"go with {resistant}. The resistant fit's errors allow for unequal variances already; to "
        f"weigh the rows too, pass {option('weights', '1 / x**2')} or the like."
    )
    return {
        Feature.VARIANCE_MODEL: no_variance,
        Feature.VARIANCE_OF_MEAN: no_variance,
        Feature.SEVERAL_RESPONSES: (
            f"{resistant} weighs the rows by one response. Fit each response by itself."
        ),
        Feature.FORECAST: (
            "A resistant fit sets wild rows aside, but a forecast would go on from them, and leave "
            f"them out of its interval. Use predict with {option('interval', 'observation')}."
        ),
        Feature.STATSMODELS: (
            "statsmodels has no twin of this resistant fit. Its WLS with weights=fit.row_weights "
            "gives the same coefficients, though with errors that are too small."
        ),
        Feature.EXACT_SAMPLER: (
            "A resistant fit's posterior has Student-t errors, and so no closed form. Use "
            'sampler="nuts".'
        ),
    }


_FEATURES = {
    Feature.ROBUST_ERRORS,
    Feature.ROW_SANDWICHES,
    Feature.NESTED_TESTS,
    Feature.RSQUARED_ADJ,
    Feature.ROW_WEIGHTS,
    Feature.EMPIRICAL_INTERVALS,
    Feature.DIAGNOSIS,
    Feature.REFIT,
    Feature.POSTERIOR,
    Feature.STUDENT_T,
    Feature.LOO_BY_UNITS,
}
RESISTANT = Kind("resistant", "MM estimation", frozenset(_FEATURES), _refusals)


@dataclass(frozen=True, eq=False, kw_only=True)
class Resistant(Estimate):
    """Its coordinates are orthonormal under the final weights. Its σ is the S estimate's scale."""

    kind = RESISTANT
    saved_fields: ClassVar = {
        name: name for name in ("weighted_ssr", "leverage_form", "high_leverage")
    }

    errors: OwnErrors
    resistance: Resistance
    weighted_ssr: float  # under the final weights, where `ssr` is df_resid·σ²
    leverage_form: Array  # Σh·qq', which gives the mean leverage of the rows behind a contrast
    high_leverage: float  # the q'q, before its weight, past which a row's predictors are far out

    def residuals(self, batch: Batch) -> Residuals:
        return _Reweighted(self, batch, batch.x, batch.y[0])

    @property
    def own_errors(self) -> OwnErrors:
        return self.errors

    def df(self, directions: Block) -> Array:
        """Give df that make up for the sandwich's bias and its noise.

        Both go with h, the mean leverage of the rows behind the contrast. The variance is short by
        about that share, and under normal predictors Satterthwaite's 1/df is 3h/(rank + 2).
        benchmarks/resistant_coverage.py tests the sum.
        """
        squares = directions.squares()
        leverages = directions.quadratic(self.leverage_form)
        df = np.divide(squares, leverages, np.full(len(squares), np.inf), where=leverages > 0)
        return (df / (BIAS + 3 / (self.rank + 2))).clip(1, self.df_resid)

    @property
    def rsquared(self) -> float:
        unexplained = RSQUARED_CORRECTION * self.weighted_ssr
        return self.ess / (self.ess + unexplained) if self.df_model else 0.0

    @property
    def sd_response(self) -> float:
        return float(self.coordinates.sd_of(self.ess + self.weighted_ssr, self.shifted_mean))

    @property
    def description(self) -> Description:
        name = "rsquared" if self.coordinates.has_constant else "rsquared_uncentred"
        adjusted = 1 - (1 - self.rsquared) * (self.df_model + self.df_resid) / self.df_resid
        figures = {name: self.rsquared, "rsquared_adj": adjusted, "sigma": self.sigma}
        return Description(
            "Resistant (MM)", figures, df_rule="leverage-based", resistance=self.resistance
        )

    def error_intervals(self, alpha: float, get_rows: GetRows) -> dict[str, Interval]:
        return {"sigma": Interval.of_sd(self.sigma, SCALE_EFFICIENCY * self.df_resid, alpha)}

    def saved(self, with_likelihood: bool) -> Saved:
        parts = {"errors": self.errors._asdict(), "resistance": self.resistance._asdict()}
        return super().saved(with_likelihood) | parts

    @classmethod
    def restored(cls, saved: Saved, **common: Any) -> Self:
        errors, resistance = OwnErrors(**saved["errors"]), Resistance(**saved["resistance"])
        return super().restored(saved, errors=errors, resistance=resistance, **common)


class _Reweighted(Residuals):
    """The scores are ψ·x. Each of their two factors takes the root of the row's weight."""

    estimate: Resistant

    def row_weights(self) -> Array:
        return bisquare.weight(self.e / (bisquare.M_CUTOFF * self.estimate.sigma))

    @property
    def q(self) -> Block:
        if self._q is None:
            self._q = super().q.scaled(np.sqrt(self.row_weights()))
        return self._q

    def working(self) -> Array:
        return self.e * np.sqrt(self.row_weights())

    def in_likelihood(self) -> Array:
        """Give bad leverage points no say in the coefficients: no Student-t resists them."""
        q = self.whiten(Block(self.x.times(self.estimate.coordinates.basis)))
        is_bad = (self.row_weights() == 0) & (q.squares() > self.estimate.high_leverage)
        return q.dense * ~is_bad
