"""Read dates by explicit patterns. A lenient parser would pick day or month value by value."""

import re
from datetime import UTC, datetime
from functools import partial

import pyarrow as pa

from probreg.data.files.numbers import cast, each

TIMESTAMP = pa.timestamp("us")
ORDERS = ("dmy", "mdy", "ymd")

# Not calendar.month_name, which follows the locale.
_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    name[:length]: number for number, name in enumerate(_NAMES.split(), 1) for length in (3, 4, 9)
}
_TIME = (
    r"(?:(?:,? +|T)(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(?P<half>[ap]m)?"
    r" ?(?P<zone>Z|UTC|[-+]\d\d(?::?\d\d)?)?)?"
)
_D, _M, _Y, _NAME = r"(?P<d>\d\d?)", r"(?P<m>\d\d?)", r"(?P<y>\d{4}|\d\d)", r"(?P<m>[a-z]{3,9})\.?"
COMPACT = r"(?P<y>(?:19|20)\d\d)(?P<m>0[1-9]|1[0-2])(?P<d>0[1-9]|[12]\d|3[01])"
_UNAMBIGUOUS = [
    COMPACT,
    rf"(?P<y>\d{{4}})(?:[-/]|\. ?|[年년] ?){_M}(?:[-/]|\. ?|[月월] ?){_D}[.日일]?",
    rf"{_D}(?:\.|st|nd|rd|th)?[-/ ]?{_NAME},?[-/ ]?{_Y}",
    rf"{_NAME} {_D}(?:st|nd|rd|th)?,? {_Y}",
]
# 1.2.10 is a version or a section, so a dotted date needs a long year or padding.
_LONG = r"(?=\d\d\.\d\d|.*\.\ ?\d{4})"
_BY_ORDER = {
    "dmy": [rf"{_D}[-/]{_M}[-/]{_Y}", rf"{_LONG}{_D}\. ?{_M}\. ?{_Y}"],
    "mdy": [rf"{_M}[-/]{_D}[-/]{_Y}", rf"{_LONG}{_M}\. ?{_D}\. ?{_Y}"],
    "ymd": [r"(?P<y>\d\d)[-/](?P<m>\d\d)[-/](?P<d>\d\d)"],
}
_PATTERNS = {
    order: [re.compile(pattern + _TIME, re.IGNORECASE) for pattern in own + _UNAMBIGUOUS]
    for order, own in _BY_ORDER.items()
}


def parse(text: pa.Array, order: str) -> pa.Array:
    """Read clean cells in one order of day, month and year. Those that are no dates become null."""
    values = cast(text, TIMESTAMP)
    return each(text, partial(read, order=order), TIMESTAMP) if values is None else values


def read(cell: str, order: str) -> datetime | None:
    """Read one date. A time with an offset is given in UTC."""
    match = next(filter(None, (pattern.fullmatch(cell) for pattern in _PATTERNS[order])), None)
    if not match:
        return None
    year, hour = int(match["y"]), int(match["hour"] or 0)
    if len(match["y"]) == 2:
        year += 2000 if year < 69 else 1900  # as POSIX
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"].lower() == "pm")
    zone = (match["zone"] or "Z").upper().replace("UTC", "Z")
    try:
        month = _MONTHS.get(match["m"].lower()) or int(match["m"])
        iso = f"{year:04}-{month:02}-{int(match['d']):02}T{hour:02}{match['rest'] or ':00'}{zone}"
        return datetime.fromisoformat(iso).astimezone(UTC).replace(tzinfo=None)
    except (ValueError, OverflowError):
        return None
