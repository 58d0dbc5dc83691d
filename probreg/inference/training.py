"""Gradient descent on a formula's rows: scaling, the choice of rule, and when to stop."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from probreg.core import descent
from probreg.core.arrays import EPSILON, Array, column_squares, weighted
from probreg.core.descent import Blocks, Bowl
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.design.table import CHUNK_ROWS
from probreg.errors import ProbregError, check_whole, is_number
from probreg.inference.estimate import Estimate
from probreg.inference.linear import Linear, has_intercept

MOST_EPOCHS = 500_000
MOST_ROW_VISITS = 300_000_000  # in mini-batch epochs that run to convergence
HELD_CELLS = 25_000_000  # up to here the scaled rows are held, and shuffled as a whole
CLOSE = 0.1  # standard errors; batches at a fixed rate never settle further
PATIENCE = 50


@dataclass(frozen=True, eq=False)
class Run:
    """How a descent went."""

    method: str
    learning_rate: float
    converged: bool
    mse: Array  # after each epoch
    least_mse: float
    distance: float


class _Scaled:
    """A design's kept columns at unit sd, centred if there is an intercept."""

    def __init__(self, estimate: Estimate, from_zero: bool) -> None:
        solution, intercept = estimate.solution, has_intercept(estimate.recipe)
        self.kept, self.weight = solution.kept, solution.weight
        sds, typical = solution.sds[self.kept], solution.typical[self.kept]
        self.means = solution.means[self.kept] * (self.kept > 0) * intercept
        self.sds = np.where(sds > 1e-8 * typical, sds, typical)
        self.level = solution.shift[-1] * from_zero  # the textbook rule has the whole way to go
        r = (solution.r[:, self.kept] - np.outer(solution.ones, self.means)) / self.sds
        self.bowl = Bowl(
            r / np.sqrt(self.weight),
            (solution.fitted[:, 0] + self.level * solution.ones) / np.sqrt(self.weight),
        )
        self.start = np.eye(len(r))[0] * (self.level + solution.means[-1]) * intercept

    def rows(self, batch: Batch, used: int) -> tuple[Array, Array, Array]:
        x = np.ascontiguousarray(batch.x.dense[self.kept].T)
        x -= self.means
        x /= self.sds
        return (
            x,
            batch.y[0] + self.level,
            weighted(np.full(batch.size, used / self.weight), batch.weights),
        )

    def coef(self, theta: Array, width: int) -> Array:
        """Give the coefficients of the shifted columns and response."""
        coef = np.zeros(width)
        coef[self.kept] = theta / self.sds
        coef[0] -= self.means @ coef[self.kept] + self.level
        return coef


def train(
    estimate: Estimate, rows: Rows, rate: Any, batch_size: int | None, epochs: int | None, seed: int
) -> tuple[Linear, Run]:
    fixed = is_number(rate)
    if not (0 < rate < np.inf if fixed else isinstance(rate, str) and rate == "auto"):
        raise ProbregError(
            f'learning_rate={rate!r} is not known. Use a positive number, or "auto".'
        )
    used, scaled, solution = estimate.census.used, _Scaled(estimate, fixed), estimate.solution
    size = (
        used if batch_size is None else min(check_whole("batch_size", batch_size, 1, 2**62), used)
    )
    most = MOST_EPOCHS if size == used else min(max(MOST_ROW_VISITS // used, 20), MOST_EPOCHS // 5)
    most = most if epochs is None else check_whole("epochs", epochs, 1, 10 * MOST_EPOCHS)
    random = np.random.default_rng(check_whole("seed", seed, 0, 2**62))
    method, rate, safe, steps = _rule(scaled, rows, rate if fixed else None, size, used, random)

    bowl, least = scaled.bowl, estimate.ssr / solution.weight
    # ‖Rθ - z‖ over this bounds every coefficient's distance from the optimum, in standard errors.
    error, floor = (
        np.sqrt(least / max(estimate.df_resid, 1)),
        200 * EPSILON * np.linalg.norm(bowl.z),
    )
    noisy = fixed and size < used
    goal = (CLOSE if noisy else 1e-3 if size < used else 1e-9) ** 2 * error**2 or floor**2
    excess, best, start = [], (np.inf, 0), bowl.mse(np.zeros(len(bowl.z))) + least
    with np.errstate(all="ignore"):
        for epoch, theta in enumerate(islice(steps, most)):
            excess.append(bowl.mse(theta))
            if not excess[-1] <= 1e4 * start + floor**2:
                raise _diverged(rate, safe)
            best = min(best, (excess[-1], epoch))
            stalled = epoch - best[1] > PATIENCE
            if epochs is None and (excess[-1] <= goal or stalled):
                break
    coef = scaled.coef(theta, solution.width)
    gaps = solution.loadings[scaled.kept] @ (bowl.r @ theta - bowl.z) * np.sqrt(solution.weight)
    errors = np.sqrt(column_squares(solution.loadings[scaled.kept].T) * solution.weight) * (
        error or 1e6 * floor or 1.0
    )
    distance = float(np.abs(gaps / errors).max())
    run = Run(
        method,
        float(rate),
        distance <= (CLOSE if size < used else 1e-6),
        np.array(excess) + least,
        least,
        distance,
    )
    return Linear(
        rows.recipe,
        estimate.census,
        np.r_[[0.0] * (not has_intercept(rows.recipe)), coef],
        rows.table.source.paths,
    ), run


def _rule(
    scaled: _Scaled,
    rows: Rows,
    rate: float | None,
    size: int,
    used: int,
    random: np.random.Generator,
) -> tuple[str, float, float, Iterator[Array]]:
    """Give the method's name, its rate, a rate that is safe, and its epochs."""
    bowl = scaled.bowl
    steep, flat = bowl.curvatures
    if size == used:
        if rate is None:
            return (
                "full batch, with momentum",
                1 / steep,
                1 / steep,
                descent.accelerated(bowl, scaled.start, lambda at: -bowl.gradient(at) / steep),
            )
        if rate >= 2 / steep:
            raise _diverged(rate, 1 / steep)
        return "full batch", rate, 1 / steep, descent.plain(bowl, rate)
    blocks = _blocks(scaled, rows, used)
    safe = descent.safe_rate(
        bowl, max((column_squares(x.T) * weights).max() for x, _, weights in blocks()), size, used
    )
    method = f"batches of {size:,}"
    if rate is not None:
        return method, rate, safe, descent.stochastic(bowl, blocks, size, rate, random)
    # No faster than it takes to cross the flattest direction in an epoch, as speed adds noise.
    rate = min(safe / 2, 6 * size / (flat * used))
    epoch = partial(descent.variance_reduced, bowl, blocks, size, rate, random)
    return f"{method}, variance-reduced", rate, safe, descent.accelerated(bowl, scaled.start, epoch)


def _blocks(scaled: _Scaled, rows: Rows, used: int) -> Blocks:
    if used * len(scaled.kept) <= HELD_CELLS:
        parts = rows.total(lambda batch: [scaled.rows(batch, used)], "dense")
        whole: Any = [tuple(map(np.concatenate, zip(*parts, strict=True)))]
        return lambda: whole
    size = min(CHUNK_ROWS, HELD_CELLS // (8 * len(scaled.kept)))
    return lambda: (
        scaled.rows(Batch(rows.recipe, chunk, sparse=False), used)
        for chunk in rows.table.chunks(size)
    )


def _diverged(rate: float, safe: float) -> ProbregError:
    return ProbregError(
        f"Gradient descent diverges at learning_rate={rate:g}. Use "
        f'learning_rate={safe:.2g}, which is safe here, or "auto".'
    )
