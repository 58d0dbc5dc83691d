"""Lines that the priors allow, along one variable, with the data as it is."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probreg.bayes.answers.questions import draws_of
from probreg.bayes.posterior import PosteriorRecord
from probreg.design.recipe import Recipe
from probreg.design.rows import Rows
from probreg.design.setting import find_variable
from probreg.design.variables import Variable
from probreg.errors import ProbregError
from probreg.inference.questions.averaging import Averaging
from probreg.inference.questions.curves import Axis, drawn_along, drawn_rows
from probreg.inference.questions.level_curves import grouping_named
from probreg.inference.questions.means import Means
from probreg.numerics.arrays import Array

DRAWN_LINES = 40
BAND = (0.025, 0.975)


class LineSet(NamedTuple):
    """For one value of any second variable: draws of the adjusted mean, and the rows."""

    label: object
    lines: Array  # draws × grid
    band: Array  # the lower and upper limits of all the draws
    x: Array
    y: Array


@dataclass(frozen=True, eq=False)
class PriorLines:
    """All that the plot of the priors' lines shows."""

    recipe: Recipe
    variable: Variable
    axis: Axis
    by: Variable | None
    sets: list[LineSet]
    averaged: list[str]  # the other variables


def prior_lines(
    prior: PosteriorRecord,
    rows: Rows,
    variables: dict[str, Variable],
    of: str | None,
    by: str | None,
) -> PriorLines:
    """Leave the points unadjusted, as only the fit could adjust them."""
    estimate = prior.estimate
    recipe = estimate.recipe
    if by not in recipe.design.uses and grouping_named(recipe, variables, by) is not None:
        raise ProbregError(f"Under the priors alone, all levels of {by!r} are alike. Drop by=.")
    variable = drawn_along(estimate, variables, of, by)
    second = None if by is None else find_variable(recipe, variables, by)
    chunk = drawn_rows(rows)
    response = recipe.response_of(chunk)
    axis = Axis.along(estimate, variable, variable.values(chunk))
    split = Axis.across(estimate, second, second.values(chunk)) if second else None
    sets = []
    for place, label in enumerate(split.choices.labels if split else [None]):
        averaging = Averaging(at={split.choices.name: label} if split else {})
        question = Means.at(estimate, rows, variables, axis.choices, averaging).question()
        lines = np.concatenate(draws_of(question, prior))
        band = np.quantile(lines, BAND, axis=0)
        is_shown = ~np.isnan(axis.places) & (split.places == place if split else True)
        x, y = axis.places[is_shown], response[is_shown]
        sets.append(LineSet(label, lines[:DRAWN_LINES], band, x, y))
    averaged = [name for name in recipe.design.uses if name not in (variable.name, by)]
    return PriorLines(recipe, variable, axis, second, sets, averaged)
