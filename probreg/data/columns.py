"""One plain form for a column, whatever library and dtype it came in."""

import weakref
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from probreg.data.labels import (
    DATE,
    check_zones_alike,
    date_levels,
    dtype_name,
    plain_level,
    sub_milliseconds,
)
from probreg.errors import ProbregError, listing
from probreg.numerics.arrays import Array
from probreg.spec import RowValues

Kind = Literal["float", "int", "bool", "date", "text", "category"]
Level = Any  # one of the user's own values: text, a number or a truth value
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
    dtype: str = ""  # the user's, if they gave dates, durations or intervals
    nanoseconds: Array | None = None  # past each date's millisecond, which a float blurs

    @property
    def stored_kind(self) -> str:
        """The kind, telling single precision apart, since its rounding is coarser."""
        return "float32" if self.values.dtype == np.float32 else self.kind

    def take(self, rows: slice | Array) -> "Column":
        absent = None if self.absent is None else self.absent[rows]
        nanos = None if self.nanoseconds is None else self.nanoseconds[rows]
        return Column(self.kind, self.values[rows], self.levels, absent, self.dtype, nanos)

    def identities(self) -> Array:
        """Give numbers that are equal only where the user's values are, to the nanosecond."""
        return self.values if self.nanoseconds is None else self.values + 1j * self.nanoseconds

    def take_or_missing(self, rows: Array) -> "Column":
        """Select rows, with a missing value for each negative position."""
        taken = self.take(rows)
        if self.kind in LABELLED:
            return taken._replace(values=np.where(rows < 0, -1, taken.values))
        if self.kind == "int":
            return taken._replace(absent=(rows < 0) | taken.missing())
        return taken._replace(values=np.where(rows < 0, np.nan, taken.values))

    def copied(self) -> "Column":
        return self._replace(values=self.values.copy())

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
        codes, values = pd.factorize(self.identities())
        if self.absent is not None:
            codes[self.absent] = -1
        if self.kind == "date":
            values = date_levels(values.real, values.imag)
        elif self.kind == "bool":
            values = values.astype(bool)
        elif self.kind == "int" and values.dtype.kind == "f":
            values = values.astype(np.int64)
        return Column("text", codes, values.astype(object), dtype=self.dtype)

    def compacted(self) -> "Column":
        """Forget the levels that no row has."""
        if self.kind not in LABELLED:
            return self
        is_present = np.bincount(self.values[self.values >= 0], minlength=len(self.levels)) > 0
        codes = np.append(is_present.cumsum() - 1, -1)[self.values]
        return self._replace(values=codes, levels=self.levels[is_present])

    def to_pandas(self) -> pd.Series:
        if self.kind in LABELLED:
            return pd.Series(np.r_[self.levels, [None]][self.values])
        return pd.Series(self.values.astype(bool if self.kind == "bool" else np.float64))


def stacked(parts: list[Column]) -> Column:
    """Join the parts of a column, which may differ in their codes and in how they hold numbers."""
    kinds = {part.kind for part in parts}
    dtype = next((part.dtype for part in parts if part.dtype), "")
    if kinds.issubset(LABELLED) and all(part.levels is parts[0].levels for part in parts):
        return parts[0]._replace(values=np.concatenate([part.values for part in parts]))
    if kinds.intersection(LABELLED):
        parts = [part.labelled() for part in parts]
        places, levels = pd.factorize(np.concatenate([part.levels for part in parts]))
        places = _narrowed(places, len(levels))
        ends = np.cumsum([len(part.levels) for part in parts])
        codes = [
            np.append(new_codes, np.int8(-1))[part.values]  # so that -1 stays missing
            for new_codes, part in zip(np.split(places, ends[:-1]), parts, strict=True)
        ]
        kind: Kind = "category" if "category" in kinds else "text"
        return Column(kind, np.concatenate(codes), levels, dtype=dtype)
    values = np.concatenate([part.values for part in parts])
    absent = np.concatenate([part.missing() for part in parts])
    if kinds == {"int"}:
        return Column("int", values, absent=absent if absent.any() else None)
    # A part with no values at all may have been given any kind.
    kinds = {part.kind for part in parts if not part.missing().all()}
    kind = kinds.pop() if kinds in ({"bool"}, {"date"}) else "float"
    values = np.where(absent, np.nan, values) if absent.any() else values
    nanoseconds = None
    if any(part.nanoseconds is not None for part in parts):
        nanoseconds = np.concatenate([part.identities().imag for part in parts]).astype(np.int32)
    return Column(kind, values, dtype=dtype, nanoseconds=nanoseconds)


def to_column(values: RowValues, name: str) -> Column:
    """Convert a Series, an array or a list, sharing its memory where the form allows."""
    if isinstance(values, Column):
        return values
    if isinstance(values, pd.Series):
        return _from_pandas(values, name)
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return _from_arrow(values, name)
    if not isinstance(values, np.ndarray | list) and _is_polars(values):
        return _from_polars(values, name)
    is_sequence = hasattr(values, "__len__") and not isinstance(values, str | dict | set)
    if not is_sequence or getattr(values, "ndim", 1) != 1:
        raise ProbregError(
            f"{name!r} must be a list, array or Series, with one value for each row."
        )
    return _from_pandas(pd.Series(values), name)


