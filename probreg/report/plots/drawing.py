"""Panels as Matplotlib figures, in one colour-blind-safe style. pyplot is never touched."""

import base64
import io
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import dates, font_manager, rcsetup, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probreg.process import LIBRARY_LOCK, ignoring
from probreg.report.document import printable
from probreg.report.plots.panels import Band, Boxes, IntervalBars, Line, Panel, Points

# Okabe and Ito's palette. Series differ in marker too, for print.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
MARKERS = "osD^vPX"
BLUE = COLOURS[0]
ORANGE = COLOURS[1]
INK = "#222222"
GREY = "#8a8a8a"
WIDTH = 4.4
HEIGHT = 3.3
MARGINS = 0.9  # inches of a panel's height that its title and axis take
_LegendEntry = tuple[Artist, str]
_LINES: dict[str, dict[str, Any]] = {
    "main": {"color": ORANGE, "linewidth": 1.8},
    "series": {"linewidth": 1.5},
    "trace": {"linewidth": 0.4, "alpha": 0.7},
    "reference": {"color": INK, "linewidth": 1.3, "linestyle": "--"},
    "limit": {"color": GREY, "linewidth": 1, "linestyle": "--", "scalex": False, "scaley": False},
    "faint": {"color": "#b5b5b5", "linewidth": 0.7, "zorder": 1},
    "marks": {"color": INK, "linestyle": "", "marker": "D", "markersize": 4, "zorder": 4},
}
_WIDE_FONTS = (
    "Noto Sans CJK KR",
    "Noto Sans CJK JP",
    "NanumGothic",
    "Malgun Gothic",
    "Apple SD Gothic Neo",
    "AppleGothic",
    "Microsoft YaHei",
    "Yu Gothic",
    "Hiragino Sans",
    "Arial Unicode MS",
)


class ShownFigure(Figure):
    """A figure that a notebook can show without pyplot."""

    def savefig(self, *args: Any, **options: Any) -> None:
        with LIBRARY_LOCK:  # or it would pick up the style while another thread draws
            super().savefig(*args, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(picture := io.BytesIO(), format="png", dpi=100)
        return picture.getvalue()


@cache
def _fonts() -> list[str]:
    installed = set(font_manager.get_font_names())
    return ["DejaVu Sans", *(name for name in _WIDE_FONTS if name in installed), "sans-serif"]


@contextmanager
def _style() -> Iterator[None]:
    rules: Any = {
        "font.family": _fonts(),
        "font.size": 9,
        "text.usetex": False,
        "axes.titlesize": 10,
        "axes.titlelocation": "left",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": GREY,
        "axes.prop_cycle": rcsetup.cycler(color=COLOURS),
        "axes.formatter.limits": (-4, 6),
        "legend.frameon": False,
        "legend.fontsize": 8,
        "svg.fonttype": "none",  # the browser sets the text, in any script that it has a font for
        "svg.hashsalt": "probreg",
    }
    with LIBRARY_LOCK, mpl.rc_context(rules):
        yield


def figure(panels: list[Panel]) -> Figure:
    """Draw panels in a grid."""
    across = 2 if len(panels) == 4 else min(len(panels), 3)
    heights = [
        max(map(_height, panels[position : position + across]))
        for position in range(0, len(panels), across)
    ]
    with _style():
        drawn = ShownFigure(figsize=(WIDTH * across, sum(heights)), layout="constrained")
        grid = drawn.add_gridspec(
            len(heights), across, height_ratios=[h - MARGINS for h in heights]
        )
        for position, panel in enumerate(panels):
            _draw(drawn.add_subplot(grid[position]), panel)
    return drawn


def image_source(panel: Panel) -> str:
    """Draw one panel as a data URL."""
    with _style(), ignoring("Glyph .* missing"):
        figure([panel]).savefig(
            picture := io.BytesIO(), format="svg", dpi=130, metadata={"Date": None}
        )
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()


def _height(panel: Panel) -> float:
    match panel.layers:
        case [IntervalBars(series=series)]:
            rows = len(dict.fromkeys(label for table in series.values() for label in table.index))
            legend = 0.25 if len(series) > 1 else 0
            return 1.05 + legend + rows * (0.16 + 0.1 * len(series))
    return HEIGHT


def _plain(text: object, most: int = 44) -> str:
    """Shorten text, and keep Matplotlib from reading it as mathematics."""
    text = printable(text)
    text = text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"
    return text.replace("$", r"\$")


def _draw(axes: Axes, panel: Panel) -> None:
    axes.set(xscale="log" if panel.log_x else "linear", yscale="log" if panel.log_y else "linear")
    if not panel.log_x:
        axes.xaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
    legend = []
    for layer in panel.layers:
        legend += _LAYERS[type(layer)](axes, layer)
    if panel.level is not None:
        axes.axhline(panel.level, color=GREY, linewidth=0.8, zorder=0)
    for (label, x), dashes in zip(panel.marks.items(), ("--", ":", "-."), strict=False):
        legend.append((axes.axvline(x, color=INK, linewidth=1, linestyle=dashes), label))
    if panel.dates:
        axes.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=8))
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    is_list = isinstance(panel.layers[0], IntervalBars)
    x_label = "\n".join([_plain(panel.x_label), *textwrap.wrap(panel.note, 40 if is_list else 56)])
    axes.set(xlabel=x_label, ylabel=_plain(panel.y_label, 36))
    legend = [(handle, _plain(label, 18)) for handle, label in legend if label]
    if is_list and len(legend) > 1:
        axes.legend(
            *zip(*legend, strict=True),
            loc="lower right",
            bbox_to_anchor=(1, 1),
            ncols=4,
            borderaxespad=0,
            columnspacing=0.7,
            handletextpad=0,
            handlelength=1.4,
        )
    elif legend and not is_list:
        beside: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1), "handlelength": 1.2}
        axes.legend(*zip(*legend, strict=True), **(beside if len(legend) > 3 else {}))
    axes.set_title(
        _plain(panel.title, 32 if is_list else 44), pad=20 if is_list and len(legend) > 1 else None
    )


