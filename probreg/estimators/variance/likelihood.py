"""The likelihood of y ~ N(x'b, exp(z'γ)/w), Harvey's (1976) model, with b profiled out.

With η = z'γ and e the weighted residuals, the deviance is D = Ση + Σe², to which REML adds
log|X'WX|. Its gradient is Z'(1 - h - e²), where h is the leverage under REML, and 0 otherwise.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from probreg.estimators.variance.optimiser import COLLAPSED, DevianceDerivatives, Optimum, minimise
from probreg.numerics.arrays import Array, column_squares, inner, weighted, weighted_sum
from probreg.numerics.block import Block
from probreg.numerics.coordinates import Whitener
from probreg.numerics.factor import cholesky, inverse
from probreg.numerics.sums import Sum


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
    coef_change: Array  # for the columns of q, from the constant-variance fit
    basis: Array  # which whitens q under the new weights
    mean_log_variance: float
    nobs: float
    has_collapsed: bool

    def residuals(self, rows: ConstantFitRows) -> Array:
        return (rows.r - rows.q.times(self.coef_change)) * np.exp(-self.gamma @ rows.z / 2)

    def leverages(self, rows: ConstantFitRows) -> Array:
        return np.minimum(rows.q.quadratic(self.metric) * np.exp(-self.gamma @ rows.z), 1)

    @cached_property
    def metric(self) -> Array:
        return self.basis @ self.basis.T


class _WeightedSums(NamedTuple):
    gram: Array  # Q'WQ
    cross: Array  # Q'Wr
    squares: float  # r'Wr
    log_variance: float  # Ση
    nobs: float
    collapsed: int


class _DerivativeSums(NamedTuple):
    gradient: Array
    observed: Array  # Z'diag(e²)Z
    expected: Array  # Z'diag((1 - h)²)Z
    of_leverage: Array  # Z'diag(h - h²)Z
    cross: Array  # Q'diag(e)Z
    e_squared: float
    e_fourth: float


@dataclass(frozen=True, eq=False)
class HarveyLikelihood:
    """The deviance as a function of γ. Each value is one pass, and its derivatives one more."""

    total: Passes
    whitener: Whitener
    is_restricted: bool

    def minimise(
        self, gamma: Array, tolerance: float, coef_change: Array | None = None
    ) -> Optimum[Profiled]:
        return minimise(self, self.at(gamma, coef_change), tolerance)

    @np.errstate(all="ignore")
    def at(self, gamma: Array, near: Array | None) -> Profiled | None:
        """Take residuals from a `near` change of coefficients, so that sums do not cancel."""

        def summarise(rows: ConstantFitRows) -> _WeightedSums:
            eta = gamma @ rows.z
            weights = weighted(np.exp(-eta), rows.counts)
            r = rows.r if near is None else rows.r - rows.q.times(near)
            return _WeightedSums(
                gram=rows.q.scaled(np.sqrt(weights)).gram(),
                cross=rows.q.against(weights * r),
                squares=float(inner(weights, np.square(r))),
                log_variance=float(weighted_sum(eta, rows.counts)),
                nobs=len(eta) if rows.counts is None else rows.counts.sum(),
                collapsed=int(eta.min() < COLLAPSED),
            )

        sums = self.total(summarise)
        if (factor := cholesky(self.whitener.whitened_gram(sums.gram))) is None:
            return None
        basis = self.whitener.for_rows(inverse(factor))
        explained = basis.T @ sums.cross
        deviance = sums.log_variance + sums.squares - explained @ explained
        if self.is_restricted:
            deviance += 2 * np.log(factor.diagonal()).sum()
        if not np.isfinite(deviance):
            return None
        return Profiled(
            gamma=gamma,
            deviance=deviance,
            coef_change=basis @ explained if near is None else near + basis @ explained,
            basis=basis,
            mean_log_variance=sums.log_variance / sums.nobs,
            nobs=sums.nobs,
            has_collapsed=bool(sums.collapsed),
        )

    def moved(self, fit: Profiled, step: Array) -> Profiled | None:
        return self.at(fit.gamma + step, fit.coef_change)

    def derivatives(self, fit: Profiled) -> DevianceDerivatives:
        sums = self._derivative_sums(fit)
        cross = fit.basis.T @ sums.cross
        hessian = sums.observed - 2 * cross.T @ cross
        of_constant = sums.of_leverage[0]
        if of_constant[0] > 0:
            # REML's term Z'(diag(h) - H∘H)Z would need all of H. This keeps the diagonal of H∘H,
            # and spreads the rest so that it is exact for the constant, which is z's first column.
            hessian += sums.of_leverage - np.outer(of_constant, of_constant) / of_constant[0]
        return DevianceDerivatives(
            gradient=sums.gradient,
            hessian=hessian,
            safe_curvature=(sums.observed + sums.expected) / 2,
            kurtosis=float(fit.nobs * sums.e_fourth / np.square(sums.e_squared)),
        )

    def has_self_fitted_row(self, fit: Profiled, most_leverage: float) -> bool:
        """Tell whether some row has a small variance only because its weight lets it be fitted.

        With leverage h in the mean and g in the log-variance, its missing residual lowers its own
        log-variance by about h·g/(1 - g).
        """

        def count(rows: ConstantFitRows) -> int:
            g = column_squares(rows.z)
            if g.max() < 1 / 2:  # as h is at most 1
                return 0
            h = fit.leverages(rows)
            return int(np.count_nonzero((h > most_leverage) & (h * g > 1 - g)))

        return bool(self.total(count))

    def _derivative_sums(self, fit: Profiled) -> _DerivativeSums:
        is_restricted = self.is_restricted

        def summarise(rows: ConstantFitRows) -> _DerivativeSums:
            precisions = np.exp(-fit.gamma @ rows.z)
            raw = rows.r - rows.q.times(fit.coef_change)
            squares = raw * raw * precisions
            h = np.zeros(len(raw))
            if is_restricted:
                h = np.minimum(rows.q.quadratic(fit.metric) * precisions, 1)
            z = weighted(rows.z, rows.counts)
            return _DerivativeSums(
                gradient=inner(z, 1 - h - squares),
                observed=inner(z * squares, rows.z),
                expected=inner(z * np.square(1 - h), rows.z),
                of_leverage=inner(z * (h - h * h), rows.z),
                cross=rows.q.against(z * (raw * precisions)),
                e_squared=float(weighted_sum(squares, rows.counts)),
                e_fourth=float(weighted_sum(squares * squares, rows.counts)),
            )

        return self.total(summarise)
