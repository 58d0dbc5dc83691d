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
from probreg.diagnostics.auxiliary import Auxiliary, modelled, modelled_count
from probreg.diagnostics.variance.candidates import FITTED, WEIGHTS, Candidate
from probreg.estimators.estimate import SATURATED, Estimate, Residuals
from probreg.numerics.arrays import Array, root, weighted, weighted_sum
from probreg.numerics.block import Block, Dummies
from probreg.numerics.distributions import chi2_score
from probreg.numerics.significance import Test, chi2_test, holm

TOGETHER = "all variables together"
CLIP = 2.5  # sds
FEWEST_DF = 5
MOST_DRIVERS = 10
FEWEST_TOGETHER = 4  # numeric candidates, for a joint test of them
NEARLY_AS_STRONG = 0.7  # of the weights' statistic, past which a variable is named in their place
OUTER_FIFTHS = 2.8  # sds between the means of a normal's top and bottom fifths


@dataclass(frozen=True)
class Scores:
    """The test of each candidate, worst first, and those that matter given the worse ones."""

    tests: dict[str, Test]
    adjusted: dict[str, float]
    drivers: list[str]
    kurtosis: float
    joint_ratio: float = 1.0  # of the sd, between the outer fifths of all candidates' joint index

    @property
    def p_value(self) -> float:
        return min(self.adjusted.values(), default=np.nan)


class _Sums(NamedTuple):
    """Over the rows, with u for the unit residuals.

    The Gram matrix's columns are the levels of the grouped candidates, the modelled directions,
    the powers of each numeric candidate, u, and the clipped |u|.
    """

    gram: Array
    signs: Array  # of u, where it is not clipped
    fourth_powers: Array
    pairs: tuple[sharing.PairSums, ...]


def unit_residuals(residuals: Residuals) -> tuple[Array, Array | None]:
    """Give residuals of unit variance under the model, and how often each one counts."""
    room = 1 - residuals.leverage()
    unit = residuals.e / np.sqrt(np.maximum(room, 1e-12) * residuals.estimate.variance)
    usable = (room > 1 - SATURATED) & ~np.isnan(unit)
    if usable.all():
        return unit, residuals.counts
    return np.where(usable, unit, 0), weighted(usable * 1.0, residuals.counts)


