"""A solved least-squares problem, and what follows from it without the rows.

Columns are shifted towards zero mean where the design holds a constant: S = X - 1·shift'.
With R the factor of the weighted S, the columns of S·R⁻¹ are orthonormal under the weights.
Inference works in those *whitened* coordinates, where nothing is ill-conditioned, and maps
back to the user's coefficients last.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from probreg.core.arrays import Array, column_squares
from probreg.core.block import Block

WIDE = 300  # columns; past this, passes keep dummies sparse whatever the conditioning


@dataclass(frozen=True, eq=False)
class Solution:
    """Least squares of m responses on k columns, of which `rank` are kept."""

    method: str
    kept: Array  # positions of the columns that are not aliased
    r: Array  # rank × k: each shifted column in whitened coordinates
    basis: Array  # k × rank: the inverse of r, with rows of zeros for aliased columns
    coef: Array  # k × m, for the shifted columns and responses
    params: Array  # k × m, for the user's columns and responses; zero where aliased
    products: Array  # m × m: weighted sums of products of the residuals
    shift: Array  # k + m
    constant: Array  # k: the combination of columns that is 1 by construction, or zeros
    ones: Array  # the column of ones, projected into whitened coordinates
    has_constant: bool  # whether the columns span the ones, by construction or not
    weight: float  # the sum of the weights
    means: Array  # k + m weighted means of the shifted columns and responses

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
        return self.basis - self.constant[:, None] * (self.shift[: self.width] @ self.basis)

    @cached_property
    def fitted(self) -> Array:
        """The shifted fitted values in whitened coordinates, rank × m."""
        return self.r @ self.coef

    @property
    def mean_response(self) -> float:
        """The weighted mean of the last response, in the user's units."""
        return self.shift[-1] + self.means[-1]

    def slope_basis(self) -> Array:
        """Give an orthonormal basis of the whitened directions other than the constant."""
        return linalg.qr(self.ones[:, None])[0][:, 1:] if self.has_constant else np.eye(self.rank)

    def centred(self, vectors: Array) -> Array:
        """Take the constant out of whitened vectors, if the model has one."""
        if not self.has_constant:
            return vectors
        return vectors - np.outer(self.ones, self.ones @ vectors / (self.ones @ self.ones))

    @cached_property
    def sds(self) -> Array:
        """The weighted population sd of each column, then of each response."""
        squares = column_squares(self.centred(np.hstack([self.r, self.fitted])))
        squares[self.width :] += self.products.diagonal()
        variances = squares / self.weight - (0 if self.has_constant else self.means**2)
        return np.sqrt(np.maximum(variances, 0))

    @cached_property
    def condition_number(self) -> float:
        """That of the kept columns, centred if the model has a constant, at unit length."""
        columns = self.r[:, self.kept]
        centred = self.centred(columns)
        lengths = np.sqrt(column_squares(centred))
        varying = lengths > 1e-12 * np.sqrt(column_squares(columns))
        if not (rank := self.rank - self.has_constant):
            return 1.0
        values = np.linalg.svd(centred[:, varying] / lengths[varying], compute_uv=False)
        return float(values[0] / values[rank - 1])

    @cached_property
    def null_space(self) -> Array:
        """For each aliased column, the combination of shifted columns that is zero in the data."""
        null = -self.basis @ self.r[:, self.aliased]
        null[self.aliased, np.arange(len(self.aliased))] = 1
        return null

    def departs(self, x: Block, size: Array | float = 1.0) -> Array:
        """Tell, as aliased columns × shifted rows, which rows break that column's dependency.

        `size` is the scale of each row against that of the fitted ones.
        """
        noise = 1e-7 * self.typical + 1e-14 * np.abs(self.shift[: self.width])
        return np.abs(x.times(self.null_space)) > (noise @ np.abs(self.null_space))[:, None] * size

    def means_of(self, x: Block, coef: Array) -> Array:
        """Give the mean response of shifted rows, or NaN where the data cannot estimate it."""
        means = x.times(coef) + self.shift[-1]
        return np.where(self.departs(x).any(axis=0), np.nan, means) if len(self.aliased) else means

    @cached_property
    def typical(self) -> Array:
        """The root mean square of each shifted column."""
        return np.sqrt(column_squares(self.r) / self.weight)

    def response(self, index: int) -> "Solution":
        """Narrow to one response."""
        one, own = [index], np.r_[: self.width, self.width + index]
        return replace(
            self,
            coef=self.coef[:, one],
            params=self.params[:, one],
            products=self.products[np.ix_(one, one)],
            shift=self.shift[own],
            means=self.means[own],
        )


@dataclass(frozen=True, eq=False)
class Whitener:
    """Works on blocks as if they were whitened.

    Dense rows are whitened first, which is the accurate way. That would fill in the zeros of
    dummies, so with those the sums are taken on the rows as they are, and whitened afterwards.
    """

    basis: Array
    late: bool

    @classmethod
    def of(cls, solution: Solution, sparse: bool) -> "Whitener":
        late = sparse and (solution.width > WIDE or solution.condition_number < 1e3)
        return cls(solution.basis, late)

    @cached_property
    def _metric(self) -> Array:
        return self.basis @ self.basis.T

    def rows(self, x: Block) -> Block:
        return x if self.late else Block(x.times(self.basis))

    def squares(self, rows: Block) -> Array:
        """Give the squared whitened length of each row."""
        return rows.quadratic(self._metric) if self.late else rows.squares()

    def lift(self, vectors: Array) -> Array:
        """Turn whitened vectors into ones that multiply `rows`."""
        return self.basis @ vectors if self.late else vectors

    def lower(self, sums: Array) -> Array:
        """Whiten sums of `rows`."""
        return self.basis.T @ sums if self.late else sums

    def lower_gram(self, gram: Array) -> Array:
        return self.lower(self.lower(gram).T)
