"""How far the answers hold: one picture of all the checks, and at most one warning."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.diagnostics.sensitivity import Checked, Variant
from probreg.report.page.analysis import Answers, Judged, Sampled
from probreg.report.page.claims import Claim
from probreg.report.page.elements import Caution, Element
from probreg.report.plots.sensitivity import sensitivity_panel
from probreg.report.words.wording import Wording, joined

LEADS = {  # the gravest first
    "is_lost": "This answer may not hold.",
    "admits_zero": "This may be chance.",
    "widens": "This answer is less certain than it looks.",
    "moves": "This answer depends on the model.",
}
FOUND = {
    "response": "Some values of {} look like codes for missing data.",
    "outlier": "A few rows lie far from the rest.",
    "leverage": "A few rows are far out in {}, and so have much of the say.",
    "scale": "{} seems to change by percentages, and not by fixed amounts.",
    "curve": "The data follow a curve in {} that the model lacks.",
    "interaction": "One variable's effect depends on another, and the model lacks that.",
    "season": "The data have a season that the model lacks.",
    "between": "The relation within groups differs from that between them.",
    "dependence": "The rows are not as independent as the model assumes.",
    "heterogeneity": "The groups differ by more than the model allows.",
    "variance": "Some rows scatter more than others, by more than the model allows for.",
    "tails": "The rows scatter unevenly to the two sides, or have long tails.",
    "collinearity": "Some variables move together, so their effects are hard to tell apart.",
}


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
    seen = found(judged)
    if not (checked := judged.checked):
        text = f"{seen} No other fit here can say by how much."
        return Warned(None, Caution("These intervals may be too narrow.", text))
    changes = checked.changes(as_fitted)
    change = next(name for name in LEADS if changes[name].any())
    claim = answers.claims[changes[change].idxmax()]
    text = f"{seen} {_under_fix(claim, checked, answers)}"
    return Warned(claim.name, Caution(LEADS[change], text))


def found(judged: Judged) -> str:
    """Say in one sentence what a finding is."""
    cause = judged.finding.cause
    if judged.finding.is_order_guessed:
        return "Are the rows in time order? Neighbouring ones are alike."
    if cause.kind == "response" and not cause.fix:
        return f"A straight line suits values like those of {cause.variable} only roughly."
    return FOUND[cause.kind].format(cause.variable)


def _under_fix(claim: Claim, checked: Checked, answers: Answers) -> str:
    how = label(checked.variant, answers.wording)
    how = how[0].upper() + how[1:]
    if _builds_on_others(checked, answers):
        how += ", and with the findings before it mended"
    value = claim.value(checked.table)
    if np.isnan(value.estimate):
        return f"{how}, the data give no such answer."
    as_fitted = claim.amount(claim.value(answers.as_fitted.table))
    if not value.has_interval:
        return f"{how}, the data cannot tell whether {as_fitted} is more than chance."
    is_same = claim.amount(value) == as_fitted
    return f"{how}, {claim.clause(value)}{'' if is_same else f', against {as_fitted} as fitted'}."


def label(variant: Variant, wording: Wording) -> str:
    """Say in a few words how a fit differs from the analyst's."""
    if omission := variant.omission:
        unit = wording.name(omission.column) if omission.column else "row"
        return f"without {unit} {omission.label}"
    if not (cause := variant.cause):
        return {
            "as fitted": "as fitted",
            "weighted": "with weights",
            "unweighted": "without weights",
            "robust": "with robust intervals",
            "resistant": "resisting outliers",
        }[variant.kind]
    fix = variant.fix or {}
    name = wording.mention(cause.variable or "")
    match cause.kind:
        case "outlier" | "leverage":
            return "resisting outliers" if fix.get("resistant") else "without those rows"
        case "dependence" | "heterogeneity" if isinstance(cluster := fix.get("cluster"), str):
            return f"allowing for {wording.name(cluster)}"
        case "dependence" if fix.get("correlation") or fix.get("cov_type") == "HAC":
            return "allowing for time"
    return {
        "response": "without those values",
        "scale": "on a log scale",
        "curve": "with a curve",
        "interaction": "with an interaction",
        "season": "with the season",
        "between": "within groups",
        "variance": "with weights",
    }.get(cause.kind, f"allowing for {name or 'that'}")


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
        label(checked.variant, answers.wording)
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
            text = "+ " * _builds_on_others(checked, answers) + label(
                checked.variant, answers.wording
            )
            while text in rows:
                text += " "
            rows[text] = checked.table.loc[name]
    if isinstance(posterior := answers.posterior, Sampled) and name in posterior.answers.index:
        rows["the posterior"] = posterior.answers.loc[name]
    return pd.DataFrame(rows).T
