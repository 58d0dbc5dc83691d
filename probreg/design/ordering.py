"""The rows of a fit in time order, unit by unit, for passes that pair neighbouring rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from probreg.data.columns import Column
from probreg.data.frames import Frame
from probreg.data.source import Chunk
from probreg.design.mask import Mask
from probreg.design.masked import MaskedSource
from probreg.design.rows import Rows
from probreg.design.time.correlation import Places
from probreg.design.time.timing import Timing
from probreg.numerics.arrays import Array
from probreg.spelling import option

MOST_SORTED_CELLS = 50_000_000  # brought into memory, from a source that is not there
PLACE = "(place)"  # the name of a column: how many of its unit's rows come before each row


@dataclass(frozen=True, eq=False)
class Order:
    """Rows in their order; or as they came, with the reason that they have none."""

    rows: Rows
    lengths: Array | None = None  # of the units, if there are several
    reason: str = ""


def in_order(rows: Rows) -> Order:
    """Sort the rows by unit and time. With no time, the source's order stands."""
    timing = rows.recipe.timing
    if rows.recipe.weight_type == "frequency":
        return Order(rows, reason="rows with frequency weights have no order")
    if timing is None:
        return Order(rows)
    cells = rows.row_counts.used * len(rows.recipe.kinds)
    if cells > MOST_SORTED_CELLS and not rows.source.in_memory:
        return Order(rows, reason="the rows are too many to sort by time")
    return _sorted(rows, rows.masked.whole, timing)


def _sorted(rows: Rows, chunk: Chunk, timing: Timing) -> Order:
    scope = rows.recipe.scope
    places = Places.of(timing, chunk, scope)
    if not places.neighbours().gaps(places.time).all():
        where = "within a unit" if timing.panel else f"and there is no {option('panel')}"
        return Order(rows, reason=f"a time is repeated {where}")

    columns = chunk.take(places.order).columns
    lengths = np.bincount(places.unit)
    is_panel = len(lengths) > 1
    if is_panel:
        starts = np.cumsum(lengths) - lengths
        columns[PLACE] = Column("int", np.arange(chunk.size) - np.repeat(starts, lengths))
    frame = Frame.holding(Chunk(columns, chunk.size, pd.RangeIndex(chunk.size)))
    ordered = Rows(MaskedSource(frame, Mask((), scope)), rows.recipe)
    return Order(ordered, lengths if is_panel else None)
