"""Which columns are combinations of earlier ones, whatever their units and origin."""

import numpy as np
from scipy.linalg import lapack, qr_delete, solve_triangular

from probreg.numerics.arrays import EPSILON, Array
from probreg.numerics.factor import Triangle

ARITHMETIC = 256 * EPSILON  # the factorisation's own error, relative to a shifted column
PLAINLY_NEW = 1e-2  # a column that keeps this share of its length needs no closer look
REDUNDANT = 1e-11  # an auxiliary column that keeps this share of its squared length adds nothing


def drop_aliased(
    r: Array, lengths: Array, raw_lengths: Array, precision: Array, inherited: Array | float = 0.0
) -> tuple[Array, Array]:
    """Remove each design column that earlier ones explain up to rounding.

    What is left of a column is compared with the rounding that its combination could carry:
    that of the stored values, which scales with their raw length, and that of the arithmetic,
    which scales with their shifted length. `precision` is that in which each was stored,
    and `inherited` the length of any error that it came with.

    Returns the factor without those columns, and the positions of the design columns kept.
    """
    noise = ARITHMETIC * lengths + EPSILON * raw_lengths + inherited
    floor = noise + precision * raw_lengths
    kept = np.flatnonzero(lengths > floor)
    if len(kept) < len(lengths):
        r = Triangle.of(r[:, np.r_[kept, len(lengths) : len(r)]]).r
    position = 0
    while position < len(kept):
        column = kept[position]
        left = abs(r[position, position]) - floor[column]
        if position and 0 < left < PLAINLY_NEW * lengths[column]:
            combination = solve_triangular(
                r[:position, :position], r[:position, position], check_finite=False
            )
            left -= np.abs(combination) @ noise[kept[:position]]
        if left > 0:
            position += 1
        else:
            r = qr_delete(np.eye(len(r)), r, position, which="col", check_finite=False)[1][:-1]
            kept = np.delete(kept, position)
    return r, kept


def explained(gram: Array, cross: Array, scale: Array | None = None) -> tuple[float, int]:
    """Give the sum of squares that some columns explain in a target, and their rank.

    This is for auxiliary regressions, whose columns are standardised and often redundant.
    `scale` is the squared length against which a column counts as nothing.
    """
    if not len(gram):
        return 0.0, 0
    lengths = np.sqrt(np.maximum(gram.diagonal() if scale is None else scale, 1e-300))
    scaled = gram / np.outer(lengths, lengths)
    if scaled.diagonal().max() <= REDUNDANT:  # LAPACK takes the first pivot on trust
        return 0.0, 0
    r, order, rank, _ = lapack.dpstrf(scaled, tol=REDUNDANT)
    along = solve_triangular(r[:rank, :rank], (cross / lengths)[order[:rank] - 1], trans="T")
    return float(along @ along), rank