def check_numbers(column: Column, name: str) -> None:
    """Refuse text that is mostly numbers, and show the cells that are not."""
    if column.kind != "text":
        return
    is_number = pd.to_numeric(pd.Series(column.levels), errors="coerce").notna().to_numpy()
    if len(is_number) / 2 < is_number.sum() < len(is_number):
        raise ProbregError(
            f"{name!r} is text that looks like numbers: {listing(column.levels[is_number], 3)}, "
            f"but also {listing(column.levels[~is_number])}. Correct those values or, if they mean "
            "missing, convert it with pd.to_numeric(..., errors='coerce')."
        )


def as_written(field: pa.Field) -> pa.Field:
    """Give a field the type that its writer meant, whatever this process has done so far."""
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name", b"").startswith(b"pandas."):
        # Arrow knows periods and intervals only once pandas has converted one.
        pa.array(pd.array([], "period[D]"))
        return pa.ipc.read_schema(pa.schema([field]).serialize()).field(0)
    # Of Polars' types, only an Enum declares an order for its levels.
    is_categorical = any(key.startswith(b"_PL_CATEGORICAL") for key in metadata)
    return pa.field(field.name, pa.large_string()) if is_categorical else field


def _is_polars(values: RowValues) -> bool:
    from narwhals.dependencies import is_polars_series  # here, as few calls come this far

    return is_polars_series(values)


def _from_polars(series: RowValues, name: str) -> Column:
    dtype = type(series.dtype).__name__
    if dtype in ("Object", "Int128", "UInt128"):  # Arrow has no such types
        return _from_objects(pd.Series(series.to_list(), dtype=object), name)
    column = _from_arrow(series.to_arrow(), name)
    # Only an Enum declares an order. That of a Categorical is an accident of the rows.
    return with_sorted_levels(column) if dtype == "Categorical" else column


def _from_pandas(series: pd.Series, name: str) -> Column:
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiub":
        kind: Kind = "float" if dtype.kind == "f" else "bool" if dtype.kind == "b" else "int"
        return Column(kind, series.to_numpy())
    if isinstance(dtype, pd.CategoricalDtype):
        return _of_levels("category", series.array.codes, dtype.categories)
    if isinstance(dtype, pd.ArrowDtype):
        return _from_arrow(pa.array(series), name)
    if isinstance(dtype, pd.SparseDtype):
        return _from_pandas(series.sparse.to_dense(), name)
    if isinstance(dtype, pd.PeriodDtype) or dtype.kind in "Mm":
        kind = "float" if dtype.kind == "m" else "date"
        nanoseconds = sub_milliseconds(series)
        return Column(kind, _days(series), dtype=dtype_name(series), nanoseconds=nanoseconds)
    if dtype.kind in "iu":
        whole = series.to_numpy(dtype.numpy_dtype, na_value=0)
        return Column("int", whole, absent=series.isna().to_numpy())
    if dtype.kind == "f":
        return Column("float", series.to_numpy(dtype.numpy_dtype, na_value=np.nan))
    if dtype.kind == "b":
        return Column("bool", series.to_numpy(np.float64, na_value=np.nan))
    return _from_objects(series, name)


def _days(series: pd.Series) -> Array:
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    if series.dtype.kind == "M":
        series = series - pd.Timestamp(0, unit="s", tz=series.dt.tz and "UTC")
    return (series / pd.Timedelta(1, "D")).to_numpy()


def _from_objects(series: pd.Series, name: str) -> Column:
    inferred = "string"
    if not isinstance(series.dtype, pd.StringDtype):
        series = series.astype(object).where(series.notna(), None)
        inferred = pd.api.types.infer_dtype(series)
    if inferred in ("date", "datetime"):
        check_zones_alike(series, name)
    try:
        match inferred:
            case "integer":
                return _from_integers(series, name)
            case "decimal" if _are_long_ids(series.dropna()):
                return _from_integers(series, name)
            case "boolean":
                return _from_pandas(series.astype(inferred), name)
            case "floating" | "mixed-integer-float" | "decimal" | "empty":
                return Column("float", series.to_numpy(np.float64, na_value=np.nan))
            case "date" | "datetime" | "datetime64":
                dtype = dtype_name(pd.Index(series.dropna()[:1].tolist()))
                return _from_pandas(pd.to_datetime(series, utc=True), name)._replace(dtype=dtype)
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
    codes = _narrowed(codes, len(levels))
    if inferred == "string":
        return Column("text", codes, levels.to_numpy(object))
    return _of_levels("text", codes, levels.infer_objects())


def _narrowed(codes: Array, levels: int) -> Array:
    return codes.astype(np.min_scalar_type(-levels - 1), copy=False)


