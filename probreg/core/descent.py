"""Gradient descent on the mean squared error, one epoch at a time.

The parameters are (b, w) on columns of unit sd. The mean squared error is ‖Rθ - z‖², with [R z]
the factor of [1 X y] over √m, so the full gradient (2/m)·X'(Xθ - y) is 2R'(Rθ - z) and costs
nothing for each row.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from probreg.core.arrays import Array

MEMORY = 30  # moves
Blocks = Callable[
    [], Iterable[tuple[Array, Array, Array]]
]  # rows of [1 X], y, and weights of mean 1


@dataclass(frozen=True)
class Bowl:
    """The mean squared error as a function of θ."""

    r: Array
    z: Array

    def mse(self, theta: Array) -> float:
        residual = self.r @ theta - self.z
        return float(residual @ residual)

    def gradient(self, theta: Array) -> Array:
        return 2 * (self.r @ theta - self.z) @ self.r

    @cached_property
    def curvatures(self) -> tuple[float, float]:
        """The greatest and least eigenvalues of the Hessian."""
        values = np.linalg.svd(self.r, compute_uv=False)
        return 2 * values[0] ** 2, 2 * values[-1] ** 2


def plain(bowl: Bowl, rate: float) -> Iterator[Array]:
    theta = np.zeros(bowl.r.shape[1])
    while True:
        yield (theta := theta - rate * bowl.gradient(theta))


def accelerated(bowl: Bowl, start: Array, epoch: Callable[[Array], Array]) -> Iterator[Array]:
    """Add momentum at its best: give an epoch's move, and the last ones, their optimal lengths.

    With plain gradients as the moves, this is the method of conjugate gradients.
    """
    theta, moves = start, list[Array]()
    while True:
        directions = np.array([epoch(theta), *moves]).T
        directions = directions / np.maximum(np.linalg.norm(bowl.r @ directions, axis=0), 1e-300)
        lengths = np.linalg.lstsq(bowl.r @ directions, bowl.z - bowl.r @ theta, rcond=1e-12)[0]
        moves = [directions @ lengths, *moves][: min(MEMORY, len(theta) - 1) + 1]
        yield (theta := theta + moves[0])


def stochastic(
    bowl: Bowl, blocks: Blocks, size: int, rate: float, random: np.random.Generator
) -> Iterator[Array]:
    """Follow the textbook rule, on shuffled batches."""
    theta = np.zeros(bowl.r.shape[1])
    while True:
        for x, y, weights in blocks():
            _compiled_steps()(
                x, y, weights, random.permutation(len(y)), size, rate, theta, np.zeros_like(theta)
            )
        yield theta.copy()


def variance_reduced(
    bowl: Bowl, blocks: Blocks, size: int, rate: float, random: np.random.Generator, theta: Array
) -> Array:
    """Give the move that one epoch of SVRG makes from θ (Johnson and Zhang 2013).

    A batch estimates only how the gradient has changed since the epoch began, so its noise dies
    away and the rate need not.
    """
    move, anchor = np.zeros_like(theta), bowl.gradient(theta)
    for x, y, weights in blocks():
        _compiled_steps()(
            x, np.zeros_like(y), weights, random.permutation(len(y)), size, rate, move, anchor
        )
    return move


def safe_rate(bowl: Bowl, longest: float, size: int, rows: int) -> float:
    """Give a stable rate for batches, from the longest weighted squared row (Gower et al. 2019)."""
    noise = (rows - size) / (size * max(rows - 1, 1))
    return 1 / ((1 - noise) * bowl.curvatures[0] + noise * 2 * longest)


def _steps(
    x: Array,
    y: Array,
    weights: Array,
    order: Array,
    size: int,
    rate: float,
    theta: Array,
    anchor: Array,
) -> None:
    """Take θ ← θ - η·((2/m)·X'(Xθ - y) + anchor) for each batch of m rows, in place."""
    gradient = np.empty_like(theta)
    for start in range(0, len(order), size):
        batch = order[start : start + size]
        gradient[:] = 0
        for row in batch:
            error = -y[row]
            for j in range(len(theta)):
                error += x[row, j] * theta[j]
            error *= 2 * weights[row] / len(batch)
            for j in range(len(theta)):
                gradient[j] += error * x[row, j]
        for j in range(len(theta)):
            theta[j] -= rate * (gradient[j] + anchor[j])


@cache
def _compiled_steps() -> Callable[..., None]:
    """Compile the loop: in NumPy, the calls for a small batch cost far more than its arithmetic."""
    import numba

    fastmath = {"reassoc", "contract"}
    try:
        return numba.njit(_steps, cache=True, fastmath=fastmath)
    except RuntimeError:  # Numba found no folder that it can write to
        return numba.njit(_steps, fastmath=fastmath)
