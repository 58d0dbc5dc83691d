"""The groups' effects, fitted again without some rows.

Over all rows, the groups fit nothing of the columns C that they have left. So over the other rows
their sums are minus those of the rows held out, S = Z'C, and with A for the other rows' system,
the groups take S'A⁻¹S more from the Gram matrix and give Z·A⁻¹S back to the held-out columns.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from probreg.design.recipe import Batch
from probreg.estimators.group_effects import GroupEffects, known
from probreg.inference.evaluation.units import STRETCHES
from probreg.numerics.arrays import Array, root, weighted
from probreg.numerics.groups.absorption import INVERTED, Absorption
from probreg.numerics.groups.shrinkage import Shrinkage
from probreg.numerics.groups.sums import Crossproducts, Members, PartialProducts, fitted_by

MOST_FOLDS = 1_000
MOST_ROW_VISITS = 20_000_000  # as each fold sums the other rows by level
FLOPS_PER_VISIT = 500


class Regrouped(NamedTuple):
    """What refitting the effects does to the Gram matrix, and to the rows held out."""

    explained: Array | float = 0.0
    moves: Array | float = 0.0  # of the columns; the residual's is NaN where an effect is unknown
    variance: Array | float = 0.0  # of each row's effects, over σ²
    freed_df: int = 0  # the absorbed effects that went with those rows


def most_folds(groups: GroupEffects | None, rows: int) -> int:
    crossed = min(groups.system.products.rest_width, INVERTED) if groups else 0
    cost = rows + crossed**3 // FLOPS_PER_VISIT
    return min(max(MOST_ROW_VISITS // cost, STRETCHES), MOST_FOLDS)


def regrouped(
    groups: GroupEffects, kept: list[Members], counts: Array | None, held: Batch, whitened: Array
) -> Regrouped:
    """Take the kept rows' whitened members and counts, and the others' whitened columns."""
    columns = weighted(whitened, root(held.counts))
    sums = [members.against(columns).total() for members in held.whitened_members]
    if groups.absorption:
        return _absorbed(groups.absorption, kept, counts, held.members, sums)
    system = Shrinkage(_products(kept, counts), groups.roots)
    fits = system.solve(sums)
    variance = system.variances(held.members)  # that of a level with no rows left is G
    return Regrouped(_inner(sums, fits), fitted_by(held.members, fits), variance)


def _absorbed(
    whole: Absorption,
    kept: list[Members],
    counts: Array | None,
    held: list[Members],
    sums: list[Array],
) -> Regrouped:
    """Do the same among the levels that still have rows."""
    are_left = [np.bincount(members.codes, minlength=members.levels) > 0 for members in kept]
    held = list(map(_among, held, are_left))
    is_known = np.logical_and.reduce([members.codes >= 0 for members in held])
    if not is_known.any():
        return Regrouped(moves=np.nan)
    held = known(held)
    system = Absorption(_products(list(map(_among, kept, are_left)), counts))
    sums = [by_level[..., is_left] for by_level, is_left in zip(sums, are_left, strict=True)]
    fits = system.solve(sums)
    moves = fitted_by(held, fits)
    moves[-1, ~(is_known & GroupEffects(system, [], []).is_estimable(held))] = np.nan
    freed_df = whole.rank.effects - system.rank.effects
    return Regrouped(_inner(sums, fits), moves, system.variances(held), freed_df)


def _among(members: Members, is_left: Array) -> Members:
    """Give the levels that are left consecutive codes, and the others -1."""
    codes = np.where(is_left, np.cumsum(is_left) - 1, -1)
    return Members(codes[members.codes], int(is_left.sum()), members.terms)


def _products(members: Sequence[Members], counts: Array | None) -> Crossproducts:
    return PartialProducts.of(members, counts, len(members[0].codes)).finished()


def _inner(sums: Sequence[Array], fits: Sequence[Array]) -> Array:
    products = [np.tensordot(s, fit, ((1, 2), (1, 2))) for s, fit in zip(sums, fits, strict=True)]
    return np.sum(products, axis=0)
