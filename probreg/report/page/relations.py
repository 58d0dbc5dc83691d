"""A relation in sentences: in the variables' units, or in percent where they are logged."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.formula.scales import Scale, scale_of
from probreg.inference.group_tables import group_covariance
from probreg.inference.questions.relations import DATE_STEPS, RATIO, Relation, ValuePair, step_of
from probreg.report.formats.numbers import digits_for, p_text, significant
from probreg.report.page.elements import Bullets, Element
from probreg.report.plots.answers import fit_panel
from probreg.report.plots.panels import INTERVAL_COLUMNS, IntervalBars, Panel
from probreg.report.words.wording import Wording, separated

Z_95 = 1.96  # sds of a normal, within which 95% lie
WIDE_RANGE = 30  # a logged variable gets a log axis if its greatest value is this times its least


class Estimated(NamedTuple):
    """An estimate with the limits of its interval, which are NaN or equal if it has none."""

    estimate: float
    lower: float
    upper: float

    @property
    def has_interval(self) -> bool:
        return bool(self.upper > self.lower)

    @property
    def excludes_zero(self) -> bool:
        return bool(self.lower > 0 or self.upper < 0)

    def digits(self, value: float) -> int:
        """Give the digits that show all three to the same decimal, and tell them apart."""
        largest = np.fmax.reduce(np.abs(self))  # which skips NaN
        digits = digits_for(largest, self.upper - self.lower, least=3)
        if not (value and np.isfinite(largest)):
            return digits
        largest_decade = np.floor(np.log10(largest))
        value_decade = np.floor(np.log10(abs(float(f"{value:.2g}"))))
        return int(np.clip(digits - largest_decade + value_decade, 2, digits))


def _rows(table: pd.DataFrame) -> list[Estimated]:
    return [Estimated(*row) for row in table[INTERVAL_COLUMNS].to_numpy()]


@dataclass(frozen=True)
class Measure:
    """How to state a difference in the response: in its units, in percent, or in points."""

    wording: Wording
    is_share: bool  # whether the response is 0 or 1, or true or false

    @property
    def scale(self) -> Scale | None:
        return scale_of(self.wording.recipe.responses[0])

    @property
    def is_percent(self) -> bool:
        return self.scale is not None and self.scale.kind == "log"

    @property
    def subject(self) -> str:
        if self.is_share:
            recipe = self.wording.recipe
            is_bool = recipe.kinds.get(recipe.responses[0].bare or "") == "bool"
            return (
                f"the share of rows in which {self.wording.response} is {'true' if is_bool else 1}"
            )
        if not (self.scale and self.is_percent):
            return self.wording.response
        name = self.wording.name(self.scale.name)
        offset = self.scale.offset
        return f"{name} {'plus' if offset > 0 else 'minus'} {abs(offset):g}" if offset else name

    @property
    def axis(self) -> str:
        if self.is_percent or self.is_share:
            return "difference, in percent" if self.is_percent else "percentage points"
        return f"difference in {self.wording.with_units(self.wording.recipe.response)}"

    def converted(self, differences: pd.DataFrame) -> pd.DataFrame:
        """Convert estimates and limits from the model's units to the reader's."""
        table = differences[INTERVAL_COLUMNS]
        if self.scale and self.is_percent:
            with np.errstate(over="ignore"):
                return 100 * np.expm1(self.scale.rate * table)
        return 100 * table if self.is_share else table

    def size(self, value: float, digits: int = 3, with_units: bool = True) -> str:
        number = separated(significant(abs(value), digits))
        if self.is_percent:
            return f"{number}%"
        if not with_units:
            return number
        if self.is_share:
            return f"{number} percentage points"
        return self.wording.amount(number, self.wording.recipe.response, is_difference=True)

    def change(self, difference: Estimated) -> str:
        return self.directed(difference.estimate, difference)

    def directed(self, value: float, difference: Estimated, with_units: bool = True) -> str:
        """Write one of a difference's three values, as in "2.5 kg lower"."""
        return f"{self.size(value, difference.digits(value), with_units)} {_direction(value)}"

    def limits(self, difference: Estimated) -> str:
        """Write "1 to 3" if both limits have one sign, and otherwise "1 lower to 3 higher"."""
        ends = [difference.lower, difference.upper]
        if not difference.excludes_zero:
            return " to ".join(self.directed(end, difference, with_units=False) for end in ends)
        ends.sort(key=abs)
        return " to ".join(self.size(end, difference.digits(end), with_units=False) for end in ends)


