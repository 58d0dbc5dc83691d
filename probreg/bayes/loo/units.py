"""What LOO leaves out. A row's own cluster, or its neighbours in time, would give it away."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from probreg.bayes.model.observations import ByRow
from probreg.design.mask import shown_name
from probreg.design.recipe import Batch, Recipe
from probreg.design.rows import Rows
from probreg.errors import ProbregError
from probreg.estimators.penalised.folds import fold_rule
from probreg.formula.expressions import Expression
from probreg.inference.covariances.covariance import Covariance
from probreg.numerics.arrays import Array

STRETCHES = 10  # of time; more would be shorter, with more rows beside those that are kept in
SEED = 0  # of the folds, which all posteriors must share to be ranked


class Unit(NamedTuple):
    """Whole clusters or unbroken stretches, with the column that defines them."""

    kind: Literal["cluster", "stretch"]
    name: str | None  # None if the rows' own order is that of time
    position: int = 0  # among the fit's clusterings


@dataclass(frozen=True, eq=False)
class Membership(ByRow):
    """Each row's unit, and the fold that holds that unit."""

    units: Array
    folds: Array


class LeftOut(NamedTuple):
    """How a cross-validation left out its units."""

    unit: Unit
    units: Array  # each row's, by number
    folds: int
    is_doubtful: bool
    # Whether the model has a unit's rows independent, or else how they were scored.
    scoring: Literal["independent", "apart", "together"] = "independent"


def unit_of(covariance: Covariance, has_clusters: bool) -> Unit | None:
    """Give None for independent rows. Of two clusterings, take the one with larger clusters."""
    recipe = covariance.estimate.recipe
    is_by_grouping = recipe.random and not has_clusters  # as "robust" is, with no cluster=
    if (clusterings := covariance.clusterings) and not is_by_grouping:
        position = int(np.argmin([clustering.clusters for clustering in clusterings]))
        return Unit("cluster", clusterings[position].name, position)
    if recipe.correlation and (panel := recipe.correlation.timing.panel):
        return Unit("cluster", shown_name(panel.name))
    if timing := recipe.timing:
        return Unit("stretch", timing.time.name)
    return Unit("stretch", None) if covariance.autocorrelation else None


class Folding:
    """Deals the rows of one pass to folds: `read` each batch, and give the sum to `finish`."""

    def __init__(self, unit: Unit, rows: Rows, most_folds: int) -> None:
        self._unit = unit
        self._fold_of: Callable[[Batch], Array] | None = None
        if unit.kind == "cluster":
            clustered = rows.under(clusters=(_clusterings(rows.recipe)[unit.position],))
            self._clustered = clustered.recipe
            self._fold_of = fold_rule(clustered, most_folds, SEED)
        elif unit.name is not None:
            try:
                self._fold_of = fold_rule(rows.under(clusters=()), STRETCHES, SEED)
            except ProbregError:  # whose advice is for penalties
                raise ProbregError(
                    f"LOO leaves out stretches of {unit.name!r}, which has one value in these "
                    "rows. Fit without time=."
                ) from None

    def read(self, batch: Batch) -> Membership:
        if self._fold_of is None:
            return Membership(np.zeros(batch.size), np.zeros(batch.size))
        if self._unit.kind == "stretch":
            folds = self._fold_of(batch)
            return Membership(folds, folds)
        clustered = Batch(self._clustered, batch.chunk)
        return Membership(clustered.cluster_keys(shared_codes=False)[0], self._fold_of(clustered))

    def finish(self, membership: Membership) -> Membership:
        """Give the units and the folds consecutive numbers."""
        if self._fold_of is None:
            size = len(membership.folds)
            stretches = np.arange(size) * min(STRETCHES, size) // size
            return Membership(stretches, stretches)
        return Membership(_numbered(membership.units), _numbered(membership.folds))


def are_same_units(first: Array, second: Array) -> bool:
    """Tell whether two numberings of the rows group them alike."""
    pairs = np.unique(np.array([first, second]), axis=1).shape[1]
    return bool(pairs == first.max() + 1 == second.max() + 1)


def _clusterings(recipe: Recipe) -> tuple[Expression, ...]:
    """Give those that were declared, or else the panel within which errors are correlated."""
    panel = recipe.correlation.timing.panel if recipe.correlation else None
    return recipe.clusters or ((panel,) if panel else ())


def _numbered(keys: Array) -> Array:
    return np.unique(keys, return_inverse=True)[1]
