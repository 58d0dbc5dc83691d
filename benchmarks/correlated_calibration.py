"""Simulation-based calibration of the posterior of correlated errors.

The arguments are the runs, and then any of the models' names. As in posterior_calibration.py, the
truth's rank among the draws is uniform if they are right. ρ and the correlations have their default
priors, so that many lie near ±1. People drop out more often after a high response.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from common import header, machine, row
from posterior_calibration import BINS, DRAWS, PRIORS, THINNING
from scipy import stats

import probreg
from probreg.priors import HalfNormal

MODELS = {  # the units, their times, and the model
    "series": (1, [t for t in range(45) if t % 9], "ar1", "y ~ x"),
    "panel": (15, [0, 1, 2, 4, 7], "ar1", "y ~ x"),
    "intercept": (20, [0, 1, 2, 3, 5, 6], "ar1", "y ~ x + (1 | id)"),
    "unstructured": (30, [0, 1, 2, 3], "unstructured", "y ~ x"),
}


def errors_of(random, times, correlation):
    """Draw the errors' parameters, and give them with their covariance."""
    if correlation == "ar1":
        truth = {"sigma": abs(random.normal(0, 2)), "rho": random.uniform(-1, 1)}
        return truth, truth["sigma"] ** 2 * truth["rho"] ** abs(np.subtract.outer(times, times))
    size = len(times)
    matrix = stats.invwishart(size + 1, np.eye(size)).rvs(random_state=random)
    matrix /= np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))  # each is then uniform
    sds = abs(random.normal(0, 2, size))
    truth = {f"sd(t, {t})": sds[t] for t in times}
    truth |= {f"cor(t, {s}, {t})": matrix[s, t] for t in times for s in range(t)}
    return truth, matrix * np.outer(sds, sds)


def simulate(random, units, times, correlation, formula):
    truth, covariance = errors_of(random, times, correlation)
    truth |= {"Intercept": random.normal(1, 2), "x": random.normal(0, 0.5)}
    x = random.normal(0.5, 1, (units, len(times)))
    y = truth["Intercept"] + truth["x"] * x
    y += random.normal(size=x.shape) @ np.linalg.cholesky(covariance).T
    if "|" in formula:
        truth["sd(id)"] = abs(random.normal())
        effects = random.normal(0, truth["sd(id)"], (units, 1))
        truth["one effect"] = effects[0, 0]
        y += effects
    leaves = (units > 1) * random.random(y.shape) > np.where(y > 1, 0.8, 0.95)
    unit, visit = np.nonzero(leaves.cumsum(axis=1) == leaves)
    data = {"id": unit, "t": np.take(times, visit), "x": x[unit, visit], "y": y[unit, visit]}
    return data, truth


def run(random, units, times, correlation, formula):
    data, truth = simulate(random, units, times, correlation, formula)
    panel = "id" if units > 1 else None
    try:
        fit = probreg.fit(formula, data, correlation=correlation, time="t", panel=panel)
    except probreg.ProbregError:  # choosing runs by their data alone leaves the ranks uniform
        return None
    priors = PRIORS | ({"group_prior": HalfNormal(1)} if "|" in formula else {})
    seed = int(random.integers(2**31))
    idata = fit.bayes(**priors, draws=DRAWS * THINNING, chains=1, seed=seed).idata
    draws = idata.posterior
    values = {name: draws[name] for name in truth if name in draws}
    values |= {name: draws["coef"].sel(term=name) for name in ("Intercept", "x")}
    if "|" in formula:
        values["one effect"] = draws["effects(id)"][..., 0, 0]
    ranks = {
        name: np.sum(values[name].to_numpy().ravel()[::THINNING] < truth[name]) for name in truth
    }
    return ranks | {"divergences": int(idata.sample_stats["diverging"].sum())}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    machine("pymc", "nutpie")
    header("model", "runs", "p-value of uniform ranks", "90% intervals cover", "divergences")
    for model in sys.argv[2:] or MODELS:
        random = np.random.default_rng(0)
        table = pd.DataFrame(filter(None, (run(random, *MODELS[model]) for _ in range(runs))))
        divergences = table.pop("divergences").sum()
        counts = {
            name: np.bincount(ranks * BINS // (DRAWS + 1), minlength=BINS)
            for name, ranks in table.items()
        }
        covered = ((table >= 5) & (table < 95)).mean()
        row(
            model,
            len(table),
            "; ".join(f"{name} {stats.chisquare(c).pvalue:.2f}" for name, c in counts.items()),
            f"{covered.min():.1%} to {covered.max():.1%}",
            f"{divergences} in {len(table) * DRAWS * THINNING:,}",
        )
