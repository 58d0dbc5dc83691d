"""What a mixed fit's robust errors allow for beyond its model's own.

A posterior adds that to the coefficients' likelihood as normal noise. It is then no more certain
than either, and needs no more clusters than the fit does.
"""

import numpy as np

from probreg.inference.contrasts import Contrasts
from probreg.inference.covariances.covariance import Covariance, classical
from probreg.numerics.arrays import Array
from probreg.numerics.distributions import t_critical
from probreg.numerics.factor import Triangle

MATCHED_ALPHA = 0.05


def excess_of(covariance: Covariance) -> Array:
    """Give a root of the noise's covariance, in whitened coordinates.

    It widens each principal axis, and then each coefficient, to the fit's own 95% interval. The
    model gets no credit for its own t's tails, since priors on the sds can thin those.
    """
    estimate = covariance.estimate
    coordinates = estimate.coordinates
    values, vectors = np.linalg.eigh(covariance.times(np.eye(estimate.rank)))
    axes = Contrasts.of_subspace(
        vectors, np.zeros(len(values)), coordinates.kept, coordinates.width
    )
    wanted = _as_normal(values, covariance.degrees.of(axes))
    lacking = wanted - estimate.scale
    root = vectors[:, lacking > 0] * np.sqrt(lacking[lacking > 0])

    wanted = _as_normal(covariance.standard_errors**2, covariance.df)
    lacking = wanted - classical(estimate).standard_errors ** 2
    for column in coordinates.kept:
        direction = coordinates.loadings[column]
        if (short := lacking[column] - np.square(direction @ root).sum()) > 0:
            root = np.c_[root, direction * np.sqrt(short) / (direction @ direction)]
    return Triangle.of(root.T).r.T if root.size else root


def _as_normal(variances: Array, df: Array | float) -> Array:
    """Give the variance of the normal that has the same interval as a t."""
    widening = t_critical(MATCHED_ALPHA, np.maximum(df, 1)) / t_critical(MATCHED_ALPHA, np.inf)
    return variances * np.square(widening)
