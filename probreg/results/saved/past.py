"""The saved form of a series' last rows, from which forecasts go on."""

import numpy as np
import pandas as pd

from probreg.data.columns import Column
from probreg.data.source import Chunk
from probreg.design.recipe import Recipe
from probreg.fields import Fields, Saved
from probreg.results.state.row_facts import RowFacts, SavedFacts

COLUMN = Fields(
    Column, kind="kind", values="values", absent="absent", dtype="dtype", nanoseconds="nanoseconds"
)


def dump_past(facts: RowFacts | SavedFacts, recipe: Recipe) -> Saved | None:
    is_panel = recipe.timing and recipe.timing.panel  # whose last rows give away every unit's data
    if is_panel or (past := facts.past) is None:
        return None
    columns = {name: column.compacted() for name, column in past.columns.items()}
    return {
        name: COLUMN.dump(column) | {"levels": column.levels.tolist()}
        for name, column in columns.items()
    }


def read_past(saved: Saved | None) -> Chunk | None:
    if saved is None:
        return None
    columns = {
        name: COLUMN.read(column, levels=np.array(column["levels"], object))
        for name, column in saved.items()
    }
    size = len(next(iter(columns.values())).values)
    return Chunk(columns, size, pd.RangeIndex(size))
