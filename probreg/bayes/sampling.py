"""Drawing from a posterior, by NUTS or exactly."""

import secrets

import numpy as np

from probreg.bayes.correlated.likelihood import collapsed_density
from probreg.bayes.groups.sampler import draw_hierarchical
from probreg.bayes.model.draws import Draws, Parameters
from probreg.bayes.model.geometry import Geometry, geometry_of
from probreg.bayes.model.settings import Settings
from probreg.bayes.model.student import has_left
from probreg.bayes.prior.draws import prior_draws
from probreg.data.threads import workers
from probreg.errors import ProbregError, check_choice, check_whole
from probreg.estimators.description import Feature
from probreg.estimators.estimate import Estimate, GetRows
from probreg.numerics.arrays import Array
from probreg.priors import Flat, Normal

MOST_CHAINS = 1_000
FEWEST_DRAWS = 4  # for R-hat, which splits each chain in two
MOST_VALUES = 200_000_000  # draws × chains × columns


def draw(
    estimate: Estimate,
    settings: Settings,
    get_rows: GetRows,
    sampler: str,
    draws: int,
    chains: int,
    seed: int | None,
) -> Draws:
    check_choice("sampler", sampler, ("nuts", "exact"))
    seed = seed_of(seed)
    chains = check_whole("chains", chains, 1, MOST_CHAINS)
    most_draws = MOST_VALUES // (chains * (len(settings.coef) + 1))
    draws = check_whole("draws", draws, FEWEST_DRAWS, most_draws)
    if settings.is_prior_only:
        return prior_draws(estimate, settings, draws, chains, seed)
    if sampler == "exact":
        estimate.kind.require(Feature.EXACT_SAMPLER)
    if settings.is_collapsed:
        with workers():
            density = collapsed_density(estimate, settings, get_rows)
            return draw_hierarchical(density, draws, chains, seed)
    if sampler == "exact" and not has_closed_form(settings):
        raise ProbregError(
            'sampler="exact" needs a normal likelihood, flat or normal priors on the coefficients '
            'with no bounds, and fixed weights. Use sampler="nuts".'
        )
    geometry = geometry_of(estimate, settings, get_rows)
    statistics: dict[str, Array] = {}
    if sampler == "exact":
        sampled = _exact(geometry, (chains, draws), seed)
    else:
        from probreg.bayes.nuts import sampler as nuts  # which imports PyMC

        sampled, statistics = nuts.sample(geometry.density, draws, chains, seed)
    parameters = geometry.in_fit_units(sampled)
    majority, theta = geometry.majority, parameters.pooled().theta
    return Draws(
        sampler,
        seed,
        parameters,
        statistics,
        geometry.has_rival_mode,
        has_rival_line=geometry.has_rival_line,
        has_left_majority=bool(majority and has_left(majority, theta, estimate.nobs)),
    )


def seed_of(given: int | None) -> int:
    return secrets.randbits(32) if given is None else check_whole("seed", given, 0, 2**63)


def has_closed_form(settings: Settings) -> bool:
    priors = settings.coef.values()
    is_normal = all(isinstance(prior, Flat | Normal) and not prior.bounds for prior in priors)
    return is_normal and not (settings.is_rowwise or settings.is_collapsed)


def _exact(geometry: Geometry, shape: tuple[int, int], seed: int) -> Parameters:
    random = np.random.default_rng(seed)
    sigma = np.ones(shape)
    if geometry.log_sigma:
        sigma = np.exp(geometry.log_sigma.quantiles(random.random(shape)))
    scale = sigma
    if geometry.log_scale:
        scale = np.exp(geometry.log_scale.quantiles(random.random(shape)))
    gaussian = geometry.density.gaussian
    mean, variance = gaussian.given(scale[..., None])
    along = mean + np.sqrt(variance) * random.standard_normal(mean.shape)
    return Parameters(along @ gaussian.axes.T, sigma)
