"""Maximum likelihood for y ~ N(x'b, exp(z'g)/w), Harvey's (1976) model, by damped Newton steps.

With η = z'g and u = w·r²·exp(-η), the log-likelihood is -½ Σ(η + u) and a constant. One pass
gives its value, gradient and Hessian in (b, g) together.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve

from probreg.numerics.arrays import Array, weighted, weighted_sum
from probreg.numerics.block import Block
from probreg.numerics.coordinates import Whitener
from probreg.numerics.factor import cholesky
from probreg.numerics.sums import Moments

MOST_PASSES = 200
COLLAPSED = -50.0  # a log-variance, where that of OLS is 0: residuals are near rounding error


class Collapse(Exception):
    """The likelihood grows without bound as some rows' variance goes to zero."""


class NoConvergence(Exception):
    """The steps did not settle."""


@dataclass(frozen=True)
class Point:
    """The likelihood at one value of the parameters."""

    value: float
    gradient: Array
    hessian: Array  # negated
    log_variance: Moments
    kurtosis: float

    @classmethod
    def of(cls, sums: tuple, whitener: Whitener) -> "Point":
        (second, fourth), eta, gram, cross, slope, curvature = sums
        cross = whitener.lower(cross)
        hessian = np.block([[whitener.lower_gram(gram), cross[:, 1:]], [cross[:, 1:].T, curvature]])
        value = -0.5 * (eta.count * eta.mean + second)
        return cls(value, np.r_[cross[:, 0], slope], hessian, eta, eta.count * fourth / second**2)


def likelihood_sums(q: Block, r: Array, z: Array, g: Array, counts: Array | None) -> tuple:
    """Summarise a block. Its rows q and residuals r are already multiplied by √w."""
    eta = g @ z
    load = weighted(np.exp(-eta), counts)
    u = r * r * np.exp(-eta)
    return (
        weighted_sum(np.array([u, u * u]), counts),
        Moments.of(eta, counts),
        q.scaled(np.sqrt(load)).gram(),
        q.against(np.vstack([load * r, load * r * z])),
        z @ weighted(u - 1, counts) / 2,
        (z * weighted(u, counts)) @ z.T / 2,
    )


def maximise(evaluate: Callable[[Array], Point], start: Array, rank: int) -> tuple[Array, Point]:
    """Climb from `start`, whose first `rank` entries are b. z must be orthonormal."""
    at = start
    here = evaluate(start)
    if not np.isfinite(here.value):
        raise NoConvergence
    step, gain = _direction(here, rank)
    for _ in range(MOST_PASSES):
        there = evaluate(at + step)
        if not there.value >= here.value - 1e-11 * here.log_variance.count:
            step = step / 2
            continue
        at = at + step
        here = there
        if here.log_variance.low < COLLAPSED:
            raise Collapse
        if gain < 1e-10:  # Newton's method doubles the digits, so that step was the last needed
            return at, here
        step, gain = _direction(here, rank)
    raise NoConvergence


def _direction(point: Point, rank: int) -> tuple[Array, float]:
    """Give a step uphill, and twice the gain that it promises."""
    # Far from the top, Newton overshoots where u is small and Fisher scoring where it is large.
    # The mean of their curvatures does neither.
    cautious = point.hessian.copy()
    cautious[:rank, rank:] = cautious[rank:, :rank] = 0
    cautious[rank:, rank:] = (cautious[rank:, rank:] + np.eye(len(cautious) - rank) / 2) / 2
    if (factor := cholesky(cautious)) is None:
        raise Collapse
    step = cho_solve((factor, False), point.gradient)
    near = step @ point.gradient < 0.02 * point.log_variance.count
    if near and (factor := cholesky(point.hessian)) is not None:
        step = cho_solve((factor, False), point.gradient)
    return step, float(step @ point.gradient)
