"""A report's section on the posterior: its answer beside the quoted one, and then its details."""

from collections.abc import Iterator

from probreg.bayes.answers.agreement import disagreement, side_by_side
from probreg.inference.tables import Tabulated
from probreg.report.formats.document import Table
from probreg.report.page.analysis import Answers, Sampled
from probreg.report.page.claims import Claim
from probreg.report.page.elements import Bullets, Element, Fold, Heading
from probreg.report.page.measure import direction_of
from probreg.report.plots.posterior import check_panels, compared_labels, fit_name
from probreg.report.summaries import posterior as words
from probreg.report.words.allowance import allowance
from probreg.report.words.wording import joined

INTRODUCTION = (
    "The figures above come from {}, a standard way to fit such a model. The posterior is a "
    "second, Bayesian way: it starts from {}, and says how probable each size is."
)
PLAIN_LIKELIHOOD = (
    "Unlike the intervals above, this posterior trusts the model's account of how the rows "
    "scatter. Where the two differ, quote those above."
)
COMPARED = {  # the columns of the comparison, with their headings
    "ls_estimate": "least squares",
    "ls_std_error": "se",
    "posterior_mean": "posterior mean",
    "posterior_sd": "sd",
    "shift": "shift",
    "sd_ratio": "sd / se",
    "agrees": "agrees",
}


def posterior_elements(answers: Answers) -> Iterator[Element]:
    sampled = answers.posterior
    if not isinstance(sampled, Sampled):
        yield from filter(None, [sampled])
        return
    record = sampled.record
    doubts = _doubts(answers, sampled)
    priors = "the analyst's assumptions" if sampled.is_given else "weak assumptions"
    yield f"{INTRODUCTION.format(fit_name(record), priors)} {_comparison(answers, sampled)}"
    yield " ".join(doubts)
    if not record.is_converged:
        yield f"The sampler failed its checks. {words.convergence_sentence(record.convergence)}"
    claims = (answers.claims[name] for name in sampled.answers["estimate"].dropna().index)
    if sentences := [" ".join(_sentences(claim, sampled, answers)) for claim in claims]:
        yield Bullets(sentences) if len(sentences) > 1 else sentences[0]
        yield answers.unallowed_dependence
    compared = words.agreement(
        record, answers.fit.covariance, bool(doubts), answers.wording.coefficient
    )
    details = [" ".join(compared), *_details(answers, sampled)]
    yield Fold("The posterior's table, priors and checks", details)


def _comparison(answers: Answers, sampled: Sampled) -> str:
    gaps = disagreement(sampled.record, answers.fit.covariance)
    if gaps.informative:
        moved = joined([answers.wording.mention(name) for name in gaps.informative])
        return f"Those assumptions move the estimate for {moved}."
    if gaps.by_model or gaps.by_covariance or gaps.wider:
        return "The two differ for some terms, and the details below say why."
    return "" if _doubts(answers, sampled) else "The two agree."


def _sentences(claim: Claim, sampled: Sampled, answers: Answers) -> Iterator[str]:
    value = claim.value(sampled.answers)
    yield f"By the posterior, {claim.clause(value, 'credible interval')}."
    if not claim.is_difference:
        return
    direction = direction_of(value.estimate)
    above = sampled.answers["above"][claim.name]
    probability = above if direction == "higher" else 1 - above
    chance = "over 99%" if probability > 0.99 else f"{probability:.0%}"
    yield f"The probability that it is {direction} at all is {chance}."
    quoted = claim.value(answers.as_fitted.table)
    if not sampled.is_given and quoted.has_interval and quoted.excludes_zero != value.excludes_zero:
        yield "Only one of the two intervals includes zero, so take this as a close call."


def _doubts(answers: Answers, sampled: Sampled) -> list[str]:
    if sampled.is_plain:
        return [PLAIN_LIKELIHOOD]
    return words.doubts(sampled.record, answers.fit.covariance, sampled.changing)


def _details(answers: Answers, sampled: Sampled) -> Iterator[Element]:
    record = sampled.record
    covariance = answers.fit.covariance
    wording = answers.wording
    compared = side_by_side(record, covariance)[list(COMPARED)]
    frame, labels = wording.table(Tabulated(compared, compared_labels(record)))
    yield Heading(f"Beside {fit_name(record)}")
    yield Table(frame, COMPARED | {"ls_estimate": fit_name(record)}, labels=labels)
    if record.is_converged:
        yield words.convergence_sentence(record.convergence)
    yield words.facts(record, covariance)
    yield from allowance(record, covariance, sampled.unit)
    priors = words.prior_table(record)
    frame, labels = wording.table(Tabulated(priors.frame, priors.labels))
    yield Heading("Priors")
    yield Table(frame, labels=labels)
    yield Heading("Predictive checks")
    yield words.checks_sentence(sampled.checks, wording.name)
    yield check_panels(sampled.checks, wording.name)
