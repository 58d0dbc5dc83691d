"""A report's section on the groups."""

from collections.abc import Iterator

import pandas as pd

from probreg.estimators.estimate import Estimate
from probreg.inference.group_tables import group_effects
from probreg.report.formats.document import Table
from probreg.report.page.elements import Element, Fold
from probreg.report.plots.groups import group_panels
from probreg.report.summaries.groups import error_parameters
from probreg.report.words.wording import Wording


def group_elements(estimate: Estimate, wording: Wording) -> Iterator[Element]:
    names = wording.names(grouping.name for grouping in estimate.recipe.groupings)
    response = wording.with_units(estimate.recipe.response)
    if components := estimate.description.variance_components:
        yield f"How far each {names} departs from the average, in {response}."
        if not estimate.is_scale_known:
            yield (
                "Differences between the groups make up "
                f"{components.between / components.total:.0%} of the variation that the model's "
                "variables leave."
            )
        spread: list[Element] = list(error_parameters(estimate))
    else:
        yield (
            f"Each {names} has a baseline of its own, so the answer comes from differences within "
            f"them. Here are those baselines, in {response}."
        )
        spread = list(_absorbed(estimate, wording))
    yield group_panels(estimate, wording.name)
    yield Fold("The spread of the groups", spread)


def _absorbed(estimate: Estimate, wording: Wording) -> Iterator[Element]:
    groupings = estimate.recipe.groupings
    yield (
        "Here is the spread of those intercepts about their mean. It includes their errors, so it "
        "overstates how much levels with few rows differ."
    )
    rows = []
    for position in range(len(groupings)):
        effects = group_effects(estimate, position)["Intercept"]
        quartiles = (effects - effects.mean()).quantile([0, 0.25, 0.5, 0.75, 1])
        rows.append([len(effects), effects.std(), *quartiles])
    columns = ["levels", "sd", "least", "25%", "median", "75%", "greatest"]
    index = pd.Index([wording.name(grouping.name) for grouping in groupings], name="group")
    yield Table(pd.DataFrame(rows, index, columns))
    if len(groupings) > 1:
        yield (
            "Only levels that shared rows connect can be compared. Where they are not all "
            "connected, as when one grouping lies within another, the spread depends on which "
            "levels are the baselines."
        )
