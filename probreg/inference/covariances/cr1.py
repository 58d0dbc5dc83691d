"""`cov_type="cluster"`: summed scores with the usual factor, as Stata and R's sandwich give."""

from functools import partial

import numpy as np
import pandas as pd

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.estimators.estimate import Estimate
from probreg.inference.covariances.clusters import (
    ClusterSums,
    blind_to,
    cluster_keys,
    cluster_sums,
    clustering,
    sum_of_blind,
)
from probreg.inference.covariances.covariance import MOST_BLIND, Covariance
from probreg.inference.covariances.degrees import Fixed
from probreg.inference.covariances.groups.dummies import can_write_out, with_dummies
from probreg.inference.covariances.groups.level_clusters import nested_groupings
from probreg.inference.covariances.leverage import Keys, blind_directions, decompose, gram_of_rows
from probreg.numerics.arrays import Array


def cr1(estimate: Estimate, rows: Rows) -> Covariance:
    keys = cluster_keys(rows)
    sums = [cluster_sums(estimate, rows, keys_of) for keys_of in keys]
    clusterings = tuple(map(clustering, keys, (len(by_cluster.keys) for by_cluster in sums)))
    nested = [nested_groupings(rows, keys_of) for keys_of in keys]
    parameters = _counted_parameters(estimate, set().union(*nested))
    meat = np.sum(list(map(_meat, sums)), axis=0)
    if len(keys) == 2:  # by inclusion and exclusion (Cameron, Gelbach and Miller 2011)

        def cells(batch: Batch) -> Array:
            return pd.util.hash_array(keys[0](batch)) + keys[1](batch)

        meat -= _meat(cluster_sums(estimate, rows, cells))
    small_sample = (estimate.nobs - 1) / (estimate.nobs - parameters)
    return Covariance(
        estimate,
        "cluster",
        estimate.whitener.whitened_gram(meat) * small_sample,
        Fixed(min(len(by_cluster.keys) for by_cluster in sums) - 1),
        clusterings,
        blind=sum_of_blind(map(partial(blind_beside_groups, estimate, rows), keys, sums, nested)),
    )


def _counted_parameters(estimate: Estimate, nested: set[int]) -> int:
    """Leave out absorbed groupings that are nested in the clusters, as fixest does."""
    if not nested:
        return estimate.parameters
    levels = [len(grouping.levels) for grouping in estimate.recipe.groupings]
    others = sum(count - 1 for j, count in enumerate(levels) if j not in nested)
    return min(estimate.rank + 1 + others, estimate.parameters)


def blind_beside_groups(
    estimate: Estimate, rows: Rows, keys_of: Keys, sums: ClusterSums, nested: list[int]
) -> Array | None:
    """Count the dummies' leverage too: one treated cluster's reaches 1 only with the years'."""
    has_others = len(nested) < len(rows.recipe.groupings)
    if not (has_others and can_write_out(estimate, nested)):
        return blind_to(estimate, rows, keys_of, sums)
    if not len(chosen := sums.keys[sums.leverage > MOST_BLIND]):
        return None
    decomposed = decompose(with_dummies(estimate, nested), rows, keys_of, chosen)
    blind = blind_directions([leverages for leverages, _ in decomposed])
    return None if blind is None else blind[: estimate.rank, : estimate.rank]


def _meat(sums: ClusterSums) -> Array:
    clusters = len(sums.keys)
    return gram_of_rows(sums.scores) * (clusters / (clusters - 1))
