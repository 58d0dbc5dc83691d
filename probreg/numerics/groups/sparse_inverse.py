"""A generalised inverse of a large sparse S, or a matrix that is no smaller than one.

Levels with few neighbours are eliminated exactly, many at a time. That leaves little of a poorly
connected system, and what is left is inverted. What is left of a well connected one is near its
diagonal D: with λ for the least eigenvalue of D⁻¹S, z'S⁻¹z is at most z'D⁻¹z/λ.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

import numpy as np
import scipy  # which loads a submodule on first use
from scipy.linalg import lapack

from probreg.numerics.arrays import Array
from probreg.numerics.groups.matrices import Matrix, entry_rows, row_dots, symmetric_inverse

Sparse: TypeAlias = "scipy.sparse.csr_array"

REDUNDANT = 1e-10  # the share of a level's weight that is left by the others, if they explain it
FEW_LEVELS = 200  # which are quicker to invert than to eliminate
FEW_LINKS = 6  # a level with so few has leverages that are too large to bound
FIRST_STEPS = 12  # which take only such levels
AMPLE_GAP = 0.5  # with a λ this large after them, there are no more
MOST_UNBOUNDED = 6_000  # levels that are inverted, if some still have few links
LEAST_SHARE = 0.005  # of the levels, that a step must eliminate
MOST_FILL = 2  # times the entries at the start
LEAST_GAP = 0.25  # eigenvalues below it are inverted one by one
SOUGHT_EIGENVALUES = (6, 100)
GAP_TOLERANCE = 1e-2


def pivoted_inverse(matrix: Array, weights: Array) -> tuple[Array, Array]:
    """Give a generalised inverse, and the Cholesky pivots of the levels that are not redundant."""
    inverse = np.zeros_like(matrix)
    lengths = np.sqrt(weights)
    scaled = matrix / np.outer(lengths, lengths)
    if scaled.diagonal().max(initial=0) <= REDUNDANT:  # LAPACK takes the first pivot on trust
        return inverse, np.empty(0)
    r, order, rank, _ = lapack.dpstrf(scaled, tol=REDUNDANT)
    kept = order[:rank] - 1
    r = np.triu(r[:rank, :rank]) * lengths[kept]
    inverse[np.ix_(kept, kept)] = symmetric_inverse(r)
    return inverse, r.diagonal()


class _EliminationStep(NamedTuple):
    """The inverse is diag(pivots) + carry·(that of the levels left)·carry'."""

    pivots: Array
    carry: Sparse

    def back(self, inverse: Sparse) -> Sparse:
        return _diagonal(self.pivots) + self.carry @ inverse @ self.carry.T.tocsr()


class _Remainder(NamedTuple):
    """The system that some steps leave."""

    steps: list[_EliminationStep]
    matrix: Sparse
    weights: Array  # of its levels, before any step
    is_small: Array  # whether each has few links

    def without(self, is_chosen: Array) -> "_Remainder":
        """Eliminate levels of which no two are neighbours, and drop any that are redundant."""
        diagonal = self.matrix.diagonal()
        is_free = diagonal > REDUNDANT * self.weights
        kept = np.flatnonzero(is_free & ~is_chosen)
        if len(kept) == len(diagonal):
            return self
        pivots = np.divide(1, diagonal, out=np.zeros_like(diagonal), where=is_chosen & is_free)
        columns = self.matrix[:, kept]
        slopes = _diagonal(pivots) @ columns
        step = _EliminationStep(pivots, _diagonal(np.ones_like(pivots))[:, kept] - slopes)
        matrix = columns[kept] - columns.T.tocsr() @ slopes
        remainder = _Remainder([*self.steps, step], matrix, self.weights[kept], self.is_small[kept])
        return remainder.without(np.zeros(len(kept), bool))


class _Bound(NamedTuple):
    """diagonal + border·border' is no smaller than the inverse, on the range of the matrix."""

    diagonal: Sparse
    border: Array  # for the eigenvalues below the gap
    gap: float

    @classmethod
    def of(cls, matrix: Sparse, counts: Sequence[int]) -> Self:
        """Seek ever more eigenvalues. Any that are not found are taken to be over `LEAST_GAP`."""
        scales = 1 / np.sqrt(matrix.diagonal())
        scaled = _diagonal(scales) @ matrix @ _diagonal(scales)
        for count in counts:
            values, vectors = _least_eigenpairs(scaled, count)
            if values[-1] >= LEAST_GAP:
                break
        is_small = values < LEAST_GAP
        gap = LEAST_GAP if is_small.all() else values[~is_small].min()
        gap -= 2 * GAP_TOLERANCE
        is_inverted = is_small & (values > REDUNDANT)
        border = vectors[:, is_inverted] * np.sqrt((1 / values[is_inverted] - 1 / gap).clip(0))
        return cls(_diagonal(scales**2 / gap), scales[:, None] * border, gap)


