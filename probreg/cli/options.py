"""The program, the options that its commands share, and the fit that those describe."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from inspect import signature
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.models import OptionInfo

from probreg import api
from probreg._version import __version__
from probreg.data.files import read
from probreg.errors import ProbregError, check_choice
from probreg.results.fit.fit import Fit
from probreg.results.multi import MultiFit
from probreg.results.penalised import PenalisedFit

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
    str, Argument(help="A CSV, Parquet, Excel, Stata, SPSS or SAS file, folder or quoted glob.")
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


def modelling_options(
    weights: Annotated[
        str | None, _model('A column, or an expression such as "1 / sd**2".')
    ] = None,
    weight_type: Annotated[str | None, _model("relative, known, frequency or sampling.")] = None,
    variance: Annotated[
        str | None, _model('Estimate the weights: auto, mean or "~ log(x)".')
    ] = None,
    correlation: Annotated[
        str | None, _model("Of the errors along --time, within --panel: ar1 or unstructured.")
    ] = None,
    resistant: Annotated[
        bool | None, _model("Follow the majority of the rows, whatever outliers do.", "--resistant")
    ] = None,
    cov_type: Annotated[
        str | None,
        _model(
            "classical, HC0 to HC4, HAC, cluster, robust (default with --cluster, --variance) or "
            "kenward-roger (default with --correlation)."
        ),
    ] = None,
    cluster: Annotated[
        list[str] | None, _model("A column, or a:b, that groups the rows. Give it twice for two.")
    ] = None,
    strata: Annotated[str | None, _model("The column of a survey's strata.")] = None,
    lags: Annotated[
        int | None,
        _model("For plain Newey-West under --cov-type HAC. By default, prewhitened and chosen."),
    ] = None,
    reml: Annotated[
        bool | None, _model("Fit variances and correlations by REML (the default), or by ML.")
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
    seed: Annotated[
        int | None, _model("For the folds, permutations or a report's sampler.")
    ] = None,
) -> None: ...


def reading_options(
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


def command_with(**groups: Callable[..., None]) -> Callable[[Command], Command]:
    """Register a command with shared groups of options. It gets those given as a dict each."""

    def register(function: Command) -> Command:
        shared = {group: signature(options).parameters for group, options in groups.items()}

        @wraps(function)
        def command(**arguments: object) -> None:
            for group, names in shared.items():
                values = {name: arguments.pop(name) for name in names}
                arguments[group] = {
                    name: values[name] for name in names if values[name] not in (None, [])
                }
            function(**arguments)

        declared = signature(function).parameters
        parameters = [declared[name] for name in declared if name not in groups]
        parameters += [option for group in shared.values() for option in group.values()]
        command.__signature__ = signature(function).replace(parameters=parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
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


def fitted(formula: str, file: str, model: Given, reading: Given) -> AnyFit:
    method = model.get("method", "ols").replace("_", "-")
    functions: dict[str, Callable[..., AnyFit]] = {
        "ols": api.fit,
        "ridge": api.ridge,
        "lasso": api.lasso,
        "elastic-net": api.elastic_net,
    }
    check_choice("method", method, functions)
    function = functions[method]
    data = read(file, **reading) if reading else file
    return function(formula, data, **arguments_of(function, method, model))


def arguments_of(function: Callable[..., object], method: str, model: Given) -> Given:
    """Turn the options that were typed into a function's arguments."""
    options = {name: value for name, value in model.items() if name != "method"}
    if method == "ols":
        options.pop("seed", None)
    for name in options.keys() - signature(function).parameters.keys():
        raise ProbregError(
            f"--{name.replace('_', '-')} does not apply to --method {method}. Change one of them."
        )
    if len(options.get("cluster", ())) == 1:
        [cluster] = options["cluster"]
        options["cluster"] = cluster.split(",") if re.fullmatch(r"\w+,\w+", cluster) else cluster
    with suppress(KeyError, ValueError):
        options["penalty"] = float(options["penalty"])
    return options
