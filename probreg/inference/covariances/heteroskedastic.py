"""Covariances for independent rows of unequal variance: HC0 to HC4, and the robust default."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from probreg.design.masked import CHUNK_ROWS
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.estimators.estimate import SATURATED, Estimate, Residuals
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.covariances.degrees import Fixed
from probreg.inference.covariances.estimated_weights import (
    allowing_for_weights,
    inflated_columns,
)
from probreg.inference.covariances.extended import Combinations
from probreg.inference.covariances.leverage import Leverages, stays_sparse
from probreg.inference.covariances.satterthwaite import (
    CoefficientVariances,
    Satterthwaite,
    Undecomposed,
    bounding_gram,
    lifted,
    variance_bound,
)
from probreg.numerics.arrays import Array, column_squares, weighted
from probreg.numerics.block import Block

STORED_ROWS = 50_000  # with more, leverages are too small for exact df to differ from their bound
STORED_CELLS = 10_000_000
CACHED_ROWS = 16_384  # whose products with some of thousands of contrasts stay in cache


class _MeatSums(NamedTuple):
    meat: Array
    saturated_labels: list[object]
    saturated_gram: Array | None = None
    stored: list[Leverages] | None = None
    total_variances: Array | None = None  # of the coefficients, for their df


def named(estimate: Estimate, rows: Rows, kind: str) -> Covariance:
    """Give one of the named types, on the residual df."""

    def summarise(batch: Batch) -> _MeatSums:
        residuals = estimate.residuals(batch)
        if kind in ("HC0", "HC1"):
            return _MeatSums(_meat(residuals, residuals.working() ** 2), [])
        return _corrected(residuals, residuals.leverage(), kind)

    sums = rows.total(summarise)
    matrix = estimate.whitener.whitened_gram(sums.meat)
    if kind == "HC1":
        matrix *= estimate.nobs / estimate.df_resid
    degrees = Fixed(estimate.df_resid)
    return Covariance(estimate, kind, matrix, degrees, saturated=tuple(sums.saturated_labels))


def robust(estimate: Estimate, rows: Rows) -> Covariance:
    """Give HC2, or HC3 if the weights are estimated, with each contrast's own df."""
    kind = "HC3" if rows.recipe.log_variance else "HC2"
    whitener = estimate.whitener
    used = estimate.row_counts.used
    columns = len(estimate.recipe.design.dense_columns) if whitener.is_deferred else estimate.rank
    # Exact df need the whole hat matrix, and their bound only its diagonal.
    are_stored = used <= STORED_ROWS and used * columns <= STORED_CELLS and not estimate.groups
    is_wide = stays_sparse(estimate)
    coefficients = None if are_stored or is_wide else _unit_coefficients(estimate)
    inflated = inflated_columns(estimate, rows)

    def summarise(batch: Batch) -> _MeatSums:
        residuals = estimate.residuals(batch)
        leverages = row_leverages(residuals)
        sums = _corrected(residuals, leverages.h[:, 0], kind, inflated)
        if sums.saturated_labels:
            sums = sums._replace(saturated_gram=leverages.saturated_gram())
        if coefficients is None:
            return sums._replace(stored=[leverages] if are_stored else None)
        return sums._replace(total_variances=_variance_bound(leverages, coefficients))

    sums = rows.total(summarise)
    streamed = _StreamedRows(estimate, rows)
    degrees = Satterthwaite(
        whitener,
        decomposed=sums.stored or [],
        undecomposed=None if are_stored else streamed,
        saturated=None
        if sums.saturated_gram is None
        else whitener.whitened_gram(sums.saturated_gram),
        most=estimate.df_resid,
    )
    total_variances = sums.total_variances
    if is_wide and not (degrees.is_exact() or sums.saturated_labels):
        [total_variances] = streamed.lifted_variances([_unit_coefficients(estimate)])
    if total_variances is not None:
        known = CoefficientVariances(estimate.coordinates.loadings, total_variances)
        degrees = replace(degrees, coefficients=known)
    covariance = Covariance(
        estimate,
        "robust",
        sums.meat if inflated else whitener.whitened_gram(sums.meat),
        degrees,
        is_df_approximate=not degrees.is_exact(),
        allows_for_weights=inflated is not None,
        saturated=tuple(sums.saturated_labels),
    )
    return covariance if inflated else allowing_for_weights(covariance, rows)


