"""A posterior's `evaluate`, against the fit's closed forms and against `loo`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probreg
from probreg import ProbregError
from probreg.numerics.psis import smoothed, smoothed_shares

pytestmark = pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
EXACT = {"sampler": "exact", "seed": 1}
FEW = {"draws": 250, "chains": 2, "seed": 1}


def simulated(seed):
    random = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(160), 4)
    x, noise = random.normal(size=(2, 160))
    w = random.uniform(0.5, 3, 160)
    effects = np.random.default_rng(0).normal(size=40)
    y = np.exp((x + effects[firm] + noise / np.sqrt(w)) / 3)
    return pd.DataFrame({"y": y, "x": x, "w": w, "firm": firm, "year": year, "state": firm // 20})


DATA, NEW = simulated(1), simulated(2)


def elpd(posterior):
    loo = posterior.loo()
    return loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo


def assert_near(posterior, fit, new=None, tolerance=0.005):
    for scale in "model", "original":
        given, expected = (model.evaluate(new, 0.3, scale=scale) for model in (posterior, fit))
        assert_allclose(given[:2], expected[:2], rtol=2 * tolerance)
        assert_allclose(given[2:4], expected[2:4], atol=2 * tolerance)
        assert_allclose(given[4:], expected[4:], atol=4 * tolerance)
        assert given.attrs["left_out"] == expected.attrs["left_out"]


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("x", {}),
        ("x", {"cluster": "firm"}),
        ("x", {"time": "year"}),
        ("x", {"cov_type": "HAC"}),
        ("x | firm", {}),
    ],
)
def test_weak_priors_give_the_figures_of_the_fit_and_of_loo(terms, options):
    fit = probreg.fit(f"log(y) ~ {terms}", DATA, weights="w", **options)
    posterior = fit.bayes(**EXACT)
    assert_near(posterior, fit)
    assert_near(posterior, fit, NEW)
    assert_allclose(posterior.evaluate()["log_score"] * len(DATA), elpd(posterior))


def test_random_effects_by_rows():
    fit = probreg.fit("log(y) ~ x + (1 | firm)", DATA, weights="w")
    posterior = fit.bayes(**FEW)
    assert_near(posterior, fit, tolerance=0.01)  # the fit holds the variance of the groups
    assert_near(posterior, fit, NEW.assign(firm=NEW.firm + 40 * NEW.state), tolerance=0.01)
    assert_allclose(posterior.evaluate()["log_score"] * len(DATA), elpd(posterior))


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("x + (1 | firm)", {"cluster": "firm"}),
        ("x", {"correlation": "unstructured", "time": "year", "panel": "firm"}),
        pytest.param(
            "x + (1 | firm)",
            {"correlation": "ar1", "time": "year", "panel": "firm"},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_sampled_refits(terms, options, monkeypatch):
    monkeypatch.setattr("probreg.bayes.loo.by_units.SAMPLED_FOLDS", 4)
    for module in "deletion", "effects":
        monkeypatch.setattr(f"probreg.inference.evaluation.{module}.MOST_FOLDS", 4)
    for module in "group_densities", "unit_densities":
        monkeypatch.setattr(f"probreg.bayes.loo.{module}.REFIT_DRAWS", 100)
    fit = probreg.fit(f"log(y) ~ {terms}", DATA, weights="w", **options)
    posterior = fit.bayes(**FEW)
    assert_near(posterior, fit, tolerance=0.025)  # each refit finds its variances again
    if "correlation" not in options:
        assert_allclose(posterior.evaluate()["log_score"] * len(DATA), elpd(posterior))


def test_frequencies_give_the_figures_of_the_repeated_rows():
    counts = 1 + DATA.year
    counted = probreg.fit("log(y) ~ x", DATA, weights=counts, weight_type="frequency")
    repeated = probreg.fit("log(y) ~ x", DATA.loc[DATA.index.repeat(counts)])
    assert_near(counted.bayes(**EXACT), repeated)


@pytest.mark.slow
def test_student_t_errors(monkeypatch):
    posterior = probreg.fit("log(y) ~ x", DATA).bayes(likelihood="student", **FEW)
    draws = {name: np.ravel(values) for name, values in posterior._state.record.named_draws.items()}
    nu = posterior._state.record.draws.parameters.nu.ravel()
    centres = draws["Intercept"] + np.outer(NEW.x, draws["x"])
    densities = stats.t.pdf(np.log(NEW[["y"]]), nu, centres, draws["sigma"])
    assert_allclose(posterior.evaluate(NEW)["log_score"], np.log(densities.mean(axis=1)).mean())
    assert_allclose(posterior.evaluate()["log_score"] * len(DATA), elpd(posterior))
    assert posterior.evaluate(alpha=0.5)["coverage"] == pytest.approx(0.5, abs=0.05)
    for new in None, NEW:
        scores = posterior.evaluate(new, scale="original")
        assert list(scores.dropna().index) == ["log_score", "coverage", "nobs"]
        assert "too heavy" in scores.attrs["reasons"]["rmse"]
    monkeypatch.setattr("probreg.bayes.loo.by_units.SAMPLED_FOLDS", 2)
    clustered = probreg.fit("log(y) ~ x", DATA, cluster="firm").bayes(likelihood="student", **FEW)
    assert_allclose(clustered.evaluate()["log_score"] * len(DATA), elpd(clustered))


def test_a_strong_prior_shows_in_the_figures():
    prior = {"x": probreg.priors.Normal(0, 1e-6)}
    posterior = probreg.fit("log(y) ~ x", DATA).bayes(priors=prior, **EXACT)
    assert_near(posterior, probreg.fit("log(y) ~ 1", DATA))


def test_without_rows_or_a_likelihood_only_new_rows_are_scored(tmp_path):
    fit = probreg.fit("y ~ x", DATA)
    live = fit.bayes(**EXACT)
    live.save(tmp_path / "posterior.json")
    saved = probreg.load(tmp_path / "posterior.json")
    assert_allclose(saved.evaluate(NEW), live.evaluate(NEW))
    with pytest.raises(ProbregError, match="saved model holds none"):
        saved.evaluate()
    prior = fit.bayes(prior_only=True, seed=1)
    assert prior.evaluate(NEW)["log_score"] < live.evaluate(NEW)["log_score"] - 0.5
    with pytest.raises(ProbregError, match="priors alone"):
        prior.evaluate()


def test_the_smoothed_shares_give_the_smoothed_elpd():
    log = -np.square(np.random.default_rng(0).normal(size=(1000, 30)) * np.linspace(0.1, 1, 30))
    shares, pareto_k = smoothed_shares(log, 90)
    assert_allclose([np.log((shares * np.exp(log)).sum(axis=0)), pareto_k], smoothed(log, 90))
