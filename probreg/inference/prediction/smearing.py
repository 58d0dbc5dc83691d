"""What a row's error adds to its mean on the original scale, by Duan's (1983) smearing.

This correction is log E exp(error) for a response in logs, and E error² for one in square roots. It
is tabulated against the row's variance, so a model needs no rows to predict with it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from probreg.design.new_rows import RowVariance
from probreg.design.recipe import Batch, Recipe
from probreg.design.rows import Rows
from probreg.estimators.estimate import SATURATED, Estimate, Residuals
from probreg.estimators.point import PointEstimate
from probreg.estimators.variance.columns import whitening
from probreg.formula.scales import Scale, scale_of
from probreg.inference.contrasts import Contrasts
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.covariances.leverage import Keys
from probreg.inference.covariances.units import independent_units
from probreg.numerics.arrays import Array, column_squares, inner, root, weighted
from probreg.numerics.sums import GroupSums, Moments

TABULATED_SDS = np.square(np.arange(1, 21) / 10)  # of the error in natural logs
MOST_EXPONENT = 150  # whose exponential's fourth power is still a float
MANY_LEVELS = 30  # enough to stand for clusters


class Correction(NamedTuple):
    """For some rows, the correction and its error."""

    value: Array
    variance: Array
    covariance: Array  # with the fitted mean
    df: float


@dataclass(frozen=True, eq=False)
class Smearing:
    """The correction at some sds. Its errors run over those, and then a variance model's slopes."""

    sds: Array  # over σ
    ratios: Array  # of the correction to sd²
    slopes: Array  # which makes a variance model's columns orthonormal, less the constant
    matrix: Array  # the covariance of the errors
    cross: Array  # their covariance with the whitened coefficients
    df: float

    def corrections(self, row_variance: RowVariance) -> Array:
        return self.ratios @ self._of_ratios(row_variance)

    def loadings(self, row_variance: RowVariance) -> Array:
        """Give each correction's slopes in what `matrix` is the covariance of."""
        of_slopes = self.corrections(row_variance) * (self.slopes.T @ row_variance.z)
        return np.vstack([self._of_ratios(row_variance), of_slopes])

    def _of_ratios(self, row_variance: RowVariance) -> Array:
        sds = np.sqrt(row_variance.variance)
        shares = [np.interp(sds, self.sds, unit) for unit in np.eye(len(self.sds))]
        return np.array(shares) * row_variance.variance

    def of_rows(self, row_variance: RowVariance, means: Contrasts) -> Correction:
        return self.with_error(self.corrections(row_variance), self.loadings(row_variance), means)

    def with_error(self, value: Array, loadings: Array, means: Contrasts) -> Correction:
        cross = means.whitener.for_rows(self.cross) if means.whitener else self.cross
        return Correction(
            value,
            variance=np.einsum("ij,ij->j", loadings, self.matrix @ loadings).clip(0),
            covariance=np.einsum("ij,ij->j", loadings, means.directions.times(cross)),
            df=self.df,
        )


def smear(covariance: Covariance, rows: Rows, scale: Scale) -> Smearing:
    """Find the correction in one pass, and in another its error, under the same dependence."""
    estimate = covariance.estimate
    recipe = rows.recipe
    slopes = whitening(rows, recipe.log_variance)[:, 1:] if recipe.log_variance else np.eye(0)
    is_typical = bool(estimate.description.resistance)  # on either scale, with no correction
    if not estimate.ssr or recipe.is_meta_regression or is_typical:
        # A study's own error cannot be told from its random effect, but its variance is given.
        ratio = estimate.scale * (scale.rate**2 / 2 if scale.kind == "log" else 1)
        ratio *= not is_typical
        cross = np.zeros((estimate.rank, 1))
        return Smearing(np.ones(1), np.array([ratio]), slopes, np.zeros((1, 1)), cross, np.inf)
    summands = _Summands.tabulated(recipe, estimate.variance, scale, slopes)
    sds = summands.sds
    width = len(sds) + len(slopes)
    averages = rows.total(
        lambda batch: summands.summed(_Deleted.of(estimate.residuals(batch)), batch), width=width
    )
    sandwiches = [
        _errors(estimate, rows, partial(summands.influence, sums=averages), keys_of, width)
        for keys_of in _units(covariance, rows)
    ]
    inflation = _serial_inflation(covariance)
    corrections = summands.corrections(averages)
    matrix = np.sum([sandwich.matrix for sandwich in sandwiches], axis=0)
    # A sample that misses the upper tail has a low correction, and also makes it look precise.
    at_least = _normal_variance(scale, corrections) / (estimate.df_resid * sds**4)
    shortfall = np.sqrt(np.maximum(at_least - matrix.diagonal()[: len(sds)], 0))
    matrix[: len(sds), : len(sds)] += np.outer(shortfall, shortfall)
    return Smearing(
        sds=sds,
        ratios=corrections / sds**2,
        slopes=slopes,
        matrix=inflation * matrix,
        cross=inflation * np.sum([sandwich.cross for sandwich in sandwiches], axis=0),
        df=min(sandwich.df for sandwich in sandwiches),
    )


