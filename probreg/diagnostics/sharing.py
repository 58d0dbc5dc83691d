"""How far the rows of one level inflate a test on the sizes of their residuals.

They share an estimated effect, so their residuals have a correlation ρ: -1 in a level of two rows.
Their sizes then have one of about ρ², which is a product of a loading for each row, so its sum
over all pairs comes from sums by level. Each grouping is taken as if it were the only one.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.design.recipe import Batch
from probreg.diagnostics.auxiliary import Auxiliary
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array, root, weighted
from probreg.numerics.block import Block
from probreg.numerics.groups.matrices import inverted, transformed
from probreg.numerics.groups.sums import LevelSums, Members

# The sizes of m residuals that share a mean inflate a test by 1/m under normal errors and, in
# simulation, by this many times as much under exponential ones.
SHARING = 4.0
LEAST_ROOM = 1e-5  # 1 - h; a smaller one would lose the pairs in the rounding of the squares


class PairSums(NamedTuple):
    """Sums by one grouping's levels."""

    dense: LevelSums  # of the dense columns times each loading
    dummies: "scipy.sparse.csr_array | None"  # the same, as (loadings × levels) × columns
    alone: Array  # the part of their products that pairs a row with itself
    targets: LevelSums


@dataclass(frozen=True, eq=False)
class Sharing:
    """For each grouping whose levels hold pairs, a root of each level's (Z'WZ + G⁻¹)⁻¹."""

    factors: dict[int, Array]

    @classmethod
    def of(cls, estimate: Estimate) -> "Sharing":
        factors = {}
        groups = estimate.groups
        for position, own in enumerate(groups.system.products.diagonal if groups else ()):
            if own.shape[-1] == estimate.nobs:
                continue
            if groups and groups.roots:
                scaling = groups.roots[position].matrix
                inner, _ = inverted(transformed(own, scaling) + np.eye(len(own))[..., None])
                factor = scaling @ np.linalg.cholesky(inner.transpose(2, 0, 1))
                factors[position] = factor.transpose(1, 2, 0)
            else:
                factors[position] = 1 / np.sqrt(own)
        return cls(factors)

    def sums(
        self, batch: Batch, columns: Block, targets: Array, counts: Array | None
    ) -> tuple[PairSums, ...]:
        """Sum the columns that are tested, and those that the sizes are a combination of."""
        found = []
        for position, factor in self.factors.items():
            members = batch.members[position]
            codes, levels = members.codes, members.levels
            loadings = _loadings(members, factor, batch.precision)
            counted = weighted(loadings, counts)
            odds = np.sqrt(np.square(loadings).sum(axis=0))
            loaded = Members(codes, levels, counted)
            found.append(
                PairSums(
                    dense=loaded.against(columns.dense),
                    dummies=columns.dummies and entries(loaded).T.tocsr() @ columns.dummies.matrix,
                    alone=columns.scaled(weighted(odds, root(counts))).gram(),
                    targets=LevelSums.of(codes, weighted(targets, counts), levels),
                )
            )
        return tuple(found)


def entries(members: Members) -> "scipy.sparse.csr_array":
    """Give one grouping's columns, as rows × effects."""
    starts = np.arange(0, members.values.size + 1, members.width)
    return scipy.sparse.csr_array(
        (members.values.T.ravel(), members.columns.T.ravel(), starts),
        shape=(len(members.codes), members.width * members.levels),
    )


def _loadings(members: Members, factor: Array, precision: Array | None) -> Array:
    """Give vectors whose inner product, for two rows of a level, is their ρ²."""
    whitened = np.einsum("ijr,ir->jr", factor.take(members.codes, axis=-1), members.values)
    whitened = weighted(whitened, root(precision))
    room = np.maximum(1 - np.square(whitened).sum(axis=0), LEAST_ROOM)
    first, second = np.triu_indices(len(whitened))
    copies = np.where(first == second, 1, np.sqrt(2))[:, None]
    return copies * whitened[first] * whitened[second] / room


def over_pairs(sums: PairSums) -> Array:
    """Give the sum of ρ²·c·c' over pairs of different rows. The dense columns come last."""
    dense = sums.dense.total()
    dense = dense.reshape(len(dense), -1)
    products = np.zeros_like(sums.alone)
    start = len(products) - len(dense)
    products[start:, start:] = dense @ dense.T
    if sums.dummies is not None:
        dummies = sums.dummies[:, :start]
        products[:start, :start] = (dummies.T @ dummies).toarray()
        products[:start, start:] = dummies.T @ dense.T
        products[start:, :start] = products[:start, start:].T
    return products - sums.alone


def shared_products(
    sums: tuple[PairSums, ...], ones: int, combination: Array, squares: float
) -> Array | None:
    """Give what pairs add to the covariance of the columns' scores, over the sizes' variance.

    `combination` makes the centred sizes from the targets, and `squares` is their sum of squares.
    The sizes of skewed errors are more alike than ρ² says, so the data sets a multiple of it.
    """
    total = None
    for own in sums:
        pairs = over_pairs(own)
        by_level = combination @ own.targets.total()
        observed = (by_level @ by_level / max(squares, 1e-300) - 1) * own.targets.total()[0].sum()
        pairs *= np.clip(observed / max(pairs[ones, ones], 1e-9), 1, SHARING)
        total = pairs if total is None else total + pairs
    return total


def given(shared: Array | None, auxiliary: Auxiliary, columns: Array) -> Array | None:
    """Carry those products to what some columns leave of the others."""
    if shared is None:
        return None
    leaving = np.eye(len(shared))
    leaving[columns] -= auxiliary.slopes(columns)
    return leaving.T @ shared @ leaving


def excess(shared: Array | None, auxiliary: Auxiliary, columns: Array) -> float:
    """Give the share by which a test of some columns is inflated, as Rao and Scott (1981) do."""
    if shared is None:
        return 0.0
    basis = auxiliary.basis(columns)
    along = np.trace(basis.T @ shared[np.ix_(columns, columns)] @ basis)
    return max(float(along) / max(basis.shape[1], 1), 0.0)
