"""What the clustered covariances share: keys, sums by cluster, and where clusters are blind."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probreg.design.mask import shown_name
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.errors import ProbregError
from probreg.estimators.estimate import SATURATED, Estimate
from probreg.inference.covariances.covariance import Clustering
from probreg.inference.covariances.leverage import Keys, Matrix, blind_directions, decompose
from probreg.numerics.arrays import Array, column_squares, weighted
from probreg.numerics.sums import GroupSums
from probreg.spelling import option

FEW_COLUMNS = 50
NEARLY_ALL = 0.99


class ClusterSums(NamedTuple):
    """For each cluster, in the order of their keys."""

    keys: Array
    scores: Matrix  # clusters × columns, as the estimate's whitener holds them
    leverage: Array  # the sum of its rows', but for what comes through groups
    sizes: Array


@dataclass(frozen=True)
class ClusterKeys:
    """Gives the keys of one of the recipe's clusterings."""

    name: str
    position: int
    shared_codes: bool

    def __call__(self, batch: Batch) -> Array:
        return batch.cluster_keys(self.shared_codes)[self.position]


def cluster_keys(rows: Rows) -> list[ClusterKeys]:
    return [
        ClusterKeys(shown_name(cluster.name), position, rows.source.in_memory)
        for position, cluster in enumerate(rows.recipe.clusters)
    ]


def cluster_sums(
    estimate: Estimate, rows: Rows, keys_of: Keys, corrected: bool = False
) -> ClusterSums:
    """Sum by cluster. If `corrected`, each residual is first divided by √(1 - h)."""

    def summarise(batch: Batch) -> GroupSums:
        residuals = estimate.residuals(batch)
        leverage = residuals.design_leverage()
        scores = residuals.scores(leverage + residuals.group_leverage() if corrected else None)
        extra = [weighted(leverage, batch.counts), np.ones(batch.size)]
        return GroupSums.of(
            keys_of(batch), scores.resized(np.vstack([scores.dense, *extra])).by_row()
        )

    total = rows.total(summarise)
    extra = total.sums[:, -2:]
    leverage, sizes = (extra if isinstance(extra, np.ndarray) else extra.toarray()).T
    return ClusterSums(total.keys, total.sums[:, :-2], leverage, sizes)


def blind_to(estimate: Estimate, rows: Rows, keys_of: Keys, sums: ClusterSums) -> Array | None:
    """Sum the clusters' directions of leverage 1, which only those of high leverage can have."""
    chosen = sums.keys[sums.leverage > SATURATED]
    if len(chosen) > 2 and estimate.rank > FEW_COLUMNS:
        chosen = _perhaps_blind(estimate, rows, keys_of, chosen)
    if not len(chosen):
        return None
    decomposed = decompose(estimate, rows, keys_of, chosen)
    return blind_directions([leverages for leverages, _ in decomposed])


def _perhaps_blind(estimate: Estimate, rows: Rows, keys_of: Keys, keys: Array) -> Array:
    """Rule clusters out. What rests on one of them rests wholly on the half that holds it."""

    def of_half(batch: Batch) -> Array:
        weights = weighted(1.0 * np.isin(keys_of(batch), keys[::2]), batch.counts)
        return estimate.residuals(batch).q.scaled(np.sqrt(weights)).gram()

    shares, axes = np.linalg.eigh(estimate.whitener.whitened_gram(rows.total(of_half)))
    one_sided = estimate.whitener.for_rows(axes[:, np.abs(2 * shares - 1) > NEARLY_ALL])
    if not 0 < one_sided.shape[1] <= FEW_COLUMNS:
        return keys if one_sided.size else keys[:0]

    def along(batch: Batch) -> GroupSums:
        squares = column_squares(estimate.residuals(batch).q.times(one_sided))
        return GroupSums.of(keys_of(batch), weighted(squares, batch.counts)[:, None])

    leverage = rows.total(along, width=one_sided.shape[1])
    return leverage.keys[leverage.sums[:, 0] > NEARLY_ALL]


def sum_of_blind(blind: Iterable[Array | None]) -> Array | None:
    matrices = [matrix for matrix in blind if matrix is not None]
    return sum(matrices[1:], matrices[0]) if matrices else None


def clustering(keys_of: ClusterKeys, clusters: int) -> Clustering:
    name = keys_of.name
    if clusters < 2:
        raise ProbregError(
            f"{name!r} makes one cluster, and clustered errors need several. Cluster by another "
            f"column, or use {option('cov_type', 'robust')} alone."
        )
    return Clustering(name, clusters)
