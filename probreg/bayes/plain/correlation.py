"""Correlated errors in the plain model, where each row is given the earlier ones of its unit."""

from typing import NamedTuple

import numpy as np

from probreg.bayes.correlated.variables import visits_name
from probreg.bayes.groups.parametrisation import beta_shape, pairs
from probreg.bayes.groups.variables import xarray_name
from probreg.bayes.importing import importing
from probreg.bayes.model.group_priors import GroupPriors
from probreg.bayes.plain.groups import correlation_factor
from probreg.bayes.pymc_priors import Tensor, random_variable
from probreg.design.recipe import Batch
from probreg.design.time.correlation import Autoregression, Unstructured
from probreg.priors import LKJ

with importing():
    import pymc as pm
    import pytensor.tensor as pt


class Conditional(NamedTuple):
    """Each row's error given the earlier ones, in that error's own sds."""

    mean: Tensor
    sd: Tensor


def visit_sds(priors: GroupPriors) -> Tensor:
    """Add each visit's sd to the open model."""
    return pt.stack([random_variable(xarray_name(name), sd) for name, sd in priors.sds.items()])


def given_earlier(batch: Batch, priors: GroupPriors, errors: Tensor) -> Conditional:
    """Add the correlations to the open model. `errors` have unit variance."""
    correlation = batch.recipe.correlation
    if isinstance(correlation, Unstructured):
        return _given_visits(correlation, batch, _matrix(correlation, priors), errors)
    assert isinstance(correlation, Autoregression)
    rho = pm.Uniform("rho", correlation.least_rho, 1)
    if power := priors.eta("rho") - 1:
        pm.Potential("lkj(rho)", power * pt.log1p(-(rho**2)))
    chain = correlation.chain(batch.chunk, batch.recipe.scope)
    phi = (chain.steps > 0) * rho ** np.where(chain.steps > 0, chain.steps, 1)
    return Conditional(phi * errors[chain.previous], pt.sqrt(1 - phi**2))


def _matrix(correlation: Unstructured, priors: GroupPriors) -> Tensor:
    """Give the visits' correlations, from beta partial correlations, which have an LKJ prior."""
    [(matrix_name, prior)] = priors.correlations.items()
    size = len(correlation.labels)
    eta = priors.eta(matrix_name)
    shapes = np.array([beta_shape(eta, size, column) for _, column in pairs(size)])
    pair = visits_name("pair", correlation)
    pm.modelcontext(None).add_coord(pair, np.arange(len(shapes)))
    betas = pm.Beta(visits_name("lkj", correlation), shapes, shapes, dims=pair)
    factor = correlation_factor(2 * betas - 1, size)
    matrix = factor @ factor.T
    for place, name in correlation.cor_names.items():
        pm.Deterministic(xarray_name(name), matrix[place])
    if not isinstance(prior, LKJ):  # Barnard et al. (2000), equation 8
        precisions = pt.square(pt.linalg.solve_triangular(factor, pt.eye(size), lower=True)).sum(0)
        log_density = -(size + 1) * (2 * pt.log(pt.diag(factor)) + pt.log(precisions) / 2).sum()
        pm.Potential(visits_name("uniform", correlation), log_density)
    return matrix


def _given_visits(
    correlation: Unstructured, batch: Batch, matrix: Tensor, errors: Tensor
) -> Conditional:
    unit, visit, pattern, is_seen = correlation.attendance(batch.chunk, batch.recipe.scope)
    identity = np.eye(is_seen.shape[1])
    among_seen = pt.where(is_seen[:, :, None] & is_seen[:, None], matrix, identity)
    factors = pt.linalg.cholesky(among_seen)
    whitening = pt.linalg.solve_triangular(factors, identity, lower=True)[pattern[unit], visit]
    table = pt.zeros((len(pattern), len(identity)))[unit, visit].set(errors)
    sd = factors[pattern[unit], visit, visit]
    return Conditional(errors - sd * (whitening * table[unit]).sum(axis=1), sd)
