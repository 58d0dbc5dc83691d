"""Split text files into cells, with PyArrow's parser."""

import codecs
import gzip
import re
import zlib
from collections import Counter, defaultdict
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

from probreg.data.files.cells import SPACE, Cells, File, clean, is_word
from probreg.data.files.header import SAMPLE_ROWS, Row, lay_out
from probreg.data.files.options import ReadOptions, hint
from probreg.errors import ProbregError
from probreg.numerics.arrays import Array

BATCH_CHARACTERS = 1 << 22
_TALLEST_CELL = 100_000  # lines, past which a quote is taken to be a sign, as in 5" pipe
_PIECES = 64  # of a batch: text is decoded fastest in pieces that fit the processor's cache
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
        declared = re.match(r'\ufeff?"?sep=([\t -~])"?[,; \t]*(?=\n)', text, re.IGNORECASE)
        text = text[declared.end() :] if declared else text
        self.sep = options.sep or (declared[1] if declared else _separator(text))
        self._pads_quotes = f'{self.sep} "' in text
        rows = list(self._rows(text))
        lay_out(self, rows)
        # R's write.table has a quoted header with no cell above the row names.
        body = [row.cells for row in rows if row.line >= self.start]
        is_wider = all(len(row) == len(self.names) + 1 for row in body) and any(r[-1] for r in body)
        is_quoted = self.header and lines[self.header - 1].startswith('"')
        if is_wider and is_quoted and len({row[0] for row in body}) == len(body):
            self.names.insert(0, "")

    def batches(self, positions: Collection[int]) -> Iterator[Cells]:
        pieces = self._pieces()
        blocks = iter(lambda: b"".join(islice(pieces, _PIECES)), b"")
        line = self.start
        with ThreadPoolExecutor(1) as thread:
            jobs = ((data, thread.submit(self._split, data, len(self.names))) for data in blocks)
            coming = next(jobs, None)
            while coming:
                data, job = coming
                coming = next(jobs, None)  # split the next while this one is used
                heights = job.result()["height"].to_numpy()
                if heights.max() > 1:
                    self._check_quotes(data.decode(), line)
                yield self._fitted(job.result(), line + np.cumsum(heights) - heights)
                line += int(heights.sum())

    def _pieces(self) -> Iterator[bytes]:
        """Cut the data at ends of lines that lie outside quotes."""
        with self._open(self._encoding) as stream:
            list(islice(stream, self.start - 1))
            while text := stream.read(BATCH_CHARACTERS // _PIECES) + stream.readline():
                lines = [text]
                quotes = text.count('"') if '"' in text else 0  # finding is faster than counting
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

    def _split(self, data: bytes, width: int) -> pa.Table:
        """Give each row's cells, their "count", and the "height" of the row in lines."""
        table = _parse(data, self.sep, width)
        heights = np.ones(len(table), int)
        for cells in _text_columns(table) if b'"' in data else ():
            if any(b"\n" in chunk.buffers()[2].to_pybytes() for chunk in cells.chunks):
                heights += pc.count_substring(cells, "\n").fill_null(0).to_numpy()
        return table.append_column("height", [heights])

    def _rows(self, text: str) -> Iterator[Row]:
        line = 1
        for number, row in enumerate(self._split(self._unpadded(text + "\n"), 1).to_pylist()):
            cells = [(row[str(position)] or "").strip(SPACE) for position in range(row["count"])]
            if self.sep == " " and cells[0] == "#":
                cells[:2] = [" ".join(cells[:2])]
            if any(cells):
                yield Row(number, line, cells)
            line += row["height"]

    def _fitted(self, table: pa.Table, lines: Array) -> Cells:
        """Mark the rows that differ from the header by more than trailing blanks."""
        named = max((i + 1 for i, name in enumerate(self.names) if name), default=0)
        counts = table["count"].to_numpy()
        ragged = counts < (0 if self.options.pad else named)
        for cells in _text_columns(table)[named:]:
            ragged |= (counts != len(self.names)) & np.array(
                clean(cells.combine_chunks(), ()).is_valid()
            )
        table = table.select(list(map(str, range(len(self.names))))).append_column("line", [lines])
        return Cells(self, table.append_column("ragged", pa.array(counts, mask=~ragged)))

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
        try:
            opener = gzip.open if self._zipped else open
            with opener(self.origin, "rt", encoding=encoding) as stream:
                yield stream
        except (OSError, EOFError, zlib.error) as error:
            raise ProbregError(f"{self.origin} cannot be read ({error}). Copy it again.") from None
        except UnicodeError as error:
            raise ProbregError(
                f"{self.origin} is not {encoding} text ({error}). Name its encoding, as in "
                f"{hint(encoding='cp1252')} or {hint(encoding='utf-16-le')}."
            ) from None


def _parse(data: bytes, sep: str, width: int) -> pa.Table:
    """Give each row's cells and their "count", whether or not that is the expected width."""
    misfits: dict[int, list[csv.InvalidRow]] = defaultdict(list)

    def set_aside(row: csv.InvalidRow) -> str:
        misfits[row.actual_columns].append(row)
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
    table = table.append_column("count", [np.full(len(table), width)])
    if not misfits:
        return table
    texts = {count: "".join(f"{row.text}\n" for row in rows) for count, rows in misfits.items()}
    others = [_parse(text.encode(), sep, count) for count, text in texts.items()]
    table = pa.concat_tables([table, *others], promote_options="default")
    moved = [row.number - 1 for rows in misfits.values() for row in rows]
    return table.take(np.argsort(np.r_[np.delete(np.arange(len(table)), moved), moved]))


def _text_columns(table: pa.Table) -> list[pa.ChunkedArray]:
    return [column for column in table.columns if column.type == pa.string()]


def _separator(text: str) -> str:
    """Choose the character that splits most rows alike. Commas lose ties: numbers hold them too."""
    text = re.sub(r"(?m)^#(\s.*)?\n(?=#)", "", text)  # all comments but the last
    lines = re.sub(rf"(?<![^\s,;|]){_QUOTED}", "cell0", text).strip().split("\n")

    def alike(sep: str | None, lines: list[str]) -> int:
        widths = Counter(len(line.split(sep)) for line in lines)
        return max((count for width, count in widths.items() if width > 1), default=0)

    best = max("\t;|,", key=lambda sep: alike(sep, lines))
    split = [line for line in lines if best in line]
    if 2 * alike(best, lines) < alike(None, lines):  # it stands only in titles, or nowhere
        data = [line for line in lines if re.search(r"\d", line)]
        is_table = 2 * alike(None, data) > len(data) or alike(None, lines) == len(lines)
        is_one_column = is_word(lines[0]) and len(lines[0].split()) == 1 and not split
        if is_table and not is_one_column:
            return " "
    leaves_numbers = 2 * len(list(filter(_TWO_NUMBERS.search, split))) > len(split)
    gain = alike(None, split) - alike(best, split)
    if (gain >= 0 and leaves_numbers) or (gain > 0 and best == "\t" and "\t\t" in text):
        return " "
    return best if split else ","
