"""Data, timing and tables for the benchmarks."""

import gc
import os
import platform
import timeit
from importlib.metadata import version

import numpy as np
import pandas as pd

LONG_ENOUGH = 6  # seconds
GENERATORS = {
    "independent, sparse": {"seed": 1, "correlation": 0, "active": 5},
    "independent, dense": {"seed": 2, "correlation": 0},
    "correlated, dense": {"seed": 3, "correlation": 0.5},
}


def simulate(rows, columns, factors=(), seed=0, correlation=0.5, active=None):
    """Give uncentred predictors of mixed scale, string factors, and a response.

    The response depends on the first `active` predictors, or on all.
    """
    random = np.random.default_rng(seed)
    shared, y, data = random.normal(size=rows), random.normal(size=rows), {}
    active = active or columns
    for j in range(columns):
        x = np.sqrt(2 * correlation) * shared + np.sqrt(2 - 2 * correlation) * random.normal(
            size=rows
        )
        y += (j < active) * random.normal() * x / np.sqrt(active)
        data[f"x{j}"] = (x + 5 + j % 20) * 10.0 ** (j % 3)
    for j, levels in enumerate(factors):
        codes = random.integers(levels, size=rows)
        y += random.normal(size=levels)[codes]
        data[f"f{j}"] = pd.array([f"level {i}" for i in range(levels)], dtype="str").take(codes)
    return pd.DataFrame(data | {"y": y + 10}, copy=False), "y ~ " + " + ".join(data)


def seconds(*functions, repeats=7):
    """Give each function's median time, as they take turns. Long ones get fewer turns."""
    gc.collect()
    turns = []
    while len(turns) < repeats and np.sum(turns) < LONG_ENOUGH:
        turns.append([timeit.timeit(function, number=1) for function in functions])
    return np.median(turns, axis=0)


def duration(time):
    return f"{time:,.2f} s" if time >= 1 else f"{1000 * time:.3g} ms"


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def machine(*packages):
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "pandas", *packages))
    print(
        f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, "
        f"{versions}"
    )
