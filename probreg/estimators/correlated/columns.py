"""The columns that a correlated likelihood works on, and fewer rows with the same sums."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from probreg.data.frames import Frame
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.errors import ProbregError
from probreg.estimators.covariance.generalised import factor_of
from probreg.estimators.least_squares import LeastSquares, least_squares
from probreg.numerics.arrays import Array, inner
from probreg.numerics.block import Block
from probreg.numerics.factor import gram_of
from probreg.spelling import option

FEWEST_DF = 2  # for a variance and a correlation


class Uncorrelated(NamedTuple):
    """The fit under the given weights alone, with all its rows."""

    estimate: LeastSquares
    rows: Rows
    batch: Batch

    @classmethod
    def of(cls, correlated: Rows, solver: str = "auto") -> "Uncorrelated":
        whole = correlated.masked.whole
        in_memory = Rows(correlated.masked.with_source(Frame.holding(whole)), correlated.recipe)
        rows = in_memory.under(correlation=None, log_variance=None)
        estimate = least_squares(rows, solver)
        if not estimate.ssr or estimate.df_resid < FEWEST_DF:
            cause = "too few rows are left over" if estimate.ssr else "the fit is perfect"
            raise ProbregError(
                f"There is no correlation to estimate, as {cause}. Use fewer terms, or drop "
                f"{option('correlation')}."
            )
        return cls(estimate, rows, Batch(rows.recipe, whole))

    def columns(self) -> Array:
        """Give the weighted design, made orthonormal, and then the residuals."""
        residuals = self.estimate.residuals(self.batch)
        return np.vstack([residuals.whitened(), residuals.e])

    @property
    def to_shifted(self) -> Array:
        """The matrix that turns those columns into the kept, shifted [X y]."""
        factor = factor_of(self.estimate)
        factor[-1, -1] = 1
        return factor

    def totals(self) -> Array:
        """Give the weighted Gram matrix of the shifted [X y 1]."""
        batch = self.batch
        return gram_of(
            Block(np.vstack([batch.x.dense, batch.y, np.ones(batch.size)])), batch.weights
        )


def condensed(columns: Array) -> Array:
    """Give columns × rows with the same Gram matrix, and only as many rows as its rank."""
    gram = inner(columns, columns)
    lengths = np.sqrt(gram.diagonal())
    lengths[lengths == 0] = 1
    factor, pivots, rank, _ = lapack.dpstrf(gram / np.outer(lengths, lengths))
    return lengths[:, None] * np.triu(factor[:rank]).T[np.argsort(pivots)]
