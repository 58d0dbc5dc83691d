"""The same model as a statsmodels result, for what that library has and this one has not."""

from typing import Any

import numpy as np
import pandas as pd

from probreg.core.arrays import Array
from probreg.design.export import design_info
from probreg.design.recipe import Batch
from probreg.models.figures import Figures


def to_statsmodels(fit: Figures) -> Any:
    """Refit there, without aliased columns, and with frequency-weighted rows repeated."""
    from statsmodels.regression.linear_model import OLS, WLS

    estimate, rows = fit._estimate, fit._evidence.rows
    kept, k = estimate.solution.kept, estimate.solution.width

    def columns(batch: Batch) -> Array:
        weights = batch.weights
        return np.vstack(
            [
                batch.unshifted().dense[np.r_[kept, k]],
                np.ones(batch.size) if weights is None else weights,
            ]
        )

    *design, response, weights = rows.gather(columns, width=k)
    names = [estimate.names[at] for at in kept]
    x = pd.DataFrame(np.array(design).T, rows.index, names)
    y = pd.Series(response, x.index, name=estimate.recipe.responses[0].name)
    if estimate.recipe.weight_type == "frequency":
        counts = rows.gather(lambda batch: np.asarray(batch.counts)).astype(int)
        at = np.repeat(np.arange(len(x)), counts)
        x, y, weights = x.iloc[at], y.iloc[at], (weights / counts)[at]
    model = WLS(y, x, weights) if estimate.recipe.has_precisions else OLS(y, x)
    if not fit.aliased:  # or the formula would give more columns than there are coefficients
        model.formula = fit.formula
        model.data.model_spec = model.data.design_info = design_info(estimate.recipe)  # 0.15, 0.14
    if fit.cov_type == "classical":
        return model.fit(
            method="qr", **({"cov_type": "fixed scale", "use_t": False} if estimate.known else {})
        )
    result = model.fit(method="qr", cov_type="HC0", use_t=True)
    inner = result._results  # the wrapper forwards reads, but not writes
    inner.cov_type, inner.cov_params_default = (
        fit.cov_type,
        fit.cov_params().loc[names, names].to_numpy(),
    )
    inner.cov_kwds["description"] = f"Standard errors are {fit._covariance.description}"
    inner.df_resid_inference = fit._covariance.least_df(kept)
    return result
