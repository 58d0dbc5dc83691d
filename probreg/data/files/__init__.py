"""Text files, workbooks, Parquet, Stata, SPSS and SAS files as repeatable passes of Arrow tables.

`delimited`, `sheets` and `typed` give batches of cells. `header` and `rows` find the data among
them, and `columns` gives each column of text its type.
"""

from probreg.data.files.source import Files, read

__all__ = ["Files", "read"]
