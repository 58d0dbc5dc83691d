"""Whitened coordinates: a design's columns made orthonormal, and what they can estimate.

Columns are shifted towards zero mean where the design holds a constant: S = X - 1·shift'.
With R the factor of the weighted S, the columns of S·R⁻¹ are orthonormal under the weights, so
there the bread of every sandwich is the identity. Inference works in those coordinates, where
nothing is ill-conditioned, and maps back to the user's coefficients last.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.numerics.arrays import FILLED, Array, column_squares, symmetric_product
from probreg.numerics.block import Block

WIDE = 300  # columns; past this, passes keep dummies sparse whatever the conditioning
WELL_CONDITIONED = 1e3  # a condition number; whitening after summing loses its square


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The map between k columns, of which `rank` are kept, and whitened coordinates."""

    kept: Array  # positions of the columns that are not aliased
    r: Array  # rank × k: each shifted column in whitened coordinates
    basis: Array  # k × rank: the inverse of r, with rows of zeros for aliased columns
    shift: Array  # k
    constant: Array  # k: the combination of columns that is 1 by construction, or zeros
    ones: Array  # the column of ones, projected into whitened coordinates
    has_constant: bool  # whether the columns span the ones, by construction or not
    weight: float  # the sum of the weights
    means: Array  # k weighted means of the shifted columns

    @classmethod
    def identity(cls, rank: int) -> "Coordinates":
        """Take columns that are orthonormal already."""
        zeros = np.zeros(rank)
        return cls(
            np.arange(rank), np.eye(rank), np.eye(rank), zeros, zeros, zeros, False, 1, zeros
        )

    @property
    def rank(self) -> int:
        return len(self.kept)

    @property
    def width(self) -> int:
        return len(self.basis)

    @cached_property
    def aliased(self) -> Array:
        return np.delete(np.arange(self.width), self.kept)

    @cached_property
    def loadings(self) -> Array:
        """The k × rank map from whitened coordinates to the user's coefficients."""
        return self.unshifted(self.basis)

    def unshifted(self, coefs: Array) -> Array:
        """Turn columns of coefficients of the shifted columns into those of the user's."""
        return coefs - self.constant[:, None] * (self.shift @ coefs)

    def blanked(self, by_column: Array) -> Array:
        """Copy values that run over the columns, with NaN for the aliased ones."""
        values = np.array(by_column, dtype=float)
        if self.rank < self.width:
            values[self.aliased] = np.nan
        return values

    def slope_basis(self) -> Array:
        """Give an orthonormal basis of the whitened directions other than the constant."""
        if not self.has_constant:
            return np.eye(self.rank)
        mirror = self.ones / np.linalg.norm(self.ones)  # Householder's, from it to the first axis
        mirror[0] += np.copysign(1, mirror[0])
        basis = np.outer(mirror, -mirror[1:] / abs(mirror[0]))
        basis[np.arange(1, self.rank), np.arange(self.rank - 1)] += 1
        return basis

    def centred(self, vectors: Array) -> Array:
        """Take the constant out of whitened vectors, if the model has one."""
        if not self.has_constant:
            return vectors
        shares = self.ones @ vectors / (self.ones @ self.ones)
        return vectors - np.multiply.outer(self.ones, shares)

    def sd_of(self, squares: Array | float, mean: Array | float) -> Array:
        """Give the weighted population sd, from the squared length of a `centred` column."""
        variance = squares / self.weight - (0 if self.has_constant else mean**2)
        return np.sqrt(np.maximum(variance, 0))

    @cached_property
    def sds(self) -> Array:
        return self.sd_of(column_squares(self.centred(self.r)), self.means)

    @cached_property
    def typical(self) -> Array:
        """The root mean square of each shifted column."""
        return np.sqrt(column_squares(self.r) / self.weight)

    @cached_property
    def condition_number(self) -> float:
        """That of the kept columns, centred if the model has a constant, at unit length."""
        columns = self.r if self.rank == self.width else self.r[:, self.kept]
        centred = self.centred(columns)
        lengths = np.sqrt(column_squares(centred))
        varying = lengths > 1e-12 * np.sqrt(column_squares(columns))
        if not (rank := self.rank - self.has_constant):
            return 1.0
        if rank <= WIDE:
            values = np.linalg.svd(centred[:, varying] / lengths[varying], compute_uv=False)
            return float(values[0] / values[rank - 1])
        scales = np.divide(1, lengths, out=np.zeros(self.rank), where=varying)
        largest = _norm(centred, scales, without=np.zeros(self.rank))
        return largest * self._norm_of_inverse(lengths * varying)

    def _norm_of_inverse(self, lengths: Array) -> float:
        """Give that of the pseudo-inverse of the centred columns, over their `lengths`."""
        basis = self.basis if self.rank == self.width else self.basis[self.kept]
        null = lengths * (basis @ self.ones) * self.has_constant
        size = np.linalg.norm(null)
        is_combination = size > 1e-8 * np.linalg.norm(self.ones)  # and not one constant column
        return _norm(basis.T, lengths, without=null / size if is_combination else 0 * null)

    @cached_property
    def null_space(self) -> Array:
        """For each aliased column, the combination of shifted columns that is zero in the data."""
        null = -self.basis @ self.r[:, self.aliased]
        null[self.aliased, np.arange(len(self.aliased))] = 1
        return null


