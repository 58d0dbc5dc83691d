"""Least squares by the cheapest route that an error estimate shows to be accurate.

1. One pass gives the Gram matrix of the shifted columns. It is enough for most designs.
2. If not, a second pass gives a backward-stable factor, and aliased columns are dropped.
3. If even that falls short, or the problem is so small that it costs nothing, refine.
"""

from dataclasses import dataclass, replace

import numpy as np

from probreg.errors import ProbregError
from probreg.numerics.arrays import EPSILON, Array, column_squares
from probreg.numerics.coordinates import Coordinates
from probreg.numerics.extended import product
from probreg.numerics.factor import (
    Scan,
    Triangle,
    cholesky,
    cholesky_twice,
    gram_of,
    householder,
    inverse,
)
from probreg.numerics.rank import drop_aliased
from probreg.numerics.refine import refine
from probreg.spelling import option

TOLERANCE = 3e-11  # on the estimated relative error of a coefficient, its standard error and σ
SMALL = 20_000  # cells; always refined
COSTLY = 1e11  # rows × columns²; a sparse design this large is never made dense
GRAM_LIMIT = 1e5  # on the inflation of a column; a Gram matrix holds its square
MAGNITUDE = 1e140  # past this, or its reciprocal, variances leave the range of float64


@dataclass(frozen=True)
class Problem:
    """Blocks whose columns are k of a design, m responses, and ones if `constant` is zero."""

    scan: Scan
    names: list[str]  # of the design's columns and the responses
    shift: Array  # of all the columns
    constant: Array  # k: the combination of design columns that is 1 by construction
    precision: Array  # k: the relative precision in which each design column was stored
    sparse: bool
    expendable: Array  # the design columns to drop first, if some are aliased
    floor: Array  # for each column, the length of the rounding error that it has already


class NothingLeft(ProbregError):
    """Every column of the design is zero."""


@dataclass(frozen=True, eq=False)
class Solution:
    """Least squares of m responses on k columns."""

    method: str
    coordinates: Coordinates
    coef: Array  # k × m, for the shifted columns and responses; zero where aliased
    params: Array  # k × m, for the user's columns and responses
    products: Array  # m × m: weighted sums of products of the residuals
    means: Array  # m weighted means of the shifted responses


@dataclass
class _Attempt:
    method: str
    kept: Array
    columns: Array  # the factor of all columns, before any were dropped
    r: Array
    basis: Array
    coef: Array
    products: Array
    low: Array | float = 0.0  # what float64 cannot hold of the coefficients

    @classmethod
    def of(cls, method: str, columns: Array, reduced: Array, kept: Array) -> "_Attempt":
        rank = len(kept)
        r = reduced[:rank, :rank]
        rest = reduced[rank:, rank:]
        basis = inverse(r)
        if method == "svd":
            lengths = np.sqrt(column_squares(r))
            u, values, vt = np.linalg.svd(r / lengths)
            coef = (vt.T / values) @ (u.T @ reduced[:rank, rank:]) / lengths[:, None]
        else:
            coef = basis @ reduced[:rank, rank:]
        return cls(method, kept, columns, r, basis, coef, rest.T @ rest)

    @property
    def inflation(self) -> float:
        """The greatest ratio of a column's length to that of its residual on the others."""
        return float(np.sqrt((column_squares(self.basis.T) * column_squares(self.r)).max()))


