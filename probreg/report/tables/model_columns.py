"""What a table of models says of each one, whether it is a fit or a posterior."""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.bayes.posterior import PosteriorRecord
from probreg.design.coding.grouping import Grouping
from probreg.estimators.estimate import Estimate
from probreg.inference.contrasts import Contrasts
from probreg.inference.covariances.covariance import Covariance
from probreg.report.formats.paper import Cell, Figure
from probreg.report.words.naming import Labels, Naming

RESIDUAL_SD = "Residual SD"
R_SQUARED = {
    "rsquared": "R²",
    "rsquared_uncentred": "Uncentred R²",
    "rsquared_within": "Within R²",
    "rsquared_marginal": "Marginal R²",
    "rsquared_conditional": "Conditional R²",
}


class Parameter(NamedTuple):
    """An estimate, with its error if it has one."""

    value: float
    std_error: float = np.nan
    p_value: float = np.nan
    reason: str = ""  # why there is no error


@dataclass(frozen=True, eq=False)
class ModelColumn:
    """One model's share of the table. The other dicts are by the headings of rows."""

    naming: Naming
    estimates: dict[str, Parameter]  # by their names in `table()`
    spreads: dict[str, Parameter]
    methods: dict[str, str]
    measures: dict[str, Cell]
    remarks: list[str]  # each to be followed by the models that it is true of
    doubtful: frozenset[str] = frozenset()  # whose errors are far too small
    df_rule: str = ""  # behind the p-values, if a reader would not assume it

    @property
    def absorbed(self) -> dict[str, frozenset[str]]:
        """The columns of each absorbed grouping, by its words."""
        groupings = self.naming.recipe.absorbed
        return {_grouping(own, self.naming): frozenset(own.levels.columns) for own in groupings}

    def has_fixed_effects(self, columns: frozenset[str]) -> bool:
        """Tell whether each level of these columns has an intercept, absorbed or as a dummy."""
        design = self.naming.recipe.design
        bare = {name: own.expression.bare for name, own in design.factors.items() if own.levels}
        terms = [frozenset(map(bare.get, term)) for term in design.terms]
        return columns in self.absorbed.values() or columns in terms


def fit_column(
    estimate: Estimate,
    covariance: Covariance,
    table: pd.DataFrame,
    labels: Labels,
    digits: int | None,
) -> ModelColumn:
    recipe = estimate.recipe
    naming = Naming(recipe, labels)
    methods = _weights(naming) | {"Standard errors": _errors(covariance)}
    methods |= _dependence(covariance, naming)
    description = estimate.description
    if description.criterion:
        methods["Estimation"] = description.criterion
    headings = _spread_headings(naming) | {"sigma": RESIDUAL_SD}
    spreads = {
        headings.get(name, name): Parameter(value)
        for name, value in description.error_parameters.items()
    }
    measures = _counts(estimate, naming)
    for name, heading in R_SQUARED.items():
        if (share := description.figures.get(name)) is not None:
            figure = Figure(share, 3 if digits is None else digits)
            measures[heading] = "n/a" if np.isnan(share) else figure
    doubtful: frozenset[str] = frozenset()
    if covariance.can_lack_errors:
        is_blind = covariance.is_blind_to(Contrasts.of_coefficients(estimate, labelled=False))
        doubtful = frozenset(table.index[is_blind & table["std_error"].notna()])
    remarks = ["R² is weighted"] if recipe.has_precisions else []
    if covariance.allows_for_weights:
        remarks.append("The errors allow for estimated weights")
    if covariance.kind == "robust" and len(covariance.clusterings) == 2:
        remarks.append("Two-way errors add the one-way variances")
    return ModelColumn(
        naming,
        _parameters(table),
        spreads,
        methods,
        measures,
        remarks,
        doubtful,
        _df_rule(covariance),
    )


