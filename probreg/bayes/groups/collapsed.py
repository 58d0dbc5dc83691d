"""The posterior of a mixed model's variances, with all that is normal integrated out.

Every prior of a coefficient is normal given its sd: Student-t, Laplace and the horseshoe give that
sd a prior of its own. So the coefficients go the way of the group effects, and NUTS is left with
log σ, the groups' covariances and those sds. No funnel remains, and no row is read.

Given them, the priors' rows and the likelihood's factor are one least-squares problem in θ. A
gradient is the mean, over that problem's normal posterior, of the gradient with θ held.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from probreg.bayes.groups.likelihood import Evaluated, GroupLikelihood
from probreg.bayes.groups.parametrisation import Chart, Point
from probreg.bayes.model.geometry import horseshoe_scales, prior_targets
from probreg.bayes.model.group_priors import correlated_sets
from probreg.bayes.model.settings import Settings
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array
from probreg.priors import Flat, Horseshoe, Located, ScaleMixture, SigmaPrior


@dataclass(frozen=True, eq=False)
class PriorRows:
    """Priors as rows that are N(0, sd²) when they multiply (θ + excess·δ, δ, 1).

    δ is standard normal, and stands for what the fit's errors allow for beyond the model's.
    """

    rows: Array
    excess: Array
    mixed: Array  # the rows whose sd is sampled; that of the others is 1
    mixtures: list[ScaleMixture]  # their priors
    is_shrunk: Array  # which of those are under a horseshoe, whose sd is also times τ and σ

    @classmethod
    def of(cls, estimate: Estimate, settings: Settings) -> "PriorRows":
        excess = np.empty((estimate.rank, 0)) if settings.excess is None else settings.excess
        values, loadings = prior_targets(estimate, settings, np.zeros(estimate.rank))
        shrunk_scales = horseshoe_scales(estimate) * np.sqrt(estimate.scale)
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
            own = loadings[column]
            rows.append(np.r_[own, -own @ excess, values[column] - centre] / scale)
        of_excess = np.eye(sum(excess.shape) + 1)[estimate.rank : -1]
        return cls(
            rows=np.vstack([*rows, of_excess]),
            excess=excess,
            mixed=np.array(list(mixtures), int),
            mixtures=list(mixtures.values()),
            is_shrunk=np.array([isinstance(own, Horseshoe) for own in mixtures.values()], bool),
        )

    @cached_property
    def scale_priors(self) -> list[ScaleMixture]:
        """Those of the sampled log-sds, which end in τ's if there is a horseshoe."""
        return [*self.mixtures, Horseshoe()] if self.is_shrunk.any() else self.mixtures


class Conditional(NamedTuple):
    """All that follows from one free vector."""

    sigma: float
    points: list[Point]
    roots: list[Array]  # Λ/σ, for each grouping
    likelihood: Evaluated
    stacked: Array  # the rows of the priors, then the likelihood's
    factor: Array  # its triangle
    log_density: float


