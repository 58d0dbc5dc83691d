"""Forecasts, against recursions and dense matrices written out here."""

import io
import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats

import probreg
from probreg import ProbregError, ProbregWarning

T = 48
PANEL = {"time": "t", "panel": "g"}


def drawn(units=1, ahead=6, seed=0):
    """Give the rows to fit, and those that follow."""
    random = np.random.default_rng(seed)
    g, t = np.indices((units, T + ahead)).reshape(2, -1)
    x, shocks = random.normal(size=(2, units, T + ahead))
    y = 20 + signal.lfilter([1], [1, -0.6], x + shocks).ravel() + 2 * random.normal(size=units)[g]
    date = pd.date_range("2001-01-31", periods=T + ahead, freq="ME")[t]
    w = random.uniform(1, 3, len(t))
    data = pd.DataFrame({"g": g, "t": t, "date": date, "m": t % 4, "x": x.ravel(), "y": y, "w": w})
    return data[t < T], data[t >= T]


def by_predict(fit, past, new, undo=lambda value, before: value):
    """Predict one time after another, writing each answer into the data."""
    data = pd.concat([past, new.assign(y=np.nan)])
    means = pd.Series(np.nan, new.index)
    for _, rows in new.groupby("t"):
        means[rows.index] = predicted = fit.predict(data)[rows.index]
        data.loc[rows.index, "y"] = undo(predicted, data.groupby("g").y.shift()[rows.index])
    return means


@pytest.mark.parametrize(
    ("formula", "undo"),
    [
        ("y ~ lag(y) + lag(y, 3) + lag(x, 2) + diff(x) + month(date)", lambda value, _: value),
        ("log(y) ~ log(lag(y)) + lag(y):x | g", lambda value, _: np.exp(value)),
        ("diff(log(y)) ~ lag(diff(log(y))) + x", lambda value, before: before * np.exp(value)),
        ("I(100 / (y - 1)) ~ poly(lag(y, 2), 2) + (1 | g)", lambda value, _: 100 / value + 1),
        ("diff(y) ~ lag(x)", lambda value, before: before + value),
    ],
)
def test_means_follow_the_recursion(formula, undo):
    past, new = drawn(units=4)
    fit = probreg.fit(formula, past, **PANEL)
    assert_allclose(fit.forecast(new)["mean"], by_predict(fit, past, new, undo), 1e-9)


@pytest.mark.parametrize(
    ("formula", "options", "scale"),
    [
        ("y ~ x + t", {}, "model"),
        ("y ~ x | g", {"weights": "w"}, "model"),
        ("log(y) ~ x", {"cluster": "m"}, "original"),
        ("sqrt(y) ~ x | g", {}, "original"),
    ],
)
def test_with_nothing_to_carry_it_is_a_prediction(formula, options, scale):
    past, new = drawn(units=3)
    fit = probreg.fit(formula, past, **PANEL, **options)
    expected = fit.predict(new, "observation", 0.2, scale=scale).drop(columns="extrapolated")
    pd.testing.assert_frame_equal(fit.forecast(new, 0.2, scale=scale), expected, rtol=1e-9)


def test_a_new_unit_is_allowed_an_effect_even_if_those_fitted_seem_to_have_none():
    past, new = drawn(units=3)
    past["y"] -= past.groupby("g").y.transform("mean")
    fit = probreg.fit("y ~ (1 | g)", past, **PANEL)
    new = new.assign(g=9)
    assert_allclose(fit.forecast(new)["upper"], fit.predict(new, "observation")["upper"], 1e-3)


def test_errors_accumulate_by_the_corrected_persistence():
    past, new = drawn()
    fit = probreg.fit("y ~ lag(y) + t", past, time="t", weights="w")
    table = fit.forecast(new)
    a, variance = fit.params["lag(y)"], fit.bse["lag(y)"] ** 2
    x = np.c_[np.ones(6), [past.y.iloc[-1], *table["mean"][:-1]], new.t]
    sigma = np.sqrt(np.square(fit.wresid).sum() / fit.df_resid)
    errors = x @ fit.cov_params().to_numpy() @ x.T + np.diag(sigma**2 / new.w)

    def variances(a):
        psi = np.linalg.inv(np.eye(6) - a * np.eye(6, k=-1))
        return np.diag(psi @ errors @ psi.T)

    a += 3 * variance / (1 - a)
    df = 1 / (1 / fit.df_resid + np.log(variances(a) / variances(a - variance**0.5)) ** 2 / 2)
    assert_allclose(table["std_error"], np.sqrt(variances(a)), 1e-7)
    assert_allclose(table.upper - table["mean"], stats.t.isf(0.025, df) * table.std_error, 1e-7)


