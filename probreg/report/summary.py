"""What a fit's summary says."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import pandas as pd

from probreg.design.mask import RowCounts, shown_name
from probreg.design.recipe import Recipe
from probreg.errors import counted
from probreg.estimators.estimate import Estimate
from probreg.estimators.groups.absorbed import Absorbed
from probreg.estimators.groups.mixed import Mixed
from probreg.estimators.variance.fitting import VarianceEstimate
from probreg.inference.tables import Intervals, coefficients
from probreg.report.document import Document, Facts, Part, Table
from probreg.report.groups import (
    approximation_notes,
    heterogeneity_text,
    random_effects,
    with_levels,
)
from probreg.report.notes import (
    covariance_name,
    covariance_notes,
    equation,
    estimate_notes,
    lost_notes,
    outcome,
    shift_notes,
    tested,
)
from probreg.report.numbers import level, p_text, significant
from probreg.report.records import FitRecord

MOST_NAMED = 8


def fit_document(fit: FitRecord, alpha: float, standardized: bool) -> Document:
    notes = [*lost_notes(fit.lost_units), *estimate_notes(fit.estimate)]
    notes += covariance_notes(fit.covariance)
    notes += [*approximation_notes(fit), *shift_notes(fit.shift)]
    if standardized:
        notes.append(
            "Coefficients are standardised: sds of the response for each sd of the column."
        )
    if fit.robust:
        notes += covariance_notes(fit.robust)
    parts: list[Part] = [
        model_facts(fit) | fit_facts(fit),
        coefficient_table(fit, alpha, standardized),
        *(random_effects(fit.estimate) if isinstance(fit.estimate, Mixed) else ()),
        *notes,
        *fit.closing,
    ]
    return Document(f"{method(fit.estimate)}: {shortened(fit.spec.formula)}", parts)


def responses_document(formula: str, fits: Sequence[FitRecord], alpha: float) -> Document:
    parts: list[Part] = [model_facts(fits[0])]
    for fit in fits:
        parts += [
            f"Response {fit.estimate.recipe.response}: R2 {fit.estimate.rsquared:.4f}",
            coefficient_table(fit, alpha),
            *fit.closing,
        ]
    notes = (estimate_notes(fit.estimate) + covariance_notes(fit.covariance) for fit in fits)
    parts += lost_notes(fits[0].lost_units)
    parts += dict.fromkeys(chain.from_iterable(notes))
    return Document(f"{method(fits[0].estimate)}: {shortened(formula)}", parts)


def variance_table(variance: VarianceEstimate, alpha: float = 0.05) -> pd.DataFrame:
    index = pd.Index(variance.names, name="term")
    return Intervals(variance.gamma, variance.std_errors, np.inf).frame(index, alpha)


def variance_document(variance: VarianceEstimate) -> Document:
    table = Table(variance_table(variance).drop(columns="df"))
    return Document(f"Variance model: {equation(variance)}", [table, tested(variance.test)])


def method(estimate: Estimate) -> str:
    if isinstance(estimate, Mixed):
        name = "Random-effects meta-regression" if estimate.is_scale_known else "Mixed model"
        return f"{name} by {'REML' if estimate.is_restricted else 'ML'}"
    name = "WLS" if estimate.recipe.has_precisions else "OLS"
    return f"{name} with absorbed effects" if estimate.groups else name


def shortened(formula: str) -> str:
    formula = " ".join(formula.split())
    return formula if len(formula) <= 200 else f"{formula[:150]} ... {formula[-40:]}"


def named(items: list[str]) -> str:
    if len(items) > MOST_NAMED:
        items = [*items[:MOST_NAMED], f"and {len(items) - MOST_NAMED:,} more"]
    return ", ".join(items)


def data_facts(recipe: Recipe, counts: RowCounts) -> Facts:
    """Say which rows, baselines and weights a model has."""
    design = recipe.design
    baselines = {name: design.baseline(name) for name, own in design.factors.items() if own.levels}
    dates = [name for name in design.uses if recipe.kinds[name] == "date"]
    facts = {
        "Rows": _rows(recipe, counts),
        "Absorbed" if recipe.absorbs else "Groups": named(list(map(with_levels, recipe.groupings))),
        "Baselines": named(
            [f"{name} = {own}" for name, own in baselines.items() if own is not None]
        ),
        "Dates": named([f"{name} in days since 1970" for name in dates]),
    }
    if recipe.weights:
        facts["Weights"] = f"{shown_name(recipe.weights.name)} ({recipe.weight_type})"
    if recipe.timing:
        facts["Time"] = recipe.timing.name
    if recipe.lagging:
        facts["Lags"] = f"in steps of {recipe.lagging.step.name}"
    return {name: text for name, text in facts.items() if text}


def _rows(recipe: Recipe, counts: RowCounts) -> str:
    text = f"{counts.used:,} used"
    if recipe.weight_type == "frequency":
        text += f", standing for {counted(recipe.observations(counts), 'observation')}"
    causes = [f"{counts.excluded:,} outside the subset"] if counts.excluded else []
    causes += [f"{name} missing in {count:,}" for name, count in counts.missing.items()]
    if counts.weightless:
        causes.append(f"weight 0 in {counts.weightless:,}")
    if counts.alone:
        causes.append(f"{counts.alone:,} alone in an absorbed level")
    if counts.given > counts.used:
        text += f"; {counts.given - counts.used:,} dropped ({named(causes)})"
    return text


def model_facts(fit: FitRecord) -> Facts:
    facts = data_facts(fit.estimate.recipe, fit.estimate.row_counts)
    if fit.spec.variance:
        facts["Variance"] = _variance(fit)
    facts["Errors"] = covariance_name(fit.covariance)
    if fit.robust:
        facts["Errors"] += f"; robust ones are {covariance_name(fit.robust)}"
    return facts


def _variance(fit: FitRecord) -> str:
    if fit.failed_variance:
        return (
            f"constant, as {fit.failed_variance!r}, chosen on a sample, could not be fitted to all "
            "the rows"
        )
    chosen = ", chosen by BIC" if fit.spec.variance == "auto" else ""
    if not fit.variance:
        return f"constant{chosen}"
    test = fit.variance.test
    method = ", by REML" if fit.variance.is_restricted else ""
    evidence = "" if test.reason else f" (against constant: {p_text(test.p_value)})"
    return f"{equation(fit.variance)}{method}{chosen}{evidence}"


def _quality(fit: FitRecord) -> str:
    estimate = fit.estimate
    if isinstance(estimate, Mixed):
        return (
            f"marginal R2 {estimate.rsquared:.4f} (the fixed terms), conditional "
            f"{estimate.rsquared_conditional:.4f} (with the groups)"
        )
    quality = (
        f"R2 {estimate.rsquared:.4f}, adjusted {estimate.rsquared_adj:.4f}, sigma "
        f"{significant(np.sqrt(estimate.variance))}"
    )
    if not estimate.df_resid or estimate.is_constant:
        quality = "exact"
    elif isinstance(estimate, Absorbed):
        quality = f"within R2 {estimate.rsquared_within:.4f}; with the groups, {quality}"
    elif not estimate.coordinates.has_constant:
        quality = f"uncentred {quality} (the model has no constant)"
    if estimate.recipe.has_precisions:
        rsquared, rmse = fit.unweighted
        quality += f"; unweighted R2 {rsquared:.4f}, RMSE {significant(rmse)}"
    return quality


def fit_facts(fit: FitRecord) -> Facts:
    estimate = fit.estimate
    is_mixed = estimate.recipe.is_mixed
    facts = {"Fit": _quality(fit)}
    if fit.heterogeneity:
        facts["Heterogeneity"] = heterogeneity_text(fit.heterogeneity, is_mixed)
    if estimate.df_model:
        facts["All slopes"] = outcome(fit.overall_test)
    likelihood = f"log {estimate.llf:.2f}, AIC {estimate.aic:.2f}, BIC {estimate.bic:.2f}"
    if is_mixed:
        likelihood += ", by ML"
    if np.isnan(estimate.llf):
        likelihood = "not available, as the ordinary likelihood has no maximum"
    condition = estimate.coordinates.condition_number
    return facts | {
        "Likelihood": likelihood,
        "Solver": f"{estimate.solver}; condition number {condition:.3g}",
    }


def coefficient_table(fit: FitRecord, alpha: float = 0.05, standardized: bool = False) -> Table:
    frame, labels = coefficients(fit.covariance, alpha, standardized)
    if not (fit.covariance.df_vary or fit.estimate.recipe.is_mixed):
        frame = frame.drop(columns="df")
    if fit.robust:
        robust = coefficients(fit.robust, alpha, standardized).frame
        frame["robust_std_error"] = robust["std_error"]
        frame["robust_p_value"] = robust["p_value"]
    statistic = "z" if np.isinf(fit.covariance.df).all() else "t"
    digits = {"estimate": 7, "std_error": 6}
    return Table(frame, headings(alpha) | {"statistic": statistic}, digits, labels)


def headings(alpha: float = 0.05) -> dict[str, str]:
    return {
        "lower": f"{level(alpha)} lower",
        "upper": "upper",
        "std_error": "se",
        "p_value": "p",
        "robust_std_error": "robust se",
        "robust_p_value": "robust p",
    }
