"""Cells, on their way from a file to typed columns."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

from probreg.data.codebook import Codebook
from probreg.data.files.options import ReadOptions
from probreg.errors import ProbregError, listing, nearest
from probreg.spelling import hint, option

MISSING = ("NA", "N/A", "n/a", "NaN", "nan", "NAN", "null", "NULL", "#N/A", "<NA>", "NaT", r"\N")
SPACE = " \t\r\n\0\xa0\u2007\u2009\u200b\u202f\u3000\ufeff"

_VALUE = re.compile(
    r"[-+−(]?[$€£]? ?[.,]?\d[-+−\d\s.,．'’/:()%$€£etz]*([ap]m)?|[-+]?inf(inity)?|true|false"
    r"|(\d\d?\.?[- ][a-z]{3,9}\.?|[a-z]{3,9}\.? \d\d?),?[- ]\d{2,4}( [\d:. apm]+)?",
    re.IGNORECASE,
)


@dataclass(eq=False)
class File:
    """A text file, a sheet, or a table that carries its own types."""

    origin: str  # what messages call it
    options: ReadOptions
    nbytes: int = 0  # roughly, in memory
    names: list[str] = field(default_factory=list)  # empty for a column that is left out
    numeric: set[int] = field(default_factory=set)  # the positions of numbers and dates
    header: int | None = None  # the line of the names
    start: int = 1  # the first line of data
    sep: str = ""  # of a text file
    is_typed: bool = False
    rows: int = 0  # if the file states them
    decimals: dict[int, str] = field(default_factory=dict)  # by position, once a column shows it
    codebooks: dict[str, Codebook] = field(default_factory=dict)  # of columns with value labels
    is_examined: bool = False  # whether it has been searched for rows of totals

    @property
    def may_hold_totals(self) -> bool:
        return bool(self.numeric) and not self.options.keep_totals

    def position(self, name: str) -> int:
        """Find a column that is in use."""
        if (spelt := find(name, self.names)) is None:
            raise ProbregError(f"{self.origin} has no column {name!r}. {nearest(name, self.names)}")
        if self.names.count(spelt) > 1:
            names = [f"{n}_{i}" if n in self.names[:i] else n for i, n in enumerate(self.names)]
            renaming = f", or say {hint(header=self.header, names=names)}" if self.header else ""
            cause = f"{self.origin} has more than one column named {spelt!r}."
            raise ProbregError(f"{cause} Rename one{renaming}.")
        return self.names.index(spelt)

    def batches(self, positions: Collection[int]) -> Iterator["CellBatch"]:
        """Give the rows below the header, with these columns and all that hold text."""
        raise NotImplementedError


@dataclass(frozen=True)
class CellBatch:
    """Some rows of a file. Where one row is meant, as in messages, it is the first.

    The table has a column for each position ("0", "1", ...), null where empty, and one of each
    row's "line". A text file adds "ragged": the cell count of rows that do not fit the header.
    """

    file: File
    table: pa.Table
    is_last: bool = False

    def __len__(self) -> int:
        return self.table.num_rows

    def __getitem__(self, rows: slice) -> "CellBatch":
        return replace(self, table=self.table[rows])

    def first(self, rows: pa.Array) -> "CellBatch":
        """Give the first row where a mask is true, or no rows."""
        return self[pc.index(rows, True).as_py() :][:1] if rows.true_count else self[:0]

    def without(self, rows: pa.Array) -> "CellBatch":
        return replace(self, table=self.table.filter(pc.invert(rows))) if rows.true_count else self

    @property
    def positions(self) -> list[int]:
        return [int(name) for name in self.table.column_names if name.isdigit()]

    def column(self, key: int | str) -> pa.Array:
        """Give a column, which is null if the table lacks it."""
        if self.table.schema.get_field_index(str(key)) < 0:
            return pa.nulls(len(self), pa.int64())
        column = self.table[str(key)]
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()

    def present(self, position: int) -> pa.Array:
        """Give a column's stripped cells, with null for the markers of missing values."""
        return clean(self.column(position), (*MISSING, *(self.file.options.na or ())))

    @property
    def filled(self) -> dict[int, str]:
        """The row's cells that are not blank, as text."""
        values = {position: self.table[str(position)][0].as_py() for position in self.positions}
        texts = {key: str(value).strip(SPACE) for key, value in values.items() if value is not None}
        return {position: text for position, text in texts.items() if text}

    @property
    def line(self) -> int:
        return self.table["line"][0].as_py()

    def __str__(self) -> str:
        place = f"{'line' if self.file.sep else 'row'} {self.line} of {self.file.origin}"
        return f"{place} ({listing(self.filled.values()):.200})"


Batches = Callable[[], Iterator[CellBatch]]  # each call gives a column's rows from the start


def is_value(cell: str) -> bool:
    """Tell whether a cell looks like a number, a date or a truth value."""
    return bool(_VALUE.fullmatch(cell))


def is_word(cell: str) -> bool:
    """Tell text from values, and from markers such as NA or ***."""
    return any(map(str.isalpha, cell)) and cell not in (*MISSING, "n.a.") and not is_value(cell)


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string())


def tidy(text: str) -> str:
    """Strip text and compose its accents."""
    return unicodedata.normalize("NFC", text.strip(SPACE))


def find(name: str, names: Collection[str]) -> str | None:
    """Match a name exactly, or else uniquely but for case, accent composition and spaces."""
    for fold in str, tidy, lambda text: tidy(" ".join(text.casefold().removeprefix("# ").split())):
        if len(matches := {known for known in names if known and fold(known) == fold(name)}) == 1:
            return matches.pop()
    return None


def clean(text: pa.Array, missing: Collection[str] = MISSING) -> pa.Array:
    """Strip cells, and turn markers of missing values into nulls."""
    text = pc.utf8_trim(text, SPACE)
    absent = pc.is_in(text, pa.array(["", *missing]))
    return pc.if_else(absent, None, text) if absent.true_count else text


def spelling(cells: CellBatch, name: str) -> pa.Array:
    """Give cells as text. Whole numbers that a file holds as floats get all their digits."""
    values = cells.column(cells.file.position(name))
    if isinstance(values, pa.ExtensionArray):  # such as periods, which are stored as counts
        values = pa.array(values.to_pandas().astype("string"))
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
        values = whole if (whole := cast(values, pa.int64())) is not None else values
    return clean(values.cast(pa.string()), ())


def cast(text: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Convert with PyArrow's own parser, if it takes every value."""
    try:
        text[:16].cast(kind)  # failing is slow, so fail early
        return text.cast(kind)
    except pa.ArrowInvalid:
        return None


def each(text: pa.Array, function: Callable[[str], str]) -> pa.Array:
    """Respell cells in Python, once for each distinct one."""
    coded = text.dictionary_encode()
    return pa.array(map(function, coded.dictionary.to_pylist()), pa.string()).take(coded.indices)


@contextmanager
def reading(origin: object, form: str, *errors: type[Exception]) -> Iterator[None]:
    """Turn a library's errors on a damaged file into one that says what to do."""
    try:
        yield
    except (OSError, pa.ArrowException, *errors) as error:
        step = f"Check {option('encoding')}" if "encoding" in str(error) else "Save it again"
        raise ProbregError(f"{origin} cannot be read as {form} ({error}). {step}.") from None
