"""Progress, shown only where someone is watching."""

from collections.abc import Iterator
from typing import Protocol, TypeVar


class _Sized(Protocol):
    @property
    def size(self) -> int: ...


Some = TypeVar("Some", bound=_Sized)


def is_watched() -> bool:
    """Tell whether this runs in a terminal or a notebook."""
    from rich.console import Console

    console = Console(stderr=True)
    return console.is_terminal or console.is_jupyter


def with_progress(chunks: Iterator[Some], rows: int | None) -> Iterator[Some]:
    """Pass chunks on, and once that has taken a second, count their rows on a bar."""
    from tqdm import tqdm  # Rich's bars need widgets in a notebook

    with tqdm(
        desc="Reading",
        total=rows,
        unit=" rows",
        unit_scale=True,
        delay=1,
        leave=False,
        disable=not is_watched(),
    ) as bar:
        for chunk in chunks:
            yield chunk
            bar.update(chunk.size)
