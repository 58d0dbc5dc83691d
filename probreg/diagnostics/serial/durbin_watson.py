"""Durbin and Watson's test. On a panel it is that of Bhargava, Franzini and Narendranathan."""

from typing import NamedTuple

import numpy as np
import scipy

from probreg.design.ordering import Order
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array

EXACT_ROWS = 100  # below this the p-value is exact, as in R's lmtest
GATHERED_CELLS = 500_000  # rows × columns, up to which d's mean and variance are exact


class Null(NamedTuple):
    """The exact mean of d, and its variance over that of the errors' own d."""

    mean: float
    inflation: float


def p_value(d: float, estimate: Estimate, order: Order, null: Null | None) -> float:
    """Give the chance of so small a d. It is e'De/e'e, where D sums squared steps within units."""
    n = estimate.nobs
    is_paired = np.ones(n - 1, bool)  # whether each row but the last has the next in its unit
    is_small = n * estimate.rank <= GATHERED_CELLS and not estimate.groups
    if order.lengths is not None:
        is_paired[np.cumsum(order.lengths)[:-1] - 1] = False
    if is_small:
        q = order.rows.gather(lambda batch: estimate.residuals(batch).whitened())
        if n < EXACT_ROWS:
            return _exact(d, q, is_paired)
        return _by_exact_moments(d, q, is_paired)
    if null is None:
        return float(scipy.special.ndtr((d - 2) * np.sqrt(n) / 2))
    trace, trace_of_square = _traces(is_paired)
    return _normal(d, null.mean, null.inflation * (trace_of_square - trace**2 / n), n)


def _exact(d: float, q: Array, is_paired: Array) -> float:
    """Give P(Σ (λ - d)·χ²₁ ≤ 0) by Imhof's (1961) integral, over log u, where it decays."""
    residual_space = scipy.linalg.null_space(q)
    eigenvalues = scipy.linalg.svdvals(np.diff(residual_space, axis=0)[is_paired]) ** 2
    eigenvalues = np.pad(eigenvalues, (0, residual_space.shape[1] - len(eigenvalues)))
    step = 0.04
    terms = np.exp(np.arange(-32, 32, step))[:, None] * (eigenvalues - d)
    theta = np.arctan(terms).sum(axis=1) / 2
    log_rho = np.log1p(terms**2).sum(axis=1) / 4
    integrand = np.sin(theta) * np.exp(-log_rho)
    return float(np.clip(0.5 - step * integrand.sum() / np.pi, 0, 1))


def _by_exact_moments(d: float, q: Array, is_paired: Array) -> float:
    # Durbin and Watson (1971), section 3
    df = q.shape[1] - len(q)
    trace, trace_of_square = _traces(is_paired)
    steps = np.diff(q) * is_paired
    q_d_q = steps @ steps.T
    mean = (trace - q_d_q.trace()) / df
    trace_of_square += (
        np.square(q_d_q).sum() - 2 * np.square(np.diff(steps, prepend=0, append=0)).sum()
    )
    return _normal(d, mean, trace_of_square - df * mean**2, df)


def _traces(is_paired: Array) -> tuple[float, float]:
    """Give the traces of D and D²."""
    pairs = is_paired.sum()
    return 2 * pairs, 4 * pairs + 2 * (is_paired[1:] & is_paired[:-1]).sum()


def _normal(d: float, mean: float, scatter: float, df: int) -> float:
    """`scatter` is the sum of the squared deviations of d's `df` eigenvalues from their mean."""
    return float(scipy.special.ndtr((d - mean) / np.sqrt(2 * scatter / (df * (df + 2)))))
