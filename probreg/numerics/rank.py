"""Which columns are combinations of earlier ones, whatever their units and origin."""

import numpy as np
from scipy.linalg import lapack, solve_triangular

from probreg.numerics.arrays import EPSILON, Array, column_squares

ARITHMETIC = 256 * EPSILON  # the factorisation's own error, relative to a shifted column
PLAINLY_NEW = 1e-2  # a column that keeps this share of its length needs no closer look
SUSPECT = 1e-11  # one that keeps only this share is probably aliased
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
    rounding = ARITHMETIC * lengths + EPSILON * raw_lengths + inherited
    floor = rounding + precision * raw_lengths
    kept = np.arange(len(lengths))
    position = 0
    while position < len(kept):
        column = kept[position]
        left = abs(r[position, position]) - floor[column]
        if position and 0 < left < PLAINLY_NEW * lengths[column]:
            combination = solve_triangular(
                r[:position, :position], r[:position, position], check_finite=False
            )
            left -= np.abs(combination) @ rounding[kept[:position]]
        if left > 0:
            position += 1
            continue
        # Later pivots may be small only because of this one, so they are tried without it.
        is_small = np.abs(r.diagonal()[: len(kept)]) <= (floor + SUSPECT * lengths)[kept]
        suspects = np.r_[position, position + 1 + np.flatnonzero(is_small[position + 1 :])]
        moved = _moved_last(r, suspects)
        is_aliased = _residuals(moved, suspects, rounding[kept]) <= floor[kept[suspects]]
        is_aliased[0] = True
        aliased = suspects[is_aliased]
        if not is_aliased.all():
            moved = _moved_last(r, aliased)
        r = moved[: -len(aliased), : -len(aliased)]
        kept = np.delete(kept, aliased)
    return r, kept


def _moved_last(r: Array, columns: Array) -> Array:
    """Give the factor with some columns moved to the end. Only their rows need eliminating."""
    others = np.delete(np.arange(len(r)), columns)
    reordered = r.take(np.r_[others, columns], axis=1)
    triangle = np.zeros(r.shape, order="F")
    triangle[: len(others)] = reordered[others]
    return lapack.dtpqrt(0, min(len(r), 32), triangle, reordered[columns], overwrite_a=True)[0]


def _residuals(moved: Array, columns: Array, rounding: Array) -> Array:
    """Give what the unmoved columns before it leave of each moved one, less their rounding."""
    rounding = np.delete(rounding, columns)
    rank = len(rounding)
    is_earlier = np.arange(len(moved))[:, None] < columns - np.arange(len(columns))
    last = moved[:, -len(columns) :]
    left = np.sqrt(column_squares(last * ~is_earlier))
    if not rank:
        return left
    earlier = (last * is_earlier)[:rank]
    return left - rounding @ np.abs(
        solve_triangular(moved[:rank, :rank], earlier, check_finite=False)
    )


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
