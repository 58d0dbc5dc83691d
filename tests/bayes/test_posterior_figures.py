"""A posterior's tables and checks, worked out again from its draws."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import probreg
from probreg.priors import Flat, Jeffreys, Normal

DRAWS = 1000
FORMULA = "y ~ g + x"


def sampled(data, formula=FORMULA, weights=None, **priors):
    fit = probreg.fit(formula, data, weights=weights)
    return fit.bayes(sampler="exact", draws=DRAWS // 4, seed=1, **priors)


def draws_of(posterior):
    """Give a column for each coefficient, and one for sigma."""
    drawn = posterior.idata.posterior
    coef = pd.DataFrame(drawn["coef"].to_numpy().reshape(DRAWS, -1), columns=drawn["term"])
    return coef.assign(sigma=drawn["sigma"].to_numpy().ravel())


def errors_of(posterior, data, weights=1.0):
    """Give each draw's standardised residuals, as draws by rows."""
    model = smf.wls(FORMULA, data, weights=weights)
    draws = draws_of(posterior).to_numpy()
    return (model.wendog - draws[:, :-1] @ model.wexog.T) / draws[:, -1:]


def assert_share(share, probability):
    """Allow a share of the draws four Monte Carlo errors."""
    error = np.sqrt(probability * (1 - probability) / DRAWS)
    assert share == pytest.approx(probability, abs=4 * error)


def test_the_table_describes_the_draws(sample):
    posterior = sampled(sample)
    table = posterior.table(alpha=0.2)
    draws = draws_of(posterior)
    assert_allclose(table["estimate"], draws.mean())
    assert_allclose(table["std_error"], draws.std())
    assert_allclose(table[["lower", "upper"]], draws.quantile([0.1, 0.9]).T)
    for column, found in {"r_hat": az.rhat, "ess_bulk": az.ess}.items():
        expected = found(posterior.idata)
        assert_allclose(table[column], np.append(expected["coef"], expected["sigma"]))


def test_a_probability_is_the_share_of_the_draws(sample):
    posterior = sampled(sample)
    draws = draws_of(posterior)
    assert posterior.prob("x > 2.1") == (draws.x > 2.1).mean()
    assert posterior.prob("x < 2.1") == (draws.x < 2.1).mean()
    assert posterior.prob("1.3 < sigma < x") == draws.sigma.between(1.3, draws.x).mean()


@pytest.mark.parametrize(("centre", "side"), [(3, 1), (1, -1)], ids=["pulled up", "pulled down"])
def test_the_shift_and_the_ratio_are_in_least_squares_errors(sample, centre, side):
    posterior = sampled(sample, priors={"x": Normal(centre, 0.2)})
    table = posterior.compare(alpha=0.1).drop(index="sigma")
    draws = draws_of(posterior).drop(columns="sigma")
    theirs = smf.ols(FORMULA, sample).fit()
    assert_allclose(table[["ls_estimate", "ls_std_error"]], np.c_[theirs.params, theirs.bse])
    assert_allclose(table[["ls_lower", "ls_upper"]], theirs.conf_int(0.1))
    assert_allclose(table[["posterior_mean", "posterior_sd"]], np.c_[draws.mean(), draws.std()])
    assert_allclose(table[["posterior_lower", "posterior_upper"]], draws.quantile([0.05, 0.95]).T)
    assert_allclose(table["shift"], (draws.mean() - theirs.params) / theirs.bse)
    assert_allclose(table["sd_ratio"], draws.std() / theirs.bse)
    assert np.sign(table.loc["x", "shift"]) == side
    assert not table.loc["x", "agrees"]


def test_sigma_is_set_beside_its_chi_squared_interval(sample):
    row = sampled(sample).compare(alpha=0.1).loc["sigma"]
    theirs = smf.ols(FORMULA, sample).fit()
    sigma = np.sqrt(theirs.scale)
    assert_allclose(row["ls_estimate"], sigma)
    assert_allclose(row["ls_std_error"], sigma / np.sqrt(2 * 116))
    assert_allclose(row["ls_lower"], np.sqrt(theirs.ssr / stats.chi2.ppf(0.95, 116)))
    assert_allclose(row["ls_upper"], np.sqrt(theirs.ssr / stats.chi2.ppf(0.05, 116)))


