"""Products of the first grouping's coupling B with itself, level by level."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.numerics.arrays import Array
from probreg.numerics.groups.matrices import Matrix, by_term, entry_rows, level_dots, rows_times

MOST_PAIRS = 2**24
SHARE_CELLS = 2**24  # of B·middle, that are in memory at once


@dataclass(frozen=True, eq=False)
class Coupling:
    """B, whose rows are the first grouping's effects.

    Where a likelihood asks for these products many times, the pairs of entries that share a level
    are listed once. Each product is then one pass over that list.
    """

    matrix: Matrix
    terms: int
    lists_pairs: bool = False

    def weighted(self, blocks: Array) -> Matrix:
        """Give B'·blocks·B."""
        if self._pairs is None:
            return self.matrix.T @ rows_times(blocks, self.matrix)
        return (blocks.ravel() @ self._pairs).reshape(self.matrix.shape[1], -1)

    def through(self, middle: Matrix) -> Array:
        """Give the diagonal blocks of B·middle·B'."""
        terms = self.terms
        if not isinstance(middle, np.ndarray):
            return level_dots(self.matrix, self.matrix @ middle, terms)
        if self._pairs is not None:
            return (self._pairs @ middle.ravel()).reshape(terms, terms, -1)
        places = np.arange(self.matrix.shape[0]).reshape(terms, -1)
        count = min(places.size * len(middle) // SHARE_CELLS + 1, places.shape[1])
        parts = (self.matrix[rows.ravel()] for rows in np.array_split(places, count, axis=1))
        return np.concatenate([level_dots(part, part @ middle, terms) for part in parts], axis=-1)

    @cached_property
    def _pairs(self) -> "scipy.sparse.csr_array | None":
        """The outer product of each two rows of one level, as a row."""
        if not self.lists_pairs or isinstance(self.matrix, np.ndarray):
            return None
        if self.terms * np.square(np.diff(self.matrix.indptr), dtype=float).sum() > MOST_PAIRS:
            return None
        parts = by_term(self.matrix, self.terms)
        return scipy.sparse.vstack(
            [_outer(left, right) for left in parts for right in parts], "csr"
        )


def _outer(left: Matrix, right: Matrix) -> "scipy.sparse.csr_array":
    assert not isinstance(left, np.ndarray) and not isinstance(right, np.ndarray)
    width = right.shape[1]
    repeated = right[entry_rows(left)]
    counts = np.diff(repeated.indptr)
    values = np.repeat(left.data, counts) * repeated.data
    columns = np.repeat(left.indices * width, counts) + repeated.indices
    entries = (values, columns, repeated.indptr[left.indptr])
    return scipy.sparse.csr_array(entries, shape=(left.shape[0], width * width))
