"""Gathering what a report says, and writing its file."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

from probreg.data.writing import PathLike, check_output, replacing
from probreg.diagnostics.collinearity import vif
from probreg.inference import wald
from probreg.inference.effects import average_effects
from probreg.report.code import shareable
from probreg.report.page import Page
from probreg.report.records import Analysis
from probreg.report.sections import Together, fit_page
from probreg.results.plots import has_unweighted_twin, weighting
from probreg.results.posterior import posterior_part
from probreg.results.state import FitState


def write_report(
    states: Sequence[FitState],
    path: PathLike,
    bayes: bool,
    title: str | None,
    seed: int | None,
    together: Together | None = None,
) -> None:
    check_output(path, states[0].facts.inputs)
    analyses = [_analysis(state, bayes, seed) for state in states]
    write_page(path, fit_page(analyses, together, title, seed))


def write_page(path: PathLike, page: Page) -> None:
    from probreg.report.rendering import render  # which imports Matplotlib and Jinja

    text = render(page)
    with replacing(path) as file:
        file.write(text)


def _analysis(state: FitState, bayes: bool, seed: int | None) -> Analysis:
    state = replace(state, spec=shareable(state.spec))
    estimate = state.estimate
    facts = state.row_facts
    findings = state.findings()
    quoted = state.covariance
    effects = average_effects(estimate, facts.rows, facts.variables).contrasts
    has_robust_twin = state.covariance.kind == "classical" and not estimate.recipe.is_mixed
    if findings.is_heteroskedastic and has_robust_twin:
        quoted = facts.robust
    repaired = _repaired(state) if findings.is_heteroskedastic else None
    weighted = None
    if repaired:
        weighted = weighting(repaired.row_facts, facts)
    elif estimate.recipe.has_precisions and estimate.ssr and has_unweighted_twin(estimate):
        weighted = weighting(facts)
    return Analysis(
        fit=state.record(),
        findings=findings,
        quoted=quoted,
        effects=state.effects(quoted),
        doubtful_effects=[
            own.name for own in compress(effects.labels, quoted.is_blind_to(effects))
        ],
        joint_tests=wald.by_variable(quoted),
        vif=vif(estimate),
        plot_rows=facts.plot_rows() if estimate.ssr else None,
        repaired=repaired.record() if repaired else None,
        weighting=weighted,
        posterior=posterior_part(state, seed) if bayes else None,
    )


def _repaired(state: FitState) -> FitState | None:
    if state.variance or state.estimate.is_scale_known:
        return None
    spec = state.spec.with_estimated_variance()
    if len(state.estimate.recipe.groupings) > 1 and state.estimate.recipe.is_mixed:
        spec = replace(spec, cov_type=state.covariance.kind)  # crossed groups have no robust errors
    repaired = FitState.of(spec, state.estimate, state.rows)
    return repaired if repaired.variance else None
