"""The same model as a statsmodels result, for what that library has and this one has not."""

from typing import TYPE_CHECKING

import numpy as np

from probreg.design.export import design_info
from probreg.design.recipe import Batch
from probreg.design.rows import check_repeatable
from probreg.estimators.description import Feature
from probreg.numerics.arrays import Array, weighted
from probreg.report.words.notes import covariance_name
from probreg.results.state.fit import FitState

if TYPE_CHECKING:
    from statsmodels.regression.linear_model import RegressionModel, RegressionResultsWrapper


def to_statsmodels(state: FitState) -> "RegressionResultsWrapper":
    """Refit there, without aliased columns, and with frequency-weighted rows repeated."""
    state.estimate.kind.require(Feature.STATSMODELS)
    model = _model(state)
    covariance = state.covariance
    if covariance.kind == "classical" and state.estimate.is_scale_known:
        return model.fit(method="qr", cov_type="fixed scale", use_t=False)
    if covariance.kind == "classical":
        return model.fit(method="qr")
    kept = state.estimate.coordinates.kept
    result = model.fit(method="qr", cov_type="HC0", use_t=True)
    inner = result._results  # the wrapper forwards reads, but not writes
    inner.cov_type = covariance.kind
    inner.cov_params_default = covariance.of_coefficients()[np.ix_(kept, kept)]
    inner.cov_kwds["description"] = f"Standard errors are {covariance_name(covariance)}"
    inner.df_resid_inference = float(covariance.df[kept].min())
    return result


def _model(state: FitState) -> "RegressionModel":
    from statsmodels.regression.linear_model import OLS, WLS

    recipe = state.estimate.recipe
    coordinates = state.estimate.coordinates
    wanted = np.append(coordinates.kept, coordinates.width)
    check_repeatable(state.rows, "statsmodels")

    def columns(batch: Batch) -> Array:
        ones = np.ones(batch.size)
        values = batch.unshifted().dense[wanted]
        weights = weighted(weighted(ones, batch.precision), batch.sampling_weights)
        return np.vstack([values, weights, weighted(ones, batch.frequencies)])

    table = state.rows.labelled(columns, width=coordinates.width)
    counts = table.pop(table.columns[-1]).astype(int)
    if recipe.weight_type == "frequency":
        table = table.iloc[np.repeat(np.arange(len(table)), counts)]
    weights = table.pop(table.columns[-1]).to_numpy()
    y = table.pop(table.columns[-1]).rename(recipe.response)
    x = table.set_axis([recipe.design.names[column] for column in coordinates.kept], axis=1)
    is_weighted = recipe.has_precisions or recipe.has_sampling_weights
    model = WLS(y, x, weights) if is_weighted else OLS(y, x)
    if not len(coordinates.aliased):  # or the formula would give more columns than coefficients
        model.formula = recipe.formula
        model.data.model_spec = model.data.design_info = design_info(recipe)  # 0.15, and 0.14
    return model
