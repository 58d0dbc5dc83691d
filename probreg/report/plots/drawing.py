"""Panels as Matplotlib figures, in one colour-blind-safe style. pyplot is never touched."""

import base64
import io
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import compress
from typing import Any

import matplotlib as mpl
from matplotlib import dates, font_manager, rcsetup, style, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probreg.process import LIBRARY_LOCK, ignoring
from probreg.report.formats.document import printable
from probreg.report.plots.layers import COLOURS, GREY, INK, LAYERS, LegendEntry, plain
from probreg.report.plots.panels import (
    DrawnLines,
    FittedCurves,
    Forest,
    IntervalBars,
    IntervalsOverTime,
    Panel,
)

WIDTH = 4.4
HEIGHT = 3.3
WIDE = 6.6  # the data and its fit get more space, with the legend beside them
TALL = 3.9
MARGINS = 0.9  # inches of a panel's height that its title and axis take
_CJK_FONTS = (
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
    return ["DejaVu Sans", *(name for name in _CJK_FONTS if name in installed), "sans-serif"]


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


def figure(panels: list[Panel], is_narrow: bool = False) -> Figure:
    """Draw panels in a grid. Narrow ones stay legible on a phone."""
    across = 2 if len(panels) == 4 else min(len(panels), 3)
    heights = [
        max(map(_height, panels[position : position + across]))
        for position in range(0, len(panels), across)
    ]
    with _style():
        width = WIDTH if is_narrow else max(map(_width, panels))
        drawn = ShownFigure(figsize=(width * across, sum(heights)), layout="constrained")
        grid = drawn.add_gridspec(
            len(heights), across, height_ratios=[h - MARGINS for h in heights]
        )
        for position, panel in enumerate(panels):
            _draw(drawn.add_subplot(grid[position]), panel, is_narrow)
    return drawn


@contextmanager
def _defaults() -> Iterator[None]:
    """Set the user's rcParams aside. The time zone is no part of a style, so is set apart."""
    with LIBRARY_LOCK, style.context("default"), mpl.rc_context({"timezone": "UTC"}):
        yield


def image_source(panel: Panel) -> str:
    """Draw one panel as a data URL, for a page whose look no theme changes."""
    with _defaults(), _style(), ignoring("Glyph .* missing"):
        figure([panel], is_narrow=True).savefig(
            picture := io.BytesIO(), format="svg", dpi=130, metadata={"Date": None}
        )
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()


def _width(panel: Panel) -> float:
    return WIDE if isinstance(panel.layers[0], FittedCurves | IntervalsOverTime) else WIDTH


def _height(panel: Panel) -> float:
    match panel.layers:
        case [IntervalBars(series=series, labels=labels)]:
            legend = 0.25 if len(series) > 1 else 0
            return 1.05 + legend + len(labels) * (0.16 + 0.1 * len(series))
        case [Forest(studies=studies)]:
            return 1.4 + 0.19 * len(studies)
        case [FittedCurves()]:
            return TALL
    return HEIGHT


def _draw(axes: Axes, panel: Panel, is_narrow: bool) -> None:
    axes.set(xscale="log" if panel.log_x else "linear", yscale="log" if panel.log_y else "linear")
    if not panel.log_x:
        axes.xaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
    legend = []
    for layer in panel.layers:
        legend += LAYERS[type(layer)](axes, layer)
    if panel.level is not None:
        axes.axhline(panel.level, color=GREY, linewidth=0.8, zorder=0)
    for (label, x), dashes in zip(panel.marks.items(), ("--", ":", "-."), strict=False):
        legend.append((axes.axvline(x, color=INK, linewidth=1, linestyle=dashes), label))
    if panel.dates:
        axes.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=8))
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    if isinstance(panel.layers[0], FittedCurves):
        for axis in compress((axes.xaxis, axes.yaxis), (panel.log_x, panel.log_y)):
            low, high = axis.get_view_interval()
            if high < 500 * low:
                axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter("{x:,.12g}")
            axis.set_minor_formatter("")
    is_bars = isinstance(panel.layers[0], IntervalBars | Forest)
    x_label = "\n".join(
        [_lines(panel.x_label, 44), *textwrap.wrap(panel.note, 40 if is_bars else 56)]
    )
    axes.set(xlabel=x_label, ylabel=_lines(panel.y_label, 36))
    legend = [(handle, plain(label, 18)) for handle, label in legend if label]
    _draw_legend(axes, panel, legend, is_narrow)
    pad = 20 if is_bars and len(legend) > 1 else None  # as their legend stands under the title
    axes.set_title(_lines(panel.title, 32 if is_bars else 44), pad=pad)


def _draw_legend(axes: Axes, panel: Panel, legend: list[LegendEntry], is_narrow: bool) -> None:
    entries = list(zip(*legend, strict=True))
    beside: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    columns = len(legend) if sum(len(label) + 5 for _, label in legend) < 45 else 3
    below: Any = {"loc": "outside lower center", "ncols": columns, "columnspacing": 1}
    match panel.layers[0]:
        case IntervalBars():
            if len(legend) > 1:
                axes.legend(
                    *entries,
                    loc="lower right",
                    bbox_to_anchor=(1, 1),
                    ncols=4,
                    borderaxespad=0,
                    columnspacing=0.7,
                    handletextpad=0,
                    handlelength=1.4,
                )
        case FittedCurves(series=series, by=by) | IntervalsOverTime(series=series, by=by) if legend:
            (axes.figure if is_narrow else axes).legend(
                *entries,
                title=plain(by, 30) if len(series) > 1 else None,
                title_fontsize=8,
                handlelength=1.4,
                alignment="left",
                **(below if is_narrow else beside),
            )
        case DrawnLines():
            if not axes.figure.legends:  # one serves all the panels
                axes.figure.legend(*entries, **below | {"ncols": len(legend)})
        case _ if len(legend) > 3:
            axes.legend(*entries, handlelength=1.2, **beside)
        case _ if legend:
            axes.legend(*entries)


def _lines(text: str, width: int) -> str:
    """Break a label in two before shortening it."""
    first, *rest = textwrap.wrap(printable(text), width, break_long_words=False) or [""]
    return "\n".join(plain(line, width) for line in (first, " ".join(rest)) if line)