def test_the_errors_of_differences_do_not_pile_up_as_those_of_levels_do():
    past, new = drawn()
    fit = probreg.fit("diff(y) ~ lag(y)", past, time="t")
    levels = probreg.fit("y ~ lag(y)", past, time="t").forecast(new)
    table = fit.forecast(new)
    assert_allclose(past.y.iloc[-1] + table["mean"].cumsum(), levels["mean"])
    assert_allclose(table["std_error"].iloc[0], levels["std_error"].iloc[0])
    assert (table["std_error"][1:] < levels["std_error"][1:]).all()


@pytest.mark.parametrize("absorbed", ["g", "m", "g + m"])
def test_absorbed_effects_give_what_dummies_do(absorbed):
    past, new = drawn(units=3)
    past = past.drop([7, 60, 61])
    first = probreg.fit(f"y ~ lag(y) + x | {absorbed}", past, **PANEL)
    dummies = " + ".join(f"C({name})" for name in absorbed.split(" + "))
    second = probreg.fit(f"y ~ lag(y) + x + {dummies}", past, **PANEL)
    assert_allclose(first.forecast(new), second.forecast(new), 1e-7)


def test_the_original_scale():
    past, new = drawn()
    fit = probreg.fit("log(y) ~ lag(log(y))", past, time="t")
    logs, table = fit.forecast(new), fit.forecast(new, scale="original")
    assert_allclose(table[["lower", "upper"]], np.exp(logs[["lower", "upper"]]))
    first = fit.predict({"lag(log(y))": [np.log(past.y.iloc[-1])]}, scale="original").item()
    assert table["mean"].iloc[0] == pytest.approx(first)
    assert (np.diff(table["mean"] / np.exp(logs["mean"])) > 0).all()


def test_units_origins_and_the_order_of_rows_change_nothing():
    past, new = drawn(units=3)
    formula = "y ~ lag(y) + lag(y, 2) + lag(x) + t"
    expected = probreg.fit(formula, past, **PANEL).forecast(new)
    past, new = (
        rows.assign(y=1e3 * rows.y + 1e5, x=rows.x / 1e4, t=rows.t / 4 + 1990).sample(
            frac=1, random_state=0
        )
        for rows in (past, new)
    )
    table = probreg.fit(formula, past, **PANEL).forecast(new)
    assert table.index.equals(new.index)
    assert_allclose(table.sort_index(), 1e3 * expected + [1e5, 0, 1e5, 1e5], 1e-7)


def test_files_dask_saved_models_and_the_command_line(run, block_rows):
    past, new = (rows.assign(g=rows.g.map("{:03}".format)) for rows in drawn(units=3))
    formula, options = "y ~ lag(y, 2) + lag(x) + quarter(date)", {"time": "date", "panel": "g"}
    expected = probreg.fit(formula, past, **options).forecast(new)
    past.sample(frac=1, random_state=0).to_csv("past.csv")
    block_rows(17)
    for source in ("past.csv", dd.from_pandas(past, npartitions=4)):
        assert_allclose(probreg.fit(formula, source, **options).forecast(new), expected, 1e-7)
    one = probreg.fit(formula, past[past.g == "000"], time="date")
    new = new[new.g == "000"]
    expected = one.forecast(new)
    one.save("fit.json")
    new.to_csv("new.csv")
    status, output, _ = run("forecast", "fit.json", "new.csv", "--id", "date")
    assert not status
    assert_allclose(pd.read_csv(io.StringIO(output), index_col="date"), expected, 1e-7)
    probreg.ridge("y ~ x", past, penalty=1).save("ridge.json")
    assert "Use probreg predict" in run("forecast", "ridge.json", "new.csv")[2]


def test_a_saved_series_keeps_only_the_values_that_its_lags_read_and_a_panel_none(tmp_path):
    def kept(past, **options):
        probreg.fit("y ~ lag(y, 2) + x", past, **options).save(tmp_path / "fit.json")
        return json.loads((tmp_path / "fit.json").read_text())["model"]["facts"]["past"]

    past, _ = drawn(units=3)
    of_series = kept(past[past.g == 0], time="t")
    assert set(of_series) == {"t", "y", "(fitted)"}
    assert of_series["y"]["values"]["$array"][1] == [2]
    assert kept(past, **PANEL) is None


def test_it_goes_on_from_the_last_row_in_use_and_never_peeks():
    past, new = drawn(units=2)
    formula = "y ~ lag(y) + lag(y, 2) + x"
    past.loc[T - 2, "x"] = np.nan  # which drops a row that a lag still reads
    fit = probreg.fit(formula, past, **PANEL)
    expected = fit.forecast(new.drop(columns="y"))
    assert_allclose(expected["mean"], by_predict(fit, past, new))
    held_out = probreg.fit(formula, pd.concat([past, new]), subset=f"t < {T}", **PANEL)
    blank = probreg.fit(formula, pd.concat([past, new.assign(y=np.nan)]), **PANEL)
    for other in (held_out, blank):
        assert_allclose(other.forecast(new), expected)


