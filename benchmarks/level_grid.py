"""The designs on which intervals and tests are counted, and the goal for each.

In all of them y = 1 + 2x + noise. The other columns, z1, z2 and so on, have no effect, so the
joint test of z1 and z2 has a true null.
"""

import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import signal, special

import probreg

SLOPE = 2.0
COVERAGE = 0.93
HAC_COVERAGE = 0.92
HAC_TIMES = 200  # with fewer, what HAC covers is published, and there is no goal
SIZE = 0.07
FEW, MANY = 4, 11  # columns, with the constant
ERRORS = {
    "normal": lambda random, size: random.normal(size=size),
    "t(5)": lambda random, size: random.standard_t(5, size) * np.sqrt(3 / 5),
    "exponential": lambda random, size: random.exponential(size=size) - 1,
}


def named(predictors, noise, **others):
    x, *rest = predictors
    columns = {f"z{at + 1}": values for at, values in enumerate(rest)}
    return {"y": 1 + SLOPE * x + noise, "x": x, **columns, **others}


@dataclass(frozen=True)
class Independent:
    """x is lognormal, z1 is correlated with it, and the sd is x to a power."""

    rows: int
    columns: int
    power: int = 1

    def __str__(self):
        return f"{self.rows} rows, {self.columns} columns, sd = {'x' if self.power else 1}"

    def draw(self, random, errors):
        predictors = random.normal(size=(self.columns - 1, self.rows))
        predictors[1] = 0.5 * predictors[0] + np.sqrt(0.75) * predictors[1]
        x = predictors[0] = np.exp(0.6 * predictors[0])
        return named(predictors, x**self.power * errors(random, self.rows))


@dataclass(frozen=True)
class Clustered:
    """Clusters of 4 to 40 rows. Half the variance of each column, and of the noise, is shared."""

    clusters: int
    columns: int

    def __str__(self):
        return f"{self.clusters} uneven clusters, {self.columns} columns"

    def draw(self, random, errors):
        sizes = np.geomspace(4, 40, self.clusters).round().astype(int)
        g = np.repeat(np.arange(self.clusters), sizes)
        predictors = random.normal(size=(self.columns - 1, len(g)))
        predictors += random.normal(size=(self.columns - 1, self.clusters))[:, g]
        noise = errors(random, self.clusters)[g] + errors(random, len(g))
        return named(predictors, noise * np.exp(predictors[0] / 4), g=g)


@dataclass(frozen=True)
class Crossed:
    """One row for each g and h. Each adds an effect to every column, and to the noise."""

    side: int
    columns: int

    def __str__(self):
        return f"{self.side} × {self.side} clusters, {self.columns} columns"

    def draw(self, random, errors):
        g, h = np.indices((self.side, self.side)).reshape(2, -1)

        def crossed(draw):
            return draw(random, self.side)[g] + draw(random, self.side)[h] + draw(random, len(g))

        predictors = [crossed(ERRORS["normal"]) for _ in range(self.columns - 1)]
        return named(predictors, crossed(errors), g=g, h=h)


@dataclass(frozen=True)
class Ordered:
    """Every column, and the noise, is AR(1) at 0.8. Units add a common series to their own."""

    times: int
    columns: int
    units: int = 1

    def __str__(self):
        panel = f"{self.units} units × " if self.units > 1 else ""
        return f"{panel}{self.times} times, {self.columns} columns"

    def draw(self, random, errors):
        def series(draw):
            warm_up = 50
            shocks = draw(random, (self.units, self.times + warm_up))
            if self.units > 1:
                shocks += draw(random, self.times + warm_up)
            return signal.lfilter([0.6], [1, -0.8], shocks)[:, warm_up:].ravel()

        predictors = [series(ERRORS["normal"]) for _ in range(self.columns - 1)]
        return named(predictors, series(errors), t=np.tile(np.arange(self.times), self.units))


