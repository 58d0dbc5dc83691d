"""Telling a new label from a known level that comes in another type or spelling."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from functools import lru_cache
from itertools import zip_longest

import numpy as np
import pandas as pd

from probreg.data.columns import Level
from probreg.design.coding.levels import DATE_TEXT, folded
from probreg.errors import ProbregError, is_number, listing

_WHOLE = re.compile(r"[-+]?\d{1,40}(\.0*)?")
_DECIMAL = re.compile(r"[-+]?\d*\.?\d+(e[-+]\d+)?")
_DURATION = re.compile(r"-?\d+ days( .+)?")
SINGLE_WHOLE = 2**24  # from here, single precision has no fractions
REMEMBERED_LABELS = 1 << 18
_IGNORED = re.compile(r"[\s\u0300-\u036f]|(?<=\w)[-_–'](?=\w)")  # spaces, accents and joiners
SHORTEST_WORD = 4  # shorter levels, such as UK and US, differ by one letter on purpose
_MARK = re.compile(r"\d+|\b\w\w?\b")  # a number or a short word, as in "group C" or "Stage IV"


class Spellings:
    """Known levels, by what each stands for: 308 for '00308', and one text in any case."""

    def __init__(self, name: str, levels: Iterable[Level]) -> None:
        self.name = name
        self._levels: dict[object, list[Level]] = defaultdict(list)
        for level in levels:
            self._levels[_meaning(level)].append(level)
        self._spelling_matters = any(len(alike) > 1 for alike in self._levels.values())
        # The same new labels come again in every block of rows.
        self.level_of = lru_cache(REMEMBERED_LABELS, typed=True)(self._level_of)

    def like(self, label: object) -> list[Level]:
        """Give the levels that a label may stand for."""
        return self._levels.get(_meaning(label), [])

    def _level_of(self, label: Level) -> Level:
        """Give the level that a label is in another type, or else the label itself.

        Text that is only spelt like a level may or may not be that level, so it is refused.
        """
        like = self.like(label)
        if not like or label in like:
            return label
        if same := [level for level in like if str(level) == str(label)]:
            return same[0]
        is_respelt = isinstance(label, str) and all(isinstance(level, str) for level in like)
        if is_respelt and self._spelling_matters:
            return label
        if is_respelt or len(like) > 1:
            raise ProbregError(
                f"{self.name!r} has {label!r} in the new rows, where the fit had {listing(like)}. "
                "Spell it as the fit did or, if it is a new level, give it a name of its own."
            )
        return like[0]

    def check_type(self, label: object) -> None:
        """Refuse a label that is a known level in another type."""
        for level in self.like(label):
            if _type_of(level) != _type_of(label):
                raise ProbregError(
                    f"{self.name!r} was fitted on {_type_of(level)}, such as {level!r}, but here "
                    f"holds {_type_of(label)}, such as {label!r}. Convert the column."
                )


def resembling(text: str, levels: Iterable[Level]) -> list[Level]:
    """Give the levels that a text may be a respelling of, or else a mistyping."""
    letters = {level: _letters(level) for level in levels}
    typed = _letters(text)
    meaning = _meaning(text)
    respelt = [level for level in letters if letters[level] == typed or _meaning(level) == meaning]
    marks = _MARK.findall(folded(text))  # another mark is another level
    alike = (level for level in letters if _MARK.findall(folded(level)) == marks)
    return respelt or [level for level in alike if _is_typo(typed, letters[level])]


def _letters(level: Level) -> str:
    return _IGNORED.sub("", unicodedata.normalize("NFD", folded(level)))


def _is_typo(typed: str, word: str) -> bool:
    """Tell one letter that is added, dropped, changed or swapped. Two may reverse a meaning."""
    if max(len(typed), len(word)) < SHORTEST_WORD:
        return False
    start = next((i for i, (a, b) in enumerate(zip_longest(typed, word)) if a != b), 0)
    wrong, right = typed[start:], word[start:]
    is_swap = wrong[:2] == right[:2][::-1] and wrong[2:] == right[2:]
    is_slip = wrong[1:] in (right, right[1:]) or wrong == right[1:]
    return is_swap or is_slip


def _meaning(label: object) -> object:
    if isinstance(label, str):
        label = _read(label.strip())
    if isinstance(label, str):
        return folded(label)
    if isinstance(label, Decimal):
        label = _read(str(label))
    if isinstance(label, pd.Period):
        label = label.to_timestamp()
    if isinstance(label, date | np.datetime64):
        return pd.to_datetime(label, utc=True).round("ms")
    if isinstance(label, timedelta | np.timedelta64):
        label = pd.Timedelta(label) / pd.Timedelta(1, "D")
    if isinstance(label, float | np.floating) and abs(float(label)) < SINGLE_WHOLE:
        single = np.float32(label)
        return float(str(single) if float(single) == float(label) else f"{label:.14g}")
    return label if is_number(label) else folded(label)


def _read(text: str) -> object:
    """Take text for the number, date or duration that it spells, if any."""
    with suppress(ValueError, OverflowError):
        if _WHOLE.fullmatch(text):
            return int(text.partition(".")[0])
        if _DECIMAL.fullmatch(text):
            return float(text)
        if DATE_TEXT.fullmatch(text):
            return pd.to_datetime(text, format="ISO8601")
        if _DURATION.fullmatch(text):
            return pd.Timedelta(text)
    return text


def _type_of(level: object) -> str:
    if isinstance(level, bool | np.bool_):
        return "truth values"
    return "text" if isinstance(level, str) else "numbers"
