"""What resistant fits and empirical intervals cover, by seeded simulation.

The arguments are the parts to run (all by default), and then the number of runs.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import header, machine, row
from scipy import stats

import probreg
from probreg.priors import HalfNormal, Normal

DATA = Path(__file__).parent.parent / "examples/data"
CASES = ("clean", "heteroskedastic", "20% wild", "20% wild, high leverage")
LEVELS = (0.5, 0.8, 0.95)


def simulated(random, rows, slopes, case, levels=0, share=0.2):
    """Give data in which every slope is 1 and the intercept 0, and its formula."""
    x, errors = random.normal(size=(slopes, rows)), random.normal(size=rows)
    if case == "heteroskedastic":
        errors *= np.exp(x[0] / 2)
    y = x.sum(axis=0) + errors
    wild = random.permutation(rows)[: int(share * rows)]
    if "wild" in case:
        y[wild] += random.normal(12, 2, len(wild))
    if "leverage" in case:
        x[0, wild], y[wild] = random.normal(8, 1, len(wild)), random.normal(-20, 2, len(wild))
    data = pd.DataFrame({f"x{j}": column for j, column in enumerate(x)})
    if levels:
        codes = np.arange(rows) % levels
        data["g"] = [f"level {code}" for code in codes]
        y += 5 * random.normal(size=levels)[codes]
    return data.assign(y=y), "y ~ " + " + ".join(data)


def covers(fit, names):
    table = fit.table().loc[names]
    truth = table.index != "Intercept"
    return (table["lower"] < truth) & (truth < table["upper"])


def coefficients(runs):
    header("rows", "slopes", *(f"{case}: intercept, x0" for case in CASES))
    for rows, slopes in (30, 1), (30, 3), (50, 2), (50, 6), (200, 3):
        cells = []
        for case in CASES:
            random = np.random.default_rng(rows + slopes)
            samples = (simulated(random, rows, slopes, case) for _ in range(runs))
            fits = (probreg.fit(formula, data, resistant=True) for data, formula in samples)
            shares = np.mean([covers(fit, ["Intercept", "x0"]) for fit in fits], axis=0)
            cells.append(", ".join(f"{share:.1%}" for share in shares))
        row(rows, slopes, *cells)


def dependence(runs):
    """Make a tenth of the rows wild, and correlate both x and the errors."""
    header("errors", "covers x0", "without allowing for that")
    for name in "20 clusters of 10", "AR(0.6), 200 times":
        random = np.random.default_rng(0)
        hits = []
        for _ in range(runs):
            g, series = np.arange(200) // 10, random.normal(size=(2, 200))
            if "clusters" in name:
                series, options = series + random.normal(size=(2, 20))[:, g], {"cluster": "g"}
            else:
                for time in range(1, 200):
                    series[:, time] += 0.6 * series[:, time - 1]
                options = {"cov_type": "HAC"}
            data = {"x0": series[0], "g": g, "y": series.sum(0) + 20 * (random.random(200) < 0.1)}
            fit = probreg.fit("y ~ x0", data, resistant=True)
            hits.append([covers(each, ["x0"]).item() for each in (fit.with_cov(**options), fit)])
        row(name, *(f"{share:.1%}" for share in np.mean(hits, axis=0)))


def majority(runs):
    """Count the slopes of x0 that are within 0.5 of 1. Least squares gives about -2."""
    header("rows", "slopes", "levels", "wild, at high leverage", "found")
    designs = (50, 1, 0, 0.2), (100, 5, 0, 0.4), (200, 2, 10, 0.2), (500, 20, 0, 0.3)
    for rows, slopes, levels, share in (*designs, (600, 3, 40, 0.2)):
        random = np.random.default_rng(0)
        samples = (
            simulated(random, rows, slopes, CASES[-1], levels, share) for _ in range(runs // 10)
        )
        found = [probreg.fit(form, data, resistant=True).params["x0"] for data, form in samples]
        row(
            rows,
            slopes,
            levels,
            f"{share:.0%}",
            f"{np.mean(np.abs(np.array(found) - 1) < 0.5):.0%}",
        )


def new_rows(runs):
    random = np.random.default_rng(0)

    def skewed(power):
        x = random.uniform(1, 5, 600)
        return pd.DataFrame({"x": x, "y": x + x**power * random.lognormal(0, 0.8, 600)})

    wages, houses, engel = (
        pd.read_csv(DATA / f"{name}.csv") for name in ("wages", "houses", "engel")
    )
    earnings = "wage ~ schooling + age"
    models = {
        "lognormal errors": (lambda: skewed(0), "y ~ x", {}),
        "the same, sd ∝ x, variance=": (lambda: skewed(1), "y ~ x", {"variance": "~ log(x)"}),
        "the same, resistant": (lambda: skewed(0), "y ~ x", {"resistant": True}),
        "wages": (lambda: wages, earnings, {}),
        "wages, resistant": (lambda: wages, earnings, {"resistant": True}),
        "houses, variance=": (lambda: houses, "price ~ area + age", {"variance": "mean"}),
        "Engel's, variance=": (lambda: engel, "foodexp ~ income", {"variance": "~ log(income)"}),
    }
    header(
        "data, half held out", "shape", *(f"{level:.0%}: inside (below, above)" for level in LEVELS)
    )
    for name, (draw, formula, options) in models.items():
        misses = {"normal": [], "empirical": []}
        for _ in range(runs // 10):
            data = draw().sample(frac=1, random_state=random)
            fit, new = probreg.fit(formula, data[::2], **options), data[1::2]
            y = new[formula.split()[0]]
            for shape, shares in misses.items():
                tables = (fit.predict(new, "observation", 1 - p, shape=shape) for p in LEVELS)
                shares.append([[(y < t["lower"]).mean(), (y > t["upper"]).mean()] for t in tables])
        for shape, shares in misses.items():
            tails = np.mean(shares, axis=0)
            row(name, shape, *(f"{1 - a - b:.1%} ({a:.1%}, {b:.1%})" for a, b in tails))


def posterior(runs):
    """Simulation-based calibration, as in posterior_calibration.py. ν comes from its prior."""
    random = np.random.default_rng(0)
    priors = {"Intercept": Normal(1, 2), "x": Normal(0, 0.5)}
    ranks = []
    for seed in range(runs):
        x = random.lognormal(0, 0.6, 40)
        truth = [random.normal(1, 2), random.normal(0, 0.5), abs(random.normal(0, 2))]
        truth.append(random.gamma(2, 10))
        y = truth[0] + truth[1] * x + truth[2] * random.standard_t(truth[3], len(x))
        fit = probreg.fit("y ~ x", {"x": x, "y": y}, resistant=True)
        sampled = fit.bayes(
            priors=priors, sigma_prior=HalfNormal(2), draws=396, chains=1, seed=seed
        )
        draws = sampled.idata.posterior
        values = np.column_stack([draws[name][0, ::4] for name in ("coef", "sigma", "nu")])
        ranks.append((values < truth).sum(axis=0))
    header("parameter", "p-value of uniform ranks", "90% intervals cover")
    for name, of_one in zip([*priors, "sigma", "nu"], np.transpose(ranks), strict=True):
        uniform = stats.chisquare(np.bincount(of_one // 10, minlength=10)).pvalue
        row(name, f"{uniform:.2f}", f"{np.mean((of_one >= 5) & (of_one < 95)):.1%}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {
        part.__name__: part for part in (coefficients, dependence, majority, new_rows, posterior)
    }
    runs = int(sys.argv.pop()) if sys.argv[-1].isdecimal() else 1000
    machine()
    for name in sys.argv[1:] or parts:
        parts[name](runs)
