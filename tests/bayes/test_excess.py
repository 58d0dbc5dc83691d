"""Where a posterior is widened to the fit's errors, it gains only what it lacks.

Every group has the same centred x. The clustered interval of each coefficient is then the
one-sample t interval of the groups' own estimates, which the posterior must match and not exceed.
"""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probreg
from probreg.bayes.model.sandwich import excess_of
from probreg.priors import Flat

X = np.array([-1.0, 0.0, 1.0])
# Their sample correlation is zero, so the coefficients are the covariance's principal axes.
MEANS = np.array([3.0, 3.0, -3.0, -3.0, 2.0, 2.0, -2.0, -2.0])
SIGNS = np.tile([1.0, -1.0], 4)
GROUPS = len(MEANS)
T_OVER_Z = stats.t.ppf(0.975, GROUPS - 1) / stats.norm.ppf(0.975)
MODEL_SLOPE_VARIANCE = 1 / (GROUPS * X @ X)  # as known weights fix σ at 1


def fit_with(slopes, formula="y ~ x + (1 | g)"):
    rows = pd.DataFrame({"g": np.repeat(range(GROUPS), len(X)), "x": np.tile(X, GROUPS), "w": 1.0})
    rows["y"] = (MEANS[:, None] + np.outer(slopes, X)).ravel()
    return probreg.fit(formula, rows, weights="w", weight_type="known", cluster="g")


@pytest.mark.parametrize("spread", [0.1, 0.8, 5.0])
def test_only_the_excess_over_the_models_variance_is_added(spread):
    slopes = 2 + spread * SIGNS
    state = fit_with(slopes)._state
    added = np.square(state.estimate.coordinates.loadings @ excess_of(state.covariance)).sum(axis=1)
    # REML's variance of the intercept is the clustered one, so only the t's tails are lacking.
    of_intercept = (T_OVER_Z**2 - 1) * stats.sem(MEANS) ** 2
    of_slope = max((T_OVER_Z * stats.sem(slopes)) ** 2 - MODEL_SLOPE_VARIANCE, 0)
    assert_allclose(added, [of_intercept, of_slope], rtol=1e-4, atol=1e-10)


@pytest.mark.xdist_group("pymc")
@pytest.mark.filterwarnings("ignore:NOT CONVERGED")
def test_the_slopes_draws_have_the_clustered_interval():
    """The slope is normal whatever the groups' sd. Adding the whole variance gives 21% more."""
    slopes = 2 + 0.8 * SIGNS
    posterior = fit_with(slopes).bayes(priors=Flat(), draws=2000, chains=1, seed=1)
    expected = T_OVER_Z * stats.sem(slopes)
    assert posterior.table().loc["x", "std_error"] == pytest.approx(expected, rel=0.06)


@pytest.mark.xdist_group("pymc")
def test_absorbed_levels_do_not_count_the_slopes_error_twice():
    """Far from the data the slope's error is all but the whole of a mean's."""
    slopes = 2 + 0.8 * SIGNS
    fit = fit_with(slopes, "y ~ x | g")
    posterior = fit.bayes(priors=Flat(), sampler="exact", draws=5000, seed=1)
    mean = posterior.means("x", at={"x": [100]}).iloc[0]
    half_width = 100 * stats.t.ppf(0.975, GROUPS - 1) * stats.sem(slopes)
    assert (mean["upper"] - mean["lower"]) / 2 == pytest.approx(half_width, rel=0.05)


@pytest.mark.xdist_group("pymc")
def test_a_smeared_mean_does_not_count_sigmas_error_twice():
    """With no predictor, the smeared mean of a log is the sample mean, with the usual error."""
    y = np.exp(0.7 * stats.norm.ppf((np.arange(2000) + 0.5) / 2000))
    posterior = probreg.fit("log(y) ~ 1", {"y": y}).bayes(sampler="exact", draws=5000, seed=1)
    mean = posterior.predict(pd.DataFrame(index=[0]), "mean", scale="original").iloc[0]
    assert mean["std_error"] == pytest.approx(stats.sem(y), rel=0.03)
