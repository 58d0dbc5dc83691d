"""The groups' variables as tables and the plain model name them, and their values by draw."""

from typing import NamedTuple

import numpy as np

from probreg.bayes.groups.effects import MOST_VALUES, GroupDraws
from probreg.bayes.groups.parametrisation import pairs
from probreg.bayes.model.group_priors import Correlated, GroupPriors, correlated_sets
from probreg.design.coding.grouping import Grouping
from probreg.errors import ProbregError, counted
from probreg.estimators.estimate import Estimate
from probreg.estimators.group_effects import sds_and_correlations
from probreg.inference.group_tables import as_dummies, baseline_codes
from probreg.numerics.arrays import Array

Labels = dict[str, list[object]]  # by dimension


class Variable(NamedTuple):
    """Values whose first axis is the pooled draws, and the names of the other axes."""

    values: Array
    dims: tuple[str, ...] = ()


def safe(name: str) -> str:
    """Replace the slash, which xarray takes for a path, with the division sign."""
    return name.replace("/", "÷")


def variable_name(kind: str, grouping: Grouping) -> str:
    return safe(f"{kind}({grouping.name})")


def effect_dims(grouping: Grouping) -> tuple[str, str]:
    return variable_name("level", grouping), variable_name("term", grouping)


def shown_codes(estimate: Estimate, position: int) -> Array:
    """Give the levels that have an effect, in order. As with dummies, a baseline has none."""
    order = estimate.recipe.groupings[position].levels.order
    if estimate.recipe.random or not position:
        return order
    return order[~np.isin(order, baseline_codes(estimate, position))]


def effect_labels(estimate: Estimate) -> Labels:
    labels: Labels = {}
    for position, grouping in enumerate(estimate.recipe.groupings):
        levels = grouping.levels.labels[shown_codes(estimate, position)].tolist()
        if len(grouping.levels.columns) > 1:
            levels = [":".join(map(str, own)) for own in levels]
        labels |= zip(effect_dims(grouping), (levels, list(grouping.terms)), strict=True)
    return labels


def group_variables(groups: GroupDraws, priors: GroupPriors | None) -> dict[str, Variable]:
    """Give every variable that the groups add to the plain model."""
    estimate = groups.estimate
    if priors is None:
        absorption = groups.fitted.absorption
        is_drawn = groups.are_all_held and absorption and absorption.is_inverse_exact
        return _absorbed(groups) if is_drawn else {}
    if not groups.are_all_held:
        raise ProbregError(
            f"idata would hold {len(groups.parameters.sigma):,} draws of "
            f"{counted(groups.size, 'group effect')}, and the limit is {MOST_VALUES:,} values. "
            "Take fewer draws, or use table(), error_table() and group_effects()."
        )
    roots = groups.parameters.group_roots(estimate)
    variables = {
        name: Variable(values)
        for name, values in sds_and_correlations(estimate.recipe.groupings, roots).items()
    }
    sets = correlated_sets(estimate, priors.chosen)
    for position, grouping in enumerate(estimate.recipe.groupings):
        own = [one for one in sets if one.position == position]
        effects = groups.held.effects[position][..., grouping.levels.order]
        variables |= _random(grouping, own, roots[position], effects)
    return {safe(name): variable for name, variable in variables.items()}


def _random(
    grouping: Grouping, sets: list[Correlated], root: Array, effects: Array
) -> dict[str, Variable]:
    variables = {}
    standard = np.empty_like(effects)
    shares = []
    for own in sets:
        factor = _lower(own.to_prior @ root[:, own.block])
        standard[:, own.block] = np.linalg.inv(factor) @ own.to_prior @ effects[:, own.block]
        if own.is_centred:
            variables[own.prior_names[0]] = Variable(factor[:, 0, 0])
        for row, column in pairs(len(own.terms)):
            partial = factor[:, row, column] / np.linalg.norm(factor[:, row, column:], axis=1)
            shares.append((partial + 1) / 2)
    if shares:
        dims = (variable_name("pair", grouping),)
        variables[variable_name("lkj", grouping)] = Variable(np.transpose(shares), dims)
    for kind, values in (("z", standard), ("effects", grouping.unshifting @ effects)):
        variables[variable_name(kind, grouping)] = Variable(values.mT, effect_dims(grouping))
    return variables


def _lower(root: Array) -> Array:
    """Give the Cholesky factor of root·root', without squaring it."""
    r = np.linalg.qr(root.mT).R
    return r.mT * np.sign(r.diagonal(axis1=-2, axis2=-1))[..., None, :]


def _absorbed(groups: GroupDraws) -> dict[str, Variable]:
    estimate = groups.estimate
    drawn = groups.held.parameters
    coef = estimate.coef + drawn.theta @ estimate.coordinates.basis.T
    effects = as_dummies(estimate, [own[:, 0] for own in groups.held.effects], coef)
    return {
        variable_name("effects", grouping): Variable(
            effects[position][:, shown_codes(estimate, position), None], effect_dims(grouping)
        )
        for position, grouping in enumerate(estimate.recipe.groupings)
    }
