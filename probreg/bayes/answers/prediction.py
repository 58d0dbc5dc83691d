"""The posterior predictive distribution of new rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from probreg.bayes.model.draws import Parameters
from probreg.bayes.posterior import PosteriorRecord
from probreg.design.new_rows import NewBatch, NewRows, RowVariance
from probreg.design.variables import Ranges
from probreg.errors import ProbregError
from probreg.estimators.estimate import Estimate
from probreg.estimators.group_effects import known
from probreg.inference.contrasts import Contrasts
from probreg.inference.prediction.intervals import Predictor, intervals, means
from probreg.inference.prediction.original import (
    Original,
    Prediction,
    normal_correction,
    original_mean,
)
from probreg.inference.questions.original_means import Averager
from probreg.numerics.arrays import Array
from probreg.numerics.groups.sums import fitted_by
from probreg.terminal import watched


@dataclass(frozen=True, eq=False)
class DrawnMeans:
    """Rows' means under each draw, but for absorbed effects' errors and new levels' effects."""

    posterior: PosteriorRecord
    draws: Parameters  # pooled
    centre: Callable[[NewBatch], Array]  # the posterior mean
    coef: Array  # columns × draws, about their means
    effects: list[Array]  # the random ones, about their means

    @classmethod
    def of(cls, posterior: PosteriorRecord) -> Self:
        estimate = posterior.estimate
        draws = pooled(posterior)
        effects = []
        if estimate.recipe.random:
            pairs = zip(posterior.groups.thinned.effects, posterior.groups.means, strict=True)
            effects = [drawn - mean for drawn, mean in pairs]
        coef = estimate.coordinates.basis @ (draws.theta - posterior.mean_theta).T
        return cls(posterior, draws, _mean_predictor(posterior), coef, effects)

    def deviations(self, batch: NewBatch) -> Array:
        """Give draws × rows, about the centre."""
        if self.effects:
            return batch.x.times(self.coef) + fitted_by(known(batch.members), self.effects)
        return self.posterior.estimate.within(batch.x, batch.members).times(self.coef)

    def row_sds(self, row_variance: RowVariance) -> Array:
        z = self.posterior.settings.centred_z(row_variance.z)
        return self.draws.row_sds(self.posterior.estimate, z, row_variance.visits)


def predict_means(posterior: PosteriorRecord, new: NewRows) -> pd.Series:
    recipe = posterior.estimate.recipe
    return means(recipe, new, {recipe.response: _mean_predictor(posterior)})[0]


@watched("Predicting")
def predict_intervals(
    posterior: PosteriorRecord,
    new: NewRows,
    ranges: Ranges,
    alpha: float,
    original: Original | None,
) -> pd.DataFrame:
    predictor = interval_predictor(posterior, alpha, new.observed, original)
    new = replace(new, is_on_original_scale=original is not None)
    count = len(pooled(posterior).sigma)
    return intervals(posterior.estimate.recipe, new, [predictor], ranges, width=count)[0]


def interval_predictor(
    posterior: PosteriorRecord, alpha: float, is_observed: bool, original: Original | None
) -> Predictor:
    estimate = posterior.estimate
    drawn_means = DrawnMeans.of(posterior)
    draws = drawn_means.draws
    if original:
        check_has_mean(draws)
    errors = posterior.errors(draws)

    def predictor(batch: NewBatch) -> Prediction:
        mean = drawn_means.centre(batch)
        values = drawn_means.deviations(batch)
        undrawn = undrawn_variances(estimate, draws, batch)
        # Both are draws about the mean: of the mean itself, and of what is predicted.
        of_mean = values + np.sqrt(undrawn) * errors[:, None] if batch.members else values
        spread = of_mean
        if batch.row_variance:
            sds = drawn_means.row_sds(batch.row_variance)
            if is_observed:
                spread = (
                    values
                    + np.sqrt(undrawn + sds**2 * batch.row_variance.variance) * errors[:, None]
                )
        if original is None:
            prediction = _summarised(mean, mean + spread, alpha)
            return _containing(prediction, mean + of_mean, alpha) if is_observed else prediction
        corrections = mean_corrections(posterior, original, batch, sds, np.roll(errors, 1))
        # The variances go in at their medians: with few groups, exp of one has no mean.
        sign = -1 if estimate.recipe.absorbed else 1
        from_uncertainty = normal_correction(original.scale, values.var(axis=0) + sign * undrawn)
        correction = np.median(corrections + from_uncertainty, axis=0)
        centre = original_mean(original.scale, mean, correction)
        if is_observed:  # an observation is transformed back as it is
            corrections = 0 * corrections
        drawn = original_mean(original.scale, mean + spread, corrections)
        return _summarised(centre, drawn, alpha)

    return predictor


