"""What each aliased column is a combination of, and what that leaves to be estimated and tested.

Of columns that explain each other, one is dropped. Mostly another could have gone instead, and a
number that depends on which did is not identified: it gets no error. But a column that only repeats
others, or that the user named as a baseline, is simply absent from the model.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from probreg.estimators.estimate import Estimate
from probreg.numerics.arrays import Array

INVOLVED = 1e-6  # a column's share in a combination, below which it is rounding error
NOT_IDENTIFIED = "it depends on which of the aliased columns was dropped"


class Alias(NamedTuple):
    """A column, and the kept ones that explain it: none, if it is zero in every row."""

    column: str
    others: list[str]


class Identification(NamedTuple):
    """Which of some linear forms in the coefficients the data does not identify."""

    lacks_estimate: Array  # as it needs an aliased coefficient
    lacks_error: Array  # as it depends on which column was dropped


def aliases(estimate: Estimate, most: int) -> list[Alias]:
    """Explain the first few aliased columns."""
    coordinates = estimate.coordinates
    names = estimate.names
    combinations = dependencies(estimate, np.arange(len(coordinates.aliased))[:most])
    return [
        Alias(names[column], [names[j] for j in coordinates.kept if dependency[j]])
        for column, dependency in zip(coordinates.aliased, combinations.T, strict=False)
    ]


def unidentified_coefficients(estimate: Estimate) -> Array:
    """Give the positions of the kept coefficients that depend on which column was dropped."""
    kept = estimate.coordinates.kept
    if not len(arbitrary := np.flatnonzero(is_arbitrary(estimate))):
        return kept[:0]
    return kept[dependencies(estimate, arbitrary)[kept].any(axis=1)]


def identification(estimate: Estimate, forms: Array) -> Identification:
    """Judge forms × columns. One is estimable if it is zero on each dependency (Searle 1971)."""
    aliased = estimate.coordinates.aliased
    null = dependencies(estimate, np.arange(len(aliased)))
    departs = np.abs(forms @ null) > INVOLVED * (np.abs(forms) @ np.abs(null))
    return Identification(
        lacks_estimate=(departs & (forms[:, aliased] != 0)).any(axis=1),
        lacks_error=departs[:, is_arbitrary(estimate)].any(axis=1),
    )


def is_arbitrary(estimate: Estimate) -> Array:
    """Tell for each aliased column whether another might as well have been dropped."""
    design = estimate.recipe.design
    aliased = estimate.coordinates.aliased
    if not len(aliased):
        return np.zeros(0, bool)
    absent = design.baseline_columns.tolist()
    dropped = set(aliased.tolist())
    for columns in design.term_columns.values():
        if dropped.issuperset(columns) and _is_repetition(estimate, columns):
            absent += columns
    return ~np.isin(aliased, absent)


def _is_repetition(estimate: Estimate, columns: list[int]) -> bool:
    """Tell whether groups and factors alone explain some aliased columns, or numbers alone do.

    It takes both to alias an event study's leads and lags. Those may be truth values, so a factor
    of just False and True counts as a number.
    """
    design = estimate.recipe.design
    coordinates = estimate.coordinates
    positions = np.searchsorted(coordinates.aliased, columns)
    involved = set(coordinates.kept[_shares(estimate, positions)[coordinates.kept].any(axis=1)])
    factors = [
        design.factors[name]
        for term, term_columns in design.term_columns.items()
        if involved.intersection(term_columns)
        for name in term
    ]
    is_number = [not factor.levels or isinstance(factor.levels[0], bool) for factor in factors]
    needs_groups = any(map(estimate.groups_behind, columns))
    return not any(is_number) or (all(is_number) and not needs_groups)


def estimable_part(estimate: Estimate, columns: Sequence[int] | Array) -> sparse.csr_array:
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
    shares = _shares(estimate, positions)
    rounding = INVOLVED * (np.abs(coordinates.shift) @ np.abs(null) + shares.max(axis=0, initial=0))
    is_involved = np.where(coordinates.constant[:, None] != 0, np.abs(unshifted) > rounding, shares)
    is_involved[coordinates.aliased] = True
    return unshifted * (is_involved != 0)


def _shares(estimate: Estimate, positions: Array) -> Array:
    """Give the size of each shifted column's part in those combinations, or zero if it has none."""
    shares = np.abs(estimate.coordinates.null_space[:, positions]) * estimate.typical[:, None]
    return shares * (shares > INVOLVED * shares.max(axis=0, initial=0))
