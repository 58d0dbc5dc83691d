"""One focus, asked of several models, for `probreg.compare`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from probreg.errors import ProbregError, quietly
from probreg.inference.questions.question import answer
from probreg.inference.topics.reading import Focus, items_of, topics_of
from probreg.inference.topics.topic import Topic
from probreg.report.tables.estimate_lines import Line, answer_words
from probreg.report.tables.model_columns import TableEntry
from probreg.report.words.naming import Labels, Naming
from probreg.results.drawn_answers import drawn_table
from probreg.results.state.fit import FitState
from probreg.results.state.posterior import PosteriorState

State = FitState | PosteriorState


@quietly()  # the entries' reasons say what there is to say
def answer_lines(states: Mapping[str, State], focus: Focus, labels: Labels) -> dict[str, Line]:
    """Give a line for each answer, by its name. A model that lacks a variable has no entry."""
    lines: dict[str, Line] = {}
    for number, item in enumerate(items_of(focus), 1):
        of_item: dict[str, Line] = {}
        for model, topic in _topics(states, item):
            naming = Naming(_fit(states[model]).estimate.recipe, labels)
            for name, entry in _entries(topic, states[model]):
                heading = name if topic.title else answer_words(topic.meanings[name], naming)
                of_item.setdefault(name, Line(heading, {})).entries[model] = entry
        for name, line in of_item.items():
            suffix = f" ({number})" if name in lines else ""
            lines[name + suffix] = replace(line, heading=line.heading + suffix)
    return lines


def _topics(states: Mapping[str, State], item: Focus) -> list[tuple[str, Topic]]:
    """Ask each model. It is an error only if none has an answer."""
    asked, refusals = [], []
    for model, state in states.items():
        respondent = _fit(state).respondent
        try:
            asked += [(model, topic) for topic in topics_of(respondent, item)]
        except ProbregError as error:
            refusals.append(error)
    if not asked:
        raise refusals[-1]
    return asked


def _entries(topic: Topic, state: State) -> Iterator[tuple[str, TableEntry]]:
    question = topic.posed.question
    if isinstance(state, FitState):
        table = answer(question, state.covariance, 0.05)
        table["is_doubtful"] = state.covariance.is_blind_to(question.contrasts)
        table = topic.selected(table, topic.posed)
    else:
        table = drawn_table(topic, state).assign(p_value=float("nan"), is_doubtful=False)
    for name, row in table.fillna({"reason": ""}).iterrows():
        figures = row["estimate"], row["std_error"], row["p_value"]
        yield str(name), TableEntry(*figures, row["reason"], row["is_doubtful"])


def _fit(state: State) -> FitState:
    return state if isinstance(state, FitState) else state.fit
