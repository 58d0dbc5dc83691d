"""What the priors do to an answer: the densities that are scaled, the sensitivities, the moves."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from read_back import figures, words
from scipy import stats

import probreg
from probreg import ProbregError
from probreg.bayes.answers.log_densities import log_likelihood, log_prior
from probreg.priors import LKJ, HalfNormal, Laplace, Normal, StudentT

pytestmark = pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
FEW = {"draws": 8, "chains": 1, "seed": 1}
EXACT = {"sampler": "exact", "seed": 1}
PRIORS = {"Intercept": Normal(1, 2), "x": Normal(0.5, 1), "z": Normal(0, 0.7)}
VISITS = {"time": "t", "panel": "g"}


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    g, t = np.divmod(np.arange(60), 3)
    x, z, e = random.normal(size=(3, 60))
    y = 1 + x + random.normal(size=20)[g] * (1 + x / 2) + e
    return pd.DataFrame({"y": y, "x": x, "z": z + x / 2, "g": g, "t": t, "w": 1 + t % 2})


def drawn(posterior):
    """Give each draw's variables, by the names that users see."""
    pooled = posterior.idata.posterior
    return [{name: pooled[name].values[0, i] for name in pooled} for i in range(FEW["draws"])]


def assert_same_but_for_a_constant(ours, theirs):
    assert np.ptp(theirs) > 0.01
    assert_allclose(ours - ours[0], np.subtract(theirs, theirs[0]), atol=1e-7)


def likelihood_of(posterior):
    state = posterior._state
    return log_likelihood(state.record, lambda: state.fit.rows)


def errors(data, draw):
    return data.y - np.c_[np.ones(60), data.x, data.z] @ draw["coef"]


def visits_covariance(draw):
    sds = np.array([draw[f"sd(t, {t})"] for t in range(3)])
    a, b, c = (draw[f"cor(t, {pair})"] for pair in ("0, 1", "0, 2", "1, 2"))
    return np.outer(sds, sds) * [[1, a, b], [a, 1, c], [b, c, 1]]


def with_slopes(data, draw):
    sd, slope_sd, cor = draw["sd(g)"], draw["sd(g, x)"], draw["cor(g, Intercept, x)"]
    z = np.c_[np.ones(60), data.x]
    of_effects = z @ [[sd**2, cor * sd * slope_sd], [cor * sd * slope_sd, slope_sd**2]] @ z.T
    return np.equal.outer(*[data.g.values] * 2) * of_effects + draw["sigma"] ** 2 * np.eye(60)


def autoregressive(data, draw):
    within = draw["rho"] ** np.abs(np.subtract.outer(range(3), range(3)))
    return draw["sigma"] ** 2 * np.kron(np.eye(20), within)


COVARIANCES = {
    "weights": ("", {"weights": "w"}, lambda data, draw: np.diag(draw["sigma"] ** 2 / data.w)),
    "variance": (
        "",
        {"variance": "~ z"},
        lambda data, draw: np.diag(
            draw["sigma"] ** 2 * np.exp(draw["gamma"] * (data.z - data.z.mean()))
        ),
    ),
    "slopes": ("+ (x | g)", {}, with_slopes),
    "ar1": ("", {"correlation": "ar1", **VISITS}, autoregressive),
    "unstructured": (
        "",
        {"correlation": "unstructured", **VISITS},
        lambda data, draw: np.kron(np.eye(20), visits_covariance(draw)),
    ),
}


@pytest.mark.parametrize("kind", COVARIANCES)
def test_the_likelihood_is_the_normal_density_of_all_the_rows(data, kind):
    groups, options, covariance = COVARIANCES[kind]
    posterior = probreg.fit(f"y ~ x + z {groups}", data, **options).bayes(**FEW)
    expected = [
        stats.multivariate_normal.logpdf(errors(data, draw), cov=covariance(data, draw))
        for draw in drawn(posterior)
    ]
    assert_same_but_for_a_constant(likelihood_of(posterior), expected)


def test_an_excess_is_a_further_covariance_along_the_columns(data):
    fit = probreg.fit("y ~ x + z + (1 | g)", data, cov_type="robust")
    posterior = fit.bayes(**FEW)
    record = posterior._state.record
    added = np.c_[np.ones(60), data.x, data.z] @ record.estimate.coordinates.loadings
    added = added @ record.settings.excess
    assert added.any()
    expected = []
    for draw in drawn(posterior):
        of_model = np.kron(np.eye(20), np.full((3, 3), draw["sd(g)"] ** 2))
        covariance = of_model + draw["sigma"] ** 2 * np.eye(60) + added @ added.T
        expected.append(stats.multivariate_normal.logpdf(errors(data, draw), cov=covariance))
    assert_same_but_for_a_constant(likelihood_of(posterior), expected)


