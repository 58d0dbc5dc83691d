"""Groupings: which level each row has, and the terms that have an effect for each level."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import pandas as pd

from probreg.data.columns import LABELLED, Column, OncePerLevels
from probreg.data.labels import level_text, zone_of
from probreg.data.source import Chunk
from probreg.design.coding.design import Design
from probreg.design.coding.matching import Spellings
from probreg.errors import ProbregError
from probreg.formula.expressions import Scope
from probreg.numerics.arrays import Array
from probreg.numerics.groups.sums import Members


@dataclass(frozen=True, eq=False)
class Levels:
    """The distinct labels of some columns together."""

    name: str
    columns: tuple[str, ...]
    labels: pd.Index  # a MultiIndex, for several columns
    is_ordered: bool  # whether they stand in a declared order; if not, they are shown sorted

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def key(self) -> str:
        """The name of the column that holds the codes, in a chunk that has them."""
        return f"(levels of {self.name})"

    @property
    def text_columns(self) -> list[str]:
        return [
            name
            for position, name in enumerate(self.columns)
            if self.labels.get_level_values(position).inferred_type == "string"
        ]

    @cached_property
    def order(self) -> Array:
        """The codes, in the order in which their levels are shown."""
        if self.is_ordered:
            return np.arange(len(self))
        parts = map(self.labels.get_level_values, range(self.labels.nlevels))
        return np.lexsort([pd.factorize(part, sort=True)[0] for part in parts][::-1])

    def codes(self, chunk: Chunk) -> Array:
        """Give each row's code, or -1 if it has another level."""
        if (stored := chunk.columns.get(self.key)) is not None:
            return stored.values
        columns = [as_labels(chunk.columns[name]) for name in self.columns]
        if len(columns) > 1:
            return self._lookup.get_indexer(pd.MultiIndex.from_arrays(list(map(_values, columns))))
        [column] = columns
        if column.kind in LABELLED:
            return self._codes_of_levels(column.levels).take(column.values)
        return self._lookup.get_indexer(_values(column))

    def labels_of(self, chunk: Chunk) -> list[object]:
        """Give the rows' own labels, whether or not they are among these."""
        parts = [_values(as_labels(chunk.columns[name])).tolist() for name in self.columns]
        return parts[0] if len(parts) == 1 else list(zip(*parts, strict=True))

    def matched(self, chunk: Chunk, dtypes: dict[str, str]) -> Array:
        """Give the codes of new rows, whose labels may be of another type than in the fit."""
        codes = self.codes(chunk)
        if len(new := np.flatnonzero(codes < 0)):
            rows = chunk.take(new)
            for position, name in enumerate(self.columns):
                self._check_zone(position, rows.columns[name], dtypes.get(name, ""))
            columns = {
                name: self._as_fitted(position, rows.columns[name])
                for position, name in enumerate(self.columns)
            }
            codes[new] = self.codes(replace(rows, columns=columns))
        return codes

    def _check_zone(self, position: int, column: Column, fitted_dtype: str) -> None:
        """Refuse a new date that is a known one by the clock, and another by its time zone."""
        zone = zone_of(column.dtype)
        fitted_zone = zone_of(fitted_dtype)
        if zone == fitted_zone or not column.dtype.startswith("date"):
            return

        def clocks(labels: Array | pd.Index, zone: str) -> pd.Index:
            stamps = pd.to_datetime(labels, format="ISO8601", utc=True, errors="coerce")
            return stamps.dropna().tz_convert(zone).tz_localize(None)

        known = self.labels.unique(position)
        new = pd.Index(column.labelled().compacted().levels).difference(known)
        if len(both := clocks(new, zone).intersection(clocks(known, fitted_zone))):
            raise ProbregError(
                f"{self.columns[position]!r} has {level_text(both[0])} both in the fit and in the "
                f"new rows, but in different time zones: as {fitted_dtype or 'text'} and as "
                f"{column.dtype}. Give the new rows the fit's zone, or none if it had none, as "
                "with tz_localize."
            )

    def _as_fitted(self, position: int, column: Column) -> Column:
        is_whole = self.labels[:1].get_level_values(position).dtype.kind in "iu"
        if is_whole and column.kind == "int":
            return column
        column = column.labelled().compacted()
        levels = map(self._spellings[position].level_of, column.levels)
        return column._replace(levels=np.array(list(levels), object))

    @cached_property
    def _spellings(self) -> list[Spellings]:
        return [
            Spellings(name, self.labels.unique(position).tolist())
            for position, name in enumerate(self.columns)
        ]

    @cached_property
    def _codes_of_levels(self) -> OncePerLevels:
        lookup = self._lookup
        return OncePerLevels(lambda levels: lookup.get_indexer(_index(levels)))

    @cached_property
    def _lookup(self) -> pd.Index:
        # pandas builds an index's hash table on first use, which threads must not do together.
        lookup = self.labels.copy(deep=True)
        lookup.get_indexer(lookup[:1])
        return lookup

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


