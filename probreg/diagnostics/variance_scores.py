"""The calibrated test behind the verdict on the variance, and the drivers that it names.

Tests on squared residuals are too liberal when errors are heavy-tailed and predictors skewed,
since a single row can decide them. The verdict uses absolute residuals instead, with Im's (2000)
correction for skewed errors, against each variable and its square; both are clipped at 2.5 sd. The
p-values are adjusted by Holm's method. benchmarks/calibration.py measures the result.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.diagnostics.auxiliary import Auxiliary, modelled
from probreg.diagnostics.candidates import FITTED, WEIGHTS, Candidate
from probreg.estimators.estimate import SATURATED, Estimate, Residuals
from probreg.numerics.arrays import Array, root, weighted, weighted_sum
from probreg.numerics.block import Block, Dummies
from probreg.numerics.distributions import chi2_score
from probreg.numerics.significance import Test, chi2_test, holm

TOGETHER = "all variables together"
CLIP = 2.5
FEWEST_DF = 5
MOST_DRIVERS = 10
OUTER_FIFTHS = 2.8  # sds between the means of a normal's top and bottom fifths
Adjustment = Callable[[Residuals], Array]  # other residuals to test; NaN leaves a row out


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


def unit_residuals(residuals: Residuals, adjust: Adjustment | None) -> tuple[Array, Array | None]:
    """Give residuals of unit variance under the model, and how often each one counts."""
    room = 1 - residuals.leverage()
    s = (adjust(residuals) if adjust else residuals.e) / np.sqrt(
        np.maximum(room, 1e-12) * residuals.estimate.variance
    )
    usable = (room > 1 - SATURATED) & ~np.isnan(s)
    return (
        (s, residuals.counts)
        if usable.all()
        else (np.where(usable, s, 0), weighted(usable * 1.0, residuals.counts))
    )


def score(
    estimate: Estimate,
    rows: Rows,
    candidates: list[Candidate],
    alpha: float,
    adjust: Adjustment | None = None,
) -> Scores:
    """Test each candidate, in the directions that a variance model has not already fitted."""
    numeric = [s for s in candidates if s.moments]
    grouped = [s for s in candidates if not s.moments]
    base = len(log_variance.gamma) if (log_variance := estimate.recipe.log_variance) else 1
    starts = np.cumsum([0] + [len(s.levels) for s in grouped]).tolist()
    columns = {
        s.name: np.arange(*starts[position : position + 2]) for position, s in enumerate(grouped)
    }
    powers = 2 if base < 3 else 3  # so that something is left to test after a parabola
    first = starts[-1] + base + powers * np.arange(len(numeric))
    columns |= {
        s.name: position + np.arange(powers) for s, position in zip(numeric, first, strict=True)
    }
    columns |= {TOGETHER: first} if len(numeric) > 3 else {}
    depth = base + powers * len(numeric) + 2

    def summarise(batch: Batch) -> tuple[Array, Array]:
        residuals = estimate.residuals(batch)
        s, counts = unit_residuals(residuals, adjust)
        dense = np.empty((depth, batch.size))
        dense[:base] = modelled(batch)
        dense[-2] = s
        dense[-1] = np.minimum(np.abs(s), CLIP)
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
                places, (slots >= 0) * 1.0, starts[-1] + np.arange(depth), starts[-1] + depth
            )
        gram = Block(dense, dummies).scaled(root(counts)).gram()
        return gram, weighted_sum(
            np.array([np.sign(s) * (dense[-1] < CLIP), np.square(s * s)]), counts
        )

    gram, (signs, fourth) = rows.total(summarise, width=depth)
    n, sizes = gram[starts[-1], [starts[-1], -1]]
    kurtosis = float(n * fourth / gram[-2, -2] ** 2) if gram[-2, -2] else np.nan
    gram[-1] -= signs / n * gram[-2]
    gram[:, -1] -= signs / n * gram[:, -2]
    auxiliary = Auxiliary.of(gram, n).given(starts[-1] + np.arange(base))
    effective = {s.name: (n - base) / (1 + s.excess) for s in candidates}
    effective[TOGETHER] = (n - base) / (1 + np.mean([s.excess for s in numeric] or 0))
    tests = _ranked(auxiliary, columns, effective)
    p_values = np.array([test.p_value for test in tests.values()])
    adjusted = dict(zip(tests, holm(p_values).tolist(), strict=True))
    if not (significant := [name for name in tests if adjusted[name] < alpha]):
        return Scores(tests, adjusted, [], kurtosis)
    # Where only a blend is significant, the variables in it are named.
    single = [name for name in tests if name not in (FITTED, TOGETHER)]
    named = [name for name in single if name in significant] or [
        name for name in single if tests[name].p_value < alpha
    ]
    named = named or [FITTED if FITTED in significant else single[0]]
    drivers = _forward(
        auxiliary, {name: columns[name] for name in named}, effective, alpha / len(tests)
    )
    part, df = auxiliary.explained(np.unique(np.concatenate(list(columns.values()))))
    variation = np.sqrt(max(part - df * auxiliary.total / n, 0) * n) / sizes
    return Scores(tests, adjusted, drivers, kurtosis, float(np.exp(OUTER_FIFTHS * variation)))


def _ranked(
    auxiliary: Auxiliary, columns: dict[str, Array], n: dict[str, float]
) -> dict[str, Test]:
    tests = []
    for name, own in columns.items():
        part, df = auxiliary.explained(own)
        if df and auxiliary.total > 1e-10 * n[name]:
            statistic = n[name] * part / auxiliary.total
            tests.append(chi2_test(name, statistic, df))
    return {
        t.hypothesis: t
        for t in sorted(tests, key=lambda t: -round(chi2_score(t.statistic, t.df), 9))
    }


def _forward(
    auxiliary: Auxiliary, columns: dict[str, Array], n: dict[str, float], alpha: float
) -> list[str]:
    """Take the worst candidate, then each that adds to those taken, so that proxies drop out."""
    drivers: list[str] = []
    while len(drivers) < MOST_DRIVERS and (tests := _ranked(auxiliary, columns, n)):
        worst = next(iter(tests.values()))
        if worst.hypothesis == WEIGHTS:  # a variable that the weights are made from is more telling
            worst = next(
                (t for t in list(tests.values())[1:] if t.statistic > 0.7 * worst.statistic), worst
            )
        if drivers and worst.p_value >= alpha:
            break
        drivers.append(worst.hypothesis)
        auxiliary = auxiliary.given(columns.pop(worst.hypothesis))
    return drivers
