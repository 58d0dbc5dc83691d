"""Summaries of blocks of rows that add up.

Every pass over the data is a sum: a function summarises one block, and `add` merges the
summaries of neighbouring blocks. Addition need not commute, since blocks are always merged in
row order. That one rule serves threads, files and Dask alike.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.numerics.arrays import Array, weighted_sum
from probreg.numerics.codes import Coded, coded, membership

SHRINKAGE = 3
Sum = TypeVar("Sum")  # any summary that `add` can merge
Along = Any  # a number, or an array of them if the values had more than one axis


def add(left: Any, right: Any) -> Any:
    """Merge two summaries: records by field, dicts by key, the rest by `+`. None is nothing."""
    if left is None or right is None:
        return right if left is None else left
    if isinstance(left, tuple):
        return getattr(left, "_make", tuple)(map(add, left, right))  # a named tuple stays one
    if isinstance(left, dict):
        return {key: add(left.get(key), right.get(key)) for key in left | right}
    return left + right


def compacted(summary: Any) -> Any:
    """Give a summary in its smallest form, to be sent to another machine."""
    if isinstance(summary, tuple):
        return getattr(summary, "_make", tuple)(map(compacted, summary))
    if isinstance(summary, dict):
        return {key: compacted(part) for key, part in summary.items()}
    if scipy.sparse.issparse(summary):
        return summary.tocoo()  # which has no entry for an empty row
    return summary.compacted() if hasattr(summary, "compacted") else summary


def tree_sum(summaries: Iterable[Any]) -> Any:
    """Add in pairs, so that rounding error and memory grow with the log of their number."""
    stack: list[Any] = []
    for count, summary in enumerate(summaries, start=1):
        while count % 2 == 0:
            summary = add(stack.pop(), summary)
            count = count // 2
        stack.append(summary)
    total = None
    for summary in reversed(stack):
        total = add(summary, total)
    return total


@dataclass(frozen=True)
class Moments:
    """Count, mean, sum of squared deviations and range, along the last axis."""

    count: float
    mean: Along
    squares: Along
    low: Along
    high: Along

    @classmethod
    def of(cls, values: Array, counts: Array | None = None) -> Self:
        count = values.shape[-1] if counts is None else counts.sum()
        mean = weighted_sum(values, counts) / count
        squares = weighted_sum(np.square(values - mean[..., None]), counts)
        return cls(count, mean, squares, values.min(axis=-1), values.max(axis=-1))

    def __add__(self, other: "Moments") -> "Moments":
        # Chan, Golub and LeVeque (1983), eq. 1.5b
        count = self.count + other.count
        gap = other.mean - self.mean
        return Moments(
            count,
            self.mean + gap * (other.count / count),
            self.squares + other.squares + gap**2 * (self.count * other.count / count),
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )

    @property
    def sd(self) -> Along:
        return np.sqrt(self.squares / self.count)


class _Keyed(NamedTuple):
    keys: Array
    rows: "Array | scipy.sparse.csr_array"  # keys × columns, dense or sparse


@dataclass(frozen=True)
class GroupSums:
    """The sum of the rows that share a key, for each key in ascending order.

    Rows wait unsummed until that would shrink them severalfold, so few are added more than once.
    """

    parts: tuple[_Keyed, ...]

    @classmethod
    def of(cls, keys: Array, rows: "Array | scipy.sparse.csr_array") -> "GroupSums":
        return cls((_Keyed(keys, rows),))._settled()

    def __add__(self, other: "GroupSums") -> "GroupSums":
        return GroupSums(self.parts + other.parts)._settled()

    @property
    def keys(self) -> Array:
        return self._total.keys

    @property
    def sums(self) -> "Array | scipy.sparse.csr_array":
        return self._total.rows

    def compacted(self) -> "GroupSums":
        return GroupSums((self._total,))

    @cached_property
    def _total(self) -> _Keyed:
        return self._summed(coded(self._keys, sort=True))

    @property
    def _keys(self) -> Array:
        return np.concatenate([part.keys for part in self.parts])

    def _settled(self) -> "GroupSums":
        keys = coded(self._keys)
        is_worthwhile = len(keys.codes) >= SHRINKAGE * len(keys.distinct)
        return GroupSums((self._summed(keys),)) if is_worthwhile else self

    def _summed(self, keys: Coded) -> _Keyed:
        codes, distinct = keys
        parts = [part.rows for part in self.parts]
        is_sparse = scipy.sparse.issparse(parts[0])
        if not is_sparse and parts[0].strides[0] < parts[0].strides[1]:  # column by column
            sums = np.empty((parts[0].shape[1], len(distinct)))
            for column, total in enumerate(sums):
                values = [rows[:, column] for rows in parts]
                total[:] = np.bincount(codes, np.concatenate(values) if parts[1:] else values[0])
            return _Keyed(distinct, sums.T)
        members = membership(codes, len(distinct))
        if is_sparse:
            return _Keyed(distinct, members.tocsr() @ scipy.sparse.vstack(parts, "csr"))
        return _Keyed(distinct, members @ np.vstack(parts))


@dataclass(frozen=True)
class Serial:
    """A sum over pairs of rows at most `lags` apart. Its ends join it to the next block."""

    function: Callable[[Array, int], Array]  # the sum within some columns × rows, given the lags
    lags: int
    total: Array
    head: Array
    tail: Array

    @classmethod
    def of(cls, function: Callable[[Array, int], Array], values: Array, lags: int) -> Self:
        head = values[:, :lags]
        tail = values[:, max(values.shape[1] - lags, 0) :]
        return cls(function, lags, function(values, lags), head.copy(), tail.copy())

    def __add__(self, other: "Serial") -> "Serial":
        function = self.function
        lags = self.lags
        joined = function(np.hstack([self.tail, other.head]), lags)
        across = joined - function(self.tail, lags) - function(other.head, lags)
        head = np.hstack([self.head, other.head])
        tail = np.hstack([self.tail, other.tail])
        tail = tail[:, max(tail.shape[1] - lags, 0) :]
        return Serial(function, lags, self.total + other.total + across, head[:, :lags], tail)
