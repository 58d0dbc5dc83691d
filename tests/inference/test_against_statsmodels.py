"""OLS and WLS against statsmodels, and the bridge to it."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.stattools import jarque_bera

import probreg

FORMULAS = [
    "y ~ x + z",
    "y ~ g + h",
    "y ~ g * x + z:u",
    "np.log(u) ~ np.sqrt(x) + I(z**2) + C(firm, Sum)",
    "y ~ 0 + x + z",
    "y ~ 0 + g + x",
    "y ~ 0 + I(1.0 * (h == 'p')) + I(1.0 * (h == 'q')) + z",
    "y ~ 1",
]
SCALARS = [
    "nobs",
    "df_model",
    "df_resid",
    "ssr",
    "rsquared",
    "rsquared_adj",
    "fvalue",
    "f_pvalue",
    "llf",
    "aic",
    "bic",
]
ARRAYS = ["params", "bse", "tvalues", "pvalues", "resid", "wresid", "fittedvalues"]


def same(ours, theirs, rtol=1e-10):
    assert_allclose(
        ours,
        theirs,
        rtol=rtol,
        atol=1e-12 * np.abs(np.nan_to_num(np.asarray(theirs))).max() + 1e-15 * np.isscalar(theirs),
    )


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("formula", FORMULAS)
def test_every_figure(sample, formula, weights, gaps):
    for name in "xyg" * gaps:
        sample[name] = sample[name].mask(sample["gap"] == name)
    fit = probreg.fit(formula, sample, weights=weights)
    theirs = smf.wls(formula, sample, weights=sample["w"] if weights else 1.0).fit()
    for name in SCALARS + ARRAYS:
        same(getattr(fit, name), getattr(theirs, name))
    assert fit.params.index.equals(theirs.params.index)
    assert fit.resid.index.equals(theirs.resid.index)
    same(fit.conf_int(0.1), theirs.conf_int(0.1))
    same(fit.cov_params(), theirs.cov_params())
    same([fit.sigma**2, fit.sigma_mle**2], [theirs.scale, theirs.ssr / theirs.nobs])
    new = sample.dropna(subset=list("xg"))[:9]
    frame = theirs.get_prediction(new, weights=new["w"] if weights else 1.0).summary_frame()
    same(fit.predict(new, "mean").iloc[:, :4], frame.iloc[:, :4])
    same(fit.predict(new, "observation")[["lower", "upper"]], frame.iloc[:, 4:])
    same(fit.diagnose().table.loc["jarque_bera", "statistic"], jarque_bera(theirs.wresid)[0])


def test_engel(engel):
    fit = probreg.fit("foodexp ~ income", engel)
    assert_allclose(fit.params, [147.4754, 0.485178], rtol=1e-6)
    assert_allclose(fit.bse, [15.9571, 0.0143664], rtol=2e-6)
    checks = fit.diagnose()
    assert_allclose(checks.table.loc["breusch_pagan", "statistic"], 109.263, rtol=5e-6)
    assert "variance grows with income" in checks.advice[0]


@pytest.mark.parametrize(
    ("options", "covariance"),
    [
        ({}, {}),
        ({"weights": "w", "cov_type": "HC3"}, {"cov_type": "HC3"}),
        ({"weights": "w", "weight_type": "known"}, {"cov_type": "fixed scale", "use_t": False}),
        ({"cov_type": "HAC", "lags": 3}, {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}}),
        ({"cov_type": "cluster", "cluster": "firm"}, {"cov_type": "cluster"}),
        (
            {"weights": "f", "weight_type": "frequency", "cov_type": "cluster", "cluster": "firm"},
            {"cov_type": "cluster"},
        ),
        ({"variance": "~ log(x)", "cov_type": "classical"}, {}),
    ],
)
def test_the_bridge_gives_the_same_model(sample, options, covariance):
    fit = probreg.fit("y ~ g + x", sample, **options)
    weights = sample["w"] if options.get("weights") == "w" else 1.0
    if "variance" in options:
        weights = sample["x"] ** -fit.variance_model.params["log(x)"]
        weights /= np.exp(np.log(weights).mean())
    if options.get("weight_type") == "frequency":
        sample = sample.loc[sample.index.repeat(sample["f"])].reset_index()
    if "cluster" in options:
        covariance = covariance | {"cov_kwds": {"groups": sample["firm"]}}
    theirs = smf.wls("y ~ g + x", sample, weights=weights).fit(**{"use_t": True} | covariance)
    bridged = fit.to_statsmodels()
    for name in ("params", "bse", "pvalues", "nobs", "rsquared", "ssr"):
        same(getattr(fit, name), getattr(theirs, name), 1e-9)
        same(getattr(bridged, name), getattr(theirs, name), 1e-9)
    same(bridged.cov_params(), theirs.cov_params(), 1e-9)
    same(bridged.conf_int(), theirs.conf_int(), 1e-9)
    assert "g[T.b]" in str(bridged.summary())


def test_the_bridge_knows_the_formula(sample):
    fit = probreg.fit("y ~ C(g, Sum) + poly(x, 2) + log(u):z + I(z > 0)", sample)
    theirs, new = (
        fit.to_statsmodels(),
        sample.assign(x=sample.x[1:], g=sample.g.drop(2)).iloc[:9, ::-1],
    )
    same(theirs.predict(new), fit.predict(new))
    ours = fit.anova(3)["statistic"].drop("Intercept")  # which theirs tests at the baseline
    same(anova_lm(theirs, typ=3)["F"][ours.index], ours)
