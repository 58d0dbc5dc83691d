"""How often a report claims a clear effect of a treatment that has none, and gives no warning.

Real panels and monthly series from R's packages get a placebo law, and are fitted naively, with
their rows shuffled. A report claims an effect if its robust interval excludes zero, and warns if a
finding matters. Last, the share of sound models that get a warning.

Usage: placebo.py [runs for each cell]. It needs R, with plm and AER.
"""

import io
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
from causes import DESIGNS, ERRORS, SIZES, World
from common import header, row

import probreg

PANELS = {  # the package, the unit, the time and the response
    "Produc": ("plm", "state", "year", "unemp"),
    "Cigar": ("plm", "state", "year", "log(sales)"),
    "Gasoline": ("plm", "country", "year", "lgaspcar"),
    "Crime": ("plm", "county", "year", "log(crmrte)"),
    "Guns": ("AER", "state", "year", "log(violent)"),
    "Fatalities": ("AER", "state", "year", "1e4 * fatal / pop"),
}
SERIES = ["UKDriverDeaths", "log(AirPassengers)", "nottem", "co2", "USAccDeaths", "ldeaths"]
PANEL_FORMULAS = ["y ~ law + C(unit) + C(year)", "y ~ law | unit + year"]
SERIES_FORMULAS = ["y ~ law + t", "y ~ law + t + C(month)"]


def from_r(code):
    script = f"write.csv({{{code}}}, stdout(), row.names=FALSE)"
    printed = subprocess.run(["Rscript", "-e", script], capture_output=True, text=True, check=True)
    return pd.read_csv(io.StringIO(printed.stdout))


def panel(name):
    package, unit, time, y = PANELS[name]
    columns = f"unit=paste0('u', {unit}), year={time}, y={y}"
    return from_r(f"data({name}, package='{package}'); with({name}, data.frame({columns}))")


def series(name):
    columns = "y=c(y), year=c(floor(time(y) + 1e-6)), month=c(cycle(y)), t=seq_along(y)"
    return from_r(f"y <- {name}; data.frame({columns})")


def with_law(data, random):
    """Treat half of the units, or the one series, from a time in the middle half."""
    time = data["t" if "t" in data else "year"]
    is_after = time >= random.uniform(*time.quantile([0.25, 0.75]))
    if "unit" in data:
        units = data["unit"].unique()
        is_after &= data["unit"].isin(random.choice(units, len(units) // 2, replace=False))
    return data.assign(law=1 * is_after).sample(frac=1, random_state=random)


def outcome(formula, data):
    fit = probreg.fit(formula, data)
    is_clear = fit.with_cov("robust").pvalues["law"] < 0.05
    return is_clear, is_clear and not fit.diagnose(focus="law").findings["matters"].any()


def placebos(runs):
    header("data", "formula", "clear effect", "and no warning")
    cells = [(name, panel(name), PANEL_FORMULAS) for name in PANELS]
    cells += [(name, series(name), SERIES_FORMULAS) for name in SERIES]
    totals = {}
    for name, data, formulas in cells:
        for formula in formulas:
            random = np.random.default_rng(0)
            shares = np.mean([outcome(formula, with_law(data, random)) for _ in range(runs)], 0)
            totals.setdefault(formula, []).append(shares)
            row(name, formula.replace("|", r"\|"), *(f"{share:.0%}" for share in shares))
    for formula, shares in totals.items():
        row("all", formula.replace("|", r"\|"), *(f"{share:.1%}" for share in np.mean(shares, 0)))


def sound(runs):
    header("rows", *(f"{errors} errors" for errors in ERRORS))
    for n in SIZES:
        random = np.random.default_rng(n)

        def is_warned(design, errors, n=n, random=random):
            world = World(design, errors, n, random)
            fit = probreg.fit(f"y ~ {world.terms}", world.data.assign(y=world.mean + world.e))
            return fit.diagnose().findings["matters"].any()

        shares = (
            np.mean([is_warned(design, errors) for design in DESIGNS for _ in range(runs)])
            for errors in ERRORS
        )
        row(n, *(f"{share:.1%}" for share in shares))


if __name__ == "__main__":
    warnings.simplefilter("ignore", probreg.ProbregWarning)
    count = int(sys.argv[1]) if sys.argv[1:] else 100
    placebos(count)
    sound(count)
