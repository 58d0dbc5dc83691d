"""The shapes in which results come back: a table of estimates, and a test."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from probreg.core.arrays import Array
from probreg.core.distributions import t_critical, t_p_value
from probreg.present.document import html
from probreg.present.numbers import p_text, significant


@dataclass(frozen=True)
class Test:
    """A hypothesis test: F on `df` and `df_denom` degrees of freedom, or χ² on `df` alone.

    A test that cannot be computed holds NaN, and `reason` says why.
    """

    __test__ = False  # not for pytest to collect

    hypothesis: str
    statistic: float = np.nan
    df: float = np.nan
    p_value: float = np.nan
    df_denom: float = np.nan
    reason: str = ""

    @property
    def outcome(self) -> str:
        """The result as it is quoted in prose."""
        if self.reason:
            return f"not available, as {self.reason}"
        name = (
            f"chi2({self.df:g})"
            if np.isnan(self.df_denom)
            else f"F({self.df:g}, {round(self.df_denom, 1):.12g})"
        )
        return f"{name} = {significant(self.statistic)}, {p_text(self.p_value)}"

    def _repr_html_(self) -> str:
        return html(repr(self))

    def __repr__(self) -> str:
        return f"Test of {self.hypothesis}: {self.outcome}"


def t_statistics(estimates: Array, errors: Array) -> Array:
    """Divide, giving NaN where a perfect fit leaves no error to divide by."""
    return np.divide(estimates, errors, out=np.full(len(errors), np.nan), where=errors > 0)


def estimates_table(
    index: Any, estimates: Array, errors: Array, df: Array, alpha: float
) -> pd.DataFrame:
    statistics, margins = t_statistics(estimates, errors), t_critical(alpha, df) * errors
    columns = {
        "estimate": estimates,
        "std_error": errors,
        "statistic": statistics,
        "df": np.where(np.isnan(estimates), np.nan, df),
        "p_value": t_p_value(statistics, df),
        "lower": estimates - margins,
        "upper": estimates + margins,
    }
    return pd.DataFrame(np.array(list(columns.values())).T, index=index, columns=list(columns))
