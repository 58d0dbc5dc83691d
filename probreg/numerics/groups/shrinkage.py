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
    sandwiched,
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

    def turned(self, local: Array, blocks: Sequence[slice]) -> "Root":
        """Write axes·local as new axes and sds."""
        turn = np.zeros_like(local)
        sds = np.empty(len(local))
        for block in blocks:
            turn[block, block], sds[block], _ = np.linalg.svd(local[block, block])
        return Root(self.axes @ turn, np.maximum(sds, LEAST_SD))

    def with_exact_zeros(self, nobs: int) -> "Root":
        """Set to zero each sd that is far too small for so many rows to show."""
        return Root(self.axes, np.where(self.sds < 1e-4 / np.sqrt(nobs), LEAST_SD, self.sds))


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
        scaled = [
            all_times(root.matrix.T, by_level)
            for root, by_level in zip(self.roots, sums, strict=True)
        ]
        first = each_times(self._first.matrix, scaled[products.first])
        if not products.rest:
            return [first]
        reduced = products.joined(scaled) - self._to_rest(first)
        rest = self._rest.times(reduced)
        return products.parted(first - self._from_rest(rest), rest)

    def information(self) -> list[Array]:
        """Give Λ'Z'V⁻¹ZΛ for each level, with V the rows' covariance over σ²."""
        products = self.products
        first = np.einsum("ijl,jkl->ikl", self._first_block, self._first.matrix)
        if products.rest:
            through = products.repeated_coupling.through(self.inverse)
            first -= sandwiched(self._first.matrix, transformed(through, self._first_root))
            of_border = self._from_rest(self._rest.border)
            first -= np.einsum("cil,cjl->ijl", of_border, of_border)
        by_grouping = {products.first: first}
        for j, span in products.rest.items():
            terms = len(products.diagonal[j])
            schur = self._schur[span]
            blocks = level_dots(schur, self._rest.matrix[span], terms)
            blocks += level_dots(schur @ self._rest.border, self._rest.border[span], terms)
            by_grouping[j] = blocks
        return [by_grouping[j] for j in range(len(by_grouping))]

    def draw(self, random: np.random.Generator, count: int) -> list[Array]:
        """Draw effects with the system's inverse as covariance, as draws × terms × levels."""
        products = self.products
        factors = np.linalg.cholesky(self._first.matrix.transpose(2, 0, 1)).transpose(1, 2, 0)
        spherical = [each_times(factors, random.standard_normal((count, *factors.shape[1:])))]
        if products.rest:
            rest = self._rest.correlated(random.standard_normal((products.rest_width, count)))
            first = spherical[0] - self._from_rest(rest)
            spherical = products.parted(first, rest)
        return [all_times(root.matrix, u) for root, u in zip(self.roots, spherical, strict=True)]

    @property
    def _first_root(self) -> Array:
        return self.roots[self.products.first].matrix

    @cached_property
    def _first_block(self) -> Array:
        return transformed(self.products.diagonal[self.products.first], self._first_root)

    @cached_property
    def _first(self) -> _Inverse:
        return _Inverse(*inverted(self._first_block + np.eye(len(self._first_root))[..., None]))

    @cached_property
    def _rest_root(self) -> Matrix:
        levels = {j: self.products.diagonal[j].shape[-1] for j in self.products.rest}
        if self.products.rest_width <= ALWAYS_DENSE:
            blocks = [np.kron(self.roots[j].matrix, np.eye(count)) for j, count in levels.items()]
            return scipy.linalg.block_diag(*blocks)
        blocks = [_repeated(self.roots[j].matrix, count) for j, count in levels.items()]
        return scipy.sparse.block_diag(list(map(block_diagonal, blocks)), format="csr")

    def _to_rest(self, first: Array) -> Array:
        """Give the rest's spherical sums of what the first grouping's u fit."""
        effects = all_times(self._first_root, first).reshape(len(first), -1)
        return self._rest_root.T @ (self.products.coupling.T @ effects.T)

    def _from_rest(self, rest: Array) -> Array:
        """Give the first grouping's u that fit what the rest's do."""
        sums = self.products.coupling @ (self._rest_root @ rest)
        sums = sums.T.reshape(rest.shape[1], *self._first_block.shape[1:])
        return each_times(self._first.matrix, all_times(self._first_root.T, sums))

    @cached_property
    def _schur(self) -> Matrix:
        """S in spherical effects, less the identity."""
        products = self.products
        explained = products.repeated_coupling.weighted(self.pivots)
        root = self._rest_root.T
        if products.fill.is_dense:
            return root @ (root @ (dense(products.among_rest) - dense(explained))).T
        return scipy.sparse.csr_array(root @ (products.among_rest - explained) @ root.T)

    @cached_property
    def _rest(self) -> BorderedInverse:
        return BorderedInverse.of_identity_plus(self._schur, self.products.fill.border)


def _repeated(matrix: Array, levels: int) -> Array:
    return np.broadcast_to(matrix[..., None], (*matrix.shape, levels))
