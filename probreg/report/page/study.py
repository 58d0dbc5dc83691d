"""The sections that a kind of study has: an ANOVA table, an equation, a series, a forest plot."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from probreg.data.calendar import DatePart
from probreg.errors import counted
from probreg.inference.studies.calibration import Equation, Summand
from probreg.inference.studies.experiment import Anova
from probreg.inference.studies.meta_analysis import Studies
from probreg.inference.studies.series import Season, Series
from probreg.inference.studies.study import Study
from probreg.report.formats.document import Code, Table
from probreg.report.formats.numbers import digits_for, p_text, significant, superscript
from probreg.report.page.elements import Beside, Element, Section
from probreg.report.page.measure import Measure, estimated_rows
from probreg.report.plots.over_time import course_panel
from probreg.report.plots.panels import Forest, Layer, Line, Panel
from probreg.report.records import FitRecord
from probreg.report.summaries.fit import headings
from probreg.report.words.wording import Wording, joined

MOST_STUDIES = 60
_ANOVA_HEADINGS = {
    "sum_sq": "SS",
    "mean_sq": "MS",
    "statistic": "F",
    "df_denom": "error df",
}


def study_sections(
    study: Study, fit: FitRecord, measure: Measure, is_bent: bool
) -> Iterator[Section]:
    """Take whether the checks found a bend that the model lacks."""
    wording = measure.wording
    if study.studies:
        yield Section("The studies", [_forest(study.studies, fit, wording)])
    if study.anova:
        yield Section("Analysis of variance", list(_anova(study.anova, wording)))
    if study.equation:
        misfit = "The data bend away from this equation, so it is off over part of that range."
        yield Section("The equation", [*_equation(study.equation, fit, wording), misfit * is_bent])
    if study.series or study.seasons:
        panels = [_series_panel(study.series, measure)] if study.series else []
        panels += [_season_panel(season, measure) for season in study.seasons]
        sentences = " ".join(_season_sentence(season, measure) for season in study.seasons)
        yield Section("The series" if study.series else "The season", [sentences, panels])


def _anova(anova: Anova, wording: Wording) -> Iterator[Element]:
    table = anova.table.rename(index=wording.term)
    p_values = table.get("robust_p_value", table["p_value"])
    if p_values.notna().all():
        clear = list(table.index[p_values < 0.05])
        verdict = (
            f"Clear at the 5% level: {joined(clear)}."
            if clear
            else "No term is clear at the 5% level."
        )
        yield verdict
    if anova.residual:
        sum_sq, df = anova.residual
        residual = {"sum_sq": sum_sq, "df": df, "mean_sq": sum_sq / df}
        table = pd.concat([table, pd.DataFrame(residual, pd.Index(["Residual"], name="term"))])
    yield Table(table, headings() | _ANOVA_HEADINGS)
    notes = ["Each term is tested after all the others that do not contain it (type II)."]
    if anova.residual:
        notes.append("SS is its sum of squares, and MS its mean square.")
    if "robust_p_value" in table:
        notes.append(
            "F and p assume that all rows scatter equally. The robust p does not, and is the one "
            "that this report goes by."
        )
    reasons = anova.table.attrs["reasons"].items()
    notes += [f"{wording.term(term)} has no test, as {reason}." for term, reason in reasons]
    yield " ".join(notes)


def _equation(equation: Equation, fit: FitRecord, wording: Wording) -> Iterator[Element]:
    variable = equation.variable
    name = wording.name(variable.name)
    # Rounding should be lost in the scatter, even where large summands cancel.
    largest = max(summand.size for summand in equation.summands)
    tolerance = np.fmax(fit.unweighted.rmse / 10, 1e-12 * largest)
    terms = " ".join(_summand(summand, name, tolerance, wording) for summand in equation.summands)
    terms = terms.removeprefix("+ ") if terms.startswith("+") else "−" + terms.removeprefix("− ")
    yield Code(f"{wording.response} = {terms}")
    assert variable.moments is not None
    ends = (variable.moments.low, variable.moments.high)
    low, high = (wording.value(float(end), variable.name) for end in ends)
    yield f"It was fitted for {name} from {low} to {high}, and may not hold beyond that."


def _summand(summand: Summand, name: str, tolerance: float, wording: Wording) -> str:
    coefficient, column, size = summand
    number = significant(abs(coefficient), digits_for(size, tolerance))
    signed = f"{'−' if coefficient < 0 else '+'} {number}"
    if column == 0:
        return signed
    words = wording.mention(column) if isinstance(column, str) else name
    power = superscript(column) if isinstance(column, int) and column > 1 else ""
    needs_brackets = re.search(r" [+−] |, ", words) or (power and " " in words)
    return f"{signed} × ({words}){power}" if needs_brackets else f"{signed} × {words}{power}"


def _series_panel(series: Series, measure: Measure) -> Panel:
    wording, scale = measure.wording, measure.scale
    to_units = scale.inverse if scale else np.asarray
    layers: list[Layer] = [
        Line(series.times, to_units(series.observed), "data", "observed"),
        Line(series.times, to_units(series.fitted), "fit", "fitted"),
    ]
    drawn = len(series.times)
    return Panel(
        f"{wording.plain_response} over time",
        wording.with_units(series.time),
        wording.with_units(scale.name if scale else wording.recipe.response),
        layers,
        "The dots are the data. The orange line is what the model gives for each time.",
        f"A sample of {drawn:,} of the {series.rows:,} rows." if drawn < series.rows else "",
        dates=series.are_dates,
    )


def _season_name(season: Season, wording: Wording) -> str:
    name = season.course.time.name
    part = DatePart.named(name)
    return part.field if part and name not in wording.labels else wording.name(name)


def _season_panel(season: Season, measure: Measure) -> Panel:
    name = _season_name(season, measure.wording)
    title = f"Each {name} against their average"
    table = measure.converted(season.table)
    return course_panel(season.course, table, [""], title, name, measure.axis)


def _season_sentence(season: Season, measure: Measure) -> str:
    course, wording = season.course, measure.wording
    name = _season_name(season, wording)
    differences = estimated_rows(measure.converted(season.table))
    lowest, highest = (
        f"where the {name} is {wording.value(course.timeline.levels[place], course.time.name)} "
        f"({measure.change(differences[place])})"
        for place in np.argsort(season.table["estimate"].to_numpy())[[0, -1]]
    )
    return (
        f"Against the average {name}, the model has {measure.subject} at its highest {highest}, "
        f"and at its lowest {lowest}."
    )


def _forest(studies: Studies, fit: FitRecord, wording: Wording) -> Beside:
    table, note = studies.table, ""
    if studies.rows > MOST_STUDIES:
        ranks = np.linspace(0, len(table) - 1, MOST_STUDIES).round().astype(int)
        table = table.sort_values("estimate").iloc[ranks]
        note = f"{MOST_STUDIES} of {studies.rows:,}, evenly spaced in rank."
    pooled = studies.pooled.rename(index={"Intercept": "Pooled"})
    reading = (
        "Each square is one estimate, larger if more precise, and its bar the 95% interval. "
        "The grey line, if in view, is zero."
    )
    if len(pooled):
        reading += " The diamond is the pooled estimate, as wide as its interval."
    response = wording.with_units(wording.recipe.response)
    panel = Panel("Forest plot", response, "", [Forest(table, pooled)], reading, note)
    return Beside(list(_heterogeneity(studies, fit)), panel)


def _heterogeneity(studies: Studies, fit: FitRecord) -> Iterator[Element]:
    if not (found := fit.heterogeneity):
        return
    verdict = "clearly differ" if found.p_value < 0.05 else "do not clearly differ"
    causes = "their own errors" if len(studies.pooled) else "their own errors and the model's terms"
    yield (
        f"The {counted(studies.rows, 'estimate')} {verdict} by more than {causes} explain "
        f"(Cochran's Q, {p_text(found.p_value)})."
    )
    yield (
        f"Real differences between the studies make up an estimated {found.i_squared:.0%} of "
        f"{'their variation' if len(studies.pooled) else 'the variation that the terms leave'} "
        f"(I²), with a standard deviation of {significant(np.sqrt(found.tau_squared), 3)} (τ)."
    )