def _direction(value: float) -> str:
    return "lower" if value < 0 else "higher"


def relation_elements(relation: Relation, measure: Measure) -> Iterator[Element]:
    wording = measure.wording
    name = wording.name(relation.variable.name)
    sentences = [_sentence(relation, row, measure) for row in range(len(relation.comparisons))]
    if relation.shape == "curved":
        yield f"The relation with {name} is not a straight line, so no one slope describes it."
    if (test := relation.joint_test) and not test.reason:
        verdict = "clearly differ" if test.p_value < 0.05 else "do not clearly differ"
        yield f"Taken together, the levels of {name} {verdict} ({p_text(test.p_value)})."
    yield Bullets(sentences) if len(sentences) > 1 else sentences[0]
    if relation.table["estimate"].isna().all():
        return
    notes = [
        *_log_note(relation, measure),
        *_turning_point(relation, wording),
        *_untransformed_ends(relation, measure),
    ]
    shown_levels = len(relation.comparisons) + 1  # with the baseline
    if (more := len(relation.variable.levels) - shown_levels) > 0:
        notes.append(f"These are the commonest levels. The table of effects has {more:,} more.")
    yield " ".join(notes)
    yield from _by_partner(relation, measure)
    yield from _random_slope_range(relation, measure)


def _where(relation: Relation, comparison: ValuePair, wording: Wording) -> str:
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
    difference = _rows(measure.converted(relation.table))[row]
    subject = measure.subject
    place = _where(relation, relation.comparisons[row], measure.wording)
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
        yield f"The relation is a curve, on which equal percentages of {name} count equally."
        return
    elasticity = _rows(relation.table[INTERVAL_COLUMNS] * measure.scale.rate / np.log(RATIO))[0]
    estimate, lower, upper = (significant(value, elasticity.digits(value)) for value in elasticity)
    interval = f" (95% interval {lower} to {upper})" if elasticity.has_interval else ""
    yield f"The elasticity, or percent for each percent, is {estimate}{interval}."


def _turning_point(relation: Relation, wording: Wording) -> Iterator[str]:
    """Name the top or bottom of a curve that turns once."""
    if relation.shape != "curved" or len(relation.curves.curves) > 1:
        return
    [curve] = relation.curves.curves
    signs = np.sign(np.diff(curve.mean["estimate"].to_numpy()))
    turns = np.flatnonzero(signs[1:] * signs[:-1] < 0)
    if len(turns) != 1:
        return
    column = relation.variable.name
    x = curve.grid[turns[0] + 1]
    shown = round(x, 1 - int(np.floor(np.log10(np.ptp(curve.grid)))))  # two digits of the range
    share_before = (curve.x < x).mean()
    share_beyond = (curve.x > x).mean()
    side = "beyond" if share_beyond < 0.5 else "before"
    doubt = f", but few rows lie {side} that" if min(share_before, share_beyond) < 0.05 else ""
    yield (
        f"The fitted curve is {'highest' if signs[turns[0]] > 0 else 'lowest'} where "
        f"{wording.name(column)} is about {wording.value(float(shown), column)}{doubt}."
    )


