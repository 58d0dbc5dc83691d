"""A focus, answered from a posterior's draws, and what its priors do to those answers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.bayes.answers import influence
from probreg.bayes.answers import questions as from_draws
from probreg.bayes.answers.agreement import disagreement
from probreg.design.coding.functions import Function, functions_of
from probreg.errors import ProbregError
from probreg.inference.topics.reading import Focus
from probreg.inference.topics.topic import Topic
from probreg.numerics.arrays import Array
from probreg.results.sensitivity import Inquiry
from probreg.results.state.posterior import PosteriorState

MOST_ANSWERS = 1_000


class _Split(NamedTuple):
    """What a focus asks of the coefficients, and of the errors' parameters, which a fit cannot."""

    topics: list[Topic]
    of_errors: dict[str, Function]


def drawn_table(topic: Topic, posterior: PosteriorState) -> pd.DataFrame:
    """Summarise a topic's answers, with the probability that each is `above` zero."""
    record = posterior.record
    if functions := _functions(topic):
        table = posterior.drawn(functions.values()).table(functions, 0.05)
    else:
        table = from_draws.answer(topic.posed.question, record, posterior.fit.covariance, 0.05)
    table["above"] = (_all_draws(topic, posterior) > 0).mean(axis=0)
    return topic.selected(table, topic.posed)


def moving_priors(topics: Sequence[Topic], posterior: PosteriorState) -> dict[str, str]:
    """Name the coefficient whose prior moves each answer most, if any does."""
    informative = disagreement(posterior.record, posterior.fit.covariance).informative
    moved: dict[str, str] = {}
    for topic in topics:
        directions = topic.posed.question.contrasts.dense()[:, topic.places]
        names = influence.movers(posterior.record, informative, directions)
        moved |= {answer: name for answer, name in zip(topic.meanings, names, strict=True) if name}
    return moved


def prior_sensitivity(posterior: PosteriorState, focus: Focus) -> pd.DataFrame:
    posterior.require_likelihood("sensitivity()")
    return sensitivity_of(posterior, *_split(posterior, focus))


def sensitivity_of(
    posterior: PosteriorState, topics: Sequence[Topic], of_errors: Mapping[str, Function]
) -> pd.DataFrame:
    record = posterior.record
    if (count := sum(len(topic.meanings) for topic in topics)) > MOST_ANSWERS:
        raise ProbregError(
            f"This focus has {count:,} answers, and the limit is {MOST_ANSWERS:,}. Pass some rows "
            "of effects() as the focus."
        )
    draws = dict(_named_draws(topics, posterior))
    drawn = posterior.drawn(of_errors.values())
    draws |= {name: drawn.values(function).ravel() for name, function in of_errors.items()}
    movers = moving_priors(topics, posterior)
    pressed = [answer for answer, name in movers.items() if record.settings.coef[name].bounds]
    return influence.power_scaling(record, lambda: posterior.fit.rows, draws, pressed)


def _functions(topic: Topic) -> dict[str, Function]:
    return {meaning.name: meaning.function for meaning in topic.posed.meanings if meaning.function}


def _all_draws(topic: Topic, posterior: PosteriorState) -> Array:
    """Give pooled draws × the rows of the topic's question, wanted or not."""
    record = posterior.record
    if functions := _functions(topic).values():
        drawn = posterior.drawn(functions)
        return np.column_stack([drawn.values(function).ravel() for function in functions])
    return np.concatenate(from_draws.draws_of(topic.posed.question.as_modelled(), record))


def _named_draws(topics: Sequence[Topic], posterior: PosteriorState) -> Iterator[tuple[str, Array]]:
    for topic in topics:
        draws = _all_draws(topic, posterior)
        contrasts = topic.posed.question.contrasts
        draws[:, [*contrasts.reasons, *contrasts.unidentified]] = np.nan
        yield from zip(topic.meanings, draws.T[topic.places], strict=True)


def _split(posterior: PosteriorState, focus: Focus) -> _Split:
    if focus is None:
        return _Split(Inquiry.of(posterior.fit, None).topics, {})
    items = list(focus.values()) if isinstance(focus, Mapping) else focus
    items = list(items) if isinstance(items, list | tuple) else [items]
    titles = list(focus) if isinstance(focus, Mapping) else items
    functions = [_of_errors(posterior, item) for item in items]
    of_errors = {str(title): f for title, f in zip(titles, functions, strict=True) if f}
    others = [place for place, function in enumerate(functions) if not function]
    if of_errors and not others:
        return _Split([], of_errors)
    rest: Focus = [items[place] for place in others]
    if isinstance(focus, Mapping):
        rest = {titles[place]: items[place] for place in others}
    return _Split(Inquiry.of(posterior.fit, rest).topics, of_errors)


def _of_errors(posterior: PosteriorState, item: object) -> Function | None:
    """Read an expression that names σ, or an sd or a correlation."""
    record = posterior.record
    if isinstance(item, str):
        with suppress(ProbregError):  # it is a variable or a term, or the fit says what is wrong
            [function] = functions_of(item, record.known_names).values()
            if not set(function.names) <= {*record.estimate.names, *function.means}:
                return function
    return None