def solve(problem: Problem, solver: str, gram: Array | None, rows: int) -> Solution:
    """Solve, given the Gram matrix of the blocks unless the solver is "qr" or "svd"."""
    k = len(problem.constant)
    small = rows * k <= SMALL
    stays_sparse = problem.sparse and rows * k * k > COSTLY
    attempt = None
    if gram is not None and (r := cholesky(gram)) is not None:
        attempt = _Attempt.of("normal", r, r, np.arange(k))
        if not _gram_is_safe(problem, attempt):
            attempt = None
    if attempt and (small or _is_accurate(problem, attempt, rows)):
        return _finish(problem, _refined(problem, attempt) if small else attempt)
    if solver == "normal" and not attempt:
        attempt = _stable_attempt(problem, "qr", householder(problem.scan))
        if len(attempt.kept) < k or attempt.inflation > GRAM_LIMIT:
            raise ProbregError(
                "The normal equations would lose accuracy on this design, whose columns are "
                f"nearly or wholly collinear. Use {option('solver', 'auto')}."
            )
    elif gram is not None and (attempt or (problem.sparse and not small)):
        r = cholesky_twice(problem.scan, gram)
        attempt = None if r is None else _stable_attempt(problem, "normal, twice", r)
    if not attempt:
        method = "svd" if solver == "svd" else "qr"
        attempt = _stable_attempt(problem, method, householder(problem.scan))
    if small or not (stays_sparse or _is_accurate(problem, attempt, rows)):
        attempt = _refined(problem, attempt)
    return _finish(problem, attempt)


def first_gram(problem: Problem, solver: str) -> Array | None:
    """Make the first pass, if the solver starts from a Gram matrix."""
    return problem.scan(gram_of, "compact") if solver in ("auto", "normal") else None


def _ones(problem: Problem, columns: Array) -> Array:
    """Give the column of ones, in the coordinates of a factor."""
    k = len(problem.constant)
    return columns[:, :k] @ problem.constant if problem.constant.any() else columns[:, -1]


def _lengths(problem: Problem, columns: Array) -> tuple[Array, Array]:
    """Give the weighted length of each column: shifted, and as it was stored."""
    raw = columns + _ones(problem, columns)[:, None] * problem.shift
    return np.sqrt(column_squares(columns)), np.sqrt(column_squares(raw))


def _gram_is_safe(problem: Problem, attempt: _Attempt) -> bool:
    k = len(problem.constant)
    lengths, raw = _lengths(problem, attempt.columns)
    if not 1 / MAGNITUDE < lengths.min() <= raw.max() < MAGNITUDE:
        return False
    inflation = attempt.inflation
    rounding = ((problem.precision * raw[:k] + problem.floor[:k]) / lengths[:k]).max()
    return inflation < GRAM_LIMIT and inflation * rounding * k < 0.1


def _stable_attempt(problem: Problem, method: str, columns: Array) -> _Attempt:
    k = len(problem.constant)
    for name, size in zip(problem.names, np.abs(columns).max(axis=0), strict=False):
        if size and not 1 / MAGNITUDE < size < MAGNITUDE:
            raise ProbregError(
                f"The values of {name!r} are too {'small' if size < 1 else 'large'} for their "
                "variance to fit in float64. Put them in other units."
            )
    lengths, raw = _lengths(problem, columns)
    reduced, kept = drop_aliased(
        columns, lengths[:k], raw[:k], problem.precision, problem.floor[:k]
    )
    if len(kept) < k and len(problem.expendable):
        order = np.r_[np.delete(np.arange(k), problem.expendable), problem.expendable]
        reordered = Triangle.of(columns[:, order]).square
        _, chosen = drop_aliased(
            reordered, lengths[order], raw[order], problem.precision[order], problem.floor[order]
        )
        kept = np.sort(order[chosen])
        reduced = Triangle.of(columns[:, np.r_[kept, k : len(columns)]]).r
    if not len(kept):
        raise NothingLeft("Every column of the design is zero. Add an intercept or a predictor.")
    return _Attempt.of(method, columns, reduced, kept)


