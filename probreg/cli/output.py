"""What the commands print and write."""

import json
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

import pandas as pd
import pyarrow as pa

from probreg.cli.options import (
    AnyFit,
)
from probreg.data.files.cells import each
from probreg.data.writing import cannot_write, check_not_an_input
from probreg.errors import ProbregError
from probreg.report.formats.document import printable
from probreg.report.words.resistance import resistance_notes
from probreg.results.fit.fit import Fit
from probreg.results.multi import MultiFit
from probreg.results.penalised import PenalisedFit


def summary(result: AnyFit, diagnose: bool) -> str:
    if not diagnose:
        return repr(result)
    if isinstance(result, PenalisedFit):
        raise ProbregError("--diagnose checks least-squares fits. Drop it, or drop --method.")
    fits = [result[name] for name in result] if isinstance(result, MultiFit) else [result]
    return "\n\n".join([repr(result), *(repr(fit.diagnose()) for fit in fits)])


def record(result: AnyFit) -> object:
    """Give a result's main figures."""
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
        if notes := resistance_notes(result._estimate):
            figures["note"] = " ".join(notes)
    figures.setdefault("bse", result.params * float("nan"))
    return plain(
        {
            name: value.to_dict() if hasattr(value, "to_dict") else value
            for name, value in figures.items()
        }
    )


def plain(value: object) -> object:
    """Put null for the numbers that JSON cannot hold, and text for dates."""
    return json.loads(json.dumps(value, default=str), parse_constant=lambda _: None)


def _group_figures(result: Fit) -> dict[str, object]:
    recipe = result._estimate.recipe
    figures: dict[str, object] = {}
    if recipe.groupings:
        figures["levels"] = {grouping.name: len(grouping.levels) for grouping in recipe.groupings}
    if names := [grouping.name for grouping in recipe.random]:
        figures["group_cov"] = {name: result.group_cov(name).to_dict() for name in names}
    with suppress(ProbregError):
        figures["heterogeneity"] = result.heterogeneity._asdict()
    return figures


def check_output(output: Path | None, form: str, inputs: Collection[Path]) -> None:
    if output and output.suffix.lower() in {".csv", ".html", ".parquet", ".pdf", ".xlsx"} - {form}:
        raise ProbregError(f"{str(output)!r} would not hold what its name says. End it in {form}.")
    if output:
        check_not_an_input(output, inputs)


@contextmanager
def printing() -> Iterator[None]:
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


def say(kind: str, message: object) -> None:
    print(f"{kind}: " + "\n".join(map(printable, str(message).split("\n"))), file=sys.stderr)


def write_csv(predicted: pd.Series | pd.DataFrame, ids: pa.Table | None, target: TextIO) -> None:
    """Write predictions, after any columns of ids."""
    from pyarrow import csv, table

    frame = predicted.to_frame("mean") if isinstance(predicted, pd.Series) else predicted
    names = ["_".join(name) if isinstance(name, tuple) else name for name in frame]
    columns = [column.to_numpy() for _, column in frame.items()]
    if ids is not None:
        if taken := [name for name in ids.column_names if name in names]:
            raise ProbregError(
                f"The predictions have a column {taken[0]!r} too. Rename it in the file, or carry "
                "another with --id."
            )
        names = ids.column_names + names
        columns = [each(column.combine_chunks(), _as_text) for column in ids.columns] + columns
    csv.write_csv(table(columns, list(map(_as_text, names))), target.buffer)


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from running a cell that starts like a formula. A number is harmless."""
    cell = printable(cell)
    is_formula = cell.lstrip().startswith(tuple("=+-@")) and not re.fullmatch(r"[-+][\d.,]+", cell)
    return "'" + cell if is_formula else cell
