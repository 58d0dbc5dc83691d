"""Rows as they would be with some variables set to chosen values."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.data.columns import LABELLED, Column, Level, to_column
from probreg.data.labels import original_values, plain_level
from probreg.data.source import Chunk
from probreg.design.coding.design import Values
from probreg.design.coding.factors import Factor
from probreg.design.coding.matching import Spellings
from probreg.design.recipe import Batch, Recipe
from probreg.design.variables import Variable
from probreg.errors import ProbregError, is_number, listing, nearest
from probreg.formula.expressions import Undefined
from probreg.spelling import in_python, option


class Choices(NamedTuple):
    """The values that a variable is set to: as they are shown, and as a column."""

    name: str
    labels: Sequence[object]
    column: Column

    @property
    def original_values(self) -> Sequence[object]:
        """The labels as the user's data has them."""
        dtype = self.column.dtype
        return original_values(self.labels, dtype).tolist() if dtype else self.labels

    def pick(self, position: int) -> "Setting":
        return {self.name: self.column.take(np.array([position]))}


Setting = Mapping[str, Column]  # one value for each of some variables


def find_variable(recipe: Recipe, variables: Mapping[str, Variable], name: object) -> Variable:
    """Find a variable that the mean's terms are made from."""
    if isinstance(name, str) and name in recipe.design.uses:
        return variables[name]
    if any(name in grouping.levels.columns for grouping in recipe.groupings):
        raise ProbregError(
            f"{name!r} is a grouping, and not a term. See group_effects{in_python()}."
        )
    raise ProbregError(
        f"{name!r} is not a variable of this model's terms. {nearest(name, recipe.design.uses)}"
    )


def choices_of(recipe: Recipe, variable: Variable, values: Sequence[object]) -> Choices:
    """Check the user's values for a variable."""
    name = variable.name
    if codebook := recipe.codebooks.get(name):
        values = [codebook.level(plain_level(value)) for value in values]
        if recipe.kinds[name] not in LABELLED:
            values = [codebook.code_of.get(value, value) for value in values]
    if variable.factor:
        values = [_level(name, variable.factor, value) for value in values]
    if not values or len(set(map(repr, values))) < len(values):
        raise ProbregError(
            f"{option('at')} needs distinct values for {name!r}, not {listing(values) or 'none'}."
        )
    if variable.factor:
        column = to_column(list(values), name)._replace(dtype=recipe.dtypes.get(name, ""))
        return Choices(name, values, column)
    if recipe.kinds[name] == "date":
        return _dates(name, values)
    if not all(is_number(value) and np.isfinite(value) for value in values):  # type: ignore[call-overload]
        raise ProbregError(
            f"{name!r} is a number, so {option('at')} needs numbers, not {listing(values)}."
        )
    return Choices(name, list(values), Column("float", np.array(values, dtype=float)))


def _level(name: str, factor: Factor, value: object) -> Level:
    """Find the level that a value of the user's column has."""
    label = plain_level(value)
    if label in factor.codes:
        return (factor.levels or ())[factor.codes[label]]
    spellings = Spellings(name, factor.codes)
    if isinstance(value, str | int | float):
        spellings.check_type(value)
    if not isinstance(value, str) and len(like := spellings.like(value)) == 1:
        return like[0]
    raise ProbregError(f"{name!r} has no level {label!r}. {nearest(label, map(str, factor.codes))}")


def _dates(name: str, values: Sequence[object]) -> Choices:
    values = [value.to_timestamp() if isinstance(value, pd.Period) else value for value in values]
    if all(isinstance(value, str | date | np.datetime64) for value in values):
        stamps = pd.Series(
            pd.to_datetime(list(values), format="ISO8601", errors="coerce", utc=True)
        )
        if stamps.notna().all():
            days = to_column(stamps, name).values
            return Choices(name, stamps.dt.tz_localize(None).tolist(), Column("date", days))
    raise ProbregError(f"{name!r} holds dates, so {option('at')} needs dates such as '2024-01-31'.")


def set_to(batch: Batch, setting: Setting) -> Batch:
    """Give the same rows with those values."""
    if not setting:
        return batch
    return Batch(batch.recipe, _with(batch.chunk, setting, batch.size), batch.sparse)


def values_with(batch: Batch, setting: Setting) -> Values:
    """Evaluate the factors under a setting. One that the setting fixes gets a single row."""
    design = batch.recipe.design
    values = dict(batch.values)
    affected = (factor for name in setting for factor in design.uses.get(name, ()))
    factors = {factor.expression.name: factor for factor in affected}
    for name, factor in factors.items():
        expression = factor.expression
        size = 1 if setting.keys() >= set(expression.columns) else batch.size
        chunk = _with(batch.chunk if size > 1 else batch.chunk.take(slice(1)), setting, size)
        try:
            values[name] = factor.encode(expression.evaluate(chunk, batch.recipe.scope))
        except Undefined as undefined:
            raise undefined_at(undefined) from None
    return values


def undefined_at(undefined: Undefined) -> ProbregError:
    span = undefined.node.span
    return span.error(f"{span.text} is undefined at the values that were set. Choose others.")


def _with(chunk: Chunk, setting: Setting, size: int) -> Chunk:
    columns = {name: column.take(np.zeros(size, int)) for name, column in setting.items()}
    return chunk.with_columns(columns)
