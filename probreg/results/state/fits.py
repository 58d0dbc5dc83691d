"""All that `Fits` holds: a fit, a reason or a solution for each response in each group."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from probreg.data.parts import Part
from probreg.data.source import Source
from probreg.data.threads import workers
from probreg.design.mask import EmptySubset, MissingValues
from probreg.design.preparing.prepare import Bound, bind, prepare
from probreg.design.splitting import Split, cut
from probreg.errors import ProbregError, counted, quietly
from probreg.estimators.by_group import GroupSolutions, solve_groups
from probreg.formula.editing import with_response, written_out
from probreg.formula.words import quoted
from probreg.results.state.fit import FitState, warn_of_fits
from probreg.results.state.origin import HOLDING_VALUES, Origin
from probreg.spec import Spec
from probreg.spelling import option
from probreg.terminal import progress


@dataclass(frozen=True, eq=False)
class Models:
    """What is to be fitted. Models are numbered by response, and then by group."""

    split: Split
    specs: list[Spec]  # for each response, with values for all the rows

    def fitted(self, number: int) -> FitState:
        response, group = divmod(number, len(self.split))
        spec = self.specs[response]
        origin = self._domain(spec, group) if spec.is_survey else self._part(spec, group)
        return FitState.fitted(origin, prepare(origin.spec, origin.source))

    def _part(self, spec: Spec, group: int) -> Origin:
        stretch = self.split.stretch(group)
        values = {name: cut(getattr(spec, name), stretch) for name in HOLDING_VALUES}
        spec = replace(spec, group=self.split.group(group), **values)
        return Origin(Part(self.split.table, stretch), spec)

    def _domain(self, spec: Spec, group: int) -> Origin:
        """Keep a survey's whole design: the units with no row in the group count too."""
        conditions = [f"({spec.subset})"] if spec.subset else []
        if within := self.split.group(group):
            conditions += [f"{quoted(name)} == {level!r}" for name, level in within.levels.items()]
        subset = " and ".join(conditions) or None
        return Origin(self.split.table.source, replace(spec, subset=subset))


@dataclass(eq=False)
class FitsState:
    """The fits by number. One that was solved with others is made in full when it is asked for."""

    formula: str
    by: list[str]
    labels: pd.MultiIndex  # of each: its response, if that tells fits apart, and its levels
    unplaced: int  # rows that lack a value of `by`
    models: Models | None  # which pickling loses, once every fit is made
    solved: list[GroupSolutions] = field(default_factory=list)  # whose `groups` are numbers here
    made: dict[int, FitState] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)
    warnings: dict[int, list[str]] = field(default_factory=dict)
    excluded: set[int] = field(default_factory=set)  # by the subset, and so no groups at all

    @classmethod
    def of(cls, spec: Spec, source: Source, by: list[str]) -> Self:
        with quietly():  # each fit will warn of the same
            bound = bind(spec, source, by)
        split = Split.of(source, bound.binder, by, len(bound.responses))
        if split.unplaced and spec.missing == "raise":
            raise ProbregError(
                f"{option('by')} is missing in {counted(split.unplaced, 'row')}. Fill those "
                f"values, or use {option('missing', 'drop')}."
            )
        models = Models(split, _specs(spec, bound, split))
        labels = _labels([response.name for response in bound.responses], split)
        fits = cls(spec.formula, by, labels, split.unplaced, models)
        fits._fit(models)
        return fits

    @cached_property
    def is_solved(self) -> np.ndarray:
        is_solved = np.zeros(len(self.labels), bool)
        for solutions in self.solved:
            is_solved[solutions.groups] = True
        return is_solved

    @cached_property
    def numbers(self) -> list[int]:
        """Those of the models that have a fit."""
        unfitted = self.excluded.union(self.failures)
        return [number for number in range(len(self.labels)) if number not in unfitted]

    @cached_property
    def keys(self) -> list[object]:
        labels = self.labels
        return (labels if labels.nlevels > 1 else labels.get_level_values(0)).tolist()

    def state(self, number: int) -> FitState:
        if number not in self.made:
            assert self.models is not None
            self.made[number] = self.models.fitted(number)
        return self.made[number]

    def __getstate__(self) -> dict[str, object]:
        made = {number: self.state(number) for number in self.numbers}
        return vars(self) | {"made": made, "models": None}

    @workers()
    def _fit(self, models: Models) -> None:
        split = models.split
        for response, spec in enumerate(models.specs):
            if found := solve_groups(spec, Part(split.table, slice(None)), split.bounds):
                self.solved.append(found._replace(groups=found.groups + response * len(split)))
        left = np.flatnonzero(~self.is_solved).tolist()
        refusal = None
        for number in progress(left, "Fitting", "fits", len(left)):
            try:
                with quietly() as warnings:
                    warn_of_fits([self.state(number)])
            except MissingValues as error:
                raise ProbregError(f"In the fit of {self.keys[number]!r}: {error}") from None
            except EmptySubset as error:
                self.excluded.add(number)
                refusal = refusal or error
            except ProbregError as error:
                self.failures[number] = str(error)
            else:
                self.warnings[number] = list(dict.fromkeys(warnings))
        if len(self.excluded) + len(self.failures) == len(self.labels):
            raise ProbregError(self._common_failure() if self.failures else str(refusal))

    def _common_failure(self) -> str:
        number, reason = next(iter(self.failures.items()))
        return f"Nothing could be fitted. For {self.keys[number]!r}: {reason}"


def _specs(spec: Spec, bound: Bound, split: Split) -> list[Spec]:
    """Give each response its own arguments, which the user's later changes cannot reach."""
    arguments = {name: getattr(spec, name) for name in HOLDING_VALUES}
    if not spec.is_survey:  # whose fits are on the whole table, in its own order
        arguments = {name: split.arranged(values) for name, values in arguments.items()}
    if spec.context is not None:
        arguments["context"] = {**arguments["context"], **bound.binder.compiler.used}
    if bound.variance:
        arguments["variance"] = written_out(bound.variance)
    formula = written_out(bound.formula)
    formulas = [with_response(formula, response.span.text) for response in bound.responses]
    return [replace(spec, formula=text, **arguments) for text in formulas]


def _labels(responses: list[str], split: Split) -> pd.MultiIndex:
    levels = split.levels
    if not split.by:
        return pd.MultiIndex([responses], [range(len(responses))], names=["response"])
    if len(responses) == 1:
        return levels
    codes = [np.arange(len(responses)).repeat(len(levels))]
    codes += [np.tile(of_level, len(responses)) for of_level in levels.codes]
    return pd.MultiIndex([responses, *levels.levels], codes, names=["response", *split.by])
