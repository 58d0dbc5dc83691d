"""Student-t errors: their density, their likelihood's modes, and the ties that defeat them.

Wild rows give two modes. One follows the majority, with a small σ and ν. The other is near least
squares, and takes them for ordinary scatter. Either can be the heavier, so both are sought.

If k of n rows lie exactly on one plane of p columns, the density of log σ goes as σ to the power
(n - k)·ν - (k - p) near zero. As ν is free to fall, many ties draw both σ and ν towards zero.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.bayes.model.modes import APART
from probreg.bayes.model.observations import Observations
from probreg.bayes.model.settings import NU_RATE, NU_SHAPE
from probreg.errors import ProbregError
from probreg.estimators.estimate import Estimate
from probreg.estimators.resistant.majority import Line, majority_line
from probreg.numerics.arrays import Array
from probreg.numerics.distributions import t_log_density

LOG_NU_RANGE = np.log([0.05, 100])
MOST_STEPS = 300
CONVERGED = 1e-4  # a step, relative to σ
ROUNDING = 1e-13  # of a residual, relative to the response
LEAST_INFORMATION = 1e-12  # in a direction, as a share of least squares'
TIED = 100  # times that rounding


@dataclass(frozen=True, eq=False)
class StudentMode:
    """A normal approximation to the likelihood, times ν's prior, around one mode."""

    centre: Array  # the whitened coefficients, less the fit's
    scale: float
    nu: float
    root: Array  # of their covariance
    log_scale_sd: float
    log_mass: float

    def is_apart_from(self, other: Self) -> bool:
        return min(self._distance_to(other), other._distance_to(self)) > APART

    def _distance_to(self, other: Self) -> float:
        of_centre = np.linalg.solve(self.root, other.centre - self.centre)
        of_scale = np.log(other.scale / self.scale) / self.log_scale_sd
        return float(np.linalg.norm(np.r_[of_centre, of_scale]))


class StudentSearch(NamedTuple):
    """The likelihood's modes, and the line of the majority if the fit is not that itself."""

    modes: list[StudentMode]
    majority: Line | None


def student_modes(estimate: Estimate, rows: Observations) -> StudentSearch:
    """Climb from the fit, and from the majority's line. A resistant fit asks for that alone."""
    starts = [Line(np.zeros(estimate.rank), np.sqrt(estimate.scale))]
    majority = None
    if not estimate.description.resistance:
        if not estimate.is_scale_known:
            _refuse_ties(estimate, rows, _tied_responses(rows))
        majority = majority_line(rows.q, rows.e, rows.counts)
        starts += filter(None, [majority])
    return StudentSearch([_climb(estimate, rows, start) for start in starts], majority)


def has_left(majority: Line, theta: Array, nobs: int) -> bool:
    """Tell whether pooled draws are far from that line, in their own sds and in the rows' scale."""
    gap = theta.mean(axis=0) - majority.coef
    length = np.linalg.norm(gap)
    is_certain = length**2 > APART * (theta @ gap).std()
    return bool(is_certain and length > majority.scale * np.sqrt(nobs))


def _refuse_ties(estimate: Estimate, rows: Observations, tied: Array) -> None:
    if not tied.any():
        return
    instead = (
        "the fit's own intervals" if estimate.description.resistance else 'likelihood="normal"'
    )
    values = np.unique(rows.response[tied])
    name = estimate.recipe.response
    where = f"at {name} = {values[0]:g}" if len(values) == 1 else "on one exact fit"
    raise ProbregError(
        f"{rows.counts[tied].sum():,.0f} of {rows.counts.sum():,.0f} rows are tied {where}. A "
        "Student-t likelihood takes all the others for outliers, and σ collapses to 0. Use "
        f"{instead}, or model the tied rows apart from the rest."
    )


def _weighted_fit(q: Array, e: Array, weights: Array) -> Array:
    return np.linalg.lstsq((q * weights) @ q.T, q @ (weights * e))[0]


