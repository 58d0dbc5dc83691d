"""Summaries of blocks of rows that add up.

Every pass over the data is a sum: a function summarises one block, and `add` merges the
summaries of neighbouring blocks. Addition need not commute, since blocks are always merged in
row order. That one rule serves threads, files and Dask alike.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.numerics.arrays import Array, weighted_sum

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


@dataclass(frozen=True)
class GroupSums:
    """The sum of the rows that share a key, for each key."""

    keys: Array
    sums: "Array | scipy.sparse.csr_array"  # groups × columns, dense or sparse

    @classmethod
    def of(cls, keys: Array, rows: "Array | scipy.sparse.csr_array") -> Self:
        order = np.argsort(keys)
        ordered = keys[order]
        starts = np.flatnonzero(np.r_[True, ordered[1:] != ordered[:-1]])
        members = scipy.sparse.csr_array((np.ones(len(keys)), order, np.r_[starts, len(keys)]))
        return cls(ordered[starts], members @ rows)

    def __add__(self, other: "GroupSums") -> "GroupSums":
        stack = scipy.sparse.vstack if scipy.sparse.issparse(self.sums) else np.vstack
        return GroupSums.of(np.r_[self.keys, other.keys], stack([self.sums, other.sums]))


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