def test_a_sandwich_likelihood_is_the_t_of_the_fits_own_interval(data):
    fit = probreg.fit("y ~ 1", data, cluster="g")
    posterior = fit.bayes(sampler="exact", **FEW)
    [(estimate, error)] = fit.table()[["estimate", "std_error"]].to_numpy()
    expected = [
        stats.t.logpdf(draw["coef"][0], 19, estimate, error)
        + stats.chi2.logpdf(fit.ssr / draw["sigma"] ** 2, 59)
        - 2 * np.log(draw["sigma"])
        for draw in drawn(posterior)
    ]
    ours = likelihood_of(posterior)
    assert_allclose(ours - ours[0], np.subtract(expected, expected[0]), atol=0.01)


def of_coefficients(draw):
    return stats.norm.logpdf(draw["coef"], [1, 0.5, 0], [2, 1, 0.7]).sum()


def test_the_densities_of_student_errors_under_heavy_tailed_priors(data):
    priors = PRIORS | {"x": StudentT(3, 0, 2), "z": Laplace(1, 3)}
    fit = probreg.fit("y ~ x + z", data)
    posterior = fit.bayes(priors=priors, sigma_prior=HalfNormal(2), likelihood="student", **FEW)
    draws = drawn(posterior)
    rows = [stats.t.logpdf(errors(data, d), d["nu"], scale=d["sigma"]).sum() for d in draws]
    assert_same_but_for_a_constant(likelihood_of(posterior), rows)
    expected = [
        stats.norm.logpdf(draw["coef"][0], 1, 2)
        + stats.t.logpdf(draw["coef"][1], 3, 0, 2)
        + stats.laplace.logpdf(draw["coef"][2], 1, 3)
        + stats.halfnorm.logpdf(draw["sigma"], scale=2)
        + stats.gamma.logpdf(draw["nu"], 2, scale=10)
        for draw in draws
    ]
    assert_same_but_for_a_constant(log_prior(posterior._state.record), expected)


def test_the_prior_of_random_effects_is_that_of_their_sds_and_correlation_alone(data):
    of_groups = {"sd(g)": HalfNormal(1), "sd(g, x)": HalfNormal(3), "cor(g)": LKJ(4)}
    posterior = probreg.fit("y ~ x + z + (x | g)", data).bayes(
        priors=PRIORS, sigma_prior=HalfNormal(2), group_prior=of_groups, **FEW
    )
    expected = [
        of_coefficients(draw)
        + stats.halfnorm.logpdf(
            [draw[n] for n in ("sigma", "sd(g)", "sd(g, x)")], 0, [2, 1, 3]
        ).sum()
        + stats.beta.logpdf((draw["cor(g, Intercept, x)"] + 1) / 2, 4, 4)
        for draw in drawn(posterior)
    ]
    assert_same_but_for_a_constant(log_prior(posterior._state.record), expected)


def test_the_default_prior_of_visits_is_an_inverse_wisharts_correlations(data):
    fit = probreg.fit("y ~ x + z", data, correlation="unstructured", **VISITS)
    posterior = fit.bayes(priors=PRIORS, sigma_prior=HalfNormal(2), **FEW)
    expected = []
    for draw in drawn(posterior):
        covariance = visits_covariance(draw)
        sds = np.sqrt(covariance.diagonal())
        r = covariance / np.outer(sds, sds)
        minors = 1 - r[np.triu_indices(3, 1)] ** 2  # Barnard et al. (2000), equation 9
        of_r = 2 * np.log(np.linalg.det(r)) - 2 * np.log(minors).sum()
        expected.append(of_coefficients(draw) + stats.halfnorm.logpdf(sds, scale=2).sum() + of_r)
    assert_same_but_for_a_constant(log_prior(posterior._state.record), expected)


def distance(first, second, grid):
    """Give the cumulative Jensen-Shannon distance of two distributions."""
    p, q = first.cdf(grid), second.cdf(grid)
    divergence = p @ np.log2(2 * p / (p + q)) + q @ np.log2(2 * q / (p + q))
    return np.sqrt(divergence / (p + q).sum())


