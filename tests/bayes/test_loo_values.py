"""LOO against ArviZ, on likelihoods computed with SciPy, and what NUTS draws say of themselves."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probreg

pytestmark = pytest.mark.xdist_group("pymc")

IS_OLD_ARVIZ = az.__version__.startswith("0.")
ELPD = "elpd_loo" if IS_OLD_ARVIZ else "elpd"
P_LOO = "p_loo" if IS_OLD_ARVIZ else "p"
POINTWISE = "loo_i" if IS_OLD_ARVIZ else "elpd_i"


@pytest.fixture(scope="module")
def data():
    """Give a line with heavy-tailed errors, and weights that match them."""
    random = np.random.default_rng(0)
    x, z = random.uniform(-1, 1, (2, 150))
    w = random.uniform(0.5, 2, 150)
    y = 1 + 2 * x + 0.8 * z + random.standard_t(4, 150) / np.sqrt(w)
    return pd.DataFrame({"x": x, "z": z, "w": w, "y": y})


@pytest.fixture(scope="module")
def student(data):
    return probreg.fit("y ~ x", data, weights="w").bayes(likelihood="student", seed=1)


def exact(formula, data, **options):
    return probreg.fit(formula, data, **options).bayes(sampler="exact", draws=500, seed=1)


def draws(posterior, name):
    """Give a parameter as chains by draws by 1."""
    return posterior.idata.posterior[name].to_numpy()[..., None]


def means(posterior, data):
    coef = posterior.idata.posterior["coef"]
    return coef.to_numpy() @ data.assign(Intercept=1.0)[coef["term"].to_numpy()].to_numpy().T


def normal_likelihood(posterior, data, weights=1.0):
    sds = draws(posterior, "sigma") / np.sqrt(np.asarray(weights))
    return stats.norm.logpdf(data.y, means(posterior, data), sds)


def over_parameters(measure, posterior, **options):
    found = measure(posterior.idata, **options)
    return np.concatenate([np.ravel(values) for values in found.data_vars.values()])


def arviz_loo(posterior, log_likelihood):
    sigma = draws(posterior, "sigma")[..., 0]
    # NUTS repeats draws, and ArviZ 0.23 shortens a tail that begins at a tie. So break the ties.
    nudges = np.random.default_rng(0).uniform(0, 1e-12, (*sigma.shape, 1))
    groups = {"posterior": {"sigma": sigma}, "log_likelihood": {"y": log_likelihood + nudges}}
    idata = az.from_dict(**groups) if IS_OLD_ARVIZ else az.from_dict(groups)
    efficiency = min(over_parameters(az.ess, posterior).mean() / sigma.size, 1)
    return az.loo(idata, pointwise=True, reff=efficiency)


def pointwise(result):
    return np.asarray(getattr(result, POINTWISE))


def error_of_sum(values):
    """Give the error as ArviZ 0.23 does. ArviZ 1 divides the variance by n - 1 instead."""
    return np.sqrt(len(values) * np.var(values))


def assert_same_totals(ours, theirs):
    assert_allclose(getattr(ours, ELPD), getattr(theirs, ELPD))
    assert_allclose(getattr(ours, P_LOO), getattr(theirs, P_LOO))
    assert_allclose(ours.se, error_of_sum(pointwise(theirs)))


def assert_same_loo(ours, theirs):
    assert_same_totals(ours, theirs)
    assert_allclose(pointwise(ours), pointwise(theirs))
    assert_allclose(ours.pareto_k, theirs.pareto_k, atol=1e-9)


@pytest.mark.parametrize("weights", [None, "w"])
def test_loo_under_a_normal_likelihood(data, weights):
    posterior = exact("y ~ x + z", data, weights=weights)
    likelihood = normal_likelihood(posterior, data, data.w if weights else 1.0)
    assert_same_loo(posterior.loo(), arviz_loo(posterior, likelihood))


def test_loo_under_a_student_likelihood(student, data):
    scales = draws(student, "sigma") / np.sqrt(data.w.to_numpy())
    likelihood = stats.t.logpdf(data.y, draws(student, "nu"), means(student, data), scales)
    assert_same_loo(student.loo(), arviz_loo(student, likelihood))


def test_loo_under_a_sampled_variance_model(data):
    data = data.assign(y=data.x + np.exp(data.z) * np.random.default_rng(1).normal(size=150))
    posterior = probreg.fit("y ~ x", data, variance="~ z").bayes(seed=1)
    slope = posterior.idata.posterior["gamma"].to_numpy()
    weights = np.exp(-slope * (data.z - data.z.mean()).to_numpy())
    likelihood = normal_likelihood(posterior, data, weights)
    assert_same_loo(posterior.loo(), arviz_loo(posterior, likelihood))


def test_loo_counts_each_copy_of_a_row(data):
    data = data.assign(copies=np.resize([1, 2, 3], 150))
    posterior = exact("y ~ x", data, weights="copies", weight_type="frequency")
    repeated = data.loc[data.index.repeat(data.copies)]
    theirs = arviz_loo(posterior, normal_likelihood(posterior, repeated))
    assert_same_totals(posterior.loo(), theirs)


def test_posteriors_are_ranked_by_loo_with_paired_differences(data):
    posteriors = [exact(formula, data) for formula in ("y ~ z", "y ~ x + z", "y ~ x")]
    table = probreg.compare(*posteriors).table
    results = [arviz_loo(each, normal_likelihood(each, data)) for each in posteriors]
    best = pointwise(results[1])
    assert list(table.index) == ["(2)", "(3)", "(1)"]
    for label, result in zip(("(1)", "(2)", "(3)"), results, strict=True):
        gaps = best - pointwise(result)
        expected = {
            "elpd_loo": getattr(result, ELPD),
            "se": error_of_sum(pointwise(result)),
            "p_loo": getattr(result, P_LOO),
            "elpd_diff": gaps.sum(),
            "diff_se": error_of_sum(gaps),
        }
        assert_allclose(table.loc[label, list(expected)], list(expected.values()), atol=1e-9)


def test_the_error_table_describes_the_draws_of_nu(student):
    nu = draws(student, "nu")
    [row] = student.error_table(alpha=0.2)[["estimate", "std_error", "lower", "upper"]].to_numpy()
    assert_allclose(row, [nu.mean(), nu.std(ddof=1), *np.quantile(nu, [0.1, 0.9])])


def test_convergence_is_quoted_at_its_worst(student):
    r_hat = over_parameters(az.rhat, student).max()
    bulk = over_parameters(az.ess, student, method="bulk").min()
    tail = over_parameters(az.ess, student, method="tail", prob=(0.05, 0.95)).min()
    sentence = f"R-hat at most {r_hat:.3f}, effective sample size at least {min(bulk, tail):,.0f},"
    assert f"Converged: {sentence}" in " ".join(repr(student).split())


def test_the_student_likelihood_is_named_as_the_cause_of_a_difference(student):
    text = " ".join(repr(student).split())
    assert "because the Student-t likelihood discounts outlying rows" in text
    assert student.compare().loc["sigma", "shift"] < 0


def test_replicates_of_a_student_model_have_its_heavy_tails(student, data):
    heavy = student.check().loc["kurtosis"]
    normal = exact("y ~ x", data, weights="w").check().loc["kurtosis"]
    assert normal["replicated"] < 3 < heavy["replicated"]
    assert normal["upper"] < heavy["upper"]
