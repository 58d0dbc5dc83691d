"""The S estimate: the coefficients whose residuals have the least M scale.

That scale has many local minima. As in fast-S (Salibián-Barrera and Yohai 2006), many starts are
improved a little on a few rows, and only the best go on to more. Most starts are exact fits to
nonsingular subsamples (Koller and Stahel 2017). With many columns hardly any of those is free of
wild rows, so L1 fits are tried too, and the dummies' part is refitted by L1 (Maronna and Yohai
2000).

The subsamples are pseudo-random, from a fixed seed and an order that the rows' values decide.
"""

from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np

from probreg.estimators.resistant import bisquare
from probreg.estimators.resistant.regression import Candidates, Regression
from probreg.numerics.arrays import Array, column_squares

SUBSAMPLES = 500
FEWEST_SUBSAMPLES = 10
MOST_COST = 1e9  # subsamples × rows × columns²
# The rows that the first and second stages see: at least so many, and so many for each column.
SCREENING_ROWS = (400, 10)
REFINING_ROWS = (3_000, 30)
SURVIVORS = 20
FINALISTS = 5
CLOSE = 1.1  # a ratio of scales on a sample, which all the rows might reverse
SAME = 1e-7  # a relative difference between the scales of one minimum
TIE_BREAK = 1e-9
INDEPENDENT = 1e-7  # of a row's length, that must lie outside the span of those before it


