"""Tail probabilities from `scipy.special`; `scipy.stats` would double the import time."""

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.errors import ProbregError, is_number
from probreg.numerics.arrays import Array


def check_alpha(alpha: float) -> None:
    if not is_number(alpha) or not 0 < alpha < 1:
        raise ProbregError(f"alpha={alpha!r} must be between 0 and 1. Use 0.05 for 95% intervals.")


def t_critical(alpha: float, df: Array | float) -> Array:
    """Give the half-width of a two-sided interval, in standard errors. df may be infinite."""
    check_alpha(alpha)
    return -scipy.special.stdtrit(df, alpha / 2)


def t_p_value(statistic: Array | float, df: Array | float) -> Array:
    return 2 * scipy.special.stdtr(df, -np.abs(statistic))


def f_p_value(statistic: float, df: float, df_denom: float) -> float:
    if np.isinf(df_denom):
        return chi2_p_value(statistic * df, df)
    return float(scipy.special.fdtrc(df, df_denom, statistic))


def chi2_p_value(statistic: float, df: float) -> float:
    return float(scipy.special.chdtrc(df, max(statistic, 0.0)))


def chi2_score(statistic: float, df: float) -> float:
    """Put a χ² on the normal scale (Wilson and Hilferty), to rank p-values that underflow."""
    variance = 2 / (9 * df)
    return float(((statistic / df) ** (1 / 3) - 1 + variance) / np.sqrt(variance))
