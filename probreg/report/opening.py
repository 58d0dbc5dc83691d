"""The opening of a report: the findings, which numbers to quote, and what to do next."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from probreg.design.design import Label
from probreg.design.recipe import Recipe
from probreg.errors import counted, listing
from probreg.estimators.groups.absorbed import Absorbed
from probreg.estimators.groups.mixed import Mixed
from probreg.inference.tables import coefficients
from probreg.report.advice import Advice, is_serially_correlated
from probreg.report.notes import (
    covariance_name,
    covariance_notes,
    estimate_notes,
    has_unknown_errors,
    shift_notes,
)
from probreg.report.numbers import significant
from probreg.report.page import Bullets, Element, Heading
from probreg.report.records import Analysis, FitRecord

MOST_ASSOCIATIONS = 4


def opening(analysis: Analysis, advice: Advice) -> list[Element]:
    findings = [
        *_quality(analysis.fit),
        *estimate_notes(analysis.fit.estimate),
        *_pooled_mean(analysis),
        *_associations(analysis),
        *_unknown_associations(analysis.doubtful_effects),
        *shift_notes(analysis.fit.shift),
        advice.verdict,
    ]
    if advice.alarms:
        findings.append(advice.alarms)
    steps = list(advice.steps)
    # With a changing variance, "Which numbers to quote" says which errors to use.
    if advice.standard_errors and not analysis.findings.is_heteroskedastic:
        steps.insert(0, advice.standard_errors)
    nothing = "The checks found nothing to mend."
    if analysis.findings.verdict.status == "untestable":
        nothing = "Too little could be checked to give advice."
    return [
        Heading("Findings"),
        Bullets(findings),
        Heading("Which numbers to quote"),
        " ".join(_which_numbers(analysis)),
        Heading("What to do next"),
        Bullets(steps or [nothing]),
    ]


def _quality(fit: FitRecord) -> Iterator[str]:
    estimate = fit.estimate
    if not (estimate.ssr and estimate.df_model):
        return
    response = estimate.recipe.response
    if isinstance(estimate, Mixed):
        yield (
            f"The fixed terms account for {estimate.rsquared:.1%} of the variation in {response} "
            "(marginal R²)."
        )
    elif isinstance(estimate, Absorbed):
        variation = "weighted variation" if estimate.recipe.has_precisions else "variation"
        yield (
            f"The terms account for {estimate.rsquared_within:.1%} of the {variation} in "
            f"{response} that the absorbed groups leave (within R²)."
        )
    else:
        kind = "" if estimate.coordinates.has_constant else " (uncentred R², as it has no constant)"
        yield (
            f"The model accounts for {fit.unweighted.rsquared:.1%} of the variation in "
            f"{response}{kind}, with a typical error of {significant(fit.unweighted.rmse, 3)}."
        )


def _pooled_mean(analysis: Analysis) -> Iterator[str]:
    """Give what a meta-analysis, or any other model of random effects alone, is fitted for."""
    estimate = analysis.fit.estimate
    if estimate.recipe.is_mixed and estimate.names == ["Intercept"]:
        row = coefficients(analysis.quoted).frame.iloc[0]
        mean, low, high = (significant(row[name], 3) for name in ("estimate", "lower", "upper"))
        yield (
            f"The pooled mean of {estimate.recipe.response} is {mean} (95% interval {low} to "
            f"{high})."
        )


def _associations(analysis: Analysis) -> Iterator[str]:
    recipe = analysis.fit.estimate.recipe
    frame, labels = analysis.effects
    sizes = np.abs(frame["statistic"].to_numpy())
    is_unknown = frame.index.isin(analysis.doubtful_effects)
    if (np.isnan(sizes) | is_unknown).all():
        return
    # One for each variable, so that the levels of one factor do not take them all.
    clearest: dict[str, int] = {}
    is_clear = (frame["p_value"] < 0.05).to_numpy() & ~is_unknown
    for row in sorted(np.flatnonzero(is_clear).tolist(), key=lambda row: -sizes[row]):
        clearest.setdefault(labels[row].term, row)
    for row in list(clearest.values())[:MOST_ASSOCIATIONS]:
        yield _association(recipe, labels[row], frame.iloc[row])
    if (more := len(clearest) - MOST_ASSOCIATIONS) > 0:
        yield f"The effects below show an association for {counted(more, 'more variable')}."
    if not clearest:
        yield (
            f"No variable {'that can be tested ' if is_unknown.any() else ''}has a clear average "
            f"association with {recipe.response}: the 95% intervals include zero."
        )


def _unknown_associations(effects: list[str]) -> Iterator[str]:
    if effects:
        yield (
            f"The data cannot tell whether the association with {listing(effects)} is more than "
            "chance."
        )


def _association(recipe: Recipe, label: Label, effect: pd.Series) -> str:
    direction = "higher" if effect["estimate"] > 0 else "lower"
    low, high = (significant(end, 3) for end in sorted(effect[["lower", "upper"]].abs()))
    if label.baseline is None:
        unit = "day" if recipe.kinds[label.term] == "date" else "unit"
        where = f"with one {unit} more of {label.term}"
    else:
        where = f"where {label.term} is {label.level} than where it is {label.baseline}"
    if len(recipe.design.uses) > 1 or recipe.absorbs:
        where += ", other variables being equal"
    return (
        f"On average {recipe.response} is {significant(abs(effect['estimate']), 3)} {direction} "
        f"{where} (95% interval {low} to {high})."
    )


def _which_numbers(analysis: Analysis) -> Iterator[str]:
    if not analysis.fit.estimate.ssr:
        yield "Only the coefficients: the fit is perfect, so there are no errors to quote."
        return
    name = covariance_name(analysis.quoted)
    is_serial = is_serially_correlated(analysis.findings, analysis.fit.spec)
    is_mixed = analysis.fit.estimate.recipe.is_mixed
    independent = "independent but for their groups' effects" if is_mixed else "independent"
    if is_serial:
        yield (
            f"Quote no error, interval or p-value yet. Those here are {name}. They take the rows "
            f"to be {independent}, but the residuals are correlated over time, so they may be much "
            "too small. The steps below say what to use."
        )
    elif analysis.findings.is_heteroskedastic and is_mixed and analysis.quoted.kind == "classical":
        yield (
            f"The errors below are {name}. The variance changes in a way that they do not allow "
            "for, so they may be too large or too small."
        )
        if analysis.repaired:
            yield "Quote the weighted fit in the section on variance, and predict from it."
    elif analysis.quoted is analysis.fit.covariance:
        but = ", except those named next" if has_unknown_errors(analysis.quoted) else ""
        yield f"Quote the effects and coefficients below{but}. Their errors are {name}."
    else:
        yield (
            "Quote the robust errors, since the variance is not constant. The findings above and "
            "the effects below use them."
        )
    if analysis.findings.dependence and not is_serial:
        yield (
            f"But the errors take the rows to be {independent}, which is in doubt: if the order of "
            "the rows means anything, they may be much too small."
        )
    yield from covariance_notes(analysis.quoted)
    if analysis.repaired and (is_serial or analysis.quoted.kind != "classical"):
        yield "For prediction intervals, use the weighted fit in the section on variance."
    yield "All of these are associations in this data, and need not be causes."
