"""Read dates by explicit formats. A lenient parser would pick day or month value by value."""

import re
from collections.abc import Iterable

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from probreg.data.files.cells import Batches, cast, each
from probreg.errors import ProbregError
from probreg.spelling import hint

TIMESTAMP = pa.timestamp("us")
_COMPACT = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])"

# The formats are for fields with spaces between them, and with "m2" for February.
ORDERS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
NEEDS_ORDER = r"^\d\d?[-/.] ?\d"
_DAYS = ("%Y %m %d", "%Y%m%d", "%d m%m %Y", "%d m%m %y", "m%m %d %Y", "m%m %d %y")
_MONTHS = ("%Y %m", "%Y m%m", "m%m %Y")
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%H%M%S", "%I:%M%p", "%I:%M:%S%p", "%I:%M:%S.%f%p")
_TIMES = [clock + zone for clock in _CLOCKS for zone in ("", "%z")]
_MIDNIGHT = pa.scalar(pd.Timestamp("1900-01-01"), TIMESTAMP)  # of the day that a bare time gets

# Not the format %b, which follows the locale.
_NAMES = "january february march april may june july august september october november december"
_WORDS = {name[:n]: f"m{month}" for month, name in enumerate(_NAMES.split(), 1) for n in (3, 4, 9)}
_MONTH = f"(?:{'|'.join(_WORDS)})"
_WORDS |= {"q1": "m1", "q2": "m4", "q3": "m7", "q4": "m10"}
_DAY = (
    rf"{_COMPACT}|\d{{4}}(?:[-/]|\. ?|[年년] ?)\d\d?(?:[-/]|\. ?|[月월] ?)\d\d?[.日일]?"
    # 1.2.10 is a version or a section, so a dotted date needs a long year or padding.
    r"|\d\d?[-/]\d\d?[-/]\d+|\d\d\.\d\d\.\d\d|\d\d?\. ?\d\d?\. ?\d{4}"
    rf"|(?:\d\d?(?:\.|st|nd|rd|th)?[-/ ]?)?{_MONTH}\.?,?[-/ ]?(?:\d\d?(?:st|nd|rd|th)?,? )?\d+"
    r"|(?:1[6-9]|2[01])\d\d(?:-\d\d|[- ]?[qm]\d\d?|[- ][a-z]{3,9})|q\d[- ]\d{4}"
)
_TIME = r"(?:\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?|\d{6}) ?(?:[ap]m)? ?(?:z|utc|[-+]\d\d(?::?\d\d)?)?"
_DATE = rf"^(?P<day>{_DAY})(?:(?:,? +|t)(?P<time>{_TIME}))?$"


def parse(text: pa.Array, order: str | None) -> pa.Array:
    """Read clean cells in one order of day, month and year. Those that are no dates become null.

    A time with an offset is given in UTC, and a month or a quarter as its first day.
    """
    if (values := cast(text, TIMESTAMP)) is not None:
        return values
    coded = text.dictionary_encode()
    parts = pc.extract_regex(pc.ascii_lower(coded.dictionary), _DATE)
    if parts.null_count == len(parts):
        return pa.nulls(len(text), TIMESTAMP)
    day, time = parts.flatten()
    days = _by_formats(each(day, _plain_day), (*ORDERS.get(order or "", ()), *_MONTHS, *_DAYS))
    times = _by_formats(each(time, _plain_time), _TIMES)
    return pc.add(days, pc.subtract(times, _MIDNIGHT)).take(coded.indices)


def order(name: str, batches: Batches) -> str | None:
    """Read on until some date settles the order of day and month, if the first ones need it."""
    orders = list(ORDERS)
    unclear = None
    for cells in batches():
        if (dayfirst := cells.file.options.dayfirst) is not None:
            return "dmy" if dayfirst else "mdy"
        text = cells.present(cells.file.position(name))
        needs_order = pc.match_substring_regex(text, NEEDS_ORDER)
        if unclear is None and needs_order.false_count and not needs_order.true_count:
            return None
        readings = {order: parse(text, order) for order in orders}
        fewest = min(values.null_count for values in readings.values())
        orders = [order for order in orders if readings[order].null_count == fewest]
        if len(orders) == 1:
            return orders[0]
        unclear = unclear or cells.first(pc.not_equal(readings[orders[0]], readings[orders[-1]]))
    if not unclear:
        return orders[0]
    if "." in (cell := unclear.filled[unclear.file.position(name)])[:3]:
        return "dmy"  # dates with dots have the day first
    raise ProbregError(
        f"Column {name!r} has {cell!r} on {unclear}, and no date settles the order of day "
        f"and month. Say {hint(dayfirst=True)} or {hint(dayfirst=False)}."
    )


def are_compact(text: pa.Array) -> bool:
    """Tell 20240131 and its like from numbers, of which hardly any would all be valid dates."""
    fits = (pc.match_substring_regex(part, f"^{_COMPACT}$") for part in (text[:1], text))
    return all(pc.all(fit).as_py() for fit in fits) and len(text.unique()) > 2


def are_seasons(text: pa.Array) -> bool:
    """Tell 2010-11 and 2011-12, which each span two years, from months."""
    spans = [re.fullmatch(r"\d\d(\d\d)-(\d\d)", cell) for cell in text.to_pylist()]
    return len(spans) > 1 and all(s and int(s[2]) == (int(s[1]) + 1) % 100 for s in spans)


def _plain_day(day: str) -> str:
    fields = re.findall(r"[qm]\d+|[a-z]+|\d+", re.sub(r"(?<=\d)(st|nd|rd|th)", "", day))
    return " ".join(_WORDS.get(field, field) for field in fields)


def _plain_time(time: str) -> str:
    time = re.sub(r" |z|utc", "", time).replace(",", ".")
    return re.sub(r"[-+]\d\d$", r"\g<0>00", time) or "00:00"


def _by_formats(text: pa.Array, formats: Iterable[str]) -> pa.Array:
    """Read each distinct cell by the first format that fits it."""
    coded = text.dictionary_encode()
    values = pa.nulls(len(coded.dictionary), TIMESTAMP)
    for spelling in formats:
        if values.null_count:
            cells = coded.dictionary.filter(values.is_null()).to_pylist()
            parsed = pd.to_datetime(cells, format=spelling, errors="coerce", utc=True)
            stamps = pa.array(parsed).cast(TIMESTAMP, safe=False)
            values = pc.replace_with_mask(values, values.is_null(), stamps)
    return values.take(coded.indices)
