"""Find the column names among a file's first rows, below any titles and above any units."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

from probreg.data.files.options import Options, hint
from probreg.errors import ProbregError, listing

MISSING = ("NA", "N/A", "n/a", "NaN", "nan", "NAN", "null", "NULL", "#N/A", "<NA>", "NaT", r"\N")
SPACE = " \t\r\n\0\xa0\u2007\u2009\u200b\u202f\u3000\ufeff"

_VALUE = re.compile(
    r"[-+−(]?[$€£]? ?[.,]?\d[-+−\d\s.,．'’/:()%$€£etz]*([ap]m)?|[-+]?inf(inity)?|true|false"
    r"|(\d\d?\.?[- ][a-z]{3,9}\.?|[a-z]{3,9}\.? \d\d?),?[- ]\d{2,4}( [\d:. apm]+)?",
    re.IGNORECASE,
)
_UNIT = re.compile(
    r"[(\[].*[)\]]|in .+|[-–%‰$€£¥]|°.?|\w{1,4}/\w{1,4}|[kmcµμn]?(g|m[23²³]?|l|s|mol|pa|wh?|hz|j|v)"
    r"|usd|eur|gbp|chf|jpy|(year|yr|month|week|day|hour|unit|lb|dollar|euro|point)s?"
    r"|h|min|sec|ft|in|mph|ppm|pcs|count|percent",
    re.IGNORECASE,
)


class NoRows(ProbregError):
    """A file with only a header. Among other files it is an empty part, and no fault."""


class Row(NamedTuple):
    """A row that is not blank: its first line and its stripped cells."""

    line: int
    cells: list[str]


class Layout(NamedTuple):
    """Where the data are."""

    names: list[str]  # by position; empty for a column that is left out
    header: int  # the header's line, or 0
    start: int  # the first line of data
    numeric: set[int]  # positions that hold numbers or dates


def is_value(cell: str) -> bool:
    """Tell whether a cell looks like a number, a date or a truth value."""
    return bool(_VALUE.fullmatch(cell))


def is_word(cell: str) -> bool:
    """Tell whether a cell holds text."""
    return bool(cell) and cell not in MISSING and not is_value(cell)


def tidy(name: str) -> str:
    """Strip a name and compose its accents."""
    return unicodedata.normalize("NFC", name.strip(SPACE))


def find(name: str, names: Collection[str]) -> str | None:
    """Match a name exactly, or else uniquely but for case, accent composition and spaces."""
    if name in names:
        return name
    for fold in tidy, lambda text: tidy(" ".join(text.casefold().removeprefix("# ").split())):
        matches = [known for known in names if fold(known) == fold(name)]
        if len(matches) == 1:
            return matches[0]
    return None


def positions(names: Sequence[str], origin: object) -> dict[str, int]:
    """Give each name's position, refusing a name that occurs twice."""
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ProbregError(f"{origin} has more than one column named {listing(twice)}. Rename one.")
    return {name: position for position, name in enumerate(names) if name}


