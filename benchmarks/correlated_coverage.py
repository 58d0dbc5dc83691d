"""How often default 95% intervals cover under correlated errors, and those of `error_table`.

Run it with the names of some sections, or none for all: trials, series, parameters.
"""

import sys
import warnings
from collections import defaultdict

import numpy as np
import pandas as pd
from common import header, row

import probreg

RUNS = 2_000
PROFILED_RUNS = 1_000


def ar1(random, rho, units, times):
    """Give errors of unit variance, as units × times."""
    correlations = rho ** np.abs(np.subtract.outer(np.arange(times), np.arange(times)))
    return random.normal(size=(units, times)) @ np.linalg.cholesky(correlations).T


def trial(random, per_arm, visits=4):
    """No term has an effect. Those who do badly drop out more, about 30% by the last visit."""
    people = 2 * per_arm
    errors = ar1(random, 0.6, people, visits) + random.normal(size=(people, 1))
    stays = random.random(errors.shape) > 1 / (1 + np.exp(2.3 - 0.7 * errors))
    person, visit = np.nonzero(np.c_[np.ones(people), stays.cumprod(axis=1)[:, :-1]])
    return {
        "y": errors[person, visit] * (1 + visit / 3),
        "base": random.normal(size=people)[person],
        "arm": np.where(person % 2, "b", "a"),
        "visit": visit,
        "id": person,
    }


def covers(table, truth=0.0):
    return (table["lower"] <= truth) & (truth <= table["upper"])


def shares(run, runs):
    """Give how often each of some things holds. A run that is refused counts for none."""
    outcomes = defaultdict(list)
    for seed in range(runs):
        try:
            found = run(np.random.default_rng(seed))
        except probreg.ProbregError:
            found = {}
        outcomes["refused"].append(not found)
        for name, holds in found.items():
            outcomes[name].append(holds)
    return {name: f"{np.mean(held):.1%}" for name, held in outcomes.items()}


def trials():
    columns = ["last visit's effect", "its mean", "interaction's F", "classical, effect", "refused"]
    header("people an arm", *columns)
    for per_arm in (8, 15, 40):

        def run(random, per_arm=per_arm):
            options = {"correlation": "unstructured", "time": "visit", "panel": "id"}
            fit = probreg.fit("y ~ base + arm * C(visit)", trial(random, per_arm), **options)
            last = "`arm[T.b]` + `arm[T.b]:C(visit)[T.3]`"
            found = [
                covers(fit.estimate(last)).item(),
                covers(fit.estimate("Intercept + `C(visit)[T.3]`")).item(),
                not fit.anova().loc["arm:C(visit)", "p_value"] < 0.05,
                covers(fit.with_cov("classical").estimate(last)).item(),
            ]
            return dict(zip(columns, found, strict=False))

        row(per_arm, *map(shares(run, RUNS).get, columns))


def series():
    columns = ["Intercept", "t", "step", "x", "all slopes", "OLS, step", "refused"]
    header("ρ", "times", "seasons", *columns)
    cells = [(0.8, 60, False), (0.8, 60, True), (0.8, 200, False), (0.95, 60, False)]
    for rho, times, has_seasons in [*cells, (0.5, 30, False), (0, 60, False), (-0.5, 60, False)]:

        def run(random, rho=rho, times=times, has_seasons=has_seasons):
            t = np.arange(times)
            [y], [x] = ar1(random, rho, 1, times), ar1(random, 0.8, 1, times)
            data = {"y": y, "x": x, "t": t, "step": (t >= times / 2) * 1.0, "month": t % 12}
            formula = "y ~ t + step + x" + " + C(month)" * has_seasons
            fit = probreg.fit(formula, data, correlation="ar1", time="t")
            return dict(covers(fit.table())) | {
                "all slopes": not fit.f_pvalue < 0.05,
                "OLS, step": covers(probreg.fit(formula, data).table())["step"],
            }

        row(rho, times, "yes" if has_seasons else "no", *map(shares(run, RUNS).get, columns))


def parameters():
    header("model", "groups", "coverage")
    cells = [
        *((f"(1 | g), sd {sd}", 8, {"sd": sd}) for sd in (0, 0.2, 1, 5)),
        ("(x | g)", 8, {"sd": 2, "slope_sd": 1.5}),
        ("(x | g), a small slope sd", 8, {"sd": 1, "slope_sd": 0.1}),
        ("(1 | g) with AR(0.5)", 8, {"sd": 1, "rho": 0.5}),
        ("(1 | g) with AR(0.5)", 30, {"sd": 0.3, "rho": 0.5}),
        ("AR(0.8), 60 times", 1, {"rho": 0.8, "times": 60}),
        ("AR(0.5), variance ~ x", 8, {"rho": 0.5, "gamma": 0.8}),
        ("unstructured, 4 visits", 8, {"rho": 0.5, "times": 4, "correlation": "unstructured"}),
    ]
    for name, groups, truth in cells:
        found = shares(
            lambda random, g=groups, t=truth: panel_covers(random, g, **t), PROFILED_RUNS
        )
        coverage = "; ".join(f"{parameter} {share}" for parameter, share in found.items())
        row(name.replace("|", r"\|"), groups, coverage)


def panel_covers(
    random, groups, sd=None, slope_sd=0, rho=None, gamma=0, times=10, correlation="ar1"
):
    g, t = np.divmod(np.arange(groups * times), times)
    x = random.normal(size=len(g))
    level, slope = np.linalg.cholesky([[1, 0.5], [0.5, 1]]) @ random.normal(size=(2, groups))
    y = ar1(random, rho or 0, groups, times).ravel() * np.exp(gamma * (x - x.mean()) / 2)
    y += (sd or 0) * level[g] + slope_sd * slope[g] * x
    terms = "" if sd is None else " + (x | g)" if slope_sd else " + (1 | g)"
    options = {"correlation": correlation, "time": "t", "panel": "g"} if rho else {}
    data = {"y": y, "x": x, "g": g, "t": t}
    table = probreg.fit(
        f"y ~ x{terms}", data, variance="~ x" if gamma else None, **options
    ).error_table()
    between = (sd or 0) ** 2 + np.mean(slope_sd * x * (slope_sd * x + (sd or 0)))
    truth = pd.Series(
        {
            **{"sd(g)": sd, "sd(g, x)": slope_sd, "cor(g, Intercept, x)": 0.5, "sigma": 1},
            **{"icc": between / (1 + between), "rho": rho, "log variance: x": gamma},
            **{"sd(t, 3)": 1, "cor(t, 0, 1)": rho},
        }
    )
    names = truth.index.intersection(table.index)
    return dict(covers(table.loc[names], truth[names]))


if __name__ == "__main__":
    warnings.simplefilter("ignore", probreg.ProbregWarning)
    for section in (trials, series, parameters):
        if section.__name__ in sys.argv[1:] or not sys.argv[1:]:
            section()
