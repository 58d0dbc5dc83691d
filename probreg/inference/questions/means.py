"""Adjusted means: the average prediction with one variable set to each of some values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations, product
from math import prod

import numpy as np
import pandas as pd

from probreg.data.source import Chunk
from probreg.design.coding.design import Design, piece_values
from probreg.design.coding.factors import Piece
from probreg.design.recipe import Batch, Recipe
from probreg.design.rows import Rows
from probreg.design.setting import (
    Choices,
    Setting,
    choices_of,
    find_variable,
    undefined_at,
    values_with,
)
from probreg.design.variables import Variable
from probreg.errors import ProbregError, counted
from probreg.estimators.estimate import Estimate
from probreg.formula.expressions import Undefined
from probreg.inference.contrasts import Contrasts
from probreg.inference.questions.averaging import (
    Averages,
    Averaging,
    average,
    column_means,
    column_sums,
    pieces_using,
)
from probreg.inference.questions.level_averages import LevelAverages
from probreg.inference.questions.main_effects import ABSORBED_MAIN_EFFECT, absorbed_variables
from probreg.inference.questions.nested_factors import Nest, nests_of
from probreg.inference.questions.question import NEEDS_UNKNOWN, Question, index_of
from probreg.numerics.arrays import Array
from probreg.numerics.block import Block
from probreg.spelling import as_given, option, per_reader

MOST_CONTRASTS = 5_000  # in one family
MOST_CELLS = 50_000_000  # answers × columns


@dataclass(frozen=True, eq=False)
class Means:
    """The averaged rows of the design, for each of a variable's values in each cell."""

    estimate: Estimate
    variable: Variable
    choices: Choices
    averages: Averages
    levels: LevelAverages | None  # random effects average zero
    is_absorbed: bool = False  # whether groups or factors stand in for the variable's main effect
    nested: Sequence[str] = ()  # the factors whose levels were set together

    @classmethod
    def of(
        cls,
        estimate: Estimate,
        rows: Rows,
        variables: dict[str, Variable],
        name: str,
        averaging: Averaging,
    ) -> "Means":
        recipe = estimate.recipe
        variable = find_variable(recipe, variables, name)
        values = averaging.values.get(name, (0, 1) if variable.is_binary else variable.levels)
        if not values and name not in averaging.values:
            example = per_reader(f"at={{{name!r}: [1, 2]}}", f"--at {name}=1,2")
            raise ProbregError(
                f"{name!r} is a number, so say at which values, as in {example}. For its slope, "
                f"use {per_reader('effects()', 'probreg effects')}."
            )
        if name == averaging.by:
            raise ProbregError(
                f"{option('by')} names a second variable, and not {name!r} again. Drop it."
            )
        others = {key: value for key, value in (averaging.at or {}).items() if key != name}
        _check_not_absorbed(estimate, [name, *others, *([averaging.by] * averaging.balanced)])
        choices = choices_of(recipe, variable, values)
        averaging = replace(averaging, at=others)
        nests = [
            nest
            for nest in nests_of(estimate, rows, variables, averaging.weighted)
            if averaging.balanced or {name, *others}.intersection(nest.names)
        ]
        if not nests:
            return cls.at(estimate, rows, variables, choices, averaging)
        _check_size(prod(len(nest.cells) for nest in nests), recipe.design.width)
        nest = reduce(Nest.crossed, nests)
        averages = _over_nest(rows, variables, choices, averaging, nest)
        levels = LevelAverages(estimate, rows, averages.shares) if averages.shares else None
        is_absorbed = name in absorbed_variables(rows, variables).difference(nest.names)
        return cls(estimate, variable, choices, averages, levels, is_absorbed, nest.names)

    @classmethod
    def at(
        cls,
        estimate: Estimate,
        rows: Rows,
        variables: dict[str, Variable],
        choices: Choices,
        averaging: Averaging,
    ) -> "Means":
        design = estimate.recipe.design
        moving = pieces_using(design, choices.name)
        if averaging.is_plain and not estimate.recipe.absorbed and _stands_alone(design, moving):
            _check_size(len(choices.labels), design.width)
            averages = _substituted(column_means(rows, variables), rows.recipe, moving, choices)
        else:
            settings = list(map(choices.pick, range(len(choices.labels))))
            averages = _under_settings(rows, variables, settings, averaging)
        levels = LevelAverages(estimate, rows, averages.shares) if averages.shares else None
        is_absorbed = choices.name in absorbed_variables(rows, variables)
        return cls(estimate, variables[choices.name], choices, averages, levels, is_absorbed)

    @property
    def values(self) -> Array:
        """Those of all the means, estimable or not. The cells vary fastest."""
        estimate = self.estimate
        values = self._shifted @ estimate.coef + estimate.response_shift
        return (values + self.levels.effects if self.levels else values).ravel()

    @property
    def within(self) -> Array:
        """Their shifted rows, less any absorbed levels' fit to each column."""
        x = self._shifted - self.levels.columns if self.levels else self._shifted
        return x.reshape(prod(x.shape[:-1]), -1)

    @property
    def _shifted(self) -> Array:
        return np.nan_to_num(self.averages.forms) - self.estimate.coordinates.shift

    def question(self) -> Question:
        estimate, levels = self.estimate, self.levels
        forms, cells, _ = self.averages
        is_unknown = np.isnan(forms).any(axis=-1).ravel()
        is_unknown |= bool(levels and not levels.are_estimable)
        forms = np.nan_to_num(forms)
        estimates, within = self.values, Block(self.within.T)
        reasons = self._reasons(within, is_unknown)
        estimates[list(reasons)] = np.nan
        contrasts = Contrasts(
            estimates,
            Block(within.times(estimate.coordinates.basis)),
            Block(forms.reshape(len(estimates), -1).T),
            reasons=reasons,
        )
        index = index_of(
            [self.choices.name], [(value,) for value in self.choices.original_values], cells
        )
        return Question(
            contrasts,
            index,
            len(cells.labels),
            levels=levels if levels and levels.are_estimable else None,
        )

    def differences(self, against: object, adjust: str | None) -> Question:
        """Compare each later value with each earlier one, or each with `against`."""
        estimate = self.estimate
        labels = self.choices.original_values
        forms, cells, _ = self.averages
        pairs = self.pairs(against)
        _check_size(len(pairs) * len(cells.labels), forms.shape[-1])
        earlier, later = np.array(pairs).T
        gaps = (forms[later] - forms[earlier]).reshape(-1, forms.shape[-1])
        reasons = self._reasons(Block(gaps.T), np.isnan(gaps).any(axis=1))
        contrasts = Contrasts.of_differences(estimate, np.nan_to_num(gaps), (), reasons)
        index = index_of(["level", "against"], [(labels[j], labels[i]) for i, j in pairs], cells)
        return Question(contrasts, index, len(cells.labels), adjust)

    def _reasons(self, x: Block, is_unknown: Array) -> dict[int, str]:
        if self.is_absorbed:
            return dict.fromkeys(range(len(is_unknown)), ABSORBED_MAIN_EFFECT)
        is_unknown = is_unknown | self.estimate.departs(x).any(axis=0)
        return dict.fromkeys(np.flatnonzero(is_unknown).tolist(), NEEDS_UNKNOWN)

    def pairs(self, against: object) -> list[tuple[int, int]]:
        """Give the positions of the values to compare, the one to subtract first."""
        labels = list(self.choices.labels)
        name = self.choices.name
        count = len(labels)
        if count < 2:
            raise ProbregError(
                f"A contrast needs two values of {name!r}. Give more in {option('at')}."
            )
        if (count - 1) * (count / 2 if against is None else 1) > MOST_CONTRASTS:
            raise ProbregError(
                f"The {counted(count, 'level')} of {name!r} make over {MOST_CONTRASTS:,} "
                f"contrasts. Choose some levels in {option('at')}, or one to compare with in "
                f"{option('against')}."
            )
        if against is None:
            return list(combinations(range(count), 2))
        [baseline] = choices_of(self.estimate.recipe, self.variable, [against]).labels
        if baseline not in labels:
            raise ProbregError(
                f"{as_given('against', against)} is not among the values of {name!r} in "
                f"{option('at')}. Add it."
            )
        first = labels.index(baseline)
        return [(first, other) for other in range(count) if other != first]


