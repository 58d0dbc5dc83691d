"""The lasso's path, followed from one kink to the next (Osborne, Presnell and Turlach 2000).

With the Gram matrix swept on the active columns, the active coefficients and the others'
correlations with the residual are all `intercept - penalty·slope`. A column that enters or leaves
is one more sweep (Goodnight 1979). Its rank-one updates are deferred, and made many at a time by
one matrix product. Several problems step together, so that they share Python's cost for each step.
"""

from collections.abc import Sequence

import numpy as np

from probreg.data.threads import side_by_side
from probreg.numerics.arrays import Array
from probreg.numerics.factor import cholesky, inverse

MOST_DEFERRED = 96  # updates
BAND = 128  # rows of a table, whose update stays in cache
STEPS_PER_COLUMN = 8  # paths seldom take more than two
COLLINEAR = 1e-11  # a pivot, for columns of unit length
NEGLIGIBLE = 1e-12  # of the largest correlation


def follow(grams: Sequence[Array], signs: Array, penalties: Array) -> Array:
    """Give β as problems × penalties × columns, from the signs at a larger penalty.

    Each Gram matrix ends with the response, and each problem has its own row of falling penalties.
    Where columns are collinear the path may go astray, so the caller must check it.
    """
    sweeps = _SweptGrams(grams, signs)
    count, length = penalties.shape
    ahead = np.column_stack([penalties, np.full(count, -1.0)])
    positions = np.zeros(count, int)
    betas = np.zeros((count, length, signs.shape[1]))
    for steps_left in range(STEPS_PER_COLUMN * (signs.shape[1] + 10), -1, -1):
        columns, kinks = sweeps.next_kinks()
        if not steps_left:  # carry each line on to the end
            kinks = kinks * 0
        while len(due := np.flatnonzero(ahead[sweeps.problems, positions] >= kinks)):
            betas[due, positions[due]] = sweeps.coefficients(due, ahead[due, positions[due]])
            positions[due] += 1
        if not (is_unfinished := positions < length).any():
            break
        sweeps.sweep(columns, is_unfinished)
    return betas


class _SweptGrams:
    """Swept Gram matrices. Arrays run over the problems, then the columns."""

    def __init__(self, grams: Sequence[Array], signs: Array) -> None:
        count, width = signs.shape
        self.problems = np.arange(count)
        self.signs = signs.copy()
        self.tables = np.empty((count, width, width))
        self.intercepts = np.array([gram[-1, :-1] for gram in grams])
        self.slopes = np.zeros((count, width))
        self.least = NEGLIGIBLE * np.abs(self.intercepts).max(axis=1, keepdims=True)
        side_by_side(lambda problem: self._start(problem, grams[problem]), range(count))
        self.inactive = 1 - np.abs(self.signs)
        self.updates = np.empty((count, MOST_DEFERRED, width))
        self.reciprocals = np.empty((count, MOST_DEFERRED))  # of their pivots
        self.deferred = 0

    def _start(self, problem: int, gram: Array) -> None:
        """Sweep on all the active columns at once."""
        table = self.tables[problem]
        table[:] = gram[:-1, :-1]
        active = np.flatnonzero(self.signs[problem])
        if not len(active) or (factor := cholesky(table[np.ix_(active, active)])) is None:
            self.signs[problem] = 0
            return
        basis = inverse(factor)
        rows = table[active]
        rows[np.arange(len(active)), active] -= 1
        whitened = basis.T @ rows
        table -= whitened.T @ whitened
        table[active, active] -= 2
        self.intercepts[problem] -= self.intercepts[problem, active] @ basis @ whitened
        self.slopes[problem] = self.signs[problem] - self.signs[problem, active] @ basis @ whitened

    def coefficients(self, problems: Array, penalties: Array) -> Array:
        values = self.intercepts[problems] - penalties[:, None] * self.slopes[problems]
        return np.where(self.signs[problems], values, 0)

    def next_kinks(self) -> tuple[Array, Array]:
        """Give the column that is the next to enter or leave, and the penalty at which it does."""
        bounds = np.copysign(self.inactive, self.intercepts)
        will_cross = self.intercepts * (bounds - self.signs) > self.least
        kinks = np.fmax(self.intercepts / (bounds + self.slopes) * will_cross, 0)
        columns = kinks.argmax(axis=1)
        return columns, kinks[self.problems, columns]

    def sweep(self, columns: Array, is_unfinished: Array) -> None:
        at = (self.problems, columns)
        deferred = self.deferred
        shares = self.updates[self.problems, :deferred, columns] * self.reciprocals[:, :deferred]
        row = self.tables[at] - (shares[:, None] @ self.updates[:, :deferred])[:, 0]
        pivots = row[at]
        intercepts = self.intercepts[at]
        old_signs = self.signs[at]
        direction = np.where(old_signs, -1.0, 1.0)  # of the sweep: 1 enters, and -1 leaves
        is_stuck = ~(pivots * direction > COLLINEAR)
        direction *= is_unfinished & ~is_stuck
        new_signs = np.sign(intercepts) * (direction > 0)
        reciprocals = np.divide(1, pivots, out=np.zeros(len(pivots)), where=direction != 0)

        row[at] -= direction
        self.tables[self.problems, columns, columns] -= 2 * direction
        self.slopes[at] += new_signs
        self.slopes -= row * (self.slopes[at] * reciprocals)[:, None]
        self.slopes[at] -= old_signs * (direction < 0)
        self.intercepts -= row * (intercepts * reciprocals)[:, None]
        self.intercepts[is_stuck, columns[is_stuck]] = 0
        self.signs[at] = np.where(direction, new_signs, old_signs)
        self.inactive[at] -= direction

        self.updates[:, deferred] = row
        self.reciprocals[:, deferred] = reciprocals
        self.deferred += 1
        if self.deferred == MOST_DEFERRED:
            side_by_side(self._update, range(len(self.problems)))
            self.deferred = 0

    def _update(self, problem: int) -> None:
        rows = self.updates[problem]
        scaled = rows.T * self.reciprocals[problem]
        for first in range(0, len(scaled), BAND):
            self.tables[problem, first : first + BAND] -= scaled[first : first + BAND] @ rows
