"""Forecasts under `correlation=`, against the best linear predictor in dense matrices."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats

import probreg
from probreg import ProbregError

AR1 = {"time": "t", "panel": "g", "correlation": "ar1"}
VISITS = AR1 | {"correlation": "unstructured"}


def drawn(units, times, last, effects=0.0):
    """Give some of the rows up to a time, and all of those after it, with one more unit's."""
    random = np.random.default_rng(1)
    g, t = np.indices((units + 1, times)).reshape(2, -1)
    x, shocks = random.normal(size=(2, units + 1, times))
    w = random.uniform(1, 3, len(t))
    y = 9 + x.ravel() + signal.lfilter([1], [1, -0.6], shocks).ravel() / np.sqrt(w)
    y += effects * random.normal(size=units + 1)[g]
    data = pd.DataFrame({"g": g, "t": t, "x": x.ravel(), "y": y, "w": w})
    return data[(t <= last) & (g < units) & (random.random(len(t)) < 0.85)], data[t > last]


def best_linear(past, new, covariance):
    """Give Goldberger's predictor and its variance, for y ~ x under a known covariance."""
    x, x_new = (np.c_[np.ones(len(rows)), rows.x] for rows in (past, new))
    inverse = np.linalg.inv(covariance(past, past))
    of_beta = np.linalg.inv(x.T @ inverse @ x)
    beta = of_beta @ x.T @ inverse @ past.y
    weights = covariance(new, past) @ inverse
    left = x_new - weights @ x
    noise = np.diag(covariance(new, new) - weights @ covariance(past, new))
    return x_new @ beta + weights @ (past.y - x @ beta), noise + np.diag(left @ of_beta @ left.T)


def pairs(a, b, name, function):
    return function.outer(a[name].to_numpy(), b[name].to_numpy())


@pytest.mark.parametrize("groups", ["", "+ (1 | g)"])
@pytest.mark.parametrize("stretch", [False, True], ids=["steps", "uneven"])
def test_ar1_with_weights_gaps_and_a_new_unit(groups, stretch):
    past, new = drawn(12, 16, last=11, effects=2.0 * bool(groups))
    if stretch:
        past, new = (
            rows.assign(t=rows.t + np.sin(rows.t * (rows.g + 1)) / 3) for rows in (past, new)
        )
    new = new.sample(frac=0.7, random_state=0)
    fit = probreg.fit(f"y ~ x {groups}", past, weights="w", cov_type="classical", **AR1)
    errors = fit.error_table()["estimate"]
    rho, sigma = errors["rho"], errors["sigma"]
    step = past.groupby("g").t.diff().median()

    def covariance(a, b):
        serial = rho ** (np.abs(pairs(a, b, "t", np.subtract)) / step)
        own = sigma**2 * serial / np.sqrt(pairs(a, b, "w", np.multiply))
        return pairs(a, b, "g", np.equal) * (own + errors.get("sd(g)", 0) ** 2)

    mean, variance = best_linear(past, new, covariance)
    table = fit.forecast(new)
    assert_allclose(table["mean"], mean, 1e-8)

    # Kackar and Harville's term, for the error of ρ in the residual that is carried
    last = past.assign(e=fit.resid * np.sqrt(past.w)).groupby("g").last().reindex(new.g)
    k = (new.t.to_numpy() - last.t.to_numpy()) / step
    excess = (
        np.nan_to_num(k * rho ** (k - 1) * last.e.to_numpy()) ** 2 * (1 - rho**2) / fit.df_resid
    )
    assert_allclose(table["std_error"] ** 2, variance + excess / new.w, 1e-6)
    assert (table.upper - table["mean"] > stats.norm.isf(0.025) * table["std_error"]).all()
    assert "The unit is new in" in table.attrs["note"]


def test_far_ahead_the_df_allow_for_the_error_of_rho():
    fit = probreg.fit("y ~ 1", drawn(1, 60, last=59)[0], **AR1)
    sigma, rho = fit.error_table().loc[["sigma", "rho"], "estimate"]
    level, error, df = fit.table().loc["Intercept", ["estimate", "std_error", "df"]]
    noise_df = fit.df_resid / (1 + 2 * rho**2 / (1 - rho**2))
    total = error**2 + sigma**2
    df = (total / (error**2 / np.sqrt(df) + sigma**2 / np.sqrt(noise_df))) ** 2
    [upper] = fit.forecast({"t": [500], "g": [0]})["upper"]
    assert upper - level == pytest.approx(stats.t.isf(0.025, df) * np.sqrt(total), 1e-6)


