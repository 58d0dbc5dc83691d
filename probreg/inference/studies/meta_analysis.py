"""The studies of a meta-analysis, each with its own interval."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.data.labels import level_text
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.questions.curves import drawn_rows
from probreg.inference.tables import coefficients
from probreg.numerics.distributions import t_critical

COLUMNS = ["estimate", "lower", "upper"]


class Studies(NamedTuple):
    """Estimates with their limits. A meta-regression has no one pooled estimate."""

    table: pd.DataFrame
    pooled: pd.DataFrame
    rows: int  # from which those of the table were drawn


def studies_of(covariance: Covariance, rows: Rows) -> Studies | None:
    """Known variances without a random effect may be any measurements, unless they are pooled."""
    estimate = covariance.estimate
    recipe = estimate.recipe
    is_pooled = estimate.names == ["Intercept"]
    if not (recipe.is_meta_regression or (estimate.is_scale_known and is_pooled)):
        return None
    chunk = drawn_rows(rows)
    batch = Batch(recipe, chunk)
    assert batch.given_precision is not None
    labels = [f"row {level_text(label)}" for label in chunk.index]
    if recipe.random:
        levels = max((grouping.levels for grouping in recipe.random), key=len)
        labels = list(map(level_text, levels.labels[levels.codes(chunk)]))
    y = batch.y[0] + estimate.response_shift
    margins = t_critical(0.05, np.inf) / np.sqrt(batch.given_precision)
    table = pd.DataFrame(np.column_stack([y, y - margins, y + margins]), labels, COLUMNS)
    pooled = coefficients(covariance).frame[COLUMNS].iloc[: int(is_pooled)]
    return Studies(table, pooled, rows.row_counts.used)
