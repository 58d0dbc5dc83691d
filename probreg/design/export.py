"""A design as patsy's DesignInfo, through which statsmodels can predict from a frame."""

from functools import partial

import numpy as np
import pandas as pd
import patsy

from probreg.data.frames import Frame
from probreg.design.coding.factors import Factor, described
from probreg.design.mask import Mask
from probreg.design.preparing.binding import Binder
from probreg.design.recipe import Recipe
from probreg.formula.expressions import Scope
from probreg.numerics.arrays import Array
from probreg.spec import Data


def design_info(recipe: Recipe) -> patsy.DesignInfo:
    return described(recipe.design.terms, recipe.design.factors, partial(_values, recipe.scope))


def _values(scope: Scope, factor: Factor, data: Data) -> Array:
    """Evaluate a factor on new rows, leaving gaps where patsy expects them."""
    data = pd.DataFrame(data)
    columns = factor.expression.columns
    binder = Binder(Frame(data, data.columns, data.index), None)
    for column in columns:
        binder.argument("column", column)
    [whole] = binder.selected().chunks(len(data))
    chunk, rows = Mask(columns, scope).usable(whole)
    encoded = factor.encode(factor.expression.evaluate(chunk, scope))
    values = np.full((len(data), factor.width), np.nan, object if factor.levels else float)
    complete = np.array(factor.levels, object)[encoded] if factor.levels else encoded
    values[rows] = np.atleast_2d(complete).T
    return values[:, 0] if factor.levels else values
