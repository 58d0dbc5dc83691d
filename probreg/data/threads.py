"""Threads over blocks of rows, with BLAS held to one thread meanwhile.

Blocks are narrow, so BLAS gains little from its own threads, and NumPy's elementwise work gains
nothing. Whole blocks on separate threads speed up both.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

MOST_THREADS = 8  # past this, memory bandwidth is the limit
_one_caller = threading.RLock()  # the limit on BLAS is process-wide
_taken: list[int] = []


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def workers() -> Iterator[int]:
    """Take over the threads that BLAS may use, and say how many there are. Calls may nest."""
    if not _one_caller.acquire(blocking=False):
        yield 1
        return
    allowed = min((library.num_threads for library in _blas().lib_controllers), default=1)
    _taken.append(min(allowed, MOST_THREADS))
    try:
        with _blas().limit(limits=1):
            yield _taken[0]
    finally:
        _taken.pop()
        _one_caller.release()


def in_parallel(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Apply a function to each item on its own thread; the first item gets this one."""
    with ThreadPoolExecutor(len(items)) as pool:
        others = [pool.submit(function, item) for item in items[1:]]
        return [function(items[0]), *(other.result() for other in others)]
