"""Each cluster's directions of leverage: the eigenvectors of its block of the hat matrix.

With Q the whitened rows of a cluster and QQ' = U·diag(h)·U', the rows of U'Q are orthogonal, and
their squared lengths are the leverages h. A row by itself is a cluster with one such direction.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.estimators.estimate import SATURATED, Estimate
from probreg.numerics.arrays import FILLED, Array, root, weighted
from probreg.numerics.block import Block
from probreg.numerics.coordinates import WIDE
from probreg.numerics.groups.matrices import Matrix
from probreg.numerics.sums import add

STACKED_CELLS = 2**20  # of the clusters that are decomposed together
UNPACKED_CELLS = 2**22  # that may gather before long clusters are reduced to their factors
NO_LEVERAGE = 1e-14
LARGE_EXCESS = 1e3  # of h/(1 - h); a sum that adds and removes its square loses six digits

Keys = Callable[[Batch], Array]  # for each row, a number that is the same throughout its cluster


@dataclass(frozen=True, eq=False)
class Leverages:
    """Some clusters with equally many directions, which stand cluster by cluster."""

    directions: "Block | scipy.sparse.csr_array"
    basis: Array | None  # that whitens them, if they are sparse
    h: Array  # clusters × directions
    counts: Array | None = None  # how often each cluster occurs

    @cached_property
    def unsaturated(self) -> Array:
        return self.h <= SATURATED

    @cached_property
    def excess(self) -> Array:
        """The inflation less 1: h/(1 - h), or 0 where the leverage is 1."""
        return np.divide(self.h, 1 - self.h, out=np.zeros_like(self.h), where=self.unsaturated)

    @cached_property
    def is_nearly_saturated(self) -> Array:
        """Whether each cluster has a leverage that is nearly 1, but not quite."""
        return self.excess.max(axis=1) > LARGE_EXCESS

    @property
    def inflation(self) -> Array:
        """1/(1 - h), or 0 where the leverage is 1."""
        return self.unsaturated + self.excess

    def times(self, whitened: Array) -> Array:
        """Give the product of each direction with each column, as columns × directions."""
        lifted = whitened if self.basis is None else self.basis @ whitened
        if isinstance(self.directions, Block):
            return self.directions.times(lifted)
        return (self._matrix @ lifted).T

    @cached_property
    def _matrix(self) -> Matrix:
        assert not isinstance(self.directions, Block)
        return _dense_if_filled(self.directions)

    @cached_property
    def dense(self) -> Array:
        """The whitened directions, as clusters × directions × rank."""
        rows = self.directions
        if self.basis is not None:
            return self.times(np.eye(self.basis.shape[1])).T.reshape(*self.h.shape, -1)
        assert isinstance(rows, Block)
        return rows.dense.T.reshape(*self.h.shape, -1)

    def gram(self, weights: Array) -> Array:
        """Sum the directions' weighted outer products, before any `basis` is applied."""
        roots = np.sqrt(weighted(weights.T, self.counts).T).ravel()
        if isinstance(self.directions, Block):
            return self.directions.scaled(roots).gram()
        return gram_of_rows(_dense_if_filled(self.directions.multiply(roots[:, None])))

    def saturated_gram(self) -> Array:
        """Do that for the directions whose leverage is 1."""
        return self.gram(1.0 * ~self.unsaturated)

    def summed(self, weights: Array) -> Matrix:
        """Give each cluster's weighted sum of its directions, before any `basis` is applied."""
        if isinstance(self.directions, Block):
            return np.einsum("grk,gr->gk", self.dense, weights)
        return _block_diagonal(weights[:, None, :]) @ self.directions


def _dense_if_filled(matrix: "scipy.sparse.csr_array") -> Matrix:
    """Rotating a cluster that crosses many dummies fills in its zeros."""
    return matrix.toarray() if matrix.nnz > FILLED * matrix.shape[0] * matrix.shape[1] else matrix


def gram_of_rows(matrix: Matrix) -> Array:
    gram = matrix.T @ matrix
    return gram if isinstance(gram, np.ndarray) else gram.toarray()


def whitened_gram(gram: Array, basis: Array | None) -> Array:
    return gram if basis is None else basis.T @ gram @ basis


def blind_directions(decomposed: list[Leverages]) -> Array | None:
    """Sum the outer products of the directions whose leverage is 1, if there are any."""
    grams = [part.saturated_gram() for part in decomposed if not part.unsaturated.all()]
    return whitened_gram(sum(grams[1:], grams[0]), decomposed[0].basis) if grams else None


def stacked(parts: list[Matrix]) -> Matrix:
    return (
        np.vstack(parts) if isinstance(parts[0], np.ndarray) else scipy.sparse.vstack(parts, "csr")
    )


def stays_sparse(estimate: Estimate) -> bool:
    return estimate.whitener.is_deferred and estimate.coordinates.width > WIDE


