"""The posterior of random effects, against dense algebra, integration and the plain model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import probreg
from probreg import ProbregError
from probreg.bayes.groups import effects as group_draws
from probreg.bayes.groups.collapsed import Collapsed
from probreg.bayes.groups.likelihood import GroupLikelihood
from probreg.bayes.model.choice import choose_settings
from probreg.bayes.nuts import sampler as nuts
from probreg.priors import (
    LKJ,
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

pytestmark = [pytest.mark.xdist_group("pymc"), pytest.mark.filterwarnings("ignore:NOT CONVERGED")]
SHORT = {"draws": 100, "chains": 1, "seed": 1}


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(3)
    g = np.repeat(np.arange(6), [2, 5, 7, 9, 12, 13])
    frame = pd.DataFrame({"g": g, "h": random.choice(list("abcd"), len(g))})
    frame["x"] = random.normal(2, 1, len(g))
    frame["u"] = random.normal(size=len(g))
    frame["w"] = random.uniform(0.5, 2, len(g))
    effects = random.normal(size=(2, 6))[:, g]
    mean = 1 + frame["x"] + 2 * effects[0] + effects[1] * frame["x"]
    return frame.assign(y=random.normal(mean, frame["w"] ** -0.5))


@pytest.fixture(scope="module")
def studies():
    random = np.random.default_rng(5)
    variance = random.uniform(0.05, 0.6, 8)
    y = random.normal(0.4, np.sqrt(variance + 0.3))
    return pd.DataFrame({"y": y, "v": variance, "study": range(8)})


def meta_analysis(studies, **options):
    return probreg.fit(
        "y ~ 1 + (1 | study)", studies, weights="1 / v", weight_type="known", **options
    )


def on_a_grid(studies, log_prior):
    """Give the mean and τ on a grid, and their posterior under a half-normal on τ."""
    mean, tau = np.meshgrid(np.linspace(-4, 5, 301), np.arange(0.01, 4, 0.02))
    log = log_prior(mean) + stats.halfnorm.logpdf(tau)
    for y, v in zip(studies["y"], studies["v"], strict=True):
        log = log + stats.norm.logpdf(y, mean, np.sqrt(v + tau**2))
    return mean, tau, special.softmax(log)


def moments(values, shares):
    mean = (values * shares).sum()
    return mean, np.sqrt((np.square(values - mean) * shares).sum())


def assert_close(row, mean, sd):
    assert abs(row.iloc[0] - mean) < 0.1 * sd
    assert row.iloc[1] == pytest.approx(sd, rel=0.1)


@pytest.mark.parametrize(
    ("prior", "reference"),
    [(Laplace(-0.3, 0.2), stats.laplace(-0.3, 0.2)), (StudentT(3, 1, 0.2), stats.t(3, 1, 0.2))],
)
def test_heavy_tailed_priors_match_integration(studies, prior, reference):
    options = {"priors": {"Intercept": prior}, "group_prior": HalfNormal(1), "seed": 1}
    posterior = meta_analysis(studies).bayes(**options, chains=2)
    mean, tau, shares = on_a_grid(studies, reference.logpdf)
    assert_close(posterior.table().loc["Intercept"], *moments(mean, shares))
    assert_close(posterior.error_table().loc["sd(study)"], *moments(tau, shares))


def test_a_meta_analysis_matches_integration(studies):
    options = {"priors": Flat(), "group_prior": HalfNormal(1), "seed": 1}
    posterior = meta_analysis(studies).bayes(**options, chains=2)
    mean, tau, shares = on_a_grid(studies, np.zeros_like)
    assert posterior.converged
    assert posterior.prob("sd(study) > 0.5") == pytest.approx(shares[tau > 0.5].sum(), abs=0.04)
    assert posterior.group_cov().iloc[0, 0] == pytest.approx((tau**2 * shares).sum(), rel=0.1)

    y, v = studies.loc[0, ["y", "v"]]
    kept = tau**2 / (tau**2 + v)
    effect = (kept * (y - mean) * shares).sum()
    assert posterior.group_effects().iloc[0, 0] == pytest.approx(effect, abs=0.02)
    new = pd.DataFrame({"study": [0, 99], "v": 0.4})
    given = [(mean + kept * (y - mean), kept * v), (mean, tau**2)]
    for interval, noise in (("mean", 0), ("observation", 0.4)):
        predicted = posterior.predict(new, interval)
        for row, (centres, variances) in enumerate(given):
            centre, sd = moments(centres, shares)
            sd = np.sqrt(sd**2 + (variances * shares).sum() + noise)
            assert_close(predicted.iloc[row], centre, sd)

    elpd = 0
    for row, (y, v) in enumerate(zip(studies["y"], studies["v"], strict=True)):
        shares = on_a_grid(studies.drop(row), np.zeros_like)[2]
        elpd += np.log((stats.norm.pdf(y, mean, np.sqrt(v + tau**2)) * shares).sum())
    assert posterior._state.loo.elpd.sum() == pytest.approx(elpd, abs=0.15)


def test_clusters_are_left_out_whole(data, monkeypatch):
    """With known weights, each fold is one integral over τ."""
    rows = data[data["g"] > 2]
    fit = probreg.fit("y ~ 1 + (1 | g)", rows, weights="w", weight_type="known", cluster="g")
    monkeypatch.setattr("probreg.bayes.loo.group_densities.REFIT_DRAWS", 400)
    posterior = fit.bayes(priors={"Intercept": Normal(0, 3)}, group_prior=HalfNormal(1), **SHORT)
    tau = np.arange(0.01, 8, 0.02)
    expected = []
    for level, held in rows.groupby("g"):
        rest = rows[rows["g"] != level]
        weight = rest.groupby("g")["w"].sum().to_numpy()
        means = (rest["y"] * rest["w"]).groupby(rest["g"]).sum().to_numpy() / weight
        variances = tau[:, None] ** 2 + 1 / weight
        log = [stats.multivariate_normal(cov=np.diag(own) + 9).logpdf(means) for own in variances]
        shares = special.softmax(log + stats.halfnorm.logpdf(tau))
        precision = (1 / variances).sum(axis=1) + 1 / 9
        centre = (means / variances).sum(axis=1) / precision
        for y, w in zip(held["y"], held["w"], strict=True):
            density = stats.norm.pdf(y, centre, np.sqrt(1 / precision + tau**2 + 1 / w))
            expected.append(np.log(density @ shares))
    assert_allclose(posterior._state.loo.elpd, expected, rtol=0.1)
    assert "whole clusters of g" in str(posterior.loo())


CASES = {
    "intercepts": ("(1 | g)", {}),
    "slopes": ("(1 + x | g)", {}),
    "chosen": ("(1 + x | g)", {"group_prior": {"sd(g)": HalfCauchy(2), "cor(g)": LKJ(3)}}),
    "three": ("(1 + x + u | g)", {"group_prior": Exponential(0.5), "sigma_prior": Jeffreys()}),
    "crossed": ("(x || g) + (1 | h)", {"priors": {"Intercept": Normal(1, 2), "x": Flat()}}),
    "shrunk": ("(1 | g/h)", {"priors": Horseshoe(), "sigma_prior": HalfNormal(2)}),
}


def collapsed(fit, options):
    settings = choose_settings(fit._state.covariance, None, **options)
    return Collapsed.of(fit._state.estimate, settings)


@pytest.mark.parametrize("case", CASES)
def test_gradients_are_exact(data, case):
    groups, options = CASES[case]
    options = {"priors": {"x": Laplace(0, 1), "u": StudentT(4, 1, 1)}} | options
    density = collapsed(probreg.fit(f"y ~ x + u + {groups}", data, weights="w"), options)
    free = density.start + np.random.default_rng(0).normal(0, 0.3, len(density.start))
    steps = 1e-5 * np.eye(len(free))
    rises = [
        density.given(free + s).log_density - density.given(free - s).log_density for s in steps
    ]
    assert_allclose(density.with_gradient(free)[1], np.array(rises) / 2e-5, atol=1e-5)


@pytest.mark.parametrize("scale", [0.2, 100])
def test_the_density_is_that_of_the_rows(data, scale):
    """Write out the rows' covariance, and take the Jacobian by differences."""
    fit = probreg.fit("y ~ x + (1 + u + x | g)", data.assign(y=data.eval("y + 3*g*u")), weights="w")
    density = collapsed(
        fit,
        {
            "priors": {"Intercept": Normal(1, 2), "x": Normal(0, 3)},
            "sigma_prior": HalfNormal(2),
            "group_prior": HalfNormal(scale),
        },
    )
    assert (density.transforms[0].to_prior is None) == (scale < 1)
    unshifting = fit._state.estimate.recipe.groupings[0].unshifting
    z = np.c_[np.ones(len(data)), data["u"], data["x"]]
    same = np.equal.outer(*[data["g"].to_numpy()] * 2)

    def natural(free):
        given = density.given(free)
        root = given.sigma * unshifting @ given.roots[0]
        sds = np.linalg.norm(root, axis=1)
        return np.r_[given.sigma, sds, (root @ root.T / np.outer(sds, sds))[np.triu_indices(3, 1)]]

    def expected(free):
        sigma, sds, correlations = np.split(natural(free), [1, 4])
        matrix = np.eye(3)
        matrix[np.triu_indices(3, 1)] = matrix.T[np.triu_indices(3, 1)] = correlations
        covariance = same * (z * sds @ matrix @ (z * sds).T) + np.diag(sigma**2 / data["w"])
        covariance += 4 + 9 * np.outer(data["x"], data["x"])
        log = stats.multivariate_normal(cov=covariance).logpdf(data.eval("y + 3*g*u") - 1)
        log += stats.halfnorm(0, 2).logpdf(sigma[0]) + stats.halfnorm(0, scale).logpdf(sds).sum()
        jacobian = [natural(free + step) - natural(free - step) for step in 1e-5 * np.eye(7)]
        return log + np.linalg.slogdet(matrix)[1] + np.linalg.slogdet(jacobian)[1]

    points = density.start + np.random.default_rng(0).normal(0, 0.4, (4, 7))
    gaps = [density.given(free).log_density - expected(free) for free in points]
    assert np.ptp(gaps) < 1e-5


