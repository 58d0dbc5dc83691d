"""The arguments of `probreg.compare`, checked."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeGuard

import pandas as pd
from pandas.api.types import is_bool, is_float

from probreg.data.labels import plain_level
from probreg.errors import ProbregError, check_whole
from probreg.report.tables.model_table import Layout
from probreg.report.words.naming import Labels, checked_labels

MOST_DIGITS = 15
STARS = (0.05, 0.01, 0.001)


def model_names(names: Sequence[str] | None, keys: Sequence[object]) -> list[str]:
    """Head each model as the user says, else by any key that it has in `Fits`, else by number."""
    count = len(keys)
    if names is None:
        words = list(map(_key_words, keys))
        return [
            key if key and words.count(key) == 1 else f"{key} ({number})".strip()
            for number, key in enumerate(words, 1)
        ]
    names = _texts("names", names)
    if not count == len(names) == len(set(names)):
        raise ProbregError(
            f"names must have a different name for each model, {count} in all, not {names!r}."
        )
    return names


def _key_words(key: object) -> str:
    parts = key if isinstance(key, tuple) else () if key is None else (key,)
    return ", ".join(str(plain_level(part)) for part in parts)


def checked_layout(
    labels: Labels | None,
    keep: Sequence[str] | None,
    drop: Sequence[str] | None,
    digits: int | None,
    stars: bool | Sequence[float],
    extra: Mapping[str, Sequence[str]],
) -> Layout:
    return Layout(
        checked_labels(labels),
        None if keep is None else _texts("keep", keep),
        () if drop is None else _texts("drop", drop),
        None if digits is None else check_whole("digits", digits, 0, MOST_DIGITS),
        _star_levels(stars),
        extra,
    )


def extra_rows(extra: object, count: int) -> dict[str, list[str]]:
    """Take a heading and a cell for each model. Truth values are Yes and No, and None is blank."""
    rows = {}
    for heading, cells in extra.items() if isinstance(extra, Mapping) else [(None, extra)]:
        if not (isinstance(heading, str) and _is_list(cells) and len(cells) == count):
            raise ProbregError(
                f"extra must map each heading to a list with a cell for each model, {count} in "
                "all, as in {'Controls': ['No', 'Yes']}."
            )
        rows[heading] = list(map(_cell, cells))
    return rows


def _cell(value: object) -> str:
    if is_bool(value):
        return "Yes" if value else "No"
    if pd.isna(value) is True:
        return ""
    return f"{value:.6g}" if is_float(value) else str(value)


def _star_levels(stars: object) -> list[float]:
    if is_bool(stars):
        return list(STARS) if stars else []
    levels: list[Any] = list(stars) if _is_list(stars) else [stars]
    if not all(is_float(level) and 0 < level < 1 for level in levels):
        raise ProbregError(
            f"stars must be True, False, or levels such as (0.1, 0.05, 0.01), not {stars!r}."
        )
    return sorted(set(levels), reverse=True)


def _is_list(given: object) -> TypeGuard[Collection[Any]]:
    return isinstance(given, Collection) and not isinstance(given, str | Mapping)


def _texts(argument: str, given: object) -> list[str]:
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(item, str) for item in items):
        raise ProbregError(f"{argument} must be a name or a list of names, not {given!r}.")
    return list(map(str, items))
