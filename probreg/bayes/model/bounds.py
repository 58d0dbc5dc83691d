"""Bounds on coefficients, and a smooth map from free numbers to the region that they allow.

A bounded prior is the unbounded one times an indicator. So given the scales, the coefficients are
about a standard normal z, cut off by walls: each slack, s = distance + normal·z, must be positive.
The map takes free numbers u to the one z inside the walls for which

    z + Σ normal·w·(log(w·s) - 1) = root·u,

as the left side is the gradient of a convex function. Far from a wall that is linear. Pressed
against one, u is the log of the slack. Each wall acts along its own normal, so correlation bends
nothing, as it would under the log of each coefficient. The weights w and the root only help the
sampler: with the Jacobian, any would give the same posterior.

The map is written once, for an `xp` that is NumPy or `pytensor.tensor`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from probreg.errors import ProbregError
from probreg.numerics.arrays import Array
from probreg.priors import Prior

MOST_STEPS = 200
CONVERGED = 1e-4  # in the log of a slack; after such a step of Newton's, about its square is left
NARROWEST = 1e-5  # of the room between bounds, in sds, for which float64 can still take that step
SIGNS = {"lower": 1, "upper": -1}


@dataclass(frozen=True, eq=False)
class Walls:
    """The region in which each slack, offset + rows·z, is positive."""

    offset: Array
    rows: Array

    @classmethod
    def of(cls, priors: Sequence[Prior]) -> "Walls | None":
        """Give those around the coefficients that have these priors, if any has a bound."""
        offset, rows = [], []
        for column, prior in enumerate(priors):
            for side, bound in prior.bounds.items():
                offset.append(-SIGNS[side] * bound)
                rows.append(SIGNS[side] * np.eye(1, len(priors), column)[0])
        return cls(np.array(offset), np.array(rows)) if rows else None

    def through(self, centre: Array, basis: Array) -> "Walls":
        """Give the same walls around new numbers, if these are centre + basis·new."""
        return Walls(self.offset + self.rows @ centre, self.rows @ basis)

    def given(self, means: Array, sds: Array) -> "Walls":
        """Do the same for independent numbers, with these means and sds."""
        return Walls(self.slacks(means), self.rows * sds)

    def slacks(self, z: Array) -> Array:
        return self.offset + self.rows @ z

    @property
    def sds(self) -> Array:
        """Those of the slacks, if z is standard normal."""
        return (self.rows * self.rows).sum(axis=1) ** 0.5

    def standardised(self) -> "Walls":
        sds = self.sds
        return Walls(self.offset / sds, self.rows / sds[:, None])

    def typical_slacks(self) -> Array:
        """Give them at the peak of N(z)·Π slack, which is near the truncated normal's mean."""
        walls = self.standardised()
        gram = walls.rows @ walls.rows.T
        # There z = Σ normal·w, where w = 1/slack. Start with each wall as if it stood alone.
        weights = np.exp(-np.arcsinh(walls.offset / 2))
        for _ in range(MOST_STEPS):
            hessian = np.eye(len(gram)) + weights[:, None] * gram * weights
            change = np.linalg.lstsq(hessian, 1 - weights * (walls.offset + gram @ weights))[0]
            weights = weights * (1 + np.abs(change)) ** np.sign(change)
            if np.abs(change).max() < CONVERGED:
                break
        return self.sds / weights


class Folded(NamedTuple):
    """A point inside the walls."""

    z: Array
    log_jacobian: Array  # in root·u


class FoldGradient(NamedTuple):
    """A gradient in all that such a point depends on."""

    free: Array
    walls: Walls


