"""Covariances for rows in time order: Newey and West's, or on a panel Driscoll and Kraay's.

This reads the rows as a series. With no lags given, `prewhitening.py` takes it from there.
"""

import numpy as np

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.errors import ProbregError, counted
from probreg.estimators.estimate import SATURATED, Estimate, Residuals
from probreg.inference.covariances.clusters import ClusterSums, blind_to, cluster_sums
from probreg.inference.covariances.covariance import Autocorrelation, Covariance
from probreg.inference.covariances.degrees import Fixed
from probreg.inference.covariances.extended import Extended
from probreg.inference.covariances.groups.dummies import can_write_out, with_dummies
from probreg.inference.covariances.heteroskedastic import row_leverages
from probreg.inference.covariances.leverage import Matrix
from probreg.inference.covariances.prewhitening import (
    Series,
    Summary,
    bartlett,
    prewhitened,
    products_of,
)
from probreg.numerics.arrays import Array, column_squares, root, weighted
from probreg.numerics.groups.matrices import dense
from probreg.numerics.sums import GroupSums, Serial
from probreg.spelling import as_given, option

MOST_SEASONS = 400  # absorbed levels that are written out: enough for the days of a year


def hac(estimate: Estimate, rows: Rows, lags: int | None) -> Covariance:
    if not rows.recipe.timing:
        _check_order(rows)
    if lags is not None:
        return _newey_west(estimate, rows, lags)
    seasonal = _with_seasons(estimate, rows)
    series = _by_time(seasonal, rows) if rows.recipe.timing else _by_row(estimate, seasonal, rows)
    return prewhitened(estimate, series)


def _newey_west(estimate: Estimate, rows: Rows, lags: int) -> Covariance:
    sums = cluster_sums(estimate, rows, Batch.times) if rows.recipe.timing else None
    periods = len(sums.keys) if sums else estimate.nobs
    if lags >= periods:
        unit = "time" if sums else "row"
        raise ProbregError(
            f"{as_given('lags', lags)} must be fewer than the {counted(periods, unit)}."
        )

    def summarise(batch: Batch) -> tuple[Serial, Array | None]:
        residuals = estimate.residuals(batch)
        if batch.counts is None:
            return Serial.of(bartlett, estimate.whitener.dense(residuals.scores()), lags), None
        # A row's copies follow each other, and each past the first lags + 1 adds one full window.
        scores = residuals.whitened() * residuals.working()
        copies = np.minimum(batch.counts, lags + 1)
        beyond = (lags + 1) * (scores * (batch.counts - copies)) @ scores.T
        return Serial.of(bartlett, np.repeat(scores, copies.astype(int), axis=1), lags), beyond

    if sums:
        matrix = bartlett(_whitened(estimate, sums.scores), lags)
    else:
        serial, beyond = rows.total(summarise, width=estimate.rank)
        matrix = serial.total if beyond is None else serial.total + beyond
    return Covariance(
        estimate,
        "HAC",
        matrix,
        Fixed(min(estimate.df_resid, periods - 1)),
        autocorrelation=Autocorrelation(lags, periods, periods < estimate.row_counts.used),
    )


def _with_seasons(estimate: Estimate, rows: Rows) -> Estimate:
    """Write out the absorbed groupings that follow from the time, as months do and firms do not.

    They change how the residuals persist. So absorbing them must give what their dummies would.
    """
    sizes = np.array([len(grouping.levels) for grouping in rows.recipe.absorbed])
    is_season = sizes <= MOST_SEASONS
    if rows.recipe.timing and is_season.any():

        def moments(batch: Batch) -> GroupSums:
            codes = np.array([members.codes for members in batch.members], float)
            return GroupSums.of(batch.times(), np.vstack([codes**0, codes, codes**2]).T)

        count, total, squares = np.split(rows.total(moments).sums, 3, axis=1)
        is_season &= (count * squares == total**2).all(axis=0)  # no code varies within a time
        is_season &= sizes < len(count)  # an effect for each time leaves nothing to persist
    others = np.flatnonzero(~is_season).tolist()
    if not (is_season.any() and can_write_out(estimate, others)):
        return estimate
    return Extended(estimate, with_dummies(estimate, others).effects, estimate.groups)


