"""The test of whether the residuals' sizes follow a variable, after Glejser (1969).

The statistic is n·R², from regressing |u| on a variable's powers or levels, where u is a residual
of unit variance. Both sides are clipped, so that no single row decides it.

The diagnosis reports its p-values, so it also corrects them for skewed errors and small groups.
The search behind `variance="auto"` only shortlists by them, and then judges by likelihood.
"""

from collections.abc import Mapping

import numpy as np

from probreg.numerics.arrays import Array
from probreg.numerics.distributions import chi2_score
from probreg.numerics.significance import Significance, chi2_test

CLIP = 2.5  # sds
FEWEST_DF = 5  # of the residuals, for their sizes to be tested
EQUAL_SIZES = 1e-10  # a variance of the sizes that is only rounding error


def clipped_sizes(unit_residuals: Array) -> Array:
    return np.minimum(np.abs(unit_residuals), CLIP)


def clipped_powers(standardised: Array, out: Array) -> Array:
    """Fill the rows of `out` with x, x², and so on."""
    standardised.clip(-CLIP, CLIP, out=out[0])
    for power in range(1, len(out)):
        np.multiply(out[power - 1], out[0], out=out[power])
    return out


def size_tests(
    explained: Mapping[str, tuple[float, int]], total: float, nobs: Mapping[str, float]
) -> dict[str, Significance]:
    """Test each variable, strongest first, by the sum of squares that it explains and its df."""
    tests = [
        chi2_test(name, nobs[name] * squares / total, df)
        for name, (squares, df) in explained.items()
        if df and total > EQUAL_SIZES * nobs[name]
    ]
    return {test.hypothesis: test for test in sorted(tests, key=strength, reverse=True)}


def strength(test: Significance) -> float:
    """Give a normal score, rounded so that ties keep their order."""
    return round(chi2_score(test.statistic, test.df), 9)
