"""Absorbed and random effects, against fixest, lme4, lmerTest, nlme, metafor and clubSandwich.

data/generate_absorbed.R and data/generate_groups.R make the data and the answers.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg

DATA = Path(__file__).parent.parent / "data"
ANSWERS = json.loads((DATA / "r_groups.json").read_text())
ANSWERS["fixest"] = json.loads((DATA / "r_absorbed.json").read_text())
SOLVED, OPTIMISED = 1e-8, 1e-4
# lme4's log-likelihood is this uncertain from rounding alone.
ROUNDING = 1e-7
FIRST = 12  # R's answers for single rows are for this many
GROUPINGS = ["g", "u", "five", "a", "b", "c", "h", "k"]

both_methods = pytest.mark.parametrize("method", ["REML", "ML"])


def cases(source, names=None):
    names = names or list(ANSWERS[source])
    return pytest.mark.parametrize("case", [ANSWERS[source][name] for name in names], ids=names)


@pytest.fixture
def workers():
    return pd.read_csv(DATA / "workers.csv")


@pytest.fixture
def grouped():
    return pd.read_csv(DATA / "grouped.csv")


@pytest.fixture
def studies():
    return pd.read_csv(DATA / "studies.csv")


def same_terms(actual, expected, digits=OPTIMISED):
    assert set(actual.index) == set(expected)
    assert_allclose(actual[list(expected)], list(expected.values()), digits)


def same_estimates(fit, expected):
    same_terms(fit.params, expected["params"])
    same_terms(fit.bse, expected["bse"])


def same_likelihood(llf, expected):
    assert expected - ROUNDING <= llf <= expected + OPTIMISED


def same_frame(actual, expected, zero):
    """Compare by label. Entries near 0 are held to the frame's largest, or else to `zero`."""
    expected = pd.DataFrame(**expected)
    actual = actual.set_axis([":".join(np.atleast_1d(level)) for level in actual.index])
    assert actual.shape == expected.shape
    atol = max(OPTIMISED / 10 * expected.abs().max(axis=None), zero)
    assert_allclose(actual.loc[expected.index, expected.columns], expected, OPTIMISED, atol)


def same_groups(fit, expected):
    for name, cov in expected["group_cov"].items():
        same_frame(fit.group_cov(name), cov, zero=1e-8)
        same_frame(fit.group_effects(name), expected["group_effects"][name], zero=1e-8)


def same_rows(actual, expected):
    assert_allclose(actual, expected, OPTIMISED, atol=OPTIMISED / 10)


@cases("fixest")
def test_absorbed_fit(case, workers):
    fit = probreg.fit(case["formula"], workers, weights=case["weights"])
    assert (fit.nobs, fit.df_resid) == (case["nobs"], case["df_resid"])
    same_terms(fit.params, dict(zip("xz", case["params"], strict=True)), SOLVED)
    for name in ("rsquared", "rsquared_within", "sigma", "llf"):
        assert_allclose(getattr(fit, name), case[name], SOLVED, err_msg=name)
    assert_allclose(fit.influence()["leverage"][case["rows"]], case["leverage"], SOLVED)
    assert_allclose(fit.predict(workers.loc[case["rows"]]), case["known"], SOLVED, atol=SOLVED)


@cases("fixest")
def test_absorbed_errors(case, workers):
    for cov_type, bse in case["bse"].items():
        fit = probreg.fit(case["formula"], workers, weights=case["weights"], cov_type=cov_type)
        assert_allclose(fit.bse, bse, SOLVED, err_msg=cov_type)


@cases("fixest", [name for name, case in ANSWERS["fixest"].items() if case["clustered"]])
def test_absorbed_clustered_errors(case, workers):
    for expected in case["clustered"]:
        cluster = expected["cluster"]
        fit = probreg.fit(
            case["formula"], workers, weights=case["weights"], cov_type="cluster", cluster=cluster
        )
        assert_allclose(fit.bse, expected["bse"], SOLVED, err_msg=str(cluster))
        assert_allclose(fit.table()["df"], expected["df"], err_msg=str(cluster))


def mixed(case, data, method):
    return probreg.fit(case["formula"], data, weights=case["weights"], reml=method == "REML")


@both_methods
@cases("lmer")
def test_random_fit(case, method, grouped):
    fit, expected = mixed(case, grouped, method), case[method]
    same_likelihood(fit.llf, case["llf"])
    same_estimates(fit, expected)
    assert_allclose(fit.sigma, expected["sigma"], OPTIMISED)
    same_groups(fit, expected)


@both_methods
@cases("lmer")
def test_satterthwaite(case, method, grouped):
    fit, expected = mixed(case, grouped, method), case[method]
    same_terms(fit.table()["df"], expected["df"])
    factor = expected["factor_test"]
    row = fit.anova().loc["f", ["statistic", "df"]]
    assert_allclose(row, [factor["statistic"], factor["df"]], OPTIMISED)
    assert_allclose(fit.test("f").df_denom, factor["df_denom"], OPTIMISED)


