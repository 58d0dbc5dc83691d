"""The source variables of a model, as they are in the rows used."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probreg.data.columns import LABELLED
from probreg.data.source import Chunk
from probreg.design.coding.factors import Factor
from probreg.design.preparing.learning import count_levels
from probreg.design.recipe import Recipe
from probreg.design.rows import Rows
from probreg.formula.expressions import Expression
from probreg.numerics.arrays import Array
from probreg.numerics.sums import Moments

FEW_GROUPS = 100
Ranges = dict[str, tuple[float, float]]  # the least and greatest value of each number


@dataclass(frozen=True, eq=False)
class Variable:
    """A column with its moments, or with its levels and how many rows have each."""

    name: str
    moments: Moments | None = None
    factor: Factor | None = None
    counts: Array | None = None

    def values(self, chunk: Chunk) -> Array:
        """Give numbers, or codes of the levels."""
        column = chunk.columns[self.name]
        return self.factor.encode(column) if self.factor else column.numbers()

    @property
    def levels(self) -> tuple[object, ...]:
        return (self.factor and self.factor.levels) or ()

    @property
    def is_constant(self) -> bool:
        return bool(self.moments.low == self.moments.high) if self.moments else len(self.levels) < 2

    @property
    def is_binary(self) -> bool:
        """Whether it is a number that is 0 or 1, which has the greatest variance for its range."""
        moments = self.moments
        if moments is None or (moments.low, moments.high) != (0, 1):
            return False
        bernoulli_variance = moments.mean * (1 - moments.mean)
        return bool(np.isclose(moments.sd**2, bernoulli_variance, rtol=1e-9, atol=0))


def is_categorical(recipe: Recipe, name: str) -> bool:
    """Tell whether a column holds labels, or is numbers that the formula uses only in C()."""
    if recipe.kinds[name] in (*LABELLED, "bool"):
        return True
    factors = recipe.design.uses.get(name, [])
    return bool(factors) and all(factor.levels and factor.expression.bare for factor in factors)


def describe(rows: Rows, names: Sequence[str] | None = None) -> dict[str, Variable]:
    """Summarise the model's variables, or other columns in use, in a pass for each kind."""
    recipe = rows.recipe
    mask = rows.masked.mask
    names = recipe.variables if names is None else names
    labelled = [name for name in names if is_categorical(recipe, name)]
    numeric = [name for name in names if name not in labelled]

    def measure(chunk: Chunk) -> tuple[Moments, ...]:
        return tuple(
            Moments.of(chunk.columns[name].numbers(), mask.counts(chunk)) for name in numeric
        )

    moments = rows.masked.remembered(
        ("moments", *numeric), lambda: rows.masked.total(measure, 2**17) if numeric else ()
    )
    variables = {name: Variable(name, m) for name, m in zip(numeric, moments, strict=True)}
    variables |= grouped(rows, labelled)
    return {name: variables[name] for name in names}


def with_groupings(rows: Rows, variables: dict[str, Variable]) -> dict[str, Variable]:
    """Add the columns that make a few groups, each of which may have a variance of its own."""
    most = min(FEW_GROUPS, rows.recipe.observations(rows.row_counts) // 2)
    names = [
        levels.columns[0]
        for levels in (grouping.levels for grouping in rows.recipe.groupings)
        if len(levels.columns) == 1 and len(levels) <= most
    ]
    return variables | grouped(rows, names) if names else variables


def grouped(rows: Rows, names: list[str]) -> dict[str, Variable]:
    """Describe columns by their distinct values, in the design's order where it has one."""
    described = {}
    columns = list(map(Expression.of_column, names))
    for name, seen in count_levels(rows.masked, columns).items():
        factors = rows.recipe.design.uses.get(name, ())
        orders = (factor.levels for factor in factors if factor.expression.bare and factor.levels)
        levels = tuple(level for level in next(orders, seen.ordered()) if level in seen.counts)
        counts = np.array([seen.counts[level] for level in levels], float)
        described[name] = Variable(name, None, Factor(Expression.of_column(name), levels), counts)
    return described


def ranges(variables: dict[str, Variable]) -> Ranges:
    return {
        name: (float(variable.moments.low), float(variable.moments.high))
        for name, variable in variables.items()
        if variable.moments
    }
