"""The numbers that define a posterior's density, with one record for each of its factors.

θ and σ are in the coordinates of `geometry`. The records' types, families and flags choose the
model, and their numbers are only its data: so one compiled function serves many posteriors.
"""

from collections.abc import Callable
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from probreg.bayes.model.bounds import Fold, Walls
from probreg.bayes.model.gaussian import Gaussian
from probreg.numerics.arrays import Array
from probreg.priors import Located, Prior


@dataclass(frozen=True, eq=False)
class SummaryLikelihood:
    """Normal errors with fixed weights: σ⁻ⁿ·exp(-(ssr + θ'θ)/2σ²), which reads no row."""

    nobs: float
    ssr: float


@dataclass(frozen=True, eq=False)
class RowLikelihood:
    """Normal or Student-t errors e - θ·q, row by row."""

    nobs: float
    counts: Array
    e: Array
    q: Array
    is_student: bool
    log_nu: float  # roughly where its posterior lies. The sampler adapts from there.


@dataclass(frozen=True, eq=False)
class SandwichLikelihood:
    """θ ~ N(0, s²I) with df/s² ~ χ²(df), and apart from that, what the residuals say of σ."""

    coefficients: SummaryLikelihood  # with s in the place of σ
    residuals: SummaryLikelihood  # with no θ
    # Roughly where the posterior of log s is.
    log_median: float
    log_sd: float


@dataclass(frozen=True, eq=False)
class SigmaFactor:
    """σ's prior, and roughly where the posterior of log σ is."""

    family: type[Prior]
    relative_unit: float  # σ's unit over the prior's scale
    log_median: float
    log_sd: float


@dataclass(frozen=True, eq=False)
class FamilyFactor:
    """The coefficients' priors of one family, as standard ones on offset + rows·θ."""

    family: type[Located]
    offset: Array
    rows: Array
    shapes: dict[str, Array]  # the parameters besides centre and scale, by PyMC's names


@dataclass(frozen=True, eq=False)
class HorseshoeFactor:
    """The shrunk coefficients, offset + rows·θ, each in its own standard errors."""

    offset: Array
    rows: Array
    inverse: Array  # moves θ so as to change one of them, and no other coefficient
    scale: Array  # the prior's sd when τ, λ and σ are 1


@dataclass(frozen=True, eq=False)
class VarianceFactor:
    """A variance model's slopes, γ = centre + basis·free, and their normal priors."""

    z: Array  # its columns, as they multiply the free coordinates
    centre: Array
    basis: Array
    prior_means: Array
    prior_sds: Array


@dataclass(frozen=True, eq=False)
class BoundsFactor:
    """The priors' bounds, along the Gaussian's axes, and the map that keeps θ within them."""

    walls: Walls
    fold: Fold


Likelihood = SummaryLikelihood | RowLikelihood | SandwichLikelihood


class FreeLayout(NamedTuple):
    """For each part of the sampler's free vector, the position at which it stops."""

    theta: int
    sigma: int
    gamma: int
    horseshoe: int
    tails: int  # Student-t's ν, or a sandwich's s


@dataclass(frozen=True, eq=False)
class Density:
    """A likelihood and priors, with the normal posterior that is closest to their product."""

    gaussian: Gaussian
    likelihood: Likelihood
    sigma: SigmaFactor | None
    families: dict[str, FamilyFactor]
    horseshoe: HorseshoeFactor | None
    variance: VarianceFactor | None
    bounds: BoundsFactor | None

    @property
    def layout(self) -> FreeLayout:
        is_student = isinstance(self.likelihood, RowLikelihood) and self.likelihood.is_student
        has_tails = is_student or isinstance(self.likelihood, SandwichLikelihood)
        theta = len(self.gaussian.axes)
        sigma = theta + (1 if self.sigma else 0)
        gamma = sigma + (len(self.variance.centre) if self.variance else 0)
        horseshoe = gamma + (1 + len(self.horseshoe.offset) if self.horseshoe else 0)
        return FreeLayout(theta, sigma, gamma, horseshoe, horseshoe + (1 if has_tails else 0))

    def converted(self, convert: Callable[[str, Array], object]) -> "Density":
        """Replace each number and array by `convert(name, values)`. The names are unique."""

        def convert_numbers(name: str, value: object) -> object:
            is_numeric = isinstance(value, np.ndarray | float)
            return convert(name, np.asarray(value, float, order="C")) if is_numeric else value

        return _mapped(self, "data", convert_numbers)

    def arrays(self) -> dict[str, Array]:
        arrays: dict[str, Array] = {}
        self.converted(arrays.setdefault)
        return arrays

    def structure(self) -> str:
        """Give a key that two densities share if they differ only in their numbers."""
        return repr(self.converted(lambda name, values: None))


def _mapped(value: Any, name: str, function: Callable[[str, object], object]) -> Any:
    """Apply a function to the leaves of nested records and dicts."""
    if isinstance(value, dict):
        return {key: _mapped(child, f"{name}_{key}", function) for key, child in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **_mapped(vars(value), name, function))
    return function(name, value)
