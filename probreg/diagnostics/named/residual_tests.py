"""The distribution and the order of the residuals, in one pass."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probreg.design.ordering import Order, in_order
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.diagnostics import sharing
from probreg.diagnostics.auxiliary import without_groups_share
from probreg.diagnostics.influence import largest_studentized, outlier_test
from probreg.diagnostics.serial.correlation import SerialTests, lags_for, obstacle, serial_tests
from probreg.diagnostics.serial.lag_sums import RunningSums
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array, weighted_sum
from probreg.numerics.block import Block
from probreg.numerics.significance import Significance, chi2_test


@dataclass(frozen=True)
class ResidualTests:
    """The tests by name, and the correlation of neighbouring residuals."""

    tests: dict[str, Significance]
    autocorrelation: float


class _ResidualSums(NamedTuple):
    powers: Array  # of the residuals, from 0 to 4
    pairs: tuple[sharing.PairSums, ...]
    running: RunningSums | None
    largest: list[float]  # each block's largest studentized residual


def residual_tests(estimate: Estimate, rows: Rows) -> ResidualTests:
    sigma = np.sqrt(estimate.variance)
    order = Order(rows, reason=why) if (why := obstacle(estimate)) else in_order(rows)
    lags = 0 if order.reason else lags_for(order)
    groups = sharing.Sharing.of(estimate)

    def summarise(batch: Batch) -> _ResidualSums:
        residuals = estimate.residuals(batch)
        e, counts = without_groups_share(residuals)
        e = e / sigma
        square = e * e
        ones = np.ones((1, batch.size))
        powers = weighted_sum(np.vstack([ones, e, square, square * e, square * square]), counts)
        running = RunningSums.of(residuals, residuals.e / sigma, lags) if lags else None
        pairs = groups.sums(batch, Block(ones), ones, counts)
        return _ResidualSums(powers, pairs, running, [largest_studentized(residuals)])

    sums = order.rows.total(summarise)
    n = sums.powers[0]
    skewness, kurtosis = _skewness_and_kurtosis(sums.powers)
    # Correlations add Σρ⁴ to the kurtosis' variance (Lomnicki 1961), which Σρ² bounds.
    inflation = 1 + sum(sharing.over_pairs(pairs).item() for pairs in sums.pairs) / n
    jarque_bera = n / 6 * (skewness**2 + (kurtosis - 3) ** 2 / 4 / inflation)
    tests = {
        "jarque_bera": chi2_test("normal errors", jarque_bera, 2),
        "outliers": outlier_test(estimate, max(sums.largest)),
    }
    serial = (
        serial_tests(estimate, order, sums.running, kurtosis)
        if sums.running
        else SerialTests.not_run(order.reason)
    )
    return ResidualTests(tests | serial.tests, serial.autocorrelation)


def _skewness_and_kurtosis(powers: Array) -> tuple[float, float]:
    mean, second, third, fourth = powers[1:] / powers[0]
    variance = max(second - mean**2, 1e-300)
    central_third = third - 3 * mean * second + 2 * mean**3
    central_fourth = fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4
    return central_third / variance / np.sqrt(variance), central_fourth / variance / variance
