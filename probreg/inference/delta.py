"""Functions of the coefficients, made linear about the fit: the delta method."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from probreg.design.functions import Function
from probreg.estimators.estimate import Estimate
from probreg.inference.contrasts import Contrasts
from probreg.inference.questions import Question
from probreg.numerics.block import Block

NEEDS_ALIASED = "it needs a coefficient that is aliased"


def linearised(estimate: Estimate, functions: Mapping[str, Function]) -> Question:
    coordinates = estimate.coordinates
    params = dict(zip(estimate.names, coordinates.blanked(estimate.params)[:, None], strict=True))
    columns = {name: position for position, name in enumerate(estimate.names)}
    estimates = np.full(len(functions), np.nan)
    gradients = np.zeros((len(functions), coordinates.width))
    reasons = {}
    for row, function in enumerate(functions.values()):
        [value] = function.values(params)
        gradient = function.gradient(params)
        if np.isnan([params[name] for name in function.names]).any():
            reasons[row] = NEEDS_ALIASED
        elif not np.isfinite([value, *gradient]).all():
            reasons[row] = "it, or its slope, is undefined at the fitted coefficients"
        else:
            estimates[row] = value
            gradients[row, [columns[name] for name in function.names]] = gradient
    directions = Block((gradients @ coordinates.loadings).T)
    contrasts = Contrasts(estimates, directions, Block(gradients.T), reasons=reasons)
    return Question(contrasts, pd.Index(list(functions), name="quantity", tupleize_cols=False))
