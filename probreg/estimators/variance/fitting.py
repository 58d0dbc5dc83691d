"""Variance models: log σᵢ² = zᵢ'γ, or σᵢ ∝ |mean|^δ, estimated together with the mean."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from probreg.design.extending import with_variance_formula
from probreg.design.recipe import Batch, LogVariance
from probreg.design.rows import Rows
from probreg.errors import ProbregError, listing
from probreg.estimators.least_squares import LeastSquares, least_squares
from probreg.estimators.variance.likelihood import (
    Collapse,
    NoConvergence,
    Point,
    likelihood_sums,
    maximise,
)
from probreg.numerics.arrays import EPSILON, Array, column_squares, root, weighted
from probreg.numerics.factor import Triangle, inverse
from probreg.numerics.rank import drop_aliased
from probreg.numerics.significance import Test, chi2_test

MOST_ALTERNATIONS = 60
MOST_TERMS = 500


@dataclass(frozen=True, eq=False)
class VarianceEstimate:
    """A fitted model of the log-variance, log σᵢ² = zᵢ'γ."""

    formula: str
    names: list[str]
    gamma: Array
    std_errors: Array
    test: Test  # against constant variance
    kurtosis: float


class Weighted(NamedTuple):
    """A fit with estimated weights, and the rows that carry them."""

    estimate: LeastSquares
    rows: Rows
    variance: VarianceEstimate


def with_form(constant: LeastSquares, rows: Rows, form: str) -> Rows:
    """Give rows whose recipe has the variance model to be fitted, from a constant-variance fit."""
    if form != "mean":
        return with_variance_formula(rows, form)
    mean = np.append(constant.coef, constant.response_shift)
    shift = np.array([0, 2 * np.log(np.hypot(constant.mean_response, constant.sd_response))])
    return rows.under(log_variance=LogVariance("mean", None, shift, np.zeros(2), mean))


def fit_variance(
    constant: LeastSquares, rows: Rows, solver: str = "auto", most_leverage: float = 0.999
) -> Weighted:
    """Estimate the spread that `rows` carries, starting from the constant-variance fit."""
    log_variance = rows.recipe.log_variance
    n = constant.nobs
    assert log_variance is not None
    if not constant.ssr or len(log_variance.gamma) > min(constant.df_resid - 1, MOST_TERMS):
        cause = "it has too many terms for these rows" if constant.ssr else "the fit is perfect"
        raise ProbregError(
            f"variance={log_variance.formula!r} cannot be fitted: {cause}. Simplify it, or drop it."
        )
    plain = rows.under(log_variance=None)
    try:
        log_variance, point = _maximised(constant, plain, log_variance)
        intercept = np.eye(len(log_variance.gamma))[0]
        basis = _whitening(plain, log_variance)
        gamma = log_variance.gamma - intercept * point.log_variance.mean
        rows = rows.under(log_variance=replace(log_variance, gamma=gamma))
        estimate = least_squares(rows, solver)
        if estimate.rank < constant.rank or _feeds_on_itself(estimate, rows, basis, most_leverage):
            raise Collapse
    except Collapse:
        raise ProbregError(
            f"Under variance={log_variance.formula!r} the variance of some rows collapses to 0: "
            "the model fits them exactly, as it does a lone far-out row, or a group with one row "
            "or equal responses. Merge such groups, or use a simpler variance formula."
        ) from None
    except NoConvergence:
        hint = "" if log_variance.design else " It seldom does if fitted values come near 0."
        raise ProbregError(
            f"variance={log_variance.formula!r} did not converge.{hint} Try another form, such as "
            '"~ log(x)" or "auto", or keep constant variance with cov_type="robust".'
        ) from None

    unshift = np.eye(len(gamma)) - np.outer(intercept, log_variance.shift)
    gamma = unshift @ (gamma + intercept * np.log(estimate.ssr / n))
    inflation = max(point.kurtosis - 1, 1e-3) / 2
    errors = np.sqrt(2 * inflation * column_squares((unshift @ basis).T))
    ratio = max(2 * (estimate.llf - constant.llf), 0) / inflation
    df = len(gamma) - 1
    test = chi2_test("constant variance", ratio, df)
    variance = VarianceEstimate(
        log_variance.formula, log_variance.names, gamma, errors, test, float(point.kurtosis)
    )
    return Weighted(estimate, rows, variance)


def _feeds_on_itself(
    estimate: LeastSquares, rows: Rows, basis: Array, most_leverage: float
) -> bool:
    """Tell whether some row has a small variance only because its weight lets it be fitted.

    With leverage h in the mean and g in the log-variance, its missing residual lowers its own
    log-variance by about h·g/(1 - g).
    """
    log_variance = estimate.recipe.log_variance
    assert log_variance is not None

    def count(batch: Batch) -> int:
        h = estimate.residuals(batch).leverage()
        g = column_squares(basis.T @ log_variance.columns(batch))
        return int(np.count_nonzero((h > most_leverage) & (h * g > 1 - g)))

    return bool(rows.total(count, width=len(basis)))


def centred_columns(rows: Rows) -> tuple[Array, Array]:
    """Give the means of z's slope columns, and what makes them orthonormal once centred."""
    assert rows.recipe.log_variance is not None
    basis = _whitening(rows, rows.recipe.log_variance)
    r = inverse(basis)
    return r[0, 1:] / r[0, 0], basis[1:, 1:]


def _whitening(rows: Rows, log_variance: LogVariance) -> Array:
    """Give the matrix that makes the columns of z orthonormal."""
    r = rows.total(
        lambda batch: Triangle.of(weighted(log_variance.columns(batch), root(batch.counts)).T),
        width=len(log_variance.gamma),
    ).square
    if not np.isfinite(r).all():
        raise ProbregError(
            'variance="mean" fails as a fitted value is 0. Use a formula, such as "~ x".'
        )
    lengths, raw = (
        np.sqrt(column_squares(m)) for m in (r, r + np.outer(r[:, 0], log_variance.shift))
    )
    _, kept = drop_aliased(r, lengths, raw, np.full(len(r), EPSILON))
    if len(kept) < len(r):
        extra = [name for at, name in enumerate(log_variance.names) if at not in kept]
        raise ProbregError(
            f"In variance={log_variance.formula!r}, {listing(extra)} is constant or repeats other "
            "terms. Remove it."
        )
    return inverse(r)


def _maximised(
    constant: LeastSquares, rows: Rows, log_variance: LogVariance
) -> tuple[LogVariance, Point]:
    whitener = constant.whitener
    rank = constant.rank
    sigma = np.sqrt(constant.ssr / constant.nobs)
    basis = _whitening(rows, log_variance)

    def evaluate(at: Array) -> Point:
        move = whitener.lift(at[:rank])
        current = log_variance

        def summarise(batch: Batch) -> tuple:
            residuals = constant.residuals(batch)
            r = residuals.e / sigma - residuals.q.times(move)
            return likelihood_sums(
                residuals.q, r, basis.T @ current.columns(batch), at[rank:], batch.counts
            )

        with np.errstate(all="ignore"):
            return Point.of(rows.total(summarise, width=len(basis)), whitener)

    at = np.zeros(rank + len(basis))
    for _ in range(MOST_ALTERNATIONS):
        before = at
        at, point = maximise(evaluate, at, rank)
        if log_variance.mean is None or np.abs(at - before).max() < 1e-8:
            return replace(log_variance, gamma=basis @ at[rank:]), point
        coef = constant.coef + sigma * constant.coordinates.basis @ at[:rank]
        log_variance = replace(log_variance, mean=np.append(coef, constant.response_shift))
    raise NoConvergence
