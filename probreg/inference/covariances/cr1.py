"""`cov_type="cluster"`: summed scores with the usual factor, as Stata and R's sandwich give."""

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
    either,
)
from probreg.inference.covariances.covariance import MOST_BLIND, Covariance
from probreg.inference.covariances.degrees import Fixed
from probreg.inference.covariances.dummies import WithDummies, can_write_out
from probreg.inference.covariances.level_clusters import spans
from probreg.inference.covariances.leverage import Keys, blind_directions, decompose, gram_of_rows
from probreg.numerics.arrays import Array


def cr1(estimate: Estimate, rows: Rows) -> Covariance:
    keys = cluster_keys(rows)
    sums = [cluster_sums(estimate, rows, own) for own in keys]
    clusterings = tuple(map(clustering, keys, (len(own.keys) for own in sums)))
    nested = [[j for j, span in enumerate(spans(rows, own)) if span.is_nested] for own in keys]
    parameters = _counted_parameters(estimate, set().union(*nested))
    meat = np.sum([_meat(own) for own in sums], axis=0)
    if len(keys) == 2:  # by inclusion and exclusion (Cameron, Gelbach and Miller 2011)

        def cells(batch: Batch) -> Array:
            return pd.util.hash_array(keys[0](batch)) + keys[1](batch)

        meat -= _meat(cluster_sums(estimate, rows, cells))
    return Covariance(
        estimate,
        "cluster",
        estimate.whitener.lower_gram(meat) * ((estimate.nobs - 1) / (estimate.nobs - parameters)),
        Fixed(min(own.clusters for own in clusterings) - 1),
        clusterings,
        blind=either(_blind(estimate, rows, *own) for own in zip(keys, sums, nested, strict=True)),
    )


def _counted_parameters(estimate: Estimate, nested: set[int]) -> int:
    """Leave out absorbed groupings that are nested in the clusters, as fixest does."""
    if not nested:
        return estimate.parameters
    groupings = estimate.recipe.groupings
    others = sum(len(own.levels) - 1 for j, own in enumerate(groupings) if j not in nested)
    return min(estimate.rank + 1 + others, estimate.parameters)


def _blind(
    estimate: Estimate, rows: Rows, keys_of: Keys, sums: ClusterSums, nested: list[int]
) -> Array | None:
    """Count the dummies' leverage too: one treated cluster's reaches 1 only with the years'."""
    has_others = len(nested) < len(rows.recipe.groupings)
    if not (has_others and can_write_out(estimate, nested)):
        return blind_to(estimate, rows, keys_of, sums)
    if not len(chosen := sums.keys[sums.leverage > MOST_BLIND]):
        return None
    pieces = [piece for piece, _ in decompose(WithDummies(estimate, nested), rows, keys_of, chosen)]
    blind = blind_directions(pieces)
    return None if blind is None else blind[: estimate.rank, : estimate.rank]


def _meat(sums: ClusterSums) -> Array:
    clusters = len(sums.keys)
    return gram_of_rows(sums.scores) * (clusters / (clusters - 1))
