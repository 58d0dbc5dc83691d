"""How much noisier coefficients are for having had their weights estimated.

Kackar and Harville's (1984) factor for a contrast p is 1 + 2λ, with λ = p'Λp/p'p and
Λ = 2·Σⱼ Q'Uⱼ(I - QQ')UⱼQ, where Uⱼ = diag(uⱼ) runs over the orthonormalised columns of Z.

Beside absorbed effects, Q goes on to their dummies. (I + 2Λ)^½ is then too large to form, so a
series applies it to the slopes' columns alone.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.estimators.estimate import Estimate, Residuals
from probreg.estimators.variance.columns import whitening
from probreg.inference.covariances.covariance import Covariance
from probreg.numerics.arrays import Array, column_squares, weighted
from probreg.numerics.groups.sums import LevelSums, fitted_by

SUMMED_CELLS = 2**24  # of the Gram matrices that one pass takes
TRUNCATION = 1e-8  # of the series


def allowing_for_weights(
    covariance: Covariance, rows: Rows, absorbed: Estimate | None = None
) -> Covariance:
    """Widen a calibrated covariance, if the weights were estimated.

    If some dummies of an `absorbed` estimate were written out for it, only the slopes' block is
    given. Those that were not must have no scores, as when they are nested in the clusters.
    """
    if not (rows.recipe.log_variance and covariance.is_calibrated):
        return covariance
    estimate = covariance.estimate
    if absorbed is None and not (estimate.groups and rows.recipe.absorbed):
        factor = widening(estimate, rows)
    else:
        factor = _absorbed_widening(estimate, absorbed or estimate, rows)
    return replace(covariance, matrix=factor.T @ covariance.times(factor), allows_for_weights=True)


def widening(estimate: Estimate, rows: Rows) -> Array:
    """Give S = (I + 2Λ)^½. A whitened covariance V becomes S·V·S."""
    log_variance = rows.recipe.log_variance
    assert log_variance is not None
    slopes = whitening(rows, log_variance)[:, 1:]  # a constant factor on the weights moves nothing

    def summarise(chosen: Array, batch: Batch) -> tuple[Array, ...]:
        q = estimate.residuals(batch).q
        u = chosen.T @ log_variance.columns(batch)
        return tuple(
            q.weighted_gram(weighted(own, batch.counts)) for own in (column_squares(u), *u)
        )

    noise = np.zeros((estimate.rank, estimate.rank))
    step = max(SUMMED_CELLS // estimate.coordinates.width**2, 1)
    for first in range(0, slopes.shape[1], step):
        sums = rows.total(partial(summarise, slopes[:, first : first + step]), width=len(slopes))
        outer, *inner = map(estimate.whitener.lower_gram, sums)
        noise += 2 * (outer - sum(gram @ gram for gram in inner))
    values, axes = np.linalg.eigh(noise)
    return axes * np.sqrt(1 + 2 * np.maximum(values, 0)) @ axes.T


@dataclass(frozen=True, eq=False)
class Columns:
    """Combinations of an absorbed estimate's whitened columns and its dummies."""

    slopes: Array  # columns × rank
    effects: list[Array]  # columns × 1 × levels, for each grouping

    def of(self, residuals: Residuals) -> Array:
        """Give them as columns × rows, in the model multiplied through by √w."""
        of_groups = fitted_by(residuals.batch.members, self.effects)
        return self.slopes @ residuals.whitened() + weighted(of_groups, residuals.root_precision)

    def __add__(self, other: "Columns") -> "Columns":
        return Columns(self.slopes + other.slopes, list(map(np.add, self.effects, other.effects)))

    def __mul__(self, factor: float) -> "Columns":
        return Columns(factor * self.slopes, [factor * effects for effects in self.effects])


def widened_columns(estimate: Estimate, rows: Rows) -> Columns | None:
    """Give (I + 2Λ)^½ on an absorbed estimate's whitened columns, if the weights were estimated."""
    if not (
        (log_variance := rows.recipe.log_variance) and estimate.groups and rows.recipe.absorbed
    ):
        return None
    absorption = estimate.groups.system
    slopes = whitening(rows, log_variance)[:, 1:]

    def fit_to(values: Callable[[Residuals], Array]) -> Columns:
        def summarise(batch: Batch) -> tuple[Array, tuple[LevelSums, ...]]:
            residuals = estimate.residuals(batch)
            counted = weighted(values(residuals), batch.counts)
            scaled = weighted(counted, residuals.root_precision)
            by_level = tuple(members.against(scaled) for members in batch.members)
            return counted @ residuals.whitened().T, by_level

        products, sums = rows.total(summarise, width=estimate.rank)
        return Columns(products, absorption.solve([by_level.total() for by_level in sums]))

    def noise(columns: Columns, slope: Array) -> Columns:
        """Give H·U·(I - H)·U·columns."""

        def u(residuals: Residuals) -> Array:
            return slope @ log_variance.columns(residuals.batch)

        fit = fit_to(lambda part: u(part) * columns.of(part))
        return fit_to(lambda part: u(part) * (u(part) * columns.of(part) - fit.of(part)))

    def greatest(batch: Batch) -> list[float]:
        return [column_squares(slopes.T @ log_variance.columns(batch)).max()]

    # 2Λ lies between 0 and 4·max|u|², so the binomial series about the middle converges.
    middle = 1 + 2 * max(rows.total(greatest, width=len(slopes)))
    ratio = 1 - 1 / middle
    no_effects = [np.zeros((estimate.rank, *effects.shape)) for effects in estimate.groups.effects]
    total = term = Columns(np.eye(estimate.rank), no_effects) * np.sqrt(middle)
    order = 0
    while ratio ** (order + 1) > TRUNCATION:
        order += 1
        moved = sum((noise(term, slope) * (4 / middle) for slope in slopes.T), term * -ratio)
        term = moved * (1.5 / order - 1)
        total += term
    return total


def _absorbed_widening(written: Estimate, absorbed: Estimate, rows: Rows) -> Array:
    """Give the widened columns in the coordinates of an estimate that may have some dummies."""
    widened = widened_columns(absorbed, rows)
    assert widened is not None
    if written is absorbed:
        return widened.slopes.T

    def summarise(batch: Batch) -> Array:
        columns = weighted(widened.of(absorbed.residuals(batch)), batch.counts)
        return written.residuals(batch).whitened() @ columns.T

    return rows.total(summarise, width=written.rank)
