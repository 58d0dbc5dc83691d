"""The equation of a curve in one number."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from probreg.data.columns import Column
from probreg.design.rows import Rows
from probreg.design.setting import Choices
from probreg.design.variables import Variable
from probreg.estimators.estimate import Estimate
from probreg.formula.expressions import calls
from probreg.formula.transforms import TRANSFORMS
from probreg.inference.questions.averaging import Averaging
from probreg.inference.questions.curves import drawn_rows
from probreg.inference.questions.means import Means
from probreg.inference.questions.structure import has_levels

PROBES = 200


class Summand(NamedTuple):
    """A coefficient times a column of the design, by its name, or a power of the variable."""

    coefficient: float
    column: str | int
    size: float  # the most that it adds in these rows


class Equation(NamedTuple):
    """The fitted mean as a sum."""

    variable: Variable
    summands: list[Summand]


def equation_of(estimate: Estimate, rows: Rows, variables: dict[str, Variable]) -> Equation | None:
    """Write out a model whose columns can each be named, or that is one `poly`. Splines cannot."""
    recipe = estimate.recipe
    design = recipe.design
    if len(design.uses) != 1 or recipe.groupings or len(estimate.coordinates.aliased):
        return None
    [variable] = (variables[name] for name in design.uses)
    if has_levels(variable) or recipe.kinds[variable.name] == "date":
        return None
    sample = variable.values(drawn_rows(rows))
    x = np.unique(np.quantile(sample, np.linspace(0, 1, PROBES), method="nearest"))
    choices = Choices(variable.name, x.tolist(), Column("float", x))
    columns = Means.at(estimate, rows, variables, choices, Averaging()).averages.forms[:, 0]
    factors = design.factors.values()
    functions = [call.function for factor in factors for call in calls(factor.expression.root)]
    is_learnt = bool(TRANSFORMS.keys() & functions)  # from the data, as a centre or a knot is
    if functions == ["poly"]:  # whose columns mean nothing to a reader
        degree = sum(factor.width for factor in factors)
        coefficients = Polynomial.fit(x, columns @ estimate.params, degree).convert().coef
        columns = np.vander(x, len(coefficients), increasing=True)
        names: list[str | int] = list(range(len(coefficients)))
    elif all(factor.width == 1 and not factor.levels for factor in factors) and not is_learnt:
        coefficients = estimate.params
        names = [0 if name == "Intercept" else name for name in estimate.names]
    else:
        return None
    sizes = np.abs(coefficients * columns).max(axis=0)
    return Equation(variable, list(map(Summand, coefficients.tolist(), names, sizes)))