def _norm(matrix: Array, scales: Array, without: Array) -> float:
    """Give the largest singular value of scaled columns, off one direction, to about 3 digits."""

    def squared(x: Array) -> Array:
        x = scales * (matrix @ (scales * (x - without * (without @ x))) @ matrix)
        return x - without * (without @ x)

    operator = scipy.sparse.linalg.LinearOperator((len(scales),) * 2, squared, dtype=float)
    start = np.sin(np.arange(1.0, len(scales) + 1) ** 2)
    [value] = scipy.sparse.linalg.eigsh(
        operator, 1, v0=start, ncv=12, tol=3e-3, return_eigenvectors=False
    )
    return float(np.sqrt(value))


@dataclass(frozen=True, eq=False)
class Whitener:
    """Works on blocks as if they were whitened.

    Dense rows are whitened first, which is the accurate way. That would fill in the zeros of
    dummies, so with those the sums are taken on the rows as they are, and whitened afterwards.
    """

    basis: Array
    is_deferred: bool  # whether the sums are whitened, and not the rows

    @classmethod
    def of(cls, coordinates: Coordinates, sparse: bool) -> "Whitener":
        is_deferred = sparse and (
            coordinates.width > WIDE or coordinates.condition_number < WELL_CONDITIONED
        )
        return cls(coordinates.basis, is_deferred)

    @cached_property
    def metric(self) -> Array:
        return symmetric_product(self.basis.T, self.basis.T)

    def rows(self, x: Block) -> Block:
        return x if self.is_deferred else Block(x.times(self.basis))

    def squares(self, rows: Block) -> Array:
        """Give the squared whitened length of each row."""
        return rows.quadratic(self.metric) if self.is_deferred else rows.squares()

    def dense(self, rows: Block) -> Array:
        """Give the whitened rows in full, as rank × rows."""
        return rows.times(self.basis) if self.is_deferred else rows.dense

    def for_rows(self, vectors: Array) -> Array:
        """Turn whitened vectors into ones that multiply `rows`."""
        return self.basis @ vectors if self.is_deferred else vectors

    def whitened_sums(self, sums: Array) -> Array:
        """Whiten sums of `rows`."""
        return self.basis.T @ sums if self.is_deferred else sums

    def whitened_gram(self, gram: Array) -> Array:
        """Whiten the Gram matrix of `rows`."""
        if not self.is_deferred:
            return gram
        is_sparse = len(gram) > WIDE and np.count_nonzero(gram) < FILLED * gram.size
        half = (scipy.sparse.csr_array(gram) if is_sparse else gram) @ self.basis
        return symmetric_product(self.basis, half)
