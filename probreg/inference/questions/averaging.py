"""Averages of the design's columns: over the rows, or over a balanced grid of their levels.

Effects and means are both such averages, so each is linear in the coefficients.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.data.columns import Column
from probreg.data.source import Chunk
from probreg.design.coding.design import Design, Values
from probreg.design.coding.factors import Piece
from probreg.design.preparing.extending import with_column
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.design.setting import Choices, Setting, choices_of, find_variable, set_to, undefined_at
from probreg.design.variables import Variable, grouped
from probreg.errors import ProbregError, check_choice
from probreg.formula.expressions import Undefined
from probreg.numerics.arrays import Array, weighted
from probreg.numerics.groups.sums import LevelSums
from probreg.spelling import in_python, option
from probreg.terminal import watched

MOST_GROUPS = 100
MOST_CELLS = 1_000  # combinations of the values in `at` and the levels of `by`
LONGEST = 2**17  # rows of a chunk, for each of which every setting costs Python's time
FormSums = Callable[[Batch, Array], Array]  # from rows and their weights to targets × columns


@dataclass(frozen=True)
class Averaging:
    """The arguments that say what an answer is averaged over."""

    by: str | None = None
    at: Mapping[str, object] | None = None
    weighted: bool | None = None  # None is true for sampling weights, and false for others
    balanced: bool = False

    def __post_init__(self) -> None:
        check_choice("weighted", self.weighted, (None, True, False))
        check_choice("balanced", self.balanced, (True, False))
        if not isinstance(self.at, Mapping | None):
            raise ProbregError(
                f'{option("at")} is a dict of variables and their values, as in {{"x": [1, 2]}}.'
            )
        if not isinstance(self.by, str | None):
            raise ProbregError(
                f"{option('by')} is the name of one column. For more, use {option('at')}."
            )
        if self.by in (self.at or ()):
            raise ProbregError(
                f"{self.by!r} is in both {option('by')} and {option('at')}. Keep one of them."
            )

    @property
    def is_plain(self) -> bool:
        return self.weighted is None and not (self.by or self.at or self.balanced)

    @property
    def values(self) -> dict[str, list[object]]:
        return {
            name: list(given) if pd.api.types.is_list_like(given) else [given]  # type: ignore[call-overload]
            for name, given in (self.at or {}).items()
        }


class CellLabels(NamedTuple):
    """The combinations of `by` and the lists in `at`. The last varies fastest."""

    names: list[str]
    labels: list[tuple[object, ...]]


class Averages(NamedTuple):
    """What each target averages in each cell."""

    forms: Array  # targets × cells × columns, not shifted
    cells: CellLabels
    shares: list[Array]  # cells × 1 × levels: the weight of each absorbed level, if asked for


@watched("Averaging")
def average(
    rows: Rows,
    variables: dict[str, Variable],
    averaging: Averaging,
    sums: FormSums,
    with_shares: bool = False,
    is_linear: bool = True,
) -> Averages:
    recipe = rows.recipe
    if averaging.weighted and recipe.weights is None:
        raise ProbregError(
            f"{option('weighted', True)} averages with the fit's {option('weights')}, and it has "
            "none. Drop it."
        )
    chosen = [
        choices_of(recipe, find_variable(recipe, variables, name), values)
        for name, values in averaging.values.items()
    ]
    at = averaging.at or {}
    shown = [choices for choices in chosen if pd.api.types.is_list_like(at[choices.name])]
    group = None
    if averaging.by is not None:
        rows, group = _groups(rows, averaging.by)
    axes = [rows.recipe.original_values(group.name, group.levels)] if group else []
    axes += [choices.original_values for choices in shown]
    if prod(map(len, axes)) > MOST_CELLS:
        raise ProbregError(
            f"{option('by')} and {option('at')} make over {MOST_CELLS:,} combinations. Choose "
            "fewer values."
        )
    names = ([group.name] if group else []) + [choices.name for choices in shown]
    cells = CellLabels(names, list(product(*axes)))
    try:
        if not averaging.balanced:
            return _over_rows(
                rows, group, _settings(chosen), averaging.weighted, sums, cells, with_shares
            )
        if group:
            chosen.insert(
                0, choices_of(recipe, find_variable(recipe, variables, group.name), group.levels)
            )
        means = _means(rows, variables, averaging.weighted)
        forms = [
            _over_grid(rows, variables, means | dict(setting), set(setting), sums, is_linear)
            for setting in _settings(chosen)
        ]
    except Undefined as undefined:
        raise undefined_at(undefined) from None
    sizes = [len(grouping.levels) for grouping in recipe.groupings] if with_shares else []
    shares = [np.full((len(forms), 1, size), 1 / size) for size in sizes]
    return Averages(np.stack(forms, axis=1), cells, shares)


def column_sums(design: Design, pieces: Sequence[Piece], values: Values, weights: Array) -> Array:
    """Sum some pieces' columns over the rows, and leave the others zero."""
    sums = np.zeros(design.width)
    total = weights.sum(keepdims=True)
    for piece in pieces:
        # A piece whose factors were all set to one value is the same in every row.
        is_uniform = all(values[name].shape[-1] == 1 for name, _ in piece.parts)
        sums[piece.columns] = design.sums(piece, values, total if is_uniform else weights)
    return sums


