"""`fit_each(...).table()` against polars-ds' grouped regression, and a loop over `fit`.

Each side starts from its own kind of frame, and finds errors, p-values and intervals.
"""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import polars_ds as pds
from common import duration, header, machine, row, seconds, simulate
from groups import digits

import probreg

ROWS = 600_000
GROUPS = 5_000


def ours(formula, data):
    return probreg.fit_each(formula, data, by="g").table()


def peer(slopes, data):
    report = pds.lin_reg_report(*slopes, target="y", add_bias=True)
    return data.group_by("g").agg(report.alias("report"))


def loop(formula, data):
    return [probreg.fit(formula, rows).table() for _, rows in data.groupby("g")]


def peers_slopes(reports, slopes):
    table = reports.sort("g").explode("report").unnest("report")
    return table.filter(pl.col("features").is_in(slopes))["beta"].to_numpy()


if __name__ == "__main__":
    machine("polars", "polars-ds")
    header("slopes", "labels", "rows", "probreg", "polars-ds", "speed-up", "digits in common")
    codes = np.random.default_rng(0).integers(GROUPS, size=ROWS)
    names = pd.array([f"store {number:04}" for number in range(GROUPS)], dtype="str")
    for count in (4, 5):
        data, formula = simulate(ROWS, count)
        slopes = list(data.columns[:count])
        for kind in ("integer", "text"):
            for order, groups in (("shuffled", codes), ("sorted", np.sort(codes))):
                data["g"] = groups if kind == "integer" else names.take(groups)
                sides = partial(ours, formula, data), partial(peer, slopes, pl.from_pandas(data))
                table, reports = (side() for side in sides)
                estimates = table["estimate"].drop("Intercept", level="term").to_numpy()
                agreement = digits(estimates, peers_slopes(reports, slopes))
                mine, theirs = seconds(*sides)
                times = duration(mine), duration(theirs), f"{theirs / mine:.1f}×"
                row(count, kind, order, *times, f"{agreement:.0f}")
    print(f"\nA loop over fit: {duration(*seconds(partial(loop, formula, data), repeats=1))}")
