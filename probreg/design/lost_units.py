"""The units, clusters and levels that missing values remove whole."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probreg.data.columns import keys_of
from probreg.data.source import Chunk
from probreg.design.mask import Mask, shown_name
from probreg.design.masked import CHUNK_ROWS
from probreg.design.recipe import Recipe
from probreg.design.rows import Rows
from probreg.design.variables import is_categorical
from probreg.formula.expressions import Expression
from probreg.numerics.sums import GroupSums


class LostUnits(NamedTuple):
    """How many of a column's levels have no complete row."""

    name: str
    lost: int
    given: int


def lost_units(rows: Rows) -> list[LostUnits]:
    recipe = rows.recipe
    if not (rows.row_counts.missing and (units := _units(recipe))):
        return []
    in_subset = Mask((), recipe.scope, subset=rows.masked.mask.subset)
    complete = Mask(rows.masked.mask.columns, recipe.scope)
    shared_codes = rows.source.in_memory

    def count_complete(chunk: Chunk) -> dict[str, GroupSums]:
        chunk = in_subset.apply(chunk)[0]
        is_complete = np.zeros((chunk.size, 1))
        is_complete[complete.usable(chunk)[1]] = 1
        counts = {}
        for name, unit in units.items():
            labelled, positions = replace(complete, columns=unit.columns).usable(chunk)
            if labelled.size:
                keys = keys_of(unit.evaluate(labelled, recipe.scope), shared_codes)
                counts[name] = GroupSums.of(keys, is_complete[positions])
        return counts

    totals = rows.source.total(count_complete, 8 * CHUNK_ROWS)
    counts = {shown_name(name): totals[name].sums for name in units}
    return [
        LostUnits(name, int((complete_rows == 0).sum()), len(complete_rows))
        for name, complete_rows in counts.items()
        if not complete_rows.all()
    ]


def _units(recipe: Recipe) -> dict[str, Expression]:
    columns = [name for grouping in recipe.groupings for name in grouping.levels.columns]
    columns += [name for name in recipe.design.uses if is_categorical(recipe, name)]
    panel = recipe.timing and recipe.timing.panel
    units = [*map(Expression.of_column, columns), *recipe.clusters, *([panel] if panel else [])]
    return {unit.bare or unit.name: unit for unit in units}
