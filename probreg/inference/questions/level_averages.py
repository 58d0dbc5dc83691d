"""What absorbed levels add to an adjusted mean: the average of their effects, and its error.

That average is a fit of the dummies, so its directions can join the whitened columns, and any
sandwich then serves. Clusters show no error of a level that lies inside one. There the levels'
effects count as residuals, so the error is that of a mean over a sample of such groups. All the
groupings' effects count, since only their sum is identified.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.estimators.estimate import Estimate, Residuals
from probreg.estimators.group_effects import ESTIMABLE, GroupEffects
from probreg.inference.contrasts import Contrasts
from probreg.inference.covariances.choice import sandwich
from probreg.inference.covariances.clusters import cluster_keys
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.covariances.cr2 import two_way
from probreg.inference.covariances.dummies import Standing, WhitenedResiduals
from probreg.inference.covariances.level_clusters import spans
from probreg.inference.covariances.leverage import Keys
from probreg.numerics.arrays import Array
from probreg.numerics.block import Block
from probreg.numerics.coordinates import Coordinates
from probreg.numerics.groups.sums import fitted_by

DEPENDENT = 1e-9  # an eigenvalue of the averages' correlations


@dataclass(frozen=True, eq=False)
class LevelAverages:
    """An average of the absorbed levels for each cell."""

    estimate: Estimate
    rows: Rows
    shares: list[Array]  # cells × 1 × levels, for each grouping

    @property
    def groups(self) -> GroupEffects:
        assert self.estimate.groups is not None
        return self.estimate.groups

    @cached_property
    def are_estimable(self) -> bool:
        """Equal weights on levels that no rows connect are not."""
        absorption = self.groups.absorption
        if not (absorption and absorption.products.rest):
            return True
        return bool((np.abs(_inner(self.shares, absorption.null_vector)) < ESTIMABLE).all())

    @property
    def effects(self) -> Array:
        return _inner(self.shares, [own[None] for own in self.groups.effects])[:, 0]

    @property
    def columns(self) -> Array:
        """The average of the levels' fit to each of the design's columns."""
        return _inner(self.shares, self.groups.of_columns)

    @property
    def variances(self) -> Array:
        """Those under the model, over σ²."""
        return np.square(self._basis.coordinates).sum(axis=0)

    def widened(self, contrasts: Contrasts, covariance: Covariance) -> tuple[Contrasts, Covariance]:
        """Give some means, and the same kind of covariance, with the averages' directions too."""
        own = self._basis.coordinates
        directions = np.vstack([contrasts.dense(), np.tile(own, len(contrasts) // own.shape[1])])
        return replace(contrasts, directions=Block(directions)), self._sandwich(covariance)

    @cached_property
    def _basis(self) -> "_Basis":
        """Take in the constant too, or the residuals would depend on which grouping holds it."""
        weights = self.groups.system.products.diagonal
        sums = [
            np.vstack([own, one / one.sum()]) for own, one in zip(self.shares, weights, strict=True)
        ]
        fits = self.groups.system.solve(sums)
        gram = _inner(sums, fits)
        lengths = np.sqrt(gram.diagonal())
        values, axes = np.linalg.eigh(gram / np.outer(lengths, lengths))
        change = (axes[:, values > DEPENDENT] / np.sqrt(values[values > DEPENDENT])).T / lengths
        return _Basis([np.tensordot(change, own, 1) for own in fits], change @ gram[:, :-1])

    def _sandwich(self, covariance: Covariance) -> Covariance:
        rows = self.rows
        order = covariance.autocorrelation
        lags = order.lags if order and order.persistence is None else None

        def one_way(keys_of: Keys | None, **clusters: object) -> Covariance:
            found = spans(rows, keys_of) if keys_of else ()
            is_sample = any(span.is_nested for span in found)
            wide = _WithAverages(self.estimate, self._basis.tables, is_sample, keys_of is None)
            return sandwich(wide, rows.under(groupings=(), **clusters), covariance.kind, lags)

        if not covariance.clusterings:
            return one_way(Batch.times if order and order.is_pooled else None, clusters=())
        pairs = zip(cluster_keys(rows), rows.recipe.clusters, strict=True)
        first, *others = (one_way(keys_of, clusters=(own,)) for keys_of, own in pairs)
        return two_way(first, *others) if others else first


@dataclass(frozen=True)
class _Basis:
    """Effects whose fits are orthonormal, and each cell's average in those."""

    tables: list[Array]
    coordinates: Array


class _WithAverages(Standing):
    """An absorbed estimate whose whitened columns go on to the averages' directions."""

    def __init__(
        self,
        estimate: Estimate,
        tables: list[Array],
        is_sample: bool,
        has_row_leverages: bool,
    ) -> None:
        groups = estimate.groups
        assert groups is not None
        coordinates = Coordinates.identity(estimate.rank + len(tables[0]))
        super().__init__(estimate, coordinates, groups if has_row_leverages else None)
        self.tables = tables
        products = groups.system.products
        along = np.zeros(len(tables[0]))
        for j, effects in enumerate(groups.effects):
            for i, own in enumerate(tables):
                along += own[:, 0] @ (products.between(i, j) @ effects[0])
        self.deviations = [
            is_sample * (effects - np.tensordot(along, own, 1))
            for effects, own in zip(groups.effects, tables, strict=True)
        ]

    def residuals(self, batch: Batch) -> Residuals:
        grouped = Batch(replace(batch.recipe, groupings=self.recipe.groupings), batch.chunk)
        own = self.estimate.residuals(grouped)
        slopes = own.within().times(self.estimate.coordinates.basis)
        columns = Block(np.vstack([slopes, fitted_by(grouped.members, self.tables)]))
        raw = own.raw + fitted_by(grouped.members, self.deviations)
        return _AverageResiduals(self, grouped, columns, raw, own if self.groups else None)


class _AverageResiduals(WhitenedResiduals):
    def __init__(
        self, estimate: Estimate, batch: Batch, x: Block, y: Array, whole: Residuals | None
    ) -> None:
        super().__init__(estimate, batch, x, y)
        self.whole = whole

    def group_leverage(self) -> Array | float:
        return self.whole.leverage() - self.design_leverage() if self.whole else 0.0


def _inner(left: Sequence[Array], right: Sequence[Array]) -> Array:
    """Give the products of two sets of values by level, summed over the groupings."""
    return np.sum(
        [one[:, 0] @ other[:, 0].T for one, other in zip(left, right, strict=True)], axis=0
    )