def _untransformed_ends(relation: Relation, measure: Measure) -> Iterator[str]:
    """Give the ends of the curve too, since a difference in a root means little."""
    scale = measure.scale
    if not scale or scale.kind != "sqrt" or len(relation.curves.curves) > 1:
        return
    if relation.variable.factor:
        return
    wording = measure.wording
    [curve] = relation.curves.curves
    column = relation.variable.name
    ends = scale.inverse(curve.mean["estimate"].to_numpy()[[0, -1]])
    first, last = (wording.amount(separated(significant(end, 3)), scale.name) for end in ends)
    low, high = (wording.value(float(end), column) for end in curve.grid[[0, -1]])
    if np.isfinite(ends).all():
        yield (
            f"As {wording.name(column)} goes from {low} to {high}, the fitted median of "
            f"{wording.name(scale.name)} goes from {first} to {last}."
        )


def _random_slope_range(relation: Relation, measure: Measure) -> Iterator[str]:
    """Give the range in which 95% of the groups' slopes lie, for the same step."""
    estimate = relation.curves.estimate
    column = relation.variable.name
    if relation.shape != "straight":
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
        [slopes] = _rows(measure.converted(spread))
        ends = " to ".join(measure.directed(end, slopes) for end in (slopes.lower, slopes.upper))
        figure = "the overall figure" if relation.partners else "it"
        if sd:
            yield (
                f"That is for an average {measure.wording.name(grouping.name)}. For about 95% of "
                f"them, {figure} ranges from {ends}."
            )


def _by_partner(relation: Relation, measure: Measure) -> Iterator[Element]:
    if not relation.partners:
        return
    wording = measure.wording
    partners = wording.names(relation.partners)
    lead = f"The model lets that depend on {partners}, so it is an average over these rows"
    yield lead + (". In detail:" if relation.cells else ".")
    if (by := relation.curves.by) and relation.cells:
        differences = _rows(measure.converted(relation.table))[1:]  # after the average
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
    if all(curve.mean["estimate"].isna().all() for curve in curves.curves):
        return None
    wording = measure.wording
    scale = measure.scale
    unnoted = replace(curves, adjusted_for=[])  # as the words beside it name them
    panel = fit_panel(unnoted, scale, words=wording.with_units, with_new_rows=with_new_rows)
    moments = relation.variable.moments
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
    title = f"{wording.plain_response} against {wording.name(relation.variable.name)}"
    return replace(panel, title=title, reading=reading, log_x=log_x, log_y=log_y)


def posterior_sentences(
    relation: Relation, posterior: pd.DataFrame, measure: Measure
) -> Iterator[str]:
    """Take the posterior's answers, with the probability that each is `above` zero."""
    differences = _rows(measure.converted(posterior))
    for row, comparison in enumerate(relation.comparisons):
        difference = differences[row]
        if np.isnan(difference.estimate):
            continue
        direction = _direction(difference.estimate)
        above = posterior["above"].iloc[row]
        probability = above if direction == "higher" else 1 - above
        quoted = _rows(relation.table)[row]
        note = ""
        if quoted.has_interval and quoted.excludes_zero != difference.excludes_zero:
            note = " Only one of the two intervals includes zero, so take this as a close call."
        yield (
            f"{measure.subject} is {measure.change(difference)} "
            f"{_where(relation, comparison, measure.wording)} (95% credible interval "
            f"{measure.limits(difference)}). The probability that it is {direction} at "
            f"all is {'over 99%' if probability > 0.99 else f'{probability:.0%}'}.{note}"
        )


def posterior_panel(
    relation: Relation, posterior: pd.DataFrame, measure: Measure, method: str
) -> Panel:
    column = relation.variable.name
    wording = measure.wording
    title = wording.name(column)
    names = [""]
    if len(relation.comparisons) == 1:
        title = _where(relation, relation.comparisons[0], wording)
        title = title[0].upper() + title[1:]
    else:
        names = [
            " vs ".join(wording.value(value, column, with_units=False) for value in (end, start))
            for start, end in relation.comparisons
        ]
    series = {
        name: measure.converted(table).iloc[: len(names)].set_axis(names)
        for name, table in {method: relation.table, "posterior": posterior}.items()
    }
    reading = (
        f"The estimate and 95% interval by {method}, which this report quotes, and the posterior's."
    )
    return Panel(title, measure.axis, "", [IntervalBars(series)], reading)
