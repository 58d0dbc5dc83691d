"""From the columns of `by` to groups of rows, each of which is a table to be fitted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.data.columns import Column
from probreg.data.frames import Frame
from probreg.data.labels import original_values, plain_level
from probreg.data.parts import Rearranged, gathered
from probreg.data.source import Source
from probreg.design.coding.levels import ID_SHARE
from probreg.design.preparing.binding import Binder, recoded
from probreg.design.preparing.comparisons import check_comparisons
from probreg.errors import ProbregError, counted, nearest
from probreg.formula.expressions import Scope, columns_in
from probreg.numerics.arrays import Array
from probreg.spec import Group, RowValues
from probreg.spelling import as_given, option

MOST_FITS = 100_000
MANY_GROUPS = 1_000  # fewer are quick to try, even if nearly all have one row


class _Coded(NamedTuple):
    codes: Array  # -1 where the value is missing
    levels: pd.Index


@dataclass(frozen=True, eq=False)
class Split:
    """A table with each group's rows together, in the order that they had."""

    by: Sequence[str]
    table: Rearranged
    levels: pd.MultiIndex  # of each group; with no `by`, there is one group, whose level is 0
    bounds: Array  # group g has the rows from bounds[g] to bounds[g + 1]
    attached: dict[int, Column]  # the arguments that hold a value for each row, by their id

    @classmethod
    def of(cls, source: Source, binder: Binder, by: Sequence[str], fits_each: int) -> "Split":
        """Read the columns that a model has been bound to, and those that group its rows."""
        for name in by:
            if not binder.source.find(name):
                raise ProbregError(
                    f"{as_given('by', name)} is not a column. {nearest(name, source.names)}"
                )
            binder.grouping("by", name)
        rows = gathered(binder.selected())
        # A level that one group lacks is no slip, so comparisons are judged on the whole table.
        roots = [root for root in binder.roots if rows.columns.keys() >= set(columns_in(root))]
        whole = recoded(Frame.holding(rows), binder.codebooks, binder.all_labels)
        check_comparisons(whole, roots, Scope(binder.compiler.used))
        coded = [_coded(rows.columns[name]) for name in by]
        coded = coded or [_Coded(np.zeros(rows.size, np.int8), pd.RangeIndex(1))]
        codes = _crossed(coded)
        sizes = np.bincount(codes + 1)[1:]
        sizes = sizes[sizes > 0]
        _check_count(len(sizes), int(sizes.sum()), fits_each)
        # A stable sort of 16 bits goes by radix, which is several times quicker.
        order = np.argsort(codes.astype(np.min_scalar_type(-1 - codes.max())), kind="stable")
        order = order[rows.size - sizes.sum() :]
        bounds = np.r_[0, sizes.cumsum()]
        first_rows = order[bounds[:-1]]
        levels = pd.MultiIndex(
            [column.levels for column in coded],
            [column.codes[first_rows] for column in coded],
            names=by or None,
        )
        table = Rearranged(source, order, rows.labels[order], rows.size, by)
        held = table.hold(rows.columns, binder.all_labels)
        attached = {id(values): held[name] for name, values in binder.attached.items()}
        return cls(by, table, levels, bounds, attached)

    def __len__(self) -> int:
        return len(self.levels)

    @property
    def unplaced(self) -> int:
        """How many rows lack a value of `by`."""
        return self.table.size - len(self.table.order)

    def stretch(self, group: int) -> slice:
        return slice(self.bounds[group], self.bounds[group + 1])

    def group(self, group: int) -> Group | None:
        if not self.by:
            return None
        return Group(dict(zip(self.by, map(plain_level, self.levels[group]), strict=True)))

    def arranged(self, argument: RowValues) -> RowValues:
        """Give an argument with any values that it holds as columns, in this table's order."""
        if id(argument) in self.attached:
            return self.attached[id(argument)]
        if isinstance(argument, list | tuple):  # of clusterings
            return list(map(self.arranged, argument))
        return argument


def cut(argument: RowValues, stretch: slice) -> RowValues:
    """Keep some rows of an argument that has been arranged."""
    if isinstance(argument, Column):
        return argument.take(stretch)
    return [cut(item, stretch) for item in argument] if isinstance(argument, list) else argument


def columns_named(by: object) -> list[str]:
    given = () if by is None else by if isinstance(by, list | tuple) else [by]
    names = list(dict.fromkeys(name for name in given if isinstance(name, str)))
    if len(names) < len(given):
        raise ProbregError(
            f"{option('by')} is the name of a column, or a list of different ones. To group by "
            "other values, add them to the data as a column."
        )
    return names


def _coded(column: Column) -> _Coded:
    """Code a column's levels in their declared order, or else sorted."""
    is_declared = column.kind == "category"
    column = column.labelled()
    levels = original_values(column.levels.tolist(), column.dtype).infer_objects()
    if is_declared:
        return _Coded(column.values, levels)
    places, ordered = levels.factorize(sort=True)
    return _Coded(np.append(places, -1)[column.values], ordered)


def _crossed(columns: list[_Coded]) -> Array:
    """Code the combinations of levels in order, with -1 for a row that lacks one."""
    codes = columns[0].codes.astype(np.intp, copy=False)
    for column in columns[1:]:
        is_known = (codes >= 0) & (column.codes >= 0)
        pairs = (codes * len(column.levels) + column.codes)[is_known]
        codes = np.full(len(codes), -1)
        codes[is_known] = pd.factorize(pairs, sort=True)[0]
    return codes


def _check_count(groups: int, rows: int, fits_each: int) -> None:
    if not groups:
        raise ProbregError("No rows are left to fit: none belongs to a group. Check the data.")
    if groups > max(MANY_GROUPS, ID_SHARE * rows):
        raise ProbregError(
            f"{option('by')} looks like an amount or an id: it has {groups:,} levels in "
            f"{counted(rows, 'row')}. Group its values first, as with pd.cut."
        )
    if groups * fits_each > MOST_FITS:
        raise ProbregError(
            f"This would make {counted(groups * fits_each, 'fit')}, and the limit is "
            f"{MOST_FITS:,}. Fit some of the groups or responses at a time."
        )
