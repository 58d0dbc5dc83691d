"""Which rows LOO leaves out together."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from probreg.bayes.model.observations import ByRow
from probreg.inference.evaluation.units import Unit
from probreg.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Membership(ByRow):
    """Each row's unit, and the fold that holds that unit."""

    units: Array
    folds: Array

    def numbered(self) -> "Membership":
        """Give the units and the folds consecutive numbers."""
        return Membership(_numbered(self.units), _numbered(self.folds))


class LeftOut(NamedTuple):
    """How a cross-validation left out its units."""

    unit: Unit
    units: Array  # each row's, by number
    folds: int
    is_doubtful: bool
    # Whether the model has a unit's rows independent, or else how they were scored.
    scoring: Literal["independent", "apart", "together"] = "independent"


def are_same_units(first: Array, second: Array) -> bool:
    """Tell whether two numberings of the rows group them alike."""
    pairs = np.unique(np.array([first, second]), axis=1).shape[1]
    return bool(pairs == first.max() + 1 == second.max() + 1)


def _numbered(keys: Array) -> Array:
    return np.unique(keys, return_inverse=True)[1]
