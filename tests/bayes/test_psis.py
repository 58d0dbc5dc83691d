"""Pareto smoothing against ArviZ."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probreg
from probreg.bayes import containers
from probreg.numerics.psis import smoothed


def test_equal_to_arviz():
    # 3·√3600 is whole, so releases of ArviZ that round it either way take the same tail.
    errors = np.random.default_rng(0).normal(size=(4, 900, 1))
    log = -np.square(np.linspace(0, 6, 13) - errors * np.linspace(0.05, 1.2, 13)) / 2 - 300
    groups = {
        "posterior": {"x": (containers.DRAWS, errors[..., 0])},
        "log_likelihood": {"y": ((*containers.DRAWS, "row"), log)},
    }
    with pytest.warns(UserWarning, match="shape parameter"):
        theirs = containers.az.loo(containers._container(groups, {}), pointwise=True, reff=1.0)
    elpd, pareto_k = smoothed(log.reshape(3600, -1), 180)
    assert pareto_k.min() < 0.1 < 1 < pareto_k.max()
    assert_allclose(pareto_k, theirs.pareto_k, atol=1e-10)
    assert_allclose(elpd, theirs.elpd_i if containers.IS_DATATREE else theirs.loo_i, atol=1e-10)


@pytest.mark.parametrize("draws", [10, 1000])
def test_a_tail_that_cannot_be_fitted_is_flagged_and_left_alone(draws):
    log = np.where(np.arange(draws) % 2, -1.0, -2.0)[:, None]
    elpd, pareto_k = smoothed(log, draws // 5)
    assert_allclose(elpd, -np.log((np.e + np.e**2) / 2))
    assert pareto_k == np.inf


def test_arviz_prints_and_ranks_the_results(line):
    results = {
        formula: probreg.fit(formula, line).bayes(sampler="exact", seed=0).loo()
        for formula in ("y ~ 1", "y ~ t")
    }
    assert "60 observations" in str(results["y ~ t"])
    assert "Pareto k" in str(results["y ~ t"])
    assert containers.az.compare(results).index[0] == "y ~ t"
