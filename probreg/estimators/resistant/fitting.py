"""From rows to their MM estimate. The search needs all of them in memory."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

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
from probreg.estimators.resistant.mm import Resistant
from probreg.estimators.resistant.regression import Regression
from probreg.estimators.resistant.sandwich import errors_of
from probreg.estimators.resistant.search import Search
from probreg.numerics.arrays import Array, column_squares, root, weighted
from probreg.numerics.block import Block
from probreg.numerics.factor import Form, Triangle, inverse
from probreg.numerics.solve import Solution, first_gram, solve
from probreg.numerics.sums import Sum
from probreg.spelling import option

MOST_CELLS = 50_000_000
MOST_COLUMNS = 500
MOST_NAMED = 20
MEDIAN_ROWS = 2_000  # about so many give the columns' medians
FAR = 3.0  # median deviations, past which a predictor damps its row
ROUNDING = 1e-13  # of a residual, relative to the response


class _Gathered(NamedTuple):
    """The rows as they were given, without the aliased columns."""

    x: Array
    y: Array
    root_precision: Array
    counts: Array
    order: Array
    labels: pd.Index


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
    few = given.order[:: len(given.y) // MEDIAN_ROWS + 1]
    medians = np.median(np.vstack([given.x[:, few], given.y[few]]), axis=1)
    shift = rows.recipe.shift.copy()
    shifted = np.append(kept, -1)
    shift[shifted] = np.where(shift[shifted], medians, 0)
    rows = rows.under(shift=shift)

    with workers(), np.errstate(all="ignore"):
        search, r = _search(given, shift[shifted], few, plain.df_resid)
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


def _gathered(plain: Estimate, rows: Rows) -> _Gathered:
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
    return _Gathered(values[:-4], y, root_precision, counts, np.argsort(keys), table.index)


def _check_ties(recipe: Recipe, given: _Gathered) -> None:
    """Refuse a response that is mostly one value. One of two values is, or all but."""
    y, counts = given.y, given.counts
    is_tied = max(y == y.min(), y == y.max(), y == np.median(y), key=counts.dot)
    is_mostly_tied = counts @ is_tied > (counts.sum() + len(given.x)) / 2
    if _has_two_values(y) or (is_mostly_tied and recipe.design.constant.any()):
        raise _zero_scale(counts, is_tied, f"have {recipe.response} = {y[is_tied][0]:g}")


def _zero_scale(counts: Array, is_exact: Array, how: str) -> ProbregError:
    return ProbregError(
        f"{counts @ is_exact:,.0f} of {counts.sum():,.0f} rows {how}, so the resistant scale is "
        "zero, and every other row would count as wild. Use least squares with "
        f"{option('cov_type', 'robust')}, or model those rows apart from the rest."
    )


def _search(given: _Gathered, shift: Array, few: Array, df: int) -> tuple[Search, Array]:
    """Whiten the columns as the central rows have them, and give the triangle that undoes that."""
    is_dummy = np.array([_has_two_values(column) for column in given.x])
    furthest, squares = np.zeros(len(given.y)), np.square(_deviations(given.y, few))
    for column in np.flatnonzero(~is_dummy):
        deviations = _deviations(given.x[column], few)
        furthest = np.maximum(furthest, deviations)
        squares += np.square(deviations)
    damping = FAR / np.maximum(furthest, FAR)
    is_central = squares <= np.median(squares[few]) * (1 + 1e-9)
    x = given.x - shift[:-1, None]
    x *= given.root_precision
    r = Triangle.quickly((x * (damping * np.sqrt(given.counts))).T).r
    r *= np.sign(r.diagonal())[:, None]
    floor = ROUNDING * _typical(np.abs(given.y * given.root_precision), few)
    y = (given.y - shift[-1]) * given.root_precision
    regression = Regression(inverse(r).T @ x, y, given.counts, df, floor)
    dummies = np.linalg.qr(r[:, is_dummy])[0]
    return Search(regression, given.order, damping, is_central, dummies), r


def _has_two_values(values: Array) -> bool:
    """Tell whether they are two at most."""
    return bool(((values == values.min()) | (values == values.max())).all())


def _deviations(values: Array, few: Array) -> Array:
    """Give distances from the median, in units of a typical one."""
    deviations = np.abs(values - np.median(values[few]))
    return deviations / _typical(deviations, few)


def _typical(sizes: Array, few: Array) -> float:
    """Give the median of those that are not zero."""
    sample = sizes[few]
    return float(np.median(sample[sample > 0]) if sample.any() else sizes.max())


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
