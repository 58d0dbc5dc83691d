"""Simulation-based calibration of bounded priors. The arguments are the runs, and then any models.

As in posterior_calibration.py, the truth's rank among the draws is uniform if they are right. Three
predictors are correlated at 0.9, and each has a bounded prior of another family. "Pressed" keeps
only data whose estimate lies over two standard errors beyond a bound: choosing runs by their data
alone leaves the ranks uniform.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from common import header, machine, row
from posterior_calibration import BINS, DRAWS, THINNING
from scipy import stats

import probreg
from probreg.priors import HalfNormal, Laplace, Normal, StudentT

UNITS, TIMES = 8, 5
SLOPES = {
    "a": (Normal(0, 0.3, lower=0), stats.norm(0, 0.3)),
    "b": (StudentT(4, 0.1, 0.3, upper=0), stats.t(4, 0.1, 0.3)),
    "c": (Laplace(0, 0.5, lower=-0.1, upper=0.4), stats.laplace(0, 0.5)),
}
PRIORS = {"Intercept": Normal(1, 2)} | {name: prior for name, (prior, _) in SLOPES.items()}
LOWER = np.array([0, -np.inf, -0.1])
UPPER = np.array([np.inf, 0, 0.4])
MODELS = {  # the formula's end, and the options of the fit and of the posterior
    "plain": ("", {}, {}),
    "grouped": ("+ (1 | id)", {}, {"group_prior": HalfNormal(1)}),
    "correlated": ("", {"correlation": "ar1", "time": "t", "panel": "id"}, {}),
}


def simulate(random, model):
    truth = {"Intercept": random.normal(1, 2), "sigma": abs(random.normal(0, 2))}
    for (name, (_, family)), *bounds in zip(SLOPES.items(), LOWER, UPPER, strict=True):
        truth[name] = family.ppf(random.uniform(*family.cdf(bounds)))
    unit, time = np.divmod(np.arange(UNITS * TIMES), TIMES)
    errors = random.normal(0, truth["sigma"], (UNITS, TIMES))
    if model == "grouped":
        truth["sd(id)"] = abs(random.normal())
        errors += random.normal(0, truth["sd(id)"], (UNITS, 1))
    if model == "correlated":
        truth["rho"] = random.uniform(-1, 1)
        lags = abs(np.subtract.outer(range(TIMES), range(TIMES)))
        errors = errors @ np.linalg.cholesky(truth["rho"] ** lags).T
    shared = random.normal(size=UNITS)[unit] + random.normal(size=len(unit))
    x = np.sqrt(0.45) * shared + np.sqrt(0.1) * random.normal(size=(len(SLOPES), len(unit)))
    y = truth["Intercept"] + [truth[name] for name in SLOPES] @ x + errors.ravel()
    return {"id": unit, "t": time, "y": y} | dict(zip(SLOPES, x, strict=True)), truth


def pressure(fit):
    """Give how many standard errors the worst estimate lies beyond its bound."""
    estimates, errors = fit.table().loc[list(SLOPES), ["estimate", "std_error"]].to_numpy().T
    return (np.maximum(LOWER - estimates, estimates - UPPER) / errors).max()


def run(random, model, least_pressure):
    terms, fitting, sampling = MODELS[model]
    while True:
        data, truth = simulate(random, model)
        try:
            fit = probreg.fit(f"y ~ a + b + c {terms}", data, **fitting)
        except probreg.ProbregError:
            continue
        if pressure(fit) > least_pressure:
            break
    idata = fit.bayes(
        priors=PRIORS,
        sigma_prior=HalfNormal(2),
        **sampling,
        draws=DRAWS * THINNING,
        chains=1,
        seed=int(random.integers(2**31)),
    ).idata
    draws = idata.posterior
    values = {
        name: draws[name] if name in draws else draws["coef"].sel(term=name) for name in truth
    }
    ranks = {
        name: np.sum(values[name].to_numpy().ravel()[::THINNING] < truth[name]) for name in truth
    }
    return ranks | {"divergences": int(idata.sample_stats["diverging"].sum())}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 150
    machine("pymc", "nutpie")
    header("model", "data", "p-value of uniform ranks", "90% intervals cover", "divergences")
    for model in sys.argv[2:] or MODELS:
        for seed, (chosen, least_pressure) in enumerate({"any": -np.inf, "pressed": 2}.items()):
            random = np.random.default_rng(seed)
            table = pd.DataFrame([run(random, model, least_pressure) for _ in range(runs)])
            divergences = table.pop("divergences").sum()
            counts = {
                name: np.bincount(ranks * BINS // (DRAWS + 1), minlength=BINS)
                for name, ranks in table.items()
            }
            covered = ((table >= 5) & (table < 95)).mean()
            row(
                model,
                chosen,
                ", ".join(f"{name} {stats.chisquare(c).pvalue:.2f}" for name, c in counts.items()),
                f"{covered.min():.1%} to {covered.max():.1%}",
                f"{divergences} in {runs * DRAWS * THINNING:,}",
            )
