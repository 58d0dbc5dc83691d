"""A report's section on the posterior: its answer beside the quoted one, and then its details."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from probreg.bayes.answers.agreement import side_by_side
from probreg.inference.questions.relations import Relation
from probreg.inference.tables import Tabulated
from probreg.report.formats.document import Table
from probreg.report.page.analysis import Answers, Sampled
from probreg.report.page.elements import Bullets, Caution, Element, Fold, Heading
from probreg.report.page.measure import Measure, direction_of, estimated_rows
from probreg.report.page.opening import gravest_doubt, measure_of
from probreg.report.page.relations import where
from probreg.report.plots.panels import IntervalBars, Panel
from probreg.report.plots.posterior import check_panels, compared_labels, fit_name
from probreg.report.summaries import posterior as words
from probreg.report.words.allowance import allowance, refuted

INTRODUCTION = (
    "The posterior is a second, Bayesian route to the answer. It starts from weak assumptions "
    "about each effect, and says how probable each size is, given the data and the model."
)
PLAIN_LIKELIHOOD = (
    "This posterior takes all rows to scatter equally, since the data are too thin for it to allow "
    "for more. Its intervals may therefore differ from the robust ones, which are those to quote."
)
COMPARED = {  # the columns of the comparison, with their headings
    "ls_estimate": "least squares",
    "ls_std_error": "se",
    "posterior_mean": "posterior mean",
    "posterior_sd": "sd",
    "shift": "shift",
    "sd_ratio": "sd / se",
    "agrees": "agrees",
}


def posterior_elements(answers: Answers, is_introduced: bool) -> Iterator[Element]:
    sampled = answers.posterior
    if not isinstance(sampled, Sampled):
        yield sampled or ""
        return
    record = sampled.record
    covariance = answers.fit.covariance
    measure = measure_of(answers)
    if is_introduced:
        gloss = ", a standard way to fit a multilevel model" if record.settings.groups else ""
        if record.settings.correlation:
            gloss = ", a standard way to fit a model with correlated errors"
        yield f"The figures so far come from {fit_name(record)}{gloss}. {INTRODUCTION}"
    doubts = _doubts(answers, sampled)
    yield from doubts
    if not record.is_converged:
        yield Caution(
            "The sampler failed its checks.", words.convergence_sentence(record.convergence)
        )
    pairs = [
        (relation, sampled.answers[name])
        for name, relation in answers.relations.items()
        if isinstance(relation, Relation) and relation.table["estimate"].notna().any()
    ]
    if sentences := [
        sentence for pair in pairs for sentence in posterior_sentences(*pair, measure)
    ]:
        yield "By the posterior:"
        yield Bullets(sentences)
    yield " ".join(words.agreement(record, covariance, bool(doubts), answers.wording.coefficient))
    if gravest_doubt(answers):
        yield "The posterior rests on the same model, so the warning about that holds here too."
    yield [posterior_panel(*pair, measure, fit_name(record)) for pair in pairs]
    yield Fold("The posterior's table, priors and checks", list(_details(answers, sampled)))


def _doubts(answers: Answers, sampled: Sampled) -> list[str]:
    covariance = answers.fit.covariance
    if not sampled.is_plain:
        return words.doubts(sampled.record, covariance, sampled.changing)
    return [
        PLAIN_LIKELIHOOD,
        *([refuted(sampled.changing, covariance)] if sampled.changing else []),
    ]


def _details(answers: Answers, sampled: Sampled) -> Iterator[Element]:
    record = sampled.record
    covariance = answers.fit.covariance
    wording = answers.wording
    compared = side_by_side(record, covariance)[list(COMPARED)]
    frame, labels = wording.table(Tabulated(compared, compared_labels(record)))
    yield Heading(f"Beside {fit_name(record)}")
    yield Table(frame, COMPARED | {"ls_estimate": fit_name(record)}, labels=labels)
    if record.is_converged:
        yield words.convergence_sentence(record.convergence)
    yield words.facts(record, covariance)
    yield from allowance(record, covariance, sampled.unit)
    priors = words.prior_table(record)
    frame, labels = wording.table(Tabulated(priors.frame, priors.labels))
    yield Heading("Priors")
    yield Table(frame, labels=labels)
    yield Heading("Predictive checks")
    yield words.checks_sentence(sampled.checks, wording.name)
    yield check_panels(sampled.checks, wording.name)


def posterior_sentences(
    relation: Relation, posterior: pd.DataFrame, measure: Measure
) -> Iterator[str]:
    """Take the posterior's answers, with the probability that each is `above` zero."""
    differences = estimated_rows(measure.converted(posterior))
    for row, comparison in enumerate(relation.comparisons):
        difference = differences[row]
        if np.isnan(difference.estimate):
            continue
        direction = direction_of(difference.estimate)
        above = posterior["above"].iloc[row]
        probability = above if direction == "higher" else 1 - above
        quoted = estimated_rows(relation.table)[row]
        note = ""
        if quoted.has_interval and quoted.excludes_zero != difference.excludes_zero:
            note = " Only one of the two intervals includes zero, so take this as a close call."
        yield (
            f"{measure.subject} is {measure.change(difference)} "
            f"{where(relation, comparison, measure.wording)} (95% credible interval "
            f"{measure.limits(difference)}). The probability that it is {direction} at "
            f"all is {'over 99%' if probability > 0.99 else f'{probability:.0%}'}.{note}"
        )


def posterior_panel(
    relation: Relation, posterior: pd.DataFrame, measure: Measure, method: str
) -> Panel:
    column = relation.variable.name
    wording = measure.wording
    title = wording.name(column)
    names = [""]
    if len(relation.comparisons) == 1:
        title = where(relation, relation.comparisons[0], wording)
        title = title[0].upper() + title[1:]
    else:
        names = [
            " vs ".join(wording.value(value, column, with_units=False) for value in (end, start))
            for start, end in relation.comparisons
        ]
    series = {
        name: measure.converted(table).iloc[: len(names)].set_axis(names)
        for name, table in {method: relation.table, "posterior": posterior}.items()
    }
    reading = (
        f"The estimate and 95% interval by {method}, which this report quotes, and the posterior's."
    )
    return Panel(title, measure.axis, "", [IntervalBars(series)], reading)
