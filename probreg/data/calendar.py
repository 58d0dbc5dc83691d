"""`month(date)` and its kin. Each is a column that any table with those dates has too.

So it is a variable in its own right: the slope of `date` holds the month, and `means` can set it.
Like value labels, the names of months stand for their numbers wherever numbers are needed.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.data.codebook import Codebook
from probreg.data.columns import LABELLED, Column, to_column
from probreg.data.derived import derive
from probreg.data.labels import zone_of
from probreg.data.source import Chunk, Source
from probreg.errors import ProbregError, listing
from probreg.numerics.sums import Sum

DAY = 86_400_000  # milliseconds


def _codebook(labels: str, first: int) -> Codebook:
    names = tuple(labels.split())
    return Codebook(names, tuple(range(first, first + len(names))))


# They are numbered as in pandas. A year is only a number.
CALENDAR = {
    "year": None,
    "quarter": _codebook("Q1 Q2 Q3 Q4", first=1),
    "month": _codebook("Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec", first=1),
    "weekday": _codebook("Mon Tue Wed Thu Fri Sat Sun", first=0),
    "hour": _codebook(" ".join(f"{hour:02}h" for hour in range(24)), first=0),
}
_CALL = re.compile(rf"({'|'.join(CALENDAR)})\((?:`(.+)`|([^()]+))\)")


class DatePart(NamedTuple):
    """A field of the calendar, and the column of dates that it is taken from."""

    field: str
    dates: str

    @classmethod
    def named(cls, name: str) -> "DatePart | None":
        call = _CALL.fullmatch(name)
        return cls(call[1], call[2] or call[3]) if call else None


def read_from(name: str, columns: Collection[str]) -> str:
    """Name the one of some columns that a part of the calendar is taken from, or else itself."""
    part = DatePart.named(name)
    return part.dates if part and part.dates in columns else name


@dataclass
class WithCalendar(Source):
    """A table, with the parts of its dates as further columns. `select` derives those in use."""

    inner: Source
    shadowed: Collection[str] = ()  # the names of the user's own functions
    fitted: Mapping[str, str] | None = None  # for new rows, the dtypes that their dates had

    def __post_init__(self) -> None:
        self.names = self.inner.names
        self.rows = self.inner.rows

    def part(self, name: str) -> DatePart | None:
        part = DatePart.named(name)
        if not part or part.field in self.shadowed or self.inner.find(name):
            return None
        return part if self.inner.find(part.dates) else None

    def find(self, name: str) -> str | None:
        return name if self.part(name) else self.inner.find(name)

    def codebook(self, name: str) -> Codebook | None:
        part = self.part(name)
        return CALENDAR[part.field] if part else self.inner.codebook(name)

    def select(self, names: Iterable[str], labels: Collection[str] = ()) -> Source:
        names = list(names)
        parts = {name: part for name in names if (part := self.part(name))}
        stored = dict.fromkeys(parts[name].dates if name in parts else name for name in names)
        source = self.inner.select(list(stored), [name for name in labels if name not in parts])
        return derive(source, parts, partial(_columns, parts, self.fitted)) if parts else source

    def chunks(self, size: int) -> Iterator[Chunk]:
        return self.inner.chunks(size)

    def total(self, function: Callable[[Chunk], Sum], size: int) -> Sum:
        return self.inner.total(function, size)


def _columns(
    parts: dict[str, DatePart], fitted: Mapping[str, str] | None, chunk: Chunk
) -> dict[str, Column]:
    columns = {}
    for name, (field, dates) in parts.items():
        column = chunk.columns[dates]
        if fitted is not None:
            column = _as_fitted(column, dates, fitted.get(dates, ""))
        absent = column.missing()
        if column.kind != "date" and not absent.all():
            raise _not_dates(name, dates, column.take(np.flatnonzero(~absent)[:100]))
        times = local_times(column)
        numbers = getattr(times, field.replace("weekday", "day_of_week")).to_numpy(np.int64)
        if codebook := CALENDAR[field]:
            codes = np.where(absent, -1, numbers - codebook.codes[0]).astype(np.int8)
            columns[name] = Column("category", codes, np.array(codebook.labels, object))
        else:
            columns[name] = Column("int", numbers, absent=absent if absent.any() else None)
    return columns


def local_times(column: Column) -> pd.DatetimeIndex:
    """Give the times on the wall's clock, with any stand-in for those that are missing."""
    past = 0 if column.nanoseconds is None else column.nanoseconds / 1e6
    milliseconds = np.rint(np.where(column.missing(), 0, column.values * float(DAY) - past))
    times = pd.DatetimeIndex(milliseconds.astype(np.int64).view("M8[ms]"), tz="UTC")
    return times.tz_convert(zone_of(column.dtype)).tz_localize(None)


def _as_fitted(column: Column, name: str, dtype: str) -> Column:
    """Read ISO text as dates, and put those that have a zone in the zone of the fit's."""
    if column.kind in LABELLED:
        with suppress(TypeError, ValueError):
            text = column.to_pandas()
            has_zone = pd.Timestamp(text.dropna().max()).tz is not None
            column = to_column(pd.to_datetime(text, format="ISO8601", utc=has_zone), name)
    have_zones = all("," in of_dates for of_dates in (column.dtype, dtype))
    return column._replace(dtype=dtype) if have_zones else column


def _not_dates(name: str, dates: str, column: Column) -> ProbregError:
    examples = listing(column.labelled().to_pandas().unique()[:3].tolist())
    return ProbregError(
        f"{name} needs dates, but {dates!r} holds values such as {examples}. Convert it with "
        "pd.to_datetime or, if those are the seasons themselves, put the column in C()."
    )
