"""How a model's groupings lie among its clusters."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probreg.design.preparing.group_levels import LONG_CHUNK
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.inference.covariances.leverage import Keys
from probreg.numerics.arrays import Array
from probreg.numerics.codes import coded


@dataclass(frozen=True)
class ClusterRange:
    """The least and the greatest key of a cluster, for each level that has rows, in their order."""

    levels: Array
    low: Array
    high: Array
    sizes: Array  # in rows

    @classmethod
    def of(cls, codes: Array, lows: Array, highs: Array, sizes: Array | None) -> "ClusterRange":
        places, levels = coded(codes, sort=True)
        limits = np.iinfo(lows.dtype)
        low = np.full(len(levels), limits.max, lows.dtype)
        high = np.full(len(levels), limits.min, lows.dtype)
        np.minimum.at(low, places, lows)
        np.maximum.at(high, places, highs)
        return cls(levels, low, high, np.bincount(places, sizes))

    def __add__(self, other: "ClusterRange") -> "ClusterRange":
        return self.of(
            np.r_[self.levels, other.levels],
            np.r_[self.low, other.low],
            np.r_[self.high, other.high],
            np.r_[self.sizes, other.sizes],
        )

    @property
    def is_nested(self) -> bool:
        """Whether each level lies in one cluster."""
        return np.array_equal(self.low, self.high)

    @property
    def is_one_to_one(self) -> bool:
        return self.is_nested and len(coded(self.low).distinct) == len(self.levels)


def cluster_ranges(rows: Rows, keys_of: Keys) -> tuple[ClusterRange, ...]:
    """Give one for each grouping."""

    def summarise(batch: Batch) -> tuple[ClusterRange, ...]:
        keys = keys_of(batch)
        return tuple(ClusterRange.of(members.codes, keys, keys, None) for members in batch.members)

    return rows.total(summarise, longest=LONG_CHUNK) if rows.recipe.groupings else ()


def nested_groupings(rows: Rows, keys_of: Keys) -> list[int]:
    """Give the positions of the groupings whose every level lies in one cluster."""
    return nested_among(cluster_ranges(rows, keys_of))


def nested_among(ranges: Sequence[ClusterRange]) -> list[int]:
    return [position for position, span in enumerate(ranges) if span.is_nested]
