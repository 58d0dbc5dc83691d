"""The defaults for unequal variances, clusters and time, against clubSandwich, nlme, sandwich."""

import json
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probreg

FORMULA = "y ~ z + g * x"
WEIGHTS = {
    "none": {},
    "relative": {"weights": "w"},
    "frequency": {"weights": "f", "weight_type": "frequency"},
}
DIGITS = 1e-10


@pytest.fixture(scope="module")
def answers(root):
    """Give what data/generate_robust.R makes of the sample."""
    return json.loads((root / "tests/data/r_robust.json").read_text())


@pytest.fixture(params=range(6))
def case(request, answers, sample):
    """Give clubSandwich's answers, and a function that fits a formula in the same way."""
    expected = answers["club"][request.param]
    errors = {"cov_type": "robust"} if expected["cluster"] == "row" else {"cluster": "firm"}
    return expected, partial(probreg.fit, data=sample, **errors, **WEIGHTS[expected["weighting"]])


def same_test(test, expected):
    for name, value in expected.items():
        assert_allclose(getattr(test, name), value, DIGITS, err_msg=name)


def same_columns(table, expected):
    for name, values in expected.items():
        assert_allclose(table[name], values, DIGITS, err_msg=name)


def test_effects_have_their_own_df(case):
    expected, fit = case
    same_columns(fit(FORMULA).effects().loc[["x", "g: b - a", "g: c - a"]], expected["effects"])


def test_predicted_means_have_their_own_df(case, sample):
    expected, fit = case
    table = fit(FORMULA).predict(sample[:5], "mean")
    same_columns(table, {name: expected["means"][name] for name in ("std_error", "lower", "upper")})


def test_hypotheses_are_htz(case):
    expected, fit = case
    for hypothesis, values in expected["tests"].items():
        same_test(fit(FORMULA).test(hypothesis), values)


def test_all_slopes_are_htz(case):
    expected, fit = case
    model = fit(FORMULA)
    slopes = expected["slopes"]
    assert_allclose(
        [model.fvalue, model.f_pvalue], [slopes["statistic"], slopes["p_value"]], DIGITS
    )


def test_nested_models_are_htz(case):
    expected, fit = case
    [test] = probreg.compare(fit("y ~ I(x + z)"), fit(FORMULA)).tests
    same_test(test, expected["beyond_a_sum"])


@pytest.mark.parametrize("kind", [1, 2, 3])
def test_anova_is_htz_on_the_classical_hypotheses(case, kind):
    expected, fit = case
    table = fit(FORMULA).anova(kind)
    table["df_denom"] = table.index.map(table.attrs["df_denom"])
    for term, values in expected["anova"][kind - 1].items():
        same_columns(table.loc[term], values)


@pytest.mark.parametrize("weighting", WEIGHTS)
def test_slopes_beside_a_dummy_for_each_cluster(answers, sample, weighting):
    expected = answers["within"][weighting]
    with pytest.warns(probreg.ProbregWarning, match="no standard error"):
        fit = probreg.fit("y ~ x + z + C(firm)", sample, cluster="firm", **WEIGHTS[weighting])
    same_columns(fit.table().loc[["x", "z"]], expected["slopes"])
    same_test(fit.test("x, z"), expected["both"])


@pytest.mark.parametrize("method", ["ML", "REML"])
@pytest.mark.parametrize("variance", ["~ x", "~ log(x)", "~ g", "~ log(x) + z", "mean"])
def test_variance_models_equal_gls(answers, sample, variance, method):
    expected = answers["gls"][method][variance]
    fit = probreg.fit(
        "y ~ x + z", sample, variance=variance, reml=method == "REML", cov_type="classical"
    )
    x = sample.x
    columns = {
        "~ x": [x],
        "~ log(x)": [np.log(x)],
        "~ g": [sample.g == "b", sample.g == "c"],
        "~ log(x) + z": [np.log(x), sample.z],
        "mean": [np.log(expected["fitted"]) * 2],  # whose slope is the power of the sd
    }
    z = np.column_stack([np.ones(len(x)), *columns[variance]])
    gamma = np.linalg.lstsq(z, expected["log_variance"])[0]
    # gls stops on the change in the likelihood, so its parameters have about half the digits.
    assert_allclose(fit.params, expected["params"], 1e-6)
    assert_allclose(fit.bse, expected["bse"], 1e-6)
    assert_allclose(fit.variance_model.params, gamma, 1e-5)
    likelihood = answers["gls"]["ML"][variance]["llf"]
    assert_allclose(fit.llf, likelihood, 1e-6 if variance == "mean" else DIGITS)


@pytest.mark.parametrize("position", range(9))
def test_driscoll_kraay_equals_vcovpl_in_any_row_order(answers, sample, position):
    expected = answers["panel"][position]
    fit = probreg.fit(
        "y ~ x + z + u",
        sample.sample(frac=1, random_state=position),
        cov_type="HAC",
        time="year",
        lags=expected["lags"],
        **WEIGHTS[expected["weighting"]],
    )
    assert_allclose(fit.cov_params(), expected["covariance"], DIGITS)
    assert (fit.table()["df"] == sample.year.nunique() - 1).all()
