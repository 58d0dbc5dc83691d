"""Codes and sums by key, against pandas, however the rows are split, merged or compacted."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from probreg.numerics.codes import coded, stable_order
from probreg.numerics.groups.sums import LevelSums
from probreg.numerics.sums import GroupSums, compacted, tree_sum


@pytest.mark.parametrize(
    "values",
    [
        np.array([7, 3, 7, 5]),
        np.array([127, -128] * 100, np.int8),
        np.array([2**64 - 1, 2**64 - 3], np.uint64),
        np.array([2**63 - 1, -(2**63), 0]),
        np.array([0.5, -1.0, 0.5]),
    ],
)
def test_codes_give_the_values_back(values):
    codes, distinct = coded(values, sort=True)
    assert_array_equal(distinct, np.unique(values))
    assert_array_equal(distinct[codes], values)


def test_the_order_of_codes_is_stable():
    codes = np.random.default_rng(0).integers(9, size=100)
    assert_array_equal(stable_order(codes, 12), np.argsort(codes, kind="stable"))


@pytest.mark.parametrize(
    "layout", [np.ascontiguousarray, np.asfortranarray, scipy.sparse.csr_array]
)
@pytest.mark.parametrize("groups", [3, 60, 10**12])
@pytest.mark.parametrize("finish", [lambda part: part, compacted])
def test_sums_by_key(layout, groups, finish):
    random = np.random.default_rng(groups)
    keys, rows = random.integers(groups, size=200), random.normal(size=(200, 3))
    blocks = np.split(np.arange(200), [2, 30, 35, 150])
    total = tree_sum(finish(GroupSums.of(keys[block], layout(rows[block]))) for block in blocks)
    expected = pd.DataFrame(rows).groupby(keys).sum()
    assert_array_equal(total.keys, expected.index)
    assert_allclose(scipy.sparse.csr_array(total.sums).toarray(), expected)


@pytest.mark.parametrize("rows", [20, 2000])
def test_compacted_sums_by_level_hold_only_the_levels_with_rows(rows):
    random = np.random.default_rng(rows)
    codes, values = 100 * random.integers(5, size=rows), random.normal(size=(2, rows))
    sums = compacted(LevelSums.of(codes, values, 1000))
    [(present, _)] = sums.waiting
    assert sums.summed is None
    assert_array_equal(np.sort(present), np.unique(codes))
    assert_allclose((sums + sums).total(), [2 * np.bincount(codes, row, 1000) for row in values])
