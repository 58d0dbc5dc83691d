"""Passes over the rows in use: one mask, applied to every chunk before anything else sees it."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, cast
from zlib import crc32

import numpy as np
import pandas as pd

from probreg.data.columns import stacked
from probreg.data.frames import Frame
from probreg.data.source import Chunk, Source
from probreg.design.mask import Mask, RowCounts, Tally
from probreg.errors import ProbregError, counted, listing
from probreg.formula.expressions import Undefined, evaluate, undefined_rows
from probreg.numerics.arrays import Array
from probreg.numerics.sums import Sum

CHUNK_ROWS = 32_768


class _Counted(NamedTuple):
    result: object
    tally: Tally


@dataclass
class _MaskedFunction:
    """A function of the rows in use, as a function of any chunk.

    While `unchecked`, it is tried on whole chunks of floats. Its result then shows whether one
    was missing, which saves a read of every column. After one failure, chunks are masked first.
    """

    function: Callable[[Chunk], object]
    mask: Mask
    counting: bool
    unchecked: bool

    def __call__(self, chunk: Chunk) -> _Counted:
        with np.errstate(all="ignore"):
            if self.unchecked and all(column.kind == "float" for column in chunk.columns.values()):
                result = cast(Array, self.function(chunk))
                if np.isfinite(result).all():
                    return _Counted(result, Tally(chunk.size, chunk.size))
            self.unchecked = False
            chunk, tally = self.mask.apply(chunk, self.counting)
            return _Counted(self.function(chunk) if chunk.size else None, tally)


class MaskedSource:
    """A source seen through a mask. If `strict`, a missing value is an error."""

    def __init__(self, source: Source, mask: Mask, strict: bool = False) -> None:
        self.source = source
        self.mask = mask
        self.strict = strict
        self._row_counts: RowCounts | None = None
        self._remembered: dict[Hashable, Any] = {}

    @property
    def row_counts(self) -> RowCounts:
        if self._row_counts is None:
            self.total(lambda chunk: None)
        assert self._row_counts is not None
        return self._row_counts

    def remembered(self, key: Hashable, compute: Callable[[], Sum]) -> Sum:
        """Compute a small summary of these rows once for each key."""
        if key not in self._remembered:
            self._remembered[key] = compute()
        return cast(Sum, self._remembered[key])

    def with_source(self, source: Source) -> "MaskedSource":
        """Give the same rows of a source that holds more columns."""
        masked = MaskedSource(source, self.mask, self.strict)
        masked._row_counts = self._row_counts
        masked._remembered = self._remembered
        return masked

    def chunks(self, size: int) -> Iterator[Chunk]:
        """Yield the rows in use in order, in this process."""
        for chunk in self.source.chunks(size):
            with np.errstate(all="ignore"):
                chunk = self.mask.apply(chunk)[0]
            if chunk.size:
                yield chunk

    @cached_property
    def whole(self) -> Chunk:
        """All the rows in use, in memory."""
        chunks = self.total(lambda chunk: [chunk], self.row_counts.given)
        return joined(chunks) if len(chunks) > 1 else chunks[0]

    def head(self) -> Chunk:
        """Give the first rows in use."""
        for chunk in self.chunks(1024):
            return chunk
        raise AssertionError(self.row_counts)  # counting raises an error that says why none is left

    def total(
        self, function: Callable[[Chunk], Sum], size: int = CHUNK_ROWS, shows_gaps: bool = False
    ) -> Sum:
        """Sum a function of the rows in use. The first pass also counts and checks them.

        A function that `shows_gaps` gives an array that is not finite if any float is not.
        """
        mask = self.mask
        counting = self._row_counts is None
        unchecked = shows_gaps and counting and mask.subset is None and not mask.levels
        try:
            total = self.source.total(_MaskedFunction(function, mask, counting, unchecked), size)
        except Undefined as undefined:
            raise self.explain(undefined) from None
        result, tally = total or _Counted(None, Tally(0, 0))
        if counting:
            self._row_counts = mask.row_counts(tally, self.strict)
            if self.source.in_memory:  # later passes need not look where nothing was missing
                with_gaps = [name for name in mask.columns if name in (tally.missing or ())]
                self.mask = replace(mask, columns=tuple(with_gaps))
        elif tally.used != self.row_counts.used:
            raise ProbregError("The data changed between two passes over it. Fit again.")
        return cast(Sum, result)

    def explain(self, undefined: Undefined) -> ProbregError:
        node = undefined.node
        scope = self.mask.scope

        def locate(chunk: Chunk) -> tuple[int, list[object]]:
            rows = np.flatnonzero(undefined_rows(evaluate(node, chunk, scope)))
            return len(rows), chunk.index[rows[:3]].tolist()

        count, labels = self.total(locate)
        return node.span.error(
            f"{node.span.text} is undefined or infinite in {counted(count, 'row')}, such as "
            f"{listing(labels[:3])}. Remove those rows, or use a form that suits their values."
        )

    def sample(self, most: int) -> "MaskedSource":
        """Give about `most` random rows in memory, or all of them if they are no more."""
        rate = most / self.row_counts.used
        if rate >= 1 and self.source.in_memory:
            return self
        chunks = self.total(lambda chunk: [chunk.take(thinned(chunk, rate))])
        return MaskedSource(Frame.holding(joined(chunks)), replace(self.mask, subset=None))

    def __getstate__(self) -> dict[str, object]:
        """Keep only the rows in use, and no label or level that they lack."""
        state = {name: value for name, value in vars(self).items() if name != "whole"}
        if not self.source.in_memory:
            return state | {"_remembered": {}}
        [chunk] = self.chunks(self.row_counts.given)
        columns = {name: column.compacted() for name, column in chunk.columns.items()}
        frame = Frame.holding(Chunk(columns, chunk.size, pruned(chunk.index)))
        frame.paths = self.source.paths
        return state | {"source": frame, "_remembered": {}}


def pruned(index: pd.Index) -> pd.Index:
    """Drop the labels that an index remembers of the table that it was cut from."""
    if isinstance(index, pd.MultiIndex):
        levels = [pruned(index.get_level_values(position)) for position in range(index.nlevels)]
        return pd.MultiIndex.from_arrays(levels).remove_unused_levels()
    return index.remove_unused_categories() if isinstance(index, pd.CategoricalIndex) else index


def thinned(chunk: Chunk, rate: float) -> Array:
    """Pick positions at random. The rows seed the choice, so every pass makes the same one."""
    if rate >= 1:
        return np.arange(chunk.size)
    fingerprint = b"".join(column.values[:16].tobytes() for column in chunk.columns.values())
    return np.flatnonzero(np.random.default_rng(crc32(fingerprint)).random(chunk.size) < rate)


def joined(chunks: list[Chunk]) -> Chunk:
    names = chunks[0].columns
    columns = {name: stacked([c.columns[name].compacted() for c in chunks]) for name in names}
    index = chunks[0].index.append([chunk.index for chunk in chunks[1:]])
    return Chunk(columns, len(index), index)
