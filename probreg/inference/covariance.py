"""Covariances of the coefficients, held in whitened coordinates, with their degrees of freedom."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from probreg.core import sandwich
from probreg.core.arrays import Array, column_squares, weighted
from probreg.core.sums import GroupSums, Serial
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.design.table import label
from probreg.errors import ProbregError, check_choice, counted, listing
from probreg.inference.estimate import Estimate, Residuals

COV_TYPES = ("classical", "HC0", "HC1", "HC2", "HC3", "HC4", "HAC", "cluster", "robust")
NO_VARIANCE = 1e-14  # of the classical one; a clustered variance below it is rounding error
MOST_CR2_CELLS = 300_000_000


@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance of the whitened coefficients; a number stands for a multiple of I."""

    kind: str
    description: str
    matrix: Any
    df: Array  # for each coefficient
    clusters: int = 0  # the fewest in any clustering
    notes: tuple[str, ...] = ()
    confined: tuple[str, ...] = ()  # factors with a level that lies within one cluster

    def times(self, directions: Array) -> Array:
        return self.matrix @ directions if np.ndim(self.matrix) else self.matrix * directions

    def errors(self, directions: Array, scale: float) -> Array:
        """Give the standard error along each column. One made of rounding error is NaN."""
        variances = np.einsum("ij,ij->j", directions, self.times(directions))
        if self.clusters:
            variances[variances < NO_VARIANCE * scale * column_squares(directions)] = np.nan
        return np.sqrt(np.maximum(variances, 0))

    def of_coefficients(self, estimate: Estimate) -> Array:
        return estimate.blanked(self.errors(estimate.solution.loadings.T, estimate.scale))

    @property
    def allows_dependence(self) -> bool:
        """Whether the errors of different rows may be correlated."""
        return bool(self.clusters) or self.kind == "HAC"

    @property
    def df_vary(self) -> bool:
        return bool((self.df != self.df[0]).any())

    def least_df(self, involved: Array) -> float:
        return float(self.df[involved].min(initial=self.df.max()))


def settle(cov_type: str | None, clustered: bool, lags: Any, default: str = "classical") -> str:
    """Check that the arguments describe one covariance, and name it."""
    if cov_type is None:
        cov_type = "cluster" if clustered else default
    check_choice("cov_type", cov_type, COV_TYPES)
    if clustered and cov_type not in ("cluster", "robust"):
        raise ProbregError(
            f'cov_type={cov_type!r} would ignore cluster=. Use "cluster" or "robust", or drop '
            "cluster=."
        )
    if cov_type == "cluster" and not clustered:
        raise ProbregError('cov_type="cluster" needs cluster=, the column that groups the rows.')
    if cov_type != "HAC" and lags is not None:
        raise ProbregError('lags= belongs to cov_type="HAC". Add that, or drop lags=.')
    if cov_type == "HAC" and (
        isinstance(lags, bool) or not isinstance(lags, int | np.integer) or lags < 0
    ):
        raise ProbregError(
            'cov_type="HAC" needs lags=, a whole number from 0. The fourth root of the number of '
            "rows is a usual choice."
        )
    return cov_type


def classical(estimate: Estimate) -> Covariance:
    df = _same_df(estimate, np.inf if estimate.known else estimate.df_resid)
    return Covariance("classical", "classical", estimate.scale, df)


def covariance_of(estimate: Estimate, rows: Rows, kind: str, lags: int | None = None) -> Covariance:
    """Estimate a sandwich covariance. A perfect fit leaves nothing to estimate one from."""
    if not estimate.ssr:
        return classical(estimate)
    if rows.recipe.clusters:
        return _noted((_cr2 if kind == "robust" else _clustered)(estimate, rows), estimate, rows)
    if kind == "HAC":
        return _newey_west(estimate, rows, int(lags or 0))
    return _heteroskedastic(estimate, rows, kind)


