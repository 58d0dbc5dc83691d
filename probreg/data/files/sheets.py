"""Take the cells of one sheet of a workbook."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from probreg.data.files.header import SPACE, Row, layout, positions, shape
from probreg.data.files.options import Options, hint
from probreg.errors import ProbregError, listing, nearest

_SAMPLE_ROWS = 500


class Sheet:
    """A sheet, as a `Grid`. It is held in memory whole."""

    sep = ""

    def __init__(self, path: Path, options: Options) -> None:
        self.path, self.options = path, options
        name, rows = _choose(path, options.sheet)
        self._origin = f"sheet {name!r} of {path}"
        names, _, start, _ = layout(_sample(rows), options, self._origin)
        self.width = len(rows[0])
        if len(names) != self.width:
            raise ProbregError(f"{self._origin} has {self.width} columns. Give as many names=.")
        self.columns = positions(names, self._origin)
        body = rows[start - 1 :]
        text, stored = {}, {}
        for i in range(self.width):
            cells = [row[i] for row in body]
            text[str(i)] = pa.array([_text(cell) or None for cell in cells], pa.string())
            numbers = [float(cell) if type(cell) in (int, float) else None for cell in cells]
            stored[f"stored {i}"] = pa.array(numbers, pa.float64())
        self._table = pa.table(text | {"record": range(start, start + len(body))} | stored)
        self.nbytes = 8 * len(body) * self.width

    def tables(self) -> Iterator[pa.Table]:
        yield self._table

    def where(self, record: int) -> str:
        return f"row {record} of {self._origin}"


def _choose(path: Path, name: str | None) -> tuple[str, list[list[Any]]]:
    try:
        with path.open("rb") as stream:
            book = CalamineWorkbook.from_filelike(stream)
        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        known = [sheet.name for sheet in sheets]
        if name is not None and name not in known:
            raise ProbregError(f"{path} has no sheet {name!r}. {nearest(name, known)}")
        visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        found = {key: _cells(book, key) for key in ([name] if name else visible)}
    except (CalamineError, OSError) as error:
        raise ProbregError(
            f"{path} cannot be read as a workbook ({error}). Save it again, with no password."
        ) from None
    filled = [key for key, rows in found.items() if _sample(rows)]
    choices = [key for key in filled if _is_table(_sample(found[key]))] or filled
    if not choices:
        raise ProbregError(f"{path} is empty{f' on sheet {name!r}' if name else ''}. Check it.")
    if len(choices) > 1:
        raise ProbregError(
            f"{path} has several sheets that could be the data: {listing(choices, 12)}. "
            f"Choose one, as in {hint(sheet=choices[0])}."
        )
    return choices[0], found[choices[0]]


def _cells(book: CalamineWorkbook, name: str) -> list[list[Any]]:
    sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    # Without preserve_errors, #DIV/0! would come as an empty cell.
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        for row in rows[top + 1 : bottom + 1]:  # a cell merged downwards belongs to each row
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _sample(rows: list[list[Any]]) -> list[Row]:
    texts = ([_text(cell).strip(SPACE) for cell in row] for row in rows)
    filled = (Row(line, cells) for line, cells in enumerate(texts, 1) if any(cells))
    return list(islice(filled, _SAMPLE_ROWS))


def _is_table(rows: list[Row]) -> bool:
    """Tell data from a sheet of notes."""
    used, numeric = shape(rows)
    return len(rows) > 2 and len(used) > 1 and bool(numeric)


def _text(cell: object) -> str:
    if isinstance(cell, CellError):
        return cell.value
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
