"""Damped Newton steps on a deviance, such as that of a log-variance, however it is evaluated."""

from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from scipy.linalg import cho_solve

from probreg.numerics.arrays import Array
from probreg.numerics.factor import cholesky

MOST_STEPS = 200
MOST_HALVINGS = 30
FEW_ROWS = 200
LOOSEST = 4.0  # of the tolerances; with many rows, such a gain is predicted to within a hundredth
ROUNDING = 1e-11  # of the deviance, for each row
COLLAPSED = -50.0  # a log-variance, where that of OLS is 0: residuals are near rounding error
NEAR = 0.04  # a gain in deviance for each row, below which Newton's steps are safe


class Collapse(Exception):
    """The likelihood grows without bound as some rows' variance goes to zero."""


class NoConvergence(Exception):
    """The steps did not settle."""


class FitAtGamma(Protocol):
    """The mean, fitted under the weights of one γ."""

    @property
    def deviance(self) -> float: ...

    @property
    def nobs(self) -> float: ...

    @property
    def has_collapsed(self) -> bool: ...


FitT = TypeVar("FitT", bound=FitAtGamma)


class DevianceDerivatives(NamedTuple):
    """Those in γ at one fit, with the kurtosis that the same pass finds."""

    gradient: Array
    hessian: Array
    # Far from the optimum, Newton overshoots where e² is small and Fisher scoring where it is
    # large. The mean of the observed and the expected curvature does neither.
    safe_curvature: Array
    kurtosis: float = 3.0
    is_stationary: bool = False  # whether the gradient is too small to be worth following


class DevianceInGamma(Protocol[FitT]):
    """A way to evaluate the likelihood."""

    def moved(self, fit: FitT, step: Array, /) -> FitT | None:
        """Refit a step away, or give None where the weights are too uneven to fit with."""

    def derivatives(self, fit: FitT, /) -> DevianceDerivatives: ...


class Optimum(NamedTuple, Generic[FitT]):
    """Where the steps ended."""

    fit: FitT
    deviance: float  # the least, as predicted for one more step
    kurtosis: float


@np.errstate(all="ignore")
def minimise(
    likelihood: DevianceInGamma[FitT], start: FitT | None, tolerance: float
) -> Optimum[FitT]:
    """Step until the predicted gain is under `tolerance`, which grows with rows past FEW_ROWS."""
    if start is None:
        raise NoConvergence
    fit = start
    tolerance = min(tolerance * max(fit.nobs / FEW_ROWS, 1), LOOSEST)
    for _ in range(MOST_STEPS):
        derivatives = likelihood.derivatives(fit)
        step = _step(derivatives, fit.nobs)
        gain = -step @ derivatives.gradient / 2
        if gain < tolerance or derivatives.is_stationary:
            return Optimum(fit, float(fit.deviance - gain), derivatives.kurtosis)
        fit = _line_search(likelihood, fit, step)
    raise NoConvergence


def newton_step(factor: Array, gradient: Array) -> Array:
    """Take the curvature by its Cholesky factor."""
    return -cho_solve((factor, False), gradient, check_finite=False)


def _step(derivatives: DevianceDerivatives, nobs: float) -> Array:
    gradient = derivatives.gradient
    if (factor := cholesky(derivatives.safe_curvature)) is None:
        raise Collapse
    safe_step = newton_step(factor, gradient)
    is_far = -safe_step @ gradient > NEAR * nobs
    if is_far or (factor := cholesky(derivatives.hessian)) is None:
        return safe_step
    return newton_step(factor, gradient)


def _line_search(likelihood: DevianceInGamma[FitT], fit: FitT, step: Array) -> FitT:
    for _ in range(MOST_HALVINGS):
        trial = likelihood.moved(fit, step)
        if trial and trial.deviance <= fit.deviance + ROUNDING * fit.nobs:
            if trial.has_collapsed:
                raise Collapse
            return trial
        step = step / 2
    raise Collapse  # only weights too uneven for float64 hide a way down
