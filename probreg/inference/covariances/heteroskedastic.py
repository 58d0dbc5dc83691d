"""HC0 to HC4, and HC2 with Bell-McCaffrey df."""

from typing import Any

import numpy as np

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.estimators.estimate import Estimate
from probreg.inference.covariances import sandwich
from probreg.inference.covariances.covariance import Covariance, for_each_column
from probreg.numerics.arrays import weighted


def heteroskedastic(estimate: Estimate, rows: Rows, kind: str) -> Covariance:
    whitener = estimate.whitener
    n = estimate.nobs
    rank = estimate.rank
    exact = estimate.row_counts.used <= min(
        sandwich.EXACT_DF_COST / rank**3, sandwich.EXACT_DF_ROWS
    )
    pulls = (
        whitener.lift(sandwich.unit_directions(estimate.coordinates.loadings).T)
        if kind == "robust"
        else None
    )
    form = "HC2" if kind == "robust" else kind

    def summarise(batch: Batch) -> tuple[Any, ...]:
        residuals = estimate.residuals(batch)
        if kind in ("HC0", "HC1"):
            return (
                residuals.q.scaled(np.sqrt(weighted(residuals.e**2, residuals.counts))).gram(),
                [],
                None,
            )
        h = residuals.leverage()
        squares = sandwich.squared_errors(form, residuals.e, h, rank / n, estimate.variance)
        saturated = np.flatnonzero(h > sandwich.SATURATED)
        named = batch.chunk.index[saturated].tolist() if len(saturated) else []
        traces = None
        if pulls is not None:
            traces = sandwich.row_df_sums(
                residuals.q, pulls, h, residuals.counts, residuals.whitened() if exact else None
            )
        return (
            residuals.q.scaled(np.sqrt(weighted(squares, residuals.counts))).gram(),
            named,
            traces,
        )

    meat, saturated, traces = rows.total(summarise)
    matrix = whitener.lower_gram(meat) * (n / estimate.df_resid if kind == "HC1" else 1)
    df = sandwich.satterthwaite(traces, estimate.df_resid) if traces else estimate.df_resid
    return Covariance(
        estimate,
        kind,
        matrix,
        for_each_column(estimate, df),
        is_df_approximate=bool(traces) and not exact,
        saturated=tuple(saturated),
    )
