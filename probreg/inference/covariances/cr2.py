"""CR2: each cluster's residuals times (I - H_gg)^-½, with Satterthwaite's df.

Where a leverage is 1, that is the root of the pseudo-inverse (Pustejovsky and Tipton 2018). With
M = Q_g'Q_g, a cluster's corrected score is (I - M)^-½·Q_g'e_g. Clusters are decomposed while they
fit in memory. The rest have little leverage, so a short series in M does, at one pass a term.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.estimators.estimate import Estimate
from probreg.inference.covariances.clusters import (
    ClusterKeys,
    ClusterSums,
    cluster_sums,
    clustering,
    sum_of_blind,
)
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.covariances.degrees import Smaller
from probreg.inference.covariances.leverage import (
    ClusterRows,
    Keys,
    blind_directions,
    decompose,
    gram_of_rows,
    stacked,
    stays_sparse,
    whitened_gram,
)
from probreg.inference.covariances.satterthwaite import Satterthwaite, Undecomposed
from probreg.numerics.arrays import Array, column_squares, weighted
from probreg.numerics.groups.sums import LevelSums

# All the clusters are decomposed up to so many cells, unless both rows and clusters are many.
DECOMPOSED_CELLS = 2_000_000
DECOMPOSED_ROWS = 50_000
DECOMPOSED_CLUSTERS = 2_000
LOW_LEVERAGE = 0.02  # the most leverage of a cluster that is left to the series
TRUNCATION = 1e-10  # the relative error of the series
SUMMED_CELLS = 2**24  # clusters × contrasts, whose df one pass finds


def two_way(first: Covariance, second: Covariance) -> Covariance:
    """Give the sum for two clusterings, which is conservative but never negative."""
    return Covariance(
        first.estimate,
        "robust",
        first.matrix + second.matrix,
        Smaller(first.degrees, second.degrees),
        first.clusterings + second.clusterings,
        blind=sum_of_blind([first.blind, second.blind]),
        is_df_approximate=first.is_df_approximate or second.is_df_approximate,
        is_leverage_approximate=first.is_leverage_approximate or second.is_leverage_approximate,
        allows_for_weights=first.allows_for_weights,
    )


def cr2(
    estimate: Estimate, rows: Rows, keys_of: ClusterKeys, prior: ClusterRows | None = None
) -> Covariance:
    """Give CR2 for one clustering. `prior` holds any rows that are not the data's."""
    rank = estimate.rank
    matrix = np.zeros((rank, rank))
    high_keys = low = None
    used = estimate.row_counts.used
    is_large = used * rank > DECOMPOSED_CELLS or used > DECOMPOSED_ROWS
    if is_large and not (stays_sparse(estimate) or prior):
        sums = cluster_sums(estimate, rows, keys_of)
        is_low = sums.leverage <= LOW_LEVERAGE
        cells = np.minimum(sums.sizes, rank).sum() * rank
        if is_low.sum() > (0 if cells > DECOMPOSED_CELLS else DECOMPOSED_CLUSTERS):
            high_keys = sums.keys[~is_low]
            places = _Places(keys_of, pd.Index(sums.keys))
            low = _LowLeverageClusters(estimate, rows, places, sums.leverage * is_low, is_low)
            matrix += gram_of_rows(low.corrected_scores(sums).T)

    decomposed = []
    if high_keys is None or len(high_keys):
        scores = []
        for leverages, residuals in decompose(estimate, rows, keys_of, high_keys, prior):
            decomposed.append(leverages)
            scores.append(leverages.summed(residuals * np.sqrt(leverages.inflation)))
        matrix += whitened_gram(gram_of_rows(stacked(scores)), decomposed[0].basis)

    clusters = len(low.is_low) if low else sum(len(leverages.h) for leverages in decomposed)
    blind = blind_directions(decomposed)
    degrees = Satterthwaite(estimate.whitener, decomposed, low, blind, clusters)
    return Covariance(
        estimate,
        "robust",
        matrix,
        degrees,
        (clustering(keys_of, clusters),),
        blind=blind,
        is_df_approximate=not degrees.is_exact(),
    )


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
class _LowLeverageClusters(Undecomposed):
    """The clusters of little leverage. Arrays run over all the clusters, in the keys' order."""

    estimate: Estimate
    rows: Rows
    places: _Places
    leverage: Array  # 0 for the others
    is_low: Array

    def corrected_scores(self, sums: ClusterSums) -> Array:
        """Sum the binomial series of (I - M)^-½·score, as rank × clusters."""
        term = sums.scores
        if self.estimate.whitener.is_deferred:
            term = term @ self.estimate.coordinates.basis
        total = term = np.ascontiguousarray(term.T * self.is_low)
        allowed = TRUNCATION**2 * column_squares(total)
        order = 1
        while (self.leverage**2 * column_squares(term) > allowed).any():  # which bounds the rest
            term = self._times_gram(term) * (1 - 0.5 / order)
            total = total + term
            order += 1
        return total

    def total_variances(self, bases: Sequence[Array]) -> tuple[Array, ...]:
        """Bound them by 2·Σ(tr Ω_gg)²/(1 - leverage)."""
        flat = [basis for stack in bases for basis in stack]
        step = max(1, SUMMED_CELLS // len(self.is_low))
        factors = 2 * self.is_low / (1 - self.leverage)
        parts = (flat[first : first + step] for first in range(0, len(flat), step))
        variances = np.concatenate([np.square(self._traces(part)) @ factors for part in parts])
        ends = np.cumsum([len(stack) for stack in bases])
        return tuple(np.split(variances, ends[:-1]))

    def bounding_form(self) -> Array:
        estimate = self.estimate
        places = self.places
        excess = self.leverage / (1 - self.leverage)

        def summarise(batch: Batch) -> Array:
            weights = weighted(excess[places(batch)], batch.counts)
            return estimate.residuals(batch).q.scaled(np.sqrt(weights)).gram()

        return estimate.whitener.whitened_gram(self.rows.total(summarise))

    def _times_gram(self, vectors: Array) -> Array:
        """Multiply each cluster's column of `vectors` by its M."""
        estimate = self.estimate
        places = self.places

        def summarise(batch: Batch) -> LevelSums:
            clusters = places(batch)
            q = estimate.residuals(batch).whitened()
            products = np.einsum("ij,ij->j", q, vectors.take(clusters, axis=1))
            return LevelSums.of(clusters, q * weighted(products, batch.counts), len(places.keys))

        return self.rows.total(summarise, width=estimate.rank).total()

    def _traces(self, bases: list[Array]) -> Array:
        """Give tr(B'MB) for each basis and cluster."""
        estimate = self.estimate
        places = self.places
        columns = estimate.whitener.for_rows(np.hstack(bases))
        starts = np.cumsum([0] + [basis.shape[1] for basis in bases[:-1]])

        def summarise(batch: Batch) -> LevelSums:
            squares = np.square(estimate.residuals(batch).q.times(columns))
            traces = np.add.reduceat(squares, starts) if len(starts) < len(squares) else squares
            return LevelSums.of(places(batch), weighted(traces, batch.counts), len(places.keys))

        return self.rows.total(summarise, width=columns.shape[1]).total()
