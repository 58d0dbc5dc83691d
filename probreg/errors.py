"""Errors and warnings, and the phrases that their messages share."""

import difflib
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from inspect import currentframe
from itertools import islice
from numbers import Real
from typing import Any

from probreg.spelling import as_given, per_reader

_held_back: ContextVar[list[str] | None] = ContextVar("held_back", default=None)


class ProbregError(ValueError):
    """Input that cannot give a right answer. The message names the cause and the next step."""


class NoSuchKey(ProbregError, KeyError):
    """A key that a result does not have."""

    __str__ = ProbregError.__str__


class ProbregWarning(UserWarning):
    """A result that stands, with something about it that its reader must know."""


@contextmanager
def quietly() -> Iterator[list[str]]:
    """Hold back our warnings in this thread alone. A filter would hide those of every thread."""
    messages: list[str] = []
    token = _held_back.set(messages)
    try:
        yield messages
    finally:
        _held_back.reset(token)


def warn(message: str) -> None:
    """Warn from the first line outside this package."""
    if (messages := _held_back.get()) is not None:
        messages.append(message)
        return
    frame = currentframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in ("probreg", "functools"):
        frame = frame.f_back
        level = level + 1
    warnings.warn(message, ProbregWarning, stacklevel=level)


def listing(items: Collection[object], most: int = 5) -> str:
    """Quote the first few items, and count the rest."""
    shown = ", ".join(
        repr(item) if isinstance(item, str | tuple) else str(item) for item in islice(items, most)
    )
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")


def counted(count: float, noun: str) -> str:
    """Write '1 row' or '2,000 rows'."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def nearest(name: object, known: Iterable[str]) -> str:
    """Suggest what a misspelt name may have meant."""
    folded = {item.casefold(): item for item in known}
    close = difflib.get_close_matches(str(name).casefold(), folded, n=3)
    if close:
        return f"Did you mean {' or '.join(repr(folded[item]) for item in close)}?"
    return f"Choose from {listing(folded.values(), 12)}." if folded else "There are none."


def check_choice(argument: str, value: object, choices: Collection[object]) -> None:
    """Refuse a value that is not one of an argument's choices."""
    if not isinstance(value, str | Real | None) or value not in choices:
        typed = [choice for choice in choices if choice is not None]
        known = per_reader(listing(choices, 20), listing(typed, 20))
        raise ProbregError(f"{as_given(argument, value)} is not known. Use one of {known}.")


def is_number(value: object) -> bool:
    """Tell a real number, of Python or NumPy, from everything else, truth values included."""
    return isinstance(value, Real) and not isinstance(value, bool)


def check_whole(argument: str, value: Any, least: int, most: int) -> int:
    """Refuse a value that is not a whole number within limits."""
    if not is_number(value) or not least <= value <= most or value % 1:
        raise ProbregError(
            f"{argument} must be a whole number from {least} to {most:,}, not {value!r}."
        )
    return int(value)
