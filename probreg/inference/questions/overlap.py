"""Levels that have no rows at the values of a number where they are compared."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from probreg.data.source import Chunk
from probreg.design.rows import Rows
from probreg.design.variables import Variable


class Reach(NamedTuple):
    """The range of a number among the rows of one level."""

    factor: str
    level: object
    number: str
    low: float
    high: float


def short_reaches(
    rows: Rows, factor: Variable, number: Variable, values: Sequence[float]
) -> list[Reach]:
    """Give the levels whose rows do not span some values. The factor may be a 0/1 number."""

    def extremes(chunk: Chunk) -> list[pd.DataFrame]:
        by_level = pd.Series(number.values(chunk)).groupby(factor.values(chunk))
        return [by_level.agg(["min", "max"])]

    ranges = pd.concat(rows.masked.total(extremes)).groupby(level=0)
    return [
        Reach(factor.name, factor.levels[code] if factor.factor else code, number.name, low, high)
        for code, low, high in ranges.agg({"min": "min", "max": "max"}).itertuples()
        if min(values) < low or high < max(values)
    ]
