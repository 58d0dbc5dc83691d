"""`predict`, for one response or several."""

from collections.abc import Sequence

import pandas as pd

from probreg.inference.prediction.intervals import (
    add_notes,
    new_rows,
    predict_intervals,
    predict_means,
)
from probreg.report.words.notes import UNEVEN_SMEARING_NOTE
from probreg.report.words.resistance import MAJORITY_INTERVALS, typical_notes
from probreg.results.state.fit import FitState
from probreg.spec import Data, RowValues
from probreg.terminal import watched


@watched("Predicting")
def predict(
    states: Sequence[FitState],
    new: Data,
    interval: str | None,
    alpha: float,
    weights: RowValues,
    scale: str,
    shape: str | None,
) -> list[pd.Series] | list[pd.DataFrame]:
    rows = new_rows(new, interval, alpha, weights, scale, shape)
    originals = [state.original() if scale == "original" else None for state in states]
    if interval is None:
        parts = predict_means([state.estimate for state in states], rows, originals)
    else:
        first = states[0]
        gamma_error_root = first.variance.gamma_error_root if first.variance else None
        covariances = [state.covariance for state in states]
        ranges = first.facts.ranges
        limits = [state.limits(shape, alpha) if rows.observed else None for state in states]
        parts = predict_intervals(
            covariances, rows, ranges, alpha, originals, gamma_error_root, limits
        )
    for state, original, part in zip(states, originals, parts, strict=True):
        if typical := typical_notes(state.estimate):
            is_normal = rows.observed and not state.limits(shape, alpha)
            add_notes(part, [*typical, MAJORITY_INTERVALS] if is_normal else typical)
        elif original and state.is_heteroskedastic:
            add_notes(part, [UNEVEN_SMEARING_NOTE])
    return parts
