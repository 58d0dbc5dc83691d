"""Least squares by the cheapest route that an error estimate shows to be accurate.

1. One pass gives the Gram matrix of the shifted columns. It is enough for most designs.
2. If not, a second pass gives a backward-stable factor, and aliased columns are dropped.
3. If even that falls short, or the problem is so small that it costs nothing, refine.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from probreg.errors import ProbregError
from probreg.numerics.arrays import EPSILON, Array, column_squares, row_squares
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
    stacked_cholesky,
    stacked_inverse,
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


class Stack(NamedTuple):
    """Least squares in many problems. Where one is not solved, its figures mean nothing."""

    is_solved: Array
    params: Array  # problems × k
    unit_variances: Array  # problems × k: the diagonal of (X'WX)⁻¹
    ssr: Array


@dataclass
class _Attempt:
    """One solution or, along a first axis, a stack of them. The same rules judge both."""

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
    def squares(self) -> Array:
        """Each response's sum of squared residuals."""
        return self.products.diagonal(axis1=-2, axis2=-1)

    @property
    def inflation(self) -> Array:
        """The greatest ratio of a column's length to that of its residual on the others."""
        return np.sqrt((row_squares(self.basis) * column_squares(self.r)).max(axis=-1))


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


def solve_stack(problem: Problem, grams: Array, rows: Array) -> Stack:
    """Take the first route for many problems of one response, which differ in `shift` and rows."""
    k = len(problem.constant)
    columns = stacked_cholesky(grams)
    r = columns[:, :k, :k]
    basis = stacked_inverse(r)
    rest = columns[:, k:, k:]
    coef = basis @ columns[:, :k, k:]
    attempt = _Attempt("normal", np.arange(k), columns, r, basis, coef, rest.swapaxes(1, 2) @ rest)
    is_solved = _gram_is_safe(problem, attempt) & _is_accurate(problem, attempt, rows)
    is_solved &= ~_is_exact_fit(problem, attempt, coef)[:, 0]
    params, loadings = _unshifted(problem, attempt)
    return Stack(is_solved, params[..., 0], row_squares(loadings), attempt.products[:, 0, 0])


def _ones(problem: Problem, columns: Array) -> Array:
    """Give the column of ones, in the coordinates of a factor."""
    k = len(problem.constant)
    return columns[..., :k] @ problem.constant if problem.constant.any() else columns[..., -1]


def _lengths(problem: Problem, columns: Array) -> tuple[Array, Array]:
    """Give the weighted length of each column: shifted, and as it was stored."""
    raw = columns + _ones(problem, columns)[..., None] * problem.shift[..., None, :]
    return np.sqrt(column_squares(columns)), np.sqrt(column_squares(raw))


def _gram_is_safe(problem: Problem, attempt: _Attempt) -> Array:
    k = len(problem.constant)
    lengths, raw = _lengths(problem, attempt.columns)
    is_in_range = (lengths.min(axis=-1) > 1 / MAGNITUDE) & (raw.max(axis=-1) < MAGNITUDE)
    if not is_in_range.any():
        return is_in_range
    inflation = attempt.inflation
    rounding = (problem.precision * raw[..., :k] + problem.floor[:k]) / lengths[..., :k]
    return is_in_range & (inflation < GRAM_LIMIT) & (inflation * rounding.max(axis=-1) * k < 0.1)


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


def _unshifted(problem: Problem, attempt: _Attempt) -> tuple[Array, Array]:
    """Give the coefficients and R⁻¹ for the user's columns, in plain arithmetic."""
    responses = slice(len(problem.constant), len(problem.names))
    coef = attempt.coef[..., : responses.stop - responses.start]
    constant = problem.constant[attempt.kept, None]
    shift = problem.shift[..., None, attempt.kept]
    params = coef - constant * (shift @ coef - problem.shift[..., None, responses])
    return params, attempt.basis - constant * (shift @ attempt.basis)


def _is_accurate(problem: Problem, attempt: _Attempt, rows: Array | int) -> Array:
    """Estimate errors to first order (Higham 2002, section 20.1), on columns of unit length."""
    k = len(problem.constant)
    m = len(problem.names) - k
    lengths = np.sqrt(column_squares(attempt.columns))
    scale = lengths[..., attempt.kept, None]
    residual_lengths = np.sqrt(attempt.squares[..., None, :m])
    fitted_lengths = np.sqrt(column_squares(attempt.coef[..., :m] * scale))
    size = (lengths[..., k : k + m] + fitted_lengths)[..., None, :]
    params, loadings = _unshifted(problem, attempt)
    # How far an error of unit length moves each coefficient, through R⁻¹ and through (R'R)⁻¹
    of_inverse = np.sqrt(row_squares(loadings))[..., None]
    through_gram = (attempt.basis * scale) @ loadings.swapaxes(-1, -2)
    of_gram_inverse = np.sqrt(column_squares(through_gram))[..., None]
    standard_errors = of_inverse * residual_lengths / np.sqrt(rows)[..., None, None]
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
    holds_coefficients = errors <= allowed * np.maximum(np.abs(params), floor)
    holds_sigma = size**power <= allowed * residual_lengths**power
    holds_standard_errors = of_gram_inverse / of_inverse <= allowed ** (1 / power)
    return (holds_coefficients & holds_sigma & holds_standard_errors).all(axis=(-2, -1))


def _is_exact_fit(problem: Problem, attempt: _Attempt, coef: Array) -> Array:
    """Tell for each response whether its residuals are only rounding error."""
    lengths, raw = _lengths(problem, attempt.columns)
    rounding = EPSILON * (raw + 16 * lengths) + problem.floor
    of_fitted = (rounding[..., None, attempt.kept] @ np.abs(coef))[..., 0, :]
    return attempt.squares <= (rounding[..., len(problem.constant) :] + of_fitted) ** 2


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
    is_exact_fit = _is_exact_fit(problem, attempt, coef)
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
