"""A source with more columns, which a row-wise function computes from the others."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

from probreg.data.codebook import Codebook
from probreg.data.columns import Column
from probreg.data.frames import Frame
from probreg.data.source import Chunk, Source
from probreg.numerics.sums import Sum

Compute = Callable[[Chunk], dict[str, Column]]


def derive(source: Source, names: Collection[str], compute: Compute) -> Source:
    """Add or replace columns: at once if the rows are in memory, or else on every pass."""
    if isinstance(source, Frame):
        return source.with_columns(compute(source.rows))
    return _Derived(source, names, compute)


@dataclass
class _Derived(Source):
    inner: Source
    derived: Collection[str]
    compute: Compute

    def __post_init__(self) -> None:
        self.names = self.inner.names
        self.paths = self.inner.paths
        self.keeps_order = self.inner.keeps_order

    def find(self, name: str) -> str | None:
        return name if name in self.derived else self.inner.find(name)

    def codebook(self, name: str) -> Codebook | None:
        return self.inner.codebook(name)

    def select(self, names: Iterable[str], labels: Collection[str] = ()) -> Source:
        stored = [name for name in names if name not in self.derived]
        inner = self.inner.select(stored, [name for name in labels if name in stored])
        return derive(inner, self.derived, self.compute)

    def chunks(self, size: int) -> Iterator[Chunk]:
        return (chunk.with_columns(self.compute(chunk)) for chunk in self.inner.chunks(size))

    def total(self, function: Callable[[Chunk], Sum], size: int) -> Sum:
        compute = self.compute  # so that the source is not sent to workers
        return self.inner.total(lambda chunk: function(chunk.with_columns(compute(chunk))), size)
