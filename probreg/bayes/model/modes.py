"""The search for a posterior's heaviest mode, at which the sampler starts.

A heavy-tailed prior far from the data gives two modes: one believes the prior, with a large σ,
and one believes the data. NUTS cannot cross between them, so the heavier must be found first.

`search_modes` is the search, for every model. It is given a way to climb: EM on normal
approximations to the priors, here, or BFGS for random effects, in `groups.sampler`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from probreg.bayes.model.bounds import Fold, Walls
from probreg.bayes.model.density import BoundsFactor
from probreg.bayes.model.gaussian import Gaussian, GriddedCdf, SigmaMarginal
from probreg.numerics.arrays import Array, column_squares
from probreg.priors import Located, Normal

CONFLICT = 3.0  # scales between a prior's centre and the posterior mean
MOST_CONFLICTS = 20
MOST_STEPS = 50
CONVERGED = 0.01  # a step, in posterior sds
APART = 8.0  # sds between modes that a chain does not cross
RIVAL = np.log(100)  # a mode within this of the heaviest one's log-mass matters


class Mode(Protocol):
    """What the search needs to know of a mode."""

    @property
    def log_mass(self) -> float:
        """The log of the posterior's mass around it, up to a constant."""

    def is_apart_from(self, other: Self) -> bool:
        """Tell whether a chain that starts at one would never reach the other."""


ModeT = TypeVar("ModeT", bound=Mode)


@dataclass(frozen=True)
class Modes(Generic[ModeT]):
    """The outcome of a search."""

    heaviest: ModeT
    has_rival: bool  # another that matters, and that the sampler will not reach


def search_modes(
    from_data: ModeT, conflicts: Sequence[int], climb_from_prior: Callable[[ModeT, int], ModeT]
) -> Modes[ModeT]:
    """Climb again from each prior that conflicts with the data.

    `climb_from_prior` starts at the heaviest mode so far, but with that prior believed.
    """
    modes = [from_data]
    for conflict in conflicts[:MOST_CONFLICTS]:
        modes.append(climb_from_prior(weighed(modes).heaviest, conflict))
    return weighed(modes)


def weighed(modes: Sequence[ModeT]) -> Modes[ModeT]:
    heaviest, *others = sorted(modes, key=lambda mode: -mode.log_mass)
    heavy_enough = [mode for mode in others if mode.log_mass > heaviest.log_mass - RIVAL]
    return Modes(heaviest, any(mode.is_apart_from(heaviest) for mode in heavy_enough))


@dataclass(frozen=True, eq=False)
class StandardPriors:
    """Priors with a centre and a scale, each as a standard one on z = offset + rows·θ."""

    priors: list[Located]
    offset: Array
    rows: Array
    walls: Walls | None  # around θ, if any has a bound

    def matching_sds(self, z: Array) -> Array:
        return np.array([prior.matching_sd(z[row]) for row, prior in enumerate(self.priors)])

    def log_densities(self, z: Array) -> Array:
        return np.array([prior.log_density(z[row]) for row, prior in enumerate(self.priors)])


@dataclass(frozen=True, eq=False)
class GaussianMode:
    """A normal approximation around one mode."""

    gaussian: Gaussian  # which ignores any bounds
    bounds: BoundsFactor | None
    log_sigma: GriddedCdf | None  # None if σ is known
    z: Array  # the posterior mean of each prior's standardised value
    sds: Array
    log_mass: float

    def is_apart_from(self, other: Self) -> bool:
        return bool((np.abs(self.z - other.z) > APART * np.maximum(self.sds, other.sds)).any())


def gaussian_modes(standard: StandardPriors, marginal: SigmaMarginal) -> Modes[GaussianMode]:
    """Search under a normal likelihood, taking the worst conflicts first."""

    def climb_from_prior(mode: GaussianMode, row: int) -> GaussianMode:
        start = mode.z.copy()
        start[row] = 0
        return _climb(standard, marginal, start)

    from_data = _climb(standard, marginal, standard.offset)
    distances = np.abs(from_data.z)
    is_heavy_tailed = np.array([prior.can_make_second_mode for prior in standard.priors], bool)
    conflicts = np.flatnonzero(is_heavy_tailed & (distances > CONFLICT))
    worst_first = conflicts[np.argsort(-distances[conflicts])]
    return search_modes(from_data, worst_first.tolist(), climb_from_prior)


def _climb(standard: StandardPriors, marginal: SigmaMarginal, z: Array) -> GaussianMode:
    """Replace each prior by the normal with the same slope at the mean, and repeat (EM)."""
    sigma = np.ones(1)
    log_sigma = None
    walls = standard.walls
    is_exact = not walls and all(isinstance(prior, Normal) for prior in standard.priors)
    for _ in range(MOST_STEPS):
        prior_sds = standard.matching_sds(z)
        offset, rows = standard.offset / prior_sds, standard.rows / prior_sds[:, None]
        gaussian = unbounded = Gaussian.of(offset, rows)
        if walls:
            # A wall acts like a normal prior on its slack, with a mean of 2 typical ones ± 1.
            slacks = _given(walls, unbounded, sigma).typical_slacks()
            offset = np.r_[offset, walls.offset / slacks - 2]
            gaussian = Gaussian.of(offset, np.vstack([rows, walls.rows / slacks[:, None]]))
        if marginal.prior:
            log_sigma = marginal.tabulated(gaussian)
            sigma = np.exp(log_sigma.quantiles([0.5]))
        mean, variance = gaussian.given(sigma)
        along = standard.rows @ gaussian.axes
        previous = z
        z = standard.offset + along @ mean
        sds = np.sqrt(column_squares((along * np.sqrt(variance)).T))
        if is_exact or (np.abs(z - previous) < CONVERGED * sds).all():
            break
    # Put the true priors in the place of their normal approximations.
    correction = standard.log_densities(z) + np.square(z / prior_sds) / 2
    log_mass = marginal.log_density(gaussian, sigma)[0] + correction.sum()
    bounds = None
    if walls:
        along_axes = Walls(walls.offset, walls.rows @ unbounded.axes)
        bounds = BoundsFactor(along_axes, Fold.fitted_to(_given(walls, unbounded, sigma)))
    return GaussianMode(unbounded, bounds, log_sigma, z, sds, float(log_mass))


def _given(walls: Walls, gaussian: Gaussian, sigma: Array) -> Walls:
    """Give the walls around standard normal numbers."""
    mean, variance = gaussian.given(sigma)
    return walls.through(gaussian.axes @ mean, gaussian.axes * np.sqrt(variance))
