"""An experiment's analysis of variance."""

from typing import NamedTuple

import pandas as pd

from probreg.design.variables import Variable
from probreg.inference.covariances.covariance import Covariance, classical
from probreg.inference.questions.structure import is_experiment
from probreg.inference.testing.anova import anova


class Anova(NamedTuple):
    """Tests of type 2. Those of plain least squares have sums of squares, and a residual's."""

    table: pd.DataFrame
    residual: tuple[float, float] | None  # the sum of squares and its df


def anova_of(covariance: Covariance, variables: dict[str, Variable]) -> Anova | None:
    """Give the textbook's table where it applies, with the p of any robust errors beside it."""
    estimate = covariance.estimate
    recipe = estimate.recipe
    has_one_test = estimate.df_model < 2  # which the answer's interval already is
    if has_one_test or not (estimate.ssr and is_experiment(recipe, variables)):
        return None
    quoted = anova(covariance, 2)
    has_own_errors = recipe.random or recipe.correlation or recipe.has_precisions or recipe.survey
    if has_own_errors or covariance.allows_dependence or estimate.description.resistance:
        quoted.insert(2, "df_denom", pd.Series(quoted.attrs["df_denom"]))
        return Anova(quoted.drop(columns="sum_sq"), None)
    table = quoted
    if not covariance.is_model_based:
        table = anova(classical(estimate), 2).assign(robust_p_value=quoted["p_value"])
    table.insert(2, "mean_sq", table["sum_sq"] / table["df"])
    return Anova(table, (estimate.ssr, estimate.df_resid))
