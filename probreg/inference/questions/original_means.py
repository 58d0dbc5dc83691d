"""Adjusted means in the response's own units: averages of what `predict` gives on that scale.

Each is then written as one row's prediction would be, a fitted value and a correction, with the
same slopes in the coefficients and the smearing. So it gets that prediction's interval.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from probreg.design.new_rows import NewBatch, RowVariance
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.design.setting import set_to
from probreg.design.time.correlation import Unstructured
from probreg.design.variables import Variable
from probreg.errors import ProbregError
from probreg.estimators.estimate import Estimate
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.prediction.intervals import corrected_mean, groups_correction
from probreg.inference.prediction.original import Original, Prediction
from probreg.inference.questions.averaging import Averaging, average
from probreg.inference.questions.means import Means
from probreg.inference.questions.question import answer
from probreg.numerics.arrays import Array, or_ones
from probreg.numerics.block import Block
from probreg.numerics.distributions import t_critical
from probreg.spelling import option

NewSums = Callable[[NewBatch, Array], Array]  # from rows and their weights
MOST_CELLS = 4_000_000  # rows at a time × what each takes
Averager = Callable[[NewSums, int], Array]


def averager(
    means: Means, rows: Rows, variables: dict[str, Variable], averaging: Averaging
) -> Averager:
    """Give a function that averages any sums over each mean's rows, as means × sums."""
    recipe, choices = rows.recipe, means.choices
    if means.nested:
        raise ProbregError(
            "Means over nested factors cannot be put on the original scale. Write the inner factor "
            "alone, with a level for each cell."
        )
    if averaging.balanced and (recipe.groupings or recipe.has_unequal_variances):
        raise ProbregError(
            "On the original scale a mean depends on each row's group and variance, and a balanced "
            f"grid has none. Drop {option('balanced', True)}."
        )
    others = {name: value for name, value in (averaging.at or {}).items() if name != choices.name}
    settings = list(map(choices.pick, range(len(choices.labels))))

    def averaged(of_rows: NewSums, width: int) -> Array:
        def sums(batch: Batch, weights: Array) -> Array:
            total = np.zeros((len(settings), width))
            counted = np.flatnonzero(weights)
            step = max(MOST_CELLS // width, 1)
            for start in range(0, len(counted), step):
                places = counted[start : start + step]
                part = Batch(recipe, batch.chunk.take(places))
                total += [
                    of_rows(_as_new(set_to(part, each)), weights[places]) for each in settings
                ]
            return total

        forms = average(rows, variables, replace(averaging, at=others), sums, is_linear=False).forms
        return forms.reshape(-1, width)

    return averaged


def _as_new(batch: Batch) -> NewBatch:
    """Take any random levels for new ones, so that a mean is the population's."""
    recipe = batch.recipe
    x = recipe.design.fill(batch.values, batch.size, recipe.shift, sparse=False)
    z = recipe.log_variance.columns(batch) if recipe.log_variance else np.empty((0, batch.size))
    visits = None
    if isinstance(recipe.correlation, Unstructured):
        visits = recipe.correlation.visit(batch.chunk, recipe.scope)
    members = batch.members
    if recipe.random:
        members = [grouping._replace(codes=np.full(batch.size, -1)) for grouping in members]
    return NewBatch(x, RowVariance(1 / or_ones(batch.precision, batch.size), z, visits), members)


def original_means(
    means: Means, averaged: Averager, original: Original, covariance: Covariance, alpha: float
) -> pd.DataFrame:
    estimate = means.estimate
    sizes = [1, 1, 1, 1, 1, len(estimate.names), len(original.smearing.matrix)]
    sums = averaged(partial(_sums, estimate, original), sum(sizes))
    mean, slope, share, value, of_groups, gradient, loadings = np.hsplit(
        sums, np.cumsum(sizes)[:-1]
    )
    mean, value = mean[:, 0], (value / share)[:, 0]
    fitted = original.fitted(mean, value)
    steepness = original.slope(fitted, mean)[:, None]

    question = means.question()
    is_unknown = np.isnan(question.contrasts.estimates)
    directions = np.nan_to_num(gradient / steepness) @ estimate.coordinates.basis
    contrasts = replace(
        question.contrasts,
        estimates=np.where(is_unknown, np.nan, fitted),
        directions=Block(directions.T),
    )
    multiples = np.nan_to_num(slope / steepness)[:, 0]
    table = answer(replace(question, contrasts=contrasts, multiples=multiples), covariance, alpha)
    modelled = Prediction(*table[["estimate", "std_error", "lower", "upper"]].to_numpy().T)

    correction = original.smearing.with_error(value, (loadings / share).T, contrasts)
    if estimate.recipe.random:  # whose variance is known as well as a χ² on the groups is
        df = max(min(len(grouping.levels) for grouping in estimate.recipe.random) - 1, 1)
        variance = correction.variance + 2 * (of_groups / share)[:, 0] ** 2 / df
        correction = correction._replace(variance=variance)
    mean = np.where(is_unknown, np.nan, mean)
    critical = t_critical(alpha, correction.df)
    prediction = original.interval(modelled, mean, correction, critical)
    table[["estimate", "std_error", "lower", "upper"]] = np.transpose(prediction)
    return table.drop(columns=["statistic", "df", "p_value"])


def _sums(estimate: Estimate, original: Original, new: NewBatch, weights: Array) -> Array:
    """Sum the means, and what each one's slopes in its fitted value and its correction carry."""
    assert new.row_variance is not None
    mean, correction = corrected_mean(estimate, original, new)
    of_groups = groups_correction(estimate, original, new) + np.zeros(len(mean))
    slopes = weights * original.slope(estimate.means(new.x, members=new.members), mean)
    shares = weights * (mean + original.scale.offset if original.scale.kind == "log" else 1)
    return np.r_[
        weights @ mean,
        slopes.sum(),
        shares.sum(),
        shares @ (correction.value + of_groups),
        shares @ of_groups,
        estimate.within(new.x, new.members).against(slopes),
        original.smearing.loadings(new.row_variance) @ shares,
    ]
