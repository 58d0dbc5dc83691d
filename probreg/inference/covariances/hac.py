"""Newey and West's covariance, for rows in time order."""

import numpy as np

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.errors import ProbregError, counted
from probreg.estimators.estimate import Estimate
from probreg.inference.covariances import sandwich
from probreg.inference.covariances.covariance import Covariance, for_each_column
from probreg.numerics.arrays import Array
from probreg.numerics.sums import Serial


def newey_west(estimate: Estimate, rows: Rows, lags: int) -> Covariance:
    if lags >= estimate.nobs:
        raise ProbregError(f"lags={lags} must be fewer than the {counted(estimate.nobs, 'row')}.")

    def summarise(batch: Batch) -> tuple[Serial, Array | None]:
        residuals = estimate.residuals(batch)
        scores = residuals.whitened() * residuals.e
        beyond = None
        if residuals.counts is not None:
            # Each copy of a row past the first lags + 1 adds one more window full of that row.
            copies = np.minimum(residuals.counts, lags + 1)
            beyond = (lags + 1) * (scores * (residuals.counts - copies)) @ scores.T
            scores = np.repeat(scores, copies.astype(int), axis=1)
        return Serial.of(sandwich.bartlett, scores, lags), beyond

    serial, beyond = rows.total(summarise, width=estimate.rank)
    meat = serial.total if beyond is None else serial.total + beyond
    return Covariance(
        estimate, "HAC", meat, for_each_column(estimate, estimate.df_resid), lags=lags
    )
