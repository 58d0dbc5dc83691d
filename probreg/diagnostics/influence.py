"""Single rows that matter too much, and terms that overlap."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from probreg.core.arrays import Array, column_squares, weighted_sum
from probreg.core.distributions import t_critical, t_p_value
from probreg.core.factor import Triangle, inverse
from probreg.core.sandwich import SATURATED
from probreg.design.design import term_name
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.inference.estimate import Estimate, Residuals
from probreg.inference.records import Test

MEASURES = ["leverage", "studentized", "cooks_distance", "dffits"]
INFLUENTIAL = 0.5  # a Cook's distance
NAMED_ROWS = 5


def measures(at: Residuals) -> Array:
    """Give the four measures of each row. With frequency weights they are those of one copy."""
    estimate, h = at.estimate, at.leverage()
    room = np.where(h > SATURATED, np.nan, 1 - h)
    internal = at.e / np.sqrt(room * (estimate.scale or np.nan))
    external = internal
    if not estimate.known:
        external = internal * np.sqrt(
            (estimate.df_resid - 1) / np.maximum(estimate.df_resid - internal**2, 0)
        )
    odds = h / room
    return np.array(
        [h, external, internal**2 * odds / estimate.solution.rank, external * np.sqrt(odds)]
    )


def influence(estimate: Estimate, rows: Rows) -> pd.DataFrame:
    table = rows.labelled(lambda batch: measures(Residuals(estimate, batch)))
    table.columns = MEASURES
    return table


@dataclass(frozen=True)
class Extremes:
    """The rows that stand out, worst first."""

    test: Test
    cutoff: float  # a studentized residual past this is an outlier
    outlier_count: int
    outliers: list[Any]
    influential: list[Any]
    largest_cooks: float


def extremes(estimate: Estimate, rows: Rows, alpha: float) -> Extremes:
    df = np.inf if estimate.known else estimate.df_resid - 1
    cutoff = t_critical(alpha / estimate.nobs, df)

    def summarise(batch: Batch) -> tuple[Any, ...]:
        at = Residuals(estimate, batch)
        sizes = np.nan_to_num(np.abs(measures(at)[1:3]), posinf=1e150)
        tops = np.argpartition(-sizes, min(NAMED_ROWS, batch.size) - 1)[:, :NAMED_ROWS]
        named = (
            list(zip(size[top], batch.chunk.index[top].tolist(), strict=True))
            for size, top in zip(sizes, tops, strict=True)
        )
        return weighted_sum(sizes[0] > cutoff, at.counts), *named

    count, *found = rows.total(summarise)
    outlying, pulling = (sorted(pairs, key=lambda pair: -pair[0])[:NAMED_ROWS] for pairs in found)
    largest = float(outlying[0][0])
    test = Test(
        "the largest studentized residual, Bonferroni",
        largest,
        df,
        min(estimate.nobs * t_p_value(largest, df), 1.0),
    )
    outliers = [label for size, label in outlying if size > cutoff]
    influential = [label for size, label in pulling if size > INFLUENTIAL]
    return Extremes(test, cutoff, int(count), outliers, influential, float(pulling[0][0]))


def vif(estimate: Estimate) -> pd.DataFrame:
    """Give Fox and Monette's (1992) generalised VIF: det(R_tt)·det((R⁻¹)_tt) for each term t."""
    solution = estimate.solution
    columns = solution.kept
    if solution.has_constant:  # one column is spent on the constant
        shares = np.abs(solution.basis @ solution.ones) * solution.typical
        columns = np.delete(columns, np.argmax(shares[columns] > 1e-8 * shares.max()))
    centred = solution.centred(solution.r[:, columns])
    r = Triangle.of(centred / np.sqrt(column_squares(centred))).r if len(columns) else centred
    dual = inverse(r).T if len(columns) else r
    place, table = {column: at for at, column in enumerate(columns.tolist())}, {}
    for term, own in estimate.recipe.design.term_columns.items():
        if term:
            at = [place[column] for column in own if column in place]
            logs = [
                np.log(np.abs(Triangle.of(m[:, at]).r.diagonal())).sum() for m in (r, dual) if at
            ]
            table[term_name(term)] = np.exp(2 * sum(logs)) if at else np.nan, len(at)
    return pd.DataFrame.from_dict(table, "index", columns=["gvif", "df"]).rename_axis("term")
