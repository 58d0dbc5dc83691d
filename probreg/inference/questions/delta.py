"""Functions of the coefficients, made linear about the fit: the delta method."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from probreg.design.coding.functions import Function
from probreg.estimators.estimate import Estimate
from probreg.inference.aliasing import identification
from probreg.inference.contrasts import Contrasts
from probreg.inference.questions.question import Question
from probreg.numerics.arrays import Array
from probreg.numerics.block import Block

NEEDS_ALIASED = "it needs a coefficient that is aliased"
UNDEFINED = "it, or its slope, is undefined at the fitted coefficients"
NEXT_TO_ZERO = 1e-30  # stands for an aliased coefficient, so that its square has a slope too


def linearised(estimate: Estimate, functions: Mapping[str, Function]) -> Question:
    coordinates = estimate.coordinates
    params = estimate.params.copy()
    params[coordinates.aliased] = NEXT_TO_ZERO
    point = dict(zip(estimate.names, params[:, None], strict=True))
    estimates = np.concatenate([function.values(point) for function in functions.values()])
    gradients = np.array(
        [gradient_at(point, function, estimate) for function in functions.values()]
    )

    is_undefined = ~np.isfinite(np.c_[estimates, gradients]).all(axis=1)
    gradients[is_undefined] = 0
    lacks_estimate, lacks_error = identification(estimate, gradients)
    reasons = dict.fromkeys(np.flatnonzero(is_undefined).tolist(), UNDEFINED)
    reasons |= dict.fromkeys(np.flatnonzero(lacks_estimate).tolist(), NEEDS_ALIASED)
    estimates[list(reasons)] = np.nan
    contrasts = Contrasts(
        estimates,
        Block((gradients @ coordinates.loadings).T),
        Block(gradients.T),
        reasons=reasons,
        unidentified=np.flatnonzero(lacks_error).tolist(),
    )
    return Question(contrasts, pd.Index(list(functions), name="quantity", tupleize_cols=False))


def gradient_at(point: Mapping[str, Array], function: Function, estimate: Estimate) -> Array:
    """Give a function's slope in each coefficient."""
    slopes = dict(zip(function.names, function.gradient(point), strict=True))
    return np.array([slopes.get(name, 0.0) for name in estimate.names])
