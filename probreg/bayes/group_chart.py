"""From free numbers to the covariance of some correlated effects, with their prior.

The covariance is ΛΛ', with Λ = basis·diag(sds)·L. L is the factor of a correlation matrix, built
from partial correlations, which under LKJ are independent betas (Lewandowski et al. 2009).

Each sd is knee·sinh(rate·softplus(t)). That is exponential in t near zero and past the knee, as
the usual log is. Between, where the likelihood of a variance of zero falls like a cliff, it is
linear, so no step overshoots and diverges.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probreg.bayes.group_priors import Correlated, GroupPriors
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array
from probreg.priors import SdPrior

FAR_ORIGIN = 3  # an intercept's sd at zero over that at the means, past which the two form a ridge


class Point(NamedTuple):
    """Λ at some free numbers, and the steps that led to it."""

    root: Array
    sds: Array
    factor: Array  # L
    log_prior: float  # with the Jacobian


@dataclass(frozen=True, eq=False)
class Chart:
    """The free numbers are one for each sd, then one for each pair of terms."""

    own: Correlated
    priors: list[SdPrior]
    eta: float
    basis: Array  # from the chart's terms to the shifted ones
    to_prior: Array | None  # from the chart's terms to the priors', if they differ
    knees: list[float]
    rate: float
    start: Array

    @classmethod
    def of(cls, estimate: Estimate, own: Correlated, priors: GroupPriors) -> "Chart":
        sd_priors = [priors.sds[name] for name in own.sd_names]
        levels = len(own.grouping.levels)
        level_noise = np.sqrt(estimate.scale * levels / estimate.coordinates.weight)
        at_prior, at_means = (
            own.fitted_sds(estimate, change)[0] for change in (own.to_prior, own.to_centred)
        )
        is_ridge = min(at_prior, sd_priors[0].scale) > FAR_ORIGIN * max(at_means, level_noise)
        is_moved = is_ridge and not np.array_equal(own.to_prior, own.to_centred)
        change = own.to_centred if is_moved else own.to_prior
        basis = np.linalg.inv(change)
        knees = np.minimum(level_noise / own.sizes(change), [prior.scale for prior in sd_priors])
        rate = (2 / levels) ** 0.25 / 2  # half of where that cliff is, in knees
        softplus = np.maximum(np.arcsinh(own.fitted_sds(estimate, change) / knees) / rate, 1)
        return cls(
            own=own,
            priors=sd_priors,
            eta=priors.correlations[own.lkj_name].eta if own.cor_names else 1.0,
            basis=basis,
            to_prior=own.to_prior @ basis if is_moved else None,
            knees=knees.tolist(),
            rate=rate,
            start=np.r_[softplus, np.zeros(len(own.cor_names))],
        )

    def at(self, free: list[float]) -> Point:
        width = len(self.knees)
        sds = np.empty(width)
        factor = np.eye(width)
        log_prior = 0.0
        for term, knee in enumerate(self.knees):
            angle = self.rate * _softplus(free[term])
            sds[term] = knee * math.sinh(angle)
            log_prior += math.log(math.cosh(angle)) - _softplus(-free[term])
        for (row, column), angle in zip(pairs(width), free[width:], strict=True):
            factor[row, column] = factor[row, row] * math.tanh(angle)
            factor[row, row] /= math.cosh(angle)
            log_prior -= 2 * beta_shape(self.eta, width, column) * math.log(math.cosh(angle))
        root = sds[:, None] * factor
        prior_sds = sds
        if self.to_prior is not None:
            prior_sds = np.linalg.norm(self.to_prior @ root, axis=1)
            log_prior -= self._power * np.log(prior_sds / sds).sum()
        for prior, sd in zip(self.priors, prior_sds, strict=True):
            log_prior += float(prior.log_density(sd))
        return Point(self.basis @ root, sds, factor, log_prior)

    def gradient(self, free: list[float], point: Point, of_root: Array) -> list[float]:
        """Give that of the log-prior plus a function whose gradient in Λ is `of_root`."""
        sds, factor = point.sds, point.factor
        width = len(sds)
        of_root = self.basis.T @ of_root
        if self.to_prior is None:
            of_log_sds = self._log_slopes(sds)
        else:
            moved = self.to_prior @ (sds[:, None] * factor)
            prior_sds = np.linalg.norm(moved, axis=1)
            pulls = (np.array(self._log_slopes(prior_sds)) - self._power) / prior_sds**2
            of_root += self.to_prior.T @ (pulls[:, None] * moved)
            of_log_sds = [self._power] * width
        of_factor = of_root * sds[:, None]
        of_logs = of_factor * factor
        gradient = []
        for term, through_root in enumerate(of_logs.sum(axis=1).tolist()):
            tanh = math.tanh(self.rate * _softplus(free[term]))
            rising = math.exp(-_softplus(-free[term]))
            of_angle = (through_root + of_log_sds[term]) / tanh + tanh
            gradient.append(of_angle * self.rate * rising + 1 - rising)
        for (row, column), angle in zip(pairs(width), free[width:], strict=True):
            left = math.hypot(*factor[row, column:])
            later = of_logs[row, column + 1 :].sum() + 2 * beta_shape(self.eta, width, column)
            own = of_factor[row, column] * left / math.cosh(angle) ** 2
            gradient.append(own - math.tanh(angle) * later)
        return gradient

    @property
    def _power(self) -> float:
        """A covariance's density has each sd to minus this power, besides its own prior."""
        return len(self.knees) + 2 * (self.eta - 1)

    def _log_slopes(self, sds: Array) -> list[float]:
        return [prior.log_slope(sd) for prior, sd in zip(self.priors, sds.tolist(), strict=True)]


def pairs(width: int) -> list[tuple[int, int]]:
    """List the places below a diagonal, row by row."""
    return [(row, column) for row in range(width) for column in range(row)]


def beta_shape(eta: float, width: int, column: int) -> float:
    """Give both shapes of the beta that LKJ gives a partial correlation in this column of L."""
    return eta + (width - 2 - column) / 2


def _softplus(value: float) -> float:
    return max(value, 0) + math.log1p(math.exp(-abs(value)))
