"""The likelihood under AR(1) errors, from each row and the one before it in its unit.

With φ for their correlation, the whitened row is (now - φ·before)/√(1 - φ²). So pairs that are
equally far apart count only through their Gram matrix, unless they have random effects or a
variance model. The gradient is that of the expected deviance of the errors (Fisher's identity).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, pairwise

import numpy as np
import pandas as pd

from probreg.design.time.correlation import Chain, power_slopes, powers
from probreg.estimators.correlated.columns import condensed
from probreg.estimators.error_likelihood import (
    ConditionalEffects,
    CovarianceChange,
    CovarianceParameters,
    Factored,
)
from probreg.numerics.arrays import Array, inner
from probreg.numerics.factor import cholesky, inverse
from probreg.numerics.groups.likelihood import Anchor, Likelihood, Profile, whitened_by
from probreg.numerics.groups.matrices import all_times, transformed
from probreg.numerics.groups.shrinkage import Shrinkage
from probreg.numerics.groups.sums import Members, PartialProducts, fitted_by

WORTH_CONDENSING = 50  # pairs with one gap


@dataclass(frozen=True, eq=False)
class Pairs:
    """Arrays whose last axis runs over the pairs. The groupings' terms follow the columns."""

    now: Array
    before: Array
    steps: Array  # 0 for a unit's first row
    counts: Array  # of the rows that each stands for
    members: Sequence[Members]
    z: Array  # the columns of the log-variance's slopes, which sum to zero
    z_before: Array
    level_counts: Array | None = None  # of the levels that each stands for, if they were pooled
    unpooled: "Pairs | None" = None

    @classmethod
    def of(cls, columns: Array, chain: Chain, members: Sequence[Members], z: Array) -> "Pairs":
        """Take columns and members that any given weights have scaled."""
        now = np.vstack([columns, *(grouping.values for grouping in members)])
        before = now.take(chain.previous, axis=1)
        counts = np.ones(len(chain.steps))
        pairs = cls(now, before, chain.steps, counts, members, z, z[:, chain.previous])
        return pairs if members or len(z) else pairs._condensed()

    def __call__(self, parameters: CovarianceParameters) -> Factored | None:
        try:
            whitened = WhitenedPairs(self, parameters)
            effects = partial((self.unpooled or self).effects, parameters) if self.members else None
            return Factored(whitened.r, whitened.log_det, whitened.gradient, effects)
        except np.linalg.LinAlgError:
            return None

    def effects(self, parameters: CovarianceParameters, combination: Array) -> ConditionalEffects:
        now, before = (
            np.vstack([combination @ values[: self.width], values[self.width :]])
            for values in (self.now, self.before)
        )
        whitened = WhitenedPairs(replace(self, now=now, before=before), parameters)
        return ConditionalEffects([fit[0] for fit in whitened.fits], whitened.system)

    def members_in(self, values: Array) -> list[Members]:
        """Give the groupings with the terms that end an array laid out like `now`."""
        ends = accumulate((members.width for members in self.members), initial=self.width)
        spans = zip(self.members, pairwise(ends), strict=True)
        return [members._replace(terms=values[start:stop]) for members, (start, stop) in spans]

    @property
    def rows(self) -> int:
        return len(self.steps)

    @property
    def width(self) -> int:
        return len(self.now) - sum(members.width for members in self.members)

    def _condensed(self) -> "Pairs":
        gap, gaps = pd.factorize(self.steps)
        sizes = np.bincount(gap)
        is_common = sizes > max(2 * self.width, WORTH_CONDENSING)
        # Differences keep their digits in a Gram matrix, however near 1 the correlation is.
        both = np.vstack([self.now - self.before, self.before])
        is_rare = ~is_common[gap]
        parts, steps, counts = [both[:, is_rare]], [self.steps[is_rare]], [self.counts[is_rare]]
        for common in np.flatnonzero(is_common):
            parts.append(condensed(both.compress(gap == common, axis=1)))
            size = parts[-1].shape[1]
            steps.append(np.full(size, gaps[common]))
            counts.append(np.full(size, sizes[common] / size))
        differences, before = np.split(np.hstack(parts), 2)
        no_z = np.empty((0, before.shape[1]))
        return replace(
            self,
            now=differences + before,
            before=before,
            steps=np.concatenate(steps),
            counts=np.concatenate(counts),
            z=no_z,
            z_before=no_z,
        )


