"""The opening of a report: the answers to its focus."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from probreg.errors import counted
from probreg.estimators.estimate import Estimate
from probreg.inference.questions.focus import lags_of_response
from probreg.inference.topics.topic import Topic
from probreg.report.formats.document import Table
from probreg.report.page.analysis import Answers
from probreg.report.page.claims import Claim
from probreg.report.page.elements import Beside, Bullets, Caution, Element, Heading
from probreg.report.page.holding import warning
from probreg.report.page.relations import relation_elements, relation_panel
from probreg.report.plots.panels import IntervalBars, Panel
from probreg.report.words.resistance import typical_notes
from probreg.report.words.wording import Wording, joined

MOST_SENTENCES = 8  # a topic with more answers is a table


def opening(answers: Answers) -> Iterator[Element]:
    warned = warning(answers)
    for topic in answers.topics:
        is_warned = warned and warned.answer in topic.meanings
        caution = [warned.caution] if warned and is_warned else []
        if len(answers.topics) > 1 or topic.title:
            yield Heading(_heading(topic, answers))
        yield from _topic_elements(topic, answers, caution)
    if warned and warned.answer is None:
        yield warned.caution
    yield " ".join(_scope(answers))


def _heading(topic: Topic, answers: Answers) -> str:
    if topic.title:
        return topic.title
    meaning = next(iter(topic.meanings.values()))
    names = [topic.variable] if topic.variable else [change.variable for change in meaning.changes]
    if len(names) > 1:
        return f"{answers.wording.names(names)} together"
    return answers.wording.names(names or meaning.where) or next(iter(topic.meanings))


def _topic_elements(topic: Topic, answers: Answers, caution: list[Caution]) -> Iterator[Element]:
    wording = answers.wording
    name = topic.variable
    if name and (relation := answers.relations[name]):
        words = [*relation_elements(relation, answers.measure), *caution]
        if relation.table["estimate"].notna().any():
            words.append(_adjustment_sentence(name, answers.fit.estimate, wording))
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
        yield from caution
    else:
        yield Beside([*_told(topic, answers), *caution], _topic_panel(topic, answers))


def _told(topic: Topic, answers: Answers) -> Iterator[Element]:
    table = answers.as_fitted.table
    claims = [answers.claims[name] for name in topic.meanings]
    if len(claims) > MOST_SENTENCES:
        yield f"Each row is a {claims[0].axis}:" if claims[0].is_difference else ""
        columns = {"lower": "95% from", "upper": "to"}
        yield Table(_converted(claims, table), columns, has_users_names=True)
    elif len(claims) > 1:
        yield Bullets([" ".join(claim.sentences(table)) for claim in claims])
    else:
        yield " ".join(claims[0].sentences(table))
    if len(claims) > 1 and topic.posed.question.adjust:
        yield "The intervals are widened for the number of comparisons, so all hold together."
    if len(claims) == 1 and len(claims[0].meaning.changes) == 2:
        yield "That is a difference in differences."


def _converted(claims: Sequence[Claim], table: pd.DataFrame) -> pd.DataFrame:
    rows = [claim.converted(table.loc[[claim.name]]) for claim in claims]
    return pd.concat(rows).set_axis([claim.title for claim in claims])


def _topic_panel(topic: Topic, answers: Answers) -> Panel | None:
    """Draw several answers that share their units."""
    claims = [answers.claims[name] for name in topic.meanings]
    if not 1 < len(claims) <= MOST_SENTENCES or claims[0].meaning.kind == "quantity":
        return None
    table = _converted(claims, answers.as_fitted.table).dropna(subset="estimate")
    layer = IntervalBars({"": table}, 0.0 if claims[0].is_difference else np.nan)
    reading = "The point is the estimate and the bar its 95% interval."
    return (
        Panel(_heading(topic, answers), claims[0].axis, "", [layer], reading)
        if len(table)
        else None
    )


def _scope(answers: Answers) -> Iterator[str]:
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
    yield from typical_notes(answers.fit.estimate)
    meanings = (claim.meaning for claim in answers.claims.values())
    if compared := dict.fromkeys(change.variable for m in meanings for change in m.changes):
        which = wording.names(compared) if len(compared) == 1 else "a variable"
        yield f"Unless {which} was assigned at random, an association with it need not be causal."


def _adjustment_sentence(name: str, estimate: Estimate, wording: Wording) -> str:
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
    others = [column for column in design.uses if column != name and column in fitted]
    others += [grouping.name for grouping in recipe.absorbed if grouping.name not in others]
    if not others:
        return ""
    return f"This compares rows that are alike in {wording.names(others)}."
