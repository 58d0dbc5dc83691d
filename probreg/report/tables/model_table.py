"""Models side by side, as a journal prints them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from probreg.report.formats.paper import Cell, PaperTable, Row, rounded
from probreg.report.tables.estimate_lines import Columns, Estimates, Line, in_some
from probreg.report.tables.model_columns import RESIDUAL_SD, TableEntry
from probreg.report.words.naming import Labels

OMITTED = "omitted"
NO_ERROR = "(n/a)"


@dataclass(frozen=True)
class Layout:
    """What the user chose of the table."""

    labels: Labels
    keep: Sequence[str] | None
    drop: Sequence[str]
    digits: int | None
    stars: Sequence[float]  # the p-value under which each further star is given
    extra: Mapping[str, Sequence[str]]  # the user's own rows


def model_table(columns: Columns, estimates: Estimates, layout: Layout, key: str) -> PaperTable:
    """Lay out the table. `key` says what stands in brackets."""
    header = [Row("", list(columns))]
    responses = [column.naming.response for column in columns.values()]
    notes = [key]
    if len(set(responses)) > 1:
        header.append(Row("", responses))
    else:
        notes.insert(0, f"Dependent variable: {responses[0]}.")
    absent = OMITTED if estimates.are_coefficients else "n/a"
    rows = [
        row for line in estimates.lines for row in _estimate_rows(line, columns, layout, absent)
    ]
    extra = [Row(heading, cells) for heading, cells in layout.extra.items()]
    facts = [*extra, *_method_rows(columns), *_measure_rows(columns)]
    sections = [header, rows, list(_error_parameter_rows(columns, layout.digits)), facts]
    notes += [*estimates.notes, *_remarks(columns, bool(layout.stars))]
    notes = [" ".join(notes), *_union([_cautions(columns, estimates)])]
    if layout.stars:
        marks = (f"{'*' * count} p < {level:g}" for count, level in enumerate(layout.stars, 1))
        notes.append(", ".join(marks) + ".")
    return PaperTable([section for section in sections if section], notes)


def _estimate_rows(line: Line, columns: Columns, layout: Layout, absent: str) -> list[Row]:
    pairs: list[tuple[Cell, Cell]] = []
    for entry in map(line.entries.get, columns):
        if entry is None or np.isnan(entry.value):
            pairs.append((absent if entry else "", ""))
        elif entry.is_doubtful:
            pairs.append(_cells(entry, layout.digits, error_mark="†"))
        else:
            stars = "*" * sum(entry.p_value < level for level in layout.stars)
            pairs.append(_cells(entry, layout.digits, stars))
    values, errors = zip(*pairs, strict=True)
    return [Row(line.heading, values), *([Row("", errors)] if any(errors) else [])]


def _cells(
    estimate: TableEntry, digits: int | None, stars: str = "", error_mark: str = ""
) -> tuple[Cell, Cell]:
    value = rounded(estimate.value, estimate.std_error, digits)
    error = value._replace(value=estimate.std_error, is_bracketed=True, mark=error_mark)
    return value._replace(mark=stars), NO_ERROR if np.isnan(estimate.std_error) else error


def _error_parameter_rows(columns: Columns, digits: int | None) -> Iterator[Row]:
    headings = _union(column.error_parameters for column in columns.values())
    for heading in sorted(headings, key=lambda heading: heading == RESIDUAL_SD):
        pairs: list[tuple[Cell, Cell]] = []
        for column in columns.values():
            entry = column.error_parameters.get(heading)
            if entry is None or np.isnan(entry.value):
                pairs.append(("n/a" if entry else "", ""))
            else:
                value, error = _cells(entry, digits)
                pairs.append((value, "" if error == NO_ERROR else error))
        values, errors = zip(*pairs, strict=True)
        yield Row(heading, values)
        if any(errors):
            yield Row("", errors)


def _method_rows(columns: Columns) -> Iterator[Row]:
    models = columns.values()
    absorbed = {words: levels for model in models for words, levels in model.absorbed.items()}
    for grouping, levels in absorbed.items():
        cells = ["Yes" if model.has_fixed_effects(levels) else "No" for model in models]
        yield Row(f"{grouping} fixed effects", cells)
    headings = _union(model.methods for model in models)
    for heading in sorted(headings, key=lambda heading: heading not in ("Weights", "Estimation")):
        absent = "None" if heading == "Weights" else ""
        yield Row(heading, [model.methods.get(heading, absent) for model in models])


def _measure_rows(columns: Columns) -> list[Row]:
    """Put the counts, which are text, above the measures of fit."""
    rows = [
        Row(heading, [column.measures.get(heading, "") for column in columns.values()])
        for heading in _union(column.measures for column in columns.values())
    ]
    return sorted(rows, key=lambda row: not all(isinstance(cell, str) for cell in row.cells))


def _remarks(columns: Columns, has_stars: bool) -> Iterator[str]:
    remarks: dict[str, list[str]] = defaultdict(list)
    for model, column in columns.items():
        for remark in column.remarks:
            remarks[remark].append(model)
        if has_stars and column.df_rule:
            remarks[f"Tests use {column.df_rule} degrees of freedom"].append(model)
    for remark, models in remarks.items():
        yield f"{remark}{in_some(models, columns)}."


def _cautions(columns: Columns, estimates: Estimates) -> Iterator[str]:
    for line in estimates.lines:
        for model, entry in line.entries.items():
            reason = f", as {entry.reason}" if entry.reason else ""
            if np.isnan(entry.value) and estimates.are_coefficients:
                groups = " or the fixed effects" if columns[model].absorbed else ""
                yield f"Omitted: collinear with other terms{groups}."
            elif np.isnan(entry.value):
                yield f"n/a: there is no estimate{reason}."
            elif np.isnan(entry.std_error):
                yield f"n/a: there is no standard error{reason}."
            elif entry.is_doubtful:
                yield "† Far too small, as the estimate rests on one cluster or time; not tested."


def _union(groups: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(item for group in groups for item in group))
