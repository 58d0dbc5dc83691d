"""From a `cov_type` to the covariance."""

from probreg.design.rows import Rows
from probreg.estimators.estimate import Estimate
from probreg.inference.covariances.clustered import clustered
from probreg.inference.covariances.covariance import Covariance, classical
from probreg.inference.covariances.hac import newey_west
from probreg.inference.covariances.heteroskedastic import heteroskedastic


def sandwich(estimate: Estimate, rows: Rows, kind: str, lags: int | None = None) -> Covariance:
    """Estimate a sandwich covariance. A perfect fit leaves nothing to estimate one from."""
    if not estimate.ssr:
        return classical(estimate)
    if rows.recipe.clusters:
        return clustered(estimate, rows, kind)
    if kind == "HAC":
        return newey_west(estimate, rows, int(lags or 0))
    return heteroskedastic(estimate, rows, kind)
