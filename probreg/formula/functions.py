"""The allow-list: the row-wise functions that a formula may call.

Truth values are floats, 0 or 1, so that an undefined operand (NaN) leaves the result undefined
instead of false.
"""

from collections.abc import Callable
from functools import reduce
from inspect import Parameter, Signature, signature
from typing import Any

import numpy as np
import pandas as pd

from probreg.data.columns import LABELLED, Column, to_column
from probreg.data.labels import former_levels
from probreg.errors import ProbregError, is_number, listing, nearest
from probreg.numerics.arrays import Array
from probreg.spelling import per_reader


def _round(x: Array, decimals: float = 0) -> Array:
    return np.round(x, int(decimals))


def _clip(x: Array, a_min: Array | None = None, a_max: Array | None = None) -> Array:
    return np.clip(x, a_min, a_max)


_UFUNCS = """abs absolute fabs sign sqrt cbrt square reciprocal exp exp2 expm1 log log2 log10 log1p
    sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh hypot deg2rad
    rad2deg radians degrees floor ceil rint trunc minimum maximum negative positive subtract divide
    floor_divide mod power logaddexp heaviside"""
ARITHMETIC: dict[str, Callable[..., Array]] = {name: getattr(np, name) for name in _UFUNCS.split()}
ARITHMETIC |= {
    "add": lambda first, *rest: reduce(np.add, rest, first),
    "multiply": lambda first, *rest: reduce(np.multiply, rest, first),
    "round": _round,
    "clip": _clip,
}
LOGIC: dict[str, Callable[..., Array]] = {
    "logical_and": lambda a, b: a * b,
    "logical_or": lambda a, b: a + b - a * b,
    "logical_not": lambda a: 1 - a,
}
COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_KEEP_WHOLE = {"add", "subtract", "multiply", "floor_divide", "mod", "power", "negative", "abs"}
_KEEP_WHOLE |= {"absolute", "sign", "square", "minimum", "maximum", "clip", "round", "positive"}

Value = Any  # a Column or its array, or a constant as the user wrote it


def numbers(value: Value) -> Value:
    """Give a value as float64, which no integer column overflows."""
    if isinstance(value, Column):
        if value.kind in LABELLED:
            raise ProbregError(
                f"This needs numbers, but is given labels such as {listing(value.levels[:3])}. "
                "Convert the column with pd.to_numeric, or use it as it is."
            )
        return value.numbers()
    if value is None:
        return None
    if not isinstance(value, int | float):
        raise ProbregError(f"This needs a number or a column, not {str(value)[:40]!r}.")
    return np.float64(value)


def _is_whole(value: Value) -> bool:
    return value.kind in ("int", "bool") if isinstance(value, Column) else isinstance(value, int)


def _arithmetic(name: str) -> Callable[..., Value]:
    def apply(*args: Value, **options: Value) -> Value:
        operands = list(map(numbers, args))
        result = ARITHMETIC[name](*operands, **{key: numbers(options[key]) for key in options})
        is_whole = name in _KEEP_WHOLE and all(map(_is_whole, args))
        if name == "power":
            is_whole = is_whole and not isinstance(args[1], Column) and args[1] >= 0
        if np.ndim(result):
            return Column("int" if is_whole else "float", result)
        return int(result) if is_whole and abs(result) < 2**53 else float(result)

    return apply


def _truth(values: Array) -> Value:
    return Column("bool", values) if np.ndim(values) else bool(values)


def _logic(name: str) -> Callable[..., Value]:
    def apply(*args: Value) -> Value:
        operands = list(map(numbers, args))
        if any(np.any(np.abs(x * (1 - x)) > 0) for x in operands):
            raise ProbregError("This needs true or false values. Compare first, as in (x > 0).")
        return _truth(LOGIC[name](*operands))

    return apply


def _comparison(name: str) -> Callable[[Value, Value], Value]:
    compare = getattr(np, name)

    def apply(a: Value, b: Value) -> Value:
        if any(isinstance(side, Column) and side.kind in LABELLED for side in (a, b)):
            if name not in ("equal", "not_equal"):
                raise ProbregError("Labels have no order here. Use ==, or `in` with a list.")
            return Column("bool", _same_labels(a, b, compare))
        if isinstance(a, Column) and a.values.dtype.kind in "iu" and isinstance(b, int):
            return _truth(compare(a.values, b).astype(np.float64))  # floats would merge large ids
        left = numbers(_dated(a, b))
        right = numbers(_dated(b, a))
        return _truth(np.where(np.isnan(left) | np.isnan(right), np.nan, compare(left, right)))

    return apply


def _same_labels(a: Value, b: Value, compare: np.ufunc) -> Array:
    if isinstance(a, Column) and isinstance(b, Column):
        return compare(_labels(a), _labels(b)).astype(np.float64)
    column, constant = (a, b) if isinstance(a, Column) else (b, a)
    if is_number(constant) and all(isinstance(level, str) for level in column.levels):
        raise ProbregError(
            f"This compares text, such as {listing(column.levels[:3])}, with a number. "
            f"Write '{constant}' in quotes."
        )
    levels = column.levels
    if isinstance(constant, str) and constant.endswith(")") and constant not in levels:
        levels = former_levels(levels, column.dtype)  # the formula may be an old saved model's
    return compare(levels, _labels(constant)).astype(np.float64)[column.values]


