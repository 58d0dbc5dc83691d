"""The posterior under a normal likelihood and normal priors, in closed form up to one integral.

In whitened coordinates, centred on least squares, the likelihood is σ⁻ⁿ·exp(-(ssr + θ'θ)/2σ²).
Priors say that some standardised combinations, offset + rows·θ, are N(0, 1). Along the singular
vectors of `rows` the coordinates are independent normals given σ, which leaves the density of σ
alone to be tabulated.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from probreg.errors import ProbregError
from probreg.numerics.arrays import Array
from probreg.priors import SigmaPrior

GRID_POINTS = 1_001
LOG_SIGMA_LIMIT = 50.0  # mass beyond this, on either side, is taken for an improper posterior
MOST_ZOOMS = 12
NEGLIGIBLE = 30.0  # below the peak of a log-density


@dataclass(frozen=True, eq=False)
class Gaussian:
    """The coefficients given σ."""

    axes: Array  # columns: the singular vectors
    strength: Array  # the singular values
    target: Array  # where the priors are centred along each axis, times its strength

    @classmethod
    def of(cls, offset: Array, rows: Array) -> "Gaussian":
        u, values, vt = np.linalg.svd(rows)
        padding = (0, rows.shape[1] - len(values))  # for the axes with a flat prior
        return cls(vt.T, np.pad(values, padding), np.pad(-offset @ u[:, : len(values)], padding))

    @classmethod
    def flat(cls, size: int) -> "Gaussian":
        return cls(np.eye(size), np.zeros(size), np.zeros(size))

    def given(self, sigma: Array) -> tuple[Array, Array]:
        """Give the mean and the variance along each axis. This serves arrays and tensors alike."""
        variance = sigma * sigma / (1 + sigma * sigma * self.strength * self.strength)
        return variance * self.strength * self.target, variance


class GriddedCdf(NamedTuple):
    """A distribution function on a grid."""

    grid: Array
    cumulative: Array

    def quantiles(self, probabilities: ArrayLike) -> Array:
        return np.interp(np.asarray(probabilities), self.cumulative, self.grid)


@dataclass(frozen=True)
class SigmaMarginal:
    """The posterior of σ, with the coefficients integrated out. σ and ssr are in `unit`."""

    prior: SigmaPrior | None
    nobs: float
    ssr: float
    unit: float

    def log_density(self, gaussian: Gaussian, sigma: Array) -> Array:
        """Give the log-density of log σ, up to a constant."""
        power = len(gaussian.axes) - self.nobs + 1
        likelihood = power * np.log(sigma) - self.ssr / (2 * sigma**2)
        prior = self.prior.log_density(sigma * self.unit) if self.prior else 0.0
        variances = 1 + np.square(sigma[:, None] * gaussian.strength)
        conflict = (np.log(variances) + gaussian.target**2 / variances).sum(axis=1)
        return likelihood + prior - conflict / 2

    def tabulated(self, gaussian: Gaussian) -> GriddedCdf:
        """Give the distribution of log σ, zooming in on where its mass is."""
        low, high = -LOG_SIGMA_LIMIT, LOG_SIGMA_LIMIT
        last = GRID_POINTS - 1
        for zoom in range(MOST_ZOOMS):
            grid = np.linspace(low, high, GRID_POINTS)
            log_density = self.log_density(gaussian, np.exp(grid))
            start, stop = np.flatnonzero(log_density > log_density.max() - NEGLIGIBLE)[[0, -1]]
            if zoom == 0 and (start == 0 or stop == last):
                raise ProbregError(
                    "With so few rows, or priors so far from the data, the posterior of σ is "
                    "improper. Give σ a proper prior, such as HalfNormal, on the response's scale."
                )
            if stop - start > GRID_POINTS // 2:
                break
            low, high = grid[max(start - 1, 0)], grid[min(stop + 1, last)]
        density = np.exp(log_density - log_density.max())
        cumulative = np.r_[0, np.cumsum(density[1:] + density[:-1])]
        return GriddedCdf(grid, cumulative / cumulative[-1])
