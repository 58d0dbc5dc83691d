"""Coordinates that straighten a density's curved ridge.

One free number runs along it, and is mapped from a standard normal by its rough quantiles. Given
that, the others are close to normal, with a mean and a root of their covariance that a spline
carries between cross-sections. However poorly those fit, this is only a change of variables, so the
draws are still those of the density.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.bayes.groups.laplace import Laplace, WithGradient, holding
from probreg.numerics.arrays import Array

STEPS = 0.4 * np.cumsum(1.15 ** np.arange(25))  # of the search to each side, in sds at the mode
NEGLIGIBLE = 12.0  # below the peak of the log-density along the ridge
KNOTS = np.linspace(-4, 4, 25)  # of the standard normal
GRID_POINTS = 2_000


@dataclass(frozen=True, eq=False)
class Ridge:
    """The free vector is spline(z)·(1, others), for a standard vector (z, others)."""

    function: WithGradient
    place: int  # of the free number that runs along it
    spline: Any

    @classmethod
    def along(cls, function: WithGradient, mode: Array, place: int, sd: float) -> Self:
        def section(value: float, start: Array) -> Laplace:
            return Laplace.near(holding(function, place, value), start)

        peak = section(mode[place], np.delete(mode, place))
        found = {mode[place]: peak}
        for side in (-1, 1):
            last = peak
            for value in mode[place] + side * sd * STEPS:
                found[value] = last = section(value, last.centre)
                if last.log_mass < peak.log_mass - NEGLIGIBLE:
                    break
        values = np.sort(list(found))
        matrices = []
        for value in _quantiles(values, np.array([found[value].log_mass for value in values])):
            centre, basis, _ = section(value, found[values[abs(values - value).argmin()]].centre)
            of_others = np.c_[centre, np.linalg.cholesky(basis @ basis)]
            matrices.append(np.insert(of_others, place, value * np.eye(len(mode))[0], axis=0))
        return cls(function, place, _spline(np.array(matrices)))

    @property
    def spreads(self) -> Array:
        """How far a unit step across the middle of the ridge moves each free number."""
        return np.linalg.norm(self.spline(0)[:, 1:], axis=1)

    def free(self, standard: Array) -> Array:
        matrices = self.spline(standard[..., 0])
        return matrices[..., 0] + (matrices[..., 1:] @ standard[..., 1:, None])[..., 0]

    def with_gradient(self, standard: Array) -> tuple[float, Array]:
        matrix, slopes, curvatures = (self.spline(standard[0], order) for order in range(3))
        vector = np.concatenate([[1], standard[1:]])
        log_density, of_free = self.function(matrix @ vector)
        gradient = of_free @ matrix
        gradient[0] = of_free @ slopes @ vector
        # The Jacobian is triangular, with these on its diagonal.
        pivots, rate = matrix[self._diagonal], slopes[self.place, 0]
        gradient[0] += (slopes[self._diagonal] / pivots).sum() + curvatures[self.place, 0] / rate
        return log_density + np.log(rate) + np.log(pivots).sum(), gradient

    @cached_property
    def _diagonal(self) -> tuple[Array, Array]:
        rows = np.delete(np.arange(len(self.spreads)), self.place)
        return rows, np.arange(len(rows)) + 1


def _quantiles(values: Array, log_densities: Array) -> Array:
    """Give those that match the knots."""
    grid = np.linspace(values[0], values[-1], GRID_POINTS)
    log = scipy.interpolate.PchipInterpolator(values, log_densities)(grid)
    cumulative = scipy.integrate.cumulative_trapezoid(np.exp(log - log.max()), initial=0)
    return np.interp(scipy.special.ndtr(KNOTS), cumulative / cumulative[-1], grid)


def _spline(matrices: Array) -> Any:
    """Interpolate with no overshoot. Past the knots, means go straight on and roots stay."""
    step = KNOTS[1] - KNOTS[0]
    is_mean = np.arange(matrices.shape[-1]) == 0
    first, last = (matrices[[0, -1]] - matrices[[1, -2]]) * is_mean
    below = [matrices[0] + count * first for count in (2, 1)]
    above = [matrices[-1] + count * last for count in (1, 2)]
    knots = KNOTS[0] + step * np.arange(-2, len(KNOTS) + 2)
    return scipy.interpolate.PchipInterpolator(knots, np.array([*below, *matrices, *above]))
