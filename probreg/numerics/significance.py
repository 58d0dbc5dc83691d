"""The outcome of a hypothesis test."""

from dataclasses import dataclass

import numpy as np

from probreg.numerics.arrays import Array
from probreg.numerics.distributions import chi2_p_value


@dataclass(frozen=True)
class Significance:
    """F on `df` and `df_denom` degrees of freedom, or χ² on `df` alone.

    A test that cannot be computed holds NaN, and `reason` says why.
    """

    __test__ = False  # not for pytest to collect

    hypothesis: str
    statistic: float = np.nan
    df: float = np.nan
    p_value: float = np.nan
    df_denom: float = np.nan
    reason: str = ""
    is_df_bound: bool = False  # whether `df_denom` is only the least of the coefficients involved
    method: str = ""  # where the statistic alone does not tell it


def chi2_test(hypothesis: str, statistic: float, df: int) -> Significance:
    return Significance(hypothesis, float(statistic), df, chi2_p_value(statistic, df))


def holm(p_values: Array) -> Array:
    """Adjust p-values for their number, by Holm's (1979) step-down method."""
    order = np.argsort(p_values, kind="stable")
    steps = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(steps, 1)[np.argsort(order)]


def fdr(p_values: Array) -> Array:
    """Adjust p-values for the false discovery rate, by Benjamini and Hochberg (1995)."""
    order = np.argsort(-p_values, kind="stable")
    steps = np.minimum.accumulate(p_values[order] * len(order) / np.arange(len(order), 0, -1))
    return steps[np.argsort(order)]
