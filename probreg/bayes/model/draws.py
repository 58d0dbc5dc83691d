"""Draws from a posterior."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probreg.design.time.correlation import Unstructured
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
    rho: Array | None = None
    visits: Array | None = None  # their covariance, over σ²

    @classmethod
    def stacked(cls, draws: Sequence["Parameters"], chains: int) -> "Parameters":
        """Join single draws, which come chain after chain."""
        names = [name for name, values in vars(draws[0]).items() if values is not None]
        pooled = cls(**{name: np.array([getattr(draw, name) for draw in draws]) for name in names})
        return pooled.in_chains(chains)

    def in_chains(self, chains: int) -> "Parameters":
        return self._each(lambda values: values.reshape(chains, -1, *values.shape[1:]))

    def pooled(self) -> "Parameters":
        return self._each(lambda values: values.reshape(-1, *values.shape[2:]))

    def take(self, draws: Array) -> "Parameters":
        return self._each(lambda values: values[draws])

    def thinned(self, count: int) -> "Parameters":
        return self.take(evenly(count, len(self.sigma)))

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

    def gamma_changes(self, estimate: Estimate) -> Array:
        """Give any sampled slopes of the log-variance, less the fit's."""
        log_variance = estimate.recipe.log_variance
        if self.gamma is None or log_variance is None:
            return np.empty((*self.sigma.shape, 0))
        return self.gamma - log_variance.gamma[1:]

    def row_sds(self, estimate: Estimate, z: Array, visits: Array | None = None) -> Array:
        """Give the sd of rows under the fit's weights, as pooled draws × rows, or × 1.

        It may depend on their centred z, or on their visits.
        """
        correlation = estimate.recipe.correlation
        if isinstance(correlation, Unstructured) and not (self.visits is None or visits is None):
            ratios = self.visits.diagonal(0, 1, 2) / correlation.covariance.diagonal()
            return self.sigma[:, None] * np.sqrt(ratios)[:, visits]
        if self.gamma is None:
            return self.sigma[:, None]
        return self.sigma[:, None] * np.exp(self.gamma_changes(estimate) @ z / 2)

    def _each(self, function: Callable[[Array], Array]) -> "Parameters":
        present = {name: values for name, values in vars(self).items() if values is not None}
        return Parameters(**{name: function(values) for name, values in present.items()})


class KeptEffects(NamedTuple):
    """Random effects that were drawn with the rest, as they cannot be found without the rows."""

    means: list[Array]  # terms × levels, for each grouping
    draws: list[Array]  # the same, for each of some evenly spaced draws


@dataclass(frozen=True, eq=False)
class Draws:
    """The parameters' draws, and how they were made."""

    sampler: str
    seed: int
    parameters: Parameters
    statistics: dict[str, Array]  # of NUTS, by nutpie's names
    has_rival_mode: bool  # a second one, which these draws miss
    effects: KeptEffects | None = None
    has_rival_line: bool = False  # such a mode, but from wild rows and not from a prior
    has_left_majority: bool = False  # whether these are far from the line that most rows follow

    @property
    def is_exact(self) -> bool:
        return self.sampler == "exact"


def evenly(count: int, total: int) -> Array:
    """Give the places of so many among all the pooled draws."""
    return np.arange(count) * total // count
