"""How each kind of layer is drawn, and in what colours."""

import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from probreg.numerics.arrays import Array
from probreg.report.formats.document import printable
from probreg.report.formats.numbers import decimals_for
from probreg.report.plots.panels import (
    Band,
    Boxes,
    DrawnLines,
    FittedCurves,
    FittedSeries,
    Forest,
    IntervalBars,
    IntervalsOverTime,
    Line,
    Points,
    RankedIntervals,
)

# Okabe and Ito's palette. Series differ in marker too, for print.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
MARKERS = "osD^vPX"
BLUE = COLOURS[0]
ORANGE = COLOURS[1]
INK = "#222222"
GREY = "#8a8a8a"
MOST_TICKS = 12  # on an axis of time
REACH = 0.5  # of the data's range: how far beyond it a band may stretch the axis
LegendEntry = tuple[Artist, str]
_LINES: dict[str, dict[str, Any]] = {
    "main": {"color": ORANGE, "linewidth": 1.8},
    "data": {"color": BLUE, "linewidth": 0.4, "marker": ".", "markersize": 3.5},
    "fit": {"color": ORANGE, "linewidth": 1},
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


def _scatter(axes: Axes, x: Array, y: Array, colour: str, count: int, marker: str = "o") -> Artist:
    """Draw points, the smaller and fainter the more the panel has."""
    many = count > 400
    opacity = float(np.clip(14 / np.sqrt(count + 1), 0.22, 0.75))
    size = 7 if many else 14
    return axes.scatter(
        x, y, size, colour, marker=marker, alpha=opacity, linewidths=0, rasterized=many
    )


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


def _name_times(axes: Axes, names: list[str], times: Array, anchor: int = 0) -> None:
    """Name as many times as have room, and among them the one at `anchor`."""
    widest = max(len(plain(name, 14)) for name in names)
    least_gap = np.ptp(times) / (MOST_TICKS if widest < 4 else MOST_TICKS * 2 // 3)
    named = [anchor]
    for position in np.argsort(np.abs(times - times[anchor])):
        if np.abs(times[named] - times[position]).min() >= least_gap:
            named.append(position)
    named.sort()
    _name_levels(axes, [names[position] for position in named], times[named])
    axes.set_xticks(times, minor=True)


def _name_levels(axes: Axes, names: list[str], places: Array | None = None) -> None:
    labels = [plain(name, 14) for name in names]
    slant: Any = {"rotation": 55, "ha": "right", "rotation_mode": "anchor"}
    crowded = max(map(len, labels)) * len(labels) > 40
    ticks = np.arange(len(labels)) if places is None else places
    axes.set_xticks(ticks, labels, fontsize=8, **(slant if crowded else {}))


def _fitted(axes: Axes, layer: FittedCurves) -> list[LegendEntry]:
    count = len(layer.series)
    rows = sum(len(series.x) for series in layer.series)
    legend: list[LegendEntry] = []
    for position, series in enumerate(layer.series):
        colour = COLOURS[position]
        x = series.x
        if layer.times is not None:
            offset = _dodge(layer.times, position, count)
            x = x + offset
            line = _joined(axes, series.grid + offset, series.centre, series.mean, position)
            legend.append((line, series.label if count > 1 else f"fitted {layer.centre}"))
        elif layer.levels:
            offset = (position - (count - 1) / 2) * 0.8 / count
            jitter = np.random.default_rng(0).uniform(0.05, 0.3, len(x)) / count
            x = x + offset + jitter
            legend += _at_levels(axes, series, offset - 0.1 / count, position, layer)
        else:
            legend += _along_curve(axes, series, position, layer)
        points = _scatter(axes, x, series.y, colour, rows, MARKERS[position])
        if layer.times is not None:  # where the rows pile up on the bars
            points.set(alpha=0.2, sizes=[6])
    _keep_to_data(axes, layer)
    if layer.times is not None:
        _name_times(axes, layer.levels, layer.times)
        return legend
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


def _drawn_lines(axes: Axes, layer: DrawnLines) -> list[LegendEntry]:
    axes.set_ylim(*layer.limits)
    band = axes.fill_between(layer.grid, *layer.band, color=ORANGE, alpha=0.1, linewidth=0)
    line, *_ = axes.plot(layer.grid, layer.lines.T, color=ORANGE, linewidth=0.7, alpha=0.55)
    x = layer.x
    if layer.levels:
        _name_times(axes, layer.levels, layer.grid)
        x = x + np.random.default_rng(0).uniform(-0.1, 0.1, len(x)) * np.diff(layer.grid).min()
    points = _scatter(axes, x, layer.y, BLUE, len(x))
    points.set_zorder(3)
    return [(line, f"{len(layer.lines)} prior draws"), (band, "95% of draws"), (points, "data")]


def _keep_to_data(axes: Axes, layer: FittedCurves) -> None:
    """Let a band run off the plot, as it does where weights near zero, and not crush the data."""
    scale = axes.yaxis.get_transform()
    y = scale.transform(np.concatenate([series.y for series in layer.series]))
    y = y[np.isfinite(y)]
    if len(y) and (reach := REACH * np.ptp(y)):
        lowest, highest = scale.inverted().transform(np.array([y.min() - reach, y.max() + reach]))
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, lowest), min(high, highest))


