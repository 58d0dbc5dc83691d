"""Coefficients without errors, as penalised fits and gradient descent give them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from probreg.core.arrays import Array, root, weighted
from probreg.design.recipe import Batch, Recipe
from probreg.design.rows import Rows
from probreg.design.table import Census
from probreg.errors import ProbregError
from probreg.inference import storage
from probreg.inference.prediction import predictions


def has_intercept(recipe: Recipe) -> bool:
    return () in recipe.design.terms


def checked(rows: Rows) -> Rows:
    """Refuse several responses, and shift the columns only if a free intercept can absorb that."""
    if len(rows.recipe.responses) > 1:
        raise ProbregError("This method takes one response. Fit each response by itself.")
    return (
        rows if has_intercept(rows.recipe) else rows.under(shift=np.zeros_like(rows.recipe.shift))
    )


def bordered(batch: Batch) -> Array:
    """Give the columns [1 X y] of a dense batch, where X leaves out the intercept."""
    columns = batch.block.dense[: batch.recipe.design.width + 1]
    return columns if has_intercept(batch.recipe) else np.vstack([np.ones(batch.size), columns])


def weighted_columns(batch: Batch) -> Array:
    return weighted(bordered(batch), root(batch.weights))


def user_coefficients(recipe: Recipe, coef: Array) -> Array:
    """Turn rows of (intercept, slopes) on the shifted columns into the design's own."""
    if not has_intercept(recipe):
        return coef[1:]
    return np.concatenate([coef[:1] + recipe.shift[-1] - recipe.shift[1:-1] @ coef[1:], coef[1:]])


@dataclass(frozen=True, eq=False)
class Linear:
    """A recipe with coefficients: enough to predict."""

    recipe: Recipe
    census: Census
    coef: Array  # the intercept, or 0, then the slopes of the shifted columns
    inputs: tuple[Path, ...] = ()  # the files that the rows came from

    @property
    def params(self) -> Array:
        return user_coefficients(self.recipe, self.coef)

    def predict(self, new: Any) -> Any:
        coef, level = self.coef[-self.recipe.design.width :], self.recipe.shift[-1]
        name = self.recipe.responses[0].name
        predictors = {name: lambda x, noise: x.times(coef)[None] + level}
        return predictions(self.recipe, predictors, dict, new)[name]

    def record(self) -> storage.Record:
        return {
            "recipe": storage.recipe_record(self.recipe),
            "census": storage.plain(self.census),
            "coef": self.coef,
        }

    @classmethod
    def from_record(cls, record: storage.Record, context: storage.Context) -> "Linear":
        return cls(
            storage.recipe_from(record["recipe"], context),
            Census(**record["census"]),
            record["coef"],
        )
