"""The distribution and the order of the residuals, in one pass."""

from dataclasses import dataclass

import numpy as np

from probreg.design.ordering import in_order
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.diagnostics.lag_sums import RunningSums
from probreg.diagnostics.serial import SerialTests, lags_for, serial_tests
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array, weighted_sum
from probreg.numerics.significance import Test, chi2_test


@dataclass(frozen=True)
class ResidualTests:
    """The tests, with the sizes behind them."""

    tests: dict[str, Test]
    skewness: float
    kurtosis: float
    autocorrelation: float


def residual_tests(estimate: Estimate, rows: Rows) -> ResidualTests:
    n = estimate.nobs
    sigma = np.sqrt(estimate.variance)
    order = in_order(rows)
    lags = 0 if order.reason else lags_for(order)

    def summarise(batch: Batch) -> tuple[Array, RunningSums | None]:
        residuals = estimate.residuals(batch)
        e = residuals.e / sigma
        square = e * e
        powers = weighted_sum(np.array([e, square, square * e, square * square]), residuals.counts)
        return powers, RunningSums.of(residuals, e, lags) if lags else None

    powers, running = order.rows.total(summarise)
    mean, second, third, fourth = powers / n
    variance = max(second - mean**2, 1e-300)
    skewness = (third - 3 * mean * second + 2 * mean**3) / variance / np.sqrt(variance)
    kurtosis = (
        (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance / variance
    )
    statistic = n / 6 * (skewness**2 + (kurtosis - 3) ** 2 / 4)
    tests = {"jarque_bera": chi2_test("normal errors", statistic, 2)}
    serial = (
        serial_tests(estimate, order, running) if running else SerialTests.not_run(order.reason)
    )
    return ResidualTests(tests | serial.tests, skewness, kurtosis, serial.autocorrelation)
