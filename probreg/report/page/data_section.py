"""A report's section on the data: the rows, and each variable's range and centre or levels."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from probreg.design.variables import Variable
from probreg.errors import counted
from probreg.report.formats.document import Table
from probreg.report.page.analysis import Answers
from probreg.report.page.elements import Element
from probreg.report.summaries.fit import named
from probreg.report.words.wording import Wording

MOST_LEVELS = 8


def data_elements(answers: Answers) -> Iterator[Element]:
    wording = answers.wording
    yield " ".join(_rows(answers))
    numbers = []
    dates = {}
    factors = {}
    for variable in answers.variables.values():
        if variable.factor:
            factors[variable.name] = _levels(variable, wording)
        elif variable.moments and wording.recipe.kinds[variable.name] == "date":
            dates[variable.name] = _span(variable, wording)
        elif variable.moments:
            numbers.append(variable)
    if numbers:
        index = pd.Index([wording.with_units(number.name) for number in numbers], name="variable")
        cells = [_number(number, wording) for number in numbers]
        yield Table(pd.DataFrame(cells, index, ["mean", "sd", "lowest", "highest"]))
    facts = dates | factors
    rows = answers.fit.estimate.row_counts.used
    group_counts = dict(answers.fit.covariance.clusterings)
    group_counts |= {grouping.name: len(grouping.levels) for grouping in wording.recipe.groupings}
    for name, count in group_counts.items():
        facts[name] = f"{counted(count, 'group')}, of {rows / count:,.1f} rows on average"
    yield {wording.with_units(name): text for name, text in facts.items()}


def _rows(answers: Answers) -> Iterator[str]:
    wording = answers.wording
    recipe = wording.recipe
    counts = answers.fit.estimate.row_counts
    if group := answers.fit.spec.group:
        yield f"This is the fit of one group, the rows with {group}."
    causes = [f"{counts.excluded:,} outside the chosen subset"] if counts.excluded else []
    causes += [f"{count:,} with no {wording.name(name)}" for name, count in counts.missing.items()]
    if counts.weightless:
        causes.append(f"{counts.weightless:,} with a weight of 0")
    if counts.alone:
        causes.append(f"{counts.alone:,} alone in a group")
    if dropped := counts.given - counts.used:
        yield (
            f"Of {counts.given:,} rows, {counts.used:,} are used and {dropped:,} left out: "
            f"{named(causes)}. The figures here describe those in use."
        )
    else:
        yield f"All {counts.used:,} rows are used."
    if recipe.weight_type == "frequency":
        yield f"They stand for {counted(recipe.observations(counts), 'observation')}."
    elif recipe.weights:
        yield f"The model weights them by {wording.name(recipe.weights.name)}; this table does not."


def _number(variable: Variable, wording: Wording) -> list[str]:
    moments = variable.moments
    assert moments is not None
    sd = np.sqrt(moments.squares / max(moments.count - 1, 1))
    values = (moments.mean, sd, moments.low, moments.high)
    return [wording.value(float(value), variable.name, with_units=False) for value in values]


def _span(variable: Variable, wording: Wording) -> str:
    assert variable.moments is not None
    ends = (variable.moments.low, variable.moments.high)
    return "from " + " to ".join(wording.value(float(end), variable.name) for end in ends)


def _levels(variable: Variable, wording: Wording) -> str:
    assert variable.counts is not None
    counts = variable.counts
    is_cut = len(counts) > MOST_LEVELS
    codes = np.argsort(-counts, kind="stable")[:MOST_LEVELS] if is_cut else range(len(counts))
    shown = ", ".join(
        f"{wording.value(variable.levels[code], variable.name, False)} ({counts[code]:,.0f})"
        for code in codes
    )
    which = "; the commonest, with their rows" if is_cut else ", with their rows"
    return f"{counted(len(counts), 'level')}{which}: {shown}"
