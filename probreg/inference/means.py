"""Adjusted means: the average prediction with one variable set to each of some values."""

from dataclasses import dataclass, replace
from itertools import combinations
from math import prod

import numpy as np
import pandas as pd

from probreg.data.source import Chunk
from probreg.design.coding import Piece
from probreg.design.design import Design, piece_values
from probreg.design.recipe import Batch, Recipe
from probreg.design.rows import Rows
from probreg.design.setting import Choices, choices_of, find_variable, undefined_at, values_with
from probreg.design.variables import Variable
from probreg.errors import ProbregError, counted
from probreg.estimators.estimate import Estimate
from probreg.formula.expressions import Undefined
from probreg.inference.averaging import (
    Averages,
    Averaging,
    average,
    column_means,
    column_sums,
    pieces_using,
)
from probreg.inference.contrasts import Contrasts
from probreg.inference.level_averages import LevelAverages
from probreg.inference.questions import NEEDS_UNKNOWN, Question, index_of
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
        values = averaging.values.get(name, variable.levels)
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
        others = {key: own for key, own in (averaging.at or {}).items() if key != name}
        _check_not_absorbed(estimate, [name, *others, *([averaging.by] * averaging.balanced)])
        choices = choices_of(recipe, variable, values)
        return cls.at(estimate, rows, variables, choices, replace(averaging, at=others))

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
        still = [piece for piece in design.pieces if piece not in moving]
        _check_size(len(choices.labels) * prod(map(len, averaging.values.values())), design.width)

        if averaging.is_plain and not estimate.recipe.absorbs and _stands_alone(design, moving):
            averages = _substituted(column_means(rows, variables), rows.recipe, moving, choices)
            return cls(estimate, variables[choices.name], choices, averages, None)

        def sums(batch: Batch, weights: Array) -> Array:
            settings = map(choices.pick, range(len(choices.labels)))
            own = [
                column_sums(design, moving, values_with(batch, one), weights) for one in settings
            ]
            return column_sums(design, still, batch.values, weights) + np.array(own)

        averages = average(rows, variables, averaging, sums, with_shares=estimate.recipe.absorbs)
        levels = LevelAverages(estimate, rows, averages.shares) if averages.shares else None
        return cls(estimate, variables[choices.name], choices, averages, levels)

    def question(self) -> Question:
        estimate = self.estimate
        forms, cells, _ = self.averages
        x = forms - estimate.coordinates.shift
        estimates = x @ estimate.coef + estimate.response_shift
        levels = self.levels
        if levels:
            estimates += levels.effects if levels.are_estimable else np.nan
            x = x - levels.columns
        estimates = estimates.ravel()
        within = Block(x.reshape(len(estimates), -1).T)
        is_unknown = estimate.departs(within).any(axis=0) | np.isnan(estimates)
        contrasts = Contrasts(
            np.where(is_unknown, np.nan, estimates),
            Block(within.times(estimate.coordinates.basis)),
            Block(forms.reshape(len(estimates), -1).T),
            reasons=dict.fromkeys(np.flatnonzero(is_unknown).tolist(), NEEDS_UNKNOWN),
        )
        index = index_of([self.choices.name], [(own,) for own in self.choices.own_values], cells)
        return Question(
            contrasts,
            index,
            len(cells.labels),
            levels=levels if levels and levels.are_estimable else None,
        )

    def differences(self, against: object, adjust: str | None) -> Question:
        """Compare each later value with each earlier one, or each with `against`."""
        estimate = self.estimate
        labels = self.choices.own_values
        forms, cells, _ = self.averages
        pairs = self._pairs(against)
        _check_size(len(pairs) * len(cells.labels), forms.shape[-1])
        earlier, later = np.array(pairs).T
        gaps = (forms[later] - forms[earlier]).reshape(-1, forms.shape[-1])
        unknown = np.flatnonzero(estimate.departs(Block(gaps.T)).any(axis=0)).tolist()
        contrasts = Contrasts.of_differences(
            estimate, gaps, (), dict.fromkeys(unknown, NEEDS_UNKNOWN)
        )
        index = index_of(["level", "against"], [(labels[j], labels[i]) for i, j in pairs], cells)
        return Question(contrasts, index, len(cells.labels), adjust)

    def _pairs(self, against: object) -> list[tuple[int, int]]:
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


def _check_not_absorbed(estimate: Estimate, names: list[str | None]) -> None:
    groupings = estimate.recipe.groupings if estimate.recipe.absorbs else ()
    for name in (name for own in groupings for name in own.levels.columns if name in names):
        raise ProbregError(
            f"{name!r} is absorbed, so a mean cannot set it. Write it as a term, C({name}), or "
            f"average within its levels by {option('by')}."
        )


def _stands_alone(design: Design, pieces: list[Piece]) -> bool:
    """Tell whether some pieces are made from one variable."""
    factors = (design.factors[name] for piece in pieces for name in piece.term)
    return len({column for own in factors for column in own.expression.columns}) == 1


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
                name: own.encode(own.expression.evaluate(chunk, recipe.scope))
                for name, own in factors.items()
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
