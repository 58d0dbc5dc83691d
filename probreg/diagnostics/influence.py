"""Single rows that matter too much."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.design.rows import Rows
from probreg.estimators.estimate import SATURATED, Estimate, Residuals
from probreg.numerics.arrays import Array, or_ones, weighted
from probreg.numerics.distributions import t_p_value
from probreg.numerics.significance import Significance

INFLUENTIAL = 0.5  # a Cook's distance


class Influence(NamedTuple):
    """The measures of each row. With frequency weights they are those of one copy."""

    leverage: Array
    studentized: Array
    cooks_distance: Array
    dffits: Array

    @classmethod
    def of(cls, residuals: Residuals) -> "Influence":
        """Measure the influence on the coefficients, with any groups' effects refitted too.

        The leverage is then a share of what the groups leave of the row.
        """
        weights = residuals.batch.sampling_weights
        design_h = weighted(residuals.design_leverage(), weights)
        left_by_groups = 1 - or_ones(weights, len(design_h)) * residuals.group_leverage()
        h = np.minimum(design_h / np.maximum(left_by_groups, 1 - SATURATED), 1)
        return cls._of(residuals, h, left_by_groups - design_h, design_h, residuals.estimate.rank)

    @classmethod
    def as_tabulated(cls, residuals: Residuals) -> "Influence":
        """Give the whole leverage, and count absorbed effects as coefficients, as dummies are."""
        estimate = residuals.estimate
        h = residuals.leverage()
        coefficients_h = residuals.design_leverage() if estimate.recipe.random else h
        return cls._of(residuals, h, 1 - h, coefficients_h, estimate.parameters)

    @classmethod
    def _of(
        cls,
        residuals: Residuals,
        h: Array,
        one_minus_h: Array,
        coefficients_h: Array,
        parameters: int,
    ) -> "Influence":
        """Take the `h` to show, 1 less the whole leverage, and its part from the coefficients."""
        estimate = residuals.estimate
        one_minus_h = np.where(one_minus_h < 1 - SATURATED, np.nan, one_minus_h)
        # Studentized internally, by the fit's σ, and externally, by that without the row.
        moved = external = internal = residuals.e / np.sqrt(
            one_minus_h * (estimate.scale or np.nan)
        )
        if estimate.description.resistance:  # whose σ no one row moves much, nor a wild one the fit
            moved = internal = internal * np.sqrt(residuals.row_weights())
        elif not estimate.is_scale_known:
            df = estimate.df_resid
            moved = external = internal * np.sqrt((df - 1) / np.maximum(df - internal**2, 0))
        h_ratio = coefficients_h / one_minus_h  # h / (1 - h), without groups
        h_ratio = weighted(h_ratio, residuals.batch.sampling_weights)  # as its residual's square is
        return cls(
            leverage=h,
            studentized=external,
            cooks_distance=internal**2 * h_ratio / parameters,
            dffits=moved * np.sqrt(h_ratio),
        )


def influence(estimate: Estimate, rows: Rows) -> pd.DataFrame:
    table = rows.labelled(lambda batch: np.array(Influence.as_tabulated(estimate.residuals(batch))))
    table.columns = Influence._fields
    return table


def largest_studentized(residuals: Residuals) -> float:
    studentized = Influence.of(residuals).studentized
    return float(np.nan_to_num(np.abs(studentized), posinf=1e150).max())


def outlier_test(estimate: Estimate, largest: float) -> Significance:
    df = np.inf if estimate.is_scale_known else estimate.df_resid - 1
    p_value = min(estimate.nobs * float(t_p_value(largest, df)), 1.0)
    return Significance("the largest studentized residual, Bonferroni", largest, df, p_value)