def score(
    estimate: Estimate,
    rows: Rows,
    candidates: list[Candidate],
    alpha: float,
) -> Scores:
    """Test each candidate, in the directions that a variance model has not already fitted."""
    numeric = [c for c in candidates if c.moments]
    grouped = [c for c in candidates if not c.moments]
    base = modelled_count(estimate)
    powers = 2 if base < 3 else 3  # so that something is left to test after a parabola
    depth = base + powers * len(numeric) + 2
    starts = np.cumsum([0] + [len(c.levels) for c in grouped]).tolist()
    dense_start = starts[-1]
    linear = dense_start + base + powers * np.arange(len(numeric))
    columns = {c.name: np.arange(starts[j], starts[j + 1]) for j, c in enumerate(grouped)}
    columns |= {c.name: linear[j] + np.arange(powers) for j, c in enumerate(numeric)}
    if len(numeric) >= FEWEST_TOGETHER:
        columns[TOGETHER] = linear
    groups = sharing.Sharing.of(estimate)

    def summarise(batch: Batch) -> _Sums:
        residuals = estimate.residuals(batch)
        unit, counts = unit_residuals(residuals)
        dense = np.empty((depth, batch.size))
        dense[:base] = modelled(batch)
        dense[-2] = unit
        dense[-1] = np.minimum(np.abs(unit), CLIP)
        for candidate, own in zip(
            numeric, dense[base:-2].reshape(-1, powers, batch.size), strict=True
        ):
            candidate.standardised(residuals, out=own[0]).clip(-CLIP, CLIP, out=own[0])
            for power in range(1, powers):
                np.multiply(own[power - 1], own[0], out=own[power])
        dummies = None
        if grouped:
            slots = np.array([candidate.places(residuals) for candidate in grouped])
            places = np.maximum(slots, 0) + np.array(starts[:-1], np.int32)[:, None]
            dummies = Dummies(
                places, (slots >= 0) * 1.0, dense_start + np.arange(depth), dense_start + depth
            )
        block = Block(dense, dummies)
        return _Sums(
            gram=block.scaled(root(counts)).gram(),
            signs=weighted_sum(np.sign(unit) * (dense[-1] < CLIP), counts),
            fourth_powers=weighted_sum(np.square(unit * unit), counts),
            pairs=groups.sums(batch, block, dense[[0, -2, -1]], counts) if estimate.groups else (),
        )

    gram, signs, fourth_powers, pairs = rows.total(summarise, width=depth)
    n = gram[dense_start, dense_start]  # the first modelled direction is the ones
    total_size = gram[dense_start, -1]
    kurtosis = float(n * fourth_powers / gram[-2, -2] ** 2) if gram[-2, -2] else np.nan
    # Im's correction: the target becomes |u| - mean(sign u)·u.
    gram[-1] -= signs / n * gram[-2]
    gram[:, -1] -= signs / n * gram[:, -2]
    plain = Auxiliary.of(gram, n)
    fitted = dense_start + np.arange(base)
    auxiliary = plain.given(fitted)
    mean = gram[dense_start, -1] / n
    target = np.array([-mean, -signs / n, 1])
    shared = sharing.shared_products(pairs, dense_start, target, plain.total - n * mean**2)
    shared = sharing.given(shared, plain, fitted)
    excess = {c.name: c.excess for c in candidates}
    excess[TOGETHER] = float(np.mean([c.excess for c in numeric] or 0))
    effective = {
        name: (n - base) / (1 + max(excess[name], sharing.excess(shared, auxiliary, own)))
        for name, own in columns.items()
    }
    tests = _ranked(auxiliary, columns, effective)
    p_values = np.array([test.p_value for test in tests.values()])
    adjusted = dict(zip(tests, holm(p_values).tolist(), strict=True))
    if not (significant := [name for name in tests if adjusted[name] < alpha]):
        return Scores(tests, adjusted, [], kurtosis)
    named = _named(tests, significant, alpha)
    drivers = _forward(
        auxiliary, {name: columns[name] for name in named}, effective, alpha / len(tests)
    )
    every = np.unique(np.concatenate(list(columns.values())))
    part, df = auxiliary.explained(every)
    noise = df * (1 + sharing.excess(shared, auxiliary, every)) * auxiliary.total / n
    variation = np.sqrt(max(part - noise, 0) * n) / total_size
    return Scores(tests, adjusted, drivers, kurtosis, float(np.exp(OUTER_FIFTHS * variation)))


def _named(tests: dict[str, Test], significant: list[str], alpha: float) -> list[str]:
    """Choose what may be a driver. Where only a blend is significant, its variables are named."""
    single = [name for name in tests if name not in (FITTED, TOGETHER)]
    if named := [name for name in single if name in significant]:
        return named
    if named := [name for name in single if tests[name].p_value < alpha]:
        return named
    return [FITTED if FITTED in significant else single[0]]


def _ranked(
    auxiliary: Auxiliary, columns: dict[str, Array], n: dict[str, float]
) -> dict[str, Test]:
    tests = []
    for name, own in columns.items():
        part, df = auxiliary.explained(own)
        if df and auxiliary.total > 1e-10 * n[name]:
            statistic = n[name] * part / auxiliary.total
            tests.append(chi2_test(name, statistic, df))
    tests.sort(key=lambda test: -round(chi2_score(test.statistic, test.df), 9))  # so ties stay put
    return {test.hypothesis: test for test in tests}


def _forward(
    auxiliary: Auxiliary, columns: dict[str, Array], n: dict[str, float], alpha: float
) -> list[str]:
    """Take the worst candidate, then each that adds to those taken, so that proxies drop out."""
    drivers: list[str] = []
    while len(drivers) < MOST_DRIVERS and (tests := _ranked(auxiliary, columns, n)):
        worst, *others = tests.values()
        if worst.hypothesis == WEIGHTS:  # a variable that the weights are made from is more telling
            least = NEARLY_AS_STRONG * worst.statistic
            worst = next((test for test in others if test.statistic > least), worst)
        if drivers and worst.p_value >= alpha:
            break
        drivers.append(worst.hypothesis)
        auxiliary = auxiliary.given(columns.pop(worst.hypothesis))
    return drivers