def _points(axes: Axes, layer: Points) -> list[_LegendEntry]:
    many = len(layer.x) > 400
    opacity = float(np.clip(14 / np.sqrt(len(layer.x) + 1), 0.22, 0.75))
    axes.scatter(
        layer.x,
        layer.y,
        s=7 if many else 14,
        color=BLUE,
        alpha=opacity,
        linewidths=0,
        rasterized=many,
    )
    for position, name in layer.named.items():
        left = layer.x[position] > np.mean(axes.get_xlim())
        axes.annotate(
            _plain(name, 20),
            (layer.x[position], layer.y[position]),
            (-4 if left else 4, 2),
            textcoords="offset points",
            ha="right" if left else "left",
            fontsize=8,
        )
    return []


def _line(axes: Axes, layer: Line) -> list[_LegendEntry]:
    if layer.role == "limit":
        axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    return [(axes.plot(layer.x, layer.y, **_LINES[layer.role])[0], layer.label)]


def _band(axes: Axes, layer: Band) -> list[_LegendEntry]:
    band = axes.fill_between(layer.x, layer.low, layer.high, color=BLUE, alpha=0.18, linewidth=0)
    return [(band, layer.label)]


def _boxes(axes: Axes, layer: Boxes) -> list[_LegendEntry]:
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
    labels = [_plain(label, 14) for label in layer.labels]
    slant: Any = {"rotation": 55, "ha": "right", "rotation_mode": "anchor"}
    crowded = max(map(len, labels)) * len(labels) > 40
    axes.set_xticks(places, labels, fontsize=8, **(slant if crowded else {}))
    return []


def _intervals(axes: Axes, layer: IntervalBars) -> list[_LegendEntry]:
    labels = list(dict.fromkeys(label for table in layer.series.values() for label in table.index))
    legend: list[_LegendEntry] = []
    count = len(layer.series)
    for position, (name, table) in enumerate(layer.series.items()):
        y = (
            np.array([labels.index(label) for label in table.index])
            + (position - (count - 1) / 2) * 0.7 / count
        )
        colour = COLOURS[position % len(COLOURS)]
        marker = MARKERS[position % len(MARKERS)]
        axes.hlines(y, table["lower"], table["upper"], color=colour, linewidth=1.6)
        legend.append(
            (axes.plot(table["estimate"], y, marker, color=colour, markersize=4.5)[0], name)
        )
    for between in range(len(labels) - 1) if count > 1 else ():
        axes.axhline(between + 0.5, color="#e8e8e8", linewidth=0.6, zorder=0)
    low, high = axes.get_xlim()
    if low - (high - low) < layer.neutral < high + (high - low):
        axes.axvline(layer.neutral, color=GREY, linewidth=0.8, zorder=0)
    axes.set_yticks(range(len(labels)), [_plain(label, 24) for label in labels], fontsize=8)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    return legend


_LAYERS: dict[type, Callable[..., list[_LegendEntry]]] = {
    Points: _points,
    Line: _line,
    Band: _band,
    Boxes: _boxes,
    IntervalBars: _intervals,
}
