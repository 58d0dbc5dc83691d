"""How errors are correlated along time, within units.

A row's error is σ/√w times a standard one, and those have a correlation matrix C. Any set of rows
has its own part of C, so a batch can be whitened by itself. Sums over batches are those of the
whole if no unit is split.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy.linalg import lapack

from probreg.data.columns import Level
from probreg.data.source import Chunk
from probreg.design.coding.factors import Factor
from probreg.design.mask import shown_name
from probreg.design.time.steps import NeighbourPairs, Step
from probreg.design.time.timing import Timing
from probreg.formula.expressions import Scope
from probreg.numerics.arrays import Array


class Places(NamedTuple):
    """Where some rows stand in their panel."""

    unit: Array  # each row's, numbered as they first come
    time: Array  # each row's position in `times`
    times: Array  # distinct and sorted
    order: Array  # of the rows, by unit and then time

    @classmethod
    def of(cls, timing: Timing, chunk: Chunk, scope: Scope) -> Self:
        time, times = pd.factorize(timing.times(chunk, scope), sort=True)
        unit = np.zeros(chunk.size, np.int64)
        if timing.panel:
            unit = pd.factorize(timing.panel.evaluate(chunk, scope).identities())[0]
        return cls(unit, time, times, np.argsort(unit * len(times) + time, kind="stable"))

    @property
    def units(self) -> int:
        return int(self.unit.max()) + 1

    def neighbours(self) -> NeighbourPairs:
        """Give the pairs of rows that follow each other in a unit, as positions of rows."""
        is_pair = np.diff(self.unit[self.order]) == 0
        return NeighbourPairs(self.order[:-1][is_pair], self.order[1:][is_pair])

    def times_of(self, rows: NeighbourPairs) -> NeighbourPairs:
        return NeighbourPairs(self.time[rows.earlier], self.time[rows.later])


class Chain(NamedTuple):
    """Each row's link to the one before it in its unit."""

    previous: Array  # a unit's first row has itself
    steps: Array  # back to that row
    order: Array  # of the rows, by unit and then time


@dataclass(frozen=True, eq=False)
class Autoregression:
    """Errors k steps apart have the correlation ρᵏ."""

    timing: Timing
    units: int
    step: Step | None  # None if the times have no common step
    median_gap: float  # which then counts as one
    rho: float = 0.0

    title = "AR(1)"
    variance_columns = ()

    @property
    def variance_inflation(self) -> float:
        """How many times noisier the estimate of σ² is than it would be with independent rows."""
        return (1 + self.rho**2) / (1 - self.rho**2)

    @property
    def least_rho(self) -> float:
        """A negative ρ has no power for a fraction of a step."""
        return -1.0 if self.step else 0.0

    def steps(self, times: Array, pairs: NeighbourPairs) -> Array | None:
        """Count the steps within pairs of sorted, distinct times, if those fit the step."""
        if self.step is None:
            return pairs.gaps(times) / self.median_gap
        if (ticks := self.step.ticks(times)) is None:
            return None
        return self.step.between(ticks[pairs.earlier], ticks[pairs.later])

    def chain(self, chunk: Chunk, scope: Scope) -> Chain:
        places = Places.of(self.timing, chunk, scope)
        pairs = places.neighbours()
        previous = np.arange(chunk.size)
        previous[pairs.later] = pairs.earlier
        steps = np.zeros(chunk.size)
        steps[pairs.later] = self.steps(places.times, places.times_of(pairs))
        return Chain(previous, steps, places.order)

    def precision(self, chunk: Chunk, scope: Scope) -> None:
        """All times have one variance."""

    def decorrelator(self, chunk: Chunk, scope: Scope) -> "Innovations":
        chain = self.chain(chunk, scope)
        return Innovations(chain, powers(self.rho, chain.steps))


class Innovations(NamedTuple):
    """Takes from each row what the one before it predicts (Prais and Winsten 1954)."""

    chain: Chain
    phi: Array  # each row's correlation with that one

    @property
    def sds(self) -> Array:
        return np.sqrt((1 - self.phi) * (1 + self.phi))

    def __call__(self, columns: Array) -> Array:
        return (columns - self.phi * columns.take(self.chain.previous, axis=-1)) / self.sds

    def solved(self, columns: Array, transposed: bool = False) -> Array:
        """Multiply by the inverse of this bidiagonal matrix, which puts the correlation back."""
        order = self.chain.order
        sds = self.sds[order]
        bands = np.array([1 / sds, np.roll(-self.phi[order] / sds, -1)], order="F")
        solved = np.empty_like(columns)
        trans = "T" if transposed else "N"
        solved[:, order] = lapack.dtbtrs(bands, columns[:, order].T, "L", trans)[0].T
        return solved


