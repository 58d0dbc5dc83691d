"""Gathering what a report says, and writing its file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd

from probreg.bayes.model.sandwich import needs_sandwich, why_no_sandwich
from probreg.data.threads import workers
from probreg.data.writing import PathLike, check_output, replacing
from probreg.design.variables import describe
from probreg.diagnostics.collinearity import vif
from probreg.diagnostics.sensitivity import Checked, Variant
from probreg.errors import ProbregError
from probreg.estimators.estimate import Estimate
from probreg.inference.covariances.covariance import classical
from probreg.inference.questions.effects import average_effects
from probreg.inference.questions.question import answer
from probreg.inference.questions.relations import Relation, RelationInputs, relation_of
from probreg.inference.studies.study import study_of
from probreg.inference.tables import Tabulated
from probreg.inference.testing import wald
from probreg.inference.topics.reading import Focus
from probreg.inference.topics.topic import Topic
from probreg.report.page.analysis import Analysis, Answers, Judged, Sampled
from probreg.report.page.elements import Page
from probreg.report.page.reproduction import Named, bayes_call
from probreg.report.page.sections import Together, fit_page
from probreg.report.records import Weighting
from probreg.report.words.advice import Advised, advised
from probreg.report.words.naming import Labels, checked_labels
from probreg.report.words.wording import Wording, warn_of_misspelt
from probreg.results.drawn_answers import drawn_table, moving_priors
from probreg.results.plots import given_or_chosen_weighting
from probreg.results.sensitivity import Inquiry
from probreg.results.state.fit import FitState
from probreg.results.state.posterior import PosteriorState, report_posterior

MOST_SHOWN = 6  # answers that are drawn under each check


@dataclass(frozen=True)
class Request:
    """The arguments of `report`."""

    focus: Focus
    labels: Labels | None
    bayes: bool | PosteriorState
    seed: int | None
    title: str | None

    def __post_init__(self) -> None:
        if not isinstance(self.bayes, PosteriorState):
            check_bayes(self.bayes)


def check_bayes(bayes: object) -> None:
    if not isinstance(bayes, bool | np.bool_):
        raise ProbregError(
            f"bayes= must be True or False, not a value of type {type(bayes).__name__}. The report "
            "of a single Fit also takes a posterior of that fit."
        )


def write_report(
    states: Sequence[FitState], path: PathLike, request: Request, together: Together | None = None
) -> None:
    request = checked_request(request, states[0], path)
    inquiries = [Inquiry.of(state, request.focus, as_reported=True) for state in states]
    analyses = [_analysis(inquiry, request) for inquiry in inquiries]
    bayes: bool | Named = bool(request.bayes)
    if isinstance(request.bayes, PosteriorState):
        bayes = Named("posterior", bayes_call(request.bayes.record, request.bayes.fit.covariance))
    write_page(path, fit_page(analyses, together, request.title, vars(request) | {"bayes": bayes}))


def checked_request(request: Request, state: FitState, path: PathLike) -> Request:
    check_output(path, state.facts.inputs)
    labels = dict(checked_labels(request.labels))
    warn_of_misspelt(labels, state.estimate.recipe)
    if isinstance(request.bayes, PosteriorState):
        request.bayes.require_likelihood("A report")
        _check_same_fit(request.bayes.fit.estimate, state.estimate)
    return replace(request, labels=labels or None)


def write_page(path: PathLike, page: Page) -> None:
    from probreg.report.page.rendering import render  # which imports Matplotlib and Jinja

    text = render(page)
    with replacing(path) as file:
        file.write(text)


def _check_same_fit(sampled: Estimate, estimate: Estimate) -> None:
    is_same = (sampled.recipe.response, sampled.names, sampled.nobs) == (
        estimate.recipe.response,
        estimate.names,
        estimate.nobs,
    )
    if not (is_same and np.allclose(sampled.params, estimate.params, rtol=1e-9, atol=0)):
        raise ProbregError(
            "The posterior in bayes= is that of another fit. Pass one that this fit's bayes() gave."
        )


def _analysis(inquiry: Inquiry, request: Request) -> Analysis:
    state = inquiry.state.as_reported()
    estimate = state.estimate
    facts = state.row_facts
    weighting = _weighting(inquiry.state)
    answers = answers_of(state, inquiry, request, weighting)
    quoted = state.covariance
    effects = average_effects(estimate, facts.rows, facts.variables)
    labels = effects.contrasts.labels
    return Analysis(
        answers=answers,
        findings=inquiry.state.diagnosis.with_tests(),
        study=study_of(quoted, facts.rows, facts.variables),
        effects=Tabulated(answer(effects, quoted, 0.05), labels),
        doubtful_effects=[
            label.name for label in compress(labels, quoted.is_blind_to(effects.contrasts))
        ],
        joint_tests=wald.by_variable(quoted),
        vif=vif(estimate),
        weighting=weighting,
    )


def _weighting(state: FitState) -> Weighting | None:
    if not (
        state.estimate.ssr and (state.estimate.recipe.has_precisions or state.is_heteroskedastic)
    ):
        return None
    try:
        return given_or_chosen_weighting(state)
    except ProbregError:  # this kind of fit has no twin, or no model of the variance helps
        return None


def answers_of(
    state: FitState, inquiry: Inquiry, request: Request, weighting: Weighting | None
) -> Answers:
    """Take the fit under the errors that are quoted."""
    facts = state.row_facts
    recipe = state.estimate.recipe
    gamma_error_root = state.variance.gamma_error_root if state.variance else None
    basis = RelationInputs(
        state.covariance, facts.rows, facts.variables, gamma_error_root, state.limits()
    )
    names = [topic.variable for topic in inquiry.topics if topic.variable]
    times = recipe.timing.time.columns if recipe.timing else ()
    others = dict.fromkeys([*recipe.responses[0].columns, *times])
    described = describe(facts.rows, [name for name in others if name not in facts.variables])
    variables = described | facts.variables
    diagnosis = inquiry.state.diagnosis
    has_residual_plots = state.estimate.ssr and diagnosis.is_supported
    wording = Wording(recipe, request.labels or {})
    findings = list(_judged(inquiry, advised(diagnosis.findings, state, wording.mention)))
    shown = _shown(inquiry.as_fitted, findings)
    checks = _checks(inquiry, findings, shown, weighting)
    posterior = _sampled(state, inquiry.topics, shown, request) if request.bayes else None
    if isinstance(posterior, Sampled) and shown:
        checks.append(Checked(Variant("posterior", None), posterior.answers))
    return Answers(
        spec=state.spec,
        fit=state.record(),
        wording=wording,
        variables={name: variables[name] for name in (*recipe.responses[0].columns, *variables)},
        topics=inquiry.topics,
        relations={name: _relation(basis, name) for name in names},
        findings=findings,
        status=diagnosis.findings.verdict.status,
        checks=checks,
        shown=shown,
        plot_rows=diagnosis.plot_rows() if has_residual_plots else None,
        posterior=posterior,
    )


def _judged(inquiry: Inquiry, advice: list[Advised]) -> Iterator[Judged]:
    for finding, cause in zip(advice, inquiry.state.diagnosis.findings.causes, strict=True):
        checked = inquiry.under_finding(cause)
        fitted = checked if checked and checked.is_fitted else None
        yield Judged(finding, fitted, inquiry.matters(cause, checked))


def _checks(
    inquiry: Inquiry, findings: list[Judged], shown: list[str], weighting: Weighting | None
) -> list[Checked]:
    """Add weights wherever the variance changes, even if another finding accounts for that."""
    checks = [inquiry.as_fitted, *(judged.checked for judged in findings if judged.checked)]
    weighted = Variant("weighted", {"variance": "auto"})
    is_tried = any(checked.variant.fix == weighted.fix for checked in checks)
    if weighting and not (inquiry.state.estimate.recipe.has_precisions or is_tried):
        checks.append(inquiry.under(weighted))
    return checks + inquiry.usual_checks(shown)


def _shown(as_fitted: Checked, findings: list[Judged]) -> list[str]:
    """Pick answers that have an interval: those that a fix changes, and then the first ones."""
    names = as_fitted.table.dropna(subset="lower").index
    checks = (judged.checked for judged in findings if judged.checked)
    is_changed = pd.Series(False, names)
    for checked in checks:
        is_changed |= checked.changes(as_fitted).any(axis=1)[names]
    picked = is_changed.sort_values(ascending=False, kind="stable").index[:MOST_SHOWN]
    return [name for name in names if name in picked]


@workers()
def _relation(basis: RelationInputs, name: str) -> Relation | None:
    if basis.variables[name].is_constant:
        return None
    try:
        return relation_of(basis, name)
    except ProbregError:  # log(x - z) is undefined in some rows at other values of x
        return None


def _sampled(
    state: FitState, topics: list[Topic], shown: list[str], request: Request
) -> Sampled | str:
    """Sample under the quoted covariance, or the fit's own if only that has a posterior."""
    posterior: PosteriorState | str
    if isinstance(request.bayes, PosteriorState):
        posterior = PosteriorState(state, request.bayes.record)
        is_plain = (
            needs_sandwich(state.covariance) and not posterior.record.settings.follows_covariance
        )
    else:
        is_declared = state.covariance.kind == state.spec.covariance or not state.estimate.ssr
        is_plain = not is_declared and why_no_sandwich(state.covariance) is not None
        if is_plain:
            state = replace(state, covariance=classical(state.estimate))
        posterior = report_posterior(state, request.seed)
    if isinstance(posterior, str):
        return posterior
    topics = [topic for topic in topics if topic.meanings.keys() & set(shown)]
    drawn = [drawn_table(topic, posterior) for topic in topics]
    return Sampled(
        record=posterior.record,
        answers=pd.concat(drawn).loc[shown] if drawn else pd.DataFrame(columns=["estimate"]),
        changing=posterior.changing_variance,
        unit=posterior.unit,
        checks=posterior.checks(),
        is_plain=is_plain,
        moving_priors=moving_priors(topics, posterior),
    )
