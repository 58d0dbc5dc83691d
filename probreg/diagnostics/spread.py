"""The calibrated test behind the verdict on the variance, and the drivers that it names.

Tests on squared residuals are too liberal when errors are heavy-tailed and predictors skewed,
since a single row can decide them. The verdict uses absolute residuals instead, with Im's (2000)
correction for skewed errors, against each variable and its square; both are clipped at 2.5 sd. The
p-values are adjusted by Holm's method. benchmarks/calibration.py measures the result.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from probreg.core.arrays import Array, root, weighted, weighted_sum
from probreg.core.block import Block, Dummies
from probreg.core.distributions import chi2_p_value, chi2_score
from probreg.core.sandwich import SATURATED
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.diagnostics.auxiliary import Auxiliary, modelled
from probreg.diagnostics.suspects import FITTED, WEIGHTS, Suspect
from probreg.inference.estimate import Estimate, Residuals
from probreg.inference.records import Test

TOGETHER = "all variables together"
CLIP = 2.5
FEWEST_DF = 5
MOST_DRIVERS = 10
Adjustment = Callable[[Residuals], Array]  # other residuals to test; NaN leaves a row out


@dataclass(frozen=True)
class Scores:
    """The test of each suspect, worst first, and those that matter given the worse ones."""

    tests: dict[str, Test]
    adjusted: dict[str, float]
    drivers: list[str]
    kurtosis: float
    joint_ratio: float = 1.0  # of the sd, between the outer fifths of all suspects' joint index

    @property
    def p_value(self) -> float:
        return min(self.adjusted.values(), default=np.nan)


def unit_residuals(at: Residuals, adjust: Adjustment | None) -> tuple[Array, Array | None]:
    """Give residuals of unit variance under the model, and how often each one counts."""
    room = 1 - at.leverage()
    s = (adjust(at) if adjust else at.e) / np.sqrt(np.maximum(room, 1e-12) * at.estimate.variance)
    usable = (room > 1 - SATURATED) & ~np.isnan(s)
    return (
        (s, at.counts)
        if usable.all()
        else (np.where(usable, s, 0), weighted(usable * 1.0, at.counts))
    )


def score(
    estimate: Estimate,
    rows: Rows,
    suspects: list[Suspect],
    alpha: float,
    adjust: Adjustment | None = None,
) -> Scores:
    """Test each suspect, in the directions that a variance model has not already fitted."""
    numeric, grouped = [s for s in suspects if s.moments], [s for s in suspects if not s.moments]
    base = len(spread.gamma) if (spread := estimate.recipe.spread) else 1
    starts = np.cumsum([0] + [len(s.levels) for s in grouped]).tolist()
    columns = {s.name: np.arange(*starts[at : at + 2]) for at, s in enumerate(grouped)}
    powers = 2 if base < 3 else 3  # so that something is left to test after a parabola
    first = starts[-1] + base + powers * np.arange(len(numeric))
    columns |= {s.name: at + np.arange(powers) for s, at in zip(numeric, first, strict=True)}
    columns |= {TOGETHER: first} if len(numeric) > 3 else {}
    depth = base + powers * len(numeric) + 2

    def summarise(batch: Batch) -> tuple[Array, Array]:
        at = Residuals(estimate, batch)
        s, counts = unit_residuals(at, adjust)
        dense = np.empty((depth, batch.size))
        dense[:base], dense[-2], dense[-1] = modelled(batch), s, np.minimum(np.abs(s), CLIP)
        for suspect, own in zip(
            numeric, dense[base:-2].reshape(-1, powers, batch.size), strict=True
        ):
            suspect.standardised(at, out=own[0]).clip(-CLIP, CLIP, out=own[0])
            for power in range(1, powers):
                np.multiply(own[power - 1], own[0], out=own[power])
        dummies = None
        if grouped:
            slots = np.array([suspect.places(at) for suspect in grouped])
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
    effective = {s.name: (n - base) / (1 + s.excess) for s in suspects}
    effective[TOGETHER] = (n - base) / (1 + np.mean([s.excess for s in numeric] or 0))
    tests = _ranked(auxiliary, columns, effective)
    adjusted = dict(zip(tests, _holm([test.p_value for test in tests.values()]), strict=True))
    if not (guilty := [name for name in tests if adjusted[name] < alpha]):
        return Scores(tests, adjusted, [], kurtosis)
    # Where only a blend is guilty, the variables share its blame.
    single = [name for name in tests if name not in (FITTED, TOGETHER)]
    named = [name for name in single if name in guilty] or [
        name for name in single if tests[name].p_value < alpha
    ]
    named = named or [FITTED if FITTED in guilty else single[0]]
    drivers = _forward(
        auxiliary, {name: columns[name] for name in named}, effective, alpha / len(tests)
    )
    part, df = auxiliary.explained(np.unique(np.concatenate(list(columns.values()))))
    variation = np.sqrt(max(part - df * auxiliary.left / n, 0) * n) / sizes
    return Scores(tests, adjusted, drivers, kurtosis, float(np.exp(2.8 * variation)))


def _ranked(
    auxiliary: Auxiliary, columns: dict[str, Array], n: dict[str, float]
) -> dict[str, Test]:
    tests = []
    for name, own in columns.items():
        part, df = auxiliary.explained(own)
        if df and auxiliary.left > 1e-10 * n[name]:
            statistic = n[name] * part / auxiliary.left
            tests.append(Test(name, statistic, df, chi2_p_value(statistic, df)))
    return {
        t.hypothesis: t
        for t in sorted(tests, key=lambda t: -round(chi2_score(t.statistic, t.df), 9))
    }


def _holm(p_values: list[float]) -> list[float]:
    ordered = np.argsort(p_values, kind="stable")
    steps = np.maximum.accumulate(np.array(p_values)[ordered] * np.arange(len(ordered), 0, -1))
    return np.minimum(steps, 1)[np.argsort(ordered)].tolist()


def _forward(
    auxiliary: Auxiliary, columns: dict[str, Array], n: dict[str, float], alpha: float
) -> list[str]:
    """Take the worst suspect, then each that adds to those taken, so that proxies drop out."""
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
