"""A report's section on the groups."""

from collections.abc import Iterator

import pandas as pd

from probreg.estimators.estimate import Estimate
from probreg.estimators.groups.mixed import Mixed
from probreg.inference.group_tables import group_effects
from probreg.report.document import Table
from probreg.report.groups import random_effects
from probreg.report.page import Element
from probreg.report.plots.groups import group_panels


def group_elements(estimate: Estimate) -> Iterator[Element]:
    if isinstance(estimate, Mixed):
        yield "How far the levels of each grouping depart from the coefficients above."
        yield from random_effects(estimate)
    else:
        yield from _absorbed(estimate)
    if panels := group_panels(estimate):
        yield panels


def _absorbed(estimate: Estimate) -> Iterator[Element]:
    groupings = estimate.recipe.groupings
    yield (
        "Each level has its own intercept, so the slopes come from differences within levels. "
        f"Here is the spread of those intercepts about their mean, in units of "
        f"{estimate.recipe.response}. It includes their errors, so it overstates how much levels "
        "with few rows differ."
    )
    rows = []
    for position in range(len(groupings)):
        effects = group_effects(estimate, position)["Intercept"]
        ends = (effects - effects.mean()).quantile([0, 0.25, 0.5, 0.75, 1])
        rows.append([len(effects), effects.std(), *ends])
    columns = ["levels", "sd", "least", "25%", "median", "75%", "greatest"]
    yield Table(
        pd.DataFrame(rows, pd.Index([own.name for own in groupings], name="group"), columns)
    )
    if len(groupings) > 1:
        yield (
            "Only levels that shared rows connect can be compared. Where they are not all "
            "connected, as when one grouping lies within another, the spread depends on which "
            "levels are the baselines."
        )
