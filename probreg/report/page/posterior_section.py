"""A report's section on the posterior: its answer beside the quoted one, and then its details."""

from collections.abc import Iterator, Mapping

import pandas as pd

from probreg.bayes.answers.agreement import disagreement, side_by_side
from probreg.bayes.posterior import PosteriorRecord
from probreg.inference.tables import Tabulated
from probreg.priors import Prior
from probreg.report.formats.document import Table
from probreg.report.page.analysis import Answers, Sampled
from probreg.report.page.claims import Claim
from probreg.report.page.elements import Bullets, Element, Fold, Heading
from probreg.report.page.measure import direction_of
from probreg.report.plots.posterior import check_panels, compared_labels, fit_name
from probreg.report.summaries import posterior as words
from probreg.report.words.allowance import allowance
from probreg.report.words.wording import Wording, joined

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
    priors = "the analyst's assumptions" if record.chosen_priors else "weak assumptions"
    yield f"{INTRODUCTION.format(fit_name(record), priors)} {verdict(answers, sampled)}"
    yield " ".join(doubts(answers, sampled))
    if not record.is_converged:
        yield f"The sampler failed its checks. {words.convergence_sentence(record.convergence)}"
    claims = (answers.claims[name] for name in sampled.answers["estimate"].dropna().index)
    if sentences := [" ".join(_sentences(claim, sampled, answers)) for claim in claims]:
        yield Bullets(sentences) if len(sentences) > 1 else sentences[0]
        yield answers.unallowed_dependence
    yield Fold("The posterior's table, priors and checks", list(_details(answers, sampled)))


def verdict(answers: Answers, sampled: Sampled) -> str:
    """Say whether the posterior and the fit agree."""
    gaps = disagreement(sampled.record, answers.fit.covariance)
    if gaps.informative:
        names = joined([answers.wording.mention(name) for name in gaps.informative])
        priors = "priors" if len(gaps.informative) > 1 else "prior"
        return f"The two differ, because of the {priors} on {names}."
    if gaps.by_model or gaps.by_covariance or gaps.wider:
        return "The two differ for some terms, and the details below say why."
    return "" if doubts(answers, sampled) else "The two agree."


def _sentences(claim: Claim, sampled: Sampled, answers: Answers) -> Iterator[str]:
    value = claim.value(sampled.answers)
    yield f"By the posterior, {claim.clause(value, 'credible interval')}."
    yield from filter(None, [movement_sentence(claim, sampled, answers)])
    if not claim.is_difference:
        return
    yield probability_sentence(claim, sampled.answers)
    quoted = claim.value(answers.as_fitted.table)
    is_split = quoted.has_interval and quoted.excludes_zero != value.excludes_zero
    if is_split and not sampled.record.chosen_priors:
        yield "Only one of the two intervals includes zero, so take this as a close call."


def probability_sentence(claim: Claim, table: pd.DataFrame) -> str:
    direction = direction_of(claim.value(table).estimate)
    above = table["above"][claim.name]
    probability = above if direction == "higher" else 1 - above
    chance = "over 99%" if probability > 0.99 else f"{probability:.0%}"
    return f"The probability that it is {direction} at all is {chance}."


def movement_sentence(claim: Claim, sampled: Sampled, answers: Answers) -> str:
    """Say which prior moved an answer, and from where."""
    if not (name := sampled.moving_priors.get(claim.name)):
        return ""
    record = sampled.record
    before = claim.amount(claim.value(answers.as_fitted.table))
    after = claim.amount(claim.value(sampled.answers))
    cause = words.cause_of_move(record, name, answers.wording.mention(name))
    return f"{cause} it from {before}, by {fit_name(record)}, to {after}."


def doubts(answers: Answers, sampled: Sampled) -> list[str]:
    if sampled.is_plain:
        return [PLAIN_LIKELIHOOD]
    return words.doubts(sampled.record, answers.fit.covariance, sampled.changing)


def comparison_elements(answers: Answers, sampled: Sampled) -> Iterator[Element]:
    record = sampled.record
    covariance = answers.fit.covariance
    is_doubted = bool(doubts(answers, sampled))
    yield " ".join(words.agreement(record, covariance, is_doubted, answers.wording.coefficient))
    compared = side_by_side(record, covariance)[list(COMPARED)]
    frame, labels = answers.wording.table(Tabulated(compared, compared_labels(record)))
    yield Table(frame, COMPARED | {"ls_estimate": fit_name(record)}, labels=labels)


def prior_table(priors: Mapping[str, Prior], record: PosteriorRecord, wording: Wording) -> Table:
    table = words.prior_table(priors, record)
    frame, labels = wording.table(Tabulated(table.frame, table.labels))
    return Table(frame, labels=labels)


def _details(answers: Answers, sampled: Sampled) -> Iterator[Element]:
    record = sampled.record
    covariance = answers.fit.covariance
    wording = answers.wording
    yield Heading(f"Beside {fit_name(record)}")
    yield from comparison_elements(answers, sampled)
    if record.is_converged:
        yield words.convergence_sentence(record.convergence)
    yield words.facts(record, covariance)
    yield from allowance(record, covariance, sampled.unit)
    yield Heading("Priors")
    yield prior_table(record.priors, record, wording)
    yield Heading("Predictive checks")
    yield words.checks_sentence(sampled.checks, wording.name)
    yield check_panels(sampled.checks, wording.name)
