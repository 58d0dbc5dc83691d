"""Drawing from a mixed model's posterior: the variances by NUTS, and then θ given each."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.bayes.groups.collapsed import Collapsed
from probreg.bayes.groups.variables import safe
from probreg.bayes.model.draws import Draws, Parameters
from probreg.bayes.model.modes import APART, CONFLICT, MOST_CONFLICTS, RIVAL
from probreg.bayes.model.settings import Settings
from probreg.errors import ProbregError
from probreg.estimators.estimate import Estimate
from probreg.estimators.group_effects import sds_and_correlations
from probreg.numerics.arrays import Array
from probreg.priors import StudentT

DIFFERENCE = 1e-4  # of a free number, for the curvature
LEAST_CURVATURE = 0.1  # flatter than this, a mode says nothing of the posterior's width


@dataclass(frozen=True, eq=False)
class Rounded:
    """The density in coordinates where it is close to a standard normal around one mode."""

    density: Collapsed
    centre: Array
    basis: Array
    log_mass: float

    @classmethod
    def near(cls, density: Collapsed, start: Array) -> "Rounded":
        def loss(free: Array) -> tuple[float, Array]:
            value, gradient = density.with_gradient(free)
            return -value, -gradient

        with np.errstate(all="ignore"):
            mode = scipy.optimize.minimize(loss, start, jac=True, method="BFGS", tol=1e-2)
        if not np.isfinite(mode.fun):
            raise ProbregError(
                "The posterior cannot be computed near the fit. Check that the priors suit the "
                "data's units."
            )
        steps = DIFFERENCE * np.eye(len(start))
        hessian = np.array([loss(mode.x + step)[1] - loss(mode.x - step)[1] for step in steps])
        values, vectors = np.linalg.eigh((hessian + hessian.T) / (4 * DIFFERENCE))
        sds = np.maximum(values, LEAST_CURVATURE) ** -0.5
        # The symmetric root turns the axes least, which leaves each skew along one of them.
        return cls(density, mode.x, vectors * sds @ vectors.T, np.log(sds).sum() - mode.fun)

    def free(self, standard: Array) -> Array:
        return self.centre + standard @ self.basis

    def with_gradient(self, standard: Array) -> tuple[float, Array]:
        value, gradient = self.density.with_gradient(self.free(standard))
        return value, self.basis @ gradient

    def rivals(self, best: "Rounded") -> bool:
        """Tell whether this matters, and is out of reach of a chain that starts at `best`."""
        distances = (np.linalg.solve(own.basis, self.centre - best.centre) for own in (self, best))
        is_apart = min(map(np.linalg.norm, distances)) > APART
        return bool(self.log_mass > best.log_mass - RIVAL and is_apart)


def modes_of(density: Collapsed) -> list[Rounded]:
    """Climb from the data, then from each heavy-tailed prior far from it. The heaviest is first."""
    modes = [Rounded.near(density, density.start)]
    conflicts = [
        place
        for place, prior in enumerate(density.priors.mixtures, density.scales.start)
        if isinstance(prior, StudentT) and density.start[place] > np.log(CONFLICT)
    ]
    for place in conflicts[:MOST_CONFLICTS]:
        modes.append(Rounded.near(density, _believing(density, modes[0].centre, place)))
        modes.sort(key=lambda mode: -mode.log_mass)
    return modes


def _believing(density: Collapsed, free: Array, place: int) -> Array:
    """Hold one prior at its own scale, and let the variances take up its conflict with the data."""
    others = np.arange(len(free)) != place

    def loss(own: Array) -> tuple[float, Array]:
        value, gradient = density.with_gradient(np.insert(own, place, 0))
        return -value, -gradient[others]

    with np.errstate(all="ignore"):
        found = scipy.optimize.minimize(loss, free[others], jac=True, method="BFGS", tol=1e-2)
    return np.insert(found.x, place, 0)


def draw_hierarchical(density: Collapsed, draws: int, chains: int, seed: int) -> Draws:
    from probreg.bayes.nuts import sampler as nuts  # which imports PyMC

    best, *others = modes_of(density)
    is_funnel = bool(density.priors.is_shrunk.any())
    standard, statistics = nuts.sample_function(
        best.with_gradient, len(best.centre), draws, chains, seed, is_funnel
    )
    parameters = _parameters(density, best.free(standard), np.random.default_rng(seed))
    return Draws("nuts", seed, parameters, statistics, any(own.rivals(best) for own in others))


def collapsed_model(estimate: Estimate, settings: Settings) -> Any:
    """Give what NUTS samples as a `pm.Model`, with σ and the groups' sds and correlations."""
    from probreg.bayes.nuts.black_box import black_box_model  # which imports PyMC

    best = modes_of(Collapsed.of(estimate, settings))[0]

    def named(standard: Array) -> dict[str, Array]:
        given = best.density.given(best.free(standard))
        values = sds_and_correlations(
            estimate.recipe.groupings, [given.sigma * own for own in given.roots]
        )
        return {"sigma": np.array(given.sigma)} | {safe(name): own for name, own in values.items()}

    return black_box_model(best.with_gradient, len(best.centre), named)


def _parameters(density: Collapsed, free: Array, random: np.random.Generator) -> Parameters:
    shape = free.shape[:2]
    theta = np.empty((*shape, len(density.priors.excess)))
    sigma = np.empty(shape)
    roots = np.empty((*shape, sum(width**2 for width in density.likelihood.widths)))
    for draw in np.ndindex(shape):
        given = density.given(free[draw])
        theta[draw] = density.draw_theta(given, random)
        sigma[draw] = given.sigma
        roots[draw] = given.sigma * np.concatenate(given.roots, axis=None)
    is_shrunk = density.priors.is_shrunk
    if not is_shrunk.any():
        return Parameters(theta, sigma, roots=roots)
    scales = np.exp(free[..., density.scales])
    local = scales[..., :-1][..., is_shrunk]
    return Parameters(theta, sigma, global_scale=scales[..., -1], local_scales=local, roots=roots)
