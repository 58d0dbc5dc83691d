"""A penalised fit: the whole path, and the penalty that is given or chosen on it."""

from dataclasses import dataclass

import numpy as np

from probreg.data.threads import workers
from probreg.design.rows import Rows
from probreg.errors import ProbregError
from probreg.estimators.least_squares import least_squares
from probreg.estimators.penalised.active_set import solved
from probreg.estimators.penalised.path import effective_df, paths, span
from probreg.estimators.penalised.standardised import Standardised
from probreg.estimators.penalised.validation import Validation, folds_of, validate
from probreg.estimators.point import PointEstimate, has_intercept, unshifted
from probreg.numerics.arrays import Array
from probreg.spec import PenaltySpec
from probreg.terminal import watched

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


@watched("Fitting")
@workers()
def fit_penalised(rows: Rows, spec: PenaltySpec) -> Penalised:
    recipe = rows.recipe
    intercept = has_intercept(recipe)
    if recipe.design.terms == ((),):
        raise ProbregError("There is only an intercept, which is never penalised. Add a term.")

    folds = folds_of(rows, int(spec.folds) if spec.is_validated else 1, int(spec.seed))
    whole = Standardised(folds)
    constant = (whole.sds == 0) & folds.means[:, :-1].any(axis=0)
    if not intercept and constant.any():
        raise ProbregError(
            f"{recipe.design.names[constant.argmax()]!r} is constant, so it cannot be scaled for "
            "the penalty. Leave it out and keep the intercept, which is not penalised."
        )

    penalties = np.geomspace(*span(whole, spec.l1_ratio), GRID)
    validation = None
    if isinstance(spec.penalty, str):
        penalties, path, validation = validate(folds, whole, penalties, spec.l1_ratio)
        penalty = float(penalties[validation.choice(spec.penalty)])
    else:
        penalty = float(spec.penalty)
        penalties = np.unique(np.append(penalties, penalty or []))[::-1]
        [path] = paths([whole], penalties, spec.l1_ratio)

    chosen = np.argmax(penalties == penalty)
    l2 = penalty * (1 - spec.l1_ratio)
    if l1 := penalty * spec.l1_ratio:  # the path is from the Gram matrix, and this from the rows
        path[:, chosen] = solved(whole, path[:, chosen], l1, l2)
    coefs = whole.unscaled(path)[0 if intercept else 1 :]
    coef = coefs[:, chosen] if penalty else least_squares(rows).coef
    beta = coef[intercept:] * whole.sds
    z = whole.rows[:, -1]
    unexplained = np.square(z - whole.rows[:, :-1] @ beta).sum() / (z @ z or np.nan)
    return Penalised(
        recipe=recipe,
        row_counts=rows.row_counts,
        coef=coef,
        penalty=penalty,
        penalties=penalties,
        path=unshifted(recipe, coefs).T,
        sds=whole.sds,
        validation=validation,
        effective_df=effective_df(whole, beta, l2) + intercept,
        rsquared=float(1 - unexplained),
    )
