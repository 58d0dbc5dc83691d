"""The command line. Bad input gives a message on standard error and exit status 2."""

import json
import re
import sys
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from inspect import signature
from pathlib import Path
from typing import Annotated, Any, TextIO, cast

import pandas as pd
import typer
from typer import Argument, Option
from typer.models import OptionInfo

from probreg import api
from probreg._version import __version__
from probreg.data.files import read
from probreg.data.writing import cannot_write, check_not_an_input, replacing
from probreg.errors import ProbregError, check_choice
from probreg.report.document import printable
from probreg.results.descent import DescentFit
from probreg.results.fit import Fit
from probreg.results.multi import MultiFit
from probreg.results.penalised import PenalisedFit
from probreg.spec import IntervalKind

app = typer.Typer(
    help="Linear regression from a formula and a file: fit, diagnose, report and predict.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
FormulaArgument = Annotated[
    str,
    Argument(
        help='Such as "y ~ log(x) + g", "y ~ x | firm" or "y ~ x + (1 | g)". Put it in quotes.'
    ),
]
FileArgument = Annotated[
    str, Argument(help="A CSV, Parquet, Excel or Stata file, a folder, or a quoted glob.")
]
DiagnoseFlag = Annotated[bool, Option("--diagnose", help="Print all the checks too.")]
Given = dict[str, Any]  # the options of one group that the user typed
Command = Callable[..., None]
AnyFit = Fit | MultiFit | PenalisedFit


def _panel(title: str) -> Callable[..., OptionInfo]:
    return lambda text, *names: Option(*names, help=text, rich_help_panel=title)


_model = _panel("Model")
_shrink = _panel("Penalised fits")
_file = _panel("Reading the file")


def _modelling(
    weights: Annotated[
        str | None, _model('A column, or an expression such as "1 / sd**2".')
    ] = None,
    weight_type: Annotated[str | None, _model("relative, known or frequency.")] = None,
    variance: Annotated[
        str | None, _model('Estimate the weights: auto, mean or "~ log(x)".')
    ] = None,
    cov_type: Annotated[
        str | None,
        _model(
            "classical, HC0 to HC4, HAC, cluster or robust (default with --cluster, --variance)."
        ),
    ] = None,
    cluster: Annotated[
        list[str] | None, _model("A column that groups the rows. Give it twice for two.")
    ] = None,
    lags: Annotated[
        int | None,
        _model("For plain Newey-West under --cov-type HAC. By default, prewhitened and chosen."),
    ] = None,
    reml: Annotated[
        bool | None, _model("Fit --variance and random effects by REML (the default), or by ML.")
    ] = None,
    solver: Annotated[str | None, _model("auto, qr, svd or normal.")] = None,
    subset: Annotated[str | None, _model('Keep the rows that meet it, as in "age >= 18".')] = None,
    time: Annotated[str | None, _model("The column of numbers or dates that orders rows.")] = None,
    panel: Annotated[str | None, _model("The column of units within which time runs.")] = None,
    missing: Annotated[str | None, _model("drop or raise.")] = None,
    method: Annotated[str | None, _shrink("ols, ridge, lasso or elastic-net.")] = None,
    penalty: Annotated[str | None, _shrink("A number, cv or 1se.")] = None,
    l1_ratio: Annotated[
        float | None, _shrink("For elastic-net: from 0 (ridge) to 1 (lasso).")
    ] = None,
    folds: Annotated[int | None, _shrink("Of the cross-validation.")] = None,
    seed: Annotated[int | None, _model("For the folds, or a report's sampler.")] = None,
) -> None: ...


def _reading(
    sep: Annotated[str | None, _file("The character between cells.")] = None,
    decimal: Annotated[str | None, _file('The decimal mark: "." or ",".')] = None,
    thousands: Annotated[str | None, _file("The mark between thousands.")] = None,
    encoding: Annotated[str | None, _file("Such as cp1252. By default UTF-8.")] = None,
    sheet: Annotated[str | None, _file("The name of a workbook's sheet.")] = None,
    dayfirst: Annotated[bool | None, _file("Whether 01/02/2024 is 1 February.")] = None,
    header: Annotated[int | None, _file("The line of the column names, from 1.")] = None,
    start: Annotated[int | None, _file("The first line of data.")] = None,
    names: Annotated[
        list[str] | None, _file("A column's name, for a file with none. Repeat it.")
    ] = None,
    na: Annotated[list[str] | None, _file("A further mark of a missing value. Repeat it.")] = None,
    skip_footer: Annotated[int | None, _file("Rows to leave out at the end.")] = None,
    keep_totals: Annotated[
        bool | None, _file("Keep the rows that look like totals.", "--keep-totals")
    ] = None,
    skip_totals: Annotated[
        bool | None, _file("Leave out the rows that look like totals.", "--skip-totals")
    ] = None,
    pad: Annotated[
        bool | None, _file("Treat a short row's absent cells as missing.", "--pad")
    ] = None,
) -> None: ...


def _command(**groups: Callable[..., None]) -> Callable[[Command], Command]:
    """Register a command with shared groups of options. It gets those given as a dict each."""

    def register(function: Command) -> Command:
        shared = {group: signature(options).parameters for group, options in groups.items()}

        @wraps(function)
        def command(**given: object) -> None:
            found = {
                group: {n: v for n in names if (v := given.pop(n)) not in (None, [])}
                for group, names in shared.items()
            }
            function(**given, **found)

        own = [p for p in signature(function).parameters.values() if p.name not in groups]
        every = [*own, *(p for parameters in shared.values() for p in parameters.values())]
        command.__signature__ = signature(function).replace(parameters=every)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in every}
        return app.command()(command)

    return register


