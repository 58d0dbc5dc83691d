"""What a fit's summary says."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import pandas as pd

from probreg.design.mask import RowCounts, shown_name
from probreg.design.recipe import Recipe
from probreg.errors import counted
from probreg.estimators.description import Feature
from probreg.estimators.estimate import Estimate
from probreg.estimators.variance.fitting import VarianceEstimate
from probreg.inference.tables import Intervals, coefficients
from probreg.report.formats.document import Document, Facts, Part, Table
from probreg.report.formats.numbers import level, p_text, significant
from probreg.report.records import FitRecord
from probreg.report.summaries.groups import (
    approximation_notes,
    error_parameters,
    heterogeneity_text,
    with_levels,
)
from probreg.report.words.correlation import correlation_fact
from probreg.report.words.notes import (
    covariance_name,
    covariance_notes,
    equation,
    estimate_notes,
    lost_notes,
    outcome,
    outcome_sentence,
    shift_notes,
    unweighted_notes,
)
from probreg.report.words.resistance import resistance_notes

MOST_NAMED = 8
FIGURES = {
    "rsquared": "R2 {:.4f}",
    "rsquared_adj": "adjusted {:.4f}",
    "rsquared_uncentred": "uncentred R2 {:.4f}",
    "rsquared_within": "within R2 {:.4f}; with the groups",
    "rsquared_marginal": "marginal R2 {:.4f} (the fixed terms)",
    "rsquared_conditional": "conditional {:.4f} (with the groups)",
}


def fit_document(fit: FitRecord, alpha: float, standardized: bool) -> Document:
    notes = [*lost_notes(fit.lost_units), *estimate_notes(fit.estimate)]
    notes += resistance_notes(fit.estimate)
    notes += covariance_notes(fit.covariance)
    notes += approximation_notes(fit)
    notes += [*unweighted_notes(fit.unweighted_slopes), *shift_notes(fit.shift)]
    if standardized:
        notes.append(
            "Coefficients are standardised: sds of the response for each sd of the column."
        )
    if fit.robust:
        notes += covariance_notes(fit.robust)
    parts: list[Part] = [
        model_facts(fit) | fit_facts(fit),
        coefficient_table(fit, alpha, standardized),
        *error_parameters(fit.estimate),
        *notes,
        *fit.closing,
    ]
    title = f"{fit.estimate.description.method}: {shortened(fit.spec.formula)}"
    return Document(f"{title}, where {fit.spec.group}" if fit.spec.group else title, parts)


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
    return Document(f"{fits[0].estimate.description.method}: {shortened(formula)}", parts)


def variance_table(variance: VarianceEstimate, alpha: float = 0.05) -> pd.DataFrame:
    index = pd.Index(variance.names, name="term")
    return Intervals(variance.gamma, variance.std_errors, np.inf).frame(index, alpha)


def variance_document(variance: VarianceEstimate) -> Document:
    table = Table(variance_table(variance).drop(columns="df"))
    return Document(
        f"Variance model: {equation(variance)}", [table, outcome_sentence(variance.test)]
    )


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
    baselines = {
        name: design.baseline(name) for name, factor in design.factors.items() if factor.levels
    }
    dates = [name for name in design.uses if recipe.kinds[name] == "date"]
    facts = {
        "Rows": _rows(recipe, counts),
        "Absorbed": named(list(map(with_levels, recipe.absorbed))),
        "Groups": named(list(map(with_levels, recipe.random))),
        "Baselines": named(
            [f"{name} = {baseline}" for name, baseline in baselines.items() if baseline is not None]
        ),
        "Dates": named([f"{name} in days since 1970" for name in dates]),
    }
    if recipe.weights:
        facts["Weights"] = f"{shown_name(recipe.weights.name)} ({recipe.weight_type})"
    if recipe.timing:
        facts["Time"] = recipe.timing.name
    if recipe.correlation:
        facts["Correlation"] = correlation_fact(recipe.correlation)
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
    if recipe.has_sampling_weights:
        text += f", whose weights sum to {significant(counts.weight)}"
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
    figures = estimate.description.figures
    quality = ", ".join(
        f"sigma {significant(value)}" if name == "sigma" else FIGURES[name].format(value)
        for name, value in figures.items()
    )
    if "rsquared_uncentred" in figures:
        quality += " (the model has no constant)"
    if "sigma" not in figures:  # so these are not shares of a weighted sum of squares
        return quality
    if not estimate.df_resid or estimate.is_constant:
        quality = "exact"
    if estimate.recipe.has_precisions:
        rsquared, rmse = fit.unweighted
        quality += f"; unweighted R2 {rsquared:.4f}, RMSE {significant(rmse)}"
    return quality


def _likelihood(estimate: Estimate) -> str:
    if np.isnan(estimate.llf):
        return "not available, as the ordinary likelihood has no maximum"
    text = f"log {estimate.llf:.2f}, AIC {estimate.aic:.2f}, BIC {estimate.bic:.2f}"
    return f"{text}, by ML" if estimate.description.criterion else text


def fit_facts(fit: FitRecord) -> Facts:
    estimate = fit.estimate
    facts = {"Fit": _quality(fit)}
    if fit.heterogeneity:
        is_modelled = estimate.recipe.is_meta_regression
        facts["Heterogeneity"] = heterogeneity_text(fit.heterogeneity, is_modelled)
    if estimate.df_model:
        facts["All slopes"] = outcome(fit.overall_test)
    if estimate.kind.supports(Feature.LIKELIHOOD) and not estimate.recipe.has_sampling_weights:
        facts["Likelihood"] = _likelihood(estimate)
    condition = estimate.coordinates.condition_number
    return facts | {"Solver": f"{estimate.solver}; condition number {condition:.3g}"}


def coefficient_table(fit: FitRecord, alpha: float = 0.05, standardized: bool = False) -> Table:
    frame, labels = coefficients(fit.covariance, alpha, standardized)
    if not (fit.covariance.df_vary or fit.estimate.description.df_rule):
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