def column_means(rows: Rows, variables: dict[str, Variable]) -> Averages:
    """Average the design's columns as they are."""
    design = rows.recipe.design

    def sums(batch: Batch, weights: Array) -> Array:
        return column_sums(design, design.pieces, batch.values, weights)[None]

    key = ("column means", design, rows.recipe.has_sampling_weights)
    return rows.masked.remembered(key, lambda: average(rows, variables, Averaging(), sums))


def pieces_using(design: Design, name: str) -> list[Piece]:
    """Give those that a variable has a part in."""
    factors = {factor.expression.name for factor in design.uses[name]}
    return [piece for piece in design.pieces if factors.intersection(piece.term)]


def _groups(rows: Rows, by: str) -> tuple[Rows, Variable]:
    recipe = rows.recipe
    is_grouping = any(grouping.levels.columns == (by,) for grouping in recipe.random)
    if is_grouping and by not in recipe.design.uses:
        raise ProbregError(
            f"These answers leave the random effects at zero, so would hide how the levels of "
            f"{by!r} differ. See group_effects{in_python()}."
        )
    rows = with_column(rows, by)
    group = grouped(rows, [by])[by]
    if len(group.levels) > MOST_GROUPS:
        raise ProbregError(f"{by!r} has over {MOST_GROUPS} distinct values. Cut it into groups.")
    return rows, group


def _settings(chosen: Sequence[Choices]) -> list[Setting]:
    picks = ([choices.pick(place) for place in range(len(choices.labels))] for choices in chosen)
    cells = product(*picks)
    return [{name: column for pick in cell for name, column in pick.items()} for cell in cells]


def row_weights(batch: Batch, is_weighted: bool | None) -> Array:
    counts = batch.counts if is_weighted is None or is_weighted else batch.frequencies
    weights = weighted(np.ones(batch.size), counts)
    return weighted(weights, batch.given_precision) if is_weighted else weights


class _RowSums(NamedTuple):
    forms: Array  # targets × groups × settings × columns
    sizes: Array
    shares: tuple[LevelSums, ...]


def _over_rows(
    rows: Rows,
    group: Variable | None,
    settings: list[Setting],
    is_weighted: bool | None,
    sums: FormSums,
    cells: CellLabels,
    with_shares: bool,
) -> Averages:
    def summarise(batch: Batch) -> _RowSums:
        weights = row_weights(batch, is_weighted)[None]
        if group:
            weights = weights * np.equal.outer(range(len(group.levels)), group.values(batch.chunk))
        batches = (set_to(batch, setting) for setting in settings)
        forms = np.array([[sums(changed, in_group) for in_group in weights] for changed in batches])
        shares = tuple(members.against(weights) for members in batch.members) if with_shares else ()
        return _RowSums(forms.transpose(2, 1, 0, 3), weights.sum(axis=1), shares)

    width = len(group.levels) if group else 0
    forms, sizes, shares = rows.total(summarise, width=width, longest=LONGEST)
    sizes = sizes[:, None, None]
    return Averages(
        (forms / sizes).reshape(len(forms), len(cells.labels), forms.shape[-1]),
        cells,
        [np.repeat(by_level.total() / sizes, len(settings), axis=0) for by_level in shares],
    )


def _means(
    rows: Rows, variables: dict[str, Variable], is_weighted: bool | None
) -> dict[str, Column]:
    names = [name for name in rows.recipe.design.uses if variables[name].moments]

    def summarise(batch: Batch) -> Array:
        weights = row_weights(batch, is_weighted)
        return np.array(
            [weights.sum(), *(variables[name].values(batch.chunk) @ weights for name in names)]
        )

    total, *sums = rows.total(summarise)
    return {
        name: Column("float", np.array([of_name / total]))
        for name, of_name in zip(names, sums, strict=True)
    }


def _over_grid(
    rows: Rows,
    variables: dict[str, Variable],
    setting: Setting,
    fixed: set[str],
    sums: FormSums,
    is_linear: bool,
) -> Array:
    """Average over the levels of the factors that are not fixed.

    In a sum that is linear, each piece needs only its own factors crossed, which keeps the grids
    as small as the design.
    """
    recipe = rows.recipe
    design = recipe.design
    factors = {
        name: choices_of(recipe, variables[name], variables[name].levels)
        for name in design.uses
        if variables[name].factor and name not in fixed
    }

    def on_grid(names: Sequence[str]) -> Array:
        shape = [len(factors[name].labels) for name in names]
        size = prod(shape)
        places = dict(zip(names, np.indices(shape).reshape(len(shape), size), strict=True))
        first = np.zeros(size, int)
        columns = {name: column.take(first) for name, column in setting.items()}
        columns |= {
            name: choices.column.take(places.get(name, first)) for name, choices in factors.items()
        }
        grid = Batch(recipe, Chunk(columns, size, pd.RangeIndex(size)))
        return sums(grid, np.full(size, 1 / size))

    if not is_linear:
        if prod(len(choices.labels) for choices in factors.values()) > LONGEST:
            raise ProbregError(f"The factors' levels have over {LONGEST:,} combinations.")
        return on_grid(list(factors))
    crossings: dict[tuple[str, ...], list[Piece]] = {}
    for piece in design.pieces:
        used = {column for name in piece.term for column in design.factors[name].expression.columns}
        crossings.setdefault(tuple(name for name in factors if name in used), []).append(piece)
    forms = None
    for names, pieces in crossings.items():
        crossed = on_grid(names)
        forms = np.zeros_like(crossed) if forms is None else forms
        for piece in pieces:
            forms[:, piece.columns] = crossed[:, piece.columns]
    assert forms is not None
    return forms
