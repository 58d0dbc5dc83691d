"""Split CSV and TSV files into cells.

PyArrow does it while rows are regular. From the first one that is not, the standard library's
slower reader takes over, since it can say what is wrong and where.
"""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from probreg.data.files.header import SPACE, Row, layout, positions
from probreg.data.files.options import Options, hint
from probreg.errors import ProbregError

BLOCK_BYTES = 1 << 21
BLOCK_CELLS = 1 << 18
_SAMPLE_CHARACTERS = 1 << 16


class Delimited:
    """A text file, as a `Grid`."""

    def __init__(self, path: Path, options: Options) -> None:
        self.path, self.options = path, options
        self._zipped = path.suffix.lower() == ".gz"
        self.nbytes = path.stat().st_size * (4 if self._zipped else 1)
        with self._bytes() as stream:
            utf16 = stream.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        self._encoding = options.encoding or ("utf-16" if utf16 else "utf-8")
        lines = self._sample()
        if declared := re.fullmatch(r'"?sep=([\t -~])"?[,;\s]*', lines[0], re.IGNORECASE):
            lines[0] = "\n"
        self.sep = options.sep or (declared[1] if declared else _separator(lines))
        rows = _rows(lines, self.sep)
        names, header, self._start, self._numeric = layout(rows, options, path)

        body = [row for row in rows if row.line >= self._start]
        if _has_row_names(lines[header - 1] if header else "", names, body):
            names = ["", *names]
        self.columns = positions(names, path)
        self.width = len(names)
        # PyArrow takes a quote that follows a space as part of the text.
        self._padded = self.sep == " " or any(f'{self.sep} "' in line for line in lines)

    def tables(self) -> Iterator[pa.Table]:
        done = 0
        if not self._padded:
            with suppress(pa.ArrowException, UnicodeError, OSError, _LooseQuote):
                for table in self._fast():
                    yield table.append_column("record", [np.arange(done, done + len(table))])
                    done += len(table)
                return
        yield from self._careful(done)

    def where(self, record: int) -> str:
        line, _ = next(islice(self._records(), record, None), ("?", []))
        return f"line {line} of {self.path}"

    def _fast(self) -> Iterator[pa.Table]:
        names = [str(position) for position in range(self.width)]
        with (
            pa.input_stream(self.path, "gzip" if self._zipped else None) as stream,
            pyarrow.csv.open_csv(
                stream,
                pyarrow.csv.ReadOptions(
                    column_names=names,
                    skip_rows=self._start - 1,
                    block_size=BLOCK_BYTES,
                    encoding=self._encoding,
                ),
                pyarrow.csv.ParseOptions(delimiter=self.sep, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            ) as reader,
            ThreadPoolExecutor(1) as thread,
        ):
            coming = thread.submit(next, reader, None)
            while (batch := coming.result()) is not None:
                coming = thread.submit(next, reader, None)  # split the next while this one is used
                for position, cells in enumerate(batch.columns):
                    if position not in self._numeric or position == self.width - 1:
                        self._check_quotes(cells)
                yield pa.Table.from_batches([batch])

    def _check_quotes(self, cells: pa.Array) -> None:
        """Notice a cell that may have swallowed whole rows, which PyArrow accepts."""
        raw = cells.buffers()[2].to_pybytes()
        if b"\n" in raw or b"\r" in raw:
            broken = cells.filter(pc.match_substring_regex(cells, "[\r\n]"))
            if (pc.max(pc.count_substring(broken, self.sep)).as_py() or 0) >= self.width - 1:
                raise _LooseQuote

    def _careful(self, done: int) -> Iterator[pa.Table]:
        records = islice(self._records(), done, None)
        while rows := [cells for _, cells in islice(records, 1 + BLOCK_CELLS // self.width)]:
            table = {
                str(i): pa.array([(i < len(row) and row[i]) or None for row in rows], pa.string())
                for i in range(self.width)
            }
            table["record"] = np.arange(done, done + len(rows))
            table["ragged"] = pa.array(map(self._misfit, rows), pa.int64())
            yield pa.table(table)
            done += len(rows)

    def _misfit(self, cells: list[str]) -> int | None:
        """Count the cells of a row, unless it differs from the header only by trailing blanks."""
        if len(cells) == self.width or not "".join(cells).strip(SPACE):
            return None
        named = max(self.columns.values()) + 1
        short = len(cells) < named and not self.options.pad
        return len(cells) if short or "".join(cells[named:]).strip(SPACE) else None

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Give each record of the data, with its first line. Like PyArrow, skip empty lines."""
        line, taken = self._start, list[str]()

        def remembered(lines: Iterable[str]) -> Iterator[str]:
            for text in lines:
                taken.append(text)
                yield text

        with self._text() as stream:
            try:
                for cells in _split(remembered(islice(stream, line - 1, None)), self.sep):
                    if len(taken) > 1:
                        list(_split(taken, self.sep, strict=True))
                    if cells:
                        yield line, cells
                    line += len(taken)
                    taken.clear()
            except csv.Error as error:
                raise ProbregError(
                    f"A quote on line {line} of {self.path} is not closed ({error}): "
                    f"{taken[0].strip()!r:.80}. Close it or remove it."
                ) from None

    def _sample(self) -> list[str]:
        with self._text() as stream:
            lines = list(islice(stream, 20 + (self.options.start or self.options.header or 0)))
            lines += stream.readlines(_SAMPLE_CHARACTERS)
        if lines and lines[0].count("\0") > len(lines[0]) // 4:
            raise self._undecodable("it has NUL bytes", "utf-16-le")
        return [lines[0].removeprefix("\ufeff"), *lines[1:]] if lines else [""]

    @contextmanager
    def _bytes(self) -> Iterator[io.BufferedReader | gzip.GzipFile]:
        try:
            with gzip.GzipFile(self.path) if self._zipped else self.path.open("rb") as stream:
                yield stream
        except (OSError, EOFError, zlib.error) as error:
            raise ProbregError(f"{self.path} cannot be read ({error}). Copy it again.") from None

    @contextmanager
    def _text(self) -> Iterator[TextIO]:
        try:
            with self._bytes() as raw, io.TextIOWrapper(raw, self._encoding, newline="") as stream:
                yield stream
        except UnicodeDecodeError as error:
            near = error.object[max(error.start - 10, 0) : error.end + 10]
            raise self._undecodable(f"it has {near!r}", "cp1252") from None
        except UnicodeError as error:
            raise self._undecodable(str(error), "utf-16-le") from None

    def _undecodable(self, cause: str, example: str) -> ProbregError:
        return ProbregError(
            f"{self.path} is not {self._encoding} text: {cause}. Name its encoding, as in "
            f"{hint(encoding=example)}. A workbook or Parquet file needs its own extension."
        )


class _LooseQuote(Exception):
    """A quoted cell that the careful reader must look at."""


def _split(lines: Iterable[str], sep: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=strict)


def _rows(lines: list[str], sep: str) -> list[Row]:
    rows, line, reader = [], 1, _split(lines, sep)
    with suppress(csv.Error):  # the pass over the data reports it, with its line
        for cells in reader:
            if any(cells := [cell.strip(SPACE) for cell in cells]):
                rows.append(Row(line, cells))
            line = reader.line_num + 1
    return rows


def _separator(lines: list[str]) -> str:
    """Choose the character that splits most rows alike. Commas lose ties: numbers hold them too."""
    lines = lines[:200]

    def agreement(sep: str) -> int:
        if not any(sep in line for line in lines):
            return 0
        widths = Counter(len(row.cells) for row in _rows(lines, sep) if len(row.cells) > 1)
        return max(widths.values(), default=0)

    scores = {sep: agreement(sep) for sep in "\t;|,"}
    best = max(scores, key=scores.__getitem__)
    if not scores[best] and agreement(" ") == len(_rows(lines, " ")) > 1:
        return " "
    return best if scores[best] else ","


def _has_row_names(heading: str, names: list[str], body: list[Row]) -> bool:
    """Recognise R's write.table, whose quoted header has no cell above the row names."""
    return (
        heading.startswith('"')
        and all(len(row.cells) == len(names) + 1 for row in body)
        and any(row.cells[-1] for row in body)
        and len({row.cells[0] for row in body}) == len(body)
    )
