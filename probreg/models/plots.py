"""The kinds of plot that a fit offers."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from probreg.diagnostics.evidence import Evidence
from probreg.diagnostics.panels import Panels
from probreg.diagnostics.repair import choose_variance, with_form
from probreg.errors import ProbregError, check_choice
from probreg.inference.estimate import least_squares
from probreg.inference.variance import fit_variance
from probreg.present.panels import Panel, interval_panels

if TYPE_CHECKING:
    from probreg.models.fit import Fit

_OF_RESIDUALS: dict[str, Callable[[Panels], list[Panel]]] = {
    "diagnostics": lambda p: p.residuals() + p.scale_location() + p.qq() + p.leverage(),
    "residuals": Panels.residuals,
    "scale_location": Panels.scale_location,
    "qq": Panels.qq,
    "leverage": Panels.leverage,
    "variables": Panels.by_variable,
    "partial": Panels.partial,
    "sigma": Panels.sigma,
}
KINDS = (*_OF_RESIDUALS, "weighting", "coefficients", "effects")
INTERVAL_READING = (
    "The point is the estimate and the bar its 95% interval. The grey line, if in view, is zero."
)


def panels_of(fit: "Fit", kind: str) -> list[Panel]:
    check_choice("kind", kind, KINDS)
    if kind in ("coefficients", "effects"):
        table = fit.table() if kind == "coefficients" else fit.effects()
        panels = interval_panels({"": table}, kind[:-1], INTERVAL_READING)
    elif not fit.ssr:
        raise ProbregError(
            'The fit is perfect, so it has no residuals to plot. Use kind="coefficients".'
        )
    elif kind == "weighting":
        panels = before_and_after(*_unweighted_and_weighted(fit._evidence))
    else:
        panels = _OF_RESIDUALS[kind](Panels(fit._evidence))
    if not panels:
        raise ProbregError(f'This model has no variable for kind={kind!r}. Use kind="diagnostics".')
    return panels


def before_and_after(before: Evidence, after: Evidence) -> list[Panel]:
    weighted = Panels(after)
    name = weighted.driver
    plain = Panels(before, first=weighted.known.get(name))
    return plain.standardised(name, "Before weighting") + weighted.standardised(
        name, "After weighting"
    )


def unweighted(evidence: Evidence) -> Evidence:
    """Refit the same rows with one variance for all."""
    rows = evidence.rows.unweighted()
    return Evidence(least_squares(rows), rows)


def _unweighted_and_weighted(evidence: Evidence) -> tuple[Evidence, Evidence]:
    if evidence.estimate.recipe.has_precisions:
        return unweighted(evidence), evidence
    if not (form := choose_variance(evidence.estimate, evidence.rows)):
        raise ProbregError('This fit has no weights and needs none. Use kind="residuals".')
    return evidence, Evidence(
        *fit_variance(evidence.estimate, with_form(evidence.estimate, evidence.rows, form))[:2]
    )