@cases("lmer")
def test_random_rows(case, grouped):
    fit, expected, rows = mixed(case, grouped, "REML"), case["REML"], grouped[:FIRST]
    assert_allclose(fit.influence()["leverage"][:FIRST], expected["leverage"], OPTIMISED)
    same_rows(fit.predict(rows), expected["known"])
    same_rows(fit.predict(rows.assign(**dict.fromkeys(GROUPINGS, "new"))), expected["new"])


@both_methods
@cases("lmer", ["slope", "uneven_slope", "crossed_slopes", "correlation_plus", "far_apart"])
def test_bad_scales_give_the_answers_of_good_ones(case, method, grouped):
    origin, x_unit, y_unit = 1e8, 1e6, 1e-6
    response = case["formula"].split()[0]
    data = grouped.assign(x=origin + x_unit * grouped.x, **{response: y_unit * grouped[response]})
    fit, expected = mixed(case, data, method), case[method]

    def back(terms):
        """Give the matrix that takes coefficients to the well-scaled data's."""
        matrix = pd.DataFrame(np.eye(len(terms)), terms, terms)
        if "x" in terms:
            matrix.loc[["Intercept", "x"], "x"] = origin, x_unit
        return matrix / y_unit

    same_likelihood(fit.llf + len(data) * np.log(y_unit), case["llf"])
    fixed = back(fit.params.index)
    same_terms(fixed @ fit.params, expected["params"])
    variances = np.diag(fixed @ fit.cov_params() @ fixed.T)
    same_terms(pd.Series(np.sqrt(variances), fixed.index), expected["bse"])
    slopes = {term: df for term, df in expected["df"].items() if term != "Intercept"}
    same_terms(fit.table()["df"].drop("Intercept"), slopes)
    assert_allclose(fit.sigma / y_unit, expected["sigma"], OPTIMISED)
    for name, cov in expected["group_cov"].items():
        random = back(cov["index"])
        same_frame(random @ fit.group_cov(name) @ random.T, cov, zero=0)
        same_frame(fit.group_effects(name) @ random.T, expected["group_effects"][name], zero=0)
    same_rows(fit.predict(data[:FIRST]) / y_unit, expected["known"])


@cases("club")
def test_cr2_of_the_whitened_model(case, grouped):
    fit = probreg.fit(case["formula"], grouped, weights=case["weights"], cluster=case["cluster"])
    same_estimates(fit, case["whitened"])
    same_terms(fit.table()["df"], case["whitened"]["df"])


@both_methods
@cases("nlme")
def test_variance_model_beside_groups(case, method, grouped):
    options = {"variance": case["variance"], "reml": method == "REML", "cov_type": "classical"}
    fit, expected = probreg.fit(case["formula"], grouped, **options), case[method]
    same_likelihood(fit.llf, case["llf"])
    same_estimates(fit, expected)
    same_rows(fit.predict(grouped[:FIRST]), expected["known"])
    if "group_cov" in expected:
        same_groups(fit, expected)


def meta(formula, studies, method="REML"):
    return probreg.fit(formula, studies, weights="1/v", weight_type="known", reml=method == "REML")


def same_q(fit, expected):
    for name, value in expected["heterogeneity"].items():
        assert_allclose(getattr(fit.heterogeneity, name), value, SOLVED, err_msg=name)


@cases("rma")
def test_common_effect_meta_regression(case, studies):
    fit, expected = meta(case["formula"], studies), case["FE"]
    same_estimates(fit, expected)
    same_q(fit, expected)
    assert_allclose(fit.heterogeneity.i_squared, expected["i_squared"], SOLVED)


@both_methods
@cases("rma")
def test_random_effects_meta_regression(case, method, studies):
    fit, expected = meta(case["formula"] + " + (1 | study)", studies, method), case[method]
    same_likelihood(fit.llf, case["llf"])
    same_estimates(fit, expected)
    same_q(fit, expected)
    tau_squared = [fit.group_cov("study").iloc[0, 0], fit.heterogeneity.tau_squared]
    assert_allclose(tau_squared, expected["tau_squared"], OPTIMISED, atol=1e-10)
    assert_allclose(fit.heterogeneity.i_squared, expected["i_squared"], OPTIMISED, atol=1e-8)
    same_rows(fit.group_effects("study").loc[studies.study, "Intercept"], expected["modes"])


@both_methods
@cases("rma_mv")
def test_outcomes_within_trials(case, method, studies):
    fit, expected = meta(case["formula"] + " + (1 | trial/outcome)", studies, method), case[method]
    same_likelihood(fit.llf, case["llf"])
    same_estimates(fit, expected)
    same_q(fit, expected)
    for name, variance in expected["variances"].items():
        assert_allclose(fit.group_cov(name).iloc[0, 0], variance, OPTIMISED, err_msg=name)
