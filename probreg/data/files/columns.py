"""Give a column of text one type, and hold it to that type in every batch."""

import re
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from probreg.data.files import dates, numbers
from probreg.data.files.cells import MISSING, Cells, File, cast, clean, each, first, tidy
from probreg.data.files.options import ReadOptions, hint
from probreg.errors import ProbregError, warn

Content = Literal["numbers", "dates", "truth values", "text"]

_EXACT = 2**53  # floats hold every whole number below this
_FEW_LEVELS = 10  # more distinct numbers than this are measurements, however many markers there are
_JUDGED_LEVELS = 1000
_DATE_NAME = re.compile(r"(^|[\W_])(date|datum|day)($|[\W_])", re.IGNORECASE)
_SERIAL_DAYS = range(10_000, 70_000)  # the years 1927 to 2091


class ColumnReader:
    """One column. It must `learn` until it has no doubt, or else `conclude`, and can `convert`."""

    def __init__(self, name: str, options: ReadOptions, content: Content | None = None) -> None:
        self.name = name
        self.content = content
        self._na = options.na
        self._orders = {None: list(dates.ORDERS), True: ["dmy"], False: ["mdy"]}[options.dayfirst]
        self._two_ways: Cells | None = None  # a row whose date has two readings
        self._decimals: dict[File, str] = {}
        self._otherwise: Content = "numbers"  # if no cell decides

    def learn(self, cells: Cells) -> bool:
        """Take evidence on the content and on the order of day and month. Tell if doubt is left."""
        self.content = self.content or self._judge(cells)
        if self.content == "dates" and len(self._orders) > 1:
            readings = {order: dates.parse(self.clean(cells), order) for order in self._orders}
            fewest = min(values.null_count for values in readings.values())
            self._orders = [order for order in readings if readings[order].null_count == fewest]
            row = first(pc.not_equal(readings[self._orders[0]], readings[self._orders[-1]]))
            if len(self._orders) == 1:
                self._two_ways = None
            elif row is not None:
                self._two_ways = self._two_ways or cells[row : row + 1]
        return self.content is None or self._two_ways is not None

    def conclude(self) -> None:
        """Decide what all the evidence has left open, or refuse to."""
        self.content = self.content or self._otherwise
        if row := self._two_ways:
            if "." not in (cell := self.clean(row)[0].as_py())[:3]:
                raise ProbregError(
                    f"Column {self.name!r} has {cell!r} on {row.where(0)}, and no date settles the "
                    f"order of day and month. Say {hint(dayfirst=True)} or {hint(dayfirst=False)}."
                )
            self._orders = ["dmy"]  # dates with dots have the day first
            self._two_ways = None

    def convert(self, cells: Cells) -> pa.Array:
        """Give the column's values in one batch, with null for `strays`."""
        if self.content == "numbers":
            return self._numbers(cells)
        if self.content == "dates":
            return dates.parse(self.clean(cells), self._orders[0])
        return self._text(cells) if self.content == "text" else _truths(self.clean(cells))

    def strays(self, cells: Cells, values: pa.Array) -> pa.Array:
        """Give the cells that are neither missing nor of the column's type, and null elsewhere."""
        if values.null_count == self.raw(cells).null_count or self.content == "text":
            return pa.nulls(len(cells), pa.string())
        text = pc.if_else(values.is_null(), self.clean(cells), None)
        if self.content == "numbers":  # a number that became null is NaN, or is in `na`
            decimal = self._decimals.get(cells.file, ".")
            text = pc.if_else(numbers.parse(text, decimal).is_null(), text, None)
        return text

    def markers(self, cells: Cells) -> pa.Array:
        """Give the cells that `na` must list. In text it replaces the usual markers."""
        values = self.convert(cells)
        if self.content == "text" and self._na is None:
            return pc.if_else(values.is_null(), clean(self.raw(cells), ()), None)
        return self.strays(cells, values)

    def raw(self, cells: Cells) -> pa.Array:
        return cells.column(cells.file.position(self.name))

    def clean(self, cells: Cells) -> pa.Array:
        return clean(self.raw(cells), (*MISSING, *(self._na or ())))

    def _judge(self, cells: Cells) -> Content | None:
        """Say what most of the cells are, unless they could all be markers of missing values."""
        plain = cast(self.raw(cells), pa.float64())
        if dates.are_compact(self.raw(cells).drop_null()):
            return "dates"
        if plain is not None and pc.is_finite(plain).true_count:
            ends = pc.min_max(plain).as_py().values()
            if _DATE_NAME.search(self.name) and all(end in _SERIAL_DAYS for end in ends):
                warn(
                    f"Column {self.name!r} may hold a spreadsheet's serial dates, which count from "
                    "1899-12-30, and not from 1970. To have dates, format the column as such."
                )
            return "numbers"
        text = self.clean(cells).drop_null()
        self._otherwise = "text" if len(text) else self._otherwise
        tally = text.filter(pc.match_substring_regex(text, r"[\pL\pN]")).value_counts()
        levels, counts = tally[:_JUDGED_LEVELS].flatten()

        def are_most(*readings: pa.Array) -> bool:
            fits = pc.coalesce(*readings).is_valid().to_numpy(zero_copy_only=False)
            is_varied = fits.sum() > max(_FEW_LEVELS, len(fits) / 2)
            return is_varied or np.average(fits, weights=counts) > 0.5

        if pc.starts_with(levels, "(").false_count:  # (1), (2) are codes, and not all negative
            if are_most(*(numbers.parse(levels, mark) for mark in ".,")):
                return "numbers"
            if not _truths(levels).null_count:
                return "truth values"
            if are_most(*(dates.parse(levels, order) for order in dates.ORDERS)):
                return "text" if dates.are_seasons(levels) else "dates"
        return "text" if len(levels) > 1 else None

    def _numbers(self, cells: Cells) -> pa.Array:
        position = cells.file.position(self.name)
        if cells.file not in self._decimals and (marks := numbers.decimal_marks(cells, position)):
            if len(marks) > 1:
                row = first(pc.match_substring_regex(numbers.written(cells, position), "[.,]")) or 0
                raise ProbregError(
                    f"Column {self.name!r} has {cells.row(row)[position]!r} on {cells.where(row)}. "
                    f"Say which is the decimal mark: {hint(decimal='.')} or {hint(decimal=',')}."
                )
            self._decimals[cells.file] = marks[0]
        values = numbers.read(cells, position, self._decimals.get(cells.file, "."))
        whole = cast(values, pa.int64())
        if whole is not None and (pc.max(pc.abs(values)).as_py() or 0) >= _EXACT:
            whole = cast(pc.if_else(values.is_valid(), self.clean(cells), None), pa.int64())
        return values if whole is None else whole

    def _text(self, cells: Cells) -> pa.Array:
        coded = self.raw(cells).dictionary_encode()
        levels = clean(coded.dictionary, ())
        # Among codes such as EU or APAC, NA may be Namibia or North America.
        if self._na is None and (level := first(pc.equal(levels, "NA"))) is not None:
            codes = pc.match_substring_regex(levels.unique(), "^[A-Z]{2,5}$")
            if codes.true_count > 1 and not codes.false_count:
                place = cells.where(pc.index(coded.indices, level).as_py())
                raise ProbregError(
                    f"Column {self.name!r} has 'NA' among other codes on {place}. Say "
                    f"{hint(na='NA')} if it means missing, or {hint(na='')} if it is a level."
                )
        levels = clean(levels, MISSING if self._na is None else self._na)
        levels = each(levels, tidy) if pc.string_is_ascii(levels).false_count else levels
        return levels.take(coded.indices)


def _truths(text: pa.Array) -> pa.Array:
    return pc.index_in(pc.ascii_lower(text), pa.array(["false", "true"])).cast(pa.bool_())
