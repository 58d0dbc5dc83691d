"""Give a column one type, and hold it to that type in every batch."""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from probreg.data.files import dates, numbers, rows
from probreg.data.files.cells import MISSING, Batches, CellBatch, cast, clean, each, tidy
from probreg.errors import ProbregError, listing, warn
from probreg.spelling import hint

Content = Literal["numbers", "dates", "truth values", "text"]

_FEW_LEVELS = 10  # more distinct numbers than this are measurements, however many markers there are
_JUDGED_LEVELS = 1000
_MOST_MARKERS = 30
_REMEMBERED_LABELS = 1 << 18
_FLOATS = (pa.float32(), pa.float64())
_LONG_ID = r"^-?[1-9]\d{15,}$"  # a float may lose its last digits
_FINER_THAN_DATES = r":\d\d[.,]\d{6}0*[1-9]"  # which hold microseconds
_DATE_NAME = re.compile(r"(^|[\W_])(date|datum|day)($|[\W_])", re.IGNORECASE)
_SERIAL = r"^[1-6]\d{4}(\.\d*)?$"  # the years 1927 to 2091


@dataclass(frozen=True)
class ColumnContent:
    """What a column holds."""

    name: str
    content: Content = "text"
    order: str | None = None  # of day and month, if its dates need one
    type: pa.DataType | None = None  # in files that state it, which need no parsing

    def convert(self, cells: CellBatch) -> pa.Array:
        """Give the column's values in one batch, with null for `strays`."""
        position = cells.file.position(self.name)
        if self.content == "numbers":
            return numbers.read(cells, position)
        if self.content == "dates":
            return dates.parse(cells.present(position), self.order)
        if self.type is not None:
            values = cells.column(position).cast(self.type, not pa.types.is_floating(self.type))
            return numbers.without_missing(values) if self.type in _FLOATS else values
        is_text = self.content == "text"
        return _text(cells, position) if is_text else _truths(cells.present(position))

    def strays(self, cells: CellBatch, values: pa.Array) -> pa.Array:
        """Give the cells that are neither missing nor of the column's type, and null elsewhere."""
        position = cells.file.position(self.name)
        if self.content == "text" or values.null_count == cells.column(position).null_count:
            return pa.nulls(len(cells), pa.string())
        text = pc.if_else(values.is_null(), cells.present(position), None)
        if self.content == "numbers":  # a number that became null is NaN, or is in `na`
            decimal = cells.file.decimals.get(position, ".")
            text = pc.if_else(numbers.parse(text, decimal).is_null(), text, None)
        return text


def convert(columns: list[ColumnContent], cells: CellBatch, batches: Batches) -> list[pa.Array]:
    """Give the values of the columns in use, unless a cell is not of its column's type."""
    values = [column.convert(cells) for column in columns]
    for column, converted in zip(columns, values, strict=True):
        if row := cells.first(column.strays(cells, converted).is_valid()):
            raise _stray(column, row, _markers(columns, batches))
    return values


def survey(name: str, batches: Batches) -> ColumnContent:
    """Read on until a column shows its type, so that it has one from the first batch."""
    content: Content = "numbers"  # if it is empty
    for cells in batches():
        text = cells.present(cells.file.position(name)).drop_null()
        content = _content(name, text) if len(text) else content
        # One word, or only signs, may yet be the markers of missing numbers.
        if len(text) and (content != "text" or len(_levels(text)) > 1):
            break
    return ColumnContent(name, content, dates.order(name, batches) if content == "dates" else None)


def survey_labels(name: str, batches: Batches) -> ColumnContent:
    """Take labels as text, unless another type holds them all, exactly and as distinct."""
    with suppress(ProbregError):  # labels need no decimal mark, nor an order of day and month
        if (column := survey(name, batches)).content == "text" or _is_lossless(column, batches):
            return column
    return ColumnContent(name)


def _is_lossless(column: ColumnContent, batches: Batches) -> bool:
    spellings = levels = pa.array([], pa.string())
    for cells in batches():
        values = column.convert(cells)
        position = cells.file.position(column.name)
        if column.content == "numbers":
            if len(spellings) > _REMEMBERED_LABELS:
                spellings = levels = spellings[:0]
            text = cells.column(position).filter(values.is_valid()).unique()
            text = pc.replace_substring_regex(clean(text), r"\.0$", "")  # as pandas may write them
            text = pc.replace_substring_regex(text, r"^-(0\.?0*)$", r"\1")  # zero has no sign
            spellings = pa.concat_arrays([spellings, text]).unique()
            levels = pa.concat_arrays([levels, values.unique().drop_null().cast("string")]).unique()
            if values.type != pa.int64() and pc.match_substring_regex(text, _LONG_ID).true_count:
                return False
        elif pc.match_substring_regex(cells.present(position), _FINER_THAN_DATES).true_count:
            return False
        if len(spellings) > len(levels) or column.strays(cells, values).is_valid().true_count:
            return False
    return True


