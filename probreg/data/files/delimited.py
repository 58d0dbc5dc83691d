"""Split text files into cells, with PyArrow's parser."""

import codecs
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from probreg.data.files.cells import SPACE, CellBatch, File, clean, is_word, reading
from probreg.data.files.header import SAMPLE_ROWS, TextRow, lay_out
from probreg.data.files.options import ReadOptions
from probreg.errors import ProbregError
from probreg.numerics.arrays import Array
from probreg.spelling import hint

BATCH_CHARACTERS = 1 << 22
_PIECES = 32  # of a batch: text is decoded fastest in pieces that fit the processor's cache
_TALLEST_CELL = 100_000  # lines, past which a quote is taken to be a sign, as in 5" pipe
_GZIP_RATIO = 4
_QUOTED = r'"(?:[^"]++|"")*+"'
_BETWEEN_BLANKS = re.compile(rf"{_QUOTED}|[^ \t\n]+|\n")
_TWO_NUMBERS = re.compile(r"\d {2,}[-+.]?\d|[.,]\d+ [-+]?\d+[.,]\d")


class Delimited(File):
    """A text file. A `sep` of one space stands for any run of spaces and tabs."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(str(path), options)
        self._zipped = path.suffix.lower() == ".gz"
        self.nbytes = path.stat().st_size * (_GZIP_RATIO if self._zipped else 1)
        with self._open("latin-1") as stream:
            is_utf16 = stream.buffer.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        self._encoding = options.encoding or ("utf-16" if is_utf16 else "utf-8")
        with self._open(self._encoding) as stream:
            lines = list(islice(stream, SAMPLE_ROWS + (options.start or options.header or 0)))
        text = "".join(line.replace('"', "") if line[:2] == "# " else line for line in lines)
        if re.match(r'\ufeff?[\s[]*(\{\s*"|\[\s*\[)', text) and not options.header:
            raise ProbregError(f"{path} is a JSON file. Save its table as CSV or Parquet.")
        declared = re.match(r'\ufeff?"?sep=([\t -~])"?[,; \t]*(?=\n)', text, re.IGNORECASE)
        text = text[declared.end() :] if declared else text
        self.sep = options.sep or (declared[1] if declared else _separator(text))
        self._pads_quotes = f'{self.sep} "' in text
        rows = list(self._rows(self._unpadded(text + "\n")))
        lay_out(self, rows)
        # R's write.table has a quoted header with no cell above the row names.
        body = [row.cells for row in rows if row.line >= self.start]
        is_wider = all(len(row) == len(self.names) + 1 for row in body) and any(r[-1] for r in body)
        is_quoted = self.header and lines[self.header - 1].startswith('"')
        if is_wider and is_quoted and len({row[0] for row in body}) == len(body):
            self.names.insert(0, "")

    def batches(self, positions: Collection[int]) -> Iterator[CellBatch]:
        batches = self._batches()
        with ThreadPoolExecutor(1) as thread:
            upcoming = thread.submit(next, batches, None)
            while (cells := upcoming.result()) is not None:
                upcoming = thread.submit(next, batches, None)  # it is split while these are used
                yield cells

    def _batches(self) -> Iterator[CellBatch]:
        pieces = self._pieces()
        line = self.start
        while data := b"".join(islice(pieces, _PIECES)):
            table, counts = _parse(data, self.sep, len(self.names))
            heights = _heights(data, table)
            if heights.max() > 1:
                self._check_quotes(data.decode(), line)
            yield self._batch(table, counts, line + np.cumsum(heights) - heights)
            line += int(heights.sum())

    def _pieces(self) -> Iterator[bytes]:
        """Cut the data at ends of lines that lie outside quotes."""
        with self._open(self._encoding) as stream:
            list(islice(stream, self.start - 1))
            while text := stream.read(BATCH_CHARACTERS // _PIECES) + stream.readline():
                lines = [text]
                quotes = _count(text.encode(), '"') if '"' in text else 0
                while quotes % 2 and lines[-1] and len(lines) < _TALLEST_CELL:
                    lines.append(stream.readline())
                    quotes += lines[-1].count('"')
                yield self._unpadded("".join(lines))

    def _unpadded(self, text: str) -> bytes:
        if self.sep == " ":
            text = " ".join(_BETWEEN_BLANKS.findall(text)).replace(" \n", "\n").replace("\n ", "\n")
        elif self._pads_quotes:  # PyArrow takes a quote that follows a space as part of the text
            text = re.sub(rf"(?<![^\n{re.escape(self.sep)}]) *({_QUOTED})", r"\1", text)
        return text.encode()

    def _rows(self, data: bytes) -> Iterator[TextRow]:
        table, counts = _parse(data, self.sep, 1)
        lines = np.cumsum(np.r_[1, _heights(data, table)]).tolist()
        for number, row in enumerate(zip(*table.to_pydict().values(), strict=True)):
            cells = [(cell or "").strip(SPACE) for cell in row[: counts[number]]]
            if self.sep == " " and cells[0] == "#":
                cells[:2] = [" ".join(cells[:2])]
            if any(cells):
                yield TextRow(number, lines[number], cells)

    def _batch(self, table: pa.Table, counts: Array, lines: Array) -> CellBatch:
        """Mark the rows that differ from the header by more than trailing blanks."""
        width = len(self.names)
        named = max((i + 1 for i, name in enumerate(self.names) if name), default=0)
        ragged = counts < (0 if self.options.pad else named)
        for cells in table.columns[named:]:
            ragged |= (counts != width) & np.array(clean(cells.combine_chunks(), ()).is_valid())
        table = table.select(range(width)).append_column("line", [lines])
        if ragged.any():
            table = table.append_column("ragged", pa.array(counts, mask=~ragged))
        return CellBatch(self, table)

    def _check_quotes(self, text: str, line: int) -> None:
        """Refuse a quote that runs past its line and not to the end of a cell. PyArrow does not."""
        inside = rf"[^\n{re.escape(self.sep)}]"
        quotes = rf'(?<!{inside}) *(?:"(?:[^"\n]++|"")*+"|{_QUOTED} *?(?!{inside})|(".*))'
        for stray in (quote for quote in re.finditer(quotes, text) if quote[1]):
            line += text.count("\n", 0, stray.start())
            raise ProbregError(
                f"A quote on line {line} of {self.origin} is not closed: {stray[1]!r:.80}. "
                "Close it or remove it."
            )

    @contextmanager
    def _open(self, encoding: str) -> Iterator[TextIO]:
        failures = reading(self.origin, "text", EOFError, zlib.error)
        opener = gzip.open if self._zipped else open
        try:
            with failures, opener(self.origin, "rt", encoding=encoding) as stream:
                yield stream
        except UnicodeError as error:
            raise ProbregError(
                f"{self.origin} is not {encoding} text ({error}). Name its encoding, as in "
                f"{hint(encoding='cp1252')} or {hint(encoding='utf-16-le')}."
            ) from None


def _parse(data: bytes, sep: str, width: int) -> tuple[pa.Table, Array]:
    """Give each row's cells and their count, whether or not that is the expected width."""
    misfits: list[csv.InvalidRow] = []

    def set_aside(row: csv.InvalidRow) -> str:
        misfits.append(row)
        return "skip"

    types = dict.fromkeys(map(str, range(width)), pa.string())
    table = csv.read_csv(
        pa.BufferReader(data),
        # Only on one thread does PyArrow number the rows.
        csv.ReadOptions(column_names=list(types), use_threads=False, block_size=len(data) + 1),
        csv.ParseOptions(delimiter=sep, ignore_empty_lines=False, invalid_row_handler=set_aside),
        csv.ConvertOptions(
            check_utf8=False, column_types=types, null_values=[""], strings_can_be_null=True
        ),
    )
    counts = np.full(len(table) + len(misfits), width)
    if not misfits:
        return table, counts
    # Filled up with empty cells, they are all of one width.
    moved = [row.number - 1 for row in misfits]
    counts[moved] = [row.actual_columns for row in misfits]
    widest = counts.max()
    text = "".join(f"{row.text}{sep * (widest - row.actual_columns)}\n" for row in misfits)
    parts = table, _parse(text.encode(), sep, widest)[0]
    order = np.argsort(np.r_[np.delete(np.arange(len(counts)), moved), moved])
    return pa.concat_tables(parts, promote_options="default").take(order), counts


