"""How much dependence between rows inflates a score, and on how many df that is known.

A score is a·e, for a direction a of unit length. Each way in which the rows may depend gives its
variance, over that under independence, and a test must pass under every one of them.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from probreg.diagnostics.causes.echoes import is_sorted
from probreg.diagnostics.causes.records import ErrorGap
from probreg.diagnostics.causes.sample import Sample, codes_of
from probreg.diagnostics.causes.trial import Trial
from probreg.inference.covariances.covariance import Covariance
from probreg.numerics.arrays import Array
from probreg.numerics.groups.sums import LevelSums

FEWEST_CLUSTERS = 10  # for a grouping to be treated as clusters
FEWEST_STRETCHES = 10
MOST_PERSISTENT = 0.97
ONE_SIDED = 1.645  # standard errors, for a test at 5%
MOST_COMPARED = 12  # slopes
CORRELATIONS = 1 - np.geomspace(1, 0.002, 80)  # at which an AR(1) likelihood is tried


class Inflation(NamedTuple):
    """A variance over that of independent rows."""

    ratio: float
    df: float


class RowPairs(NamedTuple):
    """Pairs of rows that follow one another."""

    earlier: Array
    later: Array
    by: str | None = None  # the column that orders them

    @classmethod
    def of(cls, sample: Sample) -> "RowPairs | None":
        """Pair by the declared time or, without one, as the rows came."""
        recipe = sample.recipe
        earlier = np.arange(sample.size - 1)
        if recipe.weight_type == "frequency":
            return None
        if not (timing := recipe.timing):
            return cls(earlier, earlier + 1)
        if timing.panel:
            earlier = earlier[np.diff(sample.codes(timing.panel)) == 0]
        if not len(earlier) or not np.diff(sample.batch.times())[earlier].all():
            return None
        return cls(earlier, earlier + 1, timing.time.bare)

    def where(self, is_kept: Array) -> Self:
        return self._replace(earlier=self.earlier[is_kept], later=self.later[is_kept])

    def share_a_level(self, codes: Array) -> Array:
        return codes[self.earlier] == codes[self.later]

    def correlation(self, values: Array) -> float:
        """Give that of values about zero, over all the columns together."""
        products = values[..., self.earlier] * values[..., self.later]
        return float(products.mean() / (np.square(values).mean() + 1e-300))


@dataclass(frozen=True, eq=False)
class Allowance:
    """The ways in which the rows may depend."""

    partitions: tuple[Array, ...]  # each row's cluster
    neighbours: RowPairs | None

    @classmethod
    def declared(cls, sample: Sample, covariance: Covariance) -> Self:
        """Allow for the clusters and the time that the user named."""
        recipe = sample.recipe
        timing = recipe.timing
        partitions = [sample.codes(cluster) for cluster in recipe.clusters]
        if timing and timing.panel and (units := sample.codes(timing.panel)).max() >= 4:
            partitions.append(units)
        if covariance.autocorrelation:
            times = sample.batch.times() if timing else np.arange(sample.size)
            places = np.unique(times, return_inverse=True)[1]
            periods = places.max() + 1
            stretches = max(FEWEST_STRETCHES, int(np.sqrt(periods)))
            partitions.append(codes_of(places * stretches // periods))
        is_ordered = timing or covariance.autocorrelation
        return cls(tuple(partitions), RowPairs.of(sample) if is_ordered else None)

    @classmethod
    def of(cls, trial: Trial, covariance: Covariance) -> Self:
        """Allow for the groups and the order of the rows too."""
        declared = cls.declared(trial.sample, covariance)
        groupings = trial.transform.members
        groups = [members.codes for members in groupings if members.levels >= FEWEST_CLUSTERS]
        is_sorted_by_response = not declared.neighbours and is_sorted(trial.y, trial.fitted)
        neighbours = None if is_sorted_by_response else RowPairs.of(trial.sample)
        return cls((*declared.partitions, *groups), neighbours)

    def __bool__(self) -> bool:
        return bool(self.partitions or self.neighbours)

    def within(self, codes: Array) -> Self:
        return replace(self, partitions=(*self.partitions, codes))

    def inflations(
        self, directions: Array, errors: Array, fitted: Array | None = None
    ) -> list[Inflation]:
        """Take orthonormal directions, and unit errors that are free of them and of `fitted`."""
        fitted = (directions if fitted is None else fitted)[:, : len(errors)]
        directions = directions[:, : len(errors)]
        inflations = [Inflation(1.0, np.inf)]
        for codes in self.partitions:
            if codes.max():
                inflations.append(_clustered(directions, errors, codes, fitted))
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

    def serial_gain(self, trial: Trial) -> float:
        """Give what AR(1) errors add to the log-likelihood, with the mean fitted again.

        Residuals understate persistence, the more so the more a smooth term has taken of it.
        """
        if not (self.neighbours and self.persistence(trial.std_residuals)) or trial.is_exact:
            return 0.0
        columns = np.vstack([trial.basis, trial.residuals / np.sqrt(trial.rss)])
        earlier, later = columns[:, self.neighbours.earlier], columns[:, self.neighbours.later]
        firsts = np.delete(columns[:, : trial.n], self.neighbours.later, axis=1)
        cross = earlier @ later.T
        squares = earlier @ earlier.T - firsts @ firsts.T

        def gain(rho: float) -> float:  # Prais and Winsten's transform, on orthonormal columns
            gram = np.eye(len(columns)) - rho * (cross + cross.T) + rho**2 * squares
            rss = 1 / np.linalg.solve(gram, np.eye(len(columns))[-1])[-1]
            df = trial.n - trial.transform.rank
            return firsts.shape[1] * np.log(1 - rho**2) - df * np.log(rss)

        return float(max(map(gain, CORRELATIONS)) / 2)

    def gap(self, trial: Trial) -> ErrorGap | None:
        """Find the slope whose standard error is furthest short."""
        ratios = {}
        for name, direction in list(trial.directions.items())[:MOST_COMPARED]:
            inflations = self.inflations(direction[None], trial.std_residuals)
            ratios[name] = max(inflation.ratio for inflation in inflations)
        if not ratios or trial.sample.thinning < 1:
            return None
        worst = max(ratios, key=lambda name: ratios[name])
        return ErrorGap(worst, float(np.sqrt(ratios[worst])))


def intraclass(errors: Array, codes: Array) -> float:
    """Give the mean product of two rows of one level, over the mean square."""
    sizes = np.bincount(codes)
    squares = errors @ errors
    products = np.square(np.bincount(codes, errors)).sum() - squares
    return float(products / max(sizes @ (sizes - 1), 1) / (squares / len(errors) + 1e-300))


def _clustered(directions: Array, errors: Array, codes: Array, fitted: Array) -> Inflation:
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
    moulton = 1 + max(intraclass(errors, codes), 0) * pairs * levels / df
    # Directions between the clusters all rest on one variance, which the large clusters decide.
    between = min((np.square(totals) / sizes).sum() / count, 1)
    unevenness = levels * (sizes @ sizes) / sizes.sum() ** 2
    # Clusters of uneven sizes count as (Σn)² / Σn² equal ones (Kish 1965).
    df /= between * unevenness + (1 - between) / count
    return Inflation(float(max(sandwich, moulton)), float(df))
