"""An absorbed fit as the fit with dummies would be, for the covariances that depend on that.

Groupings that are nested in the clusters need no dummies: they leave CR2 and its df as they are
(Pustejovsky and Tipton 2018, theorem 2). The others' dummies join the whitened columns while they
are few.
"""

from collections.abc import Sequence

import numpy as np

from probreg.estimators.estimate import Estimate
from probreg.inference.covariances.extended import (
    Extended,
    level_products,
    orthonormal_combinations,
)
from probreg.numerics.arrays import Array
from probreg.numerics.groups.absorption import Absorption
from probreg.numerics.groups.matrices import dense
from probreg.numerics.groups.sparse_inverse import REDUNDANT
from probreg.numerics.groups.sums import Crossproducts

MOST_DUMMIES = 2_000
MOST_WORK = 5e9  # rows × dummies²
MOST_CELLS = 1e8  # rows × dummies
MOST_TABLE_CELLS = 3e7  # nested levels × dummies


def with_dummies(estimate: Estimate, nested: Sequence[int]) -> Extended:
    """Write out the dummies of the groupings that are not nested."""
    assert estimate.groups is not None
    return Extended(estimate, _whitened_dummies(estimate.groups.system.products, nested))


def can_write_out(estimate: Estimate, nested: Sequence[int]) -> bool:
    """Tell whether the dummies of the groupings that are not nested are few enough."""
    levels = [len(grouping.levels) for grouping in estimate.recipe.groupings]
    nested_levels = sum(levels[position] for position in nested)
    dummies = sum(levels) - nested_levels
    cells = estimate.row_counts.used * dummies
    return (
        dummies <= MOST_DUMMIES
        and cells <= MOST_CELLS
        and cells * dummies <= MOST_WORK
        and nested_levels * dummies <= MOST_TABLE_CELLS
    )


def _whitened_dummies(products: Crossproducts, nested: Sequence[int]) -> list[Array]:
    """Give effects whose fits are orthonormal, and span what the others add to the nested ones."""
    others = [j for j in range(len(products.diagonal)) if j not in nested]
    gram = np.block([[dense(products.between(i, j)) for j in others] for i in others])
    lengths = np.sqrt(gram.diagonal())
    sums = [np.vstack([dense(products.between(j, i)) for j in others])[:, None] for i in nested]
    fits = []
    if nested:
        fits = Absorption(products.among(nested)).solve(sums)
        gram = gram - level_products(sums, fits)
    basis = orthonormal_combinations(gram, lengths, REDUNDANT)
    ends = np.cumsum([products.diagonal[j].size for j in others])
    effects = dict(zip(others, np.split(basis[:, None], ends[:-1], axis=-1), strict=True))
    effects |= {i: -np.tensordot(basis, fit, 1) for i, fit in zip(nested, fits, strict=True)}
    return [effects[j] for j in range(len(effects))]
