"""How often the checks on a fit with groups are right, in a seeded simulation.

y = x + z/2 + w/2 + effects + sd·error. x is lognormal(0, 0.5) and varies within the groups, z is
constant within them, and w is normal. The absorbed models leave z out but for its product with w.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

import probreg

ERRORS = {
    "normal": lambda random, n: random.normal(size=n),
    "exponential": lambda random, n: random.exponential(size=n) - 1,
}
ALARMS = ("changes", "trivial")
CHECKS = ("breusch_pagan", "white", "reset", "curvature", "durbin_watson", "ljung_box")
OF_NORMALITY = ("jarque_bera", "outliers")
ABSORBED = "y ~ x + w + w:z | g"
MIXED = "y ~ x + z + w + "
PANEL = {"time": "t", "panel": "g"}


class Case(NamedTuple):
    """A model, and the data that it is fitted to."""

    formula: str
    sizes: tuple[int, ...]  # of the groups, in turn
    options: dict[str, str]


CASES = {
    "no groups": Case("y ~ x + z + w", (1,), {}),
    "two-way, T = 2": Case(f"{ABSORBED} + t", (2,), {}),
    "two-way, T = 3": Case(f"{ABSORBED} + t", (3,), PANEL),
    "two-way, T = 10": Case(f"{ABSORBED} + t", (10,), PANEL),
    "absorbed, 2 to 20 rows, weights": Case(ABSORBED, (2, 2, 3, 5, 20), {"weights": "weight"}),
    "intercepts, T = 2": Case(MIXED + "(1 | g)", (2,), {}),
    "intercepts, 1 to 20 rows": Case(MIXED + "(1 | g)", (1, 2, 3, 5, 20), PANEL),
    "slopes, T = 4": Case(MIXED + "(1 + w | g)", (4,), PANEL),
    "crossed, T = 10": Case(MIXED + "(1 | g) + (1 | t)", (10,), {"cov_type": "classical"}),
    "meta-regression": Case(MIXED + "(1 | g)", (1,), {"weights": "weight", "weight_type": "known"}),
}


def simulate(random, case, errors, power=0, bend=0.0, carry=0.0, rows=600):
    """Make data with an sd of x**power, a term bend·w², and errors that carry over."""
    sizes = np.resize(case.sizes, round(rows / np.mean(case.sizes)))
    g = np.repeat(np.arange(len(sizes)), sizes)
    n = len(g)
    t = np.arange(n) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    z, effect, slope = random.normal(size=(3, len(sizes)))[:, g]
    x, w = random.lognormal(0, 0.5, n), random.normal(size=n)
    weight = random.lognormal(0, 0.7, n) if "weights" in case.options else np.ones(n)
    error = ERRORS[errors](random, n)
    error[1:] += carry * error[:-1] * (t[1:] > 0)
    y = x + w / 2 + bend * w**2 + z / 2 + x**power * error / np.sqrt(weight)
    if "|" in case.formula:
        y += 1.5 * effect
    if "+ w |" in case.formula:
        y += slope * w
    if case.formula.endswith(("t", "t)")):
        y += random.normal(size=t.max() + 1)[t]
    return pd.DataFrame({"y": y, "x": x, "z": z, "w": w, "g": g, "t": t, "weight": weight})


def fitted(random, case, errors, variance=None, **faults):
    data = simulate(random, case, errors, **faults)
    return probreg.fit(case.formula, data, variance=variance, **case.options)


def flags(checks, names):
    """Give 1 for a flag, 0 for none, and NaN for a check that was not run."""
    p_values = checks.table["p_value"][list(names)]
    return (p_values < 0.05).where(p_values.notna()).astype(float)


def false_alarms(random, case, errors):
    checks = fitted(random, case, errors).diagnose()
    return checks.status in ALARMS, *flags(checks, CHECKS + OF_NORMALITY)


def found(random, case, errors):
    """Tell whether a changing variance, a curve and a correlation are each found."""
    return (
        fitted(random, case, errors, power=0.5).diagnose().variance_drivers[:1] == ["x"],
        *flags(fitted(random, case, errors, bend=0.2).diagnose(), ["curvature"]),
        *flags(fitted(random, case, errors, carry=0.4).diagnose(), ["durbin_watson"]),
    )


def repaired(random, case, errors):
    """Tell whether "auto" leaves a sound model alone, repairs sd = x, and then covers x's slope."""
    if "weight_type" in case.options:  # known weights leave no variance to estimate
        return np.nan, np.nan, np.nan
    sound, auto = (fitted(random, case, errors, "auto", power=power) for power in (0, 1))
    low, high = auto.conf_int().loc["x"]
    return sound.variance_model is None, auto.variance_model is not None, low <= 1 <= high


TABLES = {
    false_alarms: ("verdict", *CHECKS, *OF_NORMALITY),
    found: ("sd = √x found", "curve found", "correlation found"),
    repaired: ("auto stays constant", "auto repairs sd = x", "slope covered"),
}


def rates(measure, name, errors, runs):
    random = np.random.default_rng([list(CASES).index(name), list(ERRORS).index(errors)])
    outcomes = [measure(random, CASES[name], errors) for _ in range(runs)]
    return pd.DataFrame(outcomes, dtype=float).mean().to_numpy()
