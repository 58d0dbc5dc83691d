"""The coefficient and its sandwich error under any assignment, for every supposed effect at once.

Take d for the column as it was assigned and e for the residuals. If the effect is the estimate plus
δ, the response without it is e - δ·d, but for the other columns. With those partialled out of a
reassigned column, its refitted coefficient is linear in δ, and its variance is quadratic.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probreg.data.source import Chunk
from probreg.design.coding.design import Design
from probreg.design.recipe import Batch
from probreg.estimators.estimate import Estimate
from probreg.formula.expressions import Undefined
from probreg.inference.partialling import Cells
from probreg.inference.permutation.paths import Paths, codes_of
from probreg.numerics.arrays import Array

ROUNDING = 1e-10  # of a vector's length, that is left of it where nothing should be
TIED = 1e-9  # statistics that differ by less, relatively, are equal


class Statistics(NamedTuple):
    """For each assignment, (level - δ·slope) / √(constant - 2δ·cross + δ²·square)."""

    level: Array
    slope: Array
    constant: Array
    cross: Array
    square: Array

    def reach(self, actual: "Statistics", delta: Array | float) -> Array:
        """Tell which are as far from zero as the actual statistic. Either may be infinite."""
        terms = self.constant + delta**2 * self.square
        variance = terms - 2 * delta * self.cross
        variance = np.where(variance > 1e-13 * terms, variance, 0)
        numerator = self.level - delta * self.slope
        is_zero = np.abs(numerator) <= ROUNDING * np.abs(self.level)
        reaches = (
            numerator**2 * actual.constant >= (1 - TIED) * (delta * actual.slope) ** 2 * variance
        )
        return (reaches & ~is_zero) | (np.abs(delta) <= ROUNDING)

    def crossings(self, actual: "Statistics") -> Array:
        """Give four δ each, in order, between which `reach` cannot change: a quartic's roots."""
        level, slope = np.sqrt(actual.constant) * np.array([self.level, self.slope])
        scale = (1 - TIED) * actual.slope**2
        powers = [
            -scale * self.square,
            2 * scale * self.cross,
            slope**2 - scale * self.constant,
            -2 * level * slope,
            level**2,
        ]
        quartics = np.column_stack(powers)
        for _ in range(4):  # one of lower degree is multiplied by δ, which adds a root at 0
            is_lower = quartics[:, 0] == 0
            quartics[is_lower] = np.roll(quartics[is_lower], -1, axis=1)
        companions = np.tile(np.eye(4, k=-1), (len(quartics), 1, 1))
        companions[:, 0] = -quartics[:, 1:] / np.where(quartics[:, :1], quartics[:, :1], 1)
        return np.sort(np.linalg.eigvals(companions).real.T, axis=0)

    def limits(self, actual: "Statistics", fewest: int) -> Array:
        """Give the least and the greatest δ at which at least so many reach the actual one."""
        roots = self.crossings(actual)
        margin = 1 + np.abs(roots).max(axis=0)
        between = np.vstack([roots[0] - margin, (roots[1:] + roots[:-1]) / 2, roots[-1] + margin])
        reached = self.reach(actual, between).astype(int)
        changes = np.diff(reached, axis=0).ravel()
        order = np.lexsort([-changes, roots.ravel()])
        counts = reached[0].sum() + np.r_[0, changes[order].cumsum()]
        ends = np.r_[-np.inf, roots.ravel()[order], np.inf]
        is_kept = counts >= fewest
        return np.array([ends[:-1][is_kept].min(initial=0), ends[1:][is_kept].max(initial=0)])


