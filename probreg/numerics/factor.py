"""Three ways to the triangular factor R of a weighted matrix A, with R'R = A'A."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from scipy.linalg import lapack, solve_triangular

from probreg.numerics.arrays import EPSILON, Array, column_squares, inner, root
from probreg.numerics.block import Block
from probreg.numerics.sums import Sum

Form = Literal["compact", "dense", "raw"]
INFLATED = 30.0  # a column this many times longer than its residual is worth reducing


class Scan(Protocol):
    """A pass over the data, which sums a function of each block and its weights.

    Blocks are shifted towards zero mean. A "dense" block has no dummies, and a "raw" one is
    not shifted either.
    """

    def __call__(self, function: Callable[[Block, Array | None], Sum], form: Form) -> Sum: ...


@dataclass(frozen=True)
class Triangle:
    """A Householder factor. Two add up to the factor of their rows together."""

    r: Array

    @classmethod
    def of(cls, rows: Array) -> "Triangle":
        """Factorise rows × columns. With fewer rows than columns, R is as short as they are."""
        size = min(rows.shape)
        # The recursive, blocked form is several times faster on tall blocks than dgeqrf.
        packed, _, _ = lapack.dgeqrt(min(size, 32), rows)
        return cls(np.triu(packed[:size]))

    @classmethod
    def quickly(cls, rows: Array) -> "Triangle":
        """Factorise through the Gram matrix, if that proves well conditioned."""
        r = well_conditioned_factor(inner(rows.T, rows.T))
        return cls.of(rows) if r is None else cls(r)

    @property
    def square(self) -> Array:
        """R, with rows of zeros under it if it is short."""
        return np.pad(self.r, ((0, self.r.shape[1] - len(self.r)), (0, 0)))

    def __add__(self, other: "Triangle") -> "Triangle":
        return Triangle.of(np.vstack([self.r, other.r]))


def gram_of(block: Block, weights: Array | None) -> Array:
    return block.scaled(root(weights)).gram()


def triangle_of(block: Block, weights: Array | None) -> Triangle:
    return Triangle.of(block.scaled(root(weights)).dense.T)


def householder(scan: Scan) -> Array:
    """Factorise by orthogonal reflections: right for any design, at about four times the cost."""
    return scan(triangle_of, "dense").square


def cholesky(gram: Array) -> Array | None:
    """Factorise a Gram matrix, unless it is singular to working precision."""
    r, failed = lapack.dpotrf(gram, clean=True)
    return None if failed or not np.isfinite(r[-1, -1]) else r


def well_conditioned_factor(gram: Array) -> Array | None:
    """Factorise a Gram matrix, unless that would lose more than about five digits."""
    if (r := cholesky(gram)) is None:
        return None
    squared_inflations = column_squares(inverse(r).T) * gram.diagonal()
    return r if squared_inflations.max() < (10 * INFLATED) ** 2 else None


def inverse(r: Array) -> Array:
    return lapack.dtrtri(r)[0]


def stacked_cholesky(grams: Array) -> Array:
    """Factorise many small Gram matrices at once. One that is singular gets NaN or infinity."""
    r = np.zeros_like(grams)
    for j in range(grams.shape[-1]):
        rest = grams[:, j, j:] - np.einsum("gi,gij->gj", r[:, :j, j], r[:, :j, j:])
        r[:, j, j:] = rest / np.sqrt(rest[:, :1])
    return r


def stacked_inverse(r: Array) -> Array:
    """Invert many small triangles at once, a column at a time."""
    basis = np.zeros_like(r)
    for j in range(r.shape[-1]):
        basis[:, j, j] = 1 / r[:, j, j]
        basis[:, :j, j] = -np.einsum("gik,gk->gi", basis[:, :j, :j], r[:, :j, j]) / r[:, j, [j]]
    return basis


def cholesky_twice(scan: Scan, gram: Array) -> Array | None:
    """Factorise as accurately as Householder does, and leave the dummies sparse.

    A Gram matrix loses digits only in columns that earlier ones nearly explain. A rough factor
    gives the residuals of those columns, and a second pass takes their Gram matrix instead.
    This is shifted CholeskyQR2 (Fukaya et al. 2020), confined to the columns that need it.
    """
    size = len(gram)
    is_zero = gram.diagonal() == 0  # as an empty cell's dummy is; it gets a pivot meanwhile
    gram = gram + np.diag(is_zero)
    lengths = np.sqrt(gram.diagonal())
    rough = cholesky(gram + np.diag(16 * size * EPSILON * lengths**2))
    if rough is None:
        return None
    basis = inverse(rough)
    weak = np.flatnonzero(column_squares(basis * lengths[:, None]) > INFLATED**2)
    weak = np.union1d(weak, [size - 1])
    reduction = basis[:, weak] * rough[weak, weak]

    def crossed(block: Block, weights: Array | None) -> tuple[Array, Array]:
        block = block.scaled(root(weights))
        residuals = block.times(reduction)
        return block.against(residuals), inner(residuals, residuals)

    cross, among_weak = scan(crossed, "compact")
    cross[weak] = among_weak
    gram[:, weak] = cross
    gram[weak] = cross.T
    # An aliased column leaves only rounding error, which must still give a positive pivot.
    gram[weak, weak] += (EPSILON * lengths[weak]) ** 2 + 16 * EPSILON * among_weak.diagonal()
    if (r := cholesky(gram)) is None:
        return None
    # The change of columns is the identity but for the weak ones, so only they need undoing.
    weak_change = reduction[weak]
    reduction[weak] = 0
    r[:, weak] = solve_triangular(weak_change, (r[:, weak] - r @ reduction).T, trans="T").T
    r[:, is_zero] = 0
    return r
