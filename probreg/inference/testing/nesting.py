"""Whether one model lies within another on the same rows, and the test between them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from probreg.design.recipe import Batch, Recipe
from probreg.design.rows import Rows
from probreg.design.time.correlation import Autoregression, Unstructured
from probreg.estimators.choice import estimate_of
from probreg.estimators.estimate import Estimate, Residuals
from probreg.inference.contrasts import Contrasts
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.partialling import (
    ColumnProducts,
    column_products,
    group_fits,
    prior_rows,
    residual_fits,
    within_groups,
)
from probreg.inference.testing.wald import f_test
from probreg.numerics.arrays import Array, weighted_sum
from probreg.numerics.distributions import chi2_p_value, f_p_value
from probreg.numerics.significance import Significance

NOT_NESTED = "they are not nested"
SAME_MODEL = "they are the same model"
OTHER_VALUES = "their weights or predictors' values differ"
ESTIMATED_WEIGHTS = "their weights are estimated, and so differ; compare AIC"
NO_GAIN = 1e-6  # in the deviance, which is found to about this


class _Fingerprint(NamedTuple):
    """Sums that differ if the rows' labels, responses or frequencies do, in any order."""

    labels: int
    responses: Array


class _GroupTerms(NamedTuple):
    """Terms that vary together by a grouping."""

    columns: frozenset[str]
    terms: frozenset[str]

    def lies_in(self, other: "_GroupTerms") -> bool:
        return self.columns == other.columns and self.terms <= other.terms


def why_not_alike(first: Rows, second: Rows) -> str:
    """Say why two fits' likelihoods cannot be compared, or nothing if they can."""
    by_label = first.source.keeps_order and second.source.keeps_order
    of_first, of_second = (_fingerprint(rows, by_label) for rows in (first, second))
    if of_first.labels != of_second.labels:
        return (
            f"they are fitted on different rows ({first.row_counts.used:,} and "
            f"{second.row_counts.used:,})"
        )
    if not np.allclose(of_first.responses, of_second.responses, rtol=1e-11, atol=0):
        return "their responses differ"
    return ""


def _fingerprint(rows: Rows, by_label: bool) -> _Fingerprint:
    def summarise(batch: Batch) -> _Fingerprint:
        hashes = np.zeros(batch.size, np.uint64)
        if by_label:
            hashes = pd.util.hash_pandas_object(batch.chunk.index).to_numpy() >> np.uint64(40)
        y = batch.y[0] + batch.recipe.shift[-1]
        sizes = np.abs(y)
        summands = (sizes, sizes * hashes, np.sign(y) + 2)
        sums = np.array([weighted_sum(values, batch.frequencies) for values in summands])
        return _Fingerprint(int(hashes.sum()) + batch.size, sums)

    return rows.total(summarise)


def nested_test(
    small: Estimate, small_rows: Rows, covariance: Covariance, rows: Rows, hypothesis: str
) -> Significance:
    """Test what a larger model adds: fixed terms, absorbed groups, random terms or a correlation.

    The covariance and the rows are the larger model's.
    """
    large = covariance.estimate
    if reason := _why_not_within(small.recipe, large.recipe):
        return Significance(hypothesis, reason=reason)
    inner, outer = small, large
    if large.own_errors or large.recipe.correlation:
        # Each weighs the rows its own way, so least squares says whether the columns are nested.
        rows = rows.under(correlation=None, groupings=())
        inner = estimate_of(small_rows.under(correlation=None, groupings=()))
        outer = estimate_of(rows)
    products = _products(inner, outer, rows)
    if not _has_same_values(inner, outer, products):
        return Significance(hypothesis, reason=OTHER_VALUES)
    if not _is_spanned(inner, outer, products):
        return Significance(hypothesis, reason=NOT_NESTED)
    if small.parameter_count == large.parameter_count:
        return Significance(hypothesis, reason=SAME_MODEL)
    has_same_correlation = type(small.recipe.correlation) is type(large.recipe.correlation)
    if has_same_correlation and _group_terms(small.recipe) == _group_terms(large.recipe):
        inside = products.with_design[:, :-1]
        if outer is not large:
            inside = large.coordinates.r @ outer.coordinates.basis @ inside
        return _wald_of_added(small, inside, covariance, hypothesis)
    if large.recipe.absorbed:
        return _of_absorbed(small, large, covariance, hypothesis)
    return _likelihood_ratio(small, large, hypothesis)


