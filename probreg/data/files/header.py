"""Find the column names among a file's first rows, below any titles and above any units."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import dropwhile, pairwise
from typing import NamedTuple

from probreg.data.files.cells import File, is_value, is_word, tidy
from probreg.errors import ProbregError, listing
from probreg.spelling import hint, option

SAMPLE_ROWS = 500
_JUDGED_ROWS = 25  # enough to tell which columns hold numbers
_TABLE_ROWS = 5  # so many in a run, with several numbers each, are a table and not metadata
_UNIT = re.compile(
    r"[(\[].*[)\]]|in .+|[-–%‰$€£¥]|°.?|\w{1,4}/\w{1,4}|[kmcµμn]?(g|m[23²³]?|l|s|mol|pa|wh?|hz|j|v)"
    r"|usd|eur|gbp|chf|jpy|(year|yr|month|week|day|hour|unit|lb|dollar|euro|point)s?"
    r"|h|min|sec|ft|in|mph|ppm|pcs|count|percent",
    re.IGNORECASE,
)


class TextRow(NamedTuple):
    """A row that is not blank, with its stripped cells."""

    number: int  # counting blank rows too, so that neighbours differ by one
    line: int  # in the file, where a quoted cell may span several
    cells: list[str]

    def having(self, test: Callable[[str], object] = bool) -> set[int]:
        """Give the positions whose cells pass a test: by default, those that are filled."""
        return {position for position, cell in enumerate(self.cells) if test(cell)}

    @property
    def is_comment(self) -> bool:
        """Whether it starts with #, other than in a name such as #id or in Excel's #N/A."""
        return self.cells[0].startswith("#") and not re.match(r"#\w+$|#N/A", self.cells[0])


