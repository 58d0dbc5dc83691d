"""Average effects: how the mean prediction moves with each source variable.

An effect is linear in the coefficients. Its form is the average over the rows of the change in
the design's columns, so its standard error is exact for any covariance.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from probreg.design.coding.design import Design, Label, Values
from probreg.design.coding.factors import Factor, Piece
from probreg.design.recipe import Batch, Recipe
from probreg.design.rows import Rows
from probreg.design.setting import choices_of, find_variable, values_with
from probreg.design.variables import Variable
from probreg.errors import ProbregError, listing, warn
from probreg.estimators.estimate import Estimate
from probreg.formula.derivatives import derivative
from probreg.inference.aliasing import is_arbitrary
from probreg.inference.contrasts import Contrasts
from probreg.inference.questions.averaging import (
    Averages,
    Averaging,
    FormSums,
    average,
    column_sums,
)
from probreg.inference.questions.main_effects import ABSORBED_MAIN_EFFECT, absorbed_variables
from probreg.inference.questions.own_scale import OwnScale
from probreg.inference.questions.question import NEEDS_UNKNOWN, Question, index_of
from probreg.numerics.arrays import Array
from probreg.numerics.block import Block
from probreg.spelling import in_python


@dataclass(frozen=True)
class _EffectForms:
    """Some effects, and a function that gives their forms summed over a batch."""

    labels: list[Label]
    sums: FormSums
    variable: str = ""


@dataclass(frozen=True)
class _Summing:
    """What is summed: the design's columns or, on the response's own scale, predictions."""

    per_log: bool
    scale: OwnScale | None = None

    def at(self, batch: Batch, pieces: list[Piece], values: Values, weights: Array) -> Array:
        """Take values that differ from the batch's only in these pieces."""
        if self.scale:
            return self.scale.sums(batch, values, weights)
        return column_sums(batch.recipe.design, pieces, values, weights)


def average_effects(
    estimate: Estimate,
    rows: Rows,
    variables: dict[str, Variable],
    averaging: Averaging = Averaging(),  # noqa: B008  (it is frozen)
    of: str | Sequence[str] | None = None,
    per_log: bool = False,
) -> Question:
    """Give the effects of some variables, or of all, in each cell.

    With `per_log`, a number's slope is that in its natural log.
    """
    recipe = estimate.recipe
    effects = _all_effects(recipe, _chosen(recipe, variables, of), _Summing(per_log))
    averages = _averaged(effects, rows, variables, averaging, recipe.design.width)
    forms = averages.forms.reshape(-1, recipe.design.width)
    cells = averages.cells
    targets = [label for effect in effects for label in effect.labels]
    labels = [label for label in targets for _ in cells.labels]
    infinite = np.flatnonzero(~np.isfinite(forms).all(axis=1)).tolist()
    if infinite:
        names = dict.fromkeys(labels[row].name for row in infinite)
        warn(
            f"{listing(names)} has no average effect: its slope is infinite in some rows, as that "
            "of sqrt is at 0."
        )
        forms[infinite] = 0
    reasons = dict.fromkeys(infinite, "its slope is infinite in some rows")
    of_targets = [effect.variable for effect in effects for _ in effect.labels]
    moved = np.repeat(of_targets, len(cells.labels))
    for name in dict.fromkeys(moved.tolist()):
        positions = np.flatnonzero(moved == name)
        why = why_inestimable(estimate, rows, variables, name, forms[positions])
        reasons |= {int(positions[row]): reason for row, reason in why.items()}
    index = index_of(["effect"], [(label.name,) for label in targets], cells)
    return Question(
        Contrasts.of_differences(estimate, forms, labels, reasons), index, len(cells.labels)
    )


def effects_on_own_scale(
    scale: OwnScale,
    rows: Rows,
    variables: dict[str, Variable],
    averaging: Averaging,
    of: str | Sequence[str] | None,
    per_log: bool = False,
) -> Array:
    """Give the scale's sums for the same effects, as answers × sums."""
    recipe = rows.recipe
    effects = _all_effects(recipe, _chosen(recipe, variables, of), _Summing(per_log, scale))
    width = recipe.design.width + 1
    return _averaged(effects, rows, variables, averaging, width).forms.reshape(-1, width)


def _averaged(
    effects: list[_EffectForms],
    rows: Rows,
    variables: dict[str, Variable],
    averaging: Averaging,
    width: int,
) -> Averages:
    def sums(batch: Batch, weights: Array) -> Array:
        by_effect = (effect.sums(batch, weights) for effect in effects)
        return np.vstack([np.zeros((0, width)), *by_effect])

    return average(rows, variables, averaging, sums)


def _chosen(
    recipe: Recipe, variables: dict[str, Variable], of: str | Sequence[str] | None
) -> list[Variable]:
    # The levels of an absorbed grouping differ by their own effects too, which are not slopes.
    absorbed = {name for grouping in recipe.absorbed for name in grouping.levels.columns}
    absorbed = {name for name in recipe.design.uses if name in absorbed and variables[name].factor}
    if of is None:
        return [variables[name] for name in recipe.design.uses if name not in absorbed]
    names = list(of) if isinstance(of, list | tuple) else [of]
    named = (find_variable(recipe, variables, name) for name in names)
    chosen = {variable.name: variable for variable in named}
    for name in absorbed.intersection(chosen):
        raise ProbregError(
            f"{name!r} is absorbed, so it has no effect here. See group_effects{in_python()}."
        )
    return list(chosen.values())


