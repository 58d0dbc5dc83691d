"""What each diagnostic plot shows, with a line on how to read it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
import scipy  # which loads a submodule on first use

from probreg.diagnostics.influence import INFLUENTIAL
from probreg.diagnostics.plot_rows import PlotRows
from probreg.inference.questions.times import is_calendar
from probreg.numerics.arrays import Array, commonest
from probreg.report.plots.panels import Band, Boxes, Layer, Line, Panel, Points, Words

MOST_BOXES = 20
MOST_GROUPINGS = 2
MOST_JOINED = 400  # times; a line through more is a blur
FEW_VALUES = 12  # with fewer, a line joins their means


def against_fitted(rows: PlotRows, words: Words = str) -> list[Panel]:
    reading = (
        "The points should form a level band. A bend is a missing curve; a funnel is changing "
        "variance."
    )
    title = "Residuals against fitted values"
    return [_against(rows, None, rows.random.weighted, title, _residual_name(rows), reading, words)]


def scale_location(rows: PlotRows, words: Words = str) -> list[Panel]:
    reading = "The line follows the size of the residuals, and should be level."
    sizes = np.sqrt(np.abs(rows.random.standardised))
    panel = _against(
        rows, None, sizes, "Scale and location", "√|standardised residual|", reading, words
    )
    return [replace(panel, level=None)]


def against_variables(rows: PlotRows, words: Words = str) -> list[Panel]:
    return [
        _against(
            rows,
            name,
            rows.random.weighted,
            f"Residuals against {words(name)}",
            _residual_name(rows),
            "The residuals should be centred on zero, and equally spread all along.",
            words,
        )
        for name in rows.variables
    ]


def against_time(rows: PlotRows, words: Words = str) -> list[Panel]:
    """Go by `time=` or, without it, by a variable that is a date or a period."""
    recipe = rows.estimate.recipe
    times = rows.random.times or {
        name: rows.random.variables[name]
        for name, variable in rows.variables.items()
        if variable.moments and not variable.is_binary and is_calendar(recipe, variable)
    }
    reading = (
        "The residuals should scatter about zero at all times. Runs on one side mean that rows "
        "close in time are alike."
    )
    y = rows.random.weighted
    panels = []
    for name, x in list(times.items())[:1]:
        x = x.astype(float)
        order = np.argsort(x, kind="stable")
        layers: list[Layer] = [Points(x, y), _local_mean(x, y, share=0.2)]
        if len(np.unique(x)) == len(x) <= MOST_JOINED:
            layers.append(Line(x[order], y[order], "faint"))
        panel = Panel("Residuals over time", words(name), _residual_name(rows), layers, reading)
        dates = recipe.kinds.get(name) == "date"
        panels.append(replace(panel, note=_sample_note(rows), level=0, dates=dates))
    return panels


def against_groups(rows: PlotRows, words: Words = str) -> list[Panel]:
    reading = (
        "A box holds the middle half of a group's residuals. The boxes should lie about zero, and "
        "be of like height."
    )
    y = rows.random.weighted
    panels = []
    for name, labels in list(rows.random.groups.items())[:MOST_GROUPINGS]:
        codes, levels = pd.factorize(labels, sort=True)
        shown = _commonest_codes(codes)
        names = list(map(_level_name, levels))
        boxes = Boxes([names[code] for code in shown], [y[codes == code] for code in shown])
        note = _sample_note(rows)
        if len(shown) < len(levels):
            note = f"The {len(shown)} largest groups. {note}"
        title = f"Residuals by {words(name)}"
        panels.append(Panel(title, words(name), _residual_name(rows), [boxes], reading, note, 0))
    return panels


def _level_name(level: object) -> str:
    if isinstance(level, tuple):
        return ":".join(map(_level_name, level))
    return f"{level:.15g}" if isinstance(level, float) else str(level).removesuffix(" 00:00:00")


def partial(rows: PlotRows, words: Words = str) -> list[Panel]:
    panels = []
    for name in rows.variables:
        if (part := rows.random.parts.get(name)) is None:
            continue
        reading = (
            "The dashed line is the variable's part of the fit. The solid one should follow it."
        )
        title = f"Partial residuals of {words(name)}"
        panel = _against(
            rows, name, part + rows.random.raw, title, "fitted part + residual", reading, words
        )
        x = rows.random.variables[name]
        order = np.argsort(x)[np.linspace(0, len(x) - 1, min(len(x), 300)).astype(int)]
        panel.layers.append(Line(x[order], part[order], "reference"))
        panels.append(replace(panel, level=None))
    return panels


def qq(rows: PlotRows) -> list[Panel]:
    values = rows.random.standardised
    values = np.sort(values[np.isfinite(values)])
    n = len(values)
    ranks = np.arange(1, n + 1)
    expected = scipy.special.ndtri((ranks - 0.375) / (n + 0.25))  # Blom's positions
    band_ranks = np.unique(np.r_[ranks[:20], ranks[:: n // 80 + 1], ranks[-20:]])
    # The k-th of n ordered uniforms is Beta(k, n + 1 - k).
    low, high = (
        scipy.special.ndtri(scipy.special.betaincinv(band_ranks, n + 1 - band_ranks, p))
        for p in (0.025, 0.975)
    )
    layers: list[Layer] = [Band(expected[band_ranks - 1], low, high), Points(expected, values)]
    reading = (
        "Normal errors keep about 95% of the points inside the band. Ends that curl away are heavy "
        "tails or skew."
    )
    return [
        Panel(
            "Normal Q-Q",
            "normal quantile",
            "standardised residual",
            layers,
            reading,
            _sample_note(rows),
        )
    ]


def leverage(rows: PlotRows) -> list[Panel]:
    drawn = rows.with_extremes
    h = drawn.leverage
    cooks = np.nan_to_num(drawn.cooks_distance)
    worst = [row for row in np.argsort(-cooks)[:3] if cooks[row] > max(0.1, 0.2 * cooks.max())]
    grid = np.linspace(h.max() / 50, min(h.max() * 1.05, 0.999), 60)
    # Cook's distance is r² h / (rank (1 - h)), solved here for r.
    contour = np.sqrt(INFLUENTIAL * rows.estimate.rank * (1 - grid) / grid)
    layers: list[Layer] = [
        Points(h, drawn.standardised, {int(row): str(drawn.labels[row]) for row in worst}),
        Line(grid, contour, "limit"),
        Line(grid, -contour, "limit"),
    ]
    moved, x_label = "the fit", "leverage"
    if rows.estimate.recipe.groupings:
        moved, x_label = "the coefficients", "leverage on the coefficients"
    reading = (
        "A row beyond a dashed line, if one is in view, has a Cook's distance over "
        f"{INFLUENTIAL} and moves {moved} alone."
    )
    note = _sample_note(rows, ", and extremes")
    return [Panel("Leverage", x_label, "standardised residual", layers, reading, note, level=0)]


def sigma(rows: PlotRows, words: Words = str) -> list[Panel]:
    name = driver(rows)
    reading = (
        "The dashed line is the sd that the model assumes, and the solid one is the sd of the "
        "residuals. They should agree."
    )
    y_label = f"|residual| in {words(rows.estimate.recipe.response)}"
    sizes = rows.random.sizes
    panel = _against(
        rows, name, sizes, "Fitted and observed sd", y_label, reading, words, _local_sd
    )
    x = _x(rows, name)
    sds = rows.random.sigma
    if isinstance(panel.layers[0], Boxes):
        by_level = [np.sqrt(np.mean(sds[x == code] ** 2)) for code in _commonest_codes(x)]
        panel.layers.append(Line(np.arange(len(by_level)), np.array(by_level), "marks"))
    else:
        panel.layers.append(replace(_local_mean(x, sds, share=0.1), role="reference"))
    return [replace(panel, level=None)]


def before_and_after(before: PlotRows, after: PlotRows, words: Words = str) -> list[Panel]:
    reading = (
        "Each residual is divided by the sd that the model gives it. Weights that work leave an "
        "even band."
    )
    return [
        _against(
            rows,
            driver(after),
            rows.random.standardised,
            title,
            "standardised residual",
            reading,
            words,
        )
        for title, rows in {"Before weighting": before, "After weighting": after}.items()
    ]


def driver(rows: PlotRows) -> str | None:
    """Name the variable along which the variance is best seen, or None for the fitted values."""
    log_variance = rows.estimate.recipe.log_variance
    if log_variance and not log_variance.design:
        return None
    return next(iter(rows.variables), None)


def diagnostics(rows: PlotRows) -> list[Panel]:
    return against_fitted(rows) + scale_location(rows) + qq(rows) + leverage(rows)


KINDS: dict[str, Callable[[PlotRows], list[Panel]]] = {
    "diagnostics": diagnostics,
    "residuals": against_fitted,
    "scale_location": scale_location,
    "qq": qq,
    "leverage": leverage,
    "variables": against_variables,
    "partial": partial,
    "sigma": sigma,
}


def _local_mean(x: Array, y: Array, share: float = 0.6) -> Line:
    """Give a local linear mean, or the mean at each value if there are only a few."""
    from statsmodels.nonparametric.smoothers_lowess import lowess

    x = x[np.isfinite(y)]
    y = y[np.isfinite(y)]
    values, codes = np.unique(x, return_inverse=True)
    if len(values) < FEW_VALUES:
        return Line(values, np.bincount(codes, y) / np.bincount(codes))
    ends = max(len(values) // 100, 1)  # the last few points would bend the line by themselves
    grid = values[np.unique(np.linspace(ends, len(values) - 1 - ends, 60).astype(int))]
    share = max(share, min(8 / len(x), 1))
    with np.errstate(all="ignore"):
        return Line(grid, lowess(y, x - x.mean(), frac=share, it=0, xvals=grid - x.mean()))


def _local_sd(x: Array, sizes: Array) -> Line:
    squares = _local_mean(x, sizes**2)
    root_mean_square = np.sqrt(np.maximum(squares.y, 0))
    # Smoothed squares can dip below zero. The mean size seldom does, and is a lower bound on an sd.
    return replace(squares, y=np.maximum(root_mean_square, _local_mean(x, sizes).y))


def _against(
    rows: PlotRows,
    name: str | None,
    y: Array,
    title: str,
    y_label: str,
    reading: str,
    words: Words,
    smooth: Callable[[Array, Array], Line] = _local_mean,
) -> Panel:
    """Draw values against a variable, or with no name against the fitted values."""
    recipe = rows.estimate.recipe
    x = _x(rows, name)
    note = _sample_note(rows)
    layers: list[Layer]
    if name is not None and (levels := rows.variables[name].levels):
        codes = _commonest_codes(x)
        groups = [y[(x == code) & np.isfinite(y)] for code in codes]
        layers = [Boxes([str(levels[code]) for code in codes], groups)]
        if len(codes) < len(levels):
            note = f"The {len(codes)} commonest levels. {note}"
    elif rows.estimate.description.resistance:  # where a row with no weight has no leverage
        layers = [Points(x, y), smooth(x, np.where(rows.random.leverage > 0, y, np.nan))]
        note = f"The line follows the rows that count. {note}".strip()
    else:
        layers = [Points(x, y), smooth(x, y)]
    x_label = f"fitted {words(recipe.response)}" if name is None else words(name)
    if name is None and recipe.random:
        x_label += ", without random effects"
    dates = name is not None and recipe.kinds[name] == "date"
    return Panel(title, x_label, y_label, layers, reading, note, level=0, dates=dates)


def _x(rows: PlotRows, name: str | None) -> Array:
    return rows.random.fitted if name is None else rows.random.variables[name]


def _commonest_codes(codes: Array) -> Array:
    counts = np.bincount(codes)
    return np.sort(commonest(counts, min(MOST_BOXES, int(np.count_nonzero(counts)))))


def _residual_name(rows: PlotRows) -> str:
    if rows.estimate.recipe.correlation:
        return "whitened residual"
    return "weighted residual" if rows.estimate.recipe.has_precisions else "residual"


def _sample_note(rows: PlotRows, addition: str = "") -> str:
    drawn = len(rows.random.raw)
    used = rows.estimate.row_counts.used
    return f"A random {drawn:,} of {used:,} rows{addition}." if drawn < used else ""