def _group_terms(recipe: Recipe) -> set[_GroupTerms]:
    return {
        _GroupTerms(frozenset(grouping.levels.columns), frozenset(grouping.terms[block]))
        for grouping in recipe.groupings
        for block in grouping.blocks or [slice(None)]
    }


def _why_not_within(small: Recipe, large: Recipe) -> str:
    if small.log_variance or large.log_variance:
        return ESTIMATED_WEIGHTS
    if (small.absorbed and large.random) or (small.random and large.absorbed):
        return "one absorbs its groups and the other takes them as random, so they are not nested"
    if (small.absorbed and large.correlation) or not _is_correlation_within(small, large):
        return "their errors' covariances are not nested; compare AIC"
    of_large = _group_terms(large)
    are_groups_within = all(any(map(terms.lies_in, of_large)) for terms in _group_terms(small))
    if not (are_groups_within or _holds_groups(large, small)):
        return "the groups' terms of the smaller are not all among those of the larger"
    if not set(small.predictors) <= {*large.predictors, *_timing_columns(large)}:
        return NOT_NESTED if of_large else "their variables are not nested"
    return ""


def _timing_columns(recipe: Recipe) -> tuple[str, ...]:
    return recipe.correlation.timing.columns if recipe.correlation else ()


def _is_correlation_within(small: Recipe, large: Recipe) -> bool:
    if not small.correlation:
        return True
    is_richer = isinstance(large.correlation, Unstructured | type(small.correlation))
    return is_richer and _timing_columns(small) == _timing_columns(large)


def _holds_groups(large: Recipe, small: Recipe) -> bool:
    """Tell whether an unstructured covariance holds all that some random effects would add."""
    if not (isinstance(large.correlation, Unstructured) and large.correlation.timing.panel):
        return False
    units = large.correlation.timing.panel.columns
    return all(
        grouping.levels.columns == units and set(grouping.variables) <= set(_timing_columns(large))
        for grouping in small.groupings
    )


def _products(small: Estimate, large: Estimate, rows: Rows) -> ColumnProducts:
    """Set the smaller model's whitened columns, and then its residuals, beside the larger model."""
    recipe = small.recipe.without_response()
    basis = small.coordinates.basis
    offset = large.response_shift - small.response_shift
    # The smaller fit's codes may be in another order, so it must find them again.
    codes = {grouping.levels.key for grouping in large.recipe.groupings}
    fits = group_fits(
        large, rows, lambda batch: Batch(recipe, batch.chunk).x.times(basis), small.rank
    )
    fits = [np.pad(fit, ((0, 1), (0, 0), (0, 0))) for fit in fits]  # the residuals stay as they are
    basis_and_coef = np.column_stack([basis, small.coef])

    def columns(residuals: Residuals) -> Array:
        chunk = residuals.batch.chunk
        uncoded = {name: column for name, column in chunk.columns.items() if name not in codes}
        batch = Batch(recipe, replace(chunk, columns=uncoded))
        values = batch.x.times(basis_and_coef)
        values[-1] = residuals.batch.y[0] + offset - values[-1]
        if small.groups:
            values[-1] -= small.groups.of_rows(batch.members)
        return within_groups(residuals, fits, values)

    return column_products(large, rows, columns, small.rank + 1, fits)


def _weight_ratio(small: Estimate, large: Estimate) -> float:
    return large.coordinates.weight / small.coordinates.weight


def _has_same_values(small: Estimate, large: Estimate, products: ColumnProducts) -> bool:
    """Tell whether the larger model's rows give the smaller fit, up to a factor on the weights."""
    if large.groups:  # have been taken out of the columns, so only the residuals can show it
        priors = prior_rows(small, residual_fits(small))
        ssr = products.gram[-1, -1] / _weight_ratio(small, large)
        ssr += sum(np.square(prior[-1]).sum() for prior in priors)
        return bool(np.isclose(ssr, small.ssr, rtol=1e-6, atol=0))
    gram, with_residuals = products.gram[:-1, :-1], products.gram[:-1, -1]
    factor = gram.trace() / len(gram)
    size = np.sqrt(small.ess + small.ssr + np.square(small.whitened_fit).sum())
    is_orthonormal = np.allclose(gram / factor, np.eye(len(gram)), atol=1e-6)
    return is_orthonormal and np.allclose(with_residuals / factor, 0, atol=1e-6 * size)


