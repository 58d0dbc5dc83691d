"""The PyMC model that NUTS samples.

Its one free vector is mapped to the parameters so that, under normal priors, its posterior is
nearly a standard normal. The map only helps the sampler: the density is the likelihood times the
priors times the Jacobian, and a test holds it equal to that of the plain model.

All numbers enter as `pm.Data` of any size, so one compiled function serves every model that has
the same kinds of prior and likelihood.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from numba import NumbaPerformanceWarning

from probreg.bayes.importing import importing
from probreg.bayes.model.density import (
    Density,
    FreeLayout,
    HorseshoeFactor,
    Likelihood,
    SandwichLikelihood,
    SigmaFactor,
    SummaryLikelihood,
)
from probreg.bayes.model.geometry import Geometry
from probreg.bayes.model.settings import Settings
from probreg.bayes.pymc_bounds import folded
from probreg.bayes.pymc_priors import (
    HORSESHOE_SCALE_PRIOR,
    NU_PRIOR,
    Tensor,
    log_prior,
    standard_log_prior,
)
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array
from probreg.priors import Improper, Normal
from probreg.process import LIBRARY_LOCK, ignoring

with importing():
    import pymc as pm
    import pytensor
    import pytensor.tensor as pt

LAYOUT = "data_layout"
LOG_NU_SD = 0.7  # roughly that of its posterior


@contextmanager
def double_precision() -> Iterator[None]:
    """Build or compile in double precision, whatever the user's own models use."""
    with (
        LIBRARY_LOCK,
        pytensor.config.change_flags(floatX="float64", warn_float64="ignore"),
        ignoring(category=NumbaPerformanceWarning),  # on generated code, which no user can change
        ignoring("PyTensor could not link to a BLAS"),  # Numba has its own
    ):
        yield


def model_data(density: Density) -> dict[str, Array]:
    """Give the value of each of the model's `pm.Data`, by name."""
    return density.arrays() | {LAYOUT: np.array(density.layout)}


@double_precision()
def sampled_model(density: Density) -> pm.Model:
    """Build the model. Its deterministics are θ, σ in the geometry's unit, and any γ, ν, τ, λ."""
    with pm.Model(model=None) as model:  # no part of a model that the user has open
        positions = pm.Data(LAYOUT, np.array(density.layout))
        stops = FreeLayout(*(positions[part] for part in range(len(FreeLayout._fields))))
        symbolic = density.converted(pm.Data)
        free = pm.Flat("free", shape=(stops.tails,))
        terms: list[Tensor] = []

        log_sigma = pt.constant(0.0, dtype="float64")
        if symbolic.sigma:
            log_sigma = symbolic.sigma.log_median + symbolic.sigma.log_sd * free[stops.theta]
            terms.append(_log_sigma_prior(symbolic.sigma, log_sigma))
        sigma = pm.Deterministic("relative_sigma", pt.exp(log_sigma))

        # What θ's likelihood scales with: σ, or a sandwich's s.
        log_scale = log_sigma
        scale = sigma
        if isinstance(symbolic.likelihood, SandwichLikelihood):
            log_scale = _log_sandwich_scale(symbolic.likelihood, free[-1])
            scale = pt.exp(log_scale)

        mean, variance = symbolic.gaussian.given(scale)
        normals = free[: stops.theta]
        if bounds := symbolic.bounds:
            walls = bounds.walls.given(mean, pt.sqrt(variance))
            normals, log_jacobian, _ = folded(bounds.fold, walls, normals)
            terms.append(log_jacobian)
        theta = symbolic.gaussian.axes @ (mean + pt.sqrt(variance) * normals)
        terms.append(pt.log(variance).sum() / 2)  # the Jacobian
        if symbolic.horseshoe:
            log_scales = free[stops.gamma : stops.horseshoe]
            horseshoe = symbolic.horseshoe
            if scale is not sigma:  # its prior still scales with σ
                horseshoe = replace(horseshoe, scale=horseshoe.scale * sigma / scale)
            theta, horseshoe_prior = _horseshoe(horseshoe, theta, log_scale, log_scales)
            terms.append(horseshoe_prior)
        pm.Deterministic("theta", theta)
        for factor in symbolic.families.values():
            z = factor.offset + factor.rows @ theta
            terms.append(standard_log_prior(factor.family, z, **factor.shapes))

        log_sd = log_sigma
        if slopes := symbolic.variance:
            free_gamma = free[stops.sigma : stops.gamma]
            gamma = pm.Deterministic("gamma", slopes.centre + slopes.basis @ free_gamma)
            z = (gamma - slopes.prior_means) / slopes.prior_sds
            terms.append(standard_log_prior(Normal, z))
            log_sd = log_sigma + free_gamma @ slopes.z / 2
        pm.Potential("priors", pt.add(*terms))
        pm.Potential("likelihood", _likelihood(symbolic.likelihood, theta, log_sd, free[-1]))
    return model


