"""A covariance of the coefficients, held in whitened coordinates, with its degrees of freedom."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probreg.estimators.estimate import Estimate
from probreg.inference.contrasts import Contrasts
from probreg.numerics.arrays import Array
from probreg.numerics.block import Block

NO_VARIANCE = 1e-14  # of the classical one; a clustered variance below it is rounding error


class Clustering(NamedTuple):
    """A column that groups the rows, and how many clusters it makes."""

    name: str
    count: int  # type: ignore[assignment]


@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance of an estimate's whitened coefficients. A number is a multiple of I."""

    estimate: Estimate
    kind: str
    matrix: Array | float
    df: Array  # for each coefficient
    clusterings: tuple[Clustering, ...] = ()
    lags: int | None = None
    is_df_approximate: bool = False
    saturated: tuple[object, ...] = ()  # the labels of rows with leverage 1
    confined: tuple[str, ...] = ()  # factors with a level that lies within one cluster
    remarks: tuple[str, ...] = ()  # as a model saved in format 1 worded them

    @property
    def clusters(self) -> int:
        """The fewest in any clustering."""
        return min((clustering.count for clustering in self.clusterings), default=0)

    @property
    def allows_dependence(self) -> bool:
        """Whether the errors of different rows may be correlated."""
        return bool(self.clusterings) or self.kind == "HAC"

    @property
    def df_vary(self) -> bool:
        return bool((self.df != self.df[0]).any())

    def times(self, directions: Array) -> Array:
        if isinstance(self.matrix, np.ndarray):
            return self.matrix @ directions
        return self.matrix * directions

    def variances(self, contrasts: Contrasts) -> Array:
        """Give each contrast's variance. One that is made of rounding error is NaN."""
        if not isinstance(self.matrix, np.ndarray):
            variances = self.matrix * self._squares(contrasts)
        else:
            form = self.matrix if contrasts.is_whitened else self._lifted
            variances = contrasts.directions.quadratic(form)
        if self.clusterings:
            floor = NO_VARIANCE * self.estimate.scale * self._squares(contrasts)
            variances[variances < floor] = np.nan
        return np.maximum(variances, 0) + 0 * contrasts.estimates

    def df_of(self, contrasts: Contrasts) -> Array | float:
        return contrasts.least(self.df) if self.df_vary else float(self.df[0])

    @cached_property
    def standard_errors(self) -> Array:
        """Those of the coefficients."""
        return np.sqrt(self.variances(Contrasts.of_coefficients(self.estimate, labelled=False)))

    def of_coefficients(self) -> Array:
        """Give the matrix for the user's coefficients, with NaN for the aliased ones."""
        coordinates = self.estimate.coordinates
        matrix = coordinates.loadings @ self.times(coordinates.loadings.T)
        matrix = coordinates.blanked(coordinates.blanked(matrix).T)
        return (matrix + matrix.T) / 2

    def _squares(self, contrasts: Contrasts) -> Array:
        if contrasts.is_whitened:
            return contrasts.directions.squares()
        return self.estimate.whitener.squares(contrasts.directions)

    @cached_property
    def _lifted(self) -> Array:
        whitener = self.estimate.whitener
        return whitener.lift(whitener.lift(np.asarray(self.matrix)).T)


def classical(estimate: Estimate) -> Covariance:
    df = estimate.df(Block(estimate.coordinates.loadings.T))
    return Covariance(estimate, "classical", estimate.scale, for_each_column(estimate, df))


def for_each_column(estimate: Estimate, df: Array | float) -> Array:
    return np.full(estimate.coordinates.width, df, dtype=float)
