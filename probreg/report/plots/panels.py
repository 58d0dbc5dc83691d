"""What a plot shows, apart from how it is drawn. Building these needs no Matplotlib."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import compress

import pandas as pd

from probreg.design.coding.design import Label
from probreg.inference.tables import Tabulated
from probreg.numerics.arrays import Array

Words = Callable[[str], str]  # from the name of a column or the response to the reader's words
INTERVAL_COLUMNS = ["estimate", "lower", "upper"]
MOST_INTERVALS = 15
INTERVAL_READING = (
    "The point is the estimate and the bar its 95% interval. The grey line, if in view, is zero."
)


@dataclass(frozen=True)
class Points:
    """A scatter, with names for a few points by position."""

    x: Array
    y: Array
    named: dict[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Line:
    """A line whose role, a key of the styles in `layers`, sets its look."""

    x: Array
    y: Array
    role: str = "main"
    label: str = ""


@dataclass(frozen=True)
class Band:
    """A shaded range."""

    x: Array
    low: Array
    high: Array
    label: str = ""


@dataclass(frozen=True)
class Boxes:
    """A box plot for each level."""

    labels: list[str]
    groups: list[Array]


@dataclass(frozen=True)
class IntervalBars:
    """For each series, a table with estimate, lower and upper by label."""

    series: dict[str, pd.DataFrame]
    neutral: float = 0.0  # marked by a line, if it is near

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(label for table in self.series.values() for label in table.index))


@dataclass(frozen=True)
class FittedSeries:
    """A fitted curve on a grid, its two intervals as lower and upper rows, and its points."""

    label: str
    grid: Array
    centre: Array
    mean: Array
    new_row: Array | None
    x: Array
    y: Array


@dataclass(frozen=True)
class FittedCurves:
    """One or more fitted series. With `levels`, x is a level's position, or its time."""

    series: list[FittedSeries]
    levels: list[str]
    centre: str  # what the curve is: the mean, or the median
    level: str  # of the intervals
    by: str
    times: Array | None = None  # of the levels, which lines then join


@dataclass(frozen=True)
class DrawnLines:
    """Some draws of a curve on a grid, a band of all the draws, and the data's points."""

    grid: Array
    lines: Array  # draws × grid
    band: Array  # its lower and upper rows
    x: Array
    y: Array
    levels: list[str]  # that name the grid, unless it is one of numbers
    limits: Array  # of the y axis, which the lines may run off


@dataclass(frozen=True)
class IntervalsOverTime:
    """For each series, a table with estimate, lower and upper by position among the times."""

    series: dict[str, pd.DataFrame]
    labels: list[str]
    times: Array
    by: str = ""
    reference: int | None = None  # the position at which every series is zero by definition


@dataclass(frozen=True)
class Forest:
    """Studies by label, and any pooled estimate. Each table has estimate, lower and upper."""

    studies: pd.DataFrame
    pooled: pd.DataFrame


@dataclass(frozen=True)
class RankedIntervals:
    """Too many intervals to name: estimate, lower and upper by label, in order of the estimate."""

    table: pd.DataFrame


Layer = (
    FittedCurves
    | DrawnLines
    | Points
    | Line
    | Band
    | Boxes
    | IntervalBars
    | IntervalsOverTime
    | Forest
    | RankedIntervals
)


@dataclass(frozen=True)
class Panel:
    """One plot. `reading` says how to read it, and serves as its alternative text."""

    title: str
    x_label: str
    y_label: str
    layers: list[Layer]
    reading: str
    note: str = ""
    level: float | None = None  # of a horizontal rule
    marks: dict[str, float] = field(default_factory=dict)  # vertical rules, by label
    log_x: bool = False
    log_y: bool = False
    dates: bool = False  # x is in days since 1970


def interval_panels(
    series: dict[str, Tabulated], x_label: str, reading: str = INTERVAL_READING, most: int = 12
) -> list[Panel]:
    """Give a panel to each row that has its own units, and one to all the levels of a factor."""
    frame, all_labels = next(iter(series.values()))
    terms: dict[str, list[Label]] = {}
    for label in compress(all_labels, frame["estimate"].notna()):
        terms.setdefault(label.term, []).append(label)
    panels: list[Panel] = []
    for labels in sorted(list(terms.values())[:most], key=len):
        short = _short_names(labels)
        drawn = [label.name for label in labels[:MOST_INTERVALS]]
        frames = {key: frame[frame.index.isin(drawn)] for key, (frame, _) in series.items()}
        shown = {key: frame.rename(index=short) for key, frame in frames.items() if len(frame)}
        notes = []
        if len(labels) > MOST_INTERVALS:
            notes.append(f"The first {MOST_INTERVALS} of {len(labels):,} levels.")
        is_last_panel = len(panels) + 1 == most
        if is_last_panel and len(terms) > most:
            notes.append(f"{len(terms) - most:,} more terms are not drawn.")
        title = labels[0].term
        if labels[0].baseline is not None:
            title += f", against {labels[0].baseline}"
        if any(frame["lower"].isna().any() for frame in shown.values()):
            notes.append("A point with no bar has no interval: its uncertainty is unknown.")
        if all(frame["lower"].isna().all() for frame in shown.values()):
            title += " (no interval)"
        panels.append(Panel(title, x_label, "", [IntervalBars(shown)], reading, " ".join(notes)))
    return panels


def _short_names(labels: list[Label]) -> dict[str, str]:
    """Leave out what the labels of a panel share, since its title says that."""
    are_distinct = len({label.level for label in labels}) == len(labels)
    return {label.name: label.level if are_distinct else label.name for label in labels}