@dataclass(frozen=True, eq=False)
class Search:
    """A regression, with what guides the search."""

    regression: Regression
    order: Array  # of the rows, whatever order they came in
    damping: Array  # for each row: 1, or less the further out one of its predictors lies
    is_central: Array  # whether it is in the half nearest to the medians, the response's too
    dummies: Array  # a basis, as columns, of the coefficients that involve only two-valued columns

    def minimum(self) -> tuple[Array, float]:
        """Give the coefficients and the scale."""
        larger = self._sample(*REFINING_ROWS)
        smaller = larger._sample(*SCREENING_ROWS)
        random = np.random.default_rng(0)
        regression = larger.regression
        damped = larger.damping**2
        weights = [np.ones(len(damped)), damped, damped * np.where(larger.is_central, 1, 1e-3)]
        l1_fits = regression.least_absolute(np.array(weights))
        everywhere = np.ones(len(smaller.order), bool)
        minima = larger._minima(np.vstack([smaller._screened(everywhere, random), l1_fits]))
        # Subsamples of the rows that the best fit so far believes are far more often clean.
        coef, scale = minima[0]
        residuals = smaller.regression.residuals(coef)
        believed = np.abs(residuals) < bisquare.M_CUTOFF * scale
        starts = [smaller._screened(believed, random), *larger._with_dummies_refitted(coef)]
        minima = _distinct(minima + larger._minima(np.vstack(starts)))
        if len(larger.order) == len(self.order):
            return minima[0]
        close = [minimum for minimum in minima[:2] if minimum[1] < CLOSE * minima[0][1]]
        minima = _distinct([self.regression.s_minimum(*minimum) for minimum in close])
        coef, scale = minima[0]
        minima += [self.regression.s_minimum(c, scale) for c in self._with_dummies_refitted(coef)]
        return _distinct(minima)[0]

    def _sample(self, least: int, per_column: int) -> "Search":
        """Take rows in order, favouring leverage so that rare levels are seen. Counts undo that."""
        regression = self.regression
        width, height = regression.x.shape
        size = max(least, per_column * width)
        chosen, counts, df = self.order, regression.counts[self.order], regression.df
        if height > 1.5 * size:
            shares = (column_squares(regression.x) * self.damping**2)[self.order] * counts
            shares = shares / shares.sum() + counts / counts.sum()
            rates = np.minimum(size * shares / 2, 1)
            is_chosen = np.diff(np.floor(np.cumsum(np.r_[np.sqrt(0.5), rates]))) > 0
            chosen, counts = chosen[is_chosen], counts[is_chosen] / rates[is_chosen]
            df = counts.sum() * (1 - width / size)
        x, y = regression.x.take(chosen, axis=1), regression.y[chosen]
        order = np.arange(len(chosen))
        # A level of two rows far apart fits either equally well. Rounding must not decide which.
        counts = counts * (1 + TIE_BREAK * np.sin(order))
        sample = Regression(x, y, counts, df, regression.floor)
        return Search(sample, order, self.damping[chosen], self.is_central[chosen], self.dummies)

    def _screened(self, is_allowed: Array, random: np.random.Generator) -> Array:
        """Give the best of the exact fits to subsamples of the allowed rows, after two steps."""
        regression = self.regression
        width, height = regression.x.shape
        count = int(np.clip(MOST_COST / (height * width**2), FEWEST_SUBSAMPLES, SUBSAMPLES))
        if is_allowed.sum() < width:
            is_allowed = np.ones(height, bool)
        starts = exact_fits(regression.x[:, is_allowed], regression.y[is_allowed], count, random)
        halfway = regression.reweighted(starts, 1).best(count // 4)
        return regression.reweighted(halfway.coefs, 2).best(SURVIVORS).coefs

    def _minima(self, starts: Array) -> list[tuple[Array, float]]:
        """Take the most promising starts all the way down."""
        regression = self.regression
        candidates = regression.reweighted(starts, 8).best(len(starts))
        finalists = _apart(regression, candidates)[:FINALISTS]
        return _distinct([regression.s_minimum(*finalist) for finalist in finalists])

    def _with_dummies_refitted(self, coef: Array) -> list[Array]:
        """Free any level that is fitted to a wild row, which no small step can do."""
        if self.dummies.shape[1] < 2:
            return []
        regression = self.regression
        part = replace(regression, x=self.dummies.T @ regression.x, y=regression.residuals(coef))
        return [coef + self.dummies @ part.least_absolute(np.ones((1, len(part.y))))[0]]


def exact_fits(x: Array, y: Array, count: int, random: np.random.Generator) -> Array:
    """Fit `count` subsamples exactly. Each grows by a row that is independent of those it has."""
    width, height = x.shape
    lengths = np.sqrt(column_squares(x)) + 1e-300
    rows, targets = (x / lengths).T, y / lengths
    coefs = np.zeros((count, width))
    bases = np.zeros((count, width, width))

    def outside(vectors: Array, basis: Array) -> Array:
        for _ in range(2):  # Gram-Schmidt twice is orthogonal to working precision
            vectors = vectors - (vectors[:, None] @ basis.mT @ basis)[:, 0]
        return vectors

    for step in range(width):
        picked = random.integers(height, size=count)
        probe, priorities = random.normal(size=width), random.random(count)
        new = outside(rows[picked], bases[:, :step])
        if len(stuck := np.flatnonzero(column_squares(new.T) < INDEPENDENT**2)):
            # A row is outside the span if it has a part along a random direction that is.
            basis = bases[stuck, :step]
            directions = outside(np.tile(probe, (len(stuck), 1)), basis)
            ranks = np.cumsum(np.abs(directions @ rows.T) > INDEPENDENT, axis=1)
            picked[stuck] = (ranks > priorities[stuck, None] * ranks[:, -1:]).argmax(axis=1)
            new[stuck] = outside(rows[picked[stuck]], basis)
        sizes = np.sqrt(column_squares(new.T))
        sizes[sizes < INDEPENDENT] = np.inf  # these rows span no more
        bases[:, step] = new / sizes[:, None]
        misses = targets[picked] - np.einsum("kj,kj->k", rows[picked], coefs)
        coefs += bases[:, step] * (misses / sizes)[:, None]
    return coefs


def _apart(regression: Regression, candidates: Candidates) -> list[tuple[Array, float]]:
    """Leave out those that are far worse than the first, or are on the way to an earlier one."""
    coefs, scales = candidates
    fitted = coefs @ regression.x / scales[0]
    kept: list[int] = []
    for index in np.flatnonzero(scales < CLOSE * scales[0]).tolist():
        gaps = np.minimum(np.square(fitted[kept] - fitted[index]), 1).mean(axis=1)
        if (gaps > 0.01).all():
            kept.append(index)
    return [(coefs[index], scales[index]) for index in kept]


def _distinct(minima: list[tuple[Array, float]]) -> list[tuple[Array, float]]:
    """Sort by scale. Of equal minima the earliest is kept, so that rounding does not choose."""
    kept: list[tuple[Array, float]] = []
    for coef, scale in minima:
        if all(abs(scale / other - 1) > SAME for _, other in kept):
            kept.append((coef, scale))
    return sorted(kept, key=itemgetter(1))
