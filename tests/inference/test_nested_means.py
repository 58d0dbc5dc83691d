"""Means of nested factors, against emmeans and the cells' own means."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg

pytestmark = pytest.mark.filterwarnings("ignore:Aliased")
DATA = Path(__file__).parent.parent / "data"
EMMEANS = json.loads((DATA / "r_nested.json").read_text())


@pytest.fixture
def goods():
    return pd.read_csv(DATA / "nested.csv")


@pytest.mark.parametrize("r", EMMEANS, ids=lambda r: f"{r['variable']} in {r['formula']}")
def test_balanced_means_are_those_of_emmeans(goods, r):
    table = probreg.fit(r["formula"], goods).means(r["variable"], by=r["by"], balanced=True)
    if r["by"]:
        table = table.swaplevel().sort_index()
    assert_allclose(table["estimate"], r["estimate"], 1e-9)
    assert_allclose(table["std_error"], r["std_error"], 1e-9)
    assert "nested" in table.attrs["note"]


@pytest.mark.parametrize("terms", ["kind/product", "product + kind", "kind/label"])
def test_by_default_each_cell_counts_by_its_rows(goods, terms, block_rows):
    block_rows(7)
    fit = probreg.fit(f"y ~ {terms}", goods)
    by_kind = goods.groupby("kind").y
    means = fit.means("kind")
    assert_allclose(means["estimate"], by_kind.mean())
    assert_allclose(means["std_error"], fit.sigma / np.sqrt(by_kind.size()))
    gaps = fit.contrasts("kind", against="A", adjust=None)
    assert_allclose(gaps["estimate"], by_kind.mean()[1:] - by_kind.mean()["A"])


def test_weights_and_frequencies_count_in_the_cells(goods):
    goods["w"] = 1 + goods.index % 3
    expected = (goods.y * goods.w).groupby(goods.kind).sum() / goods.groupby("kind").w.sum()
    counted = probreg.fit("y ~ kind/product", goods, weights="w", weight_type="frequency")
    assert_allclose(counted.means("kind")["estimate"], expected)
    weighted = probreg.fit("y ~ kind/product", goods, weights="w")
    assert_allclose(weighted.means("kind", weighted=True)["estimate"], expected)


@pytest.mark.parametrize("where", [{"by": "kind"}, {"at": {"kind": ["A", "B", "C"]}}])
def test_a_product_has_no_mean_in_another_kind(goods, where):
    table = probreg.fit("y ~ kind/product", goods).means("product", **where)
    cells = goods.groupby(["product", "kind"]).y.mean().reindex(table.index)
    assert_allclose(table["estimate"], cells)
    assert set(table.attrs["reasons"]) == set(cells.index[cells.isna()])


def test_crossed_factors_with_an_empty_cell_are_not_nested(goods):
    table = probreg.fit("y ~ kind * label", goods).means("kind", balanced=True)
    assert table["estimate"].isna().tolist() == [True, True, False]
    assert "note" not in table.attrs


def test_a_column_of_zeros_and_ones_is_compared_as_a_factor_is(goods):
    goods["treated"] = 1 * (goods.arm == "treated")
    number = probreg.fit("y ~ treated * x + kind", goods)
    factor = probreg.fit("y ~ arm * x + kind", goods)
    assert number.contrasts("treated").index.tolist() == [(1, 0)]
    assert_allclose(number.contrasts("treated", by="kind"), factor.contrasts("arm", by="kind"))
    assert_allclose(number.means("treated"), factor.means("arm"))
    assert number.plot("means", of="treated").axes


def test_empty_cells_need_no_rows():
    data = pd.DataFrame({"batch": np.arange(60) // 6, "cask": np.arange(60) // 2})
    data["y"] = np.random.default_rng(0).normal(size=60)
    fit = probreg.fit("y ~ C(batch)/C(cask)", data)
    assert (len(fit.params), fit.df_resid) == (300, 30)
    assert_allclose(fit.means("batch")["estimate"], data.groupby("batch").y.mean())
    with pytest.raises(probreg.ProbregError, match="too few"):
        probreg.fit("y ~ C(batch)/C(cask)", data[::2])
