"""The resistant fit against robustbase's lmrob, in turns, with a tenth of the rows wild.

Both sides find their standard errors. RSCRIPT_ROBUSTBASE names the Rscript that has the package.
"""

import time
from contextlib import ExitStack, suppress
from functools import partial
from types import SimpleNamespace

import numpy as np
from common import duration, header, machine, row, simulate
from groups import MissingPeer, Run, digits, in_r, in_turns

import probreg

SIZES = ((100, 3), (1_000, 5), (10_000, 10), (100_000, 10), (1_000_000, 10))


def ours(formula, data):
    start = time.perf_counter()
    table = probreg.fit(formula, data, resistant=True).table()
    return Run(time.perf_counter() - start, table["estimate"].to_numpy()[1:])


if __name__ == "__main__":
    machine()
    header("rows × slopes", "probreg", "lmrob", "speed-up", "digits in common")
    for rows, columns in SIZES:
        data, formula = simulate(rows, columns)
        data["y"] += 20 * (np.random.default_rng(0).random(rows) < 0.1)
        sides = {"probreg": partial(ours, formula, data)}
        with ExitStack() as stack:
            with suppress(MissingPeer):
                case = SimpleNamespace(formula=formula)
                sides["lmrob"] = stack.enter_context(in_r("robustbase", case, data))
            runs = in_turns(sides, ["lmrob"] if rows > 100_000 else [], repeats=3)
        mine, cells = runs["probreg"], ["not installed", "", ""]
        if peer := runs.get("lmrob"):
            agreement = digits(mine.slopes, peer.slopes)
            cells = (
                duration(peer.seconds),
                f"{peer.seconds / mine.seconds:.1f}×",
                f"{agreement:.0f}",
            )
        row(f"{rows:,} × {columns}", duration(mine.seconds), *cells)
