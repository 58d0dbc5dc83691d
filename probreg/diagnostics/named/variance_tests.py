"""The textbook tests of constant variance: Breusch-Pagan, White and Goldfeld-Quandt.

After WLS, squared *weighted* residuals are regressed on the *unweighted* variables. After a
variance model, whose likelihood equations force its own directions to zero, only the directions
outside it are tested, and counted in the df. With groups, residuals are first enlarged by
what the effects took, and the statistics are divided by what sharing those effects adds.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.diagnostics import sharing
from probreg.diagnostics.auxiliary import (
    Auxiliary,
    gram_beside,
    has_slopes,
    modelled_count,
    modelled_directions,
    standard_fitted,
    whitened_beside,
    without_groups_share,
)
from probreg.diagnostics.variance.profile import cut_points
from probreg.estimators.estimate import Estimate, Residuals
from probreg.numerics.arrays import Array, quantiles, root, weighted
from probreg.numerics.distributions import f_p_value
from probreg.numerics.significance import Significance, chi2_test

MOST_PRODUCTS = 300
MOST_CELLS = 20_000_000  # products × group effects
NORMAL_VARIANCE = 2  # of e²/σ², which is χ² on 1 df under normal errors


class _SquaresRegression(NamedTuple):
    """Sums for regressing e²/σ² - 1, with the modelled directions partialled out.

    The columns are the design's, their products, the modelled directions, ŷ, ŷ² and the target.
    """

    auxiliary: Auxiliary
    shared: Array | None  # what rows that share a level add to the scores' covariance
    product_count: int  # 0 if they would be too many
    variance: float  # of e²/σ²


def breusch_pagan_and_white(estimate: Estimate, rows: Rows) -> dict[str, Significance]:
    n = estimate.nobs
    auxiliary, shared, product_count, observed_variance = _squares_regression(estimate, rows)
    linear = np.arange(estimate.rank)
    quadratic = np.arange(estimate.rank + product_count)
    fitted_and_square = len(auxiliary.gram) - np.array([3, 2])

    def test(hypothesis: str, columns: Array, variance: float) -> Significance:
        explained, df = auxiliary.explained(columns)
        if df and df + modelled_count(estimate) < n and auxiliary.total > 1e-10 * n:
            inflation = 1 + sharing.excess(shared, auxiliary, columns)
            return chi2_test(hypothesis, explained / variance / inflation, df)
        if df:
            return Significance(hypothesis, reason="the residuals are too few, or all of one size")
        if estimate.recipe.log_variance:
            return Significance(
                hypothesis, reason="the variance model already fits all these directions"
            )
        return Significance(hypothesis, reason="there are no predictors")

    white = test("against squares and products", quadratic, observed_variance)
    is_affordable = product_count > 0 and white.df <= n / 2
    if not is_affordable and has_slopes(estimate):
        hypothesis = "against fitted values and their squares, as the design is wide"
        white = test(hypothesis, fitted_and_square, observed_variance)
    original = test("the original form, for normal errors", linear, NORMAL_VARIANCE)
    return {
        "breusch_pagan": test("Koenker's form, against the predictors", linear, observed_variance),
        "breusch_pagan_normal": original,
        "white": white,
    }


def _squares_regression(estimate: Estimate, rows: Rows) -> _SquaresRegression:
    coordinates = estimate.coordinates
    whitener = estimate.whitener
    groups = sharing.Sharing.of(estimate)
    effects = sum(factor.size for factor in groups.factors.values())
    most_products = min(MOST_PRODUCTS, MOST_CELLS / max(effects, 1))
    # Products of orthonormal columns span what products of the design's own do, at any origin.
    slopes = (
        coordinates.slope_basis()
        if estimate.df_model**2 < 2 * most_products
        else np.empty((coordinates.rank, 0))
    )
    slope_count = slopes.shape[1]
    product_count = slope_count * (slope_count + 1) // 2
    added_count = product_count + modelled_count(estimate) + 3
    root_weight = np.sqrt(coordinates.weight)  # gives an orthonormal column a mean square of 1
    to_slopes = whitener.for_rows(slopes * root_weight)
    mean_square = estimate.ssr / (estimate.nobs - estimate.parameters + estimate.rank)

    def summarise(batch: Batch) -> tuple[Array, tuple[sharing.PairSums, ...]]:
        residuals = estimate.residuals(batch)
        x = whitener.rows(residuals.x)
        width = len(x.dense)
        block = x.resized(np.empty((width + added_count, batch.size)))
        design, products, rest = np.split(block.dense, [width, width + product_count])
        design[:] = x.dense
        _fill_with_products(products, x.times(to_slopes))
        fitted = standard_fitted(residuals)
        e, counts = without_groups_share(residuals)
        rest[:] = np.vstack([modelled_directions(batch), fitted, fitted**2, e**2 / mean_square - 1])
        ones_and_target = rest[[0, -1]]
        return block.scaled(root(counts)).gram(), groups.sums(batch, block, ones_and_target, counts)

    gram, pair_sums = rows.total(summarise, width=4 * added_count)
    gram = whitened_beside(whitener, gram)
    ones = coordinates.rank + product_count  # the position of the first modelled direction
    mean = gram[ones, -1] / gram[ones, ones]
    centred_squares = gram[-1, -1] - mean * gram[ones, -1]
    shared = sharing.shared_products(pair_sums, ones, np.array([-mean, 1]), centred_squares)
    lengths = np.where(np.arange(len(gram)) < coordinates.rank, root_weight, 1)
    scaling = np.outer(lengths, lengths)
    whole = Auxiliary.of(gram * scaling, estimate.nobs)
    modelled_columns = ones + np.arange(modelled_count(estimate))
    auxiliary = whole.partialled(modelled_columns)
    shared = sharing.partialled(
        None if shared is None else shared * scaling, whole, modelled_columns
    )
    return _SquaresRegression(auxiliary, shared, product_count, auxiliary.total / gram[ones, ones])


def _fill_with_products(products: Array, columns: Array) -> None:
    """Multiply each column by itself, and by each later one."""
    start = 0
    for first, column in enumerate(columns):
        stop = start + len(columns) - first
        np.multiply(column, columns[first:], out=products[start:stop])
        start = stop


def goldfeld_quandt(
    estimate: Estimate, rows: Rows, name: str, values: Callable[[Residuals], Array]
) -> Significance:
    """Refit each side of the median of a variable, and compare the variances: upper over lower."""
    if estimate.groups:
        return Significance(
            "", reason="halves that are fitted apart would each need the groups' effects"
        )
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
        explained, side_rank = Auxiliary(gram, np.ones(rank + 1)).explained(np.arange(rank))
        ssr = gram[-1, -1] - explained
        if size <= side_rank or ssr <= 1e-12 * estimate.ssr / n:
            return Significance(
                hypothesis, reason="one side has too few rows, or is fitted exactly"
            )
        dfs.append(round(size) - side_rank)
        variances.append(ssr / dfs[-1])
    lower_variance, upper_variance = variances
    lower_df, upper_df = dfs
    ratio = upper_variance / lower_variance
    tail = min(f_p_value(ratio, upper_df, lower_df), f_p_value(1 / ratio, lower_df, upper_df))
    return Significance(hypothesis, ratio, upper_df, 2 * tail, lower_df)


def _lower_median(values: Array, counts: Array | None) -> float:
    """Give the last value of the lower half."""
    size = len(values) if counts is None else counts.sum()
    quantile = quantiles(values, counts, np.array([(size // 2 - 1) / (size - 1)]))
    cut = values[np.abs(values - quantile).argmin()]
    if cut == values.max():  # ties stay together, so they go to the upper side
        return values[values < cut].max(initial=values.min())
    return cut
