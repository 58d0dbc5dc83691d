"""Which row of one model is which row of another.

Labels tell, unless they repeat or change from pass to pass. Then rows are told by their values:
two that agree in all that either model reads may stand for each other.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.bayes.model.observations import ByRow, or_ones, response_of
from probreg.data.columns import LABELLED, Column
from probreg.design.masked import MaskedSource
from probreg.design.recipe import Batch, Recipe
from probreg.design.rows import Rows
from probreg.errors import ProbregError
from probreg.numerics.arrays import Array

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
        return cls(batch.chunk.index, response_of(batch), _contents(batch))

    def __add__(self, other: "Identities") -> "Identities":
        return Identities(
            self.labels.append(other.labels),
            np.concatenate([self.response, other.response]),
            np.concatenate([self.contents, other.contents]),
        )


class Pass(NamedTuple):
    """A model's rows, and the order in which one pass gave them."""

    rows: Rows
    identities: Identities


@dataclass(frozen=True, eq=False)
class _Keys(ByRow):
    """The rows of a fresh pass."""

    shared: Array  # a hash of the values that both models' data have
    response: Array
    contents: Array


def matching(first: Pass, second: Pass) -> Array:
    """Give, for each row of the first pass, its position in the second."""
    one, other = first.identities, second.identities
    has_labels = first.rows.source.keeps_order and second.rows.source.keeps_order
    if has_labels:
        if one.labels.equals(other.labels) and _are_close(one.response, other.response):
            return np.arange(len(one.labels))
        if other.labels.is_unique:
            return other.labels.get_indexer(one.labels)
    return _by_values(first, second, has_labels)


def _by_values(first: Pass, second: Pass, has_labels: bool) -> Array:
    both = [first.rows, second.rows]
    read = dict.fromkeys(name for rows in both for name in _columns_read(rows))
    names = [name for name in read if all(rows.source.find(name) for rows in both)]
    labelled = first.rows.recipe.labels | second.rows.recipe.labels
    both = [_with_columns(rows, names, labelled) for rows in both]
    # Two tables may hold different values under one name.
    sums, other_sums = (_checksums(rows, names) for rows in both)
    names = [name for name in names if sums[name] == other_sums[name]]
    one, other = (_sorted_keys(rows, names, has_labels) for rows in both)
    is_alike = np.array_equal(one.shared, other.shared) and _are_close(one.response, other.response)
    if not is_alike or np.intersect1d(_mixed_ties(one), _mixed_ties(other)).size:
        raise ProbregError(
            "These posteriors cannot be ranked, as neither labels nor values tell which of their "
            "rows are the same. Fit them to one table, or give each row a label of its own."
        )
    positions = np.empty(len(one.shared), int)
    positions[_positions(one, first.identities)] = _positions(other, second.identities)
    return positions


def _are_close(one: Array, other: Array) -> bool:
    return np.allclose(one, other, rtol=SAME_RESPONSE, atol=0)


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
        response = response_of(batch)
        columns = batch.chunk.columns
        return {name: int(_hashed([response, _plain(columns[name])]).sum()) for name in names}

    return {name: total % 2**64 for name, total in rows.total(summarise).items()}


def _sorted_keys(rows: Rows, names: Sequence[str], has_labels: bool) -> _Keys:
    def read(batch: Batch) -> _Keys:
        parts = [or_ones(batch.counts, batch.size)]
        parts += [_plain(batch.chunk.columns[name]) for name in names]
        if has_labels:
            parts.append(pd.util.hash_pandas_object(batch.chunk.index).to_numpy())
        return _Keys(_hashed(parts), response_of(batch), _contents(batch))

    keys = rows.total(read)
    return keys.take(np.lexsort((keys.response, keys.shared)))


def _mixed_ties(keys: _Keys) -> Array:
    """Give the numbers of the runs of rows that sort alike, but that differ to the model."""
    is_tied = (keys.shared[1:] == keys.shared[:-1]) & (keys.response[1:] == keys.response[:-1])
    return np.cumsum(~is_tied)[is_tied & (keys.contents[1:] != keys.contents[:-1])]


def _positions(keys: _Keys, identities: Identities) -> Array:
    """Find the rows of a fresh pass in an earlier one."""
    fresh, earlier = np.argsort(keys.contents), np.argsort(identities.contents)
    if not np.array_equal(keys.contents[fresh], identities.contents[earlier]):
        raise ProbregError("The data has changed since it was fitted. Fit the models again.")
    positions = np.empty(len(fresh), int)
    positions[fresh] = earlier
    return positions


def _contents(batch: Batch) -> Array:
    weights = [or_ones(own, batch.size) for own in (batch.counts, batch.given_precision)]
    variables = [_plain(batch.chunk.columns[name]) for name in _modelled(batch.recipe)]
    return _hashed([response_of(batch), *weights, *variables])


def _plain(column: Column) -> Array:
    """Give numbers that do not depend on how a chunk happens to code or store the column."""
    if column.kind in LABELLED:
        return pd.util.hash_array(column.levels.astype(str).astype(object))[column.values]
    return column.numbers().astype(float)


def _hashed(parts: Iterable[Array]) -> Array:
    first, *others = map(pd.util.hash_array, parts)
    for other in others:
        first = pd.util.hash_array(first * MIXER + other)
    return first
