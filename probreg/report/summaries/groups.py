"""What a summary says of groups, and of the errors' parameters."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from probreg.design.coding.grouping import Grouping
from probreg.design.recipe import Recipe
from probreg.errors import counted, listing
from probreg.estimators.description import Feature, VarianceComponents
from probreg.estimators.estimate import Estimate
from probreg.inference.error_tables import error_covariance
from probreg.inference.goodness_of_fit import Heterogeneity
from probreg.report.formats.document import Part, Table
from probreg.report.formats.numbers import p_text, significant
from probreg.report.records import FitRecord


def with_levels(grouping: Grouping) -> str:
    return f"{grouping.name} ({counted(len(grouping.levels), 'level')})"


def heterogeneity_text(heterogeneity: Heterogeneity, is_modelled: bool) -> str:
    source = "" if is_modelled else " (DerSimonian-Laird; the errors here leave it out)"
    return (
        f"Cochran's Q = {significant(heterogeneity.q)} on {heterogeneity.df:,} df, "
        f"{p_text(heterogeneity.p_value)}; I2 {heterogeneity.i_squared:.1%}; "
        f"tau2 {significant(heterogeneity.tau_squared)}{source}"
    )


def approximation_notes(fit: FitRecord) -> Iterator[str]:
    estimate = fit.estimate
    if estimate.description.is_df_bound:
        yield (
            "The absorbed groups overlap in too many ways to count, so the residual df are at "
            f"least {estimate.df_resid:,}, and may be more. Tests that use them err on the safe "
            "side."
        )
    if (fit.robust or fit.covariance).is_leverage_approximate:
        yield (
            "The absorbed groups are too many for exact leverages, so the robust errors "
            "approximate those of the fit with dummies."
        )


def error_parameters(estimate: Estimate) -> Iterator[Part]:
    """Tabulate random effects' sds and correlations, and any other parameters of the errors."""
    description = estimate.description
    if estimate.kind.supports(Feature.ERROR_COV):
        yield _visit_table(error_covariance(estimate))
    if not description.error_parameters:
        return
    yield _parameter_table(estimate.recipe.random, description.error_parameters)
    if (components := description.variance_components) and not estimate.is_scale_known:
        sentences = [_intraclass(estimate.recipe, components), _residual_sd_note(estimate.recipe)]
        yield " ".join(filter(None, sentences))
    for position in range(len(estimate.recipe.random)):
        yield from _boundaries(estimate, position)


def _visit_table(covariance: pd.DataFrame) -> Table:
    sds = np.sqrt(np.diag(covariance))
    correlations = covariance.to_numpy() / np.outer(sds, sds)
    columns = {"sd": list(map(significant, sds))}
    for j, visit in enumerate(covariance.columns[:-1]):
        cells = (f"{r:z.2f}" if i > j else "" for i, r in enumerate(correlations[:, j]))
        columns[f"cor({visit})"] = list(cells)
    return Table(pd.DataFrame(columns, covariance.index))


def _parameter_table(groupings: Sequence[Grouping], parameters: Mapping[str, float]) -> Table:
    remaining = dict(parameters)
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for grouping in groupings:
        terms = grouping.terms
        for block in grouping.blocks:
            for i in range(block.start, block.stop):
                row = {"levels": "" if i else f"{len(grouping.levels):,}"}
                row["sd"] = significant(remaining.pop(grouping.sd_name(terms[i])))
                for other in terms[block.start : i]:
                    correlation = remaining.pop(grouping.cor_name(other, terms[i]))
                    if not np.isnan(correlation):
                        row[f"cor({other})"] = f"{correlation:z.3f}"
                rows[grouping.name, terms[i]] = row
    for name, value in remaining.items():
        residual = rows.setdefault(("Residual", ""), {})
        residual["sd" if name == "sigma" else name] = significant(value)
    index = pd.MultiIndex.from_tuples(rows, names=["group", "term"])
    table = pd.DataFrame(list(rows.values()), index).fillna("")
    return Table(table if groupings else table.droplevel("term").rename_axis(""))


def _intraclass(recipe: Recipe, components: VarianceComponents) -> str:
    shares = np.array(list(components.groups.values())) / components.total
    text = f"The intraclass correlation is {shares.sum():.3f}"
    if len(shares) > 1:
        pairs = zip(components.groups, shares, strict=True)
        text += f" ({', '.join(f'{name} {share:.3f}' for name, share in pairs)})"
    has_slopes = any(grouping.terms != ["Intercept"] for grouping in recipe.random)
    where = ", in an average row" if has_slopes or recipe.has_precisions else ""
    return f"{text}: the groups' share of the variance that the fixed terms leave{where}."


def _residual_sd_note(recipe: Recipe) -> str:
    if not recipe.has_precisions:
        return ""
    traits = ["a weight of 1"] if recipe.has_given_precisions else []
    traits += ["the average log variance"] if recipe.log_variance else []
    return f"The residual sd is that of a row with {' and '.join(traits)}."


def _boundaries(estimate: Estimate, position: int) -> Iterator[str]:
    """Put in words the variances that are zero, and the correlations that are perfect."""
    grouping = estimate.recipe.groupings[position]
    assert estimate.groups is not None
    for block in grouping.blocks:
        terms = grouping.terms[block]
        rank = int(estimate.groups.roots[position].is_live[block].sum())  # of their covariance
        if not rank:
            yield (
                f"The variance of {listing(terms)} by {grouping.name} is estimated at zero: the "
                "levels differ no more than chance would make them."
            )
        elif rank == 1 and len(terms) == 2:
            correlation = estimate.description.error_parameters[grouping.cor_name(*terms)]
            sign = "+1" if correlation > 0 else "-1"
            yield (
                f"The correlation of {terms[0]!r} and {terms[1]!r} by {grouping.name} is estimated "
                f"at {sign}: the data shows one way in which the levels differ, not two, so a "
                "level's one effect fixes its other."
            )
        elif rank < len(terms):
            yield (
                f"The {len(terms)} effects of {listing(terms)} by {grouping.name} are estimated to "
                f"vary in only {counted(rank, 'independent way')}, so some of a level's "
                "effects fix its others."
            )
