"""Adjusted means that an expression names, as in "mean(arm='b') - mean(arm='a')".

A combination may be estimable where its means are not, as a difference in differences is beside
absorbed effects. So it is the combination that is judged.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from probreg.design.coding.hypotheses import Held
from probreg.design.rows import Rows
from probreg.design.setting import choices_of
from probreg.design.variables import Variable
from probreg.estimators.estimate import Estimate
from probreg.inference.contrasts import Contrasts
from probreg.inference.questions.averaging import Averaging
from probreg.inference.questions.level_averages import LevelAverages
from probreg.inference.questions.main_effects import ABSORBED_MAIN_EFFECT, absorbed_variables
from probreg.inference.questions.means import Means
from probreg.inference.questions.question import NEEDS_UNKNOWN, Question
from probreg.numerics.arrays import Array
from probreg.numerics.block import Block

CANCELLED = 1e-12  # of a sum, against the sizes of its terms


@dataclass(frozen=True, eq=False)
class NamedMeans:
    """Each array has a row for each name."""

    estimate: Estimate
    names: list[str]
    values: Array
    forms: Array  # the averaged rows of the design; NaN for an empty cell
    within: Array  # the same, shifted, and less any absorbed levels' fit
    levels: LevelAverages | None  # which all of them share
    absorbed: Array  # for each value of a variable whose main effect is absorbed, who sets it

    @classmethod
    def of(
        cls,
        estimate: Estimate,
        rows: Rows,
        variables: dict[str, Variable],
        held: Mapping[str, Held],
        balanced: bool,
    ) -> Self:
        each = [
            Means.of(estimate, rows, variables, next(iter(at)), Averaging(at=at, balanced=balanced))
            for at in held.values()
        ]
        absorbed = absorbed_variables(rows, variables).difference(*(mean.nested for mean in each))
        setters: dict[tuple[str, object], Array] = defaultdict(lambda: np.zeros(len(held)))
        for position, at in enumerate(held.values()):
            for name in absorbed.intersection(at):
                [label] = choices_of(estimate.recipe, variables[name], [at[name]]).labels
                setters[name, label][position] = 1
        return cls(
            estimate,
            list(held),
            values=np.concatenate([mean.values for mean in each]),
            forms=np.concatenate([mean.averages.forms[0] for mean in each]),
            within=np.concatenate([mean.within for mean in each]),
            levels=each[0].levels,
            absorbed=np.reshape(list(setters.values()), (-1, len(held))).T,
        )

    def combined(self, weights: Array) -> Question:
        """Take answers × names. An answer that has a reason still has its number."""
        within = Block((weights @ self.within).T)
        totals = _net(weights, np.ones((len(self.names), 1)))[:, 0]
        is_unknown = weights[:, np.isnan(self.forms).any(axis=1)].any(axis=1)
        is_unknown |= self.estimate.departs(within, np.abs(weights).sum(axis=1)).any(axis=0)
        levels = self.levels if totals.any() else None
        if levels and not levels.are_estimable:
            is_unknown, levels = is_unknown | (totals != 0), None
        needs_main_effect = _net(weights, self.absorbed).any(axis=1)
        reasons = dict.fromkeys(np.flatnonzero(is_unknown).tolist(), NEEDS_UNKNOWN)
        reasons |= dict.fromkeys(np.flatnonzero(needs_main_effect).tolist(), ABSORBED_MAIN_EFFECT)
        contrasts = Contrasts(
            weights @ self.values,
            Block(within.times(self.estimate.coordinates.basis)),
            Block(_net(weights, np.nan_to_num(self.forms)).T),
            reasons=reasons,
        )
        return Question(contrasts, pd.RangeIndex(len(weights)), levels=levels, multiples=totals)


def _net(weights: Array, columns: Array) -> Array:
    """Multiply, with a zero where the terms cancel but for rounding."""
    sums = weights @ columns
    return sums * (np.abs(sums) > CANCELLED * (np.abs(weights) @ np.abs(columns)))
