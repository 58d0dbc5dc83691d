"""Independent draws from each family of prior."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.bayes.groups.parametrisation import beta_shape, pairs
from probreg.errors import ProbregError
from probreg.numerics.arrays import Array
from probreg.priors import (
    LKJ,
    CorrelationPrior,
    Exponential,
    HalfCauchy,
    HalfNormal,
    Laplace,
    Located,
    SdPrior,
    StudentT,
)

Random = np.random.Generator
NEARLY_ONE = 1 - 1e-8  # the largest partial correlation, so that a matrix can still be factored


class _Standard(NamedTuple):
    """A symmetric distribution about zero, in logs, which keep the digits of its lower tail."""

    log_cdf: Callable[[Array], Array]
    quantile: Callable[[Array], Array]  # of the log of a probability


def draw_located(prior: Located, count: int, random: Random) -> Array:
    """Invert the distribution function between any bounds."""
    bounds = np.array([prior.bounds.get("lower", -np.inf), prior.bounds.get("upper", np.inf)])
    ends = (bounds - prior.mu) / prior.scale
    sign = -1 if ends[0] > -ends[1] else 1  # mirrors the upper tail onto the lower
    standard = _standard(prior)
    with np.errstate(divide="ignore"):
        log_low, log_high = standard.log_cdf(np.sort(sign * ends))
    if np.isinf(log_high):
        raise ProbregError(
            f"{prior!r} has next to no probability within its bounds, so it cannot be drawn from. "
            "Move its centre nearer to them, or widen it."
        )
    shares = random.random(count)
    log_p = np.logaddexp(log_low + np.log1p(-shares), log_high + np.log(shares))
    return (prior.mu + sign * prior.scale * standard.quantile(log_p)).clip(*bounds)


def draw_sd(prior: SdPrior, shape: int | tuple[int, int], random: Random) -> Array:
    standard: dict[type, Callable[..., Array]] = {
        HalfNormal: random.standard_normal,
        HalfCauchy: random.standard_cauchy,
        Exponential: random.standard_exponential,
    }
    return prior.scale * np.abs(standard[type(prior)](shape))


def draw_correlation(eta: float, count: int, random: Random) -> Array:
    """Draw one whose density is proportional to (1 - r²)^(η - 1)."""
    return (2 * random.beta(eta, eta, count) - 1).clip(-NEARLY_ONE, NEARLY_ONE)


def draw_correlation_root(prior: CorrelationPrior, size: int, count: int, random: Random) -> Array:
    """Give draws × size × size, each of which times its transpose is a correlation matrix."""
    if not isinstance(prior, LKJ):
        return _marginally_uniform_root(size, count, random)
    factor = np.zeros((count, size, size))
    remainders = np.ones((count, size))  # of each row's squared length
    for row, column in pairs(size):  # by partial correlations (Lewandowski et al. 2009)
        partial = draw_correlation(beta_shape(prior.eta, size, column), count, random)
        factor[:, row, column] = partial * np.sqrt(remainders[:, row])
        remainders[:, row] *= 1 - partial**2
    return factor + np.sqrt(remainders)[..., None] * np.eye(size)


def _marginally_uniform_root(size: int, count: int, random: Random) -> Array:
    """Standardise an inverse Wishart on size + 1 df (Barnard et al. 2000, section 2.2)."""
    wishart_factor = np.linalg.qr(random.standard_normal((count, size + 1, size)), mode="r")
    root = np.linalg.inv(wishart_factor)
    return root / np.linalg.norm(root, axis=-1, keepdims=True)


def _standard(prior: Located) -> _Standard:
    special = scipy.special
    if isinstance(prior, StudentT):
        return _Standard(
            lambda z: np.log(special.stdtr(prior.df, z)), partial(_student_quantile, prior.df)
        )
    if isinstance(prior, Laplace):
        return _Standard(_laplace_log_cdf, _laplace_quantile)
    return _Standard(special.log_ndtr, special.ndtri_exp)


def _student_quantile(df: float, log_p: Array) -> Array:
    """Go by the beta function, as `stdtrit` loses the far tails in some releases of SciPy."""
    tails = 2 * np.minimum(np.exp(log_p), -np.expm1(log_p))
    share = scipy.special.betaincinv(df / 2, 0.5, tails)  # df / (df + z²)
    rest = scipy.special.betainccinv(0.5, df / 2, tails)  # z² / (df + z²)
    return np.sign(log_p + np.log(2)) * np.sqrt(df * rest / share)


def _laplace_log_cdf(z: Array) -> Array:
    return np.where(z < 0, z - np.log(2), np.log1p(-np.exp(-np.abs(z)) / 2))


def _laplace_quantile(log_p: Array) -> Array:
    return np.where(log_p < -np.log(2), log_p + np.log(2), -np.log(-2 * np.expm1(log_p)))
