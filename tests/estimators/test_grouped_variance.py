"""A variance model beside groups, with heavy-tailed errors."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import probreg

GROUP_SIZE = 5
LAPLACE_EXCESS = 3  # of kurtosis


def panel(firms):
    """Give two kinds of firm, of which the second has twice the sd."""
    random = np.random.default_rng(0)
    firm = np.repeat(np.arange(firms), GROUP_SIZE)
    x = random.normal(size=len(firm))
    errors = (1 + firm % 2) * random.laplace(size=len(firm))
    y = x + 30 * random.normal(size=firms)[firm] + errors
    return pd.DataFrame({"firm": firm, "kind": np.where(firm % 2, "b", "a"), "x": x, "y": y})


def test_the_errors_and_the_test_allow_for_the_kurtosis():
    """With a slope for each kind, the model is two separate regressions."""
    data = panel(100)
    model = probreg.fit("y ~ x:kind | firm", data, variance="~ kind").variance_model
    parts = [smf.ols("y ~ x + C(firm)", rows).fit() for _, rows in data.groupby("kind")]
    variances = np.array([part.scale for part in parts])
    df = parts[0].df_resid
    u = np.concatenate([part.get_influence().resid_studentized_internal for part in parts])
    excess = (np.mean(u**4) / np.mean(u**2) ** 2 - 3) * len(data) / (2 * df)
    ratio = len(data) * (np.log(variances.mean()) - np.log(variances).mean())

    assert excess > 1
    assert_allclose(model.params.iloc[1], np.log(variances[1] / variances[0]))
    assert_allclose(model.kurtosis, 3 + excess)
    assert_allclose(model.bse.iloc[1], np.sqrt(2 * (2 + excess) / df), rtol=1e-5)
    assert_allclose(model.test.statistic, ratio / (1 + excess / 2))


@pytest.mark.parametrize("groups", ["| firm", "+ (1 | firm)"])
def test_the_error_of_a_log_variance_ratio_is_that_of_laplace_errors(groups):
    """A sum of squares e'Me has the variance 2·tr(M) + excess·Σ Mᵢᵢ², in units of σ⁴."""
    firms = 4000
    model = probreg.fit(f"y ~ x {groups}", panel(firms), variance="~ kind").variance_model
    df = firms / 2 * (GROUP_SIZE - 1)
    of_each_kind = (2 + LAPLACE_EXCESS * (1 - 1 / GROUP_SIZE)) / df
    assert_allclose(model.bse.iloc[1], np.sqrt(2 * of_each_kind), rtol=0.06)