class WhitenedPairs:
    """The pairs under one V. It raises `LinAlgError` if float64 cannot hold that."""

    def __init__(self, pairs: Pairs, parameters: CovarianceParameters) -> None:
        self.pairs = pairs
        self.parameters = parameters
        now, self.before = pairs.now, pairs.before
        if len(pairs.z):
            now = now * np.exp(-parameters.slopes @ pairs.z / 2)
            self.before = self.before * np.exp(-parameters.slopes @ pairs.z_before / 2)
        self.phi = powers(parameters.rho, pairs.steps)
        self.variances = (1 - self.phi) * (1 + self.phi)
        self.whitened = (now - self.phi * self.before) / np.sqrt(self.variances)
        self.log_det = float(pairs.counts @ np.log(self.variances))
        self.members = pairs.members_in(self.whitened)
        self.fits: list[Array] = []
        gram = self._eliminate_groups() if self.members else 0
        self.left = self._within(self.whitened)
        if (r := cholesky(gram + inner(self.left, self.left))) is None:
            raise np.linalg.LinAlgError
        self.r = r

    def _eliminate_groups(self) -> Array:
        """Fit the effects to each column, and give the Gram matrix of their priors' rows."""
        roots = self.parameters.roots
        products = PartialProducts.of(self.members, None, len(self.phi)).finished()
        self.system = Shrinkage(products, roots)
        columns = self.whitened[: self.pairs.width]
        self.sums = [members.against(columns).total() for members in self.members]
        self.spherical = self.system.spherical(self.sums)
        self.fits = [all_times(r.matrix, u) for r, u in zip(roots, self.spherical, strict=True)]
        self.log_det += self.system.log_det
        if (counts := self.pairs.level_counts) is not None:
            blocks = transformed(products.diagonal[0], roots[0].matrix).T
            self.log_det += (counts - 1) @ np.linalg.slogdet(blocks + np.eye(blocks.shape[1]))[1]
        priors = np.hstack([u.reshape(len(u), -1) for u in self.spherical])
        return inner(priors, priors)

    @cached_property
    def profile(self) -> Profile:
        """The likelihood of the groupings' covariances, with all else as it is here."""
        anchor = Anchor.of(self.r, self.parameters.roots, self.sums, self.spherical)
        likelihood = Likelihood(self.system.products, anchor, len(self.phi), True, False)
        spherical = whitened_by(self.r, self.spherical)
        return Profile(likelihood, self.system, spherical, np.eye(len(self.r)))

    def gradient(self, moments: Array) -> CovarianceChange:
        pairs, phi, rho = self.pairs, self.phi, self.parameters.rho
        basis = inverse(self.r)
        before = self.before / np.sqrt(self.variances)
        # The expected square of each whitened error, and its product with the error before it
        weighted = basis @ moments @ basis.T @ self.left
        squares = np.einsum("ij,ij->j", weighted, self.left)
        products = np.einsum("ij,ij->j", weighted, self._within(before))
        if self.members:
            squares += self._of_effects(self.whitened)
            products += self._of_effects(self.whitened + before) / 4
            products -= self._of_effects(self.whitened - before) / 4
        in_phi = 2 * phi * (squares - pairs.counts) / self.variances - 2 * products
        return CovarianceChange(
            groups=self._in_groups(moments) if self.members else (),
            rho=float(in_phi @ power_slopes(rho, pairs.steps, phi)),
            slopes=(pairs.z_before - pairs.z) @ (phi * products) - pairs.z @ squares,
        )

    def _in_groups(self, moments: Array) -> list[Array]:
        gradients = self.profile.gradients_under(moments)
        if (counts := self.pairs.level_counts) is not None:
            unscaling = self.parameters.roots[0].inverse
            gradients[0] += unscaling.T @ (self.profile.information[0] @ (counts - 1)) @ unscaling
        return gradients

    def _within(self, values: Array) -> Array:
        columns = values[: self.pairs.width]
        return (
            columns - fitted_by(self.pairs.members_in(values), self.fits) if self.fits else columns
        )

    def _of_effects(self, values: Array) -> Array:
        """Give the variance that the effects' own errors add to each row."""
        return self.pairs.counts * self.system.variances(self.pairs.members_in(values))