@dataclass(frozen=True, eq=False)
class Refits:
    """Arrays run over cells, in the order of their units. e and d are scaled to a length of 1."""

    estimate: Estimate
    paths: Paths
    variable: str
    column: int  # of the design
    term: Design
    cells: Cells
    others: Array  # an orthonormal basis of the other columns, as rank - 1 × cells
    e: Array
    d: Array
    unit_of_delta: float  # in the coefficient's own units

    @classmethod
    def of(cls, estimate: Estimate, paths: Paths, variable: str, column: int) -> "Refits":
        recipe, chunk = estimate.recipe, paths.chunk
        design = recipe.design
        term = design.only(next(t for t, at in design.term_columns.items() if column in at))
        alike = (chunk.columns[name] for name in term.uses if name != variable)
        cell = codes_of(alike, chunk.size, paths.cell)
        cells = Cells.of(estimate.residuals(Batch(recipe, chunk)), cell, paths.unit)
        loadings = estimate.coordinates.loadings[column]
        axes = np.linalg.qr(loadings[:, None], mode="complete")[0].T
        length = float(np.linalg.norm(loadings))
        spread = estimate.sd_response * np.sqrt(estimate.coordinates.weight)
        size = np.sqrt(estimate.ssr)
        is_perfect = size <= ROUNDING * spread
        e = 0 * cells.e if is_perfect else cells.e / size
        d = loadings @ cells.q / length
        unit = length * float((spread or 1) if is_perfect else size)
        return cls(estimate, paths, variable, column, term, cells, axes[1:] @ cells.q, e, d, unit)

    def under(self, assignments: Array) -> Statistics:
        """Refit, and leave out the assignments under which the others explain the column."""
        columns = self._columns(assignments)
        whole = np.square(columns) @ np.square(self.cells.root_weights)
        columns = self.cells.within_groups(columns)
        columns -= columns @ self.others.T @ self.others
        squares = self._by_unit(columns * columns)
        lengths = squares.sum(axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            level, of_e = self._regressed(self.e, columns, squares, lengths)
            slope, of_d = self._regressed(self.d, columns, squares, lengths)
        if self.paths.lone is None:
            pairs = (of_e, of_e), (of_e, of_d), (of_d, of_d)
            constant, cross, square = (np.einsum("au,au->a", *pair) for pair in pairs)
            constant *= constant > ROUNDING**2 * lengths
            square *= square > ROUNDING**2 * lengths
            cross *= (constant > 0) & (square > 0)
        else:
            constant, cross, square = lengths**2, 0 * lengths, 0 * lengths
        is_estimable = lengths > 1e-14 * whole
        figures = np.array([level, slope, constant, cross, square])[:, is_estimable]
        figures /= lengths[is_estimable] ** np.array([[0.5], [0.5], [1], [1], [1]])
        return Statistics(*figures)

    def _regressed(
        self, response: Array, columns: Array, squares: Array, lengths: Array
    ) -> tuple[Array, Array]:
        """Give each column's product with a response, and the units' scores in that regression."""
        scores = self._by_unit(columns * response)
        products = scores.sum(axis=1)
        scores -= (products / lengths)[:, None] * squares
        return products * (products**2 > ROUNDING**2 * lengths), scores

    def _by_unit(self, values: Array) -> Array:
        starts = self.cells.unit_starts
        return values if len(starts) == len(self.e) else np.add.reduceat(values, starts, axis=1)

    def _columns(self, assignments: Array) -> Array:
        """Evaluate the term on a copy of the cells for each assignment."""
        paths, rows, recipe = self.paths, self.cells.rows, self.estimate.recipe
        places = assignments.take(paths.unit[rows], axis=1) + paths.step[rows]
        columns = {
            name: paths.values.take(places.ravel())
            if name == self.variable
            else paths.chunk.columns[name].take(np.tile(rows, len(assignments)))
            for name in self.term.uses
        }
        try:
            with np.errstate(all="ignore"):
                values = self.term.evaluate(
                    Chunk(columns, places.size, paths.chunk.labels), recipe.scope
                )
        except Undefined as undefined:
            raise undefined.node.span.error(
                f"This is undefined in some rows once {self.variable!r} is reassigned. Compute "
                "the term as a column, and test that."
            ) from None
        shift = np.full(self.term.width, recipe.shift[self.column])
        filled = self.term.fill(values, places.size, shift, sparse=False).dense
        return filled[self.term.names.index(self.estimate.names[self.column])].reshape(places.shape)
