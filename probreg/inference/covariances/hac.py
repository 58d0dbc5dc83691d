"""Covariances for rows in time order: Newey and West's, or on a panel Driscoll and Kraay's.

With no lags given, the scores are prewhitened by a VAR(1) and recoloured (Andrews and Monahan
1992). The factors for few independent periods are heuristics; benchmarks/levels.py tests them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.errors import ProbregError, counted
from probreg.estimators.estimate import Estimate
from probreg.inference.contrasts import Contrasts, QuadraticForm
from probreg.inference.covariances.clusters import blind_to, cluster_sums
from probreg.inference.covariances.covariance import Autocorrelation, Covariance
from probreg.inference.covariances.degrees import Degrees, Fixed, Reference
from probreg.inference.covariances.heteroskedastic import row_leverages
from probreg.numerics.arrays import Array, inner
from probreg.numerics.sums import Serial
from probreg.spelling import as_given, option

MOST_PERSISTENCE = 0.97  # Andrews and Monahan's cap on the filter's roots
PERIODS_PER_COLUMN = 4  # with fewer, one common AR(1) coefficient replaces the VAR
FEWEST_PERIODS = 4
Summary = Callable[[Array, int], Array]  # of columns × periods, over spans of up to so many lags


@dataclass(frozen=True, eq=False)
class _Series:
    """The whitened scores, period by period."""

    periods: int
    total: Callable[[Summary, int], Array]
    blind: Callable[[], Array | None]


def hac(estimate: Estimate, rows: Rows, lags: int | None) -> Covariance:
    if rows.recipe.timing:
        series = _by_time(estimate, rows, corrected=lags is None)
    else:
        _check_order(rows)
        series = _by_row(estimate, rows, corrected=lags is None)
    is_pooled = series.periods < estimate.row_counts.used
    if lags is None:
        return _prewhitened(estimate, series, is_pooled)
    if lags >= series.periods:
        periods = counted(series.periods, "time" if rows.recipe.timing else "row")
        raise ProbregError(f"{as_given('lags', lags)} must be fewer than the {periods}.")
    return Covariance(
        estimate,
        "HAC",
        series.total(_bartlett, lags),
        Fixed(min(estimate.df_resid, series.periods - 1)),
        autocorrelation=Autocorrelation(lags, series.periods, is_pooled),
    )


def _prewhitened(estimate: Estimate, series: _Series, is_pooled: bool) -> Covariance:
    periods = series.periods
    if periods < FEWEST_PERIODS:
        raise ProbregError(
            f"There are {counted(periods, 'time')}, too few to estimate how the errors are "
            "correlated over time. Cluster by the units instead."
        )
    lags = int(4 * (periods / 100) ** (2 / 9))  # Newey and West (1994)
    variance, lagged = series.total(_autocovariances, 1)
    common = float(np.clip(lagged.trace() / variance.trace(), -MOST_PERSISTENCE, MOST_PERSISTENCE))
    filter_matrix = _filter(variance, lagged, common, periods)
    recolouring = np.linalg.inv(np.eye(estimate.rank) - filter_matrix)
    meat = series.total(partial(_filtered_bartlett, filter_matrix), lags + 1)
    matrix = recolouring @ meat @ recolouring.T

    persistence = max(common, 0.0)
    independent = float(independent_periods(periods, persistence))
    # Persistent columns take up more of persistent errors than their leverage allows for.
    excess_leverage = min(
        2 * persistence / (1 - persistence) * estimate.parameters / estimate.nobs, 0.5
    )
    small_sample = periods / (periods - 1) * independent / max(independent - 2, 1)
    matrix *= small_sample / (1 - excess_leverage) ** 3
    degrees = _Persistent(
        QuadraticForm(variance, estimate.whitener),
        QuadraticForm((lagged + lagged.T) / 2, estimate.whitener),
        persistence,
        periods,
        most=min(1.5 * periods / (lags + 1), periods - 1, estimate.df_resid),
    )
    autocorrelation = Autocorrelation(lags, periods, is_pooled, persistence)
    return Covariance(
        estimate, "HAC", matrix, degrees, autocorrelation=autocorrelation, blind=series.blind()
    )


def independent_periods(periods: int, persistence: Array | float) -> Array:
    """Give how many independent periods an AR(1) series is worth, for estimating its mean."""
    return periods * (1 - np.asarray(persistence)) / (1 + persistence)


@dataclass(frozen=True, eq=False)
class _Persistent(Degrees):
    """A third of the independent periods, by the contrast's own persistence if that is greater."""

    variance: QuadraticForm
    lagged: QuadraticForm
    persistence: float
    periods: int
    most: float

    def of(self, contrasts: Contrasts) -> Array:
        return self._df(self.lagged.along(contrasts), self.variance.along(contrasts))

    def joint(self, hypotheses: Sequence[Contrasts]) -> list[Reference]:
        references = []
        for contrasts in hypotheses:
            basis = np.linalg.qr(contrasts.dense())[0]
            lagged = np.trace(basis.T @ self.lagged.matrix @ basis)
            variance = np.trace(basis.T @ self.variance.matrix @ basis)
            references.append(
                Reference.hotelling(float(self._df(lagged, variance)), len(contrasts))
            )
        return references

    def _df(self, lagged: Array, variance: Array) -> Array:
        correlation = np.divide(lagged, variance, out=np.zeros_like(variance), where=variance > 0)
        persistence = correlation.clip(self.persistence, MOST_PERSISTENCE)
        independent = independent_periods(self.periods, persistence)
        return np.minimum(np.maximum(independent / 3, 2), self.most)


