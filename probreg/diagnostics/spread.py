"""The verdict on the variance: one calibrated test, the variables behind it, and its size.

Tests on squared residuals are too liberal when errors are heavy-tailed and predictors skewed,
since a single row can decide them. The verdict uses absolute residuals instead, with Im's (2000)
correction for skewed errors, against each variable and its square, clipped at 2.5 sd. The
p-values are adjusted by Holm's method. benchmarks/calibration.py measures the result.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from probreg.core.arrays import Array, quantiles, weighted, weighted_sum
from probreg.core.block import Block, Dummies
from probreg.core.distributions import chi2_p_value, chi2_score
from probreg.core.sandwich import SATURATED
from probreg.core.sums import Moments
from probreg.design.learning import gather, gathered, sampling_rate
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.diagnostics.auxiliary import Auxiliary, has_slopes, modelled, standard_fitted
from probreg.inference.estimate import Estimate, Residuals
from probreg.inference.records import Test
from probreg.inference.variables import Variable

FITTED, WEIGHTS = "fitted values", "the weights"
CLIP = 2.5
FEWEST_DF = 5
MOST_LEVELS = 100
MOST_DRIVERS = 10
Adjustment = Callable[[Residuals], Array]  # other residuals to test; NaN leaves a row out


@dataclass(frozen=True, eq=False)
class Suspect:
    """Something that the variance may follow: numbers with their moments, or levels."""

    name: str
    values: Callable[[Residuals], Array]
    moments: Moments | None = None
    levels: tuple[Any, ...] = ()
    slots: Array | None = None  # for each level, its place in `levels`, or -1 if it is too rare


@dataclass(frozen=True)
class Scores:
    """The test of each suspect, worst first, and those that matter given the worse ones."""

    tests: dict[str, Test]
    adjusted: dict[str, float]
    drivers: list[str]
    kurtosis: float

    @property
    def p_value(self) -> float:
        return min(self.adjusted.values(), default=np.nan)


@dataclass(frozen=True)
class Profile:
    """The residual sd in bins or levels of one suspect, relative to the least."""

    labels: list[Any]
    sds: Array
    ordered: bool

    @property
    def ratio(self) -> float:
        return float(self.sds.max() / self.sds.min()) if self.sds.min() else np.inf


def suspects_of(estimate: Estimate, rows: Rows, variables: dict[str, Variable]) -> list[Suspect]:
    suspects = [s for variable in variables.values() if (s := _variable_suspect(variable))]
    extra: dict[str, Callable[[Residuals], Array]] = {}
    if len(estimate.recipe.design.uses) > 1 and has_slopes(estimate):
        extra[FITTED] = standard_fitted
    if estimate.recipe.weights and estimate.recipe.weight_type != "frequency":
        extra[WEIGHTS] = lambda at: np.log(at.batch.given_precision)  # type: ignore[arg-type]

    def measure(batch: Batch) -> tuple[Moments, ...]:
        at = Residuals(estimate, batch)
        return tuple(Moments.of(values(at), at.counts) for values in extra.values())

    # Unweighted, standard fitted values have mean 0 and sd 1 by construction.
    known = not estimate.recipe.has_precisions and estimate.solution.has_constant
    moments = (
        [Moments(1, 0, 1, -np.inf, np.inf)] * len(extra)
        if known or not extra
        else rows.total(measure)
    )
    return suspects + [
        Suspect(name, values, m)
        for (name, values), m in zip(extra.items(), moments, strict=True)
        if m.sd > 1e-9
    ]


def _variable_suspect(variable: Variable) -> Suspect | None:
    def values(at: Residuals) -> Array:
        return variable.values(at.batch.chunk)

    if variable.moments:
        varies = variable.moments.high > variable.moments.low
        return Suspect(variable.name, values, variable.moments) if varies else None
    assert variable.counts is not None
    # Residuals within a small level share its estimated mean, which would pass for a variance.
    # The more levels there are, the larger each must be for that not to add up.
    order = np.argsort(-variable.counts, kind="stable")[:MOST_LEVELS]
    kept = np.sort(order[variable.counts[order] >= 1 + 2.8 * np.sqrt(np.arange(1, len(order) + 1))])
    slots = np.full(len(variable.counts), -1, np.int32)
    slots[kept] = np.arange(len(kept))
    levels = tuple(variable.levels[at] for at in kept)
    return (
        Suspect(variable.name, values, None, levels, slots) if levels and len(slots) > 1 else None
    )


def _standardised(at: Residuals, adjust: Adjustment | None) -> tuple[Array, Array | None]:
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
    columns |= {s.name: starts[-1] + base + 2 * at + np.arange(2) for at, s in enumerate(numeric)}
    depth = base + 2 * len(numeric) + 2

    def summarise(batch: Batch) -> tuple[Array, Array]:
        at = Residuals(estimate, batch)
        s, counts = _standardised(at, adjust)
        dense = np.empty((depth, batch.size))
        dense[:base], dense[-2], dense[-1] = modelled(batch), s, np.abs(s)
        for suspect, (line, square) in zip(
            numeric, dense[base:-2].reshape(-1, 2, batch.size), strict=True
        ):
            np.subtract(suspect.values(at), suspect.moments.mean, out=line)  # type: ignore[union-attr]
            line *= 1 / suspect.moments.sd  # type: ignore[union-attr]
            np.square(line.clip(-CLIP, CLIP, out=line), out=square)
        dummies = None
        if grouped:
            slots = np.array([suspect.slots.take(suspect.values(at)) for suspect in grouped])  # type: ignore[union-attr]
            places = np.maximum(slots, 0) + np.array(starts[:-1], np.int32)[:, None]
            dummies = Dummies(
                places, (slots >= 0) * 1.0, starts[-1] + np.arange(depth), starts[-1] + depth
            )
        gram = Block(dense, dummies).scaled(None if counts is None else np.sqrt(counts)).gram()
        return gram, weighted_sum(np.array([np.sign(s), np.square(s * s)]), counts)

    gram, (signs, fourth) = rows.total(summarise, width=depth)
    n = gram[starts[-1], starts[-1]]
    kurtosis = float(n * fourth / gram[-2, -2] ** 2) if gram[-2, -2] else np.nan
    gram[-1] -= signs / n * gram[-2]
    gram[:, -1] -= signs / n * gram[:, -2]
    auxiliary = Auxiliary.of(gram, n).given(starts[-1] + np.arange(base))
    tests = _ranked(auxiliary, columns, n - base)
    adjusted = dict(zip(tests, _holm([test.p_value for test in tests.values()]), strict=True))
    guilty = [name for name in tests if adjusted[name] < alpha]
    named = [name for name in guilty if name != FITTED]
    if guilty == [FITTED]:  # the variables may share the blame that the fitted values take
        named = [
            name for name in tests if name not in (FITTED, WEIGHTS) and tests[name].p_value < alpha
        ]
    drivers = _forward(
        auxiliary,
        {name: columns[name] for name in named or guilty},
        n - base,
        alpha / max(len(tests), 1),
    )
    return Scores(tests, adjusted, drivers, kurtosis)


def _ranked(auxiliary: Auxiliary, columns: dict[str, Array], n: float) -> dict[str, Test]:
    tests = []
    for name, own in columns.items() if auxiliary.left > 1e-10 * n else ():
        part, df = auxiliary.explained(own)
        if df:
            statistic = n * part / auxiliary.left
            tests.append(Test(name, statistic, df, chi2_p_value(statistic, df)))
    return {
        t.hypothesis: t
        for t in sorted(tests, key=lambda t: -round(chi2_score(t.statistic, t.df), 9))
    }


def _holm(p_values: list[float]) -> list[float]:
    ordered = np.argsort(p_values, kind="stable")
    steps = np.maximum.accumulate(np.array(p_values)[ordered] * np.arange(len(ordered), 0, -1))
    return np.minimum(steps, 1)[np.argsort(ordered)].tolist()


def _forward(auxiliary: Auxiliary, columns: dict[str, Array], n: float, alpha: float) -> list[str]:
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


def cut_points(
    estimate: Estimate, rows: Rows, values: Callable[[Residuals], Array]
) -> tuple[Array, Array | None]:
    """Gather values, with their counts, from which to take quantiles."""
    rate = sampling_rate(rows.table)

    def keep(batch: Batch) -> Any:
        return gather(batch.chunk, values(Residuals(estimate, batch)), batch.counts, rate)

    return gathered(rows.total(keep))


def profile(estimate: Estimate, rows: Rows, suspect: Suspect) -> Profile:
    """Measure the residual sd along a suspect: in its levels, or in up to five equal bins."""
    if suspect.moments:
        count = 2 if estimate.nobs < 30 else 3 if estimate.nobs < 100 else 5
        values, counts = cut_points(estimate, rows, suspect.values)
        edges = np.unique(quantiles(values, counts, np.arange(1, count) / count))
        if not len(edges := edges[edges < values.max()]):
            edges = values[values < values.max()].max(keepdims=True)
        suspect = replace(suspect, levels=tuple(range(len(edges) + 1)))
    count = len(suspect.levels) + 1

    def summarise(batch: Batch) -> Array:
        at = Residuals(estimate, batch)
        s, counts = _standardised(at, None)
        values = suspect.values(at)
        bins = (
            np.searchsorted(edges, values)
            if suspect.slots is None
            else suspect.slots[values] % count
        )
        return np.array([np.bincount(bins, w, count) for w in (counts, weighted(s * s, counts))])

    sizes, squares = rows.total(summarise)
    filled = np.flatnonzero(sizes >= min(3, np.sort(sizes)[-2] or 1))
    labels = [(*suspect.levels, "other")[at] for at in filled]
    return Profile(labels, np.sqrt(squares[filled] / sizes[filled]), ordered=suspect.slots is None)