@pytest.mark.parametrize(
    "times",
    [
        np.arange(T + 6) * 5,
        np.arange(T + 6) / 12 + 2000,
        pd.date_range("2001-02-28", periods=T + 6, freq="ME"),
        pd.period_range("2001-01", periods=T + 6, freq="Q"),
        pd.date_range("2021-02-06", periods=T + 6, freq="D", tz="Europe/Paris"),
        pd.date_range("2021-02-06", periods=T + 6, freq="W"),
        pd.date_range("2021-02-06", periods=T + 6, freq="h"),
    ],
)
def test_skipped_steps_are_filled_in_if_the_time_is_all_they_need(times):
    past, new = (rows.assign(when=times[rows.t]) for rows in drawn(units=2))
    season = "" if isinstance(times, np.ndarray) else "+ I(weekday(when))"
    formula = f"y ~ lag(y) + when {season * (getattr(times, 'freqstr', '') != 'W-SUN')} | g"
    fit = probreg.fit(formula, past, time="when", panel="g")
    some = new.iloc[[5, 2, 9]]
    assert_allclose(fit.forecast(some), fit.forecast(new).loc[some.index], 1e-7)


def test_a_lagged_column_is_not_asked_for_until_it_is_needed():
    past, _ = drawn()
    fit = probreg.fit("y ~ lag(x, 2)", past, time="t")
    expected = fit.predict({"lag(x, 2)": past.x[-2:].to_numpy()})
    assert_allclose(fit.forecast({"t": [T, T + 1]})["mean"], expected)


def test_rows_without_a_forecast_say_why():
    past, new = drawn(units=3, ahead=3)
    fit = probreg.fit("y ~ lag(y) + x", past[past.g < 2], **PANEL)
    new = new.reset_index(drop=True).astype({"t": float})
    new.loc[1, "x"] = new.loc[5, "t"] = np.nan
    with pytest.warns(ProbregWarning, match="no forecast for 6 rows"):
        table = fit.forecast(new)
    assert list(table.dropna().index) == [0, 3, 4]
    reasons = table.attrs["reasons"]
    assert (reasons[1], reasons[5]) == ("it has no 'x'", "it lacks its 't' or its 'g'")
    assert "a step that it rests on" in reasons[2]
    assert reasons[6] == "its unit is new, so has no 'lag(y)'"
    assert fit.forecast(new[:0]).shape == (0, 4)


@pytest.mark.parametrize(
    ("formula", "options", "new", "message"),
    [
        ("y ~ x", {}, {}, "Fit with time="),
        ("y ~ x", PANEL, {"t": [T - 1]}, "after the last row fitted, which has t = 47, g = 0"),
        ("y ~ x", {"time": np.arange(2 * T)}, {}, "time= was given as values"),
        ("y ~ x", {**PANEL, "weights": "w"}, {}, "no column 'w'"),
        ("y ~ x | g + t", PANEL, {}, "absorbed 't' has no effect for 48"),
        ("y ~ lag(y) + x", PANEL, {"t": [T + 1]}, "every step up to it, with its 'x'"),
        ("y ~ lag(x)", PANEL, {"t": [T + 1]}, "every step up to it"),
        ("y ~ lag(y)", PANEL, {"t": [T + 0.5]}, "does not keep to the fitted step of 1"),
        ("y ~ lag(y)", PANEL, {"t": [T, T]}, "repeat the step of t = 48"),
        ("y ~ lag(y)", PANEL, {"t": [10**6]}, "Forecast fewer steps"),
        ("y ~ lag(y, -1)", PANEL, {}, "terms from earlier ones"),
        ("sin(y) ~ lag(y)", PANEL, {}, "cannot be undone"),
        ("y ~ lag(y) + log(x + 9)", PANEL, {"x": [-10]}, "undefined in some new rows"),
    ],
)
def test_what_cannot_be_forecast(formula, options, new, message):
    fit = probreg.fit(formula, drawn(units=2)[0], **options)
    with pytest.raises(ProbregError, match=message):
        fit.forecast(pd.DataFrame({"t": [T], "g": 0, "x": 0.0} | new))


def test_a_model_saved_without_its_last_rows_says_so(root):
    with pytest.raises(ProbregError, match="saved without them"):
        probreg.load(root / "tests/data/version_3/lagged.json").forecast({})
