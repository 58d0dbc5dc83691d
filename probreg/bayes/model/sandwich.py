"""The likelihood that a sandwich covariance gives the coefficients (Müller 2013).

Müller's is normal. The covariance is itself an estimate, so here it is multiplied by s², with
df/s² ~ χ²(df), which makes a multivariate t. That has one df, where each contrast has its own.
It takes the greatest, since the least would give all the tails of the worst, and often no variance.
Each principal axis is then widened to its own 95% interval, and the whole is stretched as little as
gives every coefficient its own.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.bayes.model.stretching import stretch
from probreg.errors import ProbregError, counted
from probreg.inference.contrasts import Contrasts
from probreg.inference.covariances.covariance import MOST_BLIND, Covariance
from probreg.numerics.arrays import Array, column_squares

MATCHED_QUANTILE = 0.975
MOST_DF = 1e6  # a t with more is a normal
SINGULAR = 1e-12  # an eigenvalue below this share of the largest is rounding error


@dataclass(frozen=True, eq=False)
class Sandwich:
    """The whitened coefficients lie root·t from least squares, for a standard multivariate t."""

    root: Array
    df: float


def needs_sandwich(covariance: Covariance) -> bool:
    """Tell whether the covariance allows for something that the model of the rows does not."""
    if covariance.allows_dependence:
        return True
    recipe = covariance.estimate.recipe
    samples_variance = recipe.log_variance is not None and not recipe.groupings
    return covariance.kind != "classical" and not samples_variance


def sandwich_of(covariance: Covariance) -> Sandwich:
    if reason := why_no_sandwich(covariance):
        raise ProbregError(reason)
    coordinates = covariance.estimate.coordinates
    values, vectors = np.linalg.eigh(_matrix(covariance))
    axes = Contrasts.of_subspace(
        vectors, np.zeros(len(values)), coordinates.kept, coordinates.width
    )
    axes_df = np.broadcast_to(covariance.degrees.of(axes), len(values))
    own_df = covariance.df[coordinates.kept]
    df = float(min(max(own_df.max(), axes_df.max()), MOST_DF))

    def widening(fewer: Array) -> Array:
        quantiles = scipy.special.stdtrit(fewer, MATCHED_QUANTILE)
        return quantiles / scipy.special.stdtrit(df, MATCHED_QUANTILE)

    root = vectors * np.sqrt(values) * widening(axes_df)
    directions = (coordinates.loadings[coordinates.kept] @ root).T
    scales = np.sqrt(column_squares(directions))
    # The draws need a spread even for coefficients whose own intervals are not shown.
    coefficients = replace(Contrasts.of_coefficients(covariance.estimate), unidentified=())
    wanted = np.sqrt(covariance.variances(coefficients))[coordinates.kept] * widening(own_df)
    return Sandwich(root @ stretch(directions / scales, wanted / scales), df)


def why_no_sandwich(covariance: Covariance) -> str | None:
    """Give the cause and the next step, if some combination of coefficients has no variance."""
    cause = None if covariance.estimate.recipe.random else _cause(covariance)
    if cause is None:
        return None
    step = "Drop or merge the terms at fault, or put their groups in the formula, as in (1 | g)."
    if covariance.clusterings:
        name = covariance.clusterings[0].name
        group = name if name.isidentifier() else "g"
        step = f"Use fewer terms, or put the groups in the formula, as in (1 | {group})."
    return (
        f"The posterior cannot allow for this fit's covariance, as {cause}. {step} "
        'bayes(likelihood="normal") gives a posterior that ignores the covariance.'
    )


def _cause(covariance: Covariance) -> str | None:
    rank = covariance.estimate.rank
    order = covariance.autocorrelation
    unit = "row"
    units = covariance.estimate.nobs
    if covariance.clusterings:
        unit = "cluster"
        units = max(clustering.clusters for clustering in covariance.clusterings)
    elif order and order.is_pooled:
        unit = "time"
        units = order.periods
    if rank >= units:  # their scores sum to zero, so they span one dimension fewer
        return f"{counted(units, unit)} are too few for {counted(rank, 'coefficient')}"
    if covariance.blind is not None and np.trace(covariance.blind) > MOST_BLIND:
        return (
            f"some terms rest on one {unit}, whose own error no residual shows, as a dummy for "
            f"one {unit} does"
        )
    values = np.linalg.eigvalsh(_matrix(covariance))
    if values[0] <= SINGULAR * max(values[-1], covariance.estimate.scale):
        return (
            "it gives some combination of the coefficients no variance, as it does when a term "
            f"rests on one {unit}"
        )
    return None


def _matrix(covariance: Covariance) -> Array:
    return covariance.times(np.eye(covariance.estimate.rank))
