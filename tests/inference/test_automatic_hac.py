"""Automatic HAC, against its formulas in dense matrices, and however the seasons are written."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize, signal

import probreg

pytestmark = pytest.mark.filterwarnings("ignore:These .* times are")


def monthly(periods, rho, units=1, seed=0):
    random = np.random.default_rng(seed)
    g, t = np.indices((units, periods)).reshape(2, -1)
    shocks = random.normal(size=(2, units, periods)) + random.normal(size=(2, 1, periods))
    x, y = signal.lfilter([1], [1, -rho], shocks).reshape(2, -1)
    date = pd.date_range("2001-01-01", periods=periods, freq="MS")[t]
    columns = {"g": g, "t": t, "date": date, "m": t % 12, "step": 1.0 * (t > periods / 2)}
    dummies = {f"m{month}": 1.0 * (t % 12 == month) for month in range(1, 12)}
    return pd.DataFrame({"y": y, "x": x, "w": random.uniform(1, 3, len(t)), **columns, **dummies})


def reml(q, e):
    times = len(e)

    def deviance(rho):
        root = linalg.cholesky(linalg.toeplitz(rho ** np.arange(times)), lower=True)
        r = np.linalg.qr(linalg.solve_triangular(root, np.c_[q, e], lower=True))[1]
        logs = np.log(np.abs(r.diagonal()))
        return np.log(root.diagonal()).sum() + logs[:-1].sum() + (times - q.shape[1]) * logs[-1]

    most = min(0.97, 1 - 3 / times)
    return optimize.minimize_scalar(deviance, bounds=(-most, most), options={"xatol": 1e-10}).x


def kernel_of(times):
    lags = int(4 * (times / 100) ** (2 / 9))
    return lags, linalg.toeplitz(np.maximum(1 - np.arange(times) / (lags + 1), 0))


def sum_df(kernel):
    return len(kernel) / (2 * np.square(kernel[0]).sum())


@pytest.mark.parametrize(("times", "rho"), [(100, 0.8), (100, 0), (60, -0.6), (12, 1), (150, 1)])
@pytest.mark.parametrize("time", [None, "t"])
def test_one_series(times, rho, time):
    data = monthly(times, rho)
    q, r = np.linalg.qr(np.c_[np.ones(times), data.x, data.t])
    hat = q @ q.T
    e = (data.y - hat @ data.y).to_numpy() / np.sqrt(1 - hat.diagonal())
    rho = reml(q, e)
    _, kernel = kernel_of(times)
    whitening = np.eye(times) - rho * np.eye(times, k=-1)
    weights = np.linalg.solve(r, q.T)
    scores = weights @ np.linalg.inv(whitening) * (whitening @ e)
    shared = np.clip(((kernel * hat).sum() - 3) / (times - 3), 0, 0.5)
    own = (weights[:, 1:] * weights[:, :-1]).sum(axis=1) / np.square(weights).sum(axis=1)
    inverse_df = 1 / sum_df(kernel) + 2 * (1 - rho**2) * (own / (1 - rho * own)) ** 2 / times
    leverages = np.square(weights) @ hat.diagonal() / np.square(weights).sum(axis=1)
    inverse_df += np.maximum(leverages - 4 / times, 0)

    fit = probreg.fit("y ~ x + t", data, cov_type="HAC", time=time)
    assert_allclose(fit.cov_params(), scores @ kernel @ scores.T / (1 - shared), 1e-5)
    assert_allclose(fit.table()["df"], np.maximum(1 / inverse_df, 2), 1e-5)
    assert fit.test("t = 0").p_value == pytest.approx(fit.pvalues["t"])


@pytest.mark.filterwarnings("ignore:There is no standard error")  # of a time's own dummy
def test_a_panel_with_an_effect_for_each_time():
    times = 40
    data = monthly(times, 0.7, units=5)
    x, y = (data[name].to_numpy().reshape(5, times) for name in "xy")
    x, y = x - x.mean(axis=0), y - y.mean(axis=0)
    squares = np.square(x).sum()
    e = (y - x * (x * y).sum() / squares) / np.sqrt(1 - 1 / 5 - x**2 / squares)
    scores = (x * e).sum(axis=0) / squares
    own = scores[1:] @ scores[:-1] / (scores @ scores)
    a = own + (1 + 3 * own) / times
    lags, kernel = kernel_of(times)
    recoloured = (scores[1:] - a * scores[:-1]) / (1 - a)
    variance = (
        recoloured @ kernel[1:, 1:] @ recoloured * times**2 / (times - 1) / (times - lags - 1)
    )
    df = 1 / (1 / sum_df(kernel) + 6 * own / (1 - own) / times)
    for formula in ("y ~ x | t", "y ~ x + C(t)"):
        table = probreg.fit(formula, data, cov_type="HAC", time="t").table()
        assert_allclose(table.loc["x", ["std_error", "df"]], [np.sqrt(variance), df], 1e-9)


def test_copies_of_one_series_tell_no_more_than_it_does():
    data = monthly(80, 0.7)
    expected = probreg.fit("y ~ x + t", data, cov_type="HAC", time="t").table()
    copies = probreg.fit("y ~ x + t", pd.concat([data] * 3), cov_type="HAC", time="t").table()
    assert_allclose(copies, expected, 1e-8)


SEASONS = [
    "+ C(m, Treatment(5))",
    "+ C(m, Helmert)",
    "+ month(date)",
    "+ 0 + C(m)",
    "+ " + " + ".join(f"m{month}" for month in range(1, 12)),
    "| m",
    "| month(date)",
]


def answers(formula, data, **options):
    fit = probreg.fit(formula, data, cov_type="HAC", **options)
    table = fit.table().loc[["step", "t", "x"]]
    return np.append(table, fit.test("step = 0, x = 0").p_value)


@pytest.mark.parametrize(
    ("units", "options"), [(1, {}), (1, {"time": "t", "weights": "w"}), (4, {"time": "date"})]
)
def test_one_answer_however_the_months_are_written(units, options):
    data = monthly(70, 0.8, units).drop([3, 4, 50])
    expected = answers("y ~ step + t + x + C(m)", data, **options)
    for seasons in SEASONS:
        assert_allclose(answers(f"y ~ step + t + x {seasons}", data, **options), expected, 1e-8)


def test_the_same_beside_absorbed_units():
    data = monthly(70, 0.8, 4).sample(frac=0.8, random_state=0)
    assert_allclose(
        answers("y ~ step + t + x | g + m", data, time="t"),
        answers("y ~ step + t + x + C(m) | g", data, time="t"),
        1e-8,
    )


def test_dummies_for_units_change_only_the_errors_of_what_varies_within_times():
    data = monthly(70, 0.8, 12)
    first, second = (answers(f"y ~ step + t + x {g}", data, time="t") for g in ("| g", "+ C(g)"))
    assert not np.allclose(first, second, 1e-3)
    first, second = (
        probreg.fit(f"y ~ step + t {g}", data, cov_type="HAC", time="t").table().loc[["step", "t"]]
        for g in ("| g", "+ C(g)")
    )
    assert_allclose(first, second, 1e-8)


@pytest.mark.parametrize("units", [1, 3])
def test_units_origins_and_the_order_of_rows_change_nothing(units):
    data = monthly(90, 0.6, units)
    moved = data.assign(y=1e6 - 1e3 * data.y, x=data.x / 1e4 + 7, t=data.t + 1900)
    first, second = (
        probreg.fit("y ~ x + t + C(m)", rows, cov_type="HAC", time="t").table()[1:]
        for rows in (data, moved.sample(frac=1, random_state=0))
    )
    assert_allclose(second[["df", "p_value"]], first[["df", "p_value"]], 1e-7)


@pytest.mark.parametrize("time", [None, "t"])
def test_files_dask_and_small_blocks_agree(time, tmp_path, block_rows):
    data = monthly(400, 0.5)
    formula = "y ~ step + t + x | month(date)"
    expected = answers(formula, data, time=time)
    data.to_csv(tmp_path / "data.csv")
    block_rows(37)
    for source in (data, tmp_path / "data.csv", dd.from_pandas(data, npartitions=3)):
        assert_allclose(answers(formula, source, time=time), expected, 1e-8)


def test_a_step_and_a_trend_hold_their_size_beside_months():
    """With one ρ for all the scores, 15% of these were rejected."""
    fits = (
        probreg.fit("y ~ step + t + C(m)", monthly(60, 0.8, seed=seed), cov_type="HAC")
        for seed in range(250)
    )
    assert 0.02 < np.mean([fit.pvalues[["step", "t"]] < 0.05 for fit in fits]) < 0.08
