"""The design as a table: the user's own columns, less any that are aliased."""

from dataclasses import replace

import pandas as pd

from probreg.design.new_rows import NewBatch, NewRows
from probreg.design.recipe import Batch, Recipe
from probreg.design.rows import Rows
from probreg.errors import listing
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array
from probreg.spec import Data


def fitted_design(estimate: Estimate, rows: Rows) -> pd.DataFrame:
    kept = estimate.coordinates.kept
    table = rows.labelled(lambda batch: batch.unshifted().dense[kept], estimate.coordinates.width)
    return _named(table, estimate.recipe, kept)


def new_design(recipe: Recipe, kept: Array, new: Data) -> pd.DataFrame:
    """Give the columns that are `kept`. The new rows need no groups."""
    recipe = replace(recipe, groupings=()).without_response()

    def columns(batch: NewBatch) -> Array:
        assert batch.chunk is not None
        return Batch(recipe, batch.chunk).unshifted().dense[kept]

    mapped = NewRows(new).map(recipe, columns, len(kept), {}, recipe.design.width)
    return _named(pd.DataFrame(mapped.values.T, mapped.index, copy=False), recipe, kept)


def _named(table: pd.DataFrame, recipe: Recipe, kept: Array) -> pd.DataFrame:
    names = pd.Index(recipe.design.names, name="term")
    table.columns = names[kept]
    if aliased := list(names.delete(kept)):
        table.attrs["note"] = (
            f"Left out as aliased: {listing(aliased)}. Where predict() gives NaN, a new row's mean "
            "depends on that."
        )
    return table
