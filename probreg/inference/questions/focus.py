"""The variables that a report is about."""

import re

from probreg.data.calendar import DatePart
from probreg.design.recipe import Recipe
from probreg.design.variables import Variable
from probreg.errors import is_number
from probreg.formula.lags import with_inputs

MOST_BY_DEFAULT = 3
FEW_LEVELS = 6  # a factor with more is taken for a control
_PERIOD = re.compile(r"(?i)(.*[_ .])?(year|yr|quarter|month|week|period|wave)([_ .]?\d+)?")
_YEAR_DUMMY = re.compile(r"(?i)(y|d|fy)_?\d\d|\D*(19|20)\d\d")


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


def is_calendar(recipe: Recipe, variable: Variable) -> bool:
    """Tell whether a variable is the time, a date, a year, or a dummy for one year."""
    name = variable.name
    if recipe.kinds[name] == "date" or (recipe.timing and name in recipe.timing.time.columns):
        return True
    if _PERIOD.fullmatch(name) or DatePart.named(name):
        return True
    if variable.is_binary:
        return bool(_YEAR_DUMMY.fullmatch(name))
    return bool(variable.levels) and all(map(_is_year, variable.levels))


def _is_year(level: object) -> bool:
    is_text_or_number = isinstance(level, str) or is_number(level)
    return is_text_or_number and bool(re.fullmatch(r"(19|20)\d\d(\.0)?", str(level)))


def variables_meant(recipe: Recipe, name: str) -> list[str]:
    """Take a column, a factor such as log(x), or a column that enters only by its lags."""
    design = recipe.design
    if name in design.factors and name not in design.uses:
        return list(design.factors[name].expression.columns)
    if name in design.uses:
        return [name]
    return [used for used in design.uses if name in made_from(recipe, used)]


def default_variables(recipe: Recipe, variables: dict[str, Variable]) -> list[str]:
    """Go by the formula's order. Picking the clearest effects would exaggerate them."""
    groups = {name for grouping in recipe.groupings for name in grouping.levels.columns}
    groups.update(name for cluster in recipe.clusters for name in cluster.columns)
    if recipe.timing and recipe.timing.panel:
        groups.update(recipe.timing.panel.columns)
    past = lags_of_response(recipe)
    others = [variables[name] for name in recipe.design.uses if name not in groups]
    others = [variable for variable in others if not variable.is_constant]
    wanted = [
        variable
        for variable in others
        if len(variable.levels) <= FEW_LEVELS
        and variable.name not in past
        and not is_calendar(recipe, variable)
    ]
    trends = [variable for variable in others if variable.moments and not variable.is_binary]
    is_sole = len(recipe.design.uses) == 1  # and so it is a control for nothing
    sole = [variable for variable in others if is_sole and not is_calendar(recipe, variable)]
    return [variable.name for variable in (wanted or trends or sole)[:MOST_BY_DEFAULT]]
