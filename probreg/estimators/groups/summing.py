"""The pass that sums by level."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from probreg.design.masked import CHUNK_ROWS
from probreg.design.preparing.group_levels import LONG_CHUNK
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.errors import ProbregError, counted
from probreg.numerics.arrays import Array, weighted
from probreg.numerics.block import Block
from probreg.numerics.factor import gram_of
from probreg.numerics.groups.sums import Crossproducts, LevelSums, PartialProducts
from probreg.numerics.sums import Sum

MOST_CELLS = 200_000_000  # effects × columns


class Summed(NamedTuple):
    """All that a fit with groups needs of the rows, for the shifted columns [X y]."""

    products: Crossproducts
    sums: list[Array]  # Z'W[X y], as columns × terms × levels, for each grouping
    totals: Array  # the weighted Gram matrix of [X y 1]


def sum_by_level(rows: Rows) -> Summed:
    recipe = rows.recipe
    width = recipe.design.width + 1
    used = rows.row_counts.used
    effects = sum(len(grouping.levels) * len(grouping.terms) for grouping in recipe.groupings)
    if effects * width > MOST_CELLS:
        raise ProbregError(
            f"There are {counted(effects, 'group effect')} and {counted(width - 1, 'column')}, "
            f"whose product is limited to {MOST_CELLS:,}. Move large factors among the groups."
        )

    def summarise(batch: Batch) -> tuple[PartialProducts, tuple[LevelSums, ...], Array]:
        weights = batch.weights
        columns = batch.block.dense[:width]
        weighted_columns = weighted(columns, weights)
        totals = np.empty((width + 1,) * 2)
        totals[:-1, :-1] = gram_of(Block(columns), weights)
        totals[-1, :-1] = totals[:-1, -1] = weighted_columns.sum(axis=1)
        totals[-1, -1] = batch.size if weights is None else weights.sum()
        sums = tuple(members.against(weighted_columns) for members in batch.members)
        return PartialProducts.of(batch.members, weights, used), sums, totals

    products, sums, totals = _in_long_chunks(rows, summarise, width)
    return Summed(products.finished(), [by_level.total() for by_level in sums], totals)


def sum_columns(rows: Rows, columns: Callable[[Batch], Array], width: int) -> list[Array]:
    """Give Z'W·columns for some other columns × rows, where W is the errors' precision matrix."""

    def summarise(batch: Batch) -> tuple[LevelSums, ...]:
        whitened = weighted(batch.whitened(columns(batch)), batch.counts)
        return tuple(members.against(whitened) for members in batch.whitened_members)

    return [by_level.total() for by_level in _in_long_chunks(rows, summarise, width)]


def _in_long_chunks(rows: Rows, function: Callable[[Batch], Sum], width: int) -> Sum:
    """Make chunks long against the levels, since each costs an array of them."""
    groupings = rows.recipe.groupings
    levels = max(len(grouping.levels) for grouping in groupings)
    terms = max(len(grouping.terms) for grouping in groupings)
    longest = int(np.clip(3 * levels, CHUNK_ROWS, LONG_CHUNK))
    return rows.total(function, width=width * terms, longest=longest)
