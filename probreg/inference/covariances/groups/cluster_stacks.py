"""An absorbed fit's rows in memory, with clusters of like size stacked together."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.estimators.estimate import Estimate
from probreg.inference.covariances.extended import Combinations
from probreg.inference.covariances.groups.cluster_blocks import RowLevels
from probreg.inference.covariances.leverage import STACKED_CELLS, Keys
from probreg.numerics.arrays import Array, root, weighted
from probreg.numerics.codes import stable_order

PADDING = 1.4  # how many times longer a cluster may be made, to join a stack


class CrossedRows(NamedTuple):
    """Arrays that start with the rows, or in a stack with clusters × rows."""

    keys: Array
    codes: Array
    roots: Array
    columns: Array  # the whitened slopes', and then any others whose scores are wanted
    residuals: Array

    @property
    def row_levels(self) -> RowLevels:
        return RowLevels(self.codes, self.roots)


def crossed_rows(
    estimate: Estimate, rows: Rows, keys_of: Keys, inflated: Combinations | None
) -> CrossedRows:
    parts = rows.total(
        lambda batch: [_gathered(estimate, keys_of, inflated, batch)], width=estimate.rank
    )
    return CrossedRows(*map(np.concatenate, zip(*parts, strict=True)))


def _gathered(
    estimate: Estimate, keys_of: Keys, inflated: Combinations | None, batch: Batch
) -> CrossedRows:
    residuals = estimate.residuals(batch)
    columns = residuals.whitened()
    if inflated:
        columns = np.vstack([columns, inflated.of(residuals)])
    copies = root(batch.counts)
    return CrossedRows(
        keys_of(batch),
        np.column_stack([members.codes for members in batch.members]),
        weighted(np.ones(batch.size), root(batch.weights)),
        np.ascontiguousarray(weighted(columns, copies).T),
        weighted(residuals.working(), copies),
    )


def stacks(
    rows: CrossedRows, cluster_of: Array, kinds: Array
) -> Iterator[tuple[Array, CrossedRows]]:
    """Yield clusters of one kind and like size, with their rows, padded by rows of no weight."""
    sizes = np.bincount(cluster_of)
    order = stable_order(cluster_of, len(sizes))
    starts = np.cumsum(sizes) - sizes
    kinds = kinds + (kinds.max() + 1) * (np.log(sizes) // np.log(PADDING))
    for kind in np.unique(kinds):
        alike = np.flatnonzero(kinds == kind)
        places = np.arange(sizes[alike].max())
        step = max(1, STACKED_CELLS // (len(places) * rows.columns.shape[1]))
        for chosen in np.split(alike[:, None], range(step, len(alike), step)):
            is_padding = places >= sizes[chosen]
            positions = order[starts[chosen] + places * ~is_padding]
            stack = CrossedRows(*(values.take(positions, axis=0) for values in rows))
            stack.roots[is_padding] = stack.columns[is_padding] = 0
            yield chosen[:, 0], stack
