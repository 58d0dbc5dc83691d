"""Measures of fit that take a pass over the rows."""

from typing import NamedTuple

import numpy as np

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.estimators.choice import estimate_of
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import weighted
from probreg.numerics.distributions import chi2_p_value
from probreg.numerics.sums import Moments


class UnweightedFit(NamedTuple):
    """How well a model fits, with every row counted alike."""

    rsquared: float
    rmse: float


def unweighted_fit(estimate: Estimate, rows: Rows) -> UnweightedFit:
    recipe = estimate.recipe
    description = estimate.description
    is_ssr_plain = not (
        recipe.has_unequal_variances or description.error_parameters or description.resistance
    )
    if (is_ssr_plain and not recipe.has_sampling_weights) or not estimate.ssr:
        return UnweightedFit(estimate.rsquared, float(np.sqrt(estimate.ssr / estimate.nobs)))

    def measure(batch: Batch) -> tuple[Moments, Moments]:
        raw = estimate.residuals(batch).raw
        return Moments.of(raw, batch.frequencies), Moments.of(batch.y[0], batch.frequencies)

    residuals, response = rows.total(measure)
    unexplained = residuals.sd**2 + residuals.mean**2
    is_centred = estimate.coordinates.has_constant or recipe.absorbed
    total = response.sd**2 + (0 if is_centred else response.mean**2)
    return UnweightedFit(float(1 - unexplained / total), float(np.sqrt(unexplained)))


class Heterogeneity(NamedTuple):
    """The variation between studies that the terms leave.

    Attributes
    ----------
    q, df, p_value
        Cochran's test, from the fit with no random effect.
    tau_squared : float
        The variance of the random effects or, without any, DerSimonian and Laird's estimate of it.
    i_squared : float
        Its share, from 0 to 1, of the variance of a typical study (Higgins and Thompson 2002).
    """

    q: float
    df: int
    p_value: float
    tau_squared: float
    i_squared: float


def heterogeneity(estimate: Estimate, rows: Rows) -> Heterogeneity | None:
    """Measure it if the studies' variances are known, and they outnumber the coefficients."""
    if not (estimate.is_scale_known and estimate.df_resid) or estimate.description.resistance:
        return None
    common = estimate
    if components := estimate.description.variance_components:
        rows = rows.under(groupings=())
        common = estimate_of(rows)

    def residual_weight(batch: Batch) -> float:
        return float(weighted(1 - common.residuals(batch).leverage(), batch.precision).sum())

    df = common.df_resid
    trace = rows.total(residual_weight)
    tau_squared = components.between if components else max(common.ssr - df, 0) / trace
    share = tau_squared / (tau_squared + df / trace)
    return Heterogeneity(common.ssr, df, chi2_p_value(common.ssr, df), tau_squared, share)
