"""The posterior predictive distribution of new rows."""

import numpy as np
import pandas as pd
import scipy  # which loads a submodule on first use

from probreg.bayes.posterior import PosteriorRecord
from probreg.design.new_rows import NewBatch, NewRows
from probreg.design.variables import Ranges
from probreg.inference.prediction import Prediction, intervals, means
from probreg.numerics.arrays import Array


def predict_means(posterior: PosteriorRecord, new: NewRows) -> pd.Series:
    estimate = posterior.estimate
    centre = _shifted_coefficients(posterior).mean(axis=1)
    predictors = {estimate.recipe.response: lambda batch: estimate.means(batch.x, centre)}
    return means(estimate.recipe, new, predictors)[0]


def predict_intervals(
    posterior: PosteriorRecord, new: NewRows, ranges: Ranges, alpha: float
) -> pd.DataFrame:
    estimate = posterior.estimate
    settings = posterior.settings
    draws = posterior.draws.parameters.pooled()
    coef = _shifted_coefficients(posterior)
    centre = coef.mean(axis=1)
    deviations = coef - centre[:, None]
    count = len(draws.sigma)
    # One stratified error for each draw, shared by all rows, so that no row depends on another.
    strata = (np.random.default_rng(posterior.draws.seed).permutation(count) + 0.5) / count
    errors = (
        scipy.special.ndtri(strata) if draws.nu is None else scipy.special.stdtrit(draws.nu, strata)
    )

    def predictor(batch: NewBatch) -> Prediction:
        mean = estimate.means(batch.x, centre)
        values = batch.x.times(deviations)
        if batch.noise:
            sds = draws.row_sds(estimate, settings.centred_z(batch.noise.z))
            values += sds * errors[:, None] * np.sqrt(batch.noise.variance)
        by_row = values.T.copy()  # quantiles are quicker along the last axis
        below, above = np.quantile(by_row, [alpha / 2, 1 - alpha / 2], 1, overwrite_input=True)
        sd = np.where(np.isnan(mean), np.nan, values.std(axis=0))
        return Prediction(mean, sd, mean + below, mean + above)

    return intervals(estimate.recipe, new, [predictor], ranges, width=count)[0]


def _shifted_coefficients(posterior: PosteriorRecord) -> Array:
    """Give the coefficients of the shifted columns, as columns × draws."""
    estimate = posterior.estimate
    theta = posterior.draws.parameters.pooled().theta
    return estimate.coef[:, None] + estimate.coordinates.basis @ theta.T
