"""CR2 beside absorbed levels that cross the clusters, and are too many to write out.

It needs (I - H_gg)^-½ only on the slopes' columns, so products with H_gg are enough. A binomial
series serves the clusters in which it soon converges. The others are decomposed within the Krylov
space of those columns (block Lanczos).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.design.rows import Rows
from probreg.estimators.estimate import SATURATED, Estimate
from probreg.inference.covariances.clusters import ClusterKeys, clustering
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.covariances.extended import Combinations, PaddedDegrees, level_products
from probreg.inference.covariances.groups.cluster_blocks import (
    Product,
    RowLevels,
    by_cells,
    by_solving,
    level_sums,
)
from probreg.inference.covariances.groups.cluster_stacks import crossed_rows, stacks
from probreg.inference.covariances.leverage import Leverages, blind_directions
from probreg.inference.covariances.low_leverage import LOW_LEVERAGE
from probreg.inference.covariances.satterthwaite import SEEN, Satterthwaite, Undecomposed
from probreg.numerics.arrays import EPSILON, Array
from probreg.numerics.block import Block
from probreg.numerics.coordinates import Whitener
from probreg.numerics.groups.absorption import Absorption

TOLERANCE = 1e-3  # of the corrected columns; the errors are closer than that
LOW_LEVERAGE_TOLERANCE = 1e-2  # where many clusters average it out
MOST_TERMS = 8
MOST_STEPS = 40
EXHAUSTED = 1e-12  # the squared length of what a step adds to the space, if it adds nothing
PAIRED_COLUMNS = 300  # clusters × slopes, up to which the df take in each pair of clusters
PAIRED_CELLS = 2e7  # those × levels
LARGE_SHARE = 0.004  # of a column in one cluster, from which a bound on its leverage will not do
SOLVED_PER_ROW = 20  # clusters × levels, for each row
DENSE_SPEED = 30  # entries of a dense table, that take as long as one level


class _Decomposed(NamedTuple):
    row_levels: RowLevels
    leverages: Leverages
    corrected: Array  # (I - H)^-½·Q


def cr2(
    estimate: Estimate, rows: Rows, keys_of: ClusterKeys, inflated: Combinations | None
) -> Covariance:
    """Give CR2 for one clustering, from the scores of the `inflated` columns if there are any."""
    absorption = estimate.groups and estimate.groups.absorption
    assert absorption
    rank = estimate.rank
    gathered = crossed_rows(estimate, rows, keys_of, inflated)
    cluster_of = pd.factorize(gathered.keys)[0]
    shares = np.array([np.bincount(cluster_of, column**2) for column in gathered.columns.T[:rank]])
    are_low = shares.sum(axis=0) <= LOW_LEVERAGE
    are_solved = _are_solved(absorption, shares, len(cluster_of))
    clusters = len(are_low)

    scores = []
    decomposed = []
    by_series = []
    for chosen, stack in stacks(gathered, cluster_of, 2 * are_solved + are_low):
        is_solved = are_solved[chosen].all()
        is_low = are_low[chosen].all()
        q = stack.columns[..., :rank]
        of_groups = (by_solving if is_solved else by_cells)(absorption, stack.row_levels)
        hat = partial(_hat, of_groups, q)
        corrected = _by_series(hat, stack.columns) if is_low else None
        if corrected is None:
            tolerance = LOW_LEVERAGE_TOLERANCE if is_low else TOLERANCE
            corrected, leverages = _by_lanczos(hat, stack.columns, rank, tolerance)
            decomposed.append(_Decomposed(stack.row_levels, leverages, corrected[..., :rank]))
        else:
            by_series.append(_Corrected.of(q, corrected[..., :rank]))
        scores.append(np.einsum("gr,grk->gk", stack.residuals, corrected[..., -rank:]))

    all_leverages = [part.leverages for part in decomposed]
    blind = blind_slopes(all_leverages)
    undecomposed = _SeriesClusters(by_series) if by_series else None
    bounded = Satterthwaite(
        estimate.whitener, all_leverages, undecomposed, blind, clusters, has_all_columns=False
    )
    paired = _paired(bounded, decomposed, absorption)
    by_cluster = np.vstack(scores)
    return Covariance(
        estimate,
        "robust",
        by_cluster.T @ by_cluster,
        PaddedDegrees(paired, paired.rank) if paired else bounded,
        (clustering(keys_of, clusters),),
        blind=blind,
        is_df_approximate=not (paired and paired.is_exact()),
        is_leverage_approximate=not (are_solved.all() or _is_exact(absorption)),
        allows_for_weights=inflated is not None,
    )


def blind_slopes(leverages: list[Leverages]) -> Array | None:
    """Pass over levels that lie inside one cluster, which hide nothing of the slopes."""
    blind = blind_directions(leverages)
    return None if blind is None or np.trace(blind) < SEEN else blind


def _paired(
    bounded: Satterthwaite, decomposed: Sequence[_Decomposed], absorption: Absorption
) -> Satterthwaite | None:
    """Give the clusters the few columns that link them as the dummies do, if they are few."""
    rank = bounded.rank
    count = rank * sum(len(part.corrected) for part in decomposed)
    levels = sum(weights.size for weights in absorption.products.diagonal)
    if bounded.undecomposed or count > min(PAIRED_COLUMNS, PAIRED_CELLS / levels):
        return None
    of_parts = [
        level_sums(part.row_levels.by_level(absorption), part.corrected) for part in decomposed
    ]
    sums = list(map(np.concatenate, zip(*of_parts, strict=True)))
    fits = absorption.solve(sums)
    gram = level_products(sums, fits)
    values, axes = np.linalg.eigh(gram)
    links = (axes * np.sqrt(values.clip(0))).reshape(-1, rank, count)
    ends = np.cumsum([len(leverages.h) for leverages in bounded.decomposed])
    linked = []
    for leverages, wanted in zip(bounded.decomposed, np.split(links, ends[:-1]), strict=True):
        stretched = leverages.dense * np.sqrt(leverages.inflation)[..., None]
        added = np.linalg.pinv(stretched.mT, rcond=np.sqrt(EXHAUSTED)) @ wanted
        directions = np.concatenate([leverages.dense, added], axis=-1)
        by_direction = Block(directions.reshape(leverages.h.size, -1).T)
        linked.append(Leverages(by_direction, None, leverages.h))
    identity = Whitener(np.eye(rank + count), is_deferred=False)
    saturated = None if bounded.saturated is None else np.pad(bounded.saturated, (0, count))
    return Satterthwaite(identity, linked, None, saturated, bounded.most)


def _is_exact(absorption: Absorption) -> bool:
    return absorption.is_inverse_exact or absorption.sparse_inverse.is_exact


def _are_solved(absorption: Absorption, shares: Array, rows: int) -> Array:
    """Tell which clusters get a fit of the effects, as they need one or as it is the quicker."""
    if not _is_exact(absorption):
        return shares.max(axis=0) > LARGE_SHARE
    products = absorption.products
    clusters = shares.shape[1]
    if not (products.rest and absorption.is_direct and isinstance(products.coupling, np.ndarray)):
        return np.zeros(clusters, bool)
    work = absorption.pivots.size + products.coupling.size / DENSE_SPEED
    return np.full(clusters, clusters * work <= SOLVED_PER_ROW * rows)


def _hat(of_groups: Product, q: Array, values: Array) -> Array:
    return of_groups(values) + q @ (q.mT @ values)


def _squares(values: Array) -> Array:
    return np.einsum("grk,grk->g", values, values)


def _by_series(hat: Product, columns: Array) -> Array | None:
    """Give (I - H)^-½·columns, if a few terms are enough.

    Along a leverage h, the residuals' sd times the rest of the series is under the next power of h.
    """
    allowed = LOW_LEVERAGE_TOLERANCE * np.linalg.norm(columns)
    total = columns.copy()
    power = columns
    factor = 1.0
    for order in range(1, MOST_TERMS + 1):
        power = hat(power)
        factor *= 1 - 0.5 / order
        total += factor * power
        if np.linalg.norm(power) <= allowed:
            return total
    return None


def _by_lanczos(
    hat: Product, columns: Array, rank: int, tolerance: float
) -> tuple[Array, Leverages]:
    """Give (I - H)^-½·columns, and the leverages that they meet.

    At every step, the squared scores are unbiased under constant variance, as CR2's are.
    """
    lengths = np.sqrt(_squares(columns))[:, None, None]
    block = basis = _orthonormal(columns / np.maximum(lengths, EPSILON))
    start = basis.mT @ columns
    projected = np.zeros((len(columns), 0, 0))
    corrected = start[:, :0]
    for step in range(MOST_STEPS):
        image = hat(block)
        products = basis.mT @ image
        added = block.shape[-1]
        projected = np.pad(projected, ((0, 0), (0, added), (0, added)))
        projected[..., -added:] = products
        h, axes = np.linalg.eigh(projected, UPLO="U")
        along = axes[:, : start.shape[1]].mT @ start
        before = np.pad(corrected, ((0, 0), (0, added), (0, 0)))
        stretch = (h <= SATURATED) / np.sqrt(np.maximum(1 - h, 1 - SATURATED))
        corrected = axes @ (stretch[..., None] * along)
        if step and np.linalg.norm(corrected - before) <= tolerance * np.linalg.norm(corrected):
            break
        if not (block := _orthonormal(image - basis @ products, basis)).size:
            break
        basis = np.concatenate([basis, block], axis=-1)
    directions = Block(along[..., :rank].reshape(-1, rank).T)
    return basis[..., : h.shape[1]] @ corrected, Leverages(directions, None, h.clip(0, 1))


def _orthonormal(values: Array, others: Array | None = None) -> Array:
    """Give a basis of what each cluster's columns add to the others, padded with zeros."""
    squares, axes = np.linalg.eigh(values.mT @ values)
    is_new = squares > EXHAUSTED
    scales = is_new / np.sqrt(np.maximum(squares, EXHAUSTED))
    basis = values @ (axes * scales[:, None])[..., is_new.any(axis=0)]
    if squares[is_new].min(initial=1) > np.sqrt(EXHAUSTED):
        return basis
    if others is not None:  # a short column has magnified its rounding errors
        basis -= others @ (others.mT @ basis)
    return _orthonormal(basis)


