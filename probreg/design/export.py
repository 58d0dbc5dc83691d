"""A design as patsy's DesignInfo, through which statsmodels can predict from a frame."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from probreg.data.frames import Frame
from probreg.design.binding import Binder
from probreg.design.coding import Factor, described
from probreg.design.expressions import Scope
from probreg.design.recipe import Recipe
from probreg.design.table import Mask


def design_info(recipe: Recipe) -> Any:
    return described(recipe.design.terms, recipe.design.factors, partial(_values, recipe.scope))


def _values(scope: Scope, factor: Factor, data: Any) -> Any:
    """Evaluate a factor on new rows, leaving gaps where patsy expects them."""
    data, columns = pd.DataFrame(data), factor.expression.columns
    binder = Binder(Frame(data, data.columns, data.index), None)
    for column in columns:
        binder.argument("column", column)
    [whole] = binder.selected().chunks(len(data))
    chunk, rows = Mask(columns, None, False, scope).usable(whole)
    found = factor.encode(factor.expression.evaluate(chunk, scope))
    values = np.full((len(data), factor.width), np.nan, object if factor.levels else float)
    values[rows] = np.atleast_2d(
        np.array(factor.levels, object)[found] if factor.levels else found
    ).T
    return values[:, 0] if factor.levels else values
