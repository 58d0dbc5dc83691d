"""Joint draws of new rows, and the design that gives PyMC the same."""

import numpy as np
import pandas as pd
import patsy
import pytest

import probreg
from probreg import ProbregError
from probreg.priors import LKJ, Exponential, Flat, HalfNormal, Jeffreys, Normal

MANY = {"draws": 10_000, "seed": 1}
FLAT = {"priors": Flat(), "sigma_prior": Jeffreys(), "sampler": "exact", **MANY}
AR1 = {"correlation": "ar1", "time": "visit", "panel": "unit"}
# With the mean held at zero, a prior's draws are its errors and effects alone.
NO_MEAN = {"priors": {"Intercept": Normal(0, 1e-9)}, "prior_only": True, "seed": 1}


@pytest.fixture
def data(sample):
    unit, visit = divmod(sample.firm * 1000 + sample.groupby("firm").cumcount(), 4)
    return sample.assign(y=sample.y + 20 + 3 * np.sin(sample.firm), unit=unit, visit=visit)


def assert_covariance(draws, expected, tolerance=0.03):
    sds = np.sqrt(np.diag(expected))
    np.testing.assert_allclose((np.cov(draws.T) - expected) / np.outer(sds, sds), 0, atol=tolerance)


@pytest.mark.parametrize("kind", ["mean", "observation"])
@pytest.mark.parametrize(
    ("formula", "dummies"),
    [("x + g", "x + g"), ("x | firm", "x + C(firm)"), ("x | firm + g", "x + C(firm) + g")],
)
def test_flat_priors_give_the_multivariate_t(data, formula, dummies, kind):
    x = patsy.dmatrix(dummies, data, return_type="dataframe")
    inverse = np.linalg.inv(x.T @ x.mul(data.w, axis=0))
    coef = inverse @ (x.T @ (data.w * data.y))
    variance = data.w @ (data.y - x @ coef) ** 2 / (len(x) - x.shape[1] - 2)
    new = data.sort_values("firm").iloc[[0, 0, 1, 2, 50, 51, 119]]
    at = x.loc[new.index].to_numpy()
    expected = variance * (at @ inverse @ at.T + (kind == "observation") * np.diag(1 / new.w))
    posterior = probreg.fit(f"y ~ {formula}", data, weights="w").bayes(**FLAT)
    draws = posterior.predictive_draws(new, kind, seed=1)
    assert draws.columns.equals(new.index)
    np.testing.assert_allclose((draws.mean() - at @ coef) / draws.std(), 0, atol=0.02)
    assert_covariance(draws, expected)


def test_rows_of_one_new_level_share_its_effects(data):
    fit = probreg.fit("y ~ 1 + (1 + x | firm)", data)
    prior = fit.bayes(sigma_prior=HalfNormal(1), group_prior=HalfNormal(2), draws=10_000, **NO_MEAN)
    new = pd.DataFrame({"firm": [99, 98, 99, 98, 1, 1], "x": [0.0, 1, 2, 1, -1, 2]})
    of_level = 4 * (1 + np.outer(new.x, new.x))
    is_shared = np.equal.outer(*[new.firm.to_numpy()] * 2)
    assert_covariance(prior.predictive_draws(new, seed=1), of_level * is_shared + np.eye(6), 0.05)
    unlabelled = prior.predictive_draws(new[["x"]], "mean", seed=1)
    assert_covariance(unlabelled, of_level * np.eye(6), 0.05)


def test_errors_of_one_unit_follow_each_draws_rho(data):
    prior = probreg.fit("y ~ 1", data, **AR1).bayes(draws=10_000, **NO_MEAN)
    new = pd.DataFrame({"unit": [1, 2, 1, 1, 1, 1], "visit": [7, 5, 5, 4, 4, None]})
    draws = prior.predictive_draws(new, seed=1)
    assert "1 new row" in draws.attrs["note"]
    sigma, rho = (prior.idata.prior[name].values.ravel() for name in ("sigma", "rho"))
    is_linked = np.equal.outer(*[np.array([1, 2, 1, 1, 1, 3])] * 2)
    steps = np.abs(np.subtract.outer(*[new.visit.fillna(0).to_numpy()] * 2))
    is_high = rho > 0.5
    expected = is_linked * (rho[is_high, None, None] ** steps).mean(axis=0)
    assert_covariance(draws.div(sigma, axis=0)[is_high], expected, 0.05)
    with pytest.raises(ProbregError, match="whole number of steps"):
        prior.predictive_draws({"unit": [1, 1], "visit": [4, 4.5]})


