"""What a plot shows, apart from how it is drawn. Building these needs no Matplotlib."""

import re
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from probreg.core.arrays import Array

MOST_INTERVALS = 15


@dataclass(frozen=True)
class Points:
    """A scatter, with names for a few points by position."""

    x: Array
    y: Array
    named: dict[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Line:
    """A line whose role sets its look: main, series, trace, reference, limit, faint or marks."""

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
class Intervals:
    """For each series, a table with estimate, lower and upper by label."""

    series: dict[str, pd.DataFrame]


@dataclass(frozen=True)
class Panel:
    """One plot. `reading` says how to read it, and serves as its alternative text."""

    title: str
    x_label: str
    y_label: str
    layers: list[Any]
    reading: str
    note: str = ""
    level: float | None = None  # of a horizontal rule
    marks: dict[str, float] = field(default_factory=dict)  # vertical rules, by label
    log_x: bool = False
    log_y: bool = False
    dates: bool = False  # x is in days since 1970


def figure(panels: list[Panel]) -> Any:
    """Draw panels as a Matplotlib figure."""
    from probreg.present import drawing

    return drawing.figure(panels)


def interval_panels(
    series: dict[str, pd.DataFrame], x_label: str, reading: str, most: int = 12
) -> list[Panel]:
    """Give a panel to each row that has its own units, and one to all the levels of a factor."""
    first = next(iter(series.values())).dropna(subset="estimate")
    groups: dict[str, list[str]] = {}
    for label in first.index:
        groups.setdefault(re.sub(r"\[[^\]]*\]|: .*", "", label) or label, []).append(label)
    panels: list[Panel] = []
    for name, labels in list(groups.items())[:most]:
        shown = {
            key: table[table.index.isin(labels[:MOST_INTERVALS])] for key, table in series.items()
        }
        shown = {
            key: table.rename(index=lambda label, name=name: _short(label, name))
            for key, table in shown.items()
            if len(table)
        }
        notes = [f"The first {MOST_INTERVALS} of {len(labels):,} levels."] * (
            len(labels) > MOST_INTERVALS
        )
        notes += [f"{len(groups) - most:,} more terms are not drawn."] * (
            len(groups) > most == len(panels) + 1
        )
        panels.append(Panel(name, x_label, "", [Intervals(shown)], reading, " ".join(notes)))
    return panels


def _short(label: str, group: str) -> str:
    """Drop what the title of a panel already says."""
    return (
        label.removeprefix(group)
        .removeprefix(": ")
        .removeprefix("[T.")
        .removeprefix("[")
        .removesuffix("]")
        if label.startswith(group)
        else label
    )
