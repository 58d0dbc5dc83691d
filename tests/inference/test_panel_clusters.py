"""CR2 by each unit's own block, for many short units, against the fit with dummies."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg
from probreg.inference.covariances.groups import panels

pytestmark = pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")


@pytest.fixture(scope="module")
def data():
    """Give uneven units, a skewed slope, a rare shop, and a shop that only one unit has."""
    random = np.random.default_rng(8)
    unit = random.integers(400, size=2400)
    shop = np.where(unit == 0, 9, random.choice(9, 2400, p=[0.124] * 8 + [0.008]))
    x, noise = random.normal(size=(2, 2400))
    z = random.lognormal(size=2400)
    y = x + z + shop + random.normal(size=400)[unit] * (1 + x) + noise * np.exp(x / 3)
    columns = {"y": y, "x": x, "z": z, "unit": unit, "shop": shop}
    columns |= {"month": random.integers(5, size=2400), "n": random.integers(1, 4, 2400)}
    return pd.DataFrame(columns)


@pytest.mark.parametrize("groups", ["unit + month", "shop + unit + month"])
@pytest.mark.parametrize(
    "options",
    [{}, {"weights": "z"}, {"weights": "n", "weight_type": "frequency"}, {"variance": "~ x"}],
)
def test_the_errors_are_exact_and_the_df_err_low(data, groups, options, monkeypatch):
    formula = f"y ~ x + z | {groups}"
    exact = probreg.fit(formula, data, cluster="unit", **options)
    monkeypatch.setattr(panels, "MANY_UNITS", 0)
    monkeypatch.setattr(panels, "STACKED_CELLS", 2_000)
    fit = probreg.fit(formula, data, cluster="unit", **options)
    degrees = fit._state.covariance.degrees
    assert degrees.undecomposed
    assert degrees.decomposed
    assert_allclose(fit.cov_params(), exact.cov_params(), 1e-7 if "variance" in options else 1e-9)
    for ask in (lambda fit: fit.table()["df"], lambda fit: fit.test("x, z").df_denom):
        assert_allclose(ask(fit) / ask(exact), 0.925, atol=0.075)


def test_one_treated_unit_still_has_no_error(data, monkeypatch):
    monkeypatch.setattr(panels, "MANY_UNITS", 0)
    treated = data.assign(law=1 * ((data.unit == 5) & (data.x > 0)))
    errors = probreg.fit("y ~ law + z | unit + month", treated, cluster="unit").bse
    assert errors.isna().tolist() == [True, False]
