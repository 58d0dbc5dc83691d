"""Products with each cluster's block of the absorbed effects' hat matrix, which is never formed.

With Z₁ for the first grouping, F and S as in its elimination, and E for what it leaves of the
other groupings' columns, that matrix is Z₁FZ₁' + E·S⁻¹·E'.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # which loads a submodule on first use

from probreg.numerics.arrays import Array
from probreg.numerics.groups.absorption import Absorption
from probreg.numerics.groups.matrices import entry_rows

TOLERANCE = 1e-6  # of the equations; a leverage errs by its square
FILLED = 0.04  # of the levels that a cluster reaches, from which a dense product is quicker

Product = Callable[[Array], Array]  # on clusters × rows × columns


class RowLevels(NamedTuple):
    """Where the rows of some clusters of one size lie among the levels."""

    codes: Array  # clusters × rows × groupings
    roots: Array  # of the weights, as clusters × rows

    def dummies(self, columns: Array, width: int) -> "scipy.sparse.csr_array":
        """Give a weighted entry in each of a row's columns, which are rows × entries."""
        entries = columns.shape[1]
        starts = np.arange(0, columns.size + 1, entries)
        values = np.repeat(self.roots.ravel(), entries)
        return scipy.sparse.csr_array((values, columns.ravel(), starts), (len(columns), width))

    @property
    def clusters(self) -> Array:
        """That of each row."""
        return np.repeat(np.arange(len(self.roots)), self.roots.shape[1])

    def by_level(self, absorption: Absorption) -> "list[scipy.sparse.csr_array]":
        """Give each grouping's dummies, with a column for each level and cluster."""
        count = len(self.roots)
        columns = self.codes.reshape(self.roots.size, -1) * count + self.clusters[:, None]
        return [
            self.dummies(columns[:, [j]], weights.size * count)
            for j, weights in enumerate(absorption.products.diagonal)
        ]


def level_sums(dummies: "list[scipy.sparse.csr_array]", values: Array) -> list[Array]:
    """Give Z'·values for each cluster's columns in turn, as columns × 1 × levels."""
    clusters, _, columns = values.shape
    flat = values.reshape(-1, columns)
    return [(z.T @ flat).reshape(-1, clusters * columns).T[:, None] for z in dummies]


def by_solving(absorption: Absorption, row_levels: RowLevels) -> Product:
    """Fit the effects to each cluster's rows alone. That is exact, and suits few clusters."""
    dummies = row_levels.by_level(absorption)

    def product(values: Array) -> Array:
        fits = absorption.solve(level_sums(dummies, values), TOLERANCE)
        pairs = zip(dummies, fits, strict=True)
        first, *others = (z @ effects[:, 0].T.reshape(z.shape[1], -1) for z, effects in pairs)
        return sum(others, first).reshape(values.shape)

    return product


def by_cells(absorption: Absorption, row_levels: RowLevels) -> Product:
    """Work on the levels that each cluster touches. That is as exact as the system's inverse."""
    products = absorption.products
    levels = absorption.pivots.size
    cell_of, cells = pd.factorize(
        row_levels.clusters * levels + row_levels.codes[..., products.first].ravel()
    )
    first = row_levels.dummies(cell_of[:, None], len(cells))
    pivots = absorption.pivots[0, 0, cells % levels, None]
    rest = _Rest(absorption, row_levels, *np.divmod(cells, levels)) if products.rest else None

    def product(values: Array) -> Array:
        flat = values.reshape(-1, values.shape[-1])
        sums = first.T @ flat
        if rest is None:
            return (first @ (pivots * sums)).reshape(values.shape)
        effects = rest.solve(rest.dummies.T @ flat - rest.on_first.T @ sums)
        fitted = first @ (pivots * sums - rest.on_first @ effects) + rest.dummies @ effects
        return fitted.reshape(values.shape)

    return product


class _Rest:
    """The other groupings' levels, with a copy for each cluster that reaches them."""

    def __init__(
        self,
        absorption: Absorption,
        row_levels: RowLevels,
        cell_clusters: Array,
        cell_levels: Array,
    ) -> None:
        products = absorption.products
        width = products.rest_width
        # The other groupings' dummies, regressed on the first's.
        on_first = scipy.sparse.csr_array(absorption.first_on_rest[cell_levels])
        # A row's other levels are among those that share rows with its first one.
        reached = cell_clusters[entry_rows(on_first)] * width + on_first.indices
        copy_of, copies = pd.factorize(reached)
        self.on_first = scipy.sparse.csr_array((on_first.data, copy_of, on_first.indptr))
        self.copies = pd.Index(copies)
        self.clusters, self.levels = np.divmod(copies, width)
        self.shape = (width, len(row_levels.roots))
        levels = [row_levels.codes[..., j].ravel() + at.start for j, at in products.rest.items()]
        columns = [self._copies_of(row_levels.clusters, codes) for codes in levels]
        self.dummies = row_levels.dummies(np.column_stack(columns), len(copies))
        is_exact = absorption.is_inverse_exact
        self.inverse = absorption.inverse if is_exact else absorption.sparse_inverse
        is_filled = len(copies) > FILLED * width * len(row_levels.roots)
        self.blocks = None if is_filled else self._blocks(absorption, cell_clusters)

    def solve(self, sums: Array) -> Array:
        if self.blocks is not None:
            return self.blocks @ sums
        table = np.zeros((*self.shape, sums.shape[1]))
        table[self.levels, self.clusters] = sums
        solved = self.inverse @ table.reshape(len(table), -1)
        return solved.reshape(table.shape)[self.levels, self.clusters]

    def _copies_of(self, clusters: Array, levels: Array) -> Array:
        """Give each one's place, or -1 where the cluster does not reach the level."""
        return self.copies.get_indexer(pd.Index(clusters * self.shape[0] + levels, copy=False))

    def _blocks(self, absorption: Absorption, cell_clusters: Array) -> "scipy.sparse.csr_array":
        """Give S⁻¹ among each cluster's levels."""
        count = len(self.levels)
        if (
            not absorption.is_inverse_exact
            and (whole := absorption.sparse_inverse.whole) is not None
        ):
            entries = whole[self.levels]
            rows = entry_rows(entries)
            columns = self._copies_of(self.clusters[rows], entries.indices)
            places = (rows[columns >= 0], columns[columns >= 0])
            return scipy.sparse.csr_array((entries.data[columns >= 0], places), (count, count))
        members = scipy.sparse.csr_array((np.ones(count), self.clusters, np.arange(count + 1)))
        blocks = members @ members.T
        pairs = self.levels[entry_rows(blocks)], self.levels[blocks.indices]
        if absorption.is_inverse_exact or len(cell_clusters) == self.shape[1]:
            inverse = absorption.linked_inverse
        else:
            wanted = scipy.sparse.csr_array((blocks.data, pairs), (self.shape[0],) * 2)
            inverse = absorption.sparse_inverse.among(wanted)
        blocks.data = inverse[pairs]
        blocks.eliminate_zeros()
        return blocks