def _under_settings(
    rows: Rows, variables: dict[str, Variable], settings: list[Setting], averaging: Averaging
) -> Averages:
    """Average the design's columns under each of several settings of the same variables."""
    design = rows.recipe.design
    _check_size(len(settings) * prod(map(len, averaging.values.values())), design.width)
    changed = {piece for name in settings[0] for piece in pieces_using(design, name)}
    moving = [piece for piece in design.pieces if piece in changed]
    still = [piece for piece in design.pieces if piece not in changed]

    def sums(batch: Batch, weights: Array) -> Array:
        under_each = (values_with(batch, setting) for setting in settings)
        moved = [column_sums(design, moving, values, weights) for values in under_each]
        return column_sums(design, still, batch.values, weights) + np.array(moved)

    return average(rows, variables, averaging, sums, with_shares=bool(rows.recipe.absorbed))


def _over_nest(
    rows: Rows, variables: dict[str, Variable], choices: Choices, averaging: Averaging, nest: Nest
) -> Averages:
    """Set nested factors to each of their cells, and average those that agree with each answer.

    An answer that no cell agrees with is NaN.
    """
    recipe = rows.recipe
    factors = {
        name: choices_of(recipe, variables[name], variables[name].levels) for name in nest.names
    }
    in_cells = [
        {name: factors[name].pick(code)[name] for name, code in cell.items()}
        for cell in nest.cells.to_dict("records")
    ]
    is_nested = choices.name in factors
    values = [{}] if is_nested else map(choices.pick, range(len(choices.labels)))
    settings: list[Setting] = [{**value, **cell} for value in values for cell in in_cells]
    averages = _under_settings(rows, variables, settings, averaging)
    by_cell = averages.forms.reshape(-1, len(in_cells), *averages.forms.shape[1:])

    def codes(name: str, given: Sequence[object]) -> list[int]:
        if name not in factors:
            return list(range(len(given)))
        levels = list(variables[name].levels)
        return list(map(levels.index, choices_of(recipe, variables[name], given).labels))

    axes = {name: codes(name, given) for name, given in averaging.values.items()}
    if averaging.by:
        groups = len(averages.cells.labels) // prod(map(len, axes.values()))
        axes = {averaging.by: list(range(groups))} | axes
    forms = np.full((len(choices.labels), *averages.forms.shape[1:]), np.nan)
    for row, code in enumerate(codes(choices.name, choices.labels)):
        for column, at in enumerate(product(*axes.values())):
            fixed = {choices.name: code} | dict(zip(axes, at, strict=True))
            if (shares := nest.shares(fixed, averaging.balanced)).any():
                forms[row, column] = shares @ by_cell[0 if is_nested else row, :, column]
    return averages._replace(forms=forms)


