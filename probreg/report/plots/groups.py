"""Plots of the groups' effects, level by level."""

import numpy as np
import pandas as pd

from probreg.data.labels import level_text
from probreg.estimators.estimate import Estimate
from probreg.inference.group_tables import conditional_sds, group_effects
from probreg.numerics.distributions import t_critical
from probreg.report.plots.panels import IntervalBars, Layer, Line, Panel, Points, Words

MOST_LABELLED = 25
MOST_DRAWN = 150
MOST_PANELS = 9
_RANDOM = (
    "Each level's effect, shrunk towards zero, with a 95% interval. Judge how much the levels "
    "differ by their sd: one bar in twenty may miss its true effect."
)
_ABSORBED = "Each level's effect against their mean. These are not shrunk, and have no intervals."


def group_panels(estimate: Estimate, words: Words = str) -> list[Panel]:
    """Give a panel to each term that varies by each grouping, unless its variance is zero."""
    panels = []
    for position, grouping in enumerate(estimate.recipe.absorbed):
        effects = group_effects(estimate, position)["Intercept"]
        panels.append(_ranked(words(grouping.name), effects - effects.mean(), np.nan, _ABSORBED))
    for position, grouping in enumerate(estimate.recipe.random):
        name = words(grouping.name)
        assert estimate.groups is not None
        has_variance = estimate.groups.roots[position].is_live
        modes = group_effects(estimate, position)
        margins = _margins(estimate, position)
        for block in grouping.blocks:
            for term in grouping.terms[block] if has_variance[block].any() else ():
                title = name if term == "Intercept" else f"{words(term)} by {name}"
                panels.append(_ranked(title, modes[term], margins[term], _RANDOM))
    return panels[:MOST_PANELS]


def _margins(estimate: Estimate, position: int) -> pd.DataFrame:
    """Give half of each 95% interval. The t allows for a variance estimated from few levels."""
    sds = conditional_sds(estimate, position)
    return sds * float(t_critical(0.05, len(sds) - 1))


def _ranked(title: str, effects: pd.Series, margins: pd.Series | float, reading: str) -> Panel:
    count = len(effects)
    table = pd.DataFrame(
        {"estimate": effects, "lower": effects - margins, "upper": effects + margins}
    ).sort_values("estimate", kind="stable")
    if count <= MOST_LABELLED:
        labelled = table.set_axis(_names(table.index))[::-1]
        return Panel(title, "effect", "", [IntervalBars({"": labelled})], reading)
    ranks = np.linspace(1, count, min(count, MOST_DRAWN)).round().astype(int)
    middle, lower, upper = table.iloc[ranks - 1].to_numpy().T
    # All the bars are one line, which a NaN breaks after each.
    bars = np.column_stack([lower, upper, np.full(len(ranks), np.nan)]).ravel()
    layers: list[Layer] = [Line(ranks.repeat(3), bars, "faint"), Points(ranks, middle)]
    note = f"{len(ranks)} of {count:,} levels, evenly spaced in rank." if count > len(ranks) else ""
    return Panel(title, "rank of the level", "effect", layers, reading, note, level=0)


def _names(levels: pd.Index) -> list[str]:
    names = list(map(level_text, levels))
    return names if len(set(names)) == len(names) else list(map(repr, levels))
