"""Every sandwich takes its scores from the working residuals, which an estimator may override."""

import pytest
from numpy.testing import assert_allclose

import probreg
from probreg.estimators.estimate import Residuals

OPTIONS = [
    {"cov_type": "HC0"},
    {"cov_type": "HC3"},
    {"cov_type": "robust"},
    {"cov_type": "HAC"},
    {"cov_type": "HAC", "lags": 2, "weights": "f", "weight_type": "frequency"},
    {"cov_type": "cluster", "cluster": "firm"},
    {"cluster": "firm"},
]


@pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
@pytest.mark.parametrize("options", OPTIONS)
def test_twice_the_working_residuals_give_twice_the_errors(sample, options, monkeypatch):
    plain = probreg.fit("y ~ x + z", sample, **options).bse
    monkeypatch.setattr(Residuals, "working", lambda residuals: 2 * residuals.e)
    assert_allclose(probreg.fit("y ~ x + z", sample, **options).bse, 2 * plain, rtol=1e-10)
