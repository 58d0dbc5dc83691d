"""From free numbers to the parameters of correlated errors, with their priors.

Each `of_x` is a gradient in x.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import lapack

from probreg.bayes.groups.collapsed import ErrorValue
from probreg.bayes.model.group_priors import GroupPriors
from probreg.bayes.model.settings import Settings
from probreg.design.time.correlation import Autoregression, Unstructured
from probreg.estimators.error_likelihood import CovarianceChange, CovarianceParameters
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array
from probreg.priors import LKJ, CorrelationPrior, SdPrior


@dataclass(frozen=True, eq=False)
class AutoregressionTransform:
    """The free numbers are the logit of ρ within its range, then any variance model's slopes.

    Those slopes are of columns with unit variance, and are measured from the fit's.
    """

    least: float  # of ρ
    eta: float  # its prior is (1 - ρ²)^(η - 1)
    fitted_gamma: Array
    slope_basis: Array  # from the slopes to changes in γ
    prior_means: Array  # of γ
    prior_sds: Array
    start: Array
    fitted_rho: float

    @classmethod
    def of(cls, estimate: Estimate, correlation: Autoregression, settings: Settings) -> Self:
        assert settings.correlation is not None
        least = correlation.least_rho
        # A fit may end at a bound, where the posterior of the logit has no mass.
        margin = 1 / (estimate.nobs + 2)
        share = np.clip((correlation.rho - least) / (1 - least), margin, 1 - margin)
        log_variance = estimate.recipe.log_variance
        fitted = log_variance.gamma[1:] if log_variance and settings.variance else np.empty(0)
        means, sds = np.reshape([(p.mu, p.sd) for p in settings.gamma.values()], (-1, 2)).T
        return cls(
            least=least,
            eta=settings.correlation.eta("rho"),
            fitted_gamma=fitted,
            slope_basis=settings.slope_basis(estimate),
            prior_means=means,
            prior_sds=sds,
            start=np.r_[np.log(share / (1 - share)), np.zeros(len(fitted))],
            fitted_rho=correlation.rho,
        )

    def log_ratio(self, free: Array) -> tuple[float, Array]:
        """Sample the innovations' sd, which the data fix whatever ρ is. σ has a ridge with ρ."""
        rho, slope = self._rho(free[0])
        gradient = np.zeros(len(free))
        gradient[0] = slope * rho / (1 - rho * rho)
        return math.log((1 - self.fitted_rho**2) / (1 - rho * rho)) / 2, gradient

    def at(self, free: Array, sigma: float) -> ErrorValue:
        rho, slope = self._rho(free[0])
        standard = (self._gamma(free[1:]) - self.prior_means) / self.prior_sds
        log_prior = math.log(slope) + (self.eta - 1) * math.log1p(-rho * rho)

        def gradient(change: CovarianceChange) -> tuple[Array, float]:
            of_rho = change.rho - 2 * (self.eta - 1) * rho / (1 - rho * rho)
            of_slopes = change.slopes - standard / self.prior_sds @ self.slope_basis
            return np.concatenate([[of_rho * slope - math.tanh(free[0] / 2)], of_slopes]), 0.0

        parameters = CovarianceParameters(rho=rho, slopes=free[1:])
        return ErrorValue(parameters, log_prior - standard @ standard / 2, gradient)

    def drawn(self, parameters: CovarianceParameters) -> dict[str, Array]:
        gamma = {"gamma": self._gamma(parameters.slopes)} if len(parameters.slopes) else {}
        return {"rho": np.array(parameters.rho)} | gamma

    def _rho(self, logit: float) -> tuple[float, float]:
        """Give ρ, and its derivative."""
        width = 1 - self.least
        return self.least + width / (1 + math.exp(-logit)), width / (2 * math.cosh(logit / 2)) ** 2

    def _gamma(self, slopes: Array) -> Array:
        return self.fitted_gamma + self.slope_basis @ slopes


