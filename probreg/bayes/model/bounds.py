"""Bounds on coefficients, and a smooth map from free numbers to the region that they allow.

A bounded prior is the unbounded one times an indicator. So given the scales, the coefficients are
about a standard normal z, cut off by walls: each slack, s = distance + normal·z, must be positive.
The map takes free numbers u to the one z inside the walls for which

    z + Σ normal·w·(log(w·s) - 1) = root·u,

as the left side is the gradient of a convex function. Far from a wall that is linear. Pressed
against one, u is the log of the slack. Each wall acts along its own normal, so correlation bends
nothing, as it would under the log of each coefficient. The weights w and the root only help the
sampler: with the Jacobian, any would give the same posterior.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from probreg.bayes.model.fold_equations import (
    CONVERGED,
    MOST_STEPS,
    Equations,
    pulled_back,
    solution,
)
from probreg.errors import ProbregError
from probreg.numerics.arrays import Array
from probreg.priors import Prior

NARROWEST = 1e-5  # of the room between bounds, in sds, for which float64 can still solve the map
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

    @cached_property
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


class FoldGradient(NamedTuple):
    """A gradient in all that a point inside the walls depends on."""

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
        return solution(self.at(walls, np.zeros(len(self.root)))).z

    def at(self, walls: Walls, free: Array) -> Equations:
        walls = walls.standardised()
        return Equations(self.weights, walls.offset, walls.rows, self.root @ free)

    def unfolded(self, walls: Walls, z: Array, xp: Any = np) -> Array:
        """Give the free numbers of a point inside the walls."""
        walls = walls.standardised()
        pulls = self.weights * (xp.log(self.weights * walls.slacks(z)) - 1)
        return np.linalg.inv(self.root) @ (z + pulls @ walls.rows)

    def gradient(
        self, walls: Walls, equations: Equations, logs: Array, of_z: Array
    ) -> FoldGradient:
        """Differentiate a log-density with the Jacobian, given its gradient in z."""
        of_target, of_offset, of_rows = pulled_back(equations, logs, of_z)
        sds = walls.sds
        return FoldGradient(of_target @ self.root, Walls(of_offset / sds, of_rows / sds[:, None]))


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
