"""The fitted rows, as the likelihood sees them.

What must line up row by row has to come from one pass, since two need not share an order.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from probreg.bayes.model.settings import Settings
from probreg.design.recipe import Batch
from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array, or_ones
from probreg.numerics.groups.sums import Members


@dataclass(frozen=True, eq=False)
class ByRow:
    """A record of arrays whose last axis runs over the rows. Adding two joins their rows."""

    def __add__(self, other: Self) -> Self:
        joined = {
            name: np.concatenate([values, getattr(other, name)], axis=-1)
            for name, values in vars(self).items()
        }
        return replace(self, **joined)

    def take(self, rows: Array) -> Self:
        taken = {name: values.take(rows, axis=-1) for name, values in vars(self).items()}
        return replace(self, **taken)


@dataclass(frozen=True, eq=False)
class Observations(ByRow):
    """Rows of the model multiplied through by √w."""

    counts: Array
    response: Array  # as it is in the data
    precision: Array
    e: Array  # the fit's residuals
    q: Array  # the whitened columns
    z: Array  # the centred columns of a sampled variance model

    @classmethod
    def of(cls, estimate: Estimate, settings: Settings, batch: Batch) -> Self:
        residuals = estimate.residuals(batch)
        return cls(
            counts=or_ones(batch.counts, batch.size),
            response=batch.response,
            precision=or_ones(batch.precision, batch.size),
            e=residuals.e,
            q=np.ascontiguousarray(residuals.in_likelihood()),
            z=settings.z_of(batch),
        )

    def __len__(self) -> int:
        return len(self.e)

    def counts_without(self, held_out: Array) -> Array:
        counts = self.counts.copy()
        counts[held_out] = 0
        return counts


@dataclass(frozen=True, eq=False)
class GroupedObservations(Observations):
    """Rows with any groups. Neither `e` nor `q` has lost their effects, or any correlation."""

    codes: Array  # groupings × rows
    terms: Array  # those of all the groupings, shifted

    @classmethod
    def of(cls, estimate: Estimate, settings: Settings, batch: Batch) -> Self:
        precision = or_ones(batch.precision, batch.size)
        root = np.sqrt(precision)
        codes, terms = stacked_members(batch)
        return cls(
            counts=or_ones(batch.counts, batch.size),
            response=batch.response,
            precision=precision,
            e=root * (batch.y[0] - batch.x.times(estimate.coef)),
            q=root * batch.x.times(estimate.coordinates.basis),
            z=settings.z_of(batch),
            codes=codes,
            terms=terms,
        )

    def weighted_members(self, estimate: Estimate) -> list[Members]:
        return split_members(estimate, self.codes, self.terms * np.sqrt(self.precision))


def observations_of(estimate: Estimate, settings: Settings, batch: Batch) -> Observations:
    """Give a batch's rows, with their groups if the model has any."""
    record = GroupedObservations if estimate.groups or estimate.recipe.correlation else Observations
    return record.of(estimate, settings, batch)


def stacked_members(batch: Batch) -> tuple[Array, Array]:
    """Give all the groupings' codes, and all their terms, as arrays that end in the rows."""
    codes = np.array([members.codes for members in batch.members], np.intp).reshape(-1, batch.size)
    return codes, np.vstack(
        [np.empty((0, batch.size)), *(members.values for members in batch.members)]
    )


def split_members(estimate: Estimate, codes: Array, terms: Array) -> list[Members]:
    groupings = estimate.recipe.groupings
    parts = np.split(terms, np.cumsum([len(grouping.terms) for grouping in groupings])[:-1])
    return list(map(Members, codes, [len(grouping.levels) for grouping in groupings], parts))
