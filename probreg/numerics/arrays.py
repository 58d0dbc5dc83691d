"""The array type, and the few operations on optional weights that every pass needs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
EPSILON = float(np.finfo(np.float64).eps)
FILLED = 0.05  # the share of cells that are not zero, from which dense products are quicker
BAND = 256  # columns
NARROW = 6  # columns; for so few, BLAS's general product is quicker than its symmetric one


def weighted(values: Array, weights: Array | None) -> Array:
    """Multiply the last axis by the weights. None stands for all ones, and costs nothing."""
    return values if weights is None else values * weights


def root(weights: Array | None) -> Array | None:
    return None if weights is None else np.sqrt(weights)


def inner(left: Array, right: Array) -> Array:
    """Give left·right', which sums over the rows.

    The operator @ keeps Python's lock if its result has up to 500 cells, however long the sum, so
    threads would take turns. `dot` lets go of it.
    """
    if left is right and left.ndim == 2 and len(left) <= NARROW:
        right = right.copy()
    return np.dot(left, right.T)


def bands(matrix: Array) -> Iterator[tuple[slice, slice]]:
    """Cut the columns into bands, each with the rows that it fills: in a triangle, half."""
    for start in range(0, matrix.shape[1], BAND):
        columns = slice(start, start + BAND)
        used = np.flatnonzero(matrix[:, columns].any(axis=1))
        yield slice(used[0], used[-1] + 1) if len(used) else slice(0), columns


def symmetric_product(left: Array, right: Array) -> Array:
    """Give left'·right where that is symmetric, from one half of it."""
    product = np.empty((left.shape[1],) * 2)
    for rows, band in bands(left):
        part = left[rows, band].T @ right[rows, band.start :]
        corner = part[:, : len(part)]
        corner[:] = (corner + corner.T) / 2
        product[band, band.start :] = part
        product[band.start :, band] = part.T
    return product


def weighted_sum(values: Array, weights: Array | None) -> Array:
    """Sum over the last axis."""
    return values.sum(axis=-1) if weights is None else inner(values, weights)


def column_squares(matrix: Array) -> Array:
    """Sum the squares down each column, with no temporary."""
    return np.einsum("...ij,...ij->...j", matrix, matrix)


def row_squares(matrix: Array) -> Array:
    return np.einsum("...ij,...ij->...i", matrix, matrix)


def commonest(counts: Array, most: int) -> Array:
    """Give the positions of the largest counts, largest first. Ties keep their order."""
    return np.argsort(-counts, kind="stable")[:most]


def quantiles(values: Array, counts: Array | None, probabilities: Array) -> Array:
    """Give NumPy's default quantiles of the values, each repeated `counts` times."""
    if counts is None:
        return np.quantile(values, probabilities)
    order = np.argsort(values)
    ends = np.cumsum(counts[order])
    position = probabilities * (ends[-1] - 1)
    low, high = (
        values[order[np.searchsorted(ends, rank(position), side="right")]]
        for rank in (np.floor, np.ceil)
    )
    return low + (high - low) * (position % 1)


def or_ones(weights: Array | None, size: int) -> Array:
    return np.ones(size) if weights is None else weights.astype(float)