def posterior_column(
    posterior: PosteriorRecord, covariance: Covariance, elpd: float | None, labels: Labels
) -> ModelColumn:
    estimate = posterior.estimate
    settings = posterior.settings
    naming = Naming(estimate.recipe, labels)
    table = posterior.table(0.05)
    headings = _spread_headings(naming)
    headings[posterior.sigma_name] = "Residual scale" if settings.is_student else RESIDUAL_SD
    headings["nu (Student-t df)"] = "Student-t df"
    sampled = _parameters(table.tail(1)) | _parameters(posterior.error_table(0.05))
    spreads = {
        heading: sampled[name]
        for name, heading in headings.items()
        if name in sampled and sampled[name].std_error > 0  # known weights fix σ
    }
    methods = _weights(naming) | {"Likelihood": "Student-t" if settings.is_student else "Normal"}
    if settings.sandwich:
        methods["Likelihood"] = f"Sandwich ({_errors(covariance)})"
        methods |= _dependence(covariance, naming)
    measures = _counts(estimate, naming)
    if elpd is not None:
        measures["ELPD (LOO)"] = Figure(elpd, 1)
    remarks = [] if posterior.is_converged else ["The draws did not converge"]
    return ModelColumn(naming, _parameters(table), spreads, methods, measures, remarks)


def _parameters(table: pd.DataFrame) -> dict[str, Parameter]:
    reasons = table.attrs.get("reasons", {})
    figures = table.reindex(columns=["estimate", "std_error", "p_value"]).to_numpy()
    return {
        name: Parameter(value, std_error, p_value, reasons.get(name, ""))
        for name, (value, std_error, p_value) in zip(table.index, figures, strict=True)
    }


def _grouping(grouping: Grouping, naming: Naming) -> str:
    """Name a grouping, with its columns in one order whatever the formula's."""
    columns = sorted(grouping.levels.columns)
    return naming.labels.get(grouping.name) or " × ".join(map(naming.variable, columns))


def _counts(estimate: Estimate, naming: Naming) -> dict[str, Cell]:
    counts: dict[str, Cell] = {"Observations": f"{estimate.nobs:,}"}
    for grouping in estimate.recipe.random:
        counts[f"Groups: {_grouping(grouping, naming)}"] = f"{len(grouping.levels):,}"
    return counts


def _weights(naming: Naming) -> dict[str, str]:
    recipe = naming.recipe
    kinds = []
    if recipe.weights:
        kind = "" if recipe.weight_type == "relative" else f" ({recipe.weight_type})"
        kinds.append(naming.expression(recipe.weights) + kind)
    if recipe.log_variance:
        kinds.append("Variance model")
    return {"Weights": " × ".join(kinds)} if kinds else {}


def _errors(covariance: Covariance) -> str:
    if order := covariance.autocorrelation:
        return "Driscoll–Kraay" if order.is_pooled else "Newey–West"
    if covariance.kind == "classical":
        return "Model-based" if covariance.estimate.description.df_rule else "Classical"
    if covariance.clusterings:
        return "Clustered" if covariance.kind == "cluster" else "CR2"
    if covariance.kind == "robust":
        return "HC3" if covariance.allows_for_weights else "HC2"
    return covariance.kind


def _df_rule(covariance: Covariance) -> str:
    if covariance.is_calibrated:
        return "small-sample" if covariance.autocorrelation else "Bell–McCaffrey"
    return covariance.estimate.description.df_rule


def _dependence(covariance: Covariance, naming: Naming) -> dict[str, str]:
    if order := covariance.autocorrelation:
        prewhitened = "" if order.persistence is None else ", prewhitened"
        return {"Lags": f"{order.lags:,}{prewhitened}"}
    if not covariance.clusterings:
        return {}
    recipe = covariance.estimate.recipe
    known = {own.name: _grouping(own, naming) for own in recipe.groupings}
    known |= {own.name: naming.expression(own) for own in recipe.clusters}
    names = [known.get(own.name) or naming.variable(own.name) for own in covariance.clusterings]
    return {
        "Clustered by": " and ".join(names),
        "Clusters": " and ".join(f"{own.clusters:,}" for own in covariance.clusterings),
    }


def _spread_headings(naming: Naming) -> dict[str, str]:
    """Head the sd of each random term, and each correlation of two."""
    headings = {}
    for grouping in naming.recipe.random:
        by = _grouping(grouping, naming)
        named = (term for design in grouping.designs for term in naming.coefficients(design))
        words = {name: term.words for name, term in zip(grouping.terms, named, strict=True)}
        for block in grouping.blocks:
            for name in grouping.terms[block]:
                headings[grouping.sd_name(name)] = f"SD of {words[name]} by {by}"
            for first, second in combinations(grouping.terms[block], 2):
                heading = f"Correlation of {words[first]} and {words[second]} by {by}"
                headings[grouping.cor_name(first, second)] = heading
    return headings
