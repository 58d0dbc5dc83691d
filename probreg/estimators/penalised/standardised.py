"""A penalised problem on columns of unit population sd, from all the folds or all but one.

The objective is (1/2n)·RSS + penalty·(ρ‖β‖₁ + (1 - ρ)/2·‖β‖²), with the intercept free. With [R z]
any matrix whose Gram matrix is that of the centred [X y] over n, the first term is ½‖z - Rβ‖².
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from probreg.data.threads import in_parallel, workers
from probreg.estimators.penalised.scatter import Scatter
from probreg.numerics.arrays import EPSILON, Array, column_squares
from probreg.numerics.factor import Triangle, well_conditioned_factor
from probreg.numerics.sums import tree_sum

DOMINANT = 100  # a fold with so many times the others' variation cannot be subtracted from the sum


class Folds:
    """The folds' scatters. `offsets` were subtracted from X, and bound its rounding."""

    def __init__(self, scatters: list[Scatter], intercept: bool, offsets: Array) -> None:
        self.scatters = scatters
        self.intercept = intercept
        self.offsets = offsets
        self.weights = np.array([scatter.weight for scatter in scatters])
        self.means = np.array([scatter.means for scatter in scatters])
        self.squares = np.array([column_squares(scatter.rows) for scatter in scatters])

    @cached_property
    def gram(self) -> Array:
        """That within the folds, summed over them."""
        with workers() as count:
            shares = np.array_split(np.vstack([scatter.rows for scatter in self.scatters]), count)
            return tree_sum(in_parallel(lambda rows: rows.T @ rows, shares))

    def training(self) -> Iterator["Standardised"]:
        return (Standardised(self, held_out) for held_out in range(len(self.scatters)))


class Standardised:
    """The problem ½‖z - Rβ‖², and the way back to the columns' own units."""

    def __init__(self, folds: Folds, held_out: int | None = None) -> None:
        self._folds = folds
        self._held_out = held_out
        kept = np.arange(len(folds.scatters)) != held_out
        between = Scatter.of(folds.means[kept].T, folds.weights[kept])
        self._squares = folds.squares[kept].sum(axis=0) + column_squares(between.rows)
        sds = np.sqrt(self._squares[:-1] / between.weight)
        rounding = 256 * EPSILON * np.abs(between.means[:-1]) + 2 * EPSILON * np.abs(folds.offsets)
        self.sds = np.where(sds > rounding, sds, 0)  # a column that does not vary is left out
        self.means = between.means * folds.intercept  # of the columns, then the response
        self.width = len(sds)
        self._reciprocals = np.divide(1, sds, out=np.zeros(self.width), where=self.sds > 0)
        self._scales = np.append(self._reciprocals, 1) / np.sqrt(between.weight)
        level = np.sqrt(between.weight) * (between.means - self.means)
        self.response_size = np.sqrt((self._squares[-1] + level[-1] ** 2) / between.weight)
        self._between = np.vstack([between.rows, level])
        self._within = [folds.scatters[fold].rows for fold in np.flatnonzero(kept)]
        self.height = sum(map(len, self._within))

    @property
    def is_wide(self) -> bool:
        """Whether products with the rows cost less than those with their Gram matrix."""
        return 3 * self.height < self.width

    def unscaled(self, beta: Array) -> Array:
        """Give the intercept and the slopes in the shifted columns' units, for each column of β."""
        slopes = beta * self._reciprocals[:, None]
        return np.vstack([self.means[-1] - self.means[:-1] @ slopes, slopes])

    @cached_property
    def gram(self) -> Array:
        """That of [R z]."""
        removed = self._between[:0]
        if self._held_out is not None:
            removed = self._folds.scatters[self._held_out].rows
            is_dominant = self._folds.squares[self._held_out] > DOMINANT * self._squares
            if (is_dominant & (self._scales > 0)).any():
                rows = self._stacked()
                return rows.T @ rows
        gram = np.vstack([self._between, -removed]).T @ np.vstack([self._between, removed])
        gram += self._folds.gram
        gram *= self._scales
        gram *= self._scales[:, None]
        return gram

    def gram_of(self, columns: Array) -> Array:
        """Give that of some columns of [R z]."""
        if not self.is_wide:
            is_all = len(columns) == len(self.gram)
            return self.gram if is_all else self.gram.take(columns, axis=0).take(columns, axis=1)
        chosen = self.rows.take(columns, axis=1)
        return chosen.T @ chosen

    @cached_property
    def rows(self) -> Array:
        """[R z], which is as accurate as the data."""
        if self.height <= self.width:
            return self._stacked()
        factor = well_conditioned_factor(self.gram)
        return Triangle.of(self._stacked()).r if factor is None else factor

    def correlations(self, beta: Array) -> Array:
        """Give R'(z - Rβ), each column's product with the residuals, for each column of β."""
        if self.is_wide:
            used = np.flatnonzero(beta.any(axis=1))
            return self.rows[:, :-1].T @ (self.rows[:, -1:] - self.rows[:, used] @ beta[used])
        return self.gram[:-1, -1:] - self.gram[:-1, :-1] @ beta

    @cached_property
    def svd(self) -> tuple[Array, Array, Array]:
        u, values, vt = np.linalg.svd(self.rows[:, :-1], full_matrices=False)
        real = values > 1e3 * EPSILON * values.max(initial=0)
        return u[:, real], values[real], vt[real]

    def _stacked(self) -> Array:
        rows = np.vstack([*self._within, self._between])
        rows *= self._scales
        return rows
