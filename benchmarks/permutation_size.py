"""The permutation test's size and power, and its limits' coverage, under random assignment.

Each run assigns a placebo, and then adds a constant effect to the treated. Robust errors are shown
beside it; where they give no answer, they do not reject.

Usage: permutation_size.py [runs] [simulated | real]. The real panels need R, with plm and AER.
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from common import header, row
from placebo import panel

import probreg

DRAWS = 199
TWO_WAY = "y ~ law | unit + year"


def with_law(data, treated, random):
    """Treat some units, from a year in the middle half of the panel."""
    years = np.unique(data.year)
    start = random.choice(years[len(years) // 4 : -(len(years) // 4)])
    chosen = random.choice(data.unit.unique(), treated, replace=False)
    return data.assign(law=1 * (data.unit.isin(chosen) & (data.year >= start)))


def wandering_panel(treated, random):
    """Give 40 units whose errors are random walks, with sds that differ fourfold."""
    unit, year = np.indices((40, 10)).reshape(2, -1)
    walks = np.geomspace(0.5, 2, 40)[:, None] * random.normal(size=(40, 10)).cumsum(axis=1)
    return with_law(pd.DataFrame({"unit": unit, "year": year, "y": walks.ravel()}), treated, random)


def mostly_zero(random):
    y = (random.random(300) < 0.2) * random.lognormal(size=300)
    return pd.DataFrame({"y": y, "law": 1 * (random.permutation(300) < 15)})


def rates(make, formula, options, effect, runs):
    random = np.random.default_rng(0)
    outcomes = []
    for seed in range(runs):
        data = make(random)
        placebo = probreg.fit(formula, data, **options)
        real = probreg.fit(formula, data.assign(y=data.y + effect * data.law), **options)
        null, test = (
            fit.permutation_test("law", draws=DRAWS, seed=seed) for fit in (placebo, real)
        )
        p_values = null.p_value, placebo.pvalues["law"], test.p_value, real.pvalues["law"]
        outcomes.append([*np.less_equal(p_values, 0.05), test.lower <= effect <= test.upper])
    return [f"{rate:.1%}" for rate in np.mean(outcomes, axis=0)]


def simulated():
    for treated in 1, 2, 5:
        make = partial(wandering_panel, treated)
        yield f"{treated} of 40 clusters", make, TWO_WAY, {"cluster": "unit"}, 6 / treated**0.5
    yield "15 of 300 rows, 80% zeros", mostly_zero, "y ~ law", {"cov_type": "robust"}, 1.0


def real():
    """Add twice the residual sd of the panel itself."""
    for name in "Produc", "Cigar", "Guns":
        data = panel(name)
        effect = 2 * probreg.fit("y ~ C(year) | unit", data).sigma
        for treated in 1, 2, 5:
            title = f"{name}, {treated} of {data.unit.nunique()} states"
            yield title, partial(with_law, data, treated), TWO_WAY, {"cluster": "unit"}, effect


if __name__ == "__main__":
    warnings.simplefilter("ignore", probreg.ProbregWarning)
    runs = int(sys.argv[1]) if sys.argv[1:] else 2000
    header("treated", "size", "of robust errors", "power", "of robust errors", "coverage")
    for cases in simulated, real:
        if cases.__name__ in sys.argv[2:] or not sys.argv[2:]:
            for title, *case in cases():
                row(title, *rates(*case, runs))
