"""Gradient descent on the mean squared error: the textbook rule, and one default that converges.

The parameters θ are those of columns at unit sd. With [R z] the factor of [X y] over √m, the loss
above its least value is ‖Rθ - z‖², so a full gradient costs nothing for each row.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probreg.design.masked import CHUNK_ROWS
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.errors import ProbregError
from probreg.estimators.least_squares import LeastSquares, least_squares
from probreg.estimators.point import PointEstimate, has_intercept
from probreg.numerics.arrays import EPSILON, Array, column_squares, weighted
from probreg.numerics.compiled import compiled
from probreg.terminal import watched

MOST_EPOCHS = 500_000
MOST_ROW_VISITS = 300_000_000  # in mini-batch epochs that run to convergence
CACHED_CELLS = 25_000_000  # up to here the scaled rows stay in memory, shuffled as a whole
PATIENCE = 50  # epochs without a gain
MEMORY = 30  # earlier moves that momentum combines
CLOSE = 0.1  # standard errors; batches at a fixed rate never settle further


@dataclass(frozen=True, eq=False)
class Descent(PointEstimate):
    """Where a descent ended, and how it went."""

    exact: Array  # the least-squares coefficients
    batch_size: int | None  # None for all the rows
    is_textbook: bool
    learning_rate: float
    mse: Array  # after each epoch
    least_mse: float
    distance: float  # of the furthest coefficient from `exact`, in standard errors

    @property
    def params(self) -> Array:
        return np.where(np.isnan(self.exact), np.nan, super().params)

    @property
    def converged(self) -> bool:
        return self.distance <= (CLOSE if self.batch_size else 1e-6)

    def basis(self, rows: Rows) -> Array:
        """Give the whitening of least squares, which a descent is once it has converged."""
        if not self.converged:
            raise ProbregError(
                "This descent stopped short, and where it would stop without a row has no closed "
                "form. Pass held-out rows as new=, or let it converge."
            )
        return least_squares(rows).coordinates.basis


class _ScaledRows(NamedTuple):
    x: Array
    y: Array
    weights: Array  # of mean 1


class Loss:
    """The mean squared error on the kept columns at unit sd, centred if there is an intercept."""

    def __init__(self, exact: LeastSquares, from_zero: bool) -> None:
        coordinates = exact.coordinates
        kept = coordinates.kept
        intercept = has_intercept(exact.recipe)
        sds = coordinates.sds[kept]
        typical = coordinates.typical[kept]
        self.exact = exact
        self.sds = np.where(sds > 1e-8 * typical, sds, typical)
        self.means = coordinates.means[kept] * (kept > 0) * intercept
        self.response_offset = exact.response_shift if from_zero else 0.0
        self.start = np.zeros(len(kept))
        if intercept and not from_zero:
            self.start[0] = exact.shifted_mean
        length = np.sqrt(coordinates.weight)
        centred = coordinates.r[:, kept] - np.outer(coordinates.ones, self.means)
        self.r = centred / self.sds / length
        self.z = (exact.whitened_fit + self.response_offset * coordinates.ones) / length
        self.curvatures = 2 * np.linalg.svd(self.r, compute_uv=False) ** 2  # greatest first

    def excess(self, theta: Array) -> float:
        return float(np.square(self.r @ theta - self.z).sum())

    def gradient(self, theta: Array) -> Array:
        return 2 * (self.r @ theta - self.z) @ self.r

    def with_momentum(self, theta: Array, moves: list[Array]) -> Array:
        """Give the best combination of some moves. With gradients, that is conjugate gradients."""
        directions = np.array(moves).T
        directions = directions / np.maximum(np.linalg.norm(self.r @ directions, axis=0), 1e-300)
        return directions @ np.linalg.lstsq(self.r @ directions, self.z - self.r @ theta, 1e-12)[0]

    def scaled(self, batch: Batch) -> _ScaledRows:
        coordinates = self.exact.coordinates
        x = np.ascontiguousarray(batch.x.dense[coordinates.kept].T)
        x -= self.means
        x /= self.sds
        unit = np.full(batch.size, self.exact.row_counts.used / coordinates.weight)
        return _ScaledRows(x, batch.y[0] + self.response_offset, weighted(unit, batch.weights))

    def coef(self, theta: Array) -> Array:
        """Give the coefficients of the shifted columns and response."""
        kept = self.exact.coordinates.kept
        coef = np.zeros(self.exact.coordinates.width)
        coef[kept] = theta / self.sds
        coef[0] -= self.means @ coef[kept] + self.response_offset
        return coef


@watched("Descending")
def descend(
    exact: LeastSquares,
    rows: Rows,
    learning_rate: float | None,
    batch_size: int | None,
    epochs: int | None,
    seed: int,
) -> Descent:
    """Follow the textbook rule at a given rate, or else the default."""
    used = exact.row_counts.used
    size = batch_size if batch_size and batch_size < used else None
    is_textbook = learning_rate is not None
    loss = Loss(exact, from_zero=is_textbook)
    random = np.random.default_rng(seed)
    blocks = _blocks(loss, rows) if size else list

    safe_rate = rate = 1 / loss.curvatures[0]
    if size:  # Gower et al. (2019), from the longest row
        longest = max((column_squares(block.x.T) * block.weights).max() for block in blocks())
        sampling_share = (used - size) / (size * (used - 1))
        safe_rate = 1 / ((1 - sampling_share) * loss.curvatures[0] + sampling_share * 2 * longest)
        # No faster than it takes to cross the flattest direction in an epoch: speed adds noise.
        rate = min(safe_rate / 2, 6 * size / (loss.curvatures[-1] * used))
    rate = learning_rate or rate
    if not size and rate >= 2 * safe_rate:
        raise _diverged(rate, safe_rate)

    def move_from(theta: Array) -> Array:
        if not size:
            return -rate * loss.gradient(theta)
        # The default is SVRG (Johnson and Zhang 2013): a batch estimates only how the gradient has
        # changed since the epoch began, so its noise dies away and the rate need not.
        origin = theta if is_textbook else np.zeros_like(theta)
        full_gradient = np.zeros_like(theta) if is_textbook else loss.gradient(theta)
        moved = origin.copy()
        for x, y, weights in blocks():
            order = random.permutation(len(y))
            steps = compiled(_steps, may_reorder=True)
            steps(x, y * is_textbook, weights, order, size, rate, moved, full_gradient)
        return moved - origin

    least = exact.ssr / exact.coordinates.weight
    # ‖Rθ - z‖ over this bounds every coefficient's distance from the optimum, in standard errors.
    unit = np.sqrt(least / max(exact.df_resid, 1))
    rounding = 200 * EPSILON * np.linalg.norm(loss.z)
    batch_tolerance = CLOSE if is_textbook else 1e-3
    tolerance = batch_tolerance if size else 1e-9
    goal = (tolerance * unit or rounding) ** 2
    ceiling = 1e4 * (loss.z @ loss.z + least) + rounding**2
    most_epochs = min(max(MOST_ROW_VISITS // used, 20), MOST_EPOCHS // 5) if size else MOST_EPOCHS

    theta = loss.start
    moves: list[Array] = []
    excess: list[float] = []
    best_epoch = 0
    with np.errstate(all="ignore"):
        for epoch in range(epochs or most_epochs):
            move = move_from(theta)
            if not is_textbook:
                move = loss.with_momentum(theta, [move, *moves])
                moves = [move, *moves][: min(MEMORY + 1, len(theta))]
            theta = theta + move
            excess.append(loss.excess(theta))
            if not excess[-1] <= ceiling:
                raise _diverged(rate, safe_rate)
            best_epoch = epoch if excess[-1] < excess[best_epoch] else best_epoch
            if epochs is None and (excess[-1] <= goal or epoch - best_epoch > PATIENCE):
                break

    loadings = exact.coordinates.loadings[exact.coordinates.kept]
    gaps = loadings @ (loss.r @ theta - loss.z) / np.sqrt(column_squares(loadings.T))
    return Descent(
        recipe=rows.recipe,
        row_counts=exact.row_counts,
        coef=loss.coef(theta),
        exact=exact.coordinates.blanked(exact.params),
        batch_size=size,
        is_textbook=is_textbook,
        learning_rate=float(rate),
        mse=np.array(excess) + least,
        least_mse=least,
        distance=float(np.abs(gaps).max() / (unit or 1e6 * rounding or 1.0)),
    )


def _blocks(loss: Loss, rows: Rows) -> Callable[[], Iterable[_ScaledRows]]:
    """Give a function that makes one pass over the scaled rows."""
    width = len(loss.sds)
    if rows.row_counts.used * width <= CACHED_CELLS:
        parts = rows.total(lambda batch: [loss.scaled(batch)], "dense")
        whole = _ScaledRows(*map(np.concatenate, zip(*parts, strict=True)))
        return lambda: [whole]
    size = min(CHUNK_ROWS, CACHED_CELLS // (8 * width))
    return lambda: (
        loss.scaled(Batch(rows.recipe, chunk, sparse=False)) for chunk in rows.masked.chunks(size)
    )


def _steps(
    x: Array, y: Array, w: Array, order: Array, size: int, rate: float, theta: Array, offset: Array
) -> None:
    """Take θ ← θ - rate·((2/m)·X'W(Xθ - y) + offset) for each batch of m rows, in place."""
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
            theta[j] -= rate * (gradient[j] + offset[j])


def _diverged(rate: float, safe: float) -> ProbregError:
    return ProbregError(
        f"Gradient descent diverges at learning_rate={rate:g}. Use "
        f'learning_rate={safe:.2g}, which is safe here, or "auto".'
    )
