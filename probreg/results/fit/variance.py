"""A variance model, as users hold it."""

from dataclasses import dataclass

import pandas as pd

from probreg.estimators.variance.fitting import VarianceEstimate
from probreg.report.formats.document import Document, Shown
from probreg.report.summaries.fit import variance_document, variance_table
from probreg.report.words.notes import equation
from probreg.results.fit.hypothesis import Test


@dataclass(frozen=True, eq=False, repr=False)
class VarianceModel(Shown):
    """A fitted model of the log-variance, log σᵢ² = zᵢ'γ.

    For `variance="mean"`, z holds log(fitted²), whose coefficient is the power δ in
    σᵢ ∝ |fitted|^δ. γ is estimated by REML unless the fit has `reml=False`. Its errors and the test
    allow for the kurtosis of the residuals.

    Examples
    --------
    >>> import probreg
    >>> fit = probreg.fit("foodexp ~ income", "examples/data/engel.csv", variance="~ log(income)")
    >>> fit.variance_model.params.round(2).to_dict()
    {'Intercept': -7.39, 'log(income)': 2.37}
    """

    _variance: VarianceEstimate

    @property
    def formula(self) -> str:
        """What to pass as `variance=` to fit this model."""
        return self._variance.formula

    @property
    def equation(self) -> str:
        """The model in words."""
        return equation(self._variance)

    @property
    def params(self) -> pd.Series:
        """The coefficients γ."""
        return pd.Series(self._variance.gamma, self._variance.names, copy=True)

    @property
    def bse(self) -> pd.Series:
        """Their standard errors."""
        return pd.Series(self._variance.std_errors, self._variance.names, copy=True)

    @property
    def test(self) -> Test:
        """The likelihood-ratio test against constant variance, from the ordinary likelihood."""
        return Test.of(self._variance.test)

    @property
    def kurtosis(self) -> float:
        """That of the standardised residuals; 3 for normal errors."""
        return self._variance.kurtosis

    def table(self, alpha: float = 0.05) -> pd.DataFrame:
        """Give γ by term, with normal tests and intervals."""
        return variance_table(self._variance, alpha)

    def _document(self) -> Document:
        return variance_document(self._variance)
