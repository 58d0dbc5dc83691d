"""The errors' parameters, as tables."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from probreg.design.mask import shown_name
from probreg.design.time.correlation import Unstructured
from probreg.estimators.description import Feature
from probreg.estimators.estimate import Estimate, Interval
from probreg.estimators.variance.fitting import VarianceEstimate
from probreg.numerics.distributions import t_critical

AT_BOUND = "it is at the end of its range, where only its interval says how well it is known"
IGNORES_DESIGN = "its usual interval would ignore the survey's weights and design"
NO_CORRELATION = "one of its sds is zero"


def error_table(
    intervals: Mapping[str, Interval],
    variance: VarianceEstimate | None,
    alpha: float,
    is_sample: bool,
) -> pd.DataFrame:
    rows = dict(intervals)
    if variance:
        slopes = zip(variance.names[1:], variance.gamma[1:], variance.std_errors[1:], strict=True)
        for name, slope, std_error in slopes:
            margin = float(t_critical(alpha, np.inf)) * std_error
            rows[f"log variance: {name}"] = Interval(
                slope, std_error, slope - margin, slope + margin
            )
    index = pd.Index(rows, name="term", dtype=str)
    table = pd.DataFrame(list(rows.values()), index, Interval._fields, float)
    table.attrs["reasons"] = {
        name: NO_CORRELATION if np.isnan(row.estimate) else AT_BOUND
        for name, row in rows.items()
        if np.isnan(row.std_error)
    }
    if is_sample:
        table.iloc[:, 1:] = np.nan
        table.attrs["reasons"] = dict.fromkeys(rows, IGNORES_DESIGN)
    return table


def error_covariance(estimate: Estimate) -> pd.DataFrame:
    estimate.kind.require(Feature.ERROR_COV)
    correlation = estimate.recipe.correlation
    assert isinstance(correlation, Unstructured)
    name = correlation.timing.time.name
    labels = estimate.recipe.original_values(name, correlation.labels)
    index = pd.Index(labels, name=shown_name(name))
    return pd.DataFrame(estimate.scale * correlation.covariance, index, index)
