"""How often the 95% limits of `invert` hold an unknown's x, near each end and in the middle.

Each run fits 24 new standards, and measures 10 unknowns at each x. No answer counts as a miss.

Usage: inversion_coverage.py [runs].
"""

import sys
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from common import header, row

import probreg

STANDARDS = np.repeat([1.0, 2, 5, 10, 20, 30, 40, 50], 3)
UNKNOWNS = np.repeat([2.0, 20, 45], 10)


class Case(NamedTuple):
    """A model, and how a measurement arises from x and a standard normal error."""

    formula: str
    measure: Callable
    options: dict
    replicates: int = 1


def line(x, error):
    return 2 + 3 * x + 2 * error


def fanning(x, error):
    return 2 + 3 * x + 0.15 * x * error


def bending(x, error):
    return 2 + 3 * x - 0.02 * x**2 + error


def saturating(x, error):
    return 200 * x / (60 + x) + error


def power_law(x, error):
    return 3 * x**0.8 * np.exp(0.1 * error)


CASES = {
    "a line": Case("y ~ x", line, {}),
    "the same, 4 replicates": Case("y ~ x", line, {}, 4),
    'sd ∝ x, `weights="1/x**2"`': Case("y ~ x", fanning, {"weights": "1/x**2"}),
    "the same, with 4 replicates": Case("y ~ x", fanning, {"weights": "1/x**2"}, 4),
    'sd ∝ x, `variance="~ log(x)"`': Case("y ~ x", fanning, {"variance": "~ log(x)"}),
    "sd ∝ x, ignored": Case("y ~ x", fanning, {}),
    "a quadratic": Case("y ~ poly(x, 2)", bending, {}),
    "a saturating curve, by a spline": Case("y ~ bs(x, df=4)", saturating, {}),
    "a power law, in logs": Case("log(y) ~ log(x)", power_law, {}),
}


def coverage(case, runs):
    random = np.random.default_rng(0)
    held = []
    for _ in range(runs):
        y = case.measure(STANDARDS, random.normal(size=len(STANDARDS)))
        fit = probreg.fit(case.formula, {"x": STANDARDS, "y": y}, **case.options)
        errors = random.normal(size=(case.replicates, len(UNKNOWNS)))
        table = fit.invert(case.measure(UNKNOWNS, errors).mean(axis=0), replicates=case.replicates)
        held.append((table["lower"] <= UNKNOWNS) & (table["upper"] >= UNKNOWNS))
    return np.reshape(held, (runs, 3, -1)).mean(axis=(0, 2))


if __name__ == "__main__":
    warnings.simplefilter("ignore", probreg.ProbregWarning)
    runs = int(sys.argv[1]) if sys.argv[1:] else 500
    header("curve", *(f"x = {x:g}" for x in np.unique(UNKNOWNS)))
    for name, case in CASES.items():
        row(name, *(f"{rate:.1%}" for rate in coverage(case, runs)))
