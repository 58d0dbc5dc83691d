"""The opening of a report: the answer, how far to trust it, and what it rests on."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from probreg.design.coding.grouping import Grouping
from probreg.diagnostics.causes import records as found
from probreg.errors import counted, listing
from probreg.estimators.estimate import Estimate
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.questions.focus import lags_of_response
from probreg.inference.questions.relations import Relation
from probreg.inference.tables import coefficients
from probreg.report.formats.numbers import significant
from probreg.report.page.analysis import Answers
from probreg.report.page.elements import Beside, Caution, Element, Heading
from probreg.report.page.relations import Estimated, Measure, relation_elements, relation_panel
from probreg.report.plots.panels import INTERVAL_COLUMNS
from probreg.report.records import FitRecord
from probreg.report.words.advice import Advised
from probreg.report.words.causes import is_slight
from probreg.report.words.correlation import correlation_sentence
from probreg.report.words.notes import covariance_notes, estimate_notes, lost_notes, shift_notes
from probreg.report.words.resistance import centre_name, resistance_notes, typical_notes
from probreg.report.words.wording import Wording, joined, separated

RECOMMENDED = "The recommended model"
CHECKS = "What the checks found"
NOT_THE_NUMBERS = "Do not rely on these numbers yet."
NOT_THE_INTERVALS = "Do not quote these intervals yet."
WRONG_MEAN = {
    "response": "some values look like codes for missing data",
    "scale": "the data follow a log scale better than this model's",
    "season": "the data follow a season that this model lacks",
    "between": "a slope within groups is not the slope between them",
    "curve": "the data follow a curve that this model lacks",
    "interaction": "one variable's effect depends on another, and this model lacks that",
}
WRONG_INTERVALS = {
    "dependence": "the rows are not as independent as they assume",
    "heterogeneity": "the groups or studies differ by more than the model allows",
}


class Doubt(NamedTuple):
    """What a finding means for the quoted numbers."""

    finding: Advised
    lead: str
    text: str
    is_mild: bool = False


def recommendation(advised: Sequence[Advised]) -> Advised | None:
    """Give the first finding that need not wait, if it has a fix."""
    first = next((finding for finding in advised if is_due(finding, advised)), None)
    return first if first and first.fix else None


def is_due(finding: Advised, advised: Sequence[Advised]) -> bool:
    """Weights wait for a sound mean: under a wrong one, they change what is estimated."""
    is_weighting = bool((finding.fix or {}).get("variance"))
    return not (is_weighting and any(map(_wrong_mean, advised)))


def _wrong_mean(finding: Advised) -> str | None:
    """Say what puts the estimates themselves in doubt, if this finding does."""
    match finding.cause:
        case found.Outliers(rows=[row]):
            return f"row {listing([row])} lies far from the rest, and may distort the estimates"
        case found.Outliers(rows=rows):
            return f"rows {listing(rows)} lie far from the rest, and may distort the estimates"
    return WRONG_MEAN.get(finding.kind)


def measure_of(answers: Answers) -> Measure:
    recipe = answers.wording.recipe
    column = recipe.responses[0].bare
    if not column:
        return Measure(answers.wording, is_share=False)
    is_share = recipe.kinds.get(column) == "bool" or answers.variables[column].is_binary
    return Measure(answers.wording, bool(is_share))


def opening(answers: Answers, has_recommended: bool) -> Iterator[Element]:
    yield caution(answers, has_recommended)
    yield from answer_elements(answers)
    yield from typical_notes(answers.fit.estimate)
    yield Heading("What these numbers rest on")
    yield " ".join(model_sentences(answers))
    yield " ".join(interval_sentences(answers))
    yield "These are associations in this data, and need not be causes."


def answer_elements(answers: Answers) -> Iterator[Element]:
    measure = measure_of(answers)
    wording = answers.wording
    # The band for new rows needs more of the model to be right than the estimates do.
    with_new_rows = all(finding.kind == "collinearity" for finding in answers.advised)
    for name, relation in answers.relations.items():
        if len(answers.relations) > 1:
            yield Heading(wording.name(name))
        if isinstance(relation, Relation):
            words = list(relation_elements(relation, measure))
            if relation.table["estimate"].notna().any():
                words.append(_adjustment_sentence(name, answers.fit.estimate, wording))
            yield Beside(words, relation_panel(relation, measure, with_new_rows))
        elif answers.variables[name].is_constant:
            yield f"The data say nothing of {wording.name(name)}, which is the same in every row."
        else:
            yield (
                f"The model is undefined for some rows at other values of {wording.name(name)}, so "
                "it cannot compare them. The table of effects has the average slope."
            )
    if not answers.relations:
        yield _without_focus(answers.fit, measure)
    elif lags_of_response(wording.recipe):
        yield (
            f"The model holds the past of {wording.response} fixed, so these are differences in "
            "the short run. They carry over to later times, and add up differently in the long run."
        )


def _adjustment_sentence(name: str, estimate: Estimate, wording: Wording) -> str:
    recipe = wording.recipe
    design = recipe.design
    kept = set(estimate.coordinates.kept.tolist())
    fitted = {  # the variables of terms that are not wholly aliased
        column
        for term, columns in design.term_columns.items()
        if kept.intersection(columns)
        for factor in term
        for column in design.factors[factor].expression.columns
    }
    others = [column for column in design.uses if column != name and column in fitted]
    others += [grouping.name for grouping in recipe.absorbed if grouping.name not in others]
    if not others:
        return ""
    return f"This compares rows that are alike in {wording.names(others)}."


def _without_focus(fit: FitRecord, measure: Measure) -> str:
    """Give what a meta-analysis, or any other model of a mean alone, is fitted for."""
    estimate = fit.estimate
    wording = measure.wording
    if estimate.names != ["Intercept"]:
        return (
            "This model's variables all look like groups, periods or controls, so none is singled "
            "out. The table of effects has them all."
        )
    values = coefficients(fit.covariance).frame[INTERVAL_COLUMNS].to_numpy()[0]
    name, centre = estimate.recipe.response, centre_name(estimate)
    if scale := measure.scale:
        values = scale.inverse(values)
        name, centre = scale.name, "median"
    mean, low, high = (separated(significant(value, 3)) for value in values)
    pooled = "pooled " if estimate.recipe.random or estimate.is_scale_known else ""
    interval = f" (95% interval {low} to {high})" if Estimated(*values).has_interval else ""
    return (
        f"The {pooled}{centre} of {wording.name(name)} is {wording.amount(mean, name)}{interval}."
    )


def caution(answers: Answers, has_recommended: bool) -> Caution | str:
    if not (doubt := gravest_doubt(answers)):
        return ""
    step = f"See “{CHECKS}”."
    if has_recommended and doubt.finding is recommendation(answers.advised):
        step = f"“{RECOMMENDED}”, below, gives the answer with that put right."
    elif has_recommended:
        step += f" “{RECOMMENDED}” takes the first step."
    return Caution(doubt.lead, f"{doubt.text} {step}")


def gravest_doubt(answers: Answers) -> Doubt | None:
    """Give the gravest doubt: about the estimates, about their intervals, or a mild one."""
    doubts = (_doubt(finding, answers.fit.covariance) for finding in answers.advised)
    return min(
        filter(None, doubts),
        key=lambda doubt: (doubt.is_mild, doubt.lead != NOT_THE_NUMBERS),
        default=None,
    )


def _doubt(finding: Advised, covariance: Covariance) -> Doubt | None:
    if finding.kind == "response" and not finding.fix:  # shares and counts still have a mean
        text = "A linear model suits this kind of response only roughly."
        return Doubt(finding, "Take these numbers as approximate.", text, is_mild=True)
    if cause := _wrong_mean(finding):
        return Doubt(finding, NOT_THE_NUMBERS, f"The checks show that {cause}.")
    match finding.cause:
        case found.LoneRow(rows=[row]):
            text = f"Without row {listing([row])}, the answer could be different."
            return Doubt(finding, "These numbers rest on one row.", text, is_mild=True)
    if finding.kind == "dependence" and lags_of_response(covariance.estimate.recipe):
        text = "The rows are not independent, which biases a model of the response's own past."
        return Doubt(finding, NOT_THE_NUMBERS, text)
    condition = ", if the rows are in time order or in groups" if finding.is_order_guessed else ""
    if is_slight(finding.cause):
        text = "The rows are not independent, though that changes the slopes' intervals little."
        lead = f"Do not rely on the bands in the plots{condition}."
        return Doubt(finding, lead, text, is_mild=True)
    if cause := WRONG_INTERVALS.get(finding.kind):
        lead = f"{NOT_THE_INTERVALS.removesuffix('.')}{condition}."
        return Doubt(finding, lead, f"They may be too narrow, as {cause}.")
    if finding.kind == "variance" and covariance.is_model_based:
        text = "They may be too narrow or too wide, as the rows do not scatter as they assume."
        return Doubt(finding, NOT_THE_INTERVALS, text)
    return None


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
    if recipe.has_precisions:
        yield "It gives more weight to the rows that scatter less."
    yield from _quality(fit, measure_of(answers))
    yield from lost_notes(fit.lost_units, wording.name)
    yield from estimate_notes(fit.estimate)
    yield from resistance_notes(fit.estimate)[:1]
    yield from shift_notes(fit.shift)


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
        miss = _typical_miss(fit.unweighted.rmse, measure)
        yield (
            f"It accounts for {fit.unweighted.rsquared:.1%} of the variation in {response}{kind}, "
            f"and typically misses a row by {miss}."
        )


def _typical_miss(rmse: float, measure: Measure) -> str:
    if measure.scale and measure.is_percent:
        with np.errstate(over="ignore"):
            return f"a factor of {significant(np.exp(measure.scale.rate * rmse), 3)}"
    return measure.size(100 * rmse if measure.is_share else rmse)


def interval_sentences(answers: Answers) -> Iterator[str]:
    estimate = answers.fit.estimate
    if not (estimate.ssr or estimate.is_scale_known):
        return
    covariance = answers.fit.covariance
    yield "A 95% interval is the range of values that the data support."
    yield f"All intervals and tests for this model {allowed(covariance, answers.wording)}."
    yield from covariance_notes(covariance)


def allowed(covariance: Covariance, wording: Wording) -> str:
    """Say what the intervals allow for, and what they assume."""
    recipe = covariance.estimate.recipe
    if clusters := wording.names(clustering.name for clustering in covariance.clusterings):
        return f"allow for uneven scatter, and for likeness among rows of the same {clusters}"
    if covariance.autocorrelation:
        return "allow for uneven scatter, and for likeness among rows that are close in time"
    if recipe.correlation:
        return "allow for the relation between rows over time, as the model describes it"
    if groups := _names(recipe.random, wording):
        return f"allow for likeness among rows of the same {groups}, as the model describes it"
    if covariance.kind == "classical":
        scatter = "as their weights say" if recipe.has_precisions else "equally"
        return f"are classical: they take the rows to be independent, and to scatter {scatter}"
    return "are robust: they allow for uneven scatter, but take the rows to be independent"
