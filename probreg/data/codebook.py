"""Value labels, as Stata, SPSS and SAS have them: one column that is both labels and codes."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from probreg.data.columns import LABELLED, Column, Level
from probreg.errors import ProbregError, listing, nearest

Code = int | float | str


@dataclass(frozen=True)
class Codebook:
    """A column's value labels, and the code of each."""

    labels: tuple[str, ...]
    codes: tuple[Code, ...]

    @classmethod
    def of(cls, values: pd.Series, labels: Mapping[Code, str] | None) -> "Codebook | None":
        """Give the codes in use in their order, if every value has a label."""
        if not labels or not values.dropna().isin(labels).all():
            return None
        used = sorted(values.dropna().unique().tolist())
        codes = [code if isinstance(code, str) or code % 1 else int(code) for code in used]
        counts = Counter(labels[code] for code in codes)
        # Where two codes share a label, the code tells them apart.
        names = (labels[c] if counts[labels[c]] == 1 else f"{labels[c]} ({c})" for c in codes)
        return cls(tuple(names), tuple(codes))

    @classmethod
    def shared(cls, codebooks: Iterable["Codebook | None"]) -> "Codebook | None":
        """Join those of several files, unless they disagree on a label or a code."""
        pairs: dict[tuple[str, Code], None] = {}
        for codebook in codebooks:
            if codebook is None:
                return None
            pairs.update(dict.fromkeys(codebook.code_of.items()))
        labels = tuple(label for label, _ in pairs)
        codes = tuple(code for _, code in pairs)
        is_one_to_one = len(set(labels)) == len(set(codes)) == len(pairs)
        return cls(labels, codes) if pairs and is_one_to_one else None

    @cached_property
    def code_of(self) -> dict[Level, Code]:
        return dict(zip(self.labels, self.codes, strict=True))

    @cached_property
    def label_of(self) -> dict[Level, str]:
        return dict(zip(self.codes, self.labels, strict=True))

    def level(self, value: Level) -> Level:
        """Give the label that a value stands for, as a label or a code, or else the value."""
        if value in self.code_of:
            return value
        return self.label_of.get(value, self.label_of.get(_number(value), value))

    def categorical(self, codes: pd.Series) -> pd.Series:
        return codes.map(self.label_of).astype(pd.CategoricalDtype(self.labels, ordered=True))

    def as_labels(self, column: Column, name: str) -> Column:
        """Put labels in place of any codes."""
        column = column.labelled()
        places, levels = pd.factorize(np.array(self._labels_of(column, name), object))
        return column._replace(values=np.append(places, -1)[column.values], levels=levels)

    def _labels_of(self, column: Column, name: str) -> list[Level]:
        """Read a column's values all as labels or all as codes, since a label may be a number."""
        values = column.levels.tolist()
        are_labels = all(value in self.code_of for value in values)
        if are_labels and column.kind == "category":
            return values
        as_codes = [
            self.label_of.get(value) or self.label_of.get(_number(value)) for value in values
        ]
        if None in as_codes:
            return list(map(self.level, values))
        if are_labels and as_codes != values:
            raise ProbregError(
                f"{name!r} has {listing(values)} as text, which may be its labels or its codes. "
                "Give codes as numbers, or labels as a pandas categorical."
            )
        return list(as_codes)

    def as_numbers(self, column: Column, name: str) -> Column:
        """Put codes in place of any labels. SPSS also labels text, which has no numbers to give."""
        if column.kind not in LABELLED or isinstance(self.codes[0], str):
            return column
        column = column.compacted()
        codes = [self.code_of.get(level, _number(level)) for level in self._labels_of(column, name)]
        if None in codes:
            label = column.levels[codes.index(None)]
            raise ProbregError(
                f"{name!r} is used by its codes, and {label!r} has none. "
                f"{nearest(label, self.labels)} Or give the code."
            )
        numbers = np.array([*codes, 0])
        by_level = Column("float" if numbers.dtype.kind == "f" else "int", numbers)
        return by_level.take_or_missing(column.values)


def _number(value: Level) -> float | None:
    """Read a code that comes as text, as from a CSV file."""
    try:
        return float(value)
    except (TypeError, ValueError):
        return None
