"""The posterior of a clustered, HAC or robust fit, against closed forms and simulation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, stats

import probreg
from probreg import ProbregError, ProbregWarning
from probreg.bayes.model import sandwich
from probreg.priors import Flat, Horseshoe, Jeffreys, Laplace, Normal, StudentT

pytestmark = pytest.mark.xdist_group("pymc")
EXACT = {"sampler": "exact", "seed": 1}
COVARIANCES = [
    {"cluster": "g"},
    {"cluster": "g", "cov_type": "cluster"},
    {"cluster": ["g", "t % 7"]},
    {"cluster": "g", "variance": "~ z"},
    {"cluster": "g", "weights": "1 + t % 3", "weight_type": "known"},
    {"cov_type": "HAC", "time": "t"},
    {"cov_type": "HAC", "lags": 3},
    {"cov_type": "HC3"},
    {"cov_type": "robust"},
]


def words(shown):
    return " ".join(str(shown).split())


def coefficients(posterior, name):
    return posterior.idata.posterior["coef"].sel(term=name).to_numpy().ravel()


@pytest.mark.parametrize("options", COVARIANCES, ids=str)
def test_each_interval_is_the_fits_own(clustered, options):
    fit = probreg.fit("y ~ x + z", clustered(0), **options)
    posterior = fit.bayes(**EXACT, draws=20_000)
    ours, theirs = posterior.table()[:-1], fit.table()
    for end in ("lower", "upper"):
        assert_allclose(ours[end] - fit.params, theirs[end] - fit.params, rtol=0.04)
    assert "The posterior allows for" in words(posterior)
    assert "agrees with least squares" in words(posterior)


@pytest.mark.parametrize("sampler", ["exact", "nuts"])
def test_flat_priors_give_a_t_and_the_rows_own_sigma(clustered, sampler):
    fit = probreg.fit("y ~ x + z", clustered(0), cluster="g", cov_type="cluster")
    posterior = fit.bayes(
        priors=Flat(), sigma_prior=Jeffreys(), sampler=sampler, draws=4000, seed=1
    )
    for name in fit.params.index:
        t = stats.t(8, fit.params[name], fit.bse[name])
        assert stats.kstest(coefficients(posterior, name)[::4], t.cdf).pvalue > 0.001
    sigma = posterior.idata.posterior["sigma"].to_numpy().ravel()[::4]
    assert stats.kstest(fit.ssr / sigma**2, stats.chi2(fit.df_resid).cdf).pvalue > 0.001


@pytest.mark.parametrize(
    ("prior", "density", "sampler"),
    [
        (Normal(0, 0.3), stats.norm(0, 0.3), "exact"),
        (Normal(0, 0.3), stats.norm(0, 0.3), "nuts"),
        (Laplace(0, 0.3), stats.laplace(0, 0.3), "nuts"),
        (StudentT(3, 0, 0.3), stats.t(3, 0, 0.3), "nuts"),
    ],
)
def test_a_prior_multiplies_the_t(clustered, prior, density, sampler):
    fit = probreg.fit("y ~ x", clustered(0), cluster="g", cov_type="cluster")
    posterior = fit.bayes(
        priors={"Intercept": Flat(), "x": prior}, sampler=sampler, draws=3000, seed=1
    )
    grid = np.linspace(-6, 6, 20_001)
    mass = np.cumsum(density.pdf(grid) * stats.t.pdf(grid, 8, fit.params["x"], fit.bse["x"]))
    ranks = np.interp(coefficients(posterior, "x")[::6], grid, mass / mass[-1])
    assert stats.kstest(ranks, "uniform").pvalue > 0.001


@pytest.mark.slow
def test_a_horseshoe_multiplies_the_t(clustered):
    data = clustered(0)
    fit = probreg.fit("y ~ junk", data, cluster="g", cov_type="cluster")
    posterior = fit.bayes(priors={"Intercept": Flat(), "junk": Horseshoe()}, draws=3000, seed=1)
    # Draws from the prior, weighted by the likelihood.
    random = np.random.default_rng(0)
    sigma = np.sqrt(fit.ssr / random.chisquare(fit.df_resid, 400_000))
    scales = np.abs(random.standard_cauchy((2, len(sigma)))).prod(axis=0)
    slopes = np.sort(random.normal(0, scales * sigma / np.sqrt(len(data)) / data.junk.std(ddof=0)))
    mass = np.cumsum(stats.t.pdf(slopes, 8, fit.params["junk"], fit.bse["junk"]))
    ranks = np.interp(coefficients(posterior, "junk")[::12], slopes, mass / mass[-1])
    assert stats.kstest(ranks, "uniform").pvalue > 0.001


def test_nuts_agrees_with_exact_draws(clustered):
    fit = probreg.fit("y ~ x + z", clustered(0), cluster="g")
    sampled = fit.bayes(draws=4000, seed=1)
    exact = fit.bayes(**EXACT, draws=4000)
    assert sampled.converged
    for name in fit.params.index:
        one, other = (coefficients(posterior, name)[::4] for posterior in (sampled, exact))
        assert stats.ks_2samp(one, other).pvalue > 0.001
    assert "coef" in sampled.model.named_vars


def test_predictions_do_not_depend_on_a_predictors_origin(clustered):
    data = clustered(0)
    fit = probreg.fit("y ~ I(x + 2000) + z", data, cluster="g")
    ours, theirs = (one.predict(data[::10], "mean") for one in (fit.bayes(**EXACT), fit))
    assert ((ours.upper - ours.lower) / (theirs.upper - theirs.lower)).between(0.75, 1.33).all()


def test_a_tiny_baseline_does_not_widen_the_other_levels_contrast():
    random = np.random.default_rng(0)
    data = pd.DataFrame({"g": list("aa" + "bc" * 100), "y": random.normal(size=202)})
    posterior = probreg.fit("y ~ g", data, cov_type="robust").bayes(**EXACT, draws=5000)
    differences = coefficients(posterior, "g[T.b]") - coefficients(posterior, "g[T.c]")
    welch = stats.ttest_ind(data.y[data.g == "b"], data.y[data.g == "c"], equal_var=False)
    width = np.ptp(np.quantile(differences, [0.025, 0.975]))
    assert 0.95 < width / np.ptp(welch.confidence_interval()) < 1.25


@pytest.mark.parametrize("steps", [1, 100])
def test_stretching_gives_the_sds_however_soon_it_stops(monkeypatch, steps):
    monkeypatch.setattr(sandwich, "MOST_STEPS", steps)
    random = np.random.default_rng(0)
    directions = random.normal(size=(20, 20)) + 3
    directions /= np.linalg.norm(directions, axis=0)
    sds = random.uniform(0.5, 6, 20)
    root = sandwich.stretch(directions, sds)
    assert_allclose(np.linalg.norm(directions.T @ root, axis=1), sds, rtol=1e-3)


def persistent(seed):
    x, errors = signal.lfilter([1], [1, -0.7], np.random.default_rng(seed).normal(size=(2, 200)))
    return pd.DataFrame({"x": x, "y": 1 + x + errors})


def spreading(seed):
    x, errors = np.random.default_rng(seed).normal(size=(2, 60))
    return pd.DataFrame({"x": x, "y": 1 + x + errors * np.abs(x)})


@pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
@pytest.mark.parametrize("line", ["clustered", "HAC", "robust"])
@pytest.mark.slow
def test_intervals_cover(clustered, line):
    make, options = {
        "clustered": (clustered, {"cluster": "g"}),
        "HAC": (persistent, {"cov_type": "HAC"}),
        "robust": (spreading, {"cov_type": "robust"}),
    }[line]
    runs = 300
    covered = {None: 0, "normal": 0}
    for seed in range(runs):
        fit = probreg.fit("y ~ x", make(seed), **options)
        for likelihood in covered:
            posterior = fit.bayes(likelihood=likelihood, sampler="exact", chains=1, seed=seed)
            covered[likelihood] += 0.025 < posterior.prob("x > 1") < 0.975
    assert 0.93 <= covered[None] / runs <= 0.99
    assert covered["normal"] / runs < 0.85


@pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("y ~ bs(x, df=9)", {"cluster": "g"}, "9 clusters are too few for 10 coefficients"),
        ("y ~ x + I(g == 3)", {"cluster": "g"}, "rest on one cluster"),
        ("y ~ x + I(g == 3)", {"cluster": "g", "cov_type": "cluster"}, "on one cluster"),
        ("y ~ x + I(t == 3)", {"cov_type": "HC1"}, "on one row"),
    ],
)
def test_a_singular_covariance_is_refused(clustered, formula, options, cause):
    fit = probreg.fit(formula, clustered(0), **options)
    with pytest.raises(ProbregError, match=rf'{cause}.*\(1 \| g\).*likelihood="normal"'):
        fit.bayes(**EXACT)
    assert fit.bayes(likelihood="normal", **EXACT).converged


@pytest.mark.usefixtures("no_drawing")
@pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
def test_a_report_gives_the_reason_for_a_refusal(clustered, tmp_path):
    probreg.fit("y ~ x + C(g)", clustered(0), cluster="g").report(tmp_path / "report.html")
    assert "9 clusters are too few for 10 coefficients" in (tmp_path / "report.html").read_text()


@pytest.mark.usefixtures("no_drawing")
def test_a_report_says_what_its_posterior_allows_for(clustered, tmp_path):
    probreg.fit("y ~ x", clustered(0), cluster="g").report(tmp_path / "report.html")
    assert "allows for dependence within the clusters" in (tmp_path / "report.html").read_text()


def test_a_named_likelihood_is_honoured_with_a_warning(clustered):
    fit = probreg.fit("y ~ x", clustered(0))
    with pytest.warns(ProbregWarning, match="ignores dependence within the clusters of g"):
        named = fit.with_cov(cluster="g").bayes(likelihood="normal", **EXACT)
    assert_array_equal(named.table(), fit.bayes(**EXACT).table())
    assert "ignores dependence" in words(named)


def test_an_unclustered_variance_model_is_still_sampled(sample):
    posterior = probreg.fit("y ~ x", sample, variance="~ x").bayes(seed=1)
    assert list(posterior.error_table().index) == ["log variance: x"]


def test_checks_use_the_model_of_the_rows(clustered):
    fit = probreg.fit("y ~ x", clustered(0))
    checks = fit.with_cov(cluster="g").bayes(**EXACT).check()
    assert_array_equal(checks, fit.bayes(**EXACT).check())
    assert "model of the rows" in checks.attrs["note"]


def test_it_saves_and_loads(clustered, tmp_path):
    data = clustered(0)
    fit = probreg.fit("y ~ x + z", data, cluster="g")
    posterior = fit.bayes(**EXACT)
    posterior.save(tmp_path / "posterior.json")
    loaded = probreg.load(tmp_path / "posterior.json")
    assert str(loaded) == str(posterior)
    assert_allclose(loaded.predict(data, "mean").upper, posterior.predict(data, "mean").upper)
    fit.save(tmp_path / "fit.json")
    again = probreg.load(tmp_path / "fit.json").bayes(**EXACT, draws=20_000).table()[:-1]
    assert_allclose(again.upper - again.lower, np.ptp(fit.conf_int().to_numpy(), axis=1), rtol=0.04)


@pytest.mark.usefixtures("no_drawing")
def test_a_refuted_constant_variance_comes_first(engel, tmp_path):
    fit = probreg.fit("foodexp ~ income", engel)
    fit.save(tmp_path / "fit.json")
    for own in (fit, probreg.load(tmp_path / "fit.json")):
        text = words(own.bayes(**EXACT))
        assert text.startswith("Posterior: foodexp ~ income This posterior assumes constant var")
        assert "agrees with least squares" not in text
    assert "refutes" not in words(fit.with_cov("robust").bayes(**EXACT))
    fit.with_cov("classical").report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text().split("s posterior</h2>")[-1]
    assert page.index("which the data refutes") < page.index("Converged")
    assert "agrees with least squares" not in page
