"""A difference at each time, in words, a table and a plot."""

from collections.abc import Iterator

import pandas as pd

from probreg.inference.questions.courses import Course
from probreg.inference.questions.relations import OverTime, Relation
from probreg.report.formats.document import Table
from probreg.report.formats.numbers import decimals_for, p_text
from probreg.report.page.elements import Element, Fold
from probreg.report.page.measure import Measure
from probreg.report.plots.over_time import course_panel
from probreg.report.plots.panels import Panel
from probreg.report.words.wording import Wording, separated

SHOWN_TIMES = 20  # a longer table folds away


def reference_words(course: Course, wording: Wording) -> str:
    assert course.reference is not None
    name = course.time.name
    return f"{wording.name(name)} {wording.value(course.timeline.levels[course.reference], name)}"


def course_elements(relation: Relation, over_time: OverTime, measure: Measure) -> Iterator[Element]:
    course = over_time.course
    wording = measure.wording
    time = wording.name(course.time.name)
    yield " ".join(_sentences(relation, over_time, wording))
    lines = _lines(relation, wording)
    what = "Each period against the reference" if relation.event_study else f"At each {time}"
    for line, rows in measure.converted(over_time.table).groupby(level=0):
        table = _table(course, rows.droplevel(0), measure)
        if len(lines) > 1:
            yield Fold(f"{what}: {lines[line]}", [table])
        elif len(table.frame) > SHOWN_TIMES:
            yield Fold(what, [table])
        else:
            yield from (f"{what}:", table)


def _sentences(relation: Relation, over_time: OverTime, wording: Wording) -> Iterator[str]:
    course, _, test = over_time
    time = wording.name(course.time.name)
    if course.reference is None:
        if not relation.joint_test:  # whose sentence says so
            yield f"The difference is averaged over {time}."
        # Spread over many times, the test can miss a change that the table shows plainly.
        if test and test.p_value < 0.05:
            yield f"The differences clearly change with {time} ({p_text(test.p_value)})."
    elif test and test.p_value < 0.05:
        yield (
            f"The periods before the reference clearly differ from it ({p_text(test.p_value)}),"
            " so something was changing already."
        )
    elif test:
        yield (
            "Taken together, the periods before the reference do not clearly differ from it "
            f"({p_text(test.p_value)})."
        )
    elif not course.before.any():
        yield "No earlier period shows whether something was changing already."


def _lines(relation: Relation, wording: Wording) -> list[str]:
    if len(relation.comparisons) == 1:
        return [""]
    name = relation.variable.name
    return [
        f"{wording.value(end, name)} against {wording.value(start, name)}"
        for start, end in relation.comparisons
    ]


def _table(course: Course, rows: pd.DataFrame, measure: Measure) -> Table:
    wording, name = measure.wording, course.time.name
    widths = (rows["upper"] - rows["lower"]).fillna(rows["estimate"].abs())
    decimals = decimals_for(widths.min() / 2)
    unit = "%" if measure.is_percent else ""

    def signed(value: float) -> str:
        return separated(f"{value:+z.{decimals}f}") + unit

    cells = dict.fromkeys(range(len(course.timeline.levels)), ("unknown", ""))
    for position, estimate, lower, upper in rows.itertuples():
        interval = f"{signed(lower)} to {signed(upper)}" if upper > lower else "none"
        cells[position] = (signed(estimate), interval)
    if course.reference is not None:
        cells[course.reference] = ("reference", "")
    times = [wording.value(level, name, with_units=False) for level in course.timeline.levels]
    difference = "percentage points" if measure.is_share else "difference"
    index = pd.Index(times, name=wording.with_units(name))
    return Table(pd.DataFrame(list(cells.values()), index, [difference, "95% interval"]))


def differences_panel(relation: Relation, over_time: OverTime, measure: Measure) -> Panel:
    course = over_time.course
    wording = measure.wording
    title = f"{wording.plain_response} by {wording.name(relation.variable.name)}"
    if relation.variable is not course.time:
        title = f"The difference in {title}"
    if relation.event_study:
        title += f", against {reference_words(course, wording)}"
    table = measure.converted(over_time.table)
    time = wording.with_units(course.time.name)
    return course_panel(course, table, _lines(relation, wording), title, time, measure.axis)
