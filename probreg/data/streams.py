"""Files as a source: small ones are read once, large ones again on every pass."""

from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Self

import pandas as pd
import pyarrow as pa

from probreg.data.codebook import Codebook
from probreg.data.columns import Column, stacked, to_column
from probreg.data.files import Files
from probreg.data.frames import Frame
from probreg.data.source import Chunk, Source
from probreg.data.threads import Item, workers
from probreg.numerics.sums import Sum, tree_sum
from probreg.terminal import Progress

LOADED_BYTES = 256 * 2**20  # of the columns in use; past this, files are streamed
READ_AHEAD = 8  # chunks that may wait for their turn
MANY_LEVELS = 10_000  # in a first batch
MOST_CODED_ROWS = 250_000_000  # whose codes take a gigabyte
BYTES_A_ROW = 32  # taken for a text file, which does not state its rows
CODED_TOGETHER = 2**22  # rows


@dataclass
class Stream(Source):
    """Files that are read on every pass. Only the codes of text with many levels are held."""

    files: Files
    text: tuple[str, ...] = ()  # columns to read as text, whatever they look like
    selected: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()  # those of them that are used as labels
    coded: dict[str, Column | None] = field(default_factory=dict)  # None if it was not worth it

    def __post_init__(self) -> None:
        self.names = self.files.names
        self.paths = tuple(self.files.paths)

    def find(self, name: str) -> str | None:
        return self.files.find(name)

    def codebook(self, name: str) -> Codebook | None:
        return Codebook.shared(self.files.codebooks(name))

    def select(self, names: Iterable[str], labels: Collection[str] = ()) -> Source:
        selected = tuple(dict.fromkeys([*self.selected, *names]))
        new_labels = (name for name in labels if name not in self.selected)
        stream = replace(self, selected=selected, labels=(*self.labels, *new_labels))
        is_large = self.files.nbytes * len(selected) > LOADED_BYTES * len(self.names)
        return stream if self.selected or is_large else _Loaded(stream).select(selected)

    def tables(self) -> Iterator[pa.Table]:
        """Read the selected columns, under the spellings that selected them."""
        in_file = {name: self.find(name) or name for name in self.selected}
        text = [in_file[name] for name in self.text if name in in_file]
        labels = [in_file[name] for name in self.labels if name in in_file]
        is_small = self.files.nbytes <= LOADED_BYTES
        names = list(dict.fromkeys(in_file.values()))
        for table in self.files.tables(names, labels, text, is_small):
            columns = {name: table[column] for name, column in in_file.items()}
            yield pa.table(columns or {"": pa.nulls(len(table))})  # only a column counts rows

    def chunks(self, size: int) -> Iterator[Chunk]:
        held = {name: column for name in self.labels if (column := self.coded.get(name))}
        unread = replace(self, selected=tuple(name for name in self.selected if name not in held))
        start = 0
        for table in unread.tables():
            rows = slice(start, start + len(table))
            columns = {
                name: held[name].take(rows) if name in held else to_column(table[name], name)
                for name in self.selected
            }
            index = pd.RangeIndex(rows.start, rows.stop)
            yield from Chunk(columns, len(table), index, part=start).split(size)
            start = rows.stop

    def total(self, function: Callable[[Chunk], Sum], size: int) -> Sum:
        with workers():
            for name in self.labels:
                if name not in self.coded:
                    self.coded[name] = self._coded(name)
            return tree_sum(_overlapped(function, self._with_progress(size), READ_AHEAD))

    def _coded(self, name: str) -> Column | None:
        """Code a column in full, if its labels would be slow to look up on every pass."""
        if (self.files.rows or self.files.nbytes / BYTES_A_ROW) > MOST_CODED_ROWS:
            return None
        batches = (table[name] for table in replace(self, selected=(name,)).tables())
        first = next(batches)
        if len(to_column(first, name).levels) < MANY_LEVELS:
            return None
        pieces = _joined(chain([first], batches))
        return stacked(list(_overlapped(partial(to_column, name=name), pieces, ahead=1)))

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"coded": {}}

    def _with_progress(self, size: int) -> Iterator[Chunk]:
        with Progress("Reading", "rows", self.files.rows) as bar:
            for chunk in self.chunks(size):
                yield chunk
                bar.advance(chunk.size)


class _Loaded(Frame):
    """Files whose selected columns are held in memory."""

    def __init__(self, stream: Stream) -> None:
        table = _whole(stream)
        super().__init__(
            table if stream.selected else None, stream.names, pd.RangeIndex(len(table))
        )
        self._stream = stream
        self.paths = stream.paths

    def find(self, name: str) -> str | None:
        return name if name in self.rows.columns else self._stream.find(name)

    def codebook(self, name: str) -> Codebook | None:
        return self._stream.codebook(name)

    def select(self, names: Iterable[str], labels: Collection[str] = ()) -> Self:
        new = tuple(name for name in names if name not in self.rows.columns)
        if not new:
            return self
        table = self._table or _whole(replace(self._stream, selected=new, labels=tuple(labels)))
        frame = self._with({name: to_column(table[name], name) for name in new}, copying=False)
        frame._table = None
        return frame


def _whole(stream: Stream) -> pa.Table:
    tables = list(stream.tables())
    schema = pa.unify_schemas([table.schema for table in tables], promote_options="permissive")
    # Beside fractions, whole numbers become floats, even those too long to be held exactly.
    return pa.concat_tables(table.cast(schema, safe=False) for table in tables)


def _joined(batches: Iterator[pa.ChunkedArray]) -> Iterator[pa.ChunkedArray]:
    """Give long pieces, since each costs a Python string for every level in it."""
    piece: list[pa.Array] = []
    for batch in batches:
        if piece and (sum(map(len, piece)) >= CODED_TOGETHER or batch.type != piece[0].type):
            yield pa.chunked_array(piece)
            piece = []
        piece += batch.chunks
    yield pa.chunked_array(piece)


def _overlapped(
    function: Callable[[Item], Sum], items: Iterator[Item], ahead: int
) -> Iterator[Sum]:
    """Work on each item while the next is read."""
    with ThreadPoolExecutor(1) as pool:
        running = []
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > ahead:
                yield running.pop(0).result()
        yield from (future.result() for future in running)
