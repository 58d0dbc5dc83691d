"""The normal that matches a density at a mode."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.errors import ProbregError
from probreg.numerics.arrays import Array

DIFFERENCE = 1e-4  # of a free number, for the curvature
LEAST_CURVATURE = 0.1  # flatter than this, a mode says nothing of the posterior's width

WithGradient = Callable[[Array], tuple[float, Array]]


class Laplace(NamedTuple):
    """Its mean, a root of its covariance, and the log of the mass that it gives the mode."""

    centre: Array
    basis: Array
    log_mass: float

    @classmethod
    def near(cls, with_gradient: WithGradient, start: Array) -> Self:
        def slope(free: Array) -> Array:
            return with_gradient(free)[1]

        centre, log_density = maximise(with_gradient, start)
        if not np.isfinite(log_density):
            raise ProbregError(
                "The posterior cannot be computed near the fit. Check that the priors suit the "
                "data's units."
            )
        steps = DIFFERENCE * np.eye(len(start))
        curvature = np.array([slope(centre - step) - slope(centre + step) for step in steps])
        values, vectors = np.linalg.eigh((curvature + curvature.T) / (4 * DIFFERENCE))
        sds = np.maximum(values, LEAST_CURVATURE) ** -0.5
        # The symmetric root rotates the axes least, which leaves each skew along one of them.
        return cls(centre, vectors * sds @ vectors.T, np.log(sds).sum() + log_density)


def maximise(with_gradient: WithGradient, start: Array) -> tuple[Array, float]:
    """Give the place and the value of a maximum."""

    def loss(free: Array) -> tuple[float, Array]:
        value, gradient = with_gradient(free)
        return -value, -gradient

    with np.errstate(all="ignore"):
        minimum = scipy.optimize.minimize(loss, start, jac=True, method="BFGS", tol=1e-2)
    return minimum.x, -minimum.fun


def holding(with_gradient: WithGradient, place: int, value: float) -> WithGradient:
    """Give the density of the other numbers, with one of them fixed."""

    def of_others(others: Array) -> tuple[float, Array]:
        log_density, gradient = with_gradient(np.insert(others, place, value))
        return log_density, np.delete(gradient, place)

    return of_others
