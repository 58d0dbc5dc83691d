"""The likelihood of y ~ N(x'b, exp(z'γ)/w), Harvey's (1976) model, with b profiled out.

With η = z'γ and e the weighted residuals, the deviance is D = Ση + Σe², to which REML adds
log|X'WX|. Its gradient is Z'(1 - h - e²), where h is the leverage under REML, and 0 otherwise.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import cho_solve

from probreg.numerics.arrays import Array, column_squares, inner, weighted, weighted_sum
from probreg.numerics.block import Block
from probreg.numerics.coordinates import Whitener
from probreg.numerics.factor import cholesky, inverse
from probreg.numerics.sums import Sum

MOST_STEPS = 200
MOST_HALVINGS = 30
FEW_ROWS = 200
LOOSEST = 4.0  # a gain that many rows promise to within a hundredth
ROUNDING = 1e-11  # of the deviance, for each row
COLLAPSED = -50.0  # a log-variance, where that of OLS is 0: residuals are near rounding error
NEAR = 0.04  # a gain in deviance for each row, below which Newton's steps are safe


class Collapse(Exception):
    """The likelihood grows without bound as some rows' variance goes to zero."""


class NoConvergence(Exception):
    """The steps did not settle."""


class ConstantFitRows(NamedTuple):
    """Some rows as the constant-variance fit sees them, with their columns of z."""

    q: Block
    r: Array  # the residuals, scaled to about unit variance
    z: Array  # orthonormal over all the rows
    counts: Array | None


class Passes(Protocol):
    """Sums a function of the rows."""

    def __call__(self, function: Callable[[ConstantFitRows], Sum], /) -> Sum: ...


@dataclass(frozen=True, eq=False)
class Profiled:
    """The best coefficients at one γ."""

    gamma: Array
    deviance: float
    move: Array  # of the coefficients of q, from the constant-variance fit
    basis: Array  # which whitens q under the new weights
    mean_log_variance: float
    rows: float
    has_collapsed: bool

    def residuals(self, rows: ConstantFitRows) -> Array:
        return (rows.r - rows.q.times(self.move)) * np.exp(-self.gamma @ rows.z / 2)

    def leverages(self, rows: ConstantFitRows) -> Array:
        return np.minimum(rows.q.quadratic(self.metric) * np.exp(-self.gamma @ rows.z), 1)

    @cached_property
    def metric(self) -> Array:
        return self.basis @ self.basis.T


class Optimum(NamedTuple):
    """The end of a climb."""

    profile: Profiled
    deviance: float  # the least, as the last step promised
    kurtosis: float


class _Level(NamedTuple):
    gram: Array
    cross: Array
    squares: float
    log_variance: float
    rows: float
    collapsed: int


