"""The density of rows that are left out of a model with groups, whose effects are integrated out.

Given θ and the variances, the other rows predict one with the error e/(1 - h) and the variance
σ²/(1 - h), where h is its leverage through the effects. That density's importance weights are
tame even in a group of one, where those given drawn effects are not.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.bayes.containers import mixing_of
from probreg.bayes.groups.collapsed import Collapsed
from probreg.bayes.groups.effects import conditional_effects
from probreg.bayes.groups.likelihood import GroupLikelihood
from probreg.bayes.groups.sampler import draw_hierarchical
from probreg.bayes.loo import pointwise
from probreg.bayes.loo.mixtures import Mixture
from probreg.bayes.loo.pointwise import normal_log_density
from probreg.bayes.loo.refits import CHAINS, MOST_R_HAT, UNIDENTIFIED, FoldPrediction
from probreg.bayes.model.draws import Parameters
from probreg.bayes.model.observations import GroupedObservations, Observations
from probreg.bayes.model.settings import Settings
from probreg.bayes.posterior import PosteriorRecord
from probreg.design.recipe import Batch
from probreg.errors import ProbregError
from probreg.estimators.estimate import SATURATED, Estimate
from probreg.estimators.group_effects import left_by
from probreg.numerics.arrays import Array
from probreg.numerics.factor import Triangle
from probreg.numerics.groups.absorption import INVERTED
from probreg.numerics.groups.likelihood import Anchor
from probreg.numerics.groups.matrices import all_times
from probreg.numerics.groups.shrinkage import Shrinkage
from probreg.numerics.groups.sums import PartialProducts, fitted_by

REFIT_DRAWS = 500
MIXED_CELLS = 10_000_000  # each block solves for the random effects again, at every draw


class Densities(NamedTuple):
    """The log-densities of some rows."""

    by_draw: Array  # draws × rows, each given the other rows of its groups
    in_sample: Array  # averaged over the draws, as that of a new row with the same values


@dataclass(frozen=True, eq=False)
class AbsorbedObservations(Observations):
    """Rows less their absorbed effects."""

    leverage: Array  # through those

    @classmethod
    def of(cls, estimate: Estimate, settings: Settings, batch: Batch) -> Self:
        leverage = np.asarray(estimate.residuals(batch).group_leverage())
        return cls(**vars(Observations.of(estimate, settings, batch)), leverage=leverage)

    def scaled(self, factors: Array) -> Observations:
        """Give rows whose errors have unit variance, if theirs is 1/factors."""
        root = np.sqrt(factors)
        return replace(self, e=self.e * root, q=self.q * root, precision=self.precision * factors)


def observations_class(estimate: Estimate) -> type[Observations]:
    """Give the record of rows that `densities` needs."""
    if not estimate.groups:
        return Observations
    absorption = estimate.groups.absorption
    if absorption and not absorption.is_inverse_exact:
        raise ProbregError(
            f"LOO needs exact leverages, so at most {INVERTED:,} absorbed levels outside the "
            "largest grouping. Compare the fits instead."
        )
    return AbsorbedObservations if absorption else GroupedObservations


def densities(posterior: PosteriorRecord, rows: Observations) -> Densities:
    if isinstance(rows, AbsorbedObservations):
        return _given_absorbed(posterior, rows)
    if isinstance(rows, GroupedObservations):
        return _given_random(posterior, rows)
    log = pointwise.log_likelihood(posterior.estimate, posterior.draws.parameters, rows)
    return Densities(log, pointwise.averaged(log))


def left_out_mixture(posterior: PosteriorRecord, rows: Observations) -> Mixture:
    """Give the rows' distribution under each draw, each given the other rows of its groups."""
    estimate = posterior.estimate
    parameters = posterior.draws.parameters
    if isinstance(rows, AbsorbedObservations):
        mixture = pointwise.mixture(estimate, parameters, _without_own_effects(rows))
        return mixture._replace(mean_variances=-rows.leverage * mixture.sds**2)
    if not isinstance(rows, GroupedObservations):
        return pointwise.mixture(estimate, parameters, rows)
    draws = parameters.pooled()
    errors, leverage = _stacked_errors(GroupLikelihood.of(estimate), estimate, draws, rows)
    return _about_effects(draws, rows, errors / (1 - leverage), leverage / (1 - leverage))


def _without_own_effects(rows: AbsorbedObservations) -> Observations:
    if (rows.leverage > SATURATED).any():
        raise ProbregError(
            "LOO cannot predict a row on which an absorbed effect rests alone. Drop the rows with "
            "a leverage of 1 in fit.influence(), or make the effects random."
        )
    one_minus_h = 1 - rows.leverage
    return replace(rows, e=rows.e / one_minus_h, q=rows.q / one_minus_h).scaled(one_minus_h)


def _given_absorbed(posterior: PosteriorRecord, rows: AbsorbedObservations) -> Densities:
    estimate = posterior.estimate
    parameters = posterior.draws.parameters
    return Densities(
        pointwise.log_likelihood(estimate, parameters, _without_own_effects(rows)),
        pointwise.log_predictive(estimate, parameters, rows.scaled(1 / (1 + rows.leverage))),
    )


