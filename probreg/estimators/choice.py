"""From a recipe to the estimator that fits it."""

import numpy as np

from probreg.design.recipe import Recipe
from probreg.design.rows import Rows
from probreg.design.time.correlation import Unstructured
from probreg.estimators import least_squares
from probreg.estimators.correlated.autoregressive import (
    AUTOREGRESSIVE,
    AUTOREGRESSIVE_MIXED,
    Autoregressive,
)
from probreg.estimators.correlated.autoregressive_fitting import (
    AutoregressiveFitter,
    fit_autoregressive,
)
from probreg.estimators.correlated.unstructured import REPEATED_MEASURES, fit_unstructured
from probreg.estimators.description import Feature, Kind
from probreg.estimators.estimate import Estimate
from probreg.estimators.groups.absorbed import ABSORBED, absorb
from probreg.estimators.groups.grouped import Grouped
from probreg.estimators.groups.mixed import MIXED
from probreg.estimators.groups.mixed_fitting import fit_mixed
from probreg.estimators.groups.variance import GroupedFitter
from probreg.estimators.least_squares import LEAST_SQUARES, LeastSquares, Responses
from probreg.estimators.resistant.fitting import fit_resistant
from probreg.estimators.resistant.mm import RESISTANT
from probreg.estimators.resistant.regression import Regression
from probreg.estimators.variance import search
from probreg.estimators.variance.fitting import Weighted, with_form
from probreg.estimators.variance.ungrouped import UngroupedFitter
from probreg.numerics.arrays import Array

KINDS = (
    LEAST_SQUARES,
    ABSORBED,
    MIXED,
    AUTOREGRESSIVE,
    AUTOREGRESSIVE_MIXED,
    REPEATED_MEASURES,
    RESISTANT,
)


def kind_of(recipe: Recipe) -> Kind:
    if isinstance(recipe.correlation, Unstructured):
        return REPEATED_MEASURES
    if recipe.correlation:
        return AUTOREGRESSIVE_MIXED if recipe.random else AUTOREGRESSIVE
    if recipe.absorbed:
        return ABSORBED
    return MIXED if recipe.random else LEAST_SQUARES


def estimate_of(rows: Rows, reml: bool = True, solver: str = "auto") -> Estimate:
    """Fit under the weights that the rows carry."""
    kind = kind_of(rows.recipe)
    if kind is REPEATED_MEASURES:
        return fit_unstructured(rows, reml, solver)
    if kind in (AUTOREGRESSIVE, AUTOREGRESSIVE_MIXED):
        return fit_autoregressive(rows, reml, solver)
    if kind is ABSORBED:
        return absorb(rows, solver)
    if kind is MIXED:
        return fit_mixed(rows, reml, solver)
    return least_squares.least_squares(rows, solver)


def resistant_estimate(rows: Rows, solver: str, variance: str | None) -> tuple[Estimate, Rows]:
    """Give the MM estimate, with the rows under its recipe."""
    if variance:
        RESISTANT.require(Feature.VARIANCE_MODEL)
    return fit_resistant(rows, solver)


def resistant_residuals(x: Array, y: Array, starts: Array, least_scale: float) -> Array:
    """Give those of a rough S estimate: the best of some starts, after two steps."""
    regression = Regression(x, y, np.ones(len(y)), len(y) - len(x), least_scale)
    [coef] = regression.reweighted(starts, 2).best(1).coefs
    return regression.residuals(coef)


def estimates_of(rows: Rows, solver: str, resistant: bool = False) -> Responses:
    """Fit several responses."""
    (RESISTANT if resistant else kind_of(rows.recipe)).require(Feature.SEVERAL_RESPONSES)
    return least_squares.several_responses(rows, solver)


def choose_variance(constant: Estimate, rows: Rows) -> str | None:
    """Give the best `variance=`, or None for constant variance."""
    return search.choose_variance(_reweightable(constant), rows)


def with_variance(
    constant: Estimate, rows: Rows, form: str, reml: bool = True, solver: str = "auto"
) -> Weighted:
    """Go on from a constant-variance fit to a variance model, which the rows may carry already."""
    constant = _reweightable(constant)
    if not rows.recipe.log_variance:
        rows = with_form(constant, rows, form)
    if isinstance(constant, Autoregressive):
        return AutoregressiveFitter(constant, rows, solver).fit(reml)
    if isinstance(constant, Grouped):
        return GroupedFitter(constant, rows, solver).fit(reml)
    return UngroupedFitter(constant, rows, solver).fit(reml)


def _reweightable(estimate: Estimate) -> LeastSquares:
    estimate.kind.require(Feature.VARIANCE_MODEL)
    assert isinstance(estimate, LeastSquares)
    return estimate
