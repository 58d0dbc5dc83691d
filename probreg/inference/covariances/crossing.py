"""CR2 beside absorbed levels that cross the clusters, and are too many to write out.

It needs (I - H_gg)^-½ only on the slopes' columns, so products with H_gg are enough. A binomial
series serves the clusters in which it soon converges. The others are decomposed within the Krylov
space of those columns (block Lanczos).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.estimators.estimate import SATURATED, Estimate, Residuals
from probreg.inference.covariances.cluster_blocks import (
    Placed,
    Product,
    by_cells,
    by_solving,
    level_sums,
)
from probreg.inference.covariances.clusters import ClusterKeys, clustering
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.covariances.cr2 import LIGHT
from probreg.inference.covariances.dummies import Padded, Standing
from probreg.inference.covariances.estimated_weights import Columns
from probreg.inference.covariances.leverage import Leverages, blind_directions, stacks
from probreg.inference.covariances.satterthwaite import SEEN, Satterthwaite, Unheld
from probreg.numerics.arrays import Array, root, weighted
from probreg.numerics.block import Block
from probreg.numerics.coordinates import Coordinates
from probreg.numerics.groups.absorption import Absorption

TOLERANCE = 1e-3  # of a cluster's corrected columns; the errors are far closer than that
MOST_TERMS = 8
MOST_STEPS = 40
EXHAUSTED = 1e-12  # the squared length of what a step adds to the space, if it adds nothing
PAIRED_COLUMNS = 300  # clusters × slopes, up to which the df take in each pair of clusters
PAIRED_CELLS = 2e7  # those × levels
SOLVED_CELLS = 5e6  # clusters × the system's entries, that are always affordable
SOLVED_PER_ROW = 100  # or as many for each row, where the system is solved directly


class _Stack(NamedTuple):
    """Clusters of one size. Arrays start as clusters × rows."""

    placed: Placed
    columns: Array  # the whitened slopes', and then any others whose scores are wanted
    residuals: Array

    def take(self, chosen: Array) -> "_Stack":
        placed = Placed(self.placed.codes[chosen], self.placed.roots[chosen])
        return _Stack(placed, self.columns[chosen], self.residuals[chosen])


class _Decomposed(NamedTuple):
    placed: Placed
    leverages: Leverages
    corrected: Array  # (I - H)^-½·Q
    scores: Array  # clusters × columns


def cr2(
    estimate: Estimate, rows: Rows, keys_of: ClusterKeys, widened: Columns | None
) -> Covariance:
    """Give CR2 for one clustering, from the scores of the `widened` columns if there are any."""
    absorption = estimate.groups and estimate.groups.absorption
    assert absorption
    rank = estimate.rank
    parts = rows.total(lambda batch: [_gathered(estimate, keys_of, widened, batch)], width=rank)
    keys, codes, roots, columns, residuals = map(np.concatenate, zip(*parts, strict=True))
    del parts
    all_positions = list(stacks(keys, columns.shape[1] + codes.shape[1]))
    clusters = sum(map(len, all_positions))
    is_solved = _can_solve(absorption, clusters, len(keys))

    def hat_of(stack: _Stack) -> Product:
        of_groups = (by_solving if is_solved else by_cells)(absorption, stack.placed)
        q = stack.columns[..., :rank]
        return lambda values: of_groups(values) + q @ (q.mT @ values)

    scores = []
    decomposed = []
    summed = []
    for positions in all_positions:
        placed = Placed(codes.take(positions, axis=0), roots[positions])
        stack = _Stack(placed, columns.take(positions, axis=0), residuals[positions])
        is_done = _squares(stack.columns[..., :rank]) <= LIGHT
        if is_done.any():
            light = stack if is_done.all() else stack.take(is_done)
            corrected, has_converged = _by_series(hat_of(light), light.columns)
            is_done[is_done] = has_converged
            corrected = corrected[has_converged]
            scores.append(np.einsum("gr,grk->gk", stack.residuals[is_done], corrected))
            summed.append(_Corrected.of(stack.columns[is_done, :, :rank], corrected[..., :rank]))
        if not is_done.all():
            heavy = stack.take(~is_done)
            decomposed.append(_by_lanczos(hat_of(heavy), heavy, rank))
            scores.append(decomposed[-1].scores)

    pieces = [part.leverages for part in decomposed]
    blind = blind_directions(pieces)
    if blind is not None and np.trace(blind) < SEEN:  # levels that lie inside one cluster
        blind = None
    unheld = _Summed(summed) if summed else None
    bounded = Satterthwaite(estimate, pieces, unheld, blind, clusters, has_all_columns=False)
    paired = _paired(bounded, decomposed, absorption)
    wanted = np.vstack(scores)[:, -rank:]
    return Covariance(
        estimate,
        "robust",
        wanted.T @ wanted,
        Padded(paired, paired.estimate.rank) if paired else bounded,
        (clustering(keys_of, clusters),),
        blind=blind,
        is_df_approximate=not (paired and paired.is_exact()),
        is_leverage_approximate=not (is_solved or absorption.is_inverse_exact),
        allows_for_weights=widened is not None,
    )


def _paired(
    bounded: Satterthwaite, decomposed: Sequence[_Decomposed], absorption: Absorption
) -> Satterthwaite | None:
    """Give the clusters the few columns that link them as the dummies do, if they are few."""
    rank = bounded.estimate.rank
    count = rank * sum(len(part.scores) for part in decomposed)
    levels = sum(weights.size for weights in absorption.products.own)
    if bounded.unheld or count > min(PAIRED_COLUMNS, PAIRED_CELLS / levels):
        return None
    of_parts = [level_sums(part.placed.by_level(absorption), part.corrected) for part in decomposed]
    sums = list(map(np.concatenate, zip(*of_parts, strict=True)))
    fits = absorption.solve(sums)
    gram = np.sum([one[:, 0] @ fit[:, 0].T for one, fit in zip(sums, fits, strict=True)], axis=0)
    values, axes = np.linalg.eigh(gram)
    links = (axes * np.sqrt(values.clip(0))).reshape(-1, rank, count)
    ends = np.cumsum([len(piece.h) for piece in bounded.held])
    pieces = []
    for piece, wanted in zip(bounded.held, np.split(links, ends[:-1]), strict=True):
        stretched = piece.dense * np.sqrt(piece.inflation)[..., None]
        added = np.linalg.pinv(stretched.mT, rcond=np.sqrt(EXHAUSTED)) @ wanted
        directions = np.concatenate([piece.dense, added], axis=-1)
        pieces.append(Leverages(Block(directions.reshape(piece.h.size, -1).T), None, piece.h))
    wide = _Linked(bounded.estimate, Coordinates.identity(rank + count))
    saturated = None if bounded.saturated is None else np.pad(bounded.saturated, (0, count))
    return Satterthwaite(wide, pieces, None, saturated, bounded.most)


class _Linked(Standing):
    """Gives the df the rank of the linked columns. They have no rows."""

    def residuals(self, batch: Batch) -> Residuals:
        return self.estimate.residuals(batch)


def _gathered(
    estimate: Estimate, keys_of: ClusterKeys, widened: Columns | None, batch: Batch
) -> tuple[Array, ...]:
    residuals = estimate.residuals(batch)
    columns = residuals.whitened()
    if widened:
        columns = np.vstack([columns, widened.of(residuals)])
    copies = root(batch.counts)
    return (
        keys_of(batch),
        np.column_stack([members.codes for members in batch.members]),
        weighted(np.ones(batch.size), root(batch.weights)),
        np.ascontiguousarray(weighted(columns, copies).T),
        weighted(residuals.e, copies),
    )


def _can_solve(absorption: Absorption, clusters: int, rows: int) -> bool:
    """Tell whether a fit of the effects to each cluster is cheap. One grouping needs none."""
    products = absorption.products
    if not products.rest:
        return False
    cells = clusters * sum(table.size for table in products.shared.values())
    is_quick = absorption.is_direct and isinstance(products.coupling, np.ndarray)
    if absorption.is_inverse_exact:
        return is_quick and cells <= SOLVED_PER_ROW * rows
    return cells <= SOLVED_CELLS


def _squares(values: Array) -> Array:
    return np.einsum("grk,grk->g", values, values)


def _by_series(hat: Product, columns: Array) -> tuple[Array, Array]:
    """Give (I - H)^-½·columns, and whether each cluster's series has converged.

    Along a leverage h, the residuals' sd times the rest of the series is under the next power of h.
    """
    allowed = TOLERANCE**2 * _squares(columns)
    total = columns.copy()
    power = columns
    factor = 1.0
    for order in range(1, MOST_TERMS + 1):
        power = hat(power)
        factor *= 1 - 0.5 / order
        total += factor * power
        if (has_converged := _squares(power) <= allowed).all():
            break
    return total, has_converged


def _by_lanczos(hat: Product, stack: _Stack, rank: int) -> _Decomposed:
    """Find the leverages that the columns meet, and their directions."""
    lengths = np.sqrt(_squares(stack.columns))[:, None, None]
    blocks = [_orthonormal(stack.columns / lengths)]
    start = blocks[0].mT @ stack.columns
    projected = np.zeros((len(lengths), 0, 0))
    corrected = np.zeros_like(start[:, :0])
    for _ in range(MOST_STEPS):
        image = hat(blocks[-1])
        products = [block.mT @ image for block in blocks]
        added = image.shape[-1]
        projected = np.pad(projected, ((0, 0), (0, added), (0, added)))
        projected[..., -added:] = np.concatenate(products, axis=1)
        h, axes = np.linalg.eigh(projected, UPLO="U")
        along = axes[:, : start.shape[1]].mT @ start
        before = np.pad(corrected, ((0, 0), (0, added), (0, 0)))
        stretch = (h <= SATURATED) / np.sqrt(np.maximum(1 - h, 1 - SATURATED))
        corrected = axes @ (stretch[..., None] * along)
        if (_squares(corrected - before) <= TOLERANCE**2 * _squares(corrected)).all():
            break
        for block, product in zip(blocks, products, strict=True):
            image -= block @ product
        if not (block := _orthonormal(image, blocks)).size:
            break
        blocks.append(block)
    in_rows = np.concatenate(blocks, axis=-1)[..., : h.shape[1]] @ corrected
    directions = Block(along[..., :rank].reshape(-1, rank).T)
    scores = np.einsum("gr,grk->gk", stack.residuals, in_rows)
    leverages = Leverages(directions, None, h.clip(0, 1))
    return _Decomposed(stack.placed, leverages, in_rows[..., :rank], scores)


def _orthonormal(values: Array, others: Sequence[Array] = ()) -> Array:
    """Give a basis of what each cluster's columns add to the others, padded with zeros."""
    squares, axes = np.linalg.eigh(values.mT @ values)
    is_new = squares > EXHAUSTED
    scales = is_new / np.sqrt(np.maximum(squares, EXHAUSTED))
    basis = values @ (axes * scales[:, None])[..., is_new.any(axis=0)]
    if squares[is_new].min(initial=1) > np.sqrt(EXHAUSTED):
        return basis
    for other in others:  # a short column has magnified its rounding errors
        basis -= other @ (other.mT @ basis)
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

    def noise(self, basis: Array) -> float:
        plain, corrected = (np.tensordot(values, basis, 1) for values in self)
        traces = _squares(plain) @ _squares(corrected)
        return traces + (traces if basis.shape[1] == 1 else _squares(plain @ corrected.mT).sum())

    def bounding_form(self) -> Array:
        scaled = self.corrected * np.sqrt(_squares(self.plain))[:, None, None]
        return np.tensordot(scaled, scaled, ((0, 1), (0, 1)))


@dataclass(frozen=True, eq=False)
class _Summed(Unheld):
    """The clusters that were left to the series."""

    parts: Sequence[_Corrected]

    def noise(self, bases: Sequence[Array]) -> tuple[Array, ...]:
        return tuple(
            np.array([sum(part.noise(basis) for part in self.parts) for basis in stack])
            for stack in bases
        )

    def bounding_form(self) -> Array:
        return np.sum([part.bounding_form() for part in self.parts], axis=0)
