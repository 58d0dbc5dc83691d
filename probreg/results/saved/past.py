"""The saved form of each unit's last rows, from which forecasts go on."""

import numpy as np
import pandas as pd

from probreg.data.columns import Column
from probreg.data.source import Chunk
from probreg.design.forecasting.past import rows_carried
from probreg.design.recipe import Recipe
from probreg.fields import Fields, Saved
from probreg.results.state.row_facts import RowFacts, SavedFacts

COLUMN = Fields(
    Column, kind="kind", values="values", absent="absent", dtype="dtype", nanoseconds="nanoseconds"
)
MOST_CELLS = 2_000_000  # past this, a saved model does without forecasts


def dump_past(facts: RowFacts | SavedFacts, recipe: Recipe) -> Saved | None:
    if rows_carried(recipe) > 1:  # that would be the whole of the data
        return None
    if (past := facts.past) is None or past.size * len(past.columns) > MOST_CELLS:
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
