"""Real panels and seasonal series with a placebo treatment, fitted naively, and then as advised.

Usage: placebo_fixes.py FOLDER [runs]

The folder holds the data sets below as <data>.csv, from R's packages AER, plm and datasets. A time
series has the columns x, year, and month or quarter. Half the runs shuffle the rows.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import header, row

import probreg

PANELS = {
    "Guns": ("log(violent)", "state"),
    "Fatalities": ("I(10000 * fatal / pop)", "state"),
    "Produc": ("unemp", "state"),
    "Cigar": ("log(sales)", "state"),
    "Gasoline": ("lgaspcar", "country"),
    "Crime": ("log(crmrte)", "county"),
}
SERIES = {
    "Seatbelts": "log(front)",
    "AirPassengers": "log(x)",
    "UKgas": "log(x)",
    "nottem": "x",
    "USAccDeaths": "x",
    "UKNonDurables": "log(x)",
}


def law(data, unit, random):
    """Treat half the units, each from a year of its own."""
    units = data[unit].unique()
    starts = random.choice(np.unique(data.year)[2:-1], len(units))
    starts = np.where(random.permutation(len(units)) % 2, starts, np.inf)
    return 1 * (data.year >= data[unit].map(dict(zip(units, starts, strict=True))))


def step(data, random):
    return 1 * (np.arange(len(data)) >= random.uniform(0.2, 0.8) * len(data))


def outcome(formula, data, random):
    """Tell whether the naive fit rejects, whether it is warned of, and whether its fix rejects."""
    if random.random() < 0.5:
        data = data.sample(frac=1, random_state=random)
    fit = mended = probreg.fit(formula, data)
    found = [finding for finding in fit._state.advised() if finding.fix]
    kinds = {finding.kind for finding in found}
    found = [finding for finding in found if "diff(" not in str(finding.fix)]
    dependence = [finding for finding in found if finding.kind == "dependence"]
    if found:  # each fix has the changes to the formula before it
        mended = fit.refit(**(dependence or found)[-1].fix)
    is_warned = bool(kinds & {"dependence", "season"})
    return fit.pvalues["placebo"] < 0.05, is_warned, mended.pvalues["placebo"] < 0.05


def main(folder, runs):
    random = np.random.default_rng(0)
    header("data", "formula", "naive fit rejects, %", "finding, %", "its fix rejects, %")
    models = [(name, f"{y} ~ placebo + C({unit}) + C(year)") for name, (y, unit) in PANELS.items()]
    models += [(name, f"{y} ~ placebo") for name, (y, _) in PANELS.items()]
    models += [(name, f"{y} ~ placebo + year") for name, y in SERIES.items()]
    for name, formula in models:
        data = pd.read_csv(folder / f"{name}.csv")
        outcomes = []
        for _ in range(runs):
            placebo = law(data, PANELS[name][1], random) if name in PANELS else step(data, random)
            outcomes.append(outcome(formula, data.assign(placebo=placebo), random))
        row(name, f"`{formula}`", *(f"{100 * share:.0f}" for share in np.mean(outcomes, axis=0)))


if __name__ == "__main__":
    warnings.simplefilter("ignore", probreg.ProbregWarning)
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 100)
