"""The members of a fit that concern the parameters of its errors."""

from dataclasses import dataclass

import pandas as pd

from probreg.inference.error_tables import error_covariance, error_table
from probreg.results.fit.statistics import FitStatistics


@dataclass(frozen=True, eq=False, repr=False)
class ErrorStatistics(FitStatistics):
    """The part of `Fit` that reports variances and correlations."""

    def error_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """Give the parameters of the errors, each with an interval.

        They are `sigma`, `rho`, the random effects' `sd(g)`, `cor(g, Intercept, x)` and `icc`, the
        sds and correlations of unstructured errors, and a variance model's slopes. The intervals
        of `rho` and of random effects are profile likelihood ones, so they hold near zero too. All
        but those of the slopes assume normal errors.

        Examples
        --------
        >>> import probreg
        >>> mixed = probreg.fit("invest ~ value + (1 | firm)", "examples/data/grunfeld.csv")
        >>> mixed.error_table().round(2)
                  estimate  std_error  lower   upper
        term
        sd(firm)     81.08      21.43  50.67  144.75
        sigma        82.65       4.07  75.27   91.31
        icc           0.49       0.14   0.27    0.76
        """
        state = self._state
        is_sample = self._estimate.recipe.has_sampling_weights
        return error_table(state.error_intervals(alpha), state.variance, alpha, is_sample)

    def error_cov(self) -> pd.DataFrame:
        """Give the residual covariance by time, under ``correlation="unstructured"``.

        With weights, it is that of rows with a weight of 1.

        Examples
        --------
        >>> import probreg
        >>> trial = probreg.fit(
        ...     "score ~ baseline + arm * C(week)", "examples/data/visits.csv",
        ...     correlation="unstructured", time="week", panel="patient",
        ... )
        >>> trial.error_cov().loc[12].round(1).to_dict()
        {2: 7.3, 4: 7.6, 8: 13.6, 12: 23.4}
        """
        return error_covariance(self._estimate)
