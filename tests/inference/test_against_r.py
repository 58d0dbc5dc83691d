"""Each statistic against R, on a grid of formula, weights, covariance and missing values."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probreg

WEIGHTS = {
    "none": {},
    "relative": {"weights": "w"},
    "frequency": {"weights": "f", "weight_type": "frequency"},
}
COVARIANCES = {
    **{
        kind: {"cov_type": kind}
        for kind in ("classical", "HC0", "HC1", "HC2", "HC3", "HC4", "robust")
    },
    "HAC": {"cov_type": "HAC", "lags": 3},
    "cluster": {"cov_type": "cluster", "cluster": "firm"},
    "twoway": {"cov_type": "cluster", "cluster": ["firm", "year"]},
    "CR2": {"cluster": "firm"},
}


def close(actual, expected, rtol=1e-8):
    assert_allclose(np.asarray(actual, float), np.asarray(expected, float), rtol=rtol)


def as_in_r(name):
    name = re.sub(r"\[(T\.)?(\w+)\]", r"\2", name).replace(" ** ", "^")
    return "(Intercept)" if name == "Intercept" else name


def by_term(series, expected, atol=0):
    assert_allclose(
        series.rename(index=as_in_r)[list(expected)], list(expected.values()), 1e-8, atol
    )


@pytest.fixture(params=range(30))
def case(request, r, sample):
    """Give R's answers, the data with its gaps, and the arguments that ask the same of us."""
    expected, data = r["grid"][request.param], sample.copy()
    for name in "xyg" * expected["gaps"]:
        data[name] = data[name].mask(data["gap"] == name)
    return expected, data, WEIGHTS[expected["weighting"]]


def test_the_fit(case, sample):
    expected, data, options = case
    fit = probreg.fit(expected["formula"], data, **options)
    close(fit.params.rename(index=as_in_r)[expected["names"]], expected["params"])
    for name in ("rsquared", "rsquared_adj", "sigma", "fvalue", "llf", "nobs"):
        close(getattr(fit, name), expected[name])
    for kind in (1, 2, 3):
        # R subtracts two residual sums of squares, so a tiny result carries their rounding.
        by_term(fit.anova(kind)["sum_sq"], expected[f"sum_sq_{kind}"], atol=np.spacing(fit.ssr))
    close(
        fit.predict(sample[:3], "observation")[["mean", "lower", "upper"]], expected["observation"]
    )
    close(fit.influence().iloc[0], expected["influence"])
    if "gvif" in expected:
        by_term(fit.vif()["gvif"], expected["gvif"])


@pytest.mark.filterwarnings("ignore:There is no standard error")
def test_every_covariance(case, sample):
    expected, data, options = case
    plain = probreg.fit(expected["formula"], data, **options)
    for kind, arguments in COVARIANCES.items():
        fit, answers = (
            probreg.fit(expected["formula"], data, **options, **arguments),
            expected["covariances"][kind],
        )
        table = fit.table().rename(index=as_in_r).loc[expected["names"]]
        close(plain.with_cov(**arguments).bse, fit.bse, 1e-12)
        close(table["std_error"], answers["bse"])
        if answers["df"]:  # then joint tests are HTZ, which test_robust_against_r.py checks
            close(table["df"], answers["df"])
        elif answers["anova"]:
            by_term(fit.anova()["statistic"], answers["anova"])
        if None not in answers["mean_errors"]:
            close(fit.predict(sample[:3], "mean")["std_error"], answers["mean_errors"])
        first, second = (
            next(n for n in fit.params.index if as_in_r(n) == name)
            for name in expected["names"][:2]
        )
        close(fit.test(f"{first} - 2*{second} = 1").statistic, answers["equal"])


def test_the_checks(case):
    expected, data, options = case
    table = probreg.fit(expected["formula"], data, **options).diagnose(order_by="x").table
    for name in ("breusch_pagan", "white"):
        close(table.loc[name, ["statistic", "df"]], expected[name])
    close(table.loc["outliers", "statistic"], expected["outlier"])
    if expected["weighting"] != "frequency":
        close(table.loc["ljung_box", "statistic"], expected["ljung_box"])
    for name, values in expected.get("lmtest", {}).items():
        close(table.loc[name, ["statistic", "p_value"]], values, 1e-7)


def test_the_exact_durbin_watson_p_value(r, sample):
    table = probreg.fit("y ~ x + z", sample[:40]).diagnose().table
    close(table.loc["durbin_watson", "p_value"], r["small_dw"], 1e-6)


@pytest.mark.parametrize("variance", ["~ x", "~ log(x)", "~ g", "~ log(x) + z", "mean"])
def test_variance_models_equal_gls(r, sample, variance):
    fit = probreg.fit("y ~ x + z", sample, variance=variance, reml=False, cov_type="classical")
    expected = r["gls"][variance]
    # gls stops on the change in the likelihood, so its parameters have about half the digits.
    close(fit.llf, expected["llf"], 1e-8 if variance != "mean" else 1e-6)
    close(fit.params, expected["params"], 1e-5)
    close(fit.bse, expected["bse"], 1e-4)
    if variance != "~ g":
        close(
            fit.variance_model.params[1:] / (1 if variance == "mean" else 2),
            expected["power"],
            1e-4,
        )


def test_effects_equal_emmeans(r, sample):
    fit = probreg.fit("y ~ g * x + log(u) + z + I(z**2)", sample)
    effects, expected = fit.effects(), r["effects"]
    for column in ("estimate", "std_error"):
        close(effects.loc["x", column], expected["x"][column])
        close(effects.loc[["g: b - a", "g: c - a"], column], expected["g"][column])
        close(fit.effects(by="g").loc["x", column], expected["x_by_g"][column])


def test_several_responses(r, sample):
    multi = probreg.fit("y + v ~ x + z + g", sample)
    close(multi.resid_cov, r["resid_cov"])
    table = multi.manova(type=1)
    for name, expected in r["manova"].items():
        close(table[name], np.array(expected)[:, 1])
    close(table[["statistic", "df", "df_denom", "p_value"]], np.array(r["manova"]["pillai"])[:, 2:])


def test_poly_is_rs_basis(r, sample):
    close(probreg.fit("y ~ poly(x, 4)", sample).params, r["poly"])


def test_nested_models(r, sample):
    [test] = probreg.compare(
        probreg.fit("y ~ x", sample), probreg.fit("y ~ poly(x, 2) + g", sample)
    ).tests
    close([test.statistic, test.df], [r["nested"], 3])


@pytest.mark.parametrize("weighting", ["none", "relative"])
def test_the_lasso_equals_glmnet(r, sample, weighting):
    for penalty, expected in zip((0.5, 0.1, 0.01), r["lasso"][weighting], strict=True):
        fit = probreg.lasso("y ~ x + z + u + g", sample, penalty=penalty, **WEIGHTS[weighting])
        close(fit.params[["Intercept", "x", "z", "u", "g[T.b]", "g[T.c]"]], expected, 1e-7)
