"""Intervals for a covariance's parameters: all the values that a likelihood ratio would not reject.

Unlike an estimate ± its error, these hold where a variance is near zero or a correlation near ±1.
Each limit is the extreme of one parameter over the region where the deviance is low enough.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.estimators.covariance.deviance import DIFFERENCE, Deviance, differences
from probreg.estimators.covariance.minimising import evaluated
from probreg.estimators.error_likelihood import CovarianceParameters
from probreg.estimators.estimate import Interval
from probreg.numerics.arrays import Array
from probreg.numerics.distributions import t_critical

OFF_CENTRE = 0.1  # in standard errors; at a variance of zero, nothing has a gradient
AT_BOUND = 1e-3  # the share of its distance from the estimate, within which a limit is at a bound
ROUNDING = 1e-6  # within which a correlation is ±1
SLACK = 1e-4  # in the deviance at a limit
FARTHEST = 300.0  # that a free number, or log σ², may go
IMPOSSIBLE = 1e6  # a rise in deviance, for a covariance that float64 cannot hold


class Bounded(NamedTuple):
    """A parameter's value, and the range that it can have."""

    value: float
    least: float = 0.0
    most: float = np.inf
    # For a correlation of random effects: the sds that it is between, and the df of those.
    between: tuple[str, ...] = ()
    df: float = np.inf


Named = Callable[[CovarianceParameters, float], dict[str, Bounded]]  # of V's parameters and σ²


@np.errstate(all="ignore")
def profile_intervals(
    function: Deviance, best: CovarianceParameters, named: Named, alpha: float
) -> dict[str, Interval]:
    """Take the parameters at the deviance's minimum."""
    region = _Region(function, function.parametrisation.free(best), named)
    intervals: dict[str, Interval] = {}
    for name, fitted in region.values(np.zeros(len(region.centre))).items():
        lower, upper = fitted.least, fitted.most
        # If an sd may be zero, its correlations may be anything.
        if all(intervals[sd].lower for sd in fitted.between):
            rise = _critical_rise(alpha, fitted.df)
            lower = region.limit(name, fitted, fitted.least, rise)
            upper = region.limit(name, fitted, fitted.most, rise)
        intervals[name] = Interval(fitted.value, region.std_error(name, fitted), lower, upper)
    return intervals


def _critical_rise(alpha: float, df: float) -> float:
    """Give χ²'s quantile or, for a correlation, the rise that is exact if the effects are seen."""
    if np.isinf(df):
        return float(t_critical(alpha, df) ** 2)
    df = max(df, 2)
    return float(df * np.log1p(t_critical(alpha, df - 1) ** 2 / (df - 1)))


@dataclass(frozen=True, eq=False)
class _Region:
    """The deviance about its minimum, in steps where it rises by about their squared length.

    Its points are the free numbers and then, unless it is known, log σ².
    """

    function: Deviance
    free: Array
    named: Named

    @cached_property
    def centre(self) -> Array:
        if self.function.is_scale_known:
            return self.free
        return np.append(self.free, np.log(evaluated(self.function, self.free).variance))

    @cached_property
    def basis(self) -> Array:
        hessian = differences(lambda point: self._deviance(point)[1], self.centre)
        values, axes = np.linalg.eigh((hessian + hessian.T) / 4)
        return axes / np.sqrt(np.maximum(values, 1))  # a step of 1 in a free number is long enough

    def values(self, step: Array) -> dict[str, Bounded]:
        free, variance = self._parted(self.centre + self.basis @ step)
        return self.named(self.function.parametrisation.at(free), variance)

    def std_error(self, name: str, fitted: Bounded) -> float:
        """Give the delta method's, which means nothing at the end of the range."""
        if np.isclose(fitted.value, (fitted.least, fitted.most), ROUNDING, atol=0).any():
            return np.nan
        return float(np.linalg.norm(self._slope(name, np.zeros(len(self.centre)))))

    def limit(self, name: str, fitted: Bounded, bound: float, rise: float) -> float:
        """Go as far towards a bound as a rise in deviance allows."""
        if fitted.value == bound:
            return bound
        sign = np.sign(bound - fitted.value)
        power = 2 if bound == 0 else 1  # a variance is smooth at zero, and an sd is not
        start = np.full(len(self.centre), OFF_CENTRE / np.sqrt(len(self.centre)))
        slope = self._slope(name, start)
        unit = np.linalg.norm(slope)
        if not unit > 0:
            return bound
        size = power * (abs(fitted.value) + unit) ** (power - 1) * unit
        highest = self._deviance(self.centre)[0] + rise
        reached = [fitted.value]

        def loss(step: Array) -> tuple[float, Array]:
            value = self.values(step)[name].value
            gradient = power * value ** (power - 1) * self._slope(name, step)
            return -sign * value**power / size, -sign * gradient / size

        @lru_cache(1)
        def room(*step: float) -> tuple[float, Array]:
            deviance, gradient = self._deviance(self.centre + self.basis @ step)
            if deviance < highest + SLACK:
                reached.append(self.values(np.array(step))[name].value)
            return highest - deviance, -gradient @ self.basis

        within = {"type": "ineq", "fun": lambda x: room(*x)[0], "jac": lambda x: room(*x)[1]}
        start += sign * slope / unit * np.sqrt(rise) / 2
        scipy.optimize.minimize(loss, start, jac=True, method="SLSQP", constraints=within, tol=1e-8)
        limit = sign * np.nanmax(sign * np.array(reached))
        nearly = AT_BOUND * max(abs(fitted.value - limit), unit)
        return bound if np.isclose(limit, bound, ROUNDING, nearly) else float(limit)

    def _slope(self, name: str, step: Array) -> Array:
        moved = step + DIFFERENCE * np.eye(len(step))
        values = np.array([self.values(point)[name].value for point in (step, *moved)])
        return (values[1:] - values[0]) / DIFFERENCE

    def _parted(self, point: Array) -> tuple[Array, float]:
        point = point.clip(self.centre - FARTHEST, self.centre + FARTHEST)
        return point[: len(self.free)], float(np.exp(point[len(self.free) :].sum()))

    def _deviance(self, place: Array) -> tuple[float, Array]:
        if (point := self.function.at(*self._parted(place))) is None:
            return IMPOSSIBLE + self._deviance(self.centre)[0], np.zeros(len(place))
        return point.deviance, np.append(point.gradient, point.df - point.standard_ssr)[
            : len(place)
        ]
