"""From a recipe to the estimator that fits it."""

from probreg.design.rows import Rows
from probreg.estimators.groups.absorbed import absorb
from probreg.estimators.groups.mixed import fit_mixed
from probreg.estimators.groups.summing import Grouped
from probreg.estimators.groups.variance import fit_grouped_variance
from probreg.estimators.least_squares import LeastSquares, least_squares
from probreg.estimators.variance.fitting import Weighted, fit_variance, with_form


def estimate_of(rows: Rows, reml: bool = True, solver: str = "auto") -> LeastSquares:
    """Fit under the weights that the rows carry."""
    if rows.recipe.absorbs:
        return absorb(rows, solver)
    if rows.recipe.is_mixed:
        return fit_mixed(rows, reml, solver)
    return least_squares(rows, solver)


def with_variance(
    constant: LeastSquares, rows: Rows, form: str, reml: bool = True, solver: str = "auto"
) -> Weighted:
    """Go on from a constant-variance fit to a variance model, which the rows may carry already."""
    if not rows.recipe.log_variance:
        rows = with_form(constant, rows, form)
    if isinstance(constant, Grouped):
        return fit_grouped_variance(constant, rows, reml, solver)
    return fit_variance(constant, rows, reml, solver)
