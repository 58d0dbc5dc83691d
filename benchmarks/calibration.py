"""How often the verdict and the repaired intervals are right, in a seeded simulation.

y = 1 + 2x + z + (g is b)/2 + sd·error, where x ~ lognormal(0, 0.6), z is normal and correlated
with log x, and g has three levels. The sd is 1, or x. The argument is the number of runs. The
fits with groups, of grouped_checks.py, take half as many.
"""

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor

import grouped_checks
import numpy as np
import pandas as pd
from common import header, row
from threadpoolctl import threadpool_limits

import probreg

FORMULA = "y ~ x + z + g"
ERRORS = {
    "normal": lambda random, n: random.normal(size=n),
    "t(5)": lambda random, n: random.standard_t(5, n) * np.sqrt(3 / 5),
    "exponential": lambda random, n: random.exponential(size=n) - 1,
}
ALARMS = ("changes", "trivial")
THIRDS = np.exp(0.6 * np.array([-0.4307, 0.4307]))


def simulate(random, n, errors, power):
    log_x, g = random.normal(size=n), random.choice(list("abc"), n)
    x, z = np.exp(0.6 * log_x), 0.5 * log_x + np.sqrt(0.75) * random.normal(size=n)
    y = 1 + 2 * x + z + (g == "b") / 2 + x**power * ERRORS[errors](random, n)
    return pd.DataFrame({"x": x, "z": z, "g": g, "y": y})


def one(random, n, errors):
    calm = probreg.fit(FORMULA, simulate(random, n, errors, 0)).diagnose()
    data, new = simulate(random, n, errors, 1), simulate(random, 300, errors, 1)
    plain, auto = (
        probreg.fit(FORMULA, data, cov_type="HC3"),
        probreg.fit(FORMULA, data, variance="auto"),
    )
    (low, high), hc3 = auto.conf_int().loc["x"], np.ptp(plain.conf_int().loc["x"])
    intervals = auto.predict(new, "observation")
    inside = (
        new.y.between(intervals["lower"], intervals["upper"])
        .groupby(np.searchsorted(THIRDS, new.x))
        .mean()
    )
    named = plain.diagnose().variance_drivers[:1] == ["x"]
    return calm.status in ALARMS, named, low <= 2 <= high, *inside, high - low, hc3


def cell(n, errors, runs):
    warnings.simplefilter("ignore")
    random = np.random.default_rng([n, list(ERRORS).index(errors)])
    with threadpool_limits(1):
        *rates, width, hc3 = np.mean([one(random, n, errors) for _ in range(runs)], axis=0)
    rates = [f"{rate:.1%}" for rate in rates]
    return f"{n:,}", errors, *rates[:3], f"{width / hc3:.2f}", " / ".join(rates[3:])


def hard_case(n, runs):
    """Count false alarms with ten very skewed predictors and skewed errors."""
    random, names = np.random.default_rng(n), [f"x{at}" for at in range(10)]
    alarms = 0
    for _ in range(runs):
        data = dict(zip(names, random.lognormal(size=(10, n)), strict=True))
        data["y"] = sum(data.values()) + random.exponential(size=n)
        alarms += probreg.fit("y ~ .", data).diagnose().status in ALARMS
    return f"{n:,}", f"{alarms / runs:.1%}"


def grouped_cell(measure, name, errors, runs):
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        rates = grouped_checks.rates(measure, name, errors, runs)
    return name, errors, *("" if np.isnan(rate) else f"{rate:.1%}" for rate in rates)


def grouped_table(measure, columns, runs):
    header("groups", "errors", *columns)
    with ProcessPoolExecutor() as pool:
        for job in [
            pool.submit(grouped_cell, measure, name, errors, runs)
            for name in grouped_checks.CASES
            for errors in grouped_checks.ERRORS
        ]:
            row(*job.result())


if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
    header(
        "n",
        "errors",
        "false alarms",
        "x named first",
        "slope covered",
        "width / HC3",
        "new rows covered, by third of x",
    )
    with ProcessPoolExecutor() as pool:
        for job in [
            pool.submit(cell, n, errors, runs) for n in (50, 200, 2000) for errors in ERRORS
        ]:
            row(*job.result())
    header("n", "false alarms with ten lognormal(0, 1) predictors and exponential errors")
    for n in (100, 200, 1000):
        row(*hard_case(n, runs))
    for measure, columns in grouped_checks.TABLES.items():
        grouped_table(measure, columns, runs // 2)
