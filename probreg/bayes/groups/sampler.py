"""Drawing from a collapsed posterior: the variances by NUTS, and then θ given each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.bayes.groups.collapsed import Collapsed, Conditional
from probreg.bayes.groups.effects import EffectKeeper
from probreg.bayes.groups.variables import xarray_name
from probreg.bayes.model.draws import Draws, Parameters
from probreg.bayes.model.modes import APART, CONFLICT, Modes, search_modes
from probreg.errors import ProbregError
from probreg.numerics.arrays import Array

DIFFERENCE = 1e-4  # of a free number, for the curvature
LEAST_CURVATURE = 0.1  # flatter than this, a mode says nothing of the posterior's width
SKEWED = 0.4  # an sd of an error's free number, past which its tails are steep enough to diverge


@dataclass(frozen=True, eq=False)
class CollapsedMode:
    """The density in coordinates where it is close to a standard normal around one mode."""

    density: Collapsed
    centre: Array
    basis: Array
    log_mass: float

    @classmethod
    def near(cls, density: Collapsed, start: Array) -> Self:
        def slope(free: Array) -> Array:
            return density.with_gradient(free)[1]

        centre, log_density = _maximise(density.with_gradient, start)
        if not np.isfinite(log_density):
            raise ProbregError(
                "The posterior cannot be computed near the fit. Check that the priors suit the "
                "data's units."
            )
        steps = DIFFERENCE * np.eye(len(start))
        curvature = np.array([slope(centre - step) - slope(centre + step) for step in steps])
        values, vectors = np.linalg.eigh((curvature + curvature.T) / (4 * DIFFERENCE))
        sds = np.maximum(values, LEAST_CURVATURE) ** -0.5
        # The symmetric root rotates the axes least, which leaves each skew along one of them.
        return cls(density, centre, vectors * sds @ vectors.T, np.log(sds).sum() + log_density)

    def free(self, standard: Array) -> Array:
        return self.centre + standard @ self.basis

    def with_gradient(self, standard: Array) -> tuple[float, Array]:
        value, gradient = self.density.with_gradient(self.free(standard))
        return value, self.basis @ gradient

    def is_apart_from(self, other: Self) -> bool:
        gap = self.centre - other.centre
        distances = [np.linalg.norm(np.linalg.solve(mode.basis, gap)) for mode in (self, other)]
        return bool(min(distances) > APART)


def collapsed_modes(density: Collapsed) -> Modes[CollapsedMode]:
    start = density.start
    conflicts = [
        place
        for place, prior in enumerate(density.priors.mixtures, density.scales.start)
        if prior.can_make_second_mode and start[place] > np.log(CONFLICT)
    ]
    return search_modes(CollapsedMode.near(density, start), conflicts, _climb_from_prior)


def _climb_from_prior(mode: CollapsedMode, place: int) -> CollapsedMode:
    """Fix one prior's sd at its scale while the variances take up its conflict, then free it."""
    is_other = np.arange(len(mode.centre)) != place

    def with_sd_fixed(others: Array) -> tuple[float, Array]:
        value, gradient = mode.density.with_gradient(np.insert(others, place, 0))
        return value, gradient[is_other]

    others, _ = _maximise(with_sd_fixed, mode.centre[is_other])
    return CollapsedMode.near(mode.density, np.insert(others, place, 0))


def _maximise(
    with_gradient: Callable[[Array], tuple[float, Array]], start: Array
) -> tuple[Array, float]:
    """Give the place and the value of a maximum."""

    def loss(free: Array) -> tuple[float, Array]:
        value, gradient = with_gradient(free)
        return -value, -gradient

    with np.errstate(all="ignore"):
        minimum = scipy.optimize.minimize(loss, start, jac=True, method="BFGS", tol=1e-2)
    return minimum.x, -minimum.fun


def draw_hierarchical(density: Collapsed, draws: int, chains: int, seed: int) -> Draws:
    from probreg.bayes.nuts import sampler as nuts  # which imports PyMC

    modes = collapsed_modes(density)
    best = modes.heaviest
    error_sds = np.linalg.norm(best.basis[density.error_place], axis=1)
    is_funnel = bool(density.priors.is_shrunk.any() or (error_sds > SKEWED).any())
    standard, statistics = nuts.sample_function(
        best.with_gradient, len(best.centre), draws, chains, seed, is_funnel
    )
    # The effects' stream is not that of the coefficients, which has the seed alone.
    keeper = EffectKeeper(draws * chains, np.random.default_rng([seed, 1]))
    parameters = _parameters(density, best.free(standard), np.random.default_rng(seed), keeper)
    return Draws("nuts", seed, parameters, statistics, modes.has_rival, keeper.kept())


def collapsed_model(density: Collapsed, named: Callable[[Parameters], dict[str, Array]]) -> Any:
    """Give what NUTS samples as a `pm.Model`, with σ and the values that `named` gives."""
    from probreg.bayes.nuts.black_box import black_box_model  # which imports PyMC

    best = collapsed_modes(density).heaviest

    def deterministics(standard: Array) -> dict[str, Array]:
        drawn = _variances(density, density.given(best.free(standard)), np.empty(0))
        renamed = {xarray_name(name): value for name, value in named(drawn).items()}
        return {"sigma": drawn.sigma} | renamed

    return black_box_model(best.with_gradient, len(best.centre), deterministics)


def _variances(density: Collapsed, given: Conditional, theta: Array) -> Parameters:
    """Give one draw, but for a horseshoe's scales."""
    roots = given.sigma * np.concatenate(given.roots, axis=None) if given.roots else None
    of_errors = (
        density.errors.drawn(given.errors.parameters) if density.errors and given.errors else {}
    )
    return Parameters(theta, np.array(given.sigma), roots=roots, **of_errors)


def _parameters(
    density: Collapsed, free: Array, random: np.random.Generator, keeper: EffectKeeper
) -> Parameters:
    draws = []
    for numbers in np.concatenate(free):
        given = density.given(numbers)
        theta = density.draw_theta(given, random)
        draws.append(_variances(density, given, theta))
        if given.likelihood.effects:
            keeper.offer(given.likelihood.effects, theta, given.sigma)
    parameters = Parameters.stacked(draws, len(free))
    is_shrunk = density.priors.is_shrunk
    if not is_shrunk.any():
        return parameters
    scales = np.exp(free[..., density.scales])
    local = scales[..., :-1][..., is_shrunk]
    return replace(parameters, global_scale=scales[..., -1], local_scales=local)
