"""What a posterior's own report holds, and in what order."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import pandas as pd

from probreg.bayes.answers import influence
from probreg.bayes.answers.prior_checks import PriorChecks
from probreg.bayes.answers.prior_lines import PriorLines
from probreg.errors import counted
from probreg.inference.questions.relations import Relation
from probreg.inference.tables import Tabulated
from probreg.inference.topics.topic import Topic
from probreg.report.formats.document import Table
from probreg.report.page import opening
from probreg.report.page import posterior_section as section
from probreg.report.page.analysis import Answers, Sampled
from probreg.report.page.basis import model_sentences
from probreg.report.page.claims import Claim
from probreg.report.page.data_section import data_elements
from probreg.report.page.elements import (
    Beside,
    Bullets,
    Caution,
    Element,
    Fold,
    Heading,
    Page,
    Section,
)
from probreg.report.page.holding import holding_elements
from probreg.report.page.measure import direction_of
from probreg.report.page.relations import relation_panel
from probreg.report.page.reproduction import posterior_reproduction
from probreg.report.page.sections import finding_elements
from probreg.report.page.warning import warnings_by_topic
from probreg.report.plots.panels import INTERVAL_COLUMNS, IntervalBars, Panel
from probreg.report.plots.posterior import check_panels, fit_name
from probreg.report.plots.prior import line_panels
from probreg.report.summaries import posterior as words
from probreg.report.summaries.prior import check_note
from probreg.report.words.allowance import allowance

INTRODUCTION = (
    "These figures are Bayesian. They join the data with priors: assumptions, made beforehand, "
    "about what sizes are plausible. Given those and the model, a 95% credible interval holds the "
    "true value with 95% probability."
)
IGNORES_ERRORS = (
    "The analyst's fit allows for uneven scatter or for likeness among rows, and this posterior "
    "does not."
)
SCALING = (
    "The priors, and then the data, were given a little more and a little less say. A figure of "
    f"{influence.SENSITIVE} or more means that the answer follows."
)
DIAGNOSES = {
    influence.DATA_DECIDE: "The data decide it.",
    influence.CONFLICT: "Both count, and they may conflict.",
    influence.PRIOR_DECIDES: "The priors decide it.",
    influence.BOUND_DECIDES: "The data press against a bound.",
}


class Implied(NamedTuple):
    """What the priors alone say: of the answers, of the fitted lines, and of the data."""

    table: pd.DataFrame
    lines: list[PriorLines]
    checks: PriorChecks


@dataclass(frozen=True)
class Workflow:
    """All that the report of a posterior says."""

    answers: Answers  # those of its fit, under the fit's own errors
    table: pd.DataFrame  # the posterior's, with the probability that each is `above` zero
    relations: dict[str, Relation]  # with the posterior's curves
    implied: Implied | None  # unless some prior is improper
    sensitivity: pd.DataFrame

    @property
    def sampled(self) -> Sampled:
        assert isinstance(self.answers.posterior, Sampled)
        return self.answers.posterior

    @property
    def shown(self) -> list[Claim]:
        return [self.answers.claims[name] for name in self.answers.shown]


def posterior_page(workflow: Workflow, title: str | None, options: dict[str, object]) -> Page:
    answers = workflow.answers
    record = workflow.sampled.record
    sections = [
        Section("The answer", list(_opening(workflow)), is_opening=True),
        Section("The priors, and what they imply", list(_priors(workflow))),
        Section(f"Beside {fit_name(record)}", list(_beside(workflow))),
        Section("How much the priors matter", list(_sensitivity(workflow))),
        Section("Checks", list(_checks(workflow))),
        Section("What it rests on", list(_basis(workflow))),
        Section("The data", list(data_elements(answers))),
        posterior_reproduction(answers.spec, record, answers.fit.covariance, options),
    ]
    rows = counted(answers.fit.estimate.row_counts.used, "row")
    return Page(
        title or f"Bayesian regression of {answers.wording.plain_response}",
        f"The posterior of a linear model of {rows}",
        [section for section in sections if any(section.elements)],
    )


def _opening(workflow: Workflow) -> Iterator[Element]:
    answers = workflow.answers
    for topic in answers.topics:
        if len(answers.topics) > 1 or topic.title:
            yield Heading(opening.heading_of(topic, answers))
        told = [*_told(topic, workflow), opening.adjustment_of(topic, answers)]
        yield Beside(told, _panel(topic, workflow))
    yield from _warning(workflow)
    yield " ".join([INTRODUCTION, *opening.scope_sentences(answers)])


def _warning(workflow: Workflow) -> Iterator[Element]:
    """Give at most one, and that of the draws first, as nothing else can then be trusted."""
    record = workflow.sampled.record
    placed = warnings_by_topic(workflow.answers).values()
    if not record.is_converged:
        yield Caution(
            "The sampler failed its checks.", words.convergence_sentence(record.convergence)
        )
    elif workflow.sampled.is_plain:
        yield Caution("These intervals may be too narrow.", IGNORES_ERRORS)
    elif caution := next((element for element in placed if isinstance(element, Caution)), None):
        text = f"{caution.text} Those figures are by {fit_name(record)}, without the priors."
        yield replace(caution, text=text)


def _told(topic: Topic, workflow: Workflow) -> Iterator[Element]:
    table = workflow.table
    claims = [workflow.answers.claims[name] for name in topic.meanings]
    if len(claims) > opening.MOST_SENTENCES:
        yield from opening.answers_table(claims, table)
    else:
        sentences = [" ".join(_sentences(claim, workflow)) for claim in claims]
        yield Bullets(sentences) if len(sentences) > 1 else sentences[0]
    yield opening.widening_of(topic, workflow.answers)


def _sentences(claim: Claim, workflow: Workflow) -> Iterator[str]:
    table = workflow.table
    value = claim.value(table)
    yield from claim.sentences(table, "credible interval")
    if not (claim.is_difference and value.has_interval):
        return
    implied = workflow.implied
    has_bounds = any(prior.bounds for prior in workflow.sampled.record.priors.values())
    if implied and implied.table["above"][claim.name] in (0, 1):
        yield f"That it is {direction_of(value.estimate)} at all was assumed in the priors."
    elif implied or not has_bounds:  # one of which might leave it no other sign
        yield section.probability_sentence(claim, table)
    yield section.movement_sentence(claim, workflow.sampled, workflow.answers)


def _panel(topic: Topic, workflow: Workflow) -> Panel | None:
    if relation := workflow.relations.get(topic.variable or ""):
        return relation_panel(relation, workflow.answers.measure, with_new_rows=False)
    return opening.topic_panel(topic, workflow.answers, workflow.table)


def _priors(workflow: Workflow) -> Iterator[Element]:
    answers = workflow.answers
    record = workflow.sampled.record
    implications = list(_implications(workflow))
    every_prior = section.prior_table(record.priors, record, answers.wording)
    if chosen := record.chosen_priors:
        rest = " The rest are weak defaults." if len(chosen) < len(record.priors) else ""
        yield f"The analyst chose these priors.{rest}"
        yield section.prior_table(chosen, record, answers.wording)
        yield from implications
        yield Fold("All the priors", [every_prior])
    else:
        yield "All the priors are defaults, which are far wider than anything that the data show."
        yield Fold("The default priors", [every_prior, *implications])


def _implications(workflow: Workflow) -> Iterator[Element]:
    if not (implied := workflow.implied):
        yield "Some terms or groups have flat priors, which allow anything, so nothing is implied."
        return
    measure = workflow.answers.measure
    if ranges := [_implied_range(claim, implied.table) for claim in workflow.shown]:
        yield "By the priors alone, with 95% probability:"
        yield Bullets(ranges)
    yield check_note(implied.checks)
    yield [
        panel
        for lines in implied.lines
        for panel in line_panels(lines, measure.scale, measure.wording.with_units)
    ] or ""


def _implied_range(claim: Claim, table: pd.DataFrame) -> str:
    value = claim.value(table)
    lower, upper = (claim.amount(value._replace(estimate=end)) for end in value[1:])
    return claim.stated(f"from {lower} to {upper}")


def _beside(workflow: Workflow) -> Iterator[Element]:
    answers = workflow.answers
    sampled = workflow.sampled
    method = fit_name(sampled.record)
    yield f"The figures of {method} use no priors. {section.verdict(answers, sampled)}"
    reading = "The point is the estimate and the bar its 95% interval."
    panels = []
    for claim in workflow.shown:
        tables = {method: answers.as_fitted.table, "the posterior": sampled.answers}
        rows = {name: table.loc[claim.name, INTERVAL_COLUMNS] for name, table in tables.items()}
        bars = IntervalBars({"": claim.converted(pd.DataFrame(rows).T)})
        panels.append(Panel(claim.title, claim.axis, "", [bars], reading))
    yield panels or ""
    yield Fold("Every term", list(section.comparison_elements(answers, sampled)))


def _sensitivity(workflow: Workflow) -> Iterator[Element]:
    table = workflow.sensitivity.dropna()
    if len(table):
        titles = [workflow.answers.claims[name].title for name in table.index]
        columns = {
            "follows the priors": table["prior"].map("{:.2f}".format),
            "follows the data": table["likelihood"].map("{:.2f}".format),
            "reading": table["diagnosis"].map(DIAGNOSES),
        }
        yield SCALING
        yield Table(pd.DataFrame(columns).set_axis(pd.Index(titles, name="answer")))


def _checks(workflow: Workflow) -> Iterator[Element]:
    answers = workflow.answers
    sampled = workflow.sampled
    yield words.checks_sentence(sampled.checks, answers.wording.name)
    yield check_panels(sampled.checks, answers.wording.name)
    yield " ".join(words.doubts(sampled.record, answers.fit.covariance, sampled.changing))
    yield Heading("The model, apart from its priors")
    yield from finding_elements(answers)
    if holding := list(holding_elements(answers)):
        yield Fold("The answer under other models", holding)


def _basis(workflow: Workflow) -> Iterator[Element]:
    answers = workflow.answers
    sampled = workflow.sampled
    record = sampled.record
    covariance = answers.fit.covariance
    yield " ".join(model_sentences(answers))
    terms = pd.concat([record.table(), record.error_table()])
    frame, labels = answers.wording.table(Tabulated(terms, words.labelled(terms.index, record)))
    details: list[Element] = [
        words.convergence_sentence(record.convergence),
        words.facts(record, covariance),
        Table(frame, words.headings(0.05), labels=labels),
        *allowance(record, covariance, sampled.unit),
    ]
    yield Fold("The posterior of every term, and how it was sampled", details)
