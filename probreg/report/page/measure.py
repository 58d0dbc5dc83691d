"""A difference in the response, in the reader's units: its own, percent, or points."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.formula.scales import Scale, scale_of
from probreg.report.formats.numbers import digits_for, significant
from probreg.report.plots.panels import INTERVAL_COLUMNS
from probreg.report.words.wording import Wording, separated


class Estimated(NamedTuple):
    """An estimate with the limits of its interval, which are NaN or equal if it has none."""

    estimate: float
    lower: float
    upper: float

    @property
    def has_interval(self) -> bool:
        return bool(self.upper > self.lower)

    @property
    def excludes_zero(self) -> bool:
        return bool(self.lower > 0 or self.upper < 0)

    def digits(self, value: float) -> int:
        """Give the digits that show all three to the same decimal, and tell them apart."""
        largest = np.fmax.reduce(np.abs(self))  # which skips NaN
        digits = digits_for(largest, self.upper - self.lower, least=3)
        if not (value and np.isfinite(largest)):
            return digits
        largest_decade = np.floor(np.log10(largest))
        value_decade = np.floor(np.log10(abs(float(f"{value:.2g}"))))
        return int(np.clip(digits - largest_decade + value_decade, 2, digits))


def estimated_rows(table: pd.DataFrame) -> list[Estimated]:
    return [Estimated(*row) for row in table[INTERVAL_COLUMNS].to_numpy()]


@dataclass(frozen=True)
class Measure:
    """How to state a difference in the response: in its units, in percent, or in points."""

    wording: Wording
    is_share: bool  # whether the response is 0 or 1, or true or false

    @property
    def scale(self) -> Scale | None:
        return scale_of(self.wording.recipe.responses[0])

    @property
    def is_percent(self) -> bool:
        return self.scale is not None and self.scale.kind == "log"

    @property
    def subject(self) -> str:
        if self.is_share:
            recipe = self.wording.recipe
            is_bool = recipe.kinds.get(recipe.responses[0].bare or "") == "bool"
            return (
                f"the share of rows in which {self.wording.response} is {'true' if is_bool else 1}"
            )
        if not (self.scale and self.is_percent):
            return self.wording.response
        name = self.wording.name(self.scale.name)
        offset = self.scale.offset
        return f"{name} {'plus' if offset > 0 else 'minus'} {abs(offset):g}" if offset else name

    @property
    def axis(self) -> str:
        if self.is_percent or self.is_share:
            return "difference, in percent" if self.is_percent else "percentage points"
        return f"difference in {self.wording.with_units(self.wording.recipe.response)}"

    def converted(self, differences: pd.DataFrame) -> pd.DataFrame:
        """Convert estimates and limits from the model's units to the reader's."""
        table = differences[INTERVAL_COLUMNS]
        if self.scale and self.is_percent:
            with np.errstate(over="ignore"):
                return 100 * np.expm1(self.scale.rate * table)
        return 100 * table if self.is_share else table

    def size(self, value: float, digits: int = 3, with_units: bool = True) -> str:
        number = separated(significant(abs(value), digits))
        if self.is_percent:
            return f"{number}%"
        if not with_units:
            return number
        if self.is_share:
            return f"{number} percentage points"
        return self.wording.amount(number, self.wording.recipe.response, is_difference=True)

    def change(self, difference: Estimated) -> str:
        return self.directed(difference.estimate, difference)

    def directed(self, value: float, difference: Estimated, with_units: bool = True) -> str:
        """Write one of a difference's three values, as in "2.5 kg lower"."""
        return f"{self.size(value, difference.digits(value), with_units)} {direction_of(value)}"

    def limits(self, difference: Estimated) -> str:
        """Write "1 to 3" if both limits have one sign, and otherwise "1 lower to 3 higher"."""
        ends = [difference.lower, difference.upper]
        if not difference.excludes_zero:
            return " to ".join(self.directed(end, difference, with_units=False) for end in ends)
        ends.sort(key=abs)
        return " to ".join(self.size(end, difference.digits(end), with_units=False) for end in ends)


def direction_of(value: float) -> str:
    return "lower" if value < 0 else "higher"
