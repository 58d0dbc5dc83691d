"""Progress, shown only where someone is watching, and only once a job has taken a while."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from time import monotonic
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

if TYPE_CHECKING:
    from tqdm import tqdm

PATIENCE = 1.0  # seconds
Item = TypeVar("Item")
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")
_CLOCK = threading.Lock()  # only the outermost call shows one


def is_watched() -> bool:
    """Tell whether this runs in a terminal or a notebook."""
    from rich.console import Console

    console = Console(stderr=True)
    return console.is_terminal or console.is_jupyter


class Progress:
    """A count of work done. It costs nothing until it has waited long enough to be drawn."""

    def __init__(self, doing: str, unit: str, total: int | None = None) -> None:
        self._settings = {"desc": doing, "unit": f" {unit}", "total": total}
        self._due = monotonic() + PATIENCE
        self._done = 0
        self._bar: tqdm[Any] | None = None

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, amount: int = 1) -> None:
        self._done += amount
        if self._bar is not None:
            self._bar.update(amount)
        elif monotonic() >= self._due:
            from tqdm import tqdm  # Rich's bars need widgets in a notebook

            self._bar = tqdm(
                **self._settings,
                initial=self._done,
                unit_scale=self._done > 999,
                leave=False,
                disable=not is_watched(),
            )


def progress(items: Iterable[Item], doing: str, unit: str, total: int | None) -> Iterator[Item]:
    """Pass items on, and count them."""
    with Progress(doing, unit, total) as bar:
        for item in items:
            yield item
            bar.advance()


def watched(doing: str) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Show a running clock during a long call, whose steps cannot be counted beforehand."""

    def decorated(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @wraps(function)
        def timed(*args: Arguments.args, **options: Arguments.kwargs) -> Result:
            if not (_may_be_watched() and _CLOCK.acquire(blocking=False)):
                return function(*args, **options)
            done = threading.Event()
            clock = threading.Thread(target=_tick, args=(doing, done), daemon=True)
            try:
                clock.start()
                return function(*args, **options)
            finally:
                done.set()
                _CLOCK.release()
                clock.join()

        return timed

    return decorated


def _may_be_watched() -> bool:
    """Rule out most scripts without importing anything."""
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


def _tick(doing: str, done: threading.Event) -> None:
    start = monotonic()
    if done.wait(2 * PATIENCE) or not is_watched():
        return
    from tqdm import tqdm

    with tqdm(bar_format="{desc}", leave=False) as line:
        while not done.is_set():
            line.set_description_str(f"{doing}: {tqdm.format_interval(monotonic() - start)}")
            done.wait(PATIENCE)
