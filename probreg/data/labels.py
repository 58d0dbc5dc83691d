"""Dates, durations and intervals as levels: spelt as JSON can hold them, and given back."""

import re
from collections.abc import Sequence
from datetime import date, timedelta

import numpy as np
import pandas as pd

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


def level_text(level: object) -> str:
    """Spell a level for a reader. That of crossed columns is a tuple."""
    return ":".join(map(level_text, level)) if isinstance(level, tuple) else str(plain_level(level))


def dtype_name(values: pd.Index | pd.Series) -> str:
    """Name the type that `own_values` needs, or nothing if the levels need none."""
    dtype = values.dtype
    if dtype == np.dtype(object):
        return DATE if pd.api.types.infer_dtype(values) == "date" else ""
    if dtype.kind not in "Mm" and not isinstance(dtype, pd.PeriodDtype | pd.IntervalDtype):
        return ""
    try:
        return str(pd.api.types.pandas_dtype(str(dtype)))
    except (TypeError, ValueError, NotImplementedError):  # a time zone that has no name
        return "datetime64[ns, UTC]" if dtype.kind == "M" else ""


def own_values(levels: Sequence[object] | pd.Index, dtype: str) -> pd.Index:
    """Give levels as the user's column had them."""
    index = pd.Index(levels, dtype=getattr(levels, "dtype", object), tupleize_cols=False)
    if not dtype:
        return index
    if dtype == DATE:
        return pd.Index(pd.to_datetime(index).date)
    wanted = pd.api.types.pandas_dtype(dtype)
    if isinstance(wanted, pd.IntervalDtype):
        ends = zip(*(level[1:-1].split(", ") for level in index), strict=True)
        left, right = (own_values(own, str(wanted.subtype)) for own in ends)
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
        return np.array(list(map(repr, own_values(levels.tolist(), dtype).tolist())), object)

    def former(level: object) -> object:  # intervals may stand among other levels
        if not (found := _INTERVAL.fullmatch(str(level))):
            return level
        return f"Interval({found[2]}, closed={_CLOSED[found[1] + found[3]]!r})"

    return np.array(list(map(former, levels)), object)
