"""Plain least squares in thousands of groups at once, from the Gram matrix of each.

This gives only a table's figures, and only for groups on which the solver's own rules accept the
normal equations. Any other group, and any that a fit would refuse or warn of, is left out.
"""

from dataclasses import fields, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from probreg.data.columns import LABELLED, Column
from probreg.data.parts import Part
from probreg.data.threads import side_by_side
from probreg.design.mask import WEIGHT_SUMS
from probreg.design.masked import CHUNK_ROWS
from probreg.design.preparing.checks import are_called_totals, like_totals
from probreg.design.preparing.prepare import prepare
from probreg.design.recipe import Batch, Recipe
from probreg.design.rows import Rows
from probreg.errors import ProbregError, quietly
from probreg.formula.expressions import Undefined
from probreg.numerics.arrays import Array, root, weighted
from probreg.numerics.solve import solve_stack
from probreg.spec import Spec

MOST_COLUMNS = 32  # past this, BLAS on each group is quicker
GROUP = "(group)"  # the name of the column of each row's group
# Any other argument must be at its default, so a new one is fitted in full until it is put here.
_ARGUMENTS = "formula path weights weight_type subset context missing cov_type reml".split()  # noqa: SIM905


class GroupSolutions(NamedTuple):
    """The coefficients of some groups, with classical errors. Arrays run over those groups."""

    recipe: Recipe
    groups: Array
    params: Array
    std_errors: Array
    df: Array
    nobs: Array


class _Sums(NamedTuple):
    groups: Array
    rows: Array
    weight: Array
    shift: Array
    grams: Array


def solve_groups(spec: Spec, table: Part, bounds: Array) -> GroupSolutions | None:
    """Fit one response to the rows between each pair of bounds, if the model is plain enough."""
    if len(bounds) <= 2 or not (rows := _plain_rows(spec, table)):
        return None
    recipe = rows.recipe
    # Batches hold whole groups, and a group too large for one gains nothing here.
    is_large = np.diff(bounds) > CHUNK_ROWS
    is_first = np.diff(bounds[:-1] // CHUNK_ROWS, prepend=-1).astype(bool) | is_large
    cuts = [*np.flatnonzero(is_first).tolist(), len(is_large)]
    runs = [range(first, stop) for first, stop in pairwise(cuts) if not is_large[first]]
    if not (parts := list(filter(None, side_by_side(lambda run: _sums(rows, bounds, run), runs)))):
        return None
    sums = _Sums(*map(np.concatenate, zip(*parts, strict=True)))
    nobs = sums.weight.round() if recipe.weight_type == "frequency" else sums.rows
    df = nobs - recipe.design.width
    with np.errstate(all="ignore"):
        stack = solve_stack(replace(rows.problem(), shift=sums.shift), sums.grams, sums.rows)
    kept = stack.is_solved & (df > 0) & (WEIGHT_SUMS[0] < sums.weight)
    scale = stack.ssr[kept] / df[kept]
    if recipe.weight_type == "known":
        scale, df = np.ones_like(scale), np.full(len(df), np.inf)
    std_errors = np.sqrt(scale[:, None] * stack.unit_variances[kept])
    return GroupSolutions(
        recipe, sums.groups[kept], stack.params[kept], std_errors, df[kept], nobs[kept]
    )


def _plain_rows(spec: Spec, table: Part) -> Rows | None:
    """Prepare the whole table, if every group would have its design."""
    others = (field for field in fields(spec) if field.name not in _ARGUMENTS)
    given = ((getattr(spec, field.name), field.default) for field in others)
    are_defaults = all(
        type(value) is type(default) and value == default for value, default in given
    )
    if not are_defaults or spec.covariance != "classical":
        return None
    try:
        with quietly() as warnings:
            rows = prepare(spec, table)
    except ProbregError:  # which may be the fault of one group
        return None
    recipe = rows.recipe
    has_levels = any(f.levels and not _are_truths(f.levels) for f in recipe.design.factors.values())
    learns = has_levels or recipe.scope.states or recipe.groupings
    calls_users_code = any(map(callable, recipe.scope.context.values()))
    is_wide = recipe.design.width > MOST_COLUMNS
    return None if warnings or learns or calls_users_code or is_wide else rows


def _are_truths(levels: tuple[object, ...]) -> bool:
    return len(levels) == 2 and all(isinstance(level, bool) for level in levels)


@np.errstate(all="ignore")
def _sums(rows: Rows, bounds: Array, run: range) -> _Sums | None:
    """Sum a run of groups, each about its own means. A fault in any row leaves them all out."""
    recipe, mask = rows.recipe, rows.masked.mask
    table = rows.source
    assert isinstance(table, Part)
    ends = bounds[run.start : run.stop + 1]
    row_groups = Column("int", np.repeat(run, np.diff(ends)))
    chunk = table.rows.take(slice(ends[0], ends[-1])).with_columns({GROUP: row_groups})
    with_totals = _with_totals(table, recipe.responses[0].columns[0], ends) + run.start
    try:
        chunk, tally = mask.apply(chunk, counting=True)
        mask.row_counts(tally, rows.masked.strict)
        batch = Batch(recipe, chunk)
        columns = batch.unshifted().dense
    except (ProbregError, Undefined):
        return None
    starts = np.searchsorted(chunk.columns[GROUP].values, run)
    sizes = np.diff(starts, append=chunk.size)
    groups, starts, sizes = (values[sizes > 0] for values in (np.array(run), starts, sizes))
    weights = batch.weights
    weight = sizes if weights is None else np.add.reduceat(weights, starts)
    shift = np.zeros((len(columns), len(groups)))
    if (constant := recipe.design.constant).any():  # only a constant can make up for a shift
        for j in np.flatnonzero(np.append(constant, 0) == 0):
            shift[j] = np.add.reduceat(weighted(columns[j], weights), starts) / weight
            columns[j] -= np.repeat(shift[j], sizes)
    grams = _grams(weighted(columns, root(weights)), starts)
    sums = _Sums(groups, sizes, weight, shift.T, grams)
    is_sound = ~np.isin(groups, with_totals)
    return _Sums(*(values[is_sound] for values in sums))


def _grams(columns: Array, starts: Array) -> Array:
    width = len(columns)
    grams = np.empty((len(starts), width, width))
    for i, j in zip(*np.triu_indices(width), strict=True):
        grams[:, i, j] = grams[:, j, i] = np.add.reduceat(columns[i] * columns[j], starts)
    return grams


def _with_totals(table: Part, response: str, ends: Array) -> Array:
    """Find, among the groups between some bounds, those that may hold a row of totals."""
    column = table.rows.columns[response].take(slice(ends[0], ends[-1]))
    if table.paths or column.kind in LABELLED:
        return np.empty(0, int)
    values = column.numbers()
    sums = np.add.reduceat(np.where(np.isnan(values), 0, values), ends[:-1] - ends[0])
    positions = ends[0] + like_totals(values, np.repeat(sums, np.diff(ends)))
    if len(positions):
        positions = positions[are_called_totals(table, positions)]
    return np.searchsorted(ends, positions, side="right") - 1