@pytest.mark.parametrize("sd", [0.5, 1e4])
def test_levels_of_one_size_are_pooled_exactly(sd):
    random = np.random.default_rng(7)
    g = np.repeat(np.arange(42), [2] * 20 + [5] * 17 + [1, 1, 3, 7, 9])
    x = random.normal(size=len(g))
    y = random.normal(x + sd * random.normal(size=42)[g])
    fit = probreg.fit("y ~ x + (1 | g)", {"y": y, "x": x, "g": g})
    likelihood = GroupLikelihood.of(fit._state.estimate)
    assert len(likelihood._pooled.weights) == 3 + 3 + 5

    root = np.array([[1.7 * sd]])
    covariance = np.eye(len(g)) + root**2 * np.equal.outer(g, g)
    columns = np.c_[np.ones(len(g)), x, y]
    gram = columns.T @ np.linalg.solve(covariance, columns)
    found = likelihood.at([root])
    assert_allclose(found.log_det, np.linalg.slogdet(covariance)[1], rtol=1e-7)
    assert_allclose(found.r[-1, -1] ** 2, 1 / np.linalg.inv(gram)[-1, -1], rtol=1e-5)

    density = collapsed(fit, {})
    free = density.start + 0.3
    steps = 1e-5 * np.eye(len(free))
    rises = [
        density.given(free + h).log_density - density.given(free - h).log_density for h in steps
    ]
    assert_allclose(density.with_gradient(free)[1], np.array(rises) / 2e-5, atol=1e-5)


