"""Conjugate gradients for several right-hand sides, and when a sparse factor should help them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.numerics.arrays import Array

Operator = Callable[[Array], Array]  # on effects × columns
MOST_FACTOR_WORK = 1e11  # multiplications, as the matrix's envelope bounds them


class Iterate(NamedTuple):
    """Where the steps ended."""

    solution: Array
    is_converged: bool


def conjugate_gradients(
    matrix: Operator, preconditioner: Operator, sums: Array, start: Array, goal: Array, steps: int
) -> Iterate:
    """Step until each column's residual r has r'·preconditioner(r) within its goal.

    The matrix may be singular, if the sums lie in its range.
    """
    solution = start.copy()
    residual = sums - matrix(start) if start.any() else sums.copy()
    direction = preconditioner(residual)
    rho = _dots(residual, direction)
    for _ in range(steps):
        if not (is_unconverged := rho > goal).any():
            break
        image = matrix(direction)
        curvature = _dots(direction, image)
        length = np.divide(
            rho, curvature, out=np.zeros_like(rho), where=is_unconverged & (curvature > 0)
        )
        solution += length * direction
        residual -= length * image
        preconditioned = preconditioner(residual)
        previous = rho
        rho = _dots(residual, preconditioned)
        beta = np.divide(rho, previous, out=np.zeros_like(rho), where=length > 0)
        direction = preconditioned + beta * direction
    return Iterate(solution, bool((rho <= goal).all()))


def sparse_solver(matrix: "scipy.sparse.csr_array") -> Operator | None:
    """Factorise a positive definite matrix, unless its factor may fill in too far.

    Those on which conjugate gradients crawl, long chains of neighbours, fill in least.
    """
    order = scipy.sparse.csgraph.reverse_cuthill_mckee(matrix, symmetric_mode=True)
    places = np.argsort(order)
    widths = places - np.minimum.reduceat(places[matrix.indices], matrix.indptr[:-1])
    if np.square(widths, dtype=float).sum() > MOST_FACTOR_WORK:
        return None
    options = {"SymmetricMode": True}
    return scipy.sparse.linalg.splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0, options=options).solve


def _dots(left: Array, right: Array) -> Array:
    return np.einsum("ij,ij->j", left, right)
