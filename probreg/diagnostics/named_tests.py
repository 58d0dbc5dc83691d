"""The textbook tests of constant variance: Breusch-Pagan, White and Goldfeld-Quandt.

After WLS, squared *weighted* residuals are regressed on the *unweighted* variables. After a
variance model, whose likelihood equations force its own directions to zero, only the directions
outside it are tested, and counted in the df.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from probreg.core.arrays import Array, quantiles, root, weighted
from probreg.core.distributions import chi2_p_value, f_p_value
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.diagnostics.auxiliary import (
    Auxiliary,
    gram_beside,
    has_slopes,
    modelled,
    standard_fitted,
    whitened_beside,
)
from probreg.diagnostics.profile import cut_points
from probreg.inference.estimate import Estimate, Residuals
from probreg.inference.records import Test

MOST_PRODUCTS = 300


def breusch_pagan_and_white(estimate: Estimate, rows: Rows) -> dict[str, Test]:
    solution, whitener, n = estimate.solution, estimate.whitener, estimate.nobs
    # Products of orthonormal columns span what products of the design's own do, at any origin.
    slopes = (
        solution.slope_basis()
        if estimate.df_model**2 < 2 * MOST_PRODUCTS
        else np.empty((solution.rank, 0))
    )
    count, unit = slopes.shape[1], np.sqrt(solution.weight)
    pairs, lifted = count * (count + 1) // 2, whitener.lift(slopes * unit)
    base = len(spread.gamma) if (spread := estimate.recipe.spread) else 1

    def summarise(batch: Batch) -> Array:
        at = Residuals(estimate, batch)
        plain = whitener.rows(at.x)
        block = plain.resized(np.empty((len(plain.dense) + pairs + base + 3, batch.size)))
        own, products, rest = np.split(block.dense, [len(plain.dense), len(plain.dense) + pairs])
        own[:], columns, start = plain.dense, plain.times(lifted), 0
        for first in range(count):
            np.multiply(
                columns[first], columns[first:], out=products[start : start + count - first]
            )
            start += count - first
        fitted = standard_fitted(at)
        rest[:] = np.vstack([modelled(batch), fitted, fitted**2, at.e**2 * (n / estimate.ssr) - 1])
        return block.scaled(root(at.counts)).gram()

    gram = whitened_beside(whitener, rows.total(summarise, width=4 * (pairs + base + 3)))
    gram[: solution.rank] *= unit
    gram[:, : solution.rank] *= unit
    linear, quadratic = np.arange(solution.rank), np.arange(solution.rank + pairs)
    auxiliary = Auxiliary.of(gram, n).given(len(quadratic) + np.arange(base))

    def test(hypothesis: str, columns: Any, variance: float) -> Test:
        part, df = auxiliary.explained(columns)
        if df and df + base < n and auxiliary.left > 1e-10 * n:
            return Test(hypothesis, part / variance, df, chi2_p_value(part / variance, df))
        if df:
            return Test(hypothesis, reason="the residuals are too few, or all of one size")
        return Test(
            hypothesis,
            reason="the variance model already fits all these directions"
            if spread
            else "there are no predictors",
        )

    white = test("against squares and products", quadratic, auxiliary.left / n)
    if (not pairs or not white.df <= n / 2) and has_slopes(estimate):
        white = test(
            "against fitted values and their squares, as the design is wide",
            [-3, -2],
            auxiliary.left / n,
        )
    return {
        "breusch_pagan": test("Koenker's form, against the predictors", linear, auxiliary.left / n),
        "breusch_pagan_normal": test("the original form, for normal errors", linear, 2),
        "white": white,
    }


def goldfeld_quandt(
    estimate: Estimate, rows: Rows, name: str, values: Callable[[Residuals], Array]
) -> Test:
    """Refit each side of the median of a variable, and compare the variances: upper over lower."""
    n, rank = estimate.nobs, estimate.solution.rank
    known, counts = cut_points(estimate, rows, values)
    size = len(known) if counts is None else counts.sum()
    cut = known[
        np.abs(known - quantiles(known, counts, np.array([(size // 2 - 1) / (size - 1)]))).argmin()
    ]
    if cut == known.max():  # ties stay together, so they go to the upper side
        cut = known[known < cut].max(initial=known.min())
    hypothesis = f"two-sided, {name} above {cut:.6g} against the rest"

    def summarise(batch: Batch) -> tuple[Any, ...]:
        at = Residuals(estimate, batch)
        upper = values(at) > cut
        sides = [weighted(side * 1.0, at.counts) for side in (~upper, upper)]
        return tuple((gram_beside(at.q, at.e[None], side), side.sum()) for side in sides)

    variances, dfs = [], []
    for gram, size in rows.total(summarise):
        gram = whitened_beside(estimate.whitener, gram)
        part, used = Auxiliary(gram, np.ones(rank + 1)).explained(np.arange(rank))
        if size <= used or gram[-1, -1] - part <= 1e-12 * estimate.ssr / n:
            return Test(hypothesis, reason="one side has too few rows, or is fitted exactly")
        dfs.append(round(size) - used)
        variances.append((gram[-1, -1] - part) / dfs[-1])
    ratio = variances[1] / variances[0]
    p_value = 2 * min(f_p_value(ratio, dfs[1], dfs[0]), f_p_value(1 / ratio, dfs[0], dfs[1]))
    return Test(hypothesis, ratio, dfs[1], p_value, dfs[0])
