"""Figures of a fit and of a comparison that statsmodels has no attribute for."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score, root_mean_squared_error
from statsmodels.stats.weightstats import DescrStatsW

import probreg


@pytest.mark.parametrize("weights", [None, "w"])
def test_standardized_coefficients_are_those_of_standardized_columns(sample, weights):
    table = probreg.fit("y ~ x + z", sample, weights=weights).table(0.1, standardized=True)
    w = sample.w if weights else np.ones(120)
    columns = sample[["y", "x", "z"]]
    theirs = smf.wls("y ~ x + z", columns / DescrStatsW(columns, w).std, weights=w).fit()
    expected = theirs.summary2(alpha=0.1).tables[1].drop(index="Intercept")
    assert list(table.index) == ["x", "z"]
    assert_allclose(table.drop(columns="df"), expected)


@pytest.mark.parametrize("weight_type", ["relative", "known", "frequency"])
def test_unweighted_figures_count_frequencies_but_no_other_weights(sample, weight_type):
    fit = probreg.fit("y ~ x + g", sample, weights="f", weight_type=weight_type)
    fitted = smf.wls("y ~ x + g", sample, weights=sample.f).fit().fittedvalues
    counts = sample.f if weight_type == "frequency" else None
    assert_allclose(fit.rsquared_unweighted, r2_score(sample.y, fitted, sample_weight=counts))
    assert_allclose(fit.rmse, root_mean_squared_error(sample.y, fitted, sample_weight=counts))


def test_the_unweighted_r2_is_uncentred_without_a_constant(sample):
    fit = probreg.fit("y ~ 0 + x", sample, weights="w")
    residuals = smf.wls("y ~ 0 + x", sample, weights=sample.w).fit().resid
    assert_allclose(fit.rsquared_unweighted, 1 - np.sum(residuals**2) / np.sum(sample.y**2))


def test_the_condition_number_is_that_of_centred_and_scaled_columns(sample):
    sample["near"] = 100 * sample.x + 10 * sample.z
    correlations = sample[["x", "near", "u"]].corr()
    fit = probreg.fit("y ~ x + near + u", sample)
    assert_allclose(fit.condition_number, np.sqrt(np.linalg.cond(correlations)))


def test_a_comparison_has_each_fits_figures_under_its_number(sample):
    comparison = probreg.compare(
        probreg.fit("y ~ x", sample), probreg.fit("y ~ x + z", sample, weights="w")
    )
    results = {
        "(1)": smf.ols("y ~ x", sample).fit(),
        "(2)": smf.wls("y ~ x + z", sample, weights=sample.w).fit(),
    }
    for label, theirs in results.items():
        expected = pd.Series(
            {
                "nobs": 120,
                "rsquared_unweighted": r2_score(sample.y, theirs.fittedvalues),
                "rmse": root_mean_squared_error(sample.y, theirs.fittedvalues),
                "llf": theirs.llf,
                "aic": theirs.aic,
                "bic": theirs.bic,
            }
        )
        assert_allclose(comparison.table.loc[label, expected.index], expected)
        assert_allclose(comparison.params[label].dropna(), theirs.params)
        assert_allclose(comparison.bse[label].dropna(), theirs.bse)
