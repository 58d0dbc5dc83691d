"""The variables that a report is about."""

from probreg.design.recipe import Recipe
from probreg.design.variables import Variable
from probreg.formula.lags import with_inputs
from probreg.inference.questions.structure import (
    MOST_TREATMENTS,
    arms_over_time,
    has_levels,
    is_experiment,
)
from probreg.inference.questions.times import is_calendar, is_event_time

MOST_BY_DEFAULT = 3
FEW_LEVELS = 6  # a factor with more is taken for a control
BLOCKS = ("block", "rep", "replicate", "batch", "subject")  # what an experiment is not about


def made_from(recipe: Recipe, *columns: str) -> set[str]:
    """Add to some columns those of which they are lags or differences."""
    return with_inputs(recipe.lagging.lags if recipe.lagging else (), columns)


def lags_of_response(recipe: Recipe) -> list[str]:
    """Name the variables that are lags of the response."""
    response = made_from(recipe, *recipe.responses[0].columns)
    lags = {lag.name for lag in recipe.lagging.lags} if recipe.lagging else set()
    return [
        name
        for name in recipe.design.uses
        if name in lags and made_from(recipe, name) - lags <= response
    ]


def variables_meant(recipe: Recipe, name: str) -> list[str]:
    """Take a column, a factor such as log(x), or a column that enters only by its lags."""
    design = recipe.design
    if name in design.factors and name not in design.uses:
        return list(design.factors[name].expression.columns)
    if name in design.uses:
        return [name]
    return [used for used in design.uses if name in made_from(recipe, used)]


def default_variables(recipe: Recipe, variables: dict[str, Variable]) -> list[str]:
    """Go by the formula's order, but with what is followed over time first, and blocks last.

    Picking the clearest effects would exaggerate them.
    """
    groups = {name for grouping in recipe.groupings for name in grouping.levels.columns}
    groups.update(cluster.columns[0] for cluster in recipe.clusters if len(cluster.columns) == 1)
    if recipe.timing and recipe.timing.panel:
        groups.update(recipe.timing.panel.columns)
    past = lags_of_response(recipe)
    arms = arms_over_time(recipe, variables)
    others = [variables[name] for name in recipe.design.uses if name not in groups]
    others = [variable for variable in others if not variable.is_constant]
    if events := [variable.name for variable in others if is_event_time(recipe, variable)]:
        crossed = [name for name, time in arms.items() if time.name in events]
        return crossed or events
    has_factors = is_experiment(recipe, variables)
    most_levels = MOST_TREATMENTS if has_factors and all(map(has_levels, others)) else FEW_LEVELS
    untold = {*past, *(time.name for time in arms.values() if time.factor)}

    def priority(variable: Variable) -> tuple[bool, bool]:
        return variable.name not in arms, variable.name.lower() in BLOCKS

    wanted = [
        variable
        for variable in sorted(others, key=priority)
        if len(variable.levels) <= most_levels
        and variable.name not in untold
        and not is_calendar(recipe, variable)
    ]
    trends = [variable for variable in others if variable.moments and not variable.is_binary]
    is_sole = len(recipe.design.uses) == 1  # and so it is a control for nothing
    sole = [variable for variable in others if is_sole and not is_calendar(recipe, variable)]
    names = [variable.name for variable in wanted or trends or sole]
    return names if has_factors else names[:MOST_BY_DEFAULT]
