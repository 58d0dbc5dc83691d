"""Draws from a posterior."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Parameters:
    """Arrays whose first axes are chains and draws or, once pooled, draws alone.

    The draws of any contrast are its estimate + θ·direction.
    """

    theta: Array  # the whitened coefficients, less those of least squares
    sigma: Array
    gamma: Array | None = None
    nu: Array | None = None
    # A horseshoe's τ and λ. A saved posterior may lack them.
    global_scale: Array | None = None
    local_scales: Array | None = None
    roots: Array | None = None  # Λ of each random grouping's shifted terms, flat and end to end

    def pooled(self) -> "Parameters":
        return self._each(lambda values: values.reshape(-1, *values.shape[2:]))

    def take(self, draws: Array) -> "Parameters":
        return self._each(lambda values: values[draws])

    def coef(self, estimate: Estimate) -> Array:
        """Give the user's coefficients, but for the aliased ones."""
        kept = estimate.coordinates.kept
        return estimate.params[kept] + self.theta @ estimate.coordinates.loadings[kept].T

    def group_roots(self, estimate: Estimate) -> list[Array]:
        """Give each random grouping's Λ, ending in terms × terms. Its covariance is ΛΛ'."""
        if self.roots is None:
            return []
        widths = [len(grouping.terms) for grouping in estimate.recipe.groupings]
        parts = np.split(self.roots, np.cumsum(np.square(widths))[:-1], axis=-1)
        return [flat.reshape(*flat.shape[:-1], k, k) for flat, k in zip(parts, widths, strict=True)]

    def row_sds(self, estimate: Estimate, z: Array) -> Array:
        """Give the sd of weighted rows with these centred z, as pooled draws × rows, or × 1."""
        log_variance = estimate.recipe.log_variance
        if self.gamma is None or log_variance is None:
            return self.sigma[:, None]
        return self.sigma[:, None] * np.exp((self.gamma - log_variance.gamma[1:]) @ z / 2)

    def _each(self, function: Callable[[Array], Array]) -> "Parameters":
        present = {name: values for name, values in vars(self).items() if values is not None}
        return Parameters(**{name: function(values) for name, values in present.items()})


@dataclass(frozen=True, eq=False)
class Draws:
    """The parameters' draws, and how they were made."""

    sampler: str
    seed: int
    parameters: Parameters
    statistics: dict[str, Array]  # of NUTS, by nutpie's names
    has_rival_mode: bool  # a second one, which these draws miss

    @property
    def is_exact(self) -> bool:
        return self.sampler == "exact"