def _check_not_absorbed(estimate: Estimate, names: list[str | None]) -> None:
    absorbed = (name for grouping in estimate.recipe.absorbed for name in grouping.levels.columns)
    for name in (name for name in absorbed if name in names):
        raise ProbregError(
            f"{name!r} is absorbed, so a mean cannot set it. Write it as a term, C({name}), or "
            f"average within its levels by {option('by')}."
        )


def _stands_alone(design: Design, pieces: list[Piece]) -> bool:
    """Tell whether some pieces are made from one variable."""
    factors = (design.factors[name] for piece in pieces for name in piece.term)
    return len({column for factor in factors for column in factor.expression.columns}) == 1


@np.errstate(all="ignore")
def _substituted(
    means: Averages, recipe: Recipe, pieces: list[Piece], choices: Choices
) -> Averages:
    """Put in the columns of a variable that stands alone, which need no rows."""
    size = len(choices.labels)
    chunk = Chunk({choices.name: choices.column}, size, pd.RangeIndex(size))
    forms = np.repeat(means.forms, size, axis=0)
    for piece in pieces:
        factors = {name: recipe.design.factors[name] for name in piece.term}
        try:
            values = {
                name: factor.encode(factor.expression.evaluate(chunk, recipe.scope))
                for name, factor in factors.items()
            }
        except Undefined as undefined:
            raise undefined_at(undefined) from None
        forms[:, 0, piece.columns] = np.atleast_2d(piece_values(piece, values)).T
    return means._replace(forms=forms)


def _check_size(answers: float, columns: int) -> None:
    if answers * columns > MOST_CELLS:
        raise ProbregError(
            f"These are {counted(answers, 'answer')} on {counted(columns, 'column')}. The limit on "
            f"that product is {MOST_CELLS:,}. Choose fewer values in {option('at')}."
        )
