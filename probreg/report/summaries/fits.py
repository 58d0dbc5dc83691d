"""What the summary of many fits says."""

from collections.abc import Iterable, Sequence

import pandas as pd

from probreg.data.labels import level_text
from probreg.errors import counted, listing
from probreg.report.formats.document import Document, Table
from probreg.report.summaries.fit import headings, shortened

MOST_ROWS = 40
MOST_NOTES = 3  # of each kind


def fits_document(
    formula: str, by: Sequence[str], count: int, table: pd.DataFrame, remarks: list[str]
) -> Document:
    title = f"{counted(count, 'fit')} of {shortened(formula)}"
    title += f", by {' and '.join(by)}" if by else ""
    notes = [*remarks, *filter(None, [table.attrs.get("note")])]
    if len(table) > MOST_ROWS:
        notes.insert(0, f"These are the first {MOST_ROWS} of the {len(table):,} rows of table().")
    shown = table.iloc[:MOST_ROWS].drop(columns=["statistic", "df"])
    return Document(title, [Table(shown, headings()), *notes])


def unplaced_notes(by: Sequence[str], rows: int) -> list[str]:
    return [f"Left out, with no {' or no '.join(by)}: {counted(rows, 'row')}."] if rows else []


def keyed_notes(opening: str, messages: Iterable[tuple[object, str]]) -> list[str]:
    """Give the first few distinct messages, each with the keys of the fits that it concerns."""
    keys: dict[str, list[str]] = {}
    for key, message in messages:
        keys.setdefault(message.partition("\n")[0], []).append(level_text(key))
    distinct = list(keys)
    notes = [f"{opening} {listing(keys[text], 3)}: {text}" for text in distinct[:MOST_NOTES]]
    if others := dict.fromkeys(key for text in distinct[MOST_NOTES:] for key in keys[text]):
        notes.append(f"{opening} {listing(others, 3)}: look each up to see why.")
    return notes
