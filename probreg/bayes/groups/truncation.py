"""Bounded coefficients in a collapsed posterior: NUTS samples them, and no other coefficient.

Given the variances, (θ, δ) is normal, with whitened numbers z. The bounds cut off only a few
directions of z, whose numbers come from the sampler by `model.bounds`.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from probreg.bayes.model.bounds import Fold, Walls
from probreg.bayes.model.fold_equations import Equations, Folded, solution
from probreg.numerics.arrays import Array
from probreg.priors import Prior


class Marginal(NamedTuple):
    """The bounded coefficients without their bounds: mean + root·(z·axes)."""

    mean: Array
    root: Array  # lower triangular
    axes: Array  # orthonormal columns


@dataclass(frozen=True, eq=False)
class Truncation:
    """The bounded coefficients, as rows that multiply (θ + excess·δ, δ, 1), and their walls."""

    rows: Array
    walls: Walls
    fold: Fold

    @classmethod
    def of(cls, priors: list[Prior], rows: Array) -> "Truncation | None":
        """Choose among all the coefficients' rows. The fold is yet to be fitted."""
        columns = [column for column, prior in enumerate(priors) if prior.bounds]
        if not (walls := Walls.of([priors[column] for column in columns])):
            return None
        return cls(rows[columns], walls, Fold(np.ones(len(walls.offset)), np.eye(len(columns))))

    def fitted_to(self, factor: Array) -> "Truncation":
        mean, root, _ = self._marginal(factor)
        return replace(self, fold=Fold.fitted_to(self.walls.through(mean, root)))

    def given(self, factor: Array, free: Array) -> "Truncated":
        marginal = self._marginal(factor)
        equations = self.fold.at(self.walls.through(marginal.mean, marginal.root), free)
        return Truncated(self, marginal, equations, solution(equations))

    def _marginal(self, factor: Array) -> Marginal:
        loadings = lapack.dtrtrs(factor[:-1, :-1], self.rows[:, :-1].T, trans=1)[0]
        packed, reflectors, *_ = lapack.dgeqrf(loadings)
        signs = np.sign(packed.diagonal())  # so that the axes move smoothly
        axes = lapack.dorgqr(packed, reflectors)[0] * signs
        return Marginal(self.rows[:, -1] - factor[:-1, -1] @ loadings, loadings.T @ axes, axes)


class TruncatedGradient(NamedTuple):
    """The gradient of what the bounded coefficients add to the log-density."""

    free: Array
    moments: Array  # in all else, it is as if the second moments of (z, 1) gained these


class Truncated(NamedTuple):
    """The bounded coefficients at some variances and some free numbers."""

    truncation: Truncation
    marginal: Marginal
    equations: Equations
    folded: Folded

    @property
    def log_density(self) -> float:
        z, log_jacobian, _ = self.folded
        return float(log_jacobian + self.truncation.fold.log_determinant - z @ z / 2)

    def confined(self, normals: Array) -> Array:
        """Give a draw of z, from one that ignores the bounds."""
        axes = self.marginal.axes
        return normals + axes @ (self.folded.z - normals @ axes)

    def gradient(self) -> TruncatedGradient:
        """Go back through the mean, and through the root as in Murray (2016), to the precision."""
        mean, root, axes = self.marginal
        walls = self.truncation.walls
        of_free, of_walls = self.truncation.fold.gradient(
            walls.through(mean, root), self.equations, self.folded.logs, -self.folded.z
        )
        lower = np.tril((walls.rows @ root).T @ of_walls.rows)
        moments = np.zeros((len(axes) + 1, len(axes) + 1))
        moments[:-1, :-1] = axes @ (lower + lower.T - np.diag(lower.diagonal())) @ axes.T
        moments[-1, :-1] = moments[:-1, -1] = axes @ (of_walls.offset @ walls.rows @ root)
        return TruncatedGradient(of_free, moments)
