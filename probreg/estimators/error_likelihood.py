"""A likelihood as a function of the parameters of V, where σ²V is the rows' covariance."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from probreg.numerics.arrays import Array
from probreg.numerics.groups.shrinkage import Root, Shrinkage

NO_SLOPES = np.empty(0)
NO_VISITS = np.empty((0, 0))


class CovarianceParameters(NamedTuple):
    """Those of V."""

    roots: Sequence[Root] = ()  # of each random grouping's G
    rho: float = 0.0
    slopes: Array = NO_SLOPES  # of the log-variance
    visits: Array = NO_VISITS  # an unstructured covariance


class CovarianceChange(NamedTuple):
    """A change in those parameters, or a gradient in them."""

    groups: Sequence[Array] = ()  # in each G
    rho: float = 0.0
    slopes: Array = NO_SLOPES
    visits: Array = NO_VISITS

    def dot(self, other: "CovarianceChange") -> float:
        of_groups = sum(map(np.vdot, self.groups, other.groups))
        return float(of_groups + self.rho * other.rho + self.slopes @ other.slopes)


class ConditionalEffects(NamedTuple):
    """Random effects given all else. Their covariance is σ² times the system's inverse."""

    means: list[Array]
    system: Shrinkage

    def draw(self, sigma: float, random: np.random.Generator) -> list[Array]:
        parts = zip(self.means, self.system.draw(random, 1), strict=True)
        return [mean + sigma * deviation[0] for mean, deviation in parts]


class Factored(NamedTuple):
    """A likelihood at one V."""

    r: Array  # the factor of the Gram matrix, of columns that span X and then of a residual
    log_det: float  # of V, but for any given weights
    # Given M, the gradient of log|V| + tr(M·Gram), in the coordinates that r makes orthonormal.
    gradient: Callable[[Array], CovarianceChange]
    # Fits any random effects to a combination of the columns, if that takes the rows.
    effects: Callable[[Array], ConditionalEffects] | None = None


class ErrorLikelihood(Protocol):
    """The likelihood of some rows with correlated errors."""

    @property
    def rows(self) -> int:
        """How many an evaluation reads."""

    def __call__(self, parameters: CovarianceParameters) -> Factored | None:
        """Give None where float64 cannot hold V."""
