"""Find the rows that hold the sums of other rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from probreg.data.files import footer, numbers
from probreg.data.files.cells import Cells, File, first
from probreg.data.files.options import hint
from probreg.data.totals import TOTAL_WORDS
from probreg.errors import ProbregError, warn
from probreg.numerics.arrays import Array

_LABEL = rf"(?i)^[\s*(]*{TOTAL_WORDS}($|[\s:*.,()])|^.{{1,40}}[\s(]{TOTAL_WORDS}[\s:*)]*$"
_LOWER_CASE = ord("a") - ord("A")
_SLACK = 0.005  # the share of a sum that rounding its cells may change
_PRECISE = 1000  # times its last digit: chance does not explain a match of a larger number


@dataclass(frozen=True)
class Tally:
    """What a row of totals would say about each column of some rows."""

    total: Array
    largest: Array
    count: Array

    @np.errstate(all="ignore")
    def plus(self, columns: Iterable[pa.Array], rows: Array | slice) -> "Tally":
        chosen = (c[rows] if isinstance(rows, slice) else c.filter(rows) for c in columns)
        values = [np.asarray(column.drop_null(), float) for column in chosen]
        total = self.total + [column.sum() for column in values]
        largest = np.maximum(self.largest, [abs(column).max(initial=0) for column in values])
        return Tally(total, largest, self.count + list(map(len, values)))

    @np.errstate(all="ignore")
    def is_sum(self, row: Array, share: float = 1) -> Array:
        """Tell which values are that share of their column's sum, allowing for rounded cells."""
        rounding = np.minimum(_step(row) * (1 + self.count**0.5) / 2, _SLACK * abs(row))
        is_close = abs(row - share * self.total) <= rounding + 1e-6 * abs(row)
        return is_close & (row != 0) & (self.count > 1)

    def adds_up_to(self, row: Array, share: float = 1) -> bool:
        """Tell whether a row holds the sums beyond chance: in most columns, or precisely in one."""
        matches = self.is_sum(row, share)
        is_precise = abs(row) > _PRECISE * _step(row)
        return bool(2 * matches.sum() > np.count_nonzero(row) or (matches & is_precise).any())


NO_ROWS = Tally(np.zeros(1), np.zeros(1), np.zeros(1))


def labelled(cells: Cells, positions: Iterable[int]) -> Array:
    """Tell which rows say Total, or the like, in one of these columns."""
    found = np.zeros(len(cells), bool)
    for column in map(cells.column, positions):
        if column.type == pa.string():
            # Every such word has a letter beyond n, which numbers, NA and nan lack.
            codes = np.frombuffer(column.buffers()[2] or b"", np.uint8)
            if codes.max(initial=0) <= ord("9") or (codes | _LOWER_CASE).max() <= ord("n"):
                continue
        if pa.types.is_dictionary(column.type) or column.type in (pa.string(), pa.large_string()):
            levels = (coded := column.dictionary_encode()).dictionary.cast(pa.string())
            is_label = pc.match_substring_regex(levels, _LABEL).take(coded.indices)
            found |= is_label.fill_null(False).to_numpy(zero_copy_only=False)
    return found


