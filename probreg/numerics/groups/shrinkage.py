"""Random groupings: the system in spherical effects u, with b = Λu and G = ΛΛ'.

Its matrix Λ'Z'WZΛ + I stays well conditioned as a variance goes to zero (Bates et al. 2015). Each
column of Λ is an axis of G times its sd, so a tiny sd only scales a row and a column, and no
step below cancels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.numerics.arrays import Array
from probreg.numerics.groups.bordered import BorderedInverse
from probreg.numerics.groups.elimination import Elimination
from probreg.numerics.groups.matrices import (
    ALWAYS_DENSE,
    Matrix,
    all_times,
    block_diagonal,
    dense,
    each_times,
    inverted,
    level_dots,
    rows_times,
    summed_forms,
    transformed,
)
from probreg.numerics.groups.sums import Crossproducts

LEAST_SD = 1e-10  # over σ; it stands for zero, and keeps Λ invertible


class Root(NamedTuple):
    """One grouping's Λ = axes·diag(sds)."""

    axes: Array
    sds: Array

    @property
    def matrix(self) -> Array:
        return self.axes * self.sds

    @property
    def inverse(self) -> Array:
        return np.linalg.inv(self.axes) / self.sds[:, None]

    @property
    def is_live(self) -> Array:
        """Whether the effects vary along each axis."""
        return self.sds > LEAST_SD

    @property
    def covariance(self) -> Array:
        """G."""
        live = self.matrix * self.is_live
        return live @ live.T


class Information(NamedTuple):
    """What the rows say of one grouping's spherical effects."""

    total: Array  # the sum of the levels' blocks
    blocks: Array  # by level; the first grouping's are as if it were the only one


class _Inverse(NamedTuple):
    matrix: Array
    log_det: float


@dataclass(frozen=True, eq=False)
class Shrinkage(Elimination):
    """Groupings whose effects are normal. It raises `LinAlgError` if float64 cannot hold that."""

    products: Crossproducts
    roots: Sequence[Root]

    @property
    def log_det(self) -> float:
        """log|I + WZGZ'|."""
        return self._first.log_det + (self._rest.log_det if self.products.rest else 0)

    @cached_property
    def pivots(self) -> Array:
        return transformed(self._first.matrix, self._first_root.T)

    @cached_property
    def inverse(self) -> Matrix:
        return self._rest_root @ (self._rest_root @ self._rest.matrix).T

    @cached_property
    def border(self) -> Array:
        return self._rest_root @ self._rest.border

    def solve(self, sums: Sequence[Array]) -> list[Array]:
        spherical = self.spherical(sums)
        return [all_times(root.matrix, u) for root, u in zip(self.roots, spherical, strict=True)]

    def spherical(self, sums: Sequence[Array]) -> list[Array]:
        """Give u, as `solve` gives b."""
        products = self.products
        scaled = [all_times(root.matrix.T, own) for root, own in zip(self.roots, sums, strict=True)]
        own = scaled[products.first]
        first = each_times(self._first.matrix, own)
        if not products.rest:
            return [first]
        reduced = products.joined(scaled) - self._pulls.T @ own.reshape(len(own), -1).T
        rest = self._rest.times(reduced)
        return products.parted(first - (self._pulls @ rest).T.reshape(first.shape), rest)

    def information(self) -> list[Information]:
        """Give Λ'Z'V⁻¹ZΛ for each grouping, with V the rows' covariance over σ²."""
        products = self.products
        first = np.einsum("ijl,jkl->ikl", self._first_block, self._first.matrix)
        total = first.sum(axis=-1)
        if products.rest:
            total -= summed_forms(self._pulls, self._rest.matrix, len(first))
            pulled = (self._pulls @ self._rest.border).reshape(len(first), -1)
            total -= pulled @ pulled.T
        found = {products.first: Information(total, first)}
        for j, own in products.rest.items():
            terms = len(products.own[j])
            schur = self._schur[own]
            blocks = level_dots(schur, self._rest.matrix[own], terms)
            blocks += level_dots(schur @ self._rest.border, self._rest.border[own], terms)
            found[j] = Information(blocks.sum(axis=-1), blocks)
        return [found[j] for j in range(len(found))]

    def draw(self, random: np.random.Generator, count: int) -> list[Array]:
        """Draw effects with the system's inverse as covariance, as draws × terms × levels."""
        products = self.products
        factors = np.linalg.cholesky(self._first.matrix.transpose(2, 0, 1)).transpose(1, 2, 0)
        spherical = [each_times(factors, random.standard_normal((count, *factors.shape[1:])))]
        if products.rest:
            rest = self._rest.correlated(random.standard_normal((products.rest_width, count)))
            first = spherical[0] - (self._pulls @ rest).T.reshape(spherical[0].shape)
            spherical = products.parted(first, rest)
        return [all_times(root.matrix, u) for root, u in zip(self.roots, spherical, strict=True)]

    @property
    def _first_root(self) -> Array:
        return self.roots[self.products.first].matrix

    @cached_property
    def _first_block(self) -> Array:
        return transformed(self.products.own[self.products.first], self._first_root)

    @cached_property
    def _first(self) -> _Inverse:
        return _Inverse(*inverted(self._first_block + np.eye(len(self._first_root))[..., None]))

    @cached_property
    def _rest_root(self) -> Matrix:
        levels = {j: self.products.own[j].shape[-1] for j in self.products.rest}
        if self.products.rest_width <= ALWAYS_DENSE:
            blocks = [np.kron(self.roots[j].matrix, np.eye(count)) for j, count in levels.items()]
            return scipy.linalg.block_diag(*blocks)
        blocks = [_repeated(self.roots[j].matrix, count) for j, count in levels.items()]
        return scipy.sparse.block_diag(list(map(block_diagonal, blocks)), format="csr")

    @cached_property
    def _coupling(self) -> Matrix:
        stack = _repeated(self._first_root.T, self._first_block.shape[-1])
        coupling = self.products.coupling
        root = self._rest_root
        if not isinstance(coupling, np.ndarray):
            root = scipy.sparse.csr_array(root)
        return rows_times(stack, coupling) @ root

    @cached_property
    def _pulls(self) -> Matrix:
        return rows_times(self._first.matrix, self._coupling)

    @cached_property
    def _schur(self) -> Matrix:
        """S in spherical effects, less the identity."""
        own = self._rest_root.T @ self.products.among_rest @ self._rest_root
        explained = self._coupling.T @ self._pulls
        if self.products.fill.is_dense:
            return dense(own) - dense(explained)
        return scipy.sparse.csr_array(own - explained)

    @cached_property
    def _rest(self) -> BorderedInverse:
        return BorderedInverse.of_identity_plus(self._schur, self.products.fill.border)


def _repeated(matrix: Array, levels: int) -> Array:
    return np.broadcast_to(matrix[..., None], (*matrix.shape, levels))
