"""Posteriors against closed forms, reference draws, and the plain PyMC model."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import probreg
from probreg import ProbregError, ProbregWarning
from probreg.priors import (
    Exponential,
    Flat,
    HalfCauchy,
    HalfNormal,
    Horseshoe,
    Jeffreys,
    Laplace,
    Normal,
    StudentT,
)

SAMPLERS = ["nuts", "exact"]
FLAT = {"priors": Flat(), "sigma_prior": Jeffreys()}
POSTERIORDB = [
    *("earnings-logearn_height", "kidiq-kidscore_momiq", "kidiq-kidscore_interaction"),
    *("mesquite-logmesquite", "sblrc-blr", "sblri-blr", "kilpisjarvi_mod-kilpisjarvi"),
]
pytestmark = pytest.mark.xdist_group("pymc")  # one worker compiles each model, once


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize(
    "options", [{}, {"weights": "w"}, {"weights": "f", "weight_type": "frequency"}]
)
def test_flat_priors_give_the_student_t(sample, sampler, options):
    fit = probreg.fit("y ~ g + x", sample[:20], **options)
    posterior = fit.bayes(**FLAT, sampler=sampler, draws=4000, seed=1)
    draws, df = posterior.idata.posterior, fit.df_resid
    for name in fit.params.index:
        values = draws["coef"].sel(term=name).to_numpy().ravel()[::4]
        assert stats.kstest(values, stats.t(df, fit.params[name], fit.bse[name]).cdf).pvalue > 0.001
    assert (
        stats.kstest(
            fit.ssr / draws["sigma"].to_numpy().ravel()[::4] ** 2, stats.chi2(df).cdf
        ).pvalue
        > 0.001
    )
    for kind in ("mean", "observation"):
        ours, exact = (result.predict(sample[:5], kind) for result in (posterior, fit))
        assert (
            abs(ours[["lower", "upper"]] - exact[["lower", "upper"]]).max(axis=1)
            < 0.12 * exact["std_error"]
        ).all()
    low, high = fit.conf_int(0.2).loc["x"]
    assert_allclose(posterior.prob(f"{low} < x <= {high}"), 0.8, atol=0.015)
    assert_allclose(
        posterior.prob(f"x > {fit.params['x'] + fit.bse['x']}"), stats.t.sf(1, df), atol=0.015
    )


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_known_weights_give_the_conjugate_normal(sample, sampler):
    fit = probreg.fit("y ~ x", sample, weights="w", weight_type="known")
    table = fit.bayes(
        priors={"Intercept": Normal(3, 0.2), "x": Normal(1, 0.1)}, sampler=sampler, seed=1
    ).table()
    precision = np.linalg.inv(fit.cov_params())
    covariance = np.linalg.inv(precision + np.diag([25, 100]))
    mean, sd = covariance @ (precision @ fit.params + [75, 100]), np.sqrt(covariance.diagonal())
    assert (abs(table["estimate"][:2] - mean) < 0.07 * sd).all()
    assert_allclose(table["std_error"], [*sd, 0], rtol=0.05)


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("name", POSTERIORDB)
def test_posteriordb(reference, name, sampler):
    case = json.loads((reference / "posteriordb/reference.json").read_text())[name]
    coef, sigma, expected = (
        case["priors"]["coef"],
        case["priors"]["sigma"],
        pd.DataFrame(case["params"]).T,
    )
    priors = (
        Flat()
        if coef["dist"] == "flat"
        else dict(zip(expected.index, map(Normal, coef["mean"], coef["sd"]), strict=False))
    )
    sigma = (
        {"half_cauchy": HalfCauchy, "half_normal": HalfNormal}[sigma["dist"]](sigma["scale"])
        if "scale" in sigma
        else Flat()
    )
    fit = probreg.fit(case["formula"], reference / "posteriordb" / case["data"])
    table = fit.bayes(priors=priors, sigma_prior=sigma, sampler=sampler, draws=2500, seed=1).table()
    assert (abs(table["estimate"] - expected["mean"]) < 0.06 * expected["sd"]).all()
    assert (abs(table["std_error"] / expected["sd"] - 1) < 0.05).all()


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("totemp ~ .", {}),
        ("totemp ~ year + I(year**2)", {}),
        ("I(1e9 * totemp) ~ year", {}),
        ("I(1e-9 * totemp) ~ year", {"weights": "1e12 / pop**2"}),
        ("totemp ~ 0 + I(year > 1954) + year", {}),
    ],
)
def test_defaults_are_weak_and_sample_cleanly(root, formula, options):
    posterior = probreg.fit(formula, root / "examples/data/longley.csv", **options).bayes(seed=1)
    assert posterior.converged
    assert posterior.table()["r_hat"].max() < 1.01
    assert not posterior.idata.sample_stats["diverging"].any()
    assert posterior.compare()["agrees"].all()
    assert posterior.compare()["shift"][:-1].abs().max() < 0.1


def test_one_prior_for_all_slopes_spares_the_intercept(line):
    fit = probreg.fit("y ~ year", line.assign(year=1960 + line.t))
    assert fit.bayes(priors=Normal(0, 10), sampler="exact", seed=1).compare()["agrees"].all()
    pinned = fit.bayes(priors={"Intercept": Normal(0, 10)}, sampler="exact", seed=1)
    assert abs(pinned.table().loc["Intercept", "estimate"]) < 50
    assert "the prior on 'Intercept'" in " ".join(repr(pinned).split())


@pytest.mark.parametrize(
    ("fitting", "sampling"),
    [
        ({"weights": "w"}, {}),
        ({"weights": "f", "weight_type": "frequency"}, FLAT),
        (
            {},
            {
                "priors": {"x": Laplace(1, 2), "z": StudentT(3, 0, 1), "g": Horseshoe()},
                "sigma_prior": HalfCauchy(2),
            },
        ),
        (
            {"variance": "~ log(x) + u", "weights": "w"},
            {"likelihood": "student", "sigma_prior": Exponential(1)},
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:NOT CONVERGED")
def test_the_sampled_and_plain_models_have_one_density(sample, fitting, sampling):
    import pytensor

    fit = probreg.fit("y ~ g + x + z", sample, **fitting)
    sampled, plain = (
        fit.bayes(**sampling, draws=4, chains=1, seed=0).model,
        fit.pymc_model(**sampling),
    )
    names = [name for name in ("coef", "sigma", "gamma", "nu") if name in sampled.named_vars]
    outputs = [sampled.logp(), *sampled.replace_rvs_by_values([sampled[name] for name in names])]
    whitened = pytensor.function(sampled.value_vars, outputs, mode="FAST_COMPILE")
    rowwise = pytensor.function(plain.value_vars, plain.logp(), mode="FAST_COMPILE")

    whitening = plain.rvs_to_transforms[plain["coef"]]

    def plain_point(free):
        found = dict(zip(names, whitened(free)[1:], strict=True))
        found |= {"sigma_log__": np.log(found["sigma"]), "nu_log__": np.log(found.get("nu", 1))}
        found["coef_whitened__"] = np.linalg.solve(
            whitening.matrix, found["coef"] - whitening.centre
        )
        found |= {"tau_log__": free[-3], "lambda_log__": free[-2:]}
        return [np.asarray(found[variable.name]) for variable in plain.value_vars]

    size, gaps = sum(np.size(value) for value in sampled.initial_point().values()), []
    for free in np.random.default_rng(0).normal(size=(4, size)):
        jacobian = [
            (np.hstack(plain_point(free + step)) - np.hstack(plain_point(free - step))) / 2e-5
            for step in 1e-5 * np.eye(size)
        ]
        gaps.append(
            whitened(free)[0] - rowwise(*plain_point(free)) - np.linalg.slogdet(jacobian)[1]
        )
    assert np.ptp(gaps) < 1e-6


def test_a_student_likelihood_resists_outliers(line):
    line.loc[57:, "y"] += 1e4
    posterior = probreg.fit("y ~ t", line).bayes(likelihood="student", seed=1)
    assert_allclose(posterior.table().loc["t", "estimate"], 0.5, atol=0.03)
    assert "discounts outlying rows" in " ".join(repr(posterior).split())


@pytest.mark.filterwarnings("ignore:NOT CONVERGED")
@pytest.mark.slow
def test_the_horseshoe_shrinks_noise_and_spares_signal():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 16))).add_prefix("x")
    fit = probreg.fit("y ~ . - x0", data.assign(y=data.x0 + 3 * data.x1))
    means = fit.bayes(priors=Horseshoe(), draws=500, seed=1).table()["estimate"]
    assert_allclose(means["x1"], fit.params["x1"], atol=0.1)
    assert means[2:-1].abs().mean() < 0.6 * fit.params[2:].abs().mean()


def test_the_variance_model_is_sampled_and_wins_on_loo(engel):
    plain, fit = (
        probreg.fit("foodexp ~ income", engel, variance=v) for v in (None, "~ log(income)")
    )
    constant, posterior = plain.bayes(sampler="exact", seed=1), fit.bayes(seed=1)
    assert_allclose(posterior.error_table()["estimate"], fit.variance_model.params[1:], rtol=0.02)
    assert constant.check()["flagged"].filter(like="spread").any()
    assert not posterior.check()["flagged"].any()
    assert_allclose(
        posterior.predict(engel[:9], "observation")["upper"],
        fit.predict(engel[:9], "observation", shape="normal")["upper"],
        rtol=0.01,
    )
    with pytest.warns(ProbregWarning, match="Pareto k"):
        assert list(probreg.compare(constant, posterior).table.index) == ["(2)", "(1)"]


def test_loo_equals_exact_leave_one_out(sample, monkeypatch):
    monkeypatch.setattr("probreg.bayes.loo.by_rows.BLOCK_CELLS", 100_000)
    fit = probreg.fit("v ~ z", sample, weights="w")
    h, t = fit.influence().to_numpy().T[:2]
    scales = fit.resid / (1 - h) / t
    result = fit.bayes(**FLAT, sampler="exact", seed=1).loo()
    assert_allclose(
        result.elpd_loo if hasattr(result, "elpd_loo") else result.elpd,
        (stats.t.logpdf(t, 117) - np.log(scales)).sum(),
        atol=0.2,
    )
    assert "120 observations" in str(result)


def test_past_the_row_limit(sample, monkeypatch):
    monkeypatch.setattr("probreg.bayes.model.settings.ROWWISE_ROWS", 100)
    fit = probreg.fit("y ~ x", sample, variance="~ x")
    assert "held at their estimates" in " ".join(repr(fit.bayes(sampler="exact", seed=1)).split())
    with pytest.raises(ProbregError, match="reads every row"):
        fit.bayes(likelihood="student")


def test_ten_million_observations_cost_what_a_hundred_do(sample):
    fit = probreg.fit("y ~ x", sample, weights="f * 50000", weight_type="frequency")
    assert fit.bayes(seed=1).compare()["agrees"].all()


def test_a_robust_covariance_is_named_as_the_cause(engel):
    fit = probreg.fit("foodexp ~ income", engel, cov_type="HC3")
    with pytest.warns(ProbregWarning, match="ignores unequal variances"):
        posterior = fit.bayes(likelihood="normal", sampler="exact", seed=1)
    assert posterior.compare()["agrees"].tolist() == [False, False, True]
    assert "errors are robust (HC3)" in " ".join(repr(posterior).split())


def test_too_few_draws_cannot_be_missed(line):
    with pytest.warns(ProbregWarning, match="NOT CONVERGED"):
        posterior = probreg.fit("y ~ t", line).bayes(draws=20, seed=1)
    assert not posterior.converged
    assert "NOT CONVERGED" in repr(posterior)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_the_seed_fixes_the_draws(line, sampler):
    first, again, other = (
        probreg.fit("y ~ t", line).bayes(sampler=sampler, seed=s).table() for s in (5, 5, 6)
    )
    assert_array_equal(first, again)
    assert not first.equals(other)


def test_ridge_is_the_posterior_mode_under_the_matching_prior(sample):
    fit, penalty = probreg.fit("y ~ x + z", sample, weights=np.ones(120), weight_type="known"), 0.3
    priors = {
        name: Normal(0, 1 / np.sqrt(120 * penalty) / sample[name].std(ddof=0)) for name in "xz"
    }
    table = fit.bayes(
        priors=priors | {"Intercept": Flat()}, sampler="exact", draws=50_000, seed=1
    ).table()[:-1]
    gaps = table["estimate"] - probreg.ridge("y ~ x + z", sample, penalty=penalty).params
    assert (gaps.abs() < -special.ndtri(1e-4) * table["std_error"] / np.sqrt(200_000)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priors": {"tt": Flat()}}, "Did you mean 't'"),
        ({"priors": {"sigma": HalfNormal(1)}}, "sigma_prior="),
        ({"priors": HalfNormal(1)}, "cannot be HalfNormal"),
        ({"sigma_prior": Normal(0, 1)}, "cannot be Normal"),
        ({"priors": Laplace(0, 1), "sampler": "exact"}, 'sampler="nuts"'),
        ({"draws": 0}, "draws must be"),
        ({"likelihood": "t"}, "'student'"),
    ],
)
def test_bad_arguments(line, options, message):
    with pytest.raises(ProbregError, match=message):
        probreg.fit("y ~ t", line).bayes(**options)


def test_an_improper_posterior_is_refused(line):
    with pytest.raises(ProbregError, match="improper"):
        probreg.fit("y ~ t", line[:3]).bayes(priors=Flat(), sigma_prior=Flat(), sampler="exact")
    with pytest.raises(ProbregError, match="positive"):
        Normal(0, 0)


@pytest.mark.slow
def test_a_script_with_no_main_guard_runs_once_and_quietly(root, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTENSOR_FLAGS", f"base_compiledir={tmp_path}")  # as on a first run
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))  # ArviZ has given no notice today
    script = tmp_path / "script.py"
    script.write_text(
        "import probreg\nprint('ran')\nprobreg.fit('foodexp ~ income', "
        "'examples/data/engel.csv').bayes(seed=1)\n"
    )
    done = subprocess.run(
        [sys.executable, script], cwd=root, capture_output=True, text=True, check=True
    )
    assert (done.stdout, done.stderr) == ("ran\n", "")


@pytest.mark.parametrize("prior", [StudentT(10, 0, 0.01), StudentT(3, 0, 0.05), Laplace(0, 0.01)])
def test_a_heavy_tailed_prior_in_conflict_with_the_data_equals_quadrature(prior):
    x, noise = np.random.default_rng(0).normal(size=(2, 50))
    fit = probreg.fit("y ~ x", {"x": x, "y": 1 + 2 * x + noise})
    grid = np.linspace(-1, 4, 200_001)
    family = stats.t(prior.df, 0, prior.sd) if hasattr(prior, "df") else stats.laplace(0, prior.b)
    density = family.pdf(grid) * stats.t.pdf(grid, 48, fit.params["x"], fit.bse["x"])
    mean = np.average(grid, weights=density)
    sd = np.sqrt(np.average((grid - mean) ** 2, weights=density))
    row = (
        fit.bayes(priors={"Intercept": Flat(), "x": prior}, sigma_prior=Jeffreys(), seed=1)
        .table()
        .loc["x"]
    )
    assert abs(row["estimate"] - mean) < 0.1 * sd


def test_two_modes_are_not_called_converged():
    x, noise = np.random.default_rng(0).normal(size=(2, 50))
    with pytest.warns(ProbregWarning, match="second mode"):
        probreg.fit("y ~ x", {"x": x, "y": 1 + 2 * x + noise}).bayes(
            priors=StudentT(7, 0, 0.01), seed=1
        )


@pytest.mark.filterwarnings("ignore:PyTensor could not link")
def test_the_draws_fit_the_plain_model(line):
    import pymc as pm

    fit = probreg.fit("y ~ t + g", line)
    idata, model = fit.bayes(sampler="exact", draws=200, seed=1).idata, fit.pymc_model()
    replicates = pm.sample_posterior_predictive(
        idata, model, random_seed=1, progressbar=False
    ).posterior_predictive["y"]
    assert_allclose((replicates - fit.fittedvalues.to_numpy()).std(), fit.sigma, rtol=0.1)
    prior = pm.draw(model["coef"], 2000, random_seed=1)
    assert_allclose(prior[:, -1].std(), fit.bayes(sampler="exact").priors["t"].sd, rtol=0.1)


@pytest.mark.filterwarnings("ignore:PyTensor could not link", "ignore:NOT CONVERGED")
def test_a_horseshoes_draws_fit_the_plain_model_and_are_saved(line, tmp_path):
    import pymc as pm

    fit = probreg.fit("y ~ t + z", line)
    posterior = fit.bayes(priors=Horseshoe(), draws=200, seed=1)
    model = fit.pymc_model(priors=Horseshoe())
    assert {variable.name for variable in model.free_RVs} == set(posterior.idata.posterior)
    pm.sample_posterior_predictive(
        posterior.idata, model, extend_inferencedata=True, random_seed=1, progressbar=False
    )
    replicates = posterior.idata.posterior_predictive["y"]
    assert_allclose((replicates - fit.fittedvalues.to_numpy()).std(), fit.sigma, rtol=0.1)

    posterior.save(tmp_path / "posterior.json")
    loaded = probreg.load(tmp_path / "posterior.json")
    for name in ("tau", "lambda"):
        assert_array_equal(loaded.idata.posterior[name], posterior.idata.posterior[name])

    record = loaded._state.record
    parameters = replace(record.draws.parameters, global_scale=None, local_scales=None)
    record = replace(record, draws=replace(record.draws, parameters=parameters))
    older = probreg.Posterior(replace(loaded._state, record=record))
    with pytest.warns(ProbregWarning, match="without the horseshoe's tau"):
        assert "tau" not in older.idata.posterior


@pytest.mark.parametrize(
    ("tie", "rows", "message"),
    [
        ("0", 128, "128 of 200 rows are tied at y = 0"),
        ("1000000.1", 190, r"190 of 200 rows are tied at y = 1e\+06"),
        ("0.1 * x", 128, "128 of 200 rows are tied on one exact fit"),
    ],
)
def test_ties_that_collapse_a_student_likelihood_are_named(tie, rows, message):
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    data = pd.DataFrame({"x": x})
    data["y"] = data.eval(tie) + np.where(np.arange(200) < rows, 0, np.exp(x + noise))
    with pytest.raises(ProbregError, match=message):
        probreg.fit("y ~ x", data).bayes(likelihood="student", seed=1)


def test_zeros_among_ones_are_ties_too(line):
    fit = probreg.fit("I(t >= 38) ~ z", line)
    with pytest.raises(ProbregError, match="38 of 60 rows are tied"):
        fit.bayes(likelihood="student", seed=1)


def test_the_ties_of_a_rounded_response_do_no_harm():
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    fit = probreg.fit("y ~ x", {"x": x, "y": np.round(x + noise)})
    table = fit.bayes(likelihood="student", seed=1).table()
    assert_allclose(table.loc["sigma", "estimate"], fit.sigma, rtol=0.15)