def test_a_narrower_interval_disagrees_even_with_no_shift(sample):
    theirs = smf.ols(FORMULA, sample).fit()
    prior = Normal(theirs.params["x"], theirs.bse["x"] / 2)
    row = sampled(sample, priors={"x": prior}).compare().loc["x"]
    assert abs(row["shift"]) < 0.1
    assert not row["agrees"]


def test_the_default_priors_are_scaled_to_the_data(sample):
    priors = sampled(sample, "y ~ x + z").priors
    size = np.std(sample.y)
    left_of_x = np.std(smf.ols("x ~ z", sample).fit().resid)
    intercept = priors["Intercept (at the predictors' means)"]
    assert_allclose([intercept.mu, intercept.sd], [sample.y.mean(), 10 * size])
    assert_allclose([priors["x"].mu, priors["x"].sd], [0, 10 * size / left_of_x])
    assert_allclose(priors["sigma"].rate, 1 / size)


def test_predicted_means_describe_the_draws(sample):
    posterior = sampled(sample, priors=Flat(), sigma_prior=Jeffreys())
    means = draws_of(posterior).to_numpy()[:, :-1] @ smf.ols(FORMULA, sample).exog[:5].T
    predicted = posterior.predict(sample[:5], "mean", alpha=0.2)
    assert_allclose(predicted["mean"], means.mean(axis=0))
    assert_allclose(predicted["std_error"], means.std(axis=0))
    assert_allclose(predicted[["lower", "upper"]], np.quantile(means, [0.1, 0.9], axis=0).T)


@pytest.mark.parametrize("weights", [None, "w"])
def test_the_checks_of_shape_are_medians_over_the_draws(sample, weights):
    posterior = sampled(sample, weights=weights)
    errors = errors_of(posterior, sample, sample.w if weights else 1.0)
    sd = np.sqrt(np.mean(errors**2, axis=1))
    expected = {
        "sd": sd,
        "skewness": np.mean(errors**3, axis=1) / sd**3,
        "kurtosis": np.mean(errors**4, axis=1) / sd**4,
        "largest residual": np.abs(errors).max(axis=1),
    }
    observed = posterior.check()["observed"]
    assert_allclose(observed[list(expected)], pd.DataFrame(expected).median())


def test_the_checks_of_spread_are_relative_sizes_in_each_group(sample):
    posterior = sampled(sample)
    sizes = np.abs(errors_of(posterior, sample))
    fitted = smf.ols(FORMULA, sample).fit().fittedvalues
    groups = {
        "g: b": sample.g == "b",
        "x: low": sample.x.rank() <= 40,
        "x: high": sample.x.rank() > 80,
        "fitted values: middle": fitted.rank().between(41, 80),
    }
    observed = posterior.check()["observed"]
    for name, rows in groups.items():
        expected = np.median(sizes[:, rows].mean(axis=1) / sizes.mean(axis=1))
        assert_allclose(observed[f"spread by {name}"], expected)


def test_the_replicates_have_the_quantiles_of_normal_errors(sample):
    table = sampled(sample).check(alpha=0.2)
    for column, probability in {"lower": 0.1, "replicated": 0.5, "upper": 0.9}.items():
        sd, largest = table.loc[["sd", "largest residual"], column]
        assert_share(stats.chi2.cdf(120 * sd**2, 120), probability)
        assert_share(stats.halfnorm.cdf(largest) ** 120, probability)


def test_the_p_value_of_a_check_is_two_sided(sample):
    posterior = sampled(sample)
    largest = np.abs(errors_of(posterior, sample)).max(axis=1)
    exceeded = np.mean(1 - stats.halfnorm.cdf(largest) ** 120)
    p_value = posterior.check().loc["largest residual", "p_value"]
    assert_share(p_value / 2, min(exceeded, 1 - exceeded))


@pytest.mark.parametrize("side", [1, -1], ids=["right", "left"])
def test_skew_to_either_side_is_flagged(sample, side):
    sample["y"] = sample.x + side * np.random.default_rng(0).exponential(size=120)
    table = sampled(sample).check()
    assert table.loc["skewness", "flagged"]
    assert np.sign(table.loc["skewness", "observed"]) == side
    assert not table.loc["sd", "flagged"]
