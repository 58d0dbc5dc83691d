"""Numbering the distinct values of an array."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # which loads a submodule on first use

from probreg.numerics.arrays import Array

TABLE_SPAN = 4  # whole numbers are coded through a table, if it has no more entries for each value


class Coded(NamedTuple):
    """The values are `distinct[codes]`."""

    codes: Array
    distinct: Array


def coded(values: Array, sort: bool = False) -> Coded:
    if values.dtype.kind in "iu" and len(values):
        low = values.min()
        if (span := int(values.max()) - int(low)) <= TABLE_SPAN * len(values):
            # Both casts may wrap round, which leaves the difference as it is.
            offsets = np.subtract(values, low, dtype=np.intp, casting="unsafe")
            is_present = np.zeros(span + 1, bool)
            is_present[offsets] = True
            codes = offsets if is_present.all() else (is_present.cumsum() - 1).take(offsets)
            return Coded(codes, np.flatnonzero(is_present).astype(values.dtype) + low)
    return Coded(*pd.factorize(values, sort=sort, use_na_sentinel=False))


def membership(codes: Array, count: int) -> "scipy.sparse.csc_array":
    """Give the dummies, as codes × rows."""
    entries = np.ones(len(codes)), codes, np.arange(len(codes) + 1)
    return scipy.sparse.csc_array(entries, (count, len(codes)))


def stable_order(codes: Array, count: int) -> Array:
    """Give the positions that sort some codes. Turning columns into rows is a counting sort."""
    return membership(codes, count).tocsr().indices
