"""The calibrated test behind the verdict on the variance, and the drivers that it names.

Tests on squared residuals are too liberal when errors are heavy-tailed and predictors skewed,
since a single row can decide them. The verdict uses absolute residuals instead, with Im's (2000)
correction for skewed errors, against each variable and its square; both are clipped at 2.5 sd. The
p-values are adjusted by Holm's method. benchmarks/calibration.py measures the result.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.diagnostics import sharing
from probreg.diagnostics.auxiliary import Auxiliary, modelled_count, modelled_directions
from probreg.diagnostics.variance.candidates import FITTED, WEIGHTS, Candidate
from probreg.estimators.estimate import SATURATED, Estimate, Residuals
from probreg.estimators.variance import sizes
from probreg.numerics.arrays import Array, root, weighted, weighted_sum
from probreg.numerics.block import Block, Dummies
from probreg.numerics.significance import Significance, holm

TOGETHER = "all variables together"
MOST_DRIVERS = 10
FEWEST_TOGETHER = 4  # numeric candidates, for a joint test of them
NEARLY_AS_STRONG = 0.7  # of the weights' statistic, past which a variable is named in their place
OUTER_FIFTHS = 2.8  # sds between the means of a normal's top and bottom fifths


@dataclass(frozen=True)
class Scores:
    """The test of each candidate, worst first, and those that matter given the worse ones."""

    tests: dict[str, Significance]
    adjusted: dict[str, float]
    drivers: list[str]
    kurtosis: float
    joint_ratio: float = 1.0  # of the sd, between the outer fifths of all candidates' joint index

    @property
    def p_value(self) -> float:
        return min(self.adjusted.values(), default=np.nan)


class _SizeSums(NamedTuple):
    """Over the rows, with u for the unit residuals."""

    gram: Array
    signs: Array  # of u, where it is not clipped
    fourth_powers: Array
    pairs: tuple[sharing.PairSums, ...]


def unit_residuals(residuals: Residuals) -> tuple[Array, Array | None]:
    """Give residuals of unit variance under the model, and how often each one counts."""
    one_minus_h = 1 - residuals.leverage()
    unit = residuals.e / np.sqrt(np.maximum(one_minus_h, 1e-12) * residuals.estimate.variance)
    usable = (one_minus_h > 1 - SATURATED) & ~np.isnan(unit)
    if usable.all():
        return unit, residuals.counts
    return np.where(usable, unit, 0), weighted(usable * 1.0, residuals.counts)


class _SizeColumns:
    """The columns of the regressions of the sizes, and where each candidate's stand.

    In order: the levels of the grouped candidates, the modelled directions, the powers of each
    numeric candidate, u, and the clipped |u|.
    """

    def __init__(self, candidates: list[Candidate], modelled_width: int) -> None:
        self.numeric = [candidate for candidate in candidates if candidate.moments]
        self.grouped = [candidate for candidate in candidates if not candidate.moments]
        self.powers = 2 if modelled_width < 3 else 3  # to leave something to test after a parabola
        self.dense_width = modelled_width + self.powers * len(self.numeric) + 2
        self.starts = np.cumsum([0] + [len(candidate.levels) for candidate in self.grouped])
        self.ones = int(self.starts[-1])  # the first modelled direction
        self.modelled = self.ones + np.arange(modelled_width)

    def by_candidate(self) -> dict[str, Array]:
        linear = self.modelled[-1] + 1 + self.powers * np.arange(len(self.numeric))
        columns = {}
        for candidate, start in zip(self.grouped, self.starts, strict=False):
            columns[candidate.name] = start + np.arange(len(candidate.levels))
        for candidate, start in zip(self.numeric, linear, strict=True):
            columns[candidate.name] = start + np.arange(self.powers)
        if len(self.numeric) >= FEWEST_TOGETHER:
            columns[TOGETHER] = linear
        return columns

    def block(self, residuals: Residuals, unit: Array) -> Block:
        dense = np.empty((self.dense_width, len(unit)))
        dense[: len(self.modelled)] = modelled_directions(residuals.batch)
        by_candidate = dense[len(self.modelled) : -2].reshape(-1, self.powers, len(unit))
        for candidate, powers in zip(self.numeric, by_candidate, strict=True):
            sizes.clipped_powers(candidate.standardised(residuals, out=powers[0]), out=powers)
        dense[-2] = unit
        dense[-1] = sizes.clipped_sizes(unit)
        if not self.grouped:
            return Block(dense)
        slots = np.array([candidate.places(residuals) for candidate in self.grouped])
        places = np.maximum(slots, 0) + self.starts[:-1, None].astype(np.int32)
        dense_at = self.ones + np.arange(len(dense))
        return Block(dense, Dummies(places, (slots >= 0) * 1.0, dense_at, self.ones + len(dense)))


def score(estimate: Estimate, rows: Rows, candidates: list[Candidate], alpha: float) -> Scores:
    """Test each candidate, in the directions that a variance model has not already fitted."""
    layout = _SizeColumns(candidates, modelled_count(estimate))
    columns = layout.by_candidate()
    ones = layout.ones
    groups = sharing.Sharing.of(estimate)

    def summarise(batch: Batch) -> _SizeSums:
        residuals = estimate.residuals(batch)
        unit, counts = unit_residuals(residuals)
        block = layout.block(residuals, unit)
        dense = block.dense
        return _SizeSums(
            gram=block.scaled(root(counts)).gram(),
            signs=weighted_sum(np.sign(unit) * (dense[-1] < sizes.CLIP), counts),
            fourth_powers=weighted_sum(np.square(unit * unit), counts),
            pairs=groups.sums(batch, block, dense[[0, -2, -1]], counts) if estimate.groups else (),
        )

    gram, signs, fourth_powers, pairs = rows.total(summarise, width=layout.dense_width)
    n = gram[ones, ones]
    total_size = gram[ones, -1]
    kurtosis = float(n * fourth_powers / gram[-2, -2] ** 2) if gram[-2, -2] else np.nan

    # Im's correction: the target becomes |u| - mean(sign u)·u.
    gram[-1] -= signs / n * gram[-2]
    gram[:, -1] -= signs / n * gram[:, -2]
    plain = Auxiliary.of(gram, n)
    auxiliary = plain.partialled(layout.modelled)

    # Residuals that share a small group have related sizes, so they count as fewer rows.
    mean = gram[ones, -1] / n
    target = np.array([-mean, -signs / n, 1])
    shared = sharing.shared_products(pairs, ones, target, plain.total - n * mean**2)
    shared = sharing.partialled(shared, plain, layout.modelled)
    excess = {candidate.name: candidate.excess for candidate in candidates}
    excess[TOGETHER] = float(np.mean([candidate.excess for candidate in layout.numeric] or 0))
    df = n - len(layout.modelled)
    effective_n = {
        name: df / (1 + max(excess[name], sharing.excess(shared, auxiliary, places)))
        for name, places in columns.items()
    }

    tests = _ranked(auxiliary, columns, effective_n)
    p_values = np.array([test.p_value for test in tests.values()])
    adjusted = dict(zip(tests, holm(p_values).tolist(), strict=True))
    if not (significant := [name for name in tests if adjusted[name] < alpha]):
        return Scores(tests, adjusted, [], kurtosis)
    named = {name: columns[name] for name in _named(tests, significant, alpha)}
    drivers = _forward(auxiliary, named, effective_n, alpha / len(tests))

    every = np.unique(np.concatenate(list(columns.values())))
    explained, rank = auxiliary.explained(every)
    by_chance = rank * (1 + sharing.excess(shared, auxiliary, every)) * auxiliary.total / n
    variation = np.sqrt(max(explained - by_chance, 0) * n) / total_size
    return Scores(tests, adjusted, drivers, kurtosis, float(np.exp(OUTER_FIFTHS * variation)))


def _named(tests: dict[str, Significance], significant: list[str], alpha: float) -> list[str]:
    """Choose what may be a driver. Where only a blend is significant, its variables are named."""
    single = [name for name in tests if name not in (FITTED, TOGETHER)]
    if named := [name for name in single if name in significant]:
        return named
    if named := [name for name in single if tests[name].p_value < alpha]:
        return named
    return [FITTED if FITTED in significant else single[0]]


def _ranked(
    auxiliary: Auxiliary, columns: dict[str, Array], effective_n: dict[str, float]
) -> dict[str, Significance]:
    explained = {name: auxiliary.explained(places) for name, places in columns.items()}
    return sizes.size_tests(explained, auxiliary.total, effective_n)


def _forward(
    auxiliary: Auxiliary, columns: dict[str, Array], effective_n: dict[str, float], alpha: float
) -> list[str]:
    """Take the worst candidate, then each that adds to those taken, so that proxies drop out."""
    drivers: list[str] = []
    while len(drivers) < MOST_DRIVERS and (tests := _ranked(auxiliary, columns, effective_n)):
        worst, *others = tests.values()
        if worst.hypothesis == WEIGHTS:  # a variable that the weights are made from is more telling
            least = NEARLY_AS_STRONG * worst.statistic
            worst = next((test for test in others if test.statistic > least), worst)
        if drivers and worst.p_value >= alpha:
            break
        drivers.append(worst.hypothesis)
        auxiliary = auxiliary.partialled(columns.pop(worst.hypothesis))
    return drivers
