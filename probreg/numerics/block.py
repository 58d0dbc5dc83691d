"""A block of rows of a design matrix, with dummy columns held as codes instead of zeros."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.numerics.arrays import BAND, Array, bands, column_squares, inner


@dataclass(frozen=True)
class Dummies:
    """The sparse columns of a block. Each slot gives every row one entry."""

    columns: Array  # slots × rows: the column that the entry stands in
    values: Array  # slots × rows
    dense_at: Array  # where the block's dense columns stand among all of them
    width: int

    @cached_property
    def matrix(self) -> "scipy.sparse.csr_array":
        slots, rows = self.columns.shape
        starts = np.arange(0, slots * rows + 1, slots, dtype=self.columns.dtype)
        entries = (self.values.T.ravel(), self.columns.T.ravel(), starts)
        return scipy.sparse.csr_array(entries, shape=(rows, self.width))


@dataclass(frozen=True)
class Block:
    """A matrix X. Arrays over its rows are stored transposed, so each column is contiguous."""

    dense: Array  # columns × rows
    dummies: Dummies | None = None

    @property
    def width(self) -> int:
        return len(self.dense) if self.dummies is None else self.dummies.width

    @property
    def height(self) -> int:
        return self.dense.shape[1]

    def resized(self, dense: Array) -> "Block":
        """Swap in dense columns that are these with some cut from, or added to, the end."""
        if self.dummies is None:
            return Block(dense)
        width = self.width + len(dense) - len(self.dense)
        dense_at = np.r_[self.dummies.dense_at, np.arange(self.width, width)][: len(dense)]
        return Block(dense, replace(self.dummies, dense_at=dense_at, width=width))

    def scaled(self, factors: Array | None) -> "Block":
        """Multiply each row by its factor."""
        if factors is None:
            return self
        dummies = self.dummies and replace(self.dummies, values=self.dummies.values * factors)
        return Block(self.dense * factors, dummies)

    def times(self, matrix: Array) -> Array:
        """Give (X·matrix)'."""
        if self.dummies is None:
            return matrix.T @ self.dense
        product = self.dummies.matrix @ matrix
        product += self.dense.T @ matrix[self.dummies.dense_at]
        return product.T

    def against(self, values: Array) -> Array:
        """Give X'·values', for values that run over the rows."""
        if self.dummies is None:
            return inner(self.dense, values)
        product = self.dummies.matrix.T @ values.T
        product[self.dummies.dense_at] = inner(self.dense, values)
        return product

    def gram(self) -> Array:
        """Give X'X."""
        if self.dummies is None:
            return inner(self.dense, self.dense)
        gram = (self.dummies.matrix.T @ self.dummies.matrix).toarray(order="C")
        cross = self.against(self.dense)
        gram[:, self.dummies.dense_at] = cross
        gram[self.dummies.dense_at] = cross.T
        return gram

    def weighted_gram(self, weights: Array) -> Array:
        """Give X'·diag(weights)·X, for weights of either sign."""
        if self.dummies is None:
            return inner(self.dense * weights, self.dense)
        floor = min(weights.min(), 0)
        return self.scaled(np.sqrt(weights - floor)).gram() + floor * self.gram()

    def quadratic(self, form: Array) -> Array:
        """Give x'·form·x for each row x, where the form is symmetric."""
        if self.dummies is None and self.width <= BAND:
            return np.einsum("ij,ij->j", form @ self.dense, self.dense)
        if self.dummies is None:  # the coefficients' directions make a triangle
            total = np.empty(self.height)
            for used, band in bands(self.dense):
                total[band] = np.einsum(
                    "ij,ij->j", form[used, used] @ self.dense[used, band], self.dense[used, band]
                )
            return total
        dense_at = self.dummies.dense_at
        all_columns, all_values = self.dummies.columns, self.dummies.values
        cross = (
            form[np.ix_(dense_at, dense_at)] @ self.dense
            + 2 * (self.dummies.matrix @ form[:, dense_at]).T
        )
        total = np.einsum("ij,ij->j", cross, self.dense)
        for columns, values in zip(all_columns, all_values, strict=True):
            total += values * (form[columns, all_columns] * all_values).sum(axis=0)
        return total

    def squares(self) -> Array:
        """Give x'x for each row x of a dense block."""
        return column_squares(self.dense)

    def least(self, by_column: Array, zeros: Array) -> Array:
        """Give each row's least value among the columns in which it differs from `zeros`."""
        dense_at = slice(None) if self.dummies is None else self.dummies.dense_at
        present = [np.where(self.dense != zeros[dense_at, None], by_column[dense_at, None], np.inf)]
        if self.dummies is not None:
            present.append(
                np.where(self.dummies.values != 0, by_column[self.dummies.columns], np.inf)
            )
        return np.vstack(present).min(axis=0, initial=by_column.max())

    def by_row(self) -> "Array | scipy.sparse.csr_array":
        """Give X as rows × columns, sparse if it has dummies."""
        if self.dummies is None:
            return self.dense.T
        dense_at = self.dummies.dense_at
        place = (np.ones(len(dense_at)), dense_at, np.arange(len(dense_at) + 1))
        placing = scipy.sparse.csr_array(place, shape=(len(dense_at), self.width))
        return self.dummies.matrix + scipy.sparse.csr_array(self.dense.T) @ placing
