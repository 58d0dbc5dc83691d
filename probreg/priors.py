"""Priors for `Fit.bayes`. A prior describes a coefficient exactly as `params` reports it.

Examples
--------
>>> from probreg.priors import HalfNormal, Normal
>>> posterior = fit.bayes(
...     priors={"income": Normal(0.4, 0.001)}, sigma_prior=HalfNormal(200), sampler="exact", seed=1
... )
>>> posterior.table()["estimate"].round(2)["income"].item()
0.4
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import ClassVar

import numpy as np
import scipy  # which loads a submodule on first use
from numpy.typing import NDArray

from probreg.errors import ProbregError, is_number

__all__ = [
    "LKJ",
    "Exponential",
    "Flat",
    "HalfCauchy",
    "HalfNormal",
    "Horseshoe",
    "Jeffreys",
    "Laplace",
    "Normal",
    "StudentT",
    "Uniform",
]


Floats = NDArray[np.float64] | float


@dataclass(frozen=True, repr=False)
class Prior:
    """A family with its parameters, and the only statement of its density in NumPy.

    One that PyMC also has bears the same name there, by which `bayes.pymc_priors` finds it.
    """

    pymc_names: ClassVar[tuple[str, ...]] = ()  # of the fields, in their order
    standard: ClassVar[dict[str, float]] = {}  # PyMC's arguments for centre 0 and scale 1
    can_make_second_mode: ClassVar[bool] = False  # as a heavy tail far from the data can

    def __post_init__(self) -> None:
        for name, value in (self.parameters | self.bounds).items():
            is_signed = name in ("mu", "lower", "upper")
            if not (is_number(value) and math.isfinite(value) and (is_signed or value > 0)):
                kind = "finite" if is_signed else "finite, positive"
                raise ProbregError(
                    f"{type(self).__name__} needs a {kind} number for {name}, not {value!r}."
                )
            object.__setattr__(self, name, float(value))

    def __repr__(self) -> str:
        parameters = [f"{value:.4g}" for value in self.parameters.values()]
        bounds = [f"{name}={value:.4g}" for name, value in self.bounds.items()]
        return f"{type(self).__name__}({', '.join(parameters + bounds)})"

    @property
    def parameters(self) -> dict[str, float]:
        """Those of the family, in their order."""
        names = [field.name for field in fields(self) if not field.kw_only]
        return {name: getattr(self, name) for name in names}

    @property
    def bounds(self) -> dict[str, float]:
        """Whichever of `lower` and `upper` were given."""
        return {}

    @property
    def pymc_arguments(self) -> dict[str, float]:
        """The parameters, under PyMC's names."""
        return dict(zip(self.pymc_names, self.parameters.values(), strict=True))

    def rough_shift(self, estimate: float, std_error: float) -> float:
        """Give roughly how far this moves a coefficient's estimate, in standard errors."""
        return 0.0


Priors = Prior | Mapping[str, Prior]  # one for all slopes, or some by column or term


@dataclass(frozen=True, repr=False, kw_only=True)
class Bounded(Prior):
    """A prior that may be cut off below `lower` and above `upper`."""

    lower: float | None = None
    upper: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lower is not None and self.upper is not None and self.lower >= self.upper:
            raise ProbregError(f"{self!r} allows no value. Make lower= less than upper=.")

    @property
    def bounds(self) -> dict[str, float]:
        given = {"lower": self.lower, "upper": self.upper}
        return {name: value for name, value in given.items() if value is not None}


class Located(Bounded, ABC):
    """A coefficient's prior with a centre and a scale. `z` is (coefficient - mu) / scale."""

    mu: float
    least_slope: ClassVar[float] = 0.25  # of the log-density, so that a narrow prior always counts

    @property
    @abstractmethod
    def scale(self) -> float:
        """The unit of `z`."""

    @abstractmethod
    def log_density(self, z: Floats) -> Floats:
        """Give the log-density, up to a constant."""

    @abstractmethod
    def matching_sd(self, z: float) -> float:
        """Give the sd, in scales, of the normal whose log-density has about this slope at `z`."""

    def rough_shift(self, estimate: float, std_error: float) -> float:
        slope = max(abs(estimate - self.mu) / self.scale, self.least_slope)
        shift = slope * std_error / self.scale
        for side, bound in self.bounds.items():
            inside = (estimate - bound if side == "lower" else bound - estimate) / std_error
            # That of a truncated normal's mean, φ/Φ.
            shift += math.sqrt(2 / math.pi) / scipy.special.erfcx(-inside / math.sqrt(2))
        return shift


class ScaleMixture(Prior, ABC):
    """A coefficient's prior that is normal given its sd, in scales, which has a prior too."""

    @abstractmethod
    def mixing_density(self, log_sd: float) -> float:
        """Give the log-density of the log of that sd, up to a constant."""

    @abstractmethod
    def mixing_slope(self, log_sd: float) -> float:
        """Give its derivative."""


class Improper(Prior):
    """For σ: a density proportional to a power of it."""

    power: ClassVar[int]

    def log_density(self, sigma: Floats) -> Floats:
        """Give the log-density, up to a constant."""
        return self.power * np.log(sigma)

    def log_slope(self, sigma: float) -> float:
        """Give its derivative in log σ."""
        return self.power


@dataclass(frozen=True, repr=False)
class Flat(Improper):
    """Uniform: on a coefficient, or on σ itself."""

    power = 0


@dataclass(frozen=True, repr=False)
class Normal(Located):
    """Normal with mean `mu` and standard deviation `sd`."""

    mu: float
    sd: float

    pymc_names = ("mu", "sigma")
    standard: ClassVar = {"mu": 0.0, "sigma": 1.0}

    @property
    def scale(self) -> float:
        return self.sd

    def log_density(self, z: Floats) -> Floats:
        return -z * z / 2

    def matching_sd(self, z: float) -> float:
        return 1.0


