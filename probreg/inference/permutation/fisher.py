"""Fisher's test of a constant effect, and the effects that it does not reject."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from probreg.design.mask import shown_name
from probreg.design.preparing.extending import with_column
from probreg.design.recipe import Batch, Recipe
from probreg.design.rows import Rows
from probreg.errors import ProbregError, counted, listing, nearest
from probreg.estimators.estimate import Estimate
from probreg.formula.lags import inputs_of
from probreg.inference.contrasts import Contrasts
from probreg.inference.covariances.choice import sandwich
from probreg.inference.permutation import assignments
from probreg.inference.permutation.paths import (
    Paths,
    followed_grouping,
    label_of,
    of_clusters,
    of_rows,
)
from probreg.inference.permutation.refits import Refits, Statistics
from probreg.spelling import as_given, option
from probreg.terminal import Progress

MOST_CELLS = 50_000_000  # rows × columns, which are held in memory
MOST_WORK = 20_000_000_000  # assignments × rows that differ in the column
BATCH_CELLS = 2**16  # so that a batch's few arrays stay in the cache
SMALL = 0.5  # of the median cluster's weight


class SmallCluster(NamedTuple):
    """A lone treated cluster, with its weight over the median in its block."""

    label: str
    ratio: float


class Swapping(NamedTuple):
    """What was reassigned among which units, and any sign that they were not alike."""

    variable: str
    cluster: str | None
    units: int
    periods: str
    within: Sequence[str]
    small_cluster: SmallCluster | None
    followed_grouping: str | None


@dataclass(frozen=True)
class Permuted:
    """The outcome of a permutation test."""

    term: str
    estimate: float
    statistic: float
    p_value: float
    lower: float
    upper: float
    alpha: float
    assignments: int  # that were compared, the actual one included
    is_enumerated: bool
    is_studentised: bool
    inestimable: int  # assignments that were left out
    swapping: Swapping


def permute(
    estimate: Estimate,
    rows: Rows,
    variable: str,
    within: Sequence[str],
    draws: int,
    alpha: float,
    seed: int,
) -> Permuted:
    _check_reassignable(rows.recipe, variable)
    column = _tested_column(estimate, variable)
    paths = _paths(estimate, rows, variable, within)
    count = assignments.count(paths.start, paths.block)
    if count == 1:
        where = f" within each block of {listing(within)}" if within else ""
        raise ProbregError(
            f"Every unit has the same {variable!r}{where}, so there is nothing to reassign. Test "
            "a variable that differs between units, in blocks that hold both kinds."
        )
    refits = Refits.of(estimate, paths, variable, column)
    wanted = int(count) - 1 if count <= draws else draws
    if wanted * len(refits.e) > MOST_WORK:
        raise ProbregError(
            f"{wanted:,} refits of {counted(len(refits.e), 'row')} would take too long. Give "
            f"{option('draws', MOST_WORK // len(refits.e))} or fewer."
        )
    size = max(BATCH_CELLS // len(refits.e), estimate.rank // 4, 1)
    if count <= draws:
        batches = assignments.every(paths.start, paths.block, size)
    else:
        batches = assignments.drawn(paths.start, paths.block, size, draws, seed)
    parts = [actual := refits.under(paths.start[None])]
    with Progress("Refitting", "assignments", wanted) as bar:
        for batch in batches:
            parts.append(refits.under(batch))
            bar.advance(len(batch))
    statistics = Statistics(*np.hstack(parts))
    compared = len(statistics.level)
    coefficient = float(estimate.params[column])
    reaching = statistics.reach(actual, -coefficient / refits.unit_of_delta)
    fewest = int(alpha * compared * (1 + 1e-12)) + 1  # that give p > alpha
    lower, upper = coefficient + refits.unit_of_delta * statistics.limits(actual, fewest)
    return Permuted(
        term=estimate.names[column],
        estimate=coefficient,
        statistic=_studentised(estimate, rows, column) if paths.lone is None else coefficient,
        p_value=float(reaching.mean()),
        lower=float(lower),
        upper=float(upper),
        alpha=alpha,
        assignments=compared,
        is_enumerated=count <= draws,
        is_studentised=paths.lone is None,
        inestimable=wanted + 1 - compared,
        swapping=_swapping(rows.recipe, paths, variable, within),
    )


def _check_reassignable(recipe: Recipe, variable: str) -> None:
    """Refuse a variable unless the design, and nothing else, is made from it."""
    design = recipe.design
    if not isinstance(variable, str):
        raise ProbregError("The variable to reassign is one column, given by its name.")
    parts = {
        "the response": recipe.responses[0].columns,
        "the weights": recipe.weights.columns if recipe.weights else (),
        "an absorbed grouping": [name for g in recipe.groupings for name in g.variables],
        "a lag": inputs_of(recipe.lags),
    }
    for part in (part for part, names in parts.items() if variable in names):
        raise ProbregError(
            f"{variable!r} has a part in {part}, which a permutation test holds as it is. Test a "
            "column that only the terms use: the lag itself, or a copy if the rest should stay."
        )
    if variable in design.uses:
        return
    for name, columns in design.term_columns.items():
        if variable in (":".join(name), *(design.names[column] for column in columns)) and name:
            sources = [c for factor in name for c in design.factors[factor].expression.columns]
            raise ProbregError(
                f"{variable!r} is a term, and it is a column that is reassigned. Name the one "
                f"that was assigned, of {listing(dict.fromkeys(sources))}."
            )
    raise ProbregError(f"The model has no variable {variable!r}. {nearest(variable, design.uses)}")


def _tested_column(estimate: Estimate, variable: str) -> int:
    """Find the variable's one coefficient. Any that groups or dummies explain do not count."""
    unknown = Contrasts.of_coefficients(estimate, labelled=False).unknown
    columns = sorted(set(estimate.recipe.design.variable_columns[variable]) - set(unknown))
    if not columns:
        raise ProbregError(
            f"No coefficient of {variable!r} can be told from the other columns and groups. Drop "
            "what explains it; or for a difference in differences, write treated:post with both "
            "as 0/1 numbers."
        )
    if len(columns) > 1:
        raise ProbregError(
            f"A permutation test is of one coefficient, and {variable!r} has "
            f"{listing([estimate.names[column] for column in columns])}. Keep one term of it, as "
            f"in 'y ~ treated:post | id + year'; or two of its levels, with {option('subset')}."
        )
    return columns[0]


