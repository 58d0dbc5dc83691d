"""The diagnosis as a classifier: a planted cause against the first finding.

Usage: causes.py [runs for each cell] [part of a cause's name]
"""

import sys
import warnings
from collections import Counter

import numpy as np
import pandas as pd
from common import header, row

import probreg

SIZES = (30, 200, 2000)
DESIGNS = ("one", "three", "skewed", "factor")
ERRORS = {
    "normal": lambda random, n: random.normal(size=n),
    "skewed": lambda random, n: random.gamma(2, size=n) / np.sqrt(2) - np.sqrt(2),
}


class World:
    """Predictors, errors of unit variance, and a linear mean, for a cause to be planted in."""

    def __init__(self, design, errors, n, random):
        self.n = n
        self.random = random
        self.noise = lambda size=n: ERRORS[errors](random, size)
        self.e = self.noise()
        shared = random.normal(size=n)
        x = {
            "one": random.uniform(1, 9, n),
            "skewed": random.lognormal(1, 0.8, n),
        }.get(design, np.abs(8 + 2 * (0.6 * shared + 0.8 * random.normal(size=n))))
        self.z = (x - x.mean()) / x.std()
        self.data = pd.DataFrame({"x": x})
        self.mean = 2 * self.z
        self.terms = "x"
        if design != "one":
            self.add("w", 0.6 * shared + 0.8 * random.normal(size=n))
        if design == "three":
            self.add("v", random.normal(size=n))
        if design == "factor":
            codes = random.permutation(np.arange(n) % 3)
            self.add("f", codes)
            self.data["f"] = np.array(list("abc"))[codes]
        self.data["unused"] = random.choice(list("pqrst"), n)
        self.size = 3 if n < 100 else 10
        self.group = np.arange(n) // self.size

    def add(self, name, values):
        self.data[name] = values
        self.mean = self.mean + values
        self.terms += f" + {name}"

    def by_group(self):
        return self.random.normal(size=self.group[-1] + 1)[self.group]

    def persistent(self, rho, shocks):
        values = shocks.copy()
        for t in range(1, self.n):
            values[t] += rho * values[t - 1]
        return values * np.sqrt(1 - rho**2)

    def fit(self, y, more="", shuffled=False, **options):
        data = self.data.assign(y=y)
        if shuffled:
            data = data.sample(frac=1, random_state=self.random)
        return probreg.fit(f"y ~ {self.terms}{more}", data, **options)

    def plain(self, extra=0.0, **options):
        return self.fit(30 + self.mean + self.e + extra, **options)

    def grouped(self, extra=0.0, **options):
        self.data["g"] = self.group
        return self.plain(self.by_group() + extra, **options)


def coded(name):
    def plant(w):
        w.data["y"] = 30 + w.mean + w.e
        w.data.loc[w.random.permutation(w.n)[: round(0.15 * w.n)], name] = -200
        return w.fit(w.data.y)

    return plant


