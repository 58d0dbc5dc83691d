"""The slopes without estimated weights, and whether those move one by more than chance allows.

If the mean is right, OLS and WLS estimate the same thing, so their gap is chance. If it is wrong,
each is an average under its own weights.
"""

from typing import NamedTuple

import numpy as np

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.estimators.estimate import Estimate
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.covariances.prewhitening import independent_periods
from probreg.numerics.arrays import Array, column_squares
from probreg.numerics.distributions import t_critical
from probreg.numerics.sums import GroupSums

LEVEL = 0.01  # shared among the coefficients
MOST_QUOTED = 5
MOST_COEFFICIENTS = 100  # that are compared; dummies come last
NEGLIGIBLE = 0.5  # a move, in standard errors of the weighted coefficient
USUAL_PERSISTENCE = 0.5  # for HAC errors with given lags, which estimate none


class Shift(NamedTuple):
    """The coefficient that weighting moves most, in standard errors of the move."""

    column: str
    unweighted: float
    weighted: float
    size: float


class UnweightedSlope(NamedTuple):
    """A coefficient of the fit without estimated weights, with its robust error."""

    column: str
    estimate: float
    std_error: float


def unweighted_slopes(robust: Covariance) -> list[UnweightedSlope]:
    estimate = robust.estimate
    return [
        UnweightedSlope(estimate.names[j], estimate.params[j], robust.standard_errors[j])
        for j in _slopes(estimate)[:MOST_QUOTED]
    ]


def _slopes(estimate: Estimate) -> list[int]:
    design = estimate.recipe.design
    slopes = [j for j in estimate.coordinates.kept if design.names[j] != "Intercept"]
    dense = set(design.dense_columns.tolist())
    return sorted(slopes, key=lambda j: j not in dense)


def shift_by_weighting(constant: Estimate, covariance: Covariance, rows: Rows) -> Shift | None:
    estimate = covariance.estimate
    design = estimate.recipe.design
    columns = _slopes(estimate)[:MOST_COEFFICIENTS]
    if not columns:
        return None
    clustering = int(np.argmin([clusters for _, clusters in covariance.clusterings] or 0))
    shared_codes = rows.source.in_memory

    def influence(fit: Estimate, batch: Batch) -> Array:
        residuals = fit.residuals(batch)
        scores = residuals.scores(residuals.leverage())
        return scores.times(fit.whitener.for_rows(fit.coordinates.loadings[columns].T))

    def summarise(batch: Batch) -> Array | GroupSums:
        gaps = influence(constant, Batch(constant.recipe, batch.chunk)) - influence(estimate, batch)
        if covariance.clusterings:
            return GroupSums.of(batch.cluster_keys(shared_codes)[clustering], gaps.T)
        if covariance.autocorrelation and batch.recipe.timing:
            return GroupSums.of(batch.times(), gaps.T)
        copies = 1 if batch.counts is None else batch.counts
        return (np.square(gaps) / copies).sum(axis=1)

    total = rows.total(summarise, width=len(columns))
    variances = column_squares(total.sums) if isinstance(total, GroupSums) else total
    df = covariance.df[columns] if covariance.is_calibrated else covariance.df.min()
    if serial := covariance.autocorrelation:
        persistence = USUAL_PERSISTENCE if serial.persistence is None else serial.persistence
        variances *= serial.periods / independent_periods(serial.periods, persistence)
    gaps = np.abs(estimate.params - constant.params)[columns]
    sizes = np.divide(gaps, np.sqrt(variances), out=np.zeros(len(gaps)), where=variances > 0)
    sizes[~(gaps > NEGLIGIBLE * covariance.standard_errors[columns])] = 0
    excess = sizes / t_critical(LEVEL / len(columns), df)
    if excess[worst := int(excess.argmax())] <= 1:
        return None
    column = columns[worst]
    return Shift(
        design.names[column], constant.params[column], estimate.params[column], sizes[worst]
    )
