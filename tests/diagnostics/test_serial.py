"""The serial checks: their order, their values, and their level on panels."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import signal, stats
from statsmodels.stats.diagnostic import acorr_breusch_godfrey

import probreg
from probreg.design.preparing.prepare import prepare
from probreg.diagnostics.named.residual_tests import residual_tests
from probreg.estimators.least_squares import least_squares
from probreg.spec import Spec

SERIAL = ["durbin_watson", "ljung_box", "breusch_godfrey"]
TIMED = {"time": "t", "panel": "unit"}
BURN_IN = 20


def simulated(rng, units, periods, rho=0.0, unit_sd=0.0):
    noise = rng.normal(size=(2, units, BURN_IN + periods))
    x = signal.lfilter([1], [1, -0.5], noise[0])[:, BURN_IN:]
    errors = signal.lfilter([1], [1, -rho], noise[1])[:, BURN_IN:]
    y = x + errors + unit_sd * rng.normal(size=(units, 1))
    unit, t = np.divmod(np.arange(units * periods), periods)
    return pd.DataFrame({"y": y.ravel(), "x": x.ravel(), "unit": unit, "t": t})


def checks(formula, data, **options):
    return probreg.fit(formula, data, **options).diagnose().table.loc[SERIAL]


def figures(table):
    return table[["statistic", "df", "p_value"]]


@pytest.fixture
def series():
    rng = np.random.default_rng(0)
    data = simulated(rng, 1, 150, rho=0.2)
    return data.assign(w=rng.uniform(1, 4, 150), g=rng.choice(list("abcdefghijklmnopqrst"), 150))


@pytest.mark.filterwarnings("ignore:acorr_breusch_godfrey")
@pytest.mark.parametrize("rows", [3, 16, 1000])
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ 0 + x", "y ~ x + g"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_breusch_godfrey_is_that_of_statsmodels(series, block_rows, rows, formula, weights):
    model = sm.WLS.from_formula(formula, series, weights=series["w"] if weights else 1.0)
    expected = acorr_breusch_godfrey(sm.OLS(model.wendog, model.wexog).fit(), 10)[:2]
    block_rows(rows)
    ours = checks(formula, series, weights=weights).loc["breusch_godfrey"]
    assert_allclose([ours["statistic"], ours["p_value"]], expected)


@pytest.mark.parametrize("rows", [40, 150])
@pytest.mark.parametrize("is_dask", [False, True])
def test_shuffled_rows_with_a_time_are_the_sorted_ones(series, rows, is_dask):
    data = series[:rows].drop([7, 8])
    expected = checks("y ~ x + g", data, weights="w")
    shuffled = data.sample(frac=1, random_state=0)
    source = dd.from_pandas(shuffled, 3, sort=False) if is_dask else shuffled
    table = checks("y ~ x + g", source, weights="w", time="t")
    assert_allclose(figures(table), figures(expected))
    assert table["note"].str.endswith("rows by t").all()
    assert expected["note"].str.endswith("rows in order").all()


def by_matrices(formula, data, lags):
    """Compute a sorted panel's checks from the n × n matrices."""
    fit = sm.OLS.from_formula(formula, data).fit()
    x = fit.model.exog
    e = fit.resid.to_numpy()
    n = len(e)
    df = fit.df_resid
    m = np.eye(n) - x @ np.linalg.pinv(x)
    same = np.equal.outer(*[data["unit"].to_numpy()] * 2)
    shifts = [np.eye(n, k=-lag) * same for lag in range(1, lags + 1)]
    gaps = np.array([e @ a @ e / fit.ssr - np.trace(m @ a) / df for a in shifts])
    z = np.array([a @ e for a in shifts])
    steps = np.diag(shifts[0].sum(axis=1)) - shifts[0]
    form = m @ steps.T @ steps
    mean = np.trace(form) / df
    sd = np.sqrt(2 * (np.trace(form @ form) - df * mean**2) / (df * (df + 2)))
    d = np.square(steps @ e).sum() / fit.ssr
    ljung_box = n * (n + 2) * (gaps**2 / [a.sum() for a in shifts]).sum()
    breusch_godfrey = n * fit.ssr * gaps @ np.linalg.solve(z @ m @ z.T, gaps)
    return [d, ljung_box, breusch_godfrey], stats.norm.cdf(d, mean, sd)


