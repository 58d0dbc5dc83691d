"""Take the cells of one sheet of a workbook."""

from collections.abc import Collection, Iterator
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import python_calamine as calamine

from probreg.data.files.cells import SPACE, CellBatch, File, reading
from probreg.data.files.header import SAMPLE_ROWS, Shape, TextRow, lay_out
from probreg.data.files.options import ReadOptions
from probreg.errors import ProbregError, listing, nearest
from probreg.spelling import hint, option


class Sheet(File):
    """A sheet, which is held in memory whole."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        name, rows = _choose(path, options.sheet)
        super().__init__(f"sheet {name!r} of {path}", options, 8 * len(rows) * len(rows[0]))
        lay_out(self, _sample(rows))
        if len(self.names) != (size := len(rows[0])):
            raise ProbregError(f"{self.origin} has {size} columns. Give as many {option('names')}.")
        body = rows[self.start - 1 :]
        columns = {"line": pa.array(range(self.start, len(rows) + 1), pa.int64())}
        for i in range(len(self.names)):
            texts = [_text(row[i], options.decimal or ".") or None for row in body]
            columns[str(i)] = pa.array(texts, pa.string())
            if any(isinstance(row[i], float) and row[i] % 1 for row in body):
                self.decimals[i] = options.decimal or "."
        self._table = pa.table(columns)

    def batches(self, positions: Collection[int]) -> Iterator[CellBatch]:
        yield CellBatch(self, self._table)


def _choose(path: Path, name: str | None) -> tuple[str, list[list[Any]]]:
    with reading(path, "a workbook with no password", calamine.CalamineError):
        book = calamine.CalamineWorkbook.from_filelike(BytesIO(path.read_bytes()))
        sheets = [s for s in book.sheets_metadata if s.typ == calamine.SheetTypeEnum.WorkSheet]
        known = [sheet.name for sheet in sheets]
        if name is not None and name not in known:
            raise ProbregError(f"{path} has no sheet {name!r}. {nearest(name, known)}")
        visible = [s.name for s in sheets if s.visible == calamine.SheetVisibleEnum.Visible]
        contents = {title: _cells(book, title) for title in ([name] if name else visible)}
    filled = {title: sample for title, rows in contents.items() if (sample := _sample(rows))}
    choices = [title for title, sample in filled.items() if _is_table(sample)] or list(filled)
    if not choices:
        raise ProbregError(f"{path} is empty{f' on sheet {name!r}' if name else ''}. Check it.")
    if len(choices) > 1:
        advice = f"Choose one, as in {hint(sheet=choices[0])}."
        raise ProbregError(f"{path} has several tables: {listing(choices, 12)}. {advice}")
    return choices[0], contents[choices[0]]


def _cells(book: calamine.CalamineWorkbook, name: str) -> list[list[Any]]:
    sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    # Without preserve_errors, #DIV/0! would come as an empty cell.
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        for row in rows[top + 1 : bottom + 1]:  # a cell merged downwards belongs to each row
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _sample(rows: list[list[Any]]) -> list[TextRow]:
    texts = ([_text(cell).strip(SPACE) for cell in row] for row in rows)
    filled = (TextRow(line, line, cells) for line, cells in enumerate(texts, 1) if any(cells))
    return list(islice(filled, SAMPLE_ROWS))


def _is_table(rows: list[TextRow]) -> bool:
    """Tell data from a sheet of notes."""
    shape = Shape(rows)
    return len(rows) > 2 and len(shape.used) > 1 and bool(shape.numeric)


def _text(cell: object, decimal: str = ".") -> str:
    if isinstance(cell, float):
        return str(cell).removesuffix(".0").replace(".", decimal)
    return cell.value if isinstance(cell, calamine.CellError) else str(cell)
