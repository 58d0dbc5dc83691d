"""Tables in memory: pandas, Polars, PyArrow, and dicts of arrays."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from copy import copy
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from probreg.data.columns import Column, as_written, to_column
from probreg.data.source import Chunk, Source
from probreg.data.threads import in_parallel, side_by_side, workers
from probreg.errors import ProbregError, counted, listing
from probreg.numerics.arrays import Array
from probreg.numerics.sums import Sum, tree_sum
from probreg.spec import Data, RowValues

COPIED_CELLS = 4_000_000  # a fit copies up to so many; it shares more, and spot-checks them

COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
THREADED_ROWS = 200_000  # from here, columns of text are worth coding side by side
SPOT_CHECKS = 32  # values of a shared column that are checked for changes


class Frame(Source):
    """A table in memory. Later changes to the user's table do not reach its columns."""

    rows: Chunk

    def __init__(self, table: Data, labels: Iterable[Hashable], index: pd.Index) -> None:
        labels = list(labels)
        self._table = table
        self._labels = {str(label): label for label in labels}
        self.names = list(self._labels)
        self._repeated = set()
        if len(self.names) < len(labels):
            self._repeated = {name for name, n in Counter(map(str, labels)).items() if n > 1}
        self.rows = Chunk({}, len(index), index)
        self._fingerprints: dict[str, bytes] = {}  # of the columns that are shared with the user
        self._spot_rows: pd.DataFrame | None = None  # copied from a table that may be written to

    @classmethod
    def of(cls, data: Data) -> "Frame | None":
        """Wrap a table, if it is of a kind that lives in memory."""
        if isinstance(data, pd.DataFrame):
            return cls._of_pandas(data)
        if isinstance(data, pa.Table | pa.RecordBatch):
            return cls(data, data.schema.names, pd.RangeIndex(data.num_rows))
        if isinstance(data, Mapping):
            return cls({name: copy(data[name]) for name in data}, data, _index_of(data))
        from narwhals.dependencies import is_polars_dataframe  # here, as few calls come this far

        if is_polars_dataframe(data):
            return cls(data.clone(), data.columns, pd.RangeIndex(data.height))
        return None

    @classmethod
    def _of_pandas(cls, data: pd.DataFrame) -> "Frame":
        # After a shallow copy, pandas 3 copies a column before the user writes to it.
        is_shared = not COPIES_ON_WRITE and data.size > COPIED_CELLS
        table = data.copy(deep=not (COPIES_ON_WRITE or is_shared))
        frame = cls(table, data.columns.tolist(), data.index)
        if is_shared:
            frame._spot_rows = table.iloc[_spot_positions(len(table))].copy()
        return frame

    @classmethod
    def holding(cls, rows: Chunk) -> "Frame":
        frame = cls(None, rows.columns, rows.index)
        frame.rows = rows
        return frame

    def find(self, name: str) -> str | None:
        return name if name in self._labels or name in self.rows.columns else None

    def likely_labels(self) -> list[str]:
        if not isinstance(self._table, pd.DataFrame):
            return self.names
        floats = {str(label) for label, dtype in self._table.dtypes.items() if dtype.kind == "f"}
        return sorted(self.names, key=floats.__contains__)

    def select(self, names: Iterable[str], labels: Collection[str] = ()) -> Self:
        new = [name for name in names if name not in self.rows.columns]
        if repeated := self._repeated.intersection(new):
            raise ProbregError(f"The data has two columns named {listing(repeated)}. Rename one.")
        copying = self._spot_rows is not None or self.rows.size * len(new) <= COPIED_CELLS
        convert = side_by_side if self.rows.size >= THREADED_ROWS else map
        return self._with(dict(zip(new, convert(self._column, new), strict=True)), copying)

    def cells(self, positions: Array) -> dict[str, list[object]]:
        """Give some rows of the user's table, in every column that may hold text."""
        if self._table is None:
            return {}
        columns = {name: self._table[label] for name, label in self._labels.items()}
        return {
            name: [_cell(values, position) for position in positions.tolist()]
            for name, values in columns.items()
            if getattr(getattr(values, "dtype", None), "kind", "O") not in "fiub"
        }

    def attach(self, name: str, values: RowValues) -> Self:
        return self._with({name: self._matched(values, name)}, copying=True)

    def with_columns(self, columns: dict[str, Column]) -> Self:
        return self._with(columns, copying=True)

    def chunks(self, size: int) -> Iterator[Chunk]:
        self._check_unchanged()
        return self.rows.split(size)

    def total(self, function: Callable[[Chunk], Sum], size: int) -> Sum:
        if self.rows.size <= size:
            return tree_sum(map(function, self.chunks(size)))
        self._check_unchanged()

        def total_between(ends: tuple[int, int]) -> Sum:
            return tree_sum(map(function, self.rows.split(size, *ends)))

        with workers() as count:
            cuts = (self.rows.size * part // count for part in range(count + 1))
            return tree_sum(in_parallel(total_between, list(pairwise(cuts))))

    def __getstate__(self) -> dict[str, object]:
        """Leave out the columns that are not in use."""
        names = list(self.rows.columns)
        unused = {"_table": None, "_spot_rows": None}
        return vars(self) | unused | {"names": names, "_labels": dict.fromkeys(names)}

    def _column(self, name: str) -> Column:
        label = self._labels[self.find(name) or name]
        values = self._table[label]
        if isinstance(self._table, dict):
            return self._matched(values, name)
        if isinstance(self._table, pa.Table | pa.RecordBatch):
            values = values.cast(as_written(self._table.field(label)).type)
        if self._spot_rows is not None:
            current = values.iloc[_spot_positions(len(values))]
            if not self._spot_rows[label].equals(current):
                raise _overwritten(name)
        return to_column(values, name)

    def _matched(self, values: RowValues, name: str) -> Column:
        """Line values up with the rows: a Series by its index, anything else by position."""
        index = self.rows.labels
        name = name.strip("()")
        if isinstance(values, pd.Series) and not values.index.equals(index):
            if not values.index.is_unique:
                raise ProbregError(
                    f"{name!r} cannot be aligned with the data: its index differs and repeats "
                    "labels. Make it a column of the data, or pass an array in row order."
                )
            positions = values.index.get_indexer(index)
            if (positions < 0).any():
                raise ProbregError(
                    f"{name!r} cannot be aligned with the data: its index lacks the rows "
                    f"{listing(index[positions < 0])}. Give it the data's index, or pass an array."
                )
            values = values.iloc[positions]
        column = to_column(values, name)
        if len(column.values) != len(index):
            raise ProbregError(
                f"{name!r} has {counted(len(column.values), 'value')} but the data has "
                f"{counted(len(index), 'row')}. Give one value for each row."
            )
        return column

    def _with(self, columns: dict[str, Column], copying: bool) -> Self:
        frame = copy(self)
        vars(frame).update(vars(self))  # copy() goes through __getstate__
        if copying:
            columns = {name: column.copied() for name, column in columns.items()}
            still_shared = (name for name in self._fingerprints if name not in columns)
            frame._fingerprints = {name: self._fingerprints[name] for name in still_shared}
        else:
            shared = {name: _fingerprint(column) for name, column in columns.items()}
            frame._fingerprints = self._fingerprints | shared
        frame.rows = Chunk(self.rows.columns | columns, self.rows.size, self.rows.labels)
        return frame

    def _check_unchanged(self) -> None:
        for name, fingerprint in self._fingerprints.items():
            if _fingerprint(self.rows.columns[name]) != fingerprint:
                raise _overwritten(name)


def _overwritten(name: str) -> ProbregError:
    return ProbregError(
        f"The array behind the column {name!r} was overwritten after the fit, which shares large "
        "columns instead of copying them. Fit again."
    )


def _spot_positions(rows: int) -> slice:
    return slice(None, None, rows // SPOT_CHECKS + 1)


def _fingerprint(column: Column) -> bytes:
    return column.values[_spot_positions(len(column.values))].tobytes()


def _cell(values: RowValues, position: int) -> object:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values[position].as_py()
    if np.ndim(values) != 1 or len(values) <= position:
        return None
    return values.iloc[position] if isinstance(values, pd.Series) else values[position]


def _index_of(data: Mapping[Hashable, RowValues]) -> pd.Index:
    for values in data.values():
        if isinstance(values, pd.Series):
            return values.index
    sized = (
        values for values in data.values() if hasattr(values, "__len__") and not np.isscalar(values)
    )
    return pd.RangeIndex(len(next(sized, ())))
