"""The log-prior and the log-likelihood of each pooled draw, up to constants."""

from collections.abc import Iterator

import numpy as np

from probreg.bayes.correlated.likelihood import collapsed_density, error_parameters
from probreg.bayes.groups.likelihood import LikelihoodValue
from probreg.bayes.loo import pointwise
from probreg.bayes.model.draws import Parameters
from probreg.bayes.model.geometry import prior_targets
from probreg.bayes.model.group_priors import GroupPriors, correlated_sets
from probreg.bayes.model.observations import Observations
from probreg.bayes.model.settings import NU_RATE, NU_SHAPE, Settings, free_rows
from probreg.bayes.posterior import PosteriorRecord
from probreg.estimators.estimate import Estimate, GetRows
from probreg.numerics.arrays import Array
from probreg.priors import LKJ, CorrelationPrior, HalfCauchy, Located


def log_prior(posterior: PosteriorRecord) -> Array:
    """Sum the top-level priors. Those of random effects and of shrunk coefficients are not."""
    estimate, settings = posterior.estimate, posterior.settings
    draws = posterior.draws.parameters.pooled()
    terms = [
        *_of_coefficients(estimate, settings, draws),
        *_of_errors(settings, draws),
        *(_of_groups(estimate, settings.groups, draws) if settings.groups else ()),
    ]
    return sum(terms, start=np.zeros(len(draws.sigma)))


def _of_coefficients(estimate: Estimate, settings: Settings, draws: Parameters) -> Iterator[Array]:
    targets = prior_targets(estimate, settings, np.zeros(estimate.rank))
    values = targets.values[:, None] + targets.rows @ draws.theta.T
    for prior, drawn in zip(settings.coef.values(), values, strict=True):
        if isinstance(prior, Located):
            yield np.asarray(prior.log_density((drawn - prior.mu) / prior.scale))
    if draws.global_scale is not None and draws.local_scales is not None:
        scales = np.c_[draws.global_scale, draws.local_scales]
        yield np.sum(HalfCauchy(1).log_density(scales), axis=1)


def _of_errors(settings: Settings, draws: Parameters) -> Iterator[Array]:
    if settings.sigma and not settings.has_visit_sds:
        yield np.asarray(settings.sigma.log_density(draws.sigma))
    if draws.nu is not None:
        yield (NU_SHAPE - 1) * np.log(draws.nu) - NU_RATE * draws.nu
    if draws.gamma is not None:
        for prior, slopes in zip(settings.gamma.values(), draws.gamma.T, strict=True):
            yield np.asarray(prior.log_density((slopes - prior.mu) / prior.scale))
    if priors := settings.correlation:
        [of_correlations] = priors.correlations.values()
        if draws.rho is not None:
            yield (priors.eta("rho") - 1) * np.log1p(-(draws.rho**2))
        if draws.visits is not None:
            roots = draws.sigma[:, None, None] * np.linalg.cholesky(draws.visits)
            yield from _of_covariance(roots, priors, list(priors.sds), of_correlations)


def _of_groups(estimate: Estimate, priors: GroupPriors, draws: Parameters) -> Iterator[Array]:
    roots = draws.group_roots(estimate)
    for terms in correlated_sets(estimate, priors.chosen):
        root = terms.to_prior @ roots[terms.position][:, terms.block, terms.block]
        of_correlations = priors.correlations.get(terms.lkj_name, LKJ(1))
        yield from _of_covariance(root, priors, terms.sd_names, of_correlations)


def _of_covariance(
    roots: Array, priors: GroupPriors, sd_names: list[str], of_correlations: CorrelationPrior
) -> Iterator[Array]:
    """Take draws of a covariance's root, whose priors are on its sds and its correlations."""
    sds = np.linalg.norm(roots, axis=-1)
    for name, drawn in zip(sd_names, sds.T, strict=True):
        yield np.asarray(priors.sds[name].log_density(drawn))
    factors = roots / sds[..., None]
    log_det = 2 * np.linalg.slogdet(factors).logabsdet
    if isinstance(of_correlations, LKJ):
        yield (of_correlations.eta - 1) * log_det
    else:  # Barnard et al. (2000), equation 8
        precisions = np.square(np.linalg.inv(factors)).sum(axis=-2)
        yield -(len(sd_names) + 1) * (log_det + np.log(precisions).sum(axis=-1) / 2)


def log_likelihood(posterior: PosteriorRecord, get_rows: GetRows) -> Array:
    """Give the one that was sampled, in which any groups' effects are integrated out."""
    estimate, settings = posterior.estimate, posterior.settings
    if settings.is_collapsed:
        return _collapsed(posterior, get_rows)
    if settings.is_rowwise:
        return _by_rows(posterior, get_rows)
    draws = posterior.draws.parameters.pooled()
    if sandwich := settings.sandwich:
        squares = np.square(np.linalg.solve(sandwich.root, draws.theta.T)).sum(axis=0)
        of_theta = -(sandwich.df + estimate.rank) / 2 * np.log1p(squares / sandwich.df)
        return of_theta + _normal(estimate.df_resid, estimate.ssr, draws.sigma)
    squares = estimate.ssr + np.square(draws.theta).sum(axis=1)
    return _normal(free_rows(estimate), squares, draws.sigma)


def _normal(rows: float, squares: Array | float, sigma: Array) -> Array:
    return -rows * np.log(sigma) - squares / (2 * sigma**2)


def _by_rows(posterior: PosteriorRecord, get_rows: GetRows) -> Array:
    estimate, parameters = posterior.estimate, posterior.draws.parameters
    rows = get_rows().total(
        lambda batch: Observations.of(estimate, posterior.settings, batch), width=estimate.rank
    )
    blocks = pointwise.blocks_of(rows, parameters.sigma.size)
    sums = [pointwise.log_likelihood(estimate, parameters, some) @ some.counts for some in blocks]
    return np.sum(sums, axis=0)


def _collapsed(posterior: PosteriorRecord, get_rows: GetRows) -> Array:
    estimate, settings = posterior.estimate, posterior.settings
    density = collapsed_density(estimate, settings, get_rows)
    draws = posterior.draws.parameters.pooled()
    roots = draws.group_roots(estimate)
    errors = error_parameters(estimate, settings, draws)
    log = -density.likelihood.nobs * np.log(draws.sigma)
    for place, (theta, sigma) in enumerate(zip(draws.theta, draws.sigma, strict=True)):
        value = density.likelihood.at([root[place] / sigma for root in roots], errors[place])
        log[place] -= _deviance(value, theta, sigma, density.priors.excess) / 2
    return log


def _deviance(value: LikelihoodValue, theta: Array, sigma: float, excess: Array) -> float:
    """Give that of r·(-θ, 1)/σ, whose covariance is the identity plus any sandwich's excess."""
    errors = value.r @ np.append(-theta, 1) / sigma
    added = value.r[:, :-1] @ excess / sigma
    inner = np.eye(added.shape[1]) + added.T @ added
    along = added.T @ errors
    squares = errors @ errors - along @ np.linalg.solve(inner, along)  # by Woodbury's identity
    return float(value.log_det + np.linalg.slogdet(inner).logabsdet + squares)
