"""Automatic HAC: Bartlett's weights on prewhitened scores, with each contrast's own df.

A contrast's error is Σ q[t]·u[t]. For any ρ that equals Σ q̃[t]·ε[t], where ε[t] = u[t] - ρ·u[t-1]
and q̃[t] = q[t] + ρ·q̃[t+1]. So one filter on the residuals whitens every contrast's scores at once,
whether they persist as a trend's do, or not at all.

On a panel that serves for each time's mean. The scores within times belong to no one series of
errors, so they are prewhitened by a VAR(1), as by Andrews and Monahan (1992).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy  # which loads a submodule on first use
from scipy.linalg import lapack

from probreg.errors import ProbregError, counted
from probreg.estimators.estimate import Estimate
from probreg.inference.contrasts import Contrasts, QuadraticForm
from probreg.inference.covariances.covariance import Autocorrelation, Covariance
from probreg.inference.covariances.degrees import Degrees, Reference
from probreg.numerics.arrays import Array, column_squares, inner
from probreg.numerics.sums import Serial

MOST_PERSISTENCE = 0.97  # Andrews and Monahan's cap on a filter's roots
NEAR_ONE = 3  # over T: nearer than this, T times cannot tell ρ from 1
PERIODS_PER_COLUMN = 2  # with fewer, one common AR(1) coefficient replaces the VAR
PERIODS_PER_DF = 3  # independent ones, for a VAR; set by simulation
MOST_SHARED = 0.5  # of a variance
FEWEST_PERIODS = 4
FEWEST_DF = 2
NEGLIGIBLE = 1e-13  # relative: of a variance, or of a distant time's weight in the filter
Summary = Callable[[Array, int], Array]  # of columns × periods, over spans of up to so many lags


@dataclass(frozen=True, eq=False)
class Series:
    """A fit, period by period."""

    periods: int
    products: Serial  # of the whitened columns, any others that were fitted, and the residuals
    total: Callable[[Summary, int], Array]  # over the whitened columns and the residuals
    blind: Array | None
    within: Array | None = None  # what rows that share a time add to its scores


def products_of(columns: Array, periods: int) -> Serial:
    lags = int(4 * (periods / 100) ** (2 / 9))  # Newey and West (1994)
    return Serial.of(_products, columns, lags)


class _Part(NamedTuple):
    """A share of the covariance, with the products that show how each contrast persists in it."""

    matrix: QuadraticForm
    gram: QuadraticForm
    lagged: QuadraticForm


def prewhitened(estimate: Estimate, series: Series) -> Covariance:
    periods = series.periods
    if periods < FEWEST_PERIODS:
        raise ProbregError(
            f"There are {counted(periods, 'time')}, too few to estimate how the errors are "
            "correlated over time. Cluster by the units instead."
        )
    rank = estimate.rank
    products = series.products
    lags = products.lags
    gram, lagged, windowed, levered = products.total
    df = periods - gram[:-1, :-1].trace()
    rho = shared = 0.0
    if df > 1.5 and gram[-1, -1] > NEGLIGIBLE * estimate.ssr:  # not so with a dummy for each time
        ends = np.c_[products.head[:, 0], products.tail[:, -1]]
        rho = _reml(gram, lagged, ends, df, most=_largest_root(periods))
        # Neighbouring residuals share fitted values, which takes this much from a mean's variance.
        shared = float(np.clip((windowed - gram)[:-1, :-1].trace() / df, 0, MOST_SHARED))

    def scores(columns: Array) -> Array:
        return _filtered(columns[:rank], columns[-1], rho) / np.sqrt(1 - shared)

    def part(*matrices: Array) -> _Part:
        return _Part(*(QuadraticForm(whole[:rank, :rank], estimate.whitener) for whole in matrices))

    within = None
    persistence = rho
    if series.within is None:
        reach = int(np.log(NEGLIGIBLE) / np.log(max(abs(rho), NEGLIGIBLE)))
        matrix = series.total(lambda columns, _: bartlett(scores(columns), lags), lags + 1 + reach)
        of_means = matrix
    else:
        between = series.total(lambda columns, _: scores(columns), periods)
        recoloured, common = _by_var(series.within, estimate.ssr / estimate.nobs, lags)
        matrix = bartlett(between + recoloured[:rank], lags)
        of_means = bartlett(between, lags)
        within = part(bartlett(recoloured, lags), *_products(series.within, lags)[:2])
        share = _share(within.matrix.matrix.trace(), of_means.trace())
        persistence += (common - rho) * float(share)
    uneven = QuadraticForm((levered - (1 - df / periods) * gram)[:rank, :rank], estimate.whitener)
    degrees = _Noise(
        part(of_means, gram, lagged), within, uneven, rho, periods, lags, estimate.df_resid
    )
    order = Autocorrelation(lags, periods, within is not None, max(persistence, 0.0))
    blind = None if series.blind is None else series.blind[:rank, :rank]
    return Covariance(estimate, "HAC", matrix, degrees, autocorrelation=order, blind=blind)


def independent_periods(periods: int, persistence: Array | float) -> Array:
    """Give how many independent periods an AR(1) series is worth, for estimating its mean."""
    return periods * (1 - np.asarray(persistence)) / (1 + persistence)


def bartlett(scores: Array, lags: int) -> Array:
    """Give Newey and West's (1987) sum, as the Gram matrix of moving sums of lags + 1 scores."""
    windows = _windows(scores, lags)
    return inner(windows, windows) / (lags + 1)


