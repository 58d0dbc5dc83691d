"""CR1 and CR2."""

from dataclasses import replace

import numpy as np
import pandas as pd

from probreg.design.mask import shown_name
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.errors import ProbregError
from probreg.estimators.estimate import Estimate
from probreg.inference.covariances import sandwich
from probreg.inference.covariances.covariance import Clustering, Covariance, for_each_column
from probreg.numerics.arrays import Array
from probreg.numerics.sums import GroupSums

MOST_CR2_CELLS = 300_000_000


def clustered(estimate: Estimate, rows: Rows, kind: str) -> Covariance:
    covariance = (_cr2 if kind == "robust" else _clustered)(estimate, rows)
    return replace(covariance, confined=_confined(rows))


def _confined(rows: Rows) -> tuple[str, ...]:
    """Name the factors in some level of which a random mark of the cluster does not vary."""
    sizes = {name: len(f.levels) for name, f in rows.recipe.design.factors.items() if f.levels}
    shared = rows.source.in_memory

    def summarise(batch: Batch) -> dict[str, Array]:
        marks = [pd.util.hash_array(keys) / 2.0**64 for keys in batch.cluster_keys(shared)]
        return {
            name: np.array(
                [
                    [np.bincount(batch.values[name], w, size) for w in (None, mark, mark**2)]
                    for mark in marks
                ]
            )
            for name, size in sizes.items()
        }

    found = {
        name: sums.swapaxes(0, 1) for name, sums in (rows.total(summarise) if sizes else {}).items()
    }
    return tuple(
        name
        for name, (n, first, second) in found.items()
        if (n * second - first**2 < 1e-11 * n**2).any()
    )


def _cluster_names(rows: Rows, counts: list[int]) -> tuple[Clustering, ...]:
    names = [shown_name(cluster.name) for cluster in rows.recipe.clusters]
    for name, count in zip(names, counts, strict=False):
        if count < 2:
            raise ProbregError(
                f"{name!r} makes one cluster, and clustered errors need several. Cluster by "
                'another column, or use cov_type="robust" alone.'
            )
    return tuple(map(Clustering, names, counts))


def _clustered(estimate: Estimate, rows: Rows) -> Covariance:
    shared = rows.source.in_memory

    def summarise(batch: Batch) -> tuple[GroupSums, ...]:
        residuals = estimate.residuals(batch)
        keys = batch.cluster_keys(shared)
        if len(keys) == 2:
            keys.append(pd.util.hash_array(keys[0]) + keys[1])
        scores = residuals.scores().by_row()
        return tuple(GroupSums.of(key, scores) for key in keys)

    groups = rows.total(summarise)
    counts = [len(group.keys) for group in groups]
    clusterings = _cluster_names(rows, counts)
    meat = np.zeros((groups[0].sums.shape[1],) * 2)
    for sign, group, count in zip((1, 1, -1), groups, counts, strict=False):  # Cameron et al. 2011
        meat = meat + group.sums.T @ group.sums * (sign * count / (count - 1))
    matrix = estimate.whitener.lower_gram(meat) * ((estimate.nobs - 1) / estimate.df_resid)
    return Covariance(
        estimate, "cluster", matrix, for_each_column(estimate, min(counts) - 1), clusterings
    )


def _cr2(estimate: Estimate, rows: Rows) -> Covariance:
    shared = rows.source.in_memory
    rank = estimate.rank
    if len(rows.recipe.clusters) > 1:
        raise ProbregError(
            'cov_type="robust" (CR2) takes one cluster column. For two, use "cluster".'
        )

    def count(batch: Batch) -> GroupSums:
        return GroupSums.of(batch.cluster_keys(shared)[0], np.ones((batch.size, 1)))

    sizes = rows.total(count).sums
    clusterings = _cluster_names(rows, [len(sizes)])
    if np.minimum(sizes, 2 * rank).sum() * rank > MOST_CR2_CELLS:
        raise ProbregError(
            f"CR2 on {len(sizes):,} clusters and {rank:,} columns would hold over "
            f'{MOST_CR2_CELLS:,} numbers. Use cov_type="cluster", which differs little with so '
            "many clusters."
        )

    def summarise(batch: Batch) -> sandwich.ClusterRows:
        residuals = estimate.residuals(batch)
        return sandwich.ClusterRows.of(
            batch.cluster_keys(shared)[0], residuals.whitened(), residuals.e, residuals.counts
        )

    exact = len(sizes) * rank**3 <= sandwich.EXACT_DF_COST
    matrix, df = sandwich.cr2(
        rows.total(summarise, width=rank),
        len(sizes),
        sandwich.unit_directions(estimate.coordinates.loadings),
        exact,
    )
    return Covariance(estimate, "robust", matrix, df, clusterings, is_df_approximate=not exact)
