"""`prob` of any function of the draws."""

import numpy as np
import pytest

import probreg
from probreg import ProbregError


@pytest.fixture(scope="module")
def posterior():
    x, z, noise = np.random.default_rng(4).normal(size=(3, 30))
    with pytest.warns(probreg.ProbregWarning, match="Aliased"):
        fit = probreg.fit("y ~ x + I(z > 0) + I(2 * x)", {"x": x, "z": z, "y": x + noise})
    return fit.bayes(sampler="exact", seed=1)


def test_it_counts_the_draws(posterior):
    x, step, sigma = map(
        posterior._state.record.named_draws.get, ["x", "I(z > 0)[T.True]", "sigma"]
    )
    share = x**2 / (x**2 + sigma**2)
    assert 0.1 < (share > 0.5).mean() < 0.9
    assert posterior.prob("x**2 / (x**2 + sigma**2) > 0.5") == (share > 0.5).mean()
    both = (np.exp(x) > 2) & (np.exp(x) < 3) & (step < -(x / sigma) + 1)
    assert 0.1 < both.mean() < 0.9
    assert posterior.prob("2 < exp(x) <= 3, -(x / sigma) + 1 > I(z > 0)[T.True]") == both.mean()


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        *[(own, "not an inequality") for own in ("x", "x = 1", "x >", "x > > 1", "x > 0,", "")],
        ("log(x - 1) > 0", "undefined in"),
        ("I(2 * x) > 0", "aliased"),
        ("w > 0", "not a coefficient"),
    ],
)
def test_what_has_no_probability_says_why(posterior, statement, message):
    with pytest.raises(ProbregError, match=message):
        posterior.prob(statement)
