"""A table cut into parts by its rows. A column is read once for all of them, when one needs it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from probreg.data.codebook import Codebook
from probreg.data.columns import LABELLED, Column, stacked, with_sorted_levels
from probreg.data.frames import Frame
from probreg.data.source import Chunk, Source
from probreg.data.threads import side_by_side
from probreg.errors import ProbregError
from probreg.numerics.arrays import Array
from probreg.spelling import option

MOST_CELLS = 100_000_000  # that are brought into memory from files or Dask
READ_ROWS = 2**20  # at a time


def gathered(source: Source) -> Chunk:
    """Give all the rows of the selected columns, in memory."""
    if source.rows:
        return source.rows
    if source.keeps_order:
        chunks, cells = [], 0
        for chunk in source.chunks(READ_ROWS):
            _check_size(cells := cells + _cells(chunk))
            chunks.append(chunk)
    else:  # only the chunks of one pass are sure to hold each row once
        _check_size(source.total(_cells, READ_ROWS) or 0)
        chunks = source.total(lambda chunk: [chunk], READ_ROWS)
    if not chunks:
        raise ProbregError("No rows are left to fit: the data is empty. Check the data.")
    first, *others = chunks
    columns = {name: _joined([chunk.columns[name] for chunk in chunks]) for name in first.columns}
    index = first.index.append([chunk.index for chunk in others])
    return Chunk(columns, len(index), index)


def _cells(chunk: Chunk) -> int:
    return chunk.size * len(chunk.columns)


def _check_size(cells: int) -> None:
    if cells > MOST_CELLS:
        raise ProbregError(
            f"Separate fits hold the columns in use in memory, and these have over {MOST_CELLS:,} "
            f"cells. Fit one group at a time with {option('subset')}, which streams the rows."
        )


def _joined(parts: list[Column]) -> Column:
    """Join a column's parts. Categories keep their order only if all the parts declare it."""
    column = stacked(parts)
    is_declared = column.kind != "category" or all(
        np.array_equal(part.levels, column.levels) for part in parts
    )
    return column if is_declared else with_sorted_levels(column)


@dataclass(eq=False)
class Rearranged:
    """Some rows of a table in a new order, with a copy of each column that has been read."""

    source: Source
    order: Array  # the positions that these rows have in the table
    index: pd.Index  # their labels
    size: int  # of the whole table
    unlisted: Collection[str] = ()  # columns that `.` does not stand for
    _held: dict[tuple[str, bool], Column] = field(default_factory=dict)

    @cached_property
    def names(self) -> list[str]:
        unlisted = set(map(self.source.find, self.unlisted))
        return [name for name in self.source.names if name not in unlisted]

    def hold(self, columns: dict[str, Column], labels: Collection[str]) -> dict[str, Column]:
        """Keep columns of the whole table, and give them in the new order."""
        taken = side_by_side(lambda column: column.take(self.order), columns.values())
        by_name = dict(zip(columns, taken, strict=True))
        self._held |= {self._key(name, labels): by_name[name] for name in by_name}
        return by_name

    def columns(self, names: Collection[str], labels: Collection[str]) -> dict[str, Column]:
        if new := [name for name in names if self._key(name, labels) not in self._held]:
            self.hold(self._read(new, labels), labels)
        return {name: self._held[self._key(name, labels)] for name in names}

    def _key(self, name: str, labels: Collection[str]) -> tuple[str, bool]:
        """Tell apart the two ways to read a file's column: as a label, 007 is not 7."""
        return name, bool(self.source.paths) and name in labels

    def _read(self, names: list[str], labels: Collection[str]) -> dict[str, Column]:
        """Read more columns. Where rows may move, the earlier columns show whether they did."""
        may_move = not self.source.keeps_order
        earlier = [name for name, _ in self._held if may_move and self.source.find(name)]
        rows = gathered(self.source.select([*earlier, *names], labels))
        if rows.size != self.size or not all(
            _are_equal(rows.columns[name].take(self.order), self._held[name, False])
            for name in earlier
        ):
            raise ProbregError(
                f"{names[0]!r} cannot be matched to the groups, as the data's rows have changed "
                "or come in another order. Fit again, after persist() if it is a Dask frame."
            )
        return {name: rows.columns[name] for name in names}


def _are_equal(left: Column, right: Column) -> bool:
    if left.kind in LABELLED:
        return left.to_pandas().equals(right.to_pandas())
    return np.array_equal(left.values, right.values, equal_nan=True)


class Part(Frame):
    """Neighbouring rows of a rearranged table, as a table in its own right."""

    is_part = True

    def __init__(self, whole: Rearranged, stretch: slice) -> None:
        super().__init__(None, (), whole.index[stretch])
        self._whole = whole
        self._stretch = stretch
        self.names = whole.names
        self.paths = whole.source.paths

    def find(self, name: str) -> str | None:
        return name if name in self.rows.columns else self._whole.source.find(name)

    def codebook(self, name: str) -> Codebook | None:
        return self._whole.source.codebook(name)

    def likely_labels(self) -> list[str]:
        listed = set(self.names)
        return [name for name in self._whole.source.likely_labels() if name in listed]

    def select(self, names: Iterable[str], labels: Collection[str] = ()) -> Self:
        new = [name for name in names if name not in self.rows.columns]
        columns = self._whole.columns(new, labels)
        return self._with({name: columns[name].take(self._stretch) for name in new}, copying=False)

    def cells(self, positions: Array) -> dict[str, list[object]]:
        table = self._whole.source
        in_table = self._whole.order[self._stretch][positions]
        return table.cells(in_table) if isinstance(table, Frame) else {}
