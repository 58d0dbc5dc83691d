"""From the forms that a focus may take to its topics."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from probreg.design.coding.design import term_name
from probreg.design.coding.functions import Function, functions_of
from probreg.design.setting import find_variable
from probreg.errors import ProbregError
from probreg.formula.words import quoted
from probreg.inference.questions.averaging import Averaging
from probreg.inference.questions.focus import default_variables, variables_meant
from probreg.inference.topics import predictions
from probreg.inference.topics.events import after_event
from probreg.inference.topics.quantities import Quantities, asks_of, enters_by_log, variables_in
from probreg.inference.topics.topic import Ask, Posed, Respondent, Topic

Item: TypeAlias = str | pd.DataFrame
Focus: TypeAlias = Item | Sequence[Item] | Mapping[str, Item] | None
FORMS = (
    "A focus is a variable, a term, an expression such as 'a - b', or a table that effects, means, "
    "contrasts or estimate gave; or one flat list of those, or one dict of them by name."
)
_CALLS: dict[str, Callable[..., Posed]] = {
    "effects": predictions.effects,
    "means": predictions.means,
    "contrasts": predictions.contrasts,
}


def remembering(
    table: pd.DataFrame, call: str, averaging: Averaging | None = None, **arguments: object
) -> pd.DataFrame:
    """Keep with a table the call that made it, as plain data, so that it can be a focus."""
    asked: dict[str, object] = {"call": call, "rows": len(table), "arguments": _plain(arguments)}
    if averaging:
        at = {name: _plain(given) for name, given in (averaging.at or {}).items()}
        asked["averaging"] = vars(averaging) | {"at": at}
    table.attrs["asked"] = asked
    return table


def _plain(value: object) -> object:
    """Give lists for arrays, since pandas compares and writes out what a table remembers."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(map(_plain, value))
    return value.item() if isinstance(value, np.number | np.bool_) else value


def topics_of(own: Respondent, focus: Focus) -> list[Topic]:
    if focus is None:
        return list(_default(own))
    if isinstance(focus, Mapping):
        if not all(isinstance(title, str) for title in focus):
            raise ProbregError(FORMS)
        topics = [topic for title, item in focus.items() for topic in _titled(own, title, item)]
    else:
        items = focus if isinstance(focus, list | tuple) else [focus]
        topics = [topic for item in items for topic in _of_item(own, item)]
    if not topics:
        raise ProbregError(FORMS)
    return _without_repeats(topics)


def items_of(focus: Focus) -> list[Focus]:
    """Split a focus into several of one item each."""
    if isinstance(focus, Mapping):
        items: list[Focus] = [{title: item} for title, item in focus.items()]
    else:
        items = [[item] for item in (focus if isinstance(focus, list | tuple) else [focus])]
    if not items:
        raise ProbregError(FORMS)
    return items


def _default(own: Respondent) -> Iterator[Topic]:
    """Take the chosen variables and their highest interactions or, with none, all effects."""
    design = own.estimate.recipe.design
    if not design.uses:
        if own.estimate.names:
            yield Topic.of(predictions.overall_mean, own)
        return
    chosen = default_variables(own.estimate.recipe, own.variables)
    if not chosen:
        every_effect = partial(predictions.effects, averaging=Averaging(), of=None)
        yield replace(Topic.of(every_effect, own), is_singled_out=False)
    for name in chosen:
        event = after_event(own, name)
        yield replace(Topic.of(event, own), variable=name) if event else _of_variable(own, name)
    crossed = {
        frozenset(names): term
        for term in design.terms
        if len(term) > 1 and len(names := set(variables_in(design, term))) > 1
        if names.issubset(chosen)
    }
    for variables, term in crossed.items():
        if not any(variables < more for more in crossed):
            with suppress(ProbregError):  # it has too many cells, or is undefined in some
                yield from (Topic.of(ask, own) for ask in asks_of(own, term))


def _titled(own: Respondent, title: str, item: object) -> list[Topic]:
    topics = _of_item(own, item)
    if len(topics) == 1:
        return [topics[0].titled(title)]
    return [topic.titled(f"{title}: {topic.variable}") for topic in topics]


def _of_item(own: Respondent, item: object) -> list[Topic]:
    if isinstance(item, pd.DataFrame):
        return [_of_table(own, item)]
    if not isinstance(item, str):
        raise ProbregError(FORMS)
    recipe = own.estimate.recipe
    names = own.estimate.names
    if meant := variables_meant(recipe, item):
        return [_of_variable(own, name) for name in meant]
    written = sorted(part.strip() for part in item.split(":"))
    for term, columns in recipe.design.term_columns.items():
        if item == term_name(term) or written in (
            sorted(term),
            sorted(variables_in(recipe.design, term)),
        ):
            functions = {names[j]: Function.compiled(quoted(names[j]), names) for j in columns}
            return [Topic.of(Quantities(own, functions), own)]
    if item.isidentifier() and item not in names:
        find_variable(recipe, own.variables, item)  # which says what is wrong
    return [Topic.of(Quantities(own, functions_of(item, names)), own)]


def _of_variable(own: Respondent, name: str) -> Topic:
    per_log = enters_by_log(own.estimate.recipe.design, name)
    ask = partial(predictions.effects, averaging=Averaging(), of=name, per_log=per_log)
    return replace(Topic.of(ask, own), variable=name)


def _of_table(own: Respondent, table: pd.DataFrame) -> Topic:
    """Ask the table's question again, and keep the rows that it still has."""
    asked: dict[str, Any] | None = table.attrs.get("asked")
    if not asked:
        raise ProbregError(f"This table does not say what was asked. {FORMS}")
    if asked["arguments"].get("scale"):
        raise ProbregError(
            "Means on the original scale cannot be a focus. Pass those on the model's scale."
        )
    ask: Ask
    if asked["call"] == "estimate":
        expression, balanced = asked["arguments"]["expression"], asked["arguments"]["balanced"]
        ask = Quantities(own, functions_of(expression, own.estimate.names, bool(balanced)))
    else:
        averaging = Averaging(**asked["averaging"])
        ask = partial(_CALLS[asked["call"]], averaging=averaging, **asked["arguments"])
    topic = Topic.of(ask, own)
    question, meanings = topic.posed
    rows = question.index.get_indexer(table.index.unique())
    if not len(rows) or rows.min() < 0:
        raise ProbregError(
            "The rows of this table are not those that its question has in this fit. Pass it as it "
            "came, or some of its rows with their labels, as in table.loc[[label]]."
        )
    return replace(topic, meanings={meanings[row].name: meanings[row] for row in rows})


def _without_repeats(topics: list[Topic]) -> list[Topic]:
    """Drop a topic that was asked twice, and number other answers that share a name."""
    kept: list[Topic] = []
    taken: set[str] = set()
    for topic in topics:
        if topic.variable and any(topic.meanings == earlier.meanings for earlier in kept):
            continue
        meanings = {
            f"{name} ({len(kept) + 1})" if name in taken else name: meaning
            for name, meaning in topic.meanings.items()
        }
        taken.update(meanings)
        kept.append(replace(topic, meanings=meanings))
    return kept
