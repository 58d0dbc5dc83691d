"""Correlated errors against mmrm and nlme's gls, in turns.

Ours has Kenward and Roger's errors and df, and the ML likelihood too. RSCRIPT_MMRM and RSCRIPT_NLME
name the Rscript that has each package.
"""

import time
from contextlib import ExitStack, suppress
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
from common import duration, header, machine, row, simulate
from correlated_coverage import ar1, trial
from groups import MissingPeer, Run, digits, in_r, in_turns

import probreg

MOST_PEER_ROWS = 200_000


def trials():
    options = {"correlation": "unstructured", "time": "visit", "panel": "id"}
    for people in (300, 3_000, 30_000):
        data = pd.DataFrame(trial(np.random.default_rng(0), people // 2, visits=8))
        data["y"] += data["base"] + (2 + data["visit"]) * (1 + (data["arm"] == "b"))
        data["visit"] = "visit " + data["visit"].astype(str)
        yield (
            f"unstructured, {people:,} people × 8",
            "mmrm",
            "y ~ base + arm * visit",
            data,
            options,
        )


def panels():
    options = {"correlation": "ar1", "time": "t", "panel": "id"}
    for units, times in ((1, 500), (100, 20), (1_000, 20), (10_000, 20), (100_000, 20)):
        data, formula = simulate(units * times, 5)
        data["y"] += 3 * ar1(np.random.default_rng(0), 0.6, units, times).ravel()
        data["id"], data["t"] = np.divmod(np.arange(len(data)), times)
        yield f"AR(1), {units:,} × {times} times", "nlme", formula, data, options


def ours(formula, data, options, arranged):
    start = time.perf_counter()
    table = probreg.fit(formula, data, **options).table()
    return Run(time.perf_counter() - start, arranged(table["estimate"].to_numpy()[1:]))


if __name__ == "__main__":
    machine()
    header("model", "probreg", "peer", "its time", "speed-up", "digits in common")
    for name, package, formula, data, options in (*trials(), *panels()):
        arranged = np.sort if package == "mmrm" else np.asarray  # R orders the terms another way
        sides = {"probreg": partial(ours, formula, data, options, arranged)}
        with ExitStack() as stack:
            with suppress(MissingPeer):
                if len(data) <= MOST_PEER_ROWS:
                    case = SimpleNamespace(formula=formula)
                    sides[package] = stack.enter_context(in_r(package, case, data))
            runs = in_turns(sides, [package] if len(data) > 50_000 else [], repeats=3)
        mine, cells = runs["probreg"], ["not run", "", ""]
        if peer := runs.get(package):
            agreement = digits(mine.slopes, peer.slopes)
            cells = (
                duration(peer.seconds),
                f"{peer.seconds / mine.seconds:.1f}×",
                f"{agreement:.0f}",
            )
        row(name, duration(mine.seconds), package, *cells)