def _show_version(asked: bool) -> None:
    if asked:
        print(f"probreg {__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None: ...


@_command(model=_modelling, reading=_reading)
def fit(
    formula: FormulaArgument,
    file: FileArgument,
    save: Annotated[
        Path | None, Option(metavar="MODEL", help="Save the model, for predict.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object instead.")] = False,
    diagnose: DiagnoseFlag = False,
    *,
    model: Given,
    reading: Given,
) -> None:
    """Fit a model and print its summary."""
    _check_output(save, ".json", read(file).paths)
    result = _fitted(formula, file, model, reading)
    if diagnose and as_json:
        raise ProbregError("--diagnose prints text, so it cannot go with --json. Drop one.")
    text = json.dumps(_record(result)) if as_json else _text(result, diagnose)
    if save:
        result.save(save)
    with _printing():
        print(text)


@_command(model=_modelling, reading=_reading)
def report(
    formula: FormulaArgument,
    file: FileArgument,
    output: Annotated[Path, Option("--output", "-o", help="The HTML file to write.")],
    bayes: Annotated[bool, Option(help="Sample the posterior too.")] = True,
    title: Annotated[str | None, Option(help="The report's heading.")] = None,
    diagnose: DiagnoseFlag = False,
    *,
    model: Given,
    reading: Given,
) -> None:
    """Fit a model and write a report, as one HTML file that works offline."""
    _check_output(output, ".html", read(file).paths)
    result = _fitted(formula, file, model, reading)
    text = _text(result, diagnose)
    if isinstance(result, PenalisedFit):
        result.report(output, title=title)
    else:
        result.report(output, bayes=bayes, title=title, seed=model.get("seed", 0))
    with _printing():
        print(f"{text}\n\nWrote {printable(output)}")


@_command(reading=_reading)
def predict(
    model: Annotated[Path, Argument(help="A model saved by fit --save.")],
    file: FileArgument,
    interval: Annotated[str | None, Option(help="mean or observation.")] = None,
    alpha: Annotated[float, Option(help="Intervals have the level 1 - alpha.")] = 0.05,
    weights: Annotated[
        str | None, Option(help="The new rows' weights: a column or an expression.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The CSV file to write. By default, print.")
    ] = None,
    *,
    reading: Given,
) -> None:
    """Predict from a saved model, as CSV with one row for each row of the file."""
    _check_output(output, ".csv", [model, *read(file).paths])
    result = api.load(model)
    new = read(file, **reading)
    if isinstance(result, PenalisedFit | DescentFit):
        if interval or weights:
            raise ProbregError(
                "This kind of model has no intervals. Drop --interval and --weights."
            )
        predicted = result.predict(new)
    else:
        predicted = result.predict(new, cast(IntervalKind, interval), alpha, weights)
    if note := predicted.attrs.get("note"):
        _say("note", note)
    if output is None:
        with _printing():
            _write_csv(predicted, sys.stdout)
    else:
        with replacing(output) as target:
            _write_csv(predicted, target)


def _fitted(formula: str, file: str, model: Given, reading: Given) -> AnyFit:
    options = dict(model)
    method = options.pop("method", "ols").replace("_", "-")
    functions: dict[str, Callable[..., AnyFit]] = {
        "ols": api.fit,
        "ridge": api.ridge,
        "lasso": api.lasso,
        "elastic-net": api.elastic_net,
    }
    check_choice("--method", method, functions)
    if method == "ols":
        options.pop("seed", None)
    for name in options.keys() - signature(functions[method]).parameters.keys():
        raise ProbregError(
            f"--{name.replace('_', '-')} does not apply to --method {method}. Change one of them."
        )
    if len(options.get("cluster", ())) == 1:
        [cluster] = options["cluster"]
        options["cluster"] = cluster.split(",") if re.fullmatch(r"\w+,\w+", cluster) else cluster
    with suppress(KeyError, ValueError):
        options["penalty"] = float(options["penalty"])
    return functions[method](formula, read(file, **reading) if reading else file, **options)


def _check_output(output: Path | None, form: str, inputs: Collection[Path]) -> None:
    if output and output.suffix.lower() in {".csv", ".html", ".parquet", ".pdf", ".xlsx"} - {form}:
        raise ProbregError(f"{str(output)!r} would not hold what its name says. End it in {form}.")
    if output:
        check_not_an_input(output, inputs)


def _text(result: AnyFit, diagnose: bool) -> str:
    if not diagnose:
        return repr(result)
    if isinstance(result, PenalisedFit):
        raise ProbregError("--diagnose checks least-squares fits. Drop it, or drop --method.")
    fits = [result[name] for name in result] if isinstance(result, MultiFit) else [result]
    return "\n\n".join([repr(result), *(repr(one.diagnose()) for one in fits)])


def _record(result: AnyFit) -> object:
    """Give a result's main figures, with null for what JSON cannot hold."""
    names = (
        "formula nobs params bse pvalues cov_type df_resid rsquared rsquared_adj sigma fvalue "
        "f_pvalue llf aic bic aliased dropped penalty effective_df selected rsquared_within "
        "rsquared_conditional"
    )
    figures = {}
    for name in names.split():
        with suppress(AttributeError, ProbregError):  # this kind of model has none
            figures[name] = getattr(result, name)
    if isinstance(result, Fit):
        figures |= _group_figures(result)
    figures.setdefault("bse", result.params * float("nan"))
    plain = {
        name: value.to_dict() if hasattr(value, "to_dict") else value
        for name, value in figures.items()
    }
    return json.loads(json.dumps(plain), parse_constant=lambda _: None)


def _group_figures(result: Fit) -> dict[str, object]:
    recipe = result._estimate.recipe
    figures: dict[str, object] = {}
    if recipe.groupings:
        figures["levels"] = {own.name: len(own.levels) for own in recipe.groupings}
    if recipe.is_mixed:
        names = [own.name for own in recipe.groupings]
        figures["group_cov"] = {name: result.group_cov(name).to_dict() for name in names}
    with suppress(ProbregError):
        figures["heterogeneity"] = result.heterogeneity._asdict()
    return figures


def _write_csv(predicted: pd.Series | pd.DataFrame, target: TextIO) -> None:
    from pyarrow import csv, table

    frame = predicted.to_frame("mean") if isinstance(predicted, pd.Series) else predicted
    names = [printable("_".join(name) if isinstance(name, tuple) else name) for name in frame]
    # A spreadsheet would run a heading that starts like a formula.
    names = ["'" + name if name.lstrip()[:1] in tuple("=+-@") else name for name in names]
    csv.write_csv(table([column.to_numpy() for _, column in frame.items()], names), target.buffer)


@contextmanager
def _printing() -> Iterator[None]:
    """Explain a failure of standard output, as on a full disk. Typer sees to a closed pipe."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        with suppress(OSError):
            sys.stdout.close()  # or Python would try to flush it again, at exit
        raise cannot_write("the output", error) from None


def _say(kind: str, message: object) -> None:
    print(f"{kind}: " + "\n".join(map(printable, str(message).split("\n"))), file=sys.stderr)


def main() -> None:
    """Run the program."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _say("warning", message)
        try:
            app(prog_name="probreg", windows_expand_args=False)  # or "~ x" would become a path
        except ProbregError as error:
            _say("error", error)
            sys.exit(2)
