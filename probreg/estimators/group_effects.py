"""What an estimate with groups knows of them. Its size follows the levels, and not the rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from probreg.design.coding.grouping import Grouping
from probreg.numerics.arrays import Array
from probreg.numerics.distributions import t_critical
from probreg.numerics.groups.absorption import Absorption
from probreg.numerics.groups.elimination import Elimination
from probreg.numerics.groups.likelihood import Likelihood
from probreg.numerics.groups.matrices import all_times
from probreg.numerics.groups.shrinkage import Root, Shrinkage
from probreg.numerics.groups.sums import Members, fitted_by

ESTIMABLE = 1e-5  # how far a null vector of unit size may move a row


class Variance(NamedTuple):
    """An estimated variance for each of some rows, and its df."""

    variance: Array
    df: Array | float

    def with_independent(self, other: "Variance") -> "Variance":
        """Add another, with Satterthwaite's df."""
        return self._plus(other, np.hypot(self._error, other._error))

    def with_linked(self, other: "Variance") -> "Variance":
        """Add another, whose estimate may be perfectly correlated with this one's."""
        return self._plus(other, self._error + other._error)

    def times(self, factor: float) -> "Variance":
        return Variance(factor * self.variance, self.df)

    def margin(self, alpha: float) -> Array:
        return t_critical(alpha, self.df) * np.sqrt(self.variance)

    @property
    def _error(self) -> Array:
        """The sd of the estimate, over √2."""
        return self.variance / np.sqrt(self.df)

    def _plus(self, other: "Variance", error: Array) -> "Variance":
        total = self.variance + other.variance
        ratio = np.divide(total, error, out=np.full(len(total), np.inf), where=error != 0)
        return Variance(total, ratio**2)


@dataclass(frozen=True, eq=False)
class GroupEffects:
    """Lists run over the groupings. Effects are those of the shifted columns and terms."""

    system: Elimination
    of_columns: list[Array]  # columns × terms × levels: the groups' fit to the design's columns
    effects: list[Array]  # terms × levels
    likelihood: Likelihood | None = None  # of random effects' covariances; a saved fit lacks it

    @classmethod
    def of(
        cls,
        system: Elimination,
        fits: list[Array],
        coef: Array,
        likelihood: Likelihood | None = None,
    ) -> "GroupEffects":
        """Take the groups' fit to each column of [X y], and the coefficients of X."""
        effects = [fit[-1] - np.tensordot(coef, fit[:-1], 1) for fit in fits]
        return cls(system, [fit[:-1] for fit in fits], effects, likelihood)

    @property
    def absorption(self) -> Absorption | None:
        return self.system if isinstance(self.system, Absorption) else None

    @property
    def roots(self) -> Sequence[Root]:
        """Those of the random groupings' covariances, over σ²."""
        return self.system.roots if isinstance(self.system, Shrinkage) else ()

    def of_rows(self, members: Sequence[Members]) -> Array:
        """Give the sum of each row's effects."""
        return fitted_by(members, self.effects)

    def taken_from(self, x: Array, members: Sequence[Members]) -> Array:
        """Give the design's columns less the groups' fit to them."""
        return left_by(members, self.of_columns, x)

    def prior_rows(self, effects: Sequence[Array]) -> list[Array]:
        """Give Λ⁻¹·effects: the rows that a random grouping's prior adds to least squares."""
        return [
            all_times(root.inverse * root.is_live[:, None], by_level)
            for root, by_level in zip(self.roots, effects, strict=False)
        ]

    def is_estimable(self, members: Sequence[Members]) -> Array | bool:
        """Tell which rows have absorbed levels that the data connects."""
        if not (absorption := self.absorption) or not absorption.products.rest:
            return True
        return np.abs(fitted_by(members, absorption.null_vector)[0]) < ESTIMABLE

    def variance(self, members: Sequence[Members], df_resid: float) -> Variance:
        """Give the variance of rows' effects about their estimates, over σ². A new level's is G."""
        total = Variance(self.system.variances(known(members)).clip(0), df_resid)
        for grouping, root in zip(members, self.roots, strict=False):
            of_new_levels = Variance(_of_new_levels(grouping, root), max(grouping.levels - 1, 1))
            total = total.with_linked(of_new_levels)
        return total

    def cautious_variance(self, members: Sequence[Members]) -> Array:
        """Give the same for random effects, with each G raised by its standard error at zero.

        A small G is often estimated as zero, and no df can widen an interval of no width.
        """
        system = self._cautious
        new = map(_of_new_levels, members, system.roots)
        return sum(new, system.variances(known(members)).clip(0))

    @cached_property
    def _cautious(self) -> Shrinkage:
        roots = []
        for root, grams in zip(self.roots, self.system.products.diagonal, strict=True):
            error_covariance = np.linalg.inv(grams.mean(axis=-1))  # of one level's effects
            raised = root.covariance + np.sqrt(2 / (grams.shape[-1] - 1)) * error_covariance
            roots.append(Root(np.linalg.cholesky(raised), np.ones(len(raised))))
        return Shrinkage(self.system.products, roots)


def _of_new_levels(members: Members, root: Root) -> Array:
    values = members.values
    return (members.codes < 0) * np.einsum("ir,ij,jr->r", values, root.covariance, values)


def known(members: Sequence[Members]) -> list[Members]:
    """Give the rows of new levels no entry."""
    return list(map(_without_new_levels, members))


def _without_new_levels(members: Members) -> Members:
    codes = members.codes
    if codes.min() >= 0:
        return members
    return Members(np.maximum(codes, 0), members.levels, members.values * (codes >= 0))


def left_by(
    members: Sequence[Members], effects: Sequence[Array], columns: Array, out: Array | None = None
) -> Array:
    """Give columns × rows less Z·effects. A column at a time, the effects stay in the cache."""
    left = np.empty_like(columns) if out is None else out
    for position, column in enumerate(columns):
        fitted = fitted_by(members, [by_column[position] for by_column in effects])
        np.subtract(column, fitted, out=left[position])
    return left


def sds_and_correlations(groupings: Sequence[Grouping], roots: Sequence[Array]) -> dict[str, Array]:
    """Give them by name for the user's terms, from roots that end in terms × terms."""
    values: dict[str, Array] = {}
    for grouping, shifted_root in zip(groupings, roots, strict=True):
        for block in grouping.blocks:
            terms = grouping.terms[block]
            root = grouping.unshifting[block, block] @ shifted_root[..., block, :]
            sds = np.linalg.norm(root, axis=-1)
            values |= zip(map(grouping.sd_name, terms), np.moveaxis(sds, -1, 0), strict=True)
            with np.errstate(invalid="ignore"):  # a fit's sd may be zero
                unit = root / sds[..., None]
            for i, j in combinations(range(len(terms)), 2):
                name = grouping.cor_name(terms[i], terms[j])
                values[name] = (unit[..., i, :] * unit[..., j, :]).sum(axis=-1)
    return values
