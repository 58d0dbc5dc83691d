"""What users hold: a lazy set of files with one header."""

import glob
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from probreg.data.files.header import NoRows, find
from probreg.data.files.options import Options, hint
from probreg.errors import ProbregError, listing, nearest, warn

_PARQUET = (".parquet", ".pq", ".parq")
_CHECKED_ROWS = 20_000  # a larger Parquet file is unlikely to come from a sheet with totals
_WORKBOOK = (".xlsx", ".xlsm", ".xlsb", ".xls")
_TEXT = (".csv", ".tsv", ".tab", ".csv.gz", ".tsv.gz")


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
    pad: bool = False,
) -> "Files":
    """Name CSV, TSV, xlsx or Parquet files as data, without reading them yet.

    Most files need no option. Where one can be read in two ways, the error names the option that
    settles it. Parquet files heed only `keep_totals`.

    Parameters
    ----------
    path : str or path
        A local file, a glob or a folder. Files are taken in sorted order and matched by column
        name.
    sep : str, optional
        The character between cells. By default a comma, semicolon, tab, bar or space.
    decimal : {".", ","}, optional
        The decimal mark.
    thousands : {",", ".", " ", "'"}, optional
        The mark between groups of digits.
    encoding : str, optional
        The text encoding. By default UTF-8, or UTF-16 with a byte-order mark.
    sheet : str, optional
        The name of a workbook's sheet. By default the only one that holds a table.
    dayfirst : bool, optional
        Whether 01/02/2024 is the first of February.
    header : int, optional
        The line that holds the column names, counted from 1.
    start : int, optional
        The line on which the data start, counted from 1.
    names : list of str, optional
        Column names for a file that has none. With `header`, they replace the file's own.
    na : str or list of str, optional
        More markers of a missing value. In text columns they replace the usual ones, so ``na=""``
        keeps "NA" as a level.
    skip_footer : int
        How many rows to leave out at the end of each file, not counting blank ones.
    keep_totals : bool
        Keep a last row that looks like totals.
    pad : bool
        Take the cells that a short row lacks as missing values at its end.

    Returns
    -------
    Files
        Data for `probreg.fit` and its kin.

    Examples
    --------
    >>> import probreg
    >>> probreg.read("examples/data/engel.csv", decimal=".").names
    ['income', 'foodexp']
    """
    options = Options(
        sep="\t" if sep == "\\t" else sep,  # as a shell passes it
        decimal=decimal,
        thousands=thousands,
        encoding=encoding,
        sheet=sheet,
        dayfirst=dayfirst,
        header=header,
        start=start,
        names=_strings("names", names) or None,
        na=_strings("na", na),
        skip_footer=skip_footer,
        keep_totals=keep_totals,
        pad=pad,
    )
    return Files(_paths(path), options)


class Files:
    """Files that can be read in any number of passes. Made by `read`."""

    def __init__(self, paths: list[Path], options: Options) -> None:
        self.paths = paths
        self._options = options
        self._warned: set[str] = set()

    def __repr__(self) -> str:
        return f"Files({listing([str(path) for path in self.paths], 3)})"

    @property
    def names(self) -> list[str]:
        """The column names, in the first file's order."""
        return list(self._files[0].columns)

    def find(self, name: str) -> str | None:
        """Give the column that `name` means, allowing for case, accent composition and spaces."""
        return find(name, self._files[0].columns)

    @property
    def nbytes(self) -> int:
        """The rough size of the data in memory."""
        return sum(file.nbytes for file in self._files)

    @property
    def rows(self) -> int | None:
        """The number of rows, if the files state it."""
        return sum(file.rows for file in self._files) if _is(self.paths[0], _PARQUET) else None

    def tables(self, names: Sequence[str], *, text: Collection[str] = ()) -> Iterator[pa.Table]:
        """Make one pass over the columns `names`, in batches. Those in `text` stay strings."""
        if _is(self.paths[0], _PARQUET):
            from probreg.data.files.parquet import tables

            batches = tables(self._files, self._keys(names))
            if (
                len(self._files) == 1
                and self._files[0].rows <= _CHECKED_ROWS
                and not self._options.keep_totals
            ):
                batches = _without_totals(batches, self.paths[0])
        else:
            from probreg.data.files.passes import Pass

            batches = Pass(self._files, self._keys(names), text, self._warn_once).tables()
        self._check_unchanged()
        try:
            yield from batches
        except ProbregError:
            self._check_unchanged()  # the likelier cause
            raise
        self._check_unchanged()

    @cached_property
    def _files(self) -> list[Any]:
        self._stamps = [_stamp(path) for path in self.paths]
        files = []
        for path in self.paths:
            try:
                files.append(self._open(path))
            except NoRows:
                if not files and path == self.paths[-1]:
                    raise
        return files

    def _open(self, path: Path) -> Any:
        with _reaching(path):
            path.open("rb").close()
        if _is(path, _PARQUET):
            from probreg.data.files.parquet import Parquet

            return Parquet(path)
        if _is(path, _WORKBOOK):
            from probreg.data.files.sheets import Sheet

            return Sheet(path, self._options)
        from probreg.data.files.delimited import Delimited

        return Delimited(path, self._options)

    def _keys(self, names: Sequence[str]) -> list[dict[str, str]]:
        """Give, for each file, its own spelling of each name."""
        keys: list[dict[str, str]] = [{} for _ in self._files]
        for file, own in zip(self._files, keys, strict=True):
            for name in names:
                if (found := find(name, file.columns)) is None:
                    raise ProbregError(
                        f"{file.path} has no column {name!r}. {nearest(name, file.columns)}"
                    )
                own[name] = found
        return keys

    def _check_unchanged(self) -> None:
        for path, stamp in zip(self.paths, self._stamps, strict=True):
            if _stamp(path) != stamp:
                raise ProbregError(
                    f"{path} has changed since it was first read. Start again once nothing writes "
                    "to it."
                )

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            warn(message)
            self._warned.add(message)


