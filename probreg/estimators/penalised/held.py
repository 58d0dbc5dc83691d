"""A penalised fit with its penalty, its active set and their signs held: a ridge regression."""

import numpy as np

from probreg.design.rows import Rows
from probreg.estimators.penalised.fitting import Penalised
from probreg.estimators.penalised.standardised import Standardised
from probreg.estimators.penalised.validation import folds_of
from probreg.estimators.point import has_intercept
from probreg.numerics.arrays import EPSILON, Array


def held_basis(estimate: Penalised, rows: Rows, l1_ratio: float) -> Array:
    """Give combinations of the shifted columns whose penalised Gram matrix is the identity.

    With the signs held, the lasso's part of the penalty is linear, and adds nothing to it.
    """
    intercept = has_intercept(rows.recipe)
    folds = folds_of(rows, 1, 0)
    problem = Standardised(folds)
    is_active = problem.sds > 0
    if estimate.penalty * l1_ratio:
        is_active &= estimate.coef[intercept:] != 0
    _, values, axes = np.linalg.svd(problem.rows[:, :-1][:, is_active], full_matrices=False)
    real = values > 1e3 * EPSILON * values.max(initial=0)
    slopes = np.zeros((problem.width, real.sum()))
    slopes[is_active] = axes[real].T / problem.sds[is_active, None]
    slopes /= np.sqrt(values[real] ** 2 + estimate.penalty * (1 - l1_ratio))
    if intercept:
        centring = -problem.means[:-1] @ slopes
        slopes = np.block([[1, centring], [np.zeros((problem.width, 1)), slopes]])
    return slopes / np.sqrt(folds.weights.sum())
