"""Gathering what a posterior's own report says."""

from dataclasses import replace
from functools import partial

import pandas as pd

from probreg.bayes.answers import questions as from_draws
from probreg.data.writing import PathLike
from probreg.errors import ProbregError
from probreg.inference.questions.curves import Curves, curves_of
from probreg.inference.questions.relations import Relation
from probreg.inference.topics.topic import Topic
from probreg.report.page.analysis import Answers
from probreg.report.page.posterior_page import Drawn, Workflow, posterior_page
from probreg.results.drawn_answers import drawn_table, sensitivity_of
from probreg.results.reporting import Request, answers_of, checked_request, write_page
from probreg.results.sensitivity import Inquiry
from probreg.results.state.posterior import PosteriorState


def write_posterior_report(posterior: PosteriorState, path: PathLike, request: Request) -> None:
    request = checked_request(request, posterior.fit, path)
    inquiry = Inquiry.of(posterior.fit, request.focus)
    answers = answers_of(posterior.fit, inquiry, request, None)
    topics = [topic for topic in inquiry.topics if topic.is_singled_out] or inquiry.topics
    implied: Drawn | str
    try:
        implied = _drawn(posterior.prior, topics, answers)
    except ProbregError as error:  # some prior is improper
        implied = str(error)
    workflow = Workflow(
        answers=answers,
        posterior=_drawn(posterior, topics, answers),
        implied=implied,
        sensitivity=sensitivity_of(posterior, topics, {}),
    )
    options = {"focus": request.focus, "labels": request.labels, "title": request.title}
    write_page(path, posterior_page(workflow, request.title, options))


def _drawn(state: PosteriorState, topics: list[Topic], answers: Answers) -> Drawn:
    tables = [drawn_table(topic, state) for topic in topics]
    relations = {
        name: replace(relation, curves=_curves(state, relation), over_time=None)
        for name, relation in answers.relations.items()
        if relation and not relation.event_study
    }
    return Drawn(pd.concat(tables) if tables else answers.as_fitted.table, relations)


def _curves(state: PosteriorState, relation: Relation) -> Curves:
    """Draw from the posterior what the fit's report would."""
    fit = state.fit
    by = relation.curves.by.name if relation.curves.by else None
    answer = partial(
        from_draws.answer, posterior=state.record, covariance=fit.covariance, alpha=0.05
    )
    variables = fit.row_facts.variables
    of = relation.curves.variable.name
    return curves_of(fit.estimate, fit.rows, variables, of, by, answer, None, None)
