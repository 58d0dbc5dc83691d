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
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.covariances.degrees import Fixed
from probreg.inference.covariances.leverage import gram_of_rows
from probreg.numerics.arrays import Array


def cr1(estimate: Estimate, rows: Rows) -> Covariance:
    keys = cluster_keys(rows)
    sums = [cluster_sums(estimate, rows, own) for own in keys]
    clusterings = tuple(clustering(rows, i, len(own.keys)) for i, own in enumerate(sums))
    meat = np.sum([_meat(own) for own in sums], axis=0)
    if len(keys) == 2:  # by inclusion and exclusion (Cameron, Gelbach and Miller 2011)

        def cells(batch: Batch) -> Array:
            return pd.util.hash_array(keys[0](batch)) + keys[1](batch)

        meat -= _meat(cluster_sums(estimate, rows, cells))
    return Covariance(
        estimate,
        "cluster",
        estimate.whitener.lower_gram(meat) * ((estimate.nobs - 1) / estimate.df_resid),
        Fixed(min(own.clusters for own in clusterings) - 1),
        clusterings,
        blind=either(blind_to(estimate, rows, *own) for own in zip(keys, sums, strict=True)),
    )


def _meat(sums: ClusterSums) -> Array:
    clusters = len(sums.keys)
    return gram_of_rows(sums.scores) * (clusters / (clusters - 1))
