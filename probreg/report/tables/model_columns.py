"""What a table of models says of each one, whether it is a fit or a posterior."""

from collections.abc import Sequence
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
from probreg.priors import Prior
from probreg.report.formats.paper import Cell, Figure
from probreg.report.words.naming import Labels, Naming
from probreg.report.words.resistance import TYPICAL_REMARK
from probreg.report.words.wording import joined

RESIDUAL_SD = "Residual SD"
R_SQUARED = {
    "rsquared": "R²",
    "rsquared_uncentred": "Uncentred R²",
    "rsquared_within": "Within R²",
    "rsquared_marginal": "Marginal R²",
    "rsquared_conditional": "Conditional R²",
}


class TableEntry(NamedTuple):
    """An estimate, with its error if it has one."""

    value: float
    std_error: float = np.nan
    p_value: float = np.nan
    reason: str = ""  # why there is no error
    is_doubtful: bool = False  # as its error is far too small


class SharedPrior(NamedTuple):
    """The prior of some parameters in one model. A default is None."""

    names: list[str]
    prior: Prior | None


@dataclass(frozen=True, eq=False)
class ModelColumn:
    """One model's column of the table. The keys of the later dicts are the rows' headings."""

    naming: Naming
    estimates: dict[str, TableEntry]  # by their names in `table()`
    error_parameters: dict[str, TableEntry]
    methods: dict[str, str]
    measures: dict[str, Cell]
    remarks: list[str]  # each to be followed by the models that it is true of
    df_rule: str = ""  # behind the p-values, if a reader would not assume it

    @property
    def absorbed(self) -> dict[str, frozenset[str]]:
        """The columns of each absorbed grouping, by its words."""
        return {
            _grouping_words(grouping, self.naming): frozenset(grouping.levels.columns)
            for grouping in self.naming.recipe.absorbed
        }

    def has_fixed_effects(self, columns: frozenset[str]) -> bool:
        """Tell whether each level of these columns has an intercept, absorbed or as a dummy."""
        design = self.naming.recipe.design
        column_of = {
            name: factor.expression.bare for name, factor in design.factors.items() if factor.levels
        }
        terms = [frozenset(map(column_of.get, term)) for term in design.terms]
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
    methods |= _correlation(estimate)
    if description.criterion:
        methods["Estimation"] = description.criterion
    headings = _sd_headings(naming) | {"sigma": RESIDUAL_SD, "rho": "Autocorrelation"}
    error_parameters = {
        headings.get(name, name): TableEntry(value)
        for name, value in description.error_parameters.items()
    }
    measures = _counts(estimate, naming)
    for name, heading in R_SQUARED.items():
        if (share := description.figures.get(name)) is not None:
            figure = Figure(share, 3 if digits is None else digits)
            measures[heading] = "n/a" if np.isnan(share) else figure
    entries = _entries(table)
    if covariance.can_lack_errors:
        coefficients = Contrasts.of_coefficients(estimate, labelled=False)
        for name in table.index[covariance.is_blind_to(coefficients)]:
            entries[name] = entries[name]._replace(is_doubtful=True)
    remarks = ["R² is weighted"] if recipe.has_precisions or recipe.has_sampling_weights else []
    if description.resistance:
        methods["Estimation"] = description.method
        remarks = ["R² is weighted", TYPICAL_REMARK]
    if covariance.allows_for_weights:
        remarks.append("The errors allow for estimated weights")
    if covariance.kind == "robust" and len(covariance.clusterings) == 2:
        remarks.append("Two-way errors add the one-way variances")
    return ModelColumn(
        naming, entries, error_parameters, methods, measures, remarks, _df_rule(covariance)
    )


def posterior_column(
    posterior: PosteriorRecord,
    covariance: Covariance,
    elpd: float | None,
    labels: Labels,
    priors: Sequence[SharedPrior],
) -> ModelColumn:
    estimate = posterior.estimate
    settings = posterior.settings
    naming = Naming(estimate.recipe, labels)
    table = posterior.table(0.05)
    headings = _sd_headings(naming)
    headings[posterior.sigma_name] = "Residual scale" if settings.is_student else RESIDUAL_SD
    headings["rho"] = "Autocorrelation"
    headings["nu (Student-t df)"] = "Student-t df"
    sampled = _entries(table.tail(1)) | _entries(posterior.error_table(0.05))
    error_parameters = {
        heading: sampled[name]
        for name, heading in headings.items()
        if name in sampled and sampled[name].std_error > 0  # known weights fix σ
    }
    methods = _weights(naming) | _correlation(estimate)
    methods["Likelihood"] = "Student-t" if settings.is_student else "Normal"
    if settings.sandwich:
        methods["Likelihood"] = f"Sandwich ({_errors(covariance)})"
    elif settings.follows_covariance:
        methods["Likelihood"] = f"Normal, widened ({_errors(covariance)})"
    if settings.follows_covariance:
        methods |= _dependence(covariance, naming)
    words = headings | {label.name: naming.label(label) for label in naming.recipe.design.labels}
    for names, prior in priors:
        heading = f"Prior on {joined([words.get(name, name) for name in names])}"
        methods[heading] = str(prior or "Default")
    measures = _counts(estimate, naming)
    if elpd is not None:
        measures["ELPD (LOO)"] = Figure(elpd, 1)
    remarks = [] if posterior.is_converged else ["The draws did not converge"]
    remarks += [TYPICAL_REMARK] if estimate.description.resistance else []
    return ModelColumn(naming, _entries(table), error_parameters, methods, measures, remarks)


