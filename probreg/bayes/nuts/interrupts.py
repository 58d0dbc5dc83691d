"""Ctrl-C that reaches the caller. nutpie and PyMC catch it, and return what draws they have."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class _Interrupt(BaseException):
    """Stands in for KeyboardInterrupt on its way through the samplers."""


@contextmanager
def interruptible() -> Iterator[None]:
    """End in KeyboardInterrupt after Ctrl-C, whatever the code inside makes of it."""
    usual = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield  # no KeyboardInterrupt can arrive here
        return
    interrupted = False

    def disguise(number: int, frame: FrameType | None) -> None:
        nonlocal interrupted
        try:
            usual(number, frame)
        except KeyboardInterrupt:
            interrupted = True
            raise _Interrupt from None

    try:
        signal.signal(signal.SIGINT, disguise)
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if interrupted:
            raise KeyboardInterrupt from None
