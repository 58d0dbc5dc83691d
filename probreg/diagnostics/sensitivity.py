"""A check of an answer, and whether what it finds matters."""

from dataclasses import dataclass

import pandas as pd

from probreg.diagnostics.causes.records import Cause, Fix
from probreg.diagnostics.deletion import Omission

MOST_SHIFT = 1.0  # in standard errors
MOST_WIDENING = 1.5
_NAMES = {
    "as fitted": "as fitted",
    "weighted": "with weights",
    "unweighted": "without weights",
    "robust": "robust errors",
    "resistant": "resistant fit",
    "posterior": "the posterior",
}


@dataclass(frozen=True)
class Variant:
    """Another way to fit the same data. Its `fix` is None if no arguments can express it."""

    kind: str  # "finding", "omission", or one of those that have a name of their own
    fix: Fix | None
    cause: Cause | None = None
    omission: Omission | None = None

    @property
    def name(self) -> str:
        if cause := self.cause:
            return f"{cause.kind}: {cause.variable}" if cause.variable else cause.kind
        if omission := self.omission:
            return f"without {omission.column or 'row'} {omission.label}"
        return _NAMES[self.kind]


@dataclass(frozen=True, eq=False)
class Checked:
    """The answers under one variant: their estimates, errors and limits, or a `reason`."""

    variant: Variant
    table: pd.DataFrame
    is_fitted: bool = True  # whether the variant itself could be

    def against(self, as_fitted: "Checked") -> pd.DataFrame:
        """Give each answer's `shift` and `width_ratio`."""
        after = self.table
        before = as_fitted.table.loc[after.index]
        widths = (after["upper"] - after["lower"]) / (before["upper"] - before["lower"])
        shifts = (after["estimate"] - before["estimate"]) / before["std_error"]
        return pd.DataFrame({"shift": shifts, "width_ratio": widths})

    def changes(self, as_fitted: "Checked") -> pd.DataFrame:
        """Tell for each answer which of the changes that matter it undergoes."""
        after = self.table
        before = as_fitted.table.loc[after.index]
        ratios = self.against(as_fitted)
        return pd.DataFrame(
            {
                "is_lost": before["lower"].notna() & after["lower"].isna(),
                "admits_zero": _excludes_zero(before) & (after["lower"] * after["upper"] <= 0),
                "moves": ratios["shift"].abs() > MOST_SHIFT,
                "widens": ratios["width_ratio"] > MOST_WIDENING,
            }
        )

    def matters(self, as_fitted: "Checked") -> bool:
        return bool(self.changes(as_fitted).to_numpy().any())


def _excludes_zero(table: pd.DataFrame) -> pd.Series:
    return (table["lower"] > 0) | (table["upper"] < 0)
