"""The density of units that are left out of a model with correlated errors.

A unit's rows are scored together, since their own densities would not show the correlation. One
series has no units, and each stretch of it counts as one.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.bayes.containers import mixing_of
from probreg.bayes.correlated.likelihood import (
    CorrelatedLikelihood,
    correlated_density,
    error_parameters,
)
from probreg.bayes.correlated.whitening import decorrelators, visits_of
from probreg.bayes.groups.sampler import draw_hierarchical
from probreg.bayes.loo.group_densities import MIXED_CELLS, REFIT_DRAWS
from probreg.bayes.loo.mixtures import Mixture
from probreg.bayes.loo.pointwise import averaged
from probreg.bayes.loo.refits import CHAINS, MOST_R_HAT, UNIDENTIFIED, FoldPrediction
from probreg.bayes.model.draws import Parameters
from probreg.bayes.model.observations import GroupedObservations
from probreg.bayes.posterior import PosteriorRecord
from probreg.data.threads import workers
from probreg.design.recipe import Batch
from probreg.design.time.correlation import Places
from probreg.design.time.timing import Timing
from probreg.estimators.error_likelihood import ConditionalEffects
from probreg.numerics.arrays import Array
from probreg.numerics.groups.sums import Members, fitted_by


@dataclass(frozen=True, eq=False)
class CorrelatedRefits:
    """A posterior under correlated errors, to be found again without some rows."""

    posterior: PosteriorRecord
    batch: Batch
    folds: Array  # of each row

    def leaves_unidentified(self, held_out: Array) -> bool:
        """Tell whether only these rows say anything of some combination of the coefficients."""
        q = self._rows(self.batch).q
        kept = np.delete(q, held_out, axis=1)
        return bool(scipy.linalg.eigvalsh(kept @ kept.T, q @ q.T)[0] < UNIDENTIFIED)

    @workers()
    def predict(self, held_out: Array) -> FoldPrediction:
        posterior = self.posterior
        likelihood = self._likelihood(self._part(np.delete(np.arange(self.batch.size), held_out)))
        density = correlated_density(posterior.estimate, posterior.settings, likelihood)
        sampled = draw_hierarchical(density, REFIT_DRAWS, CHAINS, posterior.draws.seed).parameters
        r_hat = mixing_of(np.dstack([sampled.theta, sampled.sigma])).r_hat
        draws = sampled.pooled()
        blocks = np.array_split(held_out, math.ceil(len(held_out) * len(draws.sigma) / MIXED_CELLS))
        return FoldPrediction(
            self._log_predictive(likelihood, draws, self._part(held_out)),
            lambda: (self._mixture(likelihood, draws, self._part(block)) for block in blocks),
            bool(np.nanmax(r_hat) < MOST_R_HAT),
        )

    @workers()
    def in_sample(self) -> Array:
        pooled = self.posterior.draws.parameters.pooled()
        draws = pooled.thinned(min(REFIT_DRAWS * CHAINS, len(pooled.sigma)))
        likelihood = self._likelihood(self.batch)
        if self._timing.panel:
            return self._log_predictive(likelihood, draws, self.batch)
        densities = np.empty(self.batch.size)
        for fold in np.unique(self.folds):
            stretch = np.flatnonzero(self.folds == fold)
            densities[stretch] = self._log_predictive(likelihood, draws, self._part(stretch))
        return densities

    def _log_predictive(
        self, likelihood: CorrelatedLikelihood, draws: Parameters, batch: Batch
    ) -> Array:
        """Share the log of each unit's density, averaged over the draws, among its rows."""
        estimate = self.posterior.estimate
        rows = self._rows(batch)
        unit = Places.of(self._timing, batch.chunk, batch.recipe.scope).unit
        sizes = np.bincount(unit)
        visits = visits_of(batch)
        log = np.empty((len(draws.sigma), len(sizes)))
        for place, decorrelate in enumerate(decorrelators(batch, draws)):
            draw = draws.take(np.array([place]))
            sds = draw.row_sds(estimate, rows.z, visits) / np.sqrt(rows.precision)
            errors = (rows.e - draw.theta @ rows.q) / np.sqrt(rows.precision)
            errors = decorrelate(errors / sds)[0]
            log[place] = -np.bincount(unit, np.log(sds[0] * decorrelate.sds))
            if batch.members:
                members = [m._replace(terms=decorrelate(m.values / sds)) for m in batch.members]
                given = self._effects(likelihood, draw)
                errors -= fitted_by(members, given.means)
                log[place] += _of_effects(given, draw.sigma[0], members, unit, errors)
            log[place] -= np.bincount(unit, errors**2 + np.log(2 * np.pi)) / 2
        return (averaged(log) / sizes)[unit]

    @workers()
    def _mixture(
        self, likelihood: CorrelatedLikelihood, draws: Parameters, batch: Batch
    ) -> Mixture:
        """Give each row's own distribution, which the correlation does not enter."""
        estimate = self.posterior.estimate
        rows = self._rows(batch)
        errors = (rows.e - draws.theta @ rows.q) / np.sqrt(rows.precision)
        of_effects = np.zeros_like(errors)
        for place in range(len(errors)) if batch.members else ():
            draw = draws.take(np.array([place]))
            given = self._effects(likelihood, draw)
            errors[place] -= fitted_by(batch.members, given.means)
            of_effects[place] = draw.sigma**2 * given.system.variances(batch.members)
        variances = draws.row_sds(estimate, rows.z, visits_of(batch)) ** 2 / rows.precision
        return Mixture(errors, np.sqrt(variances + of_effects), of_effects)

    def _effects(self, likelihood: CorrelatedLikelihood, draw: Parameters) -> ConditionalEffects:
        estimate = self.posterior.estimate
        roots = [root[0] / draw.sigma for root in draw.group_roots(estimate)]
        [parameters] = error_parameters(estimate, self.posterior.settings, draw)
        value = likelihood.at(roots, parameters)
        assert value.effects is not None
        return value.effects(np.append(-draw.theta, 1))

    @cached_property
    def _timing(self) -> Timing:
        assert self.batch.recipe.correlation is not None
        return self.batch.recipe.correlation.timing

    def _part(self, rows: Array) -> Batch:
        return Batch(self.batch.recipe, self.batch.chunk.take(rows))

    def _rows(self, batch: Batch) -> GroupedObservations:
        return GroupedObservations.of(self.posterior.estimate, self.posterior.settings, batch)

    def _likelihood(self, batch: Batch) -> CorrelatedLikelihood:
        return CorrelatedLikelihood.of(self.posterior.estimate, self.posterior.settings, batch)


