"""Predictions for new rows: one output row for each input row, whatever is missing."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.design.new_rows import NewBatch, NewRows
from probreg.design.recipe import Recipe
from probreg.design.variables import Ranges
from probreg.errors import ProbregError, check_choice, counted, warn
from probreg.estimators.estimate import Estimate
from probreg.estimators.point import PointEstimate
from probreg.inference.contrasts import Contrasts
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.tables import Intervals
from probreg.numerics.arrays import Array
from probreg.numerics.distributions import check_alpha
from probreg.spec import Data, RowValues


class Prediction(NamedTuple):
    """For some rows, the mean and its interval."""

    mean: Array
    std_error: Array
    lower: Array
    upper: Array


def new_rows(data: Data, interval: str | None, alpha: float, weights: RowValues) -> NewRows:
    """Check the arguments of a `predict`."""
    check_choice("interval", interval, (None, "mean", "observation"))
    check_alpha(alpha)
    if weights is not None and interval != "observation":
        raise ProbregError(
            'weights= sets the variance of new rows, for interval="observation" alone.'
        )
    return NewRows(data, interval == "observation", weights)


def means(
    recipe: Recipe, new: NewRows, predictors: dict[str, Callable[[NewBatch], Array]]
) -> list[pd.Series]:
    """Predict some responses that share a recipe, in one pass."""

    def predict(batch: NewBatch) -> Array:
        return np.array([predictor(batch) for predictor in predictors.values()])

    values, _, index = new.map(recipe, predict, len(predictors), {})
    return [
        pd.Series(own, index, name=name, copy=False)
        for name, own in zip(predictors, values, strict=True)
    ]


def intervals(
    recipe: Recipe,
    new: NewRows,
    predictors: Sequence[Callable[[NewBatch], Prediction]],
    ranges: Ranges,
    width: int = 0,
) -> list[pd.DataFrame]:
    """Do the same with intervals, and flag the rows that are outside the data's ranges."""

    def predict(batch: NewBatch) -> Array:
        return np.array([column for predictor in predictors for column in predictor(batch)])

    outputs = len(predictors) * len(Prediction._fields)
    values, extrapolated, index = new.map(recipe, predict, outputs, ranges, width)
    return [
        pd.DataFrame(own.T, index, Prediction._fields, copy=False).assign(extrapolated=extrapolated)
        for own in np.split(values, len(predictors))
    ]


def predict_point(estimate: PointEstimate, data: Data) -> pd.Series:
    recipe = estimate.recipe

    def predictor(batch: NewBatch) -> Array:
        return batch.x.times(estimate.coef) + recipe.shift[-1]

    return means(recipe, NewRows(data), {recipe.response: predictor})[0]


def predict_means(estimates: Sequence[Estimate], new: NewRows) -> list[pd.Series]:
    def predictor(estimate: Estimate) -> Callable[[NewBatch], Array]:
        return lambda batch: estimate.means(batch.x)

    return means(estimates[0].recipe, new, {e.recipe.response: predictor(e) for e in estimates})


def predict_intervals(
    covariances: Sequence[Covariance], new: NewRows, ranges: Ranges, alpha: float
) -> list[pd.DataFrame]:
    predictors = [_interval_predictor(covariance, alpha) for covariance in covariances]
    tables = intervals(covariances[0].estimate.recipe, new, predictors, ranges)
    for table in tables if covariances[0].clusterings and not new.observed else ():
        if gaps := (table["std_error"].isna() & table["mean"].notna()).sum():
            warn(
                f"The clustered variance is zero or negative in {counted(gaps, 'row')}, which get "
                "no interval."
            )
    return tables


def _interval_predictor(covariance: Covariance, alpha: float) -> Callable[[NewBatch], Prediction]:
    estimate = covariance.estimate

    def predictor(batch: NewBatch) -> Prediction:
        contrasts = Contrasts.of_rows(estimate, batch.x)
        variances = covariance.variances(contrasts)
        if batch.noise:
            variances += estimate.scale * batch.noise.variance
        found = Intervals(contrasts.estimates, np.sqrt(variances), covariance.df_of(contrasts))
        margins = found.margins(alpha)
        mean = found.estimates
        return Prediction(mean, found.std_errors, mean - margins, mean + margins)

    return predictor
