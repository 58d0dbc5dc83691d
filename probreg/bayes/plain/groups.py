"""The groups' part of the plain model: flat effects, or random ones as Λ·(standard normals)."""

from collections.abc import Sequence

import numpy as np

from probreg.bayes.groups.parametrisation import beta_shape, pairs
from probreg.bayes.groups.variables import (
    effect_dims,
    effect_labels,
    safe,
    shown_codes,
    variable_name,
)
from probreg.bayes.importing import importing
from probreg.bayes.model.group_priors import Correlated, GroupPriors, correlated_sets
from probreg.bayes.nuts.pymc_model import Tensor
from probreg.design.coding.grouping import Grouping
from probreg.errors import ProbregError
from probreg.estimators.estimate import Estimate
from probreg.inference.group_tables import as_dummies
from probreg.numerics.groups.sums import Members

with importing():
    import pymc as pm
    import pytensor.tensor as pt


def group_means(
    estimate: Estimate, priors: GroupPriors | None, members: Sequence[Members]
) -> Tensor:
    """Add the effects to the open model, and give their sum for each row."""
    pm.modelcontext(None).add_coords(effect_labels(estimate))
    total = 0
    for position, (grouping, own) in enumerate(
        zip(estimate.recipe.groupings, members, strict=True)
    ):
        shown = shown_codes(estimate, position)
        places = np.full(own.levels, len(shown))  # a baseline takes the zero that is put last
        places[shown] = np.arange(len(shown))
        index = pm.Data(variable_name("index", grouping), places[own.codes], dims="row")
        if priors is None:
            total += pt.concatenate([_flat(estimate, position)[:, 0], [0.0]])[index]
            continue
        sets = [one for one in correlated_sets(estimate, priors.chosen) if one.position == position]
        terms = own.values.T @ np.linalg.inv(grouping.unshifting)
        terms = pm.Data(variable_name("Z", grouping), terms, dims=("row", effect_dims(grouping)[1]))
        total += (_random(grouping, sets, priors)[index] * terms).sum(axis=1)
    return total


def check_proper(estimate: Estimate) -> None:
    """Refuse absorbed groupings that are redundant beyond their baselines."""
    if not estimate.recipe.absorbed:
        return
    positions = range(len(estimate.recipe.groupings))
    effects = sum(len(shown_codes(estimate, position)) for position in positions)
    if effects > estimate.parameters - estimate.rank:
        raise ProbregError(
            "Some absorbed effects are sums of others, so under flat priors the plain model has "
            "no posterior. Drop a grouping that the others hold, or give the groups dummies, as "
            "in 'y ~ x + C(g)'. bayes() needs neither."
        )


def _flat(estimate: Estimate, position: int) -> Tensor:
    assert estimate.groups is not None
    grouping = estimate.recipe.groupings[position]
    fitted = as_dummies(estimate, estimate.groups.effects, estimate.coef)[position]
    start = fitted.T[shown_codes(estimate, position)]
    return pm.Flat(variable_name("effects", grouping), dims=effect_dims(grouping), initval=start)


def _random(grouping: Grouping, sets: list[Correlated], priors: GroupPriors) -> Tensor:
    partials = iter(_partial_correlations(grouping, sets, priors))
    z = pm.Normal(variable_name("z", grouping), dims=effect_dims(grouping))
    parts = []
    for own in sets:
        factor = pt.eye(len(own.terms))
        for row, column in pairs(len(own.terms)):
            partial = next(partials)
            left = factor[row, row]
            factor = factor[row, column].set(left * partial)
            factor = factor[row, row].set(left * pt.sqrt(1 - partial**2))
        sds = []
        for name, prior_name in zip(own.sd_names, own.prior_names, strict=True):
            prior = priors.sds[name]
            sds.append(getattr(pm, type(prior).__name__)(safe(prior_name), **prior.pymc_arguments))
        root = (own.to_user @ np.linalg.inv(own.to_prior)) @ (pt.stack(sds)[:, None] * factor)
        _report(own, root)
        parts.append(z[:, own.block] @ root.T)
    effects = pt.concatenate(parts, axis=1)
    return pm.Deterministic(variable_name("effects", grouping), effects, dims=effect_dims(grouping))


def _partial_correlations(
    grouping: Grouping, sets: list[Correlated], priors: GroupPriors
) -> list[Tensor]:
    """Give LKJ as betas, which PyMC 5 and 6 treat alike."""
    shapes = [
        beta_shape(priors.correlations[own.lkj_name].eta, len(own.terms), column)
        for own in sets
        for _, column in pairs(len(own.terms))
    ]
    if not shapes:
        return []
    pair = variable_name("pair", grouping)
    pm.modelcontext(None).add_coord(pair, np.arange(len(shapes)))
    shares = pm.Beta(variable_name("lkj", grouping), np.array(shapes), np.array(shapes), dims=pair)
    return [2 * shares[place] - 1 for place in range(len(shapes))]


def _report(own: Correlated, root: Tensor) -> None:
    """Name the sds and correlations of the user's terms that are not free variables."""
    sds = pt.sqrt((root * root).sum(axis=1))
    if own.is_centred:
        pm.Deterministic(safe(own.sd_names[0]), sds[0])
    for name, a, b in zip(own.cor_names, *np.triu_indices(len(own.terms), 1), strict=True):
        pm.Deterministic(safe(name), (root[a] * root[b]).sum() / (sds[a] * sds[b]))