def _is_accurate(problem: Problem, attempt: _Attempt, rows: int) -> bool:
    """Estimate errors to first order (Higham 2002, section 20.1), on columns of unit length."""
    kept = attempt.kept
    m = len(problem.names) - len(problem.constant)
    lengths = np.sqrt(column_squares(attempt.columns))
    responses = lengths[len(problem.constant) :][:m]
    scale = lengths[kept]
    coef = attempt.coef[:, :m]
    residual_lengths = np.sqrt(attempt.products.diagonal()[:m])
    size = responses + np.sqrt(column_squares(coef * scale[:, None]))
    constant = problem.constant[kept, None]
    shift = problem.shift[kept]
    loadings = attempt.basis - constant * (shift @ attempt.basis)
    params = coef - constant * (shift @ coef - problem.shift[len(problem.constant) :][:m])
    # How far an error of unit length moves each coefficient, through R⁻¹ and through (R'R)⁻¹
    of_inverse = np.sqrt(column_squares(loadings.T))[:, None]
    of_gram_inverse = np.sqrt(column_squares((attempt.basis * scale[:, None]) @ loadings.T))[
        :, None
    ]
    standard_errors = of_inverse * residual_lengths / np.sqrt(rows)
    # A coefficient lost in its own standard error is held to a share of that instead.
    if attempt.method == "normal":
        power = 2
        errors = of_gram_inverse * size
        floor = standard_errors
    else:
        power = 1
        errors = of_inverse * size + of_gram_inverse * residual_lengths
        # Refinement would write out the dummies, so they are held to the same as above.
        floor = standard_errors if problem.sparse else standard_errors / 100
    allowed = TOLERANCE / EPSILON
    holds_coefficients = (errors <= allowed * np.maximum(np.abs(params), floor)).all()
    holds_sigma = (size**power <= allowed * residual_lengths**power).all()
    holds_standard_errors = (of_gram_inverse / of_inverse).max() ** power <= allowed
    return bool(holds_coefficients and holds_sigma and holds_standard_errors)


def _refined(problem: Problem, old: _Attempt) -> _Attempt:
    new = refine(problem.scan, problem.shift, old.kept, old.r, old.basis, old.coef)
    return replace(old, method=f"{old.method}, refined", **new._asdict())


def _intercepts(problem: Problem, attempt: _Attempt) -> Array:
    """Undo the shift for the constant's columns. That cancels, so it needs the extra bits."""
    kept = attempt.kept
    constants = np.flatnonzero(problem.constant)
    undo = np.equal.outer(constants, kept) - problem.shift[kept]
    stacked = np.vstack([attempt.coef, problem.shift[len(problem.constant) :]])
    high, low = product(np.column_stack([undo, np.ones(len(constants))]), stacked)
    return high + (low + undo @ np.broadcast_to(attempt.low, attempt.coef.shape))


def _finish(problem: Problem, attempt: _Attempt) -> Solution:
    k = len(problem.constant)
    kept = attempt.kept
    shift = problem.shift
    m = len(problem.names) - k
    rank = len(kept)
    coef = attempt.coef + attempt.low
    lengths, raw = _lengths(problem, attempt.columns)
    rounding = EPSILON * (raw + 16 * lengths) + problem.floor
    is_exact_fit = (
        attempt.products.diagonal() <= (rounding[k:] + rounding[kept] @ np.abs(coef)) ** 2
    )
    products = attempt.products * np.outer(~is_exact_fit, ~is_exact_fit)

    r = np.empty((rank, k))
    basis = np.zeros((k, rank))
    basis[kept] = attempt.basis
    if rank < k:
        aliased = np.delete(np.arange(k), kept)
        products_of_aliased = (attempt.columns.T @ attempt.columns[:, aliased])[kept]
        r[:, aliased] = attempt.basis.T @ products_of_aliased
    r[:, kept] = attempt.r
    shifted = np.zeros((k, m))
    shifted[kept] = coef[:, :m]
    params = shifted.copy()
    if built_in := problem.constant.any():
        params[problem.constant != 0] = _intercepts(problem, attempt)
    ones = _ones(problem, attempt.columns)
    weight = float(ones @ ones)
    means = ones @ attempt.columns[:, : k + m] / weight
    coordinates = Coordinates(
        kept=kept,
        r=r,
        basis=basis,
        shift=shift[:k],
        constant=problem.constant,
        ones=r @ problem.constant if built_in else attempt.r @ coef[:, -1],
        has_constant=bool(built_in or attempt.products[-1, -1] <= 1e-24 * weight),
        weight=weight,
        means=means[:k],
    )
    return Solution(attempt.method, coordinates, shifted, params, products[:m, :m], means[k:])
