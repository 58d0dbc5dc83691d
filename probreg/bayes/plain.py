"""The plain, row-wise PyMC model, in the user's own coefficients, for users to extend."""

from dataclasses import astuple
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from probreg.bayes.geometry import horseshoe_scales
from probreg.bayes.sampled import NU_PRIOR
from probreg.bayes.settings import Settings
from probreg.core.arrays import Array
from probreg.design.recipe import Batch
from probreg.diagnostics.evidence import Evidence
from probreg.priors import Horseshoe, Jeffreys, Prior

_PARAMETERS = {
    **{
        "Flat": (),
        "Normal": ("mu", "sigma"),
        "StudentT": ("nu", "mu", "sigma"),
        "Laplace": ("mu", "b"),
    },
    **{"HalfNormal": ("sigma",), "HalfCauchy": ("beta",), "Exponential": ("lam",)},
}


def plain_model(evidence: Evidence, settings: Settings) -> pm.Model:
    """Build y ~ Normal(X·coef, σ/√w). Rows with frequency weights are repeated."""
    estimate = evidence.estimate
    solution, spread = estimate.solution, estimate.recipe.spread

    def columns(batch: Batch) -> Array:
        precision = batch.given_precision if settings.gamma else batch.precision
        parts = [
            np.ones(batch.size) if precision is None else precision,
            batch.filled("raw").dense[np.r_[solution.width, solution.kept]],
        ]
        if spread and settings.gamma:
            parts.append(spread.columns(batch)[1:] - settings.z_means[:, None])
        return np.repeat(
            np.vstack(parts), 1 if batch.counts is None else batch.counts.astype(int), axis=1
        )

    stacked = evidence.rows.gather(columns, width=solution.width)
    weights, y, x, z = (
        stacked[0],
        stacked[1],
        stacked[2 : 2 + solution.rank],
        stacked[2 + solution.rank :],
    )
    with pm.Model(coords={"term": list(settings.coef), "row": np.arange(len(y))}) as model:
        sigma = _sigma(settings.sigma)
        coef = _coefficients(evidence, settings, sigma)
        mean, sd = pm.Data("X", x.T, dims=("row", "term")) @ coef, sigma
        if estimate.recipe.has_precisions:
            sd = sd / pt.sqrt(pm.Data("weights", weights, dims="row"))
        if settings.gamma:
            model.add_coord("variance_term", list(settings.gamma))
            gamma = _variable("gamma", list(settings.gamma.values()), dims="variance_term")
            sd = sd * pt.exp(pm.Data("Z", z.T, dims=("row", "variance_term")) @ gamma / 2)
        if settings.likelihood == "student":
            pm.StudentT(
                "y", nu=pm.Gamma("nu", **NU_PRIOR), mu=mean, sigma=sd, observed=y, dims="row"
            )
        else:
            pm.Normal("y", mean, sd, observed=y, dims="row")
    return model


def _variable(name: str, priors: list[Prior], **shape: Any) -> Any:
    """Make one variable for priors of one family: a vector if given a shape, else a scalar."""
    family = type(priors[0]).__name__
    values = np.array(list(map(astuple, priors))).T if shape else astuple(priors[0])
    return getattr(pm, family)(name, **dict(zip(_PARAMETERS[family], values, strict=True)), **shape)


def _sigma(prior: Prior | None) -> Any:
    if prior is None:
        return pt.constant(1.0, dtype="float64")
    if astuple(prior):
        return _variable("sigma", [prior])
    sigma = pm.HalfFlat("sigma")
    if isinstance(prior, Jeffreys):
        pm.Potential("jeffreys", -pt.log(sigma))
    return sigma


def _coefficients(evidence: Evidence, settings: Settings, sigma: Any) -> Any:
    solution, priors = evidence.estimate.solution, list(settings.coef.values())
    groups: dict[type, list[int]] = {}
    for at in range(settings.centred, len(priors)):
        groups.setdefault(type(priors[at]), []).append(at)
    if len(groups) == 1 and Horseshoe not in groups and not settings.centred:
        return _variable("coef", priors, dims="term")
    coef = pt.zeros(len(priors))
    for family, own in groups.items():
        name = f"coef_{family.__name__.lower()}"
        if family is Horseshoe:
            scales = pm.HalfCauchy("tau", 1.0) * pm.HalfCauchy("lambda", 1.0, shape=len(own))
            part = pm.Normal(name, 0, sigma * scales * horseshoe_scales(evidence.estimate)[own])
        else:
            part = _variable(name, [priors[at] for at in own], shape=len(own))
        coef = coef[own].set(part)
    if settings.centred:
        means = (solution.shift + solution.means)[solution.kept]
        coef = coef[0].set(_variable("centred_intercept", priors[:1]) - means @ coef)
    return pm.Deterministic("coef", coef, dims="term")
