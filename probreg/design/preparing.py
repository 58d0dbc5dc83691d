"""From a user's arguments to rows that are ready to be fitted."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from probreg.data.opening import open_source
from probreg.data.source import Chunk, Source
from probreg.design.binding import Binder
from probreg.design.coding import Factor
from probreg.design.design import Design
from probreg.design.expressions import Scope
from probreg.design.formula import Formula, parse
from probreg.design.learning import first_values, learn_factors, learn_states
from probreg.design.recipe import WEIGHT_TYPES, Batch, Recipe, Spread
from probreg.design.responses import check_not_the_response, check_response, check_weighting
from probreg.design.rows import Rows
from probreg.design.table import Mask, Table
from probreg.design.totals import check_totals
from probreg.design.words import Span
from probreg.errors import ProbregError, check_choice


def prepare(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    weight_type: str = "relative",
    variance: str | None = None,
    cluster: Any = None,
    subset: str | None = None,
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
    check_not_the_response(parsed, responses, predictors)
    spread = _variance_formula(_expanded(variance, binder.source, spoken_for)) if variance else None
    spreading = binder.predictors(spread) if spread else {}

    check_weighting(responses, predictors, spreading, weighing)

    condition = None if subset is None else binder.condition(subset)
    scope = Scope(binder.compiler.used)
    mask = Mask(tuple(binder.columns), weighing, weight_type == "frequency", scope, condition)
    table = Table(binder.selected(), mask, strict=missing == "raise")
    head = table.head()
    check_totals(table, responses[0].columns[0])
    learn_states(table, [*responses, *predictors.values(), *spreading.values()])
    for response in responses:
        check_response(response, first_values(table, head, response))
    factors = learn_factors(table, head, (predictors | spreading).values())
    design = Design.remembered(parsed, factors)
    kinds = {name: head.columns[name].stored_kind for name in binder.columns}
    unshifted = np.zeros(design.width + len(responses))
    recipe = Recipe(
        formula, design, responses, scope, unshifted, kinds, weighing, weight_type, clusters
    )
    if design.constant.any():
        recipe = replace(recipe, shift=_shift(Batch(recipe, head)))
    if spread:
        recipe = replace(recipe, spread=spread_of(spread, factors, head, scope))
    return Rows(table, recipe)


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


def _shift(head: Batch) -> Any:
    """Take the means of the first rows, for the dense columns that are not the constant."""
    design, block = head.recipe.design, head.block
    shift = np.zeros(block.width)
    shift[block.dummies.dense_at if block.dummies else slice(None)] = block.dense.mean(axis=1)
    shift[: design.width][design.constant != 0] = 0
    return shift


def spread_of(formula: Formula, factors: dict[str, Factor], head: Chunk, scope: Scope) -> Spread:
    design = Design.of(formula.terms, factors)
    zeros = np.zeros(design.width)
    first = design.fill(design.evaluate(head, scope), head.size, zeros, sparse=False)
    return Spread(
        formula.text.strip(), design, first.dense.mean(axis=1) * (1 - design.constant), zeros
    )
