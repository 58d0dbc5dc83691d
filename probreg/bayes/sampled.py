"""The PyMC model that NUTS samples.

Its one free vector is mapped to the parameters so that, under normal priors, its posterior is
nearly a standard normal. The map only helps the sampler: the density is the likelihood times the
priors times the Jacobian, and a test holds it equal to that of the plain model.

All numbers enter as `pm.Data` of any size, so one compiled function serves every model that has
the same kinds of prior and likelihood.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numba import NumbaPerformanceWarning

from probreg.bayes.gaussian import conditional
from probreg.bayes.importing import importing
from probreg.bayes.settings import NU_PRIOR
from probreg.core.arrays import Array
from probreg.core.process import LIBRARY_LOCK, ignoring

with importing():
    import pymc as pm
    import pytensor
    import pytensor.tensor as pt

Tensor = Any


@contextmanager
def own_settings() -> Iterator[None]:
    """Build or compile in double precision, whatever the user's own models use."""
    with (
        LIBRARY_LOCK,
        pytensor.config.change_flags(floatX="float64", warn_float64="ignore"),
        ignoring(category=NumbaPerformanceWarning),  # on generated code, which no user can change
        ignoring("PyTensor could not link to a BLAS"),  # Numba has its own
    ):
        yield


def free_sizes(data: dict[str, Array], likelihood: str) -> Array:
    """Give how many free coordinates go to θ, σ, γ, the horseshoe's scales and ν."""
    shrunk = len(data.get("Horseshoe_offset", ()))
    return np.array(
        [
            len(data["axes"]),
            "log_sigma" in data,
            len(data.get("z", ())),
            shrunk + bool(shrunk),
            likelihood == "student",
        ]
    )


@own_settings()
def sampled_model(arrays: dict[str, Array], sigma_family: str, likelihood: str) -> pm.Model:
    """Build the model. Its deterministics are θ, σ in the geometry's unit, and any γ, ν, τ, λ."""
    with pm.Model(model=None) as model:  # no part of a model that the user has open
        data = {name: pm.Data(f"{name}_", values) for name, values in arrays.items()}
        ends = pm.Data("ends_", np.cumsum(free_sizes(arrays, likelihood)))
        free = pm.Flat("free", shape=(ends[-1],))
        terms: list[Tensor] = []

        log_sigma = pt.constant(0.0, dtype="float64")
        if "log_sigma" in data:
            log_sigma = data["log_sigma"][0] + data["log_sigma"][1] * free[ends[0]]
            terms.append(_sigma_prior(sigma_family, log_sigma, data["log_sigma"][2]))
        sigma = pm.Deterministic("relative_sigma", pt.exp(log_sigma))

        mean, variance = conditional(sigma, data["strength"], data["target"])
        theta = data["axes"] @ (mean + pt.sqrt(variance) * free[: ends[0]])
        terms.append(pt.log(variance).sum() / 2)
        if "Horseshoe_rows" in data:
            theta, term = _horseshoe(data, theta, log_sigma, free[ends[2] : ends[3]])
            terms.append(term)
        pm.Deterministic("theta", theta)
        terms += _coefficient_priors(data, theta)

        log_sd = log_sigma
        if "z" in data:
            moved = free[ends[1] : ends[2]]
            gamma = pm.Deterministic("gamma", data["gamma_centre"] + data["gamma_basis"] @ moved)
            terms.append(
                _standard(pm.Normal, (gamma - data["gamma_prior"][0]) / data["gamma_prior"][1])
            )
            log_sd = log_sigma + moved @ data["z"] / 2
        pm.Potential("priors", pt.add(*terms))
        pm.Potential(
            "likelihood",
            _likelihood(data, theta, log_sd, free[-1] if likelihood == "student" else None),
        )
    return model


def _standard(family: Any, values: Tensor, **parameters: Any) -> Tensor:
    return pm.logp(family.dist(**parameters), values).sum()


def _sigma_prior(family: str, log_sigma: Tensor, ratio: Tensor) -> Tensor:
    """Give the log-density of log σ."""
    proper = {
        "HalfNormal": {"sigma": 1.0},
        "HalfCauchy": {"beta": 1.0},
        "Exponential": {"lam": 1.0},
    }
    if family in proper:
        return log_sigma + _standard(
            getattr(pm, family), pt.exp(log_sigma) * ratio, **proper[family]
        )
    return log_sigma if family == "Flat" else pt.zeros(())


def _coefficient_priors(data: dict[str, Tensor], theta: Tensor) -> Iterator[Tensor]:
    parameters: dict[str, Any] = {
        "Normal": {},
        "Laplace": {"mu": 0.0, "b": 1.0},
        "StudentT": {"nu": data.get("StudentT_df")},
    }
    for family, fixed in parameters.items():
        if f"{family}_rows" in data:
            values = data[f"{family}_offset"] + data[f"{family}_rows"] @ theta
            yield _standard(getattr(pm, family), values, **fixed)


def _horseshoe(
    data: dict[str, Tensor], theta: Tensor, log_sigma: Tensor, log_scales: Tensor
) -> tuple[Tensor, Tensor]:
    """Shrink each coefficient as its prior scale would alone, which removes the funnel.

    With ρ the prior sd over the standard error and κ = ρ²/(1 + ρ²), a coefficient becomes
    κ·estimate + √κ·deviation. The Jacobian √κ cancels the prior's 1/ρ as ρ goes to zero.
    """
    pm.Deterministic("tau", pt.exp(log_scales[0]))
    pm.Deterministic("lambda", pt.exp(log_scales[1:]))
    rho = data["Horseshoe_scale"] * pt.exp(log_scales[0] + log_scales[1:])
    estimate, deviation = data["Horseshoe_offset"], data["Horseshoe_rows"] @ theta
    width = pt.sqrt(1 + rho * rho)
    unshrunk = rho / width * estimate + deviation
    theta = theta + data["Horseshoe_inverse"] @ (rho / width * unshrunk - estimate - deviation)
    prior = (
        _standard(pm.Normal, unshrunk / (width * pt.exp(log_sigma)))
        - (pt.log(width) + log_sigma).sum()
    )
    return theta, prior + _standard(pm.HalfCauchy, pt.exp(log_scales), beta=1.0) + log_scales.sum()


def _likelihood(
    data: dict[str, Tensor], theta: Tensor, log_sd: Tensor, free_nu: Tensor | None
) -> Tensor:
    if "e" not in data:  # the triangular factor holds all that the rows have to say
        n, ssr = data["size"][0], data["size"][1]
        return -n * log_sd - (ssr + (theta * theta).sum()) * pt.exp(-2 * log_sd) / 2
    squares = pt.square((data["e"] - theta @ data["q"]) * pt.exp(-log_sd))
    if free_nu is None:
        return -(data["counts"] * (log_sd + squares / 2)).sum()
    log_nu = 2.0 + 0.7 * free_nu
    nu = pm.Deterministic("nu", pt.exp(log_nu))
    constant = data["size"][0] * (pt.gammaln((nu + 1) / 2) - pt.gammaln(nu / 2) - log_nu / 2)
    prior = _standard(pm.Gamma, nu, **NU_PRIOR) + log_nu
    return (
        prior + constant - (data["counts"] * (log_sd + (nu + 1) / 2 * pt.log1p(squares / nu))).sum()
    )
