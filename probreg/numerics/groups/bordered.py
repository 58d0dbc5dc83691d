"""The Schur complement of random groupings, and its inverse.

Nested groupings leave it block-diagonal, and crossed ones dense. Small groupings beside nested
ones, as years are beside pupils in schools, only add a dense border to those blocks.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.numerics.arrays import Array
from probreg.numerics.factor import cholesky, inverse
from probreg.numerics.groups.matrices import Matrix, dense, symmetric_inverse

FILLED = 0.1  # the share of the inverse that must be stored, from which all of it is
WIDEST_BORDER = 200


class Fill(NamedTuple):
    """How far eliminating the first grouping fills in the rest."""

    largest: int  # of the diagonal blocks
    is_dense: bool
    border: int = 0

    @classmethod
    def of(cls, graph: "scipy.sparse.csr_array", widths: Sequence[int]) -> "Fill":
        """Take the links among all the effects, which end in groupings of these widths."""
        width = sum(widths)
        costs = {}
        for border in np.cumsum([0, *widths[:0:-1]]).tolist():
            if border <= WIDEST_BORDER:
                inner = slice(graph.shape[0] - border)
                sizes = np.bincount(_connected_sets(graph[inner, inner])[border - width :])
                costs[cls(int(sizes.max()), False, border)] = (
                    np.square(sizes).sum() + width * border
                )
        best = min(costs, key=costs.__getitem__)
        return cls(width, True) if costs[best] > FILLED * width**2 else best


class BorderedInverse(NamedTuple):
    """The matrix + border·border', with the log-determinant of its inverse."""

    matrix: Matrix  # zero in the border's own rows and columns
    border: Array
    log_det: float

    @classmethod
    def of_identity_plus(cls, matrix: Matrix, border: int) -> "BorderedInverse":
        if not border:
            blocks, log_det = _inverse_by_blocks(matrix)
            return cls(blocks, np.empty((matrix.shape[0], 0)), log_det)
        blocks, log_det = _inverse_by_blocks(matrix[:-border, :-border])
        edge = dense(matrix[:, -border:])
        slopes = blocks @ edge[:-border]
        r = np.linalg.cholesky(np.eye(border) + edge[-border:] - edge[:-border].T @ slopes).T
        padded = scipy.sparse.block_diag([blocks, scipy.sparse.csr_array((border, border))], "csr")
        columns = np.vstack([-slopes, np.eye(border)]) @ inverse(r)
        return cls(padded, columns, log_det + 2 * np.log(r.diagonal()).sum())

    def times(self, columns: Array) -> Array:
        return self.matrix @ columns + self.border @ (self.border.T @ columns)

    def correlated(self, normals: Array) -> Array:
        """Give standard normal columns this covariance."""
        if isinstance(self.matrix, np.ndarray):
            return np.linalg.cholesky(self.matrix) @ normals
        inner = len(normals) - self.border.shape[1]
        # Without pivoting, a positive definite matrix is L·diag(U)·L'.
        blocks = self.matrix[:inner, :inner].tocsc()
        factor = scipy.sparse.linalg.splu(blocks, "NATURAL", 0, options={"SymmetricMode": True})
        scaled = np.sqrt(factor.U.diagonal())[:, None] * normals[:inner]
        columns = self.border @ normals[inner:]
        columns[:inner] += (factor.L @ scaled)[factor.perm_r]
        return columns


def _connected_sets(matrix: Matrix) -> Array:
    """Label a square matrix's rows by the diagonal block that they could be sorted into."""
    return scipy.sparse.csgraph.connected_components(matrix, directed=False)[1]


def _inverse_by_blocks(matrix: Matrix) -> tuple[Matrix, float]:
    """Invert I + matrix, block by block if it is sparse, and give its log-determinant."""
    if isinstance(matrix, np.ndarray):
        if (r := cholesky(matrix + np.eye(len(matrix)))) is None:
            raise np.linalg.LinAlgError
        return symmetric_inverse(r), float(2 * np.log(r.diagonal()).sum())
    labels = _connected_sets(matrix)
    sizes = np.bincount(labels)
    order = np.argsort(labels, kind="stable")
    starts = np.cumsum(sizes) - sizes
    entries = []
    log_det = 0.0
    for size in np.unique(sizes):
        members = order[starts[sizes == size, None] + np.arange(size)]
        rows = np.repeat(members, size, axis=1).ravel()
        columns = np.tile(members, size).ravel()
        blocks = matrix[rows, columns].reshape(-1, size, size) + np.eye(size)
        log_det += 2 * np.log(np.linalg.cholesky(blocks).diagonal(axis1=1, axis2=2)).sum()
        entries.append((np.linalg.inv(blocks).ravel(), rows, columns))
    values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    return scipy.sparse.csr_array((values, (rows, columns))), float(log_det)
