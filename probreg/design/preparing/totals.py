"""A row of totals in a table in memory, as `read_csv` or `pivot_table(margins=True)` gives it."""

import re

import numpy as np

from probreg.data.columns import LABELLED
from probreg.data.frames import Frame
from probreg.data.totals import TOTAL_WORDS
from probreg.design.masked import MaskedSource
from probreg.errors import ProbregError
from probreg.formula.words import quoted
from probreg.spelling import option

SEARCHED_ROWS = range(4, 100_001)  # fewer add up by chance; more do not come from a printed table
ROUNDING = 0.005  # of a published total, against the sum of its rounded parts
MOST_CANDIDATES = 10
_LABEL = re.compile(rf"{TOTAL_WORDS}\b.*|.* total|all", re.IGNORECASE)


def check_totals(masked: MaskedSource, response: str) -> None:
    """Refuse a row in use that is labelled as a total, and holds the sum of the others."""
    frame = masked.source
    if not isinstance(frame, Frame) or frame.paths or frame.rows.size not in SEARCHED_ROWS:
        return
    if frame.rows.columns[response].kind in LABELLED:
        return
    values = frame.rows.columns[response].numbers()
    with np.errstate(all="ignore"):
        times = np.nansum(values) / values
        # The column holds its own sum twice, or three times with subtotals.
        is_sum = (np.abs(times - 2) < ROUNDING) | (np.abs(times - 3) < ROUNDING)
        for position in np.flatnonzero(is_sum)[:MOST_CANDIDATES].tolist():
            if masked.mask.apply(frame.rows.take(np.array([position])))[0].size:
                _check_label(frame, position, response)


def _check_label(frame: Frame, position: int, response: str) -> None:
    row = frame.rows.labels[position]
    cause = f"and its {response!r} is the sum of the other rows'. Leave it out with"
    for name, cell in frame.cells(position).items():
        if _is_label(cell):
            others = f"{quoted(name)} != {cell!r}"
            raise ProbregError(
                f"Row {row} has the label {cell!r}, {cause} "
                f"{option('subset', others)}. If it is data, rename it."
            )
    if any(map(_is_label, row if isinstance(row, tuple) else [row])):
        raise ProbregError(
            f"A row has the label {row!r}, {cause} drop(index={row!r}). If it is data, rename it."
        )


def _is_label(cell: object) -> bool:
    return isinstance(cell, str) and bool(_LABEL.fullmatch(cell.strip(" :*.")))
