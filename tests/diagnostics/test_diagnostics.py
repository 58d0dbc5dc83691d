"""The verdict on the variance, and its repair. benchmarks/calibration.py measures their rates."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import probreg
from probreg import ProbregError


def simulate(sd, rows=600, seed=1, mean=lambda d: 0):
    random = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": random.lognormal(0, 0.6, rows),
            "z": random.normal(size=rows),
            "g": random.choice(list("abc"), rows),
        }
    )
    data["proxy"] = data.x + 0.4 * random.normal(size=rows)
    return data.assign(y=9 + data.x + data.z + mean(data) + sd(data) * random.normal(size=rows))


FORMULA = "y ~ z + proxy + g + x"


@pytest.mark.parametrize(
    ("sd", "drivers", "words"),
    [
        (lambda d: d.x, ["x"], "grows with x"),
        (lambda d: np.exp(-0.5 * d.z), ["z"], "falls with z"),
        (lambda d: 0.3 + d.z**2, ["z"], "least in the middle"),
        (lambda d: 1 + 2 * (d.g == "b"), ["g"], "as large for 'b'"),
        (lambda d: d.x * np.exp(0.3 * d.z), ["x", "z"], "also changes with z"),
    ],
)
def test_drivers_are_named_and_repaired(sd, drivers, words):
    df = simulate(sd)
    checks = probreg.fit(FORMULA, df).diagnose()
    assert checks.heteroskedastic is True
    assert checks.variance_drivers == drivers
    assert words in " ".join(checks.advice)
    [fix] = checks.findings.query("kind == 'variance'")["fix"]
    repaired = probreg.fit(FORMULA, df).refit(**fix)
    assert repaired.cov_type == "robust"
    assert "chosen by BIC" in repr(repaired)
    assert all(name in repaired.variance_model.formula for name in drivers)
    assert repaired.diagnose(alpha=0.01).heteroskedastic is False


def test_the_size_of_the_change():
    checks = probreg.fit(FORMULA, simulate(lambda d: 1 + 2 * (d.g == "b"), 20_000)).diagnose()
    assert_allclose(checks.sd_ratio, 3, rtol=0.04)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + C(g)"])
@pytest.mark.slow
def test_false_alarms_are_rare_under_skewed_errors(formula):
    random, alarms = np.random.default_rng(0), 0
    for _ in range(200):
        data = {
            "x": random.lognormal(0, 0.6, 200),
            "g": random.integers(20, size=200),
            "y": random.exponential(size=200),
        }
        alarms += probreg.fit(formula, data).diagnose().heteroskedastic
    assert alarms <= stats.binom.ppf(0.99, 200, 0.05)


def test_constant_variance_is_left_alone():
    fit = probreg.fit(FORMULA, simulate(lambda d: 1), variance="auto")
    assert fit.variance_model is None
    assert "constant, chosen by BIC" in repr(fit)
    assert fit.diagnose().status == "not found"


def test_a_significant_but_tiny_change_is_trivial():
    checks = probreg.fit("y ~ x + z", simulate(lambda d: 1 + 0.02 * d.z, 300_000)).diagnose()
    assert checks.table.loc["breusch_pagan", "flagged"]
    assert not checks.heteroskedastic
    assert "trivial" in checks.advice[0]


def test_few_rows_give_no_all_clear():
    assert (
        "not an all-clear"
        in probreg.fit("y ~ x + z", simulate(lambda d: 1, 20)).diagnose().advice[0]
    )


def test_a_missing_curve_is_told_from_changing_variance():
    advice = " ".join(
        probreg.fit(FORMULA, simulate(lambda d: 1, mean=lambda d: d.z**2)).diagnose().advice
    )
    assert "bends with z" in advice
    assert "The variance" not in advice
    assert "I(center(z)**2)" in advice
    assert "curve" not in " ".join(probreg.fit(FORMULA, simulate(lambda d: d.x)).diagnose().advice)


def test_outliers_are_told_from_changing_variance():
    data = simulate(lambda d: 1)
    rows = data.x.nlargest(12).index[::4]
    data.loc[rows, "y"] += [14, -15, 13]
    advice = " ".join(probreg.fit(FORMULA, data).diagnose().advice)
    assert re.match("Rows .* are outliers", advice)
    assert "The variance" not in advice
    assert all(str(row) in advice for row in rows)


def test_other_findings_get_advice():
    data = simulate(lambda d: 1, mean=lambda d: 2 * np.sin(d.index / 20)).assign(
        twin=lambda d: d.z + 0.01 * d.proxy
    )
    advice = " ".join(probreg.fit("y ~ x + z + twin", data).diagnose().advice)
    assert 'refit(cov_type="HAC")' in advice
    assert "Collinearity" in advice


def test_a_u_shape_survives_a_straight_variance_model():
    fit = probreg.fit("y ~ x + z", simulate(lambda d: 0.05 + d.z**2), variance="~ z")
    checks = fit.diagnose()
    assert checks.variance_drivers == ["z"]
    assert checks.table.loc[["breusch_pagan", "white"], "df"].tolist() == [1, 4]
    alone = probreg.fit("y ~ z", simulate(lambda d: 0.05 + d.z**2), variance="~ z").diagnose().table
    assert "already fits" in alone.loc["breusch_pagan", "note"]
    assert alone.loc["white", "flagged"]


def test_wrong_weights_are_caught():
    data = simulate(lambda d: 1).assign(w=np.random.default_rng(2).lognormal(size=600))
    assert probreg.fit(FORMULA, data, weights="w").diagnose().variance_drivers == ["the weights"]
    assert (
        not probreg.fit(FORMULA, simulate(lambda d: d.x), weights="1 / x**2")
        .diagnose()
        .heteroskedastic
    )


def test_goldfeld_quandt_keeps_ties_together(sample):
    def variance(part):
        return probreg.fit("y ~ z", part).sigma ** 2

    for data in (sample, sample.sample(frac=1, random_state=1)):
        row = probreg.fit("y ~ z", data).diagnose(order_by="f").table.loc["goldfeld_quandt"]
        assert_allclose(
            row["statistic"], variance(sample[sample.f > 2]) / variance(sample[sample.f <= 2])
        )
        assert "f above 2" in row["note"]


def test_white_takes_the_fitted_values_on_a_wide_design():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(200, 31))).add_prefix("x")
    fit = probreg.fit("x0 ~ .", data)
    aux = probreg.fit("u ~ f + I(f**2)", {"u": fit.resid**2, "f": fit.fittedvalues})
    assert_allclose(
        fit.diagnose().table.loc["white", ["statistic", "df"]].astype(float),
        [200 * aux.rsquared, 2],
    )


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ g", "y ~ 0 + x", "y ~ x + z"])
@pytest.mark.parametrize("rows", [4, 6, 8, 12])
@pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
def test_a_check_that_cannot_run_says_why(sample, formula, rows):
    checks = probreg.fit(formula, sample[:rows]).diagnose()
    assert checks.table["note"].str.startswith("not run: ").equals(checks.table["statistic"].isna())
    assert "nan" not in repr(checks).lower()


def test_the_variance_model_maximises_the_likelihood_and_corrects_for_kurtosis(sample):
    x, z = np.c_[np.ones(120), sample.x], np.c_[np.ones(120), np.log(sample.x), sample.u]

    def minus_log_likelihood(p):
        return -stats.norm.logpdf(
            sample.y, x @ p[:2], np.exp(z @ p[2:] / 2) / np.sqrt(sample.w)
        ).sum()

    best = optimize.minimize(minus_log_likelihood, np.ones(5), tol=1e-9)
    fit, constant = (
        probreg.fit("y ~ x", sample, weights="w", variance=v, reml=False)
        for v in ("~ log(x) + u", None)
    )
    model = fit.variance_model
    assert_allclose(np.r_[fit.params, model.params], best.x, atol=1e-5)
    assert_allclose([fit.llf, fit.aic], [-best.fun, 2 * best.fun + 8])
    inflation = (np.mean(fit.wresid**4) / np.mean(fit.wresid**2) ** 2 - 1) / 2
    assert_allclose(model.test.statistic, 2 * (fit.llf - constant.llf) / inflation)
    assert_allclose(model.bse**2, 2 * inflation * np.diag(np.linalg.inv(z.T @ z)))
    mean, observation = (fit.predict(sample, kind)["std_error"] for kind in ("mean", "observation"))
    assert_allclose(observation**2 - mean**2, np.exp(z @ model.params) / sample.w * 120 / 118)


@pytest.mark.parametrize("size", [1, 5])
def test_a_group_whose_variance_collapses_is_an_error(sample, size):
    sample.loc[: size - 1, ["g", "y"]] = "z", 3.0
    with pytest.raises(ProbregError, match="collapses to 0"):
        probreg.fit("y ~ g", sample, variance="~ g")


def test_engel_is_diagnosed_repaired_and_clean(engel):
    fit, repaired = (probreg.fit("foodexp ~ income", engel, variance=v) for v in (None, "auto"))
    assert fit.diagnose().variance_drivers == ["income"]
    assert repaired.diagnose().status == "not found"
    assert repaired.aic < fit.aic - 150
    intervals = repaired.predict(engel, "observation")
    covered = engel.foodexp.between(intervals["lower"], intervals["upper"])
    assert covered.groupby(pd.qcut(engel.income, 3), observed=True).mean().min() > 0.92


def test_many_small_changes_are_not_trivial():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.uniform(-1, 1, (50_000, 20))).add_prefix("x")
    checks = probreg.fit(
        "y ~ .", data.assign(y=np.exp(0.09 * data.sum(axis=1)) * random.normal(size=50_000))
    ).diagnose()
    assert checks.heteroskedastic
    assert "With all variables together" in checks.advice[0]


@pytest.mark.parametrize("rows", [500, 5000])
def test_the_power_of_the_mean_is_wls_at_its_own_weights(rows, block_rows):
    data = simulate(lambda d: d.x, rows)
    block_rows(300)
    fit = probreg.fit("y ~ x", data, variance="mean", reml=False, cov_type="classical")
    again = probreg.fit(
        "y ~ x", data, weights=fit.fittedvalues ** (-2 * fit.variance_model.params.iloc[1])
    )
    assert_allclose([*fit.params, *fit.bse, fit.llf], [*again.params, *again.bse, again.llf], 1e-7)


@pytest.mark.parametrize("variance", ["~ log(x)", "auto"])
def test_a_vast_range_of_variances_is_no_collapse(variance):
    random = np.random.default_rng(0)
    x = random.lognormal(0, 1.5, 2000)
    fit = probreg.fit(
        "y ~ x", {"x": x, "y": 1 + 2 * x + x**2 * random.normal(size=2000)}, variance=variance
    )
    assert_allclose([*fit.params, fit.variance_model.params["log(x)"]], [1, 2, 4], rtol=0.02)


def test_a_far_out_row_cannot_give_itself_no_variance():
    from statsmodels.datasets import statecrime

    formula, data = "violent ~ poverty + single + urban + hs_grad", statecrime.load_pandas().data
    with pytest.raises(ProbregError, match="collapses to 0"):
        probreg.fit(formula, data, variance="~ single + I(single**2)", reml=False)
    assert probreg.fit(formula, data, variance="auto").influence()["leverage"].max() < 0.9


@pytest.mark.filterwarnings("ignore:Leverage is 1")
def test_a_rare_level_does_not_stop_the_search(tmp_path):
    data = simulate(lambda d: 1 + 4 * (d.g == "b"))
    data.loc[0, "g"] = "rare"
    fit = probreg.fit("y ~ g + x + z", data, variance="auto")
    fit.save(tmp_path / "model.json")
    errors = (
        probreg.load(tmp_path / "model.json")
        .predict(data, "observation")["std_error"]
        .groupby(data.g)
        .mean()
    )
    assert_allclose(errors[list("abc")], [1, 5, 1], rtol=0.15)


def test_the_search_does_not_depend_on_the_origin():
    t = np.arange(300.0)
    y = t + np.exp(((t - 150) / 100) ** 2) * np.random.default_rng(0).normal(size=300)
    assert_allclose(
        *(
            probreg.fit("y ~ x", {"x": origin + t, "y": y}, variance="auto").llf
            for origin in (0, 1e12)
        )
    )


def test_the_response_cannot_set_its_own_weight(sample):
    with pytest.raises(ProbregError, match='variance="mean"'):
        probreg.fit("y ~ x", sample, variance="~ y")
    with pytest.warns(probreg.ProbregWarning, match="biases"):
        probreg.fit("y ~ x", sample, weights="1 / y**2")


def test_advice_keeps_the_allowance_for_dependence(engel):
    fit = probreg.fit("foodexp ~ income", engel, cov_type="HAC", lags=3)
    findings = fit.diagnose().findings
    [fix] = findings.query("kind == 'variance'")["fix"]
    assert fit.refit(**fix).cov_type == "HAC"
    assert "dependence" not in findings["kind"].tolist()


@pytest.mark.parametrize("noisy", [0, 39])
def test_one_noisy_level_among_many_is_found_whatever_its_name(noisy):
    g = np.repeat(np.arange(40), 25)
    y = np.where(g == noisy, 4, 1) * np.random.default_rng(0).normal(size=1000)
    assert (
        f"as large for {noisy} as" in probreg.fit("y ~ C(g)", {"g": g, "y": y}).diagnose().advice[0]
    )
