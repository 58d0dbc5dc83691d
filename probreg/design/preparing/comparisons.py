"""Comparisons that would choose the wrong rows in silence: a misspelt level, a date with a number.

They are judged once, over all the rows given to the fit. New rows may well lack a level.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from probreg.data.codebook import Codebook
from probreg.data.columns import LABELLED, Column, Level
from probreg.data.source import Chunk, Source
from probreg.design.coding.matching import resembling
from probreg.design.masked import CHUNK_ROWS
from probreg.errors import ProbregError, is_number, listing, warn
from probreg.formula.expressions import (
    Call,
    Constant,
    Name,
    Node,
    Scope,
    Undefined,
    calls,
    columns_in,
    evaluate,
    is_transform,
)
from probreg.formula.functions import COMPARISONS, FUNCTIONS

SHOWN_LEVELS = 12


class _RowComparison(NamedTuple):
    """Something that varies by row, and one thing that it is compared with."""

    call: Call
    operand: Name | Call
    other: Name | Constant

    @property
    def name(self) -> str:
        return self.operand.column if isinstance(self.operand, Name) else self.operand.span.text

    @property
    def codebook(self) -> Codebook | None:
        return self.operand.codebook if isinstance(self.operand, Name) else None

    @property
    def constant(self) -> Level:
        return self.other.value if isinstance(self.other, Constant) else None

    def values(self, chunk: Chunk, scope: Scope) -> Column:
        """Evaluate the operand where its columns have values."""
        columns = {name: chunk.columns[name] for name in columns_in(self.operand)}
        rows = Chunk(columns, chunk.size, chunk.labels)
        known = rows.complete_rows(columns)
        return evaluate(self.operand, rows.take(known) if len(known) < rows.size else rows, scope)


def check_comparisons(source: Source, roots: Iterable[Node], scope: Scope) -> None:
    """Refuse text that is near a level, and a date beside a number. Warn of other absent text."""
    every_call = (call for root in roots for call in calls(root))
    doubtful = [comparison for call in every_call for comparison in _comparisons(call)]
    for comparison in doubtful:
        _check_code(comparison)
    # The first rows nearly always settle it, which saves a pass.
    for chunk in islice(source.chunks(CHUNK_ROWS), 1) if doubtful else ():
        doubtful = [compared for compared in doubtful if not _is_sound(compared, chunk, scope)]
    if not doubtful:
        return
    sound = source.total(
        lambda chunk: tuple(_is_sound(compared, chunk, scope) for compared in doubtful), CHUNK_ROWS
    )
    for comparison, is_sound in zip(doubtful, sound or (), strict=False):
        if not is_sound and isinstance(comparison.constant, str):
            _explain_absence(comparison, source, scope)


def _comparisons(call: Call) -> Iterator[_RowComparison]:
    if call.is_from_context or call.function not in (*COMPARISONS, "isin"):
        return
    for operand, other in (call.children, call.children[::-1]):
        if isinstance(operand, Name) and isinstance(other, Name):
            yield _RowComparison(call, operand, other)
        if isinstance(operand, Constant) or not isinstance(other, Constant):
            continue
        if any(map(is_transform, calls(operand))):  # which have learned nothing yet
            continue
        for item in other.value if isinstance(other.value, tuple) else [other.value]:
            if isinstance(item, str) or (is_number(item) and isinstance(operand, Name)):
                yield _RowComparison(call, operand, Constant(item))


def _check_code(comparison: _RowComparison) -> None:
    """Refuse a number that is a label and no code, as 2001 is where years were encoded."""
    codebook = comparison.codebook
    number = comparison.constant
    if codebook and is_number(number) and number not in codebook.label_of:
        label = str(number)
        if label in codebook.code_of:
            raise comparison.call.span.error(
                f"A number is compared with the codes of {comparison.name!r}, and {label} is the "
                f"label of its code {codebook.code_of[label]!r}. Write that code."
            )


@np.errstate(all="ignore")
def _is_sound(comparison: _RowComparison, chunk: Chunk, scope: Scope) -> bool:
    """Tell whether these rows show that a comparison means what it says."""
    try:
        column = comparison.values(chunk, scope)
    except (ProbregError, Undefined):  # a fault only in rows that are used, and raised there
        return True
    if not column.values.size:
        return False
    if isinstance(comparison.constant, str):
        if column.kind not in LABELLED:
            return True
        return bool(FUNCTIONS["equal"](column, comparison.constant).values.any())
    if column.kind == "date" and _is_bare_number(comparison.other, chunk):
        raise comparison.call.span.error(
            f"{comparison.name!r} holds dates, which cannot be compared with a bare number. "
            "Compare it with a date in quotes, such as '2024-01-31'."
        )
    return True


def _is_bare_number(node: Name | Constant, chunk: Chunk) -> bool:
    if isinstance(node, Constant):
        return True
    column = chunk.columns[node.column]
    return column.kind in ("int", "float") and not column.missing().all()


def _explain_absence(comparison: _RowComparison, source: Source, scope: Scope) -> None:
    text = comparison.constant
    absence = f"No row of {comparison.name!r} is {text!r}."
    span = comparison.call.span
    if comparison.codebook and (label := comparison.codebook.level(text)) != text:
        raise span.error(f"{absence} That is the code of {label!r}: write {label!r}.")
    near: dict[Level, None] = {}
    shown: dict[Level, None] = {}
    is_declared = False  # as a category that has no rows, and so no slip
    for chunk in [source.rows] if source.rows else source.chunks(CHUNK_ROWS):
        column = comparison.values(chunk, scope)
        levels = column.compacted().levels.tolist()
        is_declared |= text in column.levels.tolist()
        near |= dict.fromkeys(resembling(text, levels))
        shown |= dict.fromkeys(levels[:SHOWN_LEVELS] if len(shown) < SHOWN_LEVELS else ())
    if is_declared and source.is_part:  # other parts have it
        return
    if near and not is_declared:
        meant = " or ".join(map(repr, resembling(text, near)[:3]))
        raise span.error(f"{absence} Did you mean {meant}? Spell it as the data does.")
    values = listing(list(shown)[:SHOWN_LEVELS], SHOWN_LEVELS)
    warn(f"{absence} Check {span.text}: its values include {values or 'only missing ones'}.")
