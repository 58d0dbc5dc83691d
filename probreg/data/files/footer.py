"""Tell the data from the totals and notes under them."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from probreg.data.files.batch import Batch
from probreg.data.files.header import SPACE, is_value, is_word

DEPTH = 20  # rows at the end that may be totals or notes

_TOTAL = (
    r"(grand |sub-?)?(totals?|sums?|totale|totaal|totalt|summe|gesamt|gesamtsumme|insgesamt|somme"
    r"|suma|summa|razem|итого|всего|合計|合计|总计|總計|합계|총계|σ)"
)
_MEAN = r"(mean|average|avg|median|overall|mittelwert|moyenne|평균|平均)"
_LOOSE = re.compile(rf"({_TOTAL}|{_MEAN})\b.*|.* total")
_STATISTIC = re.compile(rf"({_MEAN}|min|max|sd|se|std|stdev|var|count|n)\b.*|minimum|maximum")
_NOTE = re.compile(r"[#*`©(]|.*: |(sources?|notes?|end)\b", re.IGNORECASE)


class Ending(NamedTuple):
    """The last batch of a file."""

    data: Batch
    totals: Batch  # the first row under the data that is labelled as totals, if there is one


def split(batch: Batch, keep_totals: bool) -> Ending:
    """Take labelled totals and notes off the end of a file."""
    end, totals = len(batch), batch[:0]
    for row in range(len(batch) - 1, max(len(batch) - DEPTH, 0), -1):
        cells = batch.cells(row)
        words, filled = [cell for cell in cells if is_word(cell)], sum(map(bool, cells))
        if len(words) == filled == 1 < len(cells):
            if end == row + 1 and _is_note(batch, row, cells.index(words[0])):
                end = row
        elif not keep_totals and _is_labelled(batch, row):
            end, totals = row, batch[row : row + 1]
        elif words and _STATISTIC.fullmatch(words[0].casefold()):
            if end == row + 1 and len(totals) and _is_new(batch, row, cells.index(words[0])):
                end = row
        elif len(words) < filled:
            break  # a row of data: totals lie below it
    return Ending(batch[:end], totals)


def _is_note(batch: Batch, row: int, position: int) -> bool:
    """Tell whether a row's only cell is a remark, and not a level with all else missing."""
    ragged = batch.extra("ragged")
    return (
        (ragged is not None and ragged[row].is_valid)
        or bool(_NOTE.match(batch.cells(row)[position]))
        or is_value(batch.cells(0)[position])
    )


def _is_new(batch: Batch, row: int, position: int) -> bool:
    """Tell a label from a level, such as the oil company Total, by its absence above."""
    above = pc.utf8_trim(batch[:row].text(position), SPACE)
    return not pc.equal(above, batch.cells(row)[position]).true_count


def _is_labelled(batch: Batch, row: int) -> bool:
    cells, top = batch.cells(row), batch.cells(0)
    gaps = any(cell and not own for cell, own in zip(top, cells, strict=True))
    for position, cell in enumerate(cells):
        label = cell.casefold().strip(" :*.")
        if not _LOOSE.fullmatch(label):
            continue
        if is_value(top[position]):
            return True
        above = batch[:row].text(position)
        stands_out = gaps and not any(cells[:position])
        is_new = _is_new(batch, row, position)
        if stands_out + is_new + bool(re.fullmatch(_TOTAL, label)) >= 2:
            return True
        if is_new and re.fullmatch(_MEAN, label) and len(above.unique()) == row:  # not a rating
            return True
    return False


@dataclass
class Tally:
    """What a totals row would say about one column."""

    total: float = 0.0
    largest: float = 0.0
    count: int = 0
    nonzero: int = 0

    def add(self, column: pa.ChunkedArray) -> None:
        values = column.drop_null().to_numpy().astype(float, copy=False)
        with np.errstate(all="ignore"):
            self.total += float(values.sum())
        self.largest = max(self.largest, float(np.abs(values).max(initial=0)))
        self.count += len(values)
        self.nonzero += int(np.count_nonzero(values))

    def is_sum(self, value: float, parts: int = 1) -> bool:
        """Compare with the sum, allowing for rounded cells where chance cannot explain a match."""
        step = _step(value)
        rounding = step * (1 + self.count**0.5) / 2
        if rounding > 1e-3 * abs(value):
            rounding = 0 if self.total.is_integer() or step > 1e-2 * abs(value) else step / 2
        return abs(value - self.total / parts) <= rounding + 1e-9 * abs(value) < np.inf

    def is_mean(self, value: float) -> bool:
        return abs(value - self.total / max(self.count, 1)) <= _step(value) / 2 + 1e-9 * abs(value)


def adds_up(row: list[tuple[float, Tally]], gaps: bool) -> bool:
    """Tell whether an unlabelled last row is the sum of those above it, beyond coincidence."""
    sums = [
        (value, tally)
        for value, tally in row
        if value
        and tally.nonzero > 1
        # Subtotals above a grand total double the sum.
        and (tally.is_sum(value) or (value > tally.largest and tally.is_sum(value, parts=2)))
    ]
    if not sums or 2 * len(sums) < len(row):
        return False
    outside = [abs(value) / tally.largest for value, tally in sums if abs(value) > tally.largest]
    precise = sum(abs(value) > 1e3 * _step(value) for value, _ in sums)
    rows = max(tally.count for _, tally in sums)
    clues = sum(1 + (ratio > 2) + (ratio > 5) for ratio in outside) + 2 * precise + gaps
    return clues - (len(row) - len(sums)) - (rows < 3) >= 3


def _step(value: float) -> float:
    """Give the place of a number's last digit."""
    return 10.0 ** -len(np.format_float_positional(value, trim="-").partition(".")[2])
