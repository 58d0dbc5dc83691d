"""Cells as text, on their way from a file to typed columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from probreg.data.files.header import SPACE
from probreg.data.files.options import Options


class Grid(Protocol):
    """A text file or a sheet.

    Its tables have a string column for each position ("0", "1", ...), null where empty, then
    "record", which `where` turns into a line. A sheet adds "stored 0", ... with the cells that it
    holds as numbers. A text file may add "ragged", with the cell count of rows that do not fit.
    """

    path: Path
    options: Options
    columns: dict[str, int]
    width: int
    sep: str

    def tables(self) -> Iterator[pa.Table]: ...

    def where(self, record: int) -> str: ...


@dataclass(frozen=True)
class Batch:
    """Some rows of a grid."""

    grid: Grid
    table: pa.Table

    def __len__(self) -> int:
        return self.table.num_rows

    def __getitem__(self, rows: slice) -> "Batch":
        return Batch(self.grid, self.table[rows])

    def text(self, position: int) -> pa.Array:
        return self.table.column(position).combine_chunks()

    def extra(self, name: str) -> pa.Array | None:
        index = self.table.schema.get_field_index(name)
        return self.text(index) if index >= 0 else None

    def cells(self, row: int) -> list[str]:
        columns = self.table.columns[: self.grid.width]
        return [(column[row].as_py() or "").strip(SPACE) for column in columns]

    def where(self, row: int) -> str:
        return self.grid.where(self.table["record"][row].as_py())

    def without_blank_rows(self) -> "Batch":
        ragged = self.extra("ragged")
        blank = pa.scalar(True) if ragged is None else ragged.is_null()
        for column in self.table.columns[: self.grid.width]:
            blank = pc.and_(blank, pc.equal(pc.utf8_trim(column, SPACE), "").fill_null(True))
            if not pc.any(blank).as_py():
                return self
        return Batch(self.grid, self.table.filter(pc.invert(blank)))


def first(mask: pa.Array) -> int | None:
    """Give the first row where a mask is true."""
    return pc.index(mask, True).as_py() if mask.true_count else None
