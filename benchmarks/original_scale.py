"""The bias of means on the original scale, and the coverage of their 95% intervals.

python benchmarks/original_scale.py [repeats] [words of a design's name]
"""

import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

import probreg

SD = 0.6
SHAPE = 4  # of the gamma errors, whose skewness is 1


class Errors(NamedTuple):
    """A distribution with mean 0 and variance 1, and E exp(s·error)."""

    draw: Callable[[np.random.Generator, int], np.ndarray]
    factor: Callable[[float], float]


ERRORS = {
    "normal": Errors(lambda random, n: random.normal(size=n), lambda s: np.exp(s**2 / 2)),
    "skewed": Errors(
        lambda random, n: (random.gamma(SHAPE, size=n) - SHAPE) / SHAPE**0.5,
        lambda s: (1 - s / SHAPE**0.5) ** -SHAPE * np.exp(-s * SHAPE**0.5),
    ),
}


class Design(NamedTuple):
    """How the rows are made, and how they are fitted."""

    rows: int
    formula: str = "log(y) ~ x"
    options: dict[str, str] | None = None
    size: int = 1  # of a group
    group_sd: float = 0.0
    growth: float = 0.0  # of the log of the sd with x
    is_new: bool = False  # whether the predicted row's group is
    persistence: float = 0.0  # of the groups' effects


KNOWN = {"weights": "w", "weight_type": "known"}
RANDOM = "log(y) ~ x + (1 | g)"
DESIGNS = {
    **{f"plain, n = {n}": Design(n) for n in (30, 200, 2000)},
    **{f"sqrt, n = {n}": Design(n, "sqrt(y) ~ x") for n in (30, 2000)},
    "relative weights, n = 200": Design(200, options={"weights": "w"}, growth=0.3),
    "known weights, n = 200": Design(200, options=KNOWN, growth=0.3),
    **{
        f"variance model, n = {n}": Design(n, options={"variance": "~ x"}, growth=0.3)
        for n in (30, 200, 2000)
    },
    **{
        f"{n} clusters of 10": Design(10 * n, "log(y) ~ x", {"cluster": "g"}, 10, 0.5, is_new=True)
        for n in (10, 50)
    },
    "HAC, n = 200": Design(200, "log(y) ~ x", {"cov_type": "HAC"}, 1, 0.5, 0, True, 0.7),
    **{
        f"100 absorbed levels of {t}": Design(100 * t, "log(y) ~ x | g", None, t, 0.5)
        for t in (2, 5)
    },
    "40 random levels of 5, known": Design(200, RANDOM, None, 5, 0.5),
    "40 random levels of 5, new": Design(200, RANDOM, None, 5, 0.5, is_new=True),
}


def trial(design: Design, errors: Errors, random: np.random.Generator) -> tuple[float, ...]:
    """Give the estimate at x = 1, the true mean, and the coverage, over any known levels.

    Last is whether the adjusted mean there holds the truth, averaged over the rows.
    """
    x = random.uniform(-1.7, 1.7, design.rows)
    g = np.arange(design.rows) // design.size
    effects = design.group_sd * random.normal(size=g[-1] + 2)
    for level in range(1, len(effects) if design.persistence else 0):
        effects[level] *= np.sqrt(1 - design.persistence**2)
        effects[level] += design.persistence * effects[level - 1]
    sds = SD * np.exp(design.growth * x)
    modelled = 4 + x / 2 + effects[g] + sds * errors.draw(random, design.rows)
    is_root = design.formula.startswith("sqrt")
    data = pd.DataFrame({"x": x, "g": g, "w": sds**-2})
    data["y"] = modelled**2 if is_root else np.exp(modelled)
    sd = SD * np.exp(design.growth)
    levels = np.unique(g) if "|" in design.formula and not design.is_new else g[-1:] + 1
    fit = probreg.fit(design.formula, data, **design.options or {})
    new = pd.DataFrame({"x": 1.0, "g": levels, "w": sd**-2})
    found = fit.predict(new, "mean", scale="original")
    base = 4.5**2 + sd**2 if is_root else np.exp(4.5) * errors.factor(sd)
    own = base * np.exp(effects[levels])
    mean = base * np.exp(design.group_sd**2 / 2) if design.is_new else own
    target = own if "|" in design.formula else mean
    covers = (found["lower"] <= target) & (target <= found["upper"])
    adjusted = fit.means("x", at={"x": 1.0}, scale="original").iloc[0]
    row_sds = np.full(design.rows, sd) if "variance" in (design.options or {}) else sds
    bases = 4.5**2 + row_sds**2 if is_root else np.exp(4.5) * errors.factor(row_sds)
    of_groups = np.exp(effects[g] if "x | g" in design.formula else design.group_sd**2 / 2)
    is_held = adjusted["lower"] <= np.mean(bases * of_groups) <= adjusted["upper"]
    return found["mean"].mean(), np.mean(mean), covers.mean(), is_held


def main(repeats: str = "1000", words: str = "") -> None:
    print("| design |", " | ".join(f"{name}: bias | coverage | of `means`" for name in ERRORS), "|")
    for name, design in DESIGNS.items():
        if words not in name:
            continue
        cells = []
        for errors in ERRORS.values():
            random = np.random.default_rng(1)
            trials = [trial(design, errors, random) for _ in range(int(repeats))]
            estimate, truth, coverage, of_means = np.mean(trials, axis=0)
            cells += [f"{estimate / truth - 1:+.1%}", f"{coverage:.1%}", f"{of_means:.1%}"]
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