def _without_totals(batches: Iterator[pa.Table], path: Path) -> Iterator[pa.Table]:
    """Refuse a small Parquet table, such as a converted sheet, that ends in its column sums."""
    from probreg.data.files import footer

    table, row = pa.concat_tables(parts := list(batches)), []
    for column in table.columns:
        if (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)) and column[
            -1
        ].is_valid:
            row.append((float(column[-1].as_py()), tally := footer.Tally()))
            tally.add(column[:-1])
    if footer.adds_up(row, gaps=False):
        raise ProbregError(
            f"The last row of {path} looks like totals: it equals the sums of the rows above. "
            f"Remove it, or keep it with {hint(keep_totals=True)}."
        )
    yield from parts


def _strings(option: str, value: object) -> tuple[str, ...] | None:
    if value is None:
        return None
    items = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(type(item) in (int, float) or isinstance(item, str) for item in items):
        raise ProbregError(f"{option}={value!r} must be a list of strings.")
    return tuple(str(item).strip() for item in items)


def _is(path: Path, endings: tuple[str, ...]) -> bool:
    return path.name.lower().endswith(endings)


def _paths(given: str | os.PathLike[str]) -> list[Path]:
    if not isinstance(given, str | os.PathLike) or not str(given) or "\0" in str(given):
        raise ProbregError(f"{given!r:.80} is not a path. Give a file, a glob or a folder.")
    if "://" in str(given):
        raise ProbregError(f"{given} is not a local file. Download it first.")
    path = Path(os.path.expanduser(given))  # noqa: PTH111 (Path's own raises on "~$book.xlsx")
    with _reaching(path):
        if path.is_file():
            return [path.absolute()]
        if path.is_dir():
            found = [p for p in path.iterdir() if _is(p, _TEXT + _WORKBOOK + _PARQUET)]
            absent = f"The folder {path} holds no CSV, TSV, xlsx or Parquet file."
        elif path.exists():
            raise ProbregError(f"{path} cannot be read twice. Save it as a file first.")
        else:
            found = [Path(p) for p in glob.glob(str(path), recursive=True)]  # noqa: PTH207
            absent = f"No file matches {path}. Check the path (the current folder is {Path.cwd()})."
    # Excel's lock files, Spark's markers and hidden files lie beside the data.
    found = [p for p in found if p.is_file() and not p.name.startswith(("~$", ".", "_SUCCESS"))]
    if not found:
        raise ProbregError(absent)
    if len({_is(p, _PARQUET) for p in found}) > 1:
        raise ProbregError(f"{path} mixes Parquet with other files. Use a glob such as *.parquet.")
    return sorted(p.absolute() for p in found)


def _stamp(path: Path) -> tuple[int, int]:
    with _reaching(path):
        status = path.stat()
    return status.st_size, status.st_mtime_ns


@contextmanager
def _reaching(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ProbregError(f"{path} cannot be opened: {error.strerror}. Check the path.") from None