@pytest.mark.parametrize("case", ["slopes", "three", "shrunk"])
def test_the_draws_solve_the_plain_model(data, case, monkeypatch):
    """Stein: a log-density's gradient has mean 0, and covariance -I with its own draws."""
    groups, options = CASES[case]
    monkeypatch.setattr(nuts, "FOR_FUNNELS", nuts.FOR_VARIANCES)  # which is quicker
    fit = probreg.fit(f"y ~ x + u + {groups}", data, weights="w")
    draws = fit.bayes(**options, draws=200, chains=1, seed=1).idata.posterior
    model = fit.pymc_model(**options)
    assert {own.name for own in model.unobserved_RVs} == set(draws.data_vars)

    import pytensor

    forward = []
    inputs = [own.type() for own in model.free_RVs]
    for variable, value in zip(model.free_RVs, inputs, strict=True):
        transform = model.rvs_to_transforms[variable]
        forward.append(transform.forward(value, *variable.owner.inputs) if transform else value)
    outputs = [model.dlogp(), *model.replace_rvs_by_values(model.deterministics)]
    quickly = {"mode": "FAST_COMPILE", "on_unused_input": "ignore"}
    to_free = pytensor.function(inputs, forward, **quickly)
    evaluate = pytensor.function(model.value_vars, outputs, **quickly)
    values = {name: own.to_numpy()[0] for name, own in draws.items()}
    points = []
    gradients = []
    for draw in range(200):
        free = to_free(*(values[own.name][draw] for own in model.free_RVs))
        gradient, *derived = evaluate(*free)
        points.append(np.concatenate(free, axis=None))
        gradients.append(gradient)
    for variable, value in zip(model.deterministics, derived, strict=True):
        assert_allclose(values[variable.name][-1], value, atol=1e-9)
    products = (points - np.mean(points, axis=0)) * gradients + 1
    for terms in (np.array(gradients), products):
        assert np.abs(terms.mean(axis=0) / stats.sem(terms)).max() < 5