def _paths(estimate: Estimate, rows: Rows, variable: str, within: Sequence[str]) -> Paths:
    recipe = rows.recipe
    if len(recipe.clusters) > 1:
        raise ProbregError(
            "A permutation test swaps one kind of unit, and this fit has two clusterings. Keep "
            f"the one that was assigned, as with {as_given('cluster', recipe.clusters[0].name)}."
        )
    held = estimate.row_counts.used if recipe.clusters else estimate.nobs
    if held * (estimate.rank + 2) > MOST_CELLS:
        raise ProbregError(
            f"A permutation test holds at most {MOST_CELLS:,} cells, and this fit has "
            f"{counted(held, 'observation')} of {counted(estimate.rank + 2, 'column')}. Absorb "
            "any dummies, or fit the means of units and periods."
        )
    chunk = reduce(with_column, within, rows).masked.whole
    return (of_clusters if recipe.clusters else of_rows)(recipe, chunk, variable, within)


def _studentised(estimate: Estimate, rows: Rows, column: int) -> float:
    """Give t. Its small-sample factor is the same in every refit, so those do without it."""
    covariance = sandwich(estimate, rows, "cluster" if rows.recipe.clusters else "HC1")
    coefficient = estimate.params[column]
    with np.errstate(divide="ignore"):
        return float(
            coefficient and coefficient / np.nan_to_num(covariance.standard_errors[column])
        )


def _swapping(recipe: Recipe, paths: Paths, variable: str, within: Sequence[str]) -> Swapping:
    units = len(paths.start)
    if not recipe.clusters:
        followed = followed_grouping(recipe, paths, variable)
        return Swapping(variable, None, units, "", within, None, followed)
    [cluster] = recipe.clusters
    small = None
    if (lone := paths.lone) is not None:
        sizes = np.bincount(paths.unit, Batch(recipe, paths.chunk).weights)
        ratio = sizes[lone] / np.median(sizes[paths.block == paths.block[lone]])
        labels = cluster.evaluate(paths.chunk, recipe.scope)
        if ratio < SMALL:
            small = SmallCluster(label_of(labels, (paths.unit == lone).argmax()), ratio)
    return Swapping(variable, shown_name(cluster.name), units, paths.periods, within, small, None)
