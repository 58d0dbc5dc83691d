"""The normal priors that best stand in for heavy-tailed ones, which guide the sampler.

A heavy-tailed prior far from the data gives two modes: one believes the prior, with a large σ,
and one believes the data. NUTS cannot cross between them, so the heavier must be found first.
"""

from dataclasses import dataclass

import numpy as np

from probreg.bayes.model.gaussian import Gaussian, GriddedCdf, SigmaMarginal
from probreg.numerics.arrays import Array, column_squares
from probreg.priors import Located, Normal

CONFLICT = 3.0  # scales between a prior's centre and the posterior mean
MOST_CONFLICTS = 20
MOST_STEPS = 50
CONVERGED = 0.01  # a step, in posterior sds
APART = 8.0  # sds between modes that a chain does not cross
RIVAL = np.log(100)  # a mode within this of the heaviest one's log-mass matters


@dataclass(frozen=True, eq=False)
class StandardPriors:
    """Priors with a centre and a scale, each as a standard one on z = offset + rows·θ."""

    priors: list[Located]
    offset: Array
    rows: Array

    def matching_sds(self, z: Array) -> Array:
        return np.array([p.matching_sd(own) for p, own in zip(self.priors, z, strict=True)])

    def log_densities(self, z: Array) -> Array:
        return np.array([p.log_density(own) for p, own in zip(self.priors, z, strict=True)])


@dataclass(frozen=True, eq=False)
class Mode:
    """A normal approximation around one mode."""

    gaussian: Gaussian
    log_sigma: GriddedCdf | None  # None if σ is known
    z: Array  # the posterior mean of each prior's standardised value
    sds: Array
    log_mass: float

    def rivals(self, best: "Mode") -> bool:
        """Tell whether this matters, and is out of reach of a chain that starts at `best`."""
        is_apart = np.abs(self.z - best.z) > APART * np.maximum(self.sds, best.sds)
        return bool(self.log_mass > best.log_mass - RIVAL and is_apart.any())


def find_modes(standard: StandardPriors, marginal: SigmaMarginal) -> list[Mode]:
    """Climb from the data, then from each prior that conflicts with it. The heaviest is first."""
    modes = [_climb(standard, marginal, standard.offset)]
    distances = np.abs(modes[0].z)
    is_heavy = np.array([prior.can_make_second_mode for prior in standard.priors], bool)
    conflicts = np.flatnonzero(is_heavy & (distances > CONFLICT))
    for conflict in conflicts[np.argsort(-distances[conflicts])][:MOST_CONFLICTS]:
        start = modes[0].z.copy()
        start[conflict] = 0
        modes.append(_climb(standard, marginal, start))
        modes.sort(key=lambda mode: -mode.log_mass)
    return modes


def _climb(standard: StandardPriors, marginal: SigmaMarginal, z: Array) -> Mode:
    """Replace each prior by the normal that pulls as hard at the mean, and repeat (EM)."""
    sigma = np.ones(1)
    log_sigma = None
    is_exact = all(isinstance(prior, Normal) for prior in standard.priors)
    for _ in range(MOST_STEPS):
        prior_sds = standard.matching_sds(z)
        gaussian = Gaussian.of(standard.offset / prior_sds, standard.rows / prior_sds[:, None])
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
    correction = standard.log_densities(z) + np.square(z / prior_sds) / 2  # for the stand-ins
    log_mass = marginal.log_density(gaussian, sigma)[0] + correction.sum()
    return Mode(gaussian, log_sigma, z, sds, float(log_mass))
