"""Effective draws per second against Bambi with nutpie. Imports are not timed.

Each side runs in a new process and fits two data sets of one size. It does so twice: first with
empty compiler caches, as on a new machine, and then with the caches that this left. With
random effects it fits one, with warm caches, and the time and the least ESS include the effects.
"""

import json
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd
from common import duration, header, machine, row, simulate

GROUPS = 500


def simulate_groups(rows, terms, seed):
    """Give 500 groups with random intercepts, and random slopes too if the terms have x."""
    random = np.random.default_rng(seed)
    g = random.integers(GROUPS, size=rows)
    data = {f"x{j}": random.normal(size=rows) for j in range(5)}
    y = sum(data.values()) / 2 + random.normal(size=GROUPS)[g] + random.normal(size=rows)
    if "x0" in terms:
        y += random.normal(0, 0.5, GROUPS)[g] * data["x0"]
    formula = f"y ~ {' + '.join(data)} + ({terms} | g)"
    return pd.DataFrame(data | {"g": g.astype(str), "y": y}), formula


def measure(side, rows, terms=None):
    import arviz as az
    import bambi

    import probreg
    import probreg.bayes.nuts.sampler

    def sample(data, formula):
        if side == "bambi":
            return bambi.Model(formula, data).fit(
                inference_method="nutpie", chains=4, draws=1000, progressbar=False, random_seed=1
            )
        return probreg.fit(formula, data).bayes(sampler=side, seed=1).idata

    for seed in (0,) if terms else (0, 1):
        data, formula = (
            simulate_groups(rows, terms, seed) if terms else simulate(rows, 10, seed=seed)
        )
        start = time.perf_counter()
        idata = sample(data, formula)
        elapsed = time.perf_counter() - start
        draws = idata.posterior
        slope = draws["x0"] if side == "bambi" else draws["coef"].sel(term="x0")
        least = min(float(ess.min()) for ess in az.ess(idata).data_vars.values())
        yield {
            "time": elapsed,
            "rate": least / elapsed,
            "mean": float(slope.mean()),
            "sd": float(slope.std()),
        }


def run(side, rows, cache, *terms):
    caches = {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "NUMBA_CACHE_DIR": cache}
    done = subprocess.run(
        [sys.executable, __file__, side, str(rows), *terms],
        env=os.environ | caches,
        capture_output=True,
        check=True,
    )
    return json.loads(done.stdout.splitlines()[-1])


def report(work, ours, theirs, goal):
    noise = 4 / np.sqrt(theirs["rate"] * theirs["time"])  # of a mean, in posterior sds
    assert abs(ours["mean"] - theirs["mean"]) < max(0.1, noise) * theirs["sd"]
    row(
        work,
        *(f"{s['rate']:,.0f} ({duration(s['time'])})" for s in (ours, theirs)),
        f"{ours['rate'] / theirs['rate']:.1f}×",
        f"{goal}×",
    )


if __name__ == "__main__" and len(sys.argv) > 1:
    print(json.dumps(list(measure(sys.argv[1], int(sys.argv[2]), *sys.argv[3:]))))
elif __name__ == "__main__":
    machine("pymc", "nutpie", "bambi")
    header("work", "probreg, ESS/s", "Bambi, ESS/s", "ratio", "goal")
    with tempfile.TemporaryDirectory() as mine, tempfile.TemporaryDirectory() as other:
        for caches in ("empty", "warm"):
            ours, theirs = run("nuts", 20_000, mine), run("bambi", 20_000, other)
            report(f"20,000 × 10, first model, {caches} caches", ours[0], theirs[0], 3)
        report("20,000 × 10, a later model", ours[1], theirs[1], 20)
        report("20,000 × 10, exact sampler", run("exact", 20_000, mine)[1], theirs[1], 100)
        run("bambi", 200, other)
        report("200 × 10, first model", run("nuts", 200, mine)[0], run("bambi", 200, other)[0], 1)
        for terms in ("1", "1 + x0"):
            ours = run("nuts", 20_000, mine, terms)
            run("bambi", 2_000, other, terms)  # to warm its caches
            theirs = run("bambi", 20_000, other, terms)
            report(f"20,000 × 5, `({terms} \\| g)` in {GROUPS} groups", ours[0], theirs[0], 30)
