"""A density within its priors' bounds, from the compiled one that ignores them.

Compiling the fold, with its loop and its gradient, would take PyTensor a minute or two.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probreg.bayes.model.bounds import Walls
from probreg.bayes.model.density import BoundsFactor, Density, SandwichLikelihood
from probreg.bayes.model.fold_equations import Equations, Folded, solution
from probreg.bayes.nuts.black_box import WithGradient
from probreg.numerics.arrays import Array


class _Point(NamedTuple):
    """The fold, solved at some free numbers."""

    scale: Array
    means: Array
    variances: Array
    walls: Walls
    equations: Equations
    folded: Folded
    unbounded: Array  # the free numbers of the density without bounds


@dataclass(frozen=True)
class Bounded:
    """θ's likelihood scales with exp(log_median + loadings·free), and the walls move with that."""

    density: Density
    bounds: BoundsFactor
    log_median: float
    loadings: Array

    @classmethod
    def of(cls, density: Density, bounds: BoundsFactor) -> "Bounded":
        layout, likelihood = density.layout, density.likelihood
        loadings = np.zeros(layout.tails)
        if isinstance(likelihood, SandwichLikelihood):
            loadings[-1] = likelihood.log_sd
            return cls(density, bounds, likelihood.log_median, loadings)
        if sigma := density.sigma:
            loadings[layout.theta] = sigma.log_sd
        return cls(density, bounds, sigma.log_median if sigma else 0.0, loadings)

    def unbounded(self, free: Array) -> Array:
        return self._at(free).unbounded

    def with_gradient(self, ignoring_bounds: WithGradient, free: Array) -> tuple[float, Array]:
        try:
            point = self._at(free)
        except np.linalg.LinAlgError:
            return -np.inf, np.zeros(len(free))
        value, gradient = ignoring_bounds(point.unbounded)
        size = len(point.means)
        of_free, of_walls = self.bounds.fold.gradient(
            point.walls, point.equations, point.folded.logs, gradient[:size]
        )
        gradient[:size] = of_free
        # A mean is proportional to its variance, and d log(sd) / d log(scale) = variance / scale².
        of_log_sds = 2 * point.means * (of_walls.offset @ self.bounds.walls.rows)
        of_log_sds += (of_walls.rows * point.walls.rows).sum(axis=0)
        of_log_scale = of_log_sds @ point.variances / point.scale**2
        return value + float(point.folded.log_jacobian), gradient + of_log_scale * self.loadings

    def _at(self, free: Array) -> _Point:
        scale = np.exp(self.log_median + self.loadings @ free)
        means, variances = self.density.gaussian.given(scale)
        walls = self.bounds.walls.given(means, np.sqrt(variances))
        equations = self.bounds.fold.at(walls, free[: len(means)])
        folded = solution(equations)
        unbounded = np.concatenate([folded.z, free[len(means) :]])
        return _Point(scale, means, variances, walls, equations, folded, unbounded)
