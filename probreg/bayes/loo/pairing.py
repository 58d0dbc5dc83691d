"""Which row of one model is which row of another.

Labels decide, unless they repeat or change from pass to pass. Then rows are matched by value:
two that agree in all that either model reads may stand for each other.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.bayes.model.observations import ByRow
from probreg.data.columns import LABELLED, Column
from probreg.design.masked import MaskedSource
from probreg.design.recipe import Batch, Recipe
from probreg.design.rows import Rows
from probreg.errors import ProbregError
from probreg.numerics.arrays import Array, or_ones

SAME_RESPONSE = 1e-11  # a relative difference that is rounding error
MIXER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that multiplying by it loses no bit


@dataclass(frozen=True, eq=False)
class Identities:
    """What tells apart the rows of one pass."""

    labels: pd.Index
    response: Array
    contents: Array  # a hash of all that the model reads of each row

    @classmethod
    def of(cls, batch: Batch) -> "Identities":
        return cls(batch.chunk.index, batch.response, _contents(batch))

    def __add__(self, other: "Identities") -> "Identities":
        return Identities(
            self.labels.append(other.labels),
            np.concatenate([self.response, other.response]),
            np.concatenate([self.contents, other.contents]),
        )


class RowOrder(NamedTuple):
    """A model's rows, and the order in which one pass gave them."""

    rows: Rows
    identities: Identities


@dataclass(frozen=True, eq=False)
class _SortKeys(ByRow):
    """The rows of a fresh pass."""

    shared: Array  # a hash of the values that both models' data have
    response: Array
    contents: Array


def matching(first: RowOrder, second: RowOrder) -> Array:
    """Give, for each row of the first pass, its position in the second."""
    has_labels = first.rows.source.keeps_order and second.rows.source.keeps_order
    if has_labels:
        labels, second_labels = first.identities.labels, second.identities.labels
        responses = first.identities.response, second.identities.response
        if labels.equals(second_labels) and _are_close(*responses):
            return np.arange(len(labels))
        if second_labels.is_unique:
            return second_labels.get_indexer(labels)
    return _by_values(first, second, has_labels)


def _by_values(first: RowOrder, second: RowOrder, has_labels: bool) -> Array:
    both = [first.rows, second.rows]
    read = dict.fromkeys(name for rows in both for name in _columns_read(rows))
    names = [name for name in read if all(rows.source.find(name) for rows in both)]
    labelled = first.rows.recipe.labels | second.rows.recipe.labels
    both = [_with_columns(rows, names, labelled) for rows in both]
    # Two tables may hold different values under one name.
    first_sums, second_sums = (_checksums(rows, names) for rows in both)
    names = [name for name in names if first_sums[name] == second_sums[name]]
    first_keys, second_keys = (_sorted_keys(rows, names, has_labels) for rows in both)
    have_same_values = np.array_equal(first_keys.shared, second_keys.shared)
    are_alike = have_same_values and _are_close(first_keys.response, second_keys.response)
    ambiguous = np.intersect1d(_mixed_ties(first_keys), _mixed_ties(second_keys))
    if not are_alike or ambiguous.size:
        raise ProbregError(
            "These posteriors cannot be ranked, as neither labels nor values tell which of their "
            "rows are the same. Fit them to one table, or give each row a label of its own."
        )
    positions = np.empty(len(first_keys.shared), int)
    positions[_positions(first_keys, first.identities)] = _positions(second_keys, second.identities)
    return positions


def _are_close(first: Array, second: Array) -> bool:
    return np.allclose(first, second, rtol=SAME_RESPONSE, atol=0)


def _modelled(recipe: Recipe) -> tuple[str, ...]:
    return tuple(dict.fromkeys(recipe.variables + recipe.predictors))


def _columns_read(rows: Rows) -> tuple[str, ...]:
    recipe = rows.recipe
    return (*_modelled(recipe), *(recipe.weights.columns if recipe.weights else ()))


def _with_columns(rows: Rows, names: Sequence[str], labelled: set[str]) -> Rows:
    added = [name for name in names if name not in _columns_read(rows)]
    if not added:
        return rows
    source = rows.source.select(added, labelled.intersection(added))
    return Rows(MaskedSource(source, rows.masked.mask), rows.recipe)


def _checksums(rows: Rows, names: Sequence[str]) -> dict[str, int]:
    """Give for each column a number that depends on its values and responses, in any order."""

    def summarise(batch: Batch) -> dict[str, int]:
        response = batch.response
        columns = batch.chunk.columns
        return {name: int(_hashed([response, _as_numbers(columns[name])]).sum()) for name in names}

    return {name: total % 2**64 for name, total in rows.total(summarise).items()}


def _sorted_keys(rows: Rows, names: Sequence[str], has_labels: bool) -> _SortKeys:
    def read(batch: Batch) -> _SortKeys:
        parts = [or_ones(batch.counts, batch.size)]
        parts += [_as_numbers(batch.chunk.columns[name]) for name in names]
        if has_labels:
            parts.append(pd.util.hash_pandas_object(batch.chunk.index).to_numpy())
        return _SortKeys(_hashed(parts), batch.response, _contents(batch))

    keys = rows.total(read)
    return keys.take(np.lexsort((keys.response, keys.shared)))


def _mixed_ties(keys: _SortKeys) -> Array:
    """Give the numbers of the runs of rows that sort alike, but that differ to the model."""
    is_tied = (keys.shared[1:] == keys.shared[:-1]) & (keys.response[1:] == keys.response[:-1])
    return np.cumsum(~is_tied)[is_tied & (keys.contents[1:] != keys.contents[:-1])]


def _positions(keys: _SortKeys, identities: Identities) -> Array:
    """Find the rows of a fresh pass in an earlier one."""
    fresh, earlier = np.argsort(keys.contents), np.argsort(identities.contents)
    if not np.array_equal(keys.contents[fresh], identities.contents[earlier]):
        raise ProbregError("The data has changed since it was fitted. Fit the models again.")
    positions = np.empty(len(fresh), int)
    positions[fresh] = earlier
    return positions


def _contents(batch: Batch) -> Array:
    weights = [or_ones(values, batch.size) for values in (batch.counts, batch.given_precision)]
    variables = [_as_numbers(batch.chunk.columns[name]) for name in _modelled(batch.recipe)]
    return _hashed([batch.response, *weights, *variables])


def _as_numbers(column: Column) -> Array:
    """Give numbers that do not depend on how a chunk happens to code or store the column."""
    if column.kind in LABELLED:
        return pd.util.hash_array(column.levels.astype(str).astype(object))[column.values]
    return column.numbers().astype(float)


def _hashed(parts: Iterable[Array]) -> Array:
    combined, *others = map(pd.util.hash_array, parts)
    for part in others:
        combined = pd.util.hash_array(combined * MIXER + part)
    return combined
