"""The estimator's likelihood of a mixed model, in the columns that a posterior works with.

Those are A = [whitened columns, the fit's residual before its effects], so that A·(-θ, 1) is the
residual under θ. Roots are each grouping's Λ/σ.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from probreg.errors import ProbregError
from probreg.estimators.error_likelihood import (
    ConditionalEffects,
    CovarianceChange,
    CovarianceParameters,
)
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array
from probreg.numerics.factor import Triangle
from probreg.numerics.groups.likelihood import Likelihood
from probreg.numerics.groups.shrinkage import Root, Shrinkage

OVERHEAD_COLUMNS = 10  # what the work on each level's own block is worth
SPARSE_COST = 5_000  # of an effect in a sparse Schur complement
DRAWING_COST = 25  # of an effect, for its own draws, shared among the evaluations
INDEPENDENT = CovarianceParameters()


class LikelihoodValue(NamedTuple):
    """The likelihood at some roots."""

    r: Array  # the factor of A'V⁻¹A
    log_det: float  # of V
    # Takes the second moments of r·(-θ, 1)/σ, and gives the gradient of the expected
    # log-likelihood in each grouping's root, and in the parameters of correlated errors.
    gradients: Callable[[Array], CovarianceChange]
    effects: Callable[[Array], ConditionalEffects] | None = None  # as `Factored` has them


class PooledLevels(NamedTuple):
    """A lone term's sums by level. Levels of equal weight count only through their Gram matrix."""

    sums: Array  # columns × levels, where a root of that matrix stands for a set of levels
    weights: Array  # for each of those
    counts: Array  # how many levels each stands for

    @classmethod
    def of(cls, sums: Array, weights: Array) -> "PooledLevels":
        columns = len(sums)
        _, sets, sizes = np.unique(weights, return_inverse=True, return_counts=True)
        is_alone = sizes[sets] <= columns
        parts = [cls(sums[:, is_alone], weights[is_alone], np.ones(is_alone.sum()))]
        order = np.argsort(sets, kind="stable")
        ends = np.cumsum(sizes)
        for pooled in np.flatnonzero(sizes > columns):
            levels = order[ends[pooled] - sizes[pooled] : ends[pooled]]
            root = Triangle.of(sums[:, levels].T).r.T
            counts = np.full(columns, len(levels) / columns)
            parts.append(cls(root, weights[levels[:columns]], counts))
        return cls(*map(np.hstack, zip(*parts, strict=True)))


@dataclass(frozen=True, eq=False)
class GroupLikelihood:
    """The estimator's likelihood, with its sums of squares changed to the columns A."""

    base: Likelihood

    @classmethod
    def of(cls, estimate: Estimate) -> "GroupLikelihood":
        if not (estimate.groups and (likelihood := estimate.groups.likelihood)):
            raise ProbregError(
                "The posterior of random effects needs sums by level that a saved fit does not "
                "hold. Fit the model again, or save the posterior itself."
            )
        kept = estimate.coordinates.kept
        change = np.eye(estimate.rank + 1)
        change[:-1, :-1] = estimate.coordinates.basis[kept]
        change[:-1, -1] = -estimate.coef[kept]
        anchor = replace(likelihood.anchor, r=likelihood.anchor.r @ change)
        return cls(replace(likelihood, anchor=anchor))

    @property
    def nobs(self) -> int:
        return self.base.nobs

    @cached_property
    def widths(self) -> list[int]:
        """The number of terms in each grouping."""
        return [len(blocks) for blocks in self.base.products.diagonal]

    def at(
        self, roots: Sequence[Array], errors: CovarianceParameters = INDEPENDENT
    ) -> LikelihoodValue:
        if self.widths == [1]:
            return self._at_lone_term(roots[0].item())
        if (profile := self.base.at(as_roots(roots))) is None:
            raise np.linalg.LinAlgError

        def gradients(moments: Array) -> CovarianceChange:
            return CovarianceChange(in_roots(profile.gradients_under(moments), roots))

        return LikelihoodValue(profile.r, profile.system.log_det, gradients)

    def effects(self, theta: Array, roots: Sequence[Array]) -> ConditionalEffects:
        anchor = self.base.anchor
        residual = anchor.r[:, -1] - anchor.r[:, :-1] @ theta
        sums = []
        for by_column in anchor.sums:
            of_residual = residual @ by_column.reshape(len(by_column), -1)
            sums.append(of_residual.reshape(by_column[:1].shape))
        system = Shrinkage(self.base.products, as_roots(roots))
        return ConditionalEffects([means[0] for means in system.solve(sums)], system)

    @cached_property
    def _pooled(self) -> PooledLevels:
        return PooledLevels.of(self.base.anchor.sums[0][:, 0], self.base.products.diagonal[0][0, 0])

    def _at_lone_term(self, root: float) -> LikelihoodValue:
        """Evaluate a model with one random term, whose blocks are numbers."""
        anchor = self.base.anchor
        fitted_variance = anchor.covariances[0].item()
        sums, weights, counts = self._pooled
        inflation = 1 + root * root * weights
        scores = sums / inflation
        gram = (sums / (1 + fitted_variance * weights)) @ scores.T
        gram *= fitted_variance - root * root
        gram.flat[:: len(gram) + 1] += 1
        relative, failed = lapack.dpotrf(gram)
        if failed:
            raise np.linalg.LinAlgError

        def gradients(moments: Array) -> CovarianceChange:
            level_scores = lapack.dtrtri(relative)[0].T @ scores
            trace = counts @ (weights / inflation)
            of_root = root * (np.vdot(level_scores, moments @ level_scores) - trace)
            return CovarianceChange([np.array([[of_root]])])

        return LikelihoodValue(relative @ anchor.r, float(counts @ np.log(inflation)), gradients)


def step_cost(estimate: Estimate) -> float:
    """Give roughly the multiplications that one evaluation takes."""
    assert estimate.groups is not None
    system = estimate.groups.system
    effects = sum(values.size for values in estimate.groups.effects)
    columns = estimate.rank + 1 + OVERHEAD_COLUMNS
    factorising = columns**3 / 3
    if [len(blocks) for blocks in system.products.diagonal] == [1]:
        pooled = min(effects, len(np.unique(system.products.diagonal[0])) * (estimate.rank + 1))
        return factorising + pooled * columns**2 + effects * DRAWING_COST
    rest = system.products.rest_width
    is_dense = isinstance(system, Shrinkage) and system.products.fill.is_dense
    crossing = effects * rest**2 if is_dense else rest * SPARSE_COST
    return factorising + effects * columns**2 + crossing


def in_roots(of_deviance: Sequence[Array], roots: Sequence[Array]) -> list[Array]:
    """Turn a deviance's gradients in each G into the log-likelihood's in its root."""
    return [-gradient @ root for gradient, root in zip(of_deviance, roots, strict=True)]


def as_roots(matrices: Sequence[Array]) -> list[Root]:
    return [Root(matrix, np.ones(len(matrix))) for matrix in matrices]
