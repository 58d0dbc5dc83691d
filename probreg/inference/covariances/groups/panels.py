"""CR2 for a panel of many short units, which are both absorbed and the clusters.

The units' own effects drop out (Pustejovsky and Tipton 2018, theorem 2). What is left of a unit's
block of the hat matrix is H = P·A·P + QQ', where P takes out the unit's mean and A is S⁻¹ among its
rows' other levels. That is small enough to write out, however many those levels are.

Arrays end in rows × units, so that each small product runs along the units.
"""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from probreg.data.threads import side_by_side
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.estimators.estimate import Estimate
from probreg.inference.covariances.clusters import ClusterKeys, clustering
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.covariances.extended import Combinations
from probreg.inference.covariances.groups.crossing import blind_slopes
from probreg.inference.covariances.leverage import Leverages
from probreg.inference.covariances.low_leverage import (
    LOW_LEVERAGE,
    TRUNCATION,
    HeldGrams,
    LowLeverageClusters,
)
from probreg.inference.covariances.satterthwaite import Satterthwaite
from probreg.numerics.arrays import Array, root, weighted
from probreg.numerics.block import Block
from probreg.numerics.codes import stable_order
from probreg.numerics.groups.absorption import Absorption

MANY_UNITS = 2_000  # with fewer, the df are worth finding exactly
SHORT = 64  # rows, in the unit of the average row
SERIES_LEVERAGE = 0.25  # the most in all, of a unit that is left to the series
STACKED_CELLS = 2**19  # of the blocks that are worked on together


class _Units(NamedTuple):
    """Rows in any order, or those of units of one length."""

    columns: Array  # the whitened slopes', and then any others whose scores are wanted
    residuals: Array
    roots: Array  # of the weights
    levels: Array  # of each grouping but the units, as places in S

    def take(self, positions: Array) -> "_Units":
        return _Units(*(values.take(positions, axis=-1) for values in self))


class _Corrected(NamedTuple):
    """What some units give."""

    meat: Array
    grams: Array  # the entries of Q'Q, of those left to the series
    leverage: Array  # of the same
    decomposed: Leverages | None  # the others


def has_short_units(estimate: Estimate, sizes: Array) -> bool:
    """Tell from the rows in each level of the largest grouping whether this is the quick way."""
    absorption = estimate.groups and estimate.groups.absorption
    assert absorption
    is_small = sizes @ sizes <= SHORT * sizes.sum() and estimate.rank <= 4 * sizes.mean()
    return bool(absorption.is_inverse_exact and len(sizes) > MANY_UNITS and is_small)


def cr2(
    estimate: Estimate, rows: Rows, keys_of: ClusterKeys, inflated: Combinations | None
) -> Covariance:
    """Give CR2, from the scores of the `inflated` columns if there are any."""
    absorption = estimate.groups and estimate.groups.absorption
    assert absorption
    products, rank = absorption.products, estimate.rank

    def gather(batch: Batch) -> list[tuple[Array, ...]]:
        residuals = estimate.residuals(batch)
        columns = residuals.whitened()
        if inflated:
            columns = np.vstack([columns, inflated.of(residuals)])
        copies = root(batch.counts)
        units = _Units(
            weighted(columns, copies),
            weighted(residuals.working(), copies),
            weighted(np.ones(batch.size), root(batch.weights)),
            np.array([batch.members[j].codes + at.start for j, at in products.rest.items()]),
        )
        return [(batch.members[products.first].codes, *units)]

    fields = zip(*rows.total(gather, width=rank), strict=True)
    unit_of, *others = side_by_side(lambda parts: np.concatenate(parts, axis=-1), fields)
    gathered = _Units(*others)
    inverse = np.asarray(absorption.inverse)
    parts = side_by_side(
        lambda positions: _Hats.of(gathered.take(positions), inverse, rank).corrected(),
        _stacks(unit_of, absorption),
    )

    decomposed = [part.decomposed for part in parts if part.decomposed]
    leverage = np.concatenate([part.leverage for part in parts])
    grams = HeldGrams(np.hstack([part.grams for part in parts]), rank)
    low = LowLeverageClusters(grams, leverage, np.ones(len(leverage), bool))
    blind = blind_slopes(decomposed)
    units = absorption.pivots.size
    degrees = Satterthwaite(
        estimate.whitener,
        decomposed,
        low if len(leverage) else None,
        blind,
        units,
        has_all_columns=False,
    )
    return Covariance(
        estimate,
        "robust",
        np.sum([part.meat for part in parts], axis=0),
        degrees,
        (clustering(keys_of, units),),
        blind=blind,
        is_df_approximate=True,
        allows_for_weights=inflated is not None,
    )


