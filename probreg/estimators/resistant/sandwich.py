"""The covariance of the MM estimate, in coordinates that are orthonormal under its weights."""

import numpy as np

from probreg.estimators.estimate import SATURATED, OwnErrors
from probreg.estimators.resistant import bisquare
from probreg.estimators.resistant.bisquare import BREAKDOWN, M_CUTOFF, S_CUTOFF
from probreg.numerics.arrays import Array, column_squares, inner

FLATTEST = 1e-3  # a curvature of the loss, against its weights'; less leaves the estimate unsettled


def errors_of(
    q: Array, counts: Array, e: Array, start_e: Array, scale: float
) -> tuple[OwnErrors, Array]:
    """Give the errors, and Σh·qq'. `q` is unweighted, and `start_e` is the S estimate's `e`.

    The sandwich is Avar₁ of Croux, Dhaene and Hoorelbeke (2003). It allows for unequal variances,
    and for the error of the scale, which moves the coefficients if the errors are skewed.
    """

    def gram(weights: Array) -> Array:
        return inner(q * (weights * counts), q)

    u, start_u = e / (M_CUTOFF * scale), start_e / (S_CUTOFF * scale)
    weights, slopes, rho = bisquare.weight(u), bisquare.psi_slope(u), bisquare.rho(start_u)
    psi = weights * e
    h = weights * column_squares(q)
    is_saturated = h > SATURATED  # no residual shows its error, so it gets the pooled variance
    curvatures, axes = np.linalg.eigh(gram(slopes))
    bread = axes / np.maximum(curvatures, FLATTEST) @ axes.T

    # A row's influence is bread·(ψ·q - through_scale·(ρ - ½)).
    rho_slope = 6 * counts @ (bisquare.weight(start_u) * start_u * start_u)
    through_scale = q @ (counts * slopes * e) / rho_slope
    cross = np.outer(through_scale, q @ (counts * psi * rho))
    meat = gram(np.where(is_saturated, scale**2, psi**2)) - cross - cross.T
    meat += counts @ (rho**2 - BREAKDOWN**2) * np.outer(through_scale, through_scale)
    variances, axes = np.linalg.eigh(meat)  # Σρ is short of n/2, so one may be a little below 0
    root = bread @ axes * np.sqrt(variances.clip(0))

    # Yohai, Stahel and Zamar (1991), for errors of one variance
    nobs = counts.sum()
    ratio = (counts @ psi**2) * (counts @ weights) / (counts @ slopes) ** 2
    classical = float(ratio * nobs / (nobs - len(q)))
    errors = OwnErrors(root @ root.T, bread, classical, bool(is_saturated.any()))
    return errors, gram(weights * h * ~is_saturated)
