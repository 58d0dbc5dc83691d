"""What absorbed levels add to an adjusted mean: the average of their effects, and its error.

That average is a fit of the dummies, so its directions can join the whitened columns, and any
sandwich then serves. Clusters show no error of a level that lies inside one. There the levels'
effects count as residuals, so the error is that of a mean over a sample of such groups. All the
groupings' effects count, since only their sum is identified.
"""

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
from probreg.inference.covariances.extended import (
    Extended,
    ExtendedResiduals,
    level_products,
    orthonormal_combinations,
)
from probreg.inference.covariances.groups.level_clusters import nested_groupings
from probreg.inference.covariances.leverage import Keys
from probreg.numerics.arrays import Array
from probreg.numerics.block import Block
from probreg.numerics.groups.sums import fitted_by

DEPENDENT = 1e-9  # of an average's variance; one that adds less to the others is left out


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
        return bool((np.abs(level_products(self.shares, absorption.null_vector)) < ESTIMABLE).all())

    @property
    def effects(self) -> Array:
        return level_products(self.shares, [effects[None] for effects in self.groups.effects])[:, 0]

    @property
    def columns(self) -> Array:
        """The average of the levels' fit to each of the design's columns."""
        return level_products(self.shares, self.groups.of_columns)

    @property
    def variances(self) -> Array:
        """Those under the model, over σ²."""
        return np.square(self._directions.coordinates).sum(axis=0)

    def extended(
        self, contrasts: Contrasts, covariance: Covariance, multiples: Array | float
    ) -> tuple[Contrasts, Covariance]:
        """Give some means, and the same kind of covariance, with the averages' directions too."""
        of_cells = self._directions.coordinates
        of_means = np.tile(of_cells, len(contrasts) // of_cells.shape[1]) * multiples
        directions = np.vstack([contrasts.dense(), of_means])
        return replace(contrasts, directions=Block(directions)), self._sandwich(covariance)

    @cached_property
    def _directions(self) -> "_AverageDirections":
        """Take in the constant too, or the residuals would depend on which grouping holds it."""
        pairs = zip(self.shares, self.groups.system.products.diagonal, strict=True)
        sums = [np.vstack([shares, weights / weights.sum()]) for shares, weights in pairs]
        fits = self.groups.system.solve(sums)
        gram = level_products(sums, fits)
        basis = orthonormal_combinations(gram, np.sqrt(gram.diagonal()), DEPENDENT)
        effects = [np.tensordot(basis, fit, 1) for fit in fits]
        return _AverageDirections(effects, basis @ gram[:, :-1])

    def _sandwich(self, covariance: Covariance) -> Covariance:
        rows = self.rows
        serial = covariance.autocorrelation
        lags = serial.lags if serial and serial.persistence is None else None

        def one_way(keys_of: Keys | None, **clusters: object) -> Covariance:
            is_sample = bool(keys_of and nested_groupings(rows, keys_of))
            extended = _WithAverages(
                self.estimate, self._directions.effects, is_sample, keys_of is None
            )
            return sandwich(extended, rows.under(groupings=(), **clusters), covariance.kind, lags)

        if not covariance.clusterings:
            return one_way(Batch.times if serial and serial.is_pooled else None, clusters=())
        pairs = zip(cluster_keys(rows), rows.recipe.clusters, strict=True)
        first, *others = (one_way(keys_of, clusters=(cluster,)) for keys_of, cluster in pairs)
        return two_way(first, *others) if others else first


@dataclass(frozen=True)
class _AverageDirections:
    """Effects whose fits are orthonormal, and each cell's average in those."""

    effects: list[Array]
    coordinates: Array


class _WithAverages(Extended):
    """An absorbed estimate whose whitened columns go on to the averages' directions.

    If the levels are a sample, their effects' deviations from the averages join the residuals.
    """

    def __init__(
        self, estimate: Estimate, effects: list[Array], is_sample: bool, has_row_leverages: bool
    ) -> None:
        groups = estimate.groups
        assert groups is not None
        super().__init__(estimate, effects, groups if has_row_leverages else None)
        products = groups.system.products
        along = np.zeros(len(effects[0]))
        for j, fitted in enumerate(groups.effects):
            for i, directions in enumerate(effects):
                along += directions[:, 0] @ (products.between(i, j) @ fitted[0])
        self.deviations = [
            is_sample * (fitted - np.tensordot(along, directions, 1))
            for fitted, directions in zip(groups.effects, effects, strict=True)
        ]

    def residuals(self, batch: Batch) -> Residuals:
        grouped = Batch(replace(batch.recipe, groupings=self.recipe.groupings), batch.chunk)
        absorbed = self.estimate.residuals(grouped)
        raw = absorbed.raw + fitted_by(grouped.members, self.deviations)
        return ExtendedResiduals(self, absorbed, raw)
