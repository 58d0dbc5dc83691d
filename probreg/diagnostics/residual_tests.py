"""The distribution and the order of the residuals: Jarque-Bera, Durbin-Watson and Ljung-Box."""

from dataclasses import dataclass

import numpy as np
import scipy

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array, weighted_sum
from probreg.numerics.distributions import chi2_p_value
from probreg.numerics.significance import Test, chi2_test
from probreg.numerics.sums import Serial

EXACT_ROWS = 100  # below this the Durbin-Watson p-value is exact, as in R's lmtest
GATHERED_CELLS = 500_000  # up to this its mean and variance are


@dataclass(frozen=True)
class ResidualTests:
    """The tests, with the sizes behind them."""

    tests: dict[str, Test]
    skewness: float
    kurtosis: float
    autocorrelation: float


def _lagged(rows: Array, lags: int) -> Array:
    """Sum e(t)·e(t + lag) for each lag from 0."""
    e = rows[0]
    return np.array([e[lag:] @ e[: max(len(e) - lag, 0)] for lag in range(lags + 1)])


def residual_tests(estimate: Estimate, rows: Rows) -> ResidualTests:
    n = estimate.nobs
    sigma = np.sqrt(estimate.variance)
    lags = max(min(10, n // 5), 1)

    def summarise(batch: Batch) -> tuple[Array, Serial]:
        residuals = estimate.residuals(batch)
        e = residuals.e / sigma
        square = e * e
        return weighted_sum(
            np.array([e, square, square * e, square * square]), residuals.counts
        ), Serial.of(_lagged, e[None], lags)

    powers, serial = rows.total(summarise)
    mean, second, third, fourth = powers / n
    variance = max(second - mean**2, 1e-300)
    skewness = (third - 3 * mean * second + 2 * mean**3) / variance / np.sqrt(variance)
    kurtosis = (
        (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance / variance
    )
    statistic = n / 6 * (skewness**2 + (kurtosis - 3) ** 2 / 4)
    tests = {"jarque_bera": chi2_test("normal errors", statistic, 2)}
    names = (
        "against positive autocorrelation, rows in order",
        f"autocorrelation up to lag {lags}, rows in order",
    )
    if estimate.recipe.weight_type == "frequency":
        one, other = (
            Test(name, reason="rows with frequency weights have no order") for name in names
        )
        return ResidualTests(
            tests | {"durbin_watson": one, "ljung_box": other}, skewness, kurtosis, np.nan
        )

    head = serial.head[0]
    tail = serial.tail[0][::-1]
    sums = serial.total
    d = (2 * sums[0] - head[0] ** 2 - tail[0] ** 2 - 2 * sums[1]) / sums[0]
    steps = np.arange(1, lags + 1)
    centred = sums[1:] - mean * (2 * n * mean - np.cumsum(head + tail)) + (n - steps) * mean**2
    correlations = centred / (n * variance)
    q = n * (n + 2) * (correlations**2 / (n - steps)).sum()
    tests["durbin_watson"] = Test(names[0], d, np.nan, _durbin_watson_p_value(estimate, rows, d))
    tests["ljung_box"] = Test(names[1], q, lags, chi2_p_value(q, lags))
    return ResidualTests(tests, skewness, kurtosis, correlations[0])


def _durbin_watson_p_value(estimate: Estimate, rows: Rows, d: float) -> float:
    n = estimate.nobs
    df = estimate.df_resid
    if n * estimate.rank > GATHERED_CELLS:
        return float(scipy.special.ndtr((d - 2) * np.sqrt(n) / 2))
    q = rows.gather(lambda batch: estimate.residuals(batch).whitened())
    if n < EXACT_ROWS:
        # P(Σ (λ - d)·χ²₁ ≤ 0) by Imhof's (1961) integral, over log u, where it decays both ways.
        weights = scipy.linalg.svdvals(np.diff(scipy.linalg.null_space(q), axis=0)) ** 2
        terms = np.exp(np.arange(-32, 32, 0.04))[:, None] * (
            np.pad(weights, (0, df - len(weights))) - d
        )
        waves = np.sin(np.arctan(terms).sum(axis=1) / 2) * np.exp(
            -np.log1p(terms**2).sum(axis=1) / 4
        )
        return float(np.clip(0.5 - 0.04 * waves.sum() / np.pi, 0, 1))
    steps = np.diff(q)  # Durbin and Watson (1971), section 3
    inner = steps @ steps.T
    mean = (2 * (n - 1) - inner.trace()) / df
    square = (
        2 * (3 * n - 4)
        - 2 * np.square(np.diff(steps, prepend=0, append=0)).sum()
        + np.square(inner).sum()
    )
    return float(
        scipy.special.ndtr((d - mean) / np.sqrt(2 * (square - df * mean**2) / (df * (df + 2))))
    )
