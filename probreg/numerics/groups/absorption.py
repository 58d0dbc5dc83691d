"""Absorbed groupings: the system Z'WZ·b = Z'W·columns, which is singular, and its rank."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.errors import ProbregError
from probreg.numerics.arrays import EPSILON, Array
from probreg.numerics.groups.elimination import Elimination
from probreg.numerics.groups.iterative import Operator, conjugate_gradients, sparse_solver
from probreg.numerics.groups.matrices import Matrix, dense, rows_times
from probreg.numerics.groups.sparse_inverse import SparseInverse, pivoted_inverse
from probreg.numerics.groups.sums import Crossproducts, Members

SOLVED_DIRECTLY = 300  # levels outside the largest grouping
INVERTED = 2_000  # such levels, up to which leverages are exact
TOLERANCE = 1e-11  # of the residual of the equations
PLAIN_STEPS = 60  # before a sparse factor is tried
MOST_STEPS = 20_000
MOST_PAIRS = 2e8  # of levels that share one of the first grouping's, for a sparse factor
MOST_PROBES = 512
NULL = 1e-5  # what a probe of unit size must keep, to show a redundancy


class _SchurInverse(NamedTuple):
    inverse: Array
    rank: int
    log_det: float = 0.0


class Rank(NamedTuple):
    """The number of effects that the data can tell apart."""

    effects: int
    is_exact: bool = True  # or else an upper bound, which errs towards fewer residual df


@dataclass(frozen=True, eq=False)
class Absorption(Elimination):
    """Groupings with a free intercept for each level."""

    products: Crossproducts

    @cached_property
    def pivots(self) -> Array:
        return 1 / self.products.diagonal[self.products.first]

    @property
    def is_direct(self) -> bool:
        """Whether it is solved without iterating."""
        return self.products.rest_width <= SOLVED_DIRECTLY

    @property
    def is_inverse_exact(self) -> bool:
        return self.products.rest_width <= INVERTED

    @cached_property
    def inverse(self) -> Matrix:
        """A generalised inverse of S or, if that is too large, the inverse of its diagonal."""
        if self.is_inverse_exact:
            return self._schur_inverse.inverse
        return scipy.sparse.diags_array(self._scales * self._is_free, format="csr")

    @cached_property
    def sparse_inverse(self) -> SparseInverse:
        """What stands for S⁻¹ in variances, if that is too large. It errs high, if at all."""
        products = self.products
        schur = _sparse(products.among_rest) - _sparse(products.coupling.T @ self.first_on_rest)
        coupling = _sparse(products.coupling)
        movers = coupling[np.diff(coupling.indptr) > len(products.rest)]
        squares = (movers * movers).sum(axis=0)
        links = np.square(movers.sum(axis=0)) / np.where(squares, squares, 1)  # Kish's count
        return SparseInverse.of(schur, self._weights, links, INVERTED)

    @cached_property
    def linked_inverse(self) -> Matrix:
        if self.is_inverse_exact:
            return self.inverse
        if self.sparse_inverse.whole is not None:
            return self.sparse_inverse.whole
        coupling = self.products.coupling
        return self.sparse_inverse.among(_sparse(coupling.T @ coupling))

    def variances(self, members: Sequence[Members]) -> Array:
        variances = super().variances(members)
        if self.is_inverse_exact:
            return variances
        products = self.products
        first = members[products.first].codes
        levels = np.column_stack([members[j].codes + at.start for j, at in products.rest.items()])
        weights = [products.coupling[first, codes] for codes in levels.T]
        # A pair of levels that no fitted row has is missing from the linked inverse.
        if len(unlinked := np.flatnonzero(np.min(weights, axis=0) == 0)):
            identity = scipy.sparse.eye_array(products.rest_width, format="csr")
            left = -_sparse(self.first_on_rest[first[unlinked]])
            left = sum((identity[codes] for codes in levels[unlinked].T), left)
            variances[unlinked] = self.pivots[0, 0, first[unlinked]]
            variances[unlinked] += self.sparse_inverse.forms(left)
        return variances

    @property
    def log_det(self) -> float:
        """log|Z'WZ|, without the redundant levels."""
        of_rest = self._schur_inverse.log_det if self.products.rest else 0
        return float(-np.log(self.pivots).sum()) + of_rest

    def solve(self, sums: Sequence[Array], tolerance: float = TOLERANCE) -> list[Array]:
        products = self.products
        first = sums[products.first] * self.pivots[0]
        if not products.rest:
            return [first]
        of_rest = products.joined(sums)
        reduced = of_rest - self._to_rest(first[:, 0].T)
        # What the first grouping leaves of a column that it explains is rounding error.
        squares = np.einsum("ctl,ctl->c", first, sums[products.first])
        squares += (np.square(of_rest) / self._weights[:, None]).sum(axis=0)
        rest = self._solve_rest(reduced, (64 * EPSILON) ** 2 * squares, self._scales, tolerance)
        return products.parted(first - self._from_rest(rest).T[:, None], rest)

    @cached_property
    def rank(self) -> Rank:
        first = self.pivots.size
        if len(self.products.rest) < 2:
            return Rank(first + (int(self._is_free.sum()) if self.products.rest else 0))
        if self.is_direct:
            return Rank(first + self._schur_inverse.rank)
        # Three groupings can be redundant in ways that no two are. Random probes count those.
        probes = 1
        while True:
            null = self._null_vectors(probes, self._is_free)
            redundant = int((np.linalg.svd(null, compute_uv=False) > NULL).sum())
            if redundant < probes or probes >= MOST_PROBES:
                return Rank(first + int(self._is_free.sum()) - redundant, redundant < probes)
            probes *= 8

    @cached_property
    def null_vector(self) -> list[Array]:
        """Effects, drawn at random, that fit nothing. A row that they move is not estimable."""
        rest = self._null_vectors(1, np.ones(self.products.rest_width, bool))
        return self.products.parted(-self._from_rest(rest).T[:, None], rest)

    def _null_vectors(self, count: int, is_used: Array) -> Array:
        probes = np.random.default_rng(0).standard_normal((len(is_used), count)) * is_used[:, None]
        floor = np.full(count, (64 * EPSILON) ** 2 * self._weights.sum())
        return probes - self._solve_rest(self._schur(probes), floor, self._scales * is_used)

    @cached_property
    def _weights(self) -> Array:
        return self.products.joined(self.products.diagonal)[:, 0]

    @cached_property
    def _is_free(self) -> Array:
        """Whether each of the rest's levels is left free.

        A set of levels that is connected through a larger grouping is redundant by one, so its
        heaviest is fixed at zero. For two groupings that is all the redundancy there is.
        """
        products = self.products
        is_free = np.ones(products.rest_width, bool)
        for position, (j, place) in enumerate(products.rest.items(), start=1):
            by_larger = [products.links(i, j)[1] for i in products.order[:position]]
            labels = max(by_larger, key=np.max)  # the labelling with the most sets
            heaviest_first = np.argsort(-self._weights[place])
            heaviest = np.unique(labels[heaviest_first], return_index=True)[1]
            is_free[place.start + heaviest_first[heaviest]] = False
        return is_free

    @property
    def _couplings(self) -> list[tuple[Matrix, slice]]:
        """B grouping by grouping, since some are dense and some sparse."""
        products = self.products
        return [(products.shared[products.first, j], span) for j, span in products.rest.items()]

    def _to_rest(self, first: Array) -> Array:
        first = np.ascontiguousarray(first)
        return np.vstack([table.T @ first for table, _ in self._couplings])

    def _from_rest(self, rest: Array) -> Array:
        total, *others = (table @ rest[span] for table, span in self._couplings)
        for other in others:
            total += other
        total *= self.pivots[0].T
        return total

    def _schur(self, rest: Array) -> Array:
        return self.products.among_rest @ rest - self._to_rest(self._from_rest(rest))

    @cached_property
    def _scales(self) -> Array:
        """The reciprocal of S's diagonal, or 0 for a level that the first grouping explains."""
        explained = [(table * table).T @ self.pivots[0, 0] for table, _ in self._couplings]
        diagonal = self._weights - np.concatenate(explained)
        is_left = diagonal > 256 * EPSILON * self._weights
        return np.divide(1, diagonal, out=np.zeros_like(diagonal), where=is_left)

    @cached_property
    def _schur_inverse(self) -> _SchurInverse:
        products = self.products
        schur = dense(products.among_rest) - dense(products.coupling.T @ self.first_on_rest)
        inverse = np.zeros_like(schur)
        free = np.flatnonzero(self._is_free)
        among_free = np.ix_(free, free)
        inverse[among_free], pivots = pivoted_inverse(schur[among_free], self._weights[free])
        return _SchurInverse(inverse, len(pivots), float(2 * np.log(pivots).sum()))

    def _solve_rest(
        self, sums: Array, floor: Array, scales: Array, tolerance: float = TOLERANCE
    ) -> Array:
        """Solve S·b = sums. Levels whose scale is zero stay at zero."""
        goal = np.maximum(tolerance**2 * (scales @ np.square(sums)), floor)
        solution = np.zeros_like(sums)
        if self.is_direct:
            inverse = self._schur_inverse.inverse
            solution = inverse @ sums
            return solution + inverse @ (sums - self._schur(solution))

        def by_diagonal(residual: Array) -> Array:
            return scales[:, None] * residual

        iterate = conjugate_gradients(self._schur, by_diagonal, sums, solution, goal, PLAIN_STEPS)
        if not iterate.is_converged:
            preconditioner = self._by_blocks() or by_diagonal
            iterate = conjugate_gradients(
                self._schur, preconditioner, sums, iterate.solution, goal, MOST_STEPS
            )
        if not iterate.is_converged:
            raise ProbregError(
                f"The absorbed effects did not converge in {MOST_STEPS:,} steps, as too few rows "
                "connect their groups. Absorb fewer groupings, or merge small levels."
            )
        return iterate.solution

    def _by_blocks(self) -> Operator | None:
        """Give a preconditioner that solves each grouping's own block of S, where that is cheap."""
        solvers = []
        for table, span in self._couplings:
            free = np.flatnonzero(self._is_free[span])
            if isinstance(table, np.ndarray) or _pairs(table) <= MOST_PAIRS:
                explained = scipy.sparse.csr_array(table.T @ rows_times(self.pivots, table))
                block = scipy.sparse.diags_array(self._weights[span], format="csr") - explained
                if len(free) and (solver := self._block_solver(block[free][:, free], span, free)):
                    solvers.append((span.start + free, solver))
        if not solvers:
            return None

        def solve(residual: Array) -> Array:
            solution = (self._scales * self._is_free)[:, None] * residual
            for places, solver in solvers:
                solution[places] = solver(residual[places])
            return solution

        return solve

    def _block_solver(
        self, block: "scipy.sparse.csr_array", span: slice, free: Array
    ) -> Operator | None:
        # Levels may be fixed at zero for a link to another of the rest, which leaves this singular.
        ridge = scipy.sparse.diags_array(1e-13 * self._weights[span][free], format="csr")
        return sparse_solver(block + ridge)


def _sparse(matrix: Matrix) -> "scipy.sparse.csr_array":
    return scipy.sparse.csr_array(matrix)


def _pairs(table: "scipy.sparse.csr_array") -> float:
    return float(np.square(np.diff(table.indptr), dtype=float).sum())
