"""Single rows that matter too much."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.estimators.estimate import SATURATED, Estimate, Residuals
from probreg.numerics.arrays import Array, weighted_sum
from probreg.numerics.distributions import t_critical, t_p_value
from probreg.numerics.significance import Test

INFLUENTIAL = 0.5  # a Cook's distance
NAMED_ROWS = 5


class Influence(NamedTuple):
    """The measures of each row. With frequency weights they are those of one copy."""

    leverage: Array
    studentized: Array
    cooks_distance: Array
    dffits: Array

    @classmethod
    def of(cls, residuals: Residuals) -> "Influence":
        """Measure the pull on the coefficients, with any groups' effects left free to follow.

        The leverage is then a share of what the groups leave of the row.
        """
        own = residuals.own_leverage()
        left = 1 - residuals.group_leverage()
        h = np.minimum(own / np.maximum(left, 1 - SATURATED), 1)
        return cls._of(residuals, h, left - own, own, residuals.estimate.rank)

    @classmethod
    def as_tabulated(cls, residuals: Residuals) -> "Influence":
        """Give the whole leverage, and count absorbed effects as coefficients, as dummies are."""
        estimate = residuals.estimate
        h = residuals.leverage()
        pull = residuals.own_leverage() if estimate.recipe.is_mixed else h
        return cls._of(residuals, h, 1 - h, pull, estimate.parameters)

    @classmethod
    def _of(
        cls, residuals: Residuals, h: Array, room: Array, pull: Array, parameters: int
    ) -> "Influence":
        estimate = residuals.estimate
        room = np.where(room < 1 - SATURATED, np.nan, room)
        external = internal = residuals.e / np.sqrt(room * (estimate.scale or np.nan))
        if not estimate.is_scale_known:
            df = estimate.df_resid
            external = internal * np.sqrt((df - 1) / np.maximum(df - internal**2, 0))
        odds = pull / room
        return cls(h, external, internal**2 * odds / parameters, external * np.sqrt(odds))


def influence(estimate: Estimate, rows: Rows) -> pd.DataFrame:
    table = rows.labelled(lambda batch: np.array(Influence.as_tabulated(estimate.residuals(batch))))
    table.columns = Influence._fields
    return table


@dataclass(frozen=True)
class Extremes:
    """The rows that stand out, by label, worst first."""

    test: Test
    cutoff: float  # a studentized residual past this is an outlier
    outlier_count: int
    outliers: list[object]
    influential: list[object]
    largest_cooks: float


class _Row(NamedTuple):
    size: float
    label: object


def extremes(estimate: Estimate, rows: Rows, alpha: float) -> Extremes:
    df = np.inf if estimate.is_scale_known else estimate.df_resid - 1
    cutoff = float(t_critical(alpha / estimate.nobs, df))

    def summarise(batch: Batch) -> tuple[Array, list[_Row], list[_Row]]:
        measures = Influence.of(estimate.residuals(batch))
        count = weighted_sum(np.abs(measures.studentized) > cutoff, batch.counts)
        return (
            count,
            _largest(measures.studentized, batch),
            _largest(measures.cooks_distance, batch),
        )

    count, outlying, pulling = rows.total(summarise)
    outlying = sorted(outlying, key=lambda row: -row.size)[:NAMED_ROWS]
    pulling = sorted(pulling, key=lambda row: -row.size)[:NAMED_ROWS]
    largest = outlying[0].size
    p_value = min(estimate.nobs * float(t_p_value(largest, df)), 1.0)
    return Extremes(
        test=Test("the largest studentized residual, Bonferroni", largest, df, p_value),
        cutoff=cutoff,
        outlier_count=int(count),
        outliers=[row.label for row in outlying if row.size > cutoff],
        influential=[row.label for row in pulling if row.size > INFLUENTIAL],
        largest_cooks=pulling[0].size,
    )


def _largest(values: Array, batch: Batch) -> list[_Row]:
    sizes = np.nan_to_num(np.abs(values), posinf=1e150)
    top = np.argpartition(-sizes, min(NAMED_ROWS, batch.size) - 1)[:NAMED_ROWS]
    return list(map(_Row, sizes[top].tolist(), batch.chunk.index[top].tolist()))