def test_errors_of_one_unit_follow_each_draws_visits(data):
    fit = probreg.fit("y ~ 1", data, **AR1 | {"correlation": "unstructured"})
    prior = fit.bayes(
        sigma_prior=Exponential(1), group_prior={"cor(visit)": LKJ(1)}, draws=2500, **NO_MEAN
    )
    drawn = {name: values.values.ravel() for name, values in prior.idata.prior.data_vars.items()}
    new = pd.DataFrame({"unit": ["a", "b", "a"], "visit": [3, 1, 1]})
    sds = np.column_stack([drawn[f"sd(visit, {visit})"] for visit in new.visit])
    is_high = drawn["cor(visit, 1, 3)"] > 0.3
    r = drawn["cor(visit, 1, 3)"][is_high].mean()
    standard = prior.predictive_draws(new, seed=1) / sds
    assert_covariance(standard[is_high], np.array([[1, 0, r], [0, 1, 0], [r, 0, 1]]), 0.08)


@pytest.mark.parametrize(
    ("formula", "options", "scale"),
    [
        ("log(y) ~ x", {"cluster": "firm"}, "original"),
        ("sqrt(y) ~ x | firm", {}, "original"),
        ("log(y) ~ x", {"variance": "~ x"}, "original"),
        ("y ~ x", {"resistant": True}, "model"),
        ("y ~ x + (1 | firm)", {}, "model"),
    ],
)
@pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
def test_each_row_has_the_interval_that_predict_gives(data, formula, options, scale):
    sampler = "exact" if options.keys() <= {"cluster"} and "(1" not in formula else "nuts"
    posterior = probreg.fit(formula, data, **options).bayes(sampler=sampler, seed=1)
    new = data.head(4).assign(firm=[1, 2, 3, 99 if "(1" in formula else 4])
    for kind in ("mean", "observation"):
        table = posterior.predict(new, kind, 0.2, scale=scale)
        limits = posterior.predictive_draws(new, kind, scale=scale, seed=1).quantile([0.1, 0.9])
        gaps = limits.to_numpy() - table[["lower", "upper"]].to_numpy().T
        np.testing.assert_allclose(gaps / table["std_error"].to_numpy(), 0, atol=0.12)


def test_gaps_seeds_weights_and_limits(data, tmp_path, block_rows):
    posterior = probreg.fit("y ~ x + g", data).bayes(sampler="exact", seed=1)
    new = data.head(4).assign(x=[1, None, 2, 3]).set_axis(list("abca"))
    draws = posterior.predictive_draws(new, seed=1)
    assert draws.isna().all().tolist() == [False, True, False, False]
    assert not draws.equals(posterior.predictive_draws(new))
    errors = draws - posterior.predictive_draws(new, "mean")
    precise = posterior.predictive_draws(new, weights=4, seed=1) - draws + errors
    np.testing.assert_allclose(precise, errors / 2, atol=1e-9)
    new.to_csv(tmp_path / "new.csv", index=False)
    block_rows(2)
    np.testing.assert_allclose(posterior.predictive_draws(tmp_path / "new.csv", seed=1), draws)
    assert posterior.predictive_draws(new.iloc[:0]).shape == (4000, 0)
    with pytest.raises(ProbregError, match="12,500 new rows"):
        posterior.predictive_draws(data.sample(12_501, replace=True))
    with pytest.raises(ProbregError, match="kind"):
        posterior.predictive_draws(new, "line")


@pytest.mark.parametrize("groups", ["", "| firm", "+ (1 + w | firm)"])
def test_the_design_is_patsys(data, groups):
    data = data.assign(x=data.x.mask(data.index == 3) + 1e6 / 3).set_axis(data.index[::-1])
    fit = probreg.fit(f"y ~ x + g + center(v):g {groups}", data)
    expected = patsy.dmatrix(
        "x + g + center(v):g", data.dropna(subset="x"), return_type="dataframe"
    )
    expected = expected[fit.params.index]
    pd.testing.assert_frame_equal(
        fit.design_matrix(), expected, check_names=False, atol=1e-12, rtol=1e-15
    )
    new = data[["x", "g", "v"]].head(5)
    pd.testing.assert_frame_equal(fit.design_matrix(new), fit.design_matrix().reindex(new.index))