def _entries(table: pd.DataFrame) -> dict[str, TableEntry]:
    reasons = table.attrs.get("reasons", {})
    figures = table.reindex(columns=["estimate", "std_error", "p_value"]).to_numpy()
    return {
        name: TableEntry(value, std_error, p_value, reasons.get(name, ""))
        for name, (value, std_error, p_value) in zip(table.index, figures, strict=True)
    }


def _grouping_words(grouping: Grouping, naming: Naming) -> str:
    """Name a grouping, with its columns in one order whatever the formula's."""
    columns = sorted(grouping.levels.columns)
    return naming.labels.get(grouping.name) or " × ".join(map(naming.variable, columns))


def _counts(estimate: Estimate, naming: Naming) -> dict[str, Cell]:
    counts: dict[str, Cell] = {"Observations": f"{estimate.nobs:,}"}
    for grouping in estimate.recipe.random:
        counts[f"Groups: {_grouping_words(grouping, naming)}"] = f"{len(grouping.levels):,}"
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


def _correlation(estimate: Estimate) -> dict[str, str]:
    if not (correlation := estimate.recipe.correlation):
        return {}
    return {"Error correlation": correlation.title[0].upper() + correlation.title[1:]}


def _errors(covariance: Covariance) -> str:
    if autocorrelation := covariance.autocorrelation:
        return "Driscoll–Kraay" if autocorrelation.is_pooled else "Newey–West"
    if covariance.kind == "classical":
        return "Model-based" if covariance.estimate.description.df_rule else "Classical"
    if covariance.kind == "kenward-roger":
        return "Kenward–Roger"
    if covariance.kind == "survey":
        return "Design-based"
    if covariance.clusterings:
        return "Clustered" if covariance.kind == "cluster" else "CR2"
    if covariance.is_own_sandwich:
        return "Sandwich"
    if covariance.kind == "robust":
        return "HC3" if covariance.allows_for_weights else "HC2"
    return covariance.kind


def _df_rule(covariance: Covariance) -> str:
    if covariance.kind == "survey":
        return "the design's"
    if covariance.is_calibrated and not covariance.is_own_sandwich:
        return "small-sample" if covariance.autocorrelation else "Bell–McCaffrey"
    if covariance.kind == "kenward-roger":
        return "Kenward–Roger"
    return covariance.estimate.description.df_rule


def _dependence(covariance: Covariance, naming: Naming) -> dict[str, str]:
    if autocorrelation := covariance.autocorrelation:
        prewhitened = "" if autocorrelation.persistence is None else ", prewhitened"
        return {"Lags": f"{autocorrelation.lags:,}{prewhitened}"}
    recipe = covariance.estimate.recipe
    if survey := recipe.survey:
        return {"Strata": f"{survey.strata_count:,}", "Primary units": f"{survey.unit_count:,}"}
    if not covariance.clusterings:
        return {}
    words = {grouping.name: _grouping_words(grouping, naming) for grouping in recipe.groupings}
    words |= {cluster.name: naming.expression(cluster) for cluster in recipe.clusters}
    names = [words.get(name) or naming.variable(name) for name, _ in covariance.clusterings]
    return {
        "Clustered by": " and ".join(names),
        "Clusters": " and ".join(f"{count:,}" for _, count in covariance.clusterings),
    }


def _sd_headings(naming: Naming) -> dict[str, str]:
    """Head the sd of each random term, and each correlation of two."""
    headings = {}
    for grouping in naming.recipe.random:
        by = _grouping_words(grouping, naming)
        named = (term for design in grouping.designs for term in naming.coefficients(design))
        words = {name: term.words for name, term in zip(grouping.terms, named, strict=True)}
        for block in grouping.blocks:
            for name in grouping.terms[block]:
                headings[grouping.sd_name(name)] = f"SD of {words[name]} by {by}"
            for first, second in combinations(grouping.terms[block], 2):
                heading = f"Correlation of {words[first]} and {words[second]} by {by}"
                headings[grouping.cor_name(first, second)] = heading
    return headings
