"""Terms that the others nearly explain."""

import numpy as np
import pandas as pd

from probreg.design.coding.design import term_name
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array, column_squares
from probreg.numerics.factor import Triangle, inverse


def vif(estimate: Estimate) -> pd.DataFrame:
    """Give Fox and Monette's (1992) generalised VIF: det(R_tt)·det((R⁻¹)_tt) for each term t."""
    coordinates = estimate.coordinates
    columns = coordinates.kept
    if coordinates.has_constant:  # one column is spent on the constant
        shares = np.abs(coordinates.basis @ coordinates.ones) * coordinates.typical
        columns = np.delete(columns, np.argmax(shares[columns] > 1e-8 * shares.max()))
    r = dual = centred = coordinates.centred(coordinates.r[:, columns])
    if len(columns):
        r = Triangle.of(centred / np.sqrt(column_squares(centred))).r
        dual = inverse(r).T
    place = {column: position for position, column in enumerate(columns.tolist())}
    table = {}
    for term, own in estimate.recipe.design.term_columns.items():
        if term:
            kept = [place[column] for column in own if column in place]
            log = _log_det(r[:, kept]) + _log_det(dual[:, kept]) if kept else np.nan
            table[term_name(term)] = np.exp(log), len(kept)
    return pd.DataFrame.from_dict(table, "index", columns=["gvif", "df"]).rename_axis("term")


def _log_det(columns: Array) -> float:
    """Give that of the columns' Gram matrix."""
    return 2 * np.log(np.abs(Triangle.of(columns).r.diagonal())).sum()
