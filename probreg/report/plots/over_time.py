"""Means and differences with time along x."""

import pandas as pd

from probreg.data.labels import level_text
from probreg.errors import ProbregError
from probreg.inference.questions.courses import Course
from probreg.inference.questions.times import Timeline
from probreg.report.plots.answers import MOST_SERIES, level_texts, table_notes
from probreg.report.plots.panels import IntervalsOverTime, Panel


def means_over_time(table: pd.DataFrame, response: str, along: int, timeline: Timeline) -> Panel:
    """Draw a table of `means`, whose index has the time at the level `along`."""
    index = table.index
    time = str(index.names[along])
    by = str(index.names[1 - along]) if index.nlevels > 1 else ""
    lines = level_texts(index, 1 - along) if by else pd.Index([""] * len(index))
    layer = _layer(table, along, lines, timeline, by)
    reading = "The point is an adjusted mean and the bar its 95% interval."
    note = " ".join(table_notes(table))
    return Panel(f"Adjusted means by {time}", time, response, [layer], reading, note)


def contrasts_over_time(
    table: pd.DataFrame, variable: str, response: str, along: int, timeline: Timeline
) -> Panel:
    """Draw `contrasts` against one level. The time is their variable (0), or their `by` (2)."""
    index = table.index
    by = str(index.names[2]) if index.nlevels > 2 else ""
    against = index[0][1]
    if along:
        lines = level_texts(index, 0) + f" − {level_text(against)}"
        time, layer = by, _layer(table, along, lines, timeline, variable)
    else:
        lines = level_texts(index, 2) if by else pd.Index([""] * len(index))
        reference = timeline.levels.index(against)
        time, layer = variable, _layer(table, along, lines, timeline, by, reference)
    together = "at each time" if along else "along each line"
    reading = (
        "The point is a difference of adjusted means. The bars are 95% intervals that hold "
        f"together {together}."
    )
    title = f"Differences from {variable} {level_text(against)}"
    note = " ".join(table_notes(table))
    return Panel(title, time, f"difference in {response}", [layer], reading, note, level=0)


def _layer(
    table: pd.DataFrame,
    along: int,
    lines: pd.Index,
    timeline: Timeline,
    by: str,
    reference: int | None = None,
) -> IntervalsOverTime:
    if (count := lines.nunique()) > MOST_SERIES:
        raise ProbregError(f"These are {count} lines, and a plot shows {MOST_SERIES}. Merge some.")
    times = table.index.get_level_values(along)
    placed = table.set_axis([timeline.levels.index(time) for time in times])
    series = {line: placed[lines == line] for line in lines.unique()}
    labels = list(map(level_text, timeline.levels))
    return IntervalsOverTime(series, labels, timeline.places, by, reference)


def course_panel(
    course: Course, table: pd.DataFrame, lines: list[str], title: str, time: str, difference: str
) -> Panel:
    """Draw the answers to a course's question, with a line for each comparison."""
    series = {lines[line]: rows.droplevel(0) for line, rows in table.groupby(level=0)}
    timeline = course.timeline
    layer = IntervalsOverTime(
        dict(list(series.items())[:MOST_SERIES]),
        list(map(level_text, timeline.levels)),
        timeline.places,
        reference=course.reference,
    )
    reading = "Each point is a difference, and its bar a 95% interval."
    if course.reference is not None:
        reading += " The dashed line marks the reference period, which is zero by definition."
    note = f"The first {MOST_SERIES} of {len(series)} lines." if len(series) > MOST_SERIES else ""
    return Panel(title, time, difference, [layer], reading, note, level=0)
