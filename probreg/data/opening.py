"""From whatever the user passed as data to a source."""

import os
from typing import Any

from probreg.data.files import Files, read
from probreg.data.frames import Frame
from probreg.data.source import Source
from probreg.data.streams import Stream
from probreg.errors import ProbregError


def open_source(data: Any, text: tuple[str, ...] = ()) -> Source:
    """Wrap data without reading it. A file's `text` columns are not parsed as numbers."""
    if isinstance(data, str | os.PathLike):
        data = read(data)
    if isinstance(data, Files):
        return Stream(data, text)
    if frame := Frame.of(data):
        return frame
    if hasattr(data, "to_delayed") and hasattr(data, "columns"):
        from probreg.data.partitions import Partitions

        return Partitions(data)
    advice = (
        "Call .collect() on it first."
        if hasattr(data, "collect")
        else (
            "Pass a pandas, Polars, PyArrow or Dask table, a dict of arrays, or the path of a file."
        )
    )
    raise ProbregError(f"The data is a {type(data).__name__}, which is not a table. {advice}")
