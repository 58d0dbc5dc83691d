"""Functions of coefficients and means, made linear about the fit: the delta method."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from probreg.design.coding.functions import Function
from probreg.estimators.estimate import Estimate
from probreg.inference.aliasing import identification
from probreg.inference.contrasts import Contrasts
from probreg.inference.questions.named_means import NamedMeans
from probreg.inference.questions.question import Question
from probreg.numerics.arrays import Array
from probreg.numerics.block import Block

NEEDS_ALIASED = "it needs a coefficient that is aliased"
UNDEFINED = "it, or its slope, is undefined at the fitted coefficients"
NEXT_TO_ZERO = 1e-30  # stands for an aliased coefficient, so that its square has a slope too


def linearised(
    estimate: Estimate, functions: Mapping[str, Function], means: NamedMeans | None = None
) -> Question:
    params = estimate.params.copy()
    params[estimate.coordinates.aliased] = NEXT_TO_ZERO
    point = dict(zip(estimate.names, params[:, None], strict=True))
    if means:
        point |= zip(means.names, means.values[:, None], strict=True)
    estimates = np.concatenate([function.values(point) for function in functions.values()])
    slopes, undefined = [], {}
    for row, function in enumerate(functions.values()):
        gradient = function.gradient(point)
        if not np.isfinite([estimates[row], *gradient]).all():
            gradient, undefined[row] = np.zeros_like(gradient), UNDEFINED
        slopes.append(dict(zip(function.names, gradient, strict=True)))
    question = tangents(estimate, means, slopes)
    reasons = undefined | question.contrasts.reasons
    estimates[list(reasons)] = np.nan
    return replace(
        question,
        contrasts=replace(question.contrasts, estimates=estimates, reasons=reasons),
        index=pd.Index(list(functions), name="quantity", tupleize_cols=False),
    )


def tangents(
    estimate: Estimate, means: NamedMeans | None, slopes: Sequence[Mapping[str, float]]
) -> Question:
    """Ask for sums of coefficients and means, each times its slope."""

    def of(names: Sequence[str]) -> Array:
        return np.array([[by_name.get(name, 0.0) for name in names] for by_name in slopes])

    forms = of(estimate.names)
    lacks_estimate, lacks_error = identification(estimate, forms)
    contrasts = Contrasts(
        forms @ estimate.params,
        Block((forms @ estimate.coordinates.loadings).T),
        Block(forms.T),
        reasons=dict.fromkeys(np.flatnonzero(lacks_estimate).tolist(), NEEDS_ALIASED),
        unidentified=np.flatnonzero(lacks_error).tolist(),
    )
    if not means:
        return Question(contrasts, pd.RangeIndex(len(slopes)))
    question = means.combined(of(means.names))
    of_means = question.contrasts
    together = replace(
        contrasts,
        estimates=contrasts.estimates + of_means.estimates,
        directions=Block(contrasts.dense() + of_means.dense()),
        matrix=Block(forms.T + of_means.matrix.dense),
        reasons=contrasts.reasons | of_means.reasons,
    )
    return replace(question, contrasts=together)
