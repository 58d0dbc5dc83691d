"""The groups' effects under a posterior. Given a draw of all else they are normal."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probreg.bayes.groups.likelihood import GroupLikelihood
from probreg.bayes.model.draws import KeptEffects, Parameters, evenly
from probreg.errors import ProbregError, counted
from probreg.estimators.error_likelihood import ConditionalEffects
from probreg.estimators.estimate import Estimate
from probreg.estimators.group_effects import GroupEffects
from probreg.numerics.arrays import Array
from probreg.numerics.groups.absorption import INVERTED, Absorption
from probreg.numerics.groups.sums import Members

MOST_VALUES = 50_000_000  # draws × effects in memory at once
FEWEST_DRAWS = 200  # that an interval may rest on, if they must be thinned
MOST_KEPT = 2_000_000  # draws × effects that a posterior holds, and so saves


class JointDraws(NamedTuple):
    """Evenly spaced draws, each with a draw of the effects."""

    parameters: Parameters
    effects: list[Array]  # draws × terms × levels, for each grouping


class EffectKeeper:
    """Is offered the effects' distribution under each draw in turn, and draws from some."""

    def __init__(self, total: int, random: np.random.Generator) -> None:
        self._total = total
        self._random = random
        self._seen = 0
        self._wanted: set[int] = set()
        self._sums: list[Array] = []
        self._draws: list[list[Array]] = []

    def offer(
        self, effects: Callable[[Array], ConditionalEffects], theta: Array, sigma: float
    ) -> None:
        self._seen += 1
        if self._draws and self._seen - 1 not in self._wanted:
            return
        given = effects(np.append(-theta, 1))
        if not self._draws:
            count = max(MOST_KEPT // sum(mean.size for mean in given.means), FEWEST_DRAWS)
            self._wanted = set(evenly(min(count, self._total), self._total).tolist())
            self._sums = list(map(np.zeros_like, given.means))
        for total, mean in zip(self._sums, given.means, strict=True):
            total += mean
        self._draws.append(given.draw(sigma, self._random))

    def kept(self) -> KeptEffects | None:
        draws = list(map(np.array, zip(*self._draws, strict=True)))
        means = [total / len(self._draws) for total in self._sums]
        return KeptEffects(means, draws) if draws else None


@dataclass(frozen=True, eq=False)
class GroupDraws:
    """Effects of the shifted terms. Unless kept, they are found from the seed when asked for."""

    estimate: Estimate
    parameters: Parameters  # pooled
    seed: int
    kept: KeptEffects | None = None
    is_prior_only: bool = False

    @property
    def fitted(self) -> GroupEffects:
        assert self.estimate.groups is not None
        return self.estimate.groups

    @property
    def size(self) -> int:
        """The number of effects."""
        return sum(effects.size for effects in self.fitted.effects)

    @property
    def fits_in_memory(self) -> bool:
        if self.kept:
            return len(self.kept.draws[0]) == len(self.parameters.sigma)
        return self.size * len(self.parameters.sigma) <= MOST_VALUES

    @cached_property
    def means(self) -> list[Array]:
        """The posterior means of random effects. Averaging conditional ones adds no error."""
        if self.kept:
            return self.kept.means
        totals = [np.zeros_like(effects) for effects in self.fitted.effects]
        if self.is_prior_only:
            return totals
        likelihood = GroupLikelihood.of(self.estimate)
        for given in conditional_effects(likelihood, self.estimate, self.parameters):
            for total, mean in zip(totals, given.means, strict=True):
                total += mean
        return [total / len(self.parameters.sigma) for total in totals]

    @cached_property
    def thinned(self) -> JointDraws:
        """As many draws as the limit allows."""
        if self.kept:
            return JointDraws(self.parameters.thinned(len(self.kept.draws[0])), self.kept.draws)
        total = len(self.parameters.sigma)
        count = min(total, MOST_VALUES // self.size)
        if count < min(total, FEWEST_DRAWS):
            raise ProbregError(
                f"The posterior's intervals need draws of {counted(self.size, 'group effect')}, "
                f"and the limit is {MOST_VALUES // FEWEST_DRAWS:,}. With so many, the fit's own "
                "predict() says the same."
            )
        parameters = self.parameters.thinned(count)
        # The stream is not that of the coefficients, which has the seed alone.
        return JointDraws(parameters, self.draw(parameters, np.random.default_rng([self.seed, 1])))

    def draw(self, parameters: Parameters, random: np.random.Generator) -> list[Array]:
        """Draw the effects once for each of some pooled draws."""
        if absorption := self.fitted.absorption:
            return self._absorbed(absorption, parameters, random)
        if self.is_prior_only:
            roots = parameters.group_roots(self.estimate)
            shapes = [(len(parameters.sigma), *fitted.shape) for fitted in self.fitted.effects]
            return [
                root @ random.standard_normal(shape)
                for root, shape in zip(roots, shapes, strict=True)
            ]
        drawn = [np.empty((len(parameters.sigma), *fitted.shape)) for fitted in self.fitted.effects]
        likelihood = GroupLikelihood.of(self.estimate)
        conditionals = conditional_effects(likelihood, self.estimate, parameters)
        for draw, (given, sigma) in enumerate(zip(conditionals, parameters.sigma, strict=True)):
            for effects, values in zip(drawn, given.draw(sigma, random), strict=True):
                effects[draw] = values
        return drawn

    def absorbed_errors(
        self, members: Sequence[Members], count: int, random: np.random.Generator
    ) -> Array:
        """Draw some rows' absorbed effects about their means, over σ, as draws × rows."""
        system = self.fitted.absorption
        assert system is not None
        if not system.is_inverse_exact:
            raise ProbregError(
                f"Joint draws of absorbed effects are limited to {INVERTED:,} levels outside the "
                "largest grouping. Use predict(), which gives each row's own interval."
            )
        products = system.products
        levels, places = np.unique(members[products.first].codes, return_inverse=True)
        first = np.sqrt(system.pivots[0, 0, levels]) * random.standard_normal((count, len(levels)))
        if not products.rest:
            return first[:, places]
        rest = self._rest_root @ random.standard_normal((products.rest_width, count))
        errors = (first - (system.first_on_rest[levels] @ rest).T)[:, places]
        for position, span in products.rest.items():
            errors += rest[span][members[position].codes].T
        return errors

    def _absorbed(
        self, system: Absorption, parameters: Parameters, random: np.random.Generator
    ) -> list[Array]:
        count = len(parameters.sigma)
        first = np.sqrt(system.pivots) * random.standard_normal((count, *system.pivots.shape[1:]))
        deviations = [first]
        if system.products.rest:
            rest = random.standard_normal((system.products.rest_width, count))
            if isinstance(system.inverse, np.ndarray):
                rest = self._rest_root @ rest
            else:  # only its diagonal is known
                rest *= np.sqrt(system.inverse.diagonal())[:, None]
            deviations = system.products.parted(
                first - (system.first_on_rest @ rest).T[:, None], rest
            )
        coef_changes = parameters.theta @ self.estimate.coordinates.basis.T
        sigma = parameters.sigma[:, None, None]
        parts = zip(self.fitted.effects, self.fitted.of_columns, deviations, strict=True)
        return [
            fitted - np.tensordot(coef_changes, columns, 1) + sigma * deviation
            for fitted, columns, deviation in parts
        ]

    @cached_property
    def _rest_root(self) -> Array:
        values, vectors = np.linalg.eigh(np.asarray(self.fitted.system.inverse))
        return vectors * np.sqrt(values.clip(0))


def conditional_effects(
    likelihood: GroupLikelihood, estimate: Estimate, pooled: Parameters
) -> Iterator[ConditionalEffects]:
    """Give the random effects' distribution under each draw in turn."""
    roots = [root / pooled.sigma[:, None, None] for root in pooled.group_roots(estimate)]
    for theta, *draw_roots in zip(pooled.theta, *roots, strict=True):
        yield likelihood.effects(theta, draw_roots)
