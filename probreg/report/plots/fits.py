"""The answers of many fits: one under another or, if there are too many to name, in order."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from probreg.data.labels import level_text
from probreg.errors import ProbregError, counted
from probreg.report.plots.panels import (
    INTERVAL_COLUMNS,
    INTERVAL_READING,
    IntervalBars,
    Panel,
    RankedIntervals,
)

MOST_PANELS = 12
MOST_NAMED = 40
RANKED_READING = (
    "The fits are in order of their estimates, each with its 95% interval. Even if all had one "
    "true answer, the estimates would spread, and 1 interval in 20 would miss it."
)


def fits_panels(table: pd.DataFrame, by: Sequence[str]) -> list[Panel]:
    """Give a panel to each answer; and to each response, whose units differ, if it has groups."""
    index = table.index
    has_both = bool(by) and index.nlevels > len(by) + 1
    apart = [0, index.nlevels - 1] if has_both else [index.nlevels - 1]
    table = table[INTERVAL_COLUMNS].set_axis(index)
    table.attrs = {}
    if index.names[-1] == "term" and (is_slope := index.get_level_values(-1) != "Intercept").any():
        table = table[is_slope]
    titles = [table.index.get_level_values(level) for level in apart]
    drawn = {
        ": ".join(title): rows.droplevel(apart)
        for title, rows in table.groupby(titles, sort=False)
        if rows["estimate"].notna().any()
    }
    if not 0 < len(drawn) <= MOST_PANELS:
        raise ProbregError(
            f"These fits have {counted(len(drawn), 'answer')} that can be estimated, and a plot "
            f"shows from 1 to {MOST_PANELS}. Choose a focus, such as the name of one variable."
        )
    return [_panel(title, rows) for title, rows in drawn.items()]


def _panel(title: str, rows: pd.DataFrame) -> Panel:
    key_name = " and ".join(rows.index.names)
    rows = rows.set_axis(list(map(level_text, rows.index)))
    lacking = int(rows["lower"].isna().sum())
    note = (
        f"There is no interval for {lacking:,} of {counted(len(rows), 'fit')}." if lacking else ""
    )
    if len(rows) <= MOST_NAMED:
        return Panel(title, "estimate", "", [IntervalBars({"": rows})], INTERVAL_READING, note)
    rows = rows.iloc[np.argsort(rows["estimate"].to_numpy())].dropna(subset="estimate")
    x_label = f"{key_name}, in order of the estimate"
    return Panel(title, x_label, "estimate", [RankedIntervals(rows)], RANKED_READING, note, level=0)
