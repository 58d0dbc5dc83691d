"""The posterior of absorbed effects, against that of the fit with dummies, and closed forms."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probreg
from probreg import ProbregError
from probreg.priors import Flat, HalfNormal, Jeffreys, Normal

pytestmark = pytest.mark.xdist_group("pymc")
FLAT = {"priors": Flat(), "sigma_prior": Jeffreys(), "seed": 1}


@pytest.fixture(scope="module")
def panel():
    random = np.random.default_rng(4)
    firm, year = np.divmod(np.arange(60), 4)
    frame = pd.DataFrame({"firm": firm, "year": year, "w": random.uniform(0.5, 2, 60)})
    frame["x"] = random.normal(firm + 20, 1)
    frame["u"] = random.normal(size=60)
    mean = frame["x"] + 5 * random.normal(size=15)[firm] + year
    return frame.assign(y=random.normal(mean, frame["w"] ** -0.5))


@pytest.mark.parametrize("sampler", ["exact", "nuts"])
def test_sigma_loses_a_df_to_each_effect(panel, sampler):
    fit = probreg.fit("y ~ x + u | firm + year", panel, weights="w")
    dummies = probreg.fit("y ~ x + u + C(firm) + C(year)", panel, weights="w")
    draws = fit.bayes(**FLAT, sampler=sampler).idata.posterior
    scaled = dummies.ssr / draws["sigma"].to_numpy().ravel()[::4] ** 2
    assert stats.kstest(scaled, stats.chi2(40).cdf).pvalue > 0.001
    drawn = {
        "x": draws["coef"].sel(term="x"),
        "Intercept": draws["effects(firm)"][..., 0, 0],
        "C(year)[T.2]": draws["effects(year)"].sel({"level(year)": 2}),
    }
    for name, values in drawn.items():
        reference = stats.t(40, dummies.params[name], dummies.bse[name])
        assert stats.kstest(values.to_numpy().ravel()[::4], reference.cdf).pvalue > 0.001


def test_an_informative_prior_moves_all_as_with_dummies(panel):
    options = {"sigma_prior": HalfNormal(1), "sampler": "exact", "seed": 1}
    priors = {"x": Normal(0.5, 0.1), "u": Normal(0, 1)}
    ours = probreg.fit("y ~ x + u | firm + year", panel, weights="w").bayes(
        priors=priors, **options
    )
    flat = dict.fromkeys(["Intercept", "C(firm)", "C(year)"], Flat())
    dummies = probreg.fit("y ~ x + u + C(firm) + C(year)", panel, weights="w")
    theirs = dummies.bayes(priors=priors | flat, **options)
    table = theirs.table()
    pairs = [(ours.table(), table.loc[["x", "u", "sigma"]])]
    pairs += [
        (ours.predict(panel, kind), theirs.predict(panel, kind)) for kind in ("mean", "observation")
    ]
    for one, other in pairs:
        assert (abs(one.iloc[:, 0] - other.iloc[:, 0]) < 0.1 * other["std_error"]).all()
        assert_allclose(one["std_error"], other["std_error"], rtol=0.07)
    effect = table.loc["C(year)[T.3]"]
    found = ours.group_effects("year").loc[3, "Intercept"]
    assert abs(found - effect["estimate"]) < 0.1 * effect["std_error"]


@pytest.mark.parametrize(
    "options",
    [
        {"cov_type": "robust"},
        {"cov_type": "HC3"},
        {"cluster": "firm"},
        {"cluster": "firm", "cov_type": "cluster"},
        {"cluster": ["firm", "year"]},
        {"cov_type": "HAC", "lags": 2},
        {"variance": "~ u"},
    ],
)
def test_intervals_are_the_fits_own(panel, options):
    fit = probreg.fit("y ~ x + u | firm + year", panel, **options)
    ours = fit.bayes(**FLAT, sampler="exact", draws=10_000).table().iloc[:2]
    assert_allclose(ours.eval("upper - lower"), fit.table().eval("upper - lower"), rtol=0.04)


def test_loo_is_that_of_refits(panel):
    posterior = probreg.fit("y ~ x | firm + year", panel, weights="w").bayes(
        **FLAT, sampler="exact"
    )
    x = np.c_[panel["x"], np.eye(15)[panel["firm"]], np.eye(4)[panel["year"], 1:]]
    root = np.sqrt(panel["w"].to_numpy())
    x, y = x * root[:, None], panel["y"].to_numpy() * root
    expected = []
    for row in range(60):
        rest = np.delete(x, row, 0)
        coef, [ssr], *_ = np.linalg.lstsq(rest, np.delete(y, row))
        variance = ssr / 40 * (1 + x[row] @ np.linalg.solve(rest.T @ rest, x[row]))
        expected.append(stats.t(40, x[row] @ coef, np.sqrt(variance)).logpdf(y[row]))
    assert_allclose(posterior._state.loo.elpd, expected + np.log(root), atol=0.08)
    checks = posterior.check()
    assert checks.loc["sd", "observed"] == pytest.approx(1, abs=0.03)
    assert not checks["flagged"].any()


@pytest.mark.slow
def test_the_plain_model_has_the_dummies_likelihood(panel):
    fit = probreg.fit("y ~ x | firm + year", panel)
    model = fit.pymc_model()
    point = model.initial_point() | {"sigma_log__": np.log(fit.ssr / 60) / 2}
    found = model.logp(model.observed_RVs).eval(
        {own: point[own.name] for own in model.value_vars}, mode="FAST_COMPILE"
    )
    assert found == pytest.approx(probreg.fit("y ~ x + C(firm) + C(year)", panel).llf)


def test_what_cannot_be_right_is_refused(panel):
    posterior = probreg.fit("y ~ x | firm", panel, cluster="firm").bayes(sampler="exact", seed=1)
    with pytest.raises(ProbregError, match="absorbed effects cannot be predicted"):
        posterior.loo()
    with pytest.raises(ProbregError, match="no covariance"):
        posterior.group_cov("firm")
    cohorts = panel.assign(cohort=panel["firm"] - panel["year"])
    with pytest.raises(ProbregError, match="sums of others"):
        probreg.fit("y ~ x | firm + year + cohort", cohorts).pymc_model()
