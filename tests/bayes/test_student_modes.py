"""A Student-t posterior on data with gross errors, whose truth is known."""

import numpy as np
import pytest

import probreg
from probreg import ProbregWarning
from probreg.priors import Normal

pytestmark = pytest.mark.xdist_group("pymc")


def spoilt(wild_x, wild_y):
    """Fit a slope of 1, with the six largest x moved."""
    random = np.random.default_rng(0)
    x = np.sort(random.normal(size=60))
    y = x + 0.3 * random.normal(size=60)
    x[-6:] += wild_x
    y[-6:] += wild_y
    return probreg.fit("y ~ x", {"x": x, "y": y})


@pytest.mark.parametrize("size", [30, 3e4])
def test_it_converges_on_the_majoritys_line_and_does_not_advise_least_squares(size):
    fit = spoilt(0, size)
    posterior = fit.bayes(likelihood="student", priors=Normal(1, 2), seed=1)
    slope = posterior.table().loc["x"]
    assert fit.params["x"] > 5
    assert posterior.converged
    assert 0.7 < slope["lower"] < 1 < slope["upper"] < 1.3
    told = " ".join(str(posterior).split())
    assert "may be the wild rows alone" in told
    assert "with_cov" not in told
    assert "informative" not in told


def test_it_says_when_wild_rows_of_high_leverage_have_carried_it_off():
    with pytest.warns(ProbregWarning, match="Most rows follow a line far.*resistant=True"):
        posterior = spoilt(15, -2).bayes(likelihood="student", seed=1)
    assert posterior.table().loc["x", "upper"] < 0.5