def smear_point(estimate: PointEstimate, rows: Rows) -> Smearing | None:
    """Find the correction alone, for coefficients that have no errors, if the response has one."""
    recipe = rows.recipe
    if not (scale := scale_of(recipe.responses[0])):
        return None

    def residuals(batch: Batch) -> _Deleted:
        errors = weighted(batch.y[0] - batch.x.times(estimate.coef), root(batch.precision))
        return _Deleted(np.ones(batch.size), errors, np.zeros(batch.size))

    moments = rows.total(lambda batch: Moments.of(residuals(batch).errors, batch.counts))
    summands = _Summands.tabulated(recipe, moments.sd**2 or 1.0, scale, np.eye(0))
    sds = summands.sds
    sums = rows.total(lambda batch: summands.summed(residuals(batch), batch), width=len(sds))
    unknown = np.empty((0, 0))
    return Smearing(sds, summands.corrections(sums) / sds**2, unknown, unknown, unknown, np.nan)


def _normal_variance(scale: Scale, corrections: Array) -> Array:
    """Give the variance of one row's influence, if normal errors made these corrections."""
    if scale.kind == "log":
        return np.expm1(2 * corrections) - 2 * corrections
    return 2 * corrections**2


class _SmearingSums(NamedTuple):
    weight: float
    errors: float
    summands: Array
    excess: float


class _Deleted(NamedTuple):
    """Residuals from the effects that the other rows of a level give, and what they weigh.

    A residual from its own level's effect is too small, and less skewed than the error.
    """

    weights: Array
    errors: Array
    excess: Array  # what those effects add to each one's variance, over σ²

    @classmethod
    def of(cls, residuals: Residuals) -> "_Deleted":
        h = np.broadcast_to(residuals.group_leverage(), residuals.e.shape)
        one_minus_h = 1 - weighted(h, residuals.batch.sampling_weights)
        is_unsaturated = one_minus_h > 1 - SATURATED
        one_minus_h = np.where(is_unsaturated, one_minus_h, 1)
        weights = one_minus_h * is_unsaturated
        return cls(weights, residuals.e / one_minus_h * is_unsaturated, 1 / one_minus_h - 1)


