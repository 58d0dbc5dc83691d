"""`forecast`, from a fit's rows or from the few of them that a saved model keeps."""

import pandas as pd

from probreg.design.forecasting.future import Future
from probreg.errors import ProbregError, check_choice
from probreg.estimators.description import Feature
from probreg.inference.forecasting import forecasts
from probreg.inference.prediction.intervals import add_notes
from probreg.numerics.distributions import check_alpha
from probreg.report.words.notes import UNEVEN_SMEARING_NOTE
from probreg.results.state.fit import FitState
from probreg.spec import Data
from probreg.spelling import option
from probreg.terminal import watched


@watched("Forecasting")
def forecast(state: FitState, new: Data, alpha: float, scale: str) -> pd.DataFrame:
    check_alpha(alpha)
    check_choice("scale", scale, ("model", "original"))
    state.estimate.kind.require(Feature.FORECAST)
    recipe = state.estimate.recipe
    if not recipe.timing:
        raise ProbregError(
            f"A forecast needs to know what comes after what. Fit with {option('time')}, and on a "
            f"panel {option('panel')}; or use predict."
        )
    if state.facts.past is None:
        raise ProbregError(
            "A forecast needs each unit's last rows, and this model was saved without them: as a "
            "panel always is, or by an earlier release. Fit it again, and forecast from that fit."
        )
    original = state.original() if scale == "original" else None
    gamma_error_root = state.variance.gamma_error_root if state.variance else None
    future = Future.of(recipe, state.facts.past, new)
    table = forecasts.forecast(state.covariance, future, alpha, original, gamma_error_root)
    if original and state.is_heteroskedastic:
        add_notes(table, [UNEVEN_SMEARING_NOTE])
    return table
