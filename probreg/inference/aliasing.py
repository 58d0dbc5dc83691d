"""What each aliased column is a combination of."""

from typing import NamedTuple

import numpy as np

from probreg.estimators.estimate import Estimate

INVOLVED = 1e-6  # a column's share in a combination, below which it is rounding error


class Alias(NamedTuple):
    """A column, and the kept ones that explain it: none, if it is zero in every row."""

    column: str
    others: list[str]


def aliases(estimate: Estimate, most: int) -> list[Alias]:
    """Explain the first few aliased columns."""
    coordinates = estimate.coordinates
    found = []
    for position, column in enumerate(coordinates.aliased[:most]):
        null = coordinates.null_space[:, position]
        others = []
        if coordinates.typical[column] or coordinates.shift[column]:
            # The shifted columns show which slopes take part, and the shifts if the constant does.
            shares = np.abs(null) * coordinates.typical
            size = np.abs(coordinates.shift) @ np.abs(null) + shares.max()
            involved = np.where(
                coordinates.constant != 0,
                np.abs(coordinates.unshifted(null[:, None])[:, 0]) > INVOLVED * size,
                shares > INVOLVED * shares.max(),
            )
            others = [estimate.names[j] for j in coordinates.kept if involved[j]]
        found.append(Alias(estimate.names[column], others))
    return found
