"""A variance model beside groups. Each γ is a fit of its own, since the weights move the groups.

The deviance's gradient in γ is Z'(1 - h - e²/σ²), as without groups, if h is the whole leverage.
Under ML, h keeps only what comes through effects that are integrated out: the random ones.
The Hessian has no closed form here, so it comes from differences of gradients.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from probreg.data.threads import workers
from probreg.design.recipe import Batch, LogVariance
from probreg.design.rows import Rows
from probreg.errors import ProbregError
from probreg.estimators.estimate import SATURATED
from probreg.estimators.groups.absorbed import absorb
from probreg.estimators.groups.grouped import Grouped
from probreg.estimators.groups.mixed import Mixed
from probreg.estimators.groups.mixed_fitting import fit_mixed
from probreg.estimators.variance.fitting import (
    OrdinaryMaximum,
    VarianceFitter,
    VarianceSolution,
    Weighted,
    residual_variance,
)
from probreg.estimators.variance.optimiser import (
    COLLAPSED,
    Collapse,
    DevianceDerivatives,
    NoConvergence,
    minimise,
    newton_step,
)
from probreg.numerics.arrays import Array, inner, weighted, weighted_sum
from probreg.numerics.factor import cholesky, inverse
from probreg.numerics.groups.absorption import INVERTED
from probreg.spelling import option

TOLERANCE = 1e-9  # a gain in deviance
STATIONARY = 1e-4  # a gradient, for which γ is within about as many standard errors
DIFFERENCE = 1e-2  # in standard errors
FLAT = 1e-4  # of the curvature that independent rows would give
DAMPING = 0.2  # the least share of its curvature that a direction keeps after a step


class _GradientSums(NamedTuple):
    """Sums over the rows, with u for e/σ√(1 - h)."""

    gradient: Array
    observed: Array  # Z'diag(e²/σ²)Z
    one_minus_h: float
    u_squared: float
    u_fourth: float
    unsaturated: float  # the rows with h < 1
    collapsed: int

    @property
    def kurtosis(self) -> float:
        """Give the kurtosis that sets the variance of Σe².

        Of the errors' excess, that variance has the share 1 - h, but u shows only about (1 - h)².
        """
        excess = self.unsaturated * self.u_fourth / self.u_squared**2 - 3
        return 3 + excess * (self.unsaturated / self.one_minus_h if excess > 0 else 1)

    @property
    def safe_curvature(self) -> Array:
        """The expected curvature is taken to be that of independent rows."""
        return (self.observed + np.eye(len(self.observed))) / 2


class _Refit(NamedTuple):
    """The whole model, fitted under the weights of one γ."""

    slopes: Array
    estimate: Grouped
    rows: Rows
    deviance: float
    sums: _GradientSums
    hessian: Array  # as the steps so far suggest it

    @property
    def nobs(self) -> int:
        return self.estimate.nobs

    @property
    def has_collapsed(self) -> bool:
        return bool(self.sums.collapsed)


class GroupedFitter(VarianceFitter[Grouped, _Refit]):
    """Finds the slopes of the log-variance. Each refit profiles out its constant, as σ²."""

    most_terms = 100

    @workers()
    def fit(self, reml: bool) -> Weighted:
        return super().fit(reml)

    def maximise(self, reml: bool) -> VarianceSolution[_Refit]:
        absorption = self.constant.groups.absorption
        if absorption and not absorption.is_inverse_exact:
            raise ProbregError(
                f"{option('variance')} needs exact leverages, so at most {INVERTED:,} absorbed "
                "levels outside the largest grouping. Absorb fewer, or use "
                f"{option('cov_type', 'robust')} alone."
            )
        likelihood = self._likelihood(reml)
        near = minimise(likelihood, likelihood.at(np.zeros(len(self.basis) - 1)), TOLERANCE).fit
        factor = likelihood.hessian_factor(near.slopes)
        best = likelihood.at(near.slopes + newton_step(factor, near.sums.gradient))
        of_scale = self.basis[:, :1] * np.sqrt(best.nobs / best.sums.one_minus_h)
        error_root = np.hstack([of_scale, likelihood.basis @ inverse(factor)])
        return VarianceSolution(best.estimate, best.rows, best, best.sums.kurtosis, error_root)

    def maximise_ordinary(self, restricted: VarianceSolution[_Refit]) -> OrdinaryMaximum:
        likelihood = self._likelihood(reml=False)
        optimum = minimise(likelihood, likelihood.at(restricted.fit.slopes), TOLERANCE)
        llf = restricted.estimate.half_log_weights - optimum.deviance / 2
        # ML ignores the df that the groups take, so the test keeps the kurtosis of the REML fit.
        return OrdinaryMaximum(llf, restricted.kurtosis)

    def _likelihood(self, reml: bool) -> "_RefittingLikelihood":
        basis = self.basis[:, 1:]
        return _RefittingLikelihood(self.constant, self.rows, self.model, basis, reml, self.solver)


@dataclass(frozen=True, eq=False)
class _RefittingLikelihood:
    """The deviance in the slopes of orthonormal columns, where a standard error is about √2."""

    constant: Grouped
    rows: Rows
    model: LogVariance
    basis: Array
    is_restricted: bool
    solver: str

    def at(self, slopes: Array) -> _Refit:
        model = replace(self.model, gamma=self.basis @ slopes)
        rows = self.rows.under(log_variance=model)
        try:
            estimate = self._estimate(rows)
        except ProbregError:  # the same model was fitted under constant variance
            raise Collapse from None
        if not estimate.ssr or estimate.parameters < self.constant.parameters:
            raise Collapse
        sums = self._sums(estimate, rows, model)
        deviance = estimate.deviance(self.is_restricted)
        return _Refit(slopes, estimate, rows, deviance, sums, sums.safe_curvature)

    def moved(self, fit: _Refit, step: Array) -> _Refit:
        refit = self.at(fit.slopes + step)
        change = refit.sums.gradient - fit.sums.gradient
        return refit._replace(hessian=_bfgs_update(fit.hessian, step, change))

    def derivatives(self, fit: _Refit) -> DevianceDerivatives:
        sums = fit.sums
        is_stationary = bool((np.abs(sums.gradient) < STATIONARY).all())
        return DevianceDerivatives(
            sums.gradient, fit.hessian, sums.safe_curvature, sums.kurtosis, is_stationary
        )

    def hessian_factor(self, slopes: Array) -> Array:
        """Factorise central differences of the gradient, which standard errors can rest on."""
        differences = np.array(
            [
                self.at(slopes + step).sums.gradient - self.at(slopes - step).sums.gradient
                for step in DIFFERENCE * np.eye(len(slopes))
            ]
        )
        hessian = (differences + differences.T) / (4 * DIFFERENCE)
        if np.linalg.eigvalsh(hessian)[0] < FLAT or (factor := cholesky(hessian)) is None:
            raise NoConvergence
        return factor

    def _estimate(self, rows: Rows) -> Grouped:
        if isinstance(self.constant, Mixed):
            return fit_mixed(rows, self.is_restricted, self.solver, near=self.constant)
        return absorb(rows, self.solver)

    def _sums(self, estimate: Grouped, rows: Rows, model: LogVariance) -> _GradientSums:
        is_restricted = self.is_restricted
        variance = residual_variance(estimate, is_restricted)
        basis = self.basis

        def summarise(batch: Batch) -> _GradientSums:
            residuals = estimate.residuals(batch)
            one_minus_h = 1 - residuals.leverage()
            expected_squares: Array | float = one_minus_h
            if not is_restricted:
                expected_squares = 1 - residuals.group_leverage() if estimate.recipe.random else 1
            squares = np.square(residuals.e) / variance
            is_unsaturated = one_minus_h > 1 - SATURATED
            u_squared = np.divide(
                squares, one_minus_h, out=np.zeros(batch.size), where=is_unsaturated
            )
            columns = model.columns(batch)
            z = basis.T @ columns
            return _GradientSums(
                gradient=z @ weighted(expected_squares - squares, batch.counts),
                observed=inner(z * weighted(squares, batch.counts), z),
                one_minus_h=float(weighted_sum(one_minus_h, batch.counts)),
                u_squared=float(weighted_sum(u_squared, batch.counts)),
                u_fourth=float(weighted_sum(u_squared * u_squared, batch.counts)),
                unsaturated=float(weighted_sum(is_unsaturated, batch.counts)),
                collapsed=int((model.gamma @ columns).min() < COLLAPSED / 2),
            )

        return rows.total(summarise, width=len(basis))


def _bfgs_update(hessian: Array, step: Array, change: Array) -> Array:
    """Match the gradient's change over a step (Nocedal and Wright 2006, procedure 18.2)."""
    predicted = hessian @ step
    old, new = step @ predicted, step @ change
    if new < DAMPING * old:
        share = (1 - DAMPING) * old / (old - new)
        change = share * change + (1 - share) * predicted
    removed = np.outer(predicted, predicted) / old
    return hessian - removed + np.outer(change, change) / (step @ change)
