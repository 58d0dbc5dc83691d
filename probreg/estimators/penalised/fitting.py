"""A penalised fit: the whole path, and the penalty that is given or chosen on it."""

from dataclasses import dataclass

import numpy as np

from probreg.design.rows import Rows
from probreg.errors import ProbregError
from probreg.estimators.least_squares import least_squares
from probreg.estimators.penalised.path import Standardised
from probreg.estimators.penalised.validation import Validation, fold_factors, validate
from probreg.estimators.point import PointEstimate, has_intercept, unshifted
from probreg.numerics.arrays import Array
from probreg.numerics.factor import Triangle
from probreg.numerics.sums import tree_sum
from probreg.spec import PenaltySpec

GRID = 100  # penalties


@dataclass(frozen=True, eq=False)
class Penalised(PointEstimate):
    """The coefficients at one penalty, and the path and cross-validation behind them."""

    penalty: float
    penalties: Array  # largest first
    path: Array  # penalties × columns, in the user's units
    sds: Array  # of the penalised columns
    validation: Validation | None
    effective_df: float
    rsquared: float


def fit_penalised(rows: Rows, spec: PenaltySpec) -> Penalised:
    recipe = rows.recipe
    intercept = has_intercept(recipe)
    if recipe.design.terms == ((),):
        raise ProbregError("There is only an intercept, which is never penalised. Add a term.")

    def standardise(factor: Triangle) -> Standardised:
        return Standardised.of(factor.r, intercept, recipe.shift[intercept:-1])

    folds = fold_factors(rows, int(spec.folds) if spec.is_validated else 1, int(spec.seed))
    factor = tree_sum(folds)
    whole = standardise(factor)
    if not intercept and (constant := (whole.sds == 0) & (factor.r[0, 1:-1] != 0)).any():
        raise ProbregError(
            f"{recipe.design.names[constant.argmax()]!r} is constant, so it cannot be scaled for "
            "the penalty. Leave it out and keep the intercept, which is not penalised."
        )

    penalties = np.geomspace(*whole.span(spec.l1_ratio), GRID)
    validation = None
    if isinstance(spec.penalty, str):
        penalties, validation = validate(folds, standardise, penalties, spec.l1_ratio)
        penalty = float(penalties[validation.choice(spec.penalty)])
    else:
        penalty = float(spec.penalty)
        penalties = np.unique(np.append(penalties, penalty or []))[::-1]

    coefs = whole.unscaled(whole.path(penalties, spec.l1_ratio))[0 if intercept else 1 :]
    coef = coefs[:, np.argmax(penalties == penalty)] if penalty else least_squares(rows).coef
    beta = coef[intercept:] * whole.sds
    unexplained = np.square(whole.z - whole.r @ beta).sum() / (whole.z @ whole.z or np.nan)
    return Penalised(
        recipe=recipe,
        row_counts=rows.row_counts,
        coef=coef,
        penalty=penalty,
        penalties=penalties,
        path=unshifted(recipe, coefs).T,
        sds=whole.sds,
        validation=validation,
        effective_df=whole.effective_df(beta, penalty, spec.l1_ratio) + intercept,
        rsquared=float(1 - unexplained),
    )
