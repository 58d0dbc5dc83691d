"""The equations of the map in `bounds`. Their unknowns are `logs`, each wall's log(w·s).

They are plain functions of arrays, which Numba compiles for our samplers. Those that take an `xp`
also build PyMC's tensors, given `pytensor.tensor` for NumPy.
"""

from typing import Any, NamedTuple

import numpy as np

from probreg.numerics.arrays import Array
from probreg.numerics.compiled import compiled

MOST_STEPS = 200
CONVERGED = 1e-4  # in the log of a slack; after such a step of Newton's, about its square is left


class Equations(NamedTuple):
    """The map at some free numbers u."""

    weights: Array
    distances: Array
    normals: Array  # of unit length
    target: Array  # root·u


class Folded(NamedTuple):
    """A point inside the walls."""

    z: Array
    log_jacobian: Array  # in root·u
    logs: Array


def folded_at(equations: Equations, logs: Array, xp: Any) -> Folded:
    log_gives = logs - 2 * xp.log(equations.weights)
    log_jacobian = log_gives.sum() - xp.linalg.slogdet(_slopes(equations, logs, xp))[1]
    return Folded(_z(equations, logs), log_jacobian, logs)


def newton_step(equations: Equations, logs: Array, xp: Any) -> Array:
    """Give the step. A slack that grows takes it in itself, so as not to overshoot."""
    slacks = equations.distances + equations.normals @ _z(equations, logs)
    errors = slacks - xp.exp(logs) / equations.weights
    change = xp.linalg.inv(_slopes(equations, logs, xp)) @ errors / equations.weights
    return xp.where(change > 0, xp.log1p(xp.abs(change)), change)


def solution(equations: Equations) -> Folded:
    return compiled(_solution, folded_at, newton_step, _slopes, _z)(equations)


def pulled_back(equations: Equations, logs: Array, of_z: Array) -> tuple[Array, Array, Array]:
    """Turn a gradient in z into one in the target, and in the walls' offsets and rows.

    The Jacobian's log is included. The rows are of unit length, but need not stay so.
    """
    return compiled(_pulled_back, _slopes, _z)(equations, logs, of_z)


def _z(equations: Equations, logs: Array) -> Array:
    return equations.target - (equations.weights * (logs - 1)) @ equations.normals


def _slopes(equations: Equations, logs: Array, xp: Any) -> Array:
    """Give the derivatives in the pulls, w·(logs - 1). A slack's own is its give."""
    gives = xp.exp(logs) / equations.weights**2
    return xp.diag(gives) + equations.normals @ equations.normals.T


def _solution(equations: Equations) -> Folded:
    logs = np.zeros(len(equations.weights))
    for _ in range(MOST_STEPS):
        step = newton_step(equations, logs, np)
        logs += step
        if np.abs(step).max() < CONVERGED:
            return folded_at(equations, logs, np)
    raise np.linalg.LinAlgError


def _pulled_back(equations: Equations, logs: Array, of_z: Array) -> tuple[Array, Array, Array]:
    """Each `of_x` is the gradient in x."""
    weights, distances, normals, _ = equations
    inverse = np.linalg.inv(_slopes(equations, logs, np))
    of_logs = 1 - np.exp(logs) / weights**2 * np.diag(inverse)
    of_slacks = inverse @ (of_logs / weights - normals @ of_z)  # as the equations hold
    of_target = of_z + of_slacks @ normals
    z = _z(equations, logs)
    of_rows = -2 * inverse @ normals
    for wall, normal in enumerate(normals):
        of_normal = (
            of_rows[wall] + of_slacks[wall] * z - weights[wall] * (logs[wall] - 1) * of_target
        )
        of_log_length = -of_normal @ normal - of_slacks[wall] * distances[wall]
        of_rows[wall] = of_normal + of_log_length * normal
    return of_target, of_slacks, of_rows
