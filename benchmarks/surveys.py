"""How often a survey's intervals cover the population's values. The argument is the number of runs.

In the population y = 1 + x + a stratum's effect + a unit's + a row's. Rows with larger errors, and
the smaller strata, are drawn more often, so an unweighted fit is wrong.
"""

import sys
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import header, row

import probreg
from probreg.errors import quietly
from probreg.report.words.survey import few_units_notes


class Design(NamedTuple):
    """So many strata, with so many units each, of so many rows."""

    strata: int
    units: int
    rows: int = 1
    domain: float = 1.0  # the share of the units that are in the subset


DESIGNS = {
    "4 strata × 100 rows": Design(4, 100),
    "4 strata × 10 rows": Design(4, 10),
    "50 strata × 2 units × 10 rows": Design(50, 2, 10),
    "15 strata × 2 units × 20 rows": Design(15, 2, 20),
    "5 strata × 2 units × 20 rows": Design(5, 2, 20),
    "1 stratum × 15 units × 20 rows": Design(1, 15, 20),
    "a tenth of 4 strata × 100 rows": Design(4, 100, domain=0.1),
    "a third of 50 strata × 2 units": Design(50, 2, 10, domain=1 / 3),
    "a tenth of 50 strata × 2 units": Design(50, 2, 10, domain=0.1),
}


def draw(design, random):
    count = design.strata * design.units
    unit = np.repeat(np.arange(count), design.rows)
    stratum = unit // design.units
    shares = np.linspace(1, 3, design.strata)
    effects = np.cos(np.arange(design.strata))
    effects -= np.average(effects, weights=shares)
    # A normal error, drawn with a chance in proportion to exp(0.3·error), has its mean moved.
    error = random.normal(0.3, 1, len(unit))
    shared_x, shared_error = random.normal(0, 0.4, (2, count))[:, unit]
    x, *junk = shared_x + random.normal(size=(4, len(unit)))
    columns = {
        "y": 1 + x + effects[stratum] + shared_error + error,
        "x": x,
        "g": random.choice(["a", "b"], len(unit)),
        "w": shares[stratum] * np.exp(-0.3 * error),
        "stratum": stratum,
        "unit": unit % design.units,
        "is_in": (random.permutation(count) < design.domain * count)[unit],
    }
    return pd.DataFrame(columns | dict(zip("abc", junk, strict=True)))


def fit_of(formula, data, design):
    return probreg.fit(
        formula,
        data,
        weights="w",
        weight_type="sampling",
        strata="stratum",
        cluster="unit" if design.rows > 1 else None,
        subset="is_in" if design.domain < 1 else None,
    )


def covers(table, name):
    return table.lower[name] < 1 < table.upper[name]


def outcomes(design, random):
    data = draw(design, random)
    mean = fit_of("y ~ 1", data, design)
    line = fit_of("y ~ x", data, design)
    larger = fit_of("y ~ x + a + b + c", data, design)
    is_noted = bool(few_units_notes(mean._state.covariance))
    return {
        "mean": covers(mean.table(), "Intercept"),
        "slope": covers(line.table(), "x"),
        "joint": larger.test("a = 0, b = 0, c = 0").p_value < 0.05,
        "noted": is_noted,
        "unnoted": np.nan if is_noted else covers(mean.table(), "Intercept"),
        "adjusted": covers(fit_of("y ~ g + x", data, design).means("g"), "a"),
        "unweighted": covers(probreg.fit("y ~ 1", data).table(), "Intercept"),
    }


if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    header(
        "design",
        "mean",
        "slope",
        "size of a joint test",
        "means with a note",
        "mean, if none",
        "adjusted mean",
        "unweighted mean",
    )
    for name, design in DESIGNS.items():
        random = np.random.default_rng(1)
        with quietly():
            shares = pd.DataFrame(
                [outcomes(design, random) for _ in range(runs)], dtype=float
            ).mean()
        row(name, *("" if np.isnan(share) else f"{100 * share:.1f}" for share in shares))
