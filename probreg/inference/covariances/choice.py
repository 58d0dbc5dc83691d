"""From a `cov_type` to the covariance."""

from dataclasses import replace

from probreg.design.rows import Rows
from probreg.estimators.estimate import Estimate
from probreg.inference.covariances.covariance import Covariance, classical
from probreg.inference.covariances.cr1 import cr1
from probreg.inference.covariances.cr2 import cr2
from probreg.inference.covariances.estimated_weights import widening
from probreg.inference.covariances.hac import hac
from probreg.inference.covariances.heteroskedastic import heteroskedastic, robust


def sandwich(estimate: Estimate, rows: Rows, kind: str, lags: int | None = None) -> Covariance:
    """Estimate a sandwich covariance. A perfect fit leaves nothing to estimate one from."""
    if not estimate.ssr:
        return classical(estimate)
    are_weights_estimated = rows.recipe.log_variance is not None
    match kind:
        case "robust" if rows.recipe.clusters:
            covariance = cr2(estimate, rows)
        case "robust":
            covariance = robust(estimate, rows, "HC3" if are_weights_estimated else "HC2")
        case "cluster":
            covariance = cr1(estimate, rows)
        case "HAC":
            covariance = hac(estimate, rows, None if lags is None else int(lags))
        case _:
            covariance = heteroskedastic(estimate, rows, kind)
    if not (are_weights_estimated and covariance.is_calibrated):
        return covariance
    factor = widening(estimate, rows)
    return replace(covariance, matrix=factor @ covariance.times(factor), allows_for_weights=True)
