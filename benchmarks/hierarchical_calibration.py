"""Simulation-based calibration of the posterior of random effects. The argument is the runs.

As in posterior_calibration.py, the truth's rank among the draws is uniform if they are right. The
groups are unbalanced, and the priors put many sds near zero, where REML is often singular.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from common import header, machine, row
from posterior_calibration import BINS, DRAWS, THINNING
from scipy import stats

import probreg
from probreg.priors import HalfNormal, Normal

PRIORS = {
    "priors": {"Intercept": Normal(1, 2), "x": Normal(0, 0.5)},
    "sigma_prior": HalfNormal(2),
    "group_prior": HalfNormal(1),
}


def simulate(random, groups, has_slopes):
    truth = {
        "Intercept": random.normal(1, 2),
        "x": random.normal(0, 0.5),
        "sigma": abs(random.normal(0, 2)),
        "sd(g)": abs(random.normal()),
    }
    z = random.normal(size=(2, groups))
    slopes = np.zeros(groups)
    if has_slopes:
        correlation = 2 * random.beta(2, 2) - 1  # LKJ(2)
        truth |= {"sd(g, x)": abs(random.normal()), "cor(g, Intercept, x)": correlation}
        slopes = truth["sd(g, x)"] * (correlation * z[0] + np.sqrt(1 - correlation**2) * z[1])
    intercepts = truth["sd(g)"] * z[0]
    g = np.repeat(np.arange(groups), random.integers(3, 13, groups))
    x = random.normal(0.5, 1, len(g))
    mean = truth["Intercept"] + intercepts[g] + (truth["x"] + slopes[g]) * x
    data = {"g": g, "x": x, "y": random.normal(mean, truth["sigma"])}
    return data, truth | {"one effect": intercepts[0]}


def run(random, groups, terms):
    data, truth = simulate(random, groups, "x" in terms)
    fit = probreg.fit(f"y ~ x + ({terms} | g)", data)
    seed = int(random.integers(2**31))
    idata = fit.bayes(**PRIORS, draws=DRAWS * THINNING, chains=1, seed=seed).idata
    draws = idata.posterior
    values = {name: draws[name] for name in truth if name in draws}
    values |= {name: draws["coef"].sel(term=name) for name in ("Intercept", "x")}
    values["one effect"] = draws["effects(g)"][..., 0, 0]
    ranks = {
        name: np.sum(values[name].to_numpy().ravel()[::THINNING] < truth[name]) for name in truth
    }
    variances = np.linalg.eigvalsh(fit.group_cov("g"))
    return ranks | {
        "singular": variances[0] <= 1e-12 * variances[-1],
        "divergences": int(idata.sample_stats["diverging"].sum()),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    machine("pymc", "nutpie")
    header(
        "model",
        "groups",
        "p-value of uniform ranks",
        "90% intervals cover",
        "REML singular",
        "divergences",
    )
    for terms in ("1", "1 + x"):
        for groups in (5, 100):
            random = np.random.default_rng(0)
            table = pd.DataFrame([run(random, groups, terms) for _ in range(runs)])
            singular = table.pop("singular").mean()
            divergences = table.pop("divergences").sum()
            counts = {
                name: np.bincount(ranks * BINS // (DRAWS + 1), minlength=BINS)
                for name, ranks in table.items()
            }
            covered = ((table >= 5) & (table < 95)).mean()
            row(
                f"`({terms} \\| g)`",
                groups,
                ", ".join(f"{name} {stats.chisquare(c).pvalue:.2f}" for name, c in counts.items()),
                f"{covered.min():.1%} to {covered.max():.1%}",
                f"{singular:.0%}",
                f"{divergences} in {runs * DRAWS * THINNING:,}",
            )
