"""All that a penalised fit needs of some rows: their means, and their scatter about those."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from probreg.numerics.arrays import Array, root, weighted, weighted_sum
from probreg.numerics.factor import Triangle


@dataclass(frozen=True, eq=False)
class Scatter:
    """Weighted means of [X y], and some rows whose Gram matrix is that of the centred columns."""

    weight: float
    means: Array
    rows: Array

    @classmethod
    def of(cls, columns: Array, weights: Array | None) -> Self:
        weight = float(columns.shape[1] if weights is None else weights.sum())
        means = weighted_sum(columns, weights) / weight
        centred = weighted(columns - means[:, None], root(weights))
        return cls(weight, means, _shortened(centred.T))

    def __add__(self, other: "Scatter") -> "Scatter":
        means = np.column_stack([self.means, other.means])
        between = Scatter.of(means, np.array([self.weight, other.weight]))
        rows = np.vstack([self.rows, other.rows, between.rows])
        return Scatter(between.weight, between.means, _shortened(rows))

    def squared_errors(self, coefs: Array) -> Array:
        """Give the mean squared residual under each column of an intercept and slopes."""
        slopes = coefs[1:]
        bias = coefs[0] + self.means[:-1] @ slopes - self.means[-1]
        deviations = self.rows[:, :-1] @ slopes - self.rows[:, -1:]
        return np.square(deviations).sum(axis=0) / self.weight + np.square(bias)


def _shortened(rows: Array) -> Array:
    return Triangle.quickly(rows).r if len(rows) > 2 * rows.shape[1] else rows
