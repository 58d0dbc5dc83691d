"""Dates, durations and intervals as levels: spelt as JSON can hold them, and given back."""

import re
from collections.abc import Sequence
from datetime import date, timedelta, timezone, tzinfo

import numpy as np
import pandas as pd

from probreg.errors import ProbregError
from probreg.numerics.arrays import Array

DATE = "date"  # the dtype of `datetime.date`, for which pandas has none
_INTERVAL = re.compile(r"([(\[])(.+, .+)([)\]])")
_CLOSED = {"(]": "right", "[)": "left", "[]": "both", "()": "neither"}


def plain_level(value: object) -> object:
    """Keep what JSON can hold. Spell the rest as pandas prints it, or else as patsy does."""
    if isinstance(value, np.generic):
        value = pd.Index([value])[0] if value.dtype.kind in "Mm" else value.item()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, date | timedelta | pd.Period | pd.Interval):
        return str(value).removesuffix(" 00:00:00")
    return value if isinstance(value, str | int | float) else repr(value)


def sub_milliseconds(series: pd.Series) -> Array | None:
    """Give the nanoseconds past each timestamp's millisecond, or None if there are none."""
    if series.dtype.kind != "M" or (unit := series.dt.unit) not in ("us", "ns"):
        return None
    per_unit = 1_000 if unit == "us" else 1  # nanoseconds
    nanoseconds = series.array.asi8 % (1_000_000 // per_unit) * per_unit
    nanoseconds[series.isna().to_numpy()] = 0
    return nanoseconds.astype(np.int32) if nanoseconds.any() else None


def date_levels(days: Array, nanoseconds: Array) -> Array:
    """Spell timestamps exactly, from their days since 1970 and their `sub_milliseconds`."""
    stamps = pd.to_datetime(days - nanoseconds / 86_400e9, unit="D").round("ms")
    if nanoseconds.any():
        stamps += pd.to_timedelta(nanoseconds.astype(np.int64), unit="ns")
    return np.array(list(map(plain_level, stamps)))


def check_zones_alike(dates: pd.Series, name: str) -> None:
    """Refuse date objects of which only some have a time zone."""
    if len({getattr(value, "tzinfo", None) is None for value in dates.dropna()}) > 1:
        raise ProbregError(
            f"{name!r} has some dates with a time zone and some without, so they cannot be "
            "compared. Give them all a zone, or none, as with tz_localize."
        )


def zone_of(dtype: str) -> str:
    """Name the time zone in a `dtype_name`. Dates without one are held as if in UTC."""
    may_have_zone = "," in dtype  # as in datetime64[ns, Europe/Paris]
    return str(getattr(pd.api.types.pandas_dtype(dtype), "tz", "UTC")) if may_have_zone else "UTC"


def level_text(level: object) -> str:
    """Spell a level for a reader. That of crossed columns is a tuple."""
    return ":".join(map(level_text, level)) if isinstance(level, tuple) else str(plain_level(level))


def dtype_name(values: pd.Index | pd.Series) -> str:
    """Name the type that `original_values` needs, or nothing if the levels need none."""
    dtype = values.dtype
    if dtype == np.dtype(object):
        return DATE if pd.api.types.infer_dtype(values) == "date" else ""
    if dtype.kind not in "Mm" and not isinstance(dtype, pd.PeriodDtype | pd.IntervalDtype):
        return ""
    try:
        return str(pd.api.types.pandas_dtype(str(dtype)))
    except (TypeError, ValueError, NotImplementedError):
        return f"datetime64[ns, {_zone_name(dtype.tz)}]" if dtype.kind == "M" else ""


def _zone_name(zone: tzinfo) -> str:
    """Name a zone that pandas cannot, as dateutil's are: by its file, or by its one offset."""
    if file := re.search(r"zoneinfo/(.+)'", str(zone)):
        return file[1]
    return str(timezone(zone.utcoffset(None) or timedelta(0)))


def original_values(levels: Sequence[object] | pd.Index, dtype: str) -> pd.Index:
    """Give levels as the user's column had them."""
    index = pd.Index(levels, dtype=getattr(levels, "dtype", object), tupleize_cols=False)
    if not dtype:
        return index
    if dtype == DATE:
        return pd.Index(pd.to_datetime(index).date)
    wanted = pd.api.types.pandas_dtype(dtype)
    if isinstance(wanted, pd.IntervalDtype):
        sides = zip(*(level[1:-1].split(", ") for level in index), strict=True)
        left, right = (original_values(side, str(wanted.subtype)) for side in sides)
        return pd.IntervalIndex.from_arrays(left, right, wanted.closed)
    if wanted.kind == "M":
        stamps = pd.to_datetime(index, format="ISO8601", utc=True)
        return stamps.tz_convert(getattr(wanted, "tz", None)).astype(wanted)
    if wanted.kind == "m" and index.inferred_type != "string":
        return pd.to_timedelta(index.astype(float), unit="D").round("us").astype(wanted)
    return index.astype(wanted)


def former_levels(levels: Array, dtype: str) -> Array:
    """Spell levels as formats 1 and 2 did, such as "Interval(3, 6, closed='right')"."""
    if dtype:
        return np.array(list(map(repr, original_values(levels.tolist(), dtype).tolist())), object)

    def former(level: object) -> object:  # intervals may stand among other levels
        if not (interval := _INTERVAL.fullmatch(str(level))):
            return level
        opening, ends, closing = interval.groups()
        return f"Interval({ends}, closed={_CLOSED[opening + closing]!r})"

    return np.array(list(map(former, levels)), object)