def _windows(columns: Array, lags: int) -> Array:
    running = np.cumsum(np.pad(columns, ((0, 0), (lags + 1, lags))), axis=1)
    return running[:, lags + 1 :] - running[:, : -lags - 1]


def _products(columns: Array, lags: int) -> Array:
    """Give the Gram matrix, neighbours' products, `bartlett`'s diagonal and a Gram by leverage."""
    lagged = columns[:, 1:] @ columns[:, :-1].T
    windows = _windows(columns, lags)
    windowed = np.diag(np.einsum("ij,ij->i", windows, windows) / (lags + 1))
    levered = columns * np.sqrt(column_squares(columns[:-1]))
    symmetric = (lagged + lagged.T) / 2
    return np.array([inner(columns, columns), symmetric, windowed, inner(levered, levered)])


def _largest_root(periods: int) -> float:
    return min(MOST_PERSISTENCE, 1 - NEAR_ONE / periods)


def _reml(gram: Array, lagged: Array, ends: Array, df: float, most: float) -> float:
    """Estimate the ρ of AR(1) errors by REML, from the products of the columns and the residuals.

    The residuals' own correlation is far too low beside a trend: 0.66 for 0.8, from 60 times.
    """
    inside = gram - ends @ ends.T
    # Rows that share a time tell the rest of each coefficient, whatever ρ is.
    values, axes = np.linalg.eigh(gram[:-1, :-1])
    gram = gram.copy()
    gram[:-1, :-1] = (axes * np.maximum(values, 1)) @ axes.T

    def score(rho: float) -> float:
        """Differentiate log(1 - ρ²) - log|X'X| - df·log(SSR), after Prais and Winsten's filter."""
        inverse = np.linalg.inv(gram - 2 * rho * lagged + rho**2 * inside)
        slope = 2 * (rho * inside - lagged)
        of_ssr = inverse[-1] @ slope @ inverse[-1] / inverse[-1, -1]
        of_determinant = (inverse * slope).sum() - of_ssr
        return float(-2 * rho / (1 - rho**2) - of_determinant - df * of_ssr)

    limit = float(np.copysign(most, score(0)))
    if score(limit) * limit >= 0:
        return limit
    return float(scipy.optimize.brentq(score, 0, limit, xtol=NEGLIGIBLE))


def _filtered(q: Array, residuals: Array, rho: float) -> Array:
    """Give the scores q̃·ε. The recursion for q̃ solves a bidiagonal system."""
    innovations = np.append(residuals[0], residuals[1:] - rho * residuals[:-1])
    band = np.full((2, len(residuals)), -rho, order="F")
    return lapack.dtbtrs(band, q.T, diag="U")[0].T * innovations