@dataclass(frozen=True, eq=False)
class VisitsTransform:
    """The visits' covariance is σ² times L(U'U)⁻¹L', scaled to a mean variance of 1.

    L is the factor of the fit's. The free numbers are the lower triangle of U, with logs on the
    diagonal, but for its first entry, which is 1. Each row regresses a visit on the earlier ones,
    so under dropout they are all but independent normals (Bartlett's decomposition).
    """

    fitted_root: Array
    sd_priors: list[SdPrior]
    prior: CorrelationPrior

    @classmethod
    def of(cls, correlation: Unstructured, priors: GroupPriors) -> Self:
        [prior] = priors.correlations.values()
        return cls(np.linalg.cholesky(correlation.covariance), list(priors.sds.values()), prior)

    @property
    def start(self) -> Array:
        return np.zeros(len(self._places))

    def log_ratio(self, free: Array) -> tuple[float, Array]:
        return 0.0, self.start

    def at(self, free: Array, sigma: float) -> ErrorValue:
        size = len(self.fitted_root)
        u = np.zeros((size, size))
        u.put(self._places, free)
        logs = u.diagonal().copy()
        pivots = np.exp(logs)
        u.flat[:: size + 1] = pivots
        u_inverse = lapack.dtrtri(u, lower=1)[0]
        root = self.fitted_root @ u_inverse
        scale = math.sqrt(np.vdot(root, root) / size)
        root /= scale
        covariance = root @ root.T
        variances = covariance.diagonal()
        # The density is that of the sds and the correlations' matrix R, times the Jacobian from
        # them to Σ, Π sd^-size, times that from Σ to U and σ.
        log_det = -2 * (logs.sum() + size * math.log(scale)) - np.log(variances).sum()  # of R
        power = self.prior.eta - 1 if isinstance(self.prior, LKJ) else -(size + 1)
        sds = (sigma * np.sqrt(variances)).tolist()
        log_prior = power * log_det - size * np.log(variances).sum() / 2 + self._powers @ logs
        log_prior += size * math.log(sigma) - size * (size + 1) * math.log(scale)
        log_prior += sum(p.log_density(sd) for p, sd in zip(self.sd_priors, sds, strict=True))
        of_log_sds = np.array([p.log_slope(sd) for p, sd in zip(self.sd_priors, sds, strict=True)])
        of_log_variances = (of_log_sds - size) / 2 - power
        of_root = np.zeros((size, size))
        if not isinstance(self.prior, LKJ):  # Barnard et al. (2000), equation 8
            inverse = lapack.dtrtri(root, lower=1)[0]
            precisions = np.einsum("ij,ij->j", inverse, inverse)
            log_prior += power * np.log(precisions * variances).sum() / 2
            of_log_variances += power / 2
            of_root = -power * inverse.T @ (inverse / precisions) @ inverse.T

        def gradient(change: CovarianceChange) -> tuple[Array, float]:
            whole = of_root + 2 * (change.visits @ root)
            whole += 2 * (of_log_variances / variances)[:, None] * root
            of_log_scale = -np.vdot(whole, root) - size * (2 * power + size + 1)
            whole += of_log_scale / size * root
            of_u = -(root.T @ whole) @ u_inverse.T
            of_u.flat[:: size + 1] = of_u.diagonal() * pivots + self._powers - 2 * power
            return of_u.take(self._places), of_log_sds.sum() + size

        return ErrorValue(CovarianceParameters(visits=covariance), log_prior, gradient)

    def drawn(self, parameters: CovarianceParameters) -> dict[str, Array]:
        return {"visits": parameters.visits}

    @cached_property
    def _places(self) -> Array:
        return np.flatnonzero(np.tri(len(self.fitted_root)))[1:]

    @cached_property
    def _powers(self) -> Array:
        """Those of U's diagonal in the Jacobian."""
        size = len(self.fitted_root)
        return np.arange(size) - 2.0 * size
