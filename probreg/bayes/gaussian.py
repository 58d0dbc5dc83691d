"""The posterior under a normal likelihood and normal priors, in closed form up to one integral.

In whitened coordinates, centred on least squares, the likelihood is σ⁻ⁿ·exp(-(ssr + θ'θ)/2σ²).
Priors say that some standardised combinations, offset + rows·θ, are N(0, 1). Along the singular
vectors of `rows` the coordinates are independent normals given σ, which leaves the density of σ
alone to be tabulated.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from probreg.core.arrays import Array
from probreg.errors import ProbregError
from probreg.priors import Exponential, HalfCauchy, HalfNormal, Jeffreys, Prior

GRID = 1_001
NEGLIGIBLE = 30.0  # below the peak of a log-density


@dataclass(frozen=True)
class Gaussian:
    """The coefficients given σ."""

    axes: Array  # columns: the singular vectors
    strength: Array  # the singular values
    target: Array  # where the priors are centred along each axis, times its strength

    @classmethod
    def of(cls, offset: Array, rows: Array) -> "Gaussian":
        u, values, vt = np.linalg.svd(rows)
        flat = (0, rows.shape[1] - len(values))
        return cls(vt.T, np.pad(values, flat), np.pad(-offset @ u, flat))

    def given(self, sigma: Any) -> tuple[Array, Array]:
        """Give the mean and the variance along each axis."""
        return conditional(sigma, self.strength, self.target)

    def log_evidence(
        self, sigma: Array, n: float, ssr: float, prior: Prior | None, unit: float
    ) -> Array:
        """Give the log-density of log σ, with the coefficients integrated out."""
        spread = 1 + np.square(sigma[:, None] * self.strength)
        likelihood = (len(self.axes) - n + 1) * np.log(sigma) - ssr / (2 * sigma**2)
        return (
            likelihood
            + _log_density(prior, sigma * unit)
            - (np.log(spread) + self.target**2 / spread).sum(axis=1) / 2
        )

    def log_sigma(self, n: float, ssr: float, prior: Prior, unit: float) -> tuple[Array, Array]:
        """Tabulate the distribution function of log(σ/unit), zooming in on where its mass is."""
        low, high = -50.0, 50.0
        for step in range(12):
            grid = np.linspace(low, high, GRID)
            sigma = np.exp(grid)
            log = self.log_evidence(sigma, n, ssr, prior, unit)
            alive = np.flatnonzero(log > log.max() - NEGLIGIBLE)
            if not step and (alive[0] == 0 or alive[-1] == GRID - 1):
                raise ProbregError(
                    "With so few rows, or priors so far from the data, the posterior of σ is "
                    "improper. Give σ a proper prior, such as HalfNormal, on the response's scale."
                )
            if alive[-1] - alive[0] > GRID // 2:
                break
            low, high = grid[max(alive[0] - 1, 0)], grid[min(alive[-1] + 1, GRID - 1)]
        density = np.exp(log - log.max())
        mass = np.r_[0, np.cumsum(density[1:] + density[:-1])]
        return grid, mass / mass[-1]


def conditional(sigma: Any, strength: Any, target: Any) -> tuple[Any, Any]:
    """Combine the likelihood's N(0, σ²) with the priors. This serves arrays and tensors alike."""
    variance = sigma * sigma / (1 + sigma * sigma * strength * strength)
    return variance * strength * target, variance


def _log_density(prior: Prior | None, sigma: Array) -> Array | float:
    match prior:
        case Jeffreys():
            return -np.log(sigma)
        case HalfNormal(sd):
            return -np.square(sigma / sd) / 2
        case HalfCauchy(scale):
            return -np.log1p(np.square(sigma / scale))
        case Exponential(rate):
            return -rate * sigma
    return 0.0
