"""The commands that fit a model and print its answer to one question."""

import csv
import json
from contextlib import suppress
from typing import Annotated, cast

import pandas as pd
from typer import Option

from probreg import api
from probreg.cli.commands import Scale
from probreg.cli.options import (
    FileArgument,
    FormulaArgument,
    Given,
    arguments_of,
    command_with,
    fitted,
    modelling_options,
    reading_options,
)
from probreg.cli.output import plain, printing, say
from probreg.data.files import read
from probreg.data.labels import plain_level
from probreg.errors import ProbregError, check_choice
from probreg.report.formats.document import Document, Table
from probreg.report.words.evaluation import evaluation_document
from probreg.results.fit.fit import Fit
from probreg.results.multi import MultiFit
from probreg.spec import ScaleKind

Of = Annotated[str, Option(help="A factor; or a number, with its values in --at.")]
By = Annotated[str | None, Option(help="A column within whose levels to average.")]
At = Annotated[
    list[str] | None,
    Option(metavar="NAME=VALUES", help="Set a variable, as in age=30,50. Repeat it for others."),
]
Balanced = Annotated[
    bool, Option("--balanced", help="Weigh factors' levels equally; put numbers at their means.")
]
Weighted = Annotated[
    bool | None, Option(help="Average with the fit's weights. By default, only with sampling ones.")
]
Alpha = Annotated[float, Option(help="Intervals have the level 1 - alpha.")]
AsJson = Annotated[bool, Option("--json", help="Print a JSON list, with an object for each row.")]
question = command_with(model=modelling_options, reading=reading_options)


@question
def effects(
    formula: FormulaArgument,
    file: FileArgument,
    of: Annotated[list[str] | None, Option(help="A variable; by default, all. Repeat it.")] = None,
    by: By = None,
    at: At = None,
    weighted: Weighted = None,
    alpha: Alpha = 0.05,
    as_json: AsJson = False,
    *,
    model: Given,
    reading: Given,
) -> None:
    """Print each variable's average effect, through its transforms and interactions."""
    fit = _one_fit(formula, file, model, reading)
    table = fit.effects(by, alpha, of=of or None, at=_settings(fit, at), weighted=weighted)
    _show(f"Average effects: {fit.formula}", table, alpha, as_json)


@question
def means(
    formula: FormulaArgument,
    file: FileArgument,
    of: Of,
    by: By = None,
    at: At = None,
    balanced: Balanced = False,
    weighted: Weighted = None,
    scale: Scale = "model",
    alpha: Alpha = 0.05,
    as_json: AsJson = False,
    *,
    model: Given,
    reading: Given,
) -> None:
    """Print adjusted means: the average prediction at each level of a variable."""
    fit = _one_fit(formula, file, model, reading)
    table = fit.means(
        of,
        by=by,
        at=_settings(fit, at),
        balanced=balanced,
        weighted=weighted,
        alpha=alpha,
        scale=cast(ScaleKind, scale),
    )
    _show(f"Adjusted means: {fit.formula}", table, alpha, as_json)


@question
def contrasts(
    formula: FormulaArgument,
    file: FileArgument,
    of: Of,
    against: Annotated[
        str | None, Option(help="The level to compare the others with. By default, all pairs.")
    ] = None,
    adjust: Annotated[str, Option(help="simultaneous, holm or none.")] = "simultaneous",
    by: By = None,
    at: At = None,
    balanced: Balanced = False,
    weighted: Weighted = None,
    alpha: Alpha = 0.05,
    as_json: AsJson = False,
    *,
    model: Given,
    reading: Given,
) -> None:
    """Print the differences between adjusted means, allowing for their number."""
    check_choice("adjust", adjust, ("simultaneous", "holm", "none"))
    fit = _one_fit(formula, file, model, reading)
    table = fit.contrasts(
        of,
        against=None if against is None else _value(fit, of, against),
        adjust=None if adjust == "none" else adjust,
        by=by,
        at=_settings(fit, at),
        balanced=balanced,
        weighted=weighted,
        alpha=alpha,
    )
    _show(f"Contrasts (adjustment: {adjust}): {fit.formula}", table, alpha, as_json)


@question
def estimate(
    formula: FormulaArgument,
    file: FileArgument,
    of: Annotated[
        list[str], Option(help='Such as "x / z", or "mean(x=2) / mean(x=1)". Repeat it.')
    ],
    balanced: Balanced = False,
    alpha: Alpha = 0.05,
    as_json: AsJson = False,
    *,
    model: Given,
    reading: Given,
) -> None:
    """Print any function of the coefficients and adjusted means, with its interval."""
    fit = _one_fit(formula, file, model, reading)
    table = fit.estimate(of, balanced=balanced, alpha=alpha)
    _show(f"Estimates: {fit.formula}", table, alpha, as_json)


@question
def evaluate(
    formula: FormulaArgument,
    file: FileArgument,
    new: Annotated[
        str | None,
        Option(metavar="FILE", help="Held-out rows. By default, the file's own are left out."),
    ] = None,
    scale: Scale = "model",
    alpha: Alpha = 0.05,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object instead.")] = False,
    *,
    model: Given,
    reading: Given,
) -> None:
    """Print how well a model predicts rows that it has not seen."""
    result = fitted(formula, file, model, reading)
    held_out = None if new is None else read(new, **reading)
    fits = [result[name] for name in result] if isinstance(result, MultiFit) else [result]
    scores = [fit.evaluate(held_out, alpha, scale=cast(ScaleKind, scale)) for fit in fits]
    if as_json:
        text = json.dumps(plain({part.name: part.to_dict() | part.attrs for part in scores}))
    else:
        text = "\n\n".join(repr(evaluation_document(part, alpha)) for part in scores)
    with printing():
        print(text)


