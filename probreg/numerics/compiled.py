"""Compiling the few inner loops in which NumPy's calls would cost more than its sums."""

from collections.abc import Callable
from functools import cache
from typing import Any


@cache
def compiled(
    function: Callable[..., Any], *helpers: Callable[..., Any], may_reorder: bool = False
) -> Callable[..., Any]:
    """Compile a function, with the helpers that it calls. Those stay as they are for Python."""
    import numba

    for helper in helpers:
        _allow(helper)
    fastmath = {"reassoc", "contract"} if may_reorder else False
    try:
        return numba.njit(function, cache=True, fastmath=fastmath)
    except RuntimeError:  # Numba found no folder that it can write to
        return numba.njit(function, fastmath=fastmath)


@cache
def _allow(helper: Callable[..., Any]) -> None:
    from numba.extending import register_jitable

    register_jitable(helper)
