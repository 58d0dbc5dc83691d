"""A relation in sentences: in the variables' units, or in percent where they are logged."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from probreg.formula.scales import Scale, scale_of
from probreg.inference.group_tables import group_covariance
from probreg.inference.questions.relations import DATE_STEPS, RATIO, Comparison, Relation, step_of
from probreg.report.formats.numbers import digits_for, p_text, significant
from probreg.report.page.elements import Bullets, Element
from probreg.report.plots.answers import fit_panel
from probreg.report.plots.panels import IntervalBars, Panel
from probreg.report.words.wording import Wording, joined, separated

CENTRAL = 1.96  # sds of a normal, within which 95% lie
WIDE_RANGE = 30  # of the greatest value to the least, from which a logged axis is drawn so
BAR = ["estimate", "lower", "upper"]


@dataclass(frozen=True)
class Measure:
    """How a difference in the response is told."""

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
        """Give estimates and limits in the units in which they are told."""
        bars = differences[BAR]
        if self.scale and self.is_percent:
            with np.errstate(over="ignore"):
                return 100 * np.expm1(self.scale.rate * bars)
        return 100 * bars if self.is_share else bars

    def size(self, value: float, digits: int = 3, with_units: bool = True) -> str:
        number = separated(significant(abs(value), digits))
        if self.is_percent:
            return f"{number}%"
        if not with_units:
            return number
        if self.is_share:
            return f"{number} percentage points"
        return self.wording.amount(number, self.wording.recipe.response, is_difference=True)

    def change(self, bar: pd.Series) -> str:
        value = bar["estimate"]
        return f"{self.size(value, _digits(bar, value))} {_direction(value)}"

    def limits(self, bar: pd.Series) -> str:
        ends = [bar["lower"], bar["upper"]]
        sizes = {end: self.size(end, _digits(bar, end), with_units=False) for end in ends}
        if _is_clear(bar):
            return " to ".join(sizes[end] for end in sorted(ends, key=abs))
        return " to ".join(f"{sizes[end]} {_direction(end)}" for end in ends)


def _direction(value: float) -> str:
    return "lower" if value < 0 else "higher"


def _is_clear(bar: pd.Series) -> bool:
    return bool(bar["lower"] > 0 or bar["upper"] < 0)


def _digits(bar: pd.Series, value: float) -> int:
    """Give an estimate and its limits the same decimals, and enough to tell them apart."""
    largest = bar.abs().max()
    digits = digits_for(largest, bar["upper"] - bar["lower"], least=3)
    if not (value and np.isfinite(largest)):
        return digits
    decades = np.floor(np.log10([largest, abs(float(f"{value:.2g}"))]))
    return int(np.clip(digits - decades[0] + decades[1], 2, digits))


def told(relation: Relation, measure: Measure) -> Iterator[Element]:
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
        *_logged(relation, measure),
        *_turn(relation, wording),
        *_in_own_units(relation, measure),
    ]
    if (more := len(relation.variable.levels) - len(relation.comparisons) - 1) > 0:
        notes.append(f"These are the commonest levels. The table of effects has {more:,} more.")
    yield " ".join(notes)
    yield from _by_partner(relation, measure)
    yield from _by_group(relation, measure)


def where(relation: Relation, comparison: Comparison, wording: Wording) -> str:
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


def _pace(relation: Relation, row: int, measure: Measure) -> str:
    """Put the stretches of a curve, which differ in length, on one footing."""
    if relation.shape != "curved" or len(relation.comparisons) < 2:
        return ""
    wording = measure.wording
    step = step_of(wording.recipe, relation.variable)
    [length] = np.diff(np.array(relation.comparisons[row], float))
    pace = measure.converted(relation.table[BAR] * step / length)["estimate"].iloc[row]
    words = _step(step, relation.variable.name, wording)
    return f" That is about {measure.size(pace, 2)} for each step of {words}."


def _sentence(relation: Relation, row: int, measure: Measure) -> str:
    bar = measure.converted(relation.table).iloc[row]
    subject = measure.subject
    place = where(relation, relation.comparisons[row], measure.wording)
    if np.isnan(bar["estimate"]):
        return (
            f"The data cannot tell whether {subject} is higher or lower {place}: they cannot "
            "separate that from the model's other variables or groups."
        )
    claim = f"{subject} is {measure.change(bar)} {place}"
    if reason := relation.table.attrs["reasons"].get(row):
        return (
            f"The estimate is that {claim}. The data cannot tell whether that is more than chance, "
            f"as {reason}."
        )
    if not bar["upper"] > bar["lower"]:
        return f"In these rows, {claim}."
    if _is_clear(bar):
        pace = _pace(relation, row, measure)
        return f"On average, {claim} (95% interval {measure.limits(bar)}).{pace}"
    return (
        f"It is not clear whether {subject} is higher or lower {place}. The estimate is "
        f"{measure.change(bar)} (95% interval {measure.limits(bar)})."
    )


def _logged(relation: Relation, measure: Measure) -> Iterator[str]:
    if relation.shape != "log":
        return
    if not (measure.scale and measure.is_percent):
        name = measure.wording.name(relation.variable.name)
        yield f"The relation is a curve, on which equal percentages of {name} count equally."
        return
    bar = relation.table[BAR].iloc[0] * measure.scale.rate / np.log(RATIO)
    estimate, lower, upper = (significant(value, _digits(bar, value)) for value in bar)
    interval = f" (95% interval {lower} to {upper})" if bar["upper"] > bar["lower"] else ""
    yield f"The elasticity, or percent for each percent, is {estimate}{interval}."


def _turn(relation: Relation, wording: Wording) -> Iterator[str]:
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
    shown = round(x, 1 - int(np.floor(np.log10(np.ptp(curve.grid)))))
    side = "beyond" if (curve.x > x).mean() < 0.5 else "before"
    rest = min((curve.x > x).mean(), (curve.x < x).mean())
    doubt = f", but few rows lie {side} that" if rest < 0.05 else ""
    yield (
        f"The fitted curve is {'highest' if signs[turns[0]] > 0 else 'lowest'} where "
        f"{wording.name(column)} is about {wording.value(float(shown), column)}{doubt}."
    )


def _in_own_units(relation: Relation, measure: Measure) -> Iterator[str]:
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


def _by_group(relation: Relation, measure: Measure) -> Iterator[str]:
    """Tell how far a random slope spreads the comparison."""
    estimate = relation.curves.estimate
    column = relation.variable.name
    if relation.shape != "straight":
        return
    for position, grouping in enumerate(estimate.recipe.random):
        if column not in grouping.terms:
            continue
        sd = np.sqrt(group_covariance(estimate, position).loc[column, column])
        margin = CENTRAL * sd * relation.comparisons[0].end
        centre = relation.table["estimate"].iloc[0]
        spread = pd.DataFrame([[centre, centre - margin, centre + margin]], columns=BAR)
        bar = measure.converted(spread).iloc[0]
        ends = " to ".join(
            f"{measure.size(end, _digits(bar, end))} {_direction(end)}" for end in bar[BAR[1:]]
        )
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
    partners = joined(list(map(wording.name, relation.partners)))
    lead = f"The model lets that depend on {partners}, so it is an average over these rows"
    yield lead + (". In detail:" if relation.cells else ".")
    if (by := relation.curves.by) and relation.cells:
        bars = measure.converted(relation.table).iloc[1:]
        yield Bullets(
            [
                f"Where {wording.name(by.name)} is {wording.value(cell, by.name, digits=3)}: "
                f"{_briefly(bar, measure)}."
                for cell, (_, bar) in zip(relation.cells, bars.iterrows(), strict=True)
            ]
        )


def _briefly(bar: pd.Series, measure: Measure) -> str:
    if np.isnan(bar["estimate"]):
        return "the data cannot tell"
    interval = (
        f"95% interval {measure.limits(bar)}" if bar["upper"] > bar["lower"] else "no interval"
    )
    return f"{measure.change(bar)} ({interval})"


def picture(relation: Relation, measure: Measure, with_new_rows: bool) -> Panel | None:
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


def posterior_sentences(relation: Relation, drawn: pd.DataFrame, measure: Measure) -> Iterator[str]:
    """Take the posterior's answers, with the probability that each is `above` zero."""
    bars = measure.converted(drawn)
    for row, comparison in enumerate(relation.comparisons):
        bar = bars.iloc[row]
        if np.isnan(bar["estimate"]):
            continue
        above = drawn["above"].iloc[row]
        chance = above if bar["estimate"] >= 0 else 1 - above
        own = relation.table.iloc[row]
        note = ""
        if own["upper"] > own["lower"] and _is_clear(own) != _is_clear(bar):
            note = " Only one of the two intervals includes zero, so take this as a close call."
        yield (
            f"{measure.subject} is {measure.change(bar)} "
            f"{where(relation, comparison, measure.wording)} (95% credible interval "
            f"{measure.limits(bar)}). The probability that it is {_direction(bar['estimate'])} at "
            f"all is {'over 99%' if chance > 0.99 else f'{chance:.0%}'}.{note}"
        )


def posterior_panel(relation: Relation, drawn: pd.DataFrame, measure: Measure, fit: str) -> Panel:
    column = relation.variable.name
    wording = measure.wording
    title = wording.name(column)
    names = [""]
    if len(relation.comparisons) == 1:
        title = where(relation, relation.comparisons[0], wording)
        title = title[0].upper() + title[1:]
    else:
        names = [
            " vs ".join(wording.value(value, column, with_units=False) for value in own[::-1])
            for own in relation.comparisons
        ]
    series = {
        name: measure.converted(table).iloc[: len(names)].set_axis(names)
        for name, table in {fit: relation.table, "posterior": drawn}.items()
    }
    reading = (
        f"The estimate and 95% interval by {fit}, which this report quotes, and the posterior's."
    )
    return Panel(title, measure.axis, "", [IntervalBars(series)], reading)
