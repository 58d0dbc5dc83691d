"""Which of a source's columns the formulas and arguments of a call mean."""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import partial

from probreg.data.calendar import WithCalendar
from probreg.data.codebook import Codebook
from probreg.data.columns import Column
from probreg.data.derived import derive
from probreg.data.source import Chunk, Source
from probreg.design.crossed import crossed
from probreg.design.time.timing import Timing
from probreg.errors import ProbregError, warn
from probreg.formula.compiler import Compiler
from probreg.formula.expressions import Expression, Name, Node, calls, is_transform, labels_in
from probreg.formula.lags import Lag, inputs_of, lags_behind, with_originals
from probreg.formula.parsing import Formula
from probreg.formula.words import Span, mask
from probreg.spec import RowValues
from probreg.spelling import option


class Binder:
    """Binds formulas and arguments to a source, collecting the columns that they need."""

    def __init__(
        self,
        source: Source,
        context: object,
        has_time: bool = False,
        fitted_dtypes: Mapping[str, str] | None = None,
    ) -> None:
        if not isinstance(context, Mapping | None):
            raise ProbregError("context must be a dict of functions and constants, by name.")
        functions = [name for name, value in (context or {}).items() if callable(value)]
        self.source = source = WithCalendar(source, functions, fitted_dtypes)
        index_names = source.rows.labels.names if source.rows else ()
        self.compiler = Compiler(
            source.find, source.names, context or {}, index_names, has_time, source.codebook
        )
        self.columns: dict[str, None] = {}
        self.subset_columns: dict[str, None] = {}  # a gap in one need not drop the row
        self.labels: set[str] = set()
        self.roots: list[Node] = []  # of every expression so far
        self.attached: dict[str, RowValues] = {}

    @property
    def lags(self) -> tuple[Lag, ...]:
        """The lags that the columns so far need."""
        return lags_behind(list(self.compiler.lags.values()), self.columns | self.subset_columns)

    @property
    def inputs(self) -> list[str]:
        """The columns so far, and those that their lags and calendar parts are made from."""
        dates = (part.dates for name in self.columns if (part := self.source.part(name)))
        return [*self.columns, *inputs_of(self.lags), *dates]

    @property
    def all_labels(self) -> set[str]:
        """The columns that are used as labels, by themselves or through their lags."""
        lags = self.lags
        inside = (name for lag in lags for name in labels_in(lag.operand))
        return with_originals(lags, self.labels).union(inside)

    @property
    def codebooks(self) -> dict[str, Codebook]:
        """Those of the model's columns that have value labels."""
        names = (*self.columns, *inputs_of(self.lags))
        codebooks = {name: self.source.codebook(name) for name in names}
        for lag in self.lags:
            if isinstance(lag.operand, Name):
                codebooks[lag.name] = lag.operand.codebook
        return {name: codebook for name, codebook in codebooks.items() if codebook}

    def factors(self, formula: Formula, names: Iterable[str]) -> dict[str, Expression]:
        return {name: self._use(self.compiler.compile(formula.spans[name], name)) for name in names}

    def predictors(self, formula: Formula) -> dict[str, Expression]:
        used = dict.fromkeys(name for term in formula.terms for name in term)
        for name in formula.spans.keys() - used.keys():  # what is taken out must exist too
            self.compiler.compile(formula.spans[name])
        for doubt in formula.doubts:
            warn(doubt)
        predictors = self.factors(formula, used)
        for root in (predictor.root for predictor in predictors.values()):
            if isinstance(root, Name) and root.codebook and not root.needs_numbers:
                self.labels.add(root.column)
        return predictors

    def responses(self, formula: Formula) -> tuple[Expression, ...]:
        return tuple(e.needing_numbers() for e in self.factors(formula, formula.responses).values())

    def argument(self, name: str, value: RowValues) -> Expression:
        """Bind weights or a time: a column's name, an expression, or the values."""
        return self._argument(name, value).needing_numbers()

    def _argument(self, name: str, value: RowValues) -> Expression:
        if not isinstance(value, str):
            self.attached[f"({name})"] = value
            return self._use(Expression.of_column(f"({name})"))
        if self.source.find(value):
            return self._use(Expression.of_column(value, self.source.codebook(value)))
        return self._use(self._row_wise(name, self.compiler.compile(Span.whole(value.strip()))))

    def condition(self, subset: object) -> Expression:
        """Bind `subset`. Its columns are read, but a gap in one need not drop the row."""
        if not isinstance(subset, str):
            raise ProbregError(
                f'{option("subset")} is a condition in quotes, such as "age >= 18", not a '
                f"{type(subset).__name__}. To choose rows another way, filter the data."
            )
        span = Span.whole(subset.strip())
        expression = self._row_wise("subset", self.compiler.compile(span, is_term=False))
        self.subset_columns.update(dict.fromkeys(expression.columns))
        self.roots.append(expression.root)
        self.labels.update(labels_in(expression.root))
        return expression

    def clusters(self, cluster: RowValues) -> tuple[Expression, ...]:
        if cluster is None:
            return ()
        # A list may name the clusterings, or be the cluster of each row.
        several = isinstance(cluster, list | tuple) and (
            len(cluster) <= 2
            or all(isinstance(item, str) and self.source.find(item) for item in cluster)
        )
        if several and len(cluster) not in (1, 2):
            raise ProbregError(f"{option('cluster')} takes one column or two, not {len(cluster)}.")
        items = cluster if several else [cluster]
        return tuple(map(self.crossing, ("cluster", "cluster 2"), items))

    def crossing(self, name: str, value: RowValues) -> Expression:
        """Bind a grouping that may be several, joined by colons."""
        if not isinstance(value, str) or ":" not in value or self.source.find(value):
            return self.grouping(name, value)
        whole = Span.whole(value)
        parts = [whole.within(*part.span()) for part in re.finditer("[^:]+", mask(whole))]
        if len(parts) <= mask(whole).count(":"):
            raise whole.error(f"A colon in {option(name)} stands between two columns, as in a:b.")
        return crossed([self.grouping(name, part.text.strip()) for part in parts])

    def timing(self, time: RowValues, panel: RowValues) -> Timing | None:
        if time is None:
            return None
        units = None if panel is None else self.grouping("panel", panel)
        timing = Timing(self.argument("time", time), units)
        for lag in lags_behind(self.lags, timing.columns):
            raise lag.span.error(
                f"{option('time')} and {option('panel')} define the lags, so cannot use one. "
                "Remove it."
            )
        return timing

    def grouping(self, name: str, value: RowValues) -> Expression:
        """Bind an argument whose values only tell groups of rows apart."""
        expression = self._argument(name, value)
        if expression.bare:
            self.labels.add(expression.bare)
        return expression

    def selected(self) -> Source:
        """Give the source with the columns to be read. Those of lags are not yet derived."""
        lags = self.lags
        wanted = dict.fromkeys([*self.columns, *self.subset_columns, *inputs_of(lags)])
        unread = self.attached.keys() | self.compiler.lags.keys()
        names = [name for name in wanted if name not in unread]
        source = self.source.select(names, self.all_labels.intersection(names))
        for name, values in self.attached.items():
            source = source.attach(name, values)
        return source

    @staticmethod
    def _row_wise(name: str, expression: Expression) -> Expression:
        if any(map(is_transform, calls(expression.root))):
            raise expression.span.error(
                f"{option(name)} allows only row-wise arithmetic. Add a column."
            )
        return expression

    def _use(self, expression: Expression) -> Expression:
        self.columns.update(dict.fromkeys(expression.columns))
        self.roots.append(expression.root)
        self.labels.update(labels_in(expression.root))
        return expression


def recoded(source: Source, codebooks: dict[str, Codebook], labels: Collection[str]) -> Source:
    """Of the columns with value labels, hold `labels` as such, and the rest as their codes."""
    if not codebooks:
        return source
    return derive(source, codebooks, partial(_recoded_columns, codebooks, labels))


def _recoded_columns(
    codebooks: dict[str, Codebook], labels: Collection[str], chunk: Chunk
) -> dict[str, Column]:
    return {
        name: codebook.as_labels(chunk.columns[name], name)
        if name in labels
        else codebook.as_numbers(chunk.columns[name], name)
        for name, codebook in codebooks.items()
        if name in chunk.columns  # lags come later, from their inputs
    }
