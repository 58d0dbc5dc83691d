"""The verdict on the variance: one calibrated test, the variables behind it, and its size.

Tests on squared residuals are too liberal when errors are heavy-tailed and predictors skewed,
since a single row can decide them. The verdict uses absolute residuals instead, with Im's (2000)
correction for skewed errors, against each variable and its square; both are clipped at 2.5 sd. The
p-values are adjusted by Holm's method. benchmarks/calibration.py measures the result.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from probreg.core.arrays import Array, quantiles, root, weighted, weighted_sum
from probreg.core.block import Block, Dummies
from probreg.core.distributions import chi2_p_value, chi2_score
from probreg.core.sandwich import SATURATED
from probreg.core.sums import Moments
from probreg.design.learning import gather, gathered, sampling_rate
from probreg.design.recipe import Batch
from probreg.design.rows import Rows
from probreg.diagnostics.auxiliary import Auxiliary, modelled, standard_fitted
from probreg.inference.estimate import Estimate, Residuals
from probreg.inference.records import Test
from probreg.inference.variables import Variable

FITTED, WEIGHTS, TOGETHER = "fitted values", "the weights", "all variables together"
CLIP = 2.5
FEWEST_DF = 5
FEWEST_ROWS = 8  # in a group whose spread is tested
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

    def standardised(self, at: Residuals, out: Array) -> Array:
        assert self.moments is not None
        np.subtract(self.values(at), self.moments.mean, out=out)
        return np.multiply(out, 1 / self.moments.sd, out=out)

    def places(self, at: Residuals) -> Array:
        assert self.slots is not None
        return self.slots.take(self.values(at))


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
    # Weak fitted values are mostly the errors themselves, whose skew would pass for a variance.
    is_strong = estimate.ess > 10 * estimate.df_model**2 * estimate.variance
    if len(estimate.recipe.design.uses) > 1 and is_strong:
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

    if moments := variable.moments:
        below, above = moments.mean - moments.low, moments.high - moments.mean
        is_dummy = below * above <= (1 + 1e-9) * moments.sd**2
        is_rare = is_dummy and moments.count * min(below, above) <= (FEWEST_ROWS - 0.5) * (
            below + above
        )
        return (
            None
            if is_rare or moments.low == moments.high
            else Suspect(variable.name, values, moments)
        )
    assert variable.counts is not None
    # Residuals within a small level share its estimated mean, which would pass for a variance.
    # The more levels there are, the larger each must be for that not to add up.
    order = np.argsort(-variable.counts, kind="stable")[:MOST_LEVELS]
    kept = np.sort(
        order[variable.counts[order] >= FEWEST_ROWS * np.sqrt(np.arange(1, len(order) + 1))]
    )
    is_rest_tested = np.delete(variable.counts, kept).sum() >= FEWEST_ROWS
    if len(kept) + is_rest_tested < 2:
        return None
    slots = np.full(
        len(variable.counts), -1 if is_rest_tested else variable.counts[kept].argmax(), np.int32
    )
    slots[kept] = np.arange(len(kept))
    return Suspect(variable.name, values, None, tuple(variable.levels[at] for at in kept), slots)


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
    powers = 2 if base < 3 else 3  # so that something is left to test after a parabola
    first = starts[-1] + base + powers * np.arange(len(numeric))
    columns |= {s.name: at + np.arange(powers) for s, at in zip(numeric, first, strict=True)}
    columns |= {TOGETHER: first} if len(numeric) > 3 else {}
    depth = base + powers * len(numeric) + 2

    def summarise(batch: Batch) -> tuple[Array, Array]:
        at = Residuals(estimate, batch)
        s, counts = _standardised(at, adjust)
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
    tests = _ranked(auxiliary, columns, n - base)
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
        auxiliary, {name: columns[name] for name in named}, n - base, alpha / len(tests)
    )
    part, df = auxiliary.explained(np.unique(np.concatenate(list(columns.values()))))
    variation = np.sqrt(max(part - df * auxiliary.left / n, 0) * n) / sizes
    return Scores(tests, adjusted, drivers, kurtosis, float(np.exp(2.8 * variation)))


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
        bins = (
            np.searchsorted(edges, suspect.values(at))
            if suspect.moments
            else suspect.places(at) % count
        )
        return np.array([np.bincount(bins, w, count) for w in (counts, weighted(s * s, counts))])

    sizes, squares = rows.total(summarise)
    filled = np.flatnonzero(sizes >= min(3, np.sort(sizes)[-2] or 1))
    labels = [(*suspect.levels, "other")[at] for at in filled]
    return Profile(labels, np.sqrt(squares[filled] / sizes[filled]), ordered=suspect.slots is None)