def _by_var(scores: Array, variance: float, lags: int) -> tuple[Array, float]:
    """Prewhiten by a VAR(1) and recolour. Give the scores' common lag-1 correlation too."""
    periods = scores.shape[1]
    values, axes = np.linalg.eigh(inner(scores, scores))
    varies = values > NEGLIGIBLE * variance  # seasons and trends do not, within a time
    if not varies.any():
        return np.zeros_like(scores), 0.0
    values, axes = values[varies], axes[:, varies]
    scores = axes.T @ scores
    lagged = scores[:, 1:] @ scores[:, :-1].T
    identity = np.eye(len(values))
    common = float(lagged.trace() / values.sum())
    share = max(1 - PERIODS_PER_COLUMN * len(values) / periods, 0)
    matrix = share * lagged / values + (1 - share) * common * identity
    # Least squares falls short by (1 + (k + 2)·a)/T, for k series that each persist by a.
    roots = share * matrix.trace() + (1 - share) * common
    matrix += ((1 + roots) * identity + 2 * matrix) / periods
    most = _largest_root(periods)
    matrix *= most / max(np.abs(np.linalg.eigvals(matrix)).max(), most)
    innovations = np.pad(scores[:, 1:] - matrix @ scores[:, :-1], ((0, 0), (1, 0)))
    # The first time is lost, and a window of scores that sum to zero loses its share of them all.
    kept = (1 - 1 / periods) * (1 - (lags + 1) / periods)
    return axes @ np.linalg.solve(identity - matrix, innovations) / np.sqrt(kept), common


@dataclass(frozen=True, eq=False)
class _Noise(Degrees):
    """Satterthwaite's df: 1/df is half the variance of the log of an estimated variance."""

    between: _Part  # whose products are those of the columns
    within: _Part | None  # whose products are those of the scores
    uneven: QuadraticForm  # the columns' Gram matrix, by each time's leverage less the mean
    rho: float
    periods: int
    lags: int
    most: float

    def of(self, contrasts: Contrasts) -> Array:
        of_sums, of_rho = self._inverse_df(lambda form: form.along(contrasts))
        return self._df(of_sums + of_rho)

    def joint(self, hypotheses: Sequence[Contrasts]) -> list[Reference]:
        return list(map(self._reference, hypotheses))

    def _reference(self, contrasts: Contrasts) -> Reference:
        """Take the sums as Wishart. An error in ρ then scales all the contrasts together."""
        basis = np.linalg.qr(contrasts.dense())[0]
        of_sums, of_rho = self._inverse_df(lambda form: np.trace(basis.T @ form.matrix @ basis))
        reference = Reference.hotelling(float(self._df(of_sums)), len(contrasts))
        if (df := reference.df_denom) <= FEWEST_DF:
            return reference
        return reference._replace(df_denom=float(self._df(1 / df + of_rho)))

    def _df(self, inverse: Array) -> Array:
        return np.minimum(np.maximum(1 / inverse, FEWEST_DF), self.most)

    def _inverse_df(self, along: Callable[[QuadraticForm], Array]) -> tuple[Array, Array]:
        """Give what the sums add to 1/df, and what the estimate of ρ adds."""
        periods = self.periods
        width = self.lags + 1
        of_sums = np.asarray(((2 * width**2 + 1) / (3 * width) + 1) / periods)  # Σw², and 1 more
        # That 1 is for scores of uneven size. A contrast that rests on a few times needs more.
        squares = along(self.between.gram)
        of_few = np.maximum(_ratio(along(self.uneven), squares) - 1 / periods, 0)
        # If a contrast's weights persist by λ, its log-variance has a slope of 2λ/(1 - ρλ) in ρ.
        persistence = _ratio(along(self.between.lagged), squares).clip(-1, 1)
        slope = 2 * persistence / (1 - self.rho * persistence)
        of_rho = slope**2 * (1 - self.rho**2) / periods / 2
        if self.within is None:
            return of_sums + of_few, of_rho
        share = _share(along(self.within.matrix), along(self.between.matrix))
        persistence = _ratio(along(self.within.lagged), along(self.within.gram))
        independent = independent_periods(periods, persistence.clip(0, MOST_PERSISTENCE))
        of_var = PERIODS_PER_DF * (1 / independent - 1 / periods)
        return of_sums + (1 - share) ** 2 * of_few + share**2 * of_var, (1 - share) ** 2 * of_rho


def _ratio(top: Array, bottom: Array) -> Array:
    return np.divide(top, bottom, out=np.zeros_like(bottom), where=bottom > 0)


def _share(part: Array, rest: Array) -> Array:
    return _ratio(part, part + rest)
