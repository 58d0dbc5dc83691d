"""Variance models fitted by maximum likelihood. Every test that depends on that is here."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probreg

SIZES = np.array([50, 80])


@pytest.fixture
def data():
    """Give two groups with heavy-tailed errors, whose likelihood has its maximum in closed form."""
    g = np.repeat(["a", "b"], SIZES)
    errors = np.random.default_rng(0).standard_t(6, 130)
    return pd.DataFrame({"g": g, "y": np.where(g == "a", errors, 3 + 2 * errors)})


@pytest.fixture
def fit(data):
    return probreg.fit("y ~ g", data, variance="~ g", reml=False)


@pytest.fixture
def variances(data):
    return data.groupby("g")["y"].var(ddof=0).to_numpy()


@pytest.fixture
def kurtosis(data):
    return stats.kurtosis(data.groupby("g")["y"].transform(stats.zscore), fisher=False)


def test_each_group_gets_its_own_mean_square(fit, variances):
    first, second = np.log(variances)
    assert_allclose(fit.variance_model.params, [first, second - first])


def test_the_kurtosis_is_that_of_the_standardised_residuals(fit, kurtosis):
    assert_allclose(fit.variance_model.kurtosis, kurtosis)


def test_the_errors_and_intervals_allow_for_the_kurtosis(fit, variances, kurtosis):
    log_ratio = np.log(variances[1] / variances[0])
    error = np.sqrt((kurtosis - 1) * np.sum(1 / SIZES))
    row = fit.variance_model.table(alpha=0.1).loc["g[T.b]"]
    assert_allclose(fit.variance_model.bse, [np.sqrt((kurtosis - 1) / SIZES[0]), error])
    assert_allclose(row["statistic"], log_ratio / error)
    assert_allclose(row["p_value"], 2 * stats.norm.sf(log_ratio / error), rtol=1e-6)
    assert_allclose(row[["lower", "upper"]], stats.norm.interval(0.9, log_ratio, error))


def test_the_likelihood_ratio_allows_for_the_kurtosis(fit, variances, kurtosis):
    pooled = np.average(variances, weights=SIZES)
    statistic = SIZES @ np.log(pooled / variances) / ((kurtosis - 1) / 2)
    p_value = stats.chi2.sf(statistic, 1)
    test = fit.variance_model.test
    assert_allclose([test.statistic, test.df], [statistic, 1])
    assert_allclose(test.p_value, p_value, rtol=1e-6)
    assert f"log variance ~ g (against constant: p = {p_value:.1e})" in repr(fit)


def test_sigma_is_the_geometric_mean_of_the_rows_sds(fit, variances):
    assert_allclose(fit.sigma_mle, stats.gmean(np.sqrt(variances), weights=SIZES))


def test_the_criteria_count_the_slope_of_the_variance(fit, variances):
    llf = -SIZES @ (np.log(2 * np.pi * variances) + 1) / 2
    assert_allclose(fit.llf, llf)
    assert_allclose(fit.aic, 3 * 2 - 2 * llf)
    assert_allclose(fit.bic, 3 * np.log(130) - 2 * llf)