def drawn_original_means(
    posterior: PosteriorRecord, averaged: Averager, original: Original
) -> Array:
    """Give means × pooled draws, of rows' average in the response's own units."""
    estimate = posterior.estimate
    drawn_means = DrawnMeans.of(posterior)
    draws = drawn_means.draws
    check_has_mean(draws)
    if estimate.recipe.absorbed:
        raise ProbregError(
            "A posterior draws no absorbed effects, so its means cannot be put on the original "
            "scale. Use the fit's, or write the grouping as a term."
        )
    errors = posterior.errors(draws)

    def sums(batch: NewBatch, weights: Array) -> Array:
        assert batch.row_variance is not None
        sds = drawn_means.row_sds(batch.row_variance)
        corrections = mean_corrections(posterior, original, batch, sds, errors)
        of_groups = normal_correction(original.scale, undrawn_variances(estimate, draws, batch))
        values = drawn_means.centre(batch) + drawn_means.deviations(batch)
        return original_mean(original.scale, values, corrections + of_groups) @ weights

    return averaged(sums, len(errors))


def pooled(posterior: PosteriorRecord) -> Parameters:
    """Give the pooled draws, thinned as any random effects' are."""
    if posterior.estimate.recipe.random:
        return posterior.groups.thinned.parameters
    return posterior.draws.parameters.pooled()


def _summarised(mean: Array, values: Array, alpha: float) -> Prediction:
    return Prediction(mean, values.std(axis=0), *_limits(values, alpha))


def _containing(observation: Prediction, means: Array, alpha: float) -> Prediction:
    """Widen an observation's interval to contain its mean's.

    Far from the data a row's error adds less than the Monte Carlo error of the limits.
    """
    lower, upper = _limits(means, alpha)
    return observation._replace(
        lower=np.minimum(observation.lower, lower), upper=np.maximum(observation.upper, upper)
    )


def _limits(values: Array, alpha: float) -> Array:
    by_row = values.T.copy()  # quantiles are quicker along the last axis
    return np.quantile(by_row, [alpha / 2, 1 - alpha / 2], 1, overwrite_input=True)


def check_has_mean(draws: Parameters) -> None:
    if draws.nu is not None:
        raise ProbregError(
            "Student-t errors have tails too heavy for a mean on the original scale. Use the "
            "normal likelihood, or transform an observation's limits back yourself."
        )


def mean_corrections(
    posterior: PosteriorRecord, original: Original, batch: NewBatch, sds: Array, errors: Array
) -> Array:
    """Scale the fit's smearing by each draw's variance, as draws × rows.

    Those draws ignore skew and clusters, so the rest of the correction's variance is added. The
    priors alone know no residuals, so their errors are normal.
    """
    assert batch.row_variance is not None
    if posterior.settings.is_prior_only:
        return normal_correction(original.scale, sds**2 * batch.row_variance.variance)
    estimate = posterior.estimate
    contrasts = Contrasts.of_rows(estimate, batch.x, batch.members)
    fitted = original.smearing.of_rows(batch.row_variance, contrasts)
    corrections = fitted.value * sds**2 / estimate.scale
    excess = np.maximum(fitted.variance - corrections.var(axis=0), 0)
    return corrections + np.sqrt(excess) * errors[:, None]


def _mean_predictor(posterior: PosteriorRecord) -> Callable[[NewBatch], Array]:
    estimate = posterior.estimate
    coef = posterior.mean_coef
    if not estimate.recipe.random:
        return lambda batch: estimate.means(batch.x, coef, batch.members)
    effects = posterior.groups.means
    return lambda batch: estimate.means(batch.x, coef) + fitted_by(known(batch.members), effects)


def undrawn_variances(estimate: Estimate, draws: Parameters, batch: NewBatch) -> Array | float:
    """Give, as draws × rows, the variance of absorbed effects, or of new levels' random ones."""
    if estimate.recipe.absorbed:
        assert estimate.groups is not None
        return np.outer(draws.sigma**2, estimate.groups.system.variances(batch.members).clip(0))
    variances: Array | float = 0.0
    for members, root in zip(batch.members, draws.group_roots(estimate), strict=True):
        is_new_level = members.codes < 0
        variances = variances + np.square(root.mT @ (members.values * is_new_level)).sum(axis=1)
    return variances