def why_inestimable(
    estimate: Estimate, rows: Rows, variables: dict[str, Variable], name: str, differences: Array
) -> dict[int, str]:
    """Judge differences between rows of the design, which a change in one variable makes."""
    if name in absorbed_variables(rows, variables):
        return dict.fromkeys(range(len(differences)), ABSORBED_MAIN_EFFECT)
    coordinates = estimate.coordinates
    if not len(coordinates.aliased):
        return {}
    kept = coordinates.kept
    sizes = (np.abs(differences[:, kept]) / estimate.typical[kept]).max(axis=1)
    columns = estimate.recipe.design.variable_columns[name]
    is_relevant = is_arbitrary(estimate) | np.isin(coordinates.aliased, columns)
    departs = estimate.departs(Block(differences.T), sizes)[is_relevant].any(axis=0)
    return dict.fromkeys(np.flatnonzero(departs).tolist(), NEEDS_UNKNOWN)


def _all_effects(
    recipe: Recipe, variables: list[Variable], summing: _Summing
) -> list[_EffectForms]:
    design = recipe.design
    pieces: dict[str, list[Piece]] = {name: [] for name in design.factors}
    for piece in design.pieces:
        for name, _ in piece.parts:
            pieces[name].append(piece)
    effects = []
    stepped = set()
    for variable in variables:
        factors = design.uses[variable.name]
        of_variable = []
        if variable.factor:
            of_variable.append(_level_effects(recipe, variable, factors, pieces, summing))
        elif smooth := [factor for factor in factors if factor.levels is None]:
            of_variable.append(_slope(design, variable, smooth, pieces, summing))
        # A step, such as I(x > 5), has no slope. Its levels are compared like any others.
        for factor in () if variable.factor else factors:
            if factor.levels and factor.expression.name not in stepped:
                stepped.add(factor.expression.name)
                of_factor = pieces[factor.expression.name]
                of_variable.append(_step_effects(design, factor, of_factor, summing))
        effects += [replace(effect, variable=variable.name) for effect in of_variable]
    return effects


def _against_baseline(
    name: str,
    levels: tuple[object, ...],
    baseline: object,
    at_level: Callable[[Batch, int, Array], Array],
) -> _EffectForms:
    first = levels.index(baseline) if baseline in levels else 0

    def sums(batch: Batch, weights: Array) -> Array:
        totals = np.array([at_level(batch, code, weights) for code in range(len(levels))])
        return np.delete(totals - totals[first], first, axis=0)

    others = levels[:first] + levels[first + 1 :]
    against = str(levels[first])
    labels = [Label(f"{name}: {level} - {against}", name, str(level), against) for level in others]
    return _EffectForms(labels, sums)


def _level_effects(
    recipe: Recipe,
    variable: Variable,
    factors: list[Factor],
    pieces: dict[str, list[Piece]],
    summing: _Summing,
) -> _EffectForms:
    design = recipe.design
    touched = list(dict.fromkeys(p for factor in factors for p in pieces[factor.expression.name]))
    choices = choices_of(recipe, variable, variable.levels)

    def at_level(batch: Batch, code: int, weights: Array) -> Array:
        return summing.at(batch, touched, values_with(batch, choices.pick(code)), weights)

    baselines = (design.baseline(f.expression.name) for f in factors if f.expression.bare)
    return _against_baseline(variable.name, variable.levels, next(baselines, None), at_level)


def _step_effects(
    design: Design, factor: Factor, pieces: list[Piece], summing: _Summing
) -> _EffectForms:
    name = factor.expression.name

    def at_level(batch: Batch, code: int, weights: Array) -> Array:
        return summing.at(batch, pieces, batch.values | {name: np.array([code])}, weights)

    return _against_baseline(name, factor.levels or (), design.baseline(name), at_level)


def _slope(
    design: Design,
    variable: Variable,
    factors: list[Factor],
    pieces: dict[str, list[Piece]],
    summing: _Summing,
) -> _EffectForms:
    per_log = summing.per_log

    def sums(batch: Batch, weights: Array) -> Array:
        moves = {}
        for expression in (factor.expression for factor in factors):
            move = derivative(expression.root, variable.name, batch.chunk, batch.recipe.scope)
            if move is not None:
                moves[expression.name] = move * variable.values(batch.chunk) if per_log else move
        if summing.scale:
            assert variable.moments is not None
            sd = 1.0 if per_log else variable.moments.sd
            return summing.scale.slope_sums(batch, moves, sd, weights)[None]
        total = np.zeros((1, design.width))
        for name, move in moves.items():  # the product rule
            total += column_sums(design, pieces[name], batch.values | {name: move}, weights)
        return total

    name = f"log({variable.name})" if per_log else variable.name
    return _EffectForms([Label(name, variable.name)], sums)