def shape(rows: Sequence[Row]) -> tuple[set[int], set[int]]:
    """Give the positions that are in use, and the numeric ones, judged well below any titles."""
    body = rows[len(rows) // 2 :]
    body = body[:: 1 + len(body) // 25]
    filled = Counter(i for row in body for i, cell in enumerate(row.cells) if cell)
    values = Counter(i for row in body for i, cell in enumerate(row.cells) if is_value(cell))
    absent = Counter(i for row in body for i, cell in enumerate(row.cells) if cell in MISSING)
    used = {i for i, count in filled.items() if 2 * count >= max(filled.values())}
    return used, {i for i, count in values.items() if 2 * count >= filled[i] - absent[i]}


def layout(rows: Sequence[Row], options: Options, origin: object) -> Layout:
    """Place the header and the data, given the first rows of a file."""
    if not rows:
        raise ProbregError(f"{origin} is empty. Export it again.")
    used, numeric = shape(rows)
    if options.names and not options.header:
        names, line, below = [tidy(name) for name in options.names], 0, rows
    else:
        at = _header(rows, used, numeric, options, origin)
        line, below = rows[at].line, rows[at + 1 :]
        names = [tidy(name) for name in options.names or _names(rows, at, used)]
        if below and _is_units(below[0], numeric):
            below = below[1:]
    if not below:
        raise NoRows(f"{origin} has a header but no rows of data. Export it again.")
    if options.start and options.start <= line:
        raise ProbregError(f"start={options.start} is not below the header of {origin}.")
    return Layout(names, line, options.start or below[0].line, numeric)


def _header(
    rows: Sequence[Row], used: set[int], numeric: set[int], options: Options, origin: object
) -> int:
    if options.header:
        for at, row in enumerate(rows):
            if row.line == options.header:
                return at
        raise ProbregError(f"{origin} has no names on line {options.header}. Correct header=.")

    # A header has words where the data have numbers, and a title leaves most columns empty.
    needed = used - {min(used)} or used  # row names have no heading
    scores: dict[int, tuple[bool, int, int]] = {}
    for at, (line, cells) in enumerate(rows):
        filled = {i for i, cell in enumerate(cells) if cell}
        words = sum(is_word(cells[i]) for i in filled & numeric)
        values = sum(is_value(cells[i]) for i in filled & numeric)
        wide = 2 * len(filled & needed) > len(needed) or len(filled) >= max(2, len(used) - 1)
        if options.start and line >= options.start:
            break
        if (wide and not numeric) or (wide and not scores and _is_years(cells)):
            return at
        if values and not words and filled >= used:
            break  # a full row of data, which no line of metadata is
        if scores and (values >= words or _is_units(rows[at], numeric) or _recurs(rows, at)):
            continue
        if words and (wide or (at == 0 and len(filled) > 1)):
            plain = len({cells[i] for i in filled}) == len(filled) and cells[0][:2] != "# "
            scores[at] = (wide, words, len(filled & used) + plain)
    if not scores:
        raise ProbregError(
            f"No column names were found in {origin}, which starts with {listing(rows[0].cells)}. "
            f"Give their line with {hint(header=rows[0].line)}, supply them with "
            f'names=["y", "x"] (--names y --names x), or check {hint(sep=";")}.'
        )
    *rivals, best = (at for at, score in scores.items() if score == max(scores.values()))
    if rivals and rows[rivals[-1]].line + 1 == rows[best].line:
        upper, lower = rows[rivals[-1]], rows[best]
        raise ProbregError(
            f"Two lines of {origin} could be its header: {listing(upper.cells, 3)} and "
            f"{listing(lower.cells, 3)}. Use {hint(header=lower.line)} for the second, or "
            f"{hint(header=upper.line)} with {hint(start=lower.line + 1)} for the first."
        )
    return best


def _names(rows: Sequence[Row], at: int, used: set[int]) -> list[str]:
    names = list(rows[at].cells)
    above = rows[at - 1].cells if at and rows[at - 1].line + 1 == rows[at].line else []
    for i in used & set(range(len(names))):
        if not names[i] and i < len(above) and sum(map(bool, above)) > 1:
            names[i] = above[i]  # a heading that spans both rows of a two-row header
        if not names[i] and i != min(used) and any(names[i:]):
            names[i] = f"Unnamed: {i}"
    return names


def _is_units(row: Row, numeric: set[int]) -> bool:
    cells = [cell for cell in row.cells if cell]
    units = {i for i, cell in enumerate(row.cells) if _UNIT.fullmatch(cell) and is_word(cell)}
    return bool(units & numeric) and 2 * len(units) >= len(cells) and not any(map(is_value, cells))


def _is_years(cells: list[str]) -> bool:
    """Recognise a header such as country, 2019, 2020."""
    years = [cell for cell in cells if is_value(cell)]
    return (
        len(years) > 1
        and all(re.fullmatch(r"(19|20)\d\d", year) for year in years)
        and len({int(b) - int(a) for a, b in pairwise(years)}) == 1
        and not is_value(cells[0])
    )


def _recurs(rows: Sequence[Row], at: int) -> bool:
    """Tell whether a word of this row comes again in its column, as levels do and names do not."""
    return any(
        cell == other and is_word(cell)
        for row in rows[at + 1 : at + 50]
        for cell, other in zip(rows[at].cells, row.cells, strict=False)
    )
