"""The names, units and numbers of a report, as its reader would say them."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from probreg.design.coding.design import Label
from probreg.design.recipe import Recipe
from probreg.errors import warn
from probreg.formula.expressions import Call, Name
from probreg.formula.scales import scale_of
from probreg.inference.tables import Tabulated
from probreg.report.formats.numbers import significant
from probreg.report.words.naming import Labels, Naming

MOST_JOINED = 6
# Units stand in brackets at a label's end.
# Those of "Score (0-100)" or "Sex (1 = male)" are not units.
_UNITS = re.compile(r"(.*\S)\s+[(\[](?:in )?([^\d()\[\]=][^()\[\]=]*)[)\]]", re.DOTALL)
_PLURAL = re.compile(r"^([a-z]{2,}ch)es\b|^([a-z]{2,}[^su\W])s\b")


@dataclass(frozen=True, eq=False)
class Wording:
    """A report's words for a model's names: those of `Naming`, with or without their units."""

    recipe: Recipe
    labels: Labels

    def with_units(self, name: str) -> str:
        return self._words(self._naming, name)

    def name(self, name: str) -> str:
        return self._words(self._unitless, name)

    def names(self, names: Iterable[str]) -> str:
        """List variables as "a, b and c"."""
        return joined([self.name(name) for name in names])

    def units(self, name: str) -> str:
        lags = self.recipe.lagging.lags if self.recipe.lagging else ()
        for lag in lags:
            if lag.name == name and isinstance(lag.operand, Name) and name not in self.labels:
                return self.units(lag.operand.column)
        match = _UNITS.fullmatch(self.labels.get(name, ""))
        return match[2] if match else ""

    def amount(self, number: str, name: str, is_difference: bool = False) -> str:
        """Add a variable's units to a number."""
        units = self.units(name)
        if is_difference and units in ("%", "percent", "per cent"):
            units = "percentage point" if number == "1" else "percentage points"
        if units in ("$", "£", "€", "¥"):
            return f"-{units}{number[1:]}" if number.startswith("-") else units + number
        if number == "1":
            units = _PLURAL.sub(lambda match: match[1] or match[2], units)
        return number + units if units in ("", "%") else f"{number} {units}"

    def value(self, value: object, name: str, with_units: bool = True, digits: int = 4) -> str:
        """Write a level, a date or a number that a variable takes."""
        if isinstance(value, bool | np.bool_):
            return "yes" if value else "no"
        if isinstance(value, float) and self.recipe.kinds.get(name) == "date":
            value = pd.to_datetime(value, unit="D").round("s")
        if isinstance(value, pd.Timestamp):
            return str(value.date() if value == value.normalize() else value)
        if not isinstance(value, float):
            return str(value)
        is_round = float(f"{value:.{digits + 1}g}") == value or value.is_integer()
        number = separated(f"{value:z.12g}" if is_round else significant(value, digits))
        return self.amount(number, name) if with_units else number

    @property
    def response(self) -> str:
        return self._unitless.response

    @property
    def plain_response(self) -> str:
        """The response, out of any log or root."""
        scale = scale_of(self.recipe.responses[0])
        return self.name(scale.name) if scale else self.response

    @property
    def terms(self) -> list[str]:
        columns = self._unitless.coefficients(self.recipe.design)
        terms = (column.term_words for column in columns if column.label.term != "Intercept")
        return list(dict.fromkeys(terms))

    def term(self, name: str) -> str:
        return self._terms.get(name) or self.with_units(name)

    def coefficient(self, name: str) -> str:
        label = self._coefficients.get(name)
        return self._naming.label(label) if label else self.with_units(name)

    def mention(self, name: str) -> str:
        """Name a variable, a factor or a coefficient within a sentence."""
        label = self._coefficients.get(name)
        return self._unitless.label(label) if label else self.name(name)

    def table(self, table: Tabulated) -> Tabulated:
        """Name a table's rows in words. Rows that would then look alike keep their own names."""
        words = [
            self.coefficient(label.name) if label.baseline is None else self._naming.label(label)
            for label in table.labels
        ]
        counts = Counter(words)
        labels = [
            label._replace(
                name=text if counts[text] == 1 else label.name, term=self.term(label.term)
            )
            for text, label in zip(words, table.labels, strict=True)
        ]
        index = pd.Index([label.name for label in labels], name=table.frame.index.name)
        return Tabulated(table.frame.set_axis(index), labels)

    def _words(self, naming: Naming, name: str) -> str:
        response = self.recipe.responses[0]
        if name == response.name:
            return naming.response
        if name in self.recipe.kinds:
            return naming.variable(name)
        scale = scale_of(response)
        is_whole_argument = scale and name == scale.name and not scale.offset and scale.unit == 1
        if is_whole_argument and isinstance(response.root, Call):
            return naming.expression(replace(response, name=name, root=response.root.args[0]))
        factor = self.recipe.design.factors.get(name)
        return naming.expression(factor.expression) if factor else naming.variable(name)

    @cached_property
    def _naming(self) -> Naming:
        return Naming(self.recipe, self.labels)

    @cached_property
    def _unitless(self) -> Naming:
        matches = {name: _UNITS.fullmatch(text) for name, text in self.labels.items()}
        unitless = {name: match[1] for name, match in matches.items() if match}
        return Naming(self.recipe, {**self.labels, **unitless})

    @cached_property
    def _coefficients(self) -> dict[str, Label]:
        return {label.name: label for label in self.recipe.design.labels}

    @cached_property
    def _terms(self) -> dict[str, str]:
        columns = self._naming.coefficients(self.recipe.design)
        return {column.label.term: column.term_words for column in columns}


def warn_of_misspelt(labels: Labels, recipe: Recipe) -> None:
    """Labels may cover more columns than one model has, so only a near miss is suspect."""
    unlabelled = [name for name in recipe.kinds if name not in labels]
    for name in labels:
        close = difflib.get_close_matches(name, unlabelled, 1, 0.8)
        if close and name not in recipe.kinds and name not in recipe.design.factors:
            warn(f"The label for {name!r} names nothing in this model. Did you mean {close[0]!r}?")


def separated(number: str) -> str:
    """Put commas in a long number. One of four digits may be a year."""
    return re.sub(r"(?<![\d.])\d{5,}", lambda digits: f"{int(digits[0]):,}", number)


def joined(names: Sequence[str], conjunction: str = "and") -> str:
    if len(names) > MOST_JOINED:
        names = [*names[: MOST_JOINED - 1], f"{len(names) - MOST_JOINED + 1:,} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
