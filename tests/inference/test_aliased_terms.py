"""Tests of terms that other terms partly explain, against differences of sums of squares."""

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose

import probreg
from probreg import ProbregError

pytestmark = pytest.mark.filterwarnings("ignore:Aliased")


@pytest.fixture(scope="module")
def data():
    """Give stores within regions, each with one area. Region 0 lacks the first kind."""
    random = np.random.default_rng(4)
    store = random.integers(12, size=150)
    data = pd.DataFrame({"store": store, "region": store // 3, "x": random.normal(50, 1, 150)})
    data["area"] = 1e4 * random.uniform(1, 2, 12)[store]
    data["kind"] = np.maximum(random.integers(3, size=150), data.region == 0)
    data["twice"] = 2 * data.x + 7
    return data.assign(y=data.x + np.sin(store) + random.normal(size=150))


def ssr_and_rank(terms, data):
    x = np.asarray(patsy.dmatrix(" + ".join(["1", *terms]), data))
    x = x / np.linalg.norm(x, axis=0).clip(1e-300)
    coef, _, rank, _ = np.linalg.lstsq(x, data.y, rcond=1e-9)
    return np.array([np.square(data.y - x @ coef).sum(), -rank])


@pytest.mark.parametrize(
    "terms",
    [
        "x + C(region) + C(store)",
        "C(store) + C(region) + x",
        "area + C(store) + x + twice",
        "C(region) + C(kind) + C(region):C(kind) + x",
        "C(region) + C(kind) + C(region):C(kind) + C(store)",
        "C(store) + x + C(region) + x:C(region) + x:C(store)",
    ],
)
def test_type_2_is_what_a_term_adds(data, terms):
    table = probreg.fit(f"y ~ {terms}", data).anova()
    assert len(table) == len(terms.split(" + "))
    for term in table.index:
        others = [own for own in table.index if not set(term.split(":")) <= set(own.split(":"))]
        added = ssr_and_rank(others, data) - ssr_and_rank([*others, term], data)
        assert_allclose(table.loc[term, ["sum_sq", "df"]], added, atol=1e-7)
        assert (term in table.attrs["reasons"]) == (not added[1])


@pytest.mark.parametrize("cov_type", ["classical", "robust", "HC1"])
def test_the_names_of_levels_and_the_order_of_terms_change_nothing(data, cov_type, tmp_path):
    one = probreg.fit("y ~ x + C(region) + C(store)", data, cov_type=cov_type)
    renamed = data.assign(store=(5 * data.store) % 12)
    other = probreg.fit("y ~ C(store) + x + C(region)", renamed, cov_type=cov_type)
    one.save(tmp_path / "fit.json")
    for fit in (other, probreg.load(tmp_path / "fit.json")):
        for kind in (2, 3):
            assert_allclose(fit.anova(kind).sort_index(), one.anova(kind).sort_index(), atol=1e-9)
        assert fit.test("store").df == 8
        assert_allclose(fit.test("store").p_value, one.anova().p_value["C(store)"])
        assert fit.test("store, region").df == 11
        with pytest.raises(ProbregError, match=r"explain all|is aliased"):
            fit.test("region")


def test_type_3_has_no_main_effect_that_another_term_could_take(data):
    data = data.assign(kind=np.resize([0, 1], len(data)))
    table = probreg.fit("y ~ C(region) * C(kind) + C(store)", data).anova(3)
    assert table.attrs["reasons"]["C(region)"] == "other terms explain some of it"
    assert table.p_value[["C(kind)", "C(store)", "C(region):C(kind)"]].notna().all()
