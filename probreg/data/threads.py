"""Threads over blocks of rows, with BLAS held to one thread meanwhile.

Blocks are narrow, so BLAS gains little from its own threads, and NumPy's elementwise work gains
nothing. Whole blocks on separate threads speed up both.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from probreg.terminal import progress

MOST_THREADS = 8  # past this, memory bandwidth is the limit
Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _allowed_threads() -> int:
    """Give the number of threads that the user lets BLAS have."""
    if libraries := _blas().lib_controllers:
        return min(library.num_threads for library in libraries)
    # threadpoolctl cannot see Apple's Accelerate, which takes every core unless this is set.
    limit = os.environ.get("VECLIB_MAXIMUM_THREADS", "")
    if limit.isdecimal() and int(limit) > 0:
        return int(limit)
    return os.cpu_count() or 1


class _BlasLimit:
    """The limit is process-wide, so the first caller sets it and the last one lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._limit = ExitStack()
        self._callers = 0
        self._threads = 1

    def acquire(self) -> int:
        with self._lock:
            if not self._callers:
                self._threads = min(_allowed_threads(), MOST_THREADS)
                self._limit.enter_context(_blas().limit(limits=1))
            self._callers += 1
            return self._threads

    def release(self) -> None:
        with self._lock:
            self._callers -= 1
            if not self._callers:
                self._limit.close()


_blas_limit = _BlasLimit()


@contextmanager
def workers() -> Iterator[int]:
    """Take over the threads that BLAS may use, and say how many there are.

    Iterations of small steps need this too: NumPy and SciPy each have their own BLAS threads, which
    spin against each other. Calls that nest or overlap get the same number, so sums are split, and
    rounded, alike.
    """
    threads = _blas_limit.acquire()
    try:
        yield threads
    finally:
        _blas_limit.release()


def in_parallel(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply a function to each item on its own thread; the first item gets this one."""
    with ThreadPoolExecutor(len(items)) as pool:
        others = [pool.submit(function, item) for item in items[1:]]
        return [function(items[0]), *(other.result() for other in others)]


def side_by_side(
    function: Callable[[Item], Result], items: Iterable[Item], doing: str | None = None
) -> list[Result]:
    """Apply a function to each item, on as many threads as BLAS would have had."""
    if len(items := list(items)) == 1:
        return [function(items[0])]
    with workers() as count, ThreadPoolExecutor(count) as pool:
        results = pool.map(function, items)
        return list(progress(results, doing, "parts", len(items)) if doing else results)


def factorising(columns: int) -> AbstractContextManager[object]:
    """Hold BLAS to one thread at widths where more save nothing, and spin through the next pass."""
    return workers() if 48 <= columns < 800 else nullcontext()
