"""From a user's arguments to rows that are ready to be fitted."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from probreg.data.columns import LABELLED, Column
from probreg.data.opening import open_source
from probreg.data.source import Chunk, Source
from probreg.design.coding import Factor
from probreg.design.compiler import Compiler
from probreg.design.design import Design
from probreg.design.expressions import Expression, Scope, calls, is_transform
from probreg.design.formula import Formula, parse
from probreg.design.learning import first_values, learn_factors, learn_states
from probreg.design.recipe import WEIGHT_TYPES, Batch, Recipe, Spread
from probreg.design.rows import Rows
from probreg.design.table import Mask, Table
from probreg.design.words import Span
from probreg.errors import ProbregError, check_choice, counted, listing, warn


class Binder:
    """Binds formulas and arguments to a source, collecting the columns that they need."""

    def __init__(self, source: Source, context: Mapping[str, Any] | None) -> None:
        if not isinstance(context, Mapping | None):
            raise ProbregError("context must be a dict of functions and constants, by name.")
        self.source = source
        index_names = source.rows.labels.names if source.rows else ()
        self.compiler = Compiler(source.find, source.names, context or {}, index_names)
        self.columns: dict[str, None] = {}
        self.attached: dict[str, Any] = {}

    def factors(self, formula: Formula, names: Iterable[str]) -> dict[str, Expression]:
        return {name: self._use(self.compiler.compile(formula.spans[name], name)) for name in names}

    def predictors(self, formula: Formula) -> dict[str, Expression]:
        used = dict.fromkeys(name for term in formula.terms for name in term)
        for name in formula.spans.keys() - used.keys():  # what is taken out must exist too
            self.compiler.compile(formula.spans[name])
        for doubt in formula.doubts:
            warn(doubt)
        return self.factors(formula, used)

    def argument(self, name: str, value: Any) -> Expression:
        """Bind weights or a cluster: a column's name, an expression, or the values."""
        if not isinstance(value, str):
            self.attached[f"({name})"] = value
            return self._use(Expression.of_column(f"({name})"))
        if self.source.find(value):
            return self._use(Expression.of_column(value))
        expression = self.compiler.compile(Span.whole(value.strip()))
        if any(map(is_transform, calls(expression.root))):
            raise expression.span.error(f"{name}= allows only row-wise arithmetic. Add a column.")
        return self._use(expression)

    def clusters(self, cluster: Any) -> tuple[Expression, ...]:
        if cluster is None:
            return ()
        several = isinstance(cluster, list | tuple) and (
            len(cluster) <= 2
            or all(isinstance(item, str) and self.source.find(item) for item in cluster)
        )
        if several and len(cluster) not in (1, 2):
            raise ProbregError(f"cluster= takes one column or two, not {len(cluster)}.")
        items = cluster if several else [cluster]
        return tuple(map(self.argument, ("cluster", "cluster 2"), items))

    def selected(self) -> Source:
        source = self.source.select(name for name in self.columns if name not in self.attached)
        for name, values in self.attached.items():
            source = source.attach(name, values)
        return source

    def _use(self, expression: Expression) -> Expression:
        self.columns.update(dict.fromkeys(expression.columns))
        return expression


