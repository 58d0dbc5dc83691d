"""Coefficients without standard errors, as penalised fits and gradient descent give them."""

from dataclasses import dataclass

import numpy as np

from probreg.design.mask import RowCounts
from probreg.design.recipe import Recipe
from probreg.design.rows import Rows
from probreg.errors import ProbregError
from probreg.estimators.choice import kind_of
from probreg.estimators.description import Feature
from probreg.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class PointEstimate:
    """A recipe with coefficients: enough to predict."""

    recipe: Recipe
    row_counts: RowCounts
    coef: Array  # of the shifted columns and response

    @property
    def params(self) -> Array:
        return unshifted(self.recipe, self.coef)


def has_intercept(recipe: Recipe) -> bool:
    return () in recipe.design.terms


def for_point_estimate(rows: Rows) -> Rows:
    """Refuse several responses, and shift the columns only if a free intercept can absorb that."""
    if len(rows.recipe.responses) > 1:
        raise ProbregError("This method takes one response. Fit each response by itself.")
    kind_of(rows.recipe).require(Feature.PENALTY)
    if has_intercept(rows.recipe):
        return rows
    return rows.under(shift=np.zeros_like(rows.recipe.shift))


def unshifted(recipe: Recipe, coef: Array) -> Array:
    """Turn coefficients of the shifted columns, along the first axis, into the design's own."""
    if not has_intercept(recipe):
        return coef
    intercept = coef[:1] + recipe.shift[-1] - recipe.shift[1:-1] @ coef[1:]
    return np.concatenate([intercept, coef[1:]])
