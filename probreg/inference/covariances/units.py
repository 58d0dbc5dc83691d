"""The units that a sandwich takes to be independent: the user's clusters, or else the model's."""

from dataclasses import dataclass

import numpy as np

from probreg.data.columns import keys_of
from probreg.design.mask import shown_name
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.design.time.correlation import Places
from probreg.errors import ProbregError
from probreg.inference.covariances.clusters import ClusterKeys, cluster_keys
from probreg.inference.covariances.groups.mixed import outermost
from probreg.numerics.arrays import Array
from probreg.spelling import option


@dataclass(frozen=True)
class _PanelKeys(ClusterKeys):
    """Takes the units of a correlation for the clusters."""

    def __call__(self, batch: Batch) -> Array:
        recipe = batch.recipe
        assert recipe.correlation is not None
        assert recipe.correlation.timing.panel is not None
        panel = recipe.correlation.timing.panel.evaluate(batch.chunk, recipe.scope)
        return keys_of(panel, self.shared_codes)


def independent_units(rows: Rows) -> list[ClusterKeys]:
    recipe = rows.recipe
    if recipe.clusters:
        return cluster_keys(rows)
    if recipe.correlation and (panel := recipe.correlation.timing.panel) and not recipe.random:
        return [_PanelKeys(shown_name(panel.name), 0, shared_codes=True)]
    return [outermost(rows)]


def is_one_series(rows: Rows) -> bool:
    """Tell whether a correlation runs through all the rows."""
    return bool(rows.recipe.correlation) and not _places(rows).unit.any()


def check_whole_units(rows: Rows) -> None:
    """Refuse clusters that cut through units whose errors the model correlates."""
    recipe = rows.recipe
    if not (recipe.correlation and recipe.clusters):
        return
    pairs = _places(rows).neighbours()
    for keys in cluster_keys(rows):
        if np.any(pairs.gaps(keys(Batch(recipe, rows.masked.whole)))):
            raise ProbregError(
                f"The errors that {option('correlation')} ties together reach across the clusters "
                f"of {keys.name!r}, which then are not independent. Cluster by a column that holds "
                f"whole units, or use {option('cov_type', 'robust')} alone."
            )


def _places(rows: Rows) -> Places:
    assert rows.recipe.correlation is not None
    return Places.of(rows.recipe.correlation.timing, rows.masked.whole, rows.recipe.scope)
