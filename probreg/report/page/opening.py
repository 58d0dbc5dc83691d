"""The opening of a report: the answers, and what they rest on."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from probreg.design.coding.grouping import Grouping
from probreg.errors import counted
from probreg.estimators.estimate import Estimate
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.questions.focus import lags_of_response
from probreg.inference.topics.topic import Topic
from probreg.report.formats.document import Table
from probreg.report.formats.numbers import significant
from probreg.report.page.analysis import Answers
from probreg.report.page.claims import Claim
from probreg.report.page.elements import Beside, Bullets, Caution, Element, Heading
from probreg.report.page.holding import warning
from probreg.report.page.measure import Measure
from probreg.report.page.relations import relation_elements, relation_panel
from probreg.report.plots.panels import IntervalBars, Panel
from probreg.report.records import FitRecord
from probreg.report.words.correlation import correlation_sentence
from probreg.report.words.notes import covariance_notes, estimate_notes, lost_notes
from probreg.report.words.resistance import centre_name, resistance_notes, typical_notes
from probreg.report.words.wording import Wording, joined

MOST_SENTENCES = 8  # a topic with more answers is a table


def opening(answers: Answers) -> Iterator[Element]:
    warned = warning(answers)
    for topic in answers.topics:
        is_warned = warned and warned.answer in topic.meanings
        caution = [warned.caution] if warned and is_warned else []
        if len(answers.topics) > 1 or topic.title:
            yield Heading(_heading(topic, answers))
        yield from _topic_elements(topic, answers, caution)
    if warned and warned.answer is None:
        yield warned.caution
    yield " ".join(_scope(answers))


def _heading(topic: Topic, answers: Answers) -> str:
    if topic.title:
        return topic.title
    meaning = next(iter(topic.meanings.values()))
    names = [topic.variable] if topic.variable else [change.variable for change in meaning.changes]
    if len(names) > 1:
        return f"{answers.wording.names(names)} together"
    return answers.wording.names(names or meaning.where) or next(iter(topic.meanings))


def _topic_elements(topic: Topic, answers: Answers, caution: list[Caution]) -> Iterator[Element]:
    wording = answers.wording
    name = topic.variable
    if name and (relation := answers.relations[name]):
        words = [*relation_elements(relation, answers.measure), *caution]
        if relation.table["estimate"].notna().any():
            words.append(_adjustment_sentence(name, answers.fit.estimate, wording))
        # The band for new rows needs more of the model to be right than the estimates do.
        with_new_rows = all(judged.finding.kind == "collinearity" for judged in answers.findings)
        yield Beside(words, relation_panel(relation, answers.measure, with_new_rows))
    elif name and answers.variables[name].is_constant:
        yield f"The data say nothing of {wording.name(name)}, which is the same in every row."
    elif not topic.is_singled_out:
        yield (
            "This model's variables all look like groups, periods or controls, so none is singled "
            "out. The table of effects has them all."
        )
        yield from caution
    else:
        yield Beside([*_told(topic, answers), *caution], _topic_panel(topic, answers))


def _told(topic: Topic, answers: Answers) -> Iterator[Element]:
    table = answers.as_fitted.table
    claims = [answers.claims[name] for name in topic.meanings]
    if len(claims) > MOST_SENTENCES:
        yield f"Each row is a {claims[0].axis}:" if claims[0].is_difference else ""
        columns = {"lower": "95% from", "upper": "to"}
        yield Table(_converted(claims, table), columns, has_users_names=True)
    elif len(claims) > 1:
        yield Bullets([" ".join(claim.sentences(table)) for claim in claims])
    else:
        yield " ".join(claims[0].sentences(table))
    if len(claims) > 1 and topic.posed.question.adjust:
        yield "The intervals are widened for the number of comparisons, so all hold together."
    if len(claims) == 1 and len(claims[0].meaning.changes) == 2:
        yield "That is a difference in differences."


def _converted(claims: Sequence[Claim], table: pd.DataFrame) -> pd.DataFrame:
    rows = [claim.converted(table.loc[[claim.name]]) for claim in claims]
    return pd.concat(rows).set_axis([claim.title for claim in claims])


def _topic_panel(topic: Topic, answers: Answers) -> Panel | None:
    """Draw several answers that share their units."""
    claims = [answers.claims[name] for name in topic.meanings]
    if not 1 < len(claims) <= MOST_SENTENCES or claims[0].meaning.kind == "quantity":
        return None
    table = _converted(claims, answers.as_fitted.table).dropna(subset="estimate")
    layer = IntervalBars({"": table}, 0.0 if claims[0].is_difference else np.nan)
    reading = "The point is the estimate and the bar its 95% interval."
    return (
        Panel(_heading(topic, answers), claims[0].axis, "", [layer], reading)
        if len(table)
        else None
    )


def _scope(answers: Answers) -> Iterator[str]:
    """Say what a reader of the answers alone must know of their limits."""
    wording = answers.wording
    counts = answers.fit.estimate.row_counts
    if lacking := counts.given - counts.excluded - counts.used - counts.weightless - counts.alone:
        share = lacking / (lacking + counts.used)
        yield (
            f"This leaves out {counted(lacking, 'row')} ({share:.{int(share < 0.01)}%}) with no "
            f"{joined([wording.name(name) for name in counts.missing], 'or')}."
        )
    if lags_of_response(wording.recipe):
        yield (
            f"The model holds the past of {wording.response} fixed, so these are differences in "
            "the short run. They carry over to later times, and add up differently in the long run."
        )
    yield from typical_notes(answers.fit.estimate)
    meanings = (claim.meaning for claim in answers.claims.values())
    if compared := dict.fromkeys(change.variable for m in meanings for change in m.changes):
        which = wording.names(compared) if len(compared) == 1 else "a variable"
        yield f"Unless {which} was assigned at random, an association with it need not be causal."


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
    if recipe.log_variance or recipe.weight_type == "known":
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
