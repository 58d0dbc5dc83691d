"""The priors of random groups' covariances: one for each sd, and LKJ for the correlations."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import get_args

import numpy as np

from probreg.design.coding.grouping import Grouping
from probreg.errors import ProbregError, nearest
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array
from probreg.priors import LKJ, CorrelationPrior, Exponential, Prior, Priors, SdPrior

DEFAULT_MEAN = 2  # of an sd, in units of the one that would account for all of the response
DEFAULT_LKJ = LKJ(2)  # which is zero at ±1, and otherwise all but flat

Families = dict[str, tuple[type, ...]]  # that each name's prior may be of


@dataclass(frozen=True, eq=False)
class GroupPriors:
    """Priors by name, as `sd(g, x)` and `cor(g)`."""

    sds: dict[str, SdPrior]
    correlations: dict[str, CorrelationPrior]
    chosen: tuple[str, ...]  # those that are the user's

    def eta(self, name: str) -> float:
        """Give the shape of an LKJ prior. For one correlation, `Uniform` is that with 1."""
        prior = self.correlations[name]
        return prior.eta if isinstance(prior, LKJ) else 1.0


@dataclass(frozen=True, eq=False)
class CorrelatedTerms:
    """Some terms of a grouping whose effects are correlated with each other, and with no others."""

    grouping: Grouping
    position: int  # of the grouping
    block: slice  # of its terms
    gram: Array  # the weighted mean products of the shifted terms
    information: Array  # the same, once any correlation of the errors is taken out
    is_centred: bool  # whether the priors are on the intercept at the other terms' means

    @property
    def terms(self) -> list[str]:
        return self.grouping.terms[self.block]

    @property
    def sd_names(self) -> list[str]:
        return list(map(self.grouping.sd_name, self.terms))

    @property
    def cor_names(self) -> list[str]:
        return [self.grouping.cor_name(*pair) for pair in combinations(self.terms, 2)]

    @property
    def lkj_name(self) -> str:
        return f"cor({self.grouping.name})"

    @property
    def prior_names(self) -> list[str]:
        """Name the sds that the priors are on."""
        first, *others = self.sd_names
        return [f"{first} (at the terms' means)" if self.is_centred else first, *others]

    @property
    def to_user(self) -> Array:
        """Turns effects of the shifted terms into those of the user's."""
        return self.grouping.unshifting[self.block, self.block]

    @property
    def to_centred(self) -> Array:
        """Turns them into those of the terms less their means, if there is an intercept."""
        if self.terms[0] != "Intercept":
            return self.to_user
        return np.vstack([self.gram[0], np.eye(len(self.gram))[1:]])

    @property
    def to_prior(self) -> Array:
        return self.to_centred if self.is_centred else self.to_user

    def fitted_root(self, estimate: Estimate) -> Array:
        """Give a root of the fit's own covariance, for the shifted terms."""
        assert estimate.groups is not None
        return np.sqrt(estimate.scale) * estimate.groups.roots[self.position].matrix[self.block]

    def fitted_sds(self, estimate: Estimate, change: Array) -> Array:
        """Give the fit's own sds, of the terms that `change` leads to."""
        return np.linalg.norm(change @ self.fitted_root(estimate), axis=1)

    def sizes(self, change: Array, gram: Array) -> Array:
        """Give the root mean square of each of those terms, from one of the Gram matrices."""
        inverse = np.linalg.inv(change)
        return np.sqrt((inverse.T @ gram @ inverse).diagonal())


def correlated_sets(estimate: Estimate, chosen: Collection[str] = ()) -> list[CorrelatedTerms]:
    """List the sets of every grouping. A user's prior on an intercept is on it as reported."""
    sets = []
    for position, grouping in enumerate(estimate.recipe.random):
        assert estimate.groups is not None
        whitened = estimate.groups.system.products.diagonal[position].sum(axis=-1)
        grams = np.array([estimate.term_grams[position], whitened]) / estimate.coordinates.weight
        is_default = not {f"sd({grouping.name})", f"cor({grouping.name})"} & set(chosen)
        for block in grouping.blocks:
            first, *slopes = grouping.terms[block]
            is_centred = is_default and first == "Intercept" and bool(slopes)
            gram, information = grams[:, block, block]
            sets.append(CorrelatedTerms(grouping, position, block, gram, information, is_centred))
    return sets


def sets_of_grouping(
    estimate: Estimate, priors: GroupPriors, position: int
) -> list[CorrelatedTerms]:
    sets = correlated_sets(estimate, priors.chosen)
    return [correlated for correlated in sets if correlated.position == position]


def group_families(estimate: Estimate) -> Families:
    sets = correlated_sets(estimate)
    sds = {name: get_args(SdPrior) for correlated in sets for name in correlated.sd_names}
    return sds | {correlated.lkj_name: (LKJ,) for correlated in sets if correlated.cor_names}


def choose_group_priors(estimate: Estimate, chosen: Mapping[str, Prior]) -> GroupPriors | None:
    if not (families := group_families(estimate)):
        return None
    sets = correlated_sets(estimate, chosen)
    sds: dict[str, SdPrior] = {}
    correlations: dict[str, CorrelationPrior] = {}
    for correlated in sets:
        defaults = _default_sds(estimate, correlated)
        for name, default in zip(correlated.sd_names, defaults, strict=True):
            given = chosen.get(name)
            sds[name] = given if isinstance(given, SdPrior) else default
        if correlated.cor_names:
            given = chosen.get(correlated.lkj_name)
            correlations[correlated.lkj_name] = given if isinstance(given, LKJ) else DEFAULT_LKJ
    return GroupPriors(sds, correlations, tuple(name for name in chosen if name in families))


def _default_sds(estimate: Estimate, correlated: CorrelatedTerms) -> list[Exponential]:
    error_sd = np.sqrt(estimate.scale * estimate.nobs / estimate.coordinates.weight)
    sizes = correlated.sizes(correlated.to_centred, correlated.gram)
    explaining_all = max(estimate.sd_response, error_sd) / sizes
    # A slope may vary by more than that, if its variable hardly varies within the groups.
    largest_sds = np.maximum(explaining_all, correlated.fitted_sds(estimate, correlated.to_prior))
    return [Exponential(1 / (DEFAULT_MEAN * sd)) for sd in largest_sds]


def chosen_by_name(families: Families, prior: Priors | None) -> dict[str, Prior]:
    """Check `group_prior=`. One prior is for all the sds or, if there are none, for ρ."""
    if prior is None:
        return {}
    if not families:
        raise ProbregError(
            "group_prior= needs random effects, as in 'y ~ x + (1 | g)', or correlated errors, and "
            "this model has neither. Drop it."
        )
    sds = [name for name, allowed in families.items() if allowed == get_args(SdPrior)]
    chosen = dict(prior) if isinstance(prior, Mapping) else dict.fromkeys(sds or families, prior)
    for name, given in chosen.items():
        if name not in families:
            raise ProbregError(
                f"There is no {name!r} to put a group_prior on. {nearest(name, list(families))}"
            )
        if not isinstance(given, families[name]):
            raise wrong_family(f"The prior of {name!r}", given, families[name])
    return chosen


def wrong_family(what: str, prior: object, allowed: tuple[type, ...]) -> ProbregError:
    names = ", ".join(family.__name__ for family in allowed)
    return ProbregError(
        f"{what} cannot be {prior!r}. Use one of probreg.priors' {names}, with its brackets."
    )
