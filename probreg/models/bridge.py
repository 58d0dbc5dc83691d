"""The same model as a statsmodels result, for what that library has and this one has not."""

from typing import Any

import numpy as np

from probreg.core.arrays import Array, weighted
from probreg.design.export import design_info
from probreg.design.recipe import Batch
from probreg.design.rows import check_repeatable
from probreg.models.figures import Figures


def to_statsmodels(fit: Figures) -> Any:
    """Refit there, without aliased columns, and with frequency-weighted rows repeated."""
    from statsmodels.regression.linear_model import OLS, WLS

    estimate, rows = fit._estimate, fit._evidence.rows
    kept, k = estimate.solution.kept, estimate.solution.width

    check_repeatable(rows, "statsmodels")

    def columns(batch: Batch) -> Array:
        ones = np.ones(batch.size)
        precision = weighted(ones, batch.precision)
        design_and_response = batch.unshifted().dense[np.r_[kept, k]]
        return np.vstack([design_and_response, precision, weighted(ones, batch.counts)])

    table = rows.labelled(columns, width=k)
    if estimate.recipe.weight_type == "frequency":
        table = table.iloc[np.repeat(np.arange(len(table)), table.iloc[:, -1].astype(int))]
    names = [estimate.names[at] for at in kept]
    x = table.iloc[:, :-3].set_axis(names, axis=1)
    y = table.iloc[:, -3].rename(estimate.recipe.responses[0].name)
    weights = table.iloc[:, -2].to_numpy()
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
