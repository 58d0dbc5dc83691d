"""A fit that is linear in the response, once its other choices are held.

Those are the variance parameters but for σ, a resistant fit's row weights and scale, and a
penalty with its active set. What a refit without some rows predicts then has a closed form.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from probreg.design.new_rows import RowVariance
from probreg.design.recipe import Batch
from probreg.estimators.estimate import Estimate
from probreg.estimators.group_effects import GroupEffects
from probreg.estimators.point import PointEstimate
from probreg.inference.evaluation.scores import Predicted, Scores
from probreg.inference.prediction.empirical import Limits
from probreg.inference.prediction.original import Original, normal_correction
from probreg.numerics.arrays import Array, or_ones, root, weighted
from probreg.numerics.block import Block
from probreg.numerics.coordinates import Whitener
from probreg.numerics.distributions import t_critical


class Fitted(NamedTuple):
    """A batch as the whole fit sees it, before any weights."""

    x: Block  # less any groups' fit to each column
    errors: Array
    row_weights: Array | None = None  # of a resistant fit


class Deleted(NamedTuple):
    """What refits make of the rows that they lack. Variances are over σ²."""

    errors: Array  # NaN for a row that cannot be predicted
    mean_variance: Array
    effects_variance: Array | float  # the part of that which is there at known coefficients
    ssr: Array  # of each row's refit
    df_resid: Array | float


@dataclass(frozen=True, eq=False)
class Smoother:
    """In its whitener's coordinates, the Gram matrix with any penalty is the identity."""

    whitener: Whitener
    fitted: Callable[[Batch], Fitted]
    estimate: Estimate | None = None  # None if there is no model of the errors

    @classmethod
    def of(cls, estimate: Estimate) -> Self:
        def fitted(batch: Batch) -> Fitted:
            residuals = estimate.residuals(batch)
            return Fitted(residuals.within(), residuals.raw, residuals.row_weights())

        return cls(estimate.whitener, fitted, estimate)

    @classmethod
    def of_point(cls, estimate: PointEstimate, basis: Array) -> Self:
        def fitted(batch: Batch) -> Fitted:
            return Fitted(batch.x, batch.y[0] - batch.x.times(estimate.coef))

        return cls(Whitener(basis, is_deferred=False), fitted)

    @property
    def rank(self) -> int:
        return self.whitener.basis.shape[1]

    @property
    def groups(self) -> GroupEffects | None:
        return self.estimate.groups if self.estimate else None

    @property
    def ssr(self) -> float:
        return self.estimate.ssr if self.estimate else np.nan

    @property
    def df_resid(self) -> float:
        return self.estimate.df_resid if self.estimate else np.nan

    def columns(self, fitted: Fitted) -> Array:
        """Give the columns in those coordinates, and then the residuals."""
        return np.vstack([fitted.x.times(self.whitener.basis), fitted.errors])

    def whitened(self, batch: Batch) -> Array:
        """Give those as they enter the sum of squares."""
        fitted = self.fitted(batch)
        columns = weighted(batch.whitened(self.columns(fitted)), root(fitted.row_weights))
        return weighted(columns, root(batch.counts))


@dataclass(frozen=True, eq=False)
class Scorer:
    """Turns what refits make of a batch into its scores."""

    estimate: Estimate | None
    alpha: float
    original: Original | None
    limits: Limits | None = None  # of empirical intervals, which are held

    def __call__(self, batch: Batch, deleted: Deleted) -> Scores:
        response = batch.response
        mean = response - deleted.errors
        noise = 1 / or_ones(batch.precision, batch.size)
        predicted = Predicted.of_points(or_ones(batch.counts, batch.size), response, mean)
        effects_variance: Array | float = 0.0
        if self.estimate:
            scale, df = _scale_and_df(self.estimate, deleted)
            std_error = np.sqrt(scale * (noise + deleted.mean_variance))
            limits = self._limits(mean, std_error, np.sqrt(scale * deleted.mean_variance), df)
            predicted = predicted.with_student_t(std_error, df).with_interval(*limits)
            effects_variance = scale * deleted.effects_variance
        if original := self.original:
            sign = -1 if batch.recipe.absorbed else 1  # as for a new row
            correction = original.smearing.corrections(RowVariance(noise, np.empty(0)))
            correction += sign * normal_correction(original.scale, np.nan_to_num(effects_variance))
            predicted = predicted.on_original_scale(original.scale, original.mean(mean, correction))
        return Scores.of(predicted, batch.recipe.has_sampling_weights)

    def _limits(
        self, mean: Array, std_error: Array, of_mean: Array, df: Array | float
    ) -> tuple[Array, Array]:
        critical = t_critical(self.alpha, df)
        if self.limits:
            return self.limits.around(mean, std_error, critical * of_mean)
        return mean - critical * std_error, mean + critical * std_error


def _scale_and_df(estimate: Estimate, deleted: Deleted) -> tuple[Array | float, Array | float]:
    """Give each refit's σ², and the df of that."""
    if estimate.is_scale_known:
        return 1.0, np.inf
    df = np.where(np.greater(deleted.df_resid, 0), deleted.df_resid, np.nan)
    if estimate.own_errors:  # the row weights rest on this scale
        return estimate.scale, df
    divisor = df + estimate.parameters if estimate.description.criterion == "ML" else df
    return np.maximum(deleted.ssr, 0) / divisor, df
