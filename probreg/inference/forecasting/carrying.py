"""What a unit's residuals say of its errors to come, under a fitted correlation.

This is Goldberger's (1962) predictor. All of it is in units of each row's own sd.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.design.forecasting.future import Future
from probreg.design.forecasting.past import IS_FITTED, columns_read
from probreg.design.new_rows import NewBatch, new_batch
from probreg.design.time.correlation import Autoregression, Unstructured, among_seen
from probreg.errors import ProbregError
from probreg.estimators.estimate import Estimate
from probreg.formula.functions import numbers
from probreg.numerics.arrays import Array
from probreg.spelling import option

NUDGE = 1e-6  # of ρ, for a derivative


class _Sources(NamedTuple):
    """The fitted rows whose residuals are carried."""

    rows: Array
    batch: NewBatch
    sds: Array
    residuals: Array


@dataclass(frozen=True, eq=False)
class Carry:
    """For each row: the distribution of its error, given its unit's residuals."""

    mean: Array
    variance: Array  # over σ²
    excess: Array  # what the error of the correlation adds to that (Kackar and Harville 1984)
    inverse_df: Array  # and to 1/df, beyond the error of σ²
    rho: float = 0.0  # between the errors of neighbouring steps
    weights: "scipy.sparse.csr_array | None" = None  # rows × sources
    sources: _Sources | None = None

    def of(self, columns: Callable[[NewBatch], Array]) -> Array | float:
        """Carry some columns of the fitted rows, as their residuals are."""
        if self.sources is None or self.weights is None:
            return 0.0
        return (self.weights @ (columns(self.sources.batch) / self.sources.sds).T).T

    def at(self, rows: Array) -> "Carry":
        return replace(
            self,
            mean=self.mean[rows],
            variance=self.variance[rows],
            excess=self.excess[rows],
            inverse_df=self.inverse_df[rows],
            weights=None if self.weights is None else self.weights[rows],
        )


def carry_of(estimate: Estimate, future: Future) -> Carry:
    match correlation := estimate.recipe.correlation:
        case Autoregression():
            return _autoregressive(estimate, future, correlation, _sources(estimate, future))
        case Unstructured():
            return _unstructured(estimate, future, correlation, _sources(estimate, future))
    zeros = np.zeros(future.rows.size)
    return Carry(zeros, zeros + 1, zeros, zeros)


def _sources(estimate: Estimate, future: Future) -> _Sources:
    recipe = estimate.recipe
    rows = np.flatnonzero(future.rows.columns[IS_FITTED].values == 1)
    chunk = future.rows.take(rows)
    columns = {name: chunk.columns[name] for name in columns_read(recipe)}
    batch = new_batch(recipe, replace(chunk, columns=columns))
    assert batch.row_variance is not None
    sds = np.sqrt(batch.row_variance.variance)
    response = numbers(recipe.responses[0].evaluate(chunk, recipe.scope))
    residuals = response - estimate.means(batch.x, members=batch.members)
    return _Sources(rows, batch, sds, residuals / sds)


def _autoregressive(
    estimate: Estimate, future: Future, correlation: Autoregression, sources: _Sources
) -> Carry:
    """Carry the last residual alone, which is all that AR(1) errors remember."""
    rho = correlation.rho
    rows = np.flatnonzero(future.is_ahead & ~future.is_ahead[future.origin])
    last = np.searchsorted(sources.rows, future.origin[rows])
    if correlation.step:
        steps = future.steps_by(correlation.step)[rows]
    else:
        steps = (future.times - future.times[future.origin])[rows] / correlation.median_gap

    def weights_at(rho: float) -> "scipy.sparse.csr_array":
        shape = future.rows.size, len(sources.rows)
        return scipy.sparse.csr_array((rho**steps, (rows, last)), shape=shape)

    def per_innovation(rho: float) -> Array:
        """Give the log-variance over that of an innovation, whose estimate is independent of ρ."""
        return np.log((1 - weights_at(rho).sum(axis=1) ** 2) / (1 - rho**2))

    weights = weights_at(rho)
    nudge = -NUDGE if rho > NUDGE else NUDGE  # away from ±1, and from 0 if steps may be fractions
    error = np.sqrt((1 - rho**2) / estimate.df_resid) / nudge  # ρ's, in large samples
    of_mean = error * (weights_at(rho + nudge) - weights) @ sources.residuals
    of_variance = error * (per_innovation(rho + nudge) - per_innovation(rho))
    return Carry(
        mean=weights @ sources.residuals,
        variance=1 - weights.sum(axis=1) ** 2,
        excess=of_mean**2 / estimate.scale,
        inverse_df=of_variance**2 / 2,
        rho=rho,
        weights=weights,
        sources=sources,
    )


def _unstructured(
    estimate: Estimate, future: Future, correlation: Unstructured, sources: _Sources
) -> Carry:
    """Regress each visit on those at which its unit was seen."""
    if future.feedback:
        raise ProbregError(
            f"Under {option('correlation', 'unstructured')} a forecast carries all the earlier "
            f"residuals, and cannot feed lags of {future.outcome!r} too. Drop those lags, or use "
            f"{option('correlation', 'ar1')}."
        )
    matrix = correlation.matrix
    unit, visit = future.unit, correlation.visit(future.rows, future.recipe.scope)
    source = np.full((unit.max() + 1, len(matrix)), -1)  # units × visits
    source[unit[sources.rows], visit[sources.rows]] = np.arange(len(sources.rows))
    is_seen = source >= 0
    residuals = np.where(is_seen, sources.residuals[source], 0)
    patterns, pattern = np.unique(is_seen, axis=0, return_inverse=True)
    pattern = pattern.ravel()
    inverses = np.linalg.inv(among_seen(matrix, patterns))
    slopes = (inverses @ (patterns[:, :, None] * matrix))[pattern[unit], :, visit]
    distances = np.einsum("ui,uij,uj->u", residuals, inverses[pattern], residuals)[unit]

    # Among the units seen at the visit, that costs a df for each slope, and those have errors.
    df = np.maximum(is_seen.sum(axis=0)[visit] - estimate.rank / len(matrix), 1)
    left = np.maximum(df - is_seen.sum(axis=1)[unit], 1)
    variance = (1 - (slopes * matrix[visit]).sum(axis=1)).clip(0)
    rows, visits = np.nonzero(is_seen[unit])
    weights = scipy.sparse.csr_array(
        (slopes[rows, visits], (rows, source[unit[rows], visits])),
        shape=(len(unit), len(sources.rows)),
    )
    return Carry(
        mean=weights @ sources.residuals,
        variance=variance,
        excess=variance * (df - left + distances / estimate.scale).clip(0) / left,
        inverse_df=(1 / left - 1 / estimate.df_resid).clip(0),
        weights=weights,
        sources=sources,
    )