@dataclass(frozen=True, eq=False)
class _Summands:
    """The terms whose average gives the correction at each sd."""

    variance: float  # of the weighted residuals
    scale: Scale
    sds: Array
    slopes: Array

    @classmethod
    def tabulated(cls, recipe: Recipe, variance: float, scale: Scale, slopes: Array) -> "_Summands":
        sds = np.ones(1)
        if recipe.has_unequal_variances and scale.kind == "log":
            sds = TABULATED_SDS / (scale.rate * np.sqrt(variance))
        return cls(variance, scale, sds, slopes)

    def of(self, deleted: _Deleted) -> Array:
        excess = self.variance * deleted.excess
        if self.scale.kind == "sqrt":
            return (deleted.errors**2 - excess)[None]
        rates = self.scale.rate * self.sds[:, None]
        return np.expm1(np.minimum(rates * deleted.errors - rates**2 * excess / 2, MOST_EXPONENT))

    def summed(self, deleted: _Deleted, batch: Batch) -> _SmearingSums:
        weights = weighted(deleted.weights, batch.counts)
        return _SmearingSums(
            weight=weights.sum(),
            errors=float(deleted.errors @ weights),
            summands=self.of(deleted) @ weights,
            excess=float(deleted.excess @ weights),
        )

    def corrections(self, sums: _SmearingSums) -> Array:
        mean = sums.summands / sums.weight
        if self.scale.kind == "sqrt":
            return mean
        return np.log1p(mean) - self.scale.rate * self.sds * sums.errors / sums.weight

    def influence(self, residuals: Residuals, sums: _SmearingSums) -> Array:
        """Give how far one copy of each row moves each ratio, and each slope of the variance."""
        estimate = residuals.estimate
        deleted = _Deleted.of(residuals)
        mean = sums.summands[:, None] / sums.weight
        influence = self.of(deleted) - mean
        per_variance = 1.0
        if self.scale.kind == "log":
            sds = self.sds[:, None]
            centred = deleted.errors - sums.errors / sums.weight
            influence = (influence / (1 + mean) - self.scale.rate * sds * centred) / sds**2
            per_variance = self.scale.rate**2 / 2
        influence *= deleted.weights / sums.weight
        excess_square = residuals.e**2 - estimate.variance * (1 - residuals.leverage())
        # The excess that was taken off rests on σ².
        influence -= per_variance * sums.excess / sums.weight * excess_square / estimate.df_resid
        if log_variance := estimate.recipe.log_variance:
            u = self.slopes.T @ log_variance.columns(residuals.batch)
            influence = np.vstack([influence, u * excess_square * estimate.nobs / estimate.ssr])
        return influence


class _Errors(NamedTuple):
    matrix: Array
    cross: Array
    df: float


def _units(covariance: Covariance, rows: Rows) -> list[Keys | None]:
    """Give the keys of the independent units, for each clustering. None stands for the rows."""
    if covariance.clusterings:
        return [*independent_units(rows)]
    levels = [len(grouping.levels) for grouping in rows.recipe.groupings]
    if max(levels, default=0) < MANY_LEVELS:
        return [None]
    largest = int(np.argmax(levels))  # the residuals of a short level are tied together
    return [lambda batch: batch.members[largest].codes]


def _errors(
    estimate: Estimate,
    rows: Rows,
    influence: Callable[[Residuals], Array],
    keys_of: Keys | None,
    width: int,
) -> _Errors:
    """Make the sandwich of the rows' influence, with that of the coefficients."""

    def by_row(batch: Batch) -> tuple[Array, Array]:
        residuals = estimate.residuals(batch)
        influences = weighted(influence(residuals), batch.sampling_weights)
        gram = inner(weighted(influences, batch.frequencies), influences)
        return gram, residuals.scores().against(influences)

    def by_unit(batch: Batch) -> tuple[GroupSums, GroupSums]:
        assert keys_of is not None
        residuals = estimate.residuals(batch)
        keys = keys_of(batch)
        influences = weighted(influence(residuals), batch.counts)
        return GroupSums.of(keys, influences.T), GroupSums.of(keys, residuals.scores().by_row())

    if keys_of is None:
        matrix, cross = rows.total(by_row, width=width)
        df = estimate.df_resid
        factor = estimate.nobs / (estimate.nobs - estimate.rank)
    else:
        influences, scores = (by_key.sums for by_key in rows.total(by_unit, width=width))
        matrix, cross = influences.T @ influences, scores.T @ influences
        df = len(influences) - 1
        factor = len(influences) / df
    return _Errors(factor * matrix, factor * estimate.whitener.whitened_sums(cross), df)


def _serial_inflation(covariance: Covariance) -> float:
    """Take the summands to persist as the errors do. Those of a normal series persist less."""
    if correlation := covariance.estimate.recipe.correlation:
        return correlation.variance_inflation
    ones = covariance.estimate.coordinates.ones
    if not covariance.autocorrelation:
        return 1.0
    directions = ones[:, None] if ones.any() else np.eye(len(ones))
    variance = (directions * covariance.times(directions)).sum() / column_squares(directions).sum()
    return max(float(variance) / covariance.estimate.variance, 1.0)
