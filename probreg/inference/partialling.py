"""Further columns, with a fit's groups and design partialled out (Frisch-Waugh-Lovell).

Weights and the covariances of random effects stay as they were fitted. A random effect's prior acts
as further rows of least squares. A fit with no groups has no such rows, and no effects to take out.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.estimators.estimate import Estimate, Residuals
from probreg.estimators.group_effects import GroupEffects, left_by
from probreg.estimators.groups.summing import sum_columns
from probreg.numerics.arrays import Array, inner, root, weighted
from probreg.numerics.block import Block
from probreg.numerics.groups.sums import Members, fitted_by


class ColumnProducts(NamedTuple):
    """Sums over the data's and the priors' rows."""

    with_design: Array  # rank × columns: their slopes on the whitened design
    gram: Array  # with the groups partialled out, but not the design
    prior_rows: Array  # columns × rows, with the design partialled out too

    @property
    def partial_gram(self) -> Array:
        """The Gram matrix with the design partialled out too."""
        return self.gram - self.with_design.T @ self.with_design


def group_fits(
    estimate: Estimate, rows: Rows, columns: Callable[[Batch], Array], width: int
) -> list[Array]:
    """Give each grouping's effects on some columns, as columns × terms × levels."""
    if not estimate.groups:
        return []
    return estimate.groups.system.solve(sum_columns(rows, columns, width))


def residual_fits(estimate: Estimate) -> list[Array]:
    """Give those that the residuals have lost, which are the fit's own effects."""
    return [effects[None] for effects in estimate.groups.effects] if estimate.groups else []


def within_groups(residuals: Residuals, fits: Sequence[Array], columns: Array) -> Array:
    """Take the groups' `fits` from columns × rows, and whiten what is left."""
    if fits:
        columns = left_by(residuals.batch.members, fits, columns)
    return residuals.whiten(Block(columns)).dense


def prior_rows(estimate: Estimate, *fits: Sequence[Array]) -> list[Array]:
    """Give each random grouping's rows, as columns × terms × levels.

    The columns are the whitened design's, and then those that the `fits` were taken from.
    """
    groups = estimate.groups
    if not (groups and groups.roots):
        return []
    design = [np.tensordot(estimate.coordinates.basis.T, fit, 1) for fit in groups.of_columns]
    return groups.prior_rows([np.concatenate(parts) for parts in zip(design, *fits, strict=True)])


def column_products(
    estimate: Estimate,
    rows: Rows,
    columns: Callable[[Residuals], Array],
    width: int,
    *fits: Sequence[Array],
) -> ColumnProducts:
    """Take one pass over whitened columns, from which the `fits` have been taken in order."""

    def summarise(batch: Batch) -> tuple[Array, Array]:
        residuals = estimate.residuals(batch)
        values = columns(residuals)
        counted = weighted(values, batch.counts)
        return residuals.q.against(counted), inner(counted, values)

    with_rows, gram = rows.total(summarise, width=2 * width)
    by_grouping = [part.reshape(len(part), -1) for part in prior_rows(estimate, *fits)]
    priors = np.hstack([np.empty((estimate.rank + width, 0)), *by_grouping])
    of_design, of_columns = np.split(priors, [estimate.rank])
    with_design = estimate.whitener.whitened_sums(with_rows) + of_design @ of_columns.T
    return ColumnProducts(
        with_design, gram + of_columns @ of_columns.T, of_columns - with_design.T @ of_design
    )


class Cells(NamedTuple):
    """A fit's whitened rows in memory, for thousands of columns that are constant within cells.

    Such a column meets a cell's rows only through their sum. What they scatter about it is kept as
    a triangular factor for each unit, in rows of no weight. So no sum over a unit changes.
    """

    rows: Array  # one of the fit's for each of these, which stand in the order of their units
    unit_starts: Array
    root_weights: Array
    q: Array  # rank × cells
    e: Array
    groups: GroupEffects | None  # which are absorbed
    members: list[Members]

    @classmethod
    def of(cls, residuals: Residuals, cell: Array, unit: Array) -> "Cells":
        """Take the codes of cells, which are numbered in the order of the units that hold them."""
        batch = residuals.batch
        for members in batch.members:
            cell = np.unique(cell * members.levels + members.codes, return_inverse=True)[1]
        rows = cell.argsort(kind="stable")
        roots = np.sqrt(weighted(np.ones(batch.size), batch.weights))[rows]
        columns = np.vstack([residuals.whitened(), residuals.e])
        columns = weighted(columns, root(batch.counts)).take(rows, axis=1)
        if cell.max() + unit.max() * len(columns) < batch.size / 2:
            rows, roots, columns = _collapsed(rows, roots, columns, cell[rows], unit)
        members_of_cells = [members.take(rows) for members in batch.members]
        q, e, groups = columns[:-1], columns[-1], residuals.estimate.groups
        return cls(rows, _starts(unit[rows]), roots, q, e, groups, members_of_cells)

    def within_groups(self, columns: Array) -> Array:
        """Take the groups' fit from columns × cells, and whiten what is left."""
        if self.groups:
            counted = columns * self.root_weights**2
            sums = [members.against(counted).total() for members in self.members]
            columns = columns - fitted_by(self.members, self.groups.system.solve(sums))
        return columns * self.root_weights


def _collapsed(
    rows: Array, roots: Array, columns: Array, cell: Array, unit: Array
) -> tuple[Array, Array, Array]:
    """Give the rows, their root weights and the columns, for each cell and each unit's factor."""
    starts = _starts(cell)
    totals = np.sqrt(np.add.reduceat(roots**2, starts))
    shares = roots / totals[cell]
    sums = np.add.reduceat(columns * shares, starts, axis=1)
    scatter = columns - sums.take(cell, axis=1) * shares
    units = _starts(unit[rows])
    factors = [np.linalg.qr(part.T, mode="r").T for part in np.split(scatter, units[1:], axis=1)]
    spare = rows[units].repeat([factor.shape[1] for factor in factors])
    rows = np.r_[rows[starts], spare]
    order = unit[rows].argsort(kind="stable")
    roots = np.r_[totals, np.zeros(len(spare))]
    return rows[order], roots[order], np.hstack([sums, *factors]).take(order, axis=1)


def _starts(codes: Array) -> Array:
    return np.flatnonzero(np.diff(codes, prepend=-1))
