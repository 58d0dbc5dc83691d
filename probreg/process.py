"""State that all threads share: the warning filters, and the settings of other libraries."""

import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# Matplotlib, PyTensor and ArviZ swap process-wide settings as they work, so threads take turns.
LIBRARY_LOCK = threading.RLock()


@contextmanager
def ignoring(message: str = "", category: type[Warning] = Warning) -> Iterator[None]:
    """Hide the warnings that start with a pattern.

    `warnings.catch_warnings` puts back the whole list of filters, so two threads that overlap in
    it leave one's filters behind. This adds one filter, and takes only that one away.
    """
    rule = ("ignore", re.compile(message), category, None, 0)
    filters: list[object] = warnings.filters  # type: ignore[assignment]
    filters.insert(0, rule)
    try:
        yield
    finally:
        with suppress(ValueError):  # the filters were reset meanwhile
            filters.remove(rule)