def test_the_sensitivities_are_those_of_the_closed_form():
    rows = pd.DataFrame({"y": [1.0, 3], "w": 0.5})  # a mean of 2, with a known error of 1
    fit = probreg.fit("y ~ 1", rows, weights="w", weight_type="known")
    posterior = fit.bayes(priors={"Intercept": Normal(-1, 2)}, draws=5000, **EXACT)
    draws = posterior.idata.posterior["coef"].to_numpy()

    def normal(prior_power, likelihood_power, sign):
        precision = prior_power / 4 + likelihood_power
        return stats.norm(
            sign * (2 * likelihood_power - prior_power / 4) / precision, precision**-0.5
        )

    def sensitivity(powers):
        grids = {
            sign: np.linspace(*np.sort([sign * draws.min(), sign * draws.max()]), 999)
            for sign in (1, -1)
        }
        distances = [distance(normal(1, 1, s), normal(*powers, s), grids[s]) for s in grids]
        return max(distances) / np.log2(1.01)

    [(prior, likelihood, _)] = posterior.sensitivity().to_numpy()
    assert [prior, likelihood] == pytest.approx(
        [sensitivity((1.01, 1)), sensitivity((1, 1.01))], 0.1
    )


def test_each_diagnosis(data):
    fit = probreg.fit("y ~ x + z", data)
    estimate, error = fit.params["x"], fit.bse["x"]

    def diagnosis(prior):
        return (
            fit.bayes(priors=prior and {"x": prior}, **EXACT).sensitivity("x")["diagnosis"].item()
        )

    assert diagnosis(None) == "the data decide it"
    assert diagnosis(Normal(estimate - 5 * error, error)) == "possible prior-data conflict"
    assert diagnosis(Normal(estimate, error / 20)) == "strong prior, weak likelihood"


def test_units_and_row_order_change_no_sensitivity(data):
    def table(rows, unit):
        priors = {"x": Normal(0, 0.2 * unit)}
        return (
            probreg.fit("y ~ x + z", rows).bayes(priors=priors, **EXACT).sensitivity().iloc[:, :2]
        )

    other = data.assign(y=1e6 * data.y + 1e9).iloc[::-1]
    assert_allclose(table(other, 1e6), table(data, 1), atol=0.02)


def test_a_focus_may_name_the_errors_parameters_and_what_is_fixed_has_no_figures(data):
    known = probreg.fit("y ~ x + z", data, weights="w", weight_type="known").bayes(**EXACT)
    table = known.sensitivity({"slope": "x", "noise": "sigma", "ratio": "x / sigma"})
    assert table["prior"].notna().to_dict() == {"slope": True, "noise": False, "ratio": True}
    assert list(table.attrs["reasons"]) == ["noise"]
    with pytest.raises(ProbregError, match="xx"):
        known.sensitivity("xx")
    with pytest.raises(ProbregError, match="priors alone"):
        probreg.fit("y ~ x", data).bayes(prior_only=True).sensitivity()


def test_the_prior_that_moves_a_term_is_the_one_whose_removal_moves_it_back(data):
    rows = data.assign(u=np.sin(data.index))
    fit = probreg.fit("y ~ x + z + u", rows)
    priors = {"x": Normal(-1, 0.1), "z": Normal(0, 1), "u": Normal(2, 0.2)}
    posterior = fit.bayes(priors=priors, **EXACT)
    means = posterior.table()["estimate"]
    without = {
        name: fit.bayes(priors=priors | {name: Normal(0, 100)}, **EXACT).table()["estimate"] - means
        for name in priors
    }
    moved_by = posterior.compare().attrs["moved_by"]
    expected = pd.DataFrame(without).abs().idxmax(axis=1)
    assert {term: moved_by[term] for term in priors} == expected[list(priors)].to_dict()
    assert moved_by["z"] == "x"
    told = "The priors, chiefly that on 'x', Normal(-1, 0.1), move 'x' from {} to {}"
    assert figures(posterior, told) == [fit.params["x"], means["x"]]
    assert fit.bayes(**EXACT).compare().attrs["moved_by"] == {}


def test_compare_shows_the_priors_and_likelihoods_that_differ(data):
    fit = probreg.fit("y ~ x + z", data)
    shared = {"sigma_prior": HalfNormal(5), **EXACT}
    comparison = probreg.compare(
        fit.bayes(**shared),
        fit.bayes(priors=Normal(0, 1), **shared),
        fit.with_cov("HC3").bayes(priors=Normal(0, 2), **shared),
        labels={"x": "Dose"},
    )
    text = words(comparison)
    assert "(1) y ~ x + z; normal likelihood, the default prior on x and z" in text
    assert "(2) y ~ x + z; normal likelihood, Normal(0, 1) on x and z" in text
    assert "(3) y ~ x + z; sandwich likelihood (HC3), Normal(0, 2) on x and z" in text
    assert "HalfNormal" not in text
    row = "| Prior on Dose and z | Default | Normal(0, 1) | Normal(0, 2) |"
    assert row in comparison.to_markdown()
