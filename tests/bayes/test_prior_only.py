"""The priors alone, against SciPy's distributions and PyMC's forward draws."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import probreg
from probreg import ProbregError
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

LEAST_P = 1e-4  # of a Kolmogorov-Smirnov test, of which there are hundreds
AR1 = {"correlation": "ar1", "time": "visit", "panel": "unit"}
VISITS = AR1 | {"correlation": "unstructured"}
STATED = {"priors": {"Intercept": Normal(3, 1), "x": Normal(0, 1)}, "sigma_prior": HalfNormal(0.3)}
MODELS = {
    "defaults": ("y ~ x + g + I(2 * x)", {}, {}),
    "families": (
        "y ~ x + g",
        {"weights": "w"},
        {"priors": {"x": StudentT(3, 1, 2), "g": Laplace(-1, 3)}, "sigma_prior": HalfCauchy(2)},
    ),
    "horseshoe": ("y ~ x + g", {"cluster": "firm"}, {"priors": Horseshoe()}),
    "variance": ("y ~ x", {"variance": "~ x"}, {"variance_prior": Normal(1, 0.5), **STATED}),
    "resistant": ("y ~ x", {"resistant": True}, STATED),
    "slopes": ("y ~ x + (1 + x + w | firm)", {"weights": "w"}, {}),
    "crossed": (
        "y ~ x + (1 + x | firm) + (1 | year)",
        {},
        {"group_prior": HalfNormal(2), **STATED},
    ),
    "ar1": ("y ~ x + (1 | firm)", AR1, {}),
    "ar1 by lkj": ("y ~ x", AR1, {"group_prior": LKJ(4)}),
    "uneven times": ("y ~ x", AR1 | {"time": "x"}, {"group_prior": LKJ(4)}),
    "visits": ("y ~ x", VISITS, {}),
    "visits by lkj": ("y ~ x", VISITS, {"group_prior": {"cor(visit)": LKJ(3)}}),
}


@pytest.fixture
def data(sample):
    unit, visit = divmod(sample.firm * 1000 + sample.groupby("firm").cumcount(), 4)
    return sample.assign(y=sample.y + 20 + 3 * np.sin(sample.firm), unit=unit, visit=visit)


def assert_alike(ours, theirs, name):
    """Compare the first few elements of a variable whose draws come first."""
    ours, theirs = (np.reshape(draws, (len(draws), -1))[:, :6] for draws in (ours, theirs))
    assert stats.ks_2samp(ours, theirs, method="asymp").pvalue.min() > LEAST_P, name


@pytest.mark.filterwarnings("ignore:Aliased")
@pytest.mark.parametrize("name", MODELS)
def test_draws_are_those_of_the_pymc_model(data, name):
    import pymc as pm

    formula, options, priors = MODELS[name]
    fit = probreg.fit(formula, data, **options)
    prior = fit.bayes(prior_only=True, draws=3000, chains=1, seed=1, **priors)
    model = fit.pymc_model(**priors)
    # Under correlation=, that model's rows are given the observed ones before them.
    rows = [] if "correlation" in options else model.observed_RVs
    variables = [*model.free_RVs, *model.deterministics, *rows]
    ours = {name: draws.values[0] for name, draws in prior.idata.prior.data_vars.items()}
    ours["y"] = prior.predictive_draws(data, seed=2).to_numpy()
    forward = pm.draw(variables, 3000, random_seed=3, mode="FAST_COMPILE")
    for variable, theirs in zip(variables, forward, strict=True):
        assert_alike(ours[variable.name], theirs, variable.name)
    if rows:
        assert_alike(ours["y"].std(axis=1), forward[-1].std(axis=1), "the sd of a data set")


@pytest.mark.parametrize(
    ("prior", "whole"),
    [
        (Normal(1, 2, lower=0), stats.norm(1, 2)),
        (Normal(1, 2, lower=-1, upper=0.5), stats.norm(1, 2)),
        (Normal(0, 1, lower=200), stats.norm()),
        (Normal(0, 1, lower=-50.01, upper=-50), stats.norm()),
        (StudentT(3, 1, 2, upper=2), stats.t(3, 1, 2)),
        (StudentT(300, 0, 1, lower=60), stats.t(300)),
        (StudentT(4, 0, 1, lower=1e6, upper=3e6), stats.t(4)),
        (Laplace(1, 2, lower=0, upper=9), stats.laplace(1, 2)),
        (Laplace(0, 1, upper=-500), stats.laplace()),
    ],
    ids=lambda value: repr(value) if hasattr(value, "bounds") else "",
)
def test_a_bounded_prior_is_its_density_cut_off(line, prior, whole):
    drawn = probreg.fit("y ~ t", line).bayes(priors={"t": prior}, prior_only=True, seed=1)
    values = drawn.idata.prior["coef"].sel(term="t").values.ravel()
    low, high = prior.bounds.get("lower", -np.inf), prior.bounds.get("upper", np.inf)
    assert low < values.min() < values.max() < high
    cuts = np.quantile(values, [0.05, 0.25, 0.5, 0.75, 0.95])

    def mass(start, stop):
        return integrate.quad(
            lambda x: np.exp(whole.logpdf(x) - whole.logpdf(cuts[2])), start, stop
        )

    masses = [mass(*ends)[0] for ends in zip([low, *cuts], [*cuts, high], strict=True)]
    shares = np.cumsum(masses)[:-1] / sum(masses)
    assert shares == pytest.approx([0.05, 0.25, 0.5, 0.75, 0.95], abs=0.03)


def test_each_correlation_of_the_visits_is_uniform(data):
    prior = probreg.fit("y ~ x", data, **VISITS).bayes(prior_only=True, seed=1)
    for name in ("cor(visit, 0, 1)", "cor(visit, 2, 3)"):
        values = prior.idata.prior[name].values.ravel()
        assert stats.kstest(values, stats.uniform(-1, 2).cdf).pvalue > LEAST_P


@pytest.mark.parametrize(
    ("formula", "options", "more"),
    [
        ("log(y) ~ x", {}, {}),
        ("log(y) ~ x", {"cluster": "firm"}, {}),
        ("log(y) ~ x", {"variance": "~ x"}, {"variance_prior": Normal(0, 0.2)}),
        ("log(y) ~ x + (1 + x | firm)", {}, {"group_prior": HalfNormal(0.3)}),
        ("log(y) ~ x + (1 | firm)", AR1, {"group_prior": HalfNormal(0.3)}),
        ("log(y) ~ x", VISITS, {}),
    ],
)
def test_stated_priors_say_the_same_whatever_the_response(data, formula, options, more):
    other = data.assign(y=np.exp(data.x**1.5 + np.cos(data.firm) + np.sin(data.y * 99) * data.x))

    def answers(frame):
        prior = probreg.fit(formula, frame, **options).bayes(
            prior_only=True, draws=100, seed=1, **STATED, **more
        )
        new = data.head(8).assign(firm=[1, 2, 3, 4, 0, 0, -1, -1])
        return [
            *(table.iloc[:, :4] for table in (prior.table(), prior.error_table(), prior.effects())),
            prior.predict(new),
            prior.predict(new, "observation"),
            prior.predict(new, "mean", scale="original"),
            prior.predictive_draws(new, "mean", scale="original", seed=1),
            prior.check()[["replicated", "lower", "upper"]],
            prior._state.prior_lines().sets[0].lines,
        ]

    for first, second in zip(answers(data), answers(other), strict=True):
        np.testing.assert_allclose(np.array(first, float), np.array(second, float), 1e-6, 1e-9)


@pytest.mark.parametrize(
    ("formula", "priors", "message"),
    [
        ("y ~ x + w", {"priors": {"w": Flat()}}, "'w' is Flat.*priors="),
        ("y ~ x", {"sigma_prior": Jeffreys()}, "sigma is Jeffreys.*sigma_prior="),
        ("y ~ x | firm", {}, r"absorbed effects of 'firm'.*\(1 \| firm\)"),
    ],
)
def test_an_improper_prior_is_named(data, formula, priors, message):
    fit = probreg.fit(formula, data)
    with pytest.raises(ProbregError, match=message):
        fit.bayes(prior_only=True, **priors)
    with pytest.raises(ProbregError, match=message):
        _ = fit.bayes(sampler="exact", **priors)._state.prior


def test_a_posterior_reaches_its_own_priors(data):
    fit = probreg.fit("y ~ x", data, cluster="firm")
    posterior = fit.bayes(sampler="exact", seed=1, **STATED)
    prior = fit.bayes(prior_only=True, seed=1, **STATED)
    pd.testing.assert_frame_equal(posterior._state.prior.record.table(), prior.table())
    assert "prior" not in posterior.idata


def test_the_check_is_of_the_response_itself(data):
    fit = probreg.fit("y ~ 1", data, weights="f", weight_type="frequency")
    y = data.y.repeat(data.f)
    check = fit.bayes(
        priors={"Intercept": Normal(26, 2)}, sigma_prior=Exponential(0.5), prior_only=True, seed=1
    ).check(alpha=0.2)
    assert check["observed"].tolist() == pytest.approx([y.mean(), y.std(), y.min(), y.max()])
    limits = check[["lower", "upper"]]
    assert limits.loc["mean"].tolist() == pytest.approx(stats.norm.interval(0.8, 26, 2), abs=0.3)
    assert limits.loc["sd"].tolist() == pytest.approx(stats.expon.interval(0.8, 0, 2), rel=0.2)
    assert "allow data like this" in check.attrs["note"]


def test_the_check_tells_vague_priors_from_wrong_ones(data):
    fit = probreg.fit("y ~ x + g + w", data)
    assert "vague" in fit.bayes(prior_only=True, seed=1).check().attrs["note"]
    wrong = fit.bayes(priors={"Intercept": Normal(-5000, 1)}, prior_only=True, seed=1).check()
    assert wrong["flagged"]["mean"]
    assert "rule out" in wrong.attrs["note"]


def test_what_needs_a_likelihood_refuses_and_a_saved_prior_stays_one(data, tmp_path):
    fit = probreg.fit("y ~ x + (1 | firm)", data)
    prior = fit.bayes(prior_only=True, draws=50, seed=1)
    prior.save(tmp_path / "prior.json")
    saved = probreg.load(tmp_path / "prior.json")
    assert str(saved) == str(prior)
    assert "priors alone" in str(saved)
    assert "REML" not in str(saved)
    assert not saved.group_effects().any(axis=None)
    pd.testing.assert_frame_equal(*(p.predictive_draws(data, seed=1) for p in (prior, saved)))
    for call in (
        saved.loo,
        prior.loo,
        prior.compare,
        lambda: prior.model,
        lambda: prior.plot("compare"),
        lambda: probreg.compare(prior, saved),
        lambda: fit.report(tmp_path / "report.html", bayes=prior),
    ):
        with pytest.raises(ProbregError, match="priors alone"):
            call()


def test_the_plot_has_lines_and_the_raw_data_with_a_close_up_at_need(data):
    fit = probreg.fit("y ~ x + g", data)
    whole, close = fit.bayes(prior_only=True, seed=1).plot("fit").axes
    assert len(whole.lines) == 40
    assert np.ptp(close.get_ylim()) < 2 * np.ptp(data.y) < np.ptp(whole.get_ylim())
    np.testing.assert_allclose(close.collections[-1].get_offsets(), data[["x", "y"]])
    tight = fit.bayes(
        priors={"Intercept": Normal(25, 2), "x": Normal(0, 1), "g": Normal(0, 1)},
        prior_only=True,
        seed=1,
    )
    assert len(tight.plot("fit").axes) == 1
    assert len(tight.plot("fit", by="g").axes) == 3
    assert len(tight.plot("check").axes) == 4
    assert len(tight.plot().axes) == 5


def test_the_priors_need_no_pymc(root):
    program = (
        "import sys, probreg;"
        "prior = probreg.fit('y ~ x + (1 | firm)', 'tests/data/sample.csv').bayes(prior_only=True);"
        "str(prior), prior.check(), prior.plot('fit');"
        "assert not {'pymc', 'arviz'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=root, check=True)
