"""An event study's question: the periods after the reference, on average, against that one."""

from functools import partial
from itertools import islice

import numpy as np
import pandas as pd

from probreg.design.setting import choices_of
from probreg.inference.contrasts import Contrasts
from probreg.inference.questions.averaging import Averaging
from probreg.inference.questions.courses import Course, crossed_course, event_course
from probreg.inference.questions.question import Question
from probreg.inference.topics import predictions
from probreg.inference.topics.topic import Ask, Change, Meaning, Posed, Respondent
from probreg.numerics.block import Block


def after_event(own: Respondent, name: str) -> Ask | None:
    """Take the time since the event, or a variable whose two levels are followed through it."""
    course = _course(own, name)
    if not (course and course.reference is not None and course.after.any()):
        return None
    time = course.time.name
    levels = course.timeline.levels
    reference = levels[course.reference]
    periods = {time: [reference, *(levels[place] for place in np.flatnonzero(course.after[0]))]}
    changes = [Change(time, (reference, f"after {reference}"))]
    by_period: Ask
    if name == time:
        by_period = partial(
            predictions.contrasts,
            averaging=Averaging(at=periods),
            variable=time,
            against=reference,
            adjust=None,
        )
    else:
        by_period = partial(predictions.interaction, of=name, partners=periods)
        start, end = predictions.partner_values(own, name)
        changes.insert(0, Change(name, (start, end)))
    meaning = Meaning(f"{name}: after {reference}", "difference", changes)
    return partial(_averaged, by_period, meaning)


def _course(own: Respondent, name: str) -> Course | None:
    estimate, rows, variables, _ = own
    variable = variables[name]
    if course := event_course(estimate, rows, variables, name):
        return course
    if not (variable.is_binary or len(variable.levels) == 2):
        return None
    choices = choices_of(estimate.recipe, variable, predictions.partner_values(own, name))
    return crossed_course(estimate, rows, variables, choices, np.array([[-1.0, 1.0]]))


def _averaged(ask: Ask, meaning: Meaning, fit: Respondent) -> Posed:
    each = ask(fit).question.contrasts
    mean = Contrasts(
        each.estimates.mean(keepdims=True),
        Block(each.dense().mean(axis=1, keepdims=True)),
        Block(each.matrix.dense.mean(axis=1, keepdims=True)),
        reasons=dict(enumerate(islice(each.reasons.values(), 1))),
    )
    return Posed(Question(mean, pd.RangeIndex(1)), [meaning])
