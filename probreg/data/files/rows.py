"""Tell the rows of data from blank rows, from notes under them, and from totals."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from probreg.data.files import numbers
from probreg.data.files.cells import CellBatch, File, is_number, is_text, is_value, is_word
from probreg.data.totals import TOTAL_WORDS
from probreg.errors import ProbregError, counted, warn
from probreg.numerics.arrays import Array
from probreg.spelling import hint, option

_FOOTER = 20  # rows at the end that may be summaries or notes
_NOTE = re.compile(r"[#*`©(]|.*: |(sources?|notes?|end)\b", re.IGNORECASE)
_TOTAL = rf"(?i)^[\s*(]*{TOTAL_WORDS}($|[\s:*.,()])|^.{{1,40}}[\s(]{TOTAL_WORDS}[\s:*)]*$"
_SUMMARY = rf"{TOTAL_WORDS}\b.*|mean|average|avg|median|overall|mittelwert|moyenne|평균|平均"
_STATISTIC = r"min|max|minimum|maximum|sd|se|stdev|std(\W*dev)?|var|count|n"
_LOWER_CASE = ord("a") - ord("A")
_ROUNDING = 0.005  # the share of a sum that rounding its cells may change
_FAR_ABOVE = 1.5  # times the largest other value: a firm named Total seldom stands so far out
_PRECISE = 1000  # times its last digit: chance does not explain a match of a larger number


@dataclass(frozen=True)
class ColumnSums:
    """What a row of totals would say about each column of some rows."""

    total: Array
    largest: Array
    count: Array

    def plus(self, columns: Iterable[pa.Array]) -> "ColumnSums":
        values = [np.asarray(column.drop_null(), float) for column in columns]
        total = self.total + [column.sum() for column in values]
        largest = np.maximum(self.largest, [abs(column).max(initial=0) for column in values])
        return ColumnSums(total, largest, self.count + list(map(len, values)))

    def is_sum(self, row: Array) -> Array:
        """Tell which values are their column's sum, allowing for rounded cells."""
        rounding = np.minimum(_last_digit(row) * (1 + self.count**0.5) / 2, _ROUNDING * abs(row))
        return (abs(row - self.total) <= rounding + 1e-6 * abs(row)) & (row != 0) & (self.count > 1)

    def adds_up_to(self, row: Array) -> bool:
        """Tell whether a row holds the sums beyond chance: in most columns, or precisely in one."""
        sums = self.is_sum(row)
        return bool(2 * sums.sum() > np.count_nonzero(row) or (sums & _is_precise(row)).any())

    def is_mean(self, row: Array) -> Array:
        is_close = abs(row - self.total / self.count) <= _last_digit(row) / 2 + 1e-9 * abs(row)
        return is_close & (row != 0) & (abs(row) != self.largest)  # a constant column says nothing


NO_ROWS = ColumnSums(np.zeros(1), np.zeros(1), np.zeros(1))


def data(files: Iterable[File], names: Collection[str]) -> Iterator[CellBatch]:
    """Give the rows of data. At the first row that says Total, examine the whole file."""
    for file in files:
        for cells, is_marked, ending in _marked(file, set(map(file.position, names))):
            if file.options.skip_totals:
                cells = cells.without(is_marked)
            elif (is_marked.true_count or ending) and not file.is_examined:
                _examine(file)
                file.is_examined = True
            if row := cells.first(cells.column("ragged").is_valid()):
                raise _ragged(row)
            yield cells


@np.errstate(all="ignore")
def add_to_sums(tally: ColumnSums, cells: CellBatch, values: list[pa.Array]) -> ColumnSums:
    """Add up the columns in use, and refuse an unlabelled last row that holds their sums."""
    columns = [column for column in values if is_number(column.type)]
    if not columns or not cells.file.may_hold_totals:
        return tally
    if not cells.is_last:
        return tally.plus(columns)
    above = tally.plus(column[:-1] for column in columns)
    row = NO_ROWS.plus(column[-1:] for column in columns).total
    is_large = abs(row) > above.largest * np.where(_is_precise(row), 1, 2)
    sums = above.is_sum(row) | above.is_sum(2 * row)  # subtotals double the sum
    if 2 * sums.sum() >= np.count_nonzero(row) and (sums & is_large).any():
        raise _doubtful(cells[-1:], _skipping(cells[-1:]))
    return NO_ROWS


