"""Scores on new rows, which are those of `predict`."""

from collections.abc import Callable

import numpy as np

from probreg.design.new_rows import NewBatch, NewRows
from probreg.design.recipe import Recipe
from probreg.estimators.point import PointEstimate
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.evaluation.scores import Evaluation, Predicted, Scores
from probreg.inference.prediction.empirical import Limits
from probreg.inference.prediction.intervals import corrected_mean, on_model_scale, point_mean
from probreg.inference.prediction.original import Original
from probreg.numerics.arrays import Array

Judge = Callable[[NewBatch, Predicted], Predicted]  # fills in the predictions of some rows


def score_new(recipe: Recipe, new: NewRows, judge: Judge, width: int = 0) -> Evaluation:
    """Score the rows that have every value, and some weight."""

    def predict(batch: NewBatch) -> Array:
        assert batch.outcomes is not None
        response, counts = batch.outcomes
        if batch.row_variance:
            counts = counts * np.isfinite(batch.row_variance.variance)
        return np.array(judge(batch, Predicted.of_points(counts, response, response)))

    values = new.map(recipe, predict, len(Predicted._fields), {}, width).values
    is_used = Predicted(*values).counts > 0
    with np.errstate(all="ignore"):
        scores = Scores.of(
            Predicted(*values.compress(is_used, axis=1)), recipe.has_sampling_weights
        )
    return Evaluation(scores, missing=int((~is_used).sum()))


def judge_fit(
    covariance: Covariance,
    alpha: float,
    gamma_error_root: Array | None,
    original: Original | None,
    limits: Limits | None,
) -> Judge:
    def judge(batch: NewBatch, rows: Predicted) -> Predicted:
        prediction, df = on_model_scale(covariance, batch, alpha, gamma_error_root, limits)
        rows = rows._replace(mean=prediction.mean).with_student_t(prediction.std_error, df)
        rows = rows.with_interval(prediction.lower, prediction.upper)
        if original is None:
            return rows
        mean, _ = corrected_mean(covariance.estimate, original, batch)
        return rows.on_original_scale(original.scale, mean)

    return judge


def judge_point(estimate: PointEstimate, original: Original | None) -> Judge:
    def judge(batch: NewBatch, rows: Predicted) -> Predicted:
        rows = rows._replace(mean=point_mean(estimate, None, batch))
        if original is None:
            return rows
        return rows.on_original_scale(original.scale, point_mean(estimate, original, batch))

    return judge