@dataclass(frozen=True)
class Panel:
    """Units by times, whose effects are correlated with x. The sd is x to a power."""

    units: int
    times: int
    columns: int
    power: int = 1
    persistence: float = 0.0  # of each unit's columns and noise

    def __str__(self):
        serial = f", AR({self.persistence})" if self.persistence else ""
        return f"{self.units} units × {self.times} times, sd = {'x' if self.power else 1}{serial}"

    def draw(self, random, errors):
        g, t = np.indices((self.units, self.times)).reshape(2, -1)

        def series(draw):
            shocks = draw(random, (self.units, self.times))
            return signal.lfilter([1], [1, -self.persistence], shocks).ravel()

        effects = random.normal(size=self.units)[g] + random.normal(size=self.times)[t]
        predictors = [series(ERRORS["normal"]) for _ in range(self.columns - 1)]
        x = predictors[0] = np.exp(0.4 * (predictors[0] + effects / 2))
        return named(predictors, effects + x**self.power * series(errors), g=g, t=t)


@dataclass(frozen=True)
class Multilevel:
    """Groups of 3 to 30 rows with their own intercepts. x varies by group, or its slope does."""

    groups: int
    columns: int
    has_slopes: bool = False
    power: int = 0

    def __str__(self):
        varying = "slopes vary" if self.has_slopes else "x is by group"
        return f"{self.groups} uneven groups, {varying}{', sd = exp(z1/2)' * self.power}"

    def draw(self, random, errors):
        sizes = np.geomspace(3, 30, self.groups).round().astype(int)
        g = np.repeat(np.arange(self.groups), sizes)
        predictors = random.normal(size=(self.columns - 1, len(g)))
        noise = errors(random, self.groups)[g]
        noise = noise + errors(random, len(g)) * np.exp(self.power * predictors[1] / 2)
        if self.has_slopes:
            noise += 0.7 * errors(random, self.groups)[g] * predictors[0]
        else:
            predictors[0] = random.normal(size=self.groups)[g]
        return named(predictors, noise, g=g)


@dataclass(frozen=True)
class Studies:
    """Estimates with known variances from 0.1 to 1, whose truths have a variance of 0.5."""

    studies: int
    columns: int

    def __str__(self):
        return f"{self.studies} studies, {self.columns} columns"

    def draw(self, random, errors):
        variances = np.geomspace(0.1, 1, self.studies)
        noise = np.sqrt(0.5) * errors(random, self.studies) + random.normal(0, np.sqrt(variances))
        predictors = random.normal(size=(self.columns - 1, self.studies))
        return named(predictors, noise, g=np.arange(self.studies), w=1 / variances)


class Rates(NamedTuple):
    """Over some runs. The plain figures are those of OLS with HC2 on the same data."""

    runs: int
    covered: float
    size: float  # among the runs with a test
    width: float  # the median
    plain_covered: float
    plain_width: float

    def margin(self, rate):
        return 2 * np.sqrt(rate * (1 - rate) / self.runs)


@dataclass(frozen=True)
class Line:
    """Some arguments of `probreg.fit`, and the data to try them on."""

    design: Independent | Clustered | Crossed | Ordered | Panel | Multilevel | Studies
    errors: str
    options: dict = field(default_factory=dict)
    is_posterior: bool = False
    groups: str = ""  # the end of the formula

    @property
    def default(self):
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.options.items())
        arguments = ", ".join(filter(None, [self.groups.replace("|", r"\|"), arguments]))
        return f"bayes() after {arguments}" if self.is_posterior else arguments

    def verdict(self, rates):
        is_ordered = isinstance(self.design, Ordered)
        if is_ordered and self.design.times < HAC_TIMES:
            return "none"
        coverage = HAC_COVERAGE if is_ordered else COVERAGE
        size = SIZE
        if self.errors == "exponential":
            coverage = min(coverage, rates.plain_covered)
            size = np.inf
        is_short = rates.covered < coverage - rates.margin(coverage)
        return "SHORT" if is_short or rates.size > size + rates.margin(SIZE) else "met"


