"""Cross-validation from one triangular factor for each fold."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.errors import ProbregError, counted
from probreg.estimators.penalised.folds import fold_rule
from probreg.estimators.penalised.path import Standardised
from probreg.estimators.point import has_intercept
from probreg.numerics.arrays import Array, column_squares, root, weighted
from probreg.numerics.factor import Triangle
from probreg.numerics.sums import add
from probreg.spelling import option

MOST_EXTENSIONS = 3  # the grid goes down by two decades at a time while its end is best
EXTENSION = np.geomspace(1, 0.01, 21)[1:]


@dataclass(frozen=True, eq=False)
class Validation:
    """The held-out mean squared error at each penalty, largest penalty first."""

    folds: int
    mse: Array
    std_error: Array

    def choice(self, rule: str) -> int:
        """Give the position of the best penalty, or for "1se" of the largest that is as good."""
        best = int(self.mse.argmin())
        if rule == "cv":
            return best
        return int(np.argmax(self.mse <= self.mse[best] + self.std_error[best]))


def fold_factors(rows: Rows, folds: int, seed: int) -> list[Triangle]:
    """Give the factor of each fold's weighted [1 X y]."""
    fold_of = fold_rule(rows, folds, seed)
    is_grouped = rows.recipe.clusters or rows.recipe.timing  # then there may be fewer folds
    if rows.row_counts.used < (2 if is_grouped else max(folds, 2)):
        raise ProbregError(
            f"There are {counted(rows.row_counts.used, 'row')}, too few for this. Lower "
            f"{option('folds')}, or give a number as {option('penalty')}."
        )

    def summarise(batch: Batch) -> dict[int, Triangle]:
        fold = fold_of(batch)
        columns = _weighted_columns(batch)
        return {
            int(own): Triangle.quickly(columns.take(np.flatnonzero(fold == own), axis=1).T)
            for own in np.unique(fold)
        }

    return [factor for _, factor in sorted(rows.total(summarise, "dense").items())]


def validate(
    held_out: list[Triangle],
    standardise: Callable[[Triangle], Standardised],
    penalties: Array,
    l1_ratio: float,
) -> tuple[Array, Validation]:
    """Give the grid of penalties, which may have been extended, and the errors on it."""
    training = list(map(standardise, _all_but_each(held_out)))
    weights = np.array([fold.r[0, 0] ** 2 for fold in held_out])
    for extension in range(MOST_EXTENSIONS + 1):
        if extension:
            penalties = np.r_[penalties, penalties[-1] * EXTENSION]
        squares = []
        for fold, others in zip(held_out, training, strict=True):
            coefs = others.unscaled(others.path(penalties, l1_ratio))
            squares.append(column_squares(fold.r[:, :-1] @ coefs - fold.r[:, -1:]))
        by_fold = np.array(squares) / weights[:, None]
        mse = np.average(by_fold, axis=0, weights=weights)
        if mse.argmin() < len(mse) - 1:
            break
    variance = np.average(np.square(by_fold - mse), axis=0, weights=weights)
    return penalties, Validation(len(held_out), mse, np.sqrt(variance / (len(held_out) - 1)))


def _weighted_columns(batch: Batch) -> Array:
    columns = batch.block.dense[: batch.recipe.design.width + 1]
    if not has_intercept(batch.recipe):
        columns = np.vstack([np.ones(batch.size), columns])
    return weighted(columns, root(batch.weights))


def _all_but_each(factors: list[Triangle]) -> list[Triangle]:
    before = list(accumulate(factors[:-1]))
    after = list(accumulate(factors[:0:-1]))
    return list(map(add, [None, *before], [*after[::-1], None]))
