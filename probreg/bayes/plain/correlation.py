"""Correlated errors in the plain model, where each row is given the earlier ones of its unit."""

from typing import NamedTuple

import numpy as np

from probreg.bayes.correlated.variables import visits_name
from probreg.bayes.groups.parametrisation import beta_shape, pairs
from probreg.bayes.groups.variables import xarray_name
from probreg.bayes.importing import importing
from probreg.bayes.model.group_priors import GroupPriors
from probreg.bayes.nuts.pymc_model import double_precision
from probreg.bayes.plain.groups import correlation_factor
from probreg.bayes.pymc_priors import Tensor, random_variable
from probreg.design.recipe import Batch
from probreg.design.time.correlation import Autoregression, Unstructured
from probreg.numerics.arrays import Array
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
    rho = _rho(correlation.least_rho, priors.eta("rho"))
    chain = correlation.chain(batch.chunk, batch.recipe.scope)
    phi = (chain.steps > 0) * rho ** np.where(chain.steps > 0, chain.steps, 1)
    return Conditional(phi * errors[chain.previous], pt.sqrt(1 - phi**2))


def _rho(least: float, eta: float) -> Tensor:
    """State the whole prior in the variable, as PyMC's draws and log-priors skip a potential."""
    if eta == 1:
        return pm.Uniform("rho", least, 1)

    @double_precision()  # PyMC calls these later, under the user's settings
    def dist(size: Tensor) -> Tensor:
        rho = 2 * pm.Beta.dist(eta, eta, size=size) - 1
        return rho if least else pt.abs(rho)

    @double_precision()
    def logp(rho: Tensor) -> Tensor:
        of_beta = pm.logp(pm.Beta.dist(eta, eta), (rho + 1) / 2)
        return pt.where(rho < least, -np.inf, of_beta - np.log(1 - least))

    return pm.CustomDist(
        "rho",
        dist=dist,
        logp=logp,
        support_point=lambda rho, *_: pt.full_like(rho, (least + 1) / 2),
        default_transform=pm.distributions.transforms.Interval(least, 1),
    )


def _matrix(correlation: Unstructured, priors: GroupPriors) -> Tensor:
    """Give the visits' correlations, from beta partial correlations, which have an LKJ prior."""
    [(matrix_name, prior)] = priors.correlations.items()
    size = len(correlation.labels)
    eta = priors.eta(matrix_name)
    shapes = np.array([beta_shape(eta, size, column) for _, column in pairs(size)])
    pair = visits_name("pair", correlation)
    pm.modelcontext(None).add_coord(pair, np.arange(len(shapes)))
    name = visits_name("lkj", correlation)
    if isinstance(prior, LKJ):
        betas = pm.Beta(name, shapes, shapes, dims=pair)
    else:
        betas = _marginally_uniform(name, shapes, size, pair)
    factor = correlation_factor(2 * betas - 1, size)
    matrix = factor @ factor.T
    for place, cor_name in correlation.cor_names.items():
        pm.Deterministic(xarray_name(cor_name), matrix[place])
    return matrix


def _marginally_uniform(name: str, flat_shapes: Array, size: int, pair: str) -> Tensor:
    """Give the betas of an inverse Wishart's correlations (Barnard et al. 2000, equation 8).

    `flat_shapes` are those of the betas under which all matrices are equally likely.
    """

    @double_precision()
    def dist(*_: Tensor) -> Tensor:
        normals = pm.Normal.dist(shape=(size + 1, size))
        factor = pt.linalg.cholesky(pt.linalg.inv(normals.T @ normals))
        remainders = pt.square(factor) @ np.tri(size)  # of each row, from each column on
        below = np.tril_indices(size, -1)
        return (factor[below] / pt.sqrt(remainders[below]) + 1) / 2

    @double_precision()
    def logp(betas: Tensor, shapes: Tensor) -> Tensor:
        factor = correlation_factor(2 * betas - 1, size)
        precisions = pt.square(pt.linalg.solve_triangular(factor, pt.eye(size), lower=True)).sum(0)
        of_matrix = -(size + 1) * (2 * pt.log(pt.diag(factor)) + pt.log(precisions) / 2).sum()
        return of_matrix + pm.logp(pm.Beta.dist(shapes, shapes), betas).sum()

    return pm.CustomDist(
        name,
        flat_shapes,
        dist=dist,
        logp=logp,
        support_point=lambda *_: pt.as_tensor(np.full(len(flat_shapes), 0.5)),
        signature="(k)->(k)",
        default_transform=pm.distributions.transforms.logodds,
        dims=pair,
    )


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