def _heights(data: bytes, table: pa.Table) -> Array:
    """Count the lines of each row."""
    is_tall = b'"' in data and _count(data, "\n") + (data[-1:] != b"\n") > len(table)
    breaks = (pc.count_substring(cells, "\n").fill_null(0) for cells in table.columns if is_tall)
    return sum(map(np.array, breaks), np.ones(len(table), int))


def _count(data: bytes, character: str) -> int:
    """Count faster than `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


def _separator(text: str) -> str:
    """Choose the character that splits most rows alike. Commas lose ties: numbers hold them too."""
    text = re.sub(r"(?m)^#(\s.*)?\n(?=#)", "", text)  # all comments but the last
    lines = re.sub(rf"(?<![^\s,;|]){_QUOTED}", "cell0", text).strip().split("\n")

    def rows_alike(sep: str | None, lines: list[str]) -> int:
        widths = Counter(len(line.split(sep)) for line in lines)
        return max((count for width, count in widths.items() if width > 1), default=0)

    best = max("\t;|,", key=lambda sep: rows_alike(sep, lines))
    with_best = [line for line in lines if best in line]
    if 2 * rows_alike(best, lines) < rows_alike(None, lines):  # it is only in titles, or nowhere
        data = [line for line in lines if re.search(r"\d", line)]
        is_table = 2 * rows_alike(None, data) > len(data) or rows_alike(None, lines) == len(lines)
        is_one_column = is_word(lines[0]) and len(lines[0].split()) == 1 and not with_best
        if is_table and not is_one_column:
            return " "
    leaves_numbers = 2 * len(list(filter(_TWO_NUMBERS.search, with_best))) > len(with_best)
    gain = rows_alike(None, with_best) - rows_alike(best, with_best)
    if (gain >= 0 and leaves_numbers) or (gain > 0 and best == "\t" and "\t\t" in text):
        return " "
    return best if with_best else ","
