"""What users hold: a lazy set of files with one header."""

import os
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice

import pyarrow as pa

from probreg.data.codebook import Codebook
from probreg.data.files.cells import Batches, CellBatch, File, find, spelling
from probreg.data.files.columns import ColumnContent, convert, survey, survey_labels
from probreg.data.files.delimited import Delimited
from probreg.data.files.options import ReadOptions
from probreg.data.files.paths import TYPED, WORKBOOK, has, locate, stamp
from probreg.data.files.rows import NO_ROWS, add_to_sums, data
from probreg.data.files.sheets import Sheet
from probreg.data.files.typed import Typed, common_type, open_typed
from probreg.errors import ProbregError, listing
from probreg.spec import DataPath

Names = Collection[str]


def read(
    path: str | os.PathLike[str],
    *,
    sep: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    dayfirst: bool | None = None,
    header: int | None = None,
    start: int | None = None,
    names: Sequence[str] | None = None,
    na: str | Sequence[str] | None = None,
    skip_footer: int = 0,
    keep_totals: bool = False,
    skip_totals: bool = False,
    pad: bool = False,
) -> "Files":
    """Name text, Excel, Parquet, Stata, SPSS or SAS files as data, without reading them yet.

    Most files need no option. Where one can be read in two ways, the error names the option that
    settles it. The last four formats heed only `encoding`, `skip_footer` and those for totals.

    Parameters
    ----------
    path : str or path
        A local file, a glob or a folder. Files are taken in sorted order and matched by name.
    sep, decimal, thousands : str, optional
        The marks between cells, before decimals and between groups of digits.
    encoding : str, optional
        The text encoding. By default UTF-8, or UTF-16 with a byte-order mark.
    sheet : str, optional
        The name of a workbook's sheet. By default the only one that holds a table.
    dayfirst : bool, optional
        Whether 01/02/2024 is the first of February.
    header, start : int, optional
        The line of the column names and the first line of data, counted from 1.
    names : list of str, optional
        Column names for a file that has none. With `header`, they replace the file's own.
    na : str or list of str, optional
        More markers of a missing value. In text columns they replace the usual ones.
    skip_footer : int
        How many rows to leave out at the end of each file, not counting blank ones.
    keep_totals, skip_totals : bool
        Keep, or leave out, the rows that look like totals.
    pad : bool
        Take the cells that a short row lacks as missing values at its end.

    Examples
    --------
    >>> import probreg
    >>> probreg.read("examples/data/engel.csv", decimal=".").names
    ['income', 'foodexp']
    """
    options = {name: value for name, value in locals().items() if name != "path"}
    return Files(path, ReadOptions(**options))


class Files:
    """Files that can be read in any number of passes. Made by `read`."""

    def __init__(self, path: str | os.PathLike[str], options: ReadOptions) -> None:
        self._root, self.paths = locate(path)
        self._stamps = {path: stamp(path) for path in self.paths}
        self._options = options
        defaults = read.__kwdefaults__ or {}
        chosen = {name: value for name, value in vars(options).items() if value != defaults[name]}
        self.data_path = DataPath.of(path, **chosen)
        self._columns: dict[tuple[str, bool], ColumnContent] = {}

    def __repr__(self) -> str:
        return f"Files({listing([str(path) for path in self.paths], 3)})"

    @property
    def names(self) -> list[str]:
        """The column names, in the first file's order."""
        return list(dict.fromkeys(filter(None, self._files[0].names)))

    def find(self, name: str) -> str | None:
        """Give the column that `name` means, allowing for case, accent composition and spaces."""
        return find(name, self.names)

    def codebooks(self, name: str) -> Iterator[Codebook | None]:
        return (file.codebooks.get(find(name, file.names) or "") for file in self._files)

    @property
    def nbytes(self) -> int:
        """The rough size of the data in memory."""
        return sum(file.nbytes for file in self._files)

    @property
    def rows(self) -> int | None:
        """The number of rows, if the files state it."""
        return sum(file.rows for file in self._files) or None

    def tables(
        self, names: Sequence[str], labels: Names = (), text: Names = (), holds_cells: bool = False
    ) -> Iterator[pa.Table]:
        """Make one pass over some columns. `labels` are used as labels; `text` stays unparsed.

        Holding the cells in memory while labels are judged saves reading them twice.
        """
        self._check_unchanged()
        reads_all = holds_cells and bool(labels)
        unread = data(self._files, names)

        def ahead() -> Iterator[CellBatch]:
            return chain(loaded, () if reads_all else islice(data(self._files, names), 1, None))

        try:
            if not (loaded := list(unread if reads_all else islice(unread, 1))):
                raise ProbregError(f"{self.paths[0]} has no rows of data. Check the options.")
            columns = [self._column(name, name in labels, name in text, ahead) for name in names]
            tally = NO_ROWS
            for cells in chain(loaded, unread):
                values = convert(columns, cells, ahead)
                tally = add_to_sums(tally, cells, values)
                yield pa.table(values, names=list(names)) if values else cells.table.select([])
        except ProbregError:
            self._check_unchanged()  # the likelier cause
            raise
        self._check_unchanged()

    def spellings(self, names: Sequence[str]) -> pa.Table:
        """Give some columns as text, with each cell as the file has it."""
        parts = [pa.table({n: spelling(c, n) for n in names}) for c in data(self._files, names)]
        return pa.concat_tables(parts) if parts else pa.table({})

    def _column(self, name: str, is_label: bool, is_text: bool, ahead: Batches) -> ColumnContent:
        if typed := [file for file in self._files if isinstance(file, Typed)]:
            return ColumnContent(name, type=common_type(name, typed))
        if not is_text and (name, is_label) not in self._columns:
            self._columns[name, is_label] = (survey_labels if is_label else survey)(name, ahead)
        return ColumnContent(name) if is_text else self._columns[name, is_label]

    @cached_property
    def _files(self) -> Sequence[File]:
        if has(self.paths[0], TYPED):
            return open_typed(self._root, self.paths, self._options)
        return [(Sheet if has(p, WORKBOOK) else Delimited)(p, self._options) for p in self.paths]

    def _check_unchanged(self) -> None:
        if changed := [path for path in self.paths if stamp(path) != self._stamps[path]]:
            raise ProbregError(f"{changed[0]} has changed since it was first read. Start again.")
