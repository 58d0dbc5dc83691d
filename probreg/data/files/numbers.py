"""Read numbers as people write them: 1,234.5, 1.234,5, 1 234,5, (12) and 12-."""

import re
import unicodedata

import pyarrow as pa
import pyarrow.compute as pc

from probreg.data.files.cells import MISSING, Cells, cast, clean, each

_SPACES = " \xa0\u2009\u202f"
_APOSTROPHES = "'’"
_POINTED = re.compile(r"-?(0\.\d+|\d+\.(\d\d?|\d{4,}))")  # a point that cannot group thousands
_JUDGED_ROWS = 2000


def parse(text: pa.Array, decimal: str, thousands: str | None = None) -> pa.Array:
    """Read clean cells under one decimal mark. Those that are not numbers become null."""
    if decimal == "." or not pc.match_substring(text, ".").true_count:
        pointed = text if decimal == "." else pc.replace_substring(text, ",", ".")
        if (values := cast(pointed, pa.float64())) is not None:
            return values
    if pc.match_substring_regex(text, "[(−–０-９]|-$").true_count:
        text = each(text, _plain)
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


def written(cells: Cells, position: int) -> pa.Array:
    """Give a column's clean cells, but for those that a workbook stores as numbers."""
    text = clean(cells.column(position), (*MISSING, *(cells.file.options.na or ())))
    return pc.if_else(cells.column(f"stored {position}").is_valid(), None, text)


def read(cells: Cells, position: int, decimal: str) -> pa.Array:
    """Give a column's numbers, with null for its other cells."""
    options = cells.file.options
    values = cast(cells.column(position), pa.float64()) if decimal == "." else None
    if values is None:
        values = parse(written(cells, position), decimal, options.thousands)
        values = pc.coalesce(values, cells.column(f"stored {position}"))
    absent = pc.is_nan(values)
    if options.na:  # -999 also stands for -999.0
        codes = parse(pa.array(options.na), ".").drop_null()
        absent = pc.or_(absent, pc.is_in(values, codes))
    return pc.if_else(absent, None, values) if absent.true_count else values


def decimal_marks(cells: Cells, position: int) -> list[str]:
    """Give the decimal marks that a column may have, by its own cells or else by the others."""
    options = cells.file.options
    sep = cells.file.sep
    if options.decimal or options.thousands in (".", ","):
        return [options.decimal or ("." if options.thousands == "," else ",")]
    top = written(cells[:16], position).drop_null().to_pylist()
    if any(map(_POINTED.fullmatch, top)):
        return ["."]  # the usual case, settled cheaply
    if cast(cells.column(position), pa.int64()) is not None:
        return []
    text = written(cells, position)
    has_comma, has_point = (pc.match_substring(text, mark).true_count for mark in ",.")
    if not has_comma and not has_point:
        return []
    own = _fitting(text[:_JUDGED_ROWS], options.thousands)
    own = own if len(own) == 1 else _fitting(text, options.thousands)
    if own == ["."] or (own == [","] and sep != ","):
        return own
    numeric = cells.file.numeric.intersection(cells.positions)
    fits = (_fitting(written(cells[:_JUDGED_ROWS], other)) for other in numeric)
    proven = {marks[0] for marks in fits if len(marks) == 1}
    if proven == {"."} or (proven == {","} and (has_comma or sep == ";")):
        return list(proven)
    if not has_comma and not proven and sep != ";" and (sep == "," or not _looks_grouped(text)):
        return ["."]
    return [".", ","]


def _fitting(text: pa.Array, thousands: str | None = None) -> list[str]:
    """Give the decimal marks under which the most cells are numbers."""
    failures = {mark: parse(text, mark, thousands).null_count for mark in ".,"}
    return [mark for mark, count in failures.items() if count == min(failures.values())]


def _looks_grouped(text: pa.Array) -> bool:
    """Whoever writes 950 without decimals does not mean 12.5 by 12.500."""
    return all(pc.match_substring_regex(text, x).true_count for x in (r"^-?\d\d+$", r"\.\d\d0$"))