def _unit_coefficients(estimate: Estimate) -> Array:
    """Give a stack of the coefficients' unit directions, as they multiply the whitener's rows."""
    coordinates = estimate.coordinates
    whitener = estimate.whitener
    rows = coordinates.unshifted(whitener.metric) if whitener.is_deferred else coordinates.loadings
    lengths = np.sqrt(column_squares(coordinates.loadings.T))
    return (rows / np.maximum(lengths, 1e-300)[:, None])[..., None]


def _variance_bound(leverages: Leverages, stack: Array) -> Array:
    return variance_bound(replace(leverages, basis=None), stack)


def row_leverages(residuals: Residuals) -> Leverages:
    whitener = residuals.estimate.whitener
    basis = whitener.basis if whitener.is_deferred else None
    return Leverages(residuals.q, basis, residuals.leverage()[:, None], residuals.counts)


@dataclass(frozen=True, eq=False)
class _StreamedRows(Undecomposed):
    estimate: Estimate
    rows: Rows

    def total_variances(self, bases: Sequence[Array]) -> tuple[Array, ...]:
        if (whitener := self.estimate.whitener).is_deferred:
            bases = [lifted(whitener.basis, stack) for stack in bases]
        return self.lifted_variances(bases)

    def lifted_variances(self, bases: Sequence[Array]) -> tuple[Array, ...]:
        estimate = self.estimate

        def summarise(batch: Batch) -> tuple[Array, ...]:
            leverages = row_leverages(estimate.residuals(batch))
            return tuple(_variance_bound(leverages, stack) for stack in bases)

        width = max(stack.shape[2] for stack in bases)
        longest = CACHED_ROWS if stays_sparse(estimate) else CHUNK_ROWS
        return self.rows.total(summarise, width=width, longest=longest)

    def bounding_form(self) -> Array:
        estimate = self.estimate
        gram = self.rows.total(
            lambda batch: bounding_gram(row_leverages(estimate.residuals(batch)))
        )
        return estimate.whitener.whitened_gram(gram)


def _corrected(
    residuals: Residuals, leverage: Array, kind: str, inflated: Combinations | None = None
) -> _MeatSums:
    """Estimate each row's variance under HC2, HC3 or HC4 (Cribari-Neto 2004).

    A row with leverage 1 says nothing of its own variance, and gets the pooled one.
    """
    estimate = residuals.estimate
    is_saturated = leverage > SATURATED
    one_minus_h = np.where(is_saturated, 1.0, 1 - leverage)
    divisor = one_minus_h
    if kind == "HC3":
        divisor = one_minus_h**2
    elif kind == "HC4":
        mean_leverage = 1 - estimate.df_resid / estimate.nobs
        divisor = one_minus_h ** np.minimum(4, leverage / mean_leverage)
    variances = np.where(is_saturated, estimate.variance, residuals.working() ** 2 / divisor)
    labels = []
    if is_saturated.any():  # a row that absorbed groups fit by themselves has no say in the slopes
        matters = is_saturated & (residuals.design_leverage() > 1 - SATURATED)
        labels = residuals.batch.chunk.index[matters].tolist()
    return _MeatSums(_meat(residuals, variances, inflated), labels)


def _meat(residuals: Residuals, variances: Array, inflated: Combinations | None = None) -> Array:
    columns = Block(inflated.of(residuals)) if inflated else residuals.q
    return columns.scaled(np.sqrt(weighted(variances, residuals.counts))).gram()
