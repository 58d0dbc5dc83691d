"""From a `cov_type` to the covariance."""

from dataclasses import replace

from probreg.design.rows import Rows
from probreg.estimators.description import Feature
from probreg.estimators.estimate import Estimate
from probreg.inference.covariances import absorbed, mixed
from probreg.inference.covariances.clusters import ClusterKeys, cluster_keys
from probreg.inference.covariances.covariance import Covariance, classical
from probreg.inference.covariances.cr1 import cr1
from probreg.inference.covariances.cr2 import cr2, two_way
from probreg.inference.covariances.estimated_weights import allowing_for_weights
from probreg.inference.covariances.hac import hac
from probreg.inference.covariances.heteroskedastic import heteroskedastic, robust


def sandwich(estimate: Estimate, rows: Rows, kind: str, lags: int | None = None) -> Covariance:
    """Estimate a sandwich covariance. A perfect fit leaves nothing to estimate one from."""
    recipe = rows.recipe
    if not estimate.ssr:
        return classical(estimate)
    estimate.kind.require(Feature.ROBUST_ERRORS if kind == "robust" else Feature.ROW_SANDWICHES)
    match kind:
        case "robust" if recipe.clusters or recipe.random:
            keys = cluster_keys(rows) or [mixed.outermost(rows)]
            first, *others = (_clustered(estimate, rows, own) for own in keys)
            return two_way(first, *others) if others else first
        case "cluster":
            return cr1(estimate, rows)
        case "HAC":
            return allowing_for_weights(
                hac(estimate, rows, None if lags is None else int(lags)), rows
            )
        case "robust":
            covariance = (absorbed.robust if recipe.absorbed else robust)(estimate, rows)
        case _:
            covariance = heteroskedastic(estimate, rows, kind)
    absorption = estimate.groups and estimate.groups.absorption
    if absorption and not absorption.is_inverse_exact and kind not in ("HC0", "HC1"):
        return replace(covariance, is_leverage_approximate=True)
    return covariance


def _clustered(estimate: Estimate, rows: Rows, keys_of: ClusterKeys) -> Covariance:
    if rows.recipe.random:
        return mixed.clustered(estimate, rows, keys_of)
    if rows.recipe.absorbed:
        return absorbed.clustered(estimate, rows, keys_of)
    return allowing_for_weights(cr2(estimate, rows, keys_of), rows)
