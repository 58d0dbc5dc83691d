"""Give a column of text one type, and hold it to that type in every batch."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from probreg.data.files import dates, numbers
from probreg.data.files.batch import Batch, Grid, first
from probreg.data.files.header import MISSING, tidy
from probreg.data.files.numbers import cast, clean, written
from probreg.data.files.options import Options, hint
from probreg.errors import ProbregError


class Column:
    """One column during one pass: `learn` while it is `doubtful`, `conclude`, then `convert`."""

    def __init__(self, name: str, options: Options, text: bool) -> None:
        self.name, self.options = name, options
        self.kind = "text" if text else ""
        self._missing = MISSING + (options.na or ())
        self._orders = {None: dates.ORDERS, True: ("dmy",), False: ("mdy",)}[options.dayfirst]
        self._doubt: tuple[str, Batch] | None = None  # a date that reads in two ways, and its row
        self._decimals: dict[Grid, str | None] = {}
        self._whole = True

    @property
    def doubtful(self) -> bool:
        """Whether every cell so far was missing, or some date still reads in two ways."""
        return not self.kind or self._doubt is not None

    def learn(self, batch: Batch, position: int) -> None:
        """Take evidence on the type and, for dates, on the order of day and month."""
        if not self.kind:
            self.kind = self._kind(batch, position)
        if self.kind == "dates" and len(self._orders) > 1:
            self._narrow(clean(batch.text(position), self._missing), batch)

    def conclude(self) -> None:
        """Decide what all the evidence has left open, or refuse to."""
        self.kind = self.kind or "numbers"
        if self._doubt:
            cell, row = self._doubt
            if "." not in cell[:3] or "dmy" not in self._orders:
                raise ProbregError(
                    f"Column {self.name!r} has {cell!r} on {row.where(0)}, and no date settles the "
                    f"order of day, month and year. Say {hint(dayfirst=True)} or "
                    f"{hint(dayfirst=False)}."
                )
            self._orders, self._doubt = ("dmy",), None  # dates with dots have the day first

    def convert(self, batch: Batch, position: int) -> pa.Array:
        """Give the column's values in one batch."""
        if self.kind == "text":
            return self._text(batch, position)
        if self.kind == "numbers":
            text, values = self.numbers(batch, position)
        else:
            text = clean(batch.text(position), self._missing)
            is_date = self.kind == "dates"
            values = dates.parse(text, self._orders[0]) if is_date else _truths(text)
        if (row := first(pc.and_(text.is_valid(), values.is_null()))) is not None:
            cell = text[row].as_py()
            raise ProbregError(
                f"Column {self.name!r} holds {self.kind}, but has {cell!r} on {batch.where(row)}. "
                f"Correct it, or call it missing with {hint(na=cell)}."
            )
        return self._finish(values, text) if self.kind == "numbers" else values

    def numbers(self, batch: Batch, position: int) -> tuple[pa.Array, pa.Array]:
        """Give the cells that must be numbers, and their values: null where they are not."""
        text, options, grid = written(batch, position), self.options, batch.grid
        values = None if options.na else cast(text, pa.float64())
        if values is None:
            text = clean(text, self._missing)
        if not self._decimals.get(grid):
            self._decimals[grid] = numbers.decimal_mark(text, batch, self.name)
        if values is None or self._decimals[grid] == ",":
            values = numbers.parse(text, self._decimals[grid] or ".", options.thousands)
        stored = batch.extra(f"stored {position}")
        return text, values if stored is None else pc.coalesce(stored, values)

    def _kind(self, batch: Batch, position: int) -> str:
        raw = batch.text(position)
        if _are_compact_dates(raw.drop_null()):
            return "dates"
        if not self.options.na and raw.null_count < len(raw) and self.options.decimals != [","]:
            values = cast(raw, pa.float64())
            if values is not None and pc.is_finite(values).true_count:
                return "numbers"
        text = clean(raw, self._missing).drop_null()
        if not len(text):
            return ""
        typed = clean(written(batch, position), self._missing)
        labels = pc.starts_with(text, "(").true_count == len(text)  # (1), (2): not all negative
        if not labels and numbers.fitting(typed, self.options.decimals, self.options.thousands):
            return "numbers"
        if not _truths(text).null_count:
            return "truth values"
        sample = text[:50].to_pylist()
        dated = sum(any(dates.read(cell, order) for order in dates.ORDERS) for cell in sample)
        return "dates" if 2 * dated > len(sample) else "text"

    def _narrow(self, text: pa.Array, batch: Batch) -> None:
        readings = {order: dates.parse(text, order) for order in self._orders}
        fewest = min(values.null_count for values in readings.values())
        self._orders = tuple(order for order in readings if readings[order].null_count == fewest)
        self._doubt = self._doubt if len(self._orders) > 1 else None
        for order in self._orders[1:]:
            row = first(pc.not_equal(readings[self._orders[0]], readings[order]))
            if row is not None and not self._doubt:
                self._doubt = text[row].as_py(), batch[row : row + 1]

    def _finish(self, values: pa.Array, text: pa.Array) -> pa.Array:
        absent = pc.is_nan(values)
        if self.options.na:  # -999 also stands for -999.0
            codes = numbers.parse(pa.array(self.options.na), ".").drop_null()
            absent = pc.or_(absent, pc.is_in(values, codes))
        if absent.true_count:
            values = pc.if_else(absent, None, values)
        if self._whole:
            plain = values.drop_null().to_numpy()
            self._whole = bool((plain == np.trunc(plain)).all())
            if self._whole and np.abs(plain).max(initial=0) < 2**53:
                return values.cast(pa.int64())
            # Long ids would lose their last digits as floats.
            exact = cast(text, pa.int64()) if self._whole else None
            if exact is not None and exact.null_count == values.null_count:
                return exact
            self._whole = False
        return values

    def _text(self, batch: Batch, position: int) -> pa.Array:
        coded, na = batch.text(position).dictionary_encode(), self.options.na
        levels = clean(coded.dictionary, ())
        if na is None and (level := _coded_na(levels)) is not None:
            row = pc.index(coded.indices, level).as_py()
            raise ProbregError(
                f"Column {self.name!r} has 'NA' among other codes on {batch.where(row)}. Say "
                f"{hint(na='NA')} if it means missing, or {hint(na='')} if it is a level."
            )
        levels = clean(levels, MISSING if na is None else na)
        if pc.string_is_ascii(levels).false_count:
            levels = numbers.each(levels, tidy, pa.string())
        return levels.take(coded.indices)


def _are_compact_dates(text: pa.Array) -> bool:
    """Tell 20240131 and its like from numbers, of which hardly any would all be valid dates."""
    pattern = f"^{dates.COMPACT}$"
    return (
        all(pc.all(pc.match_substring_regex(part, pattern)).as_py() for part in (text[:1], text))
        and len(text.unique()) > 2
    )


def _truths(text: pa.Array) -> pa.Array:
    return pc.index_in(pc.ascii_lower(text), pa.array(["false", "true"])).cast(pa.bool_())


def _coded_na(text: pa.Array) -> int | None:
    """Find an NA that may be Namibia or North America: one among codes such as EU or APAC."""
    row = first(pc.equal(text, "NA"))
    if row is None:
        return None
    codes = pc.match_substring_regex(text.unique().drop_null(), "^[A-Z]{2,5}$")
    return row if codes.true_count > 1 and not codes.false_count else None
