"""The units that could have swapped, rows or clusters, and the path of a variable in each."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from probreg.data.columns import LABELLED, Column
from probreg.data.labels import plain_level
from probreg.data.source import Chunk
from probreg.design.mask import WEIGHT, shown_name
from probreg.design.recipe import Recipe
from probreg.errors import ProbregError, listing
from probreg.formula.expressions import Expression
from probreg.numerics.arrays import Array
from probreg.numerics.distributions import f_p_value
from probreg.spelling import option

BY_CHANCE = 1e-6  # the p-value under which a variable follows a grouping too closely for that

Axis = tuple[Expression, ...]  # whose values together name a period


@dataclass(frozen=True, eq=False)
class Paths:
    """A path is a run of `values`: one for each period, or just one. Its start stands for it."""

    chunk: Chunk
    values: Column
    unit: Array  # of each row
    step: Array  # of each row, along its unit's path
    cell: Array  # of each row: its unit and step together
    start: Array  # of each unit's path; equal paths have the same
    block: Array  # of each unit
    periods: str = ""  # the name of what the paths run along, if they are longer than one

    @property
    def lone(self) -> int | None:
        """The unit whose path differs from the one that all the others share, if there is one."""
        _, first, counts = np.unique(self.start, return_index=True, return_counts=True)
        return int(first[counts.argmin()]) if len(counts) == 2 and counts.min() == 1 else None


def codes_of(columns: Iterable[Column], size: int, within: Array | None = None) -> Array:
    """Code the distinct rows in the order of their values, which no shuffle of them changes."""
    codes = np.zeros(size, int) if within is None else within
    for column in columns:
        keys = column.identities()
        if column.kind in LABELLED:
            keys = column.levels.astype(str).argsort().argsort()[keys]
        distinct, ranks = np.unique(keys, return_inverse=True)
        codes = np.unique(codes * len(distinct) + ranks, return_inverse=True)[1]
    return codes


def first_rows(codes: Array) -> Array:
    return np.unique(codes, return_index=True)[1]


def of_rows(recipe: Recipe, chunk: Chunk, variable: str, within: Sequence[str]) -> Paths:
    """Take each row for a unit, as often as it occurs."""
    if recipe.weight_type == "frequency":
        chunk = chunk.take(np.arange(chunk.size).repeat(chunk.columns[WEIGHT].values.astype(int)))
        chunk = chunk.with_columns({WEIGHT: Column("float", np.ones(chunk.size))})
    others = [*recipe.responses[0].columns, *recipe.predictors]
    chunk = chunk.take(_codes(chunk, [*within, variable, *others]).argsort(kind="stable"))
    value = _codes(chunk, [variable])
    values = chunk.columns[variable].take(first_rows(value))
    unit = np.arange(chunk.size)
    return Paths(chunk, values, unit, np.zeros_like(unit), unit, value, _codes(chunk, within))


def of_clusters(recipe: Recipe, chunk: Chunk, variable: str, within: Sequence[str]) -> Paths:
    """Take each cluster for a unit, along the first axis on which their paths align."""
    [cluster] = recipe.clusters
    name = shown_name(cluster.name)
    labels = cluster.evaluate(chunk, recipe.scope)
    unit = codes_of([labels], chunk.size)
    block = _codes(chunk, within)
    value = _codes(chunk, [variable])
    if not _is_constant_in(unit, block):
        raise ProbregError(
            f"The blocks of {listing(within)} cut through the clusters of {name!r}, which swap "
            "whole. Give blocks that hold whole clusters; or to reassign rows, fit without "
            f"{option('cluster')}."
        )
    gaps = []
    for axis in _axes(recipe, variable):
        columns = [expression.evaluate(chunk, recipe.scope) for expression in axis]
        cell = codes_of(columns, chunk.size, unit)
        if not _is_constant_in(cell, value):
            continue
        cells = first_rows(cell)
        periods = ":".join(shown_name(expression.name) for expression in axis)
        period = codes_of(columns, chunk.size, block)
        units_in_block = np.bincount(block[first_rows(unit)])
        absent = units_in_block[block] - np.bincount(period[cells])[period]
        if not absent.any():
            own_start = first_rows(unit[cells])
            spelt = [path.tobytes() for path in np.split(value[cells], own_start[1:])]
            path = pd.factorize(np.array(spelt, object))[0]
            start = own_start[first_rows(path)][path]
            values = chunk.columns[variable].take(cells)
            step = cell - own_start[unit]
            return Paths(chunk, values, unit, step, cell, start, block[first_rows(unit)], periods)
        if 2 * len(cells) > units_in_block[block[first_rows(period)]].sum():  # so it is nearly one
            row = absent.argmax()
            lacking = ((block == block[row]) & ~np.isin(unit, unit[period == period[row]])).argmax()
            when = ":".join(label_of(column, row) for column in columns)
            gaps.append(f"{name} {label_of(labels, lacking)} has no row for {periods} {when}")
    if gaps:
        raise ProbregError(
            f"The paths of {variable!r} do not align, so cannot be swapped: {gaps[0]}. Keep the "
            f"periods that all clusters have, with {option('subset')}; or write the term from a "
            "column that is constant in each cluster, as in treated:post or I(year >= adopted), "
            "and test that column."
        )
    raise ProbregError(
        f"{variable!r} varies within the clusters of {name!r}, and its paths do not align: they "
        "need periods that the clusters share, with one value in each cluster and period. Name "
        f"those with {option('time')}. If rows were assigned within clusters, fit without "
        f"{option('cluster')}, and give the clusters as {option('within')}."
    )


def _axes(recipe: Recipe, variable: str) -> Iterator[Axis]:
    """Give none, for a constant path; then the time, or else what the formula has in its place."""
    yield ()
    if recipe.timing:
        yield (recipe.timing.time,)
        return
    numbers = [(name,) for name in recipe.design.uses]
    for names in dict.fromkeys([*_groupings(recipe), *numbers]):
        if variable not in names:
            yield tuple(map(Expression.of_column, names))


def _groupings(recipe: Recipe) -> Iterator[tuple[str, ...]]:
    """Give the columns of each absorbed grouping, apart and together, and of each factor."""
    for grouping in recipe.groupings:
        yield from ((name,) for name in grouping.levels.columns)
        yield grouping.levels.columns
    yield from (f.expression.columns for f in recipe.design.factors.values() if f.levels)


def followed_grouping(recipe: Recipe, paths: Paths, variable: str) -> str | None:
    """Name a grouping of rows whose levels differ in the variable more than shuffles would make."""
    chunk = paths.chunk
    centred = paths.start - _means(paths.block, paths.start)[paths.block]
    total = centred @ centred
    df_total = chunk.size - paths.block.max() - 1
    panel = [recipe.timing.panel.columns] if recipe.timing and recipe.timing.panel else []
    for names in dict.fromkeys([*panel, *_groupings(recipe)]):
        level = _codes(chunk, names)
        df = level.max()
        if variable in names or not 0 < df < df_total:
            continue
        between = np.bincount(level) @ _means(level, centred) ** 2
        with np.errstate(divide="ignore"):
            statistic = between / df / abs(total - between) * (df_total - df)
        if f_p_value(statistic, df, df_total - df) < BY_CHANCE:
            return ":".join(map(shown_name, names))
    return None


def label_of(column: Column, row: int | np.integer) -> str:
    one = column.take(slice(row, row + 1)).labelled()
    return str(plain_level(one.levels[one.values[0]]))


def _codes(chunk: Chunk, names: Sequence[str]) -> Array:
    return codes_of((chunk.columns[name] for name in names), chunk.size)


def _is_constant_in(groups: Array, values: Array) -> bool:
    return bool((values == values[first_rows(groups)][groups]).all())


def _means(groups: Array, values: Array) -> Array:
    return np.bincount(groups, values) / np.bincount(groups)