def prepare(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    weight_type: str = "relative",
    variance: str | None = None,
    cluster: Any = None,
    missing: str = "drop",
    context: Mapping[str, Any] | None = None,
) -> Rows:
    """Check the arguments, mask the rows and learn the design.

    A `variance` formula gives a recipe with a spread whose coefficients are still zero.
    """
    check_choice("weight_type", weight_type, WEIGHT_TYPES)
    check_choice("missing", missing, ("drop", "raise"))
    if weights is None and weight_type != "relative":
        raise ProbregError(f"weight_type={weight_type!r} describes weights=. Pass those too.")
    if not isinstance(formula, str):
        raise ProbregError("The first argument is the formula, as in fit('y ~ x', data).")
    parsed = parse(formula)
    if not parsed.responses:
        raise Span.whole(formula).error("The formula has no response. Write it as 'y ~ x'.")
    binder = Binder(open_source(data), context)
    responses = tuple(binder.factors(parsed, parsed.responses).values())
    weighing = None if weights is None else binder.argument("weights", weights)
    clusters = binder.clusters(cluster)
    spoken_for = [column for response in responses for column in response.columns]
    spoken_for += [
        argument.bare for argument in (weighing, *clusters) if argument and argument.bare
    ]
    parsed = _expanded(formula, binder.source, spoken_for)
    predictors = binder.predictors(parsed)
    _check_not_the_response(parsed, responses, predictors)
    spread = _variance_formula(_expanded(variance, binder.source, spoken_for)) if variance else None
    spreading = binder.predictors(spread) if spread else {}

    _check_weighting(responses, predictors, spreading, weighing)

    scope = Scope(binder.compiler.used)
    mask = Mask(tuple(binder.columns), weighing, weight_type == "frequency", scope)
    table = Table(binder.selected(), mask, strict=missing == "raise")
    head = table.head()
    learn_states(table, [*responses, *predictors.values(), *spreading.values()])
    for response in responses:
        _check_response(response, first_values(table, head, response))
    factors = learn_factors(table, head, (predictors | spreading).values())
    design = _design(parsed, factors)
    kinds = {name: kind_of(head.columns[name]) for name in binder.columns}
    unshifted = np.zeros(design.width + len(responses))
    recipe = Recipe(
        formula, design, responses, scope, unshifted, kinds, weighing, weight_type, clusters
    )
    if design.constant.any():
        recipe = replace(recipe, shift=_shift(Batch(recipe, head)))
    if spread:
        recipe = replace(recipe, spread=_spread(spread, factors, head, scope))
    return Rows(table, recipe)


def with_spread(rows: Rows, variance: str) -> Rows:
    """Add a variance formula over columns that are already in use."""
    table, formula = rows.table, parse(variance)
    expressions = Binder(table.source, None).predictors(formula).values()
    head = table.head()
    learn_states(table, expressions)
    factors = learn_factors(table, head, expressions)
    return rows.under(spread=_spread(formula, factors, head, rows.recipe.scope))


def with_clusters(rows: Rows, cluster: Any) -> Rows:
    """Cluster the same rows another way."""
    binder = Binder(rows.table.source, rows.recipe.scope.context)
    clusters = binder.clusters(cluster)
    return _widened(rows, binder).under(clusters=clusters)


def with_column(rows: Rows, name: str) -> Rows:
    """Bring in a column that the model does not use."""
    if not isinstance(name, str):
        raise ProbregError(f"A column is given by its name, not by a {type(name).__name__}.")
    binder = Binder(rows.table.source, None)
    if binder.argument("column", name).bare != name:
        raise ProbregError(f"{name!r} is not a column. Give a column's name.")
    return _widened(rows, binder)


def _widened(rows: Rows, binder: Binder) -> Rows:
    table, names = rows.table.with_source(binder.selected()), list(binder.columns)
    gaps = table.total(
        lambda chunk: np.array([chunk.columns[name].missing().sum() for name in names])
    )
    for name, count in zip(names, gaps, strict=True):
        if count:
            raise ProbregError(
                f"{name!r} is missing in {counted(count, 'row')} of this fit. Fill those values, "
                "or fit again without those rows."
            )
    kinds = {name: kind_of(table.head().columns[name]) for name in names}
    return Rows(table, replace(rows.recipe, kinds=kinds | rows.recipe.kinds))


def kind_of(column: Column) -> str:
    return "float32" if column.values.dtype == np.float32 else column.kind


def _expanded(formula: str, source: Source, spoken_for: list[str]) -> Formula:
    if not (parsed := parse(formula)).has_dot:
        return parsed
    taken = set(map(source.find, spoken_for))
    # A file's header may be in another case than the names that the formula takes out.
    spelt = {source.find(name): name for name in parsed.spans}
    return parse(formula, tuple(spelt.get(n, n) for n in source.names if n not in taken))


