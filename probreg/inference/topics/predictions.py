"""Comparisons of predictions, which mean the same under any formula."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import product

import numpy as np
import pandas as pd

from probreg.design.coding.design import Label
from probreg.design.recipe import Batch
from probreg.design.setting import values_with
from probreg.design.variables import Variable
from probreg.inference.aliasing import identification
from probreg.inference.contrasts import Contrasts
from probreg.inference.questions.averaging import Averaging, average, column_means
from probreg.inference.questions.delta import NEEDS_ALIASED
from probreg.inference.questions.effects import average_effects, effects_on_own_scale
from probreg.inference.questions.means import Means
from probreg.inference.questions.question import Question
from probreg.inference.topics.topic import CannotAsk, Change, Meaning, Posed, Respondent
from probreg.numerics.arrays import Array
from probreg.numerics.block import Block

NEAR = 0.01  # in sds: how far to each side of its mean a number is set, in an interaction


def effects(
    fit: Respondent, averaging: Averaging, of: str | Sequence[str] | None, per_log: bool = False
) -> Posed:
    question = average_effects(fit.estimate, fit.rows, fit.variables, averaging, of, per_log)
    if fit.scale:
        sums = effects_on_own_scale(fit.scale, fit.rows, fit.variables, averaging, of, per_log)
        question = fit.scale.question(sums, question)
    meanings = [
        Meaning(_name(label.name, where), "difference", [_change(fit, label, per_log)], where)
        for label, where in zip(
            question.contrasts.labels, _held(question, averaging, 1), strict=True
        )
    ]
    return Posed(question, meanings)


def means(fit: Respondent, averaging: Averaging, variable: str) -> Posed:
    adjusted = Means.of(fit.estimate, fit.rows, fit.variables, variable, averaging)
    question = adjusted.question()
    if fit.scale:
        sums = _means_on_own_scale(fit, adjusted, averaging)
        question = fit.scale.question(np.concatenate(sums), question)
    meanings = [
        Meaning(_name("mean", where), "mean", where=where)
        for where in _held(question, averaging, 0)
    ]
    return Posed(question, meanings)


def contrasts(
    fit: Respondent, averaging: Averaging, variable: str, against: object, adjust: str | None
) -> Posed:
    adjusted = Means.of(fit.estimate, fit.rows, fit.variables, variable, averaging)
    question = adjusted.differences(against, adjust)
    if fit.scale:
        sums = _means_on_own_scale(fit, adjusted, averaging)
        gaps = [sums[later] - sums[earlier] for earlier, later in adjusted.pairs(against)]
        question = fit.scale.question(np.concatenate(gaps), question)
    meanings = []
    for (level, baseline, *_), where in zip(
        question.index, _held(question, averaging, 2), strict=True
    ):
        where.pop(variable, None)
        name = _name(f"{variable}: {level} - {baseline}", where)
        meanings.append(Meaning(name, "difference", [Change(variable, (baseline, level))], where))
    return Posed(question, meanings)


def overall_mean(fit: Respondent) -> Posed:
    """Ask for the average prediction, which in a model of a mean alone is the intercept."""
    estimate = fit.estimate
    if estimate.recipe.absorbed:
        raise CannotAsk("absorbed effects leave no one mean")
    [row] = column_means(fit.rows, fit.variables).forms[0] - estimate.coordinates.shift
    mean = Contrasts.of_rows(estimate, Block(row[:, None]))
    question = Question(mean, pd.Index(["Intercept"]))
    if scale := fit.scale:

        def sums(batch: Batch, weights: Array) -> Array:
            return scale.sums(batch, batch.values, weights)[None]

        question = scale.question(
            average(fit.rows, fit.variables, Averaging(), sums)[0][0], question
        )
    return Posed(question, [Meaning("Intercept", "mean")])


def interaction(fit: Respondent, of: str, partners: Mapping[str, Sequence[object]]) -> Posed:
    """Ask how a variable's effects change as each partner leaves the first of its values."""
    estimate = fit.estimate
    averaging = Averaging(at=partners)
    by_cell = average_effects(estimate, fit.rows, fit.variables, averaging, of)
    labels = by_cell.contrasts.labels[:: by_cell.cells]
    changes = [[_change(fit, label) for label in labels]]
    differences: list[Array] = [np.eye(len(labels))]
    for name, values in partners.items():
        from_first = np.eye(len(values))[1:] - np.eye(len(values))[0]
        if _has_levels(fit.variables[name]):
            changes.append([Change(name, (values[0], value)) for value in values[1:]])
            differences.append(from_first)
        else:
            changes.append([Change(name)])
            differences.append(from_first / np.ptp(np.array(values, float)))
    weights = reduce(np.kron, differences)
    meanings = [
        Meaning(":".join(_coefficient_name(fit, change) for change in both), "difference", both)
        for both in product(*changes)
    ]
    # A difference may be estimable where the effects are not, as beside absorbed main effects.
    forms = weights @ by_cell.contrasts.matrix.dense.T
    forms[np.abs(forms) < 1e-9 * (np.abs(weights) @ np.abs(by_cell.contrasts.matrix.dense.T))] = 0
    is_unknown = np.logical_or(*identification(estimate, forms))
    reasons = dict.fromkeys(np.flatnonzero(is_unknown).tolist(), NEEDS_ALIASED)
    index = pd.RangeIndex(len(forms))
    question = Question(Contrasts.of_differences(estimate, forms, (), reasons), index)
    if fit.scale:
        sums = effects_on_own_scale(fit.scale, fit.rows, fit.variables, averaging, of)
        question = fit.scale.question(weights @ sums, question)
    return Posed(question, meanings)


