"""The numbers of a least-squares fit, under statsmodels' names."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from probreg.core.arrays import Array
from probreg.core.distributions import t_p_value
from probreg.diagnostics.evidence import Evidence
from probreg.inference.covariance import Covariance
from probreg.inference.estimate import Estimate, Residuals
from probreg.inference.records import Test, estimates_table, t_statistics
from probreg.inference.wald import overall


@dataclass(frozen=True, eq=False, repr=False)
class Figures:
    """The part of `Fit` that only reports. Each member gives a fresh copy."""

    _evidence: Evidence
    _covariance: Covariance

    @property
    def _estimate(self) -> Estimate:
        return self._evidence.estimate

    def _by_term(self, values: Array) -> pd.Series:
        return pd.Series(values, self._estimate.recipe.design.index.view(), copy=True)

    def _by_row(self, name: str) -> pd.Series:
        estimate, rows = self._estimate, self._evidence.rows
        values = rows.labelled(lambda batch: getattr(Residuals(estimate, batch), name))
        return values[0].rename(None)

    @cached_property
    def _errors(self) -> Array:
        return self._covariance.of_coefficients(self._estimate)

    @property
    def formula(self) -> str:
        """The formula, as it was given."""
        return self._estimate.recipe.formula

    @property
    def params(self) -> pd.Series:
        """The coefficients. An aliased column has NaN."""
        return self._by_term(self._estimate.params)

    @property
    def bse(self) -> pd.Series:
        """The standard errors, under this fit's covariance."""
        return self._by_term(self._errors)

    @property
    def tvalues(self) -> pd.Series:
        """Each coefficient over its standard error."""
        return self._by_term(t_statistics(self._estimate.params, self._errors))

    @property
    def pvalues(self) -> pd.Series:
        """The two-sided p-values."""
        return self._by_term(t_p_value(self.tvalues.to_numpy(), self._covariance.df))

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
        estimate, index = self._estimate, self._estimate.recipe.design.index.rename("term")
        table = estimates_table(index, estimate.params, self._errors, self._covariance.df, alpha)
        if standardized:
            sds, located = estimate.solution.sds, ["estimate", "std_error", "lower", "upper"]
            table[located] = table[located].mul(sds[:-1] / (sds[-1] or np.nan), axis=0)
            table = table.drop(index="Intercept", errors="ignore")
        return table

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Give the intervals' lower and upper ends, in columns 0 and 1 as statsmodels does."""
        return self.table(alpha)[["lower", "upper"]].set_axis([0, 1], axis=1).rename_axis(None)

    def cov_params(self) -> pd.DataFrame:
        """Give the covariance of the coefficients."""
        estimate, loadings = self._estimate, self._estimate.solution.loadings
        matrix = estimate.blanked(estimate.blanked(loadings @ self._covariance.times(loadings.T)).T)
        return pd.DataFrame((matrix + matrix.T) / 2, estimate.names, estimate.names)

    @property
    def cov_type(self) -> str:
        """The covariance that every test and interval of this fit uses."""
        return self._covariance.kind

    @property
    def aliased(self) -> list[str]:
        """The columns that earlier ones explain, which are not estimated."""
        return [self._estimate.names[at] for at in self._estimate.solution.aliased]

    @property
    def dropped(self) -> pd.Series:
        """The number of rows that lack a value, for each column that lacks any."""
        return pd.Series(self._estimate.census.missing, dtype=int)

    @property
    def resid(self) -> pd.Series:
        """The response less the fitted values."""
        return self._by_row("raw")

    @property
    def wresid(self) -> pd.Series:
        """The residuals times √w. Frequency weights do not scale them."""
        return self._by_row("e")

    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted means."""
        return self._by_row("fitted")

    @property
    def nobs(self) -> int:
        """The number of rows used, counting frequencies."""
        return self._estimate.nobs

    @property
    def df_model(self) -> int:
        """The rank of the design, less one for a constant."""
        return self._estimate.df_model

    @property
    def df_resid(self) -> int:
        """The number of rows less the rank."""
        return self._estimate.df_resid

    @property
    def ssr(self) -> float:
        """The weighted sum of squared residuals."""
        return self._estimate.ssr

    @property
    def sigma(self) -> float:
        """√(ssr / df_resid)."""
        return float(np.sqrt(self._estimate.variance))

    @property
    def sigma_mle(self) -> float:
        """√(ssr / nobs), the maximum-likelihood estimate."""
        return float(np.sqrt(self.ssr / self.nobs))

    @property
    def rsquared(self) -> float:
        """The weighted R², which is uncentred if the model has no constant."""
        return self._estimate.rsquared

    @property
    def rsquared_adj(self) -> float:
        """R² adjusted for the number of columns."""
        if not self.df_resid:
            return np.nan
        return 1 - (1 - self.rsquared) * (self.df_model + self.df_resid) / self.df_resid

    @property
    def rsquared_unweighted(self) -> float:
        """R² with every row counted alike, so that a weighted fit can be set beside OLS."""
        return self._evidence.unweighted[0]

    @property
    def rmse(self) -> float:
        """The root mean square of the unweighted residuals, in the response's units."""
        return self._evidence.unweighted[1]

    @cached_property
    def overall_test(self) -> Test:
        """The test that all slopes are zero. If it cannot be computed, its `reason` says why."""
        return overall(self._estimate, self._covariance)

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
        """The maximised log-likelihood."""
        return self._estimate.llf

    @property
    def aic(self) -> float:
        """Akaike's criterion. A variance model's slopes count; the overall scale does not."""
        return 2 * self._estimate.parameter_count - 2 * self.llf

    @property
    def bic(self) -> float:
        """Schwarz's criterion, with parameters counted as for `aic`."""
        return float(np.log(self.nobs) * self._estimate.parameter_count - 2 * self.llf)

    @property
    def solver(self) -> str:
        """The route that solved the problem, such as "normal" or "qr, refined"."""
        return self._estimate.solution.method

    @property
    def condition_number(self) -> float:
        """That of the design, with its columns centred and scaled to one length."""
        return self._estimate.solution.condition_number
