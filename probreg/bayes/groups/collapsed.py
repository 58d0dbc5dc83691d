"""The posterior of a model's variances and correlations, with all that is normal integrated out.

Every prior of a coefficient is normal given its sd: Student-t, Laplace and the horseshoe give that
sd a prior of its own. So the coefficients are integrated out with the group effects, and NUTS is
left with log σ, the groups' covariances, any correlations of the errors, and those sds. No funnel
remains. Coefficients with bounds are not normal, so NUTS has those too.

Given them, the priors' rows and the likelihood's factor are one least-squares problem in θ. A
gradient is the mean, over that problem's normal posterior, of the gradient with θ fixed.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import lapack

from probreg.bayes.groups.likelihood import INDEPENDENT, GroupLikelihood, LikelihoodValue
from probreg.bayes.groups.parametrisation import CovarianceRoot, CovarianceTransform
from probreg.bayes.groups.truncation import Truncated, Truncation
from probreg.bayes.model.geometry import horseshoe_scales, prior_targets
from probreg.bayes.model.group_priors import correlated_sets
from probreg.bayes.model.settings import Settings
from probreg.estimators.error_likelihood import CovarianceChange, CovarianceParameters
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array
from probreg.priors import Flat, Horseshoe, Jeffreys, Located, ScaleMixture, SigmaPrior


@dataclass(frozen=True, eq=False)
class PriorRows:
    """Priors as rows that are N(0, sd²) when they multiply (θ + excess·δ, δ, 1).

    δ is standard normal, and stands for what the fit's errors allow for beyond the model's.
    """

    rows: Array
    excess: Array
    mixture_rows: Array  # the rows whose sd is sampled; that of the others is 1
    mixtures: list[ScaleMixture]  # their priors
    is_shrunk: Array  # which of those are under a horseshoe, whose sd is also times τ and σ
    truncation: Truncation | None  # if any has a bound

    @classmethod
    def of(cls, estimate: Estimate, settings: Settings) -> "PriorRows":
        excess = np.empty((estimate.rank, 0)) if settings.excess is None else settings.excess
        values, loadings = prior_targets(estimate, settings, np.zeros(estimate.rank))
        shrunk_scales = horseshoe_scales(estimate) * np.sqrt(estimate.scale)
        coefficients = np.c_[loadings, -loadings @ excess, values]
        rows: list[Array] = []
        mixtures = {}
        for column, prior in enumerate(settings.coef.values()):
            if isinstance(prior, Flat):
                continue
            if isinstance(prior, ScaleMixture):
                mixtures[len(rows)] = prior
            centre, scale = 0.0, shrunk_scales[column]
            if isinstance(prior, Located):
                centre, scale = prior.mu, prior.scale
            rows.append(np.r_[coefficients[column, :-1], values[column] - centre] / scale)
        delta_rows = np.eye(sum(excess.shape) + 1)[estimate.rank : -1]
        return cls(
            rows=np.vstack([*rows, delta_rows]),
            excess=excess,
            mixture_rows=np.array(list(mixtures), int),
            mixtures=list(mixtures.values()),
            is_shrunk=np.array([isinstance(prior, Horseshoe) for prior in mixtures.values()], bool),
            truncation=Truncation.of(list(settings.coef.values()), coefficients),
        )

    @cached_property
    def scale_priors(self) -> list[ScaleMixture]:
        """The priors of the sampled log-sds, and last that of τ if there is a horseshoe."""
        return [*self.mixtures, Horseshoe()] if self.is_shrunk.any() else self.mixtures


class ErrorValue(NamedTuple):
    """The parameters of correlated errors at some free numbers."""

    parameters: CovarianceParameters
    log_prior: float  # with the Jacobian
    # Adds that to a function with this gradient, and differentiates in the numbers and in log σ.
    gradient: Callable[[CovarianceChange], tuple[Array, float]]


class ErrorTransform(Protocol):
    """From free numbers to those."""

    @property
    def start(self) -> Array: ...

    def log_ratio(self, free: Array) -> tuple[float, Array]:
        """Give the log of σ over the scale that is sampled in its place, and its gradient."""

    def at(self, free: Array, sigma: float) -> ErrorValue: ...

    def drawn(self, parameters: CovarianceParameters) -> dict[str, Array]:
        """Give them as the fields of `Parameters`."""


class Likelihood(Protocol):
    """That of the columns A, as `GroupLikelihood` is."""

    @property
    def nobs(self) -> int: ...

    @property
    def widths(self) -> list[int]: ...

    def at(self, roots: Sequence[Array], errors: CovarianceParameters) -> LikelihoodValue: ...


class Conditional(NamedTuple):
    """All that follows from one free vector."""

    sigma: float
    covariances: list[CovarianceRoot]
    roots: list[Array]  # Λ/σ, for each grouping
    errors: ErrorValue | None
    likelihood: LikelihoodValue
    stacked: Array  # the rows of the priors, then the likelihood's
    factor: Array  # its triangle
    log_density: float
    truncated: Truncated | None = None


@dataclass(frozen=True, eq=False)
class Collapsed:
    """The free vector's parts are for the groups, errors, priors' sds, bounds and log(σ/unit)."""

    likelihood: Likelihood
    transforms: list[CovarianceTransform]
    priors: PriorRows
    sigma_prior: SigmaPrior | None
    unit: float
    errors: ErrorTransform | None  # if they are correlated

    @classmethod
    def of(
        cls,
        estimate: Estimate,
        settings: Settings,
        likelihood: Likelihood | None = None,
        errors: ErrorTransform | None = None,
    ) -> "Collapsed":
        transforms = []
        if groups := settings.groups:
            sets = correlated_sets(estimate, groups.chosen)
            transforms = [CovarianceTransform.of(estimate, terms, groups) for terms in sets]
        return cls(
            likelihood=likelihood or GroupLikelihood.of(estimate),
            transforms=transforms,
            priors=PriorRows.of(estimate, settings),
            # Flat in log σ, this adds nothing to the visits' own priors.
            sigma_prior=Jeffreys() if settings.sigma and settings.has_visit_sds else settings.sigma,
            unit=float(np.sqrt(estimate.scale)),
            errors=errors,
        )

    @cached_property
    def places(self) -> list[slice]:
        """Where each transform's numbers are in the free vector."""
        ends = np.cumsum([0] + [len(transform.start) for transform in self.transforms]).tolist()
        return [slice(start, stop) for start, stop in pairwise(ends)]

    @cached_property
    def error_place(self) -> slice:
        """Where the errors' numbers are in it."""
        start = sum(len(transform.start) for transform in self.transforms)
        return slice(start, start + (len(self.errors.start) if self.errors else 0))

    @cached_property
    def scales(self) -> slice:
        """Where the priors' log-sds are in it."""
        return slice(self.error_place.stop, self.error_place.stop + len(self.priors.scale_priors))

    @cached_property
    def bounded(self) -> slice:
        """Where the bounded coefficients' numbers are in it."""
        truncation = self.priors.truncation
        count = len(truncation.rows) if truncation else 0
        return slice(self.scales.stop, self.scales.stop + count)

    @property
    def start(self) -> Array:
        """The fit's own variances, with each prior's sd wide enough to reach its estimate."""
        free = np.zeros(self.bounded.stop + (self.sigma_prior is not None))
        for transform, place in zip(self.transforms, self.places, strict=True):
            free[place] = transform.start
        if self.errors:
            free[self.error_place] = self.errors.start
        distances = self.priors.rows[self.priors.mixture_rows, -1]
        free[self.scales][: len(distances)] = np.log(np.hypot(1, distances))
        return free

    def fitted_to(self, free: Array) -> "Collapsed":
        """Tune the map of any bounded coefficients to these variances."""
        if not (truncation := self.priors.truncation):
            return self
        truncation = truncation.fitted_to(self._without_bounds(free).factor)
        return replace(self, priors=replace(self.priors, truncation=truncation))

    def given(self, free: Array) -> Conditional:
        """Evaluate. Variances beyond float64 raise `ArithmeticError` or `LinAlgError`."""
        given = self._without_bounds(free)
        if not (truncation := self.priors.truncation):
            return given
        truncated = truncation.given(given.factor, free[self.bounded])
        log_density = given.log_density + truncated.log_density
        return given._replace(log_density=log_density, truncated=truncated)

    def _without_bounds(self, free: Array) -> Conditional:
        numbers = free.tolist()
        log_sigma = numbers[-1] if self.sigma_prior else 0.0
        if self.sigma_prior and self.errors:
            log_sigma += self.errors.log_ratio(free[self.error_place])[0]
        sigma = self.unit * math.exp(log_sigma)
        log_density = -self.likelihood.nobs * log_sigma
        if self.sigma_prior:
            log_density += float(self.sigma_prior.log_density(sigma)) + log_sigma

        covariances = []
        roots = [np.zeros((width, width)) for width in self.likelihood.widths]
        for transform, place in zip(self.transforms, self.places, strict=True):
            covariance = transform.at(numbers[place])
            covariances.append(covariance)
            terms = transform.correlated
            roots[terms.position][terms.block, terms.block] = covariance.root / sigma
            log_density += covariance.log_prior
        errors = self.errors.at(free[self.error_place], sigma) if self.errors else None
        log_density += errors.log_prior if errors else 0
        likelihood = self.likelihood.at(roots, errors.parameters if errors else INDEPENDENT)

        priors = self.priors
        stacked = self._padded_rows.copy()
        if priors.mixtures:
            log_scales = free[self.scales]
            log_sds = log_scales[: len(priors.mixture_rows)]
            log_sds = log_sds + priors.is_shrunk * (log_scales[-1] + log_sigma)
            stacked[priors.mixture_rows] *= np.exp(-log_sds)[:, None]
            log_density -= log_sds.sum()
            for prior, log_scale in zip(priors.scale_priors, numbers[self.scales], strict=True):
                log_density += prior.mixing_density(log_scale)
        rank = len(likelihood.r) - 1
        stacked[-rank - 1 :, :rank] = likelihood.r[:, :-1] / sigma
        stacked[-rank - 1 :, -1] = likelihood.r[:, -1] / -sigma
        # The R of a QR decomposition. LAPACK is called directly, as this runs at every step.
        factor = lapack.dgeqrf(stacked)[0][: stacked.shape[1]] * self._upper_mask
        *pivots, residual = factor.diagonal().tolist()
        log_density -= sum(math.log(abs(pivot)) for pivot in pivots)
        log_density -= (likelihood.log_det + residual**2) / 2
        return Conditional(
            sigma, covariances, roots, errors, likelihood, stacked, factor, log_density
        )

    def with_gradient(self, free: Array) -> tuple[float, Array]:
        """Give the log-density and its gradient. Where that fails, the density is zero."""
        try:
            with np.errstate(all="ignore"):
                given = self.given(free)
                if math.isfinite(given.log_density):
                    return float(given.log_density), self._gradient(free, given)
        except (ArithmeticError, ValueError):  # a `LinAlgError` is the latter
            pass
        return -math.inf, np.zeros(len(free))

    def draw_theta(self, given: Conditional, random: np.random.Generator) -> Array:
        factor = given.factor
        normals = random.standard_normal(len(factor) - 1)
        if given.truncated:
            normals = given.truncated.confined(normals)
        drawn = lapack.dtrtrs(factor[:-1, :-1], normals - factor[:-1, -1])[0]
        excess = self.priors.excess
        return drawn[: len(excess)] - excess @ drawn[len(excess) :]

    def _gradient(self, free: Array, given: Conditional) -> Array:
        """Apply the chain rule backwards through `given`. Each `of_x` is the gradient in x."""
        numbers = free.tolist()
        priors = self.priors
        gradient = np.empty(len(free))
        basis = lapack.dtrtri(given.factor)[
            0
        ]  # gives (θ, δ, 1) from (z, 1), with z standard normal
        basis[:, -1] *= given.factor[-1, -1]
        errors = weighted = given.stacked @ basis
        if given.truncated:
            gradient[self.bounded], gained = given.truncated.gradient()
            weighted = errors + errors @ gained
        moments = weighted[len(priors.rows) :] @ errors[len(priors.rows) :].T
        of_parameters = given.likelihood.gradients(moments)
        of_roots = of_parameters.groups
        of_log_sigma = moments.trace() - self.likelihood.nobs
        for root, of_root in zip(given.roots, of_roots, strict=True):
            of_log_sigma -= np.vdot(root, of_root)

        parts = zip(self.transforms, self.places, given.covariances, strict=True)
        for transform, place, covariance in parts:
            terms = transform.correlated
            of_root = of_roots[terms.position][terms.block, terms.block] / given.sigma
            gradient[place] = transform.gradient(numbers[place], covariance, of_root)
        if given.errors:
            gradient[self.error_place], through_priors = given.errors.gradient(of_parameters)
            of_log_sigma += through_priors
        if priors.mixtures:
            of_log_sds = (weighted * errors)[priors.mixture_rows].sum(axis=1) - 1
            of_log_tau = of_log_sds @ priors.is_shrunk
            of_log_sigma += of_log_tau
            scales = zip(priors.scale_priors, numbers[self.scales], strict=True)
            slopes = [prior.mixing_slope(log_scale) for prior, log_scale in scales]
            gradient[self.scales] = np.append(of_log_sds, of_log_tau)[: len(slopes)] + slopes
        if self.sigma_prior:
            gradient[-1] = of_log_sigma + self.sigma_prior.log_slope(given.sigma) + 1
        if self.sigma_prior and self.errors:
            of_ratio = self.errors.log_ratio(free[self.error_place])[1]
            gradient[self.error_place] += gradient[-1] * of_ratio
        return gradient

    @cached_property
    def _padded_rows(self) -> Array:
        """The priors' rows, above zeros for the likelihood's."""
        return np.pad(self.priors.rows, ((0, len(self.priors.excess) + 1), (0, 0)))

    @cached_property
    def _upper_mask(self) -> Array:
        return np.tri(self.priors.rows.shape[1]).T
