"""Kenward and Roger's (1997) allowance for a covariance V that was estimated.

The coefficients' covariance Φ becomes Φ + 2ΦΛΦ. Let Vₐ be the change in V from each independent
error of its parameters, and P the projection off the design, V⁻¹ - V⁻¹XΦX'V⁻¹. Then
Λ = Σ (VₐV⁻¹X)'P(VₐV⁻¹X). V's second derivatives are left out, as they depend on how it is written.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.estimators.covariance.deviance import GroupAxes
from probreg.estimators.covariance.generalised import with_scale_profiled
from probreg.estimators.error_likelihood import CovarianceChange
from probreg.estimators.estimate import Adjustment, Estimate
from probreg.estimators.group_effects import left_by
from probreg.numerics.arrays import Array, inner, root, weighted
from probreg.numerics.groups.likelihood import Likelihood
from probreg.numerics.groups.matrices import all_times
from probreg.numerics.groups.shrinkage import Root
from probreg.numerics.groups.sums import LevelSums, fitted_by
from probreg.numerics.sums import Sum

DIFFERENCE = 1e-4  # of a variance, relative to its size or its error

# Given a batch and its whitened columns: a function from a change to the errors' own part of Vₐq.
OfErrors = Callable[[Batch, Array], Callable[[CovarianceChange], Array]]


def excess(
    estimate: Estimate,
    rows: Rows,
    errors: Sequence[CovarianceChange],
    of_errors: OfErrors | None = None,
) -> Array:
    """Give Λ in whitened coordinates, where V⁻¹X is the whitened rows q."""
    groups = estimate.groups

    def by_level(batch: Batch, columns: Array) -> tuple[LevelSums, ...]:
        counted = weighted(columns, batch.counts)
        return tuple(members.against(counted) for members in batch.whitened_members)

    def total(function: Callable[[Batch, Array], Sum]) -> Sum:
        return rows.total(
            lambda batch: function(batch, estimate.residuals(batch).whitened()),
            width=estimate.rank * len(errors),
        )

    scores = [sums.total() for sums in total(by_level)] if groups else []

    def changed(batch: Batch, q: Array) -> Array:
        """Give Vₐq, as errors × columns × rows."""
        columns = np.zeros((len(errors), *q.shape))
        if of_errors:
            columns[:] = list(map(of_errors(batch, q), errors))
        if groups:
            members = batch.whitened_members
            for column, error in zip(columns, errors, strict=True):
                column += fitted_by(members, list(map(all_times, error.groups, scores)))
        return columns.reshape(-1, batch.size)

    fits: list[Array] = []
    if groups:
        sums = total(lambda batch, q: by_level(batch, changed(batch, q)))
        fits = groups.system.solve([by_grouping.total() for by_grouping in sums])

    def products(batch: Batch, q: Array) -> tuple[Array, Array]:
        columns = changed(batch, q)
        with_design = inner(weighted(columns, batch.counts), q)
        if groups:
            columns = left_by(batch.whitened_members, fits, columns)
        return _summed_grams(weighted(columns, root(batch.counts)), len(errors)), with_design

    gram, with_design = total(products)
    for prior in groups.prior_rows(fits) if groups else ():
        gram += _summed_grams(prior, len(errors))
    return gram - _summed_grams(with_design, len(errors))


def _summed_grams(columns: Array, count: int) -> Array:
    """Sum the Gram matrices of so many sets of columns, which lie one after another."""
    sets = columns.reshape(count, len(columns) // count, -1)
    return np.sum([inner(columns, columns) for columns in sets], axis=0)


class _Direction(NamedTuple):
    """A variance along one vector of a grouping's axes. Together they span every change in G."""

    position: int
    vector: Array


def of_random_effects(estimate: Estimate, rows: Rows, likelihood: Likelihood) -> Adjustment:
    """Take the parameters' errors from their expected information, as pbkrtest does."""
    assert estimate.groups is not None
    roots = estimate.groups.roots
    directions = _directions(estimate, roots)
    units = [_change(direction, roots) for direction in directions]
    of_design = np.diag([1.0] * estimate.rank + [0.0])

    def traces(direction: _Direction, size: float) -> Array:
        """Give each tr(PVₐ), with a variance added in one direction."""
        moved = list(roots)
        old = roots[direction.position]
        local = np.column_stack([np.diag(old.sds), np.sqrt(size) * direction.vector])
        turn, sds, _ = np.linalg.svd(local)
        moved[direction.position] = Root(old.axes @ turn, np.maximum(sds, old.sds.min()))
        profile = likelihood.at(moved)
        assert profile is not None
        gradient = CovarianceChange(profile.gradients_under(of_design))
        return np.array([gradient.dot(unit) for unit in units])

    # tr(PVₐPVᵦ) is minus the derivative of tr(PVₐ). A variance at zero can only be stepped up.
    fitted = traces(directions[0], 0)
    falls = [
        3 * fitted - 4 * traces(direction, DIFFERENCE) + traces(direction, 2 * DIFFERENCE)
        for direction in directions
    ]
    information = (np.array(falls) + np.array(falls).T) / (8 * DIFFERENCE)
    information -= np.outer(fitted, fitted) / (2 * estimate.df_scale)
    error_root = np.linalg.inv(np.linalg.cholesky(information))

    profile = likelihood.at(roots)
    assert profile is not None
    gram_changes = np.array(
        [
            profile.gram_changes(direction.position, unit.groups[direction.position][None])[0]
            for direction, unit in zip(directions, units, strict=True)
        ]
    )
    gram_changes[:, -1, -1] = fitted / estimate.df_scale  # its expectation
    by_grouping = zip(*(unit.groups for unit in units), strict=True)
    errors = zip(*(np.tensordot(error_root, changes, 1) for changes in by_grouping), strict=True)
    return Adjustment(
        with_scale_profiled(np.tensordot(error_root, gram_changes, 1), estimate.df_scale),
        excess(estimate, rows, list(map(CovarianceChange, errors))),
    )


def _directions(estimate: Estimate, roots: Sequence[Root]) -> list[_Direction]:
    directions = []
    for position, grouping in enumerate(estimate.recipe.groupings):
        axes = GroupAxes.about(roots[position], grouping, estimate.nobs)
        scaled = np.diag(axes.units)
        directions += [
            _Direction(position, scaled[i] + scaled[j]) for i, j in np.argwhere(axes.is_free)
        ]
    return directions


def _change(direction: _Direction, roots: Sequence[Root]) -> CovarianceChange:
    changes = [np.zeros_like(root.axes) for root in roots]
    vector = roots[direction.position].axes @ direction.vector
    changes[direction.position] = np.outer(vector, vector)
    return CovarianceChange(changes)
