"""The sds behind standardised coefficients."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.stats.weightstats import DescrStatsW

import probreg


@pytest.mark.parametrize("formula", ["y ~ x + u", "y ~ 0 + x + u"])
def test_sds_are_weighted_and_about_the_mean_with_or_without_a_constant(sample, formula):
    slopes = smf.wls(formula, sample, weights=sample.w).fit().params[["x", "u"]]
    *sds, response_sd = DescrStatsW(sample[["x", "u", "y"]], weights=sample.w).std
    table = probreg.fit(formula, sample, weights="w").table(standardized=True)
    assert_allclose(table["estimate"], slopes * np.array(sds) / response_sd, 1e-10)