def partner_values(fit: Respondent, name: str) -> list[object]:
    """Give a variable's levels with its baseline first, or two values about its mean."""
    variable = fit.variables[name]
    if variable.is_binary:
        return [0, 1]
    if moments := variable.moments:
        return [moments.mean - NEAR * moments.sd, moments.mean + NEAR * moments.sd]
    design = fit.estimate.recipe.design
    baselines = (design.baseline(factor.expression.name) for factor in design.uses[name])
    baseline = next(baselines, None)
    return sorted(variable.levels, key=lambda level: level != baseline)


def _means_on_own_scale(fit: Respondent, adjusted: Means, averaging: Averaging) -> Array:
    """Give values × cells × sums."""
    assert fit.scale is not None
    if adjusted.nested or (averaging.balanced and fit.estimate.recipe.absorbed):
        raise CannotAsk("means over nested or balanced groups cannot be transformed back")
    scale = replace(fit.scale, is_on_grid=averaging.balanced)
    choices = adjusted.choices
    settings = list(map(choices.pick, range(len(choices.labels))))

    def sums(batch: Batch, weights: Array) -> Array:
        return np.array([scale.sums(batch, values_with(batch, each), weights) for each in settings])

    others = {name: value for name, value in (averaging.at or {}).items() if name != choices.name}
    averaging = replace(averaging, at=others)
    return average(fit.rows, fit.variables, averaging, sums, is_linear=False).forms


def _has_levels(variable: Variable) -> bool:
    return variable.is_binary or not variable.moments


def _change(fit: Respondent, label: Label, per_log: bool = False) -> Change:
    if label.baseline is not None:
        return Change(label.term, (label.baseline, label.level))
    return Change(label.term, (0, 1) if fit.variables[label.term].is_binary else None, per_log)


def _coefficient_name(fit: Respondent, change: Change) -> str:
    variable = fit.variables.get(change.variable)
    if change.between is None or (variable and variable.is_binary):
        return change.variable
    return f"{change.variable}[T.{change.between[1]}]"


def _held(question: Question, averaging: Averaging, skipped: int) -> list[dict[str, object]]:
    """Give each row's values of `at` and `by`, which follow some other levels of its index."""
    index = question.index
    in_every_row = {name: values[0] for name, values in averaging.values.items()}
    rows = index if index.nlevels > 1 else [(label,) for label in index]
    names = index.names[skipped:]
    return [in_every_row | dict(zip(names, row[skipped:], strict=True)) for row in rows]


def _name(stem: str, where: Mapping[str, object]) -> str:
    held = ", ".join(f"{name} = {value}" for name, value in where.items())
    return f"{stem} ({held})" if held else stem
