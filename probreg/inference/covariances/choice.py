"""From a `cov_type` to the covariance."""

from dataclasses import replace

from probreg.design.rows import Rows
from probreg.estimators.description import Feature
from probreg.estimators.estimate import Estimate
from probreg.inference.covariances import heteroskedastic
from probreg.inference.covariances.clusters import ClusterKeys
from probreg.inference.covariances.covariance import Covariance, classical
from probreg.inference.covariances.cr1 import cr1
from probreg.inference.covariances.cr2 import cr2, two_way
from probreg.inference.covariances.degrees import OfModel
from probreg.inference.covariances.estimated_weights import allowing_for_weights, inflated_columns
from probreg.inference.covariances.groups import crossing, mixed, panels
from probreg.inference.covariances.groups.dummies import can_write_out, with_dummies
from probreg.inference.covariances.groups.level_clusters import cluster_ranges, nested_among
from probreg.inference.covariances.hac import hac
from probreg.inference.covariances.satterthwaite import EXACT_COST
from probreg.inference.covariances.survey import of_design
from probreg.inference.covariances.units import check_whole_units, independent_units, is_one_series


def sandwich(estimate: Estimate, rows: Rows, kind: str, lags: int | None = None) -> Covariance:
    """Estimate a sandwich covariance, with the estimate's own bread if it has one."""
    if not (own := estimate.own_errors):
        return _of_scores(estimate, rows, kind, lags)
    if kind == "robust" and not rows.recipe.clusters:
        named = heteroskedastic.named(estimate, rows, "HC2").saturated if own.has_saturated else ()
        return Covariance(estimate, kind, own.sandwich, OfModel(estimate), saturated=named)
    covariance = _of_scores(estimate, rows, kind, lags)
    return replace(covariance, matrix=own.bread @ covariance.times(own.bread))


def _of_scores(estimate: Estimate, rows: Rows, kind: str, lags: int | None) -> Covariance:
    """Take the bread to be the identity. A perfect fit leaves nothing to estimate the meat from."""
    recipe = rows.recipe
    if not estimate.ssr:
        return classical(estimate)
    estimate.kind.require(Feature.ROBUST_ERRORS if kind == "robust" else Feature.ROW_SANDWICHES)
    check_whole_units(rows)
    if kind == "robust" and is_one_series(rows):
        kind = "HAC"
    match kind:
        case "robust" if recipe.clusters or recipe.random or recipe.correlation:
            keys = independent_units(rows)
            first, *others = (_clustered(estimate, rows, keys_of) for keys_of in keys)
            return two_way(first, *others) if others else first
        case "survey":
            return of_design(estimate, rows)
        case "cluster":
            return cr1(estimate, rows)
        case "HAC":
            covariance = hac(estimate, rows, None if lags is None else int(lags))
            return allowing_for_weights(covariance, rows)
        case "robust":
            covariance = _robust(estimate, rows)
        case _:
            covariance = heteroskedastic.named(estimate, rows, kind)
    absorption = estimate.groups and estimate.groups.absorption
    if absorption and not absorption.is_inverse_exact and kind not in ("HC0", "HC1"):
        return replace(covariance, is_leverage_approximate=True)
    return covariance


def _robust(estimate: Estimate, rows: Rows) -> Covariance:
    """Write absorbed dummies out if exact df are affordable. The matrix is the same either way."""
    used = estimate.row_counts.used
    is_small = used <= heteroskedastic.STORED_ROWS and used * estimate.parameters**3 <= EXACT_COST
    if rows.recipe.absorbed and is_small and can_write_out(estimate, ()):
        extended = with_dummies(estimate, ())
        return extended.of_slopes(heteroskedastic.robust(extended, rows))
    return heteroskedastic.robust(estimate, rows)


def _clustered(estimate: Estimate, rows: Rows, keys_of: ClusterKeys) -> Covariance:
    """Give CR2. Beside absorbed effects, it is that of the fit with dummies."""
    if rows.recipe.random:
        return mixed.clustered(estimate, rows, keys_of)
    ranges = cluster_ranges(rows, keys_of)
    nested = nested_among(ranges)
    if len(nested) == len(ranges):
        return allowing_for_weights(cr2(estimate, rows, keys_of), rows)
    assert estimate.groups is not None
    largest = ranges[estimate.groups.system.products.first]
    if largest.is_one_to_one and panels.has_short_units(estimate, largest.sizes):
        return panels.cr2(estimate, rows, keys_of, inflated_columns(estimate, rows))
    if can_write_out(estimate, nested):
        extended = with_dummies(estimate, nested)
        covariance = allowing_for_weights(cr2(extended, rows, keys_of), rows, estimate)
        return extended.of_slopes(covariance)
    return crossing.cr2(estimate, rows, keys_of, inflated_columns(estimate, rows))
