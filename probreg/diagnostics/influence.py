"""Single rows that matter too much."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.design.rows import Rows
from probreg.estimators.estimate import SATURATED, Estimate, Residuals
from probreg.numerics.arrays import Array
from probreg.numerics.distributions import t_p_value
from probreg.numerics.significance import Test

INFLUENTIAL = 0.5  # a Cook's distance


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
        own = residuals.design_leverage()
        left = 1 - residuals.group_leverage()
        h = np.minimum(own / np.maximum(left, 1 - SATURATED), 1)
        return cls._of(residuals, h, left - own, own, residuals.estimate.rank)

    @classmethod
    def as_tabulated(cls, residuals: Residuals) -> "Influence":
        """Give the whole leverage, and count absorbed effects as coefficients, as dummies are."""
        estimate = residuals.estimate
        h = residuals.leverage()
        pull = residuals.design_leverage() if estimate.recipe.random else h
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


def largest_studentized(residuals: Residuals) -> float:
    studentized = Influence.of(residuals).studentized
    return float(np.nan_to_num(np.abs(studentized), posinf=1e150).max())


def outlier_test(estimate: Estimate, largest: float) -> Test:
    df = np.inf if estimate.is_scale_known else estimate.df_resid - 1
    p_value = min(estimate.nobs * float(t_p_value(largest, df)), 1.0)
    return Test("the largest studentized residual, Bonferroni", largest, df, p_value)
