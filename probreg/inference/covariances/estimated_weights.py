"""How much noisier coefficients are for having had their weights estimated.

Kackar and Harville's (1984) factor for a contrast p is 1 + 2λ, with λ = p'Λp/p'p and
Λ = 2·Σⱼ Q'Uⱼ(I - QQ')UⱼQ, where Uⱼ = diag(uⱼ) runs over the orthonormalised columns of Z.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.estimators.estimate import Estimate
from probreg.estimators.variance.columns import whitening
from probreg.inference.covariances.covariance import Covariance
from probreg.numerics.arrays import Array, column_squares, weighted

SUMMED_CELLS = 2**24  # of the Gram matrices that one pass takes


def allowing_for_weights(covariance: Covariance, rows: Rows) -> Covariance:
    """Widen a calibrated covariance, if the weights were estimated."""
    if not (rows.recipe.log_variance and covariance.is_calibrated):
        return covariance
    factor = widening(covariance.estimate, rows)
    return replace(covariance, matrix=factor @ covariance.times(factor), allows_for_weights=True)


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
