"""How far the answers hold: one picture of all the checks."""

from collections.abc import Iterator

import pandas as pd

from probreg.diagnostics.sensitivity import Checked
from probreg.report.page.analysis import Answers
from probreg.report.page.elements import Element
from probreg.report.plots.sensitivity import sensitivity_panel
from probreg.report.words.causes import in_words
from probreg.report.words.headlines import RESISTING, headline
from probreg.report.words.wording import joined

PLAIN_NAMES = {"robust": "with robust intervals", "resistant": RESISTING}


def label_of(checked: Checked, answers: Answers) -> str:
    """Say in a few words how a fit differs from the analyst's."""
    variant = checked.variant
    if omission := variant.omission:
        unit = answers.wording.name(omission.column) if omission.column else "row"
        return f"without {unit} {omission.label}"
    if variant.cause:
        return headline(in_words(variant.cause, answers.wording.mention)).how
    return PLAIN_NAMES.get(variant.kind, variant.name)


def builds_on_others(checked: Checked, answers: Answers) -> bool:
    """Tell whether a finding's fix includes an earlier one's change to the formula or the rows."""
    under_findings = [judged.checked for judged in answers.findings if judged.checked]
    earlier = under_findings[: under_findings.index(checked)] if checked in under_findings else []
    return any((other.variant.fix or {}).keys() & {"formula", "subset"} for other in earlier)


def holding_elements(answers: Answers) -> Iterator[Element]:
    checks = _distinct(answers)
    if len(checks) < 2 or not answers.shown:
        return
    yield " ".join(_outcome(checks, answers))
    claims = (answers.claims[name] for name in answers.shown)
    yield [
        sensitivity_panel(claim.title, claim.axis, claim.converted(_rows(claim.name, checks)))
        for claim in claims
    ]
    notes = []
    if any(text.startswith("+") for text in checks):
        notes.append("A row marked + keeps the changes to the model in the rows above it.")
    if any(text.startswith("without row") for text in checks):
        notes.append("The data's rows go by their labels; those of a file count from 0.")
    yield " ".join(notes)


def _distinct(answers: Answers) -> dict[str, Checked]:
    """Label the checks that could be made, and leave out those that repeat another."""
    checks: dict[str, Checked] = {}
    for checked in filter(lambda checked: checked.is_fitted, answers.checks):
        if all(checked.variant.fix != other.variant.fix for other in checks.values()):
            text = "+ " * builds_on_others(checked, answers) + label_of(checked, answers)
            checks[f"{text}, again" if text in checks else text] = checked
    return checks


def _outcome(checks: dict[str, Checked], answers: Answers) -> Iterator[str]:
    total = answers.as_fitted.table["estimate"].count()
    yield "The same question was put to the data in other ways."
    if total > len(answers.shown):
        yield f"Here are {len(answers.shown)} of the {total:,} answers."
    changing = [
        f"“{text}”" for text, checked in checks.items() if checked.matters(answers.as_fitted)
    ]
    if changing:
        yield f"The result differs notably under {joined(changing)}."
    else:
        yield "Under each, it stays within its uncertainty."


def _rows(name: str, checks: dict[str, Checked]) -> pd.DataFrame:
    """Gather one answer under each check that was made for it."""
    rows = {
        text: checked.table.loc[name]
        for text, checked in checks.items()
        if name in checked.table.index
    }
    return pd.DataFrame(rows).T
