"""Models side by side, as a journal prints them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from probreg.errors import ProbregError, nearest
from probreg.report.formats.paper import Cell, PaperTable, Row, rounded
from probreg.report.summaries.fit import named
from probreg.report.tables.model_columns import RESIDUAL_SD, ModelColumn, TableEntry
from probreg.report.words.naming import Coefficient, Labels

STARS = {"*": 0.05, "**": 0.01, "***": 0.001}
OMITTED = "omitted"
NO_ERROR = "(n/a)"
Columns = dict[str, ModelColumn]  # by the model's name


@dataclass(frozen=True)
class Layout:
    """What the user chose of the table."""

    labels: Labels
    keep: Sequence[str] | None
    drop: Sequence[str]
    digits: int | None
    stars: bool


@dataclass(frozen=True, eq=False)
class _CoefficientLine:
    """One coefficient, as each of the models that have it names it."""

    by_model: dict[str, Coefficient] = field(default_factory=dict)

    @property
    def first(self) -> Coefficient:
        return next(iter(self.by_model.values()))

    @property
    def names(self) -> set[str]:
        return {coefficient.label.name for coefficient in self.by_model.values()}

    @property
    def terms(self) -> set[str]:
        return {coefficient.label.term for coefficient in self.by_model.values()}

    @property
    def selectors(self) -> set[str]:
        """All the names by which `keep` and `drop` can choose it."""
        return self.names | self.terms | self.first.variables

    def words(self, labels: Labels) -> str:
        """Prefer a spelling that the user gave a label."""
        labelled = (
            spelling for spelling in self.by_model.values() if spelling.label.name in labels
        )
        return next(labelled, self.first).words


def model_table(columns: Columns, layout: Layout, key: str) -> PaperTable:
    """Lay out the table. `key` says what stands in brackets."""
    lines = _lines(columns)
    shown = _chosen(lines, layout)
    header = [Row("", list(columns))]
    responses = [column.naming.response for column in columns.values()]
    notes = [key]
    if len(set(responses)) > 1:
        header.append(Row("", responses))
    else:
        notes.insert(0, f"Dependent variable: {responses[0]}.")
    headings = _headings(shown, layout.labels)
    estimates = [
        row for line in shown for row in _estimate_rows(headings[line], line, columns, layout)
    ]
    facts = [*_method_rows(columns), *_measure_rows(columns)]
    sections = [header, estimates, list(_error_parameter_rows(columns, layout.digits)), facts]
    hidden = [line for line in lines if line not in headings]
    notes += _notes(columns, shown, hidden, layout.stars)
    notes = [" ".join(notes), *_union([_cautions(columns, shown)])]
    if layout.stars:
        notes.append(", ".join(f"{mark} p < {p}" for mark, p in STARS.items()) + ".")
    return PaperTable([section for section in sections if section], notes)


def _lines(columns: Columns) -> list[_CoefficientLine]:
    lines: dict[tuple[tuple[str, ...], int], _CoefficientLine] = defaultdict(_CoefficientLine)
    for model, column in columns.items():
        seen: Counter[tuple[str, ...]] = Counter()  # a formula may spell one column twice
        for coefficient in column.naming.coefficients(column.naming.recipe.design):
            seen[coefficient.identity] += 1
            lines[coefficient.identity, seen[coefficient.identity]].by_model[model] = coefficient
    return sorted(lines.values(), key=lambda line: bool(line.first.identity))  # intercept first


def _chosen(lines: list[_CoefficientLine], layout: Layout) -> list[_CoefficientLine]:
    known = {name for line in lines for name in line.selectors}
    for argument, names in (("keep", layout.keep or ()), ("drop", layout.drop)):
        for name in names:
            if name not in known:
                raise ProbregError(
                    f"{argument}= has {name!r}, which is no coefficient, term or variable among "
                    f"these models' estimates. {nearest(name, sorted(known))}"
                )
    lines = [line for line in lines if line.selectors.isdisjoint(layout.drop)]
    if layout.keep is not None:
        places = {name: place for place, name in enumerate(layout.keep)}
        placed = {line: place for line in lines if (place := _place(line, places)) is not None}
        lines = sorted(placed, key=placed.__getitem__)
    if not lines:
        raise ProbregError("keep= and drop= leave no estimate to show. Keep a term.")
    return lines


def _place(line: _CoefficientLine, places: dict[str, int]) -> int | None:
    """Go by a coefficient's own name, else by its term's, else by the last of its variables."""
    for names in (line.names, line.terms, line.first.variables):
        if matches := [places[name] for name in names if name in places]:
            return max(matches)
    return None


def _headings(lines: list[_CoefficientLine], labels: Labels) -> dict[_CoefficientLine, str]:
    """Head each line, with its baseline if it would otherwise read as another does."""
    headings = {line: line.words(labels) for line in lines}
    counts = Counter(headings.values())
    for line, words in headings.items():
        if counts[words] > 1 and line.first.baselines:
            headings[line] = f"{words} (vs {', '.join(line.first.baselines)})"
    return headings


def _estimate_rows(
    heading: str, line: _CoefficientLine, columns: Columns, layout: Layout
) -> list[Row]:
    pairs: list[tuple[Cell, Cell]] = []
    for model, column in columns.items():
        if model not in line.by_model:
            pairs.append(("", ""))
            continue
        name = line.by_model[model].label.name
        estimate = column.estimates[name]
        if np.isnan(estimate.value):
            pairs.append((OMITTED, ""))
        elif name in column.doubtful:
            pairs.append(_cells(estimate, layout.digits, error_mark="†"))
        else:
            p = estimate.p_value if layout.stars else np.nan
            stars = max((mark for mark, level in STARS.items() if p < level), default="")
            pairs.append(_cells(estimate, layout.digits, stars))
    values, errors = zip(*pairs, strict=True)
    return [Row(heading, values), Row("", errors)] if any(errors) else [Row(heading, values)]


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


def _notes(
    columns: Columns, shown: list[_CoefficientLine], hidden: list[_CoefficientLine], stars: bool
) -> Iterator[str]:
    def where(models: Iterable[str]) -> str:
        names = [name for name in columns if name in set(models)]
        return "" if len(names) == len(columns) else f" in {named(names)}"

    baselines: dict[str, list[str]] = defaultdict(list)
    remarks: dict[str, list[str]] = defaultdict(list)
    left_out: dict[str, list[str]] = defaultdict(list)
    for line in shown:
        for model, coefficient in line.by_model.items():
            for baseline in coefficient.baselines:
                baselines[baseline].append(model)
    shown_terms = {
        (model, coefficient.term_words)
        for line in shown
        for model, coefficient in line.by_model.items()
    }
    for line in hidden:
        for model, coefficient in line.by_model.items():
            rest = "the rest of " if (model, coefficient.term_words) in shown_terms else ""
            left_out[rest + coefficient.term_words].append(model)
    for heading, models_by_text in (("Reference levels", baselines), ("Not shown", left_out)):
        if models_by_text:
            items = [text + where(models) for text, models in models_by_text.items()]
            yield f"{heading}: {'; '.join(items)}."
    for model, column in columns.items():
        for remark in column.remarks:
            remarks[remark].append(model)
        if stars and column.df_rule:
            remarks[f"Tests use {column.df_rule} degrees of freedom"].append(model)
    for remark, models in remarks.items():
        yield f"{remark}{where(models)}."


def _cautions(columns: Columns, shown: list[_CoefficientLine]) -> Iterator[str]:
    for line in shown:
        for model, coefficient in line.by_model.items():
            column = columns[model]
            estimate = column.estimates[coefficient.label.name]
            if np.isnan(estimate.value):
                groups = " or the fixed effects" if column.absorbed else ""
                yield f"Omitted: collinear with other terms{groups}."
            elif np.isnan(estimate.std_error):
                reason = f", as {estimate.reason}" if estimate.reason else ""
                yield f"n/a: there is no standard error{reason}."
            elif coefficient.label.name in column.doubtful:
                yield "† Far too small, as the estimate rests on one cluster or time; not tested."


def _union(groups: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(item for group in groups for item in group))
