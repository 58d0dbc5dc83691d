"""Means inside expressions, and on the original scale: against emmeans, dummies and `predict`."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probreg
from probreg import ProbregError

FORMULA = "y ~ g * h + g * x + I(x**2)"
FITS = {"plain": {}, "weighted": {"weights": "w"}, "robust": {"weights": "w", "cov_type": "HC3"}}
CUSTOM = [
    "3*mean(g='d', h='p') + mean(g='c', h='p') - mean(g='b', h='p') - 3*mean(g='a', h='p')",
    "(mean(g='c', h='q') - mean(g='a', h='q')) - (mean(g='c', h='p') - mean(g='a', h='p'))",
]
LIFT = "mean(g='b') / mean(g='a') - 1"
DIFFERENCE = "mean(g='b') - mean(g='a')"
FIGURES = ["estimate", "std_error", "lower", "upper"]


@pytest.fixture(scope="module")
def data(root):
    return pd.read_csv(root / "tests/data/questions.csv").assign(pay=lambda d: np.exp(d.y / 3))


@pytest.fixture(scope="module")
def of_r(root):
    return json.loads((root / "tests/data/r_questions.json").read_text())


@pytest.fixture(scope="module")
def panel():
    rng = np.random.default_rng(3)
    rows = pd.DataFrame({"id": np.repeat(range(30), 6), "year": np.tile(range(6), 30)})
    rows = rows.assign(treated=(rows.id < 12) * 1, after=(rows.year > 2) * 1)
    noise = rng.normal(size=30)[rows.id] + rng.normal(size=180)
    return rows.assign(x=rng.normal(size=180), y=9 + 2 * rows.treated * rows.after + noise)


@pytest.mark.parametrize("kind", FITS)
def test_custom_contrasts_and_a_lift_are_those_of_emmeans(data, of_r, kind):
    fit, r = probreg.fit(FORMULA, data, **FITS[kind]), of_r[kind]
    expected = pd.DataFrame(r["custom"]["each"])
    assert_allclose(fit.estimate(CUSTOM, balanced=True)[list(expected)], expected, 1e-8)
    assert_allclose(fit.estimate(LIFT, balanced=True).iloc[0, :2], r["lift"], 1e-8)


def test_a_joint_test_of_means_is_that_of_emmeans(data, of_r):
    cells = probreg.fit("y ~ g * h", data)
    test = cells.test([f"{text} = 0" for text in CUSTOM])
    assert test.p_value == pytest.approx(of_r["cells"]["joint"], 1e-3)


def test_a_mixed_models_contrasts_are_those_of_emmeans(data, of_r):
    fit, r = probreg.fit("y ~ g * h + x + (1 | site)", data), of_r["mixed"]["custom"]
    expected = pd.DataFrame(r["each"])
    assert_allclose(fit.estimate(CUSTOM, balanced=True)[list(expected)], expected, 1e-4)


@pytest.mark.parametrize("formula", [FORMULA, "y ~ g * x | site", "y ~ g + x + (1 | site)"])
@pytest.mark.parametrize("options", [{}, {"cluster": "site"}, {"cov_type": "robust"}])
def test_a_mean_and_a_difference_are_those_of_means_and_contrasts(data, formula, options):
    fit = probreg.fit(formula, data, **options)
    table = fit.estimate(["mean(g='b')", DIFFERENCE, "2 * mean(g='b')"])
    mean, contrast = fit.means("g").iloc[1], fit.contrasts("g", adjust=None).iloc[0]
    assert_allclose(table[FIGURES], [mean[FIGURES], contrast[FIGURES], 2 * mean[FIGURES]], 1e-7)
    assert fit.test("mean(g='b') = mean(g='a')").p_value == pytest.approx(contrast["p_value"])


def test_a_difference_in_differences_stands_beside_absorbed_main_effects(panel):
    fit = probreg.fit("y ~ treated:after + x | id + year", panel, cluster="id")
    both = (
        "mean(treated=1, after=1) - mean(treated=1, after=0) "
        "- mean(treated=0, after=1) + mean(treated=0, after=0)"
    )
    table = fit.estimate([both, "mean(treated=1) - mean(treated=0)"])
    assert_allclose(table.iloc[0][FIGURES], fit.table().loc["treated:after", FIGURES])
    assert table.iloc[1].isna().all()
    assert "absorb the main effect" in table.attrs["reasons"][table.index[1]]


def test_a_list_is_tested_jointly(data):
    fit = probreg.fit("y ~ g + h + x", data)
    smaller = probreg.compare(probreg.fit("y ~ x", data), fit).tests[0]
    assert fit.test(["g", "h"]).p_value == pytest.approx(smaller.p_value)
    with pytest.raises(ProbregError, match="a list of them"):
        fit.test([])


def test_a_posterior_takes_the_same_expressions(data):
    fit = probreg.fit("y ~ g * x", data)
    posterior = fit.bayes(sampler="exact", seed=1)
    asked = [LIFT, DIFFERENCE]
    drawn, fitted = posterior.estimate(asked), fit.estimate(asked)
    assert_allclose(drawn["std_error"], fitted["std_error"], 0.08)
    assert (abs(drawn["estimate"] - fitted["estimate"]) < 0.15 * fitted["std_error"]).all()
    one_sided = stats.t.cdf(fitted["statistic"].iloc[1], fit.df_resid)
    assert posterior.prob("mean(g='b') > mean(g='a')") == pytest.approx(one_sided, abs=0.02)


def test_a_lift_is_a_focus_under_other_models_too(data):
    fit = probreg.fit("y ~ g * x", data)
    table = fit.sensitivity({"lift": LIFT}).loc["lift"]
    robust = fit.with_cov("robust").estimate(LIFT)
    assert_allclose(table.loc["as fitted", FIGURES].tolist(), fit.estimate(LIFT)[FIGURES].iloc[0])
    assert np.isclose(table["std_error"], robust["std_error"].item()).any()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mean(g=b)", "text in quotes"),
        ("mean()", "one value"),
        ("mean(g='e')", "'e'"),
        ("mean(gg='a')", "Did you mean 'g'"),
    ],
)
def test_a_bad_mean_says_why(data, text, message):
    with pytest.raises(ProbregError, match=message):
        probreg.fit(FORMULA, data).estimate(text)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("log(pay) ~ g * x", {}),
        ("sqrt(pay) ~ g + x", {"cov_type": "robust"}),
        ("log10(pay) ~ g + x", {"variance": "~ x"}),
        ("log(pay) ~ g + x | site", {"cluster": "site"}),
    ],
)
def test_an_original_mean_is_the_average_of_the_predictions(data, formula, options):
    fit = probreg.fit(formula, data, **options)
    table = fit.means("g", scale="original")
    expected = [fit.predict(data.assign(g=level), scale="original").mean() for level in "abcd"]
    assert_allclose(table["estimate"], expected, 1e-9)
    assert (table["lower"] < expected).all()
    assert (table["upper"] > expected).all()


def test_an_original_mean_of_like_rows_has_their_predictions_interval(data):
    fit = probreg.fit("log(pay) ~ g + x", data)
    table = fit.means("g", at={"x": 2}, scale="original")
    rows = pd.DataFrame({"g": list("abcd"), "x": 2})
    assert_allclose(table, fit.predict(rows, interval="mean", scale="original").iloc[:, :4], 1e-8)
    with pytest.raises(ProbregError, match="cannot be a focus"):
        fit.sensitivity(table)


def test_a_posteriors_original_means_are_near_the_fits(data):
    fit = probreg.fit("log(pay) ~ g + x", data)
    fitted = fit.means("g", scale="original")
    drawn = fit.bayes(sampler="exact", seed=2).means("g", scale="original")
    assert (abs(drawn["estimate"] - fitted["estimate"]) < 0.3 * fitted["std_error"]).all()
    assert_allclose(drawn["std_error"], fitted["std_error"], 0.1)
