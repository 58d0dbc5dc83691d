"""How often the default 95% intervals cover, and 5% tests reject a true null, in one seeded grid.

The first argument is the number of runs on each line. Any more keep the lines whose default or
design contains them. A line falls short if it misses its goal by over two Monte Carlo errors.
"""

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat

from common import header, row
from level_grid import GRID, Line, Rates, measure
from threadpoolctl import threadpool_limits


def measured(line: Line, runs: int) -> Rates:
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        return measure(line, runs)


if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
    lines = [
        line
        for line in GRID
        if all(word in f"{line.default} {line.design} {line.errors}" for word in sys.argv[2:])
    ]
    header(
        "default",
        "design",
        "errors",
        "slope covered",
        "joint size",
        "OLS with HC2 covered",
        "width / that",
        "goal",
    )
    with ProcessPoolExecutor() as pool:
        for line, rates in zip(lines, pool.map(measured, lines, repeat(runs)), strict=True):
            row(
                line.default,
                str(line.design),
                line.errors,
                f"{rates.covered:.1%}",
                "" if line.is_posterior else f"{rates.size:.1%}",
                f"{rates.plain_covered:.1%}",
                f"{rates.width / rates.plain_width:.2f}",
                line.verdict(rates),
            )
