"""Priors as PyMC's distributions. Every PyMC model here states its priors through these."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from probreg.bayes.importing import importing
from probreg.bayes.model.settings import NU_RATE, NU_SHAPE
from probreg.priors import HalfCauchy, Located, Prior

with importing():
    import pymc as pm

Tensor = Any


@dataclass(frozen=True, repr=False)
class Gamma(Prior):
    """For Student-t's ν. Users cannot choose it."""

    shape: float
    rate: float

    pymc_names = ("alpha", "beta")


NU_PRIOR = Gamma(NU_SHAPE, NU_RATE)
HORSESHOE_SCALE_PRIOR = HalfCauchy(1)  # of τ, and of each λ


def random_variable(name: str, prior: Prior, **options: Any) -> Tensor:
    """Add a variable with this prior to the open model."""
    return _in_pymc(type(prior))(name, **prior.pymc_arguments, **options)


def random_vector(name: str, priors: Sequence[Prior], dims: str) -> Tensor:
    """Add a vector whose priors are of one family to the open model."""
    return _in_pymc(type(priors[0]))(name, **_stacked_arguments(priors), dims=dims)


def form_of(prior: Prior) -> Hashable:
    """Give a key that priors share if one of PyMC's distributions can hold them all."""
    return type(prior), *prior.bounds, _is_upper_tail(prior)


def vector_distribution(priors: Sequence[Prior]) -> Tensor:
    """Give the distribution of a vector whose priors have one form, outside any model."""
    if _is_upper_tail(priors[0]):  # in which PyMC's distribution functions round to 1
        return -vector_distribution([_mirrored(prior) for prior in priors])
    unbounded = _in_pymc(type(priors[0])).dist(**_stacked_arguments(priors), shape=len(priors))
    bounds = {side: np.array([prior.bounds[side] for prior in priors]) for side in priors[0].bounds}
    return pm.Truncated.dist(unbounded, **bounds, shape=len(priors)) if bounds else unbounded


def log_prior(prior: Prior, values: Tensor) -> Tensor:
    """Sum the log-density of some values."""
    return pm.logp(_in_pymc(type(prior)).dist(**prior.pymc_arguments), values).sum()


def standard_log_prior(family: type[Prior], values: Tensor, **shapes: Tensor) -> Tensor:
    """Sum their log-density under the family's member with centre 0 and scale 1."""
    return pm.logp(_in_pymc(family).dist(**family.standard, **shapes), values).sum()


def _is_upper_tail(prior: Prior) -> bool:
    return isinstance(prior, Located) and prior.lower is not None and prior.lower > prior.mu


def _mirrored(prior: Any) -> Prior:
    lower = None if prior.upper is None else -prior.upper
    return replace(prior, mu=-prior.mu, lower=lower, upper=-prior.lower)


def _in_pymc(family: type[Prior]) -> Any:
    return getattr(pm, family.__name__)


def _stacked_arguments(priors: Sequence[Prior]) -> dict[str, Any]:
    names = priors[0].pymc_names
    return {name: np.array([prior.pymc_arguments[name] for prior in priors]) for name in names}
