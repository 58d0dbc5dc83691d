"""A penalised path, and its penalty chosen by cross-validation from one factor for each fold."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd

from probreg.core.arrays import Array, column_squares
from probreg.core.factor import Triangle
from probreg.core.penalties import Standardised
from probreg.core.sums import add, tree_sum
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.errors import ProbregError, check_whole, counted, is_number
from probreg.inference.estimate import least_squares
from probreg.inference.linear import Linear, has_intercept, user_coefficients, weighted_columns

GRID = 100
MOST_FOLDS = 1_000
EXTENSIONS, EXTENSION = 3, 20  # the grid goes down by two decades at a time while its end is best


@dataclass(frozen=True, eq=False)
class Path:
    """A chosen penalty, and the path and cross-validation behind it."""

    penalty: float
    rule: str  # "cv", "1se" or "given"
    l1_ratio: float
    folds: int
    penalties: Array
    params: Array  # penalties × columns, in the user's units
    sds: Array  # of the columns
    cv: Array | None  # the mean squared error and its standard error, for each penalty
    effective_df: float
    rsquared: float
    edge: str  # what to know if the choice is at an end of the grid


def fold_factors(rows: Rows, folds: int, seed: int) -> list[Triangle]:
    """Deal each run of `folds` rows in use to the folds, starting from a random one."""
    # Rows are numbered first, so that the folds depend neither on blocks nor on dropped rows.
    keys, sizes = zip(
        *rows.total(lambda batch: [(batch.chunk.key, batch.size)], "dense"), strict=True
    )
    starts, salt = (
        dict(zip(keys, accumulate(sizes, initial=0), strict=False)),
        pd.util.hash_array(np.array([seed])),
    )
    if sum(sizes) < max(folds, 2):
        raise ProbregError(
            f"There are {counted(sum(sizes), 'row')}, too few for this. Lower folds=, or give a "
            "number as penalty=."
        )

    def summarise(batch: Batch) -> dict[int, Triangle]:
        numbers = (starts.get(batch.chunk.key, 0) + np.arange(batch.size)).astype(np.uint64)
        fold = (numbers + pd.util.hash_array(numbers // folds + salt) % folds) % folds
        columns = weighted_columns(batch)
        return {
            int(f): Triangle.quickly(columns.take(np.flatnonzero(fold == f), axis=1).T)
            for f in np.unique(fold)
        }

    return [factor for _, factor in sorted(rows.total(summarise, "dense").items())]


def shrink(rows: Rows, l1_ratio: float, penalty: Any, folds: int, seed: int) -> tuple[Linear, Path]:
    rule = penalty if isinstance(penalty, str) else "given"
    given = is_number(penalty)
    if not (0 <= penalty < np.inf if given else rule in ("cv", "1se")):
        raise ProbregError(f'penalty={penalty!r} is not known. Use a number from 0, "cv" or "1se".')
    folds, seed = check_whole("folds", folds, 2, MOST_FOLDS), check_whole("seed", seed, 0, 2**62)
    recipe, intercept = rows.recipe, has_intercept(rows.recipe)
    factors = fold_factors(rows, 1 if given else folds, seed)

    def standardised(factor: Triangle) -> Standardised:
        return Standardised.of(factor.r, intercept, recipe.shift[intercept:-1])

    merged = tree_sum(factors)
    whole = standardised(merged)
    if not intercept and (constant := (whole.sds == 0) & (merged.r[0, 1:-1] != 0)).any():
        raise ProbregError(
            f"{recipe.design.names[constant.argmax()]!r} is constant, so it cannot be scaled for "
            "the penalty. Leave it out and keep the intercept, which is not penalised."
        )
    penalties, cv, edge = np.geomspace(*whole.span(l1_ratio), GRID), None, ""
    if given:
        penalties = np.unique(np.append(penalties, penalty or []))[::-1]
    else:
        training = list(map(standardised, _all_but_each(factors)))
        penalties, cv = _validated(training, factors, penalties, l1_ratio)
        penalty, edge = _chosen(penalties, cv, rule)
    betas = whole.path(penalties, l1_ratio)
    coefs = whole.unscaled(betas)
    if penalty:
        coef = coefs[:, np.flatnonzero(penalties == penalty)[0]]
    else:
        coef = np.r_[[0.0] * (not intercept), least_squares(rows).solution.coef[:, 0]]
    beta = coef[1:] * whole.sds
    rsquared = 1 - np.square(whole.z - whole.r @ beta).sum() / (whole.z @ whole.z or np.nan)
    df, params = (
        whole.effective_df(beta, penalty, l1_ratio) + intercept,
        user_coefficients(recipe, coefs).T,
    )
    path = Path(
        float(penalty),
        rule,
        l1_ratio,
        len(factors),
        penalties,
        params,
        whole.sds,
        cv,
        df,
        float(rsquared),
        edge,
    )
    return Linear(recipe, rows.table.census, coef, rows.table.source.paths), path


def _all_but_each(factors: list[Triangle]) -> list[Triangle]:
    before, after = list(accumulate(factors[:-1])), list(accumulate(factors[:0:-1]))
    return list(map(add, [None, *before], [*after[::-1], None]))


def _validated(
    training: list[Standardised], held: list[Triangle], penalties: Array, l1_ratio: float
) -> tuple[Array, Array]:
    weights = np.array([factor.r[0, 0] ** 2 for factor in held])
    for extension in range(EXTENSIONS + 1):
        if extension:
            penalties = np.r_[penalties, penalties[-1] * np.geomspace(1, 0.01, EXTENSION + 1)[1:]]
        fits = (fold.unscaled(fold.path(penalties, l1_ratio)) for fold in training)
        errors = np.array(
            [
                column_squares(f.r[:, :-1] @ coef - f.r[:, -1:])
                for f, coef in zip(held, fits, strict=True)
            ]
        )
        errors /= weights[:, None]
        mse = np.average(errors, axis=0, weights=weights)
        if mse.argmin() < len(mse) - 1:
            break
    spread = np.average(np.square(errors - mse), axis=0, weights=weights)
    return penalties, np.array([mse, np.sqrt(spread / (len(held) - 1))])


def _chosen(penalties: Array, cv: Array, rule: str) -> tuple[float, str]:
    best = int(cv[0].argmin())
    at = best if rule == "cv" else int(np.argmax(cv[0] <= cv[0, best] + cv[1, best]))
    edges = {
        len(penalties) - 1: (
            "Cross-validation chose the smallest penalty, at the edge of the grid: shrinking "
            "does not help here, so least squares will do."
        ),
        0: (
            "Cross-validation chose the largest penalty, at the edge of the grid: these terms do "
            "not help to predict the response."
        ),
    }
    return penalties[at], edges.get(at, "")