@dataclass(frozen=True, eq=False)
class Fold:
    """The map, tuned to the walls at typical scales. It serves those at any others too."""

    weights: Array
    root: Array

    @classmethod
    def fitted_to(cls, walls: Walls) -> Self:
        """Send u = 0 to the typical slacks, and give u about a unit covariance."""
        weights = walls.sds / walls.typical_slacks()
        pulls = weights[:, None] * walls.standardised().rows
        _, values, axes = np.linalg.svd(pulls, full_matrices=False)
        return cls(weights, np.eye(pulls.shape[1]) + axes.T * (np.hypot(1, values) - 1) @ axes)

    @cached_property
    def log_determinant(self) -> float:
        return float(np.linalg.slogdet(self.root)[1])

    def centre(self, walls: Walls) -> Array:
        """Give the z of u = 0."""
        equations = self.at(walls, np.zeros(len(self.root)))
        return equations.folded(equations.solved()).z

    def at(self, walls: Walls, free: Array, xp: Any = np) -> "FoldEquations":
        walls = walls.standardised()
        target = self.root @ free
        return FoldEquations(self.weights, walls, target, walls.slacks(target), xp)

    def unfolded(self, walls: Walls, z: Array, xp: Any = np) -> Array:
        """Give the free numbers of a point inside the walls."""
        walls = walls.standardised()
        pulls = self.weights * (xp.log(self.weights * walls.slacks(z)) - 1)
        return np.linalg.inv(self.root) @ (z + pulls @ walls.rows)

    def gradient(self, walls: Walls, equations: "FoldEquations", logs: Array) -> FoldGradient:
        """Differentiate the log of N(z) times the Jacobian. Each `of_x` is the gradient in x."""
        distances, normals = equations.walls.offset, equations.walls.rows
        pulls = equations.pulls(logs)
        of_z = pulls @ normals - equations.target
        inverse = np.linalg.inv(equations.slopes(logs))
        of_logs = 1 - equations.give(logs) * inverse.diagonal()
        of_slacks = inverse @ (of_logs / self.weights - normals @ of_z)  # as the equations hold
        of_normals = -np.outer(of_slacks, of_z) - np.outer(pulls, of_z + of_slacks @ normals)
        of_normals -= 2 * inverse @ normals
        of_log_sds = -(of_normals * normals).sum(axis=1) - of_slacks * distances
        sds = walls.sds
        of_rows = (of_normals + of_log_sds[:, None] * normals) / sds[:, None]
        of_free = (of_z + of_slacks @ normals) @ self.root
        return FoldGradient(of_free, Walls(of_slacks / sds, of_rows))


class FoldEquations(NamedTuple):
    """The map's equations at some free numbers. Their unknowns are `logs`, each log(w·s)."""

    weights: Array
    walls: Walls  # standardised
    target: Array  # root·u
    target_slacks: Array
    xp: Any

    def pulls(self, logs: Array) -> Array:
        return self.weights * (logs - 1)

    def give(self, logs: Array) -> Array:
        """Give each slack's derivative in its pull."""
        return self.xp.exp(logs) / self.weights**2

    def slopes(self, logs: Array) -> Array:
        return self.xp.diag(self.give(logs)) + self.walls.rows @ self.walls.rows.T

    def step(self, logs: Array) -> Array:
        """Give Newton's step. A slack that grows takes it in itself, so as not to overshoot."""
        xp, normals = self.xp, self.walls.rows
        slacks = self.target_slacks - normals @ (self.pulls(logs) @ normals)
        errors = slacks - xp.exp(logs) / self.weights
        change = xp.linalg.solve(self.slopes(logs), errors[:, None])[:, 0] / self.weights
        return xp.where(change > 0, xp.log1p(abs(change)), change)

    def solved(self) -> Array:
        """Give the logs, in NumPy."""
        logs = np.zeros(len(self.weights))
        for _ in range(MOST_STEPS):
            step = self.step(logs)
            logs += step
            if np.abs(step).max() < CONVERGED:
                return logs
        raise np.linalg.LinAlgError

    def folded(self, logs: Array) -> Folded:
        xp = self.xp
        log_gives = logs - 2 * xp.log(self.weights)
        log_jacobian = log_gives.sum() - xp.linalg.slogdet(self.slopes(logs))[1]
        return Folded(self.target - self.pulls(logs) @ self.walls.rows, log_jacobian)


def check_room(name: str, prior: Prior, std_error: float) -> None:
    """Refuse bounds that leave a coefficient next to no room."""
    bounds = prior.bounds
    room = bounds.get("upper", np.inf) - bounds.get("lower", -np.inf)
    if room < NARROWEST * min(std_error, getattr(prior, "scale", np.inf)):
        middle = bounds["lower"] + room / 2
        raise ProbregError(
            f"The bounds of {name!r} are so close, for a standard error of {std_error:.3g}, that "
            f"they all but fix it. Check their units, or use Normal({middle:.10g}, {room / 4:.3g})."
        )
