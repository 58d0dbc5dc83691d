"""A relation in sentences: in the variables' units, or in percent where they are logged."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from probreg.errors import counted
from probreg.inference.group_tables import group_covariance
from probreg.inference.questions.curves import peak
from probreg.inference.questions.relations import DATE_STEPS, RATIO, Relation, ValuePair, step_of
from probreg.report.formats.numbers import p_text, significant
from probreg.report.page.courses import course_elements, differences_panel, reference_words
from probreg.report.page.elements import Bullets, Element, Fold
from probreg.report.page.measure import Estimated, Measure, estimated_rows
from probreg.report.plots.answers import fit_panel
from probreg.report.plots.panels import INTERVAL_COLUMNS, Panel
from probreg.report.words.survey import averaged_over
from probreg.report.words.wording import Wording, separated

MOST_TOLD = 3  # curves or levels that each get a sentence
MOST_UNCLEAR = 3  # comparisons that stay in view, of levels that do not clearly differ
Z_95 = 1.96  # sds of a normal, within which 95% lie
WIDE_RANGE = 30  # a logged variable gets a log axis if its greatest value is this times its least


def relation_elements(relation: Relation, measure: Measure) -> Iterator[Element]:
    wording = measure.wording
    name = wording.name(relation.variable.name)
    sentences = [_sentence(relation, row, measure) for row in range(len(relation.comparisons))]
    if relation.shape == "curved":
        yield f"The modelled relation with {name} is not straight, so no one slope describes it."
    if (test := relation.joint_test) and not test.reason:
        verdict = "clearly differ" if test.p_value < 0.05 else "do not clearly differ"
        lead = "Taken together"
        if relation.partners:
            lead = f"Averaged over {wording.names(relation.partners)}"
        if relation.event_study:
            lead = "In how they changed after the reference period"
        yield f"{lead}, the levels of {name} {verdict} ({p_text(test.p_value)})."
    comparisons: list[Element] = [
        Bullets(sentences) if len(sentences) > 1 else sentences[0],
        " ".join(_level_notes(relation)),
    ]
    if test and test.p_value >= 0.05 and len(sentences) > MOST_UNCLEAR:
        comparisons = [Fold(f"Each level of {name}", comparisons)]
    yield from comparisons
    if relation.table["estimate"].notna().any():
        notes = [
            *_log_note(relation, measure),
            *_turning_points(relation, wording),
            *_untransformed_ends(relation, measure),
        ]
        yield " ".join(notes)
        if relation.event_study:
            yield from _at_reference(relation, measure)
        yield from _by_partner(relation, measure)
        yield " ".join(_extrapolation(relation, wording))
        yield from _random_slope_range(relation, measure)
    if relation.over_time:
        yield from course_elements(relation, relation.over_time, measure)


def _level_notes(relation: Relation) -> Iterator[str]:
    if not relation.variable.factor or len(relation.comparisons) < 2:
        return
    yield "The intervals are not widened for the number of comparisons."
    shown = len(relation.comparisons) + 1  # with the baseline
    if shown < (count := len(relation.variable.levels)):
        yield f"These are {shown} of the {count:,} levels. The table of effects has them all."


def where(relation: Relation, comparison: ValuePair, wording: Wording) -> str:
    """Say what a row of the relation's table compares."""
    if not (course := relation.event_study):
        return _compared(relation, comparison, wording)
    after = f"in the periods after {reference_words(course, wording)}"
    if relation.variable is course.time:
        return f"{after} than in that reference period"
    compared = _compared(relation, comparison, wording)
    return f"{compared} {after}, net of the difference in that reference period"


def _compared(relation: Relation, comparison: ValuePair, wording: Wording) -> str:
    column = relation.variable.name
    name = wording.name(column)
    if relation.shape == "log":
        return f"where {name} is {RATIO - 1:.0%} higher"
    if relation.shape != "straight":
        start, end = (wording.value(value, column) for value in comparison)
        return f"where {name} is {end} than where it is {start}"
    direction = "later" if wording.recipe.kinds[column] == "date" else "higher"
    return f"where {name} is {_step(comparison.end, column, wording)} {direction}"


def _step(step: object, column: str, wording: Wording) -> str:
    if wording.recipe.kinds[column] == "date":
        return next(words for words, days in DATE_STEPS.items() if days == step)
    return wording.amount(wording.value(step, column, with_units=False), column, is_difference=True)