def test_other_kinds_of_fit_give_their_design(data):
    multi = probreg.fit("y + v ~ x + g", data)
    ridge = probreg.ridge("y ~ x + g", data, penalty=1)
    pd.testing.assert_frame_equal(multi.design_matrix(), ridge.design_matrix(data))
    np.testing.assert_allclose(ridge.design_matrix(data) @ ridge.params, ridge.predict(data))
    with pytest.raises(ProbregError, match="keeps no rows"):
        ridge.design_matrix()


def test_draws_say_that_they_leave_out_a_clusters_shared_error(data):
    posterior = probreg.fit("y ~ x", data, cluster="firm").bayes(sampler="exact", seed=1)
    assert "independently" in posterior.predictive_draws(data.head()).attrs["note"]
    assert not posterior.predictive_draws(data.head(), "mean").attrs


def test_a_design_with_many_dummies_gives_the_fitted_values():
    data = pd.DataFrame({"g": np.arange(800) % 400, "x": np.sin(np.arange(800.0) ** 2)})
    fit = probreg.fit("I(x**2) ~ x + C(g)", data)
    for design in (fit.design_matrix(), fit.design_matrix(data)):
        np.testing.assert_allclose(design @ fit.params, fit.fittedvalues, atol=1e-10)


def test_pymc_predicts_new_rows_from_the_design_alone(data):
    import pymc as pm

    with pytest.warns(probreg.ProbregWarning):
        fit = probreg.fit("y ~ x + g + I(2 * x)", data, weights="f", weight_type="frequency")
    posterior = fit.bayes(sampler="exact", seed=1)
    new = data.head(3).assign(x=[-20, 1, 30])
    with fit.pymc_model():
        pm.set_data({"X": fit.design_matrix(new)})
        theirs = pm.sample_posterior_predictive(
            posterior.idata, predictions=True, random_seed=1, progressbar=False
        )
    theirs = theirs.predictions["y"].values.reshape(-1, 3)
    ours = posterior.predictive_draws(new, seed=1)
    np.testing.assert_allclose((ours.mean() - theirs.mean(axis=0)) / ours.std(), 0, atol=0.08)
    assert_covariance(ours, np.cov(theirs.T), 0.1)


@pytest.mark.slow
def test_pymc_gives_the_log_likelihood_under_absorbed_effects(data):
    import pymc as pm
    from scipy import stats

    fit = probreg.fit("y ~ x | firm", data)
    idata = fit.bayes(sampler="exact", draws=4, chains=1, seed=1).idata
    with fit.pymc_model():
        pm.compute_log_likelihood(idata, progressbar=False)
        pm.stats.compute_log_prior(idata, progressbar=False)
    first = {name: values[0, 0] for name, values in idata.posterior.data_vars.items()}
    effects = first["effects(firm)"].sel({"level(firm)": data.firm.values}).values[:, 0]
    mean = fit.design_matrix() @ first["coef"].values + effects
    expected = stats.norm.logpdf(data.y, mean, first["sigma"].item())
    np.testing.assert_allclose(idata.log_likelihood["y"][0, 0], expected)


@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ x + (1 + x | firm)", {"weights": "w"}), ("y ~ x", {"variance": "~ log(x)"})],
)
def test_the_models_other_data_is_what_the_manual_says(data, formula, options):
    model = probreg.fit(formula, data, **options).pymc_model()
    described = {
        "X": np.column_stack([np.ones(len(data)), data.x]),
        "weights": data.w if "weights" in options else np.ones(len(data)),
        "Z": (np.log(data.x) - np.log(data.x).mean()).to_frame(),
        "index(firm)": pd.Index(model.coords.get("level(firm)", [])).get_indexer(data.firm),
        "Z(firm)": np.column_stack([np.ones(len(data)), data.x]),
    }
    for variable in model.data_vars:
        np.testing.assert_allclose(variable.get_value(), described[variable.name], atol=1e-12)
