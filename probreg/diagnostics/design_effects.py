"""How much dependence between rows inflates a score, and on how many df that is known.

A score is a·e, for a direction a of unit length. Each way in which the rows may depend gives its
variance, over that under independence, and a test must pass under every one of them.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probreg.numerics.arrays import Array
from probreg.numerics.groups.sums import LevelSums

MOST_PERSISTENT = 0.97
ONE_SIDED = 1.645  # standard errors, for a test at 5%


class Inflation(NamedTuple):
    """A variance over that of independent rows."""

    ratio: float
    df: float


class Order(NamedTuple):
    """Pairs of rows that follow one another."""

    earlier: Array
    later: Array
    time: str | None = None  # as `time=` takes it
    column: str | None = None  # the one that best names that time
    unit: str | None = None  # within which it runs
    is_guess: bool = False  # whether it is only the order that the rows came in

    def share(self, codes: Array) -> float:
        """Give the share of the pairs that lie within one level."""
        return float(np.mean(codes[self.earlier] == codes[self.later]))

    def correlation(self, values: Array) -> float:
        """Give that of values about zero, over all the columns together."""
        products = values[..., self.earlier] * values[..., self.later]
        return float(products.mean() / (np.square(values).mean() + 1e-300))


@dataclass(frozen=True, eq=False)
class Allowance:
    """The ways in which the rows may depend."""

    partitions: tuple[Array, ...]  # each row's cluster
    neighbours: Order | None

    def inflations(
        self, directions: Array, errors: Array, fitted: Array | None = None
    ) -> list[Inflation]:
        """Take orthonormal directions, and unit errors that are free of them and of `fitted`."""
        fitted = (directions if fitted is None else fitted)[:, : len(errors)]
        directions = directions[:, : len(errors)]
        inflations = [Inflation(1.0, np.inf)]
        for codes in self.partitions:
            if codes.max():
                inflations.append(clustered(directions, errors, codes, fitted))
        if self.neighbours and (persistence := self.persistence(errors)):
            rho = persistence * self.neighbours.correlation(directions)  # of the scores
            df = len(errors) * (1 - rho) / (1 + rho)
            inflations.append(Inflation((1 + rho) / (1 - rho), max(df, 3)))
        return inflations

    def persistence(self, errors: Array) -> float:
        """Give the neighbours' correlation if it shows, less the bias of Kendall (1954)."""
        if not self.neighbours:
            return 0.0
        correlation = self.neighbours.correlation(errors)
        pairs = len(self.neighbours.earlier)
        if correlation * np.sqrt(pairs) < ONE_SIDED:
            return 0.0
        return min(correlation + 2 * (1 + 3 * correlation) / pairs, MOST_PERSISTENT)


def _intraclass(errors: Array, codes: Array) -> float:
    """Give the mean product of two rows of one level, over the mean square."""
    sizes = np.bincount(codes)
    squares = errors @ errors
    products = np.square(np.bincount(codes, errors)).sum() - squares
    return float(products / max(sizes @ (sizes - 1), 1) / (squares / len(errors) + 1e-300))


def clustered(directions: Array, errors: Array, codes: Array, fitted: Array) -> Inflation:
    """Take the larger of a sandwich, which few clusters make noisy, and Moulton's (1986) factor."""
    levels = int(codes.max()) + 1
    count = len(directions)
    scores, totals, shares = LevelSums.of(
        codes, np.array([directions * errors, directions, directions * directions]), levels
    ).total()
    # Taking a direction out of the errors shrinks a cluster's score by its share in it.
    sandwich = (np.square(scores) / np.maximum(1 - shares, 0.1)).sum() / count
    pairs = (np.square(totals).sum() - shares.sum()) / count
    # Columns that vary between the clusters have used up some of their few df.
    sums = LevelSums.of(codes, fitted, levels).total()
    sizes = np.maximum(np.bincount(codes), 1)
    df = max(levels - (np.square(sums) / sizes).sum(), 1)
    moulton = 1 + max(_intraclass(errors, codes), 0) * pairs * levels / df
    # Directions between the clusters all rest on one variance, which the large clusters decide.
    between = min((np.square(totals) / sizes).sum() / count, 1)
    unevenness = levels * (sizes @ sizes) / sizes.sum() ** 2
    # Clusters of uneven sizes count as (Σn)² / Σn² equal ones (Kish 1965).
    df /= between * unevenness + (1 - between) / count
    return Inflation(float(max(sandwich, moulton)), float(df))