def _is_spanned(small: Estimate, large: Estimate, products: ColumnProducts) -> bool:
    """Tell whether the larger model leaves nothing of the smaller one's columns."""
    unexplained = products.partial_gram.diagonal()[:-1]
    # Absorbed groups may leave nothing of a column, so it is judged by its length before them.
    size = _weight_ratio(small, large) if large.recipe.absorbed else products.gram.diagonal()[:-1]
    return bool((unexplained <= 1e-9 * size).all())


def _wald_of_added(
    small: Estimate, inside: Array, covariance: Covariance, hypothesis: str
) -> Significance:
    """Test the whitened directions at right angles to the smaller model's, which are `inside`."""
    large = covariance.estimate
    coordinates = large.coordinates
    added = linalg.qr(inside)[0][:, small.rank :]
    level = 0 if small.coordinates.has_constant else large.response_shift
    gaps = (large.whitened_fit + level * coordinates.ones) @ added
    shared = set(small.names)
    columns = [j for j in coordinates.kept if large.names[j] not in shared]
    contrasts = Contrasts.of_subspace(added, gaps, columns, coordinates.width)
    return f_test(hypothesis, contrasts, covariance)


def _of_absorbed(
    small: Estimate, large: Estimate, covariance: Covariance, hypothesis: str
) -> Significance:
    """Give the F test of the fits with dummies."""
    if covariance.kind != "classical":
        reason = 'absorbed effects can be tested only under cov_type="classical"'
        return Significance(hypothesis, reason=reason)
    if large.description.is_df_bound or not large.ssr:
        reason = "the absorbed effects' df are only a bound" if large.ssr else "the fit is perfect"
        return Significance(hypothesis, reason=reason)
    df = large.parameters - small.parameters
    statistic = max(small.ssr * _weight_ratio(small, large) - large.ssr, 0) / df / large.scale
    df_denom = np.inf if large.is_scale_known else large.df_resid
    return Significance(hypothesis, statistic, df, f_p_value(statistic, df, df_denom), df_denom)


def _likelihood_ratio(small: Estimate, large: Estimate, hypothesis: str) -> Significance:
    """Test the errors' terms. One variance at zero gives a mixture of χ² (Stram and Lee 1994)."""
    if small.rank != large.rank:
        reason = "they differ in both fixed and random terms; compare one change at a time"
        return Significance(hypothesis, reason=reason)
    is_rescaled = large.is_scale_known and not np.isclose(_weight_ratio(small, large), 1)
    if is_rescaled or small.is_scale_known != large.is_scale_known:
        return Significance(hypothesis, reason=OTHER_VALUES)
    if np.isnan(ratio := 2 * (large.llf - small.llf)):
        return Significance(hypothesis, reason="the ordinary likelihood has no maximum")
    ratio = ratio if ratio > NO_GAIN else 0.0
    df = large.parameter_count - small.parameter_count
    added_variances = _variance_count(large.recipe) - _variance_count(small.recipe)
    p_value = chi2_p_value(ratio, df)
    method = "likelihood ratio by ML"
    if added_variances == 1:
        p_value = (p_value + (chi2_p_value(ratio, df - 1) if df > 1 else ratio == 0)) / 2
        method += ", allowing for a variance at its bound of zero"
    elif added_variances > 1:
        method += "; conservative, as variances are at their bound of zero"
    return Significance(hypothesis, ratio, df, p_value, method=method)


def _variance_count(recipe: Recipe) -> int:
    """Count the parameters that cannot be below zero."""
    has_positive_rho = (
        isinstance(recipe.correlation, Autoregression) and not recipe.correlation.step
    )
    return sum(len(grouping.terms) for grouping in recipe.groupings) + has_positive_rho
