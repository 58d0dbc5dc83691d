"""What a report's numbers rest on: the model, and what its intervals allow for."""

from collections.abc import Iterator, Sequence

import numpy as np

from probreg.design.coding.grouping import Grouping
from probreg.errors import counted
from probreg.inference.covariances.covariance import Covariance
from probreg.report.formats.numbers import significant
from probreg.report.page.analysis import Answers
from probreg.report.page.elements import Element
from probreg.report.page.measure import Measure
from probreg.report.records import FitRecord
from probreg.report.words.correlation import correlation_sentence
from probreg.report.words.notes import covariance_notes, estimate_notes, lost_notes
from probreg.report.words.resistance import centre_name, resistance_notes
from probreg.report.words.survey import design_name, known_mix_notes
from probreg.report.words.wording import Wording, joined


def basis_elements(answers: Answers) -> list[Element]:
    return [" ".join(model_sentences(answers)), " ".join(_interval_sentences(answers))]


def model_sentences(answers: Answers) -> Iterator[str]:
    fit = answers.fit
    wording = answers.wording
    recipe = fit.estimate.recipe
    rows = counted(fit.estimate.row_counts.used, "row")
    terms = joined(wording.terms)
    yield (
        f"The model relates {wording.response} to {terms}, in {rows}."
        if terms
        else f"The model gives the {centre_name(fit.estimate)} of {wording.response} in {rows}."
    )
    if groups := _names(recipe.absorbed, wording):
        yield f"It gives each {groups} a baseline of its own."
    if groups := _names(recipe.random, wording):
        yield f"It allows for differences from one {groups} to the next."
    if recipe.correlation:
        yield correlation_sentence(recipe.correlation, wording.name)
    if recipe.weight_type == "known":
        yield "It gives more weight to the rows that are more precise."
    elif recipe.weights and recipe.has_sampling_weights:
        yield (
            f"Each row stands for as many as its {wording.name(recipe.weights.name)} says, so the "
            "answers describe the population, and not the sample."
        )
    elif recipe.log_variance:
        yield "It gives more weight to the rows that scatter less."
    elif recipe.weights and recipe.has_given_precisions:
        yield f"It weights the rows by {wording.name(recipe.weights.name)}."
    yield from _quality(fit, answers.measure)
    yield from lost_notes(fit.lost_units, wording.name)
    yield from estimate_notes(fit.estimate)
    yield from resistance_notes(fit.estimate)[:1]


def _names(groupings: Sequence[Grouping], wording: Wording) -> str:
    return wording.names(grouping.name for grouping in groupings)


def _quality(fit: FitRecord, measure: Measure) -> Iterator[str]:
    estimate = fit.estimate
    if not (estimate.ssr and estimate.df_model):
        return
    response = measure.wording.response
    name, share = next(iter(estimate.description.figures.items()))
    if name == "rsquared_marginal":
        yield (
            f"Its variables account for {share:.1%} of the variation in {response} (marginal R²)."
        )
    elif estimate.description.resistance:
        yield (
            f"It follows the majority of the rows, and among those accounts for {share:.1%} of the "
            f"variation in {response} (robust R²)."
        )
    elif name == "rsquared_within":
        variation = "weighted variation" if estimate.recipe.has_precisions else "variation"
        yield (
            f"Its variables account for {share:.1%} of the {variation} in "
            f"{response} that those baselines leave (within R²)."
        )
    else:
        kind = "" if estimate.coordinates.has_constant else " (uncentred R², as it has no constant)"
        rsquared, rmse = fit.unweighted
        if estimate.recipe.has_sampling_weights:
            rsquared, rmse = share, np.sqrt(estimate.ssr / estimate.nobs)
        miss = _typical_miss(rmse, measure)
        yield (
            f"It accounts for {rsquared:.1%} of the variation in {response}{kind}, "
            f"and typically misses a row by {miss}."
        )


def _typical_miss(rmse: float, measure: Measure) -> str:
    if measure.scale and measure.is_percent:
        with np.errstate(over="ignore"):
            return f"a factor of {significant(np.exp(measure.scale.rate * rmse), 3)}"
    return measure.size(100 * rmse if measure.is_share else rmse)


def _interval_sentences(answers: Answers) -> Iterator[str]:
    estimate = answers.fit.estimate
    if not (estimate.ssr or estimate.is_scale_known):
        return
    covariance = answers.fit.covariance
    yield "A 95% interval is the range of values that the data support."
    yield f"All intervals and tests for this model {_allowed(covariance, answers.wording)}."
    yield from known_mix_notes(estimate.recipe)
    yield from covariance_notes(covariance)


def _allowed(covariance: Covariance, wording: Wording) -> str:
    """Say what the intervals allow for, and what they assume."""
    recipe = covariance.estimate.recipe
    if survey := recipe.survey:
        design = design_name(survey, wording.name)
        return f"allow for uneven scatter, and for how the sample was drawn: {design}"
    if clusters := wording.names(clustering.name for clustering in covariance.clusterings):
        return f"allow for uneven scatter, and for likeness among rows of the same {clusters}"
    if covariance.autocorrelation:
        return "allow for uneven scatter, and for likeness among rows that are close in time"
    if recipe.correlation:
        return "allow for the relation between rows over time, as the model describes it"
    if recipe.is_meta_regression:
        return "take each study's own variance as known"
    if groups := _names(recipe.random, wording):
        return f"allow for likeness among rows of the same {groups}, as the model describes it"
    if covariance.kind == "classical":
        scatter = "as their weights say" if recipe.has_precisions else "equally"
        return f"are classical: they take the rows to be independent, and to scatter {scatter}"
    return "are robust: they allow for uneven scatter, but take the rows to be independent"
