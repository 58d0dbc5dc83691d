"""From a user's arguments to rows that are ready to be fitted."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probreg.data.opening import open_source
from probreg.data.source import Chunk, Source
from probreg.design.coding.design import Design, recent_design
from probreg.design.coding.factors import Factor
from probreg.design.coding.grouping import Levels
from probreg.design.crossed import parts_of
from probreg.design.mask import Mask
from probreg.design.masked import MaskedSource
from probreg.design.preparing.binding import Binder, recoded
from probreg.design.preparing.checks import (
    check_not_the_response,
    check_response,
    check_survey_groups,
    check_times,
    check_totals,
    check_variance_formula,
    check_weighting,
)
from probreg.design.preparing.comparisons import check_comparisons
from probreg.design.preparing.correlating import check_correlated_groups, learn_correlation
from probreg.design.preparing.group_levels import learn_levels
from probreg.design.preparing.group_terms import BoundGroups
from probreg.design.preparing.learning import first_values, learn_factors, learn_states
from probreg.design.recipe import Batch, LogVariance, Recipe
from probreg.design.rows import Rows
from probreg.design.survey import learn_survey, within_strata
from probreg.design.time.lagging import learn_lags
from probreg.design.time.timing import Timing
from probreg.formula.expressions import Expression, Scope
from probreg.formula.lags import inputs_of
from probreg.formula.parsing import Formula, parse
from probreg.formula.words import Span
from probreg.numerics.arrays import Array
from probreg.spec import Data, Spec


class Bound(NamedTuple):
    """A call's formulas and arguments, bound to columns of which none has yet been read."""

    binder: Binder
    formula: Formula
    variance: Formula | None
    responses: tuple[Expression, ...]
    factors: dict[str, Expression]  # of the mean, the variance and the random slopes
    groups: BoundGroups
    weights: Expression | None
    clusters: tuple[Expression, ...]
    strata: Expression | None
    timing: Timing | None
    subset: Expression | None


def bind(spec: Spec, data: Data, by: Sequence[str] = ()) -> Bound:
    """Find every mistake that shows without the rows. `.` does not stand for the columns `by`."""
    formula = parse(spec.formula)
    if not formula.responses:
        raise Span.whole(spec.formula).error("The formula has no response. Write it as 'y ~ x'.")
    check_correlated_groups(formula, spec)
    check_survey_groups(formula, spec)
    binder = Binder(open_source(data), spec.context, has_time=spec.time is not None)
    responses = binder.responses(formula)
    lagged_outcomes = inputs_of(binder.lags)  # only the responses are bound so far
    weights = None if spec.weights is None else binder.argument("weights", spec.weights)
    clusters = binder.clusters(spec.cluster)
    strata = None if spec.strata is None else binder.crossing("strata", spec.strata)
    timing = binder.timing(spec.time, spec.panel)
    arguments = (weights, strata, *clusters, *(timing.expressions if timing else ()))
    groups = BoundGroups.of(formula, binder)
    not_in_dot = [column for response in responses for column in response.columns]
    not_in_dot += [*lagged_outcomes, *groups.columns, *by]
    not_in_dot += [
        part.bare for given in arguments if given for part in parts_of(given) if part.bare
    ]

    formula = _expanded(spec.formula, binder.source, not_in_dot)
    predictors = binder.predictors(formula)
    check_not_the_response(formula, responses, predictors)
    variance = None
    if spec.variance_formula:
        variance = _expanded(spec.variance_formula, binder.source, not_in_dot)
        check_variance_formula(variance)
    variance_terms = binder.predictors(variance) if variance else {}
    check_weighting(responses, predictors, variance_terms, None if spec.is_survey else weights)
    subset = None if spec.subset is None else binder.condition(spec.subset)
    factors = predictors | variance_terms | groups.slopes
    return Bound(
        binder,
        formula,
        variance,
        responses,
        factors,
        groups,
        weights,
        clusters,
        strata,
        timing,
        subset,
    )


