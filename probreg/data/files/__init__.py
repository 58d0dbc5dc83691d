"""CSV, TSV, xlsx and Parquet files as repeatable passes of Arrow tables.

Text and workbooks share one route: `delimited` or `sheets` gives batches of cells as text,
`header` and `footer` find the data among them, and `columns` gives each column its type.
"""

from probreg.data.files.source import Files, read

__all__ = ["Files", "read"]
