"""The ways to deal the units' paths out again within blocks: all of them, or some at random."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np
import scipy  # which loads a submodule on first use

from probreg.numerics.arrays import Array


class _Share(NamedTuple):
    """How many of a block's units have one path."""

    units: Array
    path: int
    held: int


def count(path: Array, block: Array) -> float:
    """Count the distinct assignments: a product of multinomial coefficients."""
    held = np.unique(block * (path.max() + 1) + path, return_counts=True)[1]
    log_factorials = (
        scipy.special.gammaln(sizes + 1).sum() for sizes in (np.bincount(block), held)
    )
    with np.errstate(over="ignore"):
        return float(np.round(np.exp(np.subtract(*log_factorials))))


def every(path: Array, block: Array, batch: int) -> Iterator[Array]:
    """Yield each distinct assignment but the actual one, in batches of assignments × units."""
    commonest = path.copy()
    shares = []
    for varying in np.unique(block[path != path[np.unique(block, return_index=True)[1]][block]]):
        units = np.flatnonzero(block == varying)
        paths, held = np.unique(path[units], return_counts=True)
        *rarer, most = held.argsort()
        commonest[units] = paths[most]
        shares += [_Share(units, paths[j], held[j]) for j in rarer]
    others = (dealt for dealt in _dealt(commonest, commonest, shares) if (dealt != path).any())
    while assignments := list(islice(others, batch)):
        yield np.array(assignments)


def _dealt(so_far: Array, commonest: Array, shares: Sequence[_Share]) -> Iterator[Array]:
    """Give each rarer path in turn to units that still have their block's commonest."""
    if not shares:
        yield so_far
        return
    share, *rest = shares
    free = share.units[so_far[share.units] == commonest[share.units]]
    for chosen in combinations(free, share.held):
        dealt = so_far.copy()
        dealt[list(chosen)] = share.path
        yield from _dealt(dealt, commonest, rest)


def drawn(path: Array, block: Array, batch: int, draws: int, seed: int) -> Iterator[Array]:
    """Shuffle the blocks of one size together, from a stream that the batches do not affect."""
    order = block.argsort(kind="stable")
    sizes = np.bincount(block)[block[order]]
    tables = [order[sizes == size].reshape(-1, size) for size in np.unique(sizes)]
    streams = np.random.default_rng(seed).spawn(len(tables))
    places = np.concatenate(tables, axis=None).argsort()
    held = [path[units] for units in tables]
    for done in range(0, draws, batch):
        shuffled = []
        for paths, stream in zip(held, streams, strict=True):
            copies = np.tile(paths, (min(batch, draws - done), 1, 1))
            shuffled.append(stream.permuted(copies, axis=-1, out=copies).reshape(len(copies), -1))
        yield np.hstack(shuffled).take(places, axis=1)