def _given_random(posterior: PosteriorRecord, rows: GroupedObservations) -> Densities:
    estimate = posterior.estimate
    draws = posterior.draws.parameters.pooled()
    left_out, in_sample = np.empty((2, len(draws.sigma), len(rows)))
    by_draw = _errors(GroupLikelihood.of(estimate), estimate, draws, rows)
    for draw, (errors, leverage) in enumerate(by_draw):
        variance = draws.sigma[draw] ** 2
        left_out[draw] = normal_log_density(errors / (1 - leverage), variance / (1 - leverage))
        in_sample[draw] = normal_log_density(errors, variance * (1 + leverage))
    jacobian = np.log(rows.precision) / 2
    return Densities(left_out + jacobian, pointwise.averaged(in_sample) + jacobian)


def log_predictive(
    likelihood: GroupLikelihood,
    estimate: Estimate,
    parameters: Parameters,
    rows: GroupedObservations,
) -> Array:
    """Give the log of each row's density as a new one, averaged over the draws."""
    draws = parameters.pooled()
    total = np.full(len(rows), -np.inf)
    by_draw = _errors(likelihood, estimate, draws, rows)
    for sigma, (errors, leverage) in zip(draws.sigma, by_draw, strict=True):
        total = np.logaddexp(total, normal_log_density(errors, sigma**2 * (1 + leverage)))
    return total - np.log(len(draws.sigma)) + np.log(rows.precision) / 2


@dataclass(frozen=True, eq=False)
class GroupRefits:
    """A hierarchical posterior, to be found again without some rows."""

    posterior: PosteriorRecord
    rows: GroupedObservations

    def leaves_unidentified(self, held_out: Array) -> bool:
        """Tell whether only these rows say anything of some combination of the coefficients."""
        gram = (self.rows.q * self.rows.counts_without(held_out)) @ self.rows.q.T
        whole = (self.rows.q * self.rows.counts) @ self.rows.q.T
        return bool(scipy.linalg.eigvalsh(gram, whole)[0] < UNIDENTIFIED)

    def predict(self, held_out: Array) -> FoldPrediction:
        posterior = self.posterior
        estimate = posterior.estimate
        likelihood = self._likelihood_without(held_out)
        density = replace(Collapsed.of(estimate, posterior.settings), likelihood=likelihood)
        sampled = draw_hierarchical(density, REFIT_DRAWS, CHAINS, posterior.draws.seed).parameters
        assert sampled.roots is not None
        r_hat = mixing_of(np.dstack([sampled.theta, sampled.roots])).r_hat
        rows, draws = self.rows.take(held_out), sampled.pooled()

        def mixture_of(block: GroupedObservations) -> Mixture:
            return _about_effects(
                draws, block, *_stacked_errors(likelihood, estimate, draws, block)
            )

        return FoldPrediction(
            log_predictive(likelihood, estimate, sampled, rows),
            lambda: map(mixture_of, pointwise.blocks_of(rows, len(draws.sigma), MIXED_CELLS)),
            bool(np.nanmax(r_hat) < MOST_R_HAT),
        )

    def in_sample(self) -> Array:
        estimate = self.posterior.estimate
        parameters = self.posterior.draws.parameters
        return log_predictive(GroupLikelihood.of(estimate), estimate, parameters, self.rows)

    def _likelihood_without(self, held_out: Array) -> GroupLikelihood:
        """Sum the other rows by level, and factorise them at the fit's variances."""
        estimate = self.posterior.estimate
        assert estimate.groups is not None
        whole = GroupLikelihood.of(estimate).base
        roots = estimate.groups.roots
        counts = self.rows.counts_without(held_out)
        members = self.rows.weighted_members(estimate)
        columns = np.vstack([self.rows.q, self.rows.e])
        products = PartialProducts.of(members, counts, len(counts)).finished()
        sums = [grouping.against(columns * counts).total() for grouping in members]
        spherical = Shrinkage(products, roots).spherical(sums)
        fits = [all_times(root.matrix, u) for root, u in zip(roots, spherical, strict=True)]
        residuals = left_by(members, fits, columns) * np.sqrt(counts)
        ridge = np.sqrt(UNIDENTIFIED) * np.eye(len(columns), len(columns) - 1)
        stacked = np.hstack([residuals, *(u.reshape(len(u), -1) for u in spherical), ridge])
        anchor = Anchor.of(Triangle.of(stacked.T).r, roots, sums, spherical)
        nobs = round(counts.sum())
        return GroupLikelihood(replace(whole, products=products, anchor=anchor, nobs=nobs))


def _about_effects(
    draws: Parameters, rows: Observations, errors: Array, variances: Array
) -> Mixture:
    """Take the weighted errors about the effects' means, and those effects' variances over σ²."""
    root = np.sqrt(rows.precision)
    sds = draws.sigma[:, None] / root
    return Mixture(errors / root, sds * np.sqrt(1 + variances), sds**2 * variances)


def _stacked_errors(
    likelihood: GroupLikelihood, estimate: Estimate, draws: Parameters, rows: GroupedObservations
) -> Array:
    """Give both of `_errors`' arrays, as draws × rows."""
    return np.stack(list(map(np.array, _errors(likelihood, estimate, draws, rows))), axis=1)


def _errors(
    likelihood: GroupLikelihood, estimate: Estimate, draws: Parameters, rows: GroupedObservations
) -> Iterator[tuple[Array, Array]]:
    """Give, for each draw, the rows less their effects' means, and those effects' variance/σ²."""
    members = rows.weighted_members(estimate)
    conditionals = conditional_effects(likelihood, estimate, draws)
    for theta, given in zip(draws.theta, conditionals, strict=True):
        errors = rows.e - theta @ rows.q - fitted_by(members, given.means)
        yield errors, given.system.variances(members)