@dataclass(frozen=True, eq=False)
class Grouping:
    """Levels, and the designs of the random effects that vary by them.

    An absorbed grouping has none: its levels each have a free intercept.
    """

    levels: Levels
    designs: tuple[Design, ...]
    shift: Array  # of its terms
    widths: tuple[int, ...]  # of each run of terms whose effects are correlated

    @property
    def name(self) -> str:
        return self.levels.name

    @property
    def is_random(self) -> bool:
        return bool(self.designs)

    @property
    def terms(self) -> list[str]:
        return [name for design in self.designs for name in design.names] or ["Intercept"]

    @property
    def variables(self) -> tuple[str, ...]:
        """The data's columns that a row's effect depends on."""
        slopes = (name for design in self.designs for name in design.uses)
        return (*self.levels.columns, *slopes)

    @cached_property
    def blocks(self) -> list[slice]:
        """Where each set of correlated effects stands among the terms."""
        return _runs(self.widths)

    @cached_property
    def _places(self) -> list[slice]:
        """Where each design's columns stand among the terms."""
        return _runs([design.width for design in self.designs])

    @cached_property
    def unshifting(self) -> Array:
        """The matrix that turns effects of the shifted terms into those of the user's."""
        matrix = np.eye(len(self.shift))
        for design, block in zip(self.designs, self._places, strict=True):
            matrix[block, block] -= np.outer(design.constant, self.shift[block])
        return matrix

    def sd_name(self, term: str) -> str:
        return f"sd({self.name})" if term == "Intercept" else f"sd({self.name}, {term})"

    def cor_name(self, term: str, other: str) -> str:
        return f"cor({self.name}, {term}, {other})"

    def members(self, chunk: Chunk, scope: Scope) -> Members:
        codes = self.levels.codes(chunk)
        if not any(design.factors for design in self.designs):
            return Members(codes, len(self.levels))
        parts = [
            design.fill(design.evaluate(chunk, scope), chunk.size, self.shift[block], False).dense
            for design, block in zip(self.designs, self._places, strict=True)
        ]
        return Members(codes, len(self.levels), parts[0] if len(parts) == 1 else np.vstack(parts))


def _runs(widths: Sequence[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(widths, initial=0))]


def as_labels(column: Column) -> Column:
    """Give dates and truth values as a factor has them. Numbers are quicker left as they are."""
    return column.labelled() if column.kind in ("date", "bool") else column


def label_index(parts: Sequence[Array]) -> pd.Index:
    indexes = list(map(_index, parts))
    return indexes[0] if len(indexes) == 1 else pd.MultiIndex.from_arrays(indexes)


def _index(labels: Array) -> pd.Index:
    return pd.Index(labels, dtype=labels.dtype, copy=False)


def _values(column: Column) -> pd.Index:
    return _index(column.levels[column.values] if column.kind in LABELLED else column.values)
