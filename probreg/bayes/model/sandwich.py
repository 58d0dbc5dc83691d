"""The likelihood that a sandwich covariance gives the coefficients (Müller 2013).

Müller's is normal. The covariance is itself an estimate, so here it is multiplied by s², with
df/s² ~ χ²(df), which makes a multivariate t. That has one df, where each contrast has its own.
It takes the greatest, since the least would give all the tails of the worst, and often no variance.
Each principal axis is then widened to its own 95% interval, and the whole is stretched as little as
gives every coefficient its own.

A fit with random effects or correlated errors keeps its model's likelihood, and adds only the
sandwich's excess over the model's covariance. It is then no more certain than either, and needs no
more clusters than the fit does.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.errors import ProbregError, counted
from probreg.estimators.estimate import Estimate
from probreg.inference.contrasts import Contrasts
from probreg.inference.covariances.covariance import MOST_BLIND, Covariance, classical
from probreg.numerics.arrays import Array, column_squares
from probreg.numerics.distributions import t_critical
from probreg.numerics.factor import Triangle

MATCHED_ALPHA = 0.05  # the posterior matches the fit's intervals at this level
MOST_DF = 1e6  # a t with more is a normal
SINGULAR = 1e-12  # an eigenvalue below this share of the largest is rounding error
# Newton's method, in `stretch`.
TOLERANCE = 2e-3  # of a variance: far below the Monte Carlo error of an interval
MOST_STEPS = 100
MOST_HALVINGS = 40
RIDGE = 1e-10  # for directions that all but coincide


@dataclass(frozen=True, eq=False)
class Sandwich:
    """The whitened coefficients lie root·t from least squares, for a standard multivariate t."""

    root: Array
    df: float


class _PrincipalAxes(NamedTuple):
    """Those of a covariance in whitened coordinates."""

    vectors: Array  # as columns
    variances: Array
    df: Array


def needs_sandwich(covariance: Covariance) -> bool:
    """Tell whether the covariance allows for something that the model of the rows does not."""
    if covariance.allows_dependence:
        return True
    if covariance.estimate.description.resistance:  # Student-t errors are what it asks for
        return False
    recipe = covariance.estimate.recipe
    samples_variance = recipe.log_variance is not None and not recipe.groupings
    return not (covariance.is_model_based or samples_variance)


def models_dependence(estimate: Estimate) -> bool:
    """Tell whether the rows are correlated in the model itself, which a sandwich only widens."""
    return bool(estimate.recipe.random or estimate.recipe.correlation)


def sandwich_of(covariance: Covariance) -> Sandwich:
    if reason := why_no_sandwich(covariance):
        raise ProbregError(reason)
    coordinates = covariance.estimate.coordinates
    axes = _principal_axes(covariance)
    coefficient_df = covariance.df[coordinates.kept]
    df = float(min(max(coefficient_df.max(), axes.df.max()), MOST_DF))

    def widening(fewer_df: Array) -> Array:
        quantile = 1 - MATCHED_ALPHA / 2
        return scipy.special.stdtrit(fewer_df, quantile) / scipy.special.stdtrit(df, quantile)

    root = axes.vectors * np.sqrt(axes.variances) * widening(axes.df)
    directions = (coordinates.loadings[coordinates.kept] @ root).T
    scales = np.sqrt(column_squares(directions))
    # The draws need a spread even for coefficients whose own intervals are not shown.
    coefficients = replace(Contrasts.of_coefficients(covariance.estimate), unidentified=())
    std_errors = np.sqrt(covariance.variances(coefficients))[coordinates.kept]
    wanted = std_errors * widening(coefficient_df)
    return Sandwich(root @ stretch(directions / scales, wanted / scales), df)


def excess_of(covariance: Covariance) -> Array:
    """Give a root of the covariance that such a model's likelihood gains, in whitened coordinates.

    It widens each principal axis, and then each coefficient, to the fit's 95% interval. The model
    gets no credit for the tails of its t, since priors on the sds can thin those.
    """
    estimate = covariance.estimate
    coordinates = estimate.coordinates
    axes = _principal_axes(covariance)
    axis_excess = _as_normal(axes.variances, axes.df) - estimate.scale
    has_excess = axis_excess > 0
    root = axes.vectors[:, has_excess] * np.sqrt(axis_excess[has_excess])

    wanted = _as_normal(covariance.standard_errors**2, covariance.df)
    coefficient_excess = wanted - classical(estimate).standard_errors ** 2
    for column in coordinates.kept:
        direction = coordinates.loadings[column]
        shortfall = coefficient_excess[column] - np.square(direction @ root).sum()
        if shortfall > 0:
            root = np.c_[root, direction * np.sqrt(shortfall) / (direction @ direction)]
    return Triangle.of(root.T).r.T if root.size else root


def why_no_sandwich(covariance: Covariance) -> str | None:
    """Give the cause and the next step, if some combination of coefficients has no variance."""
    cause = None if models_dependence(covariance.estimate) else _cause(covariance)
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


def _principal_axes(covariance: Covariance) -> _PrincipalAxes:
    coordinates = covariance.estimate.coordinates
    variances, vectors = np.linalg.eigh(_matrix(covariance))
    rank = len(variances)
    contrasts = Contrasts.of_subspace(vectors, np.zeros(rank), coordinates.kept, coordinates.width)
    return _PrincipalAxes(
        vectors, variances, np.broadcast_to(covariance.degrees.of(contrasts), rank)
    )


def _as_normal(variances: Array, df: Array | float) -> Array:
    """Give the variance of the normal that has the same interval as a t."""
    widening = t_critical(MATCHED_ALPHA, np.maximum(df, 1)) / t_critical(MATCHED_ALPHA, np.inf)
    return variances * np.square(widening)


def stretch(directions: Array, sds: Array) -> Array:
    """Give a root of the covariance nearest to I that has these sds along these unit columns.

    Nearest in Kullback-Leibler divergence, its precision is I + Σ λⱼuⱼuⱼ' over the directions uⱼ,
    and λ maximises the concave dual. Scaling each coefficient alone would be simpler, but would
    undo the cancellation between correlated ones on which predictions rest.
    """
    targets = sds * sds
    multipliers = np.zeros(len(sds))
    factor = np.eye(len(directions))  # the precision's, lower triangular
    for _ in range(MOST_STEPS):
        whitened = scipy.linalg.solve_triangular(factor, directions, lower=True)
        variances = column_squares(whitened)
        if np.abs(variances / targets - 1).max() < TOLERANCE:
            return np.linalg.inv(factor).T
        hessian = np.square(whitened.T @ whitened) + RIDGE * np.diag(variances**2)
        step = np.linalg.solve(hessian, variances - targets)
        dual = _dual(factor, multipliers, targets)
        for _ in range(MOST_HALVINGS):
            trial = _precision_factor(directions, multipliers + step)
            if trial is not None and _dual(trial, multipliers + step, targets) > dual:
                factor = trial
                multipliers = multipliers + step
                break
            step /= 2
    return _scaled(np.linalg.inv(factor).T, directions, sds)


def _scaled(root: Array, directions: Array, sds: Array) -> Array:
    """Scale each direction on its own, for what Newton's method has left undone."""
    along = directions.T @ root
    factors = sds / np.sqrt(column_squares(along.T))
    return np.linalg.solve(directions.T, factors[:, None] * along)


def _precision_factor(directions: Array, multipliers: Array) -> Array | None:
    """Give the precision's Cholesky factor, or None if it is not positive definite."""
    precision = np.eye(len(directions)) + (directions * multipliers) @ directions.T
    try:
        return np.linalg.cholesky(precision)
    except np.linalg.LinAlgError:
        return None


def _dual(factor: Array, multipliers: Array, targets: Array) -> float:
    return float(2 * np.log(np.diag(factor)).sum() - multipliers @ targets)
