"""The variance of a new observation, when the variance model is sampled."""

import numpy as np
from numpy.testing import assert_allclose

import probreg


def test_sigma_is_the_sd_at_the_mean_row_counting_frequencies(sample):
    data = sample.assign(copies=np.where(sample.x > 1.5, 5, 1))
    fit = probreg.fit("y ~ x", data, weights="copies", weight_type="frequency", variance="~ log(x)")
    # The centre matters only as far as γ departs from its estimate, so the prior moves it.
    posterior = fit.bayes(variance_prior=probreg.priors.Normal(4, 0.1), chains=2, seed=1)

    draws = posterior.idata.posterior
    intercept, slope = draws["coef"].to_numpy().reshape(-1, 2).T
    sigma = draws["sigma"].to_numpy().ravel()
    gamma = draws["gamma"].to_numpy().ravel()
    x = np.array([[1.5], [3.0]])
    z = np.log(x) - np.average(np.log(data.x), weights=data.copies)
    variance = (intercept + slope * x).var(axis=1) + (sigma**2 * np.exp(gamma * z)).mean(axis=1)

    predicted = posterior.predict({"x": x.ravel()}, "observation")
    assert_allclose(predicted["std_error"], np.sqrt(variance), 0.03)  # of 2,000 draws
