"""The fitted curve of each level of a grouping, with that level's own effects.

A level's curve is its average prediction with one variable set to each value. Its other variables
stay as they are in its own rows.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from probreg.data.columns import Column
from probreg.data.source import Chunk
from probreg.design.coding.factors import Factor
from probreg.design.coding.grouping import Levels
from probreg.design.masked import joined, thinned
from probreg.design.new_rows import NewBatch
from probreg.design.preparing.group_levels import level_counts
from probreg.design.recipe import Batch, Recipe
from probreg.design.rows import Rows
from probreg.design.setting import Choices, set_to
from probreg.design.variables import Variable
from probreg.estimators.estimate import Estimate
from probreg.formula.expressions import Expression
from probreg.inference.prediction.intervals import Predictor
from probreg.inference.prediction.original import Prediction
from probreg.inference.questions.curves import (
    DRAWN_ROWS,
    MOST_CURVES,
    Axis,
    Curve,
    Curves,
    drawn_along,
    variance_along,
)
from probreg.numerics.arrays import Array, commonest
from probreg.numerics.block import Block
from probreg.numerics.groups.sums import Members


def grouping_named(recipe: Recipe, variables: dict[str, Variable], by: str | None) -> int | None:
    """Find the grouping that `by` names, unless that is a number among the terms too."""
    names = [grouping.name for grouping in recipe.groupings]
    if by not in names or (by in recipe.design.uses and variables[by].moments):
        return None
    return names.index(by)


def level_curves(
    estimate: Estimate,
    rows: Rows,
    variables: dict[str, Variable],
    of: str | None,
    position: int,
    predictor: Callable[[bool], Predictor],
) -> Curves:
    """Draw the commonest levels. `predictor` gives intervals for new rows, or else for means."""
    recipe = estimate.recipe
    levels = recipe.groupings[position].levels
    variable = drawn_along(estimate, variables, of, levels.name)
    [counts] = level_counts(rows.masked, [levels])
    places = np.sort(commonest(counts[levels.order], MOST_CURVES))
    codes = levels.order[places]
    chunk, available = _drawn(rows, levels, codes, counts)
    axis = Axis.along(estimate, variable, variable.values(chunk))
    labels = levels.labels[levels.order].tolist()
    others = [name for name in recipe.predictors if name not in (variable.name, *levels.columns)]
    of_mean = predictor(False)
    of_new_row = predictor(True)

    curves = []
    averaged_groups: dict[str, None] = {}
    for place, code in zip(places, codes, strict=True):
        level_rows = np.flatnonzero((levels.codes(chunk) == code) & ~np.isnan(axis.places))
        if not len(level_rows):
            continue
        batch = Batch(recipe, chunk.take(level_rows))
        x = axis.places[level_rows]
        observed = batch.y[0] + estimate.response_shift
        fitted = of_mean(NewBatch(batch.x, None, batch.members)).mean
        averaged = _averaged(batch, axis.choices)
        mean = _table(of_mean(averaged._replace(row_variance=None)))
        new_row = _table(of_new_row(averaged))
        pairs = zip(recipe.groupings, batch.members, strict=True)
        varying = [grouping.name for grouping, members in pairs if _varies(members)]
        if varying and recipe.absorbed:
            # Those effects are averaged too, which no single prediction has an interval for.
            averaged_groups |= dict.fromkeys(varying)
            first = [
                members._replace(codes=members.codes[:1].repeat(batch.size))
                for members in batch.members
            ]
            gaps = fitted - of_mean(NewBatch(batch.x, None, first)).mean
            centre = mean["estimate"] + np.average(gaps, weights=batch.counts)
            mean = new_row = centre.to_frame().assign(lower=np.nan, upper=np.nan)
        y = np.interp(x, axis.grid, mean["estimate"]) + observed - fitted if others else observed
        shown = axis.covering(x)
        curves.append(
            Curve(labels[place], axis.grid[shown], mean.iloc[shown], new_row.iloc[shown], x, y)
        )
    by = Variable(levels.name, factor=Factor(Expression.of_column(levels.name), tuple(labels)))
    return Curves(
        estimate,
        variable,
        axis.levels,
        by,
        curves,
        others,
        chunk.size,
        available,
        list(averaged_groups),
    )


def _drawn(rows: Rows, levels: Levels, codes: Array, counts: Array) -> tuple[Chunk, int]:
    """Sample the rows of some levels, and count them all. The sample keeps their codes."""
    groupings = [grouping.levels for grouping in rows.recipe.groupings]
    rate = DRAWN_ROWS / min(counts[codes].sum(), rows.row_counts.used)

    def pick(chunk: Chunk) -> tuple[list[Chunk], int]:
        wanted = chunk.take(np.flatnonzero(np.isin(levels.codes(chunk), codes)))
        return [wanted.take(thinned(wanted, rate))], wanted.size

    parts, available = rows.masked.total(pick)
    chunk = joined([part for part in parts if part.size])
    code_columns = {grouping.key: Column("int", grouping.codes(chunk)) for grouping in groupings}
    return replace(chunk, columns=chunk.columns | code_columns), available


def _averaged(batch: Batch, choices: Choices) -> NewBatch:
    """Give the average of one level's rows at each value.

    Another grouping that differs among them is at zero if it is random, or else at its first level.
    """
    batches = [set_to(batch, choices.pick(place)) for place in range(len(choices.labels))]

    def averages(arrays: list[Array]) -> Array:
        return np.average(arrays, axis=-1, weights=batch.counts).T

    averaged = []
    for position, members in enumerate(batch.members):
        values = averages([at_value.members[position].values for at_value in batches])
        if batch.recipe.random and _varies(members):
            values = np.zeros_like(values)
        averaged.append(Members(members.codes[:1].repeat(len(batches)), members.levels, values))
    x = Block(averages([at_value.x.dense for at_value in batches]))
    return NewBatch(x, variance_along(batch, choices), averaged)


def _varies(members: Members) -> bool:
    return bool(np.ptp(members.codes))


def _table(prediction: Prediction) -> pd.DataFrame:
    return pd.DataFrame(
        {"estimate": prediction.mean, "lower": prediction.lower, "upper": prediction.upper}
    )
