"""The levels of a categorical factor, and checks that text is meant to be one."""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np

from probreg.data.columns import Column, Level
from probreg.errors import ProbregError, counted, listing
from probreg.formula.expressions import Expression, Name
from probreg.formula.limits import MOST_COLUMNS
from probreg.formula.words import quoted
from probreg.numerics.arrays import Array

_NUMBER = re.compile(r"\s*[(<>~≈]?\s*[-+−]?[$€£¥₩]?\s*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[)-]?\s*")
_WITH_UNIT = re.compile(_NUMBER.pattern + r"(?:[%$€£¥₩°]\w?|(?<=\s)[^\W\d]{1,3}|[kmc]?[gml])\s*")
DATE_TEXT = re.compile(r"\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([ T].*)?")

MOST_SIZES = 12  # more levels such as "5 kg" are measurements, and not a few named sizes
# Text is an id if it has so many levels, and nearly one for each row.
FEWEST_IDS = 10
ID_SHARE = 0.75

# Stops that are not inside a number, and characters of no width. Signs count: A+ is not A.
_STRAY = re.compile(r"[.,;:。](?!\d)|[\u00ad\u200b\u2060\ufeff]")


@dataclass(frozen=True)
class LevelCounts:
    """How many rows have each level, and the orders in which chunks declared their levels."""

    counts: dict[Level, float]
    orders: frozenset[tuple[Level, ...] | None]

    @classmethod
    def of(cls, column: Column, counts: Array | None) -> "LevelCounts":
        totals = np.bincount(column.values, counts)
        present = np.flatnonzero(totals)[: MOST_COLUMNS + 1]
        declared = column.kind == "category" and len(present) <= MOST_COLUMNS
        order = tuple(column.levels) if declared else None
        return cls(
            dict(zip(column.levels[present], totals[present], strict=True)), frozenset([order])
        )

    def __add__(self, other: "LevelCounts") -> "LevelCounts":
        if len(self.counts) > MOST_COLUMNS:  # it will be refused, so stop growing
            return self
        counts = {level: n + self.counts.get(level, 0) for level, n in other.counts.items()}
        return LevelCounts(self.counts | counts, self.orders | other.orders)

    def ordered(self) -> tuple[Level, ...]:
        """Give the levels that have rows: in their declared order, or else sorted."""
        if len(self.orders) == 1 and (declared := next(iter(self.orders))):
            return tuple(level for level in declared if level in self.counts)
        return tuple(sorted(self.counts, key=lambda level: (isinstance(level, str), level)))


def choose_levels(expression: Expression, kind: str, seen: LevelCounts) -> tuple[Level, ...]:
    """Give a factor's levels, or refuse text that is unlikely to be meant as a factor."""
    if kind == "text" and isinstance(expression.root, Name):
        _check_text(expression.root.column, seen.counts)
    if len(seen.counts) > MOST_COLUMNS:
        raise expression.span.error(
            f"{expression.name} has more than {MOST_COLUMNS:,} levels, the limit on the design's "
            f"columns. Absorb it, as in 'y ~ x | {expression.bare or 'g'}', or group its levels. "
            "If it is an id, leave it out."
        )
    if kind == "bool":
        return (False, True)
    if expression.levels is None:
        return seen.ordered()
    if unlisted := [level for level in seen.counts if level not in set(expression.levels)]:
        raise expression.span.error(f"The data has levels {listing(unlisted)} too. List them all.")
    return tuple(level for level in expression.levels if level in seen.counts)


def _check_text(name: str, counts: dict[Level, float]) -> None:
    rows = sum(counts.values())
    levels = list(counts)
    meant = _if_meant_as_levels(name)

    def matching(pattern: re.Pattern[str]) -> list[Level]:
        return [level for level in levels if pattern.fullmatch(str(level))]

    def are_most(chosen: list[Level]) -> bool:
        return sum(counts[level] for level in chosen) > rows / 2

    if are_most(dates := matching(DATE_TEXT)):
        raise ProbregError(
            f"{name!r} is text that looks like dates: {listing(dates, 3)}. Convert it with "
            f"pd.to_datetime. {meant}"
        )
    numbers = matching(_NUMBER)
    measured = matching(_WITH_UNIT) if len(levels) > MOST_SIZES or numbers else []
    if are_most(numbers + measured):
        others = [level for level in levels if level not in set(numbers)]
        strays = f", but also {listing(others)}" if others and numbers else ""
        raise ProbregError(
            f"{name!r} is text that looks like numbers: {listing(numbers or measured, 3)}{strays}. "
            f"Correct those values, or convert it with pd.to_numeric. {meant}"
        )
    # Past the limit, counting has stopped, so these are not all the rows.
    if FEWEST_IDS <= len(levels) <= MOST_COLUMNS and len(levels) > ID_SHARE * rows:
        raise ProbregError(
            f"{name!r} looks like an id: it has {len(levels):,} levels in {counted(rows, 'row')}, "
            f"such as {listing(levels[:3])}. Leave it out of the formula. {meant}"
        )
    if blank := [level for level in levels if not str(level).strip()]:
        raise ProbregError(
            f"{name!r} has the blank value {blank[0]!r} in {counted(counts[blank[0]], 'row')}. If "
            f"that means missing, replace it with None. {meant}"
        )
    check_spelling(name, levels)


def check_spelling(name: str, levels: list[Level]) -> None:
    seen: dict[str, Level] = {}
    for level in levels:
        twin = seen.setdefault(folded(level), level)
        if twin != level:
            raise ProbregError(
                f"{name!r} has levels that differ only in case, spacing, punctuation or how "
                f"letters and accents are stored: {twin!r} and {level!r}. "
                f"Spell them one way. {_if_meant_as_levels(name)}"
            )


def _if_meant_as_levels(name: str) -> str:
    return f"If its values are meant as levels, write C({quoted(name)})."


def folded(level: Level) -> str:
    text = unicodedata.normalize("NFKC", str(level)).casefold()
    return " ".join(_STRAY.sub("", text).replace("’", "'").split()) or text