class _Corrected(NamedTuple):
    """Some clusters' Q and (I - H)^-½·Q, or shorter matrices with the same inner products."""

    plain: Array
    corrected: Array

    @classmethod
    def of(cls, plain: Array, corrected: Array) -> "_Corrected":
        _, rows, rank = plain.shape
        if rows <= 8 * rank:
            return cls(plain, corrected)
        return cls(*(np.linalg.qr(values, mode="r") for values in (plain, corrected)))

    def variance_bound(self, basis: Array) -> float:
        plain, corrected = (np.tensordot(values, basis, 1) for values in self)
        traces = _squares(plain) @ _squares(corrected)
        return traces + (traces if basis.shape[1] == 1 else _squares(plain @ corrected.mT).sum())

    def bounding_form(self) -> Array:
        scaled = self.corrected * np.sqrt(_squares(self.plain))[:, None, None]
        return np.tensordot(scaled, scaled, ((0, 1), (0, 1)))


@dataclass(frozen=True, eq=False)
class _SeriesClusters(Undecomposed):
    """The clusters that were left to the series."""

    parts: Sequence[_Corrected]

    def total_variances(self, bases: Sequence[Array]) -> tuple[Array, ...]:
        return tuple(
            np.array([sum(part.variance_bound(basis) for part in self.parts) for basis in stack])
            for stack in bases
        )

    def bounding_form(self) -> Array:
        return np.sum([part.bounding_form() for part in self.parts], axis=0)
