"""A posterior in coordinates where it is close to a standard normal, whatever the data's units.

θ is the whitened coefficients' distance from a centre, in units of a rough σ. Each prior is a
standard one on offset + rows·θ. With a normal likelihood and fixed weights, nothing here grows
with the rows.
"""

from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from probreg.bayes.gaussian import Gaussian
from probreg.bayes.modes import Priors
from probreg.bayes.settings import Settings
from probreg.bayes.ties import check_ties
from probreg.core.arrays import Array, column_squares
from probreg.design.recipe import Batch
from probreg.diagnostics.evidence import Evidence
from probreg.inference.estimate import Estimate, Residuals
from probreg.inference.variance import centred_columns
from probreg.priors import Horseshoe, Laplace, Normal, Prior, StudentT


@dataclass(frozen=True)
class Geometry:
    """The arrays that define a sampled model, and the map back to the fit's coordinates."""

    data: dict[str, Array]
    gaussian: Gaussian
    log_sigma: tuple[Array, Array] | None  # its distribution function under `gaussian`
    centre: Array  # whitened, from least squares
    unit: float
    rivalled: bool  # whether a second mode matters, which the sampler will not reach


def row_arrays(estimate: Estimate, settings: Settings, batch: Batch) -> Array:
    """Give a batch's count, residual, whitened row and centred z, stacked in that order."""
    at, spread = Residuals(estimate, batch), estimate.recipe.spread
    z = (
        spread.columns(batch)[1:] - settings.z_means[:, None]
        if spread and settings.gamma
        else np.empty((0, batch.size))
    )
    return np.vstack(
        [np.ones(batch.size) if at.counts is None else at.counts, at.e, at.whitened(), z]
    )


def geometry_of(evidence: Evidence, settings: Settings) -> Geometry:
    estimate = evidence.estimate
    solution, n = estimate.solution, estimate.nobs
    rank, data = solution.rank, {}
    centre, unit = np.zeros(rank), 1.0 if estimate.known else np.sqrt(estimate.ssr / n)
    if settings.rowwise:
        stacked = evidence.rows.gather(
            lambda batch: row_arrays(estimate, settings, batch), width=rank
        )
        counts, e, q, z = stacked[0], stacked[1], stacked[2 : 2 + rank], stacked[2 + rank :]
        if settings.likelihood == "student":
            if not estimate.known:
                check_ties(evidence, q, e, counts)
            centre, unit = _resistant(q, e, counts, estimate.known)
        data = {"counts": counts, "e": (e - centre @ q) / unit, "q": q}
        if settings.gamma:
            data |= _variance_data(evidence, settings, z)

    priors = list(settings.coef.values())
    rows, values = solution.loadings[solution.kept], solution.params[solution.kept, 0]
    if settings.centred:
        rows[0], values[0] = (
            solution.ones / solution.weight,
            solution.mean_response,
        )
    rows, values = rows * unit, values + rows @ centre
    located = {at: form for at, prior in enumerate(priors) if (form := _standard_form(prior))}
    mu, sd, df = np.array(list(located.values())).reshape(-1, 3).T
    offset, standard = (values[list(located)] - mu) / sd, rows[list(located)] / sd[:, None]
    for family in (Normal, StudentT, Laplace):
        if (own := np.array([isinstance(priors[at], family) for at in located], bool)).any():
            name = family.__name__
            data |= {f"{name}_offset": offset[own], f"{name}_rows": standard[own]}
            data |= {"StudentT_df": df[own]} if family is StudentT else {}
    if shrunk := [at for at, prior in enumerate(priors) if isinstance(prior, Horseshoe)]:
        data |= _horseshoe_data(estimate, rows, values, shrunk, unit)

    mode, rivalled = Priors(offset, standard, df, settings.sigma, n, unit).heaviest_mode()
    gaussian, log_sigma = mode.gaussian, mode.log_sigma
    data |= {"axes": gaussian.axes, "strength": gaussian.strength, "target": gaussian.target}
    data["size"] = np.array([n, estimate.ssr / unit**2])
    if log_sigma:
        low, middle, high = np.interp([0.16, 0.5, 0.84], log_sigma[1], log_sigma[0])
        data["log_sigma"] = np.array(
            [middle, (high - low) / 2, unit / _sigma_scale(settings.sigma, unit)]
        )
    return Geometry(data, gaussian, log_sigma, centre, float(unit), rivalled)


def _standard_form(prior: Prior) -> tuple[float, float, float] | None:
    """Give a prior's centre, scale and df: infinite for a normal, NaN for a Laplace."""
    match prior:
        case Normal(mu, sd):
            return mu, sd, np.inf
        case StudentT(df, mu, sd):
            return mu, sd, df
        case Laplace(mu, b):
            return mu, b, np.nan
    return None


def _sigma_scale(prior: Any, unit: float) -> float:
    return (
        1 / prior.rate
        if hasattr(prior, "rate")
        else getattr(prior, "sd", getattr(prior, "scale", unit))
    )


def _resistant(q: Array, e: Array, counts: Array, known: bool) -> tuple[Array, float]:
    """Fit with t(4) errors by reweighting, so that outliers do not mislead the coordinates."""
    weights, floor = counts, 1e-8 * np.sqrt(np.mean(e * e))
    for _ in range(50):
        centre = np.linalg.lstsq((q * weights) @ q.T, q @ (weights * e))[0]
        squares = np.square(e - centre @ q)
        scale = (
            1.0
            if known
            else max(np.sqrt(weights @ squares / max(weights.sum() - len(q), 1)), floor)
        )
        weights = counts * 5 / (4 + squares / scale**2)
    return centre, scale


def _variance_data(evidence: Evidence, settings: Settings, z: Array) -> dict[str, Array]:
    spread = evidence.estimate.recipe.spread
    assert spread is not None
    basis = np.sqrt(2) * centred_columns(evidence.rows)[1]  # the information on γ is Z'Z/2
    prior = np.array(list(map(astuple, settings.gamma.values()))).T
    return {
        "z": basis.T @ z,
        "gamma_basis": basis,
        "gamma_centre": spread.gamma[1:],
        "gamma_prior": prior,
    }


def horseshoe_scales(estimate: Estimate) -> Array:
    """Give 1/(√n·sd(x)) for each kept column, or 1/‖x‖ for a constant one."""
    solution = estimate.solution
    sds = solution.sds[: solution.width]
    varying = sds > 1e-8 * solution.typical
    return 1 / (np.where(varying, sds, solution.typical) * np.sqrt(solution.weight))[solution.kept]


def _horseshoe_data(
    estimate: Estimate, rows: Array, values: Array, shrunk: list[int], unit: float
) -> dict[str, Array]:
    errors = np.sqrt(column_squares(rows.T))
    unit_rows = rows / errors[:, None]
    return {
        "Horseshoe_rows": unit_rows[shrunk],
        "Horseshoe_inverse": np.linalg.inv(unit_rows)[:, shrunk],
        "Horseshoe_offset": (values / errors)[shrunk],
        "Horseshoe_scale": (unit * horseshoe_scales(estimate) / errors)[shrunk],
    }
