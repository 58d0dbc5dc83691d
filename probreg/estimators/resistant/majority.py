"""The search for the line that most rows follow, set up from arrays."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.data.threads import workers
from probreg.estimators.resistant.regression import Regression
from probreg.estimators.resistant.search import Search
from probreg.numerics.arrays import Array
from probreg.numerics.factor import Triangle, inverse

MOST_COLUMNS = 500
MEDIAN_ROWS = 2_000  # about so many give the columns' medians
FAR = 3.0  # median deviations, past which a predictor damps its row
ROUNDING = 1e-13  # of a residual, relative to the response


class Gathered(NamedTuple):
    """The rows as they were given, without the aliased columns."""

    x: Array
    y: Array
    root_precision: Array
    counts: Array
    order: Array
    labels: pd.Index

    @property
    def few(self) -> Array:
        """Enough of the rows for a median."""
        return self.order[:: len(self.y) // MEDIAN_ROWS + 1]


class Line(NamedTuple):
    """The MM estimate's coefficients, and the S estimate's scale."""

    coef: Array
    scale: float


def majority_line(x: Array, y: Array, counts: Array) -> Line | None:
    """Fit rows that are weighted already, unless the columns are too many for them or for us."""
    df = counts.sum() - len(x)
    if not 0 < len(x) <= MOST_COLUMNS or df <= 0:
        return None
    order = np.lexsort([np.abs(x).sum(axis=0), y])
    given = Gathered(x, y, np.ones(len(y)), counts, order, pd.RangeIndex(len(y)))
    with workers(), np.errstate(all="ignore"):
        search, r = search_of(given, np.zeros(len(x) + 1), df)
        start, scale = search.minimum()
        if scale > 2 * search.regression.floor:
            start = search.regression.m_minimum(start, scale)
    return Line(inverse(r) @ start, scale)


def search_of(given: Gathered, shift: Array, df: float) -> tuple[Search, Array]:
    """Whiten the columns as the central rows have them, and give the triangle that undoes that."""
    few = given.few
    is_dummy = np.array([has_two_values(column) for column in given.x])
    furthest, squares = np.zeros(len(given.y)), np.square(_deviations(given.y, few))
    for column in np.flatnonzero(~is_dummy):
        deviations = _deviations(given.x[column], few)
        furthest = np.maximum(furthest, deviations)
        squares += np.square(deviations)
    damping = FAR / np.maximum(furthest, FAR)
    is_central = squares <= np.median(squares[few]) * (1 + 1e-9)
    x = given.x - shift[:-1, None]
    x *= given.root_precision
    r = Triangle.quickly((x * (damping * np.sqrt(given.counts))).T).r
    r *= np.sign(r.diagonal())[:, None]
    floor = ROUNDING * _typical(np.abs(given.y * given.root_precision), few)
    y = (given.y - shift[-1]) * given.root_precision
    regression = Regression(inverse(r).T @ x, y, given.counts, df, floor)
    dummies = np.linalg.qr(r[:, is_dummy])[0]
    return Search(regression, given.order, damping, is_central, dummies), r


def has_two_values(values: Array) -> bool:
    """Tell whether they are two at most."""
    return bool(((values == values.min()) | (values == values.max())).all())


def _deviations(values: Array, few: Array) -> Array:
    """Give distances from the median, in units of a typical one."""
    deviations = np.abs(values - np.median(values[few]))
    return deviations / _typical(deviations, few)


def _typical(sizes: Array, few: Array) -> float:
    """Give the median of those that are not zero."""
    sample = sizes[few]
    return float(np.median(sample[sample > 0]) if sample.any() else sizes.max())
