"""Newton's steps on a deviance, with its curvature from differences of exact gradients."""

from collections.abc import Iterable

import numpy as np

from probreg.estimators.covariance.deviance import DIFFERENCE, Deviance, Point, differences
from probreg.estimators.variance.optimiser import (
    Collapse,
    DevianceDerivatives,
    NoConvergence,
    minimise,
)
from probreg.numerics.arrays import Array
from probreg.numerics.factor import inverse

TOLERANCE = 1e-11  # a gain in deviance
LONGEST_STEP = 1.0  # in a free number
FLAT = 1e-6  # a curvature that is only rounding, as where a parameter is at the end of its range


class _Stepping:
    def moved(self, point: Point, step: Array, /) -> Point | None:
        return point.function.at(point.free + step)

    def derivatives(self, point: Point, /) -> DevianceDerivatives:
        """Turn negative curvature over, and raise any so slight that the step would be long."""
        steps = DIFFERENCE * np.eye(len(point.free))
        nearby = np.array([evaluated(point.function, point.free + step).gradient for step in steps])
        hessian = (nearby - point.gradient) / DIFFERENCE
        values, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        least = np.maximum(np.abs(point.gradient @ axes) / LONGEST_STEP, FLAT)
        curvature = axes * np.maximum(np.abs(values), least) @ axes.T
        return DevianceDerivatives(point.gradient, curvature, curvature)


def evaluated(function: Deviance, free: Array, variance: float | None = None) -> Point:
    if (point := function.at(free, variance)) is None:
        raise Collapse
    return point


def lowest(function: Deviance, starts: Iterable[Array]) -> Point:
    """Give the least of the minima from some starts, or raise what stopped the first."""
    minima = []
    failure: Exception = NoConvergence()
    for start in reversed(list(starts)):
        try:
            minima.append(minimise(_Stepping(), function.at(start), TOLERANCE).fit)
        except (Collapse, NoConvergence) as error:
            failure = error
    if not minima:
        raise failure
    return min(minima, key=lambda point: point.deviance)


def error_root(point: Point) -> Array:
    """Give B with B'B = 2/Hessian, the covariance of the free numbers at a minimum."""
    hessian = differences(lambda free: evaluated(point.function, free).gradient, point.free)
    values, axes = np.linalg.eigh((hessian + hessian.T) / 2)
    return (axes * np.sqrt(2 / np.maximum(np.abs(values), FLAT))).T


def gram_changes(point: Point) -> Array:
    """Give how the whitened Gram matrix falls with each free number."""
    basis = inverse(point.factored.r)

    def gram(free: Array) -> Array:
        r = evaluated(point.function, free).factored.r @ basis
        return r.T @ r

    return -differences(gram, point.free)
