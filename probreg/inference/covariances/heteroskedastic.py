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
    Columns,
    allowing_for_weights,
    widened_columns,
)
from probreg.inference.covariances.leverage import Leverages, stays_sparse
from probreg.inference.covariances.satterthwaite import (
    Satterthwaite,
    Unheld,
    bounded_noise,
    bounding_gram,
    lifted,
)
from probreg.numerics.arrays import Array, column_squares, weighted
from probreg.numerics.block import Block

HELD_ROWS = 50_000  # with more, leverages are too small for exact df to differ from their bound
HELD_CELLS = 10_000_000
CACHED_ROWS = 16_384  # whose products with some of thousands of contrasts stay in cache


class _Sums(NamedTuple):
    meat: Array
    saturated_labels: list[object]
    saturated_gram: Array | None = None
    held: list[Leverages] | None = None
    noise: Array | None = None


def heteroskedastic(estimate: Estimate, rows: Rows, kind: str) -> Covariance:
    """Give one of the named types, on the residual df."""

    def summarise(batch: Batch) -> _Sums:
        residuals = estimate.residuals(batch)
        if kind in ("HC0", "HC1"):
            return _Sums(_meat(residuals, residuals.e**2), [])
        return _corrected(residuals, residuals.leverage(), kind)

    sums = rows.total(summarise)
    matrix = estimate.whitener.lower_gram(sums.meat)
    if kind == "HC1":
        matrix *= estimate.nobs / estimate.df_resid
    degrees = Fixed(estimate.df_resid)
    return Covariance(estimate, kind, matrix, degrees, saturated=tuple(sums.saturated_labels))


def robust(estimate: Estimate, rows: Rows) -> Covariance:
    """Give HC2, or HC3 if the weights are estimated, with each contrast's own df."""
    kind = "HC3" if rows.recipe.log_variance else "HC2"
    whitener = estimate.whitener
    used = estimate.row_counts.used
    stored = len(estimate.recipe.design.dense_columns) if whitener.is_deferred else estimate.rank
    # Exact df need the whole hat matrix, and their bound only its diagonal.
    are_held = used <= HELD_ROWS and used * stored <= HELD_CELLS and not estimate.groups
    is_wide = stays_sparse(estimate)
    coefficients = None if are_held or is_wide else _unit_coefficients(estimate)
    widened = widened_columns(estimate, rows)

    def summarise(batch: Batch) -> _Sums:
        residuals = estimate.residuals(batch)
        piece = row_leverages(residuals)
        sums = _corrected(residuals, piece.h[:, 0], kind, widened)
        if sums.saturated_labels:
            sums = sums._replace(saturated_gram=piece.gram(1.0 * ~piece.live))
        if coefficients is None:
            return sums._replace(held=[piece] if are_held else None)
        return sums._replace(noise=_noise(piece, coefficients))

    sums = rows.total(summarise)
    unheld = _UnheldRows(estimate, rows)
    degrees = Satterthwaite(
        estimate,
        held=sums.held or [],
        unheld=None if are_held else unheld,
        saturated=None if sums.saturated_gram is None else whitener.lower_gram(sums.saturated_gram),
        most=estimate.df_resid,
        coefficient_noise=sums.noise,
    )
    if is_wide and not (degrees.is_exact() or sums.saturated_labels):
        [noise] = unheld.lifted_noise([_unit_coefficients(estimate)])
        degrees = replace(degrees, coefficient_noise=noise)
    covariance = Covariance(
        estimate,
        "robust",
        sums.meat if widened else whitener.lower_gram(sums.meat),
        degrees,
        is_df_approximate=not degrees.is_exact(),
        allows_for_weights=widened is not None,
        saturated=tuple(sums.saturated_labels),
    )
    return covariance if widened else allowing_for_weights(covariance, rows)


def _unit_coefficients(estimate: Estimate) -> Array:
    """Give a stack of the coefficients' unit directions, as they multiply the whitener's rows."""
    coordinates = estimate.coordinates
    whitener = estimate.whitener
    rows = coordinates.unshifted(whitener.metric) if whitener.is_deferred else coordinates.loadings
    lengths = np.sqrt(column_squares(coordinates.loadings.T))
    return (rows / np.maximum(lengths, 1e-300)[:, None])[..., None]


def _noise(piece: Leverages, stack: Array) -> Array:
    return bounded_noise(replace(piece, basis=None), stack)


def row_leverages(residuals: Residuals) -> Leverages:
    whitener = residuals.estimate.whitener
    basis = whitener.basis if whitener.is_deferred else None
    return Leverages(residuals.q, basis, residuals.leverage()[:, None], residuals.counts)


@dataclass(frozen=True, eq=False)
class _UnheldRows(Unheld):
    estimate: Estimate
    rows: Rows

    def noise(self, bases: Sequence[Array]) -> tuple[Array, ...]:
        if (whitener := self.estimate.whitener).is_deferred:
            bases = [lifted(whitener.basis, stack) for stack in bases]
        return self.lifted_noise(bases)

    def lifted_noise(self, bases: Sequence[Array]) -> tuple[Array, ...]:
        estimate = self.estimate

        def summarise(batch: Batch) -> tuple[Array, ...]:
            piece = row_leverages(estimate.residuals(batch))
            return tuple(_noise(piece, stack) for stack in bases)

        width = max(stack.shape[2] for stack in bases)
        longest = CACHED_ROWS if stays_sparse(estimate) else CHUNK_ROWS
        return self.rows.total(summarise, width=width, longest=longest)

    def bounding_form(self) -> Array:
        estimate = self.estimate
        gram = self.rows.total(
            lambda batch: bounding_gram(row_leverages(estimate.residuals(batch)))
        )
        return estimate.whitener.lower_gram(gram)


def _corrected(
    residuals: Residuals, leverage: Array, kind: str, widened: Columns | None = None
) -> _Sums:
    """Estimate each row's variance under HC2, HC3 or HC4 (Cribari-Neto 2004).

    A row with leverage 1 says nothing of its own variance, and gets the pooled one.
    """
    estimate = residuals.estimate
    is_saturated = leverage > SATURATED
    room = np.where(is_saturated, 1.0, 1 - leverage)
    if kind == "HC3":
        room **= 2
    elif kind == "HC4":
        room **= np.minimum(4, leverage / (1 - estimate.df_resid / estimate.nobs))
    variances = np.where(is_saturated, estimate.variance, residuals.e**2 / room)
    labels = []
    if is_saturated.any():  # a row that absorbed groups fit by themselves has no say in the slopes
        matters = is_saturated & (residuals.design_leverage() > 1 - SATURATED)
        labels = residuals.batch.chunk.index[matters].tolist()
    return _Sums(_meat(residuals, variances, widened), labels)


def _meat(residuals: Residuals, variances: Array, widened: Columns | None = None) -> Array:
    columns = Block(widened.of(residuals)) if widened else residuals.q
    return columns.scaled(np.sqrt(weighted(variances, residuals.counts))).gram()
