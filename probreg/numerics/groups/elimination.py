"""The system (Z'WZ + G⁻¹)·b = Z'W·columns, solved by eliminating the largest grouping first.

G is the covariance of the effects over σ². An absorbed grouping's is infinite, so it adds nothing.
The first grouping's block is block-diagonal, so with F for its inverse and B for its coupling to
the rest, what remains is the Schur complement S = C + G⁻¹ - B'FB.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from probreg.numerics.arrays import Array, column_squares
from probreg.numerics.groups.coupling import Coupling
from probreg.numerics.groups.matrices import (
    Matrix,
    dense,
    entry_rows,
    rows_times,
    sandwiched,
)
from probreg.numerics.groups.sums import Crossproducts, Members, fitted_by

TABLE_CELLS = 2**24  # of F·B·S⁻¹, up to which it is kept in full


class Elimination(ABC):
    """The factorised system."""

    products: Crossproducts

    @property
    @abstractmethod
    def pivots(self) -> Array:
        """F, as terms × terms × levels."""

    @property
    @abstractmethod
    def inverse(self) -> Matrix:
        """S⁻¹, less border·border'."""

    @property
    def linked_inverse(self) -> Matrix:
        """The same, at least for pairs of effects that share a level of the first grouping."""
        return self.inverse

    @property
    def border(self) -> Array:
        """Columns whose outer product is the part of S⁻¹ that would fill in a sparse one."""
        return np.empty((self.products.rest_width, 0))

    @property
    @abstractmethod
    def log_det(self) -> float:
        """What eliminating the groups adds to the deviance."""

    @abstractmethod
    def solve(self, sums: Sequence[Array]) -> list[Array]:
        """Give the effects that fit some columns, from and as columns × terms × levels."""

    @cached_property
    def first_on_rest(self) -> Matrix:
        """F·B: the coefficients of the rest's columns, regressed on the first grouping's."""
        return rows_times(self.pivots, self.products.coupling)

    @cached_property
    def _first_inverse(self) -> Array:
        """The first grouping's diagonal blocks of the whole inverse, but for the border."""
        if not self.products.rest:
            return self.pivots
        coupling = Coupling(self.products.coupling, len(self.pivots))
        return self.pivots + sandwiched(self.pivots, coupling.through(self.linked_inverse))

    def level_inverse(self, position: int) -> Array:
        """Give any grouping's diagonal blocks of the whole inverse."""
        products = self.products
        if position == products.first:
            blocks = self._first_inverse
        else:
            span = products.rest[position]
            places = np.arange(span.start, span.stop).reshape(products.diagonal[position].shape[1:])
            blocks = np.array(
                [[self.inverse[rows, columns] for columns in places] for rows in places]
            )
        if self._border_effects:
            blocks = blocks + np.einsum("cil,cjl->ijl", *[self._border_effects[position]] * 2)
        return blocks

    def variances(self, members: Sequence[Members]) -> Array:
        """Give z'(Z'WZ + G⁻¹)⁻¹z for each row z. Times its weight, that is a leverage."""
        first = members[self.products.first]
        blocks = self._first_inverse.take(first.codes, axis=-1)
        if first.terms is None:
            variances = blocks[0, 0]
        else:
            variances = np.einsum("ijr,ir,jr->r", blocks, first.terms, first.terms)
        entries = [
            (place.start + columns, values)
            for j, place in self.products.rest.items()
            for columns, values in zip(members[j].columns, members[j].values, strict=True)
        ]
        for columns, values in entries:
            for rows, first_values in zip(first.columns, first.values, strict=True):
                variances -= 2 * first_values * values * self._cross_inverse(rows, columns)
            for others, other_values in entries:
                variances += other_values * values * self.linked_inverse[others, columns]
        if self._border_effects:
            variances += column_squares(fitted_by(members, self._border_effects))
        return variances

    @cached_property
    def _border_effects(self) -> list[Array]:
        """The border, carried back to the first grouping too."""
        products = self.products
        if not (products.rest and self.border.size):
            return []
        shape = products.diagonal[products.first].shape[1:]
        first = -(self.first_on_rest @ self.border).T.reshape(-1, *shape)
        return products.parted(first, self.border)

    @cached_property
    def _table(self) -> Array | None:
        height, width = self.first_on_rest.shape
        is_kept = isinstance(self.first_on_rest, np.ndarray) or height * width <= TABLE_CELLS
        return dense(self.first_on_rest @ self.linked_inverse) if is_kept else None

    def _cross_inverse(self, rows: Array, columns: Array) -> Array:
        """Give entries of F·B·S⁻¹."""
        if self._table is not None:
            return self._table[rows, columns]
        assert not isinstance(self.first_on_rest, np.ndarray)
        step = TABLE_CELLS // np.diff(self.first_on_rest.indptr).max() + 1
        parts = []
        for start in range(0, len(rows), step):
            chosen = self.first_on_rest[rows[start : start + step]]
            owners = entry_rows(chosen)
            entries = self.linked_inverse[chosen.indices, columns[start + owners]]
            parts.append(np.bincount(owners, chosen.data * entries, chosen.shape[0]))
        return np.concatenate(parts)
