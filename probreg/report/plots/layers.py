"""How each kind of layer is drawn, and in what colours."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from probreg.numerics.arrays import Array
from probreg.report.formats.document import printable
from probreg.report.plots.panels import (
    Band,
    Boxes,
    FittedCurves,
    FittedSeries,
    IntervalBars,
    Line,
    Points,
)

# Okabe and Ito's palette. Series differ in marker too, for print.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
MARKERS = "osD^vPX"
BLUE = COLOURS[0]
ORANGE = COLOURS[1]
INK = "#222222"
GREY = "#8a8a8a"
LegendEntry = tuple[Artist, str]
_LINES: dict[str, dict[str, Any]] = {
    "main": {"color": ORANGE, "linewidth": 1.8},
    "series": {"linewidth": 1.5},
    "trace": {"linewidth": 0.4, "alpha": 0.7},
    "reference": {"color": INK, "linewidth": 1.3, "linestyle": "--"},
    "limit": {"color": GREY, "linewidth": 1, "linestyle": "--", "scalex": False, "scaley": False},
    "faint": {"color": "#b5b5b5", "linewidth": 0.7, "zorder": 1},
    "marks": {"color": INK, "linestyle": "", "marker": "D", "markersize": 4, "zorder": 4},
}


def plain(text: object, most: int = 44) -> str:
    """Shorten text, and keep Matplotlib from reading it as mathematics."""
    text = printable(text)
    text = text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"
    return text.replace("$", r"\$")


def _scatter(axes: Axes, x: Array, y: Array, colour: str, count: int, marker: str = "o") -> None:
    """Draw points, the smaller and fainter the more the panel has."""
    many = count > 400
    opacity = float(np.clip(14 / np.sqrt(count + 1), 0.22, 0.75))
    size = 7 if many else 14
    axes.scatter(x, y, size, colour, marker=marker, alpha=opacity, linewidths=0, rasterized=many)


def _points(axes: Axes, layer: Points) -> list[LegendEntry]:
    _scatter(axes, layer.x, layer.y, BLUE, len(layer.x))
    for position, name in layer.named.items():
        left = layer.x[position] > np.mean(axes.get_xlim())
        axes.annotate(
            plain(name, 20),
            (layer.x[position], layer.y[position]),
            (-4 if left else 4, 2),
            textcoords="offset points",
            ha="right" if left else "left",
            fontsize=8,
        )
    return []


def _line(axes: Axes, layer: Line) -> list[LegendEntry]:
    if layer.role == "limit":
        axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    return [(axes.plot(layer.x, layer.y, **_LINES[layer.role])[0], layer.label)]


def _band(axes: Axes, layer: Band) -> list[LegendEntry]:
    band = axes.fill_between(layer.x, layer.low, layer.high, color=BLUE, alpha=0.18, linewidth=0)
    return [(band, layer.label)]


def _boxes(axes: Axes, layer: Boxes) -> list[LegendEntry]:
    places = range(len(layer.labels))
    axes.boxplot(
        layer.groups,
        positions=places,
        widths=0.6,
        patch_artist=True,
        boxprops={"facecolor": "#cfe3f1", "edgecolor": BLUE},
        medianprops={"color": ORANGE, "linewidth": 1.6},
        whiskerprops={"color": BLUE},
        showcaps=False,
        flierprops={
            "marker": ".",
            "markeredgecolor": "none",
            "markerfacecolor": BLUE,
            "markersize": 4,
            "rasterized": True,
        },
    )
    _name_levels(axes, layer.labels)
    return []


def _name_levels(axes: Axes, names: list[str]) -> None:
    labels = [plain(name, 14) for name in names]
    slant: Any = {"rotation": 55, "ha": "right", "rotation_mode": "anchor"}
    crowded = max(map(len, labels)) * len(labels) > 40
    axes.set_xticks(range(len(labels)), labels, fontsize=8, **(slant if crowded else {}))


def _fitted(axes: Axes, layer: FittedCurves) -> list[LegendEntry]:
    count = len(layer.series)
    rows = sum(len(series.x) for series in layer.series)
    legend: list[LegendEntry] = []
    for position, series in enumerate(layer.series):
        colour = COLOURS[position]
        x = series.x
        if layer.levels:
            offset = (position - (count - 1) / 2) * 0.8 / count
            jitter = np.random.default_rng(0).uniform(0.05, 0.3, len(x)) / count
            x = x + offset + jitter
            legend += _at_levels(axes, series, offset - 0.1 / count, position, layer)
        else:
            legend += _along_curve(axes, series, position, layer)
        _scatter(axes, x, series.y, colour, rows, MARKERS[position])
    if layer.levels:
        _name_levels(axes, layer.levels)
    if count > 1 and not all(np.isnan(series.mean).all() for series in layer.series):
        inner = (
            Line2D([], [], color=GREY, linewidth=3.5)
            if layer.levels
            else Patch(color=GREY, alpha=0.4)
        )
        outer = Line2D([], [], color=GREY, linewidth=0.8, linestyle="-" if layer.levels else ":")
        legend.append((inner, f"{layer.level} interval"))
        if layer.series[0].new_row is not None:
            legend.append((outer, f"{layer.level} of new rows"))
    return legend


def _along_curve(
    axes: Axes, series: FittedSeries, position: int, layer: FittedCurves
) -> list[LegendEntry]:
    grid = series.grid
    if len(layer.series) > 1:
        colour = COLOURS[position]
        if series.new_row is not None:
            axes.plot(grid, series.new_row.T, ":", color=colour, linewidth=0.8)
        axes.fill_between(grid, *series.mean, color=colour, alpha=0.25, linewidth=0)
        return [(axes.plot(grid, series.centre, color=colour, zorder=3)[0], series.label)]
    outer = None
    if series.new_row is not None:
        outer = axes.fill_between(grid, *series.new_row, color=ORANGE, alpha=0.12, linewidth=0)
    inner = axes.fill_between(grid, *series.mean, color=ORANGE, alpha=0.35, linewidth=0)
    [line] = axes.plot(grid, series.centre, zorder=3, **_LINES["main"])
    return _legend_entries(line, inner, outer, layer)


def _at_levels(
    axes: Axes, series: FittedSeries, offset: float, position: int, layer: FittedCurves
) -> list[LegendEntry]:
    is_alone = len(layer.series) == 1
    colour = ORANGE if is_alone else COLOURS[position]
    x = series.grid + offset
    outer = None
    if series.new_row is not None:
        outer = axes.vlines(x, *series.new_row, color=colour, linewidth=0.8)
    inner = axes.vlines(x, *series.mean, color=colour, linewidth=3.5, alpha=0.7)
    [marker] = axes.plot(
        x, series.centre, MARKERS[position], color=colour, markersize=5, markeredgecolor=INK
    )
    return _legend_entries(marker, inner, outer, layer) if is_alone else [(marker, series.label)]


def _legend_entries(
    centre: Artist, inner: Artist, outer: Artist | None, layer: FittedCurves
) -> list[LegendEntry]:
    return [
        (centre, f"fitted {layer.centre}"),
        (inner, f"its {layer.level} interval"),
        *([(outer, f"{layer.level} of new rows")] if outer else []),
    ]


def _intervals(axes: Axes, layer: IntervalBars) -> list[LegendEntry]:
    labels = layer.labels
    legend: list[LegendEntry] = []
    count = len(layer.series)
    for position, (name, table) in enumerate(layer.series.items()):
        offset = (position - (count - 1) / 2) * 0.7 / count
        y = np.array([labels.index(label) for label in table.index]) + offset
        colour = COLOURS[position % len(COLOURS)]
        marker = MARKERS[position % len(MARKERS)]
        axes.hlines(y, table["lower"], table["upper"], color=colour, linewidth=1.6)
        [points] = axes.plot(table["estimate"], y, marker, color=colour, markersize=4.5)
        legend.append((points, name))
    for between in range(len(labels) - 1) if count > 1 else ():
        axes.axhline(between + 0.5, color="#e8e8e8", linewidth=0.6, zorder=0)
    low, high = axes.get_xlim()
    if low - (high - low) < layer.neutral < high + (high - low):
        axes.axvline(layer.neutral, color=GREY, linewidth=0.8, zorder=0)
    axes.set_yticks(range(len(labels)), [plain(label, 24) for label in labels], fontsize=8)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    return legend


LAYERS: dict[type, Callable[..., list[LegendEntry]]] = {
    Points: _points,
    Line: _line,
    Band: _band,
    Boxes: _boxes,
    FittedCurves: _fitted,
    IntervalBars: _intervals,
}