def _stacks(unit_of: Array, absorption: Absorption) -> list[Array]:
    """Give the positions of the rows of units of one length, as rows × units."""
    order = stable_order(unit_of, absorption.pivots.size)
    sizes = np.bincount(unit_of)
    starts = np.cumsum(sizes) - sizes
    stacks = []
    for size in np.flatnonzero(np.bincount(sizes)).tolist():
        alike = starts[sizes == size]
        step = max(STACKED_CELLS // size**2, 1)
        for chosen in np.split(alike, range(step, len(alike), step)):
            stacks.append(order.take(chosen + np.arange(size)[:, None]))
    return stacks


@dataclass(frozen=True, eq=False)
class _Hats:
    """The blocks H of some units of one length."""

    units: _Units
    q: Array
    inverses: Array  # A, but for the roots of the weights
    mean: Array  # each unit's dummy, at unit length

    @classmethod
    def of(cls, units: _Units, inverse: Array, rank: int) -> "_Hats":
        first, *others = (
            inverse.ravel().take(len(inverse) * rows[:, None] + columns)
            for rows, columns in product(units.levels, repeat=2)
        )
        mean = units.roots / np.sqrt(_dots(units.roots, units.roots))
        return cls(units, units.columns[:rank], sum(others, first), mean)

    def corrected(self) -> _Corrected:
        pairs = zip(*np.tril_indices(len(self.q)), strict=True)
        grams = np.array([_dots(self.q[i], self.q[j]) for i, j in pairs])
        of_slopes = np.einsum("krg,krg->g", self.q, self.q)
        diagonal = np.einsum("rrg->rg", self.inverses) * self.units.roots**2
        leverage = of_slopes + diagonal.sum(axis=0) - _dots(self.mean, self._of_levels(self.mean))
        is_low = (of_slopes <= LOW_LEVERAGE) & (leverage <= SERIES_LEVERAGE)
        residuals = self._by_series(self.units.residuals * is_low, leverage * is_low)
        decomposed = None
        if not is_low.all():
            residuals[:, ~is_low], decomposed = self._by_eigenvectors(~is_low)
        scores = np.einsum("krg,rg->kg", self.units.columns[-len(self.q) :], residuals)
        return _Corrected(scores @ scores.T, grams[:, is_low], leverage[is_low], decomposed)

    def _of_levels(self, values: Array) -> Array:
        """Give A·values."""
        roots = self.units.roots
        return roots * np.einsum("rsg,sg->rg", self.inverses, roots * values)

    def _by_series(self, residuals: Array, leverage: Array) -> Array:
        """Sum the binomial series of (I - H)^-½·residuals, which have no mean to take out."""
        term, total = residuals, residuals.copy()
        allowed = TRUNCATION**2 * _dots(total, total).sum()
        order = 1
        while leverage**2 @ _dots(term, term) > allowed:  # which bounds the rest
            of_levels = self._of_levels(term)
            term = np.einsum("krg,kg->rg", self.q, np.einsum("krg,rg->kg", self.q, term))
            term += of_levels - self.mean * _dots(self.mean, of_levels)
            term *= 1 - 0.5 / order
            total += term
            order += 1
        return total

    def _by_eigenvectors(self, chosen: Array) -> tuple[Array, Leverages]:
        q, mean, roots = (values[..., chosen].T for values in (self.q, self.mean, self.units.roots))
        centring = (np.eye(mean.shape[1]) - mean[..., None] * mean[:, None]) * roots[:, None]
        h, axes = np.linalg.eigh(centring @ self.inverses[..., chosen].T @ centring.mT + q @ q.mT)
        leverages = Leverages(Block((axes.mT @ q).reshape(h.size, -1).T), None, h.clip(0, 1))
        along = np.einsum("grd,rg->gd", axes, self.units.residuals[:, chosen])
        return np.einsum("grd,gd->rg", axes, along * np.sqrt(leverages.inflation)), leverages


def _dots(left: Array, right: Array) -> Array:
    return np.einsum("rg,rg->g", left, right)
