"""Rows in memory, and the steps that improve many candidate fits to them at once.

A candidate is a row of coefficients. Reweighted least squares never raises a bisquare's loss, but
it converges slowly, so Newton's method takes over near the minimum.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probreg.estimators.resistant import bisquare
from probreg.estimators.resistant.bisquare import M_CUTOFF, S_CUTOFF
from probreg.numerics.arrays import Array, inner
from probreg.numerics.factor import cholesky

RIDGE = 1e-11  # of a Gram matrix's diagonal, so that a direction with no weight is left as it is
PRODUCT_CELLS = 4_000_000
NORMAL_MAD = 0.6745
ROUGH = 0.03  # Newton's step on a log scale, after which it is right to about the square
PRECISE = 1e-7
L1_STEPS = 15
MOST_STEPS = 1_000
NEWTON_REACH = 0.3  # in scales; a longer step might leave the valley that reweighting descends
CONVERGED = 1e-7  # in scales; after such a step of Newton's, about its square is left


class Candidates(NamedTuple):
    """Coefficients, as candidates × columns, with the M scale of each one's residuals."""

    coefs: Array
    scales: Array

    def best(self, count: int) -> "Candidates":
        order = np.argsort(self.scales, kind="stable")[:count]
        return Candidates(self.coefs[order], self.scales[order])


@dataclass(frozen=True, eq=False)
class Regression:
    """The model y = x'β + error, multiplied through by √w, in well-conditioned columns."""

    x: Array  # columns × rows
    y: Array
    counts: Array
    df: float
    floor: float  # a scale this small is rounding error

    def residuals(self, coefs: Array) -> Array:
        return self.y - coefs @ self.x

    def scales(self, residuals: Array, start: Array, tolerance: float) -> Array:
        return bisquare.m_scale(residuals, self.counts, self.df, start, self.floor, tolerance)

    def reweighted(self, coefs: Array, steps: int) -> Candidates:
        """Take the I-steps of fast-S (Salibián-Barrera and Yohai 2006), with rough scales."""
        residuals = self.residuals(coefs)
        scales = self.scales(residuals, _medians(np.abs(residuals)) / NORMAL_MAD, ROUGH)
        for _ in range(steps):
            weights = bisquare.weight(residuals / (S_CUTOFF * scales[:, None])) * self.counts
            coefs = coefs + self._steps(weights, residuals)
            residuals = self.residuals(coefs)
            scales = self.scales(residuals, scales, ROUGH)
        return Candidates(coefs, scales)

    def least_absolute(self, weights: Array) -> Array:
        """Come near to the least weighted sum of |residuals|, for each row of `weights`."""
        coefs = np.zeros((len(weights), len(self.x)))
        for _ in range(L1_STEPS):
            residuals = self.residuals(coefs)
            sizes = np.abs(residuals)
            least = np.maximum(_medians(sizes) / 10, self.floor)[:, None]
            coefs += self._steps(weights * self.counts / np.maximum(sizes, least), residuals)
        return coefs

    def s_minimum(self, coef: Array, scale: float) -> tuple[Array, float]:
        """Descend to a local minimum of the scale. Whatever lowers Σρ lowers the scale too."""
        residuals = self.residuals(coef)
        [scale] = self.scales(residuals[None], np.array([scale]), PRECISE)
        for _ in range(MOST_STEPS):
            if scale <= 2 * self.floor:
                break
            step, residuals, length = self._descent(residuals, S_CUTOFF, scale)
            coef = coef + step
            [scale] = self.scales(residuals[None], np.array([scale]), PRECISE)
            if length < CONVERGED:
                break
        return coef, float(scale)

    def m_minimum(self, coef: Array, scale: float) -> Array:
        """Descend to the nearest minimum of the efficient loss, with the scale held fixed."""
        residuals = self.residuals(coef)
        for _ in range(MOST_STEPS):
            step, residuals, length = self._descent(residuals, M_CUTOFF, scale)
            coef = coef + step
            if length < CONVERGED:
                break
        return coef

    def _descent(self, residuals: Array, cutoff: float, scale: float) -> tuple[Array, Array, float]:
        """Give a step that lowers Σρ, the residuals after it, and its length in scales."""
        u = residuals / (cutoff * scale)
        weights = bisquare.weight(u) * self.counts

        def taken(step: Array) -> tuple[Array, Array, float]:
            moves = step @ self.x
            length = np.sqrt(weights @ np.square(moves) / weights.sum()) / scale
            return step, residuals - moves, length

        hessian = inner(self.x * (bisquare.psi_slope(u) * self.counts), self.x)
        if cholesky(hessian) is not None:
            gradient = self.x @ (weights * residuals)
            step, after, length = taken(_solved(hessian[None], gradient[None])[0])
            gain = self.counts @ (bisquare.rho(u) - bisquare.rho(after / (cutoff * scale)))
            if length < CONVERGED or (length < NEWTON_REACH and gain > 0):
                return step, after, length
        return taken(self._steps(weights[None], residuals[None])[0])

    def _steps(self, weights: Array, residuals: Array) -> Array:
        """Regress each row of residuals on the columns, under its row of weights."""
        width, height = self.x.shape
        if len(weights) > width and height * width**2 <= PRODUCT_CELLS:
            grams = (weights @ self._products.T).reshape(-1, width, width)
        else:
            grams = np.array([inner(self.x * row, self.x) for row in weights])
        return _solved(grams, (weights * residuals) @ self.x.T)

    @cached_property
    def _products(self) -> Array:
        return (self.x[:, None] * self.x).reshape(-1, len(self.y))


def _medians(values: Array) -> Array:
    """Give the upper median of each row."""
    middle = values.shape[1] // 2
    return np.partition(values, middle)[:, middle]


def _solved(grams: Array, gradients: Array) -> Array:
    diagonals = np.einsum("kii->ki", grams)  # a view
    diagonals += RIDGE * (diagonals + diagonals.min(axis=1, keepdims=True)) + 1e-200
    return np.linalg.solve(grams, gradients[..., None])[..., 0]
