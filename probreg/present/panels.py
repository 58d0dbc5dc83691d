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
    neutral: float = 0.0  # marked by a line, if it is near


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


def term_of(label: str) -> str:
    """Strip the levels from the name of a column or of an effect."""
    return re.sub(r"\[[^\]]*\]|: .*", "", str(label)) or label


def interval_panels(
    series: dict[str, pd.DataFrame], x_label: str, reading: str, most: int = 12
) -> list[Panel]:
    """Give a panel to each row that has its own units, and one to all the levels of a factor."""
    first = next(iter(series.values())).dropna(subset="estimate")
    groups: dict[str, list[str]] = {}
    for label in first.index:
        groups.setdefault(term_of(label), []).append(label)
    panels: list[Panel] = []
    for name, labels in sorted(list(groups.items())[:most], key=lambda group: len(group[1])):
        title, short = _shortened(name, labels)
        tables = {
            key: table[table.index.isin(labels[:MOST_INTERVALS])] for key, table in series.items()
        }
        shown = {key: table.rename(index=short) for key, table in tables.items() if len(table)}
        notes = [f"The first {MOST_INTERVALS} of {len(labels):,} levels."] * (
            len(labels) > MOST_INTERVALS
        )
        notes += [f"{len(groups) - most:,} more terms are not drawn."] * (
            len(groups) > most == len(panels) + 1
        )
        panels.append(Panel(title, x_label, "", [Intervals(shown)], reading, " ".join(notes)))
    return panels


def _shortened(name: str, labels: list[str]) -> tuple[str, dict[str, str]]:
    """Move what the labels of a panel share into its title."""
    if all(label.startswith(f"{name}: ") for label in labels):
        against = labels[0].rpartition(" - ")[2]
        short = [label.removeprefix(f"{name}: ").removesuffix(f" - {against}") for label in labels]
        name = f"{name}, against {against}"
    else:
        short = [", ".join(re.findall(r"\[(?:T\.)?([^\]]*)\]", label)) for label in labels]
    return name, dict(zip(labels, short if len(set(short)) == len(short) else labels, strict=True))
