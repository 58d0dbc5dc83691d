"""From rows to their MM estimate. The search needs all of them in memory."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
import scipy  # which loads a submodule on first use

from probreg.data.threads import workers
from probreg.design.recipe import Batch, Recipe
from probreg.design.rows import Rows
from probreg.errors import ProbregError, counted, listing
from probreg.estimators.description import Resistance
from probreg.estimators.estimate import Estimate
from probreg.estimators.least_squares import least_squares
from probreg.estimators.resistant import bisquare
from probreg.estimators.resistant.majority import MOST_COLUMNS, Gathered, has_two_values, search_of
from probreg.estimators.resistant.mm import Resistant
from probreg.estimators.resistant.sandwich import errors_of
from probreg.numerics.arrays import Array, column_squares, root, weighted
from probreg.numerics.block import Block
from probreg.numerics.factor import Form, inverse
from probreg.numerics.solve import Solution, first_gram, solve
from probreg.numerics.sums import Sum
from probreg.spelling import option

MOST_CELLS = 50_000_000
MOST_NAMED = 20


def fit_resistant(rows: Rows, solver: str) -> tuple[Resistant, Rows]:
    """Fit, and give the rows too, shifted by their medians: a wild mean would cost digits."""
    _check_design(rows)
    plain = least_squares(rows, solver)
    if not plain.df_resid:
        raise ProbregError(
            "There are as many coefficients as rows, so none can be told to be wild. Use fewer "
            "terms, or more rows."
        )
    kept = plain.coordinates.kept
    given = _gathered(plain, rows)
    _check_ties(rows.recipe, given)
    medians = np.median(np.vstack([given.x[:, given.few], given.y[given.few]]), axis=1)
    shift = rows.recipe.shift.copy()
    shifted = np.append(kept, -1)
    shift[shifted] = np.where(shift[shifted], medians, 0)
    rows = rows.under(shift=shift)

    with workers(), np.errstate(all="ignore"):
        search, r = search_of(given, shift[shifted], plain.df_resid)
        regression = search.regression
        start, scale = search.minimum()
        if scale <= 2 * regression.floor:
            is_exact = np.abs(regression.residuals(start)) <= 10 * regression.floor
            raise _zero_scale(given.counts, is_exact, "lie exactly on one fit")
        whitened = regression.m_minimum(start, scale)
        coef = np.zeros(len(shift) - 1)
        coef[kept] = inverse(r) @ whitened
        solution = _weighted_solution(rows, coef, scale, solver)
        _check_rank(plain, solution)
        q = (r @ solution.coordinates.basis[kept]).T @ regression.x
        e = regression.residuals(whitened)
        errors, leverage_form = errors_of(q, given.counts, e, regression.residuals(start), scale)
    sizes = np.abs(e) / (bisquare.M_CUTOFF * scale)
    # Rousseeuw and van Zomeren's (1990) cut-off for a robust distance, as a leverage
    distance = scipy.special.chdtri(max(plain.rank - 1, 1), 0.025)
    high_leverage = float((1 + distance) / (given.counts @ bisquare.weight(sizes)))
    estimate = Resistant(
        recipe=rows.recipe,
        row_counts=rows.row_counts,
        coordinates=solution.coordinates,
        params=np.ascontiguousarray(solution.params[:, 0]),
        coef=np.ascontiguousarray(solution.coef[:, 0]),
        ssr=plain.df_resid * scale**2,
        shifted_mean=float(solution.means[0]),
        solver=solution.method,
        errors=errors,
        resistance=_resistance(sizes, column_squares(q) > high_leverage, given.labels),
        weighted_ssr=float(solution.products[0, 0]),
        leverage_form=leverage_form,
        high_leverage=high_leverage,
    )
    return estimate, rows


def _check_design(rows: Rows) -> None:
    recipe = rows.recipe
    resistant = option("resistant", True)
    if recipe.groupings:
        name = recipe.groupings[0].name
        instead = f"Write them as dummies, as in 'y ~ x + C({name})'"
        if recipe.random:
            instead = f"Drop them, and allow for the groups with {option('cluster', name)}"
        kind = "random" if recipe.random else "absorbed"
        raise ProbregError(f"{resistant} cannot go with {kind} effects of groups. {instead}.")
    width, used = recipe.design.width, rows.row_counts.used
    if width > MOST_COLUMNS or width * used > MOST_CELLS:
        raise ProbregError(
            f"{resistant} holds the design in memory, and is limited to {MOST_COLUMNS} columns and "
            f"{MOST_CELLS:,} cells. This has {counted(used, 'row')} of {counted(width, 'column')}. "
            "Fit a sample, or use fewer terms."
        )


def _gathered(plain: Estimate, rows: Rows) -> Gathered:
    """Order the rows by a mix of their whitened values, which no change of units alters."""
    wanted = np.append(plain.coordinates.kept, plain.coordinates.width)
    mix = np.sqrt(np.arange(plain.rank + 1) + np.pi)
    length = np.sqrt(plain.ssr) or 1.0

    def columns(batch: Batch) -> Array:
        residuals = plain.residuals(batch)
        values = np.vstack([residuals.whitened(), residuals.e / length])
        # Signs only break ties, the residual's first, as a column's depends on its direction.
        keys = mix @ np.abs(values) + 1e-6 * values[-1] + 1e-9 * (mix @ values)
        ones = np.ones(batch.size)
        extra = [weighted(ones, root(batch.precision)), weighted(ones, batch.counts), keys]
        return np.vstack([batch.unshifted().dense[wanted], *extra])

    table = rows.labelled(columns, width=len(wanted) + 3)
    values = np.ascontiguousarray(table.to_numpy().T)
    y, root_precision, counts, keys = values[-4:]
    return Gathered(values[:-4], y, root_precision, counts, np.argsort(keys), table.index)


def _check_ties(recipe: Recipe, given: Gathered) -> None:
    """Refuse a response that is mostly one value. One of two values is, or all but."""
    y, counts = given.y, given.counts
    is_tied = max(y == y.min(), y == y.max(), y == np.median(y), key=counts.dot)
    is_mostly_tied = counts @ is_tied > (counts.sum() + len(given.x)) / 2
    if has_two_values(y) or (is_mostly_tied and recipe.design.constant.any()):
        raise _zero_scale(counts, is_tied, f"have {recipe.response} = {y[is_tied][0]:g}")


def _zero_scale(counts: Array, is_exact: Array, how: str) -> ProbregError:
    return ProbregError(
        f"{counts @ is_exact:,.0f} of {counts.sum():,.0f} rows {how}, so the resistant scale is "
        "zero, and every other row would count as wild. Use least squares with "
        f"{option('cov_type', 'robust')}, or model those rows apart from the rest."
    )


def _weighted_solution(rows: Rows, coef: Array, scale: float, solver: str) -> Solution:
    """Solve least squares under the final weights, which gives the same coefficients again."""

    def scan(function: Callable[[Block, Array | None], Sum], form: Form) -> Sum:
        def summarise(batch: Batch) -> Sum:
            e = weighted(batch.y[0] - batch.x.times(coef), root(batch.precision))
            weights = weighted(bisquare.weight(e / (bisquare.M_CUTOFF * scale)), batch.weights)
            return function(batch.unshifted() if form == "raw" else batch.block, weights)

        return rows.total(summarise, form)

    problem = replace(rows.problem(), scan=scan)
    return solve(problem, solver, first_gram(problem, solver), rows.row_counts.used)


def _check_rank(plain: Estimate, solution: Solution) -> None:
    if len(columns := np.setxor1d(plain.coordinates.kept, solution.coordinates.kept)):
        raise ProbregError(
            f"Only wild rows tell {listing([plain.names[column] for column in columns])} from the "
            "other columns. Merge some levels, or leave out that term."
        )


def _resistance(sizes: Array, is_far_out: Array, labels: pd.Index) -> Resistance:
    """Name the furthest of the rows that count for nothing, in the data's order."""
    rejected = np.flatnonzero(sizes >= 1)
    named = np.sort(rejected[np.argsort(-sizes[rejected], kind="stable")[:MOST_NAMED]])
    texts = [listing([label]) for label in labels[named].tolist()]
    return Resistance(len(rejected), texts, int(is_far_out[rejected].sum()))