class Shape:
    """What the data are like, judged by the later rows, which lie well below any titles."""

    def __init__(self, rows: list[TextRow]) -> None:
        body: list[TextRow] = []  # with numbers, and above any second table
        for row in rows:
            if not row.is_comment and any(map(is_value, row.cells)):
                body.append(row)
            elif sum(len(r.having(is_value)) > 1 for r in body[-_TABLE_ROWS:]) == _TABLE_ROWS:
                break
        body = body or rows
        stride = 1 + len(body) // (2 * _JUDGED_ROWS)
        body = body[len(body) // 2 :: stride]
        filled = Counter(i for row in body for i in row.having())
        values = Counter(i for row in body for i in row.having(is_value))
        words = Counter(i for row in body for i in row.having(is_word))
        # Columns, by position: those that are mostly filled, and those that mostly hold values.
        self.used = {i for i, count in filled.items() if 2 * count >= max(filled.values())}
        self.numeric = {i for i, count in values.items() if count >= words[i]}
        self.width = max(len(row.cells) for row in body)
        self.words = {(i, row.cells[i]) for row in body for i in row.having(is_word)}

    def spans_table(self, row: TextRow) -> bool:
        """Tell a row from a title, which leaves most columns empty, and from prose."""
        filled = row.having()
        if row.is_comment:
            is_prose = "," in "".join(row.cells) or row.having(is_value)
            return filled == self.used and not is_prose
        needed = self.used - {min(self.used)} or self.used  # row names have no heading
        return 2 * len(filled & needed) > len(needed) or len(filled) >= max(2, len(self.used) - 1)

    def is_named_by(self, row: TextRow, needed: set[int]) -> bool:
        """Tell a header from the upper row of one, which has gaps or repeats itself."""
        are_distinct = len(set(row.cells) - {""}) == len(row.having())
        return are_distinct and needed <= row.having() and max(row.having()) < self.width

    def is_data(self, row: TextRow) -> bool:
        is_full = row.having() >= self.used or len(row.having(is_value)) > 1  # unlike metadata
        return is_full and not row.having(is_word) & self.numeric

    def is_units(self, row: TextRow) -> bool:
        units = row.having(_UNIT.fullmatch)
        is_mixed = units != row.having()  # then a dash may as well mark a missing value
        units -= row.having(lambda cell: cell == "-" and is_mixed)
        are_most = 2 * len(units) >= len(row.having())
        return are_most and bool(units & self.numeric) and not row.having(is_value)


def lay_out(file: File, rows: list[TextRow]) -> None:
    """Fill in a file's names and the place of its data, given its first rows."""
    options = file.options
    if not rows:
        raise ProbregError(f"{file.origin} is empty. Export it again.")
    top = options.start or options.header
    shape = Shape([row for row in rows if top and row.line >= top][:_JUDGED_ROWS] or rows)
    names = options.names
    if names and not options.header:
        below = list(dropwhile(lambda row: row.is_comment, rows))
    else:
        index = rows.index(_header(file, rows, shape))
        file.header = rows[index].line
        names = names or _names(rows[: index + 1], shape)
        below = [*dropwhile(shape.is_units, rows[index + 1 : index + 2]), *rows[index + 2 :]]
    file.names = list(map(tidy, names))
    file.numeric = {position for position in shape.numeric if position < len(names)}
    file.start = options.start or (below[0].line if below else rows[-1].line + 1)


def _header(file: File, rows: list[TextRow], shape: Shape) -> TextRow:
    if line := file.options.header:
        if given := [row for row in rows if row.line == line]:
            return given[0]
        raise ProbregError(f"{file.origin} has no names on line {line}. Check {option('header')}.")
    headings = _headings(rows, shape, file.options.start)
    if not headings:
        row = next((row for row in rows if not row.is_comment), rows[0])
        raise ProbregError(
            f"No column names were found above the data of {file.origin}. Supply one for each "
            f"column, as in {hint(names=['y', 'x'])}. If they are {listing(row.cells, 3)}, say "
            f"{hint(header=row.line)}. Otherwise check {option('sep')} and {option('encoding')}."
        )
    headings = [row for row in headings if not row.is_comment] or headings
    complete = [row for row in headings if shape.is_named_by(row, shape.numeric)]
    best = (complete or headings)[-1]
    # Headings on consecutive rows are the rows of one header.
    at = headings.index(best)
    stack = [row for index, row in enumerate(headings) if row.number - best.number == index - at]
    needed = shape.numeric | (shape.used & best.having())
    below = [row.line for row in rows if row.line > stack[-1].line]
    if below and (best != stack[-1] or any(shape.is_named_by(row, needed) for row in stack[:-1])):
        choices = (f"{hint(header=r.line, start=below[0])} for {r.cells[:3]}" for r in stack)
        raise ProbregError(f"{file.origin} has several headers. Say {'; or '.join(choices)}.")
    return best


def _headings(rows: list[TextRow], shape: Shape, start: int | None) -> list[TextRow]:
    """Give the rows above the data that have words where the data have numbers."""
    rows = list(filter(shape.spans_table, rows)) or rows
    if not shape.numeric:
        return rows[:1]
    headings: list[TextRow] = []
    for row, after in zip(rows, rows[1:] or rows, strict=False):
        follows_heading = bool(headings) and headings[-1].number + 1 == row.number
        heading_width = len(headings[-1].having()) if headings else 0
        has_full_heading = len(shape.used) <= heading_width <= shape.width
        is_years = _years(row) > (2 if has_full_heading else 1)
        # Metadata, and the upper row of a header, can look like one row of data.
        is_below_header = has_full_heading and follows_heading
        is_data = shape.is_data(row) and (is_below_header or shape.is_data(after))
        if row.line == start or (is_data and not is_years):
            break
        words = len(row.having(is_word) & shape.numeric)
        # The first heading may be mostly numbers, as is id, 1, 2, total.
        is_heading = words > (len(row.having(is_value) & shape.numeric) if headings else 0)
        repeats_data = headings and not shape.words.isdisjoint(enumerate(row.cells))
        is_units = follows_heading and shape.is_units(row)
        if (is_years or is_heading) and not repeats_data and not is_units:
            headings.append(row)
    return headings


def _years(row: TextRow) -> int:
    """Count the years of a header such as country, 2019, 2020."""
    years = [int(cell) for cell in row.cells[1:] if re.fullmatch(r"(19|20)\d\d", cell)]
    steps = {later - year for year, later in pairwise(years)}
    are_regular = len(steps) == 1 and steps != {0}
    return len(years) if are_regular and len(years) == len(row.having(is_value)) else 0


def _names(rows: list[TextRow], shape: Shape) -> list[str]:
    """Give the names in the last of these rows."""
    names = list(rows[-1].cells)
    has_upper_row = len(rows) > 1 and rows[-2].number + 1 == rows[-1].number
    above = rows[-2].cells if has_upper_row and len(rows[-2].having()) > 1 else []
    for i in shape.used & set(range(len(names))):
        if not names[i] and i < len(above):
            names[i] = above[i]  # a heading that spans both rows of a two-row header
        if not names[i] and i != min(shape.used) and any(names[i:]):
            names[i] = f"Unnamed: {i}"
    return names
