"""The normal distribution nearest to a standard one that has given sds in given directions.

Nearest in Kullback-Leibler divergence, its precision is I + Σ λⱼuⱼuⱼ' over the directions uⱼ, and λ
maximises a concave function. Scaling each coefficient on its own would be simpler, but would undo
the cancellation between correlated ones on which predictions rest.
"""

import numpy as np
from scipy import linalg

from probreg.numerics.arrays import Array, column_squares

TOLERANCE = 2e-3  # of a variance: far below the Monte Carlo error of an interval
MOST_STEPS = 100
MOST_HALVINGS = 40
RIDGE = 1e-10  # for directions that all but coincide


def stretch(directions: Array, sds: Array) -> Array:
    """Give a root of that distribution's covariance. The directions are unit columns."""
    targets = sds * sds
    multipliers = np.zeros(len(sds))
    factor = np.eye(len(directions))  # the precision's, lower triangular
    for _ in range(MOST_STEPS):
        whitened = linalg.solve_triangular(factor, directions, lower=True)
        variances = column_squares(whitened)
        if np.abs(variances / targets - 1).max() < TOLERANCE:
            return np.linalg.inv(factor).T
        hessian = np.square(whitened.T @ whitened) + RIDGE * np.diag(variances**2)
        step = np.linalg.solve(hessian, variances - targets)
        height = _height(factor, multipliers, targets)
        for _ in range(MOST_HALVINGS):
            moved = _factor(directions, multipliers + step)
            if moved is not None and _height(moved, multipliers + step, targets) > height:
                factor = moved
                multipliers = multipliers + step
                break
            step /= 2
    return _scaled(np.linalg.inv(factor).T, directions, sds)


def _scaled(root: Array, directions: Array, sds: Array) -> Array:
    """Scale each direction on its own, for what Newton's method has left undone."""
    along = directions.T @ root
    factors = sds / np.sqrt(column_squares(along.T))
    return np.linalg.solve(directions.T, factors[:, None] * along)


def _factor(directions: Array, multipliers: Array) -> Array | None:
    """Give the precision's Cholesky factor, or None if it is not positive definite."""
    precision = np.eye(len(directions)) + (directions * multipliers) @ directions.T
    try:
        return np.linalg.cholesky(precision)
    except np.linalg.LinAlgError:
        return None


def _height(factor: Array, multipliers: Array, targets: Array) -> float:
    return float(2 * np.log(np.diag(factor)).sum() - multipliers @ targets)
