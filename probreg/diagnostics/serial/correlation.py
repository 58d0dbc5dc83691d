"""Whether residuals follow those before them: Durbin-Watson, Ljung-Box and Breusch-Godfrey.

Residuals are correlated even if the errors are not: by -1/(T - 1) under unit dummies. That fades
in a long series, but adds up over a panel's units, so there, and wherever there are groups, each
test is centred on it.
"""

from dataclasses import dataclass

import numpy as np

from probreg.design.ordering import Order
from probreg.diagnostics.auxiliary import Auxiliary
from probreg.diagnostics.serial import durbin_watson
from probreg.diagnostics.serial.lag_sums import LagSums, PanelSums, RunningSums, group_hat_sum
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array
from probreg.numerics.significance import Significance, chi2_test
from probreg.spelling import option

SERIAL_CHECKS = ("durbin_watson", "ljung_box", "breusch_godfrey")
MOST_LAGS = 10
ROWS_PER_LAG = 5  # of a series, or of a panel's average unit or level
MOST_GROUPED_ROWS = 20_000_000  # the tables of neighbouring levels may grow with the rows


@dataclass(frozen=True)
class SerialTests:
    """The tests by name, and the correlation of neighbours."""

    tests: dict[str, Significance]
    autocorrelation: float = np.nan

    @classmethod
    def not_run(cls, reason: str) -> "SerialTests":
        return cls({name: Significance(name, reason=reason) for name in SERIAL_CHECKS})


@dataclass(frozen=True, eq=False)
class _Correlations:
    """What the tests need, for each lag from 1."""

    pairs: Array  # their number
    observed: Array
    expected: Array  # under the null, as far as the tests allow for it
    d: float  # Durbin and Watson's
    null: durbin_watson.Null | None = None

    @property
    def centred(self) -> Array:
        return self.observed - self.expected


def obstacle(estimate: Estimate) -> str:
    """Say why the groups keep the serial checks from running, if they do."""
    if not (groups := estimate.groups):
        return ""
    if groups.absorption and not groups.absorption.is_inverse_exact:
        return "the absorbed levels are too many for exact leverages"
    if estimate.row_counts.used > MOST_GROUPED_ROWS:
        return "the rows are too many to pair across groups"
    if estimate.is_scale_known and groups.roots and not estimate.recipe.timing:
        return f"studies have no order without {option('time')}"
    return ""