@pytest.mark.slow
def test_nuts_on_the_plain_model_agrees(studies):
    """A quarter of the draws are effective, so 0.2 sd is over four Monte Carlo errors."""
    import pymc as pm

    fit = meta_analysis(studies)
    with fit.pymc_model():
        plain = pm.sample(
            2500,
            tune=300,
            chains=1,
            target_accept=0.9,
            nuts_sampler="pymc",
            random_seed=1,
            progressbar=False,
        ).posterior
    ours = fit.bayes(seed=1).idata.posterior
    for name in ("coef", "sd(study)", "effects(study)"):
        sd = plain[name].std(("chain", "draw"))
        assert (
            abs(ours[name].mean(("chain", "draw")) - plain[name].mean(("chain", "draw"))) < 0.2 * sd
        ).all()
        assert_allclose(ours[name].std(("chain", "draw")), sd, rtol=0.15)


def test_units_origin_and_row_order_change_nothing(data):
    """The default priors move with the data, so the density of the free numbers is the same."""
    moved = data.assign(x=data["x"] * 1e-3 + 50, y=data["y"] * 1e8 - 1e9)[::-1]
    one, other = (collapsed(probreg.fit("y ~ x + (1 + x | g)", own), {}) for own in (data, moved))
    points = one.start + np.random.default_rng(0).normal(0, 0.5, (3, 4))
    signs = np.sign(
        np.linalg.det(one.transforms[0].basis) * np.linalg.det(other.transforms[0].basis)
    )
    gaps = [
        one.given(p).log_density - other.given(p * [1, 1, signs, 1]).log_density for p in points
    ]
    assert np.ptp(gaps) < 1e-3


@pytest.mark.parametrize("terms", ["1", "1 + x"])
def test_a_singular_fit_samples_without_divergence(terms):
    random = np.random.default_rng(1)
    g = np.repeat(np.arange(5), 60)
    x = random.normal(size=300)
    noise = pd.Series(random.normal(size=300))
    y = noise - noise.groupby(g).transform("mean")
    if "x" in terms:
        y += 5 * random.normal(size=5)[g] * (1 - x)
    fit = probreg.fit(f"y ~ x + ({terms} | g)", {"y": y, "x": x, "g": g})
    posterior = fit.bayes(draws=400, chains=2, seed=1)
    assert not posterior.idata.sample_stats["diverging"].any()
    assert posterior.compare()["agrees"].iloc[3:].all()
    assert "With 5 levels of g, expect a posterior wider than REML" in str(posterior)


@pytest.mark.parametrize("options", [{"cluster": "g"}, {"variance": "~ u"}])
def test_it_is_no_more_certain_than_robust_errors(data, options):
    fit = probreg.fit("y ~ x + u + (1 | g)", data, **options)
    posterior = fit.bayes(chains=2, seed=1)
    ours, theirs = (own.table().iloc[:3].eval("upper - lower") for own in (posterior, fit))
    assert (ours > 0.97 * theirs).all()
    with pytest.warns(probreg.ProbregWarning, match="ignores dependence"):
        named = fit.bayes(likelihood="normal", chains=1, seed=1)
    assert named.table().eval("upper - lower")["x"] < 0.8 * theirs["x"]
    assert ("held at their estimates" in str(posterior)) == ("variance" in options)


