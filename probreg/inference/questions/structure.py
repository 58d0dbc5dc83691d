"""What the terms of a model say of its study: what interacts, and what is followed over time."""

import numpy as np

from probreg.design.recipe import Recipe
from probreg.design.variables import Variable
from probreg.formula.expressions import Expression, calls
from probreg.inference.questions.times import is_calendar, is_event_time, is_time

MOST_FACTORS = 8  # of an experiment
MOST_TREATMENTS = 12  # the levels of a factor, all of which are told


def partners_of(recipe: Recipe, name: str) -> list[str]:
    """Name the variables that one interacts with."""
    design = recipe.design
    terms = (
        [column for factor in term for column in design.factors[factor].expression.columns]
        for term in design.terms
        if len(term) > 1
        or not all(_is_separable(design.factors[factor].expression) for factor in term)
    )
    shared = (column for columns in terms if name in columns for column in columns)
    return [column for column in dict.fromkeys(shared) if column != name]


def _is_separable(expression: Expression) -> bool:
    """Tell x + z and log(x / z), in which each column counts by itself, from x * z."""
    functions = [call.function for call in calls(expression.root)]
    is_logged = functions[-1:] in (["log"], ["log2"], ["log10"])
    allowed = {"multiply", "divide"} if is_logged else {"add", "subtract"}
    return allowed.issuperset(functions[:-1] if is_logged else functions)


def has_levels(variable: Variable) -> bool:
    """Tell whether it is a factor, or a number with two values, such as 0 and 1 or -1 and 1."""
    if (moments := variable.moments) is None:
        return True
    # Only then is the variance the greatest that its mean and range allow.
    greatest = (moments.mean - moments.low) * (moments.high - moments.mean)
    return bool(np.isclose(moments.sd**2, greatest, rtol=1e-9, atol=0))


def time_crossed_with(recipe: Recipe, variables: dict[str, Variable], name: str) -> Variable | None:
    """Give the time over which the model lets a variable's effect change."""
    if is_time(recipe, variables[name]):
        return None
    partners = (variables[partner] for partner in partners_of(recipe, name))
    return next((partner for partner in partners if is_time(recipe, partner)), None)


def arms_over_time(recipe: Recipe, variables: dict[str, Variable]) -> dict[str, Variable]:
    """Give each factor whose levels are followed over time, with that time."""
    factors = (name for name in recipe.design.uses if has_levels(variables[name]))
    return {name: time for name in factors if (time := time_crossed_with(recipe, variables, name))}


def is_experiment(recipe: Recipe, variables: dict[str, Variable]) -> bool:
    """Tell whether the terms are a few factors, with at most one covariate.

    A calendar among them, or the time since an event, marks a panel or a series instead.
    """
    used = [variables[name] for name in recipe.design.uses]
    factors = list(filter(has_levels, used))
    return (
        1 <= len(factors) <= MOST_FACTORS
        and len(used) - len(factors) <= 1
        and not any(is_calendar(recipe, term) or is_event_time(recipe, term) for term in used)
    )
