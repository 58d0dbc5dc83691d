"""Fewer pairs with the same likelihood, under one random grouping.

Levels with the same gaps and the same terms share their covariance, and so count only through the
Gram matrix of their tables. A root of that matrix stands for them, as some other such levels.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from probreg.estimators.correlated.columns import condensed
from probreg.estimators.correlated.pairs import Pairs
from probreg.numerics.arrays import Array
from probreg.numerics.groups.sums import Members

WORTH_POOLING = 10  # levels that are alike
MOST_CELLS = 2_000  # of one level's table


def pooled(pairs: Pairs, order: Array) -> Pairs:
    """Pool what can be. `order` is that of the rows by unit and then time."""
    if len(pairs.members) != 1 or len(pairs.z):
        return pairs
    codes = pairs.members[0].codes
    order = order[np.argsort(codes[order], kind="stable")]
    levels = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    layout = np.vstack([pairs.steps, pairs.now[pairs.width :]])
    kind, _ = pd.factorize(np.array([layout[:, rows].tobytes() for rows in levels], object))
    tables, counts = [], []
    for alike in np.split(np.argsort(kind, kind="stable"), np.cumsum(np.bincount(kind))[:-1]):
        rows = np.array([levels[level] for level in alike])  # levels × their rows
        table = pairs.now[: pairs.width, rows]
        if len(rows) > WORTH_POOLING and table[:, 0].size <= MOST_CELLS:
            table = _condensed(table)
        size = table.shape[1]
        shared = np.repeat(layout[:, None, rows[0]], size, axis=1)
        tables += list(np.concatenate([shared[:1], table, shared[1:]]).swapaxes(0, 1))
        counts += [len(rows) / size] * size
    if len(tables) == len(levels):
        return pairs
    steps, *now = np.hstack(tables)
    level = np.repeat(np.arange(len(tables)), [table.shape[1] for table in tables])
    no_z = np.empty((0, len(steps)))
    return replace(
        pairs,
        now=np.array(now),
        before=np.take(now, np.arange(len(steps)) - (steps > 0), axis=1),
        steps=steps,
        counts=np.take(counts, level),
        members=[Members(level, len(tables), np.array(now[pairs.width :]))],
        z=no_z,
        z_before=no_z,
        level_counts=np.array(counts),
        unpooled=pairs,
    )


def _condensed(tables: Array) -> Array:
    """Condense columns × levels × rows. Differences keep their digits, however alike rows are."""
    width, levels, size = tables.shape
    differences = np.diff(tables, prepend=0).swapaxes(1, 2).reshape(-1, levels)
    return condensed(differences).reshape(width, size, -1).swapaxes(1, 2).cumsum(axis=-1)
