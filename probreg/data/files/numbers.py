"""Read numbers as people write them: 1,234.5, 1.234,5, 1 234,5, (12) and 12-."""

import re
import unicodedata
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from probreg.data.files.cells import CellBatch, cast, each
from probreg.errors import ProbregError
from probreg.spelling import hint

_SPACES = " \xa0\u2009\u202f"
_APOSTROPHES = "'’"
_POINTED = r"^-?(0\.\d+|\d+\.(\d\d?|\d{4,}))$"  # a point that cannot group thousands
_JUDGED_ROWS = 2000
_EXACT = 2**53  # floats hold every whole number below this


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


def read(cells: CellBatch, position: int, is_used: bool = True) -> pa.Array:
    """Give a column's numbers, with null for its other cells. Whole ones are integers."""
    file = cells.file
    marks = [] if position in file.decimals else _marks(cells, position)
    if len(marks) == 1:
        file.decimals[position] = marks[0]
    elif marks and is_used:
        row = cells.first(pc.match_substring_regex(cells.present(position), "[.,]"))
        raise ProbregError(
            f"Column {file.names[position]!r} has {row.filled[position]!r} on {row}. "
            f"Say which is the decimal mark: {hint(decimal='.')} or {hint(decimal=',')}."
        )
    decimal = file.decimals.get(position, ".")
    values = cast(cells.column(position), pa.float64()) if decimal == "." else None
    if values is None:
        values = parse(cells.present(position), decimal, file.options.thousands)
    values = without_missing(values, file.options.na)
    whole = cast(values, pa.int64())
    if whole is not None and (pc.max(pc.abs(values)).as_py() or 0) >= _EXACT:
        whole = cast(pc.if_else(values.is_valid(), cells.present(position), None), pa.int64())
    return values if whole is None else whole


def without_missing(values: pa.Array, na: Sequence[str] | None = None) -> pa.Array:
    """Turn NaN into null, and the numbers in `na`, where -999 also stands for -999.0."""
    absent = pc.is_nan(values)
    if na:
        absent = pc.or_(absent, pc.is_in(values, parse(pa.array(na), ".").drop_null()))
    return pc.if_else(absent, None, values) if absent.true_count else values


def _marks(cells: CellBatch, position: int) -> list[str]:
    """Give the decimal marks that a column may have, by its own cells or else by the others."""
    options, sep = cells.file.options, cells.file.sep
    if options.decimal:
        return [options.decimal]
    if pc.match_substring_regex(cells[:16].present(position), _POINTED).true_count:
        return ["."]  # the usual case, settled cheaply
    if cast(cells.column(position), pa.int64()) is not None:
        return []
    text = cells.present(position)
    has_comma, has_point = (pc.match_substring(text, mark).true_count for mark in ",.")
    if not has_comma and not has_point:
        return []
    best = _best_marks(text[:_JUDGED_ROWS], options.thousands)
    best = best if len(best) == 1 else _best_marks(text, options.thousands)
    if best == ["."] or (best == [","] and sep != ","):
        return best
    others = (_best_marks(cells[:_JUDGED_ROWS].present(other)) for other in cells.file.numeric)
    proven = {marks[0] for marks in others if len(marks) == 1}
    if proven == {"."} or (proven == {","} and (has_comma or sep == ";")):
        return list(proven)
    # Whoever writes 950 without decimals does not mean 12.5 by 12.500.
    grouped = all(pc.match_substring_regex(text, x).true_count for x in (r"^-?\d\d+$", r"\.\d\d0$"))
    is_doubtful = has_comma or proven or sep == ";" or (grouped and sep != ",")
    return [".", ","] if is_doubtful else ["."]


def _best_marks(text: pa.Array, thousands: str | None = None) -> list[str]:
    """Give the decimal marks under which the most cells are numbers."""
    failures = {mark: parse(text, mark, thousands).null_count for mark in ".,"}
    return [mark for mark, count in failures.items() if count == min(failures.values())]
