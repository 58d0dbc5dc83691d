"""Sums by level: Z'W·Z and Z'W·columns, from one pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, pairwise
from typing import NamedTuple, Self

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.numerics.arrays import Array, weighted
from probreg.numerics.codes import coded, membership
from probreg.numerics.groups.bordered import Fill
from probreg.numerics.groups.coupling import Coupling
from probreg.numerics.groups.matrices import (
    ALWAYS_DENSE,
    Matrix,
    assembled,
    block_diagonal,
    dense,
)

Pair = tuple[int, int]  # the positions of two groupings, the larger one first
# A table of two groupings is dense up to so many cells in all, or for each row of the data.
DENSE_CELLS = 20_000
CELLS_PER_ROW = 4


class Members(NamedTuple):
    """Some rows' entries in one grouping's columns."""

    codes: Array  # of their levels
    levels: int
    terms: Array | None = None  # terms × rows; None stands for an intercept alone

    @property
    def width(self) -> int:
        return 1 if self.terms is None else len(self.terms)

    @property
    def values(self) -> Array:
        """The terms, with a lone intercept written out."""
        return np.ones((1, len(self.codes))) if self.terms is None else self.terms

    @property
    def columns(self) -> Array:
        """Where each of those stands among the grouping's columns."""
        return self.codes + self.levels * np.arange(self.width)[:, None]

    def take(self, rows: slice | Array) -> "Members":
        terms = None if self.terms is None else self.terms[:, rows]
        return Members(self.codes[rows], self.levels, terms)

    def times(self, effects: Array) -> Array:
        """Give Z·effects, for effects that end in terms × levels."""
        if self.terms is None:
            return effects[..., 0, :].take(self.codes, axis=-1)
        return np.einsum("...ti,ti->...i", effects.take(self.codes, axis=-1), self.terms)

    def against(self, values: Array) -> "LevelSums":
        """Give Z'·values, for columns × rows."""
        products = values[:, None] if self.terms is None else values[:, None] * self.terms
        return LevelSums.of(self.codes, products, self.levels)


def fitted_by(members: Sequence[Members], effects: Sequence[Array]) -> Array:
    """Give Z·effects, summed over the groupings."""
    total, *others = (
        grouping.times(by_level) for grouping, by_level in zip(members, effects, strict=True)
    )
    for other in others:
        total += other
    return total


@dataclass(frozen=True)
class LevelSums:
    """Sums by code along the last axis.

    Rows wait unsummed while they are fewer than the levels, so a short block costs no long array.
    """

    levels: int
    summed: Array | None
    waiting: tuple[tuple[Array, Array], ...] = ()

    @classmethod
    def of(cls, codes: Array, values: Array, levels: int) -> "LevelSums":
        return cls(levels, None, ((codes, values),))._settled()

    def __add__(self, other: "LevelSums") -> "LevelSums":
        summed = other.summed if self.summed is None else self.summed
        if self.summed is not None and other.summed is not None:
            summed = self.summed + other.summed
        return LevelSums(self.levels, summed, self.waiting + other.waiting)._settled()

    def total(self) -> Array:
        if not self.waiting:
            assert self.summed is not None
            return self.summed
        codes, values = self.waiting[0]
        if len(self.waiting) > 1:
            codes = np.concatenate([codes for codes, _ in self.waiting])
            values = np.concatenate([values for _, values in self.waiting], axis=-1)
        total = np.empty((*values.shape[:-1], self.levels))
        for place in np.ndindex(values.shape[:-1]):
            total[place] = np.bincount(codes, values[place], self.levels)
        if self.summed is not None:
            total += self.summed
        return total

    def compacted(self) -> "LevelSums":
        """Keep one sum for each level that has any."""
        if self.summed is not None:
            sums = self.total()
            present = np.flatnonzero(sums.reshape(-1, self.levels).any(axis=0))
            return LevelSums(self.levels, None, ((present, sums[..., present]),))
        codes, present = coded(np.concatenate([codes for codes, _ in self.waiting]))
        values = np.concatenate([values for _, values in self.waiting], axis=-1)
        sums = LevelSums(len(present), None, ((codes, values),)).total()
        return LevelSums(self.levels, None, ((present, sums),))

    def _settled(self) -> "LevelSums":
        if sum(len(codes) for codes, _ in self.waiting) < self.levels:
            return self
        return LevelSums(self.levels, self.total())


class PartialProducts(NamedTuple):
    """Z'WZ over some of the rows."""

    diagonal: tuple[LevelSums, ...]
    shared: dict[Pair, "LevelSums | scipy.sparse.csr_array"]

    @classmethod
    def of(cls, members: Sequence[Members], weights: Array | None, all_rows: int) -> Self:
        diagonal = tuple(
            grouping.against(weighted(grouping.values, weights)) for grouping in members
        )
        order = largest_first([grouping.width * grouping.levels for grouping in members])
        shared = {
            (i, j): _crossed(members[i], members[j], weights, all_rows)
            for i, j in combinations(order, 2)
        }
        return cls(diagonal, shared)

    def finished(self) -> "Crossproducts":
        diagonal = [sums.total() for sums in self.diagonal]
        shared: dict[Pair, Matrix] = {}
        for (i, j), table in self.shared.items():
            height = diagonal[i][0].size
            shared[i, j] = (
                table.total().reshape(height, -1) if isinstance(table, LevelSums) else table.tocsr()
            )
        return Crossproducts(diagonal, shared)


