"""Tests between two fits on the same rows, of which at least one has groups."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probreg.design.recipe import Batch, Recipe
from probreg.design.rows import Rows
from probreg.estimators.estimate import Estimate
from probreg.estimators.group_effects import left_by
from probreg.estimators.groups.summing import sum_columns
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.testing.nesting import (
    ESTIMATED_WEIGHTS,
    NOT_NESTED,
    OTHER_VALUES,
    SAME_MODEL,
    ungrouped_test,
    wald_of_added,
)
from probreg.numerics.arrays import Array, column_squares, weighted
from probreg.numerics.distributions import chi2_p_value, f_p_value
from probreg.numerics.significance import Test

NO_GAIN = 1e-6  # in the deviance, which is found to about this


class _Block(NamedTuple):
    """Terms that vary together by a grouping."""

    columns: frozenset[str]
    terms: frozenset[str]

    def lies_in(self, other: "_Block") -> bool:
        return self.columns == other.columns and self.terms <= other.terms


def nested_test(small: Estimate, covariance: Covariance, rows: Rows, hypothesis: str) -> Test:
    """Test what a larger model adds: fixed terms, absorbed groups or random terms."""
    large = covariance.estimate
    if not (small.groups or large.groups):
        return ungrouped_test(small, covariance, rows, hypothesis)
    if reason := _why_not_within(small.recipe, large.recipe):
        return Test(hypothesis, reason=reason)
    if not _is_reproduced(small, large, rows):
        return Test(hypothesis, reason=OTHER_VALUES)
    if (inside := _inside(small, large, rows)) is None:
        return Test(hypothesis, reason=NOT_NESTED)
    if small.parameter_count == large.parameter_count:
        return Test(hypothesis, reason=SAME_MODEL)
    if _blocks(small.recipe) == _blocks(large.recipe):
        return wald_of_added(small, inside, covariance, hypothesis)
    if large.recipe.absorbed:
        return _of_absorbed(small, large, covariance, hypothesis)
    return _likelihood_ratio(small, large, hypothesis)


def _blocks(recipe: Recipe) -> set[_Block]:
    return {
        _Block(frozenset(grouping.levels.columns), frozenset(grouping.terms[block]))
        for grouping in recipe.groupings
        for block in grouping.blocks or [slice(None)]
    }


def _why_not_within(small: Recipe, large: Recipe) -> str:
    if small.log_variance or large.log_variance:
        return ESTIMATED_WEIGHTS
    if (small.absorbed and large.random) or (small.random and large.absorbed):
        return "one absorbs its groups and the other takes them as random, so they are not nested"
    if not all(any(map(own.lies_in, _blocks(large))) for own in _blocks(small)):
        return "the groups' terms of the smaller are not all among those of the larger"
    return "" if set(small.predictors) <= set(large.predictors) else NOT_NESTED


def _weight_ratio(small: Estimate, large: Estimate) -> float:
    return large.coordinates.weight / small.coordinates.weight


def _is_reproduced(small: Estimate, large: Estimate, rows: Rows) -> bool:
    """Tell whether the smaller fit has its own sum of squares on the larger one's rows."""
    recipe = small.recipe.without_response()
    keys = {own.levels.key for own in large.recipe.groupings}  # its codes may be in another order

    def squares(batch: Batch) -> float:
        columns = {name: own for name, own in batch.chunk.columns.items() if name not in keys}
        own = Batch(recipe, replace(batch.chunk, columns=columns))
        left = batch.y[0] + (large.response_shift - small.response_shift) - own.x.times(small.coef)
        if small.groups:
            left -= small.groups.of_rows(own.members)
        return float(weighted(np.square(left), batch.weights).sum())

    found = rows.total(squares, width=recipe.design.width) / _weight_ratio(small, large)
    if groups := small.groups:
        found += sum(np.square(own).sum() for own in groups.prior_rows(groups.effects))
    return bool(np.isclose(found, small.ssr, rtol=1e-6, atol=0))


def _inside(small: Estimate, large: Estimate, rows: Rows) -> Array | None:
    """Give the smaller model's columns in the larger one's whitened ones, if those span them."""
    recipe = small.recipe.without_response()
    groups = large.groups
    assert groups is not None

    def columns(batch: Batch) -> Array:
        return Batch(recipe, batch.chunk).x.times(small.coordinates.basis)

    fits = groups.system.solve(sum_columns(rows, columns, small.rank))

    def summarise(batch: Batch) -> tuple[Array, Array]:
        residuals = large.residuals(batch)
        left = weighted(left_by(batch.members, fits, columns(batch)), residuals.root_precision)
        loaded = weighted(left, batch.counts)
        return residuals.whitened() @ loaded.T, (left * loaded).sum(axis=1)

    inside, squares = rows.total(summarise, width=large.coordinates.width + small.rank)
    whitened = [np.tensordot(large.coordinates.basis.T, own, 1) for own in groups.of_columns]
    for theirs, own in zip(groups.prior_rows(whitened), groups.prior_rows(fits), strict=True):
        inside += np.tensordot(theirs, own, ((1, 2), (1, 2)))
        squares += np.square(own).sum(axis=(1, 2))
    # Absorbed groups may leave nothing of a column, so it is judged by its length before them.
    size = _weight_ratio(small, large) if groups.absorption else squares
    return inside if (squares - column_squares(inside) <= 1e-9 * size).all() else None


def _of_absorbed(small: Estimate, large: Estimate, covariance: Covariance, hypothesis: str) -> Test:
    """Give the F test of the fits with dummies."""
    if covariance.kind != "classical":
        reason = 'absorbed effects can be tested only under cov_type="classical"'
        return Test(hypothesis, reason=reason)
    if large.description.is_df_bound or not large.ssr:
        reason = "the absorbed effects' df are only a bound" if large.ssr else "the fit is perfect"
        return Test(hypothesis, reason=reason)
    df = large.parameters - small.parameters
    statistic = max(small.ssr * _weight_ratio(small, large) - large.ssr, 0) / df / large.scale
    df_denom = np.inf if large.is_scale_known else large.df_resid
    return Test(hypothesis, statistic, df, f_p_value(statistic, df, df_denom), df_denom)


def _likelihood_ratio(small: Estimate, large: Estimate, hypothesis: str) -> Test:
    """Test random terms. One variance at zero gives a mixture of χ² (Stram and Lee 1994)."""
    if small.rank != large.rank:
        reason = "they differ in both fixed and random terms; compare one change at a time"
        return Test(hypothesis, reason=reason)
    is_rescaled = large.is_scale_known and not np.isclose(_weight_ratio(small, large), 1)
    if is_rescaled or small.is_scale_known != large.is_scale_known:
        return Test(hypothesis, reason=OTHER_VALUES)
    if np.isnan(ratio := 2 * (large.llf - small.llf)):
        return Test(hypothesis, reason="the ordinary likelihood has no maximum")
    ratio = ratio if ratio > NO_GAIN else 0.0
    df = large.parameter_count - small.parameter_count
    added_variances = _variances(large.recipe) - _variances(small.recipe)
    p_value = chi2_p_value(ratio, df)
    method = "likelihood ratio by ML"
    if added_variances == 1:
        p_value = (p_value + (chi2_p_value(ratio, df - 1) if df > 1 else ratio == 0)) / 2
        method += ", allowing for a variance at its bound of zero"
    elif added_variances:
        method += "; conservative, as variances are at their bound of zero"
    return Test(hypothesis, ratio, df, p_value, method=method)


def _variances(recipe: Recipe) -> int:
    return sum(len(grouping.terms) for grouping in recipe.groupings)
