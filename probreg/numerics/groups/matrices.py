"""Stacks of small matrices, one for each level, and matrices that may be dense or sparse."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import scipy  # which loads a submodule on first use
from scipy.linalg import lapack

from probreg.numerics.arrays import Array

Matrix: TypeAlias = "Array | scipy.sparse.csr_array"
ALWAYS_DENSE = 200  # rows of a square matrix; so few are quicker without the sparse bookkeeping


def inverted(stack: Array) -> tuple[Array, float]:
    """Invert positive definite terms × terms × levels, and sum their log-determinants.

    LAPACK would take a call for each level. Gauss-Jordan sweeps take one step for each term.
    """
    stack = stack.copy()
    log_det = 0.0
    for term in range(len(stack)):
        log_det += np.log(stack[term, term]).sum()
        reciprocal = 1 / stack[term, term]
        column = stack[:, term].copy()
        column[term] = 0
        stack[:, term] = 0
        stack[term, term] = 1
        stack[term] *= reciprocal
        stack -= column[:, None] * stack[term]
    return stack, float(log_det)


def transformed(stack: Array, change: Array) -> Array:
    """Give change'·block·change for each block."""
    kronecker = (change[:, None, :, None] * change[:, None]).reshape(change.size, -1)
    return (kronecker.T @ stack.reshape(change.size, -1)).reshape(stack.shape)


def sandwiched(outer: Array, inner: Array) -> Array:
    """Give outer·inner·outer' for each level."""
    return np.einsum("ikl,jkl->ijl", np.einsum("ijl,jkl->ikl", outer, inner), outer)


def each_times(stack: Array, values: Array) -> Array:
    """Multiply columns × terms × levels by each level's block."""
    if len(stack) == 1:
        return values * stack[0]
    return np.einsum("ijl,cjl->cil", stack, values)


def all_times(matrix: Array, values: Array) -> Array:
    """Multiply columns × terms × levels by one matrix."""
    return values * matrix[0] if len(matrix) == 1 else matrix @ values


def block_diagonal(stack: Array) -> "scipy.sparse.csr_array":
    terms, _, levels = stack.shape
    columns = np.tile(np.arange(terms * levels).reshape(terms, levels).T.ravel(), terms)
    starts = np.arange(0, stack.size + 1, terms)
    return scipy.sparse.csr_array((stack.transpose(0, 2, 1).ravel(), columns, starts))


def rows_times(stack: Array, matrix: Matrix) -> Matrix:
    """Multiply each level's rows of a matrix by its block."""
    if not isinstance(matrix, np.ndarray):
        return block_diagonal(stack) @ matrix
    stacked = matrix.reshape(*stack.shape[1:], -1)
    return np.einsum("ijl,jlc->ilc", stack, stacked).reshape(matrix.shape)


def dense(matrix: Matrix) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def assembled(blocks: Sequence[Sequence[Matrix]]) -> Matrix:
    """Join blocks into one matrix, which is dense if they all are."""
    if len(blocks) == len(blocks[0]) == 1:
        return blocks[0][0]
    if all(isinstance(block, np.ndarray) for row in blocks for block in row):
        return np.block([list(row) for row in blocks])
    return scipy.sparse.block_array(
        [list(map(scipy.sparse.csr_array, row)) for row in blocks], format="csr"
    )


def row_dots(left: Matrix, right: Matrix) -> Array:
    if isinstance(left, np.ndarray):
        return np.einsum("ij,ij->i", left, dense(right))
    if not isinstance(right, np.ndarray):
        return left.multiply(right).sum(axis=1)
    rows = entry_rows(left)
    return np.bincount(rows, left.data * right[rows, left.indices], left.shape[0])


def level_dots(left: Matrix, right: Matrix, terms: int) -> Array:
    """Give the diagonal blocks of left·right', as terms × terms × levels."""
    lefts, rights = by_term(left, terms), by_term(right, terms)
    return np.array([[row_dots(first, second) for second in rights] for first in lefts])


def by_term(matrix: Matrix, terms: int) -> list[Matrix]:
    if terms == 1:
        return [matrix]
    levels = matrix.shape[0] // terms
    return [matrix[term * levels : (term + 1) * levels] for term in range(terms)]


def entry_rows(matrix: "scipy.sparse.csr_array") -> Array:
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def symmetric_inverse(r: Array) -> Array:
    """Give the inverse of r'r, for an r with zeros below its diagonal."""
    upper = lapack.dpotri(r)[0] if len(r) else r  # LAPACK prints a complaint of an empty one
    both = upper + upper.T
    np.fill_diagonal(both, upper.diagonal())
    return both
