"""How often the intervals of `contrasts` cover all together. The argument is the number of runs."""

import sys

import numpy as np
from common import header, row

import probreg
from probreg.numerics import simultaneous

SIZES = [6, 10, 14, 30]
LINES = {
    "classical": ({}, [1, 1, 1, 1]),
    "robust; sds 3, 1, 2, 1": ({"cov_type": "robust"}, [3, 1, 2, 1]),
}


def covers(table):
    return ((table.lower < 0) & (table.upper > 0)).all()


if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
    simultaneous.CIRCLES = 2**9  # its error is far below the simulation's
    simultaneous.ANGLES = 128
    header("errors", "all pairs", "against the first", "all pairs, unadjusted")
    g = np.repeat(list("abcd"), SIZES)
    for name, (options, sds) in LINES.items():
        random = np.random.default_rng(1)
        covered = np.zeros(3)
        for _ in range(runs):
            x, noise = random.normal(size=(2, len(g)))
            data = {"y": x + noise * np.repeat(sds, SIZES), "x": x, "g": g}
            fit = probreg.fit("y ~ g + x", data, **options)
            ways = ({}, {"against": "a"}, {"adjust": None})
            covered += [covers(fit.contrasts("g", **way)) for way in ways]
        row(name, *(f"{share:.1%}" for share in covered / runs))
