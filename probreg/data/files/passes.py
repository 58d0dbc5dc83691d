"""One pass over text files or sheets: from batches of cells to typed tables."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence

import pyarrow as pa

from probreg.data.files import footer
from probreg.data.files.batch import Batch, Grid, first
from probreg.data.files.columns import Column
from probreg.data.files.options import hint
from probreg.errors import ProbregError, counted, listing

_DATE_NAME = re.compile(r"(^|[\W_])(date|datum|day)($|[\W_])", re.IGNORECASE)


class Pass:
    """The state of one pass: what is known about each column."""

    def __init__(
        self,
        grids: Sequence[Grid],
        keys: Sequence[dict[str, str]],
        text: Collection[str],
        warn: Callable[[str], None],
    ) -> None:
        columns = {name: Column(name, grids[0].options, name in text) for name in keys[0]}
        self._places = {
            grid: {columns[name]: grid.columns[key] for name, key in own.items()}
            for grid, own in zip(grids, keys, strict=True)
        }
        self._warn = warn

    def tables(self) -> Iterator[pa.Table]:
        empty = True
        for grid in self._places:
            tallies: dict[str, footer.Tally] = defaultdict(footer.Tally)
            for batch, totals in _batches(grid):
                table = self._convert(batch)
                checks_last = totals is not None and not len(totals)
                for column in self._numeric(grid):
                    tallies[column.name].add(table[column.name][: len(table) - checks_last])
                if totals is not None and not grid.options.keep_totals:
                    self._check_totals(batch, totals, tallies)
                if empty:
                    self._check_serial_dates(table)
                empty = False
                yield table
        if empty:
            raise ProbregError(f"{grid.path} has no rows of data. Check the file and the options.")

    def _convert(self, batch: Batch) -> pa.Table:
        places = self._places[batch.grid]
        for column, position in places.items():
            column.learn(batch, position)
        if doubtful := [column for column in places if column.doubtful]:
            self._look_ahead(doubtful)
        table = batch.table.select([])
        if places:
            table = pa.table({c.name: c.convert(batch, position) for c, position in places.items()})
        return table

    def _look_ahead(self, columns: list[Column]) -> None:
        """Read on until each column shows its type, so that it has one from the first batch."""
        for batch, _ in (part for grid in self._places for part in _batches(grid)):
            for column in columns:
                column.learn(batch, self._places[batch.grid][column])
            if not any(column.doubtful for column in columns):
                return
        for column in columns:
            column.conclude()

    def _check_serial_dates(self, table: pa.Table) -> None:
        for name in filter(_DATE_NAME.search, table.column_names):
            if (
                pa.types.is_integer(table[name].type)
                and len(days := table[name].drop_null().to_numpy())
                and 10_000 < days.min() <= days.max() < 70_000
            ):
                self._warn(
                    f"Column {name!r} holds numbers such as {days[0]}, which may be a "
                    "spreadsheet's serial dates. They count from 1899-12-30, and dates from "
                    "1970. To have dates, format the column as such."
                )

    def _numeric(self, grid: Grid) -> dict[Column, int]:
        return {column: at for column, at in self._places[grid].items() if column.kind == "numbers"}

    def _check_totals(self, data: Batch, totals: Batch, tallies: dict[str, footer.Tally]) -> None:
        labelled = bool(len(totals))
        last = totals if labelled else data[-1:]
        row = [
            (value, tallies[column.name])
            for column, position in self._numeric(data.grid).items()
            if (value := column.numbers(last, position)[1][0].as_py()) is not None
        ]
        cells = last.cells(0)
        shown = listing([cell for cell in cells if cell])
        if labelled and (not row or any(t.is_sum(v) or t.is_mean(v) for v, t in row if v)):
            self._warn(
                f"The totals on {last.where(0)} ({shown}) were left out. If that row is data, "
                f"say {hint(keep_totals=True)}."
            )
            return
        gaps = any(top and not cell for top, cell in zip(data.cells(0), cells, strict=True))
        if labelled or footer.adds_up(row, gaps):
            cause = "by its label" if labelled else "it equals the sums of the rows above"
            raise ProbregError(
                f"The row on {last.where(0)} ({shown}) looks like totals: {cause}. Remove it and "
                f"any subtotals, skip rows at the end with {hint(skip_footer=1)}, or keep it with "
                f"{hint(keep_totals=True)}."
            )


def _batches(grid: Grid) -> Iterator[tuple[Batch, Batch | None]]:
    """Give a file's rows of data. The last batch comes with the totals under it, if any."""
    options, held = grid.options, None
    for table in grid.tables():
        batch = Batch(grid, table).without_blank_rows()
        if held is None:
            held = batch
        elif min(len(held), len(batch) - options.skip_footer) > footer.DEPTH:
            yield _regular(held), None
            held = batch
        else:  # keep the whole footer, and some data to compare it with, in one batch
            both = pa.concat_tables([held.table, batch.table], promote_options="default")
            held = Batch(grid, both)
    if held is not None and len(held) > options.skip_footer:
        data, totals = footer.split(held[: len(held) - options.skip_footer], options.keep_totals)
        yield _regular(data), totals


def _regular(batch: Batch) -> Batch:
    ragged = batch.extra("ragged")
    if ragged is None or (row := first(ragged.is_valid())) is None:
        return batch
    count, width = ragged[row].as_py(), batch.grid.width
    advice = (
        f"Put quotes around cells that contain {batch.grid.sep!r}, or check {hint(sep=';')}"
        if count > width
        else f"If only its last cells are missing, say {hint(pad=True)}"
    )
    raise ProbregError(
        f"The row on {batch.where(row)} has {counted(count, 'cell')} where the header has {width}: "
        f"it starts {listing(batch.cells(row)[:count], 3)}. {advice}. Notes at the end can be "
        f"left out with {hint(skip_footer=1)}."
    )