def largest_first(sizes: Sequence[int]) -> list[int]:
    return sorted(range(len(sizes)), key=lambda position: -sizes[position])


def _crossed(
    larger: Members, smaller: Members, weights: Array | None, all_rows: int
) -> "LevelSums | scipy.sparse.csr_array":
    values = weighted(larger.values[:, None] * smaller.values, weights)
    rows, columns = (
        np.broadcast_to(places, values.shape).ravel()
        for places in (larger.columns[:, None], smaller.columns)
    )
    height = larger.width * larger.levels
    width = smaller.width * smaller.levels
    if height * width <= max(CELLS_PER_ROW * all_rows, DENSE_CELLS):
        return LevelSums.of(rows * width + columns, values.ravel(), height * width)
    return scipy.sparse.csr_array((values.ravel(), (rows, columns)), shape=(height, width))


@dataclass(frozen=True, eq=False)
class Crossproducts:
    """Z'WZ. The first grouping is the largest, and the others are called the rest."""

    diagonal: list[Array]  # terms × terms × levels, for each grouping
    shared: dict[Pair, Matrix]

    @cached_property
    def order(self) -> list[int]:
        return largest_first([blocks[0].size for blocks in self.diagonal])

    @property
    def first(self) -> int:
        return self.order[0]

    @cached_property
    def rest(self) -> dict[int, slice]:
        """Where each of the other groupings stands among their columns."""
        ends = np.cumsum([0] + [self.diagonal[j][0].size for j in self.order[1:]]).tolist()
        return {j: slice(*span) for j, span in zip(self.order[1:], pairwise(ends), strict=True)}

    @property
    def rest_width(self) -> int:
        return sum(self.diagonal[j][0].size for j in self.rest)

    def among(self, chosen: Sequence[int]) -> "Crossproducts":
        """Keep some of the groupings, in their order."""
        places = {j: place for place, j in enumerate(chosen)}
        shared = {
            (places[i], places[j]): table
            for (i, j), table in self.shared.items()
            if {i, j} <= places.keys()
        }
        return Crossproducts([self.diagonal[j] for j in chosen], shared)

    def between(self, i: int, j: int) -> Matrix:
        if i == j:
            return block_diagonal(self.diagonal[i])
        return self.shared[i, j] if (i, j) in self.shared else self.shared[j, i].T

    @cached_property
    def coupling(self) -> Matrix:
        """The first grouping against the rest."""
        return assembled([[self.shared[self.first, j] for j in self.rest]])

    @cached_property
    def among_rest(self) -> Matrix:
        matrix = assembled([[self.between(i, j) for j in self.rest] for i in self.rest])
        return dense(matrix) if self.rest_width <= ALWAYS_DENSE else matrix

    @cached_property
    def fill(self) -> Fill:
        if self.rest_width <= ALWAYS_DENSE or isinstance(self.coupling, np.ndarray):
            return Fill(self.rest_width, True)
        first = block_diagonal(np.ones_like(self.diagonal[self.first]))
        links = [[first, self.coupling], [None, self.among_rest]]
        widths = [span.stop - span.start for span in self.rest.values()]
        return Fill.of(scipy.sparse.block_array(links, format="csr"), widths)

    @cached_property
    def repeated_coupling(self) -> Coupling:
        """The coupling, prepared for a likelihood's many evaluations."""
        return Coupling(
            self.coupling, len(self.diagonal[self.first]), lists_pairs=self.fill.is_dense
        )

    def __getstate__(self) -> dict[str, object]:
        return {"diagonal": self.diagonal, "shared": self.shared}

    def joined(self, by_grouping: Sequence[Array]) -> Array:
        """Give the rest's values, each columns × terms × levels, as effects × columns."""
        return np.vstack([by_grouping[j].reshape(len(by_grouping[j]), -1).T for j in self.rest])

    def parted(self, first: Array, rest: Array) -> list[Array]:
        """Undo `joined`, and put the first grouping's values in their place."""
        parts = {
            j: rest[span].T.reshape(-1, *self.diagonal[j].shape[1:])
            for j, span in self.rest.items()
        }
        parts[self.first] = first
        return [np.ascontiguousarray(parts[j]) for j in range(len(self.diagonal))]

    def links(self, i: int, j: int) -> tuple[Array, Array]:
        """Label two groupings' levels, in that order, by the sets that shared rows connect."""
        if (i, j) not in self.shared:
            of_j, of_i = self.links(j, i)
            return of_i, of_j
        table = self.shared[i, j]
        if isinstance(table, np.ndarray):
            partners = table.argmax(axis=1)
            graph = scipy.sparse.csr_array(table.T @ table)
        else:
            partners = table.indices[table.indptr[:-1]]
            graph = membership(partners, table.shape[1]).tocsr() @ table
        labels = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
        return labels[partners], labels