def _variance_formula(formula: Formula) -> Formula:
    if formula.responses or len(formula.terms) < 2 or () not in formula.terms:
        raise Span.whole(formula.text).error(
            "A variance formula has no response, keeps its intercept and has a term, as in '~ x'."
        )
    return formula


def _check_not_the_response(
    formula: Formula, responses: tuple[Expression, ...], predictors: dict[str, Expression]
) -> None:
    def identity(expression: Expression) -> Any:
        return expression.bare or expression.name.replace("np.", "")

    identities = set(map(identity, responses))
    for term in formula.terms:
        if len(term) == 1 and identity(predictors[term[0]]) in identities:
            raise Span.whole(formula.text).error(
                f"{term[0]!r} is the response, so it cannot be a predictor too. Remove it."
            )


def _check_weighting(
    responses: tuple[Expression, ...],
    predictors: dict[str, Expression],
    spreading: dict[str, Expression],
    weights: Expression | None,
) -> None:
    """Weights made from the response are correlated with the errors, which biases the fit."""
    outcomes = {column for response in responses for column in response.columns}
    outcomes -= {column for predictor in predictors.values() for column in predictor.columns}
    advice = 'biases the coefficients. For a variance that follows the mean, use variance="mean".'
    for term in spreading.values():
        if len(outcomes) == 1 and outcomes & set(term.columns):
            raise term.span.error(f"The response as a term of the variance {advice}")
    if weights and outcomes and outcomes <= set(weights.columns):
        warn(f"Weighting by the response {advice}")


def _check_response(response: Expression, column: Column) -> None:
    if column.kind in LABELLED:
        odd = sorted(column.levels[:10_000], key=lambda level: str(level)[:1].isdigit())
        raise response.span.error(
            f"The response {response.name!r} holds text or categories, such as {listing(odd[:3])}. "
            f"It must be numbers: convert it, or compare it, as in I({response.name} == "
            f"{odd[0]!r})."
        )
    if column.values.ndim > 1:
        raise response.span.error("A response must be one column. Join several with +.")


class _Same:
    """A value that a cache compares by a key."""

    def __init__(self, value: Any, key: Any) -> None:
        self.value, self.key = value, key

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: Any) -> bool:
        return self.key == other.key


def _design(formula: Formula, factors: dict[str, Factor]) -> Design:
    """Code the terms. patsy takes longer over that than a small fit does, so it is remembered."""
    if any(len(factor.levels or ()) > 200 for factor in factors.values()):
        return Design.of(formula.terms, factors)
    # repr() tells the level 1 from 1.0 and True, and shows the constants taken from the context.
    key = tuple(
        (
            f.expression.name,
            f.expression.bare or repr(f.expression.root),
            repr((f.levels, f.expression.contrast)),
            f.width,
        )
        for f in factors.values()
    )
    return _remembered_design(formula.text, formula.terms, _Same(factors, key))


@lru_cache(maxsize=64)
def _remembered_design(text: str, terms: Any, factors: _Same) -> Design:
    return Design.of(terms, factors.value)


def _shift(head: Batch) -> Any:
    """Take the means of the first rows, for the dense columns that are not the constant."""
    design, block = head.recipe.design, head.block
    shift = np.zeros(block.width)
    shift[block.dummies.dense_at if block.dummies else slice(None)] = block.dense.mean(axis=1)
    shift[: design.width][design.constant != 0] = 0
    return shift


def _spread(formula: Formula, factors: dict[str, Factor], head: Chunk, scope: Scope) -> Spread:
    design = Design.of(formula.terms, factors)
    zeros = np.zeros(design.width)
    first = design.fill(design.evaluate(head, scope), head.size, zeros, sparse=False)
    return Spread(
        formula.text.strip(), design, first.dense.mean(axis=1) * (1 - design.constant), zeros
    )
