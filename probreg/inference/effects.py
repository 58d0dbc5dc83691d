"""Average effects: how the mean prediction moves with each source variable.

An effect is linear in the coefficients. Its form is the average over the rows of the change in
the design's columns, so its standard error is exact for any covariance.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probreg.core.arrays import Array, weighted
from probreg.core.block import Block
from probreg.data.columns import Column, to_column
from probreg.data.source import Chunk
from probreg.design.coding import Factor, Piece
from probreg.design.derivatives import derivative
from probreg.design.design import Design, Values
from probreg.design.extending import with_column
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.errors import ProbregError, listing, warn
from probreg.inference.covariance import Covariance
from probreg.inference.estimate import Estimate
from probreg.inference.records import estimates_table
from probreg.inference.variables import Variable, grouped

MOST_GROUPS = 100


class EffectLabel(NamedTuple):
    """What an effect compares."""

    variable: str
    level: object
    baseline: object


@dataclass(frozen=True)
class _Effects:
    """Some effects: their names, and a function giving their forms summed over a batch."""

    names: list[str]
    sums: Callable[[Batch, Array], Array]
    columns: tuple[int, ...] = ()  # of the design, in which their variable has a part
    labels: tuple[EffectLabel, ...] = ()


def average_effects(
    estimate: Estimate,
    covariance: Covariance,
    rows: Rows,
    variables: dict[str, Variable],
    by: str | None,
    alpha: float,
) -> pd.DataFrame:
    design, solution, group = estimate.recipe.design, estimate.solution, None
    if by is not None:
        rows = with_column(rows, by)
        group = grouped(rows, [by])[by]
        if len(group.levels) > MOST_GROUPS:
            raise ProbregError(
                f"{by!r} has over {MOST_GROUPS} distinct values. Cut it into groups."
            )
    effects = _all_effects(design, variables)
    names = [name for effect in effects for name in effect.names]
    count = len(group.levels) if group else 1

    def summarise(batch: Batch) -> tuple[Array, Array]:
        codes = group.values(batch.chunk) if group else np.zeros(batch.size)
        members = [weighted((codes == code) * 1.0, batch.counts) for code in range(count)]
        sums = [
            np.vstack([np.zeros((0, design.width)), *(e.sums(batch, w) for e in effects)])
            for w in members
        ]
        return np.stack(sums, axis=1), np.sum(members, axis=1)

    sums, sizes = rows.total(summarise)
    forms = (sums / sizes[:, None]).reshape(-1, design.width)
    if len(steep := np.array(names)[~np.isfinite(sums).all(axis=(1, 2))].tolist()):
        warn(
            f"{listing(steep)} has no average effect: its slope is infinite in some rows, as "
            "that of sqrt is at 0."
        )
        forms[~np.isfinite(forms).all(axis=1)] = np.nan
    # An aliased column that does not hold the effect's variable is simply absent from the model.
    held = [np.isin(solution.aliased, effect.columns) for effect in effects for _ in effect.names]
    held_by_row = np.repeat(
        np.array(held, bool).reshape(len(names), len(solution.aliased)), count, axis=0
    )
    sizes = (np.abs(forms[:, solution.kept]) / solution.typical[solution.kept]).max(axis=1)
    unknown = (solution.departs(Block(forms.T), sizes).T & held_by_row).any(axis=1)
    estimates = np.where(unknown, np.nan, forms @ solution.coef[:, 0])
    errors = covariance.errors(solution.basis.T @ forms.T, estimate.scale) + 0 * estimates
    df = np.array([covariance.least_df(form != 0) for form in forms])
    index = pd.Index(names, name="effect")
    if group:
        index = pd.MultiIndex.from_product([index, group.levels], names=["effect", by])
    table = estimates_table(index, estimates, errors, df, alpha)
    table.attrs["reasons"] = {
        **dict.fromkeys(index[np.isnan(estimates)], "its slope is infinite in some rows"),
        **dict.fromkeys(index[unknown], "it needs an empty cell, or a column that is aliased"),
    }
    table.attrs["levels"] = {
        name: label for e in effects for name, label in zip(e.names, e.labels, strict=False)
    }
    return table


def _all_effects(design: Design, variables: dict[str, Variable]) -> list[_Effects]:
    pieces: dict[str, list[Piece]] = {name: [] for name in design.factors}
    for piece in design.pieces:
        for name, _ in piece.parts:
            pieces[name].append(piece)
    effects, stepped = [], set()
    for name, factors in design.uses.items():
        variable, own = variables[name], []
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
    levels: tuple[Any, ...],
    baseline: Any,
    at_level: Callable[[Batch, int, Array], Array],
) -> _Effects:
    first = levels.index(baseline) if baseline in levels else 0

    def sums(batch: Batch, weights: Array) -> Array:
        totals = np.array([at_level(batch, code, weights) for code in range(len(levels))])
        return np.delete(totals - totals[first], first, axis=0)

    labels = [EffectLabel(name, level, levels[first]) for level in levels if level != levels[first]]
    names = [f"{name}: {label.level} - {label.baseline}" for label in labels]
    return _Effects(names, sums, labels=tuple(labels))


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

    return _Effects([variable.name], sums)


def _setting(chunk: Chunk, name: str, column: Column) -> Chunk:
    return replace(chunk, columns=chunk.columns | {name: column})
