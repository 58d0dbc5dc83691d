"""Draws from the priors alone, laid out as a posterior's are."""

from dataclasses import replace

import numpy as np

from probreg.bayes.model.draws import Draws, Parameters
from probreg.bayes.model.geometry import horseshoe_scales, prior_targets
from probreg.bayes.model.group_priors import GroupPriors, sets_of_grouping
from probreg.bayes.model.settings import NU_RATE, NU_SHAPE, Settings
from probreg.bayes.prior.families import (
    Random,
    draw_correlation,
    draw_correlation_root,
    draw_located,
    draw_sd,
)
from probreg.design.time.correlation import Autoregression
from probreg.errors import ProbregError, listing
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array
from probreg.priors import LKJ, HalfCauchy, Improper, Located, SdPrior

STREAM = 3  # apart from those of a posterior with the same seed


def prior_draws(
    estimate: Estimate, settings: Settings, draws: int, chains: int, seed: int
) -> Draws:
    """Draw independently from each prior. The fit gives only the coordinates."""
    if reason := why_improper(estimate, settings):
        raise ProbregError(reason)
    random = np.random.default_rng([seed, STREAM])
    parameters = _of_errors(estimate, settings, chains * draws, random)
    parameters = _with_coefficients(parameters, estimate, settings, random)
    if settings.groups:
        roots = _group_roots(estimate, settings.groups, chains * draws, random)
        parameters = replace(parameters, roots=roots)
    return Draws("exact", seed, parameters.in_chains(chains), {}, has_rival_mode=False)


def why_improper(estimate: Estimate, settings: Settings) -> str | None:
    """Say why the priors cannot be drawn from, if they cannot."""
    if absorbed := [grouping.name for grouping in estimate.recipe.absorbed]:
        return (
            f"The absorbed effects of {listing(absorbed)} have flat priors, which are improper and "
            f"cannot be drawn from. Fit random effects, as in (1 | {absorbed[0]}), or dummies."
        )
    if flat := [name for name, prior in settings.coef.items() if isinstance(prior, Improper)]:
        return (
            f"The prior of {listing(flat)} is Flat(), which is improper and cannot be drawn from. "
            "Give priors= a proper one, such as Normal, or leave the default."
        )
    if isinstance(settings.sigma, Improper):
        return (
            f"The prior of sigma is {settings.sigma!r}, which is improper and cannot be drawn "
            "from. Give sigma_prior= a proper one, such as Exponential, or leave the default."
        )
    return None


def _of_errors(estimate: Estimate, settings: Settings, count: int, random: Random) -> Parameters:
    """Draw σ, and whatever else describes the errors."""
    sigma = np.ones(count)
    if isinstance(settings.sigma, SdPrior):
        sigma = draw_sd(settings.sigma, count, random)
    drawn = Parameters(np.empty((count, 0)), sigma)
    if settings.variance:
        slopes = [draw_located(prior, count, random) for prior in settings.gamma.values()]
        drawn = replace(drawn, gamma=np.column_stack(slopes))
    if settings.is_student:
        drawn = replace(drawn, nu=random.gamma(NU_SHAPE, 1 / NU_RATE, count))
    if not (priors := settings.correlation):
        return drawn
    if isinstance(correlation := estimate.recipe.correlation, Autoregression):
        rho = draw_correlation(priors.eta("rho"), count, random)
        return replace(drawn, rho=rho if correlation.least_rho else np.abs(rho))
    [of_matrix] = priors.correlations.values()
    sds = np.column_stack([draw_sd(prior, count, random) for prior in priors.sds.values()])
    sigma = np.sqrt(np.square(sds).mean(axis=1))
    root = draw_correlation_root(of_matrix, len(priors.sds), count, random)
    root *= (sds / sigma[:, None])[..., None]
    return replace(drawn, sigma=sigma, visits=root @ root.mT)


def _with_coefficients(
    drawn: Parameters, estimate: Estimate, settings: Settings, random: Random
) -> Parameters:
    count = len(drawn.sigma)
    values = np.empty((count, estimate.rank))
    is_shrunk = np.ones(estimate.rank, bool)
    for column, prior in enumerate(settings.coef.values()):
        if isinstance(prior, Located):
            values[:, column] = draw_located(prior, count, random)
            is_shrunk[column] = False
    if settings.shrunk:
        tau = draw_sd(HalfCauchy(1), count, random)
        local = draw_sd(HalfCauchy(1), (count, len(settings.shrunk)), random)
        sds = (tau * drawn.sigma)[:, None] * local * horseshoe_scales(estimate)[is_shrunk]
        values[:, is_shrunk] = random.normal(0, sds)
        drawn = replace(drawn, global_scale=tau, local_scales=local)
    at_the_fit = prior_targets(estimate, settings, np.zeros(estimate.rank))
    sizes = np.linalg.norm(at_the_fit.rows, axis=1)  # so that pivoting ignores the units
    changes = (values - at_the_fit.values) / sizes
    return replace(drawn, theta=np.linalg.solve(at_the_fit.rows / sizes[:, None], changes.T).T)


def _group_roots(estimate: Estimate, priors: GroupPriors, count: int, random: Random) -> Array:
    """Draw Λ of each grouping's shifted terms, flat and end to end."""
    roots = []
    for position, grouping in enumerate(estimate.recipe.random):
        root = np.zeros((count, len(grouping.terms), len(grouping.terms)))
        for correlated in sets_of_grouping(estimate, priors, position):
            names = correlated.sd_names
            sds = np.column_stack([draw_sd(priors.sds[name], count, random) for name in names])
            of_matrix = priors.correlations.get(correlated.lkj_name, LKJ(1))
            of_priors = sds[..., None] * draw_correlation_root(of_matrix, len(names), count, random)
            block = correlated.block
            root[:, block, block] = np.linalg.inv(correlated.to_prior) @ of_priors
        roots.append(root.reshape(count, -1))
    return np.hstack(roots)
