"""The tables and plots of a report that fold away."""

from collections.abc import Callable, Iterator, Sequence

import pandas as pd

from probreg.diagnostics.findings import Findings
from probreg.diagnostics.named.checks import OTHER_CHECKS, VARIANCE_CHECKS
from probreg.diagnostics.plot_rows import PlotRows
from probreg.diagnostics.variance.verdict import std_error_ratios
from probreg.errors import listing
from probreg.inference.covariances.covariance import classical
from probreg.inference.questions.question import with_percents
from probreg.inference.tables import Tabulated
from probreg.report.formats.document import Table
from probreg.report.page.analysis import Analysis, Answers
from probreg.report.page.elements import Element, Fold, Heading
from probreg.report.plots import residuals as plots
from probreg.report.summaries.diagnosis import by_variable, named_tests
from probreg.report.summaries.fit import (
    coefficient_table,
    fit_facts,
    headings,
    model_facts,
    shortened,
    variance_table,
)
from probreg.report.summaries.groups import approximation_notes, error_parameters
from probreg.report.words.notes import covariance_name, equation, outcome
from probreg.report.words.survey import averaged_over
from probreg.report.words.verdict import verdict_sentence

_TEST_NAMES = {
    "breusch_pagan": "Breusch-Pagan (Koenker)",
    "breusch_pagan_normal": "Breusch-Pagan (original)",
    "white": "White",
    "goldfeld_quandt": "Goldfeld-Quandt",
    "reset": "RESET",
    "curvature": "Curvature (robust)",
    "lack_of_fit": "Lack of fit",
    "jarque_bera": "Jarque-Bera",
    "outliers": "Largest residual",
    "durbin_watson": "Durbin-Watson",
    "ljung_box": "Ljung-Box",
    "breusch_godfrey": "Breusch-Godfrey",
}
_PERCENTS = {"percent": "in %", "percent_lower": "lower", "percent_upper": "upper"}


def details(analysis: Analysis) -> Iterator[Element]:
    answers = analysis.answers
    if len(analysis.effects.frame):
        yield Fold("The effect of every variable", list(_effects(analysis)))
    yield _model_fold(answers)
    if rows := answers.plot_rows:
        yield Fold("Tests of the variance", list(_variance(analysis, rows)))
        yield Fold("Other tests and plots", list(_other_checks(analysis, rows)))


def _model_fold(answers: Answers) -> Fold:
    fit = answers.fit
    table = coefficient_table(fit)
    frame, labels = answers.wording.table(Tabulated(table.frame, table.labels))
    frame = frame.drop(columns=["robust_std_error", "robust_p_value"], errors="ignore")
    facts = {"Formula": shortened(fit.spec.formula), "Method": fit.estimate.description.method}
    facts |= model_facts(fit) | fit_facts(fit) | {"Errors": covariance_name(fit.covariance)}
    elements: list[Element] = [
        facts,
        *approximation_notes(fit),
        Heading("Coefficients"),
        Table(frame, table.headings, table.digits, labels),
    ]
    if fit.estimate.recipe.correlation and not fit.estimate.groups:  # which have their own section
        elements += [Heading("The errors"), *error_parameters(fit.estimate)]
    if variance := fit.variance:
        elements += [
            Heading("The weights"),
            f"The variance is modelled as: {equation(variance)}. Against constant variance, "
            f"{outcome(variance.test)}.",
            Table(variance_table(variance).drop(columns="df"), headings() | {"statistic": "z"}),
        ]
    return Fold("The model and its coefficients", elements)


def _effects(analysis: Analysis) -> Iterator[Element]:
    fit = analysis.answers.fit
    wording = analysis.answers.wording
    frame, labels = wording.table(analysis.effects)
    over = averaged_over(wording.recipe)
    yield (
        f"The change in {wording.with_units(fit.estimate.recipe.response)} for one unit more of a "
        f"variable, or for a level against its baseline, averaged over {over}. Where a variable "
        "enters by a curve or an interaction, the slope differs from row to row."
    )
    frame = with_percents(frame.drop(columns=["statistic", "df"]), fit.estimate)
    yield Table(frame, headings() | _PERCENTS, labels=labels)
    shown_names = dict(zip(analysis.effects.frame.index, frame.index, strict=True))
    yield _reasons(analysis.effects.frame, "has no interval", shown_names.__getitem__)
    if analysis.doubtful_effects and not fit.covariance.is_calibrated:
        yield (
            "Do not quote the errors, intervals or tests of "
            f"{listing([shown_names[name] for name in analysis.doubtful_effects])}: they claim far "
            "too much certainty."
        )
    yield Heading("Joint test of each variable")
    yield "Whether all the terms that hold a variable could be zero together."
    yield Table(analysis.joint_tests.rename(index=wording.name), headings() | {"statistic": "F"})
    yield _reasons(analysis.joint_tests, "has no test", wording.name)


def _reasons(table: pd.DataFrame, what_is_missing: str, words: Callable[[str], str]) -> str:
    reasons = list(table.attrs["reasons"].items())[:5]
    return " ".join(f"{words(name)} {what_is_missing}, as {reason}." for name, reason in reasons)


def _variance(analysis: Analysis, rows: PlotRows) -> Iterator[Element]:
    findings = analysis.findings
    wording = analysis.answers.wording
    yield verdict_sentence(findings.verdict)
    if len(table := by_variable(findings)):
        shown = headings() | {"statistic": "χ²", "adjusted_p_value": "Holm's p"}
        yield Table(table.rename(index=wording.name), shown)
    yield from _tests(findings, VARIANCE_CHECKS)
    words = wording.with_units
    yield plots.against_variables(rows, words)[:3] + plots.scale_location(rows, words)
    covariance = analysis.answers.fit.covariance
    if not (covariance.is_model_based or covariance.kind == "survey"):
        yield Heading("Classical standard errors")
        yield "Other software prints these by default. They are here to compare, and not to quote."
        errors = {
            "classical se": classical(covariance.estimate).standard_errors,
            "sd_ratio": std_error_ratios(covariance),
        }
        design = wording.recipe.design
        frame = pd.DataFrame(errors, design.index.rename("term"))
        frame, labels = wording.table(Tabulated(frame, design.labels))
        yield Table(frame, {"sd_ratio": "quoted / classical"}, {"classical se": 6}, labels)


def _other_checks(analysis: Analysis, rows: PlotRows) -> Iterator[Element]:
    wording = analysis.answers.wording
    yield from _tests(analysis.findings, OTHER_CHECKS)
    yield "A test can flag a departure too small to matter. The findings name those that do."
    yield plots.leverage(rows) + plots.partial(rows, wording.with_units)[:3]
    if len(analysis.vif) > 1:
        yield Heading("Collinearity")
        yield (
            "How many times the other terms inflate each one's variance. Past about 10 for each "
            "df, the data can hardly tell it from them."
        )
        yield Table(analysis.vif.sort_values("gvif", ascending=False).rename(index=wording.term))


def _tests(findings: Findings, names: Sequence[str]) -> Iterator[Element]:
    table = named_tests(findings).loc[list(names)].rename(index=_TEST_NAMES)
    if len(ran := table.dropna(subset="statistic")):
        yield Table(ran[["statistic", "df", "p_value", "flagged"]], headings(), {"statistic": 6})
    skipped = table.drop(index=ran.index)["note"]
    yield " ".join(f"{name} was {note}." for name, note in skipped.items())
