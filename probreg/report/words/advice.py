"""From findings to what a reader is told. Prose and code are kept apart."""

from dataclasses import dataclass

from probreg.diagnostics.causes import records
from probreg.diagnostics.causes.records import Cause, Fix
from probreg.diagnostics.findings import Findings
from probreg.estimators.description import Feature
from probreg.report.records import Fitted
from probreg.report.words.causes import Words, in_words, joined, message
from probreg.report.words.resistance import checked_rows_notes
from probreg.report.words.survey import checked_sample_notes
from probreg.report.words.verdict import verdict_sentence
from probreg.spelling import per_reader, refit, with_cov

TEST_NAMES = {
    "breusch_pagan": "Breusch-Pagan",
    "white": "White",
    "goldfeld_quandt": "Goldfeld-Quandt",
}
CHANGES = {
    "response": "without the coded rows",
    "outlier": "without the outlying rows",
    "leverage": "without the outlying rows",
    "scale": "on the log scale",
    "curve": "with the curve",
    "interaction": "with the interaction",
    "season": "with the season",
    "between": "within the groups",
}
TOO_WIDE = "The design has too many columns to look for other faults."


@dataclass(frozen=True)
class Advised:
    """A finding in words."""

    kind: str
    variable: str | None
    message: str  # prose, with no code
    fix: Fix | None  # the arguments of `probreg.fit` to change
    code: str  # a line to paste, or ""
    cause: Cause  # with the reader's words for its columns
    is_order_guessed: bool = False  # whether it holds only if the rows are in time order


def advised(findings: Findings, fit: Fitted, words: Words = str) -> list[Advised]:
    listed: list[Advised] = []
    for cause in findings.causes:
        worded = in_words(cause, words)
        text = message(worded, fit, findings.verdict, words)
        if cause.kind != "response" and (earlier := _earlier_changes(listed)):
            text += f" These figures are from the model {earlier}."
        fix = dict(cause.fix) if cause.fix else None
        is_guess = records.is_order_guessed(cause)
        code = _code(cause, fit)
        listed.append(Advised(cause.kind, cause.variable, text, fix, code, worded, is_guess))
    return listed


def _earlier_changes(listed: list[Advised]) -> str:
    """Say how the findings so far have changed the model, as in "with the curve"."""
    kinds = (finding.kind for finding in listed if finding.fix or finding.kind == "season")
    return joined(list(dict.fromkeys(CHANGES[kind] for kind in kinds if kind in CHANGES)))


def _code(cause: Cause, fit: Fitted) -> str:
    """Write the fix or, where there is none, the call that helps most."""
    if cause.fix:
        return refit(cause.fix)
    has_structure = fit.estimate.groups or fit.spec.is_survey
    are_rows_independent = not (fit.covariance.allows_dependence or has_structure)
    match cause:
        case records.Bounded() if are_rows_independent and fit.covariance.kind == "classical":
            return with_cov("robust")
        case records.Tails() if are_rows_independent and abs(cause.skewness) < 1:
            return per_reader('fit.bayes(likelihood="student")', "")
        case records.Tails() if fit.estimate.kind.supports(Feature.EMPIRICAL_INTERVALS):
            return per_reader('fit.predict(new, "observation", shape="empirical")', "")
        case records.Outliers() | records.LoneRow():
            return per_reader('fit.plot("leverage")', "")
        case records.Collinear():
            return per_reader("fit.vif()", "")
    return ""


def variance_remark(findings: Findings) -> str:
    """Give the verdict on the variance, unless a finding gives it or accounts for it."""
    verdict = findings.verdict
    sentence = verdict_sentence(verdict)
    if not findings.is_heteroskedastic:
        return sentence
    if any(cause.kind not in ("tails", "collinearity") for cause in findings.causes):
        return ""
    if verdict.is_weighted:
        return f"{sentence} Beside the weights, that is too little to act on."
    return f"{sentence} Among so many checks, that is too slight a sign to act on."


def closing(findings: Findings, fit: Fitted) -> list[str]:
    """Give a summary's last lines, which end with the first finding."""
    first = [finding.message for finding in advised(findings, fit)[:1]]
    return list(filter(None, [*_what_is_checked(fit), variance_remark(findings), *first]))


def _what_is_checked(fit: Fitted) -> list[str]:
    return checked_rows_notes(fit.estimate) + checked_sample_notes(fit.estimate.recipe)


def remarks(findings: Findings, fit: Fitted) -> list[str]:
    """Give what a diagnosis says after its findings."""
    verdict = findings.verdict
    remark = variance_remark(findings)
    if verdict.status == "not found" and verdict.is_weighted:
        remark += " The weights account for it, as far as these checks can tell."
    has_robust_errors = fit.estimate.kind.supports(Feature.ROW_SANDWICHES)
    could_be_robust = fit.covariance.kind == "classical" and has_robust_errors
    if verdict.status == "inconclusive" and could_be_robust and not findings.dependence:
        remark += " Robust errors cost little, and hold either way."
    sentences = [remark, alarms(findings), TOO_WIDE if findings.is_too_wide else ""]
    return list(filter(None, [*sentences, *_what_is_checked(fit)]))


def alarms(findings: Findings) -> str:
    """Explain the textbook tests of the variance that the verdict overrules."""
    if not (names := [TEST_NAMES[name] for name in findings.alarms]):
        return ""
    reason = "Such tests often do so by chance, or on heavy tails"
    if any(isinstance(cause, records.Outliers) for cause in findings.causes):
        reason = "One row can decide such tests, so an outlier may explain that"
    if findings.verdict.status == "inconclusive":
        reason += "; but with so few rows, the variance stays in doubt"
    verb = "rejects" if len(names) == 1 else "reject"
    return f"{' and '.join(names)} {verb} constant variance. {reason}."
