"""The columns z of a log-variance, made orthonormal."""

import numpy as np

from probreg.design.recipe import Batch, LogVariance
from probreg.design.rows import Rows
from probreg.errors import ProbregError, listing
from probreg.numerics.arrays import EPSILON, Array, column_squares, root, weighted
from probreg.numerics.factor import Triangle, inverse
from probreg.numerics.rank import drop_aliased
from probreg.spelling import as_given, option


def whitening(rows: Rows, log_variance: LogVariance) -> Array:
    """Give the matrix that makes the columns of z orthonormal."""

    def summarise(batch: Batch) -> Triangle:
        return Triangle.of(weighted(log_variance.columns(batch), root(batch.counts)).T)

    def factor() -> Array:
        return rows.total(summarise, width=len(log_variance.gamma)).square

    design = log_variance.design  # without one, z moves with the fitted values
    key = ("variance columns", design, *log_variance.shift)
    r = rows.masked.remembered(key, factor) if design else factor()
    if not np.isfinite(r).all():
        raise ProbregError(
            f"{option('variance', 'mean')} fails as a fitted value is 0. Use a formula, such as "
            '"~ x".'
        )
    lengths = np.sqrt(column_squares(r))
    raw_lengths = np.sqrt(column_squares(r + np.outer(r[:, 0], log_variance.shift)))
    _, kept = drop_aliased(r, lengths, raw_lengths, np.full(len(r), EPSILON))
    if len(kept) < len(r):
        extra = [name for j, name in enumerate(log_variance.names) if j not in kept]
        raise ProbregError(
            f"In {as_given('variance', log_variance.formula)}, {listing(extra)} is constant or "
            "repeats other terms. Remove it."
        )
    return inverse(r)


def centred_columns(rows: Rows) -> tuple[Array, Array]:
    """Give the means of z's slope columns, and what makes them orthonormal once centred."""
    assert rows.recipe.log_variance is not None
    basis = whitening(rows, rows.recipe.log_variance)
    r = inverse(basis)
    return r[0, 1:] / r[0, 0], basis[1:, 1:]
