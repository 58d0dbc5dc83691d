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
        first_in_constant = np.argmax(shares[columns] > 1e-8 * shares.max())
        columns = np.delete(columns, first_in_constant)
    r = inverse_r = centred = coordinates.centred(coordinates.r[:, columns])
    if len(columns):
        r = Triangle.of(centred / np.sqrt(column_squares(centred))).r  # r'r is R, the correlations
        inverse_r = inverse(r).T
    positions = {column: position for position, column in enumerate(columns.tolist())}
    table = {}
    for term, term_columns in estimate.recipe.design.term_columns.items():
        if term:
            kept = [positions[column] for column in term_columns if column in positions]
            log_gvif = _log_det(r[:, kept]) + _log_det(inverse_r[:, kept]) if kept else np.nan
            table[term_name(term)] = np.exp(log_gvif), len(kept)
    return pd.DataFrame.from_dict(table, "index", columns=["gvif", "df"]).rename_axis("term")


def _log_det(columns: Array) -> float:
    """Give the log-determinant of the columns' Gram matrix."""
    return 2 * np.log(np.abs(Triangle.of(columns).r.diagonal())).sum()
