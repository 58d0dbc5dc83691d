"""The deviance of y ~ N(Xβ, σ²V) in free numbers, which give V's parameters without bounds.

With β profiled out it is log|V| + df·log σ² + r'V⁻¹r/σ², to which REML adds log|X'V⁻¹X|. All of it
but the first term comes from the Gram matrix of [X y] under V⁻¹.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from probreg.design.coding.grouping import Grouping
from probreg.estimators.error_likelihood import CovarianceChange, CovarianceParameters, Factored
from probreg.numerics.arrays import Array
from probreg.numerics.groups.shrinkage import Root

MOST_RHO = 1 - 1e-7  # REML may rise all the way to a random walk, whose variance is infinite
MOST_NEGATIVE = -0.9999  # nearer -1, whitening magnifies smooth columns past float64's digits
LEAST_RHO = 1e-300  # where it cannot be negative; the slope of ρᵏ at 0 may be infinite
DIFFERENCE = 1e-5  # the step of a finite difference, in a free number
COLLAPSED = 10.0  # a slope of the log-variance, for one sd of its column
RhoRange = Literal["signed", "positive"] | None


class GroupAxes(NamedTuple):
    """A grouping's Λ is axes·diag(units)·T, where T is lower triangular within its blocks."""

    fitted: Root
    units: Array
    blocks: Sequence[slice]
    is_free: Array  # which entries of T

    @classmethod
    def about(cls, fitted: Root, grouping: Grouping, nobs: int) -> "GroupAxes":
        """Take no unit below the error of one level's effect, so that an sd can leave zero."""
        is_free = np.zeros(fitted.axes.shape, bool)
        for block in grouping.blocks:
            is_free[block, block] = True
        units = np.hypot(fitted.sds, np.sqrt(len(grouping.levels) / nobs))
        return cls(fitted, units, grouping.blocks, np.tril(is_free))

    def free(self, sds: Array) -> Array:
        return np.diag(sds / self.units)[self.is_free]

    def local(self, free: Array) -> Array:
        local = np.zeros(self.is_free.shape)
        local[self.is_free] = free
        return self.units[:, None] * local

    def root(self, free: Array) -> Root:
        return self.fitted.turned(self.local(free), self.blocks)

    def change(self, free: Array, step: Array) -> Array:
        axes = self.fitted.axes
        half = axes @ self.local(step) @ (axes @ self.local(free)).T
        return half + half.T

    def gradient(self, free: Array, in_covariance: Array) -> Array:
        axes = self.fitted.axes
        in_local = 2 * axes.T @ in_covariance @ axes @ self.local(free)
        return (self.units[:, None] * in_local)[self.is_free]


class FreeParts(NamedTuple):
    """A free vector, cut into the numbers for each kind of parameter."""

    groups: list[Array]
    rho: Array  # one number or none
    slopes: Array

    def joined(self) -> Array:
        return np.concatenate([*self.groups, self.rho, self.slopes])


