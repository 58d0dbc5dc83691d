"""What a design must learn from the rows in use: the states of transforms, then levels."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from probreg.data.columns import LABELLED, Column, check_numbers
from probreg.data.source import Chunk
from probreg.design.coding.factors import Factor
from probreg.design.coding.levels import LevelCounts, choose_levels
from probreg.design.masked import MaskedSource, thinned
from probreg.errors import warn
from probreg.formula.expressions import (
    Call,
    Expression,
    Name,
    Node,
    Undefined,
    blamed,
    calls,
    is_transform,
    transform_data,
)
from probreg.formula.limits import MOST_COLUMNS
from probreg.formula.transforms import TRANSFORMS, VALUES, Learner, Request
from probreg.numerics.arrays import Array

GATHERED_ROWS = 1_000_000  # of data that is not in memory, quantiles come from a sample this large


class KeptValues(NamedTuple):
    """Values kept for quantiles, chunk by chunk, with how often each occurs."""

    values: list[Array]
    counts: list[Array] | None


def learn_states(masked: MaskedSource, expressions: Iterable[Expression]) -> None:
    """Put the state of each transform, such as center()'s mean, in the mask's scope.

    A learner is a generator that yields a request for a summary of the rows, and is sent the
    answer. One pass answers all that are running. A transform waits for those inside it.
    """
    states = masked.mask.scope.states
    transforms = (call for expression in expressions for call in _transforms(expression.root))
    waiting = {call.span.text: call for call in transforms if call.span.text not in states}
    running: dict[str, tuple[Call, Learner]] = {}
    answers: dict[str, object] = {}
    while waiting or running:
        for text, call in list(waiting.items()):
            if all(inner.span.text in states for inner in _transforms(call) if inner is not call):
                options = {name: constant[0] for name, constant in call.options.items()}
                running[text] = waiting.pop(text), TRANSFORMS[call.function].learn(**options)
        requests = {}
        for text, (call, learner) in list(running.items()):
            with blamed(call.span):
                try:
                    requests[text] = call, learner.send(answers.get(text))
                except StopIteration as learned:
                    states[text] = learned.value
                    del running[text]
        answers = _answer(masked, requests) if requests else {}


def _transforms(node: Node) -> Iterable[Call]:
    return filter(is_transform, calls(node))


def _answer(masked: MaskedSource, requests: dict[str, tuple[Call, Request]]) -> dict[str, object]:
    mask = masked.mask
    gathering = [text for text, (_, request) in requests.items() if request is VALUES]
    rate = sampling_rate(masked) if gathering else 1.0

    def summarise(chunk: Chunk) -> dict[str, Any]:
        counts = mask.counts(chunk)
        summaries = {}
        for text, (call, request) in requests.items():
            data = transform_data(call, chunk, mask.scope)
            with blamed(call.span):
                if callable(request):
                    summaries[text] = request(counts, *data)
                else:
                    summaries[text] = keep_values(chunk, data[0], counts, rate)
        return summaries

    totals = masked.total(summarise)
    return totals | {text: joined_values(totals[text]) for text in gathering}


def sampling_rate(masked: MaskedSource) -> float:
    return 1.0 if masked.source.in_memory else GATHERED_ROWS / masked.row_counts.used


def keep_values(chunk: Chunk, x: Array, counts: Array | None, rate: float) -> KeptValues:
    """Keep a chunk's values for quantiles: a share of them, and its least and greatest."""
    rows = slice(None) if rate >= 1 else np.union1d(thinned(chunk, rate), [x.argmin(), x.argmax()])
    return KeptValues([x[rows]], None if counts is None else [counts[rows]])


def joined_values(parts: KeptValues) -> tuple[Array, Array | None]:
    return np.concatenate(parts.values), np.concatenate(parts.counts) if parts.counts else None


def first_values(masked: MaskedSource, head: Chunk, expression: Expression) -> Column:
    """Evaluate on the first rows, or raise an error that counts all those with no value."""
    try:
        return expression.evaluate(head, masked.mask.scope)
    except Undefined as undefined:
        raise masked.explain(undefined) from None


def learn_factors(
    masked: MaskedSource, head: Chunk, expressions: Iterable[Expression]
) -> dict[str, Factor]:
    """Tell categorical factors from numeric ones, and find their levels in one pass."""
    factors = {}
    categorical = {}
    for expression in expressions:
        column = first_values(masked, head, expression)
        if column.kind in (*LABELLED, "bool") and column.values.ndim == 1:
            categorical[expression.name] = expression, column.kind
        else:
            width = 1 if column.values.ndim == 1 else len(column.values)
            factors[expression.name] = Factor(expression, None, width)
    if categorical:
        seen = count_levels(masked, [expression for expression, _ in categorical.values()])
        for name, (expression, kind) in categorical.items():
            if isinstance(expression.root, Name) and len(seen[name].counts) > MOST_COLUMNS:
                # Likely numbers with a stray word, which the counting may have stopped short of.
                check_numbers(head.columns[expression.root.column], name)
            levels = choose_levels(expression, kind, seen[name])
            factors[name] = Factor(expression, levels)
            if len(levels) == 1:
                warn(
                    f"{name!r} has the one level {levels[0]!r} in the rows used, so it has no "
                    "effect."
                )
    return factors


def count_levels(masked: MaskedSource, expressions: list[Expression]) -> dict[str, LevelCounts]:
    mask = masked.mask

    def count(chunk: Chunk) -> dict[str, LevelCounts]:
        columns = {e.name: e.evaluate(chunk, mask.scope).labelled() for e in expressions}
        counts = mask.counts(chunk)
        return {name: LevelCounts.of(column, counts) for name, column in columns.items()}

    key = ("levels", *((e.name, e.columns) for e in expressions))
    return masked.remembered(key, lambda: masked.total(count)) if expressions else {}
