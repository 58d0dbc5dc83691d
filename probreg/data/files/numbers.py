"""Read numbers as people write them: 1,234.5, 1.234,5, 1 234,5, (12) and 12-."""

import re
import unicodedata
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from probreg.data.files.batch import Batch, first
from probreg.data.files.header import MISSING, SPACE
from probreg.data.files.options import hint
from probreg.errors import ProbregError

_SPACES, _APOSTROPHES = " \xa0\u2009\u202f", "'’"
_POINTED = re.compile(r"-?(0\.\d+|\d+\.(\d\d?|\d{4,}))")


def cast(text: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Convert with PyArrow's own parser, if it takes every value."""
    try:
        text[:16].cast(kind)  # failing is slow, so fail early
        return text.cast(kind)
    except pa.ArrowInvalid:
        return None


def each(text: pa.Array, function: Callable[[str], object], kind: pa.DataType) -> pa.Array:
    """Apply a Python function, once for each distinct value."""
    coded = text.dictionary_encode()
    return pa.array(map(function, coded.dictionary.to_pylist()), kind).take(coded.indices)


def clean(text: pa.Array, missing: tuple[str, ...] = MISSING) -> pa.Array:
    """Strip cells, and turn markers of missing values into nulls."""
    text = pc.utf8_trim(text, SPACE)
    absent = pc.is_in(text, pa.array(["", *missing]))
    return pc.if_else(absent, None, text) if absent.true_count else text


def parse(text: pa.Array, decimal: str, thousands: str | None = None) -> pa.Array:
    """Read clean cells under one decimal mark. Those that are not numbers become null."""
    if decimal == "." or not pc.match_substring(text, ".").true_count:
        pointed = text if decimal == "." else pc.replace_substring(text, ",", ".")
        if (values := cast(pointed, pa.float64())) is not None:
            return values
    if pc.match_substring_regex(text, "[(−–０-９]|-$").true_count:
        text = each(text, _plain, pa.string())
    other = "," if decimal == "." else "."
    marks = {None: other + _SPACES + _APOSTROPHES, " ": _SPACES, "'": _APOSTROPHES}
    group, point = f"[{marks.get(thousands, thousands)}]", re.escape(decimal)
    # Groups are of three digits, or of two and then three in India.
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}})"
    pattern = rf"(?i)^[-+]?(({whole}({point}\d*)?|{point}\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
    text = pc.if_else(pc.match_substring_regex(text, pattern), text, None)
    text = pc.replace_substring(pc.replace_substring_regex(text, group, ""), decimal, ".")
    return text.cast(pa.float64())


def _plain(cell: str) -> str:
    # Full-width characters only: normalising the whole cell would turn 10² into 102.
    cell = re.sub("[＋-９]+", lambda wide: unicodedata.normalize("NFKC", wide[0]), cell)
    return re.sub(r"^\((.+)\)$|^(.+)-$|^[−–](.+)", r"-\1\2\3", cell).replace("−", "-")


def fitting(text: pa.Array, marks: list[str], thousands: str | None = None) -> list[str]:
    """Give the decimal marks under which every clean cell is a number."""
    return [
        mark
        for mark in marks
        if all(parse(x, mark, thousands).null_count == x.null_count for x in (text[:16], text))
    ]


def written(batch: Batch, position: int) -> pa.Array:
    """Give a column's cells, but for those that a workbook stores as numbers."""
    text, stored = batch.text(position), batch.extra(f"stored {position}")
    return text if stored is None else pc.if_else(stored.is_valid(), None, text)


def decimal_mark(text: pa.Array, batch: Batch, name: str) -> str | None:
    """Settle a column's decimal mark from its own cells, or else from the rest of the file."""
    options, sep = batch.grid.options, batch.grid.sep
    if len(options.decimals) == 1:
        return options.decimals[0]
    if any(cell and _POINTED.fullmatch(cell) for cell in text[:16].to_pylist()):
        return "."  # the usual case, settled cheaply
    comma, point = (first(pc.match_substring(text, mark)) for mark in ",.")
    row = point if comma is None else comma
    if row is None:
        return None
    own = fitting(text, [".", ","], options.thousands)
    if not own:  # the caller reports the cell that does not fit
        return min(".,", key=lambda mark: parse(text, mark).null_count)
    if own == ["."] or (own == [","] and sep != ","):
        return own[0]
    seen = _marks_in_use(batch)
    if seen == {"."} or (seen == {","} and (comma is not None or sep == ";")):
        return seen.pop()
    if comma is None and not seen and sep != ";" and (sep == "," or not _looks_grouped(text)):
        return "."
    raise ProbregError(
        f"Column {name!r} has {text[row].as_py()!r} on {batch.where(row)}, and the file does not "
        f"settle which mark is the decimal one. Say {hint(decimal='.')} or {hint(decimal=',')}."
    )


def _marks_in_use(batch: Batch) -> set[str]:
    """Give the decimal marks that some column of the file proves."""
    sample = batch[:2000]
    fits = (fitting(clean(written(sample, i)), [".", ","]) for i in range(batch.grid.width))
    return {marks[0] for marks in fits if len(marks) == 1}


def _looks_grouped(text: pa.Array) -> bool:
    """Whoever writes 950 without decimals does not mean 12.5 by 12.500."""
    return all(pc.match_substring_regex(text, x).true_count for x in (r"^-?\d\d+$", r"\.\d\d0$"))