def _noted(covariance: Covariance, estimate: Estimate, rows: Rows) -> Covariance:
    """Say which errors the clusters cannot give."""
    notes, confined = [], _confined(rows)
    if confined:
        notes.append(
            f"Clustered errors for the levels of {listing(confined)} are far too small, since a "
            "level lies within one cluster. Do not quote those; the other terms' errors stand."
        )
    gaps = np.isnan(covariance.of_coefficients(estimate)) & ~np.isnan(estimate.params)
    if gaps.any():
        notes.append(
            "These clusters give no standard error for "
            f"{listing(list(compress(estimate.names, gaps)))}: its variance comes out zero, as "
            "for a cluster's own mean, or negative, as two-way ones can."
        )
    return replace(covariance, notes=tuple(notes), confined=confined)


def _confined(rows: Rows) -> tuple[str, ...]:
    """Name the factors in some level of which a random mark of the cluster does not vary."""
    sizes = {name: len(f.levels) for name, f in rows.recipe.design.factors.items() if f.levels}
    shared = rows.table.source.in_memory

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


def _same_df(estimate: Estimate, df: float) -> Array:
    return np.full(estimate.solution.width, float(df))


def _unit_directions(estimate: Estimate) -> Array:
    """Give each coefficient's whitened direction as a row of unit length, or of zeros."""
    loadings = estimate.solution.loadings
    return loadings / np.maximum(np.sqrt(column_squares(loadings.T)), 1e-300)[:, None]


def _heteroskedastic(estimate: Estimate, rows: Rows, kind: str) -> Covariance:
    whitener, n, rank = estimate.whitener, estimate.nobs, estimate.solution.rank
    exact = estimate.census.used <= min(sandwich.EXACT_DF_COST / rank**3, sandwich.EXACT_DF_ROWS)
    pulls = whitener.lift(_unit_directions(estimate).T) if kind == "robust" else None
    form = "HC2" if kind == "robust" else kind

    def summarise(batch: Batch) -> tuple[Any, ...]:
        at = Residuals(estimate, batch)
        if kind in ("HC0", "HC1"):
            return at.q.scaled(np.sqrt(weighted(at.e**2, at.counts))).gram(), [], None
        h = at.leverage()
        squares = sandwich.squared_errors(form, at.e, h, rank / n, estimate.variance)
        saturated = np.flatnonzero(h > sandwich.SATURATED)
        named = batch.chunk.index[saturated].tolist() if len(saturated) else []
        traces = None
        if pulls is not None:
            traces = sandwich.row_df_sums(
                at.q, pulls, h, at.counts, at.whitened() if exact else None
            )
        return at.q.scaled(np.sqrt(weighted(squares, at.counts))).gram(), named, traces

    meat, saturated, traces = rows.total(summarise)
    matrix = whitener.lower_gram(meat) * (n / estimate.df_resid if kind == "HC1" else 1)
    covariance = Covariance(kind, kind, matrix, _same_df(estimate, estimate.df_resid))
    if traces:
        description = f"HC2 with {'' if exact else 'approximate '}Bell-McCaffrey df"
        df = sandwich.satterthwaite(traces, estimate.df_resid)
        covariance = replace(covariance, description=description, df=df)
    if saturated:
        note = (
            f"Leverage is 1 in {counted(len(saturated), 'row')} ({listing(saturated)}), which the "
            "model fits exactly. Robust errors take the pooled variance there."
        )
        covariance = replace(covariance, notes=(note,))
    return covariance


