"""The x of a measured unknown: where a curve meets it, and where the prediction interval holds it.

On a line these are Fieller's limits. Any curve is searched on a grid, and then between its points.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probreg.data.columns import Column
from probreg.data.source import Chunk
from probreg.design.mask import weights_of
from probreg.design.new_rows import new_batch
from probreg.errors import ProbregError
from probreg.formula.expressions import calls, evaluate, undefined_rows
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.prediction.empirical import Limits
from probreg.inference.prediction.intervals import on_model_scale
from probreg.numerics.arrays import Array

ROUNDING = 1e-12  # of the curve's values
PROBES = 512  # candidates that cost little more to try than one
BEYOND = 2.0 ** np.r_[-7:10:0.5, 10:50:4]  # the grid outside the standards, in their ranges


class Inverted(NamedTuple):
    """For each unknown."""

    estimate: Array
    lower: Array
    upper: Array


@dataclass(frozen=True, eq=False)
class Calibration:
    """A curve in one variable, with some unknowns. Arrays are unknowns × candidates for x."""

    covariance: Covariance
    variable: str
    low: float  # of the standards
    high: float
    unknowns: Chunk  # with the response, and all else that a prediction needs
    replicates: int
    alpha: float
    gamma_error_root: Array | None
    limits: Limits | None

    def invert(self) -> Inverted:
        grid = self._grid()
        x = np.broadcast_to(grid, (self.unknowns.size, len(grid)))
        misses = self._misses(x)
        sign, on_branch = self._branch(grid, misses)

        def is_short(x: Array, misses: Array | None = None) -> Array:
            misses = self._misses(x) if misses is None else misses
            return np.where(np.isnan(misses), x < self.low, sign * misses < 0)

        short = is_short(x, np.where(on_branch, misses, np.nan)).sum(axis=1).clip(1, len(grid) - 1)
        nearest = _boundary(is_short, grid[short - 1], grid[short])[:, None]
        rise = np.ptp(misses[:, (self.low <= grid) & (grid <= self.high)], axis=1, keepdims=True)
        is_met = np.abs(self._misses(nearest)) <= 1e-6 * (rise + np.abs(self._measured))
        estimate = np.where(is_met, nearest, np.nan)

        # Far from the standards a polynomial's band holds anything, so only a run reaches there.
        holds = (self._excess(x) <= 0) & on_branch
        is_near = (np.minimum(nearest, self.low) <= x) & (x <= np.maximum(nearest, self.high))
        own = np.where(np.isnan(self._excess(nearest)), np.nan, estimate)
        held = np.hstack([own, np.where(holds & is_near, x, np.nan)])
        has_turned = ~on_branch & ~np.isnan(misses)
        lower = self._limit(-1, grid[::-1], held, holds[:, ::-1], has_turned[:, ::-1])
        upper = self._limit(1, grid, held, holds, has_turned)
        # Without a clear slope, Fieller's set is two rays, and only the whole line holds both.
        is_open = holds[:, 0] & holds[:, -1] & np.isinf(upper - lower)
        lower[is_open], upper[is_open] = -np.inf, np.inf
        return Inverted(estimate[:, 0], lower, upper)

    def _grid(self) -> Array:
        """Space points evenly among the standards, and geometrically outwards and towards zero."""
        steps = (self.high - self.low) * BEYOND
        inside = np.linspace(self.low, self.high, 65)
        small = max(self.low, self.high, key=abs) * 2.0 ** -np.r_[1:24, 24:60:4]
        outside = np.r_[self.low - steps, self.high + steps, small]
        return np.unique(np.r_[inside, outside[outside != 0]])  # a weight of 1/x² has a pole at 0

    def _branch(self, grid: Array, misses: Array) -> tuple[Array, Array]:
        """Give the curve's direction, and the points up to which it keeps that."""
        first, last = np.searchsorted(grid, [self.low, self.high])
        rise = misses[:, [last]] - misses[:, [first]]
        rounding = ROUNDING * np.abs(self._measured + misses[:, [first, last]]).max(axis=1)[:, None]
        sign = np.where(rise < 0, -1, 1)
        goes_on = sign * np.diff(misses, axis=1) >= -rounding - ROUNDING * np.abs(misses[:, 1:])
        if not goes_on[:, first:last].all():
            turn = grid[first + goes_on[:, first:last].all(axis=0).argmin()]
            raise ProbregError(
                f"The curve is not monotone among the standards: near {self.variable} = {turn:.3g} "
                "it goes against its overall direction, so a measurement could have two answers. "
                "Fit a simpler curve, or only the standards on one side of its turn."
            )
        if (np.abs(rise) <= rounding).any():
            raise ProbregError(
                f"The curve is flat in {self.variable!r}, so a measurement says nothing of it. "
                "Check the standards, and that no other term explains that variable."
            )
        before = np.logical_and.accumulate(goes_on[:, :first][:, ::-1], axis=1)[:, ::-1]
        after = np.logical_and.accumulate(goes_on[:, first:], axis=1)
        return sign, np.hstack([before, np.ones_like(sign, bool), after])

    def _limit(self, side: int, grid: Array, held: Array, holds: Array, has_turned: Array) -> Array:
        """Go outwards from the last x known to be held. If the curve turns first, it is open."""
        start = side * np.fmax.reduce(side * held, axis=1)
        stops = (side * grid > side * start[:, None]) & ~holds
        stop = stops.argmax(axis=1)
        is_bounded = stops.any(axis=1) & ~has_turned[np.arange(len(stop)), stop]
        inner = side * np.fmax(side * start, side * grid[np.maximum(stop - 1, 0)])
        inner = np.where(is_bounded, inner, grid[stop])
        limit = _boundary(lambda x: self._excess(x) <= 0, inner, grid[stop])
        return np.where(is_bounded, limit, np.where(np.isnan(start), np.nan, side * np.inf))

    @property
    def _measured(self) -> Array:
        return self.covariance.estimate.recipe.response_of(self.unknowns)[:, None]

    def _misses(self, x: Array) -> Array:
        """Give the curve less the measurement."""
        estimate = self.covariance.estimate
        means = np.full(x.size, np.nan)
        chunk, at = self._candidates(x, with_variance=False)
        if chunk.size:
            batch = new_batch(estimate.recipe, chunk, with_variance=False)
            means[at] = estimate.means(batch.x, members=batch.members)
        return means.reshape(x.shape) - self._measured

    def _excess(self, x: Array) -> Array:
        """Give how far the measurement lies outside the prediction interval."""
        ends = np.full((2, x.size), np.nan)
        chunk, at = self._candidates(x, with_variance=True)
        if chunk.size:
            batch = new_batch(self.covariance.estimate.recipe, chunk)
            assert batch.row_variance is not None
            of_mean = batch.row_variance.variance / self.replicates
            batch = batch._replace(row_variance=batch.row_variance._replace(variance=of_mean))
            band = on_model_scale(
                self.covariance, batch, self.alpha, self.gamma_error_root, self.limits
            ).prediction
            ends[:, at] = band.lower, band.upper
        lower, upper = ends.reshape(2, *x.shape)
        return np.maximum(lower - self._measured, self._measured - upper)

    def _candidates(self, x: Array, with_variance: bool) -> tuple[Chunk, Array]:
        """Give the rows at which the model is defined, and their positions."""
        recipe = self.covariance.estimate.recipe
        chunk = self.unknowns.take(np.arange(len(x)).repeat(x.shape[1]))
        chunk = chunk.with_columns({self.variable: Column("float", x.ravel())})
        designs = [recipe.design, *(d for grouping in recipe.groupings for d in grouping.designs)]
        if with_variance and recipe.log_variance and recipe.log_variance.design:
            designs.append(recipe.log_variance.design)
        at = np.arange(x.size)
        roots = (factor.expression.root for design in designs for factor in design.factors.values())
        for call in (call for root in roots for call in calls(root)):
            if len(at):
                at = at[~undefined_rows(evaluate(call, chunk.take(at), recipe.scope))]
        if with_variance and recipe.weights and recipe.has_given_precisions and len(at):
            weights = weights_of(recipe.weights, chunk.take(at), recipe.scope)
            at = at[(weights > 0) & (weights < np.inf)]
        return chunk.take(at), at


def _boundary(is_inside: Callable[[Array], Array], inner: Array, outer: Array) -> Array:
    """Narrow each bracket to the last point that is inside, by bisection with many sections."""
    sections = int(np.clip(PROBES // len(inner), 2, 128))
    rows = np.arange(len(inner))
    for _ in range(int(np.ceil(56 / np.log2(sections)))):
        x = np.linspace(inner, outer, sections + 1, axis=1)
        last = np.logical_and.accumulate(is_inside(x[:, 1:-1]), axis=1).sum(axis=1)
        inner, outer = x[rows, last], x[rows, last + 1]
    return inner
