"""What each aliased column is a combination of, and what that leaves to be tested."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array

INVOLVED = 1e-6  # a column's share in a combination, below which it is rounding error


class Alias(NamedTuple):
    """A column, and the kept ones that explain it: none, if it is zero in every row."""

    column: str
    others: list[str]


def aliases(estimate: Estimate, most: int) -> list[Alias]:
    """Explain the first few aliased columns."""
    coordinates = estimate.coordinates
    names = estimate.names
    found = dependencies(estimate, np.arange(len(coordinates.aliased))[:most])
    return [
        Alias(names[column], [names[j] for j in coordinates.kept if dependency[j]])
        for column, dependency in zip(coordinates.aliased, found.T, strict=False)
    ]


def testable_forms(estimate: Estimate, columns: Sequence[int] | Array) -> sparse.csr_array:
    """Give the combinations of some coefficients that no other column could stand in for.

    There are as many as the rank that these columns add. The rest would depend on which of
    several aliased columns was dropped, and so on the order of the terms and the names of levels.
    """
    coordinates = estimate.coordinates
    kept = np.setdiff1d(columns, coordinates.aliased).astype(int)
    units = sparse.eye_array(coordinates.width, format="csr")
    outside = np.flatnonzero(~np.isin(coordinates.aliased, columns))
    shares = dependencies(estimate, outside)[kept] * estimate.typical[kept, None]
    if not (is_involved := shares.any(axis=1)).any():
        return units[kept]
    involved = kept[is_involved]
    shares = shares[is_involved][:, shares.any(axis=0)]
    free = linalg.null_space((shares / np.linalg.norm(shares, axis=0)).T, rcond=INVOLVED)
    forms = sparse.csr_array(free.T * estimate.typical[involved]) @ units[involved]
    return sparse.vstack([units[kept[~is_involved]], forms], format="csr")


def dependencies(estimate: Estimate, positions: Array) -> Array:
    """Give, for some aliased columns, the combination of the user's columns that is zero."""
    coordinates = estimate.coordinates
    null = coordinates.null_space[:, positions]
    unshifted = coordinates.unshifted(null)
    # The shifted columns show which slopes take part, and the shifts if the constant does.
    shares = np.abs(null) * estimate.typical[:, None]
    largest = shares.max(axis=0, initial=0)
    is_involved = np.where(
        coordinates.constant[:, None] != 0,
        np.abs(unshifted) > INVOLVED * (np.abs(coordinates.shift) @ np.abs(null) + largest),
        shares > INVOLVED * largest,
    )
    is_involved[coordinates.aliased] = True
    return unshifted * is_involved