def far_predictor(w):
    w.data.loc[w.n // 2, "x"] = w.data.x.max() + 25 * w.data.x.std()
    return w.plain()


def power_law(w):
    rest = w.mean - 2 * w.z
    return w.fit(w.data.x**1.6 * np.exp(0.3 * rest + 0.4 * w.e))


def crossed(w):
    w.add("u", w.random.integers(2, size=w.n))
    return w.plain(2 * w.z * w.data.u)


def crossed_numbers(w):
    w.add("u", w.random.normal(size=w.n))
    return w.plain(0.7 * w.z * w.data.u)


def serial(**options):
    def plant(w):
        w.add("u", w.persistent(0.7, w.random.normal(size=w.n)))
        w.e = w.persistent(0.7, w.e)
        if options:
            w.data["t"] = np.arange(w.n)
        return w.plain(**options)

    return plant


def lagged(w):
    w.data["t"] = np.arange(w.n)
    y = w.persistent(0.5, w.mean + w.persistent(0.6, w.e))
    return w.fit(y, " + lag(y)", time="t")


def clustered(**options):
    def plant(w):
        w.add("u", w.by_group())
        return w.grouped(**options)

    return plant


def studies(tau):
    def plant(w):
        w.data["study"] = [f"study {i}" for i in range(w.n)]
        w.data["se"] = w.random.uniform(0.3, 1.2, w.n)
        w.e = w.e * w.data.se + tau * w.random.normal(size=w.n)
        return w.plain(weights="1 / se**2", weight_type="known")

    return plant


def twin(w):
    w.data["twin"] = w.z + 0.07 * w.random.normal(size=w.n)
    return w.plain(more=" + twin")


def panel(w):
    w.data["t"] = np.arange(w.n) % w.size
    return w.grouped(w.data.t % 3, more=" | g + t", time="t", panel="g")


def scaled(sd):
    return lambda w: w.fit(60 + w.mean + sd(w) * w.e)


def bent(shape):
    return lambda w: w.plain(
        0.8 * (curve := shape(w)) / np.std(curve - np.polyval(np.polyfit(w.z, curve, 1), w.z))
    )


def seasonal(dated):
    def plant(w):
        """Give quarters to short series, so that the season comes round often enough."""
        length = 4 if w.n < 100 else 12
        months = np.arange(w.n) * 12 // length
        if dated:
            w.data["when"] = (np.datetime64("1850-01") + months).astype("M8[s]")
        else:
            w.data["year"] = 1850 + months // 12
            w.data["quarter" if length == 4 else "month"] = np.arange(w.n) % length + 1
        w.e = w.persistent(0.5, w.e)
        return w.plain(1.5 * np.sin(2 * np.pi * months / 12 + 1), shuffled=dated)

    return plant


def dummied(shuffled):
    def plant(w):
        length = 5 if w.n < 100 else w.size if w.n < 1000 else 40
        w.data["state"] = [f"s{row // length}" for row in range(w.n)]
        w.data["year"] = 1980 + np.arange(w.n) % length
        w.e = w.persistent(0.8, w.e)
        return w.plain(more=" + state + C(year)", shuffled=shuffled)

    return plant


def contextual(**options):
    def plant(w):
        level = w.by_group()
        w.add("u", level + w.random.normal(size=w.n))
        return w.grouped(-2.5 * level, **options)

    return plant


def fan(w):
    return np.exp(0.5 * w.z.clip(-2, 2))


def slip(w):
    return 20 * (np.arange(w.n) == 7)


def bend(w):
    return 0.8 * w.z**2 / np.std(w.z**2 - np.polyval(np.polyfit(w.z, w.z**2, 1), w.z))


def serial_and_fan(w):
    w.data["t"] = np.arange(w.n)
    return w.fit(60 + w.mean + fan(w) * w.persistent(0.6, w.e), time="t")


CAUSES = {
    "a 0/1 response": ("response", lambda w: w.fit(1 * (w.mean + 2 * w.e > w.mean.mean()))),
    "a count": ("response", lambda w: w.fit(w.random.poisson(np.exp(0.5 + np.tanh(w.mean / 3))))),
    "a code in y": ("response", coded("y")),
    "a code in x": ("response", coded("x")),
    "a typing error of 20 sd": ("outlier", lambda w: w.plain(20 * (np.arange(w.n) == 7))),
    "three errors of 15 sd": (
        "outlier",
        lambda w: w.plain(15 * np.isin(np.arange(w.n), [3, 7, 20])),
    ),
    "a typing error in x": ("leverage", far_predictor),
    "a lognormal response": ("scale", lambda w: w.fit(np.exp(0.25 * w.mean + 0.5 * w.e))),
    "a power law": ("scale", power_law),
    "a parabola": ("curve", bent(lambda w: w.z**2)),
    "a logarithm of x": ("curve", bent(lambda w: np.log(w.data.x))),
    "a wave": ("curve", bent(lambda w: np.sin(2 * w.z))),
    "a slope for each of two kinds": ("interaction", crossed),
    "a product of numbers": ("interaction", crossed_numbers),
    "AR(1) errors, with time=": ("dependence", serial(time="t", shuffled=True)),
    "AR(1) errors, in row order": ("dependence", serial()),
    "AR(1) errors, an unused time": ("dependence", serial(shuffled=True)),
    "AR(1) errors and a lagged y": ("dependence", lagged),
    "clusters in an unused column": ("dependence", clustered()),
    "an sd that follows x": ("variance", scaled(lambda w: w.data.x / w.data.x.mean())),
    "an sd that falls with x": ("variance", scaled(lambda w: np.exp(-0.6 * w.z.clip(-2, 2)))),
    "studies that differ": ("heterogeneity", studies(0.7)),
    "slopes that differ": (
        "heterogeneity",
        lambda w: w.grouped(w.z * w.by_group(), more=" + (1 | g)"),
    ),
    "Student-t errors, 3 df": ("tails", lambda w: w.fit(30 + w.mean + w.random.standard_t(3, w.n))),
    "a near copy of x": ("collinearity", twin),
    "a season, by year and month": ("season", seasonal(dated=False)),
    "a season, by shuffled dates": ("season", seasonal(dated=True)),
    "a panel with dummies": ("dependence", dummied(shuffled=False)),
    "a panel with dummies, shuffled": ("dependence", dummied(shuffled=True)),
    "another slope between clusters": ("between", contextual(cluster="g")),
    "another slope between random groups": ("between", contextual(more=" + (1 | g)")),
}
PAIRS = {
    "a parabola and a typing error": ("curve outlier", lambda w: w.plain(bend(w) + slip(w))),
    "a parabola and clusters": ("curve dependence", lambda w: w.grouped(bend(w))),
    "a parabola and a changing sd": (
        "curve variance",
        lambda w: w.fit(60 + w.mean + bend(w) + fan(w) * w.e),
    ),
    "clusters and a typing error": ("dependence outlier", lambda w: w.grouped(slip(w))),
    "AR(1) errors and a changing sd": ("dependence variance", serial_and_fan),
    "a season and AR(1) errors": ("season dependence", seasonal(dated=False)),
    "unused clusters, with another slope between": ("dependence between", contextual()),
}
SOUND = {
    "independent rows": lambda w: w.plain(),
    "clusters": clustered(cluster="g"),
    "random intercepts": clustered(more=" + (1 | g)"),
    "a panel, with effects absorbed": panel,
    "AR(1) errors under HAC": serial(time="t", cov_type="HAC"),
    "known weights": studies(0),
}


def first_findings(plant, n, errors, runs, seed):
    """Yield each run's fit and first finding, taking the designs in turn."""
    for run in range(runs):
        random = np.random.default_rng([seed, n, run])
        fit = plant(World(DESIGNS[run % len(DESIGNS)], errors, n, random))
        yield fit, next(iter(fit._state.advised()), None)


def clears(fit, finding):
    return all(other.kind != finding.kind for other in fit.refit(**finding.fix)._state.advised())


def percent(count, runs):
    return f"{100 * count / runs:.0f}" if runs else ""


def commonest(kinds, runs):
    return ", ".join(f"{kind} {percent(count, runs)}" for kind, count in kinds.most_common(2))


def planted(runs, chosen):
    sizes = [f"n = {n:,}" for n in SIZES]
    header("planted", "kind", *sizes, "cleared, from n = 200", "named instead, from n = 200")
    for seed, (name, (kind, plant)) in enumerate(CAUSES.items()):
        if chosen not in name:
            continue
        cells = []
        cleared = []
        others = Counter()
        for n in SIZES:
            hits = Counter()
            for errors in ERRORS:
                for fit, finding in first_findings(plant, n, errors, runs, seed):
                    found = finding.kind if finding else "nothing"
                    if found == kind:
                        hits[errors] += 1
                        if n >= 200 and finding.fix:
                            cleared.append(clears(fit, finding))
                    elif n >= 200:
                        others[found] += 1
            cells.append(" / ".join(percent(hits[errors], runs) for errors in ERRORS))
        row(name, kind, *cells, percent(sum(cleared), len(cleared)), commonest(others, 4 * runs))


def pairs(runs, chosen):
    header("planted", "kinds", *(f"n = {n:,}" for n in SIZES))
    for seed, (name, (kinds, plant)) in enumerate(PAIRS.items(), start=200):
        if chosen not in f"pair {name}":
            continue

        def hits(n, errors, seed=seed, kinds=kinds, plant=plant):
            fits = (fit for fit, _ in first_findings(plant, n, errors, runs, seed))
            found = ({finding.kind for finding in fit._state.advised()[:2]} for fit in fits)
            return percent(sum(first_two == set(kinds.split()) for first_two in found), runs)

        cells = (" / ".join(hits(n, errors) for errors in ERRORS) for n in SIZES)
        row(name, kinds.replace(" ", ", "), *cells)


def sound(runs, chosen):
    sizes = (12, *SIZES)
    header("sound model", *(f"n = {n:,}" for n in sizes), "commonest")
    for seed, (name, plant) in enumerate(SOUND.items(), start=100):
        if chosen not in f"sound {name}":
            continue
        cells = []
        kinds = Counter()
        for n in sizes:
            found = [
                first.kind for _, first in first_findings(plant, n, "normal", runs, seed) if first
            ]
            kinds.update(found)
            cells.append(f"{100 * len(found) / runs:.1f}")
        counts = kinds.most_common(3)
        row(name, *cells, ", ".join(f"{kind} {25 * count / runs:.1f}" for kind, count in counts))


if __name__ == "__main__":
    warnings.simplefilter("ignore", probreg.ProbregWarning)
    runs = int(sys.argv[1]) if sys.argv[1:] else 100
    chosen = sys.argv[2] if sys.argv[2:] else ""
    print("Runs in which the planted cause is named first, %: normal / skewed errors")
    planted(runs, chosen)
    print("\nRuns in which the two planted causes are the first two findings, %")
    pairs(runs, chosen)
    print("\nRuns with any finding, %")
    sound(5 * runs, chosen)
