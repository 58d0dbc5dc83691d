"""The time and memory of permutation tests, limits included, and of `invert`."""

import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd
from common import duration, header, machine, row, seconds

import probreg

ABSORBED = "y ~ law + x | state + year"


def panel(states=50, years=30, people=1, treated=10):
    """Give states that adopt a law in different years."""
    random = np.random.default_rng(0)
    state, year, _ = np.indices((states, years, people)).reshape(3, -1)
    adopted = np.where(np.arange(states) < treated, random.integers(1, years, states), years)
    x, y = random.normal(size=(2, len(state)))
    law = 1 * (year >= adopted[state])
    return pd.DataFrame({"state": state, "year": year, "law": law, "x": x, "y": y + x})


def experiment(rows):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(2, rows))
    return pd.DataFrame({"law": random.integers(2, size=rows), "x": x, "y": y + x})


def calls():
    panels = {
        "50 states × 30 years, absorbed": (ABSORBED, panel()),
        "the same, with dummies": ("y ~ law + x + C(state) + C(year)", panel()),
        "the same, one treated: all 50 assignments": (ABSORBED, panel(treated=1)),
        "100,000 people in 50 states × 20 years": (ABSORBED, panel(years=20, people=100)),
        "1,000,000 people in the same": (ABSORBED, panel(years=20, people=1000)),
    }
    for name, (formula, data) in panels.items():
        yield name, partial(probreg.fit(formula, data, cluster="state").permutation_test, "law")
    for rows in 1_000, 10_000, 100_000:
        fit = probreg.fit("y ~ law + x", experiment(rows))
        yield f"{rows:,} rows, each assigned", partial(fit.permutation_test, "law")
    curve = probreg.fit("y ~ poly(x, 2)", experiment(100))
    for count in 1, 10_000:
        yield (
            f"`invert`, {count:,} on a quadratic",
            partial(curve.invert, np.linspace(-1, 1, count)),
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", probreg.ProbregWarning)
    machine()
    header("case", "time", "peak memory")
    for name, call in calls():
        [time] = seconds(call, repeats=3)
        tracemalloc.start()
        call()
        row(name, duration(time), f"{tracemalloc.get_traced_memory()[1] / 1e6:,.0f} MB")
        tracemalloc.stop()
