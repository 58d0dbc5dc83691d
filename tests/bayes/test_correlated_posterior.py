"""The posterior of correlated errors, as users meet it."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probreg
from probreg import ProbregError
from probreg.bayes.correlated import likelihood
from probreg.bayes.groups import effects
from probreg.bayes.groups.ridge import Ridge
from probreg.bayes.loo import unit_densities
from probreg.priors import LKJ, Flat, HalfNormal, Normal, Uniform

VISITS = pd.read_csv(Path(__file__).parents[2] / "examples/data/visits.csv")
AR1 = {"correlation": "ar1", "time": "week", "panel": "patient"}
FORMULA = "score ~ baseline + arm * C(week)"
QUICK = {"draws": 200, "chains": 2, "seed": 1}
FEW = {"draws": 20, "chains": 1, "seed": 1}
pytestmark = pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")


def series(size, rho):
    errors = np.random.default_rng(0).normal(size=size)
    for t in range(1, size):
        errors[t] += rho * errors[t - 1]
    return probreg.fit("y ~ 1", {"t": np.arange(size), "y": errors}, correlation="ar1", time="t")


@pytest.fixture(scope="module")
def trial():
    return probreg.fit(FORMULA, VISITS, **AR1 | {"correlation": "unstructured"})


@pytest.fixture(scope="module")
def unstructured(trial):
    return trial.bayes(**QUICK)


@pytest.fixture(scope="module")
def mixed():
    fit = probreg.fit(FORMULA + " + (1 | patient)", VISITS, **AR1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(effects, "MOST_KEPT", 1)
        return fit.bayes(draws=300, chains=1, seed=1)


def test_a_random_walk_converges_to_the_posterior_on_a_grid():
    fit = series(60, 1)
    posterior = fit.bayes(priors=Flat(), sigma_prior=HalfNormal(5), chains=2, seed=1)
    assert posterior.converged
    y = (fit.resid + fit.fittedvalues).to_numpy()
    rhos, sigmas = np.linspace(0.5, 1, 501)[1:] - 5e-4, np.linspace(0.5, 25, 500)
    log = []
    for rho in rhos:
        precision = np.linalg.inv(rho ** abs(np.subtract.outer(*[np.arange(60)] * 2)))
        ssr = y @ precision @ y - (y @ precision).sum() ** 2 / precision.sum()
        of_rho = np.linalg.slogdet(precision)[1] - np.log(precision.sum())
        log.append((of_rho - ssr / sigmas**2 - (sigmas / 5) ** 2) / 2 - 59 * np.log(sigmas))
    shares = np.exp(log - np.max(log)) / np.exp(log - np.max(log)).sum()
    found = posterior.estimate(["rho", "sigma"])
    errors = found["estimate"] - [shares.sum(axis=1) @ rhos, shares.sum(axis=0) @ sigmas]
    assert (errors.abs() < 4 * found["std_error"] / np.sqrt(found["ess_bulk"])).all()
    assert posterior.prob("rho > 0.5") == 1


def test_a_ridge_becomes_a_standard_normal():
    def banana(free):
        other, along = free
        gap = (other - along**2) * np.exp(along / 2) / 0.1
        of_other = -gap * np.exp(along / 2) / 0.1
        of_along = -2 * along * of_other - gap**2 / 2 + 0.5 - along
        return (along - gap**2 - along**2) / 2, np.array([of_other, of_along])

    ridge = Ridge.along(banana, np.array([0.25, 0.5]), 1, 1.0)
    points = np.random.default_rng(0).normal(size=(20, 2))
    assert_allclose(ridge.free(points)[:, 1], points[:, 0], atol=0.05)
    for point in [*points[:5], np.array([5.5, 0.3])]:
        steps = 1e-6 * np.eye(2)
        rises = [
            ridge.with_gradient(point + s)[0] - ridge.with_gradient(point - s)[0] for s in steps
        ]
        log_density, gradient = ridge.with_gradient(point)
        assert_allclose(gradient, np.array(rises) / 2e-6, rtol=1e-5, atol=1e-5)
        jacobian = (ridge.free(point + steps) - ridge.free(point - steps)) / 2e-6
        expected = banana(ridge.free(point))[0] + np.linalg.slogdet(jacobian)[1]
        assert log_density == pytest.approx(expected, abs=1e-6)


def test_visits_are_named_as_the_fit_names_them_and_agree_with_it(trial, unstructured):
    assert list(unstructured.error_table().index) == list(trial.error_table().index)
    compared = unstructured.compare()
    assert compared["agrees"].all()
    assert_allclose(compared["ls_upper"][-10:], trial.error_table()["upper"])
    assert unstructured.priors["cor(week)"] == Uniform()
    assert "sigma" not in unstructured.priors
    assert "unstructured errors" in str(unstructured.summary())
    assert "sandwich" not in str(unstructured.summary())
    sds = [unstructured.idata.posterior[f"sd(week, {week})"] for week in (2, 4, 8, 12)]
    assert_allclose(np.square(sds).mean(axis=0), unstructured.idata.posterior["sigma"] ** 2)


def test_a_new_row_has_the_posteriors_variance_at_its_visit(trial):
    posterior = trial.bayes(group_prior={"sd(week, 12)": HalfNormal(0.3)}, **QUICK)
    squares = posterior.estimate(["sd(week, 2)**2", "sd(week, 12)**2"])["estimate"].to_numpy()
    assert squares[1] < 0.7 * trial.error_cov().loc[12, 12]
    new = VISITS.head(2).assign(week=[2, 12])
    of_mean, of_row = (
        posterior.predict(new, kind)["std_error"] for kind in ("mean", "observation")
    )
    assert_allclose(of_row**2, of_mean**2 + squares, rtol=0.08)  # 3 Monte Carlo errors


def test_checks_see_residuals_without_their_correlation():
    """Left correlated, these would stray far from the replicates' sd of 1."""
    checks = series(200, 0.99).bayes(**QUICK).check()
    assert not checks["flagged"].any()
    assert checks.loc["sd", "lower"] < checks.loc["sd", "observed"] < checks.loc["sd", "upper"]


