"""The numbers of a least-squares fit, under statsmodels' names."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from probreg.errors import ProbregError
from probreg.estimators.description import Feature
from probreg.estimators.estimate import Estimate, Residuals
from probreg.inference.tables import Intervals, coefficients
from probreg.numerics.arrays import Array
from probreg.results.fit.hypothesis import Test
from probreg.results.state.fit import FitState
from probreg.spelling import option


@dataclass(frozen=True, eq=False, repr=False)
class FitStatistics:
    """The part of `Fit` that only reports. Each member gives a fresh copy."""

    _state: FitState

    @property
    def _estimate(self) -> Estimate:
        return self._state.estimate

    @property
    def _intervals(self) -> Intervals:
        covariance = self._state.covariance
        params = self._estimate.coordinates.blanked(self._estimate.params)
        return Intervals(params, covariance.standard_errors, covariance.df)

    def _figure(self, feature: Feature, name: str) -> float:
        self._estimate.kind.require(feature)
        return self._estimate.description.figures[name]

    def _by_term(self, values: Array) -> pd.Series:
        return pd.Series(values, self._estimate.recipe.design.index.view(), copy=True)

    def _by_row(self, values: Callable[[Residuals], Array]) -> pd.Series:
        estimate = self._estimate
        table = self._state.rows.labelled(lambda batch: values(estimate.residuals(batch)))
        return table[0].rename(None)

    @property
    def formula(self) -> str:
        """The formula, as it was given."""
        return self._estimate.recipe.formula

    @property
    def params(self) -> pd.Series:
        """The coefficients. An aliased column has NaN."""
        return self._by_term(self._estimate.coordinates.blanked(self._estimate.params))

    @property
    def bse(self) -> pd.Series:
        """The standard errors, under this fit's covariance."""
        return self._by_term(self._state.covariance.standard_errors)

    @property
    def tvalues(self) -> pd.Series:
        """Each coefficient over its standard error."""
        return self._by_term(self._intervals.statistics)

    @property
    def pvalues(self) -> pd.Series:
        """The two-sided p-values."""
        return self._by_term(self._intervals.p_values)

    def table(self, alpha: float = 0.05, *, standardized: bool = False) -> pd.DataFrame:
        """Give the coefficients with their errors, tests and intervals.

        Parameters
        ----------
        alpha : float
            Intervals have the level 1 - alpha.
        standardized : bool
            Give slopes in sds of the response for each sd of their column, with no intercept.

        Examples
        --------
        >>> import probreg
        >>> fit = probreg.fit("foodexp ~ income", "examples/data/engel.csv")
        >>> fit.table().loc["income", ["lower", "upper"]].round(3).tolist()
        [0.457, 0.513]
        """
        return coefficients(self._state.covariance, alpha, standardized).frame

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Give the intervals' lower and upper ends, in columns 0 and 1 as statsmodels does."""
        return self.table(alpha)[["lower", "upper"]].set_axis([0, 1], axis=1).rename_axis(None)

    def cov_params(self) -> pd.DataFrame:
        """Give the covariance of the coefficients."""
        names = self._estimate.names
        return pd.DataFrame(self._state.covariance.of_coefficients(), names, names)

    @property
    def cov_type(self) -> str:
        """The covariance that every test and interval of this fit uses."""
        return self._state.covariance.kind

    @property
    def aliased(self) -> list[str]:
        """The columns that earlier ones or absorbed groups explain, which are not estimated."""
        return [self._estimate.names[column] for column in self._estimate.coordinates.aliased]

    @property
    def dropped(self) -> pd.Series:
        """The number of rows that lack a value, for each column that lacks any."""
        return pd.Series(self._estimate.row_counts.missing, dtype=int)

    @property
    def resid(self) -> pd.Series:
        """The response less the fitted values, and so less any groups' effects."""
        return self._by_row(lambda residuals: residuals.raw)

    @property
    def wresid(self) -> pd.Series:
        """The residuals times √w. Frequency weights do not scale them."""
        return self._by_row(lambda residuals: residuals.e)

    @property
    def row_weights(self) -> pd.Series:
        """How much each row counts in a resistant fit, from 0 to 1, apart from any `weights`.

        Examples
        --------
        >>> wary = probreg.fit("foodexp ~ income", "examples/data/engel.csv", resistant=True)
        >>> wary.row_weights[[0, 137]].round(2).tolist()
        [0.94, 0.0]
        """
        self._estimate.kind.require(Feature.ROW_WEIGHTS)
        return self._by_row(lambda residuals: residuals.row_weights())

    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted means, with any groups' effects."""
        return self._by_row(lambda residuals: residuals.fitted)

    @property
    def nobs(self) -> int:
        """The number of rows used, counting frequencies."""
        return self._estimate.nobs

    @property
    def df_model(self) -> int:
        """The rank of the design, less one for a constant. No group's effect counts."""
        return self._estimate.df_model

    @property
    def df_resid(self) -> int:
        """The number of rows less the rank, with absorbed effects in it.

        Random effects take none. A fit with them has its tests' df in `table`.
        """
        return self._estimate.df_resid

    @property
    def ssr(self) -> float:
        """The weighted sum of squared residuals.

        With random effects it is the generalised one, r'V⁻¹r, which adds their penalty. For a
        resistant fit it is df_resid times the square of its scale, `sigma`.
        """
        return self._estimate.ssr

    @property
    def sigma(self) -> float:
        """The residual sd: √(ssr / df_resid), or √(ssr / nobs) for random effects by ML."""
        return self._estimate.sigma

    @property
    def sigma_mle(self) -> float:
        """√(ssr / nobs), the maximum-likelihood estimate."""
        if self._estimate.description.resistance:
            raise ProbregError("A resistant fit has no likelihood, and so no sigma_mle. Use sigma.")
        if self._estimate.description.criterion == "REML":
            raise ProbregError(
                "sigma_mle needs the groups' variances by ML, and these are by REML. Use sigma, "
                f"or fit with {option('reml', False)}."
            )
        return float(np.sqrt(self.ssr / self.nobs))

    @property
    def rsquared(self) -> float:
        """The weighted R², which is uncentred if the model has no constant.

        Absorbed effects count as part of the fit. With random effects it is Nakagawa and
        Schielzeth's marginal R², of the fixed terms alone. A resistant fit's is Renaud and
        Victoria-Feser's, under its `row_weights`.
        """
        return self._estimate.rsquared

    @property
    def rsquared_adj(self) -> float:
        """R² adjusted for the number of columns and absorbed effects."""
        return self._figure(Feature.RSQUARED_ADJ, "rsquared_adj")

    @property
    def rsquared_unweighted(self) -> float:
        """R² with every row counted alike, so that a weighted fit can be set beside OLS.

        It is that of `fittedvalues`, so any groups' effects count as part of the fit.
        """
        return self._state.facts.unweighted.rsquared

    @property
    def rmse(self) -> float:
        """The root mean square of the unweighted residuals, in the response's units."""
        return self._state.facts.unweighted.rmse

    @property
    def overall_test(self) -> Test:
        """The test that all slopes are zero. If it cannot be computed, its `reason` says why."""
        return Test.of(self._state.overall_test)

    @property
    def fvalue(self) -> float:
        """The F statistic of `overall_test`."""
        return self.overall_test.statistic

    @property
    def f_pvalue(self) -> float:
        """The p-value of `overall_test`."""
        return self.overall_test.p_value

    @property
    def llf(self) -> float:
        """The maximum of the ordinary log-likelihood, even under REML; NaN if it has none."""
        return self._estimate.llf

    @property
    def aic(self) -> float:
        """Akaike's criterion. The overall scale does not count as a parameter.

        A variance model's slopes do, as do absorbed effects, and random ones' (co)variances.
        """
        return self._estimate.aic

    @property
    def bic(self) -> float:
        """Schwarz's criterion, with parameters counted as for `aic`."""
        return self._estimate.bic

    @property
    def solver(self) -> str:
        """The route that solved the problem, such as "normal" or "qr, refined"."""
        return self._estimate.solver

    @property
    def condition_number(self) -> float:
        """That of the design, with its columns centred and scaled to one length."""
        return self._estimate.coordinates.condition_number
