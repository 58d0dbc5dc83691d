"""The inner loop of mini-batch descent, compiled: NumPy's calls would cost more than its sums."""

from collections.abc import Callable
from functools import cache

import numpy as np

from probreg.numerics.arrays import Array


def _steps(
    x: Array, y: Array, w: Array, order: Array, size: int, rate: float, theta: Array, anchor: Array
) -> None:
    """Take θ ← θ - rate·((2/m)·X'W(Xθ - y) + anchor) for each batch of m rows, in place."""
    gradient = np.empty_like(theta)
    for start in range(0, len(order), size):
        batch = order[start : start + size]
        gradient[:] = 0
        for row in batch:
            residual = -y[row]
            for j in range(len(theta)):
                residual += x[row, j] * theta[j]
            residual *= 2 * w[row] / len(batch)
            for j in range(len(theta)):
                gradient[j] += residual * x[row, j]
        for j in range(len(theta)):
            theta[j] -= rate * (gradient[j] + anchor[j])


@cache
def compiled_steps() -> Callable[..., None]:
    import numba

    fastmath = {"reassoc", "contract"}
    try:
        return numba.njit(_steps, cache=True, fastmath=fastmath)
    except RuntimeError:  # Numba found no folder that it can write to
        return numba.njit(_steps, fastmath=fastmath)