def _by_time(estimate: Estimate, rows: Rows) -> Series:
    """Take the weighted mean of the rows that share a time, scaled to the variance of one row."""

    def summarise(batch: Batch) -> GroupSums:
        residuals = estimate.residuals(batch)
        of_design = residuals.design_leverage()
        leverage = of_design + residuals.group_leverage()
        roots = weighted(np.ones(batch.size), residuals.root_precision)
        shares = weighted(roots, batch.counts)
        q = residuals.q.scaled(shares)
        averaged = [
            residuals.working(),
            _corrected(residuals.working(), leverage),
            roots * leverage,
        ]
        summed = [shares * roots, weighted(of_design, batch.counts), np.ones(batch.size)]
        columns = np.vstack([q.dense, shares * averaged, *summed])
        return GroupSums.of(batch.times(), q.resized(columns).by_row())

    total = rows.total(summarise)
    errors, corrected, leverage, weights, of_design, sizes = dense(total.sums[:, -6:]).T
    sums = ClusterSums(total.keys, total.sums[:, :-6], of_design, sizes)
    roots = np.sqrt(weights)
    q = _whitened(estimate, sums.scores) / roots
    leverage = leverage / weights
    within = None
    if sizes.max() > 1:
        scores = cluster_sums(estimate, rows, Batch.times, corrected=True).scores
        within = _whitened(estimate, scores) - q * corrected / roots
        constant = roots / np.linalg.norm(roots)
        if estimate.groups and np.square(q @ constant).sum() < 0.5:  # it is 0 if groups hold it
            q = np.vstack([q, constant])
        leverage = column_squares(q)  # that of the time's mean
    columns = np.vstack([q, _corrected(errors / roots, leverage)])
    blind = blind_to(estimate, rows, Batch.times, sums)
    periods = len(sums.keys)
    products = products_of(columns, periods)
    return Series(periods, products, lambda summary, lags: summary(columns, lags), blind, within)


def _by_row(estimate: Estimate, seasonal: Estimate, rows: Rows) -> Series:
    """Take the rows in their own order. A row's copies share its time."""
    periods = estimate.row_counts.used

    def columns(residuals: Residuals, leverage: Array) -> Array:
        errors = _corrected(residuals.working(), leverage)
        return weighted(np.vstack([residuals.whitened(), errors]), root(residuals.counts))

    def first(batch: Batch) -> tuple[Serial, Array | None]:
        residuals = seasonal.residuals(batch)
        leverage = residuals.leverage()
        saturated = (
            row_leverages(residuals).saturated_gram() if leverage.max() > SATURATED else None
        )
        return products_of(columns(residuals, leverage), periods), saturated

    def total(summary: Summary, lags: int) -> Array:
        def summarise(batch: Batch) -> Serial:
            residuals = estimate.residuals(batch)
            return Serial.of(summary, columns(residuals, residuals.leverage()), lags)

        return rows.total(summarise, width=estimate.rank).total

    products, gram = rows.total(first, width=seasonal.rank)
    blind = None if gram is None else seasonal.whitener.whitened_gram(gram)
    return Series(periods, products, total, blind)


def _corrected(residuals: Array, leverage: Array) -> Array:
    return residuals / np.sqrt(np.maximum(1 - leverage, 1 - SATURATED))


def _whitened(estimate: Estimate, sums: Matrix) -> Array:
    """Give sums by time in whitened coordinates, as columns × times."""
    return (sums @ estimate.coordinates.basis if estimate.whitener.is_deferred else sums).T


def _check_order(rows: Rows) -> None:
    """Refuse rows that a date in the model shows to be out of order."""
    dates = [name for name, kind in rows.recipe.kinds.items() if kind == "date"]
    if not dates:
        return

    def turns(values: Array, lags: int) -> Array:
        steps = np.diff(values)
        return np.array([(steps > 0).sum(axis=1), (steps < 0).sum(axis=1)])

    def summarise(batch: Batch) -> Serial:
        return Serial.of(turns, np.array([batch.chunk.columns[name].values for name in dates]), 1)

    if rows.total(summarise).total.all():
        raise ProbregError(
            f"{option('cov_type', 'HAC')} takes the rows in order, but {dates[0]!r} goes back and "
            f"forth. Name the column that orders them, as in {option('time', dates[0])}."
        )