def model_with_coefficients(estimate: Estimate, settings: Settings, geometry: Geometry) -> pm.Model:
    """Build the same model, with the user's coefficients and σ as deterministics too."""
    kept = estimate.coordinates.kept
    with double_precision(), sampled_model(geometry.density) as model:
        model.add_coord("term", list(settings.coef))
        theta = geometry.whitened(model["theta"])
        coef = estimate.params[kept] + estimate.coordinates.loadings[kept] @ theta
        pm.Deterministic("coef", coef, dims="term")
        pm.Deterministic("sigma", geometry.unit * model["relative_sigma"])
    return model


def _log_sigma_prior(factor: SigmaFactor, log_sigma: Tensor) -> Tensor:
    """Give the log-density of log σ, whose Jacobian is σ."""
    if issubclass(factor.family, Improper):
        return (factor.family.power + 1) * log_sigma
    return log_sigma + standard_log_prior(factor.family, pt.exp(log_sigma) * factor.relative_unit)


def _horseshoe(
    factor: HorseshoeFactor, theta: Tensor, log_sigma: Tensor, log_scales: Tensor
) -> tuple[Tensor, Tensor]:
    """Give θ with each coefficient shrunk as its prior scale would alone, and the log-prior.

    That removes the funnel. With ρ the prior sd over the standard error and κ = ρ²/(1 + ρ²), a
    coefficient becomes κ·estimate + √κ·deviation. The Jacobian √κ cancels the prior's 1/ρ as ρ
    goes to zero.
    """
    pm.Deterministic("tau", pt.exp(log_scales[0]))
    pm.Deterministic("lambda", pt.exp(log_scales[1:]))
    rho = factor.scale * pt.exp(log_scales[0] + log_scales[1:])
    deviation = factor.rows @ theta
    total_sd = pt.sqrt(1 + rho * rho)
    unshrunk = rho / total_sd * factor.offset + deviation
    theta = theta + factor.inverse @ (rho / total_sd * unshrunk - factor.offset - deviation)
    z = unshrunk / (total_sd * pt.exp(log_sigma))
    prior = standard_log_prior(Normal, z) - (pt.log(total_sd) + log_sigma).sum()
    scales_prior = log_prior(HORSESHOE_SCALE_PRIOR, pt.exp(log_scales))
    return theta, prior + scales_prior + log_scales.sum()


def _log_sandwich_scale(data: SandwichLikelihood, free_tails: Tensor) -> Tensor:
    return data.log_median + data.log_sd * free_tails


def _summary_likelihood(data: SummaryLikelihood, squares: Tensor, log_sd: Tensor) -> Tensor:
    return -data.nobs * log_sd - (data.ssr + squares) * pt.exp(-2 * log_sd) / 2


def _likelihood(data: Likelihood, theta: Tensor, log_sd: Tensor, free_tails: Tensor) -> Tensor:
    """Give the log-likelihood, with the log-prior of ν or s if it has one."""
    if isinstance(data, SummaryLikelihood):
        return _summary_likelihood(data, (theta * theta).sum(), log_sd)
    if isinstance(data, SandwichLikelihood):
        log_scale = _log_sandwich_scale(data, free_tails)
        of_theta = _summary_likelihood(data.coefficients, (theta * theta).sum(), log_scale)
        return of_theta + _summary_likelihood(data.residuals, 0.0, log_sd)
    squares = pt.square((data.e - theta @ data.q) * pt.exp(-log_sd))
    if not data.is_student:
        return -(data.counts * (log_sd + squares / 2)).sum()
    log_nu = data.log_nu + LOG_NU_SD * free_tails
    nu = pm.Deterministic("nu", pt.exp(log_nu))
    constant = data.nobs * (pt.gammaln((nu + 1) / 2) - pt.gammaln(nu / 2) - log_nu / 2)
    prior = log_prior(NU_PRIOR, nu) + log_nu
    kernel = log_sd + (nu + 1) / 2 * pt.log1p(squares / nu)
    return prior + constant - (data.counts * kernel).sum()
