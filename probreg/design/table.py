"""The rows in use: one mask, applied to every chunk before anything else sees it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import isfinite
from typing import Any
from zlib import crc32

import numpy as np
import pandas as pd

from probreg.core.arrays import Array
from probreg.data.columns import LABELLED, Column
from probreg.data.frames import Frame
from probreg.data.source import Chunk, Source
from probreg.design.expressions import Expression, Scope, Undefined, evaluate, undefined_rows
from probreg.design.functions import numbers
from probreg.design.subsets import meeting
from probreg.errors import ProbregError, counted, listing

WEIGHT = "(weight)"  # the evaluated weights ride in each chunk under this name
CHUNK_ROWS = 32_768


@dataclass(frozen=True)
class Census:
    """How many rows there were, and why some are not in use."""

    given: int
    used: int
    missing: dict[str, int]
    weightless: int
    weight: float  # the sum of the weights, and of their logarithms
    log_weight: float
    excluded: int = 0  # by the subset


@dataclass(frozen=True)
class Mask:
    """Drops rows that are outside the subset, lack a value in some column, or weigh nothing."""

    columns: tuple[str, ...]
    weights: Expression | None
    frequency: bool
    scope: Scope
    subset: Expression | None = None

    def apply(self, chunk: Chunk, counting: bool = False) -> tuple[Chunk, dict[Any, Any]]:
        tally: dict[Any, Any] = {"given": chunk.size}
        if self.subset is not None:
            chunk = chunk.take(meeting(self.subset, chunk, self.scope))
            tally["excluded"] = tally["given"] - chunk.size
            if not chunk.size:
                return chunk, tally | {"used": 0}
        doubtful = [name for name in self.columns if _is_doubtful(chunk.columns[name])]
        if doubtful:
            gaps = {name: chunk.columns[name].missing() for name in doubtful}
            tally |= {("missing", name): int(gap.sum()) for name, gap in gaps.items()}
            chunk = chunk.take(np.flatnonzero(~np.logical_or.reduce(list(gaps.values()))))
        if self.weights is not None and chunk.size:
            chunk = self._weigh(chunk, tally, counting)
        for name in doubtful:
            if (infinite := np.isinf(chunk.columns[name].values)).any():
                tally["infinite", name] = int(infinite.sum())
                chunk = chunk.take(np.flatnonzero(~infinite))
        return chunk, tally | {"used": chunk.size}

    def usable(self, chunk: Chunk) -> tuple[Chunk, Any]:
        """Give the new rows that have every value, and their positions."""
        kept, tally = self.apply(chunk)
        for key in tally:
            if key[0] == "infinite":
                raise ProbregError(f"{label(key[1])!r} is infinite in some new rows. Correct them.")
        return kept, slice(None) if kept is chunk else kept.steps[-1]

    def counts(self, chunk: Chunk) -> Array | None:
        """Give how often each row occurs."""
        return chunk.columns[WEIGHT].values if self.frequency else None

    def _weigh(self, chunk: Chunk, tally: dict[Any, Any], counting: bool) -> Chunk:
        weights = weights_of(self.weights, chunk, self.scope)
        chunk = replace(chunk, columns=chunk.columns | {WEIGHT: Column("float", weights)})
        if not 0 < weights.min() <= weights.max() < np.inf:
            usable = (weights > 0) & (weights < np.inf)
            tally["weightless"] = int((weights == 0).sum())
            tally["bad weight"] = int((~usable).sum()) - tally["weightless"]
            chunk, weights = chunk.take(np.flatnonzero(usable)), weights[usable]
        if counting:
            tally["weight"], tally["log_weight"] = weights.sum(), np.log(weights).sum()
            tally["fractional"] = self.frequency and np.count_nonzero(weights % 1)
        return chunk


def weights_of(expression: Expression | None, chunk: Chunk, scope: Scope) -> Array:
    assert expression is not None
    column = evaluate(expression.root, chunk, scope)
    if column.kind in LABELLED or column.values.ndim > 1:
        raise ProbregError(f"The weights {expression.name!r} must be one number for each row.")
    return numbers(column)


def _is_doubtful(column: Column) -> bool:
    """Tell, at little cost, whether any value may be missing or infinite."""
    values = column.values
    if column.kind in LABELLED:
        return values.min() < 0
    if values.dtype.kind == "f":
        return not isfinite(values @ values)
    return column.absent is not None


class Table:
    """A source seen through a mask."""

    def __init__(self, source: Source, mask: Mask, strict: bool = False) -> None:
        self.source, self.mask, self.strict = source, mask, strict
        self._census: Census | None = None

    @property
    def census(self) -> Census:
        if self._census is None:
            self.total(lambda chunk: None)
        assert self._census is not None
        return self._census

    def with_source(self, source: Source) -> "Table":
        """Give the same rows of a source that holds more columns."""
        table = Table(source, self.mask)
        table._census = self.census
        return table

    def chunks(self, size: int) -> Iterator[Chunk]:
        """Yield the rows in use in order, in this process."""
        for chunk in self.source.chunks(size):
            with np.errstate(all="ignore"):
                chunk = self.mask.apply(chunk)[0]
            if chunk.size:
                yield chunk

    def head(self) -> Chunk:
        """Give the first rows in use."""
        for chunk in self.chunks(1024):
            return chunk
        raise AssertionError(self.census)  # which raises the error that explains it

    def total(
        self, function: Callable[[Chunk], Any], size: int = CHUNK_ROWS, exposes: bool = False
    ) -> Any:
        """Sum a function of the rows in use. The first pass also counts and checks them.

        A function that `exposes` gaps gives an array that is not finite if any float is not. It
        is tried on whole chunks until one fails, which saves a read of every column.
        """
        mask, counting = self.mask, self._census is None
        hopeful = [exposes and counting and mask.subset is None]

        def summarise(chunk: Chunk) -> tuple[Any, Any]:
            with np.errstate(all="ignore"):
                all_floats = all(column.kind == "float" for column in chunk.columns.values())
                if hopeful[0] and all_floats and np.isfinite(result := function(chunk)).all():
                    return result, {"given": chunk.size, "used": chunk.size}
                hopeful[0] = False
                chunk, tally = mask.apply(chunk, counting)
                return function(chunk) if chunk.size else None, tally

        try:
            result, tally = self.source.total(summarise, size) or (None, {"given": 0, "used": 0})
        except Undefined as undefined:
            raise self.explain(undefined) from None
        if counting:
            self._census = self._checked(tally)
            if self.source.in_memory:  # later passes need not look where nothing was missing
                suspects = [name for name in mask.columns if ("missing", name) in tally]
                self.mask = replace(mask, columns=tuple(suspects))
        elif tally["used"] != self.census.used:
            raise ProbregError("The data changed between two passes over it. Fit again.")
        return result

    def explain(self, undefined: Undefined) -> ProbregError:
        node, scope = undefined.node, self.mask.scope

        def locate(chunk: Chunk) -> tuple[int, list[Any]]:
            rows = np.flatnonzero(undefined_rows(evaluate(node, chunk, scope)))
            return len(rows), chunk.index[rows[:3]].tolist()

        count, labels = self.total(locate)
        return node.span.error(
            f"{node.span.text} is undefined or infinite in {counted(count, 'row')}, such as "
            f"{listing(labels[:3])}. Remove those rows, or use a form that suits their values."
        )

    def sample(self, most: int) -> "Table":
        """Give about `most` random rows in memory, or all of them if they are no more."""
        rate = most / self.census.used
        if rate >= 1 and self.source.in_memory:
            return self
        chunks = self.total(lambda chunk: [chunk.take(thinned(chunk, rate))])
        return Table(Frame.holding(_joined(chunks)), replace(self.mask, subset=None))

    def __getstate__(self) -> dict[str, Any]:
        """Keep only the rows in use, and no label or level that they lack."""
        if not self.source.in_memory:
            return vars(self)
        census = self.census
        [chunk] = self.chunks(census.given)
        columns = {name: column.compacted() for name, column in chunk.columns.items()}
        frame = Frame.holding(Chunk(columns, chunk.size, own_labels(chunk.index)))
        frame.paths = self.source.paths
        return vars(self) | {"source": frame}

    def _checked(self, tally: dict[Any, Any]) -> Census:
        def by_column(what: str) -> dict[str, int]:
            found = {key[1]: n for key, n in tally.items() if key[0] == what and n}
            return {label(name): found[name] for name in self.mask.columns if name in found}

        missing, weights = by_column("missing"), self.mask.weights
        gaps = ", ".join(
            f"{name!r} in {counted(n, 'row')}" for name, n in list(missing.items())[:8]
        )
        for name, count in by_column("infinite").items():
            raise ProbregError(
                f"{name!r} is infinite in {counted(count, 'row')}. Correct those values, or set "
                "them to NaN to drop the rows."
            )
        if weights and (count := tally.get("bad weight", 0)):
            raise ProbregError(
                f"The weights {label(weights.name)!r} are negative, infinite or undefined in "
                f"{counted(count, 'row')}. A weight is 1/variance or a count; 0 leaves a row out."
            )
        if count := tally.get("fractional", 0):
            raise ProbregError(
                f"Frequency weights must be whole numbers, and are not in {counted(count, 'row')}. "
                'For precision weights, use weight_type="relative".'
            )
        if tally["used"] and not 1e-60 < tally.get("weight", 1) < 1e60:
            raise ProbregError(
                "The weights sum to over 1e60 or under 1e-60. Put them in other units."
            )
        if missing and self.strict:
            raise ProbregError(f'Values are missing: {gaps}. Fill them, or use missing="drop".')
        if not tally["used"]:
            cause = f"values are missing: {gaps}" if missing else "every weight is zero"
            if not tally["given"]:
                cause = "the data is empty"
            elif self.mask.subset and tally["excluded"] == tally["given"]:
                cause = f"none meets subset={self.mask.subset.name!r}"
            raise ProbregError(f"No rows are left to fit: {cause}. Check the data.")
        return Census(
            tally["given"],
            tally["used"],
            missing,
            tally.get("weightless", 0),
            float(tally.get("weight", tally["used"])),
            float(tally.get("log_weight", 0.0)),
            tally.get("excluded", 0),
        )


def label(column: str) -> str:
    """Name a column for the user. Values passed as an argument are named after it."""
    return column[1:-1] if column in ("(weights)", "(cluster)", "(cluster 2)") else column


def own_labels(index: pd.Index) -> pd.Index:
    """Drop the labels that an index remembers of the table that it was cut from."""
    if isinstance(index, pd.MultiIndex):
        levels = [own_labels(index.get_level_values(at)) for at in range(index.nlevels)]
        return pd.MultiIndex.from_arrays(levels).remove_unused_levels()
    return index.remove_unused_categories() if isinstance(index, pd.CategoricalIndex) else index


def thinned(chunk: Chunk, rate: float) -> Array:
    """Pick positions at random. The rows seed the choice, so every pass makes the same one."""
    if rate >= 1:
        return np.arange(chunk.size)
    marks = b"".join(column.values[:16].tobytes() for column in chunk.columns.values())
    return np.flatnonzero(np.random.default_rng(crc32(marks)).random(chunk.size) < rate)


def _joined(chunks: list[Chunk]) -> Chunk:
    columns = {name: _stacked([c.columns[name] for c in chunks]) for name in chunks[0].columns}
    index = chunks[0].index.append([chunk.index for chunk in chunks[1:]])
    return Chunk(columns, len(index), index)


def _stacked(parts: list[Column]) -> Column:
    first = parts[0]
    if first.kind in LABELLED:
        codes, levels = pd.factorize(np.concatenate([part.to_pandas() for part in parts]))
        return Column(first.kind, codes, levels)
    kind = first.kind if all(part.kind == first.kind for part in parts) else "float"
    return Column(kind, np.concatenate([part.values for part in parts]))