@question
def permutation_test(
    formula: FormulaArgument,
    file: FileArgument,
    of: Annotated[str, Option(help="The variable to reassign, among rows or any clusters.")],
    within: Annotated[
        list[str] | None, Option(help="A column of blocks within which to do so. Repeat it.")
    ] = None,
    draws: Annotated[int, Option(help="Assignments to draw, if there are more.")] = 9999,
    alpha: Alpha = 0.05,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object instead.")] = False,
    *,
    model: Given,
    reading: Given,
) -> None:
    """Test a variable by reassigning it, which holds however few units are treated."""
    fit = _one_fit(formula, file, model, reading)
    test = fit.permutation_test(of, within or None, draws, alpha, model.get("seed", 0))
    figures = {name: value for name, value in vars(test).items() if name != "swapping"}
    with printing():
        print(json.dumps(plain(figures)) if as_json else repr(test))


@question
def invert(
    formula: FormulaArgument,
    file: FileArgument,
    y: Annotated[list[float] | None, Option("--y", help="A measurement. Repeat it.")] = None,
    new: Annotated[
        str | None, Option(metavar="FILE", help="The unknowns as a table, in place of --y.")
    ] = None,
    of: Annotated[str | None, Option(help="The number to find; by default, the only one.")] = None,
    replicates: Annotated[int, Option(help="How many each measurement is the mean of.")] = 1,
    alpha: Alpha = 0.05,
    as_json: AsJson = False,
    *,
    model: Given,
    reading: Given,
) -> None:
    """Print the x of measured unknowns, from a calibration curve fitted to the file."""
    if bool(y) == bool(new):
        raise ProbregError("The unknowns come from either --y or --new. Give one of them.")
    fit = _one_fit(formula, file, model, reading)
    table = fit.invert(read(new, **reading) if new else y, of, replicates, alpha)
    _show(f"Unknowns: {fit.formula}", table, alpha, as_json)


@question
def fit_each(
    formula: FormulaArgument,
    file: FileArgument,
    by: Annotated[
        list[str] | None, Option(help="A column whose levels each get a fit. Repeat it.")
    ] = None,
    focus: Annotated[
        list[str] | None, Option(help="A variable, a term or an expression to answer. Repeat it.")
    ] = None,
    adjust: Annotated[str, Option(help="Across the fits: holm, fdr or none.")] = "none",
    alpha: Alpha = 0.05,
    as_json: AsJson = False,
    *,
    model: Given,
    reading: Given,
) -> None:
    """Fit each group and each response apart, and print their answers in one table."""
    check_choice("adjust", adjust, ("holm", "fdr", "none"))
    _check_has_errors(model)
    arguments = arguments_of(api.fit_each, "ols", model)
    fits = api.fit_each(formula, read(file, **reading), by, **arguments)
    table = fits.table(focus or None, None if adjust == "none" else adjust, alpha)
    _show(f"Separate fits: {formula}", table, alpha, as_json)


def _check_has_errors(model: Given) -> None:
    if model.get("method", "ols") != "ols":
        raise ProbregError("This needs standard errors, which only --method ols gives. Use that.")


def _one_fit(formula: str, file: str, model: Given, reading: Given) -> Fit:
    _check_has_errors(model)
    result = fitted(formula, file, model, reading)
    if not isinstance(result, Fit):
        raise ProbregError("This answers for one response. Run it for each in turn.")
    return result


def _settings(fit: Fit, at: list[str] | None) -> dict[str, object] | None:
    """Read NAME=VALUES, where the values are a line of CSV."""
    settings: dict[str, list[object]] = {}
    for setting in at or ():
        name, _, values = setting.partition("=")
        name = name.strip()
        if not (name and values):
            raise ProbregError(f"--at needs a name and values, as in age=30,50, not {setting!r}.")
        cells = (
            [values]
            if values in _levels(fit, name)
            else next(csv.reader([values], skipinitialspace=True))
        )
        settings.setdefault(name, []).extend(_value(fit, name, cell) for cell in cells)
    return {name: given if len(given) > 1 else given[0] for name, given in settings.items()} or None


def _levels(fit: Fit, name: str) -> dict[str, object]:
    variable = fit._state.row_facts.variables.get(name)
    return {str(level): level for level in variable.levels} if variable else {}


def _value(fit: Fit, name: str, text: str) -> object:
    """Take text as one of the variable's levels, or else as a number. The fit judges the rest."""
    if text in (levels := _levels(fit, name)):
        return levels[text]
    for number in int, float:
        with suppress(ValueError):
            return number(text)
    return text


def _show(title: str, table: pd.DataFrame, alpha: float, as_json: bool) -> None:
    reasons = table.attrs.get("reasons", {})
    if note := table.attrs.get("note"):
        say("note", note)
    if as_json:
        text = json.dumps(_records(table, reasons))
    else:
        gaps = [
            f"{', '.join(map(str, _parts(row)))} has no answer, as {reason}."
            for row, reason in reasons.items()
        ]
        level = f"Intervals are at {100 * (1 - alpha):g}%."
        text = repr(Document(title, [Table(table), level, *gaps]))
    with printing():
        print(text)


def _parts(row: object) -> tuple[object, ...]:
    return tuple(map(plain_level, row if isinstance(row, tuple) else (row,)))


def _records(table: pd.DataFrame, reasons: dict[object, str]) -> object:
    """Keep the labels apart, since a variable may be named like one of the columns."""
    records = []
    for row, figures in zip(table.index, table.to_dict("records"), strict=True):
        labels = dict(zip(table.index.names, _parts(row), strict=True))
        records.append({"labels": labels, **figures, "reason": reasons.get(row)})
    return plain(records)
