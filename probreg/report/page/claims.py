"""One answer in words: what is compared with what, and by how much it differs."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np
import pandas as pd

from probreg.design.variables import Variable
from probreg.inference.questions.relations import DATE_STEPS, RATIO, step_of
from probreg.inference.topics.topic import Change, Meaning
from probreg.report.formats.numbers import significant
from probreg.report.page.measure import Estimated, Measure, estimated_rows
from probreg.report.plots.panels import INTERVAL_COLUMNS
from probreg.report.words.wording import Wording, joined, separated


@dataclass(frozen=True)
class Claim:
    """An answer, with what is needed to state it in the reader's units."""

    name: str
    meaning: Meaning
    measure: Measure
    variables: dict[str, Variable]
    centre: str  # what the model's line is: the mean, or a typical row

    @property
    def wording(self) -> Wording:
        return self.measure.wording

    @property
    def is_difference(self) -> bool:
        return self.meaning.kind == "difference"

    def converted(self, table: pd.DataFrame) -> pd.DataFrame:
        """Convert estimates and limits from the model's units to the reader's."""
        table = table[INTERVAL_COLUMNS].astype(float)
        if self.is_difference:
            return self.measure.converted(table * prod(map(self._step, self.meaning.changes)))
        if self.meaning.kind == "mean" and (scale := self.measure.scale):
            return table.transform(scale.inverse)
        return table

    def value(self, answers: pd.DataFrame) -> Estimated:
        return estimated_rows(self.converted(answers.loc[[self.name]]))[0]

    @property
    def subject(self) -> str:
        """Name what is higher or lower, or what has the value."""
        wording = self.wording
        meaning = self.meaning
        if meaning.kind == "mean":
            centre = "median" if self.measure.scale else self.centre
            return f"the {centre} of {wording.plain_response}"
        if meaning.kind == "quantity":
            coefficient = meaning.function and meaning.function.expression.bare
            is_unnamed = coefficient == self.name
            return (
                f"the coefficient of {wording.mention(self.name)}"
                if is_unnamed
                else f"the value of “{self.name}”"
            )
        subject = self.measure.subject
        for change in meaning.changes[:-1]:
            subject = self._gap(subject, change)
        return subject

    @property
    def place(self) -> str:
        """Say where, as in "where x is 1 higher"."""
        held = [
            f"{self.wording.name(name)} is {self.wording.value(value, name)}"
            for name, value in self.meaning.where.items()
        ]
        if not self.is_difference:
            return f"where {joined(held)}" if held else ""
        place = self._where(self.meaning.changes[-1])
        return f"{place}, given that {joined(held)}" if held else place

    @property
    def title(self) -> str:
        """Name it in a few words, for a plot or a table."""
        if self.name != self.meaning.name or self.meaning.kind == "quantity":
            return self.name
        held = [
            f"{self.wording.name(name)} {self.wording.value(value, name)}"
            for name, value in self.meaning.where.items()
        ]
        changes = " × ".join(map(self._briefly, self.meaning.changes))
        return ", ".join(filter(None, [changes, *held])) or self.subject

    @property
    def axis(self) -> str:
        if self.meaning.kind == "mean":
            scale = self.measure.scale
            return self.wording.with_units(scale.name if scale else self.wording.recipe.response)
        return self.measure.axis if self.is_difference else "estimate"

    def amount(self, value: Estimated) -> str:
        """Write the estimate, as in "2.5 kg lower"."""
        if self.is_difference:
            return self.measure.change(value)
        number = self._number(value.estimate, value)
        if self.meaning.kind == "quantity":
            return number
        scale = self.measure.scale
        return self.wording.amount(number, scale.name if scale else self.wording.recipe.response)

    def interval(self, value: Estimated, kind: str = "interval") -> str:
        if not value.has_interval:
            return "no interval"
        if self.is_difference:
            return f"95% {kind} {self.measure.limits(value)}"
        return (
            f"95% {kind} {self._number(value.lower, value)} to {self._number(value.upper, value)}"
        )

    def clause(self, value: Estimated, kind: str = "interval") -> str:
        """Write "y is 2 higher where x is 1 higher (95% interval 1 to 3)"."""
        return f"{self.stated(self.amount(value))} ({self.interval(value, kind)})"

    def stated(self, amount: str) -> str:
        words = [self.subject, "is", amount, self.place]
        if not self.is_difference:
            words = [self.subject, self.place, "is", amount]
        return " ".join(filter(None, words))

    def sentences(self, answers: pd.DataFrame, kind: str = "interval") -> Iterator[str]:
        value = self.value(answers)
        reason = answers["reason"][self.name]
        if np.isnan(value.estimate):
            yield f"The data cannot give {self.title}, as {reason}."
        elif self.is_difference and value.has_interval and not value.excludes_zero:
            yield f"It is not clear whether {self.subject} is higher or lower {self.place}."
            yield f"The estimate is {self.amount(value)} ({self.interval(value, kind)})."
        else:
            lead = "On average, " if self.centre == "mean" else "Typically, "
            clause = lead * self.is_difference + self.clause(value, kind)
            yield f"{clause[0].upper()}{clause[1:]}."
            if isinstance(reason, str):
                yield f"The data cannot tell how much of that is chance, as {reason}."

    def _step(self, change: Change) -> float:
        if change.between:
            return 1.0
        if change.per_log:
            return float(np.log(RATIO))
        return step_of(self.wording.recipe, self.variables[change.variable])

    def _size(self, change: Change) -> str:
        """Write a number's step, with its direction."""
        name = change.variable
        if change.per_log:
            return f"{RATIO - 1:.0%} higher"
        step = self._step(change)
        if self.wording.recipe.kinds[name] == "date":
            return f"{next(words for words, days in DATE_STEPS.items() if days == step)} later"
        number = self.wording.value(float(step), name, with_units=False)
        return f"{self.wording.amount(number, name, is_difference=True)} higher"

    def _ends(self, change: Change) -> list[str]:
        return [self.wording.value(value, change.variable) for value in change.between or ()]

    def _where(self, change: Change) -> str:
        name = self.wording.name(change.variable)
        if not change.between:
            return f"where {name} is {self._size(change)}"
        start, end = self._ends(change)
        return f"where {name} is {end} than where it is {start}"

    def _gap(self, subject: str, change: Change) -> str:
        name = self.wording.name(change.variable)
        if not change.between:
            return f"the change in {subject} that goes with {name} being {self._size(change)}"
        start, end = self._ends(change)
        return f"the gap in {subject} ({name} {end} minus {name} {start})"

    def _briefly(self, change: Change) -> str:
        name = self.wording.name(change.variable)
        if not change.between:
            return f"{name} {self._size(change)}"
        start, end = self._ends(change)
        return f"{name} {end} vs {start}"

    @staticmethod
    def _number(number: float, value: Estimated) -> str:
        return separated(significant(number, value.digits(number)))
