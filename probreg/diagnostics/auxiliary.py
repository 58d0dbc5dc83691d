"""Auxiliary regressions, all read off one Gram matrix whose last column is the target."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probreg.design.recipe import Batch
from probreg.estimators.estimate import SATURATED, Estimate, Residuals
from probreg.numerics.arrays import Array, root, weighted
from probreg.numerics.block import Block
from probreg.numerics.coordinates import Whitener
from probreg.numerics.rank import REDUNDANT, explained

LEAST_SCALE = 1e-6  # for each row; a standardised column's squared length is about 1 for each


@dataclass(frozen=True)
class Auxiliary:
    """Sums of products of standardised columns and a target."""

    gram: Array
    scale: Array  # each column's squared length, against which it is judged collinear

    @classmethod
    def of(cls, gram: Array, rows: float) -> "Auxiliary":
        return cls(gram, np.maximum(gram.diagonal(), LEAST_SCALE * rows))

    @property
    def total(self) -> float:
        """The target's sum of squares."""
        return float(self.gram[-1, -1])

    def explained(self, columns: Sequence[int] | Array) -> tuple[float, int]:
        """Give how much of the target some columns explain, and their rank."""
        return explained(
            self.gram[columns][:, columns], self.gram[columns, -1], self.scale[columns]
        )

    def basis(self, columns: Sequence[int] | Array) -> Array:
        """Give combinations of some columns that are orthonormal, and span them."""
        lengths = np.sqrt(self.scale[columns])[:, None]
        values, vectors = np.linalg.eigh(self.gram[columns][:, columns] / (lengths * lengths.T))
        kept = values > REDUNDANT
        return vectors[:, kept] / lengths / np.sqrt(values[kept])

    def slopes(self, columns: Sequence[int] | Array) -> Array:
        """Regress every column on some of them."""
        basis = self.basis(columns)
        return basis @ (basis.T @ self.gram[columns])

    def partialled(self, columns: Sequence[int] | Array) -> "Auxiliary":
        """Partial some columns out of all the others."""
        return Auxiliary(self.gram - self.gram[:, columns] @ self.slopes(columns), self.scale)


def modelled_directions(batch: Batch) -> Array:
    """Give the directions in which a fit has already matched the variance: 1, or its z."""
    log_variance = batch.recipe.log_variance
    return np.ones((1, batch.size)) if log_variance is None else log_variance.columns(batch)


def modelled_count(estimate: Estimate) -> int:
    """Give the number of those directions."""
    log_variance = estimate.recipe.log_variance
    return len(log_variance.gamma) if log_variance else 1


def gram_beside(rows: Block, extra: Array, counts: Array | None) -> Array:
    """Give the Gram matrix of a whitener's rows and further columns."""
    return rows.resized(np.vstack([rows.dense, extra])).scaled(root(counts)).gram()


def whitened_beside(whitener: Whitener, gram: Array) -> Array:
    """Finish the whitening of a sum from `gram_beside`."""
    if not whitener.is_deferred:
        return gram
    width = len(whitener.basis)
    for _ in range(2):  # the rows, and then the columns
        gram = np.vstack([whitener.whitened_sums(gram[:width]), gram[width:]]).T
    return gram


def without_groups_share(residuals: Residuals) -> tuple[Array, Array | None]:
    """Give e / √(1 - h), for the leverage h of the groups alone, and how often each row counts."""
    if not residuals.estimate.groups:
        return residuals.e, residuals.counts
    h = np.broadcast_to(residuals.group_leverage(), residuals.e.shape)
    one_minus_h = 1 - weighted(h, residuals.batch.sampling_weights)
    has_residual = one_minus_h > 1 - SATURATED
    e = residuals.e * has_residual / np.sqrt(np.maximum(one_minus_h, 1 - SATURATED))
    if has_residual.all():
        return e, residuals.counts
    return e, weighted(has_residual * 1.0, residuals.counts)


def standard_fitted(residuals: Residuals) -> Array:
    """Give the fitted values, without groups' effects, in sds from their centre."""
    estimate = residuals.estimate
    return (residuals.shifted_fit - estimate.mean_fit) / (estimate.sd_fit or 1.0)


def has_slopes(estimate: Estimate) -> bool:
    """Tell whether the fitted values vary by more than rounding."""
    return bool(estimate.df_model) and estimate.ess > 1e-24 * estimate.ssr
