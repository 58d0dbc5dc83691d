"""One plain form for a column, whatever library and dtype it came in."""

from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from probreg.core.arrays import Array
from probreg.errors import ProbregError

Kind = Literal["float", "int", "bool", "date", "text", "category"]
LABELLED = ("text", "category")
NO_LEVELS = np.empty(0, object)


class Column(NamedTuple):
    """Values of one kind. Dates are days since 1970; labels are codes into `levels`.

    The levels of a "category" are in a declared order; those of "text" are in none.
    """

    kind: Kind
    values: Array  # NaN, or a code of -1, is missing
    levels: Array = NO_LEVELS
    absent: Array | None = None  # where integers are missing; floats cannot hold large ids

    @property
    def stored_kind(self) -> str:
        """The kind, telling single precision apart, since its rounding is coarser."""
        return "float32" if self.values.dtype == np.float32 else self.kind

    def take(self, rows: slice | Array) -> "Column":
        absent = None if self.absent is None else self.absent[rows]
        return Column(self.kind, self.values[rows], self.levels, absent)

    def missing(self) -> Array:
        if self.kind in LABELLED:
            return self.values < 0
        return np.isnan(self.values) if self.absent is None else self.absent

    def numbers(self) -> Array:
        return self.values.astype(np.float64, copy=False)

    def labelled(self) -> "Column":
        """Treat each distinct value as a level."""
        if self.kind in LABELLED:
            return self
        codes, values = pd.factorize(self.values)
        if self.absent is not None:
            codes[self.absent] = -1
        if self.kind == "date":
            stamps = pd.to_datetime(values, unit="D").round("ms")
            values = np.array([str(stamp).removesuffix(" 00:00:00") for stamp in stamps])
        elif self.kind != "float":
            values = values.astype(bool if self.kind == "bool" else np.int64)
        return Column("text", codes, values.astype(object))

    def to_pandas(self) -> pd.Series:
        if self.kind in LABELLED:
            return pd.Series(np.r_[self.levels, [None]][self.values])
        return pd.Series(self.values.astype(bool if self.kind == "bool" else np.float64))


def to_column(values: Any, name: str) -> Column:
    """Convert a Series, an array or a list, sharing its memory where the form allows."""
    if isinstance(values, pd.Series):
        return _from_pandas(values, name)
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return _from_arrow(values, name)
    if type(values).__module__.startswith("polars") and hasattr(values, "dtype"):
        if type(values.dtype).__name__ == "Object":
            return to_column(values.to_list(), name)
        column = _from_arrow(values.to_arrow(), name)
        # Only an Enum declares an order. That of a Categorical is an accident of the rows.
        return _sorted(column) if type(values.dtype).__name__ == "Categorical" else column
    if (
        isinstance(values, str | dict | set)
        or not hasattr(values, "__len__")
        or getattr(values, "ndim", 1) != 1
    ):
        raise ProbregError(
            f"{name!r} must be a list, array or Series, with one value for each row."
        )
    return _from_pandas(pd.Series(values), name)


def _from_pandas(series: pd.Series, name: str) -> Column:
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiub":
        kind: Kind = "float" if dtype.kind == "f" else "bool" if dtype.kind == "b" else "int"
        return Column(kind, series.to_numpy())
    if isinstance(dtype, pd.CategoricalDtype):
        return Column("category", series.array.codes, _plain(dtype.categories))
    if isinstance(dtype, pd.ArrowDtype):
        return _from_arrow(pa.array(series), name)
    if isinstance(dtype, pd.SparseDtype):
        return _from_pandas(series.sparse.to_dense(), name)
    if isinstance(dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    if series.dtype.kind in "Mm":
        if series.dtype.kind == "M":
            series = series - pd.Timestamp(0, unit="s", tz=series.dt.tz and "UTC")
        days = (series / pd.Timedelta(1, "D")).to_numpy()
        return Column("float" if dtype.kind == "m" else "date", days)
    if dtype.kind in "iu":
        whole = series.to_numpy(dtype.numpy_dtype, na_value=0)
        return Column("int", whole, absent=series.isna().to_numpy())
    if dtype.kind in "fb":
        stored = dtype.numpy_dtype if dtype.kind == "f" else np.float64
        return Column(
            "float" if dtype.kind == "f" else "bool", series.to_numpy(stored, na_value=np.nan)
        )
    return _from_objects(series, name)


def _from_objects(series: pd.Series, name: str) -> Column:
    held = "string" if isinstance(series.dtype, pd.StringDtype) else None
    if held is None:
        series = series.astype(object).where(series.notna(), None)
        held = pd.api.types.infer_dtype(series)
    try:
        match held:
            case "integer" | "boolean":
                return _from_pandas(series.astype("Int64" if held == "integer" else held), name)
            case "floating" | "mixed-integer-float" | "decimal" | "empty":
                return Column("float", series.to_numpy(np.float64, na_value=np.nan))
            case "date" | "datetime" | "datetime64":
                return _from_pandas(pd.to_datetime(series, utc=True), name)
            case "timedelta":
                return _from_pandas(pd.to_timedelta(series), name)
            case "complex":
                raise TypeError
        codes, levels = pd.factorize(series)
    except (TypeError, ValueError, OverflowError):
        raise ProbregError(
            f"{name!r} holds values such as {series.dropna().iloc[0]!r}, which are not real "
            "numbers, dates or labels. Convert the column first."
        ) from None
    plain = levels.to_numpy(object) if held == "string" else _plain(levels)
    return Column("text", codes.astype(np.min_scalar_type(-len(levels) - 1)), plain)


def _from_arrow(values: Any, name: str) -> Column:
    if pa.types.is_string_view(values.type):
        values = values.cast(pa.large_string())
    elif pa.types.is_dictionary(values.type) and pa.types.is_string_view(values.type.value_type):
        values = values.cast(pa.dictionary(pa.int32(), pa.large_string()))
    if pa.types.is_floating(values.type):
        return Column("float", values.to_numpy(zero_copy_only=False))
    if pa.types.is_integer(values.type) and values.null_count:
        absent = values.is_null().to_numpy(zero_copy_only=False)
        return Column("int", values.fill_null(0).to_numpy(), absent=absent)
    return _from_pandas(values.to_pandas(date_as_object=False), name)


def _sorted(column: Column) -> Column:
    order = np.argsort(column.levels)
    codes = np.append(np.argsort(order), -1)[column.values]
    return Column(column.kind, codes, column.levels[order])


def _plain(levels: Any) -> Array:
    """Keep levels that JSON can hold, and name the others as patsy does."""

    def plain(level: Any) -> Any:
        level = level.item() if isinstance(level, np.generic) else level
        if isinstance(level, bytes):
            return level.decode(errors="backslashreplace")
        return level if isinstance(level, str | int | float) else repr(level)

    return np.array([plain(level) for level in levels.tolist()], dtype=object)
