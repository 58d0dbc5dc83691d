"""A report's one warning: a finding that matters, with the answer under its fix."""

from collections.abc import Iterator

import numpy as np

from probreg.diagnostics.sensitivity import Checked
from probreg.inference.topics.topic import Topic
from probreg.report.page.analysis import Answers, Judged
from probreg.report.page.claims import Claim
from probreg.report.page.elements import Caution, Element
from probreg.report.page.holding import builds_on_others, label_of
from probreg.report.words.headlines import headline
from probreg.report.words.survey import averaged_over

LEADS = {  # the gravest first
    "is_lost": "This answer may not hold.",
    "admits_zero": "This may be chance.",
    "widens": "This answer is less certain than it looks.",
    "moves": "This answer depends on the model.",
}
ALSO = "The warning holds for this too."
UNEVEN_EFFECTS = ("curve", "interaction")  # under these fixes, an effect differs from row to row


def warnings_by_topic(answers: Answers) -> dict[Topic | None, Element]:
    """Put the warning with the answer in most doubt, and a line with others that it concerns.

    One that concerns no particular answer stands under None.
    """
    mattering = [judged for judged in answers.findings if judged.matters]
    if not mattering:
        return {}
    judged = min(mattering, key=lambda judged: _rank(judged, answers.as_fitted))
    seen = headline(judged.finding.cause).seen
    if not (checked := judged.checked):
        text = f"{seen} No other fit here can say by how much."
        return {None: Caution("These intervals may be too narrow.", text)}
    placed: dict[Topic | None, Element] = {}
    for lead, topic, claim in _changed(checked, answers):
        if topic not in placed:
            text = _under_fix(claim, checked, answers)
            placed[topic] = f"{ALSO} {text}" if placed else Caution(lead, f"{seen} {text}")
    return placed


def _rank(judged: Judged, as_fitted: Checked) -> tuple[bool, bool]:
    """Put last a finding that rests on a guess, and then one that only moves an answer."""
    changes = judged.checked.changes(as_fitted) if judged.checked else None
    only_moves = changes is not None and not changes.drop(columns="moves").to_numpy().any()
    return judged.finding.is_order_guessed, only_moves


def _changed(checked: Checked, answers: Answers) -> Iterator[tuple[str, Topic, Claim]]:
    changes = checked.changes(answers.as_fitted)
    topics = {name: topic for topic in answers.topics for name in topic.meanings}
    for change, lead in LEADS.items():
        for name in changes.index[changes[change]]:
            yield lead, topics[name], answers.claims[name]


def _under_fix(claim: Claim, checked: Checked, answers: Answers) -> str:
    how = label_of(checked, answers)
    value = claim.value(checked.table)
    if np.isnan(value.estimate):
        return f"A fit {how} has no answer to this question."
    how = how[0].upper() + how[1:]
    if builds_on_others(checked, answers):
        how += ", and with the other changes shown below"
    if checked.variant.cause and checked.variant.cause.kind in UNEVEN_EFFECTS:
        how += f", and on average over {averaged_over(answers.wording.recipe)}"
    as_fitted = claim.amount(claim.value(answers.as_fitted.table))
    if not value.has_interval:
        return f"{how}, the data cannot tell whether {as_fitted} is more than chance."
    against = "" if claim.amount(value) == as_fitted else f", against {as_fitted} as fitted"
    return f"{how}, {claim.clause(value)}{against}."
