"""Student-t errors: their density, a fit that resists outliers, and the ties that defeat them.

If k of n rows lie exactly on one plane of p columns, the density of log σ goes as σ to the power
(n - k)·ν - (k - p) near zero. As ν is free to fall, many ties draw both σ and ν towards zero.
"""

from typing import NamedTuple

import numpy as np

from probreg.bayes.model.observations import Observations
from probreg.bayes.model.settings import NU_RATE, NU_SHAPE
from probreg.errors import ProbregError
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array
from probreg.numerics.distributions import t_log_density

RESISTANT_DF = 4  # the usual choice for a robust fit (Lange, Little and Taylor 1989)
RESISTANT_STEPS = 50
LEAST_SCALE = 1e-8  # of a resistant fit, against that of least squares
NU_GRID = np.geomspace(0.05, 100, 30)
MOST_STEPS = 300
CONVERGED = 1e-4  # a relative change in σ
ROUNDING = 1e-13  # of a residual, relative to the response
TIED = 100  # times that rounding


class RoughFit(NamedTuple):
    """Whitened coefficients, less the fit's, and the scale and the tails of the errors."""

    centre: Array
    scale: float
    log_nu: float = 2.0


def resistant_fit(rows: Observations, is_scale_known: bool) -> RoughFit:
    """Fit by reweighting, so that outliers do not mislead the sampler's coordinates."""
    floor = LEAST_SCALE * np.sqrt(np.mean(rows.e * rows.e))
    weights = rows.counts
    scale = 1.0
    for _ in range(RESISTANT_STEPS):
        centre = _weighted_fit(rows.q, rows.e, weights)
        squares = np.square(rows.e - centre @ rows.q)
        if not is_scale_known:
            df = max(weights.sum() - len(rows.q), 1)
            scale = max(np.sqrt(weights @ squares / df), floor)
        weights = rows.counts * (RESISTANT_DF + 1) / (RESISTANT_DF + squares / scale**2)
    return RoughFit(centre, scale)


def check_ties(estimate: Estimate, rows: Observations) -> None:
    """Refuse rows whose ties would take σ to zero."""
    tied = _tied_responses(rows)
    if not tied.any():
        df = rows.counts.sum() - len(rows.q)
        _, tied = _climb(estimate, rows, np.sqrt(rows.counts @ np.square(rows.e) / df))
    _refuse_ties(estimate, rows, tied)


def nearest_mode(estimate: Estimate, rows: Observations) -> RoughFit:
    """Climb from a resistant fit. Wild rows make other modes, which ν = 4 could slide into."""
    mode, tied = _climb(estimate, rows, np.sqrt(estimate.scale))
    _refuse_ties(estimate, rows, tied)
    return mode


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


def _climb(estimate: Estimate, rows: Observations, sigma: float) -> tuple[RoughFit, Array]:
    """Climb from the fit by EM, and mark the rows that are fitted exactly if σ vanishes."""
    mean_squares = estimate.coordinates.weight * estimate.mean_response**2
    floor = ROUNDING * np.sqrt((mean_squares + estimate.ess + estimate.ssr) / estimate.nobs)
    e, centre = rows.e, np.zeros(len(rows.q))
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
        if sigma < floor or abs(sigma / previous - 1) < CONVERGED:
            break
    tied = (np.abs(e) < TIED * floor) & (sigma < floor)
    return RoughFit(centre, sigma, float(np.log(nu))), tied


def _likeliest_nu(squares: Array, counts: Array) -> float:
    """Give the mode of log ν's posterior, given the squares of the standardised residuals."""
    prior = NU_SHAPE * np.log(NU_GRID) - NU_RATE * NU_GRID
    return NU_GRID[np.argmax(prior + [counts @ t_log_density(squares, nu) for nu in NU_GRID])]
