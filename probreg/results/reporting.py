"""Gathering what a report says, and writing its file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd

from probreg.bayes.answers.questions import draws_of
from probreg.bayes.model.sandwich import why_no_sandwich
from probreg.bayes.posterior import PosteriorRecord
from probreg.data.writing import PathLike, check_output, replacing
from probreg.design.variables import describe
from probreg.diagnostics.collinearity import vif
from probreg.errors import ProbregError
from probreg.inference.covariances.covariance import classical
from probreg.inference.questions.effects import average_effects
from probreg.inference.questions.focus import Focus, focus_of
from probreg.inference.questions.question import Question, answer
from probreg.inference.questions.relations import Relation, RelationInputs, relation_of
from probreg.inference.studies.study import study_of
from probreg.inference.tables import Tabulated
from probreg.inference.testing import wald
from probreg.report.page.analysis import Analysis, Answers, Sampled
from probreg.report.page.elements import Page
from probreg.report.page.opening import recommendation
from probreg.report.page.sections import Together, fit_page
from probreg.report.words.naming import Labels, checked_labels
from probreg.report.words.wording import Wording, warn_of_misspelt
from probreg.results.plots import weighting
from probreg.results.state.fit import FitState
from probreg.results.state.posterior import report_posterior


@dataclass(frozen=True)
class Request:
    """The arguments of `report`."""

    focus: Focus
    labels: Labels | None
    bayes: bool
    seed: int | None
    title: str | None

    def __post_init__(self) -> None:
        check_bayes(self.bayes)


def check_bayes(bayes: object) -> None:
    if not isinstance(bayes, bool | np.bool_):
        raise ProbregError(
            f"bayes= must be True or False, not a value of type {type(bayes).__name__}. A report "
            "samples its posterior itself, under the default priors. To show another, pass "
            "bayes=False, and use that posterior's summary() and plot()."
        )


def write_report(
    states: Sequence[FitState], path: PathLike, request: Request, together: Together | None = None
) -> None:
    first = states[0]
    check_output(path, first.facts.inputs)
    labels = dict(checked_labels(request.labels))
    request = replace(request, labels=labels or None)
    warn_of_misspelt(labels, first.estimate.recipe)
    focus = focus_of(first.estimate.recipe, first.row_facts.variables, request.focus)
    analyses = [_analysis(_quoted(state), focus, request) for state in states]
    write_page(path, fit_page(analyses, together, request.title, vars(request)))


def write_page(path: PathLike, page: Page) -> None:
    from probreg.report.page.rendering import render  # which imports Matplotlib and Jinja

    text = render(page)
    with replacing(path) as file:
        file.write(text)


def _analysis(state: FitState, focus: list[str], request: Request) -> Analysis:
    estimate = state.estimate
    facts = state.row_facts
    answers = _answers(state, focus, request)
    quoted = answers.fit.covariance
    effects = average_effects(estimate, facts.rows, facts.variables)
    labels = effects.contrasts.labels
    has_unweighted_twin = estimate.recipe.has_precisions and not estimate.recipe.is_meta_regression
    has_unweighted_twin &= not estimate.description.resistance
    return Analysis(
        answers=answers,
        findings=state.diagnosis.with_tests(),
        study=study_of(quoted, facts.rows, facts.variables),
        effects=Tabulated(answer(effects, quoted, 0.05), labels),
        doubtful_effects=[
            label.name for label in compress(labels, quoted.is_blind_to(effects.contrasts))
        ],
        joint_tests=wald.by_variable(quoted),
        vif=vif(estimate),
        weighting=weighting(state) if has_unweighted_twin and answers.plot_rows else None,
        recommended=_recommended(state, answers, request),
    )


def _quoted(state: FitState) -> FitState:
    """Take robust errors unless others were declared. Choosing by a test would cost coverage."""
    spec = state.spec
    if spec.cov_type or spec.covariance != "classical":
        return state
    return replace(state, covariance=state.facts.robust)


def _answers(state: FitState, focus: list[str], request: Request) -> Answers:
    facts = state.row_facts
    recipe = state.estimate.recipe
    gamma_error_root = state.variance.gamma_error_root if state.variance else None
    basis = RelationInputs(
        state.covariance, facts.rows, facts.variables, gamma_error_root, state.limits()
    )
    relations = {name: _relation(basis, name) for name in focus if name in recipe.design.uses}
    times = recipe.timing.time.columns if recipe.timing else ()
    others = dict.fromkeys([*recipe.responses[0].columns, *times])
    described = describe(facts.rows, [name for name in others if name not in facts.variables])
    variables = described | facts.variables
    has_residual_plots = state.estimate.ssr and state.diagnosis.is_supported
    wording = Wording(recipe, request.labels or {})
    return Answers(
        spec=state.spec,
        fit=state.record(),
        wording=wording,
        variables={name: variables[name] for name in (*recipe.responses[0].columns, *variables)},
        relations=relations,
        advised=state.advised(wording.mention),
        plot_rows=state.diagnosis.plot_rows() if has_residual_plots else None,
        posterior=_sampled(state, relations, request.seed) if request.bayes else None,
    )


def _relation(basis: RelationInputs, name: str) -> Relation | None:
    if basis.variables[name].is_constant:
        return None
    try:
        return relation_of(basis, name)
    except ProbregError:  # log(x - z) is undefined in some rows at other values of x
        return None


def _recommended(state: FitState, answers: Answers, request: Request) -> Answers | None:
    finding = recommendation(answers.advised)
    if not (finding and finding.fix):
        return None
    try:
        mended = state.refit(**finding.fix)
    except ProbregError:  # a pickled fit has not the whole table, and the finding still shows
        return None
    if finding.fix.get("variance") and not mended.variance:
        return None
    return _answers(_quoted(mended), list(answers.relations), request)


def _sampled(
    state: FitState, relations: dict[str, Relation | None], seed: int | None
) -> Sampled | str:
    """Sample under the quoted covariance, or the fit's own if only that has a posterior."""
    is_declared = state.covariance.kind == state.spec.covariance or not state.estimate.ssr
    is_plain = not is_declared and why_no_sandwich(state.covariance) is not None
    if is_plain:
        state = replace(state, covariance=classical(state.estimate))
    posterior = report_posterior(state, seed)
    if isinstance(posterior, str):
        return posterior
    record = posterior.record
    return Sampled(
        record=record,
        answers={
            name: _drawn(relation.question, record)
            for name, relation in relations.items()
            if relation
        },
        changing=posterior.changing_variance,
        unit=posterior.unit,
        checks=posterior.checks(),
        is_plain=is_plain,
    )


def _drawn(question: Question, record: PosteriorRecord) -> pd.DataFrame:
    draws = pd.DataFrame(draws_of(question, record).reshape(-1, len(question.index)))
    columns = {
        "estimate": draws.mean(),
        "lower": draws.quantile(0.025),
        "upper": draws.quantile(0.975),
        "above": (draws > 0).mean(),
    }
    return pd.DataFrame(columns)
