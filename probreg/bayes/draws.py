"""Posterior draws, by NUTS or exactly."""

import secrets
from dataclasses import dataclass
from typing import Any

import numpy as np

from probreg.bayes.geometry import Geometry, geometry_of
from probreg.bayes.settings import Settings
from probreg.core.arrays import Array
from probreg.diagnostics.evidence import Evidence
from probreg.errors import ProbregError, check_choice, check_whole
from probreg.inference.estimate import Estimate
from probreg.priors import Flat, Normal

MOST_VALUES = 200_000_000  # draws × chains × columns


@dataclass(frozen=True, eq=False)
class Draws:
    """Arrays whose first two axes are chains and draws."""

    sampler: str
    seed: int
    theta: Array  # the whitened coefficients, less those of least squares
    sigma: Array
    gamma: Array | None
    nu: Array | None
    statistics: dict[str, Array]
    rivalled: bool  # whether the posterior has a second mode, which these draws miss
    # A horseshoe's τ and λ. A saved posterior may lack them.
    global_scale: Array | None = None
    local_scales: Array | None = None

    def coef(self, estimate: Estimate) -> Array:
        solution = estimate.solution
        return solution.params[solution.kept, 0] + self.theta @ solution.loadings[solution.kept].T

    def flat(self, name: str) -> Any:
        """Give the draws of all chains together, or None for a parameter that the model lacks."""
        values = getattr(self, name)
        return None if values is None else values.reshape(-1, *values.shape[2:])

    def sds(self, estimate: Estimate, z: Array, chosen: Any = slice(None)) -> Array:
        """Give each draw's sd for weighted rows with these centred z, as draws × rows or × 1."""
        sds, spread = self.flat("sigma")[chosen, None], estimate.recipe.spread
        if self.gamma is None or spread is None:
            return sds
        return sds * np.exp((self.flat("gamma")[chosen] - spread.gamma[1:]) @ z / 2)


def draw(
    evidence: Evidence, settings: Settings, sampler: str, draws: int, chains: int, seed: int | None
) -> Draws:
    check_choice("sampler", sampler, ("nuts", "exact"))
    seed = secrets.randbits(32) if seed is None else check_whole("seed", seed, 0, 2**63)
    chains = check_whole("chains", chains, 1, 1_000)
    draws = check_whole("draws", draws, 4, MOST_VALUES // (chains * (len(settings.coef) + 1)))
    if sampler == "exact" and (
        settings.rowwise or not all(isinstance(p, Flat | Normal) for p in settings.coef.values())
    ):
        raise ProbregError(
            'sampler="exact" needs a normal likelihood, flat or normal priors on the coefficients, '
            'and fixed weights. Use sampler="nuts".'
        )
    geometry = geometry_of(evidence, settings)
    if sampler == "exact":
        found, statistics = _exact(geometry, (chains, draws), seed), dict[str, Array]()
    else:
        from probreg.bayes import nuts

        family = type(settings.sigma).__name__
        trace = nuts.sample(geometry.data, family, settings.likelihood, draws, chains, seed)
        found = trace.parameters
        statistics = trace.statistics
    theta, sigma = (
        geometry.centre + geometry.unit * found["theta"],
        geometry.unit * found["relative_sigma"],
    )
    return Draws(
        sampler,
        seed,
        theta,
        sigma,
        found.get("gamma"),
        found.get("nu"),
        statistics,
        geometry.rivalled,
        global_scale=found.get("tau"),
        local_scales=found.get("lambda"),
    )


def _exact(geometry: Geometry, shape: tuple[int, int], seed: int) -> dict[str, Array]:
    random, sigma = np.random.default_rng(seed), np.ones(shape)
    if geometry.log_sigma:
        grid, mass = geometry.log_sigma
        sigma = np.exp(np.interp(random.random(shape), mass, grid))
    mean, variance = geometry.gaussian.given(sigma[..., None])
    along = mean + np.sqrt(variance) * random.standard_normal(mean.shape)
    return {"theta": along @ geometry.gaussian.axes.T, "relative_sigma": sigma}
