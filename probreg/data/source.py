"""What every kind of data offers: named columns, read again and again in chunks of rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from probreg.data.codebook import Codebook
from probreg.data.columns import Column
from probreg.errors import ProbregError
from probreg.numerics.arrays import Array
from probreg.numerics.sums import Sum
from probreg.spec import RowValues


@dataclass(frozen=True, slots=True)
class Chunk:
    """Consecutive rows of some columns, or a selection of them."""

    columns: dict[str, Column]
    size: int
    labels: pd.Index  # of all the rows of the part that this was taken from
    selections: tuple[slice | Array, ...] = ()  # that took it; `index` applies them, if asked
    part: int = 0  # which partition or batch of the source that is

    @property
    def key(self) -> tuple[int, int]:
        """What tells this from the other chunks of a pass: its part, and its start in that."""
        first = self.selections[0] if self.selections else None
        return self.part, first.start if isinstance(first, slice) else 0

    @property
    def index(self) -> pd.Index:
        labels = self.labels
        for rows in self.selections:
            labels = labels[rows]
        return labels

    @property
    def dtypes(self) -> dict[str, str]:
        return {name: column.dtype for name, column in self.columns.items() if column.dtype}

    def take(self, rows: slice | Array) -> "Chunk":
        """Select a slice of the rows, or those at some positions."""
        size = len(range(self.size)[rows] if isinstance(rows, slice) else rows)
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return Chunk(columns, size, self.labels, (*self.selections, rows), self.part)

    def with_columns(self, columns: dict[str, Column]) -> "Chunk":
        """Add or replace columns."""
        return Chunk(self.columns | columns, self.size, self.labels, self.selections, self.part)

    def complete_rows(self, names: Iterable[str]) -> Array:
        """Give the positions of the rows that have a value in each of these columns."""
        is_missing = np.logical_or.reduce([self.columns[name].missing() for name in names])
        return np.flatnonzero(~is_missing)

    def split(self, size: int, start: int = 0, stop: int | None = None) -> Iterator["Chunk"]:
        """Cut into even chunks of at most `size` rows."""
        if 0 < self.size <= size and not start and stop is None:
            yield self
            return
        rows = (self.size if stop is None else stop) - start
        count = -(-rows // size)  # rounded up
        for i in range(count):
            yield self.take(slice(start + rows * i // count, start + rows * (i + 1) // count))


class Source(ABC):
    """A table. `select` says which columns its chunks hold."""

    names: list[str]
    rows: Chunk | None = None  # all of them, if they are in memory
    paths: tuple[Path, ...] = ()  # the files that hold it
    keeps_order = True  # whether every pass gives the rows in one order, under the same labels
    is_part = False  # of a larger table, whose levels its columns keep

    @property
    def in_memory(self) -> bool:
        """If so, a column's codes mean the same levels in every chunk."""
        return self.rows is not None

    def find(self, name: str) -> str | None:
        """Give the table's own spelling of a column, if it has that column."""
        return name if name in self.names else None

    def codebook(self, name: str) -> Codebook | None:
        """Give the codes behind a column of value labels."""
        return None

    def likely_labels(self) -> list[str]:
        """Name all the columns, with any that are known to hold fractions last."""
        return self.names

    @abstractmethod
    def select(self, names: Iterable[str], labels: Collection[str] = ()) -> "Source":
        """Give the same table with these columns too in its chunks, under these spellings.

        `labels` are those of them that are used as labels, which a text file needs to know.
        """

    def attach(self, name: str, values: RowValues) -> Self:
        """Give the same table with a Series or an array as one more column."""
        raise ProbregError(
            f"{name.strip('()')}= cannot be matched to rows that are read in parts. "
            "Put the values in the data, and give the column's name."
        )

    @abstractmethod
    def chunks(self, size: int) -> Iterator[Chunk]:
        """Yield all the rows in order, in this process."""

    @abstractmethod
    def total(self, function: Callable[[Chunk], Sum], size: int) -> Sum:
        """Sum a function of each chunk, in row order, wherever that is fastest."""