def _dodge(times: Array, position: int, count: int) -> float:
    """Give the shift that keeps one series' bars off the others'."""
    step = min(np.diff(times).min() * 0.6 / count, np.ptp(times) / 50)
    return float((position - (count - 1) / 2) * step)


def _joined(axes: Axes, x: Array, y: Array, limits: Array, position: int) -> Artist:
    colour = COLOURS[position % len(COLOURS)]
    marker = MARKERS[position % len(MARKERS)]
    axes.vlines(x, *limits, color=colour, linewidth=1.3, zorder=3)
    return axes.plot(x, y, marker=marker, color=colour, markersize=4, linewidth=1.2, zorder=4)[0]


def _over_time(axes: Axes, layer: IntervalsOverTime) -> list[LegendEntry]:
    legend: list[LegendEntry] = []
    for position, (name, known) in enumerate(layer.series.items()):
        table = known[["estimate", "lower", "upper"]].reindex(range(len(layer.times)))
        if layer.reference is not None:
            table.loc[layer.reference] = [0, np.nan, np.nan]
        x = layer.times + _dodge(layer.times, position, len(layer.series))
        estimates, *limits = table.to_numpy().T
        legend.append((_joined(axes, x, estimates, np.array(limits), position), name))
    if layer.reference is not None:
        rule = axes.axvline(layer.times[layer.reference], color=INK, linewidth=0.8, linestyle="--")
        legend.append((rule, "reference"))
    _name_times(axes, layer.labels, layer.times, layer.reference or 0)
    return legend


def _forest(axes: Axes, layer: Forest) -> list[LegendEntry]:
    studies, count = layer.studies, len(layer.studies)
    widths = (studies["upper"] - studies["lower"]).to_numpy()
    axes.hlines(range(count), studies["lower"], studies["upper"], color=BLUE, linewidth=1)
    areas = 5 + 55 * (widths.min() / widths) ** 2
    axes.scatter(studies["estimate"], range(count), areas, BLUE, marker="s", linewidths=0)
    heights = np.r_[:count, count + 0.4 + np.arange(len(layer.pooled))]
    for y, (middle, low, high) in zip(heights[count:], layer.pooled.to_numpy(), strict=True):
        axes.fill([low, middle, high, middle], y + np.array([0, 0.4, 0, -0.4]), color=ORANGE)
        axes.axvline(middle, color=ORANGE, linewidth=0.8, linestyle=":", zorder=0)
    _mark_neutral(axes, 0)
    rows = pd.concat([studies, layer.pooled])
    form = f"z.{decimals_for(widths.min() / 2)}f"
    figures = [f"{y:{form}} ({low:{form}}, {high:{form}})" for y, low, high in rows.to_numpy()]
    axes.set_yticks(heights, [plain(label, 22) for label in rows.index], fontsize=7.5)
    beside = axes.secondary_yaxis("right")
    beside.set_yticks(heights, figures, fontsize=7.5)
    for side, spine in ((axes, "left"), (beside, "right")):
        side.tick_params(axis="y", length=0)
        side.spines[spine].set_visible(False)
    axes.set_ylim(heights[-1] + 0.8, -0.8)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 5, 10]))
    return []


def _ranked(axes: Axes, layer: RankedIntervals) -> list[LegendEntry]:
    estimates, lower, upper = layer.table.to_numpy().T
    count = len(estimates)
    ranks = np.arange(1, count + 1)
    width = float(np.clip(150 / count, 0.15, 1.2))
    axes.vlines(ranks, lower, upper, color=BLUE, alpha=0.35, linewidth=width, rasterized=True)
    extremes = {position: layer.table.index[position] for position in (0, count - 1)}
    _points(axes, Points(ranks, estimates, extremes))
    # A few fits with hardly any df would leave the others no room.
    low, high = np.nanquantile(np.r_[estimates, lower, upper], [0.02, 0.98])
    low, high = min(low, estimates[0]), max(high, estimates[-1])
    if margin := 0.15 * (high - low):
        axes.set_ylim(low - margin, high + margin)
    return []


def _mark_neutral(axes: Axes, neutral: float) -> None:
    low, high = axes.get_xlim()
    if low - (high - low) < neutral < high + (high - low):
        axes.axvline(neutral, color=GREY, linewidth=0.8, zorder=0)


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
    _mark_neutral(axes, layer.neutral)
    wrapped = [textwrap.fill(plain(label, 44), 26) for label in labels]
    axes.set_yticks(range(len(labels)), wrapped, fontsize=8, linespacing=0.95)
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
    DrawnLines: _drawn_lines,
    IntervalBars: _intervals,
    IntervalsOverTime: _over_time,
    Forest: _forest,
    RankedIntervals: _ranked,
}
