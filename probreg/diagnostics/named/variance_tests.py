"""The textbook tests of constant variance: Breusch-Pagan, White and Goldfeld-Quandt.

After WLS, squared *weighted* residuals are regressed on the *unweighted* variables. After a
variance model, whose likelihood equations force its own directions to zero, only the directions
outside it are tested, and counted in the df. With groups, residuals are first enlarged by
what the effects took, and the statistics are divided by what sharing those effects adds.
"""

from collections.abc import Callable

import numpy as np

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.diagnostics import sharing
from probreg.diagnostics.auxiliary import (
    Auxiliary,
    gram_beside,
    has_slopes,
    modelled,
    modelled_count,
    standard_fitted,
    whitened_beside,
    without_groups_share,
)
from probreg.diagnostics.variance.profile import cut_points
from probreg.estimators.estimate import Estimate, Residuals
from probreg.numerics.arrays import Array, quantiles, root, weighted
from probreg.numerics.distributions import f_p_value
from probreg.numerics.significance import Test, chi2_test

MOST_PRODUCTS = 300
MOST_CELLS = 20_000_000  # products × group effects
NORMAL_VARIANCE = 2  # of e²/σ², which is χ² on 1 df under normal errors


def breusch_pagan_and_white(estimate: Estimate, rows: Rows) -> dict[str, Test]:
    coordinates = estimate.coordinates
    whitener = estimate.whitener
    n = estimate.nobs
    groups = sharing.Sharing.of(estimate)
    effects = sum(factor.size for factor in groups.factors.values())
    most_products = min(MOST_PRODUCTS, MOST_CELLS / max(effects, 1))
    # Products of orthonormal columns span what products of the design's own do, at any origin.
    slopes = (
        coordinates.slope_basis()
        if estimate.df_model**2 < 2 * most_products
        else np.empty((coordinates.rank, 0))
    )
    count = slopes.shape[1]
    unit = np.sqrt(coordinates.weight)
    pairs = count * (count + 1) // 2
    lifted = whitener.lift(slopes * unit)
    base = modelled_count(estimate)
    mean_square = estimate.ssr / (n - estimate.parameters + estimate.rank)

    def summarise(batch: Batch) -> tuple[Array, tuple[sharing.PairSums, ...]]:
        """Cross the design, its products, the modelled directions, ŷ, ŷ² and e²/σ² - 1."""
        residuals = estimate.residuals(batch)
        plain = whitener.rows(residuals.x)
        block = plain.resized(np.empty((len(plain.dense) + pairs + base + 3, batch.size)))
        own, products, rest = np.split(block.dense, [len(plain.dense), len(plain.dense) + pairs])
        own[:] = plain.dense
        columns = plain.times(lifted)
        start = 0
        for first in range(count):
            np.multiply(
                columns[first], columns[first:], out=products[start : start + count - first]
            )
            start += count - first
        fitted = standard_fitted(residuals)
        e, counts = without_groups_share(residuals)
        rest[:] = np.vstack([modelled(batch), fitted, fitted**2, e**2 / mean_square - 1])
        return block.scaled(root(counts)).gram(), groups.sums(batch, block, rest[[0, -1]], counts)

    gram, pair_sums = rows.total(summarise, width=4 * (pairs + base + 3))
    gram = whitened_beside(whitener, gram)
    ones = coordinates.rank + pairs
    mean = gram[ones, -1] / gram[ones, ones]
    squares = gram[-1, -1] - mean * gram[ones, -1]
    shared = sharing.shared_products(pair_sums, ones, np.array([-mean, 1]), squares)
    lengths = np.where(np.arange(len(gram)) < coordinates.rank, unit, 1)
    scaling = np.outer(lengths, lengths)
    plain = Auxiliary.of(gram * scaling, n)
    linear = np.arange(coordinates.rank)
    quadratic = np.arange(coordinates.rank + pairs)
    fitted_and_square = len(gram) - np.array([3, 2])
    matched = ones + np.arange(base)
    auxiliary = plain.given(matched)
    shared = sharing.given(None if shared is None else shared * scaling, plain, matched)

    def test(hypothesis: str, columns: Array, variance: float) -> Test:
        part, df = auxiliary.explained(columns)
        if df and df + base < n and auxiliary.total > 1e-10 * n:
            inflation = 1 + sharing.excess(shared, auxiliary, columns)
            return chi2_test(hypothesis, part / variance / inflation, df)
        if df:
            return Test(hypothesis, reason="the residuals are too few, or all of one size")
        if estimate.recipe.log_variance:
            return Test(hypothesis, reason="the variance model already fits all these directions")
        return Test(hypothesis, reason="there are no predictors")

    observed = auxiliary.total / gram[ones, ones]  # the variance of e²/σ²
    white = test("against squares and products", quadratic, observed)
    is_affordable = pairs > 0 and white.df <= n / 2
    if not is_affordable and has_slopes(estimate):
        hypothesis = "against fitted values and their squares, as the design is wide"
        white = test(hypothesis, fitted_and_square, observed)
    original = test("the original form, for normal errors", linear, NORMAL_VARIANCE)
    return {
        "breusch_pagan": test("Koenker's form, against the predictors", linear, observed),
        "breusch_pagan_normal": original,
        "white": white,
    }


def goldfeld_quandt(
    estimate: Estimate, rows: Rows, name: str, values: Callable[[Residuals], Array]
) -> Test:
    """Refit each side of the median of a variable, and compare the variances: upper over lower."""
    if estimate.groups:
        return Test("", reason="halves that are fitted apart would each need the groups' effects")
    n = estimate.nobs
    rank = estimate.rank
    cut = _lower_median(*cut_points(estimate, rows, values))
    hypothesis = f"two-sided, {name} above {cut:.6g} against the rest"

    def summarise(batch: Batch) -> tuple[tuple[Array, float], ...]:
        residuals = estimate.residuals(batch)
        upper = values(residuals) > cut
        sides = [weighted(side * 1.0, residuals.counts) for side in (~upper, upper)]
        return tuple(
            (gram_beside(residuals.q, residuals.e[None], side), side.sum()) for side in sides
        )

    variances = []
    dfs = []
    for gram, size in rows.total(summarise):
        gram = whitened_beside(estimate.whitener, gram)
        part, used = Auxiliary(gram, np.ones(rank + 1)).explained(np.arange(rank))
        if size <= used or gram[-1, -1] - part <= 1e-12 * estimate.ssr / n:
            return Test(hypothesis, reason="one side has too few rows, or is fitted exactly")
        dfs.append(round(size) - used)
        variances.append((gram[-1, -1] - part) / dfs[-1])
    lower_variance, upper_variance = variances
    lower_df, upper_df = dfs
    ratio = upper_variance / lower_variance
    tail = min(f_p_value(ratio, upper_df, lower_df), f_p_value(1 / ratio, lower_df, upper_df))
    return Test(hypothesis, ratio, upper_df, 2 * tail, lower_df)


def _lower_median(values: Array, counts: Array | None) -> float:
    """Give the last value of the lower half."""
    size = len(values) if counts is None else counts.sum()
    quantile = quantiles(values, counts, np.array([(size // 2 - 1) / (size - 1)]))
    cut = values[np.abs(values - quantile).argmin()]
    if cut == values.max():  # ties stay together, so they go to the upper side
        return values[values < cut].max(initial=values.min())
    return cut
