"""The estimates in a table of models: which there are, their order and their headings."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from probreg.errors import ProbregError, nearest
from probreg.inference.topics.topic import Change, Meaning
from probreg.report.summaries.fit import named
from probreg.report.tables.model_columns import ModelColumn, TableEntry
from probreg.report.words.naming import Coefficient, Labels, Naming

Columns = dict[str, ModelColumn]  # by the model's name


@dataclass(frozen=True, eq=False)
class Line:
    """One coefficient or answer, in the models that have it."""

    heading: str
    entries: dict[str, TableEntry]


class Estimates(NamedTuple):
    """The lines, and what a reader needs in order to read them."""

    lines: list[Line]
    notes: list[str]
    are_coefficients: bool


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

    def entries(self, columns: Columns) -> dict[str, TableEntry]:
        return {
            model: columns[model].estimates[coefficient.label.name]
            for model, coefficient in self.by_model.items()
        }

    def words(self, labels: Labels) -> str:
        """Prefer a spelling that the user gave a label."""
        labelled = (
            spelling for spelling in self.by_model.values() if spelling.label.name in labels
        )
        return next(labelled, self.first).words


def coefficient_estimates(
    columns: Columns, labels: Labels, keep: Sequence[str] | None, drop: Sequence[str]
) -> Estimates:
    every = _lines(columns)
    shown = _chosen(every, keep, drop)
    headings = _headings(shown, labels)
    lines = [Line(headings[line], line.entries(columns)) for line in shown]
    hidden = [line for line in every if line not in headings]
    return Estimates(lines, list(_notes(columns, shown, hidden)), are_coefficients=True)


def answer_words(meaning: Meaning, naming: Naming) -> str:
    if meaning.function:
        words = {label.name: naming.label(label) for label in naming.recipe.design.labels}
        return naming.labels.get(meaning.name) or words.get(meaning.name, meaning.name)
    stem = " × ".join(_change_words(change, naming) for change in meaning.changes) or "Mean"
    held = ", ".join(f"{naming.variable(name)}: {value}" for name, value in meaning.where.items())
    return naming.labels.get(meaning.name) or (f"{stem} ({held})" if held else stem)


def in_some(models: Iterable[str], columns: Mapping[str, object]) -> str:
    """Say which models a note is true of, unless it is true of all."""
    names = [name for name in columns if name in set(models)]
    return "" if len(names) == len(columns) else f" in {named(names)}"


def _change_words(change: Change, naming: Naming) -> str:
    variable = naming.variable(change.variable)
    if change.between in (None, (0, 1)):
        return f"log({variable})" if change.per_log else variable
    assert change.between is not None
    baseline, level = change.between
    return f"{variable}: {level} vs {baseline}"


def _lines(columns: Columns) -> list[_CoefficientLine]:
    lines: dict[tuple[tuple[str, ...], int], _CoefficientLine] = defaultdict(_CoefficientLine)
    for model, column in columns.items():
        seen: Counter[tuple[str, ...]] = Counter()  # a formula may spell one column twice
        for coefficient in column.naming.coefficients(column.naming.recipe.design):
            seen[coefficient.identity] += 1
            lines[coefficient.identity, seen[coefficient.identity]].by_model[model] = coefficient
    return sorted(lines.values(), key=lambda line: bool(line.first.identity))  # intercept first


def _chosen(
    lines: list[_CoefficientLine], keep: Sequence[str] | None, drop: Sequence[str]
) -> list[_CoefficientLine]:
    known = {name for line in lines for name in line.selectors}
    for argument, names in (("keep", keep or ()), ("drop", drop)):
        for name in names:
            if name not in known:
                raise ProbregError(
                    f"{argument}= has {name!r}, which is no coefficient, term or variable among "
                    f"these models' estimates. {nearest(name, sorted(known))}"
                )
    lines = [line for line in lines if line.selectors.isdisjoint(drop)]
    if keep is not None:
        places = {name: place for place, name in enumerate(keep)}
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


def _notes(
    columns: Columns, shown: list[_CoefficientLine], hidden: list[_CoefficientLine]
) -> Iterator[str]:
    baselines: dict[str, list[str]] = defaultdict(list)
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
            items = [text + in_some(models, columns) for text, models in models_by_text.items()]
            yield f"{heading}: {'; '.join(items)}."
