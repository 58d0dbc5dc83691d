"""Clusters of little leverage, whose CR2 and df need only products with each one's M = Q'Q.

With few columns every M is summed beside the scores, in one pass. With more, holding them would
cost more than a pass for each product.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import pandas as pd

from probreg.design.preparing.group_levels import LONG_CHUNK
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.estimators.estimate import Estimate
from probreg.inference.covariances.clusters import ClusterSums, cluster_sums
from probreg.inference.covariances.leverage import Keys
from probreg.inference.covariances.satterthwaite import Undecomposed
from probreg.numerics.arrays import Array, column_squares, root, weighted
from probreg.numerics.groups.sums import LevelSums
from probreg.numerics.sums import GroupSums

LOW_LEVERAGE = 0.02  # the most leverage of a cluster that is left to the series
TRUNCATION = 1e-10  # the relative error of the series
HELD_COLUMNS = 10
SUMMED_CELLS = 2**24  # clusters × contrasts, whose df are found together


class Grams(Protocol):
    """Each cluster's M. Arrays end in the clusters, in the order of their keys."""

    @abstractmethod
    def times(self, vectors: Array) -> Array:
        """Multiply each cluster's column by its M."""

    @abstractmethod
    def traces(self, bases: Sequence[Array]) -> Array:
        """Give tr(B'MB) for each basis and cluster."""

    @abstractmethod
    def total(self, weights: Array) -> Array:
        """Give their weighted sum."""


@dataclass(frozen=True, eq=False)
class LowLeverageClusters(Undecomposed):
    """Arrays run over all the clusters."""

    grams: Grams
    leverage: Array  # a bound on the largest; 0 for the other clusters
    is_low: Array

    def corrected(self, scores: Array) -> Array:
        """Sum the binomial series of (I - M)^-½·score, as rank × clusters."""
        term = np.ascontiguousarray(scores * self.is_low)
        total = term.copy()
        allowed = TRUNCATION**2 * column_squares(total)
        order = 1
        while (self.leverage**2 * column_squares(term) > allowed).any():  # which bounds the rest
            term = self.grams.times(term * (1 - 0.5 / order))
            total += term
            order += 1
        return total

    def total_variances(self, bases: Sequence[Array]) -> tuple[Array, ...]:
        """Bound them by 2·Σ(tr Ω_gg)²/(1 - leverage)."""
        flat = [basis for stack in bases for basis in stack]
        step = max(1, SUMMED_CELLS // len(self.is_low))
        factors = 2 * self.is_low / (1 - self.leverage)
        parts = (flat[first : first + step] for first in range(0, len(flat), step))
        variances = [np.square(self.grams.traces(part)) @ factors for part in parts]
        ends = np.cumsum([len(stack) for stack in bases])
        return tuple(np.split(np.concatenate(variances), ends[:-1]))

    def bounding_form(self) -> Array:
        return self.grams.total(self.leverage / (1 - self.leverage))


def scores_and_grams(estimate: Estimate, rows: Rows, keys_of: Keys) -> tuple[ClusterSums, Grams]:
    """Sum by cluster, with the scores in whitened coordinates."""
    rank = estimate.rank
    if rank > HELD_COLUMNS:
        sums = cluster_sums(estimate, rows, keys_of)
        if estimate.whitener.is_deferred:
            sums = sums._replace(scores=sums.scores @ estimate.coordinates.basis)
        return sums, _SummedGrams(estimate, rows, _Places(keys_of, pd.Index(sums.keys)))

    def summarise(batch: Batch) -> GroupSums:
        residuals = estimate.residuals(batch)
        copies = root(batch.counts)
        q = weighted(residuals.whitened(), copies)
        columns = np.empty((1 + rank + rank * (rank + 1) // 2, batch.size))
        columns[0] = 1
        np.multiply(q, weighted(residuals.working(), copies), out=columns[1 : 1 + rank])
        _pair_products(q, out=columns[1 + rank :])
        return GroupSums.of(keys_of(batch), columns.T)

    total = rows.total(summarise, longest=LONG_CHUNK)
    sizes, scores, products = np.split(total.sums.T, [1, 1 + rank])
    grams = HeldGrams(products, rank)
    return ClusterSums(total.keys, scores.T, grams.traces([np.eye(rank)])[0], sizes[0]), grams


def _pair_products(columns: Array, out: Array) -> None:
    """Multiply each column by itself and by those before it."""
    for position, column in enumerate(columns):
        start = position * (position + 1) // 2
        np.multiply(columns[: position + 1], column, out=out[start : start + position + 1])


@dataclass(frozen=True, eq=False)
class HeldGrams(Grams):
    """Their lower triangles, as entries × clusters."""

    entries: Array
    rank: int

    def times(self, vectors: Array) -> Array:
        return np.array([np.einsum("jg,jg->g", self.entries[row], vectors) for row in self._places])

    def traces(self, bases: Sequence[Array]) -> Array:
        rows, columns = np.tril_indices(self.rank)
        outer = np.array([(basis @ basis.T)[rows, columns] for basis in bases])
        return (outer * np.where(rows == columns, 1, 2)) @ self.entries

    def total(self, weights: Array) -> Array:
        return (self.entries @ weights)[self._places]

    @cached_property
    def _places(self) -> Array:
        """Where each cell of a matrix stands among its entries."""
        places = np.zeros((self.rank,) * 2, int)
        places[np.tril_indices(self.rank)] = np.arange(len(self.entries))
        return np.maximum(places, places.T)


@dataclass(frozen=True, eq=False)
class _Places:
    """Gives the place of each row's cluster among the keys."""

    keys_of: Keys
    keys: pd.Index

    def __post_init__(self) -> None:
        self.keys.get_indexer(self.keys[:1])  # threads must not race to build its hash table

    def __reduce__(self) -> tuple[object, ...]:
        return _Places, (self.keys_of, self.keys)

    def __call__(self, batch: Batch) -> Array:
        return self.keys.get_indexer(pd.Index(self.keys_of(batch), copy=False))


@dataclass(frozen=True, eq=False)
class _SummedGrams(Grams):
    """Each product takes a pass."""

    estimate: Estimate
    rows: Rows
    places: _Places

    def times(self, vectors: Array) -> Array:
        estimate = self.estimate
        places = self.places

        def summarise(batch: Batch) -> LevelSums:
            clusters = places(batch)
            q = estimate.residuals(batch).whitened()
            products = np.einsum("ij,ij->j", q, vectors.take(clusters, axis=1))
            return LevelSums.of(clusters, q * weighted(products, batch.counts), len(places.keys))

        return self.rows.total(summarise, width=estimate.rank).total()

    def traces(self, bases: Sequence[Array]) -> Array:
        estimate = self.estimate
        places = self.places
        columns = estimate.whitener.for_rows(np.hstack(bases))
        starts = np.cumsum([0] + [basis.shape[1] for basis in bases[:-1]])

        def summarise(batch: Batch) -> LevelSums:
            squares = np.square(estimate.residuals(batch).q.times(columns))
            traces = np.add.reduceat(squares, starts) if len(starts) < len(squares) else squares
            return LevelSums.of(places(batch), weighted(traces, batch.counts), len(places.keys))

        return self.rows.total(summarise, width=columns.shape[1]).total()

    def total(self, weights: Array) -> Array:
        estimate = self.estimate
        places = self.places

        def summarise(batch: Batch) -> Array:
            of_rows = weighted(weights[places(batch)], batch.counts)
            return estimate.residuals(batch).q.scaled(np.sqrt(of_rows)).gram()

        return estimate.whitener.whitened_gram(self.rows.total(summarise))