def _per_step(relation: Relation, row: int, measure: Measure) -> str:
    """Give the average slope over a stretch of a curve, as the stretches differ in length."""
    if relation.shape != "curved" or len(relation.comparisons) < 2:
        return ""
    wording = measure.wording
    step = step_of(wording.recipe, relation.variable)
    [length] = np.diff(np.array(relation.comparisons[row], float))
    slopes = measure.converted(relation.table[INTERVAL_COLUMNS] * step / length)
    words = _step(step, relation.variable.name, wording)
    return (
        f" That is about {measure.size(slopes['estimate'].iloc[row], 2)} for each step of {words}."
    )


def _sentence(relation: Relation, row: int, measure: Measure) -> str:
    difference = estimated_rows(measure.converted(relation.table))[row]
    subject = measure.subject
    place = where(relation, relation.comparisons[row], measure.wording)
    if np.isnan(difference.estimate):
        return (
            f"The data cannot tell whether {subject} is higher or lower {place}: they cannot "
            "separate that from the model's other variables or groups."
        )
    claim = f"{subject} is {measure.change(difference)} {place}"
    if reason := relation.table.attrs["reasons"].get(row):
        return (
            f"The estimate is that {claim}. The data cannot tell whether that is more than chance, "
            f"as {reason}."
        )
    if not difference.has_interval:
        return f"In these rows, {claim}."
    if difference.excludes_zero:
        per_step = _per_step(relation, row, measure)
        lead = "Typically" if relation.curves.estimate.description.resistance else "On average"
        return f"{lead}, {claim} (95% interval {measure.limits(difference)}).{per_step}"
    return (
        f"It is not clear whether {subject} is higher or lower {place}. The estimate is "
        f"{measure.change(difference)} (95% interval {measure.limits(difference)})."
    )


def _log_note(relation: Relation, measure: Measure) -> Iterator[str]:
    if relation.shape != "log":
        return
    if not (measure.scale and measure.is_percent):
        name = measure.wording.name(relation.variable.name)
        yield f"In this model, equal percentages of {name} count equally."
        return
    elasticity = estimated_rows(
        relation.table[INTERVAL_COLUMNS] * measure.scale.rate / np.log(RATIO)
    )[0]
    estimate, lower, upper = (significant(value, elasticity.digits(value)) for value in elasticity)
    interval = f" (95% interval {lower} to {upper})" if elasticity.has_interval else ""
    yield f"The elasticity, or percent for each percent, is {estimate}{interval}."


def _turning_points(relation: Relation, wording: Wording) -> Iterator[str]:
    if relation.shape != "curved" or len(relation.curves.curves) > MOST_TOLD:
        return
    column = relation.variable.name
    by = relation.curves.by
    for curve in relation.curves.curves:
        subject = "The fitted curve"
        if by:
            subject += (
                f" for {wording.name(by.name)} {wording.value(curve.label, by.name, digits=3)}"
            )
        for extreme, sign in (("highest", 1), ("lowest", -1)):
            if (x := peak(curve.grid, sign * curve.mean["estimate"].to_numpy())) is None:
                continue
            share_before, share_beyond = (curve.x < x).mean(), (curve.x > x).mean()
            side = "beyond" if share_beyond < 0.5 else "before"
            is_remote = min(share_before, share_beyond) < 0.05
            doubt = f", but few rows lie {side} that" if is_remote else ""
            yield (
                f"{subject} is {extreme} where {wording.name(column)} is about "
                f"{wording.value(x, column)}{doubt}."
            )


def _extrapolation(relation: Relation, wording: Wording) -> Iterator[str]:
    reaches = relation.short_reaches
    for factor, level, number, *ends in reaches[:MOST_TOLD]:
        low, high = (wording.value(float(end), number, digits=3) for end in ends)
        span = f"only runs from {low} to {high}" if low != high else f"is always {low}"
        group = f"{wording.name(factor)} is {wording.value(level, factor)}"
        yield f"Where {group}, {wording.name(number)} {span}."
    if (more := len(reaches) - MOST_TOLD) > 0:
        yield f"It is much the same for {counted(more, 'more level')}."
    if reaches:
        yield "Beyond that there are no such rows, so these figures are partly an extrapolation."


def _untransformed_ends(relation: Relation, measure: Measure) -> Iterator[str]:
    """Give the ends of the curve too, since a difference in a root means little."""
    scale = measure.scale
    if not scale or scale.kind != "sqrt" or len(relation.curves.curves) > 1:
        return
    if not (moments := relation.variable.moments) or relation.over_time:
        return
    wording = measure.wording
    [curve] = relation.curves.curves
    column = relation.variable.name
    ends = scale.inverse(curve.mean["estimate"].to_numpy()[[0, -1]])
    first, last = (wording.amount(separated(significant(end, 3)), scale.name) for end in ends)
    low, high = (wording.value(float(end), column) for end in (moments.low, moments.high))
    if np.isfinite(ends).all():
        yield (
            f"As {wording.name(column)} goes from {low} to {high}, the fitted median of "
            f"{wording.name(scale.name)} goes from {first} to {last}."
        )