class _Slope(NamedTuple):
    gradient: Array
    observed: Array  # Z'diag(e²)Z
    expected: Array  # Z'diag((1 - h)²)Z
    shared: Array  # Z'diag(h - h²)Z
    mixed: Array  # Q'diag(e)Z
    second: float
    fourth: float


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The deviance as a function of γ. Each value is one pass, and each step one more."""

    total: Passes
    whitener: Whitener
    is_restricted: bool

    def minimise(self, start: Array, tolerance: float, move: Array | None = None) -> Optimum:
        """Take damped Newton steps until one promises to gain less than `tolerance`.

        That is for up to FEW_ROWS. With more, it grows as the deviance does.
        """
        with np.errstate(all="ignore"):
            if (here := self._profile(start, move)) is None:
                raise NoConvergence
            tolerance = min(tolerance * max(here.rows / FEW_ROWS, 1), LOOSEST)
            for _ in range(MOST_STEPS):
                slope = self._slope(here)
                step = _step(here, slope)
                if (gain := -step @ slope.gradient / 2) < tolerance:
                    kurtosis = here.rows * slope.fourth / slope.second**2
                    return Optimum(here, float(here.deviance - gain), float(kurtosis))
                here = self._descended(here, step)
        raise NoConvergence

    def _descended(self, here: Profiled, step: Array) -> Profiled:
        for _ in range(MOST_HALVINGS):
            there = self._profile(here.gamma + step, here.move)
            if there and there.deviance <= here.deviance + ROUNDING * here.rows:
                if there.has_collapsed:
                    raise Collapse
                return there
            step = step / 2
        raise Collapse  # only weights too uneven for float64 hide a way down

    def feeds_on_itself(self, profile: Profiled, most_leverage: float) -> bool:
        """Tell whether some row has a small variance only because its weight lets it be fitted.

        With leverage h in the mean and g in the log-variance, its missing residual lowers its own
        log-variance by about h·g/(1 - g).
        """

        def count(rows: ConstantFitRows) -> int:
            g = column_squares(rows.z)
            if g.max() < 1 / 2:  # as h is at most 1
                return 0
            h = profile.leverages(rows)
            return int(np.count_nonzero((h > most_leverage) & (h * g > 1 - g)))

        return bool(self.total(count))

    def _profile(self, gamma: Array, near: Array | None) -> Profiled | None:
        """Give None where the weights are too uneven to fit with.

        Residuals are taken from a `near` move, so that the sums of squares do not cancel.
        """

        def summarise(rows: ConstantFitRows) -> _Level:
            eta = gamma @ rows.z
            weights = weighted(np.exp(-eta), rows.counts)
            r = rows.r if near is None else rows.r - rows.q.times(near)
            return _Level(
                gram=rows.q.scaled(np.sqrt(weights)).gram(),
                cross=rows.q.against(weights * r),
                squares=float(inner(weights, np.square(r))),
                log_variance=float(weighted_sum(eta, rows.counts)),
                rows=len(eta) if rows.counts is None else rows.counts.sum(),
                collapsed=int(eta.min() < COLLAPSED),
            )

        level = self.total(summarise)
        if (factor := cholesky(self.whitener.lower_gram(level.gram))) is None:
            return None
        basis = self.whitener.lift(inverse(factor))
        explained = basis.T @ level.cross
        deviance = level.log_variance + level.squares - explained @ explained
        if self.is_restricted:
            deviance += 2 * np.log(factor.diagonal()).sum()
        if not np.isfinite(deviance):
            return None
        mean = level.log_variance / level.rows
        move = basis @ explained if near is None else near + basis @ explained
        return Profiled(gamma, deviance, move, basis, mean, level.rows, bool(level.collapsed))

    def _slope(self, profile: Profiled) -> _Slope:
        is_restricted = self.is_restricted

        def summarise(rows: ConstantFitRows) -> _Slope:
            precisions = np.exp(-profile.gamma @ rows.z)
            raw = rows.r - rows.q.times(profile.move)
            squares = raw * raw * precisions
            h = np.zeros(len(raw))
            if is_restricted:
                h = np.minimum(rows.q.quadratic(profile.metric) * precisions, 1)
            z = weighted(rows.z, rows.counts)
            return _Slope(
                gradient=inner(z, 1 - h - squares),
                observed=inner(z * squares, rows.z),
                expected=inner(z * np.square(1 - h), rows.z),
                shared=inner(z * (h - h * h), rows.z),
                mixed=rows.q.against(z * (raw * precisions)),
                second=float(weighted_sum(squares, rows.counts)),
                fourth=float(weighted_sum(squares * squares, rows.counts)),
            )

        return self.total(summarise)


def _step(profile: Profiled, slope: _Slope) -> Array:
    # Far from the optimum, Newton overshoots where e² is small and Fisher scoring where it is
    # large. The mean of their curvatures does neither.
    if (factor := cholesky((slope.observed + slope.expected) / 2)) is None:
        raise Collapse
    step = -cho_solve((factor, False), slope.gradient, check_finite=False)
    if -step @ slope.gradient > NEAR * profile.rows:
        return step
    mixed = profile.basis.T @ slope.mixed
    hessian = slope.observed - 2 * mixed.T @ mixed
    if slope.shared[0, 0] > 0:
        # REML's term Z'(diag(h) - H∘H)Z would need all of H. This keeps the diagonal of H∘H, and
        # spreads the rest so that it is exact for the constant, which is z's first column.
        hessian += slope.shared - np.outer(slope.shared[0], slope.shared[0]) / slope.shared[0, 0]
    if (factor := cholesky(hessian)) is None:
        return step
    return -cho_solve((factor, False), slope.gradient, check_finite=False)