def _content(name: str, text: pa.Array) -> Content:
    """Say what most of the cells are."""
    if dates.are_compact(text):
        return "dates"
    if cast(text, pa.float64()) is not None:
        if _DATE_NAME.search(name) and not pc.match_substring_regex(text, _SERIAL).false_count:
            warn(
                f"Column {name!r} may hold a spreadsheet's serial dates, which count from "
                "1899-12-30, and not from 1970. To have dates, format the column as such."
            )
        return "numbers"
    levels, counts = _levels(text).flatten()

    def are_most(*readings: pa.Array) -> bool:
        fits = np.array(pc.coalesce(*readings).is_valid())
        is_varied = fits.sum() > max(_FEW_LEVELS, len(fits) / 2)
        return is_varied or np.average(fits, weights=counts) > 0.5

    if not pc.match_substring_regex(levels, r"^(\pN|[^(].*\pN)").true_count:  # (1), (2) are codes
        return "text" if _truths(levels).null_count or not len(levels) else "truth values"
    if are_most(*(numbers.parse(levels, mark) for mark in ".,")):
        return "numbers"
    are_dates = are_most(*(dates.parse(levels, order) for order in dates.ORDERS))
    return "dates" if are_dates and not dates.are_seasons(levels) else "text"


def _levels(text: pa.Array) -> pa.StructArray:
    """Count the distinct cells that are more than signs."""
    counts = text.value_counts()[:_JUDGED_LEVELS]
    return counts.filter(pc.match_substring_regex(counts.field("values"), r"[\pL\pN]"))


def _text(cells: CellBatch, position: int) -> pa.Array:
    na = cells.file.options.na
    coded = cells.column(position).dictionary_encode()
    levels = clean(coded.dictionary, ())
    # Among codes such as EU or APAC, NA may be Namibia or North America.
    if na is None and (level := pc.index(levels, "NA").as_py()) >= 0:
        codes = pc.match_substring_regex(levels.unique(), "^[A-Z]{2,5}$")
        if codes.true_count > 1 and not codes.false_count:
            raise ProbregError(
                f"Column {cells.file.names[position]!r} has 'NA' among other codes on "
                f"{cells.first(pc.equal(coded.indices, level))}. Say {hint(na='NA')} if it "
                f"means missing, or {hint(na='')} if it is a level."
            )
    levels = clean(levels, MISSING if na is None else na)
    levels = each(levels, tidy) if pc.string_is_ascii(levels).false_count else levels
    return levels.take(coded.indices)


def _truths(text: pa.Array) -> pa.Array:
    return pc.index_in(pc.ascii_lower(text), pa.array(["false", "true"])).cast(pa.bool_())


def _markers(columns: list[ColumnContent], batches: Batches) -> dict[str, CellBatch]:
    """Gather what `na` must list for all the columns in use, each with a row that has it."""
    markers: dict[str, CellBatch] = {}
    for cells in takewhile(lambda _: len(markers) <= _MOST_MARKERS, batches()):
        for column in columns:
            unread = column.strays(cells, values := column.convert(cells))
            if column.content == "text" and cells.file.options.na is None:  # `na` replaces these
                text = clean(cells.column(cells.file.position(column.name)), ())
                unread = pc.if_else(values.is_null(), text, None)
            for marker in unread.drop_null().unique()[: _MOST_MARKERS + 1]:
                markers.setdefault(marker.as_py(), cells.first(pc.equal(unread, marker)))
    return markers


def _stray(column: ColumnContent, row: CellBatch, markers: dict[str, CellBatch]) -> ProbregError:
    advice = f"If such cells mean missing, say {hint(na=[*(row.file.options.na or ()), *markers])}."
    if len(markers) > _MOST_MARKERS:
        advice = f"Correct all such cells: {listing(markers)}."
    cell = row.filled[row.file.position(column.name)]
    # With its names as markers, a second table would pass for more data.
    if heading := next(filter(rows.is_heading, markers.values()), None):
        advice = f"There are no numbers on {heading}. {rows.advice_to_omit(heading)} {advice}"
    elif re.fullmatch(r"-?\d+[.,]\d+", cell):
        advice = f"Check {hint(decimal='.')} or {hint(decimal=',')}. {advice}"
    elif column.content == "dates" and not column.order and re.match(dates.NEEDS_ORDER, cell):
        advice = f"Say {hint(dayfirst=True)} or {hint(dayfirst=False)}. {advice}"
    name = column.name if column.name.isidentifier() else f"`{column.name}`"
    return ProbregError(
        f"Column {column.name!r} holds {column.content}, but has {cell!r:.80} on {row}. "
        f"{advice} If its values are labels, write C({name})."
    )
