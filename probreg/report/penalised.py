"""The summary, plots and report of a ridge, lasso or elastic-net fit."""

from itertools import compress

import numpy as np
import pandas as pd

from probreg.design.mask import shown_name
from probreg.estimators.penalised.fitting import Penalised
from probreg.report.formats.document import Document, Facts, Table
from probreg.report.formats.numbers import significant
from probreg.report.page.elements import Bullets, Page, Section
from probreg.report.page.reproduction import call, reproduction
from probreg.report.plots.panels import Band, Layer, Line, Panel
from probreg.report.summaries.fit import data_facts, named, shortened
from probreg.spec import PenaltySpec, Spec

NO_TESTS = (
    "Shrunken coefficients are biased by design, so they have no standard errors or p-values."
)
NAMED_LINES = 6
MOST_LINES = 100
MOST_ROWS = 30  # of a table that shows the zeros too


def slopes(fit: Penalised) -> pd.DataFrame:
    params = pd.Series(fit.params, fit.recipe.design.names).iloc[-len(fit.sds) :]
    return pd.DataFrame({"estimate": params, "per sd": params * fit.sds})


def selected(fit: Penalised) -> list[str]:
    return list(slopes(fit).query("estimate != 0").index)


def edge_notes(fit: Penalised) -> list[str]:
    if fit.validation and fit.penalty == fit.penalties[0]:
        return [
            "Cross-validation chose the largest penalty, at the edge of the grid: these terms do "
            "not help to predict the response."
        ]
    if fit.validation and fit.penalty == fit.penalties[-1]:
        return [
            "Cross-validation chose the smallest penalty, at the edge of the grid: shrinking does "
            "not help here, so least squares will do."
        ]
    return []


def penalised_document(fit: Penalised, spec: Spec, penalty: PenaltySpec) -> Document:
    return Document(
        _title(fit, penalty), [_facts(fit, spec, penalty), _table(fit), *edge_notes(fit), NO_TESTS]
    )


def penalised_page(fit: Penalised, spec: Spec, penalty: PenaltySpec, title: str | None) -> Page:
    response = fit.recipe.response
    per_sd = slopes(fit)["per sd"]
    findings = [
        f"The model accounts for {fit.rsquared:.1%} of the variation in {response}, with "
        f"{fit.effective_df:.1f} effective parameters."
    ]
    for name in per_sd[per_sd != 0].abs().nlargest(4).index:
        direction = "higher" if per_sd[name] > 0 else "lower"
        findings.append(
            f"One sd more of {name} goes with {response} {direction} by {abs(per_sd[name]):.3g}."
        )
    caveat = "These are associations in this data, and need not be causes."
    sections = [
        Section(
            "Verdict", [Bullets(findings), *edge_notes(fit), NO_TESTS, caveat], is_opening=True
        ),
        Section("Data and model", [_facts(fit, spec, penalty)]),
        Section("Coefficients", [_table(fit)]),
        Section("The penalty", [list(penalised_panels(fit).values())]),
        reproduction(call(spec, penalty), {"title": title}),
    ]
    return Page(title or f"Penalised regression of {response}", _title(fit, penalty), sections)


def penalised_panels(fit: Penalised) -> dict[str, Panel]:
    marks = {"chosen": fit.penalty} if fit.penalty else {}
    sizes = slopes(fit)["per sd"].abs()
    path_per_sd = fit.path[:, -len(fit.sds) :] * fit.sds
    order = np.argsort(-sizes.to_numpy(), kind="stable")[:MOST_LINES]
    lines: list[Layer] = [
        Line(fit.penalties, path_per_sd[:, j], "series", sizes.index[j])
        for j in order[:NAMED_LINES]
    ]
    lines += [Line(fit.penalties, path_per_sd[:, j], "faint") for j in order[NAMED_LINES:]]
    reading = (
        "Each line is a slope, for one sd of its column. The penalty grows to the right, and "
        "shrinks them to zero."
    )
    panels = {
        "path": Panel(
            "Coefficient path",
            "penalty",
            "slope per sd",
            lines,
            reading,
            level=0,
            marks=marks,
            log_x=True,
        )
    }
    if fit.validation:
        mse = fit.validation.mse
        margin = fit.validation.std_error
        panels["cv"] = Panel(
            "Cross-validation",
            "penalty",
            "mean squared error",
            [
                Band(fit.penalties, mse - margin, mse + margin, "± standard error"),
                Line(fit.penalties, mse, "series"),
            ],
            "The error on rows that were held out. Where the curve is flat, the choice matters "
            "little.",
            marks=marks,
            log_x=True,
            log_y=bool(mse.max() > 20 * mse.min() > 0),
        )
    return panels


def _title(fit: Penalised, penalty: PenaltySpec) -> str:
    return f"{penalty.function.replace('_', ' ').capitalize()}: {shortened(fit.recipe.formula)}"


def _facts(fit: Penalised, spec: Spec, penalty: PenaltySpec) -> Facts:
    facts = data_facts(fit.recipe, fit.row_counts)
    quality = f"R2 {fit.rsquared:.4f}, effective df {fit.effective_df:.1f}"
    rule = "as given"
    if validation := fit.validation:
        rule = f"by {validation.folds}-fold cross-validation"
        if penalty.penalty == "1se":
            rule = f"the largest within one standard error of the best, in {validation.folds} folds"
        mse = validation.mse[np.argmax(fit.penalties == fit.penalty)]
        quality += f", cross-validated RMSE {significant(np.sqrt(mse))}"
    facts["Penalty"] = f"{significant(fit.penalty)}, {rule}; l1_ratio {penalty.l1_ratio:g}"
    if validation and (folds := _folds(fit, spec)):
        facts["Folds"] = folds
    facts["Fit"] = quality
    if penalty.l1_ratio:
        names = selected(fit)
        facts["Selected"] = f"{len(names):,} of {len(fit.sds):,}: {named(names) or 'none'}"
    return facts


def _folds(fit: Penalised, spec: Spec) -> str:
    cluster = spec.cluster[0] if isinstance(spec.cluster, list) else spec.cluster
    if cluster is not None:
        return f"whole clusters of {cluster}" if isinstance(cluster, str) else "whole clusters"
    if timing := fit.recipe.timing:
        return f"unbroken stretches of {shown_name(timing.time.name)}"
    return ""


def _table(fit: Penalised) -> Table:
    design = fit.recipe.design
    frame = slopes(fit).reindex(design.names).assign(estimate=fit.params).rename_axis("term")
    shown = (fit.params != 0) | (len(frame) <= MOST_ROWS)
    return Table(frame[shown], labels=list(compress(design.labels, shown)))
