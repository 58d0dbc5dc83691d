"""What a design must learn from the rows in use: the states of transforms, then levels."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from probreg.core.arrays import Array
from probreg.data.columns import LABELLED, Column
from probreg.data.source import Chunk
from probreg.design.coding import Factor
from probreg.design.expressions import (
    Call,
    Expression,
    Undefined,
    blamed,
    calls,
    is_transform,
    transform_data,
)
from probreg.design.levels import LevelCounts, choose_levels
from probreg.design.table import Table, thinned
from probreg.design.transforms import TRANSFORMS, VALUES, Learner
from probreg.errors import warn

GATHERED_ROWS = 1_000_000  # of data that is not in memory, quantiles come from a sample this large


def learn_states(table: Table, expressions: Iterable[Expression]) -> None:
    """Put the state of each transform in the table's scope, sharing passes where they can."""
    states = table.mask.scope.states
    waiting = {c.span.text: c for e in expressions for c in calls(e.root) if is_transform(c)}
    waiting = {text: call for text, call in waiting.items() if text not in states}
    running: dict[str, tuple[Call, Learner]] = {}
    answers: dict[str, Any] = {}
    while waiting or running:
        for text, call in list(waiting.items()):
            inner = [c for c in calls(call) if is_transform(c) and c is not call]
            if all(c.span.text in states for c in inner):
                options = {name: option[0] for name, option in call.options.items()}
                running[text] = waiting.pop(text), TRANSFORMS[call.function].learn(**options)
        requests = {}
        for text, (call, learner) in list(running.items()):
            with blamed(call.span):
                try:
                    requests[text] = call, learner.send(answers.get(text))
                except StopIteration as learned:
                    states[text] = learned.value
                    del running[text]
        answers = _answer(table, requests) if requests else {}


def _answer(table: Table, requests: dict[str, tuple[Call, Any]]) -> dict[str, Any]:
    mask = table.mask
    gathering = [text for text, (_, request) in requests.items() if request is VALUES]
    rate = sampling_rate(table) if gathering else 1.0

    def summarise(chunk: Chunk) -> dict[str, Any]:
        counts, summaries = mask.counts(chunk), {}
        for text, (call, request) in requests.items():
            data = transform_data(call, chunk, mask.scope)
            with blamed(call.span):
                summaries[text] = (
                    gather(chunk, data[0], counts, rate)
                    if text in gathering
                    else request(counts, *data)
                )
        return summaries

    totals = table.total(summarise)
    return totals | {text: gathered(totals[text]) for text in gathering}


def sampling_rate(table: Table) -> float:
    return 1.0 if table.source.in_memory else GATHERED_ROWS / table.census.used


def gather(chunk: Chunk, x: Array, counts: Array | None, rate: float) -> tuple[Any, Any]:
    """Keep a chunk's values for quantiles: a share of them, and its least and greatest."""
    rows = slice(None) if rate >= 1 else np.union1d(thinned(chunk, rate), [x.argmin(), x.argmax()])
    return [x[rows]], None if counts is None else [counts[rows]]


def gathered(parts: tuple[Any, Any]) -> tuple[Array, Array | None]:
    return np.concatenate(parts[0]), parts[1] and np.concatenate(parts[1])


def first_values(table: Table, head: Chunk, expression: Expression) -> Column:
    try:
        return expression.evaluate(head, table.mask.scope)
    except Undefined as undefined:
        raise table.explain(undefined) from None


def learn_factors(
    table: Table, head: Chunk, expressions: Iterable[Expression]
) -> dict[str, Factor]:
    """Tell categorical factors from numeric ones, and find their levels in one pass."""
    factors, categorical = {}, {}
    for expression in expressions:
        column = first_values(table, head, expression)
        if column.kind in (*LABELLED, "bool") and column.values.ndim == 1:
            categorical[expression.name] = expression, column.kind
        else:
            width = 1 if column.values.ndim == 1 else len(column.values)
            factors[expression.name] = Factor(expression, None, width)
    if categorical:
        found = count_levels(table, [expression for expression, _ in categorical.values()])
        for name, (expression, kind) in categorical.items():
            factors[name] = Factor(
                expression, levels := choose_levels(expression, kind, found[name])
            )
            if len(levels) == 1:
                warn(
                    f"{name!r} has the one level {levels[0]!r} in the rows used, so it has no "
                    "effect."
                )
    return factors


def count_levels(table: Table, expressions: list[Expression]) -> dict[str, LevelCounts]:
    mask = table.mask

    def count(chunk: Chunk) -> dict[str, LevelCounts]:
        columns = {e.name: e.evaluate(chunk, mask.scope).labelled() for e in expressions}
        return {name: LevelCounts.of(c, mask.counts(chunk)) for name, c in columns.items()}

    return table.total(count) if expressions else {}
