"""Correlated errors and Kenward and Roger's adjustment, against nlme, mmrm and pbkrtest.

data/generate_correlated.R and data/generate_mmrm.R make the data and the answers.
"""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg

DATA = Path(__file__).parent.parent / "data"
NLME = json.loads((DATA / "r_correlated.json").read_text())
MMRM = json.loads((DATA / "r_mmrm.json").read_text())
PANEL = pd.read_csv(DATA / "panel.csv")
MODEL = "y ~ base + x + arm * visit"
OPTIMISED = 1e-4
BY_NLME = {
    "gaps": ("", {}),
    "uneven": ("", {"time": "day"}),
    "weights": ("", {"weights": "w"}),
    "variance": ("", {"variance": "~ log(x)"}),
    "by_visit": ("", {"variance": "~ C(visit)"}),
    "intercepts": ("+ (1 | site)", {}),
    "slopes": ("+ (x | site)", {}),
    "everything": ("+ (1 | id)", {"time": "day", "variance": "~ log(x)"}),
    "unstructured": ("", {"correlation": "unstructured"}),
}
BY_MMRM = {
    "unstructured": {"correlation": "unstructured"},
    "weighted": {"correlation": "unstructured", "weights": "w"},
    "ar1": {"correlation": "ar1"},
}


def in_r_order(values, terms):
    names = [re.sub(r"C\((\w+)\)", r"\1", name) for name in values.index]
    names = [re.sub(r"\[T\.(\w+)\]", r"\1", name) for name in names]
    return values.set_axis(names).rename({"Intercept": "(Intercept)"}).loc[terms]


@pytest.mark.parametrize("method", ["REML", "ML"])
@pytest.mark.parametrize("name", ["series", *BY_NLME])
def test_it_agrees_with_nlme_and_its_likelihood_is_no_lower(name, method):
    options = {"correlation": "ar1", "cov_type": "classical", "reml": method == "REML"}
    if name == "series":
        fit = probreg.fit("y ~ t + x", NLME["series"], time="t", **options)
        table = fit.table()
    else:
        random, changes = BY_NLME[name]
        options |= {"time": "visit", "panel": "id"} | changes
        fit = probreg.fit(f"{MODEL} {random}", PANEL, **options)
        table = in_r_order(fit.table(), NLME["terms"])
    expected, by_ml = NLME[method][name], NLME["ML"][name]
    std_errors = np.array(expected["std_error"])
    if method == "ML" and not fit._estimate.groups:  # gls alone then divides by n - k
        std_errors *= np.sqrt(fit.df_resid / fit.nobs)
    assert_allclose((table["estimate"] - expected["estimate"]) / std_errors, 0, atol=OPTIMISED)
    assert_allclose(table["std_error"], std_errors, rtol=OPTIMISED)
    assert -1e-8 < fit.llf - by_ml["llf"] < 1e-5
    assert fit.aic == pytest.approx(2 * (by_ml["parameters"] - 1 - by_ml["llf"]))
    if name != "unstructured":
        rho = fit._estimate.description.error_parameters["rho"]
        assert rho == pytest.approx(expected["rho"], abs=OPTIMISED)


@pytest.mark.parametrize("name", BY_MMRM)
def test_it_agrees_with_mmrm(name):
    expected = MMRM[name]
    formula = "y ~ base + x + arm * C(visit)"
    fit = probreg.fit(formula, PANEL, time="visit", panel="id", **BY_MMRM[name])
    assert fit.cov_type == "kenward-roger"
    assert_allclose(in_r_order(fit.params, expected["terms"]), expected["estimate"], atol=1e-5)
    assert -1e-8 < fit.llf - expected["llf"] < 1e-6
    for cov_type in ("kenward-roger", "classical", "robust"):
        table = in_r_order(fit.with_cov(cov_type).table(), expected["terms"])
        for column, values in expected[cov_type].items():
            assert_allclose(table[column], values, rtol=OPTIMISED, err_msg=cov_type)
    test = fit.test(", ".join(f"{name} = 0" for name in fit.params.index if ":" in name))
    joint = [expected["joint"][key] for key in ("f_stat", "denom_df", "p_val")]
    assert_allclose([test.statistic, test.df_denom, test.p_value], joint, rtol=OPTIMISED)
    means = fit.means("arm", by="visit", balanced=True).sort_index(level=["visit", "arm"])
    for column, values in expected["means"].items():
        assert_allclose(means[column], values, rtol=OPTIMISED)
    if name != "ar1":
        assert_allclose(fit.error_cov(), expected["covariance"], rtol=OPTIMISED)


@pytest.mark.parametrize("random", NLME["pbkrtest"])
def test_random_effects_alone_agree_with_pbkrtest(random):
    expected = NLME["pbkrtest"][random]
    fit = probreg.fit(f"{MODEL} + {random}", PANEL, cov_type="kenward-roger")
    table = in_r_order(fit.table(), expected["terms"])
    assert_allclose(table["std_error"], expected["std_error"], rtol=1e-6)
    assert_allclose(table["df"], expected["df"], rtol=1e-5)
    test = fit.test("arm[T.b]:visit = 0, arm[T.c]:visit = 0")
    joint = [expected["statistic"], expected["df_denom"]]
    assert_allclose([test.statistic, test.df_denom], joint, rtol=1e-5)
    assert probreg.fit(f"{MODEL} + {random}", PANEL).cov_type == "classical"
