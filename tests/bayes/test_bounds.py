"""Bounded priors, against closed forms and against draws that were cut off by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import probreg
from probreg import ProbregError
from probreg.bayes.model.bounds import Fold, Walls
from probreg.bayes.model.fold_equations import folded_at, newton_step, solution
from probreg.priors import Flat, Jeffreys, Normal

pytestmark = pytest.mark.xdist_group("pymc")
QUANTILES = [0.05, 0.25, 0.5, 0.75, 0.95]
WIDE = 1e4  # an sd under which a normal prior is flat


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(4)
    unit, time = np.divmod(np.arange(60), 5)
    x, noise, error = random.normal(size=(3, 60))
    z = x + noise / 2
    y = 1 - x / 4 + z + error + random.normal(size=12)[unit] / 2
    return pd.DataFrame({"y": y, "x": x, "z": z, "unit": unit, "time": time})


def drawn(posterior, term):
    return posterior.idata.posterior["coef"].sel(term=term).to_numpy().ravel()


def assert_quantiles(draws, expected):
    shares = (draws[:, None] < expected).mean(axis=0)
    assert shares == pytest.approx(QUANTILES, abs=0.04)


@pytest.mark.parametrize("lower", [-1.0, 0.0, 3.0, 40.0])
def test_a_flat_bounded_prior_cuts_off_students_t(data, lower):
    """The bound is so many standard errors above the estimate. z follows x by their regression."""
    fit = probreg.fit("y ~ x + z", data)
    slope, error = fit.params["x"], fit.bse["x"]
    priors = {"Intercept": Flat(), "z": Flat(), "x": Normal(0, WIDE, lower=slope + lower * error)}
    posterior = fit.bayes(priors=priors, sigma_prior=Jeffreys(), seed=1)
    x, z = drawn(posterior, "x"), drawn(posterior, "z")
    t = stats.t(fit.df_resid)
    assert posterior.converged
    assert x.min() > slope + lower * error
    assert_quantiles(x, slope + error * t.isf(t.sf(lower) * (1 - np.array(QUANTILES))))
    apart = z - fit.params["z"] - fit.cov_params()["x"]["z"] / error**2 * (x - slope)
    assert abs(apart.mean()) < 0.1 * apart.std()


@pytest.mark.slow
def test_known_weights_and_two_bounds_give_a_truncated_normal(data):
    fit = probreg.fit("y ~ 0 + x", data.assign(w=0.5), weights="w", weight_type="known")
    precision = 1 / 0.3**2 + fit.bse["x"] ** -2
    mean, sd = (0.1 / 0.3**2 + fit.params["x"] / fit.bse["x"] ** 2) / precision, precision**-0.5
    posterior = fit.bayes(priors=Normal(0.1, 0.3, lower=0, upper=0.3), seed=1)
    expected = stats.truncnorm(-mean / sd, (0.3 - mean) / sd, mean, sd)
    assert_quantiles(drawn(posterior, "x"), expected.ppf(QUANTILES))


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("+ (1 | unit)", {}),
        pytest.param(
            "", {"correlation": "ar1", "time": "time", "panel": "unit"}, marks=pytest.mark.slow
        ),
        pytest.param("", {"cluster": "unit"}, marks=pytest.mark.slow),
    ],
)
def test_a_bound_keeps_the_unbounded_draws_that_obey_it(data, terms, options):
    fit = probreg.fit(f"y ~ x + z {terms}", data, **options)
    lower, upper = fit.params["x"], fit.params["z"] - fit.bse["z"] / 2
    free = fit.bayes(priors=Normal(0, 2), draws=2500, seed=1)
    priors = {"x": Normal(0, 2, lower=lower), "z": Normal(0, 2, upper=upper)}
    bounded = fit.bayes(priors=priors, seed=2)
    obeys = (drawn(free, "x") > lower) & (drawn(free, "z") < upper)
    assert bounded.converged
    for term in ("Intercept", "x", "z"):
        assert_quantiles(drawn(bounded, term), np.quantile(drawn(free, term)[obeys], QUANTILES))


def test_the_map_into_the_bounds_has_the_jacobian_that_it_states():
    random = np.random.default_rng(0)
    walls = Walls(np.array([-3.0, 0.5]), random.normal(size=(2, 3)))
    fold = Fold.fitted_to(walls)

    def folded(free):
        equations = fold.at(walls, free)
        logs = solution(equations).logs
        return folded_at(equations, logs + newton_step(equations, logs, np), np)

    for free in 2 * random.normal(size=(5, 3)):
        point = folded(free)
        slopes = [(folded(free + h).z - folded(free - h).z) / 2e-5 for h in 1e-5 * np.eye(3)]
        assert (walls.slacks(point.z) > 0).all()
        assert fold.unfolded(walls, point.z) == pytest.approx(free, abs=1e-6)
        stated = point.log_jacobian + fold.log_determinant
        assert np.linalg.slogdet(slopes)[1] == pytest.approx(stated, abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"cluster": "unit"}])
@pytest.mark.slow
def test_the_sampler_has_the_density_and_gradient_of_its_pymc_model(data, options, monkeypatch):
    from probreg.bayes.nuts import sampler

    functions = []
    build = sampler._nutpie_model
    monkeypatch.setattr(
        sampler, "_nutpie_model", lambda *given: functions.append(given[0]) or build(*given)
    )
    priors = {"x": Normal(1, 0.3, lower=0), "z": Normal(0, 1, upper=0.5)}
    with pytest.warns(probreg.ProbregWarning, match="NOT CONVERGED"):
        posterior = probreg.fit("y ~ x + z", data, **options).bayes(
            priors=priors, draws=9, chains=1
        )
    model = posterior.model
    [free] = model.value_vars
    expected = sampler.pytensor.function([free], [model.logp(), model.dlogp()], "FAST_COMPILE")
    for point in np.random.default_rng(0).normal(size=(3, 4 + len(options))):
        assert np.hstack(functions[0](point)) == pytest.approx(np.hstack(expected(point)), 1e-5)


def test_a_pressed_bound_is_named_and_an_idle_one_is_not(data, tmp_path):
    fit = probreg.fit("y ~ x + z", data)
    pressed = fit.bayes(priors={"z": Normal(0, 10, upper=0)}, seed=1)
    assert pressed.sensitivity("z")["diagnosis"].item() == "the data press against a prior's bound"
    assert pressed.compare().attrs["moved_by"]["x"] == "z"
    assert pressed.prob("z < 0") == 1
    pressed.save(tmp_path / "pressed.json")
    assert probreg.load(tmp_path / "pressed.json").priors == pressed.priors

    idle = fit.bayes(priors={"z": Normal(0, 10, upper=5)}, seed=1)
    assert idle.sensitivity("z")["diagnosis"].item() == "the data decide it"
    assert idle.compare()["agrees"].all()


def test_the_pymc_model_has_no_density_beyond_a_bound(data):
    import pymc as pm

    model = probreg.fit("y ~ x + z", data).pymc_model(priors={"x": Normal(0, 1, lower=0)})
    assert pm.draw(model["coef"], 200, random_seed=1, mode="FAST_COMPILE")[:, 1].min() > 0
    log_density = pm.logp(model["coef"], np.array([1.0, -0.1, 1.0]))
    assert log_density.eval(mode="FAST_COMPILE").sum() == -np.inf


def test_what_a_bound_rules_out_is_refused(data):
    fit = probreg.fit("y ~ x + z", data)
    with pytest.raises(ProbregError, match="bounds"):
        fit.bayes(priors={"x": Normal(0, 1, lower=0)}, sampler="exact")
    with pytest.raises(ProbregError, match="all but fix it"):
        fit.bayes(priors={"x": Normal(0, 1, lower=0, upper=1e-9)})
