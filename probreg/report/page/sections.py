"""What a fit's report holds, and in what order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from probreg.errors import counted
from probreg.estimators.description import Feature
from probreg.report.formats.document import Code, Table
from probreg.report.page.analysis import Analysis, Answers, Judged, Sampled
from probreg.report.page.basis import basis_elements
from probreg.report.page.data_section import data_elements
from probreg.report.page.elements import Bullets, Element, Fold, Page, Section
from probreg.report.page.group_section import group_elements
from probreg.report.page.holding import builds_on_others, holding_elements
from probreg.report.page.opening import opening
from probreg.report.page.posterior_section import posterior_elements
from probreg.report.page.reproduction import call, reproduction
from probreg.report.page.scatter import scatter_elements
from probreg.report.page.study import study_sections
from probreg.report.page.technical import details
from probreg.report.plots import residuals as plots
from probreg.report.summaries.fit import headings
from probreg.report.words.headlines import headline
from probreg.report.words.resistance import checked_rows_notes
from probreg.report.words.survey import checked_sample_notes
from probreg.report.words.wording import joined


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
    seed = next(seeds, options["seed"]) if options["bayes"] is True else None
    sections.append(reproduction(call(spec), options | {"seed": seed, "title": title}))
    rows = counted(first.answers.fit.estimate.row_counts.used, "row")
    names = joined(responses) if together else first.answers.wording.plain_response
    return Page(title or f"Regression of {names}", f"A linear model of {rows}", sections)


def _sections(analysis: Analysis) -> Iterator[Section]:
    answers = analysis.answers
    estimate = answers.fit.estimate
    yield Section("The answer", list(opening(answers)), is_opening=True)
    yield from _if_any("How far it holds", holding_elements(answers))
    is_bent = any(judged.finding.kind in ("curve", "scale") for judged in answers.findings)
    yield from study_sections(analysis.study, answers.fit, answers.measure, is_bent)
    yield from _if_any("With and without weights", scatter_elements(analysis))
    yield from _if_any("The posterior", posterior_elements(answers))
    yield Section("What it rests on", basis_elements(answers))
    yield Section("What the checks found", list(finding_elements(answers)))
    yield Section("The data", list(data_elements(answers)))
    if estimate.kind.supports(Feature.GROUP_EFFECTS):
        yield Section("Groups", list(group_elements(estimate, answers.wording)))
    yield Section("Technical details", list(details(analysis)))


def _if_any(title: str, elements: Iterator[Element]) -> list[Section]:
    listed = list(elements)
    return [Section(title, listed)] if listed else []


def finding_elements(answers: Answers) -> Iterator[Element]:
    kind = answers.fit.estimate.kind
    yield from checked_rows_notes(answers.fit.estimate)
    yield from checked_sample_notes(answers.wording.recipe)
    if not kind.supports(Feature.DIAGNOSIS):
        yield f"A fit by {kind.title} has no diagnosis, so nothing was checked."
    elif not answers.findings:
        yield {
            "untestable": "Too little could be checked to give advice.",
            "inconclusive": "The checks found nothing to mend, but so few rows can hide much.",
        }.get(answers.status, "The checks found nothing to mend.")
    else:
        yield Bullets([_line(judged, answers) for judged in answers.findings])
        yield Fold("For the analyst: each finding in full, with its code", list(_in_full(answers)))
    if rows := answers.plot_rows:
        words = answers.wording.with_units
        panels = plots.against_fitted(rows, words) + plots.against_time(rows, words)
        panels += plots.against_groups(rows, words) + plots.qq(rows)
        yield Fold("The residuals: how far each row lies from the fit", [panels])


def _line(judged: Judged, answers: Answers) -> str:
    seen = headline(judged.finding.cause).seen
    if not judged.checked:
        return seen
    what = "that and the above" if builds_on_others(judged.checked, answers) else "that"
    outcome = (
        "notably changes the answer"
        if judged.matters
        else "leaves the answer within its uncertainty"
    )
    return f"{seen} Allowing for {what} {outcome}."


def _in_full(answers: Answers) -> Iterator[Element]:
    for finding, _, _ in answers.findings:
        yield finding.message
        if finding.code:
            yield Code(finding.code)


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
