"""How much noisier coefficients are for having had their weights estimated.

Kackar and Harville's (1984) factor for a contrast p is 1 + 2λ, with λ = p'Λp/p'p and
Λ = 2·Σⱼ Q'Uⱼ(I - QQ')UⱼQ, where Uⱼ = diag(uⱼ) runs over the orthonormalised columns of Z.

Beside absorbed effects, Q goes on to their dummies. (I + 2Λ)^½ is then too large to form, so a
series applies it to the slopes' columns alone.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.estimators.estimate import Estimate, Residuals
from probreg.estimators.variance.columns import whitening
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.covariances.extended import Combinations
from probreg.numerics.arrays import Array, column_squares, weighted
from probreg.numerics.groups.sums import LevelSums

SUMMED_CELLS = 2**24  # of the Gram matrices that one pass takes
TRUNCATION = 1e-8  # of the series


def allowing_for_weights(
    covariance: Covariance, rows: Rows, absorbed: Estimate | None = None
) -> Covariance:
    """Inflate a calibrated covariance, if the weights were estimated.

    If some dummies of an `absorbed` estimate were written out for it, only the slopes' block is
    given. Those that were not must have no scores, as when they are nested in the clusters.
    """
    if not (rows.recipe.log_variance and covariance.is_calibrated):
        return covariance
    factor = _factor(covariance.estimate, absorbed or covariance.estimate, rows)
    return replace(covariance, matrix=factor.T @ covariance.times(factor), allows_for_weights=True)


def _factor(estimate: Estimate, absorbed: Estimate, rows: Rows) -> Array:
    """Give the inflated columns, in the whitened coordinates of the estimate."""
    inflated = inflated_columns(absorbed, rows)
    if inflated is None:
        return _inflation(estimate, rows)
    if estimate is absorbed:
        return inflated.slopes.T

    def summarise(batch: Batch) -> Array:
        columns = weighted(inflated.of(absorbed.residuals(batch)), batch.counts)
        return estimate.residuals(batch).whitened() @ columns.T

    return rows.total(summarise, width=estimate.rank)


def _inflation(estimate: Estimate, rows: Rows) -> Array:
    """Give S = (I + 2Λ)^½. A whitened covariance V becomes S·V·S."""
    log_variance = rows.recipe.log_variance
    assert log_variance is not None
    slopes = whitening(rows, log_variance)[:, 1:]  # a constant factor on the weights moves nothing

    def summarise(chosen: Array, batch: Batch) -> tuple[Array, ...]:
        q = estimate.residuals(batch).q
        u = chosen.T @ log_variance.columns(batch)
        diagonals = (column_squares(u), *u)
        return tuple(q.weighted_gram(weighted(diagonal, batch.counts)) for diagonal in diagonals)

    excess = np.zeros((estimate.rank, estimate.rank))  # Λ
    step = max(SUMMED_CELLS // estimate.coordinates.width**2, 1)
    for first in range(0, slopes.shape[1], step):
        sums = rows.total(partial(summarise, slopes[:, first : first + step]), width=len(slopes))
        outer, *inner = map(estimate.whitener.whitened_gram, sums)
        excess += 2 * (outer - sum(gram @ gram for gram in inner))
    values, axes = np.linalg.eigh(excess)
    return axes * np.sqrt(1 + 2 * np.maximum(values, 0)) @ axes.T


def inflated_columns(estimate: Estimate, rows: Rows) -> Combinations | None:
    """Give (I + 2Λ)^½ on an absorbed estimate's whitened columns, if the weights were estimated."""
    log_variance, groups = rows.recipe.log_variance, estimate.groups
    if not (log_variance and groups and rows.recipe.absorbed):
        return None
    slopes = whitening(rows, log_variance)[:, 1:]

    def fit_to(values: Callable[[Residuals], Array]) -> Combinations:
        def summarise(batch: Batch) -> tuple[Array, tuple[LevelSums, ...]]:
            residuals = estimate.residuals(batch)
            counted = weighted(values(residuals), batch.counts)
            scaled = weighted(counted, residuals.root_precision)
            by_level = tuple(members.against(scaled) for members in batch.members)
            return counted @ residuals.whitened().T, by_level

        products, sums = rows.total(summarise, width=estimate.rank)
        return Combinations(products, groups.system.solve([by_level.total() for by_level in sums]))

    def excess_times(columns: Combinations, slope: Array) -> Combinations:
        """Give H·U·(I - H)·U·columns."""

        def u(residuals: Residuals) -> Array:
            return slope @ log_variance.columns(residuals.batch)

        def u_columns(residuals: Residuals) -> Array:
            return u(residuals) * columns.of(residuals)

        fit = fit_to(u_columns)
        return fit_to(lambda residuals: u(residuals) * (u_columns(residuals) - fit.of(residuals)))

    def greatest(batch: Batch) -> list[float]:
        return [column_squares(slopes.T @ log_variance.columns(batch)).max()]

    # 2Λ lies between 0 and 4·max|u|², so the binomial series about the middle converges.
    middle = 1 + 2 * max(rows.total(greatest, width=len(slopes)))
    ratio = 1 - 1 / middle
    no_effects = [np.zeros((estimate.rank, *effects.shape)) for effects in groups.effects]
    total = term = Combinations(np.eye(estimate.rank), no_effects) * np.sqrt(middle)
    order = 0
    while ratio ** (order + 1) > TRUNCATION:
        order += 1
        by_slope = (excess_times(term, slope) * (4 / middle) for slope in slopes.T)
        moved = sum(by_slope, term * -ratio)
        term = moved * (1.5 / order - 1)
        total += term
    return total
