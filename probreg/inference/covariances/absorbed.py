"""The robust covariances of a fit with absorbed effects, as the fit with dummies has them."""

from probreg.design.rows import Rows
from probreg.estimators.estimate import Estimate
from probreg.inference.covariances import crossing, heteroskedastic
from probreg.inference.covariances.clusters import ClusterKeys
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.covariances.cr2 import cr2
from probreg.inference.covariances.dummies import WithDummies, can_write_out
from probreg.inference.covariances.estimated_weights import allowing_for_weights, widened_columns
from probreg.inference.covariances.level_clusters import spans
from probreg.inference.covariances.satterthwaite import EXACT_COST


def robust(estimate: Estimate, rows: Rows) -> Covariance:
    """Write the dummies out if exact df are affordable. The matrix is the same either way."""
    used = estimate.row_counts.used
    is_small = used <= heteroskedastic.HELD_ROWS and used * estimate.parameters**3 <= EXACT_COST
    if not (is_small and can_write_out(estimate, ())):
        return heteroskedastic.robust(estimate, rows)
    wide = WithDummies(estimate, ())
    return wide.narrowed(heteroskedastic.robust(wide, rows))


def clustered(estimate: Estimate, rows: Rows, keys_of: ClusterKeys) -> Covariance:
    found = spans(rows, keys_of)
    nested = [position for position, span in enumerate(found) if span.is_nested]
    if len(nested) == len(found):
        return allowing_for_weights(cr2(estimate, rows, keys_of), rows)
    if can_write_out(estimate, nested):
        wide = WithDummies(estimate, nested)
        return wide.narrowed(allowing_for_weights(cr2(wide, rows, keys_of), rows, estimate))
    return crossing.cr2(estimate, rows, keys_of, widened_columns(estimate, rows))
