"""Contrasts under a covariance, as a table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.design.coding.design import Label
from probreg.inference.aliasing import NOT_IDENTIFIED
from probreg.inference.contrasts import Contrasts
from probreg.inference.covariances.covariance import Covariance
from probreg.numerics.arrays import Array
from probreg.numerics.distributions import t_critical, t_p_value

LEAST_DF = "A saved model has no rows, so these take the least df involved."
NO_VARIANCE = "its estimated variance comes out zero or negative"
NO_DF = "no residual df are left to estimate the errors from"


class Tabulated(NamedTuple):
    """A table of estimates, and what each of its rows is."""

    frame: pd.DataFrame
    labels: Sequence[Label]


class Intervals(NamedTuple):
    """Estimates with their standard errors and df."""

    estimates: Array
    std_errors: Array
    df: Array | float

    @property
    def statistics(self) -> Array:
        """The t statistics, which are NaN where a perfect fit leaves nothing to divide by."""
        nothing = np.full(len(self.estimates), np.nan)
        return np.divide(self.estimates, self.std_errors, out=nothing, where=self.std_errors > 0)

    @property
    def p_values(self) -> Array:
        return t_p_value(self.statistics, self.df)

    def margins(self, alpha: float) -> Array:
        return t_critical(alpha, self.df) * self.std_errors

    def frame(self, index: pd.Index, alpha: float) -> pd.DataFrame:
        margins = self.margins(alpha)
        columns = {
            "estimate": self.estimates,
            "std_error": self.std_errors,
            "statistic": self.statistics,
            "df": np.where(np.isnan(self.std_errors), np.nan, self.df),
            "p_value": self.p_values,
            "lower": self.estimates - margins,
            "upper": self.estimates + margins,
        }
        return pd.DataFrame(np.array(list(columns.values())).T, index, list(columns))


def reasons_for(
    contrasts: Contrasts, covariance: Covariance, std_errors: Array, index: pd.Index
) -> dict[object, str]:
    """Say why some rows have no estimate, or no error."""
    reasons = {}
    if len(lacking := np.flatnonzero(np.isnan(std_errors))):
        is_blind = covariance.is_blind_to(contrasts)
        otherwise = NO_VARIANCE if covariance.estimate.df_scale else NO_DF
        for row in lacking.tolist():
            reasons[row] = covariance.blind_reason if is_blind[row] else otherwise
    reasons |= dict.fromkeys(contrasts.unidentified, NOT_IDENTIFIED)
    reasons |= contrasts.reasons
    return {index[row]: reasons[row] for row in sorted(reasons)}


def coefficients(
    covariance: Covariance, alpha: float = 0.05, standardized: bool = False
) -> Tabulated:
    """Tabulate the coefficients; if `standardized`, the slopes in sds for each sd."""
    estimate = covariance.estimate
    contrasts = Contrasts.of_coefficients(estimate)
    labels = contrasts.labels
    index = pd.Index(estimate.names, name="term")
    frame = Intervals(contrasts.estimates, covariance.standard_errors, covariance.df).frame(
        index, alpha
    )
    frame.attrs["reasons"] = reasons_for(contrasts, covariance, covariance.standard_errors, index)
    if standardized:
        located = ["estimate", "std_error", "lower", "upper"]
        ratios = estimate.sds / (estimate.sd_response or np.nan)
        frame[located] = frame[located].mul(ratios, axis=0)
        frame = frame.drop(index="Intercept", errors="ignore")
        labels = [label for label in labels if label.name != "Intercept"]
    return Tabulated(frame, labels)
