"""Factors that are nested, as products are in kinds, so that one cannot be set without the other.

A mean is then an average over the cells that occur, as in emmeans.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import permutations

import numpy as np
import pandas as pd
import scipy  # which loads a submodule on first use

from probreg.design.coding.design import Design
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.design.variables import Variable
from probreg.estimators.estimate import Estimate
from probreg.inference.aliasing import dependencies
from probreg.inference.questions.averaging import row_weights
from probreg.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Nest:
    """The combinations of some factors' levels that occur."""

    cells: pd.DataFrame  # of codes, with the outermost factor first
    weights: Array  # of their rows

    @property
    def names(self) -> list[str]:
        return list(self.cells)

    def crossed(self, other: "Nest") -> "Nest":
        cells = self.cells.merge(other.cells, how="cross")
        return Nest(cells, np.outer(self.weights, other.weights).ravel())

    def shares(self, fixed: Mapping[str, int], balanced: bool) -> Array:
        """Give each cell's share among those with the fixed codes. There may be none."""
        is_match = np.ones(len(self.cells), bool)
        for name in fixed.keys() & self.cells:
            is_match &= self.cells[name].to_numpy() == fixed[name]
        shares = self.weights * is_match
        if balanced:  # each level of a factor counts alike, within those that hold it
            cells = self.cells[is_match]
            shares[is_match] = 1
            for depth in range(1, len(self.names)):
                siblings = cells.groupby(self.names[:depth])[self.names[depth]].transform("nunique")
                shares[is_match] /= siblings.to_numpy()
        return shares / (shares.sum() or 1)


def nests_of(
    estimate: Estimate, rows: Rows, variables: dict[str, Variable], is_weighted: bool | None
) -> list[Nest]:
    """Find each set of factors that nesting ties together. They always have aliased columns."""
    design = estimate.recipe.design
    is_involved = dependencies(estimate, np.arange(len(estimate.coordinates.aliased))).any(axis=1)
    names = [
        name
        for name, columns in design.variable_columns.items()
        if variables[name].factor and is_involved[columns].any()
    ]
    if len(names) < 2:
        return []

    def tabulate(batch: Batch) -> list[pd.Series]:
        codes = [pd.Series(variables[name].values(batch.chunk), name=name) for name in names]
        return [pd.Series(row_weights(batch, is_weighted)).groupby(codes).sum()]

    table = pd.concat(rows.total(tabulate))
    cells = table.index.to_frame(index=False)
    is_within = pd.DataFrame(False, names, names)
    for inner, outer in permutations(names, 2):
        is_within.loc[inner, outer] = _is_nested(design, cells, inner, outer)
    outermost_first = is_within.sum(axis=1).sort_values(kind="stable").index
    family = pd.Series(scipy.sparse.csgraph.connected_components(is_within.to_numpy())[1], names)

    nests = []
    for _, members in family[outermost_first].groupby(family):
        if len(members) > 1:
            totals = table.groupby(list(members.index)).sum()
            nests.append(Nest(totals.index.to_frame(index=False), totals.to_numpy()))
    return nests


def _is_nested(design: Design, cells: pd.DataFrame, inner: str, outer: str) -> bool:
    """Tell if each inner level has one outer level, or the formula says so, as `a/b` does."""
    pairs = len(cells[[inner, outer]].drop_duplicates())
    inner_levels, outer_levels = cells[[inner, outer]].nunique()
    is_declared = set(design.variable_columns[inner]) < set(design.variable_columns[outer])
    return pairs < inner_levels * outer_levels and (pairs == inner_levels or is_declared)