def decompose(
    estimate: Estimate,
    rows: Rows,
    keys_of: Keys,
    chosen: Array | None = None,
    prior: "ClusterRows | None" = None,
) -> Iterator[tuple[Leverages, Array]]:
    """Yield the leverages of the chosen clusters, or of all, with the residuals along them."""
    is_sparse = stays_sparse(estimate)
    basis = estimate.coordinates.basis if is_sparse else None

    def summarise(batch: Batch) -> ClusterRows:
        keys = keys_of(batch)
        if chosen is not None:
            wanted = np.flatnonzero(np.isin(keys, chosen))
            if not len(wanted):
                return ClusterRows([], [])
            keys = keys[wanted]
            batch = Batch(batch.recipe, batch.chunk.take(wanted))
        residuals = estimate.residuals(batch)
        q = residuals.q if is_sparse else Block(residuals.whitened())
        with_residuals = q.resized(np.vstack([q.dense, residuals.working()]))
        return ClusterRows([keys], [with_residuals.scaled(root(batch.counts)).by_row()])

    total = rows.total(summarise, width=0 if is_sparse else estimate.rank)
    keys, matrix = add(total, prior).packed()
    for positions in _stacks(keys, matrix.shape[1]):
        yield _decomposed(matrix[positions.ravel()], positions.shape, basis)


def _decomposed(
    rows: Matrix, shape: tuple[int, ...], basis: Array | None
) -> tuple[Leverages, Array]:
    x = rows[:, :-1]
    q = (x if basis is None else x @ basis).reshape(*shape, -1)
    h, u = np.linalg.eigh(q @ q.mT)
    needed = max(int(np.count_nonzero(h.max(axis=0) > NO_LEVERAGE)), 1)
    h = h[:, -needed:].clip(0, 1)
    rotation = u.mT[:, -needed:]
    if basis is None:
        rotated = (rotation @ rows.reshape(*shape, -1)).reshape(h.size, -1)
        return Leverages(Block(rotated[:, :-1].T), None, h), rotated[:, -1].reshape(h.shape)
    sparse = _block_diagonal(rotation) @ rows
    return Leverages(sparse[:, :-1], basis, h), sparse[:, [-1]].toarray().reshape(h.shape)


@dataclass(frozen=True)
class ClusterRows:
    """The rows [q e] with their clusters. A long cluster may be kept as its triangular factor."""

    keys: list[Array]
    parts: list[Matrix]
    packed_cells: int = 0  # that were left by the last packing

    def __add__(self, other: "ClusterRows") -> "ClusterRows":
        packed_cells = max(self.packed_cells, other.packed_cells)
        both = ClusterRows(self.keys + other.keys, self.parts + other.parts, packed_cells)
        if sum(part.size for part in both.parts) < max(2 * packed_cells, UNPACKED_CELLS):
            return both
        keys, matrix = both.packed()
        return ClusterRows([keys], [matrix], matrix.size)

    def packed(self) -> tuple[Array, Matrix]:
        keys = np.concatenate(self.keys)
        rows = stacked(self.parts)
        return (
            _packed_dense(keys, rows)
            if isinstance(rows, np.ndarray)
            else _packed_sparse(keys, rows)
        )


def _packed_dense(keys: Array, rows: Array) -> tuple[Array, Array]:
    width = rows.shape[1]
    kept = np.ones(len(keys), bool)
    for positions in _stacks(keys, width, longer_than=width):
        rows[positions[:, :width]] = np.linalg.qr(rows[positions], mode="r")
        kept[positions[:, width:]] = False
    return keys[kept], rows[kept]


def _packed_sparse(keys: Array, rows: "scipy.sparse.csr_array") -> tuple[Array, Matrix]:
    """Factorise each long cluster in the few columns that it uses."""
    kept = np.ones(len(keys), bool)
    factor_keys = []
    factors = []
    usual_entries = rows.nnz // len(keys) + 1
    for stack in _stacks(keys, usual_entries, longer_than=4 * usual_entries):
        for positions in stack:
            cluster = rows[positions]
            used, local = np.unique(cluster.indices, return_inverse=True)
            if 0 < len(used) < len(positions):
                dense = scipy.sparse.csr_array((cluster.data, local, cluster.indptr)).toarray()
                r = scipy.sparse.csr_array(np.linalg.qr(dense, mode="r"))
                entries = (r.data, used[r.indices], r.indptr)
                factors.append(scipy.sparse.csr_array(entries, shape=(len(used), rows.shape[1])))
                factor_keys.append(keys[positions[: len(used)]])
                kept[positions] = False
    matrix = scipy.sparse.vstack([rows[kept], *factors], "csr")
    return np.concatenate([keys[kept], *factor_keys]), matrix


def _stacks(keys: Array, width: int, longer_than: int = 0) -> Iterator[Array]:
    """Yield the positions of the rows of clusters of one size, as clusters × rows."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    starts = np.flatnonzero(np.r_[True, ordered[1:] != ordered[:-1]])
    sizes = np.diff(starts, append=len(keys))
    for size in np.unique(sizes[sizes > longer_than]):
        chosen = starts[sizes == size]
        step = max(1, STACKED_CELLS // (size * width))
        for first in range(0, len(chosen), step):
            yield order[chosen[first : first + step, None] + np.arange(size)]


def _block_diagonal(blocks: Array) -> "scipy.sparse.csr_array":
    count = len(blocks)
    return scipy.sparse.bsr_array((blocks, np.arange(count), np.arange(count + 1))).tocsr()
