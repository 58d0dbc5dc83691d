"""Tukey's bisquare, of residuals u in units of its cut-off, and the M scale that it defines."""

import numpy as np

from probreg.numerics.arrays import Array

# The cut-offs, in scales. The first makes the scale an sd under normal errors, with half the rows
# free to be wild. The second gives the coefficients 95% of least squares' efficiency.
S_CUTOFF = 1.54764
M_CUTOFF = 4.685061
BREAKDOWN = 0.5
MOST_STEPS = 100
LONGEST_STEP = 3.0  # in the log of the scale


def _inside(u: Array) -> Array:
    """Give 1 - u², or 0 past the cut-off."""
    return np.maximum(1 - u * u, 0)


def rho(u: Array) -> Array:
    """Give the loss, which rises from 0 to 1."""
    inside = _inside(u)
    return 1 - inside * inside * inside


def weight(u: Array) -> Array:
    """Give ψ(u)/u, where ψ = ρ'/6."""
    return np.square(_inside(u))


def psi_slope(u: Array) -> Array:
    inside = _inside(u)
    return inside * (5 * inside - 4)


def m_scale(
    residuals: Array, counts: Array, df: float, start: Array, floor: float, tolerance: float
) -> Array:
    """Solve Σρ = df/2 for each row of `residuals`, by Newton's method on log s within a bracket."""
    squares = np.square(residuals / S_CUTOFF)
    least = np.log(floor)
    log_scale = np.log(np.maximum(start, floor))
    low, high = np.full_like(log_scale, -np.inf), np.full_like(log_scale, np.inf)
    active = np.arange(len(log_scale))
    target = counts.sum() - BREAKDOWN * df
    for _ in range(MOST_STEPS):
        at = log_scale[active]
        inside = np.maximum(1 - squares * np.exp(-2 * at)[:, None], 0)
        weights = inside * inside
        cubes = (weights * inside) @ counts
        excess = target - cubes  # of Σρ, which falls as the scale grows
        slope = 6 * np.maximum(weights @ counts - cubes, 1e-300)
        low[active[excess > 0]] = at[excess > 0]
        high[active[excess < 0]] = at[excess < 0]
        to = at + (excess / slope).clip(-LONGEST_STEP, LONGEST_STEP)
        is_outside = ((to <= low[active]) | (to >= high[active])) & (to != at)
        to = np.maximum(np.where(is_outside, (low[active] + high[active]) / 2, to), least)
        log_scale[active] = to
        is_moving = np.abs(to - at) > tolerance
        if not is_moving.any():
            break
        if not is_moving.all():
            active, squares = active[is_moving], squares[is_moving]
    return np.exp(log_scale)
