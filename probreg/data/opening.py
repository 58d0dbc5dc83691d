"""From whatever the user passed as data to a source."""

import os

from probreg.data.frames import Frame
from probreg.data.source import Source
from probreg.errors import ProbregError
from probreg.spec import Data


def open_source(data: Data, text: tuple[str, ...] = ()) -> Source:
    """Wrap data without reading it. A file's `text` columns are not parsed as numbers."""
    if isinstance(data, Source):
        return data
    is_path = isinstance(data, str | os.PathLike)
    if not is_path and (frame := Frame.of(data)):
        return frame
    # The rest is slow to import, so each kind of data imports only what it needs.
    from probreg.data.files import Files, read
    from probreg.data.streams import Stream

    if is_path or isinstance(data, Files):
        return Stream(read(data) if is_path else data, text)
    from narwhals.dependencies import is_dask_dataframe, is_polars_lazyframe

    if is_dask_dataframe(data):
        from probreg.data.partitions import Partitions

        return Partitions(data.copy())
    advice = (
        "Pass a pandas, Polars, PyArrow or Dask table, a dict of arrays, or the path of a file."
    )
    if is_polars_lazyframe(data):
        advice = "Call .collect() on it first."
    raise ProbregError(f"The data is a {type(data).__name__}, which is not a table. {advice}")
