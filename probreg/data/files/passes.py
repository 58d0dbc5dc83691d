"""One pass over some files: from batches of cells to typed tables."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from probreg.data.files import footer, totals
from probreg.data.files.cells import Cells, File, clean, first, is_number, is_value, is_word
from probreg.data.files.columns import ColumnReader
from probreg.data.files.options import hint
from probreg.errors import ProbregError, counted, listing

_LONG_ID = r"^-?[1-9]\d{15,}$"  # a float may lose its last digits
_MOST_MARKERS = 30
_REMEMBERED_LABELS = 1 << 18


def tables(files: Sequence[File], readers: list[ColumnReader]) -> Iterator[pa.Table]:
    """Give the columns of `readers`, batch by batch."""
    tallies: dict[File, totals.Tally] = defaultdict(lambda: totals.NO_ROWS)
    for cells in _data(files, readers):
        _learn(files, [reader for reader in readers if reader.learn(cells)])
        columns = {reader.name: reader.convert(cells) for reader in readers}
        for reader in readers:
            if (row := first(reader.strays(cells, columns[reader.name]).is_valid())) is not None:
                raise _stray(reader, cells[row : row + 1], _markers(files, readers))
        file = cells.file
        summed = [c for c in columns.values() if is_number(c.type) and file.may_hold_totals]
        tallies[file] = tallies[file].plus(summed, slice(len(cells) - cells.is_last))
        if cells.is_last and summed:
            totals.check_last_row(cells, summed, tallies[file])
        yield pa.table(columns) if columns else cells.table.select([])
    if not tallies:
        raise ProbregError(f"{files[0].origin} has no rows of data. Check it and the options.")


def keeps_apart(files: Sequence[File], reader: ColumnReader) -> bool:
    """Tell whether a column's own type holds all its cells, exactly and as distinct as they are."""
    spellings = numbers = pa.array([], pa.string())
    for cells in _data(files, [reader]):
        try:
            _learn(files, [reader] if reader.learn(cells) else [])
            values = reader.convert(cells)
        except ProbregError:  # labels need no decimal mark, nor an order of day and month
            return False
        if reader.content == "text" or reader.strays(cells, values).is_valid().true_count:
            return False
        if reader.content != "numbers":
            continue
        own = clean(reader.raw(cells).filter(values.is_valid()).unique())
        if values.type != pa.int64() and pc.match_substring_regex(own, _LONG_ID).true_count:
            return False
        if len(spellings) > _REMEMBERED_LABELS:
            spellings = numbers = spellings[:0]
        own = pc.replace_substring_regex(own, r"\.0$", "")  # pandas adds it beside missing values
        spellings = pa.concat_arrays([spellings, own]).unique()
        numbers = pa.concat_arrays(
            [numbers, values.drop_null().unique().cast(pa.string())]
        ).unique()
        if len(spellings) > len(numbers):
            return False
    return True


def _data(files: Sequence[File], readers: list[ColumnReader]) -> Iterator[Cells]:
    for file in files:
        for cells in footer.above_notes(file, {file.position(reader.name) for reader in readers}):
            if file.may_hold_totals and file.totals is None:
                is_labelled = totals.labelled(cells, cells.positions).any()
                file.totals = (
                    totals.examine(file) if is_labelled or footer.summaries(cells) else None
                )
            if file.totals is not None:
                cells = cells.without(pc.is_in(cells.column("line"), file.totals))
            if (row := first(cells.column("ragged").is_valid())) is not None:
                raise _ragged(cells, row)
            yield cells


def _learn(files: Sequence[File], doubtful: list[ColumnReader]) -> None:
    """Read on until each column shows its type, so that it has one from the first batch."""
    for cells in _data(files, doubtful) if doubtful else ():
        if not (doubtful := [reader for reader in doubtful if reader.learn(cells)]):
            return
    for reader in doubtful:
        reader.conclude()


def _markers(files: Sequence[File], readers: list[ColumnReader]) -> dict[str, Cells]:
    """Gather what `na` must list for all the columns in use, each with a row that has it."""
    markers: dict[str, Cells] = {}
    for cells in _data(files, readers):
        for reader in readers:
            found = reader.markers(cells)
            for marker in found.drop_null().unique()[: _MOST_MARKERS + 1]:
                row = pc.index(found, marker).as_py()
                markers.setdefault(marker.as_py(), cells[row : row + 1])
        if len(markers) > _MOST_MARKERS:
            break
    return markers


def _stray(reader: ColumnReader, row: Cells, markers: dict[str, Cells]) -> ProbregError:
    na = [*(row.file.options.na or ()), *markers]
    advice = f"If such cells mean missing, say {hint(na=na)}."
    if len(markers) > _MOST_MARKERS:
        advice = f"Correct all such cells: {listing(markers)}."
    cell = row.row(0)[row.file.position(reader.name)]
    # With its names as markers, a second table would pass for more data.
    if heading := next(filter(_is_heading, markers.values()), None):
        advice = f"There are no numbers on {heading.describe(0)}. {_bounds(heading, 0)} {advice}"
    elif re.fullmatch(r"-?\d+[.,]\d+", cell):
        advice = f"Check {hint(decimal='.')} or {hint(decimal=',')}. {advice}"
    name = reader.name if reader.name.isidentifier() else f"`{reader.name}`"
    return ProbregError(
        f"Column {reader.name!r} holds {reader.content}, but has {cell!r:.80} on {row.where(0)}. "
        f"{advice} If its values are labels, write C({name})."
    )


def _is_heading(row: Cells) -> bool:
    cells = [cell for position, cell in row.row(0).items() if position in row.file.numeric]
    return any(map(is_word, cells)) and not any(map(is_value, cells))


def _ragged(cells: Cells, row: int) -> ProbregError:
    count = cells.column("ragged")[row].as_py()
    advice = f"If only its last cells are missing, say {hint(pad=True)}"
    if count > len(cells.file.names):
        advice = f"Otherwise quote the cells that contain {cells.file.sep!r}, or check sep="
    return ProbregError(
        f"The row on {cells.describe(row)} has {counted(count, 'cell')} where the header has "
        f"{len(cells.file.names)}. {_bounds(cells, row)} {advice}."
    )


def _bounds(cells: Cells, row: int) -> str:
    """Offer the option that leaves out a row which is not data."""
    if cells.line(row) == cells.file.start:
        return f"If the data start below it, say {hint(start=cells.line(row) + 1)}."
    return f"If the data end above it, say {footer.skipping(cells, row)}."
