"""The commands that fit, report, predict and forecast."""

import json
import sys
from pathlib import Path
from typing import Annotated, cast

import pandas as pd
import pyarrow as pa
from typer import Argument, Option

from probreg import api
from probreg.cli.options import (
    DiagnoseFlag,
    FileArgument,
    FormulaArgument,
    Given,
    command_with,
    fitted,
    modelling_options,
    reading_options,
)
from probreg.cli.output import check_output, printing, record, say, summary, write_csv
from probreg.data.files import read
from probreg.data.writing import replacing
from probreg.errors import ProbregError
from probreg.report.formats.document import printable
from probreg.results.descent import DescentFit
from probreg.results.fit.fit import Fit
from probreg.results.penalised import PenalisedFit
from probreg.results.posterior import Posterior
from probreg.spec import IntervalKind, ScaleKind, ShapeKind

Alpha = Annotated[float, Option(help="Intervals have the level 1 - alpha.")]
Scale = Annotated[str, Option(help="model, or original for a response in logs or square roots.")]
IdColumns = Annotated[
    list[str] | None,
    Option("--id", metavar="COLUMN", help="A column to copy to the output. Repeat it."),
]
CsvOutput = Annotated[
    Path | None, Option("--output", "-o", help="The CSV file to write. By default, print.")
]


@command_with(model=modelling_options, reading=reading_options)
def fit(
    formula: FormulaArgument,
    file: FileArgument,
    save: Annotated[
        Path | None, Option(metavar="MODEL", help="Save the model, for predict and forecast.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object instead.")] = False,
    diagnose: DiagnoseFlag = False,
    *,
    model: Given,
    reading: Given,
) -> None:
    """Fit a model and print its summary."""
    check_output(save, ".json", read(file).paths)
    result = fitted(formula, file, model, reading)
    if diagnose and as_json:
        raise ProbregError("--diagnose prints text, so it cannot go with --json. Drop one.")
    text = json.dumps(record(result)) if as_json else summary(result, diagnose)
    if save:
        result.save(save)
    with printing():
        print(text)


@command_with(model=modelling_options, reading=reading_options)
def report(
    formula: FormulaArgument,
    file: FileArgument,
    output: Annotated[Path, Option("--output", "-o", help="The HTML file to write.")],
    focus: Annotated[
        list[str] | None, Option(help="A variable, a term or an expression to answer. Repeat it.")
    ] = None,
    label: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=WORDS", help='Words for a column: "age=Age (years)". Repeat it.'),
    ] = None,
    bayes: Annotated[bool, Option(help="Sample the posterior too.")] = True,
    title: Annotated[str | None, Option(help="The report's heading.")] = None,
    diagnose: DiagnoseFlag = False,
    *,
    model: Given,
    reading: Given,
) -> None:
    """Fit a model and write a report, as one HTML file that works offline."""
    check_output(output, ".html", read(file).paths)
    labels = dict(map(_label, label or ()))
    result = fitted(formula, file, model, reading)
    text = summary(result, diagnose)
    if isinstance(result, PenalisedFit):
        if focus or labels:
            raise ProbregError(
                "--focus and --label belong to a least-squares report. Drop them, or --method."
            )
        result.report(output, title=title)
    else:
        seed = model.get("seed", 0)
        result.report(
            output, focus=focus or None, labels=labels, bayes=bayes, title=title, seed=seed
        )
    with printing():
        print(f"{text}\n\nWrote {printable(output)}")


def _label(setting: str) -> tuple[str, str]:
    column, _, words = (part.strip() for part in setting.partition("="))
    if not (column and words):
        raise ProbregError(
            f'--label needs a column and its words, as in "age=Age (years)", not {setting!r}.'
        )
    return column, words


@command_with(reading=reading_options)
def predict(
    model: Annotated[Path, Argument(help="A model saved by fit --save.")],
    file: FileArgument,
    interval: Annotated[str | None, Option(help="mean or observation.")] = None,
    alpha: Alpha = 0.05,
    weights: Annotated[
        str | None, Option(help="The new rows' weights: a column or an expression.")
    ] = None,
    scale: Scale = "model",
    shape: Annotated[
        str | None, Option(help="Of an observation's interval: normal or empirical.")
    ] = None,
    id_columns: IdColumns = None,
    output: CsvOutput = None,
    *,
    reading: Given,
) -> None:
    """Predict from a saved model, as CSV with one row for each row of the file."""
    check_output(output, ".csv", [model, *read(file).paths])
    result = api.load(model)
    new = read(file, **reading)
    ids = new.spellings(id_columns) if id_columns else None
    if isinstance(result, PenalisedFit | DescentFit):
        if interval or shape:
            given = "--interval" if interval else "--shape"
            raise ProbregError(f"This kind of model has no intervals. Drop {given}.")
        predicted = result.predict(new, weights=weights, scale=cast(ScaleKind, scale))
    elif isinstance(result, Posterior):
        if shape:
            raise ProbregError("A posterior's intervals follow its likelihood. Drop --shape.")
        predicted = result.predict(
            new, cast(IntervalKind, interval), alpha, weights, scale=cast(ScaleKind, scale)
        )
    else:
        predicted = result.predict(
            new,
            cast(IntervalKind, interval),
            alpha,
            weights,
            scale=cast(ScaleKind, scale),
            shape=cast(ShapeKind, shape),
        )
    _write(predicted, ids, output)


@command_with(reading=reading_options)
def forecast(
    model: Annotated[Path, Argument(help="A model saved by fit --time T --save.")],
    file: FileArgument,
    alpha: Alpha = 0.05,
    scale: Scale = "model",
    id_columns: IdColumns = None,
    output: CsvOutput = None,
    *,
    reading: Given,
) -> None:
    """Forecast later times from a saved model, as CSV with one row for each row of the file."""
    check_output(output, ".csv", [model, *read(file).paths])
    result = api.load(model)
    if not isinstance(result, Fit):
        raise ProbregError(
            "Only a fit of one response can forecast, and this is another kind of model. Use "
            "probreg predict."
        )
    new = read(file, **reading)
    ids = new.spellings(id_columns) if id_columns else None
    _write(result.forecast(new, alpha, scale=cast(ScaleKind, scale)), ids, output)


def _write(predicted: pd.Series | pd.DataFrame, ids: pa.Table | None, output: Path | None) -> None:
    if note := predicted.attrs.get("note"):
        say("note", note)
    if output is None:
        with printing():
            write_csv(predicted, ids, sys.stdout)
    else:
        with replacing(output) as target:
            write_csv(predicted, ids, target)