def test_a_saved_posterior_gives_the_same(data, tmp_path):
    fit = probreg.fit("y ~ x + (1 + I(x / 2) | g)", data, cov_type="robust")
    posterior = fit.bayes(group_prior={"sd(g, I(x / 2))": HalfNormal(3)}, **SHORT)
    posterior.save(tmp_path / "posterior.json")
    loaded = probreg.load(tmp_path / "posterior.json")
    new = pd.DataFrame({"x": 1.0, "g": [0, 77]})
    assert loaded.priors == posterior.priors
    assert loaded.priors["cor(g)"] == LKJ(2)
    assert str(loaded) == str(posterior)
    assert_allclose(*(own.predict(new, "observation") * 1.0 for own in (loaded, posterior)))
    assert_allclose(*(own.idata.posterior["effects(g)"] for own in (loaded, posterior)))
    assert "sd(g)" in loaded.model.named_vars


def test_checks_and_ranking_see_what_a_model_lacks():
    random = np.random.default_rng(2)
    g = np.repeat(np.arange(12), 15)
    x = random.normal(size=180)
    rows = pd.DataFrame(
        {"g": g, "x": x, "y": 3 * random.normal(size=12)[g] + random.normal(size=180)}
    )
    options = {"draws": 400, "chains": 1, "seed": 1}
    mixed = probreg.fit("y ~ x + (1 | g)", rows).bayes(**options)
    pooled = probreg.fit("y ~ x", rows).bayes(sampler="exact", **options)
    table = probreg.compare(pooled, mixed).table
    assert table["elpd_diff"].iloc[1] > 5 * table["diff_se"].iloc[1]
    assert table["p_loo"].iloc[0] == pytest.approx(14, abs=3)
    assert not mixed.check()["flagged"].any()
    rows["y"] += 4 * (x > 0.5) * random.normal(size=180)
    assert probreg.fit("y ~ x + (1 | g)", rows).bayes(**options).check()["flagged"].any()
    assert [
        axes.get_title("left") or axes.get_title()
        for axes in mixed.plot("trace").axes
        if axes.lines
    ][-1] == "sd(g)"


def test_pymc_takes_over_if_nutpie_changes(studies, monkeypatch):
    fit = meta_analysis(studies)
    expected = fit.bayes(chains=1, seed=1).error_table().iloc[0]
    monkeypatch.setattr(nuts, "_nutpie_model", None)
    monkeypatch.setattr(nuts, "PYMC_TUNE", 200)
    found = fit.bayes(chains=1, draws=600, seed=1).error_table().iloc[0]
    assert abs(found["estimate"] - expected["estimate"]) < 0.3 * expected["std_error"]


def test_too_many_effects_are_thinned_or_refused(data, monkeypatch):
    fit = probreg.fit("y ~ x + (1 | g)", data)
    posterior = fit.bayes(draws=400, chains=1, seed=1)
    assert_array_equal(posterior.table(), fit.bayes(draws=400, chains=1, seed=1).table())
    monkeypatch.setattr(group_draws, "MOST_VALUES", 6 * 100)
    with pytest.raises(ProbregError, match="Take fewer draws"):
        _ = posterior.idata
    with pytest.raises(ProbregError, match="the fit's own predict"):
        posterior.predict(data, "mean")
    monkeypatch.setattr(group_draws, "MOST_VALUES", 6 * 300)
    assert_allclose(posterior.predict(data, "mean")["mean"], posterior.predict(data))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + (1 | g)", {"sampler": "exact"}, 'Use sampler="nuts"'),
        ("y ~ x + (1 | g)", {"likelihood": "student"}, "pymc_model"),
        ("y ~ x + (1 | g)", {"group_prior": Normal(0, 1)}, "HalfNormal, HalfCauchy, Exponential"),
        ("y ~ x + (1 | g)", {"group_prior": {"g": HalfNormal(1)}}, r"sd\(g\)"),
        ("y ~ x + (x | g)", {"group_prior": {"cor(g)": HalfNormal(1)}}, "LKJ"),
        ("y ~ x | g", {"group_prior": HalfNormal(1)}, "needs random effects"),
        ("y ~ x | g", {"likelihood": "student"}, "dummies"),
    ],
)
def test_refusals_name_the_next_step(data, formula, options, message):
    with pytest.raises(ProbregError, match=message):
        probreg.fit(formula, data).bayes(**options)
