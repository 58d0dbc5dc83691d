"""Drawing from a collapsed posterior: the variances by NUTS, and then θ given each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from probreg.bayes.groups.collapsed import Collapsed, Conditional
from probreg.bayes.groups.effects import EffectKeeper
from probreg.bayes.groups.laplace import Laplace, holding, maximise
from probreg.bayes.groups.ridge import Ridge
from probreg.bayes.groups.variables import xarray_name
from probreg.bayes.model.draws import Draws, Parameters
from probreg.bayes.model.modes import APART, CONFLICT, Modes, search_modes
from probreg.numerics.arrays import Array

SKEWED = 0.4  # an sd of an error's free number, past which its tails are steep enough to diverge
RETUNINGS = 2  # of the map of bounded coefficients, as the variances take up a bound's pressure


@dataclass(frozen=True, eq=False)
class CollapsedMode:
    """The density in coordinates where it is close to a standard normal around one mode."""

    density: Collapsed
    centre: Array
    basis: Array
    log_mass: float

    @classmethod
    def near(cls, density: Collapsed, start: Array) -> Self:
        for _ in range(RETUNINGS if density.priors.truncation else 0):
            start, _ = maximise(density.fitted_to(start).with_gradient, start)
            start[density.bounded] = 0
        density = density.fitted_to(start)
        return cls(density, *Laplace.near(density.with_gradient, start))

    def free(self, standard: Array) -> Array:
        return self.centre + standard @ self.basis

    def with_gradient(self, standard: Array) -> tuple[float, Array]:
        value, gradient = self.density.with_gradient(self.free(standard))
        return value, self.basis @ gradient

    @property
    def spreads(self) -> Array:
        """How far a unit step moves each free number."""
        return np.linalg.norm(self.basis, axis=1)

    def straightened(self) -> "Self | Ridge":
        """Follow the ridge that ρ has with a random effect, as both can explain a unit's level."""
        errors = self.density.error_place
        if not (self.density.errors and self.density.transforms):
            return self
        ties = (self.basis @ self.basis[errors.start] / self.spreads)[: errors.start]
        place = int(np.abs(ties).argmax())
        return Ridge.along(self.density.with_gradient, self.centre, place, self.spreads[place])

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
    with_sd_fixed = holding(mode.density.with_gradient, place, 0)
    others, _ = maximise(with_sd_fixed, np.delete(mode.centre, place))
    return CollapsedMode.near(mode.density, np.insert(others, place, 0))


def draw_hierarchical(density: Collapsed, draws: int, chains: int, seed: int) -> Draws:
    from probreg.bayes.nuts import sampler as nuts  # which imports PyMC

    modes = collapsed_modes(density)
    density, best = modes.heaviest.density, modes.heaviest.straightened()
    is_skewed = (best.spreads[density.error_place] > SKEWED).any()
    adaptation = nuts.FOR_SKEWED_VARIANCES if is_skewed else nuts.FOR_VARIANCES
    if density.priors.truncation:
        adaptation = nuts.FOR_BOUNDS
    if density.priors.is_shrunk.any():
        adaptation = nuts.FOR_FUNNELS
    standard, statistics = nuts.sample_function(
        best.with_gradient, len(best.spreads), draws, chains, seed, adaptation
    )
    # The effects' stream is not that of the coefficients, which has the seed alone.
    keeper = EffectKeeper(draws * chains, np.random.default_rng([seed, 1]))
    free = best.free(standard)
    parameters = _parameters(density, free, np.random.default_rng(seed), keeper)
    return Draws("nuts", seed, parameters, statistics, modes.has_rival, keeper.kept())


def collapsed_model(density: Collapsed, named: Callable[[Parameters], dict[str, Array]]) -> Any:
    """Give what NUTS samples as a `pm.Model`, with σ and the values that `named` gives."""
    from probreg.bayes.nuts.black_box import black_box_model  # which imports PyMC

    heaviest = collapsed_modes(density).heaviest
    density, best = heaviest.density, heaviest.straightened()

    def deterministics(standard: Array) -> dict[str, Array]:
        drawn = _variances(density, density.given(best.free(standard)), np.empty(0))
        renamed = {xarray_name(name): value for name, value in named(drawn).items()}
        return {"sigma": drawn.sigma} | renamed

    return black_box_model(best.with_gradient, len(best.spreads), deterministics)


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
