"""Learning the levels of groupings, which may be millions, and dropping rows that are alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.data.columns import LABELLED, Column, stacked
from probreg.data.derived import derive
from probreg.data.source import Chunk
from probreg.design.coding.grouping import Levels, as_labels, label_index
from probreg.design.coding.levels import check_spelling
from probreg.design.mask import Mask
from probreg.design.masked import MaskedSource, pruned
from probreg.errors import ProbregError, listing
from probreg.formula.expressions import Expression, Name
from probreg.numerics.arrays import Array, weighted
from probreg.numerics.codes import coded
from probreg.numerics.groups.sums import LevelSums

LONG_CHUNK = 2**19  # rows; sums by level cost an array of all the levels for each chunk
MOST_SPELT = 2_000  # levels whose spelling is checked; more are ids, in which case may matter
_COUNT = "(count)"


class _Coded(NamedTuple):
    codes: Array  # of each row; any code will do for one that the mask drops
    labels: list[Array]  # of each level, column by column


def learn_levels(
    masked: MaskedSource, groupings: dict[str, tuple[Expression, ...]], drops_lone_rows: bool
) -> tuple[MaskedSource, list[Levels]]:
    """Give the levels that have rows in use. In memory, their codes become columns of the rows."""
    columns = {name: tuple(part.columns[0] for part in parts) for name, parts in groupings.items()}
    whole = masked.source.rows
    tables = dict.fromkeys(columns, whole) if whole else _distinct_rows(masked, columns)
    learned = []
    codes = {}
    for name, crossed in columns.items():
        parts = [as_labels(tables[name].columns[column]) for column in crossed]
        cells = _coded(parts)
        is_ordered = whole is not None and [part.kind for part in parts] == ["category"]
        levels = Levels(name, crossed, label_index(cells.labels), is_ordered)
        learned.append(levels)
        codes[levels.key] = cells.codes
    if whole:
        masked = _with_codes(masked, codes)
        counts = level_counts(masked, learned)
    else:
        counts = [
            np.bincount(codes[levels.key], tables[levels.name].columns[_COUNT].values, len(levels))
            for levels in learned
        ]

    has_lone_rows = drops_lone_rows and any((sizes == 1).any() for sizes in counts)
    if has_lone_rows:
        counts = _without_lone_rows(masked, learned, counts)
    for position, levels in enumerate(learned):
        if not (is_used := counts[position] > 0).all():
            learned[position] = replace(levels, labels=pruned(levels.labels[is_used]))
            codes[levels.key] = np.where(is_used, is_used.cumsum() - 1, -1).take(codes[levels.key])
    if whole:
        masked = _with_codes(masked, codes)
    if has_lone_rows:
        mask = replace(masked.mask, levels=tuple(learned))
        masked = MaskedSource(masked.source, mask, masked.strict)
    for levels in learned:
        _check_spelling(levels, groupings[levels.name])
    return masked, learned


def _with_codes(masked: MaskedSource, codes: dict[str, Array]) -> MaskedSource:
    columns = {key: Column("int", values) for key, values in codes.items()}
    return masked.with_source(derive(masked.source, columns, lambda _: columns))


def _coded(columns: Sequence[Column]) -> _Coded:
    """Code the combinations of some columns that occur, crossing one column at a time."""
    so_far = _of_column(columns[0])
    for column in columns[1:]:
        other = _of_column(column)
        [labels] = other.labels
        cells = coded(so_far.codes * len(labels) + other.codes)
        outer, inner = np.divmod(cells.distinct, len(labels))
        so_far = _Coded(cells.codes, [*(part[outer] for part in so_far.labels), labels[inner]])
    return so_far


def _of_column(column: Column) -> _Coded:
    values = column.identities()
    if column.kind in LABELLED:
        return _Coded(np.maximum(values, 0, dtype=np.intp), [column.levels])
    codes, labels = coded(values)
    return _Coded(codes, [labels])


@dataclass(frozen=True)
class _Distinct:
    """Labels with their counts. They are merged only once they have doubled, to hash less."""

    chunks: list[Chunk]

    @classmethod
    def of(cls, chunk: Chunk, names: Sequence[str], copies: Array) -> "_Distinct":
        columns = {name: chunk.columns[name] for name in names} | {_COUNT: Column("float", copies)}
        return cls([_merged([Chunk(columns, chunk.size, pd.RangeIndex(chunk.size))])])

    def __add__(self, other: "_Distinct") -> "_Distinct":
        chunks = self.chunks + other.chunks
        sizes = [chunk.size for chunk in chunks]
        has_doubled = sum(sizes) > max(2 * max(sizes), LONG_CHUNK)
        return _Distinct([_merged(chunks)] if has_doubled else chunks)

    def compacted(self) -> "_Distinct":
        return _Distinct([_without_absent_levels(_merged(self.chunks))])


def _merged(chunks: list[Chunk]) -> Chunk:
    columns = chunks[0].columns
    if len(chunks) > 1:
        columns = {name: stacked([chunk.columns[name] for chunk in chunks]) for name in columns}
    *labels, copies = columns.values()
    codes = _coded(labels).codes
    examples = np.full(codes.max() + 1, -1)
    examples[codes] = np.arange(len(codes))
    rows = examples[examples >= 0]
    columns = {name: column.take(rows) for name, column in columns.items()}
    columns[_COUNT] = Column("float", np.bincount(codes, copies.values)[examples >= 0])
    return Chunk(columns, len(rows), pd.RangeIndex(len(rows)))


def _without_absent_levels(chunk: Chunk) -> Chunk:
    return chunk.with_columns({name: column.compacted() for name, column in chunk.columns.items()})


def _distinct_rows(masked: MaskedSource, columns: dict[str, tuple[str, ...]]) -> dict[str, Chunk]:
    mask = masked.mask

    def summarise(chunk: Chunk) -> dict[str, _Distinct]:
        copies = _copies(mask, chunk)
        return {name: _Distinct.of(chunk, crossed, copies) for name, crossed in columns.items()}

    total = masked.total(summarise, LONG_CHUNK)
    return {name: _merged(distinct.chunks) for name, distinct in total.items()}


def _copies(mask: Mask, chunk: Chunk) -> Array:
    return weighted(np.ones(chunk.size), mask.counts(chunk))


def level_counts(masked: MaskedSource, groupings: Sequence[Levels]) -> list[Array]:
    mask = masked.mask

    def count(chunk: Chunk) -> tuple[LevelSums, ...]:
        copies = _copies(mask, chunk)
        return tuple(LevelSums.of(levels.codes(chunk), copies, len(levels)) for levels in groupings)

    return [sums.total() for sums in masked.total(count, LONG_CHUNK)]


def _without_lone_rows(
    masked: MaskedSource, groupings: Sequence[Levels], counts: list[Array]
) -> list[Array]:
    """Give the counts once no row is alone in a level. Dropping one may leave another alone.

    Each level keeps the sum of its rows' codes in the other groupings. With one row left, those
    sums are that row, so all the rounds take one pass.
    """
    mask = masked.mask

    def add_codes(chunk: Chunk) -> tuple[LevelSums, ...]:
        codes = np.array([levels.codes(chunk) for levels in groupings])
        values = codes * _copies(mask, chunk)
        return tuple(map(LevelSums.of, codes, [values] * len(codes), map(len, groupings)))

    suspects = [np.flatnonzero(sizes == 1) for sizes in counts]  # levels that may have one row
    if len(groupings) == 1:
        counts[0][suspects[0]] = 0
    elif any(map(len, suspects)):
        code_sums = [sums.total().astype(np.int64) for sums in masked.total(add_codes, LONG_CHUNK)]
        while any(map(len, suspects)):
            lone = [
                sums[:, codes[sizes[codes] == 1]]
                for sums, codes, sizes in zip(code_sums, suspects, counts, strict=True)
            ]
            dropped = np.unique(np.hstack(lone), axis=1)  # codes, as groupings × rows
            for sums, sizes, codes in zip(code_sums, counts, dropped, strict=True):
                np.subtract.at(sizes, codes, 1)
                np.subtract.at(sums.T, codes, dropped.T)
            suspects = list(dropped)
    if not counts[0].any():
        names = listing([levels.name for levels in groupings])
        raise ProbregError(
            f"Every row is alone in a level of {names}, or is once such rows are dropped, so the "
            "absorbed effects would fit them all. Absorb a coarser grouping."
        )
    return counts


def _check_spelling(levels: Levels, parts: Sequence[Expression]) -> None:
    for position, part in enumerate(parts):
        labels = levels.labels.get_level_values(position)
        if labels.dtype == object and isinstance(part.root, Name) and len(levels) <= MOST_SPELT:
            texts = [label for label in labels.unique() if isinstance(label, str)]
            check_spelling(part.root.column, texts)
