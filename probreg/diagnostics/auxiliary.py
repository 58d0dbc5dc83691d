"""Auxiliary regressions, all read off one Gram matrix whose last column is the target."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probreg.design.recipe import Batch
from probreg.estimators.estimate import Estimate, Residuals
from probreg.numerics.arrays import Array, root
from probreg.numerics.block import Block
from probreg.numerics.coordinates import Whitener
from probreg.numerics.rank import explained


@dataclass(frozen=True)
class Auxiliary:
    """Sums of products of standardised columns and a target."""

    gram: Array
    scale: Array  # against which what is left of a column counts as nothing

    @classmethod
    def of(cls, gram: Array, rows: float) -> "Auxiliary":
        return cls(gram, np.maximum(gram.diagonal(), 1e-6 * rows))

    @property
    def total(self) -> float:
        """The target's sum of squares."""
        return float(self.gram[-1, -1])

    def explained(self, columns: Sequence[int] | Array) -> tuple[float, int]:
        """Give how much of the target some columns explain, and their rank."""
        return explained(
            self.gram[np.ix_(columns, columns)], self.gram[columns, -1], self.scale[columns]
        )

    def slopes(self, columns: Sequence[int] | Array) -> Array:
        """Regress every column on some of them."""
        lengths = np.sqrt(self.scale[columns])[:, None]
        values, vectors = np.linalg.eigh(
            self.gram[np.ix_(columns, columns)] / (lengths * lengths.T)
        )
        vectors = vectors[:, values > 1e-11] / lengths
        return (vectors / values[values > 1e-11]) @ (vectors.T @ self.gram[columns])

    def given(self, columns: Sequence[int] | Array) -> "Auxiliary":
        """Take some columns out of all the others."""
        return Auxiliary(self.gram - self.gram[:, columns] @ self.slopes(columns), self.scale)


def modelled(batch: Batch) -> Array:
    """Give the directions in which a fit has already matched the variance: 1, or its z."""
    log_variance = batch.recipe.log_variance
    return np.ones((1, batch.size)) if log_variance is None else log_variance.columns(batch)


def gram_beside(rows: Block, extra: Array, counts: Array | None) -> Array:
    """Give the Gram matrix of a whitener's rows and further columns."""
    return rows.resized(np.vstack([rows.dense, extra])).scaled(root(counts)).gram()


def whitened_beside(whitener: Whitener, gram: Array) -> Array:
    """Finish the whitening of a sum from `gram_beside`."""
    width = len(whitener.basis) if whitener.late else 0
    for _ in range(2 if width else 0):
        gram = np.vstack([whitener.lower(gram[:width]), gram[width:]]).T
    return gram


def standard_fitted(residuals: Residuals) -> Array:
    """Give the fitted values in units of their spread, centred if the model has a constant."""
    coordinates = residuals.estimate.coordinates
    centre = residuals.estimate.shifted_mean if coordinates.has_constant else 0.0
    return (residuals.shifted_fit - centre) / (
        np.sqrt(residuals.estimate.ess / coordinates.weight) or 1.0
    )


def has_slopes(estimate: Estimate) -> bool:
    return bool(estimate.df_model) and estimate.ess > 1e-24 * estimate.ssr