def measure(line, runs):
    random = np.random.default_rng(zlib.crc32(f"{line.design} {line.errors}".encode()))
    formula = " + ".join(["y ~ x", *(f"z{at}" for at in range(1, line.design.columns - 1))])
    intervals = np.full((runs, 2), np.nan)
    plain_intervals = np.empty((runs, 2))
    p_values = np.full(runs, np.nan)
    for run in range(runs):
        data = line.design.draw(random, ERRORS[line.errors])
        plain_intervals[run] = hc2_interval(data, line.design.columns)
        try:
            fit = probreg.fit(f"{formula} {line.groups}", data, **line.options)
        except probreg.ProbregError:  # a variance model that collapses
            continue
        if line.is_posterior:
            posterior = fit.bayes(sampler="exact", draws=500, seed=run)
            intervals[run] = posterior.table().loc["x", ["lower", "upper"]]
        else:
            intervals[run] = fit.conf_int().loc["x"]
            with suppress(probreg.ProbregError):  # no denominator df are left
                p_values[run] = fit.test("z1 = 0, z2 = 0").p_value
    tested = p_values[~np.isnan(p_values)]
    return Rates(
        runs=runs,
        covered=covered(intervals),
        size=np.mean(tested < 0.05) if len(tested) else np.nan,
        width=np.nanmedian(np.diff(intervals)),
        plain_covered=covered(plain_intervals),
        plain_width=np.median(np.diff(plain_intervals)),
    )


def covered(intervals):
    """Count a missing interval as a miss."""
    return np.mean((intervals[:, 0] <= SLOPE) & (intervals[:, 1] >= SLOPE))


def hc2_interval(data, columns):
    y, *predictors = list(data.values())[:columns]
    q, r = np.linalg.qr(np.column_stack([np.ones(len(y)), *predictors]))
    weights = np.linalg.solve(r, q.T)[1]
    residuals = (y - q @ (q.T @ y)) / np.sqrt(1 - np.square(q).sum(axis=1))
    margin = special.stdtrit(len(y) - columns, 0.975) * np.linalg.norm(weights * residuals)
    return weights @ y - margin, weights @ y + margin


def lines(options, *designs, is_posterior=False, groups=""):
    return [
        Line(design, errors, options, is_posterior, groups)
        for design in designs
        for errors in ERRORS
    ]


SMALL = Independent(30, FEW), Independent(50, MANY)
ROBUST = {"cov_type": "robust"}
BY_CLUSTER = {"cluster": "g"}
BY_TIME = {"cov_type": "HAC", "time": "t"}
KNOWN = {"weights": "w", "weight_type": "known"}
GRID = [
    *lines(ROBUST, *SMALL, Independent(200, FEW)),
    *lines({"variance": "~ log(x)"}, *SMALL, Independent(200, FEW)),  # the right form
    *lines({"variance": "~ x"}, *SMALL, Independent(200, FEW)),  # a wrong one
    *lines({"variance": "~ x"}, Independent(30, FEW, power=0)),  # none is needed
    *lines({"variance": "auto"}, *SMALL, Independent(200, FEW)),
    *lines({"variance": "auto"}, Independent(30, FEW, power=0), Independent(50, MANY, power=0)),
    *lines(BY_CLUSTER, Clustered(8, FEW), Clustered(12, MANY), Clustered(40, FEW)),
    *lines(BY_CLUSTER | {"variance": "~ x"}, Clustered(8, FEW)),
    *lines({"cluster": ["g", "h"]}, Crossed(8, FEW), Crossed(12, MANY)),
    *lines(BY_TIME, *(Ordered(times, FEW) for times in (30, 100, 200)), Ordered(200, MANY)),
    *lines(BY_TIME, Ordered(10, FEW, units=10), Ordered(200, FEW, units=5)),
    *lines(ROBUST, Independent(30, FEW), is_posterior=True),
    *lines(BY_CLUSTER, Clustered(8, FEW), is_posterior=True),
    *lines(BY_TIME, Ordered(200, FEW), is_posterior=True),
    *lines(ROBUST, Panel(30, 2, FEW), Panel(10, 5, FEW), groups="| g + t"),
    *lines(BY_CLUSTER, Panel(8, 10, FEW, persistence=0.8), groups="| g + t"),
    *lines({"variance": "~ log(x)"}, Panel(30, 2, FEW), Panel(10, 5, FEW), groups="| g + t"),
    *lines({}, Multilevel(6, FEW), Multilevel(20, FEW), groups="+ (1 | g)"),
    *lines({}, Multilevel(6, FEW, True), Multilevel(20, FEW, True), groups="+ (1 + x | g)"),
    *lines(ROBUST, Multilevel(10, FEW, True), groups="+ (1 | g)"),  # the slopes are left out
    *lines({"variance": "~ z1"}, Multilevel(10, FEW, power=1), groups="+ (1 | g)"),
    *lines(KNOWN, Studies(10, FEW), Studies(30, FEW), groups="+ (1 | g)"),
]
