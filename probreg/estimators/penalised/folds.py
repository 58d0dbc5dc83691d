"""Which fold each row is in. Rows that depend on each other must be held out together."""

import heapq
from collections.abc import Callable
from itertools import accumulate

import numpy as np
import pandas as pd

from probreg.design.mask import shown_name
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.errors import ProbregError
from probreg.numerics.arrays import Array, weighted
from probreg.numerics.factor import Form
from probreg.numerics.sums import GroupSums
from probreg.spelling import option

RowLabeller = Callable[[Batch], Array]


def fold_rule(rows: Rows, folds: int, seed: int) -> RowLabeller:
    """Give a function from a batch to its rows' folds, of which there may be fewer than asked."""
    salt = pd.util.hash_array(np.array([seed]))
    if len(rows.recipe.clusters) > 1:
        raise ProbregError("Folds can keep the clusters of only one column whole. Pass one.")
    if folds == 1:
        return lambda batch: np.zeros(batch.size, int)
    if rows.recipe.clusters:
        return _whole_clusters(rows, folds, salt)
    if rows.recipe.timing:
        return _stretches_of_time(rows, folds, rows.recipe.timing.time.name)
    return _dealt_rows(rows, folds, salt)


def row_numbers(rows: Rows, form: Form, width: int = 0) -> RowLabeller:
    """Give the rows in use consecutive numbers, in passes of the same form and width."""
    sizes = rows.total(lambda batch: {batch.chunk.key: batch.size}, form, width)
    starts = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
    return lambda batch: starts.get(batch.chunk.key, 0) + np.arange(batch.size)


def _dealt_rows(rows: Rows, folds: int, salt: Array) -> RowLabeller:
    """Deal each run of `folds` rows in use to the folds, starting from a random one."""
    # Rows are numbered first, so that the folds depend neither on blocks nor on dropped rows.
    number_of = row_numbers(rows, "dense")

    def fold_of(batch: Batch) -> Array:
        numbers = number_of(batch).astype(np.uint64)
        return (numbers + pd.util.hash_array(numbers // folds + salt) % folds) % folds

    return fold_of


def _whole_clusters(rows: Rows, folds: int, salt: Array) -> RowLabeller:
    """Give each cluster in turn to the fold with the fewest rows so far."""

    def key_of(batch: Batch) -> Array:
        return batch.cluster_keys(shared_codes=False)[0]  # codes depend on the rows' order

    keys, sizes = _key_counts(rows, key_of, rows.recipe.clusters[0].name)
    # Large clusters go first, for balance. Within a factor of two in size, the seed decides.
    _, log2_sizes = np.frexp(sizes)
    turns = np.lexsort((pd.util.hash_array(keys + salt), -log2_sizes))
    loads = [(0.0, fold) for fold in range(folds)]
    assigned = np.empty(len(keys), int)
    for cluster, size in zip(turns.tolist(), sizes[turns].tolist(), strict=True):
        load, fold = loads[0]
        heapq.heapreplace(loads, (load + size, fold))
        assigned[cluster] = fold
    return lambda batch: assigned.take(np.searchsorted(keys, key_of(batch)), mode="clip")


def _stretches_of_time(rows: Rows, folds: int, name: str) -> RowLabeller:
    """Cut the times into stretches with about as many rows each."""
    times, sizes = _key_counts(rows, Batch.times, name)
    starts = times
    if len(times) > folds:
        middles = (np.cumsum(sizes) - sizes / 2) / sizes.sum()
        starts = times[np.unique(np.floor(middles * folds), return_index=True)[1]]
    return lambda batch: np.searchsorted(starts, batch.times(), side="right")


def _key_counts(rows: Rows, key_of: RowLabeller, name: str) -> tuple[Array, Array]:
    """Give the distinct keys in order, and how many observations have each."""

    def count(batch: Batch) -> GroupSums:
        return GroupSums.of(
            key_of(batch), weighted(np.ones(batch.size), batch.frequencies)[:, None]
        )

    groups = rows.total(count)
    if len(groups.keys) < 2:
        raise ProbregError(
            f"{shown_name(name)!r} has one value in the rows used, so none can be held out. Use "
            f"another column, or give a number as {option('penalty')}."
        )
    return groups.keys, groups.sums[:, 0]
