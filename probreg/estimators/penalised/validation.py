"""Cross-validation from one scatter for each fold."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.errors import ProbregError, counted
from probreg.estimators.penalised.folds import fold_rule
from probreg.estimators.penalised.path import paths
from probreg.estimators.penalised.scatter import Scatter
from probreg.estimators.penalised.standardised import Folds, Standardised
from probreg.estimators.point import has_intercept
from probreg.numerics.arrays import Array
from probreg.spelling import option
from probreg.terminal import progress

TOGETHER_CELLS = 50_000_000  # of the problems that are solved together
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


class Validated(NamedTuple):
    """A grid of penalties, which may have been extended, with the path of all the rows on it."""

    penalties: Array
    path: Array
    validation: Validation


def folds_of(rows: Rows, folds: int, seed: int) -> Folds:
    fold_of = fold_rule(rows, folds, seed)
    is_grouped = rows.recipe.clusters or rows.recipe.timing  # then there may be fewer folds
    if rows.row_counts.used < (2 if is_grouped else max(folds, 2)):
        raise ProbregError(
            f"There are {counted(rows.row_counts.used, 'row')}, too few for this. Lower "
            f"{option('folds')}, or give a number as {option('penalty')}."
        )

    intercept = has_intercept(rows.recipe)
    width = rows.recipe.design.width

    def summarise(batch: Batch) -> dict[int, Scatter]:
        fold = fold_of(batch)
        columns = batch.block.dense[intercept : width + 1]
        weights = batch.weights
        scatters = {}
        for number in np.unique(fold).tolist():
            places = np.flatnonzero(fold == number)
            fold_weights = None if weights is None else weights[places]
            scatters[number] = Scatter.of(columns.take(places, axis=1), fold_weights)
        return scatters

    scatters = [scatter for _, scatter in sorted(rows.total(summarise, "dense").items())]
    return Folds(scatters, intercept, rows.recipe.shift[intercept:-1])


def validate(folds: Folds, whole: Standardised, penalties: Array, l1_ratio: float) -> Validated:
    count = len(folds.scatters)
    for extension in range(MOST_EXTENSIONS + 1):
        if extension:
            penalties = np.r_[penalties, penalties[-1] * EXTENSION]
        solutions = _solved(chain([whole], folds.training()), whole, penalties, l1_ratio)
        _, path = next(solutions)
        held_out = progress(folds.scatters, "Validating", "folds", count)
        by_fold = [
            scatter.squared_errors(problem.unscaled(beta))
            for scatter, (problem, beta) in zip(held_out, solutions, strict=True)
        ]
        mse = np.average(by_fold, axis=0, weights=folds.weights)
        if mse.argmin() < len(mse) - 1:
            break
    variance = np.average(np.square(by_fold - mse), axis=0, weights=folds.weights)
    return Validated(penalties, path, Validation(count, mse, np.sqrt(variance / (count - 1))))


def _solved(
    problems: Iterator[Standardised], largest: Standardised, penalties: Array, l1_ratio: float
) -> Iterator[tuple[Standardised, Array]]:
    cells = largest.width * (min(largest.width, 3 * largest.height) + len(penalties))
    while together := list(islice(problems, max(TOGETHER_CELLS // cells, 1))):
        yield from zip(together, paths(together, penalties, l1_ratio), strict=True)