@dataclass(frozen=True, repr=False)
class StudentT(Located, ScaleMixture):
    """Student's t with `df` degrees of freedom, centre `mu` and scale `sd`."""

    df: float
    mu: float
    sd: float

    pymc_names = ("nu", "mu", "sigma")
    standard: ClassVar = {"mu": 0.0, "sigma": 1.0}
    can_make_second_mode = True

    @property
    def scale(self) -> float:
        return self.sd

    def log_density(self, z: Floats) -> Floats:
        return -(self.df + 1) / 2 * np.log1p(z * z / self.df)

    def matching_sd(self, z: float) -> float:
        return math.sqrt((1 + z * z / self.df) / (1 + 1 / self.df))

    def mixing_density(self, log_sd: float) -> float:
        return -self.df * (log_sd + math.exp(-2 * log_sd) / 2)  # df/sd² is χ²(df)

    def mixing_slope(self, log_sd: float) -> float:
        return self.df * math.expm1(-2 * log_sd)


@dataclass(frozen=True, repr=False)
class Laplace(Located, ScaleMixture):
    """Double exponential with centre `mu` and scale `b`."""

    mu: float
    b: float

    pymc_names = ("mu", "b")
    standard: ClassVar = {"mu": 0.0, "b": 1.0}
    least_slope = 1.0  # which it has everywhere

    @property
    def scale(self) -> float:
        return self.b

    def log_density(self, z: Floats) -> Floats:
        return -np.abs(z)

    def matching_sd(self, z: float) -> float:
        return math.sqrt(1 + abs(z))

    def mixing_density(self, log_sd: float) -> float:
        return 2 * log_sd - math.exp(2 * log_sd) / 2  # sd² is exponential, with mean 2

    def mixing_slope(self, log_sd: float) -> float:
        return 2 - math.exp(2 * log_sd)


@dataclass(frozen=True, repr=False)
class Horseshoe(ScaleMixture):
    """Shrinks small coefficients hard and large ones hardly at all.

    β ~ N(0, τ·λ·σ / (√n·sd(x))), where τ, shared by all horseshoe terms, and each λ are
    half-Cauchy(1). The factor σ/√n is Piironen and Vehtari's (2017), for half of them mattering.
    """

    def rough_shift(self, estimate: float, std_error: float) -> float:
        return math.inf  # it has no fixed scale, and its purpose is to shrink

    def mixing_density(self, log_sd: float) -> float:
        return -math.log(math.cosh(log_sd))  # that of log λ, and of log τ: half-Cauchy(1)

    def mixing_slope(self, log_sd: float) -> float:
        return -math.tanh(log_sd)


@dataclass(frozen=True, repr=False)
class Jeffreys(Improper):
    """For σ: a density proportional to 1/σ."""

    power = -1


@dataclass(frozen=True, repr=False)
class HalfNormal(Prior):
    """For σ or a group's sd: the size of a normal with mean 0 and standard deviation `sd`."""

    sd: float

    pymc_names = ("sigma",)
    standard: ClassVar = {"sigma": 1.0}

    @property
    def scale(self) -> float:
        """The σ that is 1 under the standard form."""
        return self.sd

    def log_density(self, sigma: Floats) -> Floats:
        """Give the log-density, up to a constant."""
        return -np.square(sigma / self.sd) / 2

    def log_slope(self, sigma: float) -> float:
        """Give its derivative in log σ."""
        return -((sigma / self.sd) ** 2)


@dataclass(frozen=True, repr=False)
class HalfCauchy(Prior):
    """For σ or a group's sd: the size of a Cauchy with the given `scale`."""

    scale: float

    pymc_names = ("beta",)
    standard: ClassVar = {"beta": 1.0}

    def log_density(self, sigma: Floats) -> Floats:
        """Give the log-density, up to a constant."""
        return -np.log1p(np.square(sigma / self.scale))

    def log_slope(self, sigma: float) -> float:
        """Give its derivative in log σ."""
        return -2 * sigma**2 / (sigma**2 + self.scale**2)


@dataclass(frozen=True, repr=False)
class Exponential(Prior):
    """For σ or a group's sd: exponential with the given `rate`, so with mean 1/rate."""

    rate: float

    pymc_names = ("lam",)
    standard: ClassVar = {"lam": 1.0}

    @property
    def scale(self) -> float:
        """The σ that is 1 under the standard form."""
        return 1 / self.rate

    def log_density(self, sigma: Floats) -> Floats:
        """Give the log-density, up to a constant."""
        return -self.rate * sigma

    def log_slope(self, sigma: float) -> float:
        """Give its derivative in log σ."""
        return -self.rate * sigma


@dataclass(frozen=True, repr=False)
class LKJ(Prior):
    """For a correlation matrix R: a density proportional to det(R) to the `eta` - 1.

    With `eta` at 1 it is uniform, and larger values favour weaker correlations. For `rho`, R is
    that of two neighbouring errors.
    """

    eta: float


@dataclass(frozen=True, repr=False)
class Uniform(Prior):
    """For `rho`, or the correlations of visits: each of them is uniform on its range.

    For a matrix that is Barnard, McCulloch and Meng's (2000) marginally uniform prior. `LKJ(1)`
    is uniform over whole matrices, few of which have strong correlations, so it shrinks those.
    """


CorrelationPrior = Uniform | LKJ
CoefficientPrior = Flat | Normal | StudentT | Laplace | Horseshoe
SdPrior = HalfNormal | HalfCauchy | Exponential
SigmaPrior = Flat | Jeffreys | SdPrior
