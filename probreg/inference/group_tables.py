"""A fit's groups in the user's units: the effects by level, and their covariances."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from probreg.data.labels import original_values
from probreg.design.coding.grouping import Grouping
from probreg.design.recipe import Recipe
from probreg.errors import ProbregError, nearest
from probreg.estimators.description import Feature
from probreg.estimators.estimate import Estimate
from probreg.estimators.group_effects import GroupEffects
from probreg.numerics.arrays import Array
from probreg.numerics.groups.matrices import all_times


def position_of(estimate: Estimate, name: str | None) -> int:
    """Find a grouping. Its name may be left out if there is only one."""
    estimate.kind.require(Feature.GROUP_EFFECTS)
    names = [grouping.name for grouping in estimate.recipe.groupings]
    if name is None and len(names) == 1:
        return 0
    if name not in names:
        problem = "Name the grouping." if name is None else f"There is no grouping {name!r}."
        raise ProbregError(f"{problem} {nearest(name, names)}")
    return names.index(name)


def by_level(recipe: Recipe, grouping: Grouping, values: Array) -> pd.DataFrame:
    """Turn an array of terms × levels into a table with a row for each level, in order."""
    levels = grouping.levels
    labels = levels.labels[levels.order]
    parts = [
        _as_given(recipe, name, labels.get_level_values(position))
        for position, name in enumerate(levels.columns)
    ]
    index = parts[0] if len(parts) == 1 else pd.MultiIndex.from_arrays(parts)
    return pd.DataFrame(values.T[levels.order], index.set_names(levels.columns), grouping.terms)


def _as_given(recipe: Recipe, name: str, labels: pd.Index) -> pd.Index:
    """Give labels the dtype of the user's column, so that they can be joined to it."""
    if name not in recipe.dtypes:
        return labels
    values = original_values(labels, recipe.dtypes[name])
    return values.astype("category") if recipe.kinds[name] == "category" else values


def group_effects(estimate: Estimate, position: int, coef: Array | None = None) -> pd.DataFrame:
    """Give one grouping's effects: the fit's own, or those that go with another `coef`."""
    groups = _groups(estimate)
    grouping = estimate.recipe.groupings[position]
    coef = estimate.coef if coef is None else coef
    effects = [
        fitted - np.tensordot(coef - estimate.coef, columns, 1)
        for fitted, columns in zip(groups.effects, groups.of_columns, strict=True)
    ]
    if grouping.is_random:
        return by_level(estimate.recipe, grouping, grouping.unshifting @ effects[position])
    return by_level(estimate.recipe, grouping, as_dummies(estimate, effects, coef)[position])


def as_dummies(estimate: Estimate, effects: Sequence[Array], coef: Array) -> list[Array]:
    """Give absorbed effects as dummies' coefficients: later groupings' baselines are zero.

    Their first axis may run over several `coef`.
    """
    first, *later = effects
    intercept = estimate.response_shift - coef @ estimate.coordinates.shift
    first = first + np.reshape(intercept, (-1, 1))
    for j, of_later in enumerate(later, start=1):
        sets_of_first, sets = _groups(estimate).system.products.links(0, j)
        baselines = of_later[:, baseline_codes(estimate, j)]
        later[j - 1] = of_later - baselines[:, sets]
        first += baselines[:, sets_of_first]
    return [first, *later]


def baseline_codes(estimate: Estimate, position: int) -> Array:
    """Give a later grouping's baselines: its first level in each connected set of levels."""
    sets = _groups(estimate).system.products.links(0, position)[1]
    order = estimate.recipe.groupings[position].levels.order
    return order[np.unique(sets[order], return_index=True)[1]]


def conditional_sds(estimate: Estimate, position: int) -> pd.DataFrame:
    """Give the sd of each random effect about its mode, with the coefficients' error in it."""
    groups = _groups(estimate)
    grouping = estimate.recipe.groupings[position]
    unshifting = grouping.unshifting
    blocks = groups.system.level_inverse(position)
    variances = np.einsum("ti,ijl,tj->tl", unshifting, blocks, unshifting)
    whitened = np.tensordot(estimate.coordinates.basis.T, groups.of_columns[position], 1)
    variances += np.square(all_times(unshifting, whitened)).sum(axis=0)
    return by_level(estimate.recipe, grouping, np.sqrt(estimate.scale * variances.clip(0)))


def group_covariance(estimate: Estimate, position: int) -> pd.DataFrame:
    estimate.kind.require(Feature.GROUP_COV)
    grouping = estimate.recipe.groupings[position]
    root = _groups(estimate).roots[position]
    matrix = estimate.scale * grouping.unshifting @ root.covariance @ grouping.unshifting.T
    return pd.DataFrame((matrix + matrix.T) / 2, grouping.terms, grouping.terms)


def _groups(estimate: Estimate) -> GroupEffects:
    assert estimate.groups is not None
    return estimate.groups
