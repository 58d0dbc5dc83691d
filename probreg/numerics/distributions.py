"""Tail probabilities from `scipy.special`; `scipy.stats` would double the import time."""

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.errors import ProbregError, is_number
from probreg.numerics.arrays import Array
from probreg.spelling import as_given

_NODES = 40


def check_alpha(alpha: float) -> None:
    if not is_number(alpha) or not 0 < alpha < 1:
        raise ProbregError(
            f"{as_given('alpha', alpha)} must be between 0 and 1. Use 0.05 for 95% intervals."
        )


def t_critical(alpha: float, df: Array | float) -> Array:
    """Give the half-width of a two-sided interval, in standard errors. df may be infinite."""
    check_alpha(alpha)
    if np.size(df) <= 4 * _NODES:
        return -scipy.special.stdtrit(df, alpha / 2)
    # Quantiles are slow, and the log of one is so smooth in 1/df that a polynomial has 12 digits.
    inverse = 1 / np.asarray(df)
    if np.isnan(inverse).all():
        return inverse
    low, high = np.nanmin(inverse), np.nanmax(inverse)
    if not high - low > 1e-12:
        return t_critical(alpha, 1 / high if high else np.inf) + 0 * inverse
    degree = _NODES if high > 0.01 else 5
    fitted = np.polynomial.Chebyshev.interpolate(
        lambda nodes: np.log(t_critical(alpha, 1 / nodes)), degree, [low, high]
    )
    return np.exp(fitted(inverse))


def t_log_density(squares: Array, nu: Array | float) -> Array:
    """Give the log-density of standard Student-t errors, from their squares."""
    return (
        -scipy.special.betaln(0.5, nu / 2) - np.log(nu) / 2 - (nu + 1) / 2 * np.log1p(squares / nu)
    )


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