@np.errstate(all="ignore")
def _examine(file: File) -> None:
    """Refuse totals among the data, and summaries below them that do not add up."""
    above = others = body = NO_ROWS  # the rows above the first Total, those without one, and all
    total = None  # the first labelled row
    for cells, is_marked, ending in _marked(file, file.numeric):  # noqa: B007 (the last one counts)
        values = _values(cells)
        if not total and (total := cells.first(is_marked)):
            above = body.plus(column[: pc.index(is_marked, True).as_py()] for column in values)
        body = body.plus(values)
        others = others.plus(column.filter(pc.invert(is_marked)) for column in values)
    is_far_above = (body.largest > _FAR_ABOVE * others.largest).any()
    are_subtotals = others.is_sum(body.total - others.total) & (body.largest > others.largest)
    is_sum = total and any(sums.adds_up_to(_first_row(total)) for sums in (above, others))
    if total and (is_far_above or are_subtotals.any() or is_sum):
        raise _doubtful(total, hint(skip_totals=True))
    if ending:
        rows = [_first_row(ending[index:]) for index in range(len(ending))]
        if not any((body.is_sum(row) | body.is_mean(row)).any() or not row.any() for row in rows):
            raise _doubtful(ending, _skipping(ending))
        warn(f"The totals on {ending} were left out. To keep them, say {hint(keep_totals=True)}.")


def _marked(file: File, positions: set[int]) -> Iterator[tuple[CellBatch, pa.Array, CellBatch]]:
    """Give each batch, which of its rows say Total, and apart from it the summaries at its end."""
    searched: list[int] = []
    for cells in _above_notes(file, positions):
        if file.may_hold_totals and not searched:  # Total throughout a column sets no row apart
            searched = [p for p in cells.positions if _says_total(cells, [p]).false_count]
        end = _end_of_data(cells) if cells.is_last and searched else len(cells)
        yield cells[:end], _says_total(cells, searched)[:end], cells[end:]


def _says_total(cells: CellBatch, positions: Iterable[int]) -> pa.Array:
    is_total = pa.repeat(False, len(cells))
    for column in map(cells.column, positions):
        if column.type == pa.string():
            # Every such word has a letter beyond n, which numbers, NA and nan lack.
            codes = np.frombuffer(column.buffers()[2] or b"", np.uint8)
            if codes.max(initial=0) <= ord("9") or (codes | _LOWER_CASE).max() <= ord("n"):
                continue
        if is_text(column.type):
            coded = column.dictionary_encode()
            if (labels := pc.match_substring_regex(coded.dictionary, _TOTAL)).true_count:
                is_total = pc.or_(is_total, labels.take(coded.indices).fill_null(False))
    return is_total


def _end_of_data(cells: CellBatch) -> int:
    """Find the labelled rows that end a file. They count if one says Total, Mean or the like."""
    end = len(cells)
    while end > 1 and _has_label(cells, end - 1, f"{_SUMMARY}|{_STATISTIC}"):
        end -= 1
    is_summary = any(_has_label(cells, row, _SUMMARY) for row in range(end, len(cells)))
    return end if is_summary else len(cells)


def _has_label(cells: CellBatch, row: int, words: str) -> bool:
    """Tell a label from a level, such as the firm Total, by its absence above."""
    filled = cells[row:].filled
    rest = ".*" if len(filled) < len(cells.filled) else r"\W*"  # with gaps, it may say more
    labelled = (i for i in filled if re.fullmatch(rf"(?i)\W*({words})\b{rest}", filled[i]))
    return any(not pc.equal(c[:row], c[row]).true_count for c in map(cells.column, labelled))


