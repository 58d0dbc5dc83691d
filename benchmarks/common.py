"""Data, timing and tables for the benchmarks."""

import gc
import os
import platform
import time
import timeit
from importlib.metadata import version

import numpy as np
import pandas as pd


def simulate(rows, columns, factors=(), seed=0):
    """Give correlated, uncentred predictors of mixed scale, string factors, and a response."""
    random = np.random.default_rng(seed)
    shared, y, data = random.normal(size=rows), random.normal(size=rows), {}
    for j in range(columns):
        x = shared + random.normal(size=rows)
        y += random.normal() * x / np.sqrt(columns)
        data[f"x{j}"] = (x + 5 + j % 20) * 10.0 ** (j % 3)
    for j, levels in enumerate(factors):
        codes = random.integers(levels, size=rows)
        y += random.normal(size=levels)[codes]
        data[f"f{j}"] = pd.array([f"level {i}" for i in range(levels)], dtype="str").take(codes)
    return pd.DataFrame(data | {"y": y + 10}, copy=False), "y ~ " + " + ".join(data)


def seconds(*functions, repeats=7):
    """Give each function's median time in an unbroken run of calls, the better of two runs."""
    medians = []
    for function in functions * 2:
        gc.collect()
        time.sleep(0.3)  # until the other side's idle threads stop spinning
        medians.append(np.median(timeit.repeat(function, number=1, repeat=repeats + 1)[1:]))
    return np.reshape(medians, (2, -1)).min(axis=0)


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