def lags_for(order: Order) -> int:
    recipe = order.rows.recipe
    if recipe.groupings and not recipe.timing:
        return 1
    units = 1 if order.lengths is None else len(order.lengths)
    units = max([units, *(len(grouping.levels) for grouping in recipe.groupings)])
    return max(min(MOST_LAGS, order.rows.row_counts.used // units // ROWS_PER_LAG), 1)


def serial_tests(
    estimate: Estimate, order: Order, running: RunningSums, kurtosis: float
) -> SerialTests:
    n = estimate.nobs
    sums = running.finished()
    if sums.panel is None:
        correlations = _of_series(sums, running, n)
        autocorrelation = correlations.observed[0]
    else:
        lengths = np.array([n]) if order.lengths is None else order.lengths
        correlations = _of_panel(sums, sums.panel, lengths, estimate, kurtosis)
        if not correlations.pairs[0]:
            return SerialTests.not_run("no unit has two rows")
        if lengths.max() == 2 and np.isclose(correlations.expected[0], -0.5):
            return SerialTests.not_run("a unit's dummy makes its two residuals opposite")
        autocorrelation = correlations.centred[0] * n / correlations.pairs[0]

    lags = running.lags
    timing = estimate.recipe.timing
    ordering = f"rows by {timing.name}" if timing else "rows in order"
    hypothesis = f"autocorrelation up to lag {lags}, {ordering}"
    p_value = durbin_watson.p_value(correlations.d, estimate, order, correlations.null)
    ljung_box = n * (n + 2) * (np.square(correlations.centred) / correlations.pairs).sum()
    ljung_box /= correlations.null.inflation if correlations.null else 1
    tests = (
        Significance(
            f"against positive autocorrelation, {ordering}", correlations.d, np.nan, p_value
        ),
        chi2_test(hypothesis, ljung_box, lags),
        _breusch_godfrey(hypothesis, estimate, sums, correlations.expected),
    )
    return SerialTests(dict(zip(SERIAL_CHECKS, tests, strict=True)), autocorrelation)


def _of_series(sums: LagSums, running: RunningSums, n: int) -> _Correlations:
    """Correlate about the mean, which is not zero under weights or without a constant."""
    first_residuals = running.head.e
    squares = sums.gram[0, 0]
    products = sums.gram[0, 1:]
    pairs = n - np.arange(1, running.lags + 1)
    mean = sums.totals[0] / n
    paired_totals = sums.totals[1:] + sums.totals[0] - np.cumsum(first_residuals)
    centred = products - mean * paired_totals + pairs * mean**2
    d = (squares - first_residuals[0] ** 2 + sums.gram[1, 1] - 2 * products[0]) / squares
    observed = centred / max(squares - n * mean**2, 1e-300)
    return _Correlations(pairs, observed, np.zeros(running.lags), d)


def _of_panel(
    sums: LagSums, panel: PanelSums, lengths: Array, estimate: Estimate, kurtosis: float
) -> _Correlations:
    squares = sums.gram[0, 0]
    products = sums.gram[0, 1:]
    pairs = np.array([np.maximum(lengths - lag, 0).sum() for lag in range(1, len(sums.gram))])
    # E[e(t)·e(s)] = -σ²·H(t, s), and E[e'e] = σ²·Σ(1 - h).
    n = estimate.nobs
    hat_sums = panel.hat_sums
    df = n - panel.all_leverage
    inflation = 1.0
    from_tails = 0.0
    if groups := estimate.groups:
        hat_sums = hat_sums + [group_hat_sum(groups.system, table) for table in panel.group_tables]
        # Pairs that cross levels are correlated with other pairs of the same two levels. At most,
        # as in a panel sorted by time, that adds h / (1 - h), for the leverage that is not shared.
        unshared = panel.all_leverage - estimate.rank - hat_sums[0] * n / max(pairs[0], 1)
        inflation += max(unshared, 0) / df
        # A unit's ends count less in d, so d also compares squares, which heavy tails make noisy.
        errors_excess_kurtosis = max(kurtosis - 3, 0) * (n / df) ** 2
        from_tails = errors_excess_kurtosis * len(lengths) / (2 * n)
    mean_d = (2 * pairs[0] - panel.leverage + 2 * hat_sums[0]) / df
    d = (panel.squares - 2 * products[0]) / squares
    null = durbin_watson.Null(mean_d, inflation + from_tails)
    return _Correlations(pairs, products / squares, -hat_sums / df, d, null)


def _breusch_godfrey(
    hypothesis: str, estimate: Estimate, sums: LagSums, expected: Array
) -> Significance:
    """Give n·R² of e on the model's columns, a constant and e's lags, as statsmodels does."""
    n = estimate.nobs
    lags = len(expected)
    if estimate.groups:
        return Significance(
            hypothesis, reason="the groups' effects would have to be fitted to each lag"
        )
    if estimate.df_resid <= lags + 1:
        return Significance(hypothesis, reason="there are too few rows")
    # The columns are ones, the lags from the last, and e.
    totals = sums.totals[::-1]
    gram = np.block([[n, totals], [totals[:, None], sums.gram[::-1, ::-1]]])
    with_q = estimate.whitener.whitened_sums(np.column_stack([sums.q_totals, sums.with_q[:, ::-1]]))
    gram -= with_q.T @ with_q
    gram[1:-1, -1] -= expected[::-1] * sums.gram[0, 0]
    auxiliary = Auxiliary(gram, np.full(len(gram), float(n)))
    unexplained = auxiliary.total - auxiliary.explained(range(lags + 1))[0]
    about_mean = max(sums.gram[0, 0] - sums.totals[0] ** 2 / n, 1e-300)
    return chi2_test(hypothesis, n * max(1 - unexplained / about_mean, 0), lags)