def _newey_west(estimate: Estimate, rows: Rows, lags: int) -> Covariance:
    if lags >= estimate.nobs:
        raise ProbregError(f"lags={lags} must be fewer than the {counted(estimate.nobs, 'row')}.")

    def summarise(batch: Batch) -> tuple[Serial, Array | None]:
        at = Residuals(estimate, batch)
        scores, beyond = at.whitened() * at.e, None
        if at.counts is not None:
            # Each copy of a row past the first lags + 1 adds one more window full of that row.
            copies = np.minimum(at.counts, lags + 1)
            beyond = (lags + 1) * (scores * (at.counts - copies)) @ scores.T
            scores = np.repeat(scores, copies.astype(int), axis=1)
        return Serial.of(sandwich.bartlett, scores, lags), beyond

    serial, beyond = rows.total(summarise, width=estimate.solution.rank)
    meat = serial.total if beyond is None else serial.total + beyond
    return Covariance(
        "HAC", f"Newey-West, {counted(lags, 'lag')}", meat, _same_df(estimate, estimate.df_resid)
    )


def _cluster_names(rows: Rows, counts: list[int]) -> str:
    names = [label(cluster.name) for cluster in rows.recipe.clusters]
    for name, count in zip(names, counts, strict=False):
        if count < 2:
            raise ProbregError(
                f"{name!r} makes one cluster, and clustered errors need several. Cluster by "
                'another column, or use cov_type="robust" alone.'
            )
    return " and ".join(
        f"{name} ({count:,} clusters)" for name, count in zip(names, counts, strict=False)
    )


def _clustered(estimate: Estimate, rows: Rows) -> Covariance:
    shared = rows.table.source.in_memory

    def summarise(batch: Batch) -> tuple[GroupSums, ...]:
        at, keys = Residuals(estimate, batch), batch.cluster_keys(shared)
        if len(keys) == 2:
            keys.append(pd.util.hash_array(keys[0]) + keys[1])
        scores = at.q.scaled(weighted(at.e, at.counts)).by_row()
        return tuple(GroupSums.of(key, scores) for key in keys)

    groups = rows.total(summarise)
    counts = [len(group.keys) for group in groups]
    description = f"clustered by {_cluster_names(rows, counts)}"
    meat = np.zeros((groups[0].sums.shape[1],) * 2)
    for sign, group, count in zip((1, 1, -1), groups, counts, strict=False):  # Cameron et al. 2011
        meat = meat + group.sums.T @ group.sums * (sign * count / (count - 1))
    matrix = estimate.whitener.lower_gram(meat) * ((estimate.nobs - 1) / estimate.df_resid)
    return Covariance(
        "cluster", description, matrix, _same_df(estimate, min(counts) - 1), min(counts)
    )


def _cr2(estimate: Estimate, rows: Rows) -> Covariance:
    shared, rank = rows.table.source.in_memory, estimate.solution.rank
    if len(rows.recipe.clusters) > 1:
        raise ProbregError(
            'cov_type="robust" (CR2) takes one cluster column. For two, use "cluster".'
        )

    def count(batch: Batch) -> GroupSums:
        return GroupSums.of(batch.cluster_keys(shared)[0], np.ones((batch.size, 1)))

    sizes = rows.total(count).sums
    description = f"CR2 by {_cluster_names(rows, [len(sizes)])}"
    if np.minimum(sizes, 2 * rank).sum() * rank > MOST_CR2_CELLS:
        raise ProbregError(
            f"CR2 on {len(sizes):,} clusters and {rank:,} columns would hold over "
            f'{MOST_CR2_CELLS:,} numbers. Use cov_type="cluster", which differs little with so '
            "many clusters."
        )

    def summarise(batch: Batch) -> sandwich.ClusterRows:
        at = Residuals(estimate, batch)
        return sandwich.ClusterRows.of(
            batch.cluster_keys(shared)[0], at.whitened(), at.e, at.counts
        )

    exact = len(sizes) * rank**3 <= sandwich.EXACT_DF_COST
    matrix, df = sandwich.cr2(
        rows.total(summarise, width=rank), len(sizes), _unit_directions(estimate), exact
    )
    description += f" with {'' if exact else 'approximate '}Bell-McCaffrey df"
    return Covariance("robust", description, matrix, df, len(sizes))
