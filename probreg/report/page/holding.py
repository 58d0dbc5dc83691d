"""How far the answers hold: one picture of all the checks, and at most one warning."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.diagnostics.sensitivity import Checked
from probreg.report.page.analysis import Answers, Judged
from probreg.report.page.claims import Claim
from probreg.report.page.elements import Caution, Element
from probreg.report.plots.sensitivity import sensitivity_panel
from probreg.report.words.causes import in_words
from probreg.report.words.headlines import RESISTING, headline
from probreg.report.words.wording import joined

LEADS = {  # the gravest first
    "is_lost": "This answer may not hold.",
    "admits_zero": "This may be chance.",
    "widens": "This answer is less certain than it looks.",
    "moves": "This answer depends on the model.",
}
PLAIN_NAMES = {"robust": "with robust intervals", "resistant": RESISTING}


class Warned(NamedTuple):
    """The report's warning, and the answer that it goes with, if there is one."""

    answer: str | None
    caution: Caution


def warning(answers: Answers) -> Warned | None:
    """Take the first finding that matters, unless another puts an answer in more doubt."""
    mattering = [judged for judged in answers.findings if judged.matters]
    if not mattering:
        return None
    as_fitted = answers.as_fitted

    def rank(judged: Judged) -> tuple[bool, bool]:
        changes = judged.checked.changes(as_fitted) if judged.checked else None
        only_moves = changes is not None and not changes.drop(columns="moves").to_numpy().any()
        return judged.finding.is_order_guessed, only_moves

    judged = min(mattering, key=rank)
    seen = headline(judged.finding.cause).seen
    if not (checked := judged.checked):
        text = f"{seen} No other fit here can say by how much."
        return Warned(None, Caution("These intervals may be too narrow.", text))
    changes = checked.changes(as_fitted)
    change = next(name for name in LEADS if changes[name].any())
    claim = answers.claims[changes[change].idxmax()]
    text = f"{seen} {_under_fix(claim, checked, answers)}"
    return Warned(claim.name, Caution(LEADS[change], text))


def _under_fix(claim: Claim, checked: Checked, answers: Answers) -> str:
    how = _label(checked, answers)
    value = claim.value(checked.table)
    if np.isnan(value.estimate):
        return f"A fit {how} has no answer to this question."
    how = how[0].upper() + how[1:]
    if _builds_on_others(checked, answers):
        how += ", and with the other changes shown below"
    as_fitted = claim.amount(claim.value(answers.as_fitted.table))
    if not value.has_interval:
        return f"{how}, the data cannot tell whether {as_fitted} is more than chance."
    is_same = claim.amount(value) == as_fitted
    return f"{how}, {claim.clause(value)}{'' if is_same else f', against {as_fitted} as fitted'}."


def _label(checked: Checked, answers: Answers) -> str:
    """Say in a few words how a fit differs from the analyst's."""
    variant = checked.variant
    if omission := variant.omission:
        unit = answers.wording.name(omission.column) if omission.column else "row"
        return f"without {unit} {omission.label}"
    if variant.cause:
        return headline(in_words(variant.cause, answers.wording.mention)).how
    return PLAIN_NAMES.get(variant.kind, variant.name)


def _builds_on_others(checked: Checked, answers: Answers) -> bool:
    """Tell whether a finding's fix includes an earlier one's change to the formula or the rows."""
    under_findings = [judged.checked for judged in answers.findings if judged.checked]
    earlier = under_findings[: under_findings.index(checked)] if checked in under_findings else []
    return any((other.variant.fix or {}).keys() & {"formula", "subset"} for other in earlier)


def holding_elements(answers: Answers) -> Iterator[Element]:
    rows = {name: _rows(name, answers) for name in answers.shown}
    rows = {name: checks for name, checks in rows.items() if len(checks) > 1}
    if not rows:
        return
    yield " ".join(_outcome(answers))
    claims = answers.claims
    yield [
        sensitivity_panel(claims[name].title, claims[name].axis, claims[name].converted(checks))
        for name, checks in rows.items()
    ]
    if any(text.startswith("+") for checks in rows.values() for text in checks.index):
        yield "A row marked + keeps the changes to the model in the rows above it."


def _outcome(answers: Answers) -> Iterator[str]:
    total = answers.as_fitted.table["estimate"].count()
    yield "The same question was put to the data in other ways."
    if total > len(answers.shown):
        yield f"Here are {len(answers.shown)} of the {total:,} answers."
    changing = [
        _label(checked, answers)
        for checked in answers.checks
        if checked.is_fitted and checked.matters(answers.as_fitted)
    ]
    if changing:
        quoted = [f"“{text}”" for text in dict.fromkeys(changing)]
        yield f"The result differs notably under {joined(quoted)}."
    else:
        yield "None of them gives a very different result."


def _rows(name: str, answers: Answers) -> pd.DataFrame:
    """Gather one answer under each check that gave it, and leave out those that repeat another."""
    rows = {}
    fixes = []
    for checked in answers.checks:
        fix = checked.variant.fix
        if name in checked.table["estimate"].dropna() and fix not in fixes:
            fixes.append(fix)
            text = "+ " * _builds_on_others(checked, answers) + _label(checked, answers)
            while text in rows:
                text += " "
            rows[text] = checked.table.loc[name]
    return pd.DataFrame(rows).T
