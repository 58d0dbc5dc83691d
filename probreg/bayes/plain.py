"""The plain, row-wise PyMC model, in the user's own coefficients, for users to extend."""

from dataclasses import astuple
from typing import Any

import numpy as np

from probreg.bayes.geometry import horseshoe_scales
from probreg.bayes.importing import importing
from probreg.bayes.sampled import own_settings
from probreg.bayes.settings import NU_PRIOR, Settings
from probreg.core.arrays import Array
from probreg.design.recipe import Batch
from probreg.diagnostics.evidence import Evidence
from probreg.inference.estimate import Estimate
from probreg.priors import Horseshoe, Jeffreys, Prior

with importing():
    import pymc as pm
    import pytensor.tensor as pt
    from pymc.logprob.transforms import Transform

_PARAMETERS = {
    "Flat": (),
    "Normal": ("mu", "sigma"),
    "StudentT": ("nu", "mu", "sigma"),
    "Laplace": ("mu", "b"),
    "HalfNormal": ("sigma",),
    "HalfCauchy": ("beta",),
    "Exponential": ("lam",),
}


class _Whitening(Transform):
    """Lets `pm.sample` move in least-squares standard errors, whatever the columns' units."""

    name, ndim_supp = "whitened", 1

    def __init__(self, estimate: Estimate) -> None:
        solution = estimate.solution
        self.centre = solution.params[solution.kept, 0]
        self.matrix = solution.loadings[solution.kept] * np.sqrt(estimate.scale)

    def forward(self, value: Any, *inputs: Any) -> Any:
        return (value - self.centre) @ np.linalg.inv(self.matrix).T

    def backward(self, value: Any, *inputs: Any) -> Any:
        return self.centre + value @ self.matrix.T

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.full(value.shape[:-1], np.linalg.slogdet(self.matrix)[1])


def plain_model(evidence: Evidence, settings: Settings) -> pm.Model:
    """Build y ~ Normal(X·coef, σ/√w). Rows with frequency weights are repeated."""
    estimate = evidence.estimate
    solution, spread = estimate.solution, estimate.recipe.spread

    def columns(batch: Batch) -> Array:
        precision = batch.given_precision if settings.gamma else batch.precision
        parts = [
            np.ones(batch.size) if precision is None else precision,
            batch.unshifted().dense[np.r_[solution.width, solution.kept]],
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
    coords = {"term": list(settings.coef), "row": np.arange(len(y))}
    with own_settings(), pm.Model(coords=coords, model=None) as model:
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


def _variable(name: str | None, priors: list[Prior], **shape: Any) -> Any:
    """Make one variable for priors of one family: a vector if given a shape, else a scalar."""
    family = type(priors[0]).__name__
    values = np.array(list(map(astuple, priors))).T if shape else astuple(priors[0])
    arguments = dict(zip(_PARAMETERS[family], values, strict=True)) | shape
    return getattr(pm, family)(name, **arguments) if name else getattr(pm, family).dist(**arguments)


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
    """Make `coef` one free variable, so that a posterior's `idata` fits this model."""
    solution, priors = evidence.estimate.solution, list(settings.coef.values())
    groups: dict[type, list[int]] = {}
    for at, prior in enumerate(priors):
        groups.setdefault(type(prior), []).append(at)
    scales = pt.ones(1)
    if shrunk := groups.get(Horseshoe):
        pm.modelcontext(None).add_coord("shrunk_term", settings.shrunk)
        tau = pm.HalfCauchy("tau", 1.0)
        scales = tau * pm.HalfCauchy("lambda", 1.0, shape=len(shrunk), dims="shrunk_term")
        scales = scales * sigma * horseshoe_scales(evidence.estimate)[shrunk]
    # The prior of a centred intercept is on coef[0] + means·coef.
    means = (
        (solution.shift + solution.means)[solution.kept]
        * (np.arange(len(priors)) > 0)
        * settings.centred
    )
    order = np.argsort(np.concatenate(list(groups.values())))

    def parts(scales: Any) -> list[Any]:
        return [
            pm.Normal.dist(0, scales, shape=len(own))
            if family is Horseshoe
            else _variable(None, [priors[at] for at in own], shape=len(own))
            for family, own in groups.items()
        ]

    @own_settings()  # PyMC calls these later, under the user's settings
    def dist(scales: Any, size: Any) -> Any:
        values = pt.concatenate(parts(scales))[order]
        return values[0].inc(-means @ values)

    @own_settings()
    def logp(coef: Any, scales: Any) -> Any:
        values = coef[0].inc(means @ coef)
        return pt.add(
            *(
                pm.logp(part, values[own]).sum()
                for part, own in zip(parts(scales), groups.values(), strict=True)
            )
        )

    def start(*_: Any) -> Any:
        return pt.as_tensor(solution.params[solution.kept, 0])

    return pm.CustomDist(
        "coef",
        scales,
        dist=dist,
        logp=logp,
        support_point=start,
        signature="(h)->(k)",
        default_transform=_Whitening(evidence.estimate),
        dims="term",
    )