def powers(rho: float, steps: Array) -> Array:
    """Give ρᵏ, or 0 for no steps, which mark a unit's first row."""
    return np.where(steps > 0, rho**steps, 0.0)


def power_slopes(rho: float, steps: Array, phi: Array) -> Array:
    """Give the derivatives in ρ of those powers, φ."""
    return steps * (phi / rho if rho else steps == 1)


@dataclass(frozen=True, eq=False)
class Unstructured:
    """Each time, or visit, has its own variance, and each pair its own correlation."""

    timing: Timing
    units: int
    visits: Factor
    covariance: Array  # by visit, over σ²

    title = "unstructured"

    @property
    def variance_columns(self) -> tuple[str, ...]:
        return self.timing.time.columns

    @property
    def variance_inflation(self) -> float:
        """Each visit's variance rests on its own rows."""
        return len(self.labels)

    @property
    def labels(self) -> tuple[Level, ...]:
        return self.visits.levels or ()

    @property
    def sd_names(self) -> list[str]:
        return [f"sd({shown_name(self.timing.time.name)}, {label})" for label in self.labels]

    @property
    def cor_names(self) -> dict[tuple[int, int], str]:
        time = shown_name(self.timing.time.name)
        pairs = combinations(enumerate(self.labels), 2)
        return {(i, j): f"cor({time}, {first}, {second})" for (i, first), (j, second) in pairs}

    @cached_property
    def matrix(self) -> Array:
        """The correlations."""
        sds = np.sqrt(self.covariance.diagonal())
        return self.covariance / np.outer(sds, sds)

    def visit(self, chunk: Chunk, scope: Scope) -> Array:
        return self.visits.encode(self.timing.time.evaluate(chunk, scope))

    def precision(self, chunk: Chunk, scope: Scope) -> Array:
        return 1 / self.covariance.diagonal()[self.visit(chunk, scope)]

    def attendance(self, chunk: Chunk, scope: Scope) -> "Attendance":
        assert self.timing.panel is not None
        unit, units = pd.factorize(self.timing.panel.evaluate(chunk, scope).identities())
        visit = self.visit(chunk, scope)
        pattern, bits = pd.factorize(np.bincount(unit, 2.0**visit, len(units)).astype(np.int64))
        is_seen = (bits[:, None] >> np.arange(len(self.covariance)) & 1).astype(bool)
        return Attendance(unit, visit, pattern, is_seen)

    def decorrelator(self, chunk: Chunk, scope: Scope) -> "VisitInnovations":
        return self.innovations(self.attendance(chunk, scope))

    def innovations(self, attendance: "Attendance") -> "VisitInnovations":
        factors = np.linalg.cholesky(among_seen(self.matrix, attendance.is_seen))
        return VisitInnovations(attendance, np.linalg.inv(factors))


class Attendance(NamedTuple):
    """Which visits some units were seen at."""

    unit: Array  # of each row
    visit: Array  # of each row
    pattern: Array  # of each unit
    is_seen: Array  # patterns × visits

    def by_unit(self, columns: Array) -> Array:
        """Lay columns × rows out as units × visits × columns, with zeros where none was seen."""
        table = np.zeros((len(self.pattern), self.is_seen.shape[1], len(columns)))
        table[self.unit, self.visit] = columns.T
        return table


class VisitInnovations(NamedTuple):
    """Takes from each row what all its unit's earlier visits predict."""

    attendance: Attendance
    inverse_factors: Array  # of each pattern's correlations

    @property
    def sds(self) -> Array:
        unit, visit, pattern, _ = self.attendance
        return 1 / self.inverse_factors[pattern[unit], visit, visit]

    def __call__(self, columns: Array) -> Array:
        attendance = self.attendance
        table = self.inverse_factors[attendance.pattern] @ attendance.by_unit(columns)
        return np.ascontiguousarray(table[attendance.unit, attendance.visit].T)

    def solved(self, columns: Array) -> Array:
        return self._replace(inverse_factors=np.linalg.inv(self.inverse_factors))(columns)


def among_seen(matrix: Array, is_seen: Array) -> Array:
    """Give each pattern's part of a matrix, with that of the identity for the other visits."""
    return np.where(is_seen[:, :, None] & is_seen[:, None], matrix, np.eye(len(matrix)))


Correlation: TypeAlias = Autoregression | Unstructured
Decorrelator: TypeAlias = Innovations | VisitInnovations
