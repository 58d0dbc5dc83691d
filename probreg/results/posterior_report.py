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
from probreg.report.page.posterior_page import Implied, Workflow, posterior_page
from probreg.results.drawn_answers import drawn_table, sensitivity_of
from probreg.results.reporting import Request, answers_of, checked_request, write_page
from probreg.results.sensitivity import Inquiry
from probreg.results.state.posterior import PosteriorState

MOST_DRAWN = 3  # variables along which the priors' lines are drawn


def write_posterior_report(posterior: PosteriorState, path: PathLike, request: Request) -> None:
    request = checked_request(request, posterior.fit, path)
    inquiry = Inquiry.of(posterior.fit, request.focus)
    answers = answers_of(posterior.fit, inquiry, request, None)
    topics = inquiry.topics
    relations = {
        name: replace(relation, curves=_curves(posterior, relation), over_time=None)
        for name, relation in answers.relations.items()
        if relation and not relation.event_study
    }
    workflow = Workflow(
        answers=answers,
        table=_table(posterior, topics),
        relations=relations,
        implied=_implied(posterior, topics, list(relations)),
        sensitivity=sensitivity_of(posterior, topics, {}),
    )
    options = {"focus": request.focus, "labels": request.labels, "title": request.title}
    write_page(path, posterior_page(workflow, request.title, options))


def _table(state: PosteriorState, topics: list[Topic]) -> pd.DataFrame:
    return pd.concat([drawn_table(topic, state) for topic in topics] or [pd.DataFrame()])


def _implied(posterior: PosteriorState, topics: list[Topic], drawn: list[str]) -> Implied | None:
    try:
        prior = posterior.prior
    except ProbregError:  # some prior is improper
        return None
    lines = [posterior.prior_lines(name) for name in drawn[:MOST_DRAWN]]
    return Implied(_table(prior, topics), lines, posterior.prior_checks())


def _curves(state: PosteriorState, relation: Relation) -> Curves:
    """Draw from the posterior what the fit's report would."""
    fit = state.fit
    by = relation.curves.by.name if relation.curves.by else None
    answer = partial(from_draws.band, posterior=state.record, covariance=fit.covariance)
    variables = fit.row_facts.variables
    of = relation.curves.variable.name
    return curves_of(fit.estimate, fit.rows, variables, of, by, answer, None, None)
