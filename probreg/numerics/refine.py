"""Refinement of a least-squares solution to the accuracy that its float64 inputs allow.

With W an approximate inverse of R, the columns of Q = XW are nearly orthonormal. Q and the
residuals are formed in extended precision, so they carry no trace of X's condition number, and
plain normal equations in Q then correct both the coefficients and R.
"""

from typing import NamedTuple

import numpy as np

from probreg.numerics.arrays import Array, column_squares, weighted
from probreg.numerics.block import Block
from probreg.numerics.extended import product, two_sum
from probreg.numerics.factor import Scan, cholesky, inverse

MOST_STEPS = 4
SMALL_STEP = 1e-3  # of the residual sum of squares; a step that removes no more is the last


class Refined(NamedTuple):
    """A solution after refinement."""

    r: Array
    basis: Array  # the inverse of r
    coef: Array
    low: Array  # what float64 cannot hold of the coefficients
    products: Array  # of the residuals


def refine(scan: Scan, shift: Array, kept: Array, r: Array, basis: Array, coef: Array) -> Refined:
    rank, targets = coef.shape
    change = np.zeros((rank + targets, len(shift)))
    change[rank:, -targets:] = np.eye(targets)

    def summarise(block: Block, weights: Array | None) -> tuple[Array, Array]:
        shifted, lost = two_sum(block.dense, -shift[:, None])
        high, low = product(change, shifted)
        high, low = two_sum(high, low + change @ lost)
        weighted_high = weighted(high, weights)
        # Q'r cancels almost wholly, so it too needs the extra bits.
        gradient, rest = product(high[:rank], weighted_high[rank:].T)
        rest += low[:rank] @ weighted_high[rank:].T + weighted_high[:rank] @ low[rank:].T
        return weighted_high @ high.T, gradient + rest

    low = np.zeros_like(coef)
    for _ in range(MOST_STEPS):
        coef = coef + low
        change[:rank, kept] = basis.T
        change[rank:, kept] = -coef.T
        gram, gradient = scan(summarise, "raw")
        correction = cholesky(gram[:rank, :rank])
        assert correction is not None  # aliased columns are gone, so Q'Q is near I
        undo = inverse(correction)
        r = correction @ r
        basis = basis @ undo
        step = undo.T @ gradient
        low = basis @ step
        products = gram[rank:, rank:] - step.T @ step
        is_small = (column_squares(step) <= SMALL_STEP * products.diagonal()).all()
        if is_small or (coef + low == coef).all():
            break
    return Refined(r, basis, coef, low, products)
