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
from dataclasses import astuple, dataclass, fields

from probreg.errors import ProbregError, is_number

__all__ = [
    "Exponential",
    "Flat",
    "HalfCauchy",
    "HalfNormal",
    "Horseshoe",
    "Jeffreys",
    "Laplace",
    "Normal",
    "StudentT",
]


@dataclass(frozen=True, repr=False)
class Prior:
    """A family with its parameters."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value, least = getattr(self, field.name), -math.inf if field.name == "mu" else 0
            if not (is_number(value) and least < value < math.inf):
                raise ProbregError(
                    f"{type(self).__name__} needs a finite{', positive' * (least == 0)} number for "
                    f"{field.name}, not {value!r}."
                )
            object.__setattr__(self, field.name, float(value))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{value:.4g}' for value in astuple(self))})"


@dataclass(frozen=True, repr=False)
class Flat(Prior):
    """Uniform: on a coefficient, or on σ itself."""


@dataclass(frozen=True, repr=False)
class Normal(Prior):
    """Normal with mean `mu` and standard deviation `sd`."""

    mu: float
    sd: float


@dataclass(frozen=True, repr=False)
class StudentT(Prior):
    """Student's t with `df` degrees of freedom, centre `mu` and scale `sd`."""

    df: float
    mu: float
    sd: float


@dataclass(frozen=True, repr=False)
class Laplace(Prior):
    """Double exponential with centre `mu` and scale `b`."""

    mu: float
    b: float


@dataclass(frozen=True, repr=False)
class Horseshoe(Prior):
    """Shrinks small coefficients hard and large ones hardly at all.

    β ~ N(0, τ·λ·σ / (√n·sd(x))), where τ, shared by all horseshoe terms, and each λ are
    half-Cauchy(1). The factor σ/√n is Piironen and Vehtari's (2017), for half of them mattering.
    """


@dataclass(frozen=True, repr=False)
class Jeffreys(Prior):
    """For σ: a density proportional to 1/σ."""


@dataclass(frozen=True, repr=False)
class HalfNormal(Prior):
    """For σ: the size of a normal with mean 0 and standard deviation `sd`."""

    sd: float


@dataclass(frozen=True, repr=False)
class HalfCauchy(Prior):
    """For σ: the size of a Cauchy with the given `scale`."""

    scale: float


@dataclass(frozen=True, repr=False)
class Exponential(Prior):
    """For σ: exponential with the given `rate`, so with mean 1/rate."""

    rate: float