def _tied_responses(rows: Observations) -> Array:
    """Mark the rows of the commonest response, if they collapse σ even at ν = 1."""
    codes = np.unique(rows.response, return_inverse=True)[1]
    tied = codes == np.bincount(codes, rows.counts).argmax()
    if rows.counts[tied].sum() - len(rows.q) > rows.counts[~tied].sum():
        return tied
    return np.zeros_like(tied)


def _climb(estimate: Estimate, rows: Observations, start: Line) -> StudentMode:
    """Climb by EM. Rows that are fitted exactly, as σ vanishes, are refused."""
    mean_squares = estimate.coordinates.weight * estimate.mean_response**2
    floor = ROUNDING * np.sqrt((mean_squares + estimate.ess + estimate.ssr) / estimate.nobs)
    centre, sigma = start.coef, 1.0 if estimate.is_scale_known else max(start.scale, floor / 2)
    e = rows.e - centre @ rows.q
    df = rows.counts.sum() - len(rows.q)
    for _ in range(MOST_STEPS):
        squares = np.square(e / sigma)
        nu = _likeliest_nu(squares, rows.counts)
        weights = rows.counts * (nu + 1) / (nu + squares)
        step = _weighted_fit(rows.q, e, weights)
        e, centre = e - step @ rows.q, centre + step
        previous = sigma
        if not estimate.is_scale_known:
            sigma = np.sqrt(weights @ np.square(e) / df)
        if sigma < floor:
            _refuse_ties(estimate, rows, np.abs(e) < TIED * floor)
        if max(abs(sigma - previous), np.linalg.norm(step) / np.sqrt(df + 1)) < CONVERGED * sigma:
            break
    return _mode_at(rows, centre, sigma, nu)


def _mode_at(rows: Observations, centre: Array, sigma: float, nu: float) -> StudentMode:
    """Take the curvature from the information (Lange, Little and Taylor 1989), as rows count."""
    squares = np.square((rows.e - centre @ rows.q) / sigma)
    weights = rows.counts * (nu + 1) / (nu + squares)
    values, vectors = np.linalg.eigh((rows.q * weights) @ rows.q.T * (nu + 1) / (nu + 3))
    sds = sigma / np.sqrt(np.maximum(values, LEAST_INFORMATION))

    nobs = rows.counts.sum()
    trigammas = scipy.special.polygamma(1, [nu / 2, (nu + 1) / 2]) @ [1, -1]
    of_log_nu = nu * nu * trigammas / 4 - nu * (nu + 5) / (2 * (nu + 1) * (nu + 3))
    shared = -2 * nu / ((nu + 1) * (nu + 3))
    information = nobs * np.array([[2 * nu / (nu + 3), shared], [shared, of_log_nu]])
    information[1, 1] += NU_RATE * nu

    height = _log_nu_density(np.log(nu), squares, rows.counts) - nobs * np.log(sigma)
    log_mass = height + np.log(sds).sum() - np.linalg.slogdet(information)[1] / 2
    log_scale_sd = np.sqrt(np.linalg.inv(information)[0, 0])
    return StudentMode(centre, sigma, nu, vectors * sds @ vectors.T, log_scale_sd, log_mass)


def _log_nu_density(log_nu: float, squares: Array, counts: Array) -> float:
    """Give that of log ν's posterior, given the squares of the standardised residuals."""
    nu = np.exp(log_nu)
    return float(NU_SHAPE * log_nu - NU_RATE * nu + counts @ t_log_density(squares, nu))


def _likeliest_nu(squares: Array, counts: Array) -> float:
    found = scipy.optimize.minimize_scalar(
        lambda log_nu: -_log_nu_density(log_nu, squares, counts),
        bounds=LOG_NU_RANGE,
        options={"xatol": CONVERGED},
    )
    return float(np.exp(found.x))
