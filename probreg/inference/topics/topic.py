"""A topic, and what each of its answers means."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from probreg.design.coding.functions import Function, means_in
from probreg.design.coding.hypotheses import Held
from probreg.design.rows import Rows
from probreg.design.variables import Variable
from probreg.errors import ProbregError
from probreg.estimators.estimate import Estimate
from probreg.inference.questions.named_means import NamedMeans
from probreg.inference.questions.own_scale import OwnScale
from probreg.inference.questions.question import Question


class CannotAsk(ProbregError):
    """The question has no meaning under this model. The message follows "as"."""


class Respondent(NamedTuple):
    """A fit that is asked a question. It has a `scale` if the question is in other units."""

    estimate: Estimate
    rows: Rows
    variables: dict[str, Variable]
    scale: OwnScale | None = None

    def means(self, held: Mapping[str, Held], balanced: bool = False) -> NamedMeans:
        return NamedMeans.of(self.estimate, self.rows, self.variables, held, balanced)

    def means_in(self, functions: Collection[Function]) -> NamedMeans | None:
        held = means_in(functions)
        return self.means(held, any(f.is_balanced for f in functions)) if held else None


class Change(NamedTuple):
    """A change in one variable: between two values, or else by one unit of it or of its log."""

    variable: str  # or a step, such as I(x > 5)
    between: tuple[object, object] | None = None
    per_log: bool = False


@dataclass(frozen=True)
class Meaning:
    """What one answer is. A difference with several changes is a difference of differences."""

    name: str
    kind: Literal["difference", "mean", "quantity"]
    changes: Sequence[Change] = ()
    where: Mapping[str, object] = field(default_factory=dict)  # the values that are held
    function: Function | None = None  # of the coefficients, if it was asked so


class Posed(NamedTuple):
    """A question, and what each of its rows means."""

    question: Question
    meanings: list[Meaning]


Ask = Callable[[Respondent], Posed]


@dataclass(frozen=True, eq=False)
class Topic:
    """One item of a focus."""

    ask: Ask
    meanings: dict[str, Meaning]  # of the rows that are wanted, by the names that tables show
    posed: Posed  # to the analyst's own fit
    title: str | None = None  # the analyst's words for it
    variable: str | None = None  # if it is all that one variable does
    is_singled_out: bool = True  # unlike all the effects, which stand in for a focus

    @classmethod
    def of(cls, ask: Ask, own: Respondent) -> "Topic":
        posed = ask(own)
        return cls(ask, {meaning.name: meaning for meaning in posed.meanings}, posed)

    def titled(self, title: str) -> "Topic":
        is_single = len(self.meanings) == 1
        meanings = {
            title if is_single else f"{title}: {name}": meaning
            for name, meaning in self.meanings.items()
        }
        return replace(self, meanings=meanings, title=title)

    @property
    def places(self) -> list[int]:
        """Where the rows that are wanted stand in the question as it was first posed."""
        places = {meaning.name: place for place, meaning in enumerate(self.posed.meanings)}
        return [places[meaning.name] for meaning in self.meanings.values()]

    def selected(self, table: pd.DataFrame, posed: Posed) -> pd.DataFrame:
        """Pick and name the rows that are wanted, with a `reason` for any that has no interval."""
        reasons = table.attrs["reasons"]
        table = table.assign(reason=[reasons.get(label) for label in table.index])
        table.index = pd.Index([meaning.name for meaning in posed.meanings])
        wanted = [meaning.name for meaning in self.meanings.values()]
        is_lost = ~np.isin(wanted, table.index)
        table = table.reindex(wanted).set_axis(list(self.meanings))
        table.loc[is_lost, "reason"] = "the level that it needs has no rows left"
        return table