def _are_long_ids(decimals: pd.Series) -> bool:
    """Tell whether these are whole numbers that float64 would merge."""
    return max(map(abs, decimals)) > 2**53 and all(value == int(value) for value in decimals)


def _from_integers(series: pd.Series, name: str) -> Column:
    """Hold Python's whole numbers exactly: in 64 bits if they fit, or else as labels."""
    codes, distinct = pd.factorize(series)
    whole = np.array([int(value) for value in distinct], dtype=object)
    for dtype in (np.int64, np.uint64):
        if np.iinfo(dtype).min <= whole.min() and whole.max() <= np.iinfo(dtype).max:
            absent = codes < 0 if codes.min() < 0 else None
            return Column("int", whole.astype(dtype)[codes], absent=absent)
    return Column("text", codes, whole)


def _from_arrow(values: pa.Array | pa.ChunkedArray, name: str) -> Column:
    if pa.types.is_dictionary(values.type):
        return _from_dictionary(values)
    if pa.types.is_string_view(values.type):
        values = values.cast(pa.large_string())
    if values.type in (pa.string(), pa.large_string()) and values.null_count < len(values):
        return _from_text(values)
    if pa.types.is_floating(values.type):
        return Column("float", values.to_numpy(zero_copy_only=False))
    if pa.types.is_integer(values.type) and values.null_count:
        absent = values.is_null().to_numpy(zero_copy_only=False)
        return Column("int", values.fill_null(0).to_numpy(), absent=absent)
    column = _from_pandas(values.to_pandas(date_as_object=False), name)
    return column._replace(dtype=DATE) if pa.types.is_date(values.type) else column


def _from_text(values: pa.Array | pa.ChunkedArray) -> Column:
    coded = values.dictionary_encode()
    if isinstance(coded, pa.ChunkedArray):
        coded = coded.combine_chunks()
    levels = coded.dictionary.to_numpy(zero_copy_only=False)
    return Column("text", _narrowed(coded.indices.fill_null(-1).to_numpy(), len(levels)), levels)


def _from_dictionary(values: pa.Array | pa.ChunkedArray) -> Column:
    """Join the chunks' dictionaries, which may differ, repeat a value or hold a null."""
    places: dict[object, int] = {}
    codes = [np.empty(0, np.int32)]
    dtype = ""
    for chunk in getattr(values, "chunks", [values]):
        entries = chunk.dictionary
        if pa.types.is_string_view(entries.type):
            entries = entries.cast(pa.large_string())
        levels = entries.to_pandas(date_as_object=False, integer_object_nulls=True)
        dtype = dtype_name(levels)
        present = levels.notna().to_numpy()
        recoded = np.full(len(levels) + 1, -1, np.int32)
        recoded[:-1][present] = [
            places.setdefault(level, len(places)) for level in _plain(levels[present])
        ]
        codes.append(recoded[chunk.indices.cast(pa.int64()).fill_null(-1).to_numpy()])
    return Column(
        "category", np.concatenate(codes), np.array(list(places), dtype=object), dtype=dtype
    )


def with_sorted_levels(column: Column) -> Column:
    order = np.argsort(column.levels)
    codes = np.append(np.argsort(order), -1)[column.values]
    return column._replace(values=codes, levels=column.levels[order])


def _of_levels(kind: Kind, codes: Array, levels: pd.Index) -> Column:
    return Column(kind, codes, _plain(levels), dtype=dtype_name(levels))


def _plain(levels: pd.Index | pd.Series) -> Array:
    return np.array(list(map(plain_level, levels.tolist())), dtype=object)


class OncePerLevels:
    """A function of a column's levels, which is found once for all the chunks that share them."""

    def __init__(self, function: Callable[[Array], Array]) -> None:
        self._function = function
        self._found: dict[int, Array] = {}

    def __call__(self, levels: Array) -> Array:
        if (found := self._found.get(id(levels))) is None:
            found = self._found[id(levels)] = self._function(levels)
            weakref.finalize(levels, self._found.pop, id(levels), None)
        return found


@OncePerLevels
def _hashes(levels: Array) -> Array:
    """Give one more at the end, for the code -1."""
    texts = np.array([*map(str, levels), ""], object)
    return pd.util.hash_array(texts, categorize=False)


def keys_of(column: Column, shared_codes: bool) -> Array:
    """Give each value an integer that is the same for it in every chunk."""
    values = column.values
    if column.kind in LABELLED and not shared_codes:
        return _hashes(column.levels).take(values)
    if values.dtype.kind == "f":  # a whole number may come as an integer in another chunk
        values = values.astype(np.float64)
        values = np.where(
            values == values.astype(np.int64), values.astype(np.int64), values.view(np.int64)
        )
    keys = values.astype(np.uint64)
    if column.nanoseconds is not None:  # the hash of 0 is 0, so other chunks agree
        keys ^= pd.util.hash_array(column.nanoseconds)
    return keys
