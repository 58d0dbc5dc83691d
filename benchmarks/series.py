"""The size and power of automatic HAC, and how often 95% forecasts cover.

The first argument is "hac" or "forecasts", and the second the number of runs on each line. Any
more keep the lines whose description contains them.
"""

import sys
import warnings
import zlib
from dataclasses import dataclass

import numpy as np
import pandas as pd
from common import header, row
from scipy import signal
from threadpoolctl import threadpool_limits

import probreg

WARM_UP = 100
ERRORS = {  # as the polynomials of a moving average and of an autoregression
    "AR(0)": ([1], [1]),
    "AR(0.5)": ([1], [1, -0.5]),
    "AR(0.8)": ([1], [1, -0.8]),
    "AR(-0.5)": ([1], [1, 0.5]),
    "MA(0.8)": ([1, 0.8], [1]),
    "MA(-0.5)": ([1, -0.5], [1]),
    "AR(0.95)": ([1], [1, -0.95]),
    "ARMA(0.9, -0.5)": ([1, -0.5], [1, -0.9]),
}
TESTED = ["step", "t", "x", "w"]
HORIZONS = 1, 12
DISTANCE = 2.8  # true standard errors, at which a test that knew the variance has 80% power


@dataclass(frozen=True)
class Design:
    """A trend t, a step halfway, an AR(0.8) column x and a white one w, none of which matters."""

    formula: str
    times: int
    errors: str
    units: int = 1
    shared: float = 0.0  # the sd of the shocks that all the units have
    effects: float = 0.0  # the sd of the units' own levels
    correlation: str | None = None

    def __str__(self):
        panel = f"{self.units} units × " if self.units > 1 else ""
        formula = self.formula.replace("|", r"\|")
        option = f", {self.correlation}" if self.correlation else ""
        return f"`{formula}`{option} | {panel}{self.times} times | {self.errors}"

    def generator(self):
        return np.random.default_rng(zlib.crc32(f"{self.times} {self.errors}".encode()))

    def draw(self, random, ahead=0):
        length = self.times + ahead
        g, t = np.indices((self.units, length)).reshape(2, -1)

        def series(errors):
            shocks = random.normal(size=(self.units, length + WARM_UP))
            shocks += self.shared * random.normal(size=length + WARM_UP)
            return signal.lfilter(*ERRORS[errors], shocks)[:, WARM_UP:].ravel()

        columns = {"y": series(self.errors), "x": series("AR(0.8)"), "w": series("AR(0)")}
        if self.effects:
            columns["y"] += self.effects * random.normal(size=self.units)[g]
        return columns | {"g": g, "t": t, "m": t % 12, "step": 1.0 * (t >= self.times // 2)}


def tests(design, runs):
    """Give each test's size and power, and the size of the joint test of the step and the trend."""
    random = design.generator()
    names = [name for name in TESTED if name in design.formula.partition("|")[0].split()]
    limits = []
    joint = []
    for _ in range(runs):
        fit = probreg.fit(design.formula, design.draw(random), cov_type="HAC", time="t")
        limits.append(fit.conf_int().loc[names].to_numpy())
        joint.append(fit.test(f"{names[0]} = 0, {names[1]} = 0").p_value < 0.05)
    lower, upper = np.transpose(limits, (2, 0, 1))
    # An effect moves the interval and nothing else, so the same runs give the power.
    effect = DISTANCE * (lower + upper).std(axis=0) / 2
    size = np.mean((lower > 0) | (upper < 0), axis=0)
    power = np.mean((lower + effect > 0) | (upper + effect < 0), axis=0)
    return percents(size, 1), percents(power, 0), percents([np.mean(joint)], 1)


def forecasts(design, runs):
    """Give the coverage at each horizon, and the median width over that of a known model."""
    random = design.generator()
    options = {"time": "t", "correlation": design.correlation}
    options |= {"panel": "g"} if design.units > 1 else {}
    covered = []
    widths = []
    for _ in range(runs):
        data = pd.DataFrame(design.draw(random, ahead=max(HORIZONS)))
        new = data[data.t >= design.times]
        table = probreg.fit(design.formula, data.drop(new.index), **options).forecast(new)
        at = [(new.t == design.times + steps - 1).to_numpy() for steps in HORIZONS]
        is_covered = new.y.between(table.lower, table.upper).to_numpy()
        covered.append([is_covered[rows].mean() for rows in at])
        widths.append([(table.upper - table.lower)[rows].mean() for rows in at])
    psi = signal.lfilter(*ERRORS[design.errors], np.eye(max(HORIZONS))[0])
    known = 2 * 1.96 * np.sqrt(np.cumsum(psi**2))[np.array(HORIZONS) - 1]
    ratios = " / ".join(f"{ratio:.2f}" for ratio in np.median(widths, axis=0) / known)
    return percents(np.mean(covered, axis=0), 1), ratios


def percents(rates, digits):
    return " / ".join(f"{100 * rate:.{digits}f}" for rate in rates)


PLAIN = "y ~ step + t + x + w"
SEASONAL = f"{PLAIN} + C(m)"  # every other spelling of the seasons gives the same numbers
HAC = [
    *(
        Design(formula, times, errors)
        for times in (60, 120, 240, 600)
        for errors in list(ERRORS)[:6]
        for formula in (PLAIN, SEASONAL)
    ),
    *(Design(SEASONAL, times, errors) for times in (60, 240) for errors in list(ERRORS)[6:]),
    *(Design(f"{PLAIN} | g + m", 60, errors, 10, 1) for errors in ("AR(0)", "AR(0.8)")),
    Design(f"{PLAIN} | g + m", 240, "AR(0.8)", 10, 1),
    *(Design("y ~ x + w | g + t", times, "AR(0.8)", 10, 1) for times in (25, 60)),
]
FORECASTS = [
    *(
        Design(f"y ~ {terms}", times, errors, correlation="ar1")
        for terms, times, errors in [
            ("1", 60, "AR(0.8)"),
            ("t", 60, "AR(0.8)"),
            ("t + x + C(m)", 60, "AR(0.8)"),
            ("t + x + C(m)", 240, "AR(0.8)"),
            ("t", 60, "AR(0)"),
            ("t", 60, "AR(-0.5)"),
            ("t", 60, "AR(0.95)"),
        ]
    ),
    Design("y ~ t + x", 10, "AR(0.8)", units=20, correlation="ar1"),
    Design("y ~ t + x + (1 | g)", 10, "AR(0.5)", units=20, effects=1, correlation="ar1"),
    *(
        Design(f"y ~ {terms}", times, errors)
        for terms, times, errors in [
            ("lag(y)", 60, "AR(0.8)"),
            ("lag(y) + t", 60, "AR(0.8)"),
            ("lag(y) + t + x + C(m)", 60, "AR(0.8)"),
            ("lag(y) + t | m", 60, "AR(0.8)"),
            ("lag(y) + lag(y, 2) + t", 60, "AR(0.8)"),
            ("lag(y) + t + x + C(m)", 240, "AR(0.8)"),
            ("lag(y) + t", 60, "AR(0)"),
            ("lag(y) + t", 60, "AR(-0.5)"),
            ("lag(y) + t", 60, "AR(0.95)"),
        ]
    ),
    Design("y ~ lag(y) + x", 10, "AR(0.8)", units=20),
    Design("y ~ lag(y) + x | g", 20, "AR(0.8)", units=20, effects=1),
    Design("y ~ lag(y) + x + (1 | g)", 20, "AR(0.5)", units=20, effects=1),
]
STUDIES = {
    "hac": (HAC, tests, ["size, %", "power, %", "joint size, %"]),
    "forecasts": (FORECASTS, forecasts, ["covered, %", "width / a known model's"]),
}

if __name__ == "__main__":
    designs, measure, headings = STUDIES[sys.argv[1]]
    runs = int(sys.argv[2]) if len(sys.argv) > 2 else 2000
    warnings.simplefilter("ignore")
    header("formula", "data", "errors", *headings)
    with threadpool_limits(1):
        for design in designs:
            if all(word in str(design) for word in sys.argv[3:]):
                row(design, *measure(design, runs))
