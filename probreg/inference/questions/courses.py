"""A difference at each time: at the visits of a trial, or in the periods of an event study."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from probreg.design.recipe import Recipe
from probreg.design.rows import Rows
from probreg.design.setting import Choices, choices_of
from probreg.design.variables import Variable
from probreg.estimators.estimate import Estimate
from probreg.inference.contrasts import Contrasts
from probreg.inference.questions.averaging import Averaging
from probreg.inference.questions.effects import why_inestimable
from probreg.inference.questions.means import Means
from probreg.inference.questions.question import NEEDS_UNKNOWN, Question
from probreg.inference.questions.structure import time_crossed_with
from probreg.inference.questions.times import (
    Timeline,
    baseline_of,
    has_years,
    is_event_time,
    timeline_of,
)
from probreg.numerics.arrays import Array
from probreg.numerics.block import Block


@dataclass(frozen=True, eq=False)
class Course:
    """Each of some comparisons at each time. An event study's are less that at the reference."""

    estimate: Estimate
    time: Variable
    timeline: Timeline
    gaps: Array  # comparisons × times × columns
    is_known: Array  # comparisons × times
    reference: int | None = None  # a position in the timeline
    origin: Array | None = None  # comparisons × columns: the gaps there, which were taken away

    @classmethod
    def against(
        cls, estimate: Estimate, time: Variable, timeline: Timeline, gaps: Array
    ) -> "Course":
        """Take away the gaps in the period that is the formula's baseline."""
        reference = _reference(estimate.recipe, time, timeline)
        changes = gaps - gaps[:, [reference]]
        is_unknown = estimate.departs(Block(changes.reshape(-1, gaps.shape[-1]).T)).any(axis=0)
        is_known = ~is_unknown.reshape(gaps.shape[:2])
        return cls(estimate, time, timeline, changes, is_known, reference, gaps[:, reference])

    @property
    def _since_reference(self) -> Array:
        assert self.reference is not None
        return np.arange(len(self.timeline.levels)) - self.reference

    @property
    def before(self) -> Array:
        """Mark the known differences before the reference."""
        return self.is_known & (self._since_reference < 0)

    @property
    def after(self) -> Array:
        return self.is_known & (self._since_reference > 0)

    def question(self) -> Question:
        """Ask for the differences that the data can give. The index is (comparison, time)."""
        asked = self.is_known if self.reference is None else self.before | self.after
        contrasts = Contrasts.of_differences(self.estimate, self.gaps[asked], (), {})
        return Question(contrasts, pd.MultiIndex.from_arrays(np.nonzero(asked)))

    def average_after(self) -> tuple[Array, dict[int, str]]:
        """Give each comparison's mean gap after the reference, and why any has none."""
        counts = self.after.sum(axis=1)
        sums = np.einsum("ct,ctk->ck", self.after, self.gaps)
        reasons = dict.fromkeys(np.flatnonzero(counts == 0).tolist(), NEEDS_UNKNOWN)
        return sums / np.maximum(counts, 1)[:, None], reasons


def event_course(
    estimate: Estimate, rows: Rows, variables: dict[str, Variable], name: str
) -> Course | None:
    """Give the periods of a factor that is the time since an event."""
    recipe = estimate.recipe
    time = variables[name]
    if not is_event_time(recipe, time):
        return None
    # A level far from the others is no period, but a code such as -1000 for the never treated.
    places = np.array(time.levels, float)
    codes = [code for code in np.argsort(places) if abs(places[code]) <= 2 * len(places)]
    timeline = Timeline([time.levels[code] for code in codes], places[codes])
    periods = choices_of(recipe, time, timeline.levels)
    forms = Means.at(estimate, rows, variables, periods, Averaging()).averages.forms
    return Course.against(estimate, time, timeline, forms.swapaxes(0, 1))


def crossed_course(
    estimate: Estimate, rows: Rows, variables: dict[str, Variable], choices: Choices, weights: Array
) -> Course | None:
    """Compare a variable's values at each level of the time that it interacts with.

    `weights` is comparisons × choices.
    """
    recipe = estimate.recipe
    time = time_crossed_with(recipe, variables, choices.name)
    if not (time and (timeline := timeline_of(recipe, time))):
        return None
    at_each = Averaging(at={time.name: timeline.levels})
    forms = Means.at(estimate, rows, variables, choices, at_each).averages.forms
    gaps = np.tensordot(weights, forms - forms[0], 1)
    flat = gaps.reshape(-1, gaps.shape[-1])
    is_known = np.ones(gaps.shape[:2], bool)
    is_known.flat[list(why_inestimable(estimate, rows, variables, choices.name, flat))] = False
    is_absorbed = not is_known.any()  # so only the changes can be estimated
    if is_absorbed or _is_event_study(recipe, time, timeline, choices):
        return Course.against(estimate, time, timeline, gaps)
    return Course(estimate, time, timeline, gaps, is_known)


def _reference(recipe: Recipe, time: Variable, timeline: Timeline) -> int:
    """Take the first period if the baseline is the last, which nothing follows."""
    baseline = baseline_of(recipe, time)
    return 0 if baseline == timeline.levels[-1] else timeline.levels.index(baseline)


def _is_event_study(recipe: Recipe, time: Variable, timeline: Timeline, choices: Choices) -> bool:
    """Tell by a reference with periods before it, or by two groups that go through the years."""
    is_chosen = (
        baseline_of(recipe, time) != time.levels[0]
    )  # and not just the first in the alphabet
    has_periods_before = is_chosen and _reference(recipe, time, timeline) > 0
    is_dated = has_years(time) or recipe.kinds[time.name] == "date"
    return has_periods_before or (is_dated and len(choices.labels) == 2)