@dataclass(frozen=True, eq=False)
class Parametrisation:
    """From free numbers to V's parameters. A change of 1 in any is a large one."""

    groups: Sequence[GroupAxes] = ()
    rho_range: RhoRange = None

    @classmethod
    def about(
        cls, roots: Sequence[Root], groupings: Sequence[Grouping], nobs: int, rho: RhoRange = None
    ) -> "Parametrisation":
        pairs = zip(roots, groupings, strict=True)
        return cls([GroupAxes.about(root, grouping, nobs) for root, grouping in pairs], rho)

    @cached_property
    def _ends(self) -> list[int]:
        sizes = [int(group.is_free.sum()) for group in self.groups]
        return np.cumsum([0, *sizes, self.rho_range is not None]).tolist()

    def parts(self, free: Array) -> FreeParts:
        *groups, rho = (free[start:stop] for start, stop in pairwise(self._ends))
        return FreeParts(groups, rho, free[self._ends[-1] :])

    def free(self, parameters: CovarianceParameters) -> Array:
        """Give the numbers of parameters whose roots lie along these axes."""
        pairs = zip(self.groups, parameters.roots, strict=True)
        share = np.clip([parameters.rho / MOST_RHO], -1 + 1e-12, 1 - 1e-12)
        rho = share[:0]
        if self.rho_range:
            is_signed = self.rho_range == "signed"
            rho = np.arctanh(share) if is_signed else -np.log(-np.log(share.clip(LEAST_RHO)))
        groups = [group.free(root.sds) for group, root in pairs]
        return FreeParts(groups, rho, parameters.slopes).joined()

    def at(self, free: Array) -> CovarianceParameters:
        parts = self.parts(free)
        roots = list(map(GroupAxes.root, self.groups, parts.groups))
        return CovarianceParameters(roots, self._rho(parts.rho).value, parts.slopes)

    def change(self, free: Array, step: Array) -> CovarianceChange:
        """Give the parameters' derivative along a step."""
        parts, steps = self.parts(free), self.parts(step)
        groups = list(map(GroupAxes.change, self.groups, parts.groups, steps.groups))
        return CovarianceChange(groups, self._rho(parts.rho).slope * steps.rho.sum(), steps.slopes)

    def gradient(self, free: Array, in_parameters: CovarianceChange) -> Array:
        parts = self.parts(free)
        groups = list(map(GroupAxes.gradient, self.groups, parts.groups, in_parameters.groups))
        rho = np.full(len(parts.rho), self._rho(parts.rho).slope * in_parameters.rho)
        return FreeParts(groups, rho, in_parameters.slopes).joined()

    def _rho(self, free: Array) -> "_Sloped":
        if self.rho_range is None:
            return _Sloped(0.0, 0.0)
        if self.rho_range == "signed":
            rho = MOST_RHO * np.tanh(free[0])
            slope = MOST_RHO / np.cosh(free[0]) ** 2
            return _Sloped(rho, slope) if rho > MOST_NEGATIVE else _Sloped(MOST_NEGATIVE, 0.0)
        decay = np.exp(-free[0])
        rho = MOST_RHO * np.exp(-decay)
        return _Sloped(max(rho, LEAST_RHO), rho * decay)


class _Sloped(NamedTuple):
    value: float
    slope: float


@dataclass(frozen=True, eq=False)
class Deviance:
    """-2 times the log-likelihood, but for any given weights' own log-determinant."""

    likelihood: Callable[[CovarianceParameters], Factored | None]
    parametrisation: Parametrisation
    nobs: int
    is_restricted: bool
    is_scale_known: bool

    def at(self, free: Array, variance: float | None = None) -> "Point | None":
        """Evaluate at a σ², or else at the best. Give None where float64 cannot hold V."""
        parameters = self.parametrisation.at(free)
        if (factored := self.likelihood(parameters)) is None:
            return None
        df = self.nobs - (len(factored.r) - 1) * self.is_restricted
        if variance is None:
            variance = 1.0 if self.is_scale_known else factored.r[-1, -1] ** 2 / df
        point = Point(self, free, parameters, factored, df, variance)
        return point if np.isfinite(point.deviance) else None


@dataclass(frozen=True, eq=False)
class Point:
    """The deviance at one free vector."""

    function: Deviance
    free: Array
    parameters: CovarianceParameters
    factored: Factored
    df: int  # that the residuals' sum of squares is divided by
    variance: float

    @property
    def nobs(self) -> int:
        return self.function.nobs

    @property
    def has_collapsed(self) -> bool:
        return bool((np.abs(self.parameters.slopes) > COLLAPSED).any())

    @property
    def standard_ssr(self) -> float:
        return float(self.factored.r[-1, -1] ** 2 / self.variance)

    @cached_property
    def deviance(self) -> float:
        deviance = self.factored.log_det + self.df * np.log(2 * np.pi * self.variance)
        if self.function.is_restricted:
            deviance += 2 * np.log(np.abs(self.factored.r.diagonal()[:-1])).sum()
        return float(deviance + self.standard_ssr)

    @cached_property
    def gradient(self) -> Array:
        moments = np.eye(len(self.factored.r)) * self.function.is_restricted
        moments[-1, -1] = self.standard_ssr
        return self.function.parametrisation.gradient(self.free, self.factored.gradient(moments))


def differences(function: Callable[[Array], Array], at: Array) -> Array:
    """Give central differences in each free number, along the first axis."""
    steps = DIFFERENCE * np.eye(len(at))
    return np.array([function(at + step) - function(at - step) for step in steps]) / 2 / DIFFERENCE