def _random_slope_range(relation: Relation, measure: Measure) -> Iterator[str]:
    """Give the range in which 95% of the groups' slopes lie, for the same step."""
    estimate = relation.curves.estimate
    column = relation.variable.name
    if relation.shape != "straight" or relation.event_study:
        return
    for position, grouping in enumerate(estimate.recipe.random):
        if column not in grouping.terms:
            continue
        sd = np.sqrt(group_covariance(estimate, position).loc[column, column])
        step = relation.comparisons[0].end
        margin = Z_95 * sd * step
        centre = relation.table["estimate"].iloc[0]
        spread = pd.DataFrame(
            [[centre, centre - margin, centre + margin]], columns=INTERVAL_COLUMNS
        )
        [slopes] = estimated_rows(measure.converted(spread))
        ends = " to ".join(measure.directed(end, slopes) for end in (slopes.lower, slopes.upper))
        figure = "the overall figure" if relation.partners else "it"
        if sd:
            yield (
                f"That is for an average {measure.wording.name(grouping.name)}. For about 95% of "
                f"them, {figure} ranges from {ends}."
            )


def _at_reference(relation: Relation, measure: Measure) -> Iterator[str]:
    for difference in estimated_rows(measure.converted(relation.table))[
        len(relation.comparisons) :
    ]:
        yield f"In the reference period, it is {_briefly(difference, measure)}."


def _by_partner(relation: Relation, measure: Measure) -> Iterator[Element]:
    wording = measure.wording
    time = relation.over_time.course.time.name if relation.over_time else None
    if not (partners := wording.names(name for name in relation.partners if name != time)):
        return
    over = averaged_over(wording.recipe)
    lead = f"The model lets that depend on {partners}, so it is an average over {over}"
    by = relation.by if relation.cells and not relation.event_study else None
    yield lead + (". In detail:" if by else ".")
    if by:
        differences = estimated_rows(measure.converted(relation.table))[1:]  # after the average
        yield Bullets(
            [
                f"Where {wording.name(by.name)} is {wording.value(cell, by.name, digits=3)}: "
                f"{_briefly(difference, measure)}."
                for cell, difference in zip(relation.cells, differences, strict=True)
            ]
        )


def _briefly(difference: Estimated, measure: Measure) -> str:
    if np.isnan(difference.estimate):
        return "the data cannot tell"
    interval = (
        f"95% interval {measure.limits(difference)}" if difference.has_interval else "no interval"
    )
    return f"{measure.change(difference)} ({interval})"


def relation_panel(relation: Relation, measure: Measure, with_new_rows: bool) -> Panel | None:
    curves = relation.curves
    over_time = relation.over_time
    if over_time and (relation.event_study or curves.variable is not over_time.course.time):
        return differences_panel(relation, over_time, measure)
    if all(curve.mean["estimate"].isna().all() for curve in curves.curves):
        return None
    wording = measure.wording
    scale = measure.scale
    unnoted = replace(curves, adjusted_for=[])  # as the words beside it name them
    with_new_rows &= not measure.is_share  # whose rows are 0 or 1, and within no band
    panel = fit_panel(unnoted, scale, words=wording.with_units, with_new_rows=with_new_rows)
    moments = curves.variable.moments
    log_x = bool(relation.shape == "log" and moments and moments.high > WIDE_RANGE * moments.low)
    log_y = False
    if scale and measure.is_percent and not scale.offset:
        y = np.concatenate([curve.y for curve in curves.curves])
        log_y = log_x or bool(scale.rate * np.ptp(y) > np.log(WIDE_RANGE))
    reading = f"Each point is a row. {panel.reading}"
    if curves.adjusted_for:
        reading = (
            f"Each point is a row, less what other variables or groups explain. {panel.reading}"
        )
    if log_x or log_y:
        axes = "Both axes have" if log_x and log_y else f"The {'x' if log_x else 'y'} axis has"
        reading += f" {axes} a log scale."
    title = f"{wording.plain_response} against {wording.name(curves.variable.name)}"
    return replace(panel, title=title, reading=reading, log_x=log_x, log_y=log_y)
