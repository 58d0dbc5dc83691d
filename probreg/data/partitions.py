"""Dask DataFrames as a source: each partition is summarised where it lives."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, Self

import dask
import dask.dataframe as dd
import pandas as pd
from dask.delayed import Delayed

from probreg.data.columns import to_column
from probreg.data.source import Chunk, Source
from probreg.errors import ProbregError, listing
from probreg.numerics.sums import Sum, compacted, tree_sum
from probreg.process import ignoring

FAN_IN = 8


@dataclass
class Partitions(Source):
    """A Dask DataFrame, on whichever scheduler is in force."""

    frame: dd.DataFrame
    selected: tuple[str, ...] = ()
    keeps_order = False  # a shuffle or a merge deals the rows anew each time it is computed

    def __post_init__(self) -> None:
        self.names = [str(label) for label in self.frame.columns]

    def select(self, names: Iterable[str], labels: Collection[str] = ()) -> Self:
        selected = tuple(dict.fromkeys([*self.selected, *names]))
        if repeated := [name for name in selected if self.names.count(name) > 1]:
            raise ProbregError(f"The data has two columns named {listing(repeated)}. Rename one.")
        return replace(self, frame=self.frame.copy(), selected=selected)

    @cached_property
    def _parts(self) -> list[Delayed]:
        labels = [self.frame.columns[self.names.index(name)] for name in self.selected]
        return self.frame[labels].to_delayed()

    def chunks(self, size: int) -> Iterator[Chunk]:
        for number, part in enumerate(self._parts):
            yield from _chunks(part.compute(), number, size)

    def total(self, function: Callable[[Chunk], Sum], size: int) -> Sum:
        # It may hold millions of levels. As one node of the graph, each worker fetches it once.
        shared = dask.delayed(_Shared(function), traverse=False)
        sums = [
            dask.delayed(_summarised)(shared, part, number, size)
            for number, part in enumerate(self._parts)
        ]
        while len(sums) > 1:
            groups = (sums[start : start + FAN_IN] for start in range(0, len(sums), FAN_IN))
            sums = [dask.delayed(_merged)(group) for group in groups]
        with ignoring("Sending large graph"):  # which is that node
            return sums[0].compute()

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_parts"}


@dataclass(frozen=True)
class _Shared(Generic[Sum]):
    """A function as data, which Dask would otherwise copy into each task that calls it."""

    function: Callable[[Chunk], Sum]


def _summarised(shared: _Shared[Sum], part: pd.DataFrame, number: int, size: int) -> Sum:
    return _merged(map(shared.function, _chunks(part, number, size)))


def _merged(sums: Iterable[Sum]) -> Sum:
    return compacted(tree_sum(sums))


def _chunks(part: pd.DataFrame, number: int, size: int) -> Iterator[Chunk]:
    columns = {str(label): to_column(part[label], str(label)) for label in part}
    return Chunk(columns, len(part), part.index, part=number).split(size)
