"""The plots of answers: the fitted curve among the data, and means and contrasts."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from probreg.data.labels import level_text
from probreg.errors import ProbregError, counted
from probreg.formula.scales import Scale
from probreg.inference.questions.curves import Curve, Curves
from probreg.numerics.arrays import Array
from probreg.report.formats.numbers import level, significant
from probreg.report.plots.panels import (
    FittedCurves,
    FittedSeries,
    IntervalBars,
    Panel,
    Words,
)
from probreg.report.words.resistance import TYPICAL, centre_name

MOST_ROWS = 30
MOST_SERIES = 7
MOST_NAMED = 3
VAST = 5  # times the range of the data


def fit_panel(
    curves: Curves,
    scale: Scale | None = None,
    alpha: float = 0.05,
    words: Words = str,
    with_new_rows: bool = True,
) -> Panel:
    """Draw the response as it was modelled or, with its `scale`, in its own units."""
    recipe = curves.estimate.recipe
    response = words(scale.name if scale else recipe.response)
    name = words(curves.variable.name)
    to_units = scale.inverse if scale else np.asarray
    centre = "median" if scale else centre_name(curves.estimate)
    series = [_series(curve, curves, to_units) for curve in curves.curves]
    is_factor = bool(curves.levels)
    timeline = curves.timeline
    with_new_rows = with_new_rows and not timeline and not _dwarfs_the_data(curves)
    if timeline:
        mark, inner, outer = "large marker", "bar", ""
    elif is_factor:
        mark, inner, outer = "marker", "thick bar", "thin bar"
    else:
        mark = "line"
        inner = "dark band" if with_new_rows else "band"
        outer = "dotted lines" if len(series) > 1 else "light band"
    reading = f"The {mark} is the fitted {centre}, and the {inner} its {level(alpha)} interval."
    if with_new_rows:
        reading += f" {level(alpha)} of new rows should fall within the {outer}"
        reading += ", unless they are wild." if curves.estimate.description.resistance else "."
    else:
        series = [replace(line, new_row=None) for line in series]
    layer = FittedCurves(
        series,
        list(map(level_text, curves.levels)),
        centre,
        level(alpha),
        words(curves.by.name) if curves.by else "",
        timeline.places if timeline else None,
    )
    return Panel(
        f"{response} against {name}",
        name,
        response,
        [layer],
        reading,
        _note(curves, words),
        dates=recipe.kinds[curves.variable.name] == "date" and not is_factor,
    )


def _dwarfs_the_data(curves: Curves) -> bool:
    """Tell whether the band for new rows is vast everywhere, as under a kernel's tiny weights."""
    widths = pd.concat(curve.new_row["upper"] - curve.new_row["lower"] for curve in curves.curves)
    y = pd.Series(np.concatenate([curve.y for curve in curves.curves]))
    return bool(widths.min() > VAST * (y.max() - y.min()))


def series_label(label: object) -> str:
    if isinstance(label, float):
        label = f"{label:g}" if label.is_integer() else significant(label, 3)
    elif isinstance(label, pd.Timestamp):
        label = label.date()
    return level_text(label)


def named_or_counted(names: list[str], words: Words) -> str:
    is_few = len(names) <= MOST_NAMED
    return ", ".join(map(words, names)) if is_few else counted(len(names), "variable")


def _series(curve: Curve, curves: Curves, to_units: Callable[[Array], Array]) -> FittedSeries:
    mean, new_row = (
        to_units(table[["lower", "upper"]].to_numpy().T) for table in (curve.mean, curve.new_row)
    )
    centre = to_units(curve.mean["estimate"].to_numpy())
    return FittedSeries(
        series_label(curve.label) if curves.by else "",
        curve.grid,
        centre,
        mean,
        new_row,
        curve.x,
        to_units(curve.y),
    )


def _note(curves: Curves, words: Words) -> str:
    notes = []
    if curves.adjusted_for:
        notes.append(f"Adjusted for {named_or_counted(curves.adjusted_for, words)}.")
    if curves.estimate.description.resistance:
        notes.append("A resistant fit: under skewed errors it is not the mean.")
    if curves.drawn_rows < curves.rows:
        notes.append(f"A sample of {curves.drawn_rows:,} of the {curves.rows:,} rows.")
    for variable, drawn in ((curves.variable, curves.levels), (curves.by, curves.curves)):
        if variable and len(drawn) < len(variable.levels):
            notes.append(
                f"{len(drawn)} of the {len(variable.levels):,} levels of {words(variable.name)}."
            )
    if curves.averaged_groups:
        groups = ", ".join(map(words, curves.averaged_groups))
        notes.append(f"A line that averages the effects of {groups} has no band.")
    elif any(curve.mean["lower"].isna().any() for curve in curves.curves):
        notes.append("Where there is no band, the data cannot give one.")
    return " ".join(notes)


def means_panel(table: pd.DataFrame, response: str) -> Panel:
    reading = (
        "The point is an adjusted mean and the bar its 95% interval. Bars may overlap although "
        "the means clearly differ: plot the contrasts for that."
    )
    names = level_texts(table.index, 0)
    title = f"Adjusted means by {table.index.names[0]}"
    return _bars(table, names, 1, Panel(title, response, "", [], reading), np.nan)


def contrasts_panel(table: pd.DataFrame, variable: str, response: str) -> Panel:
    reading = (
        "The point is a difference of adjusted means. The bars are 95% intervals that hold all "
        "together, so one that misses zero is a clear difference."
    )
    names = level_texts(table.index, 0) + " − " + level_texts(table.index, 1)
    panel = Panel(f"Differences by {variable}", f"difference in {response}", "", [], reading)
    return _bars(table, names, 2, panel, 0.0)


def level_texts(index: pd.Index, level: int) -> pd.Index:
    return pd.Index(list(map(level_text, index.get_level_values(level))))


def table_notes(table: pd.DataFrame) -> list[str]:
    notes = [TYPICAL] if TYPICAL in table.attrs.get("note", "") else []
    if table["lower"].isna().any():
        notes.append("What has no point or no bar cannot be estimated.")
    return notes


def _bars(table: pd.DataFrame, names: pd.Index, depth: int, panel: Panel, neutral: float) -> Panel:
    """Give a series to each level of `by`, which follows the first `depth` levels of the index."""
    keys = np.full(len(table), "")
    if table.index.nlevels > depth:
        keys = level_texts(table.index, depth).to_numpy()
    series = dict.fromkeys(keys)
    if len(series) > MOST_SERIES:
        raise ProbregError(
            f"by= has {len(series)} levels, and a plot shows {MOST_SERIES}. Merge some."
        )
    tables = {key: table.set_axis(names)[keys == key].iloc[:MOST_ROWS] for key in series}
    notes = table_notes(table)
    if (count := len(table) // len(series)) > MOST_ROWS:
        notes.append(f"The first {MOST_ROWS} of {count:,}.")
    return replace(panel, layers=[IntervalBars(tables, neutral)], note=" ".join(notes))
