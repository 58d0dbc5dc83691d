"""Intervals for new rows that take their shape from the residuals, and not from the normal curve.

A row's leave-one-out residual over its standard error is e/(σ·√(1 - h)), and a new row's error over
its own is one more of the same kind. So it falls below the k-th of n with probability k/(n + 1).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # which loads a submodule on first use

from probreg.design.masked import thinned
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.errors import ProbregError, counted
from probreg.estimators.estimate import SATURATED, Estimate
from probreg.numerics.arrays import Array, weighted
from probreg.spelling import as_given, option

MOST_ROWS = 1_000_000  # with more, a sample of so many does
ENOUGH_OUTSIDE = 10  # rows beyond the limits, from which these intervals may be the default
# The quantiles that are kept. They include both ends of every usual interval.
_TAIL = np.outer([1e-6, 1e-5, 1e-4, 1e-3], [1, 1.5, 2, 2.5, 3, 4, 5, 6, 7.5]).ravel()
_LOWER = np.r_[_TAIL, np.arange(4, 20) / 400, np.arange(10, 100) / 200]
PROBABILITIES = np.r_[_LOWER, 0.5, 1 - _LOWER[::-1]]


class Limits(NamedTuple):
    """An interval for a new row, in its standard errors from the fit."""

    lower: float
    upper: float

    def around(self, fitted: Array, std_errors: Array, margins: Array) -> tuple[Array, Array]:
        """Give the ends. They hold the interval of the fitted mean, which has these `margins`."""
        below = np.fmax(-self.lower * std_errors, margins)
        above = np.fmax(self.upper * std_errors, margins)
        return fitted - below, fitted + above

    def band(self, new_row: pd.DataFrame, mean: pd.DataFrame) -> pd.DataFrame:
        """Do the same to a table of normal intervals, given that of the means."""
        margins = (mean["upper"] - mean["estimate"]).to_numpy()
        fitted, std_errors = new_row[["estimate", "std_error"]].to_numpy().T
        lower, upper = self.around(fitted, std_errors, margins)
        return new_row.assign(lower=lower, upper=upper)


@dataclass(frozen=True, eq=False)
class ResidualQuantiles:
    """Those of the standardised leave-one-out residuals, at `PROBABILITIES`."""

    values: Array
    count: float  # of the residuals

    def limits(self, alpha: float) -> Limits:
        if (needed := np.ceil(2 / alpha - 1e-9) - 1) > self.count:
            raise ProbregError(
                f"An empirical interval at {as_given('alpha', alpha)} needs "
                f"{counted(needed, 'residual')}, and there are {self.count:,.0f}. Use "
                f"{option('shape', 'normal')}, or a larger {option('alpha')}."
            )
        ndtri = scipy.special.ndtri
        return Limits(
            *np.interp(ndtri([alpha / 2, 1 - alpha / 2]), ndtri(PROBABILITIES), self.values)
        )


def residual_quantiles(estimate: Estimate, rows: Rows) -> ResidualQuantiles:
    """Take one pass. A row with leverage 1 cannot be predicted from the others, and is left out."""
    rate = MOST_ROWS / estimate.row_counts.used

    def standardised(batch: Batch) -> Array:
        residuals = estimate.residuals(batch)
        h = residuals.leverage()
        errors = residuals.e / np.sqrt((1 - h) * (estimate.scale or 1))
        kept = thinned(batch.chunk, rate)
        kept = kept[h[kept] <= SATURATED]
        return np.array([errors, weighted(np.ones(batch.size), batch.counts)])[:, kept]

    errors, counts = rows.gather(standardised)
    if not len(errors):
        return ResidualQuantiles(np.zeros(len(PROBABILITIES)), 0)
    order = np.argsort(errors)
    errors, last_ranks = errors[order], np.cumsum(counts[order])
    count = float(last_ranks[-1])
    ranks = (PROBABILITIES * (count + 1)).clip(1, count)
    ends = np.floor(ranks), np.minimum(np.ceil(ranks), count)  # a survey's count need not be whole
    below, above = errors[np.searchsorted(last_ranks, ends)]
    return ResidualQuantiles(below + ranks % 1 * (above - below), count)
