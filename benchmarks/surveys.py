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
    is_by_strata: bool = False  # whether that takes whole strata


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
    "3 whole strata of 15 × 2 units": Design(15, 2, 20, domain=0.2, is_by_strata=True),
}


def draw(design, random):
    count = design.strata * design.units
    unit = np.repeat(np.arange(count), design.rows)
    stratum = unit // design.units
    shares = np.linspace(1, 3, design.strata)
    effects = np.cos(np.arange(design.strata)) * (not design.is_by_strata)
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
    }
    places = np.arange(count) if design.is_by_strata else random.permutation(count)
    columns["is_in"] = (places < design.domain * count)[unit]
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


def has_note(fit):
    return bool(few_units_notes(fit._state.covariance))


def rejects(fit):
    try:
        return fit.test("a = 0, b = 0, c = 0").p_value < 0.05
    except probreg.ProbregError:  # too few units
        return False


def outcomes(design, random):
    data = draw(design, random)
    mean, line, larger, adjusted = (
        fit_of(f"y ~ {terms}", data, design) for terms in ("1", "x", "x + a + b + c", "g + x")
    )
    return [
        [covers(mean.table(), "Intercept"), has_note(mean)],
        [covers(line.table(), "x"), has_note(line)],
        [rejects(larger), has_note(larger)],
        [covers(adjusted.means("g"), "a"), has_note(adjusted)],
    ]


if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    header("design", "mean", "slope", "size of a test of 3", "adjusted mean")
    for name, design in DESIGNS.items():
        random = np.random.default_rng(1)
        with quietly():
            shares = 100 * np.mean([outcomes(design, random) for _ in range(runs)], axis=0)
        row(name, *(f"{share:.1f} ({noted:.0f})" for share, noted in shares))
