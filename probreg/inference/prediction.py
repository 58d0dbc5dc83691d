"""Predictions for new rows: one output row for each input row, whatever is missing."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probreg.core.arrays import Array
from probreg.core.block import Block
from probreg.core.distributions import check_alpha, t_critical
from probreg.data.columns import LABELLED, Column, to_column
from probreg.data.opening import open_source
from probreg.data.source import Chunk
from probreg.design.binding import Binder
from probreg.design.expressions import Expression, Undefined
from probreg.design.recipe import Batch, Recipe
from probreg.design.rows import BLOCK_CELLS
from probreg.design.table import CHUNK_ROWS, WEIGHT, Mask, Table, label, weights_of
from probreg.errors import ProbregError, check_choice, counted, is_number, listing, nearest, warn
from probreg.inference.covariance import NO_VARIANCE, Covariance
from probreg.inference.estimate import Estimate

INTERVALS = (None, "mean", "observation")
Ranges = dict[str, tuple[float, float]]


class Noise(NamedTuple):
    """For new rows: each one's variance over σ², and the variance model's shifted columns."""

    variance: Array
    z: Array


Predictor = Callable[[Block, Noise | None], Array]  # from shifted rows to some values for each


def predict(
    fits: dict[str, tuple[Estimate, Covariance]],
    ranges: Callable[[], Ranges],
    new: Any,
    interval: str | None,
    alpha: float,
    weights: Any,
) -> dict[str, pd.Series | pd.DataFrame]:
    """Predict some responses that share a design, in one pass."""
    predictors = {name: _predictor(*fit, interval, alpha) for name, fit in fits.items()}
    estimate, covariance = next(iter(fits.values()))
    results = predictions(estimate.recipe, predictors, ranges, new, interval, alpha, weights)
    for result in results.values() if interval == "mean" and covariance.clusters else ():
        if gaps := (result["std_error"].isna() & result["mean"].notna()).sum():
            warn(
                f"The clustered variance is zero or negative in {counted(gaps, 'row')}, which get "
                "no interval."
            )
    return results


def _predictor(
    estimate: Estimate, covariance: Covariance, interval: str | None, alpha: float
) -> Predictor:
    solution, whitener = estimate.solution, estimate.whitener
    form = None
    if interval and np.ndim(covariance.matrix):
        form = whitener.lift(whitener.lift(covariance.matrix).T)

    def predictor(x: Block, noise: Noise | None) -> Array:
        mean = solution.means_of(x, solution.coef[:, 0])
        if interval is None:
            return mean[None]
        q = whitener.rows(x)
        variance = covariance.matrix * whitener.squares(q) if form is None else q.quadratic(form)
        if covariance.clusters:
            variance[variance < NO_VARIANCE * estimate.scale * whitener.squares(q)] = np.nan
        variance = np.maximum(variance, 0) + (estimate.scale * noise.variance if noise else 0)
        error = np.sqrt(variance) + 0 * mean
        critical = t_critical(alpha, covariance.df[0])
        if covariance.df_vary:
            dfs, which = np.unique(
                x.least(covariance.df, -solution.shift[:-1]), return_inverse=True
            )
            critical = t_critical(alpha, dfs)[which]
        return np.array([mean, error, mean - critical * error, mean + critical * error])

    return predictor


def predictions(
    recipe: Recipe,
    predictors: dict[str, Predictor],
    ranges: Callable[[], Ranges],
    new: Any,
    interval: str | None = None,
    alpha: float = 0.05,
    weights: Any = None,
    width: int = 0,
) -> dict[str, pd.Series | pd.DataFrame]:
    """Apply predictors that give the mean or, with an interval, its error and ends too."""
    check_choice("interval", interval, INTERVALS)
    check_alpha(alpha)
    observed = interval == "observation"
    if weights is not None and not observed:
        raise ProbregError(
            'weights= sets the variance of new rows, for interval="observation" alone.'
        )
    recipe = replace(recipe, responses=(), shift=recipe.shift[: recipe.design.width])
    needed = recipe.variables if observed else tuple(recipe.design.uses)
    binder = Binder(open_source(new, _text_columns(recipe)), recipe.scope.context)
    if absent := [column for column in needed if not binder.source.find(column)]:
        raise ProbregError(
            f"The new rows have no column {listing(absent, 20)}. "
            f"{nearest(absent[0], binder.source.names)}"
        )
    for column in needed:
        binder.argument("column", column)
    binder.labels.update(recipe.labels)
    weighing = _new_weights(recipe, binder, weights) if observed else None
    recipe = replace(recipe, weights=Expression.of_column(WEIGHT), weight_type="relative")
    limits = {c: ends for c, ends in ranges().items() if c in needed} if interval else {}
    mask, source = Mask(tuple(recipe.design.uses), None, False, recipe.scope), binder.selected()

    def summarise(chunk: Chunk) -> tuple[list[Array], list[pd.Index]]:
        values = np.full((len(predictors), 5 if interval else 1, chunk.size), np.nan)
        with np.errstate(all="ignore"):
            usable, rows = mask.usable(chunk)
            if usable.size:
                usable = _with_dates(recipe, usable, needed)
                noise = _noise(recipe, usable, needed, weighing) if observed else None
                x = Batch(recipe, usable).x
                for own, predictor in zip(values, predictors.values(), strict=True):
                    own[:4, rows] = predictor(x, noise)
                if interval:
                    values[:, 4, rows] = _outside(usable, limits)
        return [values], [chunk.index]

    size = min(CHUNK_ROWS, BLOCK_CELLS // max(len(recipe.design.dense_columns), width, 1))
    try:
        parts, indexes = source.total(summarise, size) or (
            [np.empty((len(predictors), 5, 0))],
            [pd.RangeIndex(0)],
        )
    except Undefined as undefined:
        raise Table(source, mask).explain(undefined) from None
    values = np.concatenate(parts, axis=-1)
    index = source.rows.labels if source.rows else indexes[0].append(indexes[1:])
    return {
        name: _labelled(own, index) if interval else pd.Series(own[0], index, name=name, copy=False)
        for name, own in zip(predictors, values, strict=True)
    }


def _labelled(values: Array, index: pd.Index) -> pd.DataFrame:
    table = pd.DataFrame(values[:4].T, index, ["mean", "std_error", "lower", "upper"], copy=False)
    return table.assign(extrapolated=values[4] == 1)


def _text_columns(recipe: Recipe) -> tuple[str, ...]:
    """Name the columns whose levels are text, which a file must not turn into numbers."""
    return tuple(
        name
        for name, factors in recipe.design.uses.items()
        if recipe.kinds[name] in LABELLED
        and all(
            isinstance(level, str) for f in factors if f.expression.bare for level in f.levels or ()
        )
    )


def _new_weights(recipe: Recipe, binder: Binder, weights: Any) -> Expression | float | None:
    if is_number(weights):
        return float(weights)
    if weights is not None:
        return binder.argument("weights", weights)
    if recipe.weights is None or recipe.weight_type == "frequency":
        return None
    if absent := [
        label(column) for column in recipe.weights.columns if not binder.source.find(column)
    ]:
        raise ProbregError(
            "An observation's interval depends on its weight, and the new rows do not have "
            f'{listing(absent)}. Pass weights=, or ask for interval="mean".'
        )
    for column in recipe.weights.columns:
        binder.argument("column", column)
    return recipe.weights


def _noise(
    recipe: Recipe, chunk: Chunk, needed: tuple[str, ...], weighing: Expression | float | None
) -> Noise:
    """Describe each row's error, with NaN where a value that it depends on is missing."""
    columns = weighing.columns if isinstance(weighing, Expression) else ()
    noise = np.full((1 + (len(recipe.spread.gamma) if recipe.spread else 0), chunk.size), np.nan)
    chunk, rows = Mask((*needed, *columns), None, False, recipe.scope).usable(chunk)
    if chunk.size:
        given = (
            weights_of(weighing, chunk, recipe.scope)
            if isinstance(weighing, Expression)
            else weighing
        )
        weights = np.broadcast_to(1.0 if given is None else given, chunk.size)
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise ProbregError(
                "The new rows' weights must be finite, and not negative. Correct them."
            )
        chunk = replace(chunk, columns=chunk.columns | {WEIGHT: Column("float", weights)})
        batch = Batch(recipe, chunk)
        noise[0, rows] = batch.precision
        if recipe.spread:
            noise[1:, rows] = recipe.spread.columns(batch)
    return Noise(1 / noise[0], noise[1:])


def _outside(chunk: Chunk, limits: Ranges) -> Array:
    outside = np.zeros(chunk.size, bool)
    for name, (low, high) in limits.items():
        values = chunk.columns[name].values
        if not low <= values.min() <= values.max() <= high:
            outside |= (values < low) | (values > high)
    return outside


def _with_dates(recipe: Recipe, chunk: Chunk, names: tuple[str, ...]) -> Chunk:
    """Hold dates to dates, reading ISO text where the fit had them."""
    for name in names:
        column, was_date = chunk.columns[name], recipe.kinds[name] == "date"
        if was_date and column.kind in LABELLED:
            with suppress(TypeError, ValueError):
                column = to_column(
                    pd.to_datetime(column.to_pandas(), format="ISO8601", utc=True), name
                )
                chunk = replace(chunk, columns=chunk.columns | {name: column})
        if was_date != (column.kind == "date") and not column.missing().all():
            advice = "Convert it with pd.to_datetime" if was_date else "Give it as it was"
            raise ProbregError(
                f"{name!r} held {'dates' if was_date else 'no dates'} in the fit, unlike in the "
                f"new rows. {advice}."
            )
    return chunk