def _labels(value: Value) -> Value:
    if isinstance(value, Column):
        column = value.labelled()
        return column.levels[column.values]
    if isinstance(value, tuple):
        raise ProbregError("A column cannot equal a list. Use `in`.")
    return value


def _dated(value: Value, other: Value) -> Value:
    """Read text that is compared with dates as a date."""
    if not (isinstance(value, str) and isinstance(other, Column) and other.kind == "date"):
        return value
    try:
        stamp = pd.to_datetime(pd.Series([value]), format="ISO8601")
    except ValueError:
        raise ProbregError(f"{value!r} is not a date. Write it as '2024-01-31'.") from None
    return float(to_column(stamp, value).values[0])


def _isin(element: Value, test_elements: Value) -> Value:
    if not isinstance(test_elements, tuple) or isinstance(test_elements, Column):
        raise ProbregError("`in` needs a list of values, as in g in ['a', 'b'].")
    matches = [numbers(_comparison("equal")(element, item)) for item in test_elements]
    return _truth(np.sign(sum(matches)))


def _where(condition: Value, x: Value, y: Value) -> Value:
    chosen = numbers(condition)
    if any(isinstance(v, str) or (isinstance(v, Column) and v.kind in LABELLED) for v in (x, y)):
        if np.ndim(chosen) != 1:
            raise ProbregError("The condition must be about a column.")
        labels = np.where(chosen != 0, *(np.array(_labels(v), dtype=object) for v in (x, y)))
        labels[np.isnan(chosen)] = None
        return to_column(labels, "where")
    values = np.where(np.isnan(chosen), np.nan, np.where(chosen != 0, numbers(x), numbers(y)))
    is_whole = _is_whole(x) and _is_whole(y)
    return Column("int" if is_whole else "float", values) if values.ndim else float(values)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: _arithmetic(name) for name in ARITHMETIC},
    **{name: _logic(name) for name in LOGIC},
    **{name: _comparison(name) for name in COMPARISONS},
    "isin": _isin,
    "where": _where,
}


def signature_of(name: str) -> Signature:
    """Give a function's arguments. A ufunc's extra ones, which write to arrays, are left out."""
    function = ARITHMETIC.get(name) or LOGIC.get(name) or FUNCTIONS[name]
    if isinstance(function, np.ufunc):
        return Signature([Parameter(x, Parameter.POSITIONAL_ONLY) for x in "xy"[: function.nin]])
    return signature(function)


def call_from_context(
    name: str, function: Callable[..., Value], args: list[Value], options: dict[str, Value]
) -> Column:
    """Call a function from `context`, and check on a few rows that it is row-wise."""

    def on(rows: slice | Array) -> Column:
        def given(value: Value) -> Value:
            return value.take(rows).to_pandas() if isinstance(value, Column) else value

        try:
            result = function(*map(given, args), **{k: given(v) for k, v in options.items()})
            if np.ndim(result) == 2:
                return Column("float", np.asarray(result, dtype=np.float64).T)
            return to_column(result, f"the result of {name}")
        except Exception as error:  # the user's own code may raise anything
            raise ProbregError(
                f"{name} failed with {type(error).__name__}: {error}. It is given each column "
                "as a pandas Series, and must give one value for each row."
            ) from error

    columns = [value for value in (*args, *options.values()) if isinstance(value, Column)]
    full = on(slice(None))
    size = len(columns[0].values)
    few = np.arange(0, size, size // 16 + 1)
    subsets = few[::2], few[: len(few) // 2], few[len(few) // 2 :]

    def agrees_on(rows: Array) -> bool:
        return _same(on(rows), full._replace(values=full.values[..., rows]))

    if full.values.shape[-1] != size or not all(agrees_on(rows) for rows in subsets if len(rows)):
        raise ProbregError(
            f"{name} is not row-wise: what it gives for a row depends on the other rows, so "
            "predictions would be wrong. Use center, standardize or poly, or add a column."
        )
    if full.absent is not None:
        return Column("int", np.where(full.absent, np.nan, full.values))
    return full


def _same(a: Column, b: Column) -> bool:
    if a.values.shape != b.values.shape or (a.kind in LABELLED) != (b.kind in LABELLED):
        return False
    if a.kind in LABELLED:
        return a.to_pandas().equals(b.to_pandas())
    return np.allclose(a.numbers(), b.numbers(), rtol=1e-12, atol=0, equal_nan=True)


def unknown_function(name: str, known: list[str]) -> str:
    """Explain why a call is not allowed, and what to write instead."""
    owner, _, last = name.rpartition(".")
    if last in ("mean", "average", "median", "nanmean"):
        variable = "x" if owner in ("", "np", "numpy") else owner
        instead = f"Write center({variable}), which remembers the mean for new rows."
    elif last in ("std", "var", "sd", "nanstd"):
        instead = "Write standardize(x), which remembers the mean and sd for new rows."
    elif last in ("factor", "ln", "ifelse", "ns"):
        equivalent = {"factor": "C", "ln": "log", "ifelse": "where", "ns": "cr"}[last]
        instead = f"Write {equivalent}() instead."
    else:
        hint = per_reader("Pass your own row-wise functions in context=.", "Or add it as a column.")
        instead = f"{nearest(last, known)} {hint}"
    return f"{name}() is not among the row-wise functions that a formula may call. {instead}"
