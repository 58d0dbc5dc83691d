"""What a fit's summary says."""

import numpy as np

from probreg.core.distributions import t_p_value
from probreg.design.recipe import Recipe
from probreg.design.table import Census, label
from probreg.errors import counted
from probreg.inference.call import Call
from probreg.inference.estimate import cautions, count_of
from probreg.inference.records import t_statistics
from probreg.inference.variance import VarianceModel
from probreg.models.figures import Figures
from probreg.present.document import Document, Facts, Part, Table
from probreg.present.numbers import level, p_text, significant

MOST_NAMED = 8


def summary_of(
    fit: Figures, call: Call, model: VarianceModel | None, alpha: float, standardized: bool
) -> Document:
    estimate = fit._estimate
    notes = [*cautions(estimate), *fit._covariance.notes]
    if standardized:
        notes.append(
            "Coefficients are standardised: sds of the response for each sd of the column."
        )
    if fit.cov_type == "classical" and estimate.ssr:
        notes += fit._evidence.robust.notes
    facts = model_facts(fit, call, model) | fit_facts(fit)
    parts: list[Part] = [
        facts,
        coefficient_table(fit, alpha, standardized),
        *notes,
        fit._evidence.sentence,
    ]
    return Document(f"{method(estimate.recipe)}: {shortened(fit.formula)}", parts)


def method(recipe: Recipe) -> str:
    return "WLS" if recipe.has_precisions else "OLS"


def shortened(formula: str) -> str:
    formula = " ".join(formula.split())
    return formula if len(formula) <= 200 else f"{formula[:150]} ... {formula[-40:]}"


def named(items: list[str]) -> str:
    more = f", and {len(items) - MOST_NAMED:,} more" * (len(items) > MOST_NAMED)
    return ", ".join(items[:MOST_NAMED]) + more


def data_facts(recipe: Recipe, census: Census) -> Facts:
    """Say which rows, baselines and weights a model has."""
    rows = f"{census.used:,} used"
    if recipe.weight_type == "frequency":
        rows += f", standing for {counted(count_of(recipe, census), 'observation')}"
    if census.given > census.used:
        causes = [f"{census.excluded:,} outside the subset"] if census.excluded else []
        causes += [f"{name} missing in {count:,}" for name, count in census.missing.items()]
        causes += [f"weight 0 in {census.weightless:,}"] * bool(census.weightless)
        rows += f"; {census.given - census.used:,} dropped ({named(causes)})"
    design = recipe.design
    baselines = (
        (name, design.baseline(name)) for name, factor in design.factors.items() if factor.levels
    )
    facts = {
        "Rows": rows,
        "Baselines": named([f"{name} = {first}" for name, first in baselines if first is not None]),
        "Dates": named(
            [f"{name} in days since 1970" for name in design.uses if recipe.kinds[name] == "date"]
        ),
        "Weights": f"{label(recipe.weights.name)} ({recipe.weight_type})" if recipe.weights else "",
    }
    return {name: text for name, text in facts.items() if text}


def model_facts(fit: Figures, call: Call, model: VarianceModel | None) -> Facts:
    facts = data_facts(fit._estimate.recipe, fit._estimate.census)
    chosen = ", chosen by BIC" * (call.options.get("variance") == '"auto"')
    if model:
        facts["Variance"] = (
            f"{model.equation}{chosen} (against constant: {p_text(model.test.p_value)})"
        )
    elif call.failed_variance:
        facts["Variance"] = (
            f"constant, as {call.failed_variance!r}, chosen on a sample, could not be fitted to "
            "all the rows"
        )
    elif chosen:
        facts["Variance"] = f"constant{chosen}"
    facts["Errors"] = fit._covariance.description
    if fit.cov_type == "classical" and fit.ssr:
        facts["Errors"] += f"; robust ones are {fit._evidence.robust.description}"
    return facts


def fit_facts(fit: Figures) -> Facts:
    quality = (
        f"R2 {fit.rsquared:.4f}, adjusted {fit.rsquared_adj:.4f}, sigma {significant(fit.sigma)}"
    )
    if not fit.df_resid or fit._estimate.is_constant:
        quality = "exact"
    elif not fit._estimate.solution.has_constant:
        quality = f"uncentred {quality} (the model has no constant)"
    if fit._estimate.recipe.has_precisions:
        quality += f"; unweighted R2 {fit.rsquared_unweighted:.4f}, RMSE {significant(fit.rmse)}"
    facts = {"Fit": quality}
    if fit.df_model:
        facts["All slopes"] = fit.overall_test.outcome
    return facts | {
        "Likelihood": f"log {fit.llf:.2f}, AIC {fit.aic:.2f}, BIC {fit.bic:.2f}",
        "Solver": f"{fit.solver}; condition number {fit.condition_number:.3g}",
    }


def coefficient_table(fit: Figures, alpha: float = 0.05, standardized: bool = False) -> Table:
    table, estimate = fit.table(alpha, standardized=standardized), fit._estimate
    if not fit._covariance.df_vary:
        table = table.drop(columns="df")
    if fit.cov_type == "classical" and estimate.ssr:
        robust = fit._evidence.robust
        errors = robust.of_coefficients(estimate)
        table["robust_std_error"] = table["std_error"] * (errors / fit.bse)
        table["robust_p_value"] = fit._by_term(
            t_p_value(t_statistics(estimate.params, errors), robust.df)
        )
    statistic = "z" if np.isinf(fit._covariance.df[0]) else "t"
    return Table(table, headings(alpha) | {"statistic": statistic}, {"estimate": 7, "std_error": 6})


def headings(alpha: float = 0.05) -> dict[str, str]:
    ends = {"lower": f"{level(alpha)} lower", "upper": "upper"}
    return ends | {
        "std_error": "se",
        "p_value": "p",
        "robust_std_error": "robust se",
        "robust_p_value": "robust p",
    }
