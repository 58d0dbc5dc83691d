"""The groups' variables as tables and the plain model name them, and their values by draw."""

from typing import NamedTuple

import numpy as np

from probreg.bayes.groups.effects import MOST_VALUES, GroupDraws
from probreg.bayes.groups.parametrisation import pairs
from probreg.bayes.model.group_priors import CorrelatedTerms, GroupPriors, sets_of_grouping
from probreg.design.coding.grouping import Grouping
from probreg.errors import ProbregError, counted
from probreg.estimators.estimate import Estimate
from probreg.estimators.group_effects import sds_and_correlations
from probreg.inference.group_tables import as_dummies, baseline_codes
from probreg.numerics.arrays import Array

Labels = dict[str, list[object]]  # by dimension


class DrawnVariable(NamedTuple):
    """Values whose first axis is the pooled draws, and the names of the other axes."""

    values: Array
    dims: tuple[str, ...] = ()


def xarray_name(name: str) -> str:
    """Replace the slash, which xarray takes for a path, with the division sign."""
    return name.replace("/", "÷")


def variable_name(kind: str, grouping: Grouping) -> str:
    return xarray_name(f"{kind}({grouping.name})")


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
            levels = [":".join(map(str, parts)) for parts in levels]
        labels |= zip(effect_dims(grouping), (levels, list(grouping.terms)), strict=True)
    return labels


def group_variables(groups: GroupDraws, priors: GroupPriors | None) -> dict[str, DrawnVariable]:
    """Give every variable that the groups add to the plain model."""
    estimate = groups.estimate
    if priors is None:
        absorption = groups.fitted.absorption
        is_drawn = groups.fits_in_memory and absorption and absorption.is_inverse_exact
        return _absorbed(groups) if is_drawn else {}
    if not (groups.fits_in_memory or groups.kept):
        raise ProbregError(
            f"idata would hold {len(groups.parameters.sigma):,} draws of "
            f"{counted(groups.size, 'group effect')}, and the limit is {MOST_VALUES:,} values. "
            "Take fewer draws, or use table(), error_table() and group_effects()."
        )
    roots = groups.parameters.group_roots(estimate)
    variables = {
        name: DrawnVariable(values)
        for name, values in sds_and_correlations(estimate.recipe.groupings, roots).items()
    }
    for position, grouping in enumerate(estimate.recipe.groupings if groups.fits_in_memory else ()):
        sets = sets_of_grouping(estimate, priors, position)
        effects = groups.thinned.effects[position][..., grouping.levels.order]
        variables |= _random(grouping, sets, roots[position], effects)
    return {xarray_name(name): variable for name, variable in variables.items()}


def _random(
    grouping: Grouping, sets: list[CorrelatedTerms], root: Array, effects: Array
) -> dict[str, DrawnVariable]:
    variables = {}
    standard = np.empty_like(effects)
    betas = []
    for correlated in sets:
        block = correlated.block
        factor = _cholesky(correlated.to_prior @ root[:, block])
        standard[:, block] = np.linalg.inv(factor) @ correlated.to_prior @ effects[:, block]
        if correlated.is_centred:
            variables[correlated.prior_names[0]] = DrawnVariable(factor[:, 0, 0])
        betas += partial_betas(factor)
    if betas:
        dims = (variable_name("pair", grouping),)
        variables[variable_name("lkj", grouping)] = DrawnVariable(np.transpose(betas), dims)
    for kind, values in (("z", standard), ("effects", grouping.unshifting @ effects)):
        variables[variable_name(kind, grouping)] = DrawnVariable(values.mT, effect_dims(grouping))
    return variables


def partial_betas(factors: Array) -> list[Array]:
    """Give the partial correlations of draws of a Cholesky factor, moved to lie within 0 and 1."""
    return [
        (factors[:, row, column] / np.linalg.norm(factors[:, row, column:], axis=1) + 1) / 2
        for row, column in pairs(factors.shape[1])
    ]


def _cholesky(root: Array) -> Array:
    """Give the Cholesky factor of root·root', without squaring it."""
    r = np.linalg.qr(root.mT).R
    return r.mT * np.sign(r.diagonal(axis1=-2, axis2=-1))[..., None, :]


def _absorbed(groups: GroupDraws) -> dict[str, DrawnVariable]:
    estimate = groups.estimate
    drawn = groups.thinned.parameters
    coef = estimate.coef + drawn.theta @ estimate.coordinates.basis.T
    effects = as_dummies(estimate, [values[:, 0] for values in groups.thinned.effects], coef)
    return {
        variable_name("effects", grouping): DrawnVariable(
            effects[position][:, shown_codes(estimate, position), None], effect_dims(grouping)
        )
        for position, grouping in enumerate(estimate.recipe.groupings)
    }