def _of_effects(
    given: ConditionalEffects, sigma: float, members: list[Members], unit: Array, errors: Array
) -> Array:
    """Give what each unit's log-density gains when its errors have the covariance I + ZSZ'.

    S is that of its effects, and the rest is Woodbury's identity.
    """
    z = np.vstack([grouping.values for grouping in members])
    first_rows = np.unique(unit, return_index=True)[1]
    of_units = [grouping.take(first_rows) for grouping in members]
    ends = np.cumsum([grouping.width for grouping in members])[:-1]

    def variance(direction: Array) -> Array:
        terms = np.split(np.outer(sigma * direction, np.ones(len(first_rows))), ends)
        along = [m._replace(terms=part) for m, part in zip(of_units, terms, strict=True)]
        return given.system.variances(along)

    axes = np.eye(len(z))
    s = np.transpose([variance(axis) for axis in axes])[:, None] * axes
    for i, j in combinations(range(len(z)), 2):
        s[:, i, j] = s[:, j, i] = (variance(axes[i] + axes[j]) - s[:, i, i] - s[:, j, j]) / 2
    by_unit = Members(unit, len(first_rows), z)
    inflation = axes + s @ by_unit.against(z).total().T
    scores = by_unit.against(errors[None]).total().T
    explained = (scores.mT @ np.linalg.solve(inflation, s @ scores))[:, 0, 0]
    return (explained - np.linalg.slogdet(inflation)[1]) / 2