@pytest.mark.parametrize("rows", [2, 23, 1000])
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + C(unit)"])
def test_pairs_stay_within_the_units_of_a_ragged_panel(block_rows, formula, rows):
    shuffled = simulated(np.random.default_rng(1), 20, 20).sample(frac=0.8, random_state=0)
    statistics, p_value = by_matrices(formula, shuffled.sort_index(), lags=3)
    block_rows(rows)
    table = checks(formula, shuffled, **TIMED)
    assert_allclose(table["statistic"], statistics)
    assert_allclose(table.loc["durbin_watson", "p_value"], p_value)
    assert table["note"].str.endswith("rows by t within unit").all()


def test_durbin_watson_allows_for_heavy_tails_in_short_units():
    """A form e'Ae has the variance 2·tr(A²) + κ·ΣA(i, i)², for errors of excess kurtosis κ."""
    units = 2000
    rng = np.random.default_rng(0)
    unit, t = np.divmod(np.arange(3 * units), 3)
    errors = rng.choice([-1.0, 0.0, 1.0], len(t), p=[0.05, 0.9, 0.05])
    fit = probreg.fit("y ~ t | unit", {"y": t + errors, "t": t, "unit": unit}, **TIMED)
    test = residual_tests(fit._estimate, fit._state.rows).tests["durbin_watson"]

    steps = np.diff(np.eye(3), axis=0)
    mean = (4 * units - 1) / fit.df_resid  # each unit has the eigenvalues 1 and 3; t takes a 1
    form = steps.T @ steps - mean * (np.eye(3) - 1 / 3)
    of_unit = 2 * np.square(form).sum() + stats.kurtosis(errors) * np.square(form.diagonal()).sum()
    sd = np.sqrt(units * of_unit) / fit.df_resid
    assumed_sd = (test.statistic - mean) / stats.norm.ppf(test.p_value)
    assert sd <= assumed_sd < 1.1 * sd


@pytest.mark.parametrize(
    ("units", "periods", "formula", "cells"),
    [
        (1, 30, "y ~ x", 10**6),
        (15, 5, "y ~ x + C(unit)", 10**6),
        (50, 5, "y ~ x", 0),
        (50, 5, "y ~ x + C(unit)", 0),
        (50, 5, "y ~ x + C(unit)", 10**6),
    ],
)
@pytest.mark.slow
def test_level_and_power(monkeypatch, units, periods, formula, cells):
    monkeypatch.setattr("probreg.diagnostics.serial.durbin_watson.GATHERED_CELLS", cells)
    rng = np.random.default_rng(0)

    def rejections(rho):
        rows = prepare(Spec(formula, **TIMED), simulated(rng, units, periods, rho))
        tests = residual_tests(least_squares(rows), rows).tests
        return [tests[name].p_value < 0.05 for name in SERIAL]

    runs = 300
    most = stats.binom.ppf(0.999, runs, 0.05)
    assert (np.sum([rejections(0.0) for _ in range(runs)], axis=0) <= most).all()
    if units >= 50:
        assert (np.mean([rejections(0.5) for _ in range(40)], axis=0) > 0.8).all()


@pytest.mark.parametrize(
    ("periods", "formula", "options", "reason"),
    [
        (5, "y ~ x", {"time": "t"}, "repeated and there is no panel="),
        (5, "y ~ x", {"time": "t // 2", "panel": "unit"}, "repeated within a unit"),
        (1, "y ~ x", TIMED, "no unit has two rows"),
        (2, "y ~ x + C(unit)", TIMED, "opposite"),
    ],
)
def test_the_reason_that_they_are_not_run(periods, formula, options, reason):
    table = checks(formula, simulated(np.random.default_rng(0), 20, periods), **options)
    assert table["p_value"].isna().all()
    assert table["note"].str.contains(reason).all()


def test_too_many_rows_are_not_sorted(series, monkeypatch):
    monkeypatch.setattr("probreg.design.ordering.MOST_SORTED_CELLS", 100)
    table = checks("y ~ x", dd.from_pandas(series, 2), time="t")
    assert table["note"].str.contains("too many to sort").all()
