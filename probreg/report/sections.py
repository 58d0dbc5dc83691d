"""What a fit's report holds, and in what order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import pandas as pd

from probreg.diagnostics.checks import OTHER_CHECKS, VARIANCE_CHECKS
from probreg.diagnostics.findings import Findings
from probreg.diagnostics.plot_rows import PlotRows
from probreg.errors import counted, listing
from probreg.inference.covariances.covariance import classical
from probreg.inference.tables import Tabulated, coefficients
from probreg.report.advice import Advice, advise, is_serially_correlated
from probreg.report.code import call
from probreg.report.diagnosis import by_variable, named_tests
from probreg.report.document import Table
from probreg.report.group_section import group_elements
from probreg.report.groups import approximation_notes
from probreg.report.notes import (
    covariance_name,
    covariance_notes,
    equation,
    has_unknown_errors,
    outcome,
    shift_notes,
)
from probreg.report.opening import opening
from probreg.report.page import Element, Heading, Page, Section
from probreg.report.plots import residuals as plots
from probreg.report.plots.panels import interval_panels
from probreg.report.records import Analysis
from probreg.report.reproduction import reproduction
from probreg.report.summary import (
    coefficient_table,
    fit_facts,
    headings,
    method,
    model_facts,
    shortened,
    variance_table,
)
from probreg.report.verdict import verdict_sentence

MOST_PANELS = 8
_TEST_NAMES = {
    "breusch_pagan": "Breusch-Pagan (Koenker)",
    "breusch_pagan_normal": "Breusch-Pagan (original)",
    "white": "White",
    "goldfeld_quandt": "Goldfeld-Quandt",
    "reset": "RESET",
    "curvature": "Curvature (robust)",
    "jarque_bera": "Jarque-Bera",
    "outliers": "Largest residual",
    "durbin_watson": "Durbin-Watson",
    "ljung_box": "Ljung-Box",
    "breusch_godfrey": "Breusch-Godfrey",
}


class Together(NamedTuple):
    """What several responses have in common."""

    formula: str
    resid_cov: pd.DataFrame
    manova: pd.DataFrame | str  # or why there is none


def fit_page(
    analyses: Sequence[Analysis], together: Together | None, title: str | None, seed: int | None
) -> Page:
    first = analyses[0]
    estimate = first.fit.estimate
    responses = [analysis.fit.estimate.recipe.response for analysis in analyses]
    sections = [
        replace(section, group=response if together else "")
        for response, analysis in zip(responses, analyses, strict=True)
        for section in _sections(analysis)
    ]
    spec = first.fit.spec
    if together:
        sections.append(Section("Responses together", list(_together(together))))
        spec = replace(spec, formula=together.formula)
    bayes = first.posterior is not None
    seed = next((a.posterior.seed for a in analyses if a.posterior and a.posterior.estimates), seed)
    options: dict[str, object] = {"bayes": bayes, "seed": seed if bayes else None, "title": title}
    sections.append(reproduction(call(spec), options))
    rows = counted(estimate.nobs, "row")
    link = ":" if estimate.groups else " of"
    subtitle = f"{method(estimate)}{link} {shortened(spec.formula)}, on {rows}"
    return Page(title or f"Regression of {' and '.join(responses)}", subtitle, sections)


def _sections(analysis: Analysis) -> Iterator[Section]:
    fit = analysis.fit
    advice = advise(analysis.findings, fit)
    yield Section("Verdict", opening(analysis, advice))
    facts = {"Formula": shortened(fit.spec.formula)} | model_facts(fit) | fit_facts(fit)
    notes = [*covariance_notes(fit.covariance), *approximation_notes(fit)]
    yield Section("Data and model", [facts, *notes])
    yield Section("Effects", list(_effects(analysis)))
    if fit.estimate.groups:
        yield Section("Groups", list(group_elements(fit.estimate)))
    if rows := analysis.plot_rows:
        yield Section(
            "Variance", [*_variance(analysis.findings, advice, rows), *_weighting(analysis)]
        )
        if compared := _intervals(analysis):
            yield Section("Intervals compared", compared)
        yield Section("Other checks", list(_other_checks(analysis, rows)))
    if analysis.posterior:
        yield Section("Posterior", analysis.posterior.elements)


def _effects(analysis: Analysis) -> Iterator[Element]:
    response = analysis.fit.estimate.recipe.response
    frame, labels = analysis.effects
    if len(frame):
        yield (
            f"The average change in {response} for one unit more of a variable, or for a level "
            "against its baseline, through all transforms and interactions, over these rows. "
            f"Errors are {covariance_name(analysis.quoted)}."
        )
        yield Table(frame.drop(columns=["statistic", "df"]), headings(), labels=labels)
        yield _reasons(frame, "has no interval")
        if analysis.doubtful_effects and not analysis.quoted.is_calibrated:
            yield (
                f"Do not quote the errors, intervals or tests of "
                f"{listing(analysis.doubtful_effects)}: they claim far too much certainty."
            )
        yield interval_panels({"": analysis.effects}, f"change in {response}", most=MOST_PANELS)
        yield Heading("Joint test of each variable")
        yield "Whether all the terms that hold a variable could be zero together."
        yield Table(analysis.joint_tests, headings() | {"statistic": "F"})
        yield _reasons(analysis.joint_tests, "has no test")
    yield Heading("Coefficients")
    yield coefficient_table(analysis.fit)


def _reasons(table: pd.DataFrame, lack: str) -> str:
    reasons = list(table.attrs["reasons"].items())[:5]
    return " ".join(f"{name} {lack}, as {reason}." for name, reason in reasons)


def _variance(findings: Findings, advice: Advice, rows: PlotRows) -> Iterator[Element]:
    yield " ".join(filter(None, [advice.verdict, advice.alarms, advice.standard_errors]))
    if len(table := by_variable(findings)):
        yield Table(table, headings() | {"statistic": "χ²", "adjusted_p_value": "Holm's p"})
    yield from _tests(findings, VARIANCE_CHECKS)
    yield plots.against_variables(rows)[:3] + plots.scale_location(rows)


def _weighting(analysis: Analysis) -> Iterator[Element]:
    if not analysis.weighting:
        return
    repaired = analysis.repaired
    yield Heading("The weighted fit" if repaired else "Before and after weighting")
    if variance := (repaired or analysis.fit).variance:
        yield (
            f"The variance is modelled as: {equation(variance)}. Against constant variance, "
            f"{outcome(variance.test)}."
        )
        yield Table(variance_table(variance).drop(columns="df"), headings() | {"statistic": "z"})
    if repaired:
        yield (
            f"{verdict_sentence(repaired.verdict)} AIC goes from {analysis.fit.estimate.aic:.1f} "
            f"to {repaired.estimate.aic:.1f}. The weighted coefficients are:"
        )
        yield coefficient_table(repaired)
        yield from shift_notes(repaired.shift)
    yield plots.before_and_after(*analysis.weighting) + plots.sigma(analysis.weighting.after)


def _intervals(analysis: Analysis) -> list[Element]:
    fit = analysis.fit
    plain = "model" if fit.estimate.recipe.is_mixed else "classical"
    series = {plain: coefficients(classical(fit.estimate))}
    reading = "Each coefficient, with its 95% interval."
    if (robust := fit.robust or fit.covariance).kind != "classical":
        series["robust"] = coefficients(robust)
        reading = _which_interval(analysis)
    if analysis.repaired:
        series["weighted"] = coefficients(analysis.repaired.covariance)
        reading += " Weighting moves the estimate too, as it trusts quiet rows more."
    if analysis.posterior and analysis.posterior.estimates:
        series["posterior"] = analysis.posterior.estimates
    if len(series) == 1:
        return []
    if fit.estimate.df_model:
        frame, labels = series[plain]
        is_slope = frame.index != "Intercept"
        series[plain] = Tabulated(frame[is_slope], list(compress(labels, is_slope)))
    return [interval_panels(series, "coefficient and 95% interval", reading, MOST_PANELS)]


def _which_interval(analysis: Analysis) -> str:
    if is_serially_correlated(analysis.findings, analysis.fit.spec):
        return "Neither robust nor classical intervals allow for the correlation over time."
    covariance = analysis.fit.robust or analysis.fit.covariance
    reading = "Where robust and classical intervals differ, trust the robust one."
    if covariance.estimate.recipe.is_mixed:
        reading = "Where they differ, trust the robust one, which needs no model of the groups."
    if has_unknown_errors(covariance):
        reading = (
            "Trust no interval for a coefficient whose error the verdict warns of. For the others, "
            "where robust and classical intervals differ, trust the robust one."
        )
    if covariance.allows_dependence:
        reading = f"Robust errors here are {covariance_name(covariance)}. {reading}"
    return reading


def _other_checks(analysis: Analysis, rows: PlotRows) -> Iterator[Element]:
    yield from _tests(analysis.findings, OTHER_CHECKS)
    yield "A test can flag a departure too small to matter. The verdict names those that do."
    yield (
        plots.against_fitted(rows) + plots.qq(rows) + plots.leverage(rows) + plots.partial(rows)[:3]
    )
    if len(analysis.vif) > 1:
        yield Heading("Collinearity")
        yield (
            "How many times the other terms inflate each one's variance. Past about 10 for each "
            "df, the data can hardly tell it from them."
        )
        yield Table(analysis.vif.sort_values("gvif", ascending=False))


def _tests(findings: Findings, names: Sequence[str]) -> Iterator[Element]:
    table = named_tests(findings).loc[list(names)].rename(index=_TEST_NAMES)
    if len(ran := table.dropna(subset="statistic")):
        yield Table(ran[["statistic", "df", "p_value", "flagged"]], headings(), {"statistic": 6})
    skipped = table.drop(index=ran.index)["note"]
    yield " ".join(f"{name} was {note}." for name, note in skipped.items())


def _together(together: Together) -> Iterator[Element]:
    yield "The covariance of the residuals:"
    yield Table(together.resid_cov, has_users_names=True)
    if isinstance(together.manova, str):
        yield together.manova
    else:
        yield "Each term, tested on all responses together (MANOVA):"
        shown = together.manova[["pillai", "statistic", "df", "df_denom", "p_value"]]
        yield Table(shown, headings() | {"statistic": "F"})
