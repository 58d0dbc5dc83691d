"""CR2 for a fit with random effects: that of the model multiplied through by V^-½.

The effects' priors act as further rows of least squares, each in the cluster of its level.
"""

from dataclasses import dataclass

import numpy as np

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.errors import ProbregError, listing
from probreg.estimators.estimate import Estimate
from probreg.inference.covariances.clusters import ClusterKeys
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.covariances.cr2 import cr2
from probreg.inference.covariances.estimated_weights import allowing_for_weights
from probreg.inference.covariances.groups.level_clusters import cluster_ranges
from probreg.inference.covariances.leverage import ClusterRows
from probreg.inference.partialling import prior_rows, residual_fits
from probreg.numerics.arrays import Array
from probreg.spelling import option


@dataclass(frozen=True)
class _LevelKeys(ClusterKeys):
    """Takes one of the groupings for the clusters."""

    def __call__(self, batch: Batch) -> Array:
        return batch.members[self.position].codes


def outermost(rows: Rows) -> ClusterKeys:
    """Give the keys of the grouping with the fewest levels."""
    groupings = rows.recipe.groupings
    position = int(np.argmin([len(grouping.levels) for grouping in groupings]))
    return _LevelKeys(groupings[position].name, position, shared_codes=True)


def clustered(estimate: Estimate, rows: Rows, keys_of: ClusterKeys) -> Covariance:
    ranges = cluster_ranges(rows, keys_of)
    pairs = zip(rows.recipe.groupings, ranges, strict=True)
    if crossing := [grouping.name for grouping, span in pairs if not span.is_nested]:
        raise _crossed(rows, crossing, keys_of.name)
    priors = prior_rows(estimate, residual_fits(estimate))
    prior = ClusterRows(
        keys=[np.tile(span.low, part.shape[1]) for span, part in zip(ranges, priors, strict=True)],
        parts=[part.reshape(len(part), -1).T for part in priors],
    )
    return allowing_for_weights(cr2(estimate, rows, keys_of, prior), rows)


def _crossed(rows: Rows, crossing: list[str], name: str) -> ProbregError:
    classical = option("cov_type", "classical")
    if rows.recipe.clusters:
        return ProbregError(
            f"The random effects of {listing(crossing)} reach across the clusters of {name!r}, "
            "which then are not independent. Cluster by a column that holds every grouping, or "
            f"take the model's own errors: {classical}."
        )
    default = (
        f", which are the default with {option('variance')}," if rows.recipe.log_variance else ""
    )
    return ProbregError(
        f"Robust errors{default} need one grouping that holds all the others, and {name!r} is "
        f"crossed with {listing(crossing)}. Take the model's own errors: {classical}."
    )
