"""Average effects: how the mean prediction moves with each source variable.

An effect is linear in the coefficients. Its form is the average over the rows of the change in
the design's columns, so its standard error is exact for any covariance.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from probreg.data.columns import Column, to_column
from probreg.data.source import Chunk
from probreg.design.coding import Factor, Piece
from probreg.design.design import Design, Label, Values
from probreg.design.extending import with_column
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.design.variables import Variable, grouped
from probreg.errors import ProbregError, listing, warn
from probreg.estimators.estimate import Estimate
from probreg.formula.derivatives import derivative
from probreg.inference.contrasts import Contrasts
from probreg.numerics.arrays import Array, weighted
from probreg.numerics.block import Block

MOST_GROUPS = 100


@dataclass(frozen=True)
class _Effects:
    """Some effects, and a function that gives their forms summed over a batch."""

    labels: list[Label]
    sums: Callable[[Batch, Array], Array]
    columns: tuple[int, ...] = ()  # of the design, in which their variable has a part


def average_effects(
    estimate: Estimate, rows: Rows, variables: dict[str, Variable], by: str | None = None
) -> Contrasts:
    """Give each effect, within each level of `by`."""
    design = estimate.recipe.design
    group = None
    if by is not None:
        rows = with_column(rows, by)
        group = grouped(rows, [by])[by]
        if len(group.levels) > MOST_GROUPS:
            raise ProbregError(
                f"{by!r} has over {MOST_GROUPS} distinct values. Cut it into groups."
            )
    levels = group.levels if group else (None,)
    # The levels of an absorbed grouping differ by their own effects too, which are not slopes.
    groupings = estimate.recipe.groupings if estimate.recipe.absorbs else ()
    absorbed = {name for own in groupings for name in own.levels.columns if name in design.uses}
    effects = _all_effects(design, variables, {name for name in absorbed if variables[name].factor})

    def summarise(batch: Batch) -> tuple[Array, Array]:
        codes = group.values(batch.chunk) if group else np.zeros(batch.size)
        members = [weighted((codes == code) * 1.0, batch.counts) for code in range(len(levels))]
        sums = [
            np.vstack([np.zeros((0, design.width)), *(e.sums(batch, own) for e in effects)])
            for own in members
        ]
        return np.stack(sums, axis=1), np.sum(members, axis=1)

    sums, sizes = rows.total(summarise)
    forms = (sums / sizes[:, None]).reshape(-1, design.width)
    labels = [
        label._replace(group=level) for e in effects for label in e.labels for level in levels
    ]
    steep = np.flatnonzero(~np.isfinite(forms).all(axis=1)).tolist()
    if steep:
        warn(
            f"{listing(dict.fromkeys(labels[row].name for row in steep))} has no average effect: "
            "its slope is infinite in some rows, as that of sqrt is at 0."
        )
        forms[steep] = 0
    reasons = dict.fromkeys(steep, "its slope is infinite in some rows")
    unknown = _inestimable(estimate, effects, forms)
    reasons |= dict.fromkeys(unknown, "it needs an empty cell, or a column that is aliased")
    return Contrasts.of_differences(estimate, forms, labels, reasons)


def _inestimable(estimate: Estimate, effects: list[_Effects], forms: Array) -> list[int]:
    coordinates = estimate.coordinates
    if not len(coordinates.aliased) or not effects:
        return []
    # An aliased column that does not hold the effect's variable is simply absent from the model.
    held = [np.isin(coordinates.aliased, e.columns) for e in effects for _ in e.labels]
    held_by_row = np.repeat(held, len(forms) // max(len(held), 1), axis=0)
    kept = coordinates.kept
    sizes = (np.abs(forms[:, kept]) / estimate.typical[kept]).max(axis=1)
    departures = estimate.departs(Block(forms.T), sizes).T
    return np.flatnonzero((departures & held_by_row.reshape(departures.shape)).any(axis=1)).tolist()


def _all_effects(
    design: Design, variables: dict[str, Variable], omitted: set[str]
) -> list[_Effects]:
    pieces: dict[str, list[Piece]] = {name: [] for name in design.factors}
    for piece in design.pieces:
        for name, _ in piece.parts:
            pieces[name].append(piece)
    effects = []
    stepped = set()
    for name, factors in design.uses.items():
        if name in omitted:
            continue
        variable = variables[name]
        own = []
        if variable.factor:
            own.append(_level_effects(design, variable, factors, pieces))
        elif smooth := [factor for factor in factors if factor.levels is None]:
            own.append(_slope(design, variable, smooth, pieces))
        # A step, such as I(x > 5), has no slope. Its levels are compared like any others.
        for factor in () if variable.factor else factors:
            if factor.levels and factor.expression.name not in stepped:
                stepped.add(factor.expression.name)
                own.append(_step_effects(design, factor, pieces[factor.expression.name]))
        effects += [replace(one, columns=tuple(design.variable_columns[name])) for one in own]
    return effects


def _column_sums(design: Design, pieces: list[Piece], values: Values, weights: Array) -> Array:
    sums = np.zeros(design.width)
    for piece in pieces:
        # A piece whose factors were all set to one value is the same in every row.
        uniform = all(values[name].shape[-1] == 1 for name, _ in piece.parts)
        sums[piece.columns] = design.sums(
            piece, values, weights.sum(keepdims=True) if uniform else weights
        )
    return sums


def _against_baseline(
    name: str,
    levels: tuple[object, ...],
    baseline: object,
    at_level: Callable[[Batch, int, Array], Array],
) -> _Effects:
    first = levels.index(baseline) if baseline in levels else 0

    def sums(batch: Batch, weights: Array) -> Array:
        totals = np.array([at_level(batch, code, weights) for code in range(len(levels))])
        return np.delete(totals - totals[first], first, axis=0)

    others = levels[:first] + levels[first + 1 :]
    against = str(levels[first])
    labels = [Label(f"{name}: {level} - {against}", name, str(level), against) for level in others]
    return _Effects(labels, sums)


def _level_effects(
    design: Design, variable: Variable, factors: list[Factor], pieces: dict[str, list[Piece]]
) -> _Effects:
    touched = list(dict.fromkeys(p for factor in factors for p in pieces[factor.expression.name]))
    settings = to_column(list(variable.levels), variable.name)

    def at_level(batch: Batch, code: int, weights: Array) -> Array:
        values = dict(batch.values)
        for factor in factors:
            size = 1 if len(factor.expression.columns) == 1 else batch.size
            chunk = _setting(batch.chunk, variable.name, settings.take(np.full(size, code)))
            if factor.expression.bare and factor.levels:
                values[factor.expression.name] = np.array([factor.codes[variable.levels[code]]])
            else:
                column = factor.expression.evaluate(chunk, batch.recipe.scope)
                values[factor.expression.name] = factor.encode(column)
        return _column_sums(design, touched, values, weights)

    baselines = (design.baseline(f.expression.name) for f in factors if f.expression.bare)
    return _against_baseline(variable.name, variable.levels, next(baselines, None), at_level)


def _step_effects(design: Design, factor: Factor, pieces: list[Piece]) -> _Effects:
    name = factor.expression.name

    def at_level(batch: Batch, code: int, weights: Array) -> Array:
        return _column_sums(design, pieces, batch.values | {name: np.array([code])}, weights)

    return _against_baseline(name, factor.levels or (), design.baseline(name), at_level)


def _slope(
    design: Design, variable: Variable, factors: list[Factor], pieces: dict[str, list[Piece]]
) -> _Effects:
    def sums(batch: Batch, weights: Array) -> Array:
        total = np.zeros((1, design.width))
        for factor in factors:  # the product rule
            name = factor.expression.name
            slope = derivative(
                factor.expression.root, variable.name, batch.chunk, batch.recipe.scope
            )
            if slope is not None:
                total += _column_sums(design, pieces[name], batch.values | {name: slope}, weights)
        return total

    return _Effects([Label(variable.name, variable.name)], sums)


def _setting(chunk: Chunk, name: str, column: Column) -> Chunk:
    return replace(chunk, columns=chunk.columns | {name: column})
