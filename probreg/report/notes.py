"""Short phrases on tests, covariances and variance models, and what a reader must know of a fit."""

from itertools import compress

import numpy as np

from probreg.errors import counted, listing
from probreg.estimators.estimate import Estimate
from probreg.estimators.least_squares import LeastSquares
from probreg.estimators.variance.fitting import VarianceEstimate
from probreg.inference.aliasing import Alias, aliases
from probreg.inference.covariances.covariance import Covariance
from probreg.numerics.significance import Test
from probreg.report.numbers import p_text, significant

MOST_ALIASES = 5


def outcome(test: Test) -> str:
    if test.reason:
        return f"not available, as {test.reason}"
    name = f"F({test.df:g}, {round(test.df_denom, 1):.12g})"
    if np.isnan(test.df_denom):
        name = f"chi2({test.df:g})"
    return f"{name} = {significant(test.statistic)}, {p_text(test.p_value)}"


def tested(test: Test) -> str:
    return f"Test of {test.hypothesis}: {outcome(test)}"


def equation(variance: VarianceEstimate) -> str:
    if variance.formula == "mean":
        return f"sd proportional to |fitted|^{variance.gamma[1]:.3g}"
    return f"log variance {variance.formula}"


def covariance_name(covariance: Covariance) -> str:
    clusters = " and ".join(
        f"{name} ({count:,} clusters)" for name, count in covariance.clusterings
    )
    df = "approximate Bell-McCaffrey df" if covariance.is_df_approximate else "Bell-McCaffrey df"
    match covariance.kind:
        case "robust":
            return f"CR2 by {clusters} with {df}" if clusters else f"HC2 with {df}"
        case "cluster":
            return f"clustered by {clusters}"
        case "HAC":
            return f"Newey-West, {counted(covariance.lags or 0, 'lag')}"
    return covariance.kind


def covariance_notes(covariance: Covariance) -> list[str]:
    if covariance.remarks:
        return list(covariance.remarks)
    notes = []
    if rows := covariance.saturated:
        notes.append(
            f"Leverage is 1 in {counted(len(rows), 'row')} ({listing(rows)}), which the model fits "
            "exactly. Robust errors take the pooled variance there."
        )
    if covariance.confined:
        notes.append(
            f"Clustered errors for the levels of {listing(covariance.confined)} are far too small, "
            "since a level lies within one cluster. Do not quote those; the other terms' errors "
            "stand."
        )
    if covariance.clusterings:
        estimate = covariance.estimate
        gaps = np.isnan(covariance.standard_errors)
        gaps[estimate.coordinates.aliased] = False
        if names := list(compress(estimate.names, gaps)):
            notes.append(
                f"These clusters give no standard error for {listing(names)}: its variance comes "
                "out zero, as for a cluster's own mean, or negative, as two-way ones can."
            )
    return notes


def aliasing_notes(estimate: Estimate) -> list[str]:
    if not (count := len(estimate.coordinates.aliased)):
        return []
    causes = list(map(_cause, aliases(estimate, MOST_ALIASES)))
    if count > MOST_ALIASES:
        causes.append(f"and {count - MOST_ALIASES:,} more")
    return [f"Aliased, and so not estimated: {'; '.join(causes)}."]


def estimate_notes(estimate: LeastSquares) -> list[str]:
    notes = aliasing_notes(estimate)
    if not estimate.ssr and not estimate.is_scale_known:
        cause = f"The fit of {estimate.recipe.response!r} is perfect"
        if estimate.is_constant:
            cause = f"The response {estimate.recipe.response!r} is constant"
        notes.append(f"{cause}: the residuals are rounding error, so there are no tests.")
    return notes


def _cause(alias: Alias) -> str:
    if not alias.others:
        return f"{alias.column!r} is zero in every row"
    verb = "duplicates" if len(alias.others) == 1 else "is a combination of"
    return f"{alias.column!r} {verb} {listing(alias.others)}"
