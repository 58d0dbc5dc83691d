"""An answer's interval under each check, one under another."""

import pandas as pd

from probreg.errors import ProbregError
from probreg.report.plots.panels import INTERVAL_COLUMNS, IntervalBars, Panel

MOST_ANSWERS = 12
READING = (
    "Each row is the same question, answered another way: the point is the estimate and the bar "
    "its 95% interval. The dashed line is the answer as fitted; a grey one is zero."
)


def sensitivity_panels(table: pd.DataFrame) -> list[Panel]:
    """Draw a table that `sensitivity` gave, with a panel for each answer."""
    by_answer = table.dropna(subset="estimate").groupby(level="answer", sort=False)
    if not 0 < len(by_answer) <= MOST_ANSWERS:
        raise ProbregError(
            f"This focus has {len(by_answer):,} answers that can be estimated, and a plot shows "
            f"from 1 to {MOST_ANSWERS}. Choose another in of=, such as some rows of effects()."
        )
    return [
        sensitivity_panel(str(name), "estimate", checks.droplevel("answer"))
        for name, checks in by_answer
    ]


def sensitivity_panel(title: str, x_label: str, checks: pd.DataFrame) -> Panel:
    """Take a row for each check, with the answer as fitted first."""
    note = (
        "Where there is no point or no bar, that fit cannot give one."
        if checks["lower"].isna().any()
        else ""
    )
    layer = IntervalBars({"": checks[INTERVAL_COLUMNS]})
    return Panel(title, x_label, "", [layer], READING, note, marks={"": checks["estimate"].iloc[0]})