def test_ar1_beside_a_lagged_response():
    past, new = drawn(1, 200, last=195)
    past, new = past[past.t != 194], new[new.g == 0]
    past = pd.concat([past[past.t < 194], new[:2].assign(t=[194, 195])], ignore_index=True)
    fit = probreg.fit("y ~ lag(y) + x", past, **AR1)
    rho = fit.error_table().loc["rho", "estimate"]
    y, error, means = past.y.iloc[-1], fit.resid.iloc[-1], []
    for x in new.x:
        error *= rho
        means.append(y := fit.params @ [1, y, x] + error)
    table = fit.forecast(new)
    assert_allclose(table["mean"], means)
    psi = signal.lfilter([1], np.poly([rho, fit.params["lag(y)"]]), [1, 0, 0, 0])
    known = fit.error_table().loc["sigma", "estimate"] ** 2 * (1 - rho**2) * np.cumsum(psi**2)
    assert ((known < table.std_error**2) & (table.std_error**2 < 1.1 * known)).all()


def test_files_dask_and_saved_models(tmp_path, block_rows):
    past, new = drawn(5, 30, last=26)
    new = new[new.g < 5]
    formula, options = "log(y) ~ x + (1 | g)", AR1 | {"variance": "~ x"}
    expected = probreg.fit(formula, past, **options).forecast(new, scale="original")
    past.sample(frac=1, random_state=0).to_csv(tmp_path / "past.csv")
    block_rows(23)
    for source in (tmp_path / "past.csv", dd.from_pandas(past, npartitions=3)):
        table = probreg.fit(formula, source, **options).forecast(new, scale="original")
        assert_allclose(table[["mean", "std_error"]], expected[["mean", "std_error"]], 1e-5)
    series = probreg.fit("log(y) ~ x", past[past.g == 0], **options | {"panel": None})
    series.save(tmp_path / "fit.json")
    expected = series.forecast(new[new.g == 0], scale="original")
    table = probreg.load(tmp_path / "fit.json").forecast(new[new.g == 0], scale="original")
    assert_allclose(table[["mean", "std_error"]], expected[["mean", "std_error"]], 1e-5)


def test_later_visits_rest_on_all_the_earlier_ones(tmp_path):
    past, later = drawn(400, 4, last=1)
    stays = (later.g % 2 == 0) & (later.g < 400)
    past, new = pd.concat([past, later[stays]]), later[~stays]
    fit = probreg.fit("y ~ x", past, cov_type="classical", **VISITS)
    matrix = fit.error_cov().to_numpy()
    mean, variance = best_linear(
        past, new, lambda a, b: pairs(a, b, "g", np.equal) * matrix[np.ix_(a.t, b.t)]
    )
    table = fit.forecast(new)
    assert_allclose(table["mean"], mean, 1e-8)

    def excess(g, t):
        """Give what a regression on the earlier residuals adds to its own residual variance."""
        seen = past[past.g == g]
        inverse = np.linalg.inv(matrix[np.ix_(seen.t, seen.t)])
        left = matrix[t, t] - matrix[t, seen.t] @ inverse @ matrix[t, seen.t]
        e = residuals[seen.index].to_numpy()
        return left * (len(e) + e @ inverse @ e) / (200 - 2 / 4 - len(e))

    residuals = fit.resid
    expected = variance[:20] + list(map(excess, new.g[:20], new.t[:20]))
    assert_allclose(table["std_error"][:20] ** 2, expected, 1e-8)

    with pytest.raises(ProbregError, match="level 4, which the fit has not seen"):
        fit.forecast(new.assign(t=4))
    fit.save(tmp_path / "fit.json")
    with pytest.raises(ProbregError, match="saved without them"):
        probreg.load(tmp_path / "fit.json").forecast(new)
    with pytest.raises(ProbregError, match="cannot feed lags of 'y'"):
        probreg.fit("y ~ lag(y)", past, **VISITS).forecast(new)
