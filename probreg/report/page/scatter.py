"""Uneven scatter in a report: what it follows, and the answers with and without weights."""

from collections.abc import Iterator

from probreg.diagnostics.sensitivity import Checked
from probreg.report.page.analysis import Analysis, Answers
from probreg.report.page.elements import Bullets, Element
from probreg.report.plots import residuals as plots
from probreg.report.words.verdict import course

WEIGHTS = "Weights give more say to the rows that scatter less."


def scatter_elements(analysis: Analysis) -> Iterator[Element]:
    answers = analysis.answers
    wording = answers.wording
    if not (weighting := analysis.weighting):
        return
    verdict = weighting.verdict
    is_given = not answers.fit.variance and answers.fit.estimate.recipe.has_precisions
    if is_given and (weights := wording.recipe.weights):
        yield f"The model weights the rows by {wording.name(weights.name)}."
    elif verdict.status == "changes" and verdict.profile:
        driver = wording.mention(verdict.scores.drivers[0])
        yield f"The scatter about the fit {course(driver, verdict.profile)}. {WEIGHTS}"
    else:
        yield WEIGHTS
    other = next(filter(_differs_in_weights_alone, answers.checks), None)
    if other and (lines := list(_with_and_without(answers, other))):
        yield Bullets(lines) if len(lines) > 1 else lines[0]
        yield answers.unallowed_dependence
    if not is_given:  # such weights may be a survey's or a kernel's, which even nothing out
        yield plots.before_and_after(weighting.before, weighting.after, wording.with_units)


def _differs_in_weights_alone(checked: Checked) -> bool:
    changed = (checked.variant.fix or {}).keys() - {"cov_type"}
    return checked.is_fitted and changed in ({"variance"}, {"weights"})


def _with_and_without(answers: Answers, other: Checked) -> Iterator[str]:
    unweighted, weighted = answers.as_fitted, other
    if other.variant.kind == "unweighted":
        unweighted, weighted = weighted, unweighted
    for claim in map(answers.claims.__getitem__, answers.shown):
        without, with_them = claim.value(unweighted.table), claim.value(weighted.table)
        if without.has_interval and with_them.has_interval:
            yield (
                f"Without weights, {claim.clause(without)}. With them, it is "
                f"{claim.amount(with_them)} ({claim.interval(with_them)})."
            )