def prepare(spec: Spec, data: Data) -> Rows:
    """Bind the arguments to the data, mask the rows and learn the design.

    A `variance` formula or a `correlation` gives a recipe in which its parameters are still zero.
    """
    bound = bind(spec, data)
    binder, formula, responses = bound.binder, bound.formula, bound.responses
    groups, weights, clusters = bound.groups, bound.weights, bound.clusters
    variance, strata, timing, subset = bound.variance, bound.strata, bound.timing, bound.subset
    scope = Scope(binder.compiler.used)
    mask = Mask(tuple(binder.columns), scope, weights, spec.weight_type == "frequency", subset)
    codebooks = binder.codebooks
    source = recoded(binder.selected(), codebooks, binder.all_labels)
    lagging = None
    if timing and binder.lags:
        source, lagging = learn_lags(source, binder.lags, timing, scope)
    check_comparisons(source, [*binder.roots, *(lag.operand for lag in binder.lags)], scope)
    masked = MaskedSource(source, mask, strict=spec.missing == "raise")
    head = masked.head()
    levels: list[Levels] = []
    if formula.groups:
        masked, levels = learn_levels(masked, groups.parts, drops_lone_rows=formula.absorbs)
        head = masked.head()  # rows may have been dropped
    if timing and spec.correlation != "unstructured":  # whose times may be labels
        check_times(masked, head, timing)
    check_totals(masked, responses[0].columns[0])
    expressions = bound.factors.values()
    learn_states(masked, [*responses, *expressions])
    for response in responses:
        check_response(response, first_values(masked, head, response))
    factors = learn_factors(masked, head, expressions)
    design = recent_design(formula, factors)
    if formula.absorbs:
        design = design.without_intercept()

    correlation = None
    if timing and spec.correlation:
        correlation = learn_correlation(spec.correlation, masked, timing, design.width)
        timing = correlation.timing

    recipe = Recipe(
        formula=spec.formula,
        design=design,
        responses=responses,
        scope=scope,
        shift=np.zeros(design.width + len(responses)),
        kinds={name: head.columns[name].stored_kind for name in binder.inputs},
        dtypes=head.dtypes,
        codebooks=codebooks,
        weights=weights,
        weight_type=spec.weight_type,
        clusters=within_strata(clusters, strata),
        survey=learn_survey(masked, strata, clusters) if spec.is_survey else None,
        timing=timing,
        lagging=lagging,
        correlation=correlation,
        groupings=groups.groupings(levels, factors, head, scope),
    )
    if design.constant.any() or formula.absorbs:  # only a constant can make up for a shift
        recipe = replace(recipe, shift=_shift(Batch(recipe, head))[: len(recipe.shift)])
    if variance:
        recipe = replace(recipe, log_variance=log_variance_of(variance, factors, head, scope))
    return Rows(masked, recipe)


def _expanded(formula: str, source: Source, not_in_dot: list[str]) -> Formula:
    """Parse a formula, in which `.` stands for all the columns but some."""
    if not (parsed := parse(formula)).has_dot:
        return parsed
    taken = set(map(source.find, not_in_dot))
    # A file's header may be in another case than the names that the formula takes out.
    as_written = {source.find(name): name for name in parsed.spans}
    dot = tuple(as_written.get(name, name) for name in source.names if name not in taken)
    return parse(formula, dot)


def _shift(head: Batch) -> Array:
    """Centre the dense columns, but not the constant, on the first rows, to save digits."""
    design = head.recipe.design
    block = head.block
    shift = np.zeros(block.width)
    shift[block.dummies.dense_at if block.dummies else slice(None)] = block.dense.mean(axis=1)
    is_centred = np.isin(np.arange(design.width), design.dense_columns) & (design.constant == 0)
    shift[: design.width] *= is_centred  # dummies may be codes once a recipe's groups are gone
    return shift


def log_variance_of(
    formula: Formula, factors: dict[str, Factor], head: Chunk, scope: Scope
) -> LogVariance:
    design = Design.of(formula.terms, factors)
    shift = design.first_means(head, scope)
    return LogVariance(formula.text.strip(), design, shift, np.zeros(design.width))
