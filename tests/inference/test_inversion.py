"""`invert`, against Fieller's closed form and against the prediction intervals that it inverts."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probreg
from probreg import ProbregError, ProbregWarning

pytestmark = pytest.mark.filterwarnings("ignore:The curve is extrapolated", "ignore:Weighting by")


def standards(curve=lambda x: 2 + 3 * x, sd=lambda x: 0.5, repeats=3, seed=0):
    x = np.repeat([1.0, 2, 4, 6, 8, 10], repeats)
    noise = np.random.default_rng(seed).normal(size=len(x))
    return pd.DataFrame({"x": x, "y": curve(x) + sd(x) * noise, "run": np.arange(len(x)) % 3})


def fieller(x, y, measured, replicates=1, alpha=0.05, power=0):
    """Solve (measured - a - b·x)² = t²s²·(x^power/m + [1 x](X'WX)⁻¹[1 x]'), for a power to 2."""
    design, w = np.column_stack([np.ones(len(x)), x]), np.asarray(x) ** -float(power)
    inverse = np.linalg.inv(design.T * w @ design)
    a, b = inverse @ (design.T * w @ y)
    k = stats.t.isf(alpha / 2, len(x) - 2) ** 2 * w @ (y - a - b * x) ** 2 / (len(x) - 2)
    variance = np.array([inverse[1, 1], 2 * inverse[0, 1], inverse[0, 0]])
    variance[2 - power] += 1 / replicates
    gap = measured - a
    return [gap / b, *np.sort(np.roots([b**2, -2 * b * gap, gap**2] - k * variance))]


@pytest.mark.parametrize("slope", [3, -0.4])
@pytest.mark.parametrize(("replicates", "alpha"), [(1, 0.05), (4, 0.01)])
def test_a_line_gives_fiellers_limits_even_far_from_the_standards(slope, replicates, alpha):
    data = standards(lambda x: 2 + slope * x)
    measured = [-5000, -3, 2, 17.5, 400]
    table = probreg.fit("y ~ x", data).invert(measured, "x", replicates, alpha)
    assert list(table) == ["estimate", "lower", "upper"] and list(table.index) == measured
    expected = [fieller(data.x, data.y, y, replicates, alpha) for y in measured]
    assert_allclose(table, expected, rtol=1e-9)


@pytest.mark.parametrize("power", [1, 2])
def test_weights_are_taken_at_each_candidate(power):
    data = standards(sd=lambda x: 0.2 * x ** (power / 2))
    table = probreg.fit("y ~ x", data, weights=f"1 / x**{power}").invert([4, 20], replicates=2)
    assert_allclose(table, [fieller(data.x, data.y, y, 2, power=power) for y in (4, 20)], rtol=1e-9)


def test_logs_on_both_sides_over_many_decades():
    data = standards().assign(x=lambda data: 10 ** (data.x - 7), y=lambda data: np.exp(data.y))
    table = probreg.fit("log(y) ~ log(x)", data).invert([1e-3, 200, 1e12])
    expected = [fieller(np.log(data.x), np.log(data.y), np.log(y)) for y in table.index]
    assert_allclose(table, np.exp(expected), rtol=1e-9)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ poly(x, 2)", {}),
        ("y ~ poly(log(x), 3)", {"cov_type": "robust"}),
        ("y ~ cr(x, df=4) - 1", {}),
        ("y ~ bs(x, df=4)", {"weights": "1 / y**2"}),
        ("sqrt(y) ~ sqrt(x)", {"resistant": True}),
        ("y ~ sqrt(x)", {"variance": "~ log(x)"}),
        ("y ~ sqrt(x)", {"variance": "mean"}),
        ("y ~ sqrt(x) + C(run)", {}),
        ("y ~ sqrt(x) | run", {}),
        ("y ~ sqrt(x) + (1 | run)", {}),
    ],
)
def test_the_prediction_interval_ends_at_the_measurement(formula, options, tmp_path):
    data = standards(lambda x: 10 * np.sqrt(x), lambda x: 0.1 * x, repeats=36)
    fit = probreg.fit(formula, data.eval("y = y + run / 3"), **options)
    new = pd.DataFrame({"y": [15.0, 25.0], "run": [2, 0]}, ["first", "second"])
    table = fit.invert(new, of="x")
    measured = np.sqrt(new.y) if formula.startswith("sqrt") else new.y
    for found, end in ("estimate", "mean"), ("lower", "upper"), ("upper", "lower"):
        predicted = fit.predict(new.assign(x=table[found]), "observation")
        pd.testing.assert_series_equal(predicted[end], measured, check_names=False, rtol=1e-8)
    fit.save(tmp_path / "fit.json")
    assert_allclose(probreg.load(tmp_path / "fit.json").invert(new, of="x"), table, rtol=1e-2)


def test_an_unclear_slope_sets_no_limits():
    fit = probreg.fit("y ~ x", standards(lambda x: 0 * x, seed=1))
    assert fit.pvalues["x"] > 0.05
    table = fit.invert([0, 3])  # the whole line, and two rays
    assert table[["lower", "upper"]].to_numpy().tolist() == [[-np.inf, np.inf]] * 2
    assert "infinite limit" in table.attrs["note"]


def test_a_needless_square_still_sets_them():
    table = probreg.fit("y ~ poly(x, 2)", standards()).invert(17)
    assert_allclose(table, probreg.fit("y ~ x", standards()).invert(17), rtol=0.03)


def test_near_and_past_the_top_of_a_curve():
    fit = probreg.fit("y ~ x + I(x**2)", standards(lambda x: 24 * x - x**2, lambda x: 1))
    with pytest.warns(ProbregWarning, match="extrapolated for 1 of 4 unknowns.*from 1 to 10"):
        table = fit.invert([100, 142.5, 200, np.nan])
    roots = [np.roots(fit.params[::-1] - [0, 0, y]).min() for y in (100, 142.5)]
    assert_allclose(table["estimate"], [*roots, np.nan, np.nan])
    assert np.isfinite(table["lower"].iloc[1]) and table["upper"].iloc[1] == np.inf
    unreached, missing = table.attrs["reasons"].values()
    assert "does not reach" in unreached and "missing" in missing


def test_a_blank_stops_at_the_edge_of_the_weights():
    data = standards(sd=lambda x: 0.2 * np.sqrt(x))
    fit = probreg.fit("y ~ x", data, weights="1 / x")
    blank = fit.params["Intercept"] - 0.01
    estimate, lower, upper = fit.invert(blank).iloc[0]
    assert_allclose([estimate, upper], np.array(fieller(data.x, data.y, blank, power=1))[[0, 2]])
    assert lower == pytest.approx(0, abs=1e-12)


def test_units_origin_order_and_weight_scale():
    data = standards(lambda x: 10 * np.sqrt(x), lambda x: 0.1 * x)
    measured = pd.Series(np.linspace(12, 28, 700), np.arange(700) * 2)
    expected = probreg.fit("y ~ poly(x, 2)", data, weights="1 / x").invert(measured)
    moved = data.iloc[::-1].eval("x = 1e-3 * x + 50 \n y = 7 - 1e6 * y")
    table = probreg.fit("y ~ poly(x, 2)", moved, weights="9 / (x - 50)").invert(7 - 1e6 * measured)
    pd.testing.assert_frame_equal(1e3 * (table - 50), expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("formula", "options", "arguments", "message"),
    [
        ("I((x - 5)**2 + y / 9) ~ poly(x, 2)", {}, {}, "made from 'x'"),
        ("hump ~ poly(x, 2)", {}, {}, "not monotone among the standards"),
        ("flat ~ x", {}, {}, "flat in 'x'"),
        ("y ~ x + run", {}, {}, "Name it with of="),
        ("y ~ x + run", {}, {"of": "x"}, "needs 'run' too. Give a table"),
        ("y ~ x + C(run)", {}, {"of": "run"}, "not a number"),
        ("y ~ x", {"weights": "flat"}, {}, "needs 'flat' too"),
        ("y ~ x", {"weights": np.ones(18)}, {}, "given as values"),
        ("log(y) ~ x", {}, {"y": -1}, "undefined for some"),
        ("y ~ x", {}, {"y": ["high"]}, "must be a number"),
        ("y ~ x", {}, {"y": np.ones((2, 2))}, "must be a number"),
        ("y ~ x", {}, {"y": np.inf}, "infinite"),
        ("y ~ x", {}, {"replicates": 0}, "whole number"),
    ],
)
def test_refusals(formula, options, arguments, message):
    data = standards().eval("hump = y - (x - 5)**2 \n flat = 0.3")
    with probreg.errors.quietly():
        fit = probreg.fit(formula, data, **options)
    with pytest.raises(ProbregError, match=message):
        fit.invert(**{"y": 10} | arguments)


def test_the_command(run):
    standards().to_csv("standards.csv", index=False)
    pd.DataFrame({"y": [9, 20]}).to_csv("unknowns.csv", index=False)
    expected = probreg.fit("y ~ x", standards(), weights="1/x").invert([9, 20], replicates=3)
    words = ("invert", "y ~ x", "standards.csv", "--weights", "1/x", "--replicates", "3")
    for unknowns in ("--y", "9", "--y", "20"), ("--new", "unknowns.csv"):
        printed = pd.DataFrame(json.loads(run(*words, *unknowns, "--json")[1]))
        assert_allclose(printed[expected.columns], expected)
    assert "estimate" in run(*words, "--y", "9")[1]
    assert run(*words)[0] == 2