@pytest.mark.parametrize("name", ["unstructured", "mixed"])
def test_saved_equals_live(name, request, tmp_path):
    live = request.getfixturevalue(name)
    assert not live.check().loc["sd", "flagged"]
    live.save(tmp_path / "posterior.json")
    for copy in (probreg.load(tmp_path / "posterior.json"), pickle.loads(pickle.dumps(live))):
        assert copy.priors == live.priors
        pd.testing.assert_frame_equal(copy.compare(), live.compare())
        pd.testing.assert_frame_equal(
            copy.predict(VISITS.head(), "observation"), live.predict(VISITS.head(), "observation")
        )


def test_effects_are_kept_for_some_draws(mixed):
    assert len(mixed._state.record.draws.effects.draws[0]) == effects.FEWEST_DRAWS
    assert set(mixed.idata.posterior.data_vars) == {"coef", "sigma", "sd(patient)", "rho"}
    fitted = mixed._state.fit.estimate.groups.effects[0][0]
    assert stats.pearsonr(mixed._state.record.groups.means[0][0], fitted).statistic > 0.99


def test_a_sandwich_widens_the_posterior_but_kenward_and_roger_do_not():
    fit = probreg.fit(FORMULA, VISITS, **AR1, weights="exp(baseline / 3)")  # wrong ones
    assert not fit.bayes(**FEW)._state.record.settings.follows_covariance
    table = fit.with_cov("robust").bayes(draws=1000, chains=1, seed=1).compare().iloc[:-2]
    assert (table["sd_ratio"] > 0.9).all()
    assert (fit.bse / table["ls_std_error"]).min() < 0.7


def test_loo_leaves_out_units_and_prefers_their_correlation(monkeypatch):
    monkeypatch.setattr(unit_densities, "REFIT_DRAWS", 50)
    monkeypatch.setattr("probreg.bayes.loo.by_units.SAMPLED_FOLDS", 2)
    correlated = probreg.fit(FORMULA, VISITS, **AR1).bayes(**FEW)
    assert correlated.loo().n_data_points == VISITS.patient.nunique()
    independent = probreg.fit(FORMULA, VISITS, cluster="patient").bayes(sampler="exact", seed=1)
    ranking = probreg.compare(independent, correlated).table
    assert ranking.loc["(1)", "elpd_diff"] > 2 * ranking.loc["(1)", "diff_se"]
    grouped = probreg.fit(FORMULA + " + (1 | patient)", VISITS, cluster="patient").bayes(**FEW)
    with pytest.raises(ProbregError, match="Compare the fits by AIC"):
        _ = probreg.compare(grouped, correlated).table


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": "exact"}, 'Use sampler="nuts"'),
        ({"likelihood": "student"}, "pymc_model"),
        ({"sigma_prior": Flat()}, "HalfNormal"),
        ({"group_prior": {"rho": Uniform()}}, "There is no 'rho'"),
        ({"group_prior": {"cor(week)": Normal(0, 1)}}, "Uniform, LKJ"),
        ({"group_prior": {"sd(week, 2)": LKJ(1)}}, "HalfNormal"),
    ],
)
def test_refusals_name_what_works(trial, options, message):
    with pytest.raises(ProbregError, match=message):
        trial.bayes(**options)


def test_too_many_rows_at_each_step_are_refused(trial, monkeypatch):
    monkeypatch.setattr(likelihood, "ROWWISE_ROWS", 10)
    with pytest.raises(ProbregError, match="Fit some of the units"):
        trial.bayes()
