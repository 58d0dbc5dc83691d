"""`lag` and `diff`. Each call stands for a column, which is derived before any row is dropped."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from patsy.tokens import normalize_token_spacing

from probreg.formula.expressions import Name, Node, columns_in
from probreg.formula.words import Span, mask, unmask

LAG_FUNCTIONS = ("lag", "diff")
MOST_STEPS = 1_000_000


@dataclass(frozen=True)
class Lag:
    """An operand's value some steps earlier, or its change since then."""

    name: str  # of the derived column
    span: Span
    operand: Node
    steps: int  # negative for a lead
    is_difference: bool


def column_name(call: Span) -> str:
    """Name a call's column by its text, spaced as the name of a term is."""
    return unmask(normalize_token_spacing(mask(call)), call)


def lags_behind(lags: Sequence[Lag], columns: Iterable[str]) -> tuple[Lag, ...]:
    """Give the lags that some columns are, or are made from. Inner ones stay first."""
    wanted = set(columns)
    for lag in reversed(lags):
        if lag.name in wanted:
            wanted.update(columns_in(lag.operand))
    return tuple(lag for lag in lags if lag.name in wanted)


def inputs_of(lags: Collection[Lag]) -> list[str]:
    """Name the data's own columns that some lags are made from."""
    derived = {lag.name for lag in lags}
    columns = dict.fromkeys(name for lag in lags for name in columns_in(lag.operand))
    return [name for name in columns if name not in derived]


def with_originals(lags: Sequence[Lag], columns: Iterable[str]) -> set[str]:
    """Add to some columns those of which they are plain lags, and which must be read alike."""
    names = set(columns)
    for lag in reversed(lags):
        if lag.name in names and isinstance(lag.operand, Name) and not lag.is_difference:
            names.add(lag.operand.column)
    return names


def with_inputs(lags: Sequence[Lag], columns: Iterable[str]) -> set[str]:
    """Add to some columns the data's columns that their lags are made from."""
    names = set(columns)
    return names.union(inputs_of(lags_behind(lags, names)))


def reach_of(lags: Sequence[Lag], columns: Iterable[str], back: int = 0) -> set[tuple[str, int]]:
    """Give each of the data's columns that some columns read, with how many steps back."""
    by_name = {lag.name: lag for lag in lags}
    reach = set()
    for name in columns:
        if not (lag := by_name.get(name)):
            reach.add((name, back))
            continue
        for steps in (lag.steps, 0) if lag.is_difference else (lag.steps,):
            reach |= reach_of(lags, columns_in(lag.operand), back + steps)
    return reach
