"""What a fit's report holds, and in what order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from probreg.diagnostics.causes.records import Omitted
from probreg.diagnostics.plot_rows import PlotRows
from probreg.errors import counted
from probreg.estimators.description import Feature
from probreg.report.formats.document import Code, Table
from probreg.report.page.analysis import Analysis, Answers, Sampled
from probreg.report.page.data_section import data_elements
from probreg.report.page.elements import Caution, Element, Fold, Heading, Page, Section
from probreg.report.page.group_section import group_elements
from probreg.report.page.opening import (
    CHECKS,
    RECOMMENDED,
    answer_elements,
    gravest_doubt,
    interval_sentences,
    is_due,
    measure_of,
    model_sentences,
    opening,
    recommendation,
)
from probreg.report.page.posterior_section import posterior_elements
from probreg.report.page.reproduction import call, reproduction
from probreg.report.page.study import study_sections
from probreg.report.page.technical import details, model_fold
from probreg.report.plots import residuals as plots
from probreg.report.plots.panels import Panel, Words
from probreg.report.summaries.fit import headings
from probreg.report.words.advice import Advised
from probreg.report.words.resistance import checked_rows_notes
from probreg.report.words.wording import joined

TOPICS = {
    "response": "The kind of values",
    "outlier": "Outlying rows",
    "scale": "A log scale",
    "curve": "A curve",
    "interaction": "An interaction",
    "dependence": "Rows that are not independent",
    "variance": "Uneven scatter",
    "heterogeneity": "Groups or studies that differ",
    "tails": "Skewed or heavy tails",
    "leverage": "Rows with much influence",
    "collinearity": "Variables that move together",
}


class Together(NamedTuple):
    """What several responses have in common."""

    formula: str
    resid_cov: pd.DataFrame
    manova: pd.DataFrame | str  # or why there is none


def fit_page(
    analyses: Sequence[Analysis],
    together: Together | None,
    title: str | None,
    options: dict[str, object],
) -> Page:
    """Take the other `options` of `report`, to show in the code that reproduces it."""
    first = analyses[0]
    responses = [analysis.answers.wording.response for analysis in analyses]
    sections = [
        replace(section, group=response if together else "")
        for response, analysis in zip(responses, analyses, strict=True)
        for section in _sections(analysis)
    ]
    spec = first.answers.spec
    if together:
        sections.append(Section("Responses together", list(_together(together, analyses))))
        spec = replace(spec, formula=together.formula)
    posteriors = (analysis.answers.posterior for analysis in analyses)
    seeds = (
        posterior.record.draws.seed for posterior in posteriors if isinstance(posterior, Sampled)
    )
    seed = next(seeds, options["seed"]) if options["bayes"] else None
    sections.append(reproduction(call(spec), options | {"seed": seed, "title": title}))
    rows = counted(first.answers.fit.estimate.row_counts.used, "row")
    names = joined(responses) if together else first.answers.wording.plain_response
    return Page(title or f"Regression of {names}", f"A linear model of {rows}", sections)


def _sections(analysis: Analysis) -> Iterator[Section]:
    answers = analysis.answers
    estimate = answers.fit.estimate
    has_recommended = analysis.recommended is not None
    yield Section("The answer", list(opening(answers, has_recommended)), is_opening=True)
    yield from study_sections(analysis.study, answers.fit, measure_of(answers))
    yield Section(CHECKS, list(_checks(analysis)))
    if analysis.recommended:
        yield Section(RECOMMENDED, list(_recommended(answers, analysis.recommended)))
    yield Section("The data", list(data_elements(answers)))
    if estimate.kind.supports(Feature.GROUP_EFFECTS):
        yield Section("Groups", list(group_elements(estimate, answers.wording)))
    if answers.posterior:
        was_introduced = analysis.recommended and isinstance(
            analysis.recommended.posterior, Sampled
        )
        title = "The first model's posterior" if has_recommended else "The posterior"
        yield Section(title, list(posterior_elements(answers, is_introduced=not was_introduced)))
    yield Section("Technical details", list(details(analysis)))


def _checks(analysis: Analysis) -> Iterator[Element]:
    answers = analysis.answers
    kind = answers.fit.estimate.kind
    yield from checked_rows_notes(answers.fit.estimate)
    if not kind.supports(Feature.DIAGNOSIS):
        yield f"A fit by {kind.title} has no diagnosis, so nothing was checked."
    elif not answers.advised:
        yield {
            "untestable": "Too little could be checked to give advice.",
            "inconclusive": "The checks found nothing to mend, but so few rows can hide much.",
        }.get(analysis.findings.verdict.status, "The checks found nothing to mend.")
    for finding in answers.advised:
        yield Heading(_topic(finding))
        yield finding.message
        if not is_due(finding, answers.advised):
            yield "Weights should wait until the other findings are mended."
        elif finding.code:
            yield Code(finding.code)
    if rows := answers.plot_rows:
        words = answers.wording.with_units
        yield Heading("The residuals")
        yield "A residual is how far a row lies above or below the fit."
        yield (
            plots.against_fitted(rows, words)
            + plots.against_time(rows, words)
            + plots.against_groups(rows, words)
            + plots.qq(rows)
        )
        if analysis.weighting:
            yield Fold("Before and after weighting", [_weighting(*analysis.weighting, words)])


def _topic(finding: Advised) -> str:
    return "A missing variable" if isinstance(finding.cause, Omitted) else TOPICS[finding.kind]


def _weighting(before: PlotRows, after: PlotRows, words: Words) -> list[Panel]:
    return plots.before_and_after(before, after, words) + plots.sigma(after, words)


def _recommended(first: Answers, answers: Answers) -> Iterator[Element]:
    yield " ".join(_which_to_quote(first, answers))
    if doubt := gravest_doubt(answers):
        yield Caution(doubt.lead, doubt.finding.message)
    yield from answer_elements(answers)
    after_definition = list(interval_sentences(answers))[1:]  # the opening has defined an interval
    yield " ".join([*model_sentences(answers), *after_definition])
    if answers.posterior:
        yield Heading("Its posterior")
        yield from posterior_elements(answers, is_introduced=True)
    yield model_fold(answers)
    if rows := answers.plot_rows:
        words = answers.wording.with_units
        panels = plots.against_fitted(rows, words) + plots.against_time(rows, words)
        panels += plots.against_groups(rows, words)
        if first.plot_rows and answers.fit.variance and not first.fit.variance:
            panels = _weighting(first.plot_rows, rows, words)
        yield Fold("Its residuals", [panels])
    yield Fold("Its code", [Code(call(answers.spec))])


def _which_to_quote(first: Answers, answers: Answers) -> Iterator[str]:
    finding = recommendation(first.advised)
    assert finding is not None
    yield f"This is the model with one finding put right: {_topic(finding).lower()}."
    if (doubt := gravest_doubt(answers)) and not doubt.is_mild:
        yield "It is a step forward, but not the last."
        return
    if not answers.advised:
        yield "The checks find nothing more to mend in it."
    if finding.kind in ("outlier", "leverage"):
        yield (
            "It sets some rows aside. Quote it if those are errors or do not belong; if they are "
            "sound, report both models."
        )
    elif isinstance(finding.cause, Omitted):
        yield (
            f"It adds {finding.cause.variable}. Quote it unless that is a consequence of "
            f"{first.wording.plain_response}, or of a variable whose whole effect you want."
        )
    elif finding.is_order_guessed:
        yield "Quote its numbers in place of those at the top only if the rows are in time order."
    elif gravest_doubt(first):
        yield "Quote its numbers in place of those at the top."
    else:
        yield "The numbers at the top stand."
        if answers.fit.variance:
            yield "This model is the better one for predicting new rows."


def _together(together: Together, analyses: Sequence[Analysis]) -> Iterator[Element]:
    responses = [analysis.answers.wording.response for analysis in analyses]
    covariances = pd.DataFrame(together.resid_cov.to_numpy(), responses, responses)
    yield "The covariance of the residuals:"
    yield Table(covariances, has_users_names=True)
    if isinstance(together.manova, str):
        yield together.manova
        return
    shown = together.manova[["pillai", "statistic", "df", "df_denom", "p_value"]]
    tests: list[Element] = [
        "Unlike the other tests here, these take rows to be independent and to scatter equally.",
        Table(
            shown.rename(index=analyses[0].answers.wording.term), headings() | {"statistic": "F"}
        ),
    ]
    yield Fold("Each term, tested on all responses together (MANOVA)", tests)
