"""Tell the data from the notes and summaries under them."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from probreg.data.files.cells import SPACE, Cells, File, is_value, is_word
from probreg.data.files.options import hint
from probreg.data.totals import TOTAL_WORDS

DEPTH = 20  # rows at the end that may be summaries or notes

_MEAN = r"(mean|average|avg|median|overall|mittelwert|moyenne|평균|平均)"
_STATISTIC = r"(min|max|minimum|maximum|sd|se|std|stdev|var|count|n)\b"
_LABEL = re.compile(rf"\**({TOTAL_WORDS}|{_MEAN}|{_STATISTIC})\b.*|.* total\W*", re.IGNORECASE)
_NOTE = re.compile(r"[#*`©(]|.*: |(sources?|notes?|end)\b", re.IGNORECASE)


def above_notes(file: File, positions: Collection[int]) -> Iterator[Cells]:
    """Give a file's rows, without blank ones, `skip_footer` and the notes at the end."""
    skipped = file.options.skip_footer
    held = None
    for cells in map(_without_blank_rows, file.batches(positions)):
        if held is None:
            held = cells
        elif min(len(held), len(cells) - skipped) > DEPTH:
            yield held
            held = cells
        else:  # keep the whole footer, and some data to compare it with, in one batch
            held = replace(held, table=pa.concat_tables([held.table, cells.table]))
    if held is not None and (end := len(held) - skipped) > 0:
        while end > max(len(held) - skipped - DEPTH, 1) and _is_note(held, end - 1):
            end -= 1
        yield replace(held[:end], is_last=True)


def skipping(cells: Cells, row: int) -> str:
    """Spell the option that ends the data above a row."""
    batches = map(_without_blank_rows, cells.file.batches(()))
    below = (pc.greater_equal(batch.column("line"), cells.line(row)) for batch in batches)
    return hint(skip_footer=sum(rows.true_count for rows in below))


def summaries(cells: Cells) -> Cells:
    """Give the rows that end a file, from the first that is labelled Total, Mean or the like."""
    start = len(cells)
    for row in range(len(cells) - 1, max(len(cells) - DEPTH, 0), -1) if cells.is_last else ():
        found = cells.row(row)
        labels = [position for position in found if _is_label(cells, row, position)]
        is_above_one = start == row + 1 < len(cells)
        if any(is_above_one or _is_summary(cells, row, position) for position in labels):
            start = row
        elif not labels and any(map(is_value, found.values())):
            break  # a row of data: summaries lie below it
    return cells[start:]


def _without_blank_rows(cells: Cells) -> Cells:
    if cells.file.is_typed:
        return cells
    blank = pc.less_equal(cells.column("ragged").fill_null(0), len(cells.file.names))
    for position in cells.positions:
        blank = pc.and_(
            blank, pc.equal(pc.utf8_trim(cells.column(position), SPACE), "").fill_null(True)
        )
        if not blank.true_count:
            break
    return cells.without(blank)


def _is_note(cells: Cells, row: int) -> bool:
    """Tell a remark from a row of data, even one that has a level and nothing else."""
    if cells.file.is_typed or len(cells.file.names) == 1 or not (found := cells.row(row)):
        return False
    position, cell = next(iter(found.items()))
    is_ragged = cells.column("ragged")[row].is_valid
    if len(found) > 1:
        return is_ragged and bool(_NOTE.match(" ".join(found.values()))) and not is_value(cell)
    is_out_of_place = is_ragged or position in cells.file.numeric
    return not is_value(cell) and bool(_NOTE.match(cell) or (is_out_of_place and is_word(cell)))


def _is_label(cells: Cells, row: int, position: int) -> bool:
    """Tell a label from a level, such as the firm Total, by its absence above."""
    column = cells.column(position)
    is_like_one = _LABEL.fullmatch(str(column[row].as_py()).strip(SPACE))
    return bool(is_like_one) and not pc.equal(column[:row], column[row]).true_count


def _is_summary(cells: Cells, row: int, position: int) -> bool:
    """Tell the label of a sum or a mean from the name Max, or the rating average."""
    found = cells.row(row)
    label = found[position].casefold().strip(" :*.")
    has_gaps = position == min(found) and bool(cells.row(0).keys() - found.keys())
    names_rows = len(cells.column(position)[:row].unique()) == row
    is_plain = re.fullmatch(TOTAL_WORDS, label) or (names_rows and re.fullmatch(_MEAN, label))
    stands_out = has_gaps or position in cells.file.numeric
    return bool(is_plain or (stands_out and not re.match(_STATISTIC, label)))
