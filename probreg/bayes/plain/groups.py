"""The groups' part of the plain model: flat effects, or random ones as Λ·(standard normals)."""

from collections.abc import Iterator, Sequence

import numpy as np

from probreg.bayes.groups.parametrisation import beta_shape, pairs
from probreg.bayes.groups.variables import (
    effect_dims,
    effect_labels,
    shown_codes,
    variable_name,
    xarray_name,
)
from probreg.bayes.importing import importing
from probreg.bayes.model.group_priors import CorrelatedTerms, GroupPriors, sets_of_grouping
from probreg.bayes.pymc_priors import Tensor, random_variable
from probreg.design.coding.grouping import Grouping
from probreg.errors import ProbregError
from probreg.estimators.estimate import Estimate
from probreg.inference.group_tables import as_dummies
from probreg.numerics.groups.sums import Members

with importing():
    import pymc as pm
    import pytensor.tensor as pt


def effects_by_row(
    estimate: Estimate, priors: GroupPriors | None, members: Sequence[Members]
) -> Iterator[Tensor]:
    """Add each grouping's effects to the open model, and give its part of each row's mean."""
    pm.modelcontext(None).add_coords(effect_labels(estimate))
    for position, grouping in enumerate(estimate.recipe.groupings):
        membership = members[position]
        shown = shown_codes(estimate, position)
        places = np.full(membership.levels, len(shown))  # a baseline takes the zero put last
        places[shown] = np.arange(len(shown))
        index = pm.Data(variable_name("index", grouping), places[membership.codes], dims="row")
        if priors is None:  # the groups are absorbed
            yield pt.concatenate([_flat_effects(estimate, position)[:, 0], [0.0]])[index]
            continue
        sets = sets_of_grouping(estimate, priors, position)
        terms = membership.values.T @ np.linalg.inv(grouping.unshifting)
        terms = pm.Data(variable_name("Z", grouping), terms, dims=("row", effect_dims(grouping)[1]))
        yield (_random_effects(grouping, sets, priors)[index] * terms).sum(axis=1)


def check_proper(estimate: Estimate) -> None:
    """Refuse absorbed groupings that are redundant beyond their baselines."""
    positions = range(len(estimate.recipe.absorbed))
    effects = sum(len(shown_codes(estimate, position)) for position in positions)
    if effects > estimate.parameters - estimate.rank:
        raise ProbregError(
            "Some absorbed effects are sums of others, so under flat priors the plain model has "
            "no posterior. Drop a grouping that the others hold, or give the groups dummies, as "
            "in 'y ~ x + C(g)'. bayes() needs neither."
        )


def correlation_factor(partials: Tensor, size: int) -> Tensor:
    """Give the Cholesky factor that has these partial correlations, row by row."""
    below = pt.zeros((size, size))[np.tril_indices(size, -1)].set(partials)
    log_remainders = pt.log1p(-(below**2)) @ np.tri(size, k=-1).T  # of each row, before each column
    return (below + np.eye(size)) * pt.exp(log_remainders / 2)


def _flat_effects(estimate: Estimate, position: int) -> Tensor:
    assert estimate.groups is not None
    grouping = estimate.recipe.groupings[position]
    fitted = as_dummies(estimate, estimate.groups.effects, estimate.coef)[position]
    start = fitted.T[shown_codes(estimate, position)]
    # PyMC computes no log-likelihood for a model that has an `initval`, as `pm.Flat` would need.
    return pm.CustomDist(
        variable_name("effects", grouping),
        logp=lambda effects: pt.zeros_like(effects),
        support_point=lambda *_: pt.as_tensor(start),
        dtype="float64",
        dims=effect_dims(grouping),
    )


def _random_effects(grouping: Grouping, sets: list[CorrelatedTerms], priors: GroupPriors) -> Tensor:
    partials = iter(_partial_correlations(grouping, sets, priors))
    z = pm.Normal(variable_name("z", grouping), dims=effect_dims(grouping))
    parts = []
    for correlated in sets:
        own = [next(partials) for _ in correlated.cor_names]
        factor = correlation_factor(pt.stack(own), len(correlated.terms)) if own else pt.eye(1)
        names = zip(correlated.sd_names, correlated.prior_names, strict=True)
        sds = [random_variable(xarray_name(label), priors.sds[name]) for name, label in names]
        prior_to_user = correlated.to_user @ np.linalg.inv(correlated.to_prior)
        root = prior_to_user @ (pt.stack(sds)[:, None] * factor)
        _add_deterministics(correlated, root)
        parts.append(z[:, correlated.block] @ root.T)
    effects = pt.concatenate(parts, axis=1)
    return pm.Deterministic(variable_name("effects", grouping), effects, dims=effect_dims(grouping))


def _partial_correlations(
    grouping: Grouping, sets: list[CorrelatedTerms], priors: GroupPriors
) -> list[Tensor]:
    """Give the LKJ prior as beta partial correlations, which PyMC 5 and 6 treat alike."""
    shapes = [
        beta_shape(priors.eta(correlated.lkj_name), len(correlated.terms), column)
        for correlated in sets
        for _, column in pairs(len(correlated.terms))
    ]
    if not shapes:
        return []
    pair = variable_name("pair", grouping)
    pm.modelcontext(None).add_coord(pair, np.arange(len(shapes)))
    betas = pm.Beta(variable_name("lkj", grouping), np.array(shapes), np.array(shapes), dims=pair)
    return [2 * betas[place] - 1 for place in range(len(shapes))]


def _add_deterministics(correlated: CorrelatedTerms, root: Tensor) -> None:
    """Name the sds and correlations of the user's terms that are not free variables."""
    sds = pt.sqrt((root * root).sum(axis=1))
    if correlated.is_centred:
        pm.Deterministic(xarray_name(correlated.sd_names[0]), sds[0])
    firsts, seconds = np.triu_indices(len(correlated.terms), 1)
    for name, i, j in zip(correlated.cor_names, firsts, seconds, strict=True):
        pm.Deterministic(xarray_name(name), (root[i] * root[j]).sum() / (sds[i] * sds[j]))