@dataclass(frozen=True, eq=False)
class SparseInverse:
    """The steps, and core + border·border' for the levels that they leave."""

    steps: list[_EliminationStep]
    core: Matrix
    border: Array
    whole: "Sparse | None" = None  # all of it, where that is sparse

    @classmethod
    def of(cls, matrix: Sparse, weights: Array, links: Array, most_inverted: int) -> Self:
        """Take each level's weight, and how many of the first grouping's link it to others."""
        most_inverted = max(most_inverted, FEW_LEVELS)
        remainder = _Remainder([], matrix, weights, links <= FEW_LINKS)
        for _ in range(FIRST_STEPS):
            remainder = remainder.without(
                _independent_set(remainder.matrix, remainder.is_small) & remainder.is_small
            )
        if len(remainder.weights) > most_inverted and not remainder.is_small.any():
            bound = _Bound.of(remainder.matrix, SOUGHT_EIGENVALUES[:1])
            if bound.gap >= AMPLE_GAP and not bound.border.size:
                whole = bound.diagonal
                for step in reversed(remainder.steps):
                    whole = step.back(whole)
                return cls(remainder.steps, bound.diagonal, bound.border, whole)
        while (
            len(remainder.weights) > FEW_LEVELS and remainder.matrix.nnz <= MOST_FILL * matrix.nnz
        ):
            if (
                is_chosen := _independent_set(remainder.matrix, remainder.is_small)
            ).mean() < LEAST_SHARE:
                break
            remainder = remainder.without(is_chosen)
        if len(remainder.weights) > (MOST_UNBOUNDED if remainder.is_small.any() else most_inverted):
            bound = _Bound.of(remainder.matrix, SOUGHT_EIGENVALUES)
            return cls(remainder.steps, bound.diagonal, bound.border)
        core, _ = pivoted_inverse(remainder.matrix.toarray(), remainder.weights)
        return cls(remainder.steps, core, np.empty((len(core), 0)))

    @property
    def is_exact(self) -> bool:
        return isinstance(self.core, np.ndarray)

    def __matmul__(self, columns: Array) -> Array:
        direct = []
        for step in self.steps:
            direct.append(step.pivots[:, None] * columns)
            columns = step.carry.T @ columns
        product = self.core @ columns + self.border @ (self.border.T @ columns)
        for step in reversed(self.steps):
            product = direct.pop() + step.carry @ product
        return product

    def forms(self, rows: Sparse) -> Array:
        """Give z'·inverse·z for each row z."""
        forms = np.zeros(rows.shape[0])
        for step in self.steps:
            forms += (rows * rows) @ step.pivots
            rows = rows @ step.carry
        return forms + row_dots(rows, rows @ self.core) + np.square(rows @ self.border).sum(axis=1)

    def among(self, wanted: Sparse) -> Sparse:
        """Give the entries that are not zero in `wanted` (Takahashi's recursion)."""
        masks = [_ones(wanted)]
        for step in self.steps:
            reach = _ones(step.carry)
            masks.append(_ones(reach.T.tocsr() @ (masks[-1] @ reach)))
        entries = masks.pop()
        rows = entry_rows(entries)
        if isinstance(self.core, np.ndarray):
            entries.data = self.core[rows, entries.indices]
        else:
            entries.data = self.core.diagonal()[rows] * (rows == entries.indices)
        for column in self.border.T:
            entries.data += column[rows] * column[entries.indices]
        entries.eliminate_zeros()
        for step in reversed(self.steps):
            entries = step.back(entries) * masks.pop()
        return entries


def _diagonal(values: Array) -> Sparse:
    return scipy.sparse.diags_array(values, format="csr")


def _ones(matrix: Sparse) -> Sparse:
    entries = (np.ones(matrix.nnz), matrix.indices.copy(), matrix.indptr.copy())
    return scipy.sparse.csr_array(entries, shape=matrix.shape)


def _independent_set(matrix: Sparse, is_small: Array) -> Array:
    """Choose levels of which no two are neighbours. Prefer small ones, then those with fewest."""
    neighbours = np.diff(matrix.indptr)
    keys = np.log(neighbours + 1) + np.random.default_rng(0).random(len(neighbours)) / 4
    keys[is_small] -= keys.max(initial=0)
    least = np.minimum.reduceat(np.append(keys[matrix.indices], np.inf), matrix.indptr[:-1])
    return keys <= least


def _least_eigenpairs(scaled: Sparse, count: int) -> tuple[Array, Array]:
    size = scaled.shape[0]
    if size <= 5 * count:
        return np.linalg.eigh(scaled.toarray())
    start = np.random.default_rng(0).standard_normal(size)
    shifted = scaled + _diagonal(np.ones(size))  # the tolerance is relative
    values, vectors = scipy.sparse.linalg.eigsh(
        shifted, count, which="SA", v0=start, tol=GAP_TOLERANCE
    )
    return values - 1, vectors
