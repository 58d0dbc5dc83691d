"""The kinds of plot that a fit offers."""

from typing import TYPE_CHECKING

from probreg.data.threads import workers
from probreg.diagnostics.plot_rows import PlotRows
from probreg.diagnostics.variance.verdict import Verdict
from probreg.errors import ProbregError, check_choice
from probreg.estimators.choice import choose_variance, estimate_of, with_variance
from probreg.estimators.description import Feature
from probreg.inference.tables import coefficients
from probreg.report.plots import residuals
from probreg.report.plots.groups import group_panels
from probreg.report.plots.panels import Panel, interval_panels
from probreg.report.records import Weighting
from probreg.results.questions import PLOTS
from probreg.results.state.fit import FitState
from probreg.results.state.row_facts import RowFacts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KINDS = (*PLOTS, *residuals.KINDS, "weighting", "coefficients", "effects", "groups", "sensitivity")


def figure(panels: list[Panel]) -> "Figure":
    from probreg.report.plots import drawing  # which imports Matplotlib

    return drawing.figure(panels)


def panels_of(state: FitState, kind: str) -> list[Panel]:
    check_choice("kind", kind, KINDS)
    if kind == "coefficients":
        panels = interval_panels({"": coefficients(state.covariance)}, "coefficient")
    elif kind == "effects":
        panels = interval_panels({"": state.effects()}, "effect")
    elif kind == "groups":
        state.estimate.kind.require(Feature.GROUP_EFFECTS)
        if not (panels := group_panels(state.estimate)):
            raise ProbregError(
                "The groups' variances are estimated at zero, so all their effects are zero too. "
                "See summary()."
            )
    elif not state.estimate.ssr:
        raise ProbregError(
            'The fit is perfect, so it has no residuals to plot. Use kind="coefficients".'
        )
    elif kind == "weighting":
        before, after, _ = given_or_chosen_weighting(state)
        panels = residuals.before_and_after(before, after)
    else:
        panels = residuals.KINDS[kind](state.diagnosis.plot_rows())
    if not panels:
        raise ProbregError(f'This model has no variable for kind={kind!r}. Use kind="diagnostics".')
    return panels


def _given_weighting(state: FitState) -> Weighting:
    """Give the rows to draw under a weighted fit, and under its unweighted twin."""
    rows = state.rows.unweighted()
    before = RowFacts(estimate_of(rows), rows)
    return _beside(before, before.verdict, state.diagnosis.plot_rows())


def _beside(before: RowFacts, verdict: Verdict, after: PlotRows) -> Weighting:
    """Draw the unweighted rows against the same variable as the weighted ones."""
    driver = after.variables.get(residuals.driver(after) or "")
    return Weighting(before.plot_rows(verdict, driver), after, verdict)


@workers()
def given_or_chosen_weighting(state: FitState) -> Weighting:
    estimate = state.estimate
    estimate.kind.require(Feature.DIAGNOSIS)
    if estimate.recipe.is_meta_regression:  # whose studies' errors would merge with their effects
        raise ProbregError(
            'A meta-regression has no unweighted fit to be set beside. Use kind="residuals".'
        )
    if estimate.description.resistance:
        raise ProbregError(
            'A resistant fit has no weighted twin to be set beside. Use kind="scale_location".'
        )
    if estimate.recipe.survey:
        raise ProbregError(
            'A survey\'s weights are not meant to even out its scatter. Use kind="scale_location".'
        )
    if estimate.recipe.has_precisions:
        return _given_weighting(state)
    if not (form := choose_variance(estimate, state.rows)):
        raise ProbregError('This fit has no weights and needs none. Use kind="residuals".')
    weighted = with_variance(estimate, state.rows, form)
    after = RowFacts(weighted.estimate, weighted.rows)
    return _beside(state.row_facts, state.diagnosis.verdict, after.plot_rows(after.verdict))
