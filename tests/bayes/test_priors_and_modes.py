"""The priors' densities in NumPy and in PyMC, against SciPy's, and the search for modes."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import probreg
from probreg.bayes.groups.collapsed import Collapsed
from probreg.bayes.groups.sampler import collapsed_modes
from probreg.bayes.model.choice import choose_settings
from probreg.priors import Exponential, HalfCauchy, HalfNormal, Laplace, Located, Normal, StudentT

VALUES = np.array([0.1, 1.3, 7.0])


@pytest.mark.xdist_group("pymc")
@pytest.mark.parametrize(
    ("prior", "reference"),
    [
        (Normal(1, 2), stats.norm(1, 2)),
        (StudentT(3, 1, 2), stats.t(3, 1, 2)),
        (Laplace(1, 2), stats.laplace(1, 2)),
        (HalfNormal(2), stats.halfnorm(0, 2)),
        (HalfCauchy(2), stats.halfcauchy(0, 2)),
        (Exponential(4), stats.expon(0, 1 / 4)),
    ],
)
def test_both_statements_of_a_density_are_scipys(prior, reference):
    from probreg.bayes.pymc_priors import log_prior

    expected = reference.logpdf(VALUES)
    assert log_prior(prior, VALUES).eval(mode="FAST_COMPILE") == pytest.approx(expected.sum())
    arguments = (VALUES - prior.mu) / prior.scale if isinstance(prior, Located) else VALUES
    assert np.ptp([prior.log_density(value) for value in arguments] - expected) < 1e-12


def modes_under(prior):
    """Twenty studies that agree on 0. A large τ would reconcile them with a prior far away."""
    studies = pd.DataFrame({"y": np.tile([-0.1, 0.1], 10), "w": 100.0, "study": range(20)})
    state = probreg.fit("y ~ 1 + (1 | study)", studies, weights="w", weight_type="known")._state
    settings = choose_settings(
        state.covariance, None, priors={"Intercept": prior}, group_prior=HalfCauchy(5)
    )
    return collapsed_modes(Collapsed.of(state.estimate, settings))


def test_a_mixed_model_starts_at_the_heavier_mode():
    """Believing the data costs (df + 1)·log(10/scale), and believing the prior about 20·log 100."""

    def tau(modes):
        return modes.heaviest.density.given(modes.heaviest.centre).roots[0].item()

    believes_data, believes_prior = (modes_under(StudentT(df, 10, 0.01)) for df in (5, 30))
    assert tau(believes_data) < 0.2
    assert tau(believes_prior) == pytest.approx(10, rel=0.1)
    assert not believes_data.has_rival
    assert not believes_prior.has_rival
    assert any(modes_under(StudentT(df, 10, 0.01)).has_rival for df in range(13, 21))
