"""How a model's groupings lie among its clusters."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from probreg.design.preparing.group_levels import LONG_CHUNK
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.inference.covariances.leverage import Keys
from probreg.numerics.arrays import Array
from probreg.numerics.groups.sums import Members


@dataclass(frozen=True)
class ClusterRange:
    """The least and the greatest key of a cluster among each level's rows."""

    low: Array
    high: Array

    @classmethod
    def of(cls, members: Members, keys: Array) -> Self:
        limits = np.iinfo(keys.dtype)
        low = np.full(members.levels, limits.max, keys.dtype)
        high = np.full(members.levels, limits.min, keys.dtype)
        np.minimum.at(low, members.codes, keys)
        np.maximum.at(high, members.codes, keys)
        return cls(low, high)

    def __add__(self, other: "ClusterRange") -> "ClusterRange":
        return ClusterRange(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    @property
    def is_inside(self) -> Array:
        """Whether each level lies in one cluster."""
        return self.low == self.high

    @property
    def is_nested(self) -> bool:
        return bool(self.is_inside.all())


def cluster_ranges(rows: Rows, keys_of: Keys) -> tuple[ClusterRange, ...]:
    """Give one for each grouping."""

    def summarise(batch: Batch) -> tuple[ClusterRange, ...]:
        keys = keys_of(batch)
        return tuple(ClusterRange.of(members, keys) for members in batch.members)

    return rows.total(summarise, longest=LONG_CHUNK) if rows.recipe.groupings else ()


def nested_groupings(rows: Rows, keys_of: Keys) -> list[int]:
    """Give the positions of the groupings whose every level lies in one cluster."""
    return [
        position for position, span in enumerate(cluster_ranges(rows, keys_of)) if span.is_nested
    ]
