"""How far the rows of one level inflate a test on the sizes of their residuals.

They share an estimated effect, so their residuals have a correlation ρ: -1 in a level of two rows.
Their sizes then have a correlation of about ρ². That is the inner product of two vectors, one for
each row (its "loadings"), so its sum over all pairs comes from sums by level. Each grouping is
taken as if it were the only one.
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
LEAST_ONE_MINUS_H = 1e-5  # a smaller one would lose the pairs in the rounding of the squares


class PairSums(NamedTuple):
    """Sums by one grouping's levels."""

    dense: LevelSums  # of the dense columns times each loading
    dummies: "scipy.sparse.csr_array | None"  # the same, as (loadings × levels) × columns
    self_pairs: Array  # the part of their products that pairs a row with itself
    targets: LevelSums  # of the columns that the sizes are a combination of; the first is ones


@dataclass(frozen=True, eq=False)
class Sharing:
    """For each grouping whose levels hold pairs, a root of each level's (Z'WZ + G⁻¹)⁻¹."""

    factors: dict[int, Array]

    @classmethod
    def of(cls, estimate: Estimate) -> "Sharing":
        if not (groups := estimate.groups):
            return cls({})
        factors = {}
        for position, grams in enumerate(groups.system.products.diagonal):
            if grams.shape[-1] == estimate.nobs:  # each level has one row
                continue
            if groups.roots:  # with G = LL', the inverse is L(L'Z'WZL + I)⁻¹L'
                root_g = groups.roots[position].matrix
                inner, _ = inverted(transformed(grams, root_g) + np.eye(len(grams))[..., None])
                factor = root_g @ np.linalg.cholesky(inner.transpose(2, 0, 1))
                factors[position] = factor.transpose(1, 2, 0)
            else:
                factors[position] = 1 / np.sqrt(grams)
        return cls(factors)

    def sums(
        self, batch: Batch, columns: Block, targets: Array, counts: Array | None
    ) -> tuple[PairSums, ...]:
        """Sum the columns that are tested, and those that the sizes are a combination of."""
        by_grouping = []
        for position, factor in self.factors.items():
            members = batch.whitened_members[position]
            codes, levels = members.codes, members.levels
            loadings = _loadings(members, factor)
            lengths = np.sqrt(np.square(loadings).sum(axis=0))  # h / (1 - h)
            loaded = Members(codes, levels, weighted(loadings, counts))
            by_grouping.append(
                PairSums(
                    dense=loaded.against(columns.dense),
                    dummies=columns.dummies and z_matrix(loaded).T.tocsr() @ columns.dummies.matrix,
                    self_pairs=columns.scaled(weighted(lengths, root(counts))).gram(),
                    targets=LevelSums.of(codes, weighted(targets, counts), levels),
                )
            )
        return tuple(by_grouping)


def z_matrix(members: Members) -> "scipy.sparse.csr_array":
    """Give one grouping's columns, as rows × effects."""
    starts = np.arange(0, members.values.size + 1, members.width)
    return scipy.sparse.csr_array(
        (members.values.T.ravel(), members.columns.T.ravel(), starts),
        shape=(len(members.codes), members.width * members.levels),
    )


def _loadings(members: Members, factor: Array) -> Array:
    """Give vectors whose inner product, for two rows of a level, is their ρ²."""
    whitened = np.einsum("ijr,ir->jr", factor.take(members.codes, axis=-1), members.values)
    one_minus_h = np.maximum(1 - np.square(whitened).sum(axis=0), LEAST_ONE_MINUS_H)
    # (a·b)² is the inner product of aa' and bb', whose entries off the diagonal come twice.
    first, second = np.triu_indices(len(whitened))
    copies = np.where(first == second, 1, np.sqrt(2))[:, None]
    return copies * whitened[first] * whitened[second] / one_minus_h


def over_pairs(sums: PairSums) -> Array:
    """Give the sum of ρ²·c·c' over pairs of different rows. The dense columns come last."""
    dense = sums.dense.total()
    dense = dense.reshape(len(dense), -1)
    products = np.zeros_like(sums.self_pairs)
    start = len(products) - len(dense)
    products[start:, start:] = dense @ dense.T
    if sums.dummies is not None:
        dummies = sums.dummies[:, :start]
        products[:start, :start] = (dummies.T @ dummies).toarray()
        products[:start, start:] = dummies.T @ dense.T
        products[start:, :start] = products[:start, start:].T
    return products - sums.self_pairs


def shared_products(
    sums: tuple[PairSums, ...], ones: int, combination: Array, squares: float
) -> Array | None:
    """Give what pairs add to the covariance of the columns' scores, over the sizes' variance.

    `ones` is the position of the constant among the columns. `combination` makes the centred sizes
    from the targets, and `squares` is their sum of squares. The sizes of skewed errors are more
    alike than ρ² says, so the data sets a multiple of it.
    """
    total = None
    for grouping_sums in sums:
        pairs = over_pairs(grouping_sums)
        targets = grouping_sums.targets.total()
        sizes_by_level = combination @ targets
        # The correlations of the sizes, summed over the pairs: as they are, and as ρ² has them.
        observed = (sizes_by_level @ sizes_by_level / max(squares, 1e-300) - 1) * targets[0].sum()
        expected = max(pairs[ones, ones], 1e-9)
        pairs *= np.clip(observed / expected, 1, SHARING)
        total = pairs if total is None else total + pairs
    return total


def partialled(shared: Array | None, auxiliary: Auxiliary, columns: Array) -> Array | None:
    """Give those products once some columns have been partialled out of the others."""
    if shared is None:
        return None
    partialling = np.eye(len(shared))
    partialling[columns] -= auxiliary.slopes(columns)
    return partialling.T @ shared @ partialling


def excess(shared: Array | None, auxiliary: Auxiliary, columns: Array) -> float:
    """Give the share by which a test of some columns is inflated, as Rao and Scott (1981) do."""
    if shared is None:
        return 0.0
    basis = auxiliary.basis(columns)
    trace = np.trace(basis.T @ shared[np.ix_(columns, columns)] @ basis)
    return max(float(trace) / max(basis.shape[1], 1), 0.0)
