"""A survey's errors, from how its units' scores differ within strata (Binder 1983).

A stratum of n units, with summed scores s, adds n/(n - 1)·Σ(s - s̄)(s - s̄)'. A unit with no row
in use has a score of zero, so it shows only in n.
"""

from typing import NamedTuple

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.estimators.estimate import SATURATED, Estimate, Residuals
from probreg.inference.covariances.clusters import cluster_keys, cluster_sums
from probreg.inference.covariances.covariance import Clustering, Covariance
from probreg.inference.covariances.cr1 import blind_beside_groups
from probreg.inference.covariances.degrees import OfDesign
from probreg.inference.covariances.groups.level_clusters import nested_groupings
from probreg.inference.covariances.leverage import Matrix, gram_of_rows
from probreg.numerics.arrays import Array, weighted
from probreg.numerics.sums import GroupSums

MOST_JUDGED = 100  # coefficients whose effective df are found


class _StratumSums(NamedTuple):
    """Sums over some units."""

    gram: Array  # of their scores, each times n/(n - 1)
    units: GroupSums  # how many they are, by stratum like the rest
    scores: GroupSums
    variances: GroupSums  # that they would give each coefficient, if all errors were alike
    squared_variances: GroupSums

    @classmethod
    def of(cls, strata: Array, sizes: Array, scores: Matrix, variances: Array) -> "_StratumSums":
        n = sizes[strata]
        return cls(
            gram_of_rows(_scaled(scores, n / (n - 1))),
            GroupSums.of(strata, np.ones((len(strata), 1))),
            GroupSums.of(strata, scores),
            GroupSums.of(strata, variances),
            GroupSums.of(strata, variances**2),
        )


def of_design(estimate: Estimate, rows: Rows) -> Covariance:
    survey = rows.recipe.survey
    assert survey is not None
    assert survey.strata is not None
    strata = survey.strata
    whitener = estimate.whitener
    judged = whitener.for_rows(estimate.coordinates.loadings[:MOST_JUDGED].T)
    width = judged.shape[1]

    def row_variances(residuals: Residuals) -> Array:
        return np.square(weighted(residuals.q.times(judged), residuals.counts)).T

    def of_rows(batch: Batch) -> tuple[_StratumSums, Array | None]:
        residuals = estimate.residuals(batch)
        codes = strata.codes(batch.chunk, batch.recipe.scope)
        scores = residuals.scores().by_row()
        sums = _StratumSums.of(codes, strata.sizes, scores, row_variances(residuals))
        return sums, _saturated_gram(residuals)

    def by_cluster(batch: Batch) -> GroupSums:
        codes = strata.codes(batch.chunk, batch.recipe.scope)
        return GroupSums.of(keys_of(batch), np.c_[row_variances(estimate.residuals(batch)), codes])

    if rows.recipe.clusters:
        [keys_of] = cluster_keys(rows)
        clusters = cluster_sums(estimate, rows, keys_of)
        totals = np.asarray(rows.total(by_cluster, width=width).sums)
        codes = np.rint(totals[:, -1] / clusters.sizes).astype(int)  # a cluster's rows share one
        sums = _StratumSums.of(codes, strata.sizes, clusters.scores, totals[:, :-1])
        clusterings = [Clustering(keys_of.name, len(clusters.keys))]
        nested = nested_groupings(rows, keys_of)
        blind = blind_beside_groups(estimate, rows, keys_of, clusters, nested)
    else:
        sums, saturated = rows.total(of_rows, width=width)
        clusterings = []
        blind = None if saturated is None else whitener.whitened_gram(saturated)
    n = strata.sizes[sums.scores.keys]
    meat = sums.gram - gram_of_rows(_scaled(sums.scores.sums, 1 / (n - 1)))
    return Covariance(
        estimate,
        "survey",
        whitener.whitened_gram(meat),
        OfDesign(survey.df, float(np.minimum(sums.units.sums[:, 0], n - 1).sum())),
        tuple(clusterings),
        blind=blind,
        effective_df=_effective_df(sums, n[:, None]),
    )


def _scaled(scores: Matrix, factors: Array) -> Matrix:
    """Scale the rows, so that each counts in their Gram matrix by its factor."""
    return scipy.sparse.diags_array(np.sqrt(factors)) @ scores


def _saturated_gram(residuals: Residuals) -> Array | None:
    """Sum the directions of the rows with leverage 1."""
    if not (is_saturated := residuals.leverage() > SATURATED).any():
        return None
    return residuals.q.scaled(np.sqrt(weighted(1.0 * is_saturated, residuals.counts))).gram()


def _effective_df(sums: _StratumSums, n: Array) -> Array:
    """Give Satterthwaite's: tr(AV)²/tr(AVAV), for the quadratic form A and units' variances V."""
    variances, squares = sums.variances.sums, sums.squared_variances.sums
    noise = (n * (n - 2) * squares + variances**2) / (n - 1) ** 2
    with np.errstate(all="ignore"):  # an aliased column has no variance
        return variances.sum(axis=0) ** 2 / noise.sum(axis=0)
