"""Uncorrelated random terms that are factors, and what crossed groups say of robust errors."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg
from probreg import ProbregError


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(2)
    g = np.arange(360) % 20
    f = random.choice(list("abc"), 360)
    x = random.normal(size=360)
    columns = np.array([np.ones(360), f == "b", f == "c", x])
    y = (columns * random.normal(1, 1, (4, 20))[:, g]).sum(axis=0) + random.normal(size=360)
    data = pd.DataFrame({"y": y, "x": x, "f": f, "g": g, "h": np.arange(360) % 7})
    return data.assign(b=columns[1], c=columns[2], is_b=f == "b")


@pytest.mark.parametrize(
    ("terms", "written_out"),
    [
        ("(1 + f || g)", "(1 | g) + (0 + b + c | g)"),
        ("(is_b + x || g)", "(1 | g) + (0 + b | g) + (0 + x | g)"),
        ("(0 + x + x:is_b || g)", "(0 + x | g) + (0 + x:b | g)"),
    ],
)
def test_a_factor_has_its_treatment_columns(data, tmp_path, terms, written_out):
    fit, expected = (probreg.fit(f"y ~ f + x + {random}", data) for random in (terms, written_out))
    assert_allclose(fit.group_cov(), expected.group_cov(), atol=1e-6)
    fit.save(tmp_path / "fit.json")
    loaded = probreg.load(tmp_path / "fit.json")
    assert_allclose(loaded.predict(data), expected.fittedvalues, atol=1e-6)


def test_crossed_groups_are_not_told_of_clusters_that_nobody_named(data):
    formula = "y ~ x + (1 | g) + (1 | h)"
    with pytest.raises(ProbregError, match=r"default with variance=.*'h' is crossed") as caught:
        probreg.fit(formula, data, variance="~ x")
    assert "cluster" not in str(caught.value)
    assert probreg.fit(formula, data, variance="~ x", cov_type="classical").bse.notna().all()
    with pytest.raises(ProbregError, match="reach across the clusters of 'g'"):
        probreg.fit(formula, data, cluster="g")