@dataclass(frozen=True, eq=False)
class Collapsed:
    """The free vector holds each chart's numbers, the priors' log-sds, and log(σ/unit)."""

    likelihood: GroupLikelihood
    charts: list[Chart]
    priors: PriorRows
    sigma_prior: SigmaPrior | None
    unit: float

    @classmethod
    def of(cls, estimate: Estimate, settings: Settings) -> "Collapsed":
        groups = settings.groups
        assert groups is not None
        return cls(
            likelihood=GroupLikelihood.of(estimate),
            charts=[
                Chart.of(estimate, own, groups) for own in correlated_sets(estimate, groups.chosen)
            ],
            priors=PriorRows.of(estimate, settings),
            sigma_prior=settings.sigma,
            unit=float(np.sqrt(estimate.scale)),
        )

    @cached_property
    def places(self) -> list[slice]:
        """Those of the charts in the free vector."""
        ends = np.cumsum([0] + [len(chart.start) for chart in self.charts]).tolist()
        return [slice(*own) for own in pairwise(ends)]

    @cached_property
    def scales(self) -> slice:
        """That of the priors' log-sds."""
        return slice(self.places[-1].stop, self.places[-1].stop + len(self.priors.scale_priors))

    @property
    def start(self) -> Array:
        """The fit's own variances, with each prior as wide as lets its estimate stand."""
        free = np.zeros(self.scales.stop + (self.sigma_prior is not None))
        free[: self.scales.start] = np.concatenate([chart.start for chart in self.charts])
        distances = self.priors.rows[self.priors.mixed, -1]
        free[self.scales][: len(distances)] = np.log(np.hypot(1, distances))
        return free

    def given(self, free: Array) -> Conditional:
        """Raise `ArithmeticError` or `LinAlgError` where float64 cannot hold the variances."""
        numbers = free.tolist()
        log_sigma = numbers[-1] if self.sigma_prior else 0.0
        sigma = self.unit * math.exp(log_sigma)
        log_density = -self.likelihood.nobs * log_sigma
        if self.sigma_prior:
            log_density += float(self.sigma_prior.log_density(sigma)) + log_sigma

        points = []
        roots = [np.zeros((width, width)) for width in self.likelihood.widths]
        for chart, place in zip(self.charts, self.places, strict=True):
            points.append(point := chart.at(numbers[place]))
            roots[chart.own.position][chart.own.block, chart.own.block] = point.root / sigma
            log_density += point.log_prior
        likelihood = self.likelihood.at(roots)

        priors = self.priors
        stacked = self._blank.copy()
        if priors.mixtures:
            log_scales = free[self.scales]
            log_sds = log_scales[: len(priors.mixed)]
            log_sds = log_sds + priors.is_shrunk * (log_scales[-1] + log_sigma)
            stacked[priors.mixed] *= np.exp(-log_sds)[:, None]
            log_density -= log_sds.sum()
            for prior, own in zip(priors.scale_priors, numbers[self.scales], strict=True):
                log_density += prior.mixing_density(own)
        rank = len(likelihood.r) - 1
        stacked[-rank - 1 :, :rank] = likelihood.r[:, :-1] / sigma
        stacked[-rank - 1 :, -1] = likelihood.r[:, -1] / -sigma
        factor = lapack.dgeqrf(stacked)[0][: stacked.shape[1]] * self._upper
        *pivots, residual = factor.diagonal().tolist()
        log_density -= sum(math.log(abs(pivot)) for pivot in pivots)
        log_density -= (likelihood.log_det + residual**2) / 2
        return Conditional(sigma, points, roots, likelihood, stacked, factor, log_density)

    def with_gradient(self, free: Array) -> tuple[float, Array]:
        """Give the log-density and its gradient. Where it cannot be computed, it is nil."""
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
        noise = random.standard_normal(len(factor) - 1)
        drawn = lapack.dtrtrs(factor[:-1, :-1], noise - factor[:-1, -1])[0]
        excess = self.priors.excess
        return drawn[: len(excess)] - excess @ drawn[len(excess) :]

    def _gradient(self, free: Array, given: Conditional) -> Array:
        numbers = free.tolist()
        priors = self.priors
        moments = lapack.dtrtri(given.factor)[0]  # a root of the second moments of (θ, δ, 1)
        moments[:, -1] *= given.factor[-1, -1]
        errors = given.stacked[len(priors.rows) :] @ moments
        of_roots = given.likelihood.gradients(errors)
        of_log_sigma = np.vdot(errors, errors) - self.likelihood.nobs
        for root, of_root in zip(given.roots, of_roots, strict=True):
            of_log_sigma -= np.vdot(root, of_root)

        gradient = np.empty(len(free))
        for chart, place, point in zip(self.charts, self.places, given.points, strict=True):
            of_root = of_roots[chart.own.position][chart.own.block, chart.own.block] / given.sigma
            gradient[place] = chart.gradient(numbers[place], point, of_root)
        if priors.mixtures:
            of_log_sds = np.square(given.stacked[priors.mixed] @ moments).sum(axis=1) - 1
            of_shared = of_log_sds @ priors.is_shrunk
            of_log_sigma += of_shared
            scales = zip(priors.scale_priors, numbers[self.scales], strict=True)
            slopes = [prior.mixing_slope(own) for prior, own in scales]
            gradient[self.scales] = np.append(of_log_sds, of_shared)[: len(slopes)] + slopes
        if self.sigma_prior:
            gradient[-1] = of_log_sigma + self.sigma_prior.log_slope(given.sigma) + 1
        return gradient

    @cached_property
    def _blank(self) -> Array:
        return np.pad(self.priors.rows, ((0, len(self.priors.excess) + 1), (0, 0)))

    @cached_property
    def _upper(self) -> Array:
        return np.tri(self.priors.rows.shape[1]).T
