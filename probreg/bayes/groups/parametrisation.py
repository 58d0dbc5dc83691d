"""From free numbers to the covariance of some correlated effects, with their prior.

The covariance is ΛΛ', with Λ = basis·diag(sds)·L. L is the factor of a correlation matrix, built
from partial correlations, which under LKJ are independent betas (Lewandowski et al. 2009).

Each sd is unit·sinh(rate·softplus(t)), where the unit is about the standard error of one level's
effect. That is exponential in t near zero and above the unit, as with the usual log. In between,
where the likelihood falls steeply if the true variance is zero, it is linear, so no step diverges.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probreg.bayes.model.group_priors import CorrelatedTerms, GroupPriors
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array
from probreg.numerics.factor import Triangle
from probreg.priors import SdPrior

CLEARLY_POSITIVE = 8.0  # a log-likelihood ratio against a variance of zero
LARGEST_SD = 3  # that a prior allows, in its scales


class CovarianceRoot(NamedTuple):
    """Λ at some free numbers, and the steps that led to it."""

    root: Array
    sds: Array
    factor: Array  # L
    log_prior: float  # with the Jacobian


@dataclass(frozen=True, eq=False)
class CovarianceTransform:
    """The free numbers are one for each sd, then one for each pair of terms."""

    correlated: CorrelatedTerms
    priors: list[SdPrior]
    eta: float
    basis: Array  # from the terms that are sampled to the shifted ones
    to_prior: Array | None  # from the terms that are sampled to the priors', if they differ
    units: list[float]
    rate: float
    start: Array

    @classmethod
    def of(
        cls, estimate: Estimate, correlated: CorrelatedTerms, priors: GroupPriors
    ) -> "CovarianceTransform":
        sd_priors = [priors.sds[name] for name in correlated.sd_names]
        levels = len(correlated.grouping.levels)
        level_error = np.sqrt(estimate.scale * levels / estimate.coordinates.weight)
        scales = np.array([prior.scale for prior in sd_priors])
        to_prior = _principal_axes(estimate, correlated, level_error, scales)
        change = correlated.to_prior  # from the shifted terms to those that are sampled
        if to_prior is not None:
            change = np.linalg.solve(to_prior, change)
        basis = np.linalg.inv(change)
        largest_units = 1 / (np.abs(correlated.to_prior @ basis) / scales[:, None]).max(axis=0)
        sizes = correlated.sizes(change, correlated.information)
        units = np.minimum(level_error / sizes, largest_units)
        rate = (2 / levels) ** 0.25 / 2  # half the sd at which the likelihood falls, in units
        angles = np.arcsinh(correlated.fitted_sds(estimate, change) / units)
        start = np.maximum(angles / rate, 1)  # where softplus is close to the identity
        return cls(
            correlated=correlated,
            priors=sd_priors,
            eta=priors.eta(correlated.lkj_name) if correlated.cor_names else 1.0,
            basis=basis,
            to_prior=to_prior,
            units=units.tolist(),
            rate=rate,
            start=np.r_[start, np.zeros(len(correlated.cor_names))],
        )

    def at(self, free: list[float]) -> CovarianceRoot:
        width = len(self.units)
        sds = np.empty(width)
        factor = np.eye(width)
        log_prior = 0.0
        for term, unit in enumerate(self.units):
            angle = self.rate * _softplus(free[term])
            sds[term] = unit * math.sinh(angle)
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
        return CovarianceRoot(self.basis @ root, sds, factor, log_prior)

    def gradient(self, free: list[float], value: CovarianceRoot, of_root: Array) -> list[float]:
        """Differentiate the log-prior plus a function whose gradient in Λ is `of_root`.

        Each `of_x` is the gradient in x.
        """
        sds, factor = value.sds, value.factor
        width = len(sds)
        of_root = self.basis.T @ of_root
        if self.to_prior is None:
            of_log_sds = self._log_slopes(sds)
        else:
            prior_root = self.to_prior @ (sds[:, None] * factor)
            prior_sds = np.linalg.norm(prior_root, axis=1)
            row_weights = (np.array(self._log_slopes(prior_sds)) - self._power) / prior_sds**2
            of_root += self.to_prior.T @ (row_weights[:, None] * prior_root)
            of_log_sds = [self._power] * width
        of_factor = of_root * sds[:, None]
        of_logs = of_factor * factor
        gradient = []
        for term, through_root in enumerate(of_logs.sum(axis=1).tolist()):
            tanh = math.tanh(self.rate * _softplus(free[term]))
            sigmoid = math.exp(-_softplus(-free[term]))
            of_angle = (through_root + of_log_sds[term]) / tanh + tanh
            gradient.append(of_angle * self.rate * sigmoid + 1 - sigmoid)
        for (row, column), angle in zip(pairs(width), free[width:], strict=True):
            remainder = math.hypot(*factor[row, column:])
            shape = beta_shape(self.eta, width, column)
            through_later = of_logs[row, column + 1 :].sum() + 2 * shape
            direct = of_factor[row, column] * remainder / math.cosh(angle) ** 2
            gradient.append(direct - math.tanh(angle) * through_later)
        return gradient

    @property
    def _power(self) -> float:
        """A covariance's density has each sd to minus this power, besides its own prior."""
        return len(self.units) + 2 * (self.eta - 1)

    def _log_slopes(self, sds: Array) -> list[float]:
        return [prior.log_slope(sd) for prior, sd in zip(self.priors, sds.tolist(), strict=True)]


def _principal_axes(
    estimate: Estimate, correlated: CorrelatedTerms, level_error: float, scales: Array
) -> Array | None:
    """Rotate the terms whose sds are clearly not zero, if there are several, to the fit's axes.

    A strong correlation ties such sds together, ever more tightly towards ±1, which is a funnel.
    The other terms stay, since a prior on an sd near zero is smooth only along its own axis.
    """
    to_prior, gram = correlated.to_prior, correlated.information
    error_covariance = level_error**2 * to_prior @ np.linalg.solve(gram, to_prior.T)
    root = to_prior @ correlated.fitted_root(estimate)
    sds = np.minimum(np.linalg.norm(root, axis=1), LARGEST_SD * scales)
    ratios = sds**2 / error_covariance.diagonal()
    deviances = (len(correlated.grouping.levels) - 1) * (ratios - np.log1p(ratios))  # against zero
    clear = np.flatnonzero(deviances > 2 * CLEARLY_POSITIVE)
    if len(clear) < 2:
        return None
    error_root = to_prior[clear] @ np.linalg.inv(np.linalg.cholesky(gram)).T
    factor = Triangle.of(error_root.T).r.T  # of their errors, which may be all but singular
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
