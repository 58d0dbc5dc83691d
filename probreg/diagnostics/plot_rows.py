"""The rows that diagnostic plots draw: a random sample, and the most extreme others."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from probreg.design.coding.design import piece_values
from probreg.design.crossed import labels_of
from probreg.design.masked import thinned
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.design.variables import Variable
from probreg.diagnostics.auxiliary import without_groups_share
from probreg.diagnostics.influence import Influence
from probreg.diagnostics.variance.verdict import Verdict
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array, weighted

DRAWN_ROWS = 3_000
MOST_VARIABLES = 6


@dataclass(frozen=True)
class DrawnRows:
    """Values of some rows."""

    labels: Array
    is_random: Array  # or else kept only for being extreme
    fitted: Array  # without random effects, which are correlated with the residuals
    raw: Array  # residuals
    sizes: Array  # their absolute values, enlarged by what the groups' effects took
    weighted: Array  # residuals, times √w
    standardised: Array  # residuals, over their own sds
    sigma: Array  # the sd that the model gives the row
    leverage: Array
    cooks_distance: Array
    variables: dict[str, Array]
    parts: dict[str, Array]  # of the fitted value, from the terms in one numeric variable alone
    times: dict[str, Array]  # by the name of `time=`, if there is one
    groups: dict[str, Array]  # labels, for each grouping, clustering and panel

    def __add__(self, other: "DrawnRows") -> "DrawnRows":
        return _combined(np.concatenate, [self, other])

    def random(self) -> "DrawnRows":
        return _combined(lambda arrays: arrays[0][self.is_random], [self])


def _combined(combine: Callable[[list[Array]], Array], parts: list[DrawnRows]) -> DrawnRows:
    values: dict[str, Any] = {}
    for name, first in vars(parts[0]).items():
        fields = [getattr(part, name) for part in parts]
        if isinstance(first, dict):
            values[name] = {key: combine([field[key] for field in fields]) for key in first}
        else:
            values[name] = combine(fields)
    return DrawnRows(**values)


@dataclass(frozen=True)
class PlotRows:
    """What the diagnostic plots of one fit are made from."""

    estimate: Estimate
    variables: dict[str, Variable]  # those that the variance follows most come first
    random: DrawnRows
    with_extremes: DrawnRows


def plot_rows(
    estimate: Estimate,
    rows: Rows,
    known: dict[str, Variable],
    verdict: Verdict,
    first: Variable | None = None,
) -> PlotRows:
    log_variance = estimate.recipe.log_variance
    modelled = log_variance.design.uses if log_variance and log_variance.design else ()
    leading = {first.name: first} if first else {}
    known = known | leading
    ranked = dict.fromkeys([*leading, *modelled, *verdict.scores.tests, *known])
    names = [name for name in ranked if name in known][:MOST_VARIABLES]
    variables = {name: known[name] for name in names}
    drawn = rows.total(lambda batch: _drawn(estimate, batch, variables))
    return PlotRows(estimate, variables, drawn.random(), drawn)


def _drawn(estimate: Estimate, batch: Batch, variables: dict[str, Variable]) -> DrawnRows:
    residuals = estimate.residuals(batch)
    leverage, _, cooks, _ = Influence.of(residuals)
    enlarged, _ = without_groups_share(residuals)
    standardised = enlarged / np.sqrt((1 - leverage) * estimate.scale)
    standardised[np.isnan(cooks)] = np.nan
    random = thinned(batch.chunk, DRAWN_ROWS / estimate.row_counts.used)
    extreme = [np.nan_to_num(size).argmax() for size in (leverage, cooks, np.abs(standardised))]
    kept = np.union1d(random, extreme)
    root_precision = weighted(np.ones(batch.size), residuals.root_precision)[kept]
    fitted = residuals.fitted
    if estimate.recipe.random:
        fitted = residuals.shifted_fit + estimate.response_shift
    numeric = [name for name, variable in variables.items() if variable.moments]
    return DrawnRows(
        labels=batch.chunk.index[kept].to_numpy(object),
        is_random=np.isin(kept, random),
        fitted=fitted[kept],
        raw=residuals.raw[kept],
        sizes=np.abs(enlarged[kept]) / root_precision,
        weighted=residuals.e[kept],
        standardised=standardised[kept],
        sigma=np.sqrt(estimate.scale) / root_precision,
        leverage=leverage[kept],
        cooks_distance=cooks[kept],
        variables={
            name: variable.values(batch.chunk)[kept] for name, variable in variables.items()
        },
        parts=_fitted_parts(estimate, batch, kept, numeric),
        times={timing.time.name: batch.times()[kept]} if (timing := batch.recipe.timing) else {},
        groups=_group_labels(batch, kept),
    )


def _group_labels(batch: Batch, kept: Array) -> dict[str, Array]:
    recipe = batch.recipe
    panels = [recipe.timing.panel] if recipe.timing and recipe.timing.panel else []
    if not (recipe.groupings or recipe.clusters or panels):
        return {}
    chunk = batch.chunk.take(kept)
    labels = {
        grouping.name: grouping.levels.labels.to_numpy(object)[grouping.levels.codes(chunk)]
        for grouping in recipe.groupings
    }
    for expression in (*recipe.clusters, *panels):
        labels.setdefault(expression.name, labels_of(expression, chunk, recipe.scope))
    return labels


def _fitted_parts(
    estimate: Estimate, batch: Batch, kept: Array, names: list[str]
) -> dict[str, Array]:
    """Add up, for each variable, the fitted terms that use it and no other."""
    design = estimate.recipe.design
    parts: dict[str, Array] = {}
    for piece in design.pieces:
        expressions = [design.factors[factor].expression for factor, _ in piece.parts]
        used = {column for expression in expressions for column in expression.columns}
        if len(used) == 1 and (name := used.pop()) in names:
            values = np.atleast_2d(piece_values(piece, batch.values))[:, kept]
            values = values - estimate.coordinates.shift[piece.columns, None]
            parts[name] = parts.get(name, 0) + estimate.coef[piece.columns] @ values
    return parts
