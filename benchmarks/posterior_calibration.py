"""Simulation-based calibration (Talts et al. 2018), seeded. The argument is the number of runs.

Parameters are drawn from the priors, data from the parameters, and the posterior from the data.
If that posterior is right, the truth's rank among its draws is uniform.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from common import header, machine, row
from scipy import stats

import probreg
from probreg.priors import HalfNormal, Normal

ROWS, DRAWS, THINNING, BINS = 40, 99, 4, 10
PRIORS = {"priors": {"Intercept": Normal(1, 2), "x": Normal(0, 0.5)}, "sigma_prior": HalfNormal(2)}


def ranks(random, sampler, variance):
    x = random.lognormal(0, 0.6, ROWS)
    truth = {
        "Intercept": random.normal(1, 2),
        "x": random.normal(0, 0.5),
        "sigma": abs(random.normal(0, 2)),
    }
    truth |= {"gamma": random.normal(0, 1)} if variance else {}
    sd = truth["sigma"] * np.exp(truth.get("gamma", 0) * (np.log(x) - np.log(x).mean()) / 2)
    fit = probreg.fit(
        "y ~ x",
        {"x": x, "y": random.normal(truth["Intercept"] + truth["x"] * x, sd)},
        variance=variance,
    )
    options = PRIORS | {
        "variance_prior": Normal(0, 1) if variance else None,
        "seed": int(random.integers(2**31)),
    }
    draws = fit.bayes(**options, sampler=sampler, draws=DRAWS * THINNING, chains=1).idata.posterior
    values = {
        name: draws[name] if name in draws else draws["coef"].sel(term=name) for name in truth
    }
    return {
        name: np.sum(values[name].to_numpy().ravel()[::THINNING] < truth[name]) for name in truth
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    machine("pymc", "arviz")
    header("model", "sampler", "p-value of uniform ranks", "90% intervals cover")
    for sampler, variance in (("exact", None), ("nuts", None), ("nuts", "~ log(x)")):
        random = np.random.default_rng(0)
        table = pd.DataFrame([ranks(random, sampler, variance) for _ in range(runs)])
        counts = {
            name: np.bincount(table[name] * BINS // (DRAWS + 1), minlength=BINS) for name in table
        }
        uniform = ", ".join(f"{name} {stats.chisquare(c).pvalue:.2f}" for name, c in counts.items())
        covered = ((table >= 5) & (table < 95)).mean()
        row(
            f"variance {variance or 'constant'}",
            sampler,
            uniform,
            f"{covered.min():.1%} to {covered.max():.1%}",
        )
