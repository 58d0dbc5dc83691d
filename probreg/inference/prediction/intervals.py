"""Predictions for new rows: one output row for each input row, whatever is missing."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.design.new_rows import Mapped, NewBatch, NewRows
from probreg.design.recipe import Recipe
from probreg.design.variables import Ranges
from probreg.errors import ProbregError, check_choice, counted, warn
from probreg.estimators.estimate import Estimate
from probreg.estimators.group_effects import Variance
from probreg.estimators.point import PointEstimate
from probreg.inference.contrasts import Contrasts
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.covariances.degrees import df_of_row_variance
from probreg.inference.prediction.empirical import Limits
from probreg.inference.prediction.original import Original, Prediction, normal_correction
from probreg.inference.prediction.smearing import Correction
from probreg.inference.tables import LEAST_DF, NO_DF, NO_VARIANCE
from probreg.numerics.arrays import Array
from probreg.numerics.distributions import check_alpha, t_critical
from probreg.spec import Data, RowValues
from probreg.spelling import option

MOST_REASONS = 1000
Predictor = Callable[[NewBatch], Prediction]


class Modelled(NamedTuple):
    """A prediction on the model's own scale, with the df of its standard error."""

    prediction: Prediction
    df: Array | float


def new_rows(
    data: Data,
    interval: str | None,
    alpha: float,
    weights: RowValues,
    scale: str,
    shape: str | None = None,
) -> NewRows:
    """Check the arguments of a `predict`."""
    check_choice("interval", interval, (None, "mean", "observation"))
    check_alpha(alpha)
    check_choice("scale", scale, ("model", "original"))
    check_choice("shape", shape, (None, "normal", "empirical"))
    if shape is not None and interval != "observation":
        raise ProbregError(
            f"{option('shape')} belongs to {option('interval', 'observation')}. Add that, or drop "
            f"{option('shape')}."
        )
    if weights is not None and interval != "observation" and scale != "original":
        raise ProbregError(
            f"{option('weights')} sets the variance of new rows, for "
            f"{option('interval', 'observation')} or {option('scale', 'original')} alone."
        )
    return NewRows(data, interval == "observation", weights)


def means(
    recipe: Recipe, new: NewRows, predictors: dict[str, Callable[[NewBatch], Array]]
) -> list[pd.Series]:
    """Predict some responses that share a recipe, in one pass."""

    def predict(batch: NewBatch) -> Array:
        return np.array([predictor(batch) for predictor in predictors.values()])

    mapped = new.map(recipe, predict, len(predictors), {})
    predictions = [
        pd.Series(values, mapped.index, name=name, copy=False)
        for name, values in zip(predictors, mapped.values, strict=True)
    ]
    for series in predictions:
        add_notes(series, _new_level_notes(mapped))
    return predictions


def intervals(
    recipe: Recipe,
    new: NewRows,
    predictors: Sequence[Predictor],
    ranges: Ranges,
    width: int = 0,
) -> list[pd.DataFrame]:
    """Do the same with intervals, and flag the rows that are outside the data's ranges."""

    def predict(batch: NewBatch) -> Array:
        return np.array([column for predictor in predictors for column in predictor(batch)])

    outputs = len(predictors) * len(Prediction._fields)
    mapped = new.map(recipe, predict, outputs, ranges, width)
    tables = [
        pd.DataFrame(values.T, mapped.index, Prediction._fields, copy=False)
        for values in np.split(mapped.values, len(predictors))
    ]
    for table in tables:
        table["extrapolated"] = mapped.extrapolated.copy()
        add_notes(table, _new_level_notes(mapped))
    return tables


def add_notes(predicted: pd.Series | pd.DataFrame, notes: Iterable[str]) -> None:
    if note := " ".join([predicted.attrs.get("note", ""), *notes]).strip():
        predicted.attrs["note"] = note


def _new_level_notes(mapped: Mapped) -> Iterator[str]:
    for name, count in mapped.new_levels.items():
        yield (
            f"{name!r} has a new level in {count:,} of {counted(len(mapped.index), 'row')}, so "
            "its effect there is taken as zero."
        )


def point_mean(estimate: PointEstimate, original: Original | None, batch: NewBatch) -> Array:
    fitted = batch.x.times(estimate.coef) + estimate.recipe.shift[-1]
    if not (original and batch.row_variance):
        return fitted
    return original.mean(fitted, original.smearing.corrections(batch.row_variance))


def predict_point(estimate: PointEstimate, new: NewRows, original: Original | None) -> pd.Series:
    recipe = estimate.recipe
    predictor = partial(point_mean, estimate, original)
    name = original.scale.name if original else recipe.response
    return means(recipe, replace(new, is_on_original_scale=bool(original)), {name: predictor})[0]


def predict_means(
    estimates: Sequence[Estimate], new: NewRows, originals: Sequence[Original | None]
) -> list[pd.Series]:
    """Predict the means. A response with an `Original` is put back in its own units."""

    def predictor(estimate: Estimate, original: Original | None) -> Callable[[NewBatch], Array]:
        if original is None:
            return lambda batch: estimate.means(batch.x, members=batch.members)
        return lambda batch: corrected_mean(estimate, original, batch)[0]

    pairs = list(zip(estimates, originals, strict=True))
    predictors = {
        estimate.recipe.response: predictor(estimate, original) for estimate, original in pairs
    }
    predictions = means(
        estimates[0].recipe, replace(new, is_on_original_scale=any(originals)), predictors
    )
    for series, original in zip(predictions, originals, strict=True):
        series.name = original.scale.name if original else series.name
    return predictions


