"""The pass that sums by level, and what absorbed and mixed estimates share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probreg.design.group_levels import LONG_CHUNK
from probreg.design.masked import CHUNK_ROWS
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.errors import ProbregError, counted
from probreg.estimators.estimate import Residuals
from probreg.estimators.group_effects import GroupEffects
from probreg.estimators.groups.likelihood import profiled
from probreg.estimators.least_squares import LeastSquares
from probreg.numerics.arrays import Array, weighted
from probreg.numerics.block import Block
from probreg.numerics.factor import gram_of
from probreg.numerics.groups.sums import Crossproducts, LevelSums, PartialProducts
from probreg.numerics.sums import Sum

MOST_CELLS = 200_000_000  # effects × columns


class Summed(NamedTuple):
    """All that a fit with groups needs of the rows, for the shifted columns [X y]."""

    products: Crossproducts
    sums: list[Array]  # Z'W[X y], as columns × terms × levels, for each grouping
    totals: Array  # the weighted Gram matrix of [X y 1]


def sum_by_level(rows: Rows) -> Summed:
    recipe = rows.recipe
    width = recipe.design.width + 1
    used = rows.row_counts.used
    effects = sum(len(own.levels) * len(own.terms) for own in recipe.groupings)
    if effects * width > MOST_CELLS:
        raise ProbregError(
            f"There are {counted(effects, 'group effect')} and {counted(width - 1, 'column')}, "
            f"whose product is limited to {MOST_CELLS:,}. Move large factors among the groups."
        )

    def summarise(batch: Batch) -> tuple[PartialProducts, tuple[LevelSums, ...], Array]:
        weights = batch.weights
        columns = batch.block.dense[:width]
        loaded = weighted(columns, weights)
        totals = np.empty((width + 1,) * 2)
        totals[:-1, :-1] = gram_of(Block(columns), weights)
        totals[-1, :-1] = totals[:-1, -1] = loaded.sum(axis=1)
        totals[-1, -1] = batch.size if weights is None else weights.sum()
        sums = tuple(own.against(loaded) for own in batch.members)
        return PartialProducts.of(batch.members, weights, used), sums, totals

    products, sums, totals = _in_long_chunks(rows, summarise, width)
    return Summed(products.finished(), [own.total() for own in sums], totals)


def sum_columns(rows: Rows, columns: Callable[[Batch], Array], width: int) -> list[Array]:
    """Give Z'W·columns for some other columns × rows."""

    def summarise(batch: Batch) -> tuple[LevelSums, ...]:
        loaded = weighted(columns(batch), batch.weights)
        return tuple(own.against(loaded) for own in batch.members)

    return [own.total() for own in _in_long_chunks(rows, summarise, width)]


def _in_long_chunks(rows: Rows, function: Callable[[Batch], Sum], width: int) -> Sum:
    """Make chunks long against the levels, since each costs an array of them."""
    groupings = rows.recipe.groupings
    levels = max(len(own.levels) for own in groupings)
    terms = max(len(own.terms) for own in groupings)
    longest = int(np.clip(3 * levels, CHUNK_ROWS, LONG_CHUNK))
    return rows.total(function, width=width * terms, longest=longest)


@dataclass(frozen=True, eq=False, kw_only=True)
class Grouped(LeastSquares):
    """Least squares on columns from which the groups' fit to them has been taken."""

    groups: GroupEffects
    totals: Array  # the weighted Gram matrix of the shifted [X y 1], with the groups left in

    def residuals(self, batch: Batch) -> Residuals:
        return _GroupedResiduals(self, batch)

    def deviance(self, is_restricted: bool) -> float:
        """Give -2 times the log-likelihood at this fit, but for the weights' log-determinant."""
        df = self.df_resid if is_restricted else self.nobs
        deviance = profiled(self.ssr, df, self.is_scale_known)
        if is_restricted or self.recipe.is_mixed:
            deviance += self.groups.system.log_det
        if is_restricted:
            pivots = self.coordinates.r[:, self.coordinates.kept].diagonal()
            deviance += 2 * np.log(np.abs(pivots)).sum()
        return float(deviance)

    @cached_property
    def _scatter(self) -> Array:
        """The weighted covariance of [X y]."""
        means = self._means
        return self.totals[:-1, :-1] / self.totals[-1, -1] - np.outer(means, means)

    @property
    def _means(self) -> Array:
        return self.totals[-1, :-1] / self.totals[-1, -1]

    @property
    def sds(self) -> Array:
        return np.sqrt(self._scatter.diagonal()[:-1].clip(0))

    @property
    def sd_response(self) -> float:
        return float(np.sqrt(max(self._scatter[-1, -1], 0)))

    @property
    def mean_fit(self) -> float:
        return float(self._means[:-1] @ self.coef)

    @property
    def sd_fit(self) -> float:
        return float(np.sqrt(max(self.coef @ self._scatter[:-1, :-1] @ self.coef, 0)))

    @property
    def typical(self) -> Array:
        return np.sqrt(self.totals.diagonal()[:-2] / self.totals[-1, -1])


class _GroupedResiduals(Residuals):
    """The residuals are conditional on the groups' effects. `shifted_fit` leaves those out."""

    def __init__(self, estimate: Grouped, batch: Batch) -> None:
        self.groups = estimate.groups
        self.effects = self.groups.of_rows(batch.members)
        super().__init__(estimate, batch, batch.x, batch.y[0] - self.effects)

    @property
    def fitted(self) -> Array:
        return super().fitted + self.effects

    def within(self) -> Block:
        return Block(self.groups.taken_from(self.x.dense, self.batch.members))

    def group_leverage(self) -> Array:
        return weighted(self.groups.system.variances(self.batch.members), self.batch.precision)
