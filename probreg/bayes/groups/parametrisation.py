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

from probreg.bayes.model.group_priors import Correlated, GroupPriors
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array
from probreg.numerics.factor import Triangle
from probreg.priors import SdPrior

CLEAR = 8.0  # a log-likelihood ratio against a variance of zero
PRIOR_REACH = 3  # in its scales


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
        scales = np.array([prior.scale for prior in sd_priors])
        to_prior = _principal_axes(estimate, own, level_noise, scales)
        change = own.to_prior if to_prior is None else np.linalg.solve(to_prior, own.to_prior)
        basis = np.linalg.inv(change)
        most = 1 / (np.abs(own.to_prior @ basis) / scales[:, None]).max(axis=0)
        knees = np.minimum(level_noise / own.sizes(change), most)
        rate = (2 / levels) ** 0.25 / 2  # half of where that cliff is, in knees
        softplus = np.maximum(np.arcsinh(own.fitted_sds(estimate, change) / knees) / rate, 1)
        return cls(
            own=own,
            priors=sd_priors,
            eta=priors.correlations[own.lkj_name].eta if own.cor_names else 1.0,
            basis=basis,
            to_prior=to_prior,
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


def _principal_axes(
    estimate: Estimate, own: Correlated, level_noise: float, scales: Array
) -> Array | None:
    """Turn the terms whose sds are clearly not zero, if there are several, to the fit's axes.

    A strong correlation ties such sds together, ever more tightly towards ±1, which is a funnel.
    The other terms stay, since a prior on an sd near zero is smooth only along its own axis.
    """
    noise = level_noise**2 * own.to_prior @ np.linalg.solve(own.gram, own.to_prior.T)
    root = own.to_prior @ own.fitted_root(estimate)
    sds = np.minimum(np.linalg.norm(root, axis=1), PRIOR_REACH * scales)
    ratios = sds**2 / noise.diagonal()
    clear = np.flatnonzero((len(own.grouping.levels) - 1) * (ratios - np.log1p(ratios)) > 2 * CLEAR)
    if len(clear) < 2:
        return None
    spread = own.to_prior[clear] @ np.linalg.inv(np.linalg.cholesky(own.gram)).T
    factor = Triangle.of(spread.T).r.T  # of the noise, which may be all but singular
    axes = np.eye(len(sds))
    axes[np.ix_(clear, clear)] = factor @ np.linalg.svd(np.linalg.solve(factor, root[clear]))[0]
    return axes


def pairs(width: int) -> list[tuple[int, int]]:
    """List the places below a diagonal, row by row."""
    return [(row, column) for row in range(width) for column in range(row)]


def beta_shape(eta: float, width: int, column: int) -> float:
    """Give both shapes of the beta that LKJ gives a partial correlation in this column of L."""
    return eta + (width - 2 - column) / 2


def _softplus(value: float) -> float:
    return max(value, 0) + math.log1p(math.exp(-abs(value)))