def examine(file: File) -> pa.Array:
    """Give the lines to leave out. All numbers count, so that every pass has the same rows."""
    marked = others = above = body = NO_ROWS
    positions: list[int] = []
    lines: list[int] = []
    top = None
    for cells in footer.above_notes(file, file.numeric):
        # A column that says Total throughout sets no row apart.
        positions = positions or [p for p in cells.positions if not labelled(cells, [p]).all()]
        ending = footer.summaries(cells)
        in_body = np.arange(len(cells)) < len(cells) - len(ending)
        is_marked = labelled(cells, positions)
        values = _values(cells)
        if top is None and (row := first(pa.array(is_marked & in_body))) is not None:
            top = cells[row : row + 1]
            above = body.plus(values, slice(row))
        marked = marked.plus(values, is_marked)
        others = others.plus(values, in_body & ~is_marked)
        body = body.plus(values, in_body)
        if file.options.skip_totals:
            lines += cells.column("line").filter(is_marked).to_pylist()

    rows = [ending[row : row + 1] for row in range(len(ending))]
    if top and body.adds_up_to(_row(top), share=0.5):  # the body holds the sum twice
        rows.insert(0, top)
    elif top and (_are_subtotals(marked, others) or above.adds_up_to(_row(top))):
        if not file.options.skip_totals:
            raise _doubtful(top, 0, hint(skip_totals=True))
        return pa.array(lines + ending.column("line").to_pylist())
    elif rows and not file.options.skip_totals and not any(_summarises(r, body) for r in rows):
        raise _doubtful(ending, 0, f"{hint(skip_totals=True)} or {footer.skipping(ending, 0)}")
    if rows and not file.options.skip_totals:
        advice = f"If that row is data, say {hint(keep_totals=True)}."
        warn(f"The totals on {rows[0].describe(0)} were left out. {advice}")
    return pa.array([row.line(0) for row in rows], pa.int64())


def check_last_row(cells: Cells, columns: list[pa.Array], above: Tally) -> None:
    """Refuse an unlabelled last row that holds the sums of the columns in use."""
    row = NO_ROWS.plus(columns, slice(-1, None)).total
    is_outside = abs(row) > above.largest
    is_telling = (abs(row) > 2 * above.largest) | (is_outside & (abs(row) > _PRECISE * _step(row)))
    sums = above.is_sum(row) | above.is_sum(row, share=0.5)  # subtotals double the sum
    if 2 * sums.sum() >= np.count_nonzero(row) and (sums & is_telling).any():
        raise _doubtful(cells, -1, footer.skipping(cells, -1))


def _doubtful(cells: Cells, row: int, leaving_out: str) -> ProbregError:
    return ProbregError(
        f"The row on {cells.describe(row)} looks like totals or subtotals, by its label or its "
        f"sums. Leave such rows out with {leaving_out}, or keep them with {hint(keep_totals=True)}."
    )


@np.errstate(all="ignore")
def _are_subtotals(marked: Tally, others: Tally) -> bool:
    """Tell rows that count the others again from those of a level, such as the firm Total."""
    ratio = marked.total / others.total
    tiers = np.clip(np.round(ratio), 1, 3)
    are_larger = (tiers * others.count >= 1.5 * marked.count) & (marked.largest != others.largest)
    repeat = (abs(ratio - tiers) < _SLACK) & are_larger & (others.count > 1)
    outweigh = (marked.largest >= others.total) & (others.total > 2 * others.largest)
    return bool((repeat | outweigh).any())


@np.errstate(all="ignore")
def _summarises(cells: Cells, body: Tally) -> bool:
    row = _row(cells)
    is_mean = abs(row - body.total / body.count) <= _step(row) / 2 + 1e-9 * abs(row)
    is_mean &= (row != 0) & (abs(row) != body.largest)  # a constant column says nothing
    return bool(not row.any() or (is_mean | body.is_sum(row)).any())


def _values(cells: Cells) -> list[pa.Array]:
    numeric = sorted(cells.file.numeric.intersection(cells.positions))
    if cells.file.is_typed:
        return list(map(cells.column, numeric))
    marks = {i: numbers.decimal_marks(cells, i) or ["."] for i in numeric}
    return [numbers.read(cells, i, marks[i][0]) for i in marks]


def _row(cells: Cells) -> Array:
    return NO_ROWS.plus(_values(cells), slice(1)).total


def _step(row: Array) -> Array:
    """Give the place of each number's last digit."""
    exponents = [
        Decimal(str(value)).normalize().as_tuple().exponent for value in np.nan_to_num(row)
    ]
    return 10.0 ** np.minimum(np.array(exponents), 0)
