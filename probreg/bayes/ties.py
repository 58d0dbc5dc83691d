"""Ties under a Student-t likelihood, which can leave σ without a posterior.

If k of n rows lie exactly on one plane of p columns, the density of log σ goes as σ to the power
(n - k)·ν - (k - p) near zero. As ν is free to fall, many ties draw both σ and ν towards zero.
"""

import numpy as np
from scipy import special

from probreg.bayes.settings import NU_PRIOR
from probreg.core.arrays import Array
from probreg.diagnostics.evidence import Evidence
from probreg.errors import ProbregError

NU_GRID = np.geomspace(0.05, 100, 30)
MOST_STEPS = 300
CONVERGED = 1e-4  # a relative change in σ
ROUNDING = 1e-13  # of a residual, relative to the response
TIED = 100  # times that rounding


def check_ties(evidence: Evidence, q: Array, e: Array, counts: Array) -> None:
    """Refuse whitened rows `q` with residuals `e` if their ties would take σ to zero."""
    estimate = evidence.estimate
    solution = estimate.solution
    y = evidence.rows.gather(lambda batch: batch.unshifted().dense[solution.width])
    squares = solution.weight * solution.mean_response**2 + estimate.ess + estimate.ssr
    tied = _majority(y, counts, solution.rank)
    if not tied.any():
        tied = _tied_rows(q, e, counts, floor=ROUNDING * np.sqrt(squares / estimate.nobs))
    if not tied.any():
        return
    values = np.unique(y[tied])
    name = estimate.recipe.responses[0].name
    where = f"at {name} = {values[0]:g}" if len(values) == 1 else "on one exact fit"
    raise ProbregError(
        f"{counts[tied].sum():,.0f} of {counts.sum():,.0f} rows are tied {where}. A Student-t "
        "likelihood takes all the others for outliers, and σ collapses to 0. Use "
        'likelihood="normal", or model the tied rows apart from the rest.'
    )


def _majority(y: Array, counts: Array, columns: int) -> Array:
    """Mark the rows of the commonest response, if they collapse σ even at ν = 1."""
    values, codes = np.unique(y, return_inverse=True)
    tied = y == values[np.bincount(codes, counts).argmax()]
    if counts[tied].sum() - columns > counts[~tied].sum():
        return tied
    return np.zeros_like(tied)


def _tied_rows(q: Array, e: Array, counts: Array, floor: float) -> Array:
    """Climb from least squares by EM, and mark the rows that are fitted exactly if σ vanishes."""
    df = counts.sum() - len(q)
    sigma = np.sqrt(counts @ np.square(e) / df)
    for _ in range(MOST_STEPS):
        squares = np.square(e / sigma)
        nu = max(NU_GRID, key=lambda nu: _log_posterior(nu, squares, counts))
        weights = counts * (nu + 1) / (nu + squares)
        e = e - np.linalg.lstsq((q * weights) @ q.T, q @ (weights * e))[0] @ q
        before = sigma
        sigma = np.sqrt(weights @ np.square(e) / df)
        if sigma < floor:
            return np.abs(e) < TIED * floor
        if abs(sigma / before - 1) < CONVERGED:
            break
    return np.zeros(len(e), dtype=bool)


def _log_posterior(nu: float, squares: Array, counts: Array) -> float:
    """Give the log-density of log ν, given the squares of the standardised residuals."""
    prior = NU_PRIOR["alpha"] * np.log(nu) - NU_PRIOR["beta"] * nu
    constant = -special.betaln(0.5, nu / 2) - np.log(nu) / 2
    return prior + counts.sum() * constant - (nu + 1) / 2 * (counts @ np.log1p(squares / nu))