def _doubtful(row: CellBatch, leaving_out: str) -> ProbregError:
    return ProbregError(
        f"The row on {row} looks like totals or subtotals, by its label or its sums. Leave such "
        f"rows out with {leaving_out}, or keep them with {hint(keep_totals=True)}."
    )


def _values(cells: CellBatch) -> list[pa.Array]:
    """Give all columns of numbers, in use or not, so that every pass has the same rows."""
    if cells.file.is_typed:
        return list(map(cells.column, cells.file.numeric))
    return [numbers.read(cells, position, is_used=False) for position in cells.file.numeric]


def _first_row(cells: CellBatch) -> Array:
    return NO_ROWS.plus(_values(cells[:1])).total


def _is_precise(row: Array) -> Array:
    return abs(row) > _PRECISE * _last_digit(row)


def _last_digit(row: Array) -> Array:
    """Give the place of each number's last digit."""
    return 10.0 ** -np.array([len(np.format_float_positional(x).partition(".")[2]) for x in row])


def _above_notes(file: File, positions: Collection[int]) -> Iterator[CellBatch]:
    """Give a file's rows, without blank ones, `skip_footer` and the notes at the end."""
    skipped = file.options.skip_footer
    batches = map(_without_blank_rows, file.batches(positions))
    pending = next(batches, CellBatch(file, pa.table({})))
    for cells in batches:
        if min(len(pending), len(cells) - skipped) > _FOOTER:
            yield pending
            pending = cells
        else:  # keep the whole footer, and some data to compare it with, in one batch
            table = pa.concat_tables([pending.table, cells.table], promote_options="default")
            pending = CellBatch(file, table)
    if (end := len(pending) - skipped) > 0:
        while end > max(len(pending) - skipped - _FOOTER, 1) and _is_note(pending[end - 1 :]):
            end -= 1
        yield replace(pending[:end], is_last=True)


def _skipping(row: CellBatch) -> str:
    """Spell the option that ends the data above a row."""
    batches = map(_without_blank_rows, row.file.batches(()))
    below = (pc.greater_equal(cells.column("line"), row.line) for cells in batches)
    return hint(skip_footer=sum(rows.true_count for rows in below))


def _without_blank_rows(cells: CellBatch) -> CellBatch:
    if cells.file.is_typed:
        return cells
    blank = pc.less_equal(cells.column("ragged"), len(cells.file.names)).fill_null(True)
    for column in map(cells.column, cells.positions):
        if blank.true_count:
            blank = pc.and_(blank, pc.utf8_is_space(column).fill_null(True))
    return cells.without(blank)


def _is_note(row: CellBatch) -> bool:
    """Tell a remark from a row of data, even one that has a level and nothing else."""
    if row.file.is_typed or len(row.file.names) == 1:
        return False
    if not (filled := row.filled):  # only invisible characters, such as NUL
        return True
    position, cell = min(filled.items())
    is_ragged = row.column("ragged")[0].is_valid
    if len(filled) == 1 and is_word(cell) and (is_ragged or position in row.file.numeric):
        return True
    reads_as_note = _NOTE.match(" ".join(filled.values())) and not is_value(cell)
    return bool(reads_as_note) and (is_ragged or len(filled) == 1)


def is_heading(row: CellBatch) -> bool:
    cells = [cell for position, cell in row.filled.items() if position in row.file.numeric]
    return any(map(is_word, cells)) and not any(map(is_value, cells))


def _ragged(row: CellBatch) -> ProbregError:
    count = row.column("ragged")[0].as_py()
    advice = f"If only its last cells are missing, say {hint(pad=True)}"
    if count > len(row.file.names):
        advice = f"Otherwise quote the cells that hold {row.file.sep!r}, or check {option('sep')}"
    return ProbregError(
        f"The row on {row} has {counted(count, 'cell')} where the header has "
        f"{len(row.file.names)}. {advice_to_omit(row)} {advice}."
    )


def advice_to_omit(row: CellBatch) -> str:
    """Offer the option that leaves out a row which is not data."""
    if row.line == row.file.start:
        return f"If the data start below it, say {hint(start=row.line + 1)}."
    return f"If the data end above it, say {_skipping(row)}."
