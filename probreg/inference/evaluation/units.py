"""What is left out. A row's own cluster, or its neighbours in time, would give it away."""

from typing import Literal, NamedTuple

import numpy as np

from probreg.design.mask import shown_name
from probreg.design.recipe import Batch, Recipe
from probreg.design.rows import Rows
from probreg.errors import ProbregError
from probreg.estimators.penalised.folds import RowLabeller, fold_rule, row_numbers
from probreg.formula.expressions import Expression
from probreg.inference.covariances.covariance import Covariance
from probreg.numerics.arrays import Array
from probreg.spelling import option

STRETCHES = 10  # of time; more would be shorter, with more rows beside those that are kept in
SEED = 0  # of the folds, which all models must share to be ranked


class Unit(NamedTuple):
    """Whole clusters or unbroken stretches, with the column that defines them."""

    kind: Literal["cluster", "stretch"]
    name: str | None  # None if the rows' own order is that of time
    position: int = 0  # among the fit's clusterings


def unit_of(recipe: Recipe, covariance: Covariance | None, has_clusters: bool) -> Unit | None:
    """Give None for independent rows. Of two clusterings, take the one with larger clusters."""
    is_by_grouping = recipe.random and not has_clusters  # as "robust" is, with no cluster=
    if covariance and (clusterings := covariance.clusterings) and not is_by_grouping:
        position = int(np.argmin([clustering.clusters for clustering in clusterings]))
        return Unit("cluster", clusterings[position].name, position)
    if covariance is None and has_clusters:  # those of a penalty's folds
        return Unit("cluster", shown_name(recipe.clusters[0].name))
    if recipe.correlation and (panel := recipe.correlation.timing.panel):
        return Unit("cluster", shown_name(panel.name))
    if timing := recipe.timing:
        return Unit("stretch", shown_name(timing.time.name))
    return Unit("stretch", None) if covariance and covariance.autocorrelation else None


class Folding:
    """Deals whole units to folds, in passes that make arrays of the given `width`."""

    def __init__(self, unit: Unit, rows: Rows, most_folds: int, width: int) -> None:
        self._unit = unit
        if unit.kind == "cluster":
            rows = rows.under(clusters=(_clusterings(rows.recipe)[unit.position],))
        elif rows.recipe.clusters:
            rows = rows.under(clusters=())
        self._recipe = rows.recipe
        self._fold_of = _rule(unit, rows, most_folds, width)

    def folds(self, batch: Batch) -> Array:
        return self._fold_of(Batch(self._recipe, batch.chunk))

    def units(self, batch: Batch) -> Array:
        """Give a key for each row's unit. A stretch is a fold by itself."""
        if self._unit.kind == "stretch":
            return self.folds(batch)
        return Batch(self._recipe, batch.chunk).cluster_keys(shared_codes=False)[0]


def _rule(unit: Unit, rows: Rows, most_folds: int, width: int) -> RowLabeller:
    if unit.name is None:
        number_of = row_numbers(rows, "compact", width)
        size = rows.row_counts.used
        return lambda batch: number_of(batch) * min(STRETCHES, size) // size
    try:
        return fold_rule(rows, most_folds if unit.kind == "cluster" else STRETCHES, SEED)
    except ProbregError:  # whose advice is for penalties
        units, argument = ("units", "panel") if unit.kind == "cluster" else ("stretches", "time")
        raise ProbregError(
            f"Validation leaves out {units} of {unit.name!r}, which has one value in these rows. "
            f"Fit without {option(argument)}."
        ) from None


def _clusterings(recipe: Recipe) -> tuple[Expression, ...]:
    """Give those that were declared, or else the panel within which errors are correlated."""
    panel = recipe.correlation.timing.panel if recipe.correlation else None
    return recipe.clusters or ((panel,) if panel else ())
