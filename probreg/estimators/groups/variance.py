"""A variance model beside groups. Each γ is a fit of its own, since the weights move the groups.

The deviance's gradient in γ is Z'(1 - h - e²/σ²), as without groups, if h is the whole leverage.
Under ML, h keeps only what comes through effects that are integrated out: the random ones.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.data.threads import workers
from probreg.design.recipe import Batch, LogVariance
from probreg.design.rows import Rows
from probreg.errors import ProbregError
from probreg.estimators.estimate import SATURATED
from probreg.estimators.groups.absorbed import Absorbed, absorb
from probreg.estimators.groups.grouped import Grouped
from probreg.estimators.groups.mixed import Mixed, fit_mixed
from probreg.estimators.variance.columns import whitening
from probreg.estimators.variance.fitting import (
    VarianceEstimate,
    Weighted,
    against_constant,
    check_size,
    explaining_failures,
    inflation,
)
from probreg.estimators.variance.likelihood import COLLAPSED, Collapse, NoConvergence
from probreg.numerics.arrays import Array, weighted, weighted_sum
from probreg.numerics.factor import cholesky, inverse
from probreg.numerics.groups.absorption import INVERTED
from probreg.spelling import option

MOST_TERMS = 100
NEAR = 1e-4  # a gradient, for which γ is within about as many standard errors
DIFFERENCE = 1e-2  # in standard errors
FLAT = 1e-4  # of the curvature that independent rows would give


class _Sums(NamedTuple):
    gradient: Array
    room: float  # Σ(1 - h)
    second: float  # of the residuals over √(1 - h)
    fourth: float
    rows: float
    collapsed: int


class _Point(NamedTuple):
    estimate: Grouped
    rows: Rows
    deviance: float
    sums: _Sums

    @property
    def kurtosis(self) -> float:
        """A residual mixes its own error with its group's, which hides part of the excess."""
        sums = self.sums
        excess = sums.rows * sums.fourth / sums.second**2 - 3
        return 3 + excess * (sums.rows / sums.room if excess > 0 else 1)


@workers()
def fit_grouped_variance(constant: Grouped, rows: Rows, reml: bool, solver: str) -> Weighted:
    model = rows.recipe.log_variance
    assert model is not None
    check_size(constant, model, MOST_TERMS)
    if (absorption := constant.groups.absorption) and not absorption.is_inverse_exact:
        raise ProbregError(
            f"{option('variance')} needs exact leverages, so at most {INVERTED:,} absorbed levels "
            f"outside the largest grouping. Absorb fewer, or use {option('cov_type', 'robust')} "
            "alone."
        )
    basis = whitening(rows, model)
    objective = _Objective(constant, rows, model, basis[:, 1:], reml, solver)
    with explaining_failures(model):
        near = objective.minimise(np.zeros(len(basis) - 1))
        factor = objective.curvature_factor(near)
        slopes = near - scipy.linalg.cho_solve((factor, False), objective.at(near).sums.gradient)
        best = objective.at(slopes)
    estimate = best.estimate
    if reml:  # fits are compared by the ordinary likelihood, so find its maximum too
        ordinary = replace(objective, is_restricted=False)
        try:
            llf = estimate.half_log_weights - ordinary.at(ordinary.minimise(slopes)).deviance / 2
        except (Collapse, NoConvergence):
            llf = np.nan
        estimate = replace(estimate, maximised_llf=llf)

    of_scale = basis[:, :1] * np.sqrt(constant.nobs / best.sums.room)
    noise_basis = np.hstack([of_scale, basis[:, 1:] @ inverse(factor)])
    noise_basis *= np.sqrt(2 * inflation(best.kurtosis))
    gamma = basis[:, 1:] @ slopes
    gamma[0] += np.log(objective.variance_of(estimate))
    test = against_constant(2 * (estimate.llf - constant.llf), best.kurtosis, len(slopes))
    variance = VarianceEstimate.of(model, gamma, noise_basis, test, best.kurtosis, reml)
    return Weighted(estimate, best.rows, variance)


@dataclass(frozen=True, eq=False)
class _Objective:
    """The deviance in the slopes of orthonormal columns, where a standard error is about √2."""

    constant: Grouped
    rows: Rows
    model: LogVariance
    basis: Array
    is_restricted: bool
    solver: str

    def minimise(self, start: Array) -> Array:
        def evaluate(slopes: Array) -> tuple[float, Array]:
            point = self.at(slopes)
            return point.deviance, point.sums.gradient

        found = scipy.optimize.minimize(
            evaluate,
            start,
            jac=True,
            method="L-BFGS-B",
            options={"gtol": NEAR, "ftol": 0, "maxfun": 300},
        )
        # On many rows the deviance's rounding error stops the line search a little short.
        if not np.abs(found.jac).max() < 100 * NEAR:
            raise NoConvergence
        return found.x

    def curvature_factor(self, slopes: Array) -> Array:
        steps = DIFFERENCE * np.eye(len(slopes))
        hessian = np.array(
            [
                self.at(slopes + own).sums.gradient - self.at(slopes - own).sums.gradient
                for own in steps
            ]
        )
        hessian = (hessian + hessian.T) / (4 * DIFFERENCE)
        if np.linalg.eigvalsh(hessian)[0] < FLAT or (factor := cholesky(hessian)) is None:
            raise NoConvergence
        return factor

    def variance_of(self, estimate: Grouped) -> float:
        return estimate.ssr / (estimate.df_resid if self.is_restricted else estimate.nobs)

    def at(self, slopes: Array) -> _Point:
        rows = self.rows.under(log_variance=replace(self.model, gamma=self.basis @ slopes))
        constant = self.constant
        estimate: Absorbed | Mixed
        try:
            if isinstance(constant, Mixed):
                estimate = fit_mixed(rows, self.is_restricted, self.solver, near=constant)
            else:
                estimate = absorb(rows, self.solver)
        except ProbregError:  # the same model was fitted under constant variance
            raise Collapse from None
        if not estimate.ssr or estimate.parameters < constant.parameters:
            raise Collapse
        sums = self._sums(estimate, rows)
        if sums.collapsed:
            raise Collapse
        return _Point(estimate, rows, estimate.deviance(self.is_restricted), sums)

    def _sums(self, estimate: Grouped, rows: Rows) -> _Sums:
        variance = self.variance_of(estimate)
        is_restricted = self.is_restricted
        model = rows.recipe.log_variance
        assert model is not None
        basis = self.basis

        def summarise(batch: Batch) -> _Sums:
            residuals = estimate.residuals(batch)
            room = 1 - residuals.leverage()
            free: Array | float = room
            if not is_restricted:
                free = 1 - residuals.group_leverage() * bool(estimate.recipe.random)
            squares = np.square(residuals.e) / variance
            is_free = room > 1 - SATURATED
            unit = np.divide(squares, room, out=np.zeros(batch.size), where=is_free)
            columns = model.columns(batch)
            return _Sums(
                gradient=basis.T @ columns @ weighted(free - squares, batch.counts),
                room=float(weighted_sum(room, batch.counts)),
                second=float(weighted_sum(unit, batch.counts)),
                fourth=float(weighted_sum(unit * unit, batch.counts)),
                rows=float(weighted_sum(is_free, batch.counts)),
                collapsed=int((model.gamma @ columns).min() < COLLAPSED / 2),
            )

        return rows.total(summarise, width=len(basis))