def _filter(variance: Array, lagged: Array, common: float, periods: int) -> Array:
    """Fit a VAR(1), shrunk towards the common coefficient as the columns near the periods."""
    rank = len(variance)
    matrix = common * np.eye(rank)
    if (share := 1 - PERIODS_PER_COLUMN * rank / periods) > 0:
        matrix += share * (lagged - common * variance) @ linalg.pinvh(variance, rtol=1e-10)
        matrix *= MOST_PERSISTENCE / max(np.abs(np.linalg.eigvals(matrix)).max(), MOST_PERSISTENCE)
    return matrix


def _autocovariances(scores: Array, lags: int) -> Array:
    return np.array([inner(scores, scores), scores[:, 1:] @ scores[:, :-1].T])


def _bartlett(scores: Array, lags: int) -> Array:
    """Give Newey and West's (1987) sum, as the Gram matrix of moving sums of lags + 1 scores."""
    running = np.cumsum(np.pad(scores, ((0, 0), (lags + 1, lags))), axis=1)
    windows = running[:, lags + 1 :] - running[:, : -lags - 1]
    return inner(windows, windows) / (lags + 1)


def _filtered_bartlett(filter_matrix: Array, scores: Array, span: int) -> Array:
    return _bartlett(scores[:, 1:] - filter_matrix @ scores[:, :-1], span - 1)


def _by_time(estimate: Estimate, rows: Rows, corrected: bool) -> _Series:
    sums = cluster_sums(estimate, rows, Batch.times, corrected)
    scores = (
        sums.scores @ estimate.coordinates.basis if estimate.whitener.is_deferred else sums.scores
    )
    return _Series(
        len(sums.keys),
        lambda summary, lags: summary(scores.T, lags),
        lambda: blind_to(estimate, rows, Batch.times, sums),
    )


def _by_row(estimate: Estimate, rows: Rows, corrected: bool) -> _Series:
    """Take the rows in their own order. Under given lags, a row's copies follow each other."""

    def total(summary: Summary, lags: int) -> Array:
        def summarise(batch: Batch) -> tuple[Serial, Array | None]:
            residuals = estimate.residuals(batch)
            if corrected or batch.counts is None:
                scores = estimate.whitener.dense(
                    residuals.scores(residuals.leverage() if corrected else None)
                )
                return Serial.of(summary, scores, lags), None
            # Each copy of a row past the first lags + 1 adds one more window full of that row.
            scores = residuals.whitened() * residuals.working()
            copies = np.minimum(batch.counts, lags + 1)
            beyond = (lags + 1) * (scores * (batch.counts - copies)) @ scores.T
            return Serial.of(summary, np.repeat(scores, copies.astype(int), axis=1), lags), beyond

        serial, beyond = rows.total(summarise, width=estimate.rank)
        return serial.total if beyond is None else serial.total + beyond

    def blind() -> Array | None:
        def summarise(batch: Batch) -> Array | None:
            leverages = row_leverages(estimate.residuals(batch))
            return None if leverages.unsaturated.all() else leverages.saturated_gram()

        gram = rows.total(summarise)
        return None if gram is None else estimate.whitener.whitened_gram(gram)

    return _Series(estimate.row_counts.used if corrected else estimate.nobs, total, blind)


def _check_order(rows: Rows) -> None:
    """Refuse rows that a date in the model shows to be out of order."""
    dates = [name for name, kind in rows.recipe.kinds.items() if kind == "date"]
    if not dates:
        return

    def turns(values: Array, lags: int) -> Array:
        steps = np.diff(values)
        return np.array([(steps > 0).sum(axis=1), (steps < 0).sum(axis=1)])

    def summarise(batch: Batch) -> Serial:
        return Serial.of(turns, np.array([batch.chunk.columns[name].values for name in dates]), 1)

    if rows.total(summarise).total.all():
        raise ProbregError(
            f"{option('cov_type', 'HAC')} takes the rows in order, but {dates[0]!r} goes back and "
            f"forth. Name the column that orders them, as in {option('time', dates[0])}."
        )