def corrected_mean(
    estimate: Estimate, original: Original, batch: NewBatch
) -> tuple[Array, Correction]:
    """Give the mean in the original units, and the correction for the rows' own errors."""
    assert batch.row_variance is not None
    contrasts = Contrasts.of_rows(estimate, batch.x, batch.members)
    correction = original.smearing.of_rows(batch.row_variance, contrasts)
    total = correction.value + groups_correction(estimate, original, batch)
    return original.mean(contrasts.estimates, total), correction


def groups_correction(estimate: Estimate, original: Original, batch: NewBatch) -> Array | float:
    """Give what the doubt about the rows' effects adds to their correction.

    A random effect varies about its estimate, which raises the mean. An absorbed one's estimate
    varies about the effect, which has raised it too far.
    """
    if not estimate.groups:
        return 0.0
    variance = estimate.groups.variance(batch.members, np.inf).variance
    if estimate.recipe.random:
        return normal_correction(original.scale, estimate.scale * variance)
    # By the residuals' own variance, as the smearing is, even if another is known.
    return -normal_correction(original.scale, estimate.variance * variance)


def predict_intervals(
    covariances: Sequence[Covariance],
    new: NewRows,
    ranges: Ranges,
    alpha: float,
    originals: Sequence[Original | None],
    gamma_error_root: Array | None,
    limits: Sequence[Limits | None],
) -> list[pd.DataFrame]:
    """Predict with intervals. `gamma_error_root` is that of a variance model."""
    predictors = [
        interval_predictor(
            covariance.for_new_rows(), alpha, gamma_error_root, new.observed, original, ends
        )
        for covariance, original, ends in zip(covariances, originals, limits, strict=True)
    ]
    new = replace(new, is_on_original_scale=any(originals))
    tables = intervals(covariances[0].estimate.recipe, new, predictors, ranges)
    for covariance, table in zip(covariances, tables, strict=True):
        _explain_gaps(covariance, table, new.observed)
        add_notes(table, _notes(covariance))
    return tables


def _notes(covariance: Covariance) -> Iterator[str]:
    if covariance.bounds_df:
        yield LEAST_DF
    if covariance.estimate.groups and not covariance.is_model_based:
        yield (
            "Only the coefficients' part of these intervals is robust. A level's own effect takes "
            "the model's variance."
        )


def _explain_gaps(covariance: Covariance, table: pd.DataFrame, is_observed: bool) -> None:
    if not covariance.estimate.df_scale:
        reason = NO_DF
    elif covariance.can_lack_errors and not is_observed:
        is_blind = covariance.blind is not None and covariance.is_calibrated
        reason = covariance.blind_reason if is_blind else NO_VARIANCE
    else:
        return
    if len(gaps := table.index[table["std_error"].isna() & table["mean"].notna()]):
        table.attrs["reasons"] = dict.fromkeys(gaps[:MOST_REASONS], reason)
        warn(f"The mean of {counted(len(gaps), 'row')} gets no interval, as {reason}.")


def interval_predictor(
    covariance: Covariance,
    alpha: float,
    gamma_error_root: Array | None,
    is_observed: bool,
    original: Original | None,
    limits: Limits | None = None,
) -> Predictor:
    estimate = covariance.estimate

    def predictor(batch: NewBatch) -> Prediction:
        asked = batch if is_observed else batch._replace(row_variance=None)
        modelled = on_model_scale(covariance, asked, alpha, gamma_error_root, limits).prediction
        if original is None:
            return modelled
        mean, correction = corrected_mean(estimate, original, batch)
        if is_observed:
            return original.observation(modelled, mean)
        return original.interval(modelled, mean, correction, t_critical(alpha, correction.df))

    return predictor


def on_model_scale(
    covariance: Covariance,
    batch: NewBatch,
    alpha: float,
    gamma_error_root: Array | None,
    limits: Limits | None,
) -> Modelled:
    """Predict observations if the batch has their variances, and else their means."""
    estimate = covariance.estimate
    contrasts = Contrasts.of_rows(estimate, batch.x, batch.members)
    variances = covariance.variances(contrasts, pooling=batch.row_variance is not None)
    sums = [Variance(variances, covariance.degrees.of(contrasts))]
    allowance: Array | float = 0.0
    if groups := estimate.groups:
        effects = groups.variance(batch.members, estimate.df_scale)
        sums.append(sums[-1].with_linked(effects.times(estimate.scale)))
        if estimate.recipe.random:
            cautious = groups.cautious_variance(batch.members)
            allowance = estimate.scale * (cautious - effects.variance)
    if batch.row_variance:
        noise_df = df_of_row_variance(estimate, batch.row_variance.z, gamma_error_root)
        noise = Variance(batch.row_variance.variance, noise_df)
        sums.append(sums[-1].with_independent(noise.times(estimate.scale)))
    total = sums[-1].variance
    mean = contrasts.estimates
    df = estimate.df_scale if covariance.has_one_scale else sums[-1].df
    if limits and batch.row_variance:
        of_mean = np.maximum(sums[0].margin(alpha), sums[-2].margin(alpha))
        ends = limits.around(mean, np.sqrt(total), of_mean)
        return Modelled(Prediction(mean, np.sqrt(total), *ends), df)
    if covariance.has_one_scale:
        sums = [Variance(total, df)]
    # Satterthwaite's df rise so fast from a few that a further variance could narrow a margin.
    margins = sums[0].margin(alpha)
    for part in sums[1:]:
        margins = np.maximum(margins, Variance(part.variance + allowance, part.df).margin(alpha))
    return Modelled(Prediction(mean, np.sqrt(total), mean - margins, mean + margins), df)
