"""The opening of a report: the answers to its focus."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from probreg.errors import counted
from probreg.estimators.estimate import Estimate
from probreg.inference.questions.focus import lags_of_response
from probreg.inference.topics.topic import Meaning, Topic
from probreg.report.formats.document import Table
from probreg.report.page.analysis import Answers
from probreg.report.page.claims import Claim
from probreg.report.page.elements import Beside, Bullets, Element, Heading
from probreg.report.page.relations import relation_elements, relation_panel
from probreg.report.page.warning import warnings_by_topic
from probreg.report.plots.panels import IntervalBars, Panel
from probreg.report.words.resistance import typical_notes
from probreg.report.words.wording import Wording, joined

MOST_SENTENCES = 8  # a topic with more answers is a table


def opening(answers: Answers) -> Iterator[Element]:
    warnings = warnings_by_topic(answers)
    for topic in answers.topics:
        if len(answers.topics) > 1 or topic.title:
            yield Heading(heading_of(topic, answers))
        yield from _topic_elements(topic, answers, warnings.get(topic, ""))
    yield warnings.get(None, "")
    yield " ".join(scope_sentences(answers))


def heading_of(topic: Topic, answers: Answers) -> str:
    if topic.title:
        return topic.title
    meaning = next(iter(topic.meanings.values()))
    names = answers.wording.names([topic.variable] if topic.variable else _named_in(meaning))
    if meaning.kind == "mean" and names:
        return f"Means by {names}"
    is_interaction = len(meaning.changes) > 1 and not topic.variable
    return f"{names} together" if is_interaction else names or next(iter(topic.meanings))


def _named_in(meaning: Meaning) -> list[str]:
    return [change.variable for change in meaning.changes] or list(meaning.where)


def _topic_elements(topic: Topic, answers: Answers, warning: Element) -> Iterator[Element]:
    wording = answers.wording
    name = topic.variable
    if name and (relation := answers.relations[name]):
        words = [*relation_elements(relation, answers.measure), warning]
        if relation.table["estimate"].notna().any():
            words.append(_adjustment_sentence([name], answers.fit.estimate, wording))
        # The band for new rows needs more of the model to be right than the estimates do.
        with_new_rows = all(judged.finding.kind == "collinearity" for judged in answers.findings)
        yield Beside(words, relation_panel(relation, answers.measure, with_new_rows))
    elif name and answers.variables[name].is_constant:
        yield f"The data say nothing of {wording.name(name)}, which is the same in every row."
    elif not topic.is_singled_out:
        yield (
            "This model's variables all look like groups, periods or controls, so none is singled "
            "out. The table of effects has them all."
        )
        yield warning
    else:
        words = [*_told(topic, answers), warning, adjustment_of(topic, answers)]
        yield Beside(words, topic_panel(topic, answers, answers.as_fitted.table))


def adjustment_of(topic: Topic, answers: Answers) -> str:
    first = next(iter(topic.meanings.values()))
    if first.kind == "quantity" or not (topic.is_singled_out and (told := _named_in(first))):
        return ""
    return _adjustment_sentence([*told, *first.where], answers.fit.estimate, answers.wording)


def _told(topic: Topic, answers: Answers) -> Iterator[Element]:
    table = answers.as_fitted.table
    claims = [answers.claims[name] for name in topic.meanings]
    if len(claims) > MOST_SENTENCES:
        yield from answers_table(claims, table)
    elif len(claims) > 1:
        yield Bullets([" ".join(claim.sentences(table)) for claim in claims])
    else:
        yield " ".join(claims[0].sentences(table))
    yield widening_of(topic, answers)
    if len(claims) == 1 and len(claims[0].meaning.changes) == 2:
        yield "That is their interaction: a difference in differences."


def answers_table(claims: Sequence[Claim], table: pd.DataFrame) -> Iterator[Element]:
    yield f"Each row is a {claims[0].axis}:" if claims[0].is_difference else ""
    columns = {"lower": "95% from", "upper": "to"}
    yield Table(_converted(claims, table), columns, has_users_names=True)


def widening_of(topic: Topic, answers: Answers) -> str:
    question, (first, *_) = topic.posed
    family = len(question.index) // question.cells
    if not (question.adjust and family > 1):
        return ""
    each = f" at each {answers.wording.names(first.where)}" * (question.cells > 1)
    return f"Intervals are widened so that all {family} comparisons{each} hold together."


def _converted(claims: Sequence[Claim], table: pd.DataFrame) -> pd.DataFrame:
    rows = [claim.converted(table.loc[[claim.name]]) for claim in claims]
    return pd.concat(rows).set_axis([claim.title for claim in claims])


def topic_panel(topic: Topic, answers: Answers, table: pd.DataFrame) -> Panel | None:
    """Draw several answers that share their units."""
    claims = [answers.claims[name] for name in topic.meanings]
    if not 1 < len(claims) <= MOST_SENTENCES or claims[0].meaning.kind == "quantity":
        return None
    table = _converted(claims, table).dropna(subset="estimate")
    layer = IntervalBars({"": table}, 0.0 if claims[0].is_difference else np.nan)
    reading = "The point is the estimate and the bar its 95% interval."
    return (
        Panel(heading_of(topic, answers), claims[0].axis, "", [layer], reading)
        if len(table)
        else None
    )


def scope_sentences(answers: Answers) -> Iterator[str]:
    """Say what a reader of the answers alone must know of their limits."""
    wording = answers.wording
    counts = answers.fit.estimate.row_counts
    if lacking := counts.given - counts.excluded - counts.used - counts.weightless - counts.alone:
        share = lacking / (lacking + counts.used)
        yield (
            f"This leaves out {counted(lacking, 'row')} ({share:.{int(share < 0.01)}%}) with no "
            f"{joined([wording.name(name) for name in counts.missing], 'or')}."
        )
    if lags_of_response(wording.recipe):
        yield (
            f"The model holds the past of {wording.response} fixed, so these are differences in "
            "the short run. They carry over to later times, and add up differently in the long run."
        )
    if wording.recipe.is_meta_regression:
        yield f"This pools {counts.used:,} studies, and allows for real differences between them."
    yield from typical_notes(answers.fit.estimate)
    meanings = (claim.meaning for claim in answers.claims.values())
    if compared := dict.fromkeys(change.variable for m in meanings for change in m.changes):
        names = joined([wording.name(name) for name in compared], "or")
        yield f"Unless {names} was assigned at random, an association with it need not be causal."


def _adjustment_sentence(told: list[str], estimate: Estimate, wording: Wording) -> str:
    recipe = wording.recipe
    design = recipe.design
    kept = set(estimate.coordinates.kept.tolist())
    fitted = {  # the variables of terms that are not wholly aliased
        column
        for term, columns in design.term_columns.items()
        if kept.intersection(columns)
        for factor in term
        for column in design.factors[factor].expression.columns
    }
    others = [column for column in design.uses if column not in told and column in fitted]
    others += [grouping.name for grouping in recipe.absorbed if grouping.name not in others]
    if not others:
        return ""
    return f"This compares rows that are alike in {wording.names(others)}."
